//! How long answers take, and from that how long a silence means nothing. As in TCP and QUIC, that
//! is their smoothed mean and four mean deviations. The time in which a process waits for a core
//! counts too: on a crowded node it is most of it.

use crate::ids::{MICROS, MILLIS, Nanos, SECONDS};

const MIN_TIMEOUT: Nanos = 10 * MILLIS;
/// Before the first sample. A server with thousands of clients must not be pressed by all of them.
const FIRST_TIMEOUT: Nanos = 250 * MILLIS;
const MAX_TIMEOUT: Nanos = SECONDS;
const LEAST_SAMPLES: u32 = 16;

/// Follows about the last `MEMORY` samples.
#[derive(Clone, Debug, Default)]
pub struct RttEstimator<const MEMORY: u32> {
    mean: Nanos,
    deviation: Nanos,
    samples: u32,
}

pub type PeerRtt = RttEstimator<8>;
/// For the answers of many peers. Those come in batches that are alike, so it looks further back.
pub type SharedRtt = RttEstimator<64>;

impl<const MEMORY: u32> RttEstimator<MEMORY> {
    #[inline]
    pub fn sample(&mut self, time: Nanos) {
        let time = time.min(MAX_TIMEOUT);
        if self.samples == 0 {
            (self.mean, self.deviation) = (time, time / 2);
        }
        let deviation = time.abs_diff(self.mean);
        // Slow answers are believed sooner than quick ones: a timeout that is too short costs more.
        let weight = Nanos::from(MEMORY);
        self.deviation = match deviation.checked_sub(self.deviation) {
            Some(excess) if time > self.mean => self.deviation + excess / 4,
            _ => ((weight - 1) * self.deviation + deviation) / weight,
        };
        self.mean = match Nanos::from(self.samples) {
            few if few < weight => (few * self.mean + time) / (few + 1),
            _ => ((weight - 1) * self.mean + time) / weight,
        };
        self.samples = self.samples.saturating_add(1);
    }

    /// For an endpoint that was called, and has had no answer of its own: the caller's first frames
    /// followed this end's hello within that time. They may have had other reasons to be late.
    #[cold]
    pub fn seed(&mut self, time: Nanos) {
        if self.samples == 0 && 3 * time < FIRST_TIMEOUT {
            self.sample(time);
        }
    }

    /// Zero while a few unlucky samples could be all that there is.
    #[inline]
    pub fn settled_mean(&self) -> Nanos {
        if self.samples >= LEAST_SAMPLES {
            self.mean
        } else {
            0
        }
    }

    /// Whether its answers take longer than the other's, by more than chance explains.
    pub fn is_far_slower_than(&self, other: &Self) -> bool {
        const LEAST_GAP: Nanos = 200 * MICROS;
        other.samples > 0 && self.settled_mean() > 2 * (other.mean + other.deviation) + LEAST_GAP
    }

    pub fn timeout(&self) -> Nanos {
        match self.samples {
            0 => FIRST_TIMEOUT,
            _ => self.earliest_timeout(),
        }
    }

    /// No timeout is shorter, whatever else is known.
    #[inline]
    pub fn earliest_timeout(&self) -> Nanos {
        (self.mean + 4 * self.deviation).clamp(MIN_TIMEOUT, MAX_TIMEOUT)
    }

    /// For a peer that is little known, that of all peers is taken into account.
    pub fn timeout_among(&self, all: &SharedRtt) -> Nanos {
        match self.samples {
            0 => all.timeout(),
            few if few < 2 * MEMORY => self.timeout().max(all.timeout()),
            _ => self.timeout(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(samples_ms: impl IntoIterator<Item = Nanos>) -> PeerRtt {
        let mut rtt = PeerRtt::default();
        samples_ms
            .into_iter()
            .for_each(|ms| rtt.sample(ms * MILLIS));
        rtt
    }

    #[test]
    fn uneven_answers_get_more_time_than_even_ones_of_the_same_mean() {
        let even = after([50; 64]).timeout();
        let uneven = after([10, 90].repeat(32)).timeout();
        assert!((50 * MILLIS..55 * MILLIS).contains(&even), "{even}");
        assert!(uneven > 150 * MILLIS, "{uneven}");
    }

    #[test]
    fn a_pause_of_the_peer_is_forgotten() {
        assert_eq!(after([0, 60_000]).timeout(), MAX_TIMEOUT);
        let quick_again = [0, 60_000].into_iter().chain([0; 60]);
        assert_eq!(after(quick_again).timeout(), MIN_TIMEOUT);
    }
}
