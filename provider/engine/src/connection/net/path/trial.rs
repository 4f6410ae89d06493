//! The trial of a path that has failed: it must answer many pings in a row, each in time.
//!
//! A lossy path answers most pings, and only its tail is slow. The pings go one at a time, since
//! TCP mends a loss quickly when another packet follows, and would hide it.

use crate::ids::{MICROS, MILLIS, Nanos};

/// A loss of 1% each way passes the first once in 13 times, and the second once in 30,000.
const SHORT: u16 = 128;
const LONG: u16 = 512;
const PING_GAP: Nanos = 500 * MICROS;
const PAUSE_AFTER_LAPSE: Nanos = 500 * MILLIS;

#[derive(Debug)]
pub struct Trial {
    pings_left: u16,
    /// The path has answered, and has missed no ping since.
    is_running: bool,
    /// When the ping left that is not answered yet.
    awaited: Option<Nanos>,
    has_lapsed: bool,
    /// It has not answered since, so the peer may not know.
    is_lapse_fresh: bool,
}

impl Trial {
    /// `is_relapse` for a path that has failed before, lately.
    pub fn new(is_relapse: bool) -> Self {
        Self {
            pings_left: if is_relapse { LONG } else { SHORT },
            is_running: false,
            awaited: None,
            has_lapsed: false,
            is_lapse_fresh: false,
        }
    }

    pub fn is_passed(&self) -> bool {
        self.pings_left == 0
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Whether the path has answered, and then missed a ping.
    pub fn has_lapsed(&self) -> bool {
        self.has_lapsed
    }

    pub fn is_lapse_fresh(&self) -> bool {
        self.is_lapse_fresh
    }

    pub fn pinged(&mut self, now: Nanos) {
        self.awaited = Some(now);
    }

    /// Returns when to ping next, unless the pong is for an earlier ping.
    pub fn answered(&mut self, ping_left: Nanos, now: Nanos) -> Option<Nanos> {
        self.awaited.take_if(|awaited| *awaited <= ping_left)?;
        self.is_running = true;
        self.is_lapse_fresh = false;
        self.pings_left = self.pings_left.saturating_sub(1);
        Some(now + PING_GAP)
    }

    /// The time for the last ping is up. If that spoils the trial, returns when to begin again.
    pub fn time_out(&mut self, now: Nanos) -> Option<Nanos> {
        self.awaited.take().filter(|_| self.is_running)?;
        *self = Self {
            has_lapsed: true,
            is_lapse_fresh: true,
            ..Self::new(true)
        };
        Some(now + PAUSE_AFTER_LAPSE)
    }

    /// Its ping went with a connection that was closed.
    pub fn interrupt(&mut self) {
        self.is_running = false;
        self.awaited = None;
    }
}
