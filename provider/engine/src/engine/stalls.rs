//! Tells who waits for whom. Each receive is reported once, and nothing fails.

use super::Engine;
use super::receive::Waiting;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos};
use crate::notice::{self, Severity};

const STALL_SCAN: Nanos = 100 * MILLIS;
const MAX_STALL_LINES: usize = 8;

impl<H: Host> Engine<H> {
    pub(super) fn report_stalls(&mut self) {
        let Some(patience) = self.stall_warn else {
            return;
        };
        self.next_stall_scan = self.now + STALL_SCAN.min(patience / 2);
        let mut stalled = Vec::new();
        for queues in &mut self.matcher.queues {
            let is_stalled = |waiting: &Waiting| {
                waiting
                    .since
                    .is_some_and(|since| self.now >= since + patience)
            };
            let found = queues.posted.iter().filter(|found| is_stalled(found.2));
            let found: Vec<_> = found.map(|(slot, selector, _)| (slot, *selector)).collect();
            stalled.extend(
                found
                    .into_iter()
                    .map(|(slot, selector)| (selector, queues.posted.get_mut(slot).since.take())),
            );
        }
        for &(selector, since) in stalled.iter().take(MAX_STALL_LINES) {
            let source = selector
                .source
                .map(|id| &self.peers[id].address)
                .ok_or_else(|| self.known_ranks());
            let text = notice::stall(
                &self.me,
                self.now - since.unwrap_or(0),
                source,
                selector.tag,
            );
            self.notify(Severity::Alert, text);
        }
        if let Some(more @ 1..) = stalled.len().checked_sub(MAX_STALL_LINES) {
            self.notify(
                Severity::Alert,
                format!(
                    "{} has {more} more receives that have waited as long",
                    self.me
                ),
            );
        }
    }

    fn known_ranks(&self) -> Vec<u32> {
        let mut ranks = self.host.known_ranks();
        ranks.extend(self.peers.iter().filter_map(|peer| peer.address.rank()));
        ranks.retain(|&rank| Some(rank) != self.me.rank());
        ranks
    }
}
