//! How fast a path delivers, and how soon.
//!
//! Speed is bytes delivered over the time that the path had bytes to deliver. A path that
//! finishes early so reads faster and is given more, until all are busy equally long.

use crate::ids::{MICROS, MILLIS, Nanos};

/// 1 Gbit/s, until something is measured.
const ASSUMED_BYTES_PER_NS: f64 = 0.125;
const FASTEST: f64 = 256.0;
const LEAST_SEEDED_SAMPLE: Nanos = 20 * MICROS;
/// The weight of a guess, as busy time.
const GUESS_NS: f64 = 50.0 * MICROS as f64;
/// Samples fade over this much busy time.
const MEMORY_NS: f64 = 12.0 * MILLIS as f64;

/// After such a pause, a shaper or a switch may let this many bytes through at once.
const PAUSE: Nanos = 20 * MILLIS;
const BURST: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Speed {
    bytes_per_ns: f64,
    weight_ns: f64,
    /// Busy time before this has been counted.
    mark: Nanos,
    last_delivery: Nanos,
    /// So many more bytes may be such a burst, and prove no higher speed.
    burst: usize,
    pub is_measured: bool,
    pub last_sample: Nanos,
    /// For how long since then other paths have had traffic.
    pub passed_over: Nanos,
    /// As of the last sample, without the guesses since.
    measured: Option<f64>,
    /// The link's nominal speed, if that is known.
    most: f64,
    /// Delivered since the mark, and when the last of that came.
    unsampled: usize,
    unsampled_until: Nanos,
}

impl Default for Speed {
    fn default() -> Self {
        Self {
            bytes_per_ns: ASSUMED_BYTES_PER_NS,
            weight_ns: GUESS_NS,
            mark: 0,
            last_delivery: 0,
            burst: 0,
            is_measured: false,
            last_sample: 0,
            passed_over: 0,
            measured: None,
            most: FASTEST,
            unsampled: 0,
            unsampled_until: 0,
        }
    }
}

impl Speed {
    pub fn bytes_per_ns(&self) -> f64 {
        self.bytes_per_ns
    }

    pub fn seed(&mut self, nominal: f64) {
        if !self.is_seeded() {
            self.most = nominal.clamp(ASSUMED_BYTES_PER_NS, FASTEST / 2.0);
            self.set(nominal);
        }
    }

    pub fn nominal(&self) -> Option<f64> {
        self.is_seeded().then_some(self.most)
    }

    pub fn is_seeded(&self) -> bool {
        self.most < FASTEST
    }

    pub fn last_measured(&self) -> Option<f64> {
        self.measured
    }

    pub fn time_for(&self, bytes: usize) -> Nanos {
        (bytes as f64 / self.bytes_per_ns) as Nanos
    }

    /// Busy time counts from `time`.
    pub fn start(&mut self, time: Nanos) {
        // The busy time that is not sampled yet is carried over.
        let carried = self.unsampled_until.saturating_sub(self.mark);
        self.mark = time.saturating_sub(carried);
        self.unsampled_until = if self.is_seeded() { time } else { 0 };
    }

    #[inline]
    pub fn delivered(&mut self, bytes: usize, time: Nanos) {
        // A NIC's deliveries follow each other too closely to be worth a sample each.
        if self.is_seeded() && time <= self.mark + LEAST_SEEDED_SAMPLE {
            self.unsampled += bytes;
            self.unsampled_until = time.max(self.unsampled_until + bytes as Nanos / 256);
        } else {
            let bytes = bytes + std::mem::take(&mut self.unsampled);
            self.sample(bytes, time);
        }
    }

    fn sample(&mut self, bytes: usize, time: Nanos) {
        // One pause of either process must not pass for a slow path.
        let longest = if self.is_measured {
            4 * self.time_for(bytes) + MILLIS
        } else {
            20 * MILLIS
        };
        if time > std::mem::replace(&mut self.last_delivery, time) + PAUSE && self.is_measured {
            self.burst = BURST;
        }
        let in_burst = bytes.min(self.burst);
        self.burst -= in_burst;
        let busy = time
            .saturating_sub(self.mark)
            .clamp(bytes as Nanos / 256 + 1, longest.max(bytes as Nanos))
            .max(self.time_for(in_burst)) as f64;
        let kept = self.weight_ns / (1.0 + busy / MEMORY_NS);
        self.weight_ns = kept + busy;
        self.set((self.bytes_per_ns * kept + bytes as f64) / self.weight_ns);
        self.mark = self.mark.max(time);
        self.is_measured = true;
        self.last_sample = time;
        self.measured = Some(self.bytes_per_ns);
    }

    /// Takes a figure from elsewhere, to be overruled soon by any sample.
    pub fn guess(&mut self, bytes_per_ns: f64, now: Nanos) {
        self.set(bytes_per_ns);
        self.weight_ns = self.weight_ns.min(MEMORY_NS / 8.0);
        self.last_sample = now;
    }

    /// Takes what the receiver has measured of chunks.
    pub fn reported(&mut self, bytes_per_ns: f64, now: Nanos) {
        self.guess(bytes_per_ns, now);
        self.measured = Some(self.bytes_per_ns);
    }

    fn set(&mut self, bytes_per_ns: f64) {
        self.bytes_per_ns = bytes_per_ns.clamp(1e-5, self.most);
        self.passed_over = 0;
    }
}

/// A round trip of a small packet. Delays only ever add, so it follows the low samples.
#[derive(Clone, Debug, Default)]
pub struct RoundTrip {
    estimate: Nanos,
    least: Nanos,
    samples: u32,
}

impl RoundTrip {
    pub fn sample(&mut self, time: Nanos) {
        self.estimate = match time.checked_sub(self.estimate) {
            Some(excess) if self.samples > 0 => self.estimate + excess.min(self.estimate) / 16,
            _ => time.max(1),
        };
        self.least = match self.samples {
            0 => time,
            _ => time.min(self.least),
        };
        self.samples = self.samples.saturating_add(1);
    }

    /// Zero before the first sample.
    pub fn rough(&self) -> Nanos {
        self.estimate
    }

    /// What is surely no queue. A busy path's few samples may all have waited in one, and taking that
    /// off its packets' times would make it seem ever faster.
    pub fn least(&self) -> Nanos {
        self.settled().map_or(0, |_| self.least)
    }

    /// `None` while a few unlucky samples could still be all that there is.
    pub fn settled(&self) -> Option<Nanos> {
        (self.samples >= 6).then_some(self.estimate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Delivers `count` packets of 8 KiB, one every `gap`, from `now` on.
    fn deliver(speed: &mut Speed, count: u64, gap: Nanos, now: Nanos) {
        speed.start(now);
        (1..=count).for_each(|packet| speed.delivered(8192, now + packet * gap));
    }

    #[test]
    fn a_burst_after_a_pause_does_not_make_a_slow_path_fast_but_a_longer_run_does() {
        let mut speed = Speed::default();
        deliver(&mut speed, 50, 2 * MILLIS, 0);
        let slow = speed.bytes_per_ns();
        deliver(&mut speed, 4, 10 * MICROS, 1000 * MILLIS);
        assert!(speed.bytes_per_ns() < 1.01 * slow);
        deliver(&mut speed, 100, 10 * MICROS, 1001 * MILLIS);
        assert!(speed.bytes_per_ns() > 10.0 * slow);
    }
}
