//! Whether a peer is alive, whatever the path.
//!
//! The deadline runs only while something needs the peer, from the first question that it has
//! left unanswered.

use super::lane::Lane;
use crate::ids::{NEVER, Nanos};
use crate::notice::FailedOp;
use crate::tuning::{AFTERCARE, OVERSLEPT};

/// What can be stuck while all else flows.
#[derive(Clone, Copy)]
pub enum Traffic {
    Sent(Lane),
    Chunks,
}

impl Traffic {
    fn index(self) -> usize {
        match self {
            Self::Sent(lane) => lane as usize,
            Self::Chunks => 2,
        }
    }
}

#[derive(Default)]
pub struct Liveness {
    pub last_reached: Nanos,
    /// A record has come by ring since the last timer. That path reads no clock.
    pub was_heard: bool,
    unreached_since: Option<Nanos>,
    pub last_needed: Nanos,
    /// When a packet of the data lane last went either way, or the peer called and could not be answered.
    last_used: Nanos,
    /// When the peer was last asked for a pong.
    last_round: Nanos,
    unanswered_rounds: u32,
    /// When it last answered after several rounds in vain.
    resumed: Nanos,
    /// A call that was told to try again, or a wait for any source. An answer clears it.
    pub attempt: Option<FailedOp>,
    /// The latest peek for a message from this peer.
    pub last_peek: Option<Nanos>,
    /// Since when data was lost, and none got through. Small packets may pass all the while.
    starved_since: [Option<Nanos>; 3],
}

impl Liveness {
    pub fn reached(&mut self, now: Nanos) {
        self.unreached_since = None;
        if std::mem::take(&mut self.unanswered_rounds) >= 2 {
            self.resumed = now;
        }
        self.last_reached = now;
        self.attempt = None;
    }

    /// An answer is awaited. True when none was before.
    pub fn ask(&mut self, now: Nanos) -> bool {
        let is_first = self.unreached_since.is_none();
        self.unreached_since.get_or_insert(now);
        is_first
    }

    pub fn round_was_sent(&mut self, now: Nanos) {
        self.ask(now);
        self.last_round = now;
        self.unanswered_rounds = self.unanswered_rounds.saturating_add(1);
    }

    /// Its first hello has come, which is sign enough for now.
    pub fn met(&mut self, now: Nanos) {
        self.last_round = now;
    }

    pub fn last_round(&self) -> Nanos {
        self.last_round
    }

    pub fn unanswered_rounds(&self) -> u32 {
        self.unanswered_rounds
    }

    /// Each pause is as long as the doubt has lasted. Answers change nothing of that, but a peer
    /// that wakes up gets a fresh start.
    pub fn next_round(&self, doubt_began: Nanos, least: Nanos, longest: Nanos) -> Nanos {
        let lasted = self
            .last_round
            .saturating_sub(doubt_began.max(self.resumed));
        self.last_round + lasted.min(longest).max(least)
    }

    /// Frames of that lane have left or come.
    #[inline]
    pub fn carry(&mut self, lane: Lane, now: Nanos) {
        self.last_needed = now;
        if lane == Lane::Data {
            self.last_used = now;
        }
    }

    /// The peer needs an answer, and no path works. Only this end can mend its own direction.
    pub fn was_called(&mut self, now: Nanos) {
        (self.last_needed, self.last_used) = (now, now);
    }

    pub fn starve(&mut self, traffic: Traffic, now: Nanos) {
        self.starved_since[traffic.index()].get_or_insert(now);
    }

    #[inline]
    pub fn feed(&mut self, traffic: Traffic) {
        self.starved_since[traffic.index()] = None;
    }

    /// The clocks run only while the peer is needed, and not for the time that this process was `late`.
    pub fn observe(&mut self, is_needed: bool, late: Nanos, now: Nanos) {
        let clocks = self
            .starved_since
            .iter_mut()
            .chain([&mut self.unreached_since]);
        if is_needed {
            self.last_needed = now;
            clocks
                .flatten()
                .filter(|_| late > OVERSLEPT)
                .for_each(|since| *since = now.min(*since + late));
        } else {
            clocks.for_each(|since| *since = None);
        }
    }

    pub fn is_in_care(&self, now: Nanos) -> bool {
        now < self.last_needed + AFTERCARE
    }

    pub fn is_in_use(&self, now: Nanos) -> bool {
        now < self.last_used + AFTERCARE
    }

    pub fn unreached_since(&self) -> Option<Nanos> {
        self.unreached_since
    }

    /// Since when the deadline has been running.
    pub fn in_trouble_since(&self) -> Option<Nanos> {
        self.starved_since
            .into_iter()
            .chain([self.unreached_since])
            .flatten()
            .min()
    }

    pub fn deadline(&self, timeout: Option<Nanos>) -> Nanos {
        self.in_trouble_since()
            .zip(timeout)
            .map_or(NEVER, |(since, timeout)| since + timeout)
    }
}
