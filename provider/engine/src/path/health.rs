//! Whether a path works.
//!
//! A path is failed only on evidence that the fault is its own: it stays silent while the peer
//! answers on others. A peer that is merely slow fails no path.

use crate::host::{Knock, RailError};
use crate::ids::{MICROS, MILLIS, NEVER, Nanos, SECONDS};

/// Silence after which the other paths are asked.
const SUSPICION: Nanos = 10 * MILLIS;
/// Silence after which a path is failed.
const PATIENCE: Nanos = 35 * MILLIS;
/// Round trips on other paths, one after another, that must pass it by.
const WITNESSES: u8 = 3;
/// A path that answers this soon after it was failed was only slow.
const FALSE_ALARM: Nanos = 100 * MILLIS;
const MAX_FALSE_ALARMS: u32 = 4;
/// A path that works this long is forgiven its past.
const STEADY: Nanos = 10 * SECONDS;
/// A rail that is being reopened refuses for a moment, and may refuse many packets in it.
const LASTING_REFUSAL: Nanos = 50 * MILLIS;
const FIRST_REST: Nanos = 125 * MILLIS;
const LONGEST_REST: Nanos = 3 * SECONDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It has never answered.
    Connecting,
    Up,
    /// One end was reopened, and it has not answered since.
    Moving,
    /// It may come back up from `rest_until` on.
    Down {
        rest_until: Nanos,
    },
}

#[derive(Debug)]
pub struct Health {
    state: State,
    since: Nanos,
    /// Only the pong of a ping from this time on counts.
    epoch: Nanos,
    flaps: u32,
    /// It was failed for an error, not for silence.
    broke: bool,
    false_alarms: u32,
    /// The silence that the witnesses speak of.
    accused_since: Nanos,
    witnesses: u8,
    last_witness: Nanos,
    /// It has answered, and only sits out its rest.
    is_resting: bool,
    pub next_probe: Nanos,
    next_knock: Nanos,
    /// A knock has failed in this outage, so connections are in their back-off.
    wire_was_cut: bool,
    /// When to reopen the local rail, because the wire works and the connection does not.
    pub reopen_at: Nanos,
    futile_reopens: u32,
    /// The first and the latest of an unbroken run of refusals.
    refusals: Option<(Nanos, Nanos)>,
    pub last_error: Option<RailError>,
}

impl Health {
    pub fn new(now: Nanos) -> Self {
        Self {
            state: State::Connecting,
            since: now,
            epoch: now,
            flaps: 0,
            broke: false,
            false_alarms: 0,
            accused_since: 0,
            witnesses: 0,
            last_witness: 0,
            is_resting: false,
            next_probe: now,
            next_knock: 0,
            wire_was_cut: false,
            reopen_at: NEVER,
            futile_reopens: 0,
            refusals: None,
            last_error: None,
        }
    }

    pub fn since(&self) -> Nanos {
        self.since
    }

    pub fn is_up(&self) -> bool {
        self.state == State::Up
    }

    pub fn has_just_moved(&self, now: Nanos) -> bool {
        self.state == State::Moving && now - self.since < FALSE_ALARM
    }

    pub fn has_worked(&self) -> bool {
        self.state != State::Connecting
    }

    pub fn is_refused(&self) -> bool {
        self.refusals
            .is_some_and(|(first, latest)| latest >= first + LASTING_REFUSAL)
    }

    pub fn suspicion(&self, expected: Nanos) -> Nanos {
        SUSPICION + 2 * expected
    }

    pub fn is_convicted(&self, silent_since: Nanos, expected: Nanos, now: Nanos) -> bool {
        let patience = (PATIENCE + 4 * expected) << self.false_alarms;
        self.accused_since == silent_since
            && self.witnesses >= WITNESSES
            && now >= silent_since + patience
    }

    /// Another path answered a ping while this one was silent.
    pub fn witness(&mut self, silent_since: Nanos, ping_left: Nanos, now: Nanos) {
        if self.accused_since != silent_since {
            (self.accused_since, self.witnesses) = (silent_since, 0);
        }
        if ping_left > self.last_witness.max(silent_since) {
            self.witnesses = self.witnesses.saturating_add(1);
            self.last_witness = now;
        }
    }

    /// It got something through. The witnesses stand: they may speak of the other direction.
    pub fn acquit(&mut self) {
        if self.is_up() {
            self.end_outage();
        }
    }

    fn end_outage(&mut self) {
        (
            self.wire_was_cut,
            self.reopen_at,
            self.futile_reopens,
            self.refusals,
        ) = (false, NEVER, 0, None);
    }

    pub fn fail(&mut self, broke: bool, now: Nanos) {
        self.broke = broke;
        if now - self.since >= STEADY {
            self.flaps = 0;
            self.false_alarms /= 2;
        }
        let rest = if self.flaps == 0 {
            0
        } else {
            (FIRST_REST << self.flaps.min(8)).min(LONGEST_REST)
        };
        self.flaps += 1;
        (self.state, self.since) = (
            State::Down {
                rest_until: now + rest,
            },
            now,
        );
        self.restart(now);
    }

    /// One end is at a new address. That is no fault of the path.
    pub fn moved(&mut self, now: Nanos) {
        // The end of the old connection tends to arrive ahead of the news.
        let is_pardoned = matches!(self.state, State::Down { .. })
            && self.broke
            && now - self.since < FALSE_ALARM;
        if self.is_up() || is_pardoned {
            self.flaps -= u32::from(is_pardoned);
            (self.state, self.since) = (State::Moving, now);
        }
        self.restart(now);
    }

