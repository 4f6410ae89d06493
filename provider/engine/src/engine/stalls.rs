//! Tells who waits for whom. Each receive or large send is reported once, and nothing fails.

use super::Engine;
use crate::completion::Operation;
use crate::io::Directory;
use crate::notice::{self, FailedOp, Severity};
use crate::timer::EndpointTimer;
use crate::tuning::STALL_SCAN;

const MAX_STALL_LINES: usize = 8;

impl Engine {
    pub(super) fn report_stalls(&mut self, directory: &impl Directory) {
        let (Some(patience), now) = (self.shared.settings.stall_warn, self.shared.now) else {
            return;
        };
        self.shared
            .timers
            .set_endpoint(EndpointTimer::StallScan, now + STALL_SCAN.min(patience / 2));
        let receives = self.matcher.take_stalled(patience, now).into_iter();
        let receives =
            receives.map(|(pattern, age)| (FailedOp::receive(pattern.tag), pattern.source, age));
        let sends = self.transfers.take_stalled(patience, now).into_iter();
        let sends = sends.map(|(peer, tag, age)| {
            (
                FailedOp {
                    operation: Operation::Send,
                    tag,
                },
                Some(peer),
                age,
            )
        });
        let mut stalls = receives.chain(sends);
        for (op, peer, age) in stalls.by_ref().take(MAX_STALL_LINES) {
            let peer = peer
                .map(|peer| self.connections[peer].address())
                .ok_or_else(|| self.known_ranks(directory));
            let text = notice::stall(&self.shared.me, age, op, peer);
            self.shared.notify(Severity::Alert, text);
        }
        if let more @ 1.. = stalls.count() {
            let text = format!(
                "{} has {more} more operations that have waited as long",
                self.shared.me
            );
            self.shared.notify(Severity::Alert, text);
        }
    }

    fn known_ranks(&self, directory: &impl Directory) -> Vec<u32> {
        let mut ranks = directory.known_ranks();
        ranks.extend(
            self.connections
                .iter()
                .filter_map(|connection| connection.address().rank()),
        );
        ranks.retain(|&rank| Some(rank) != self.shared.me.rank());
        ranks
    }
}
