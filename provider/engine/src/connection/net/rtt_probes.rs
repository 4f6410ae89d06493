//! When to measure the latency of all paths: a few times, once there is traffic to place, and
//! again while small packets take a far slower path, or shun the peer's. The better one may have been
//! timed only under load.

use crate::ids::{NEVER, Nanos};
use crate::timer::Backoff;
use crate::tuning::{
    FIRST_RTT_PROBE, LAST_RTT_PROBE_PAUSE, LONGEST_SECOND_LOOK_PAUSE, RTT_PROBE_PACKETS,
};

#[derive(Default)]
pub struct RttProbes {
    backoff: Backoff,
    /// The count of packets sent, at the last of them.
    packets: u64,
    second_looks: Backoff,
    wants_second_look: bool,
}

impl RttProbes {
    /// A path has come up.
    pub fn restart(&mut self, now: Nanos) {
        self.backoff = Backoff {
            next: now + FIRST_RTT_PROBE,
            ..Backoff::default()
        };
    }

    /// A small packet has taken a doubtful path. True when that makes a probe due.
    pub fn on_slow_choice(&mut self, now: Nanos) -> bool {
        let is_due = self.second_looks.elapse(LONGEST_SECOND_LOOK_PAUSE, now);
        self.wants_second_look |= is_due;
        is_due
    }

    pub fn is_due(&self, packets: u64, now: Nanos) -> bool {
        self.wants_second_look
            || self.backoff.pause <= LAST_RTT_PROBE_PAUSE
                && now >= self.backoff.next
                && packets >= self.packets + RTT_PROBE_PACKETS
    }

    pub fn were_sent(&mut self, packets: u64, now: Nanos) {
        self.backoff.elapse(NEVER, now);
        (self.packets, self.wants_second_look) = (packets, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{MILLIS, SECONDS};

    #[test]
    fn a_slow_choice_is_looked_at_again_for_as_long_as_it_lasts_but_ever_more_seldom() {
        let mut probes = RttProbes::default();
        let mut looks_in = |second: Nanos| {
            let is_look = |millis: &Nanos| {
                let now = second * SECONDS + millis * MILLIS;
                probes.on_slow_choice(now);
                let is_due = probes.is_due(0, now);
                if is_due {
                    probes.were_sent(0, now);
                }
                is_due
            };
            (0..1000).filter(is_look).count()
        };
        assert_eq!([0, 1, 2, 3].map(&mut looks_in), [10, 1, 1, 1]);
    }
}