    fn restart(&mut self, now: Nanos) {
        (self.epoch, self.next_probe, self.reopen_at) = (now, now, NEVER);
        (self.witnesses, self.is_resting) = (0, false);
    }

    /// A pong came. True when that brings the path up. The only path left takes no rest.
    pub fn answer(&mut self, ping_left: Nanos, now: Nanos, is_needed: bool) -> bool {
        if self.is_up() || ping_left < self.epoch {
            return false;
        }
        self.end_outage();
        if let State::Down { rest_until } = self.state {
            if !self.is_resting && !self.broke && now - self.since < FALSE_ALARM {
                self.false_alarms = (self.false_alarms + 1).min(MAX_FALSE_ALARMS);
            }
            if now < rest_until && !is_needed {
                (self.is_resting, self.next_probe) = (true, rest_until);
                return false;
            }
        }
        (self.state, self.since, self.is_resting, self.last_error) = (State::Up, now, false, None);
        true
    }

    /// Ends a rest early, because no other path is left.
    pub fn rouse(&mut self, now: Nanos) {
        if self.is_resting {
            self.next_probe = now;
        }
    }

    /// Plans the next probe. A rail that is still connecting refuses, and is asked again soon.
    pub fn probed(&mut self, was_sent: bool, now: Nanos) {
        let longest = if self.has_worked() {
            SECONDS
        } else {
            10 * SECONDS
        };
        self.is_resting = false;
        self.next_probe = now
            + match was_sent {
                true => ((now - self.since) / 2).clamp(100 * MILLIS, longest),
                false => ((now - self.epoch) / 4).clamp(30 * MICROS, longest / 20),
            };
    }

    /// When the wire should be tested, for a path that has been silent since then.
    pub fn knock_due(&self, silent_since: Nanos) -> Nanos {
        if self.is_resting || self.reopen_at != NEVER {
            NEVER
        } else {
            self.next_knock.max(silent_since + 150 * MILLIS)
        }
    }

    pub fn knocked(&mut self, silent_since: Nanos, now: Nanos) {
        let longest = if self.has_worked() {
            SECONDS
        } else {
            30 * SECONDS
        };
        let pause = ((now - silent_since) / 4).clamp(150 * MILLIS, longest);
        self.next_knock = now + (pause << self.futile_reopens);
    }

    /// `peer_is_heard` is true when the peer answers on another path. A stopped peer's kernel
    /// takes a knock too, and no reopening would help with that.
    pub fn knock_outcome(&mut self, outcome: Knock, peer_is_heard: bool, grace: Nanos, now: Nanos) {
        match outcome {
            Knock::Answered => {
                self.refusals = None;
                let has_had_time = self.has_worked() || now - self.since > 3 * SECONDS;
                if !self.is_resting && (self.wire_was_cut || peer_is_heard && has_had_time) {
                    (self.epoch, self.next_probe) = (now, now);
                    self.reopen_at = self.reopen_at.min(now + grace);
                }
            }
            Knock::Silent => (self.wire_was_cut, self.refusals) = (true, None),
            Knock::Failed(error) => {
                self.wire_was_cut = true;
                self.note_error(error, true, now);
            }
        }
    }

    /// Only a refusal at the peer's first address counts: it may have moved on from any other.
    pub fn note_error(&mut self, error: RailError, is_from_home: bool, now: Nanos) {
        if !error.refused {
            self.refusals = None;
        } else if is_from_home {
            self.refusals.get_or_insert((now, now)).1 = now;
        }
        self.last_error = Some(error);
    }

    /// The local rail is about to be reopened for this path's sake.
    pub fn spend_reopen(&mut self) {
        (self.reopen_at, self.wire_was_cut) = (NEVER, false);
        self.futile_reopens = (self.futile_reopens + 1).min(6);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up_at(now: Nanos) -> Health {
        let mut health = Health::new(now);
        assert!(health.answer(now, now, false));
        health
    }

    /// Fails the path, and answers every probe from 200 ms on. Returns how long it stayed down.
    fn flap(health: &mut Health, now: &mut Nanos) -> Nanos {
        let failed = *now;
        health.fail(false, failed);
        *now += 200 * MILLIS;
        while !health.answer(*now, *now, false) {
            *now = health.next_probe;
        }
        *now - failed
    }

    #[test]
    fn a_flapping_path_rests_longer_each_time_until_it_has_been_steady() {
        let (mut health, mut now) = (up_at(0), 0);
        let mut rests = Vec::new();
        for _ in 0..7 {
            now += SECONDS;
            rests.push(flap(&mut health, &mut now) / MILLIS);
        }
        assert_eq!(rests, [200, 250, 500, 1000, 2000, 3000, 3000]);
        now += STEADY;
        assert_eq!(flap(&mut health, &mut now), 200 * MILLIS);
    }

    #[test]
    fn silence_alone_convicts_no_path() {
        let mut health = up_at(0);
        assert!(!health.is_convicted(0, 0, 100 * SECONDS));
        (1..=3).for_each(|_| health.witness(0, 5, 10));
        assert!(
            !health.is_convicted(0, 0, 100 * SECONDS),
            "three pongs of one round are one witness"
        );
        (2..=3).for_each(|round| health.witness(0, 10 * round, 10 * round + 5));
        assert!(health.is_convicted(0, 0, PATIENCE));
    }

    #[test]
    fn a_pong_from_before_the_failure_revives_nothing() {
        let mut health = up_at(0);
        health.fail(false, SECONDS);
        assert!(!health.answer(SECONDS - 1, 2 * SECONDS, true));
    }
}
