//! Tells who waits for whom. Each receive or large send is reported once, and nothing fails.

use super::Engine;
use crate::completion::Operation;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, PeerId};
use crate::notice::{self, Severity, Victim};

const STALL_SCAN: Nanos = 100 * MILLIS;
const MAX_STALL_LINES: usize = 8;

struct Stall {
    victim: Victim,
    /// `None` for any source.
    peer: Option<PeerId>,
    age: Nanos,
}

impl<H: Host> Engine<H> {
    pub(super) fn report_stalls(&mut self) {
        let Some(patience) = self.stall_warn else {
            return;
        };
        self.next_stall_scan = self.now + STALL_SCAN.min(patience / 2);
        let stalls = self.take_stalls(patience);
        for stall in stalls.iter().take(MAX_STALL_LINES) {
            let peer = stall
                .peer
                .map(|id| &self.peers[id].address)
                .ok_or_else(|| self.known_ranks());
            let text = notice::stall(&self.me, stall.age, stall.victim, peer);
            self.notify(Severity::Alert, text);
        }
        if let Some(more @ 1..) = stalls.len().checked_sub(MAX_STALL_LINES) {
            let text = format!(
                "{} has {more} more operations that have waited as long",
                self.me
            );
            self.notify(Severity::Alert, text);
        }
    }

    fn take_stalls(&mut self, patience: Nanos) -> Vec<Stall> {
        let (now, is_late) = (self.now, |age: &Nanos| *age >= patience);
        let mut stalls = Vec::new();
        let mut note = |age, operation, tag, peer| {
            stalls.push(Stall {
                victim: Victim { operation, tag },
                peer,
                age,
            });
        };
        for queues in &mut self.matcher.queues {
            let late = queues
                .posted
                .iter()
                .filter_map(|(slot, selector, waiting)| {
                    Some((slot, *selector, waiting.age(now).filter(is_late)?))
                });
            for (slot, selector, age) in late.collect::<Vec<_>>() {
                queues.posted.get_mut(slot).mark_reported();
                note(age, Operation::Receive, selector.tag, selector.source);
            }
        }
        for op in self.ops.values_mut() {
            let age = op.since.map(|since| now - since).filter(is_late);
            if let (Operation::Send, Some(age)) = (op.completion.operation, age) {
                op.since = None;
                note(
                    age,
                    Operation::Send,
                    op.completion.envelope.tag,
                    Some(op.peer),
                );
            }
        }
        stalls
    }

    fn known_ranks(&self) -> Vec<u32> {
        let mut ranks = self.host.known_ranks();
        ranks.extend(self.peers.iter().filter_map(|peer| peer.address.rank()));
        ranks.retain(|&rank| Some(rank) != self.me.rank());
        ranks
    }
}
