//! How many bytes a path may hold in one direction.
//!
//! Few, so that a slow path delays no message for long and a sudden slowdown strands little.
//! But enough that it never runs dry while this end could have filled it.

use super::meter::Speed;
use crate::ids::{MICROS, MILLIS, Nanos};

/// A path holds this much of its own time, unless that has proved too little.
pub const QUEUE_TIME: Nanos = 6 * MILLIS;
const LONGEST_QUEUE_TIME: Nanos = 100 * MILLIS;
/// What a new path may hold of its link's nominal speed.
const SEED_TIME: Nanos = 100 * MICROS;
const LEAST: usize = 16 << 10;
const MOST: usize = 32 << 20;

#[derive(Debug)]
pub struct Window {
    time: Nanos,
    /// No more than it has delivered: first measurements may be of a buffer, not of the link.
    earned: usize,
    was_full: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            time: QUEUE_TIME,
            earned: LEAST,
            was_full: false,
        }
    }
}

impl Window {
    pub fn bytes(&self, speed: &Speed, round_trip: Nanos) -> usize {
        let time = self.time + 2 * round_trip;
        ((speed.bytes_per_ns() * time as f64) as usize).clamp(LEAST, self.earned)
    }

    pub fn seed(&mut self, bytes_per_ns: f64) {
        let bytes = (bytes_per_ns * SEED_TIME as f64) as usize;
        self.earned = bytes.clamp(self.earned, MOST);
    }

    pub fn earn(&mut self, bytes: usize) {
        self.earned = MOST.min(self.earned + bytes);
    }

    /// A piece of `len` joins the `held` bytes. A path that was full and is now empty has stood
    /// idle, as when a process runs only now and then. That reads as low speed, and would shrink
    /// the window further.
    pub fn fill(&mut self, held: usize, len: usize, speed: &Speed, round_trip: Nanos, now: Nanos) {
        if self.was_full && held == 0 && now < speed.last_sample + MILLIS {
            self.time = LONGEST_QUEUE_TIME.min(2 * self.time);
        } else if held > 0 {
            self.time = QUEUE_TIME.max(self.time - self.time / 32);
        }
        self.was_full = held + len >= self.bytes(speed, round_trip);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_path_holds_little_more_than_it_has_delivered() {
        let (mut window, speed) = (Window::default(), Speed::default());
        assert_eq!(window.bytes(&speed, 0), LEAST);
        window.earn(100_000);
        assert_eq!(window.bytes(&speed, 0), LEAST + 100_000);
    }

    #[test]
    fn a_process_that_runs_every_20_ms_does_not_starve_its_path() {
        let (mut window, mut speed) = (Window::default(), Speed::default());
        for now in (1..50).map(|turn| turn * 20 * MILLIS) {
            let len = window.bytes(&speed, 0);
            speed.start(now);
            window.fill(0, len, &speed, 0, now);
            speed.delivered(len, now + 20 * MILLIS);
            window.earn(len);
        }
        assert_eq!(window.bytes(&speed, 0), MOST);
    }
}
