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
    since: Nanos,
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
            let text = notice::stall(&self.me, self.now - stall.since, stall.victim, peer);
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
        let is_late =
            |since: Option<Nanos>| since.is_some_and(|since| self.now >= since + patience);
        let mut stalls = Vec::new();
        let mut note = |since: &mut Option<Nanos>, operation, tag, peer| {
            let victim = Victim { operation, tag };
            stalls.extend(since.take().map(|since| Stall {
                victim,
                peer,
                since,
            }));
        };
        for queues in &mut self.matcher.queues {
            let late = queues.posted.iter().filter(|found| is_late(found.2.since));
            let late: Vec<_> = late.map(|(slot, selector, _)| (slot, *selector)).collect();
            for (slot, selector) in late {
                let since = &mut queues.posted.get_mut(slot).since;
                note(since, Operation::Receive, selector.tag, selector.source);
            }
        }
        for op in self.ops.values_mut() {
            if op.completion.operation == Operation::Send && is_late(op.since) {
                note(
                    &mut op.since,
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
