//! When to measure the latency of all paths: a few times, once there is traffic to place.

use crate::ids::{NEVER, Nanos};
use crate::timer::Backoff;
use crate::tuning::{FIRST_RTT_PROBE, LAST_RTT_PROBE_PAUSE, RTT_PROBE_PACKETS};

#[derive(Default)]
pub struct RttProbes {
    backoff: Backoff,
    /// The count of packets sent, at the last of them.
    packets: u64,
}

impl RttProbes {
    /// A path has come up.
    pub fn restart(&mut self, now: Nanos) {
        self.backoff = Backoff {
            next: now + FIRST_RTT_PROBE,
            ..Backoff::default()
        };
    }

    pub fn is_due(&self, packets: u64, now: Nanos) -> bool {
        self.backoff.pause <= LAST_RTT_PROBE_PAUSE
            && now >= self.backoff.next
            && packets >= self.packets + RTT_PROBE_PACKETS
    }

    pub fn were_sent(&mut self, packets: u64, now: Nanos) {
        self.backoff.elapse(NEVER, now);
        self.packets = packets;
    }
}
