//! Whether a path works.
//!
//! A path is failed only on evidence that the fault is its own: it stays silent while the peer
//! answers on others. A peer that is merely slow fails no path. It comes back after a hold-down, and
//! a trial that a lossy path does not pass.

use super::trial::Trial;
use crate::ids::{MICROS, MILLIS, NEVER, Nanos, SECONDS};
use crate::io::{ProbeOutcome, RailError};
use crate::tuning::NO_CONTACT;

/// Silence after which a path is failed, besides what the peer's pace and the path's speed explain.
const LEAST_PATIENCE: Nanos = 20 * MILLIS;
/// Round trips on other paths, one after another, that must pass it by.
const CORROBORATIONS: u8 = 3;
/// So many of them make a stall. A path that stalls so often, each time within `STALL_MEMORY` of
/// the last, is failed for its tail delay, although it recovers each time.
const STALL_CORROBORATIONS: u8 = 2;
const MAX_STALLS: u8 = 4;
const STALL_MEMORY: Nanos = SECONDS;
/// A path that answers this soon after it was failed was only slow.
const FALSE_ALARM: Nanos = 100 * MILLIS;
const MAX_FALSE_ALARMS: u32 = 4;
/// Later than this, the peer has found out by itself, and may have seen the path mend.
const NEWS: Nanos = 50 * MILLIS;
/// A path that works this long is forgiven its past.
const STEADY: Nanos = 10 * SECONDS;
const FIRST_HOLD_DOWN: Nanos = 125 * MILLIS;
const LONGEST_HOLD_DOWN: Nanos = 3 * SECONDS;
/// Loss does no harm to traffic that seldom pauses, so in the end that traffic decides. A path that
/// had been steady gets its chance after the longest hold-down; others after this long, which doubles.
const LONGEST_TRIAL: Nanos = 30 * SECONDS;

/// How much a peer needs a path that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A path that has not failed lately does the work. This one must sit out its hold-down, and pass its trial.
    None,
    /// The others are no better. It is only held down.
    Some,
    /// No other is left.
    Dire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It has not been opened.
    Idle,
    /// It has never answered.
    Connecting,
    Up,
    /// One end was reopened, and it has not answered since.
    Moving,
    /// It may come back up from `held_until` on.
    Down {
        held_until: Nanos,
        /// From then on it need not have passed its trial.
        trial_ends: Nanos,
    },
}

#[derive(Debug)]
pub struct Health {
    state: State,
    since: Nanos,
    /// Only the pong of a ping from this time on counts.
    epoch: Nanos,
    flaps: u32,
    last_fault: Option<Nanos>,
    trial: Trial,
    /// It was failed for an error, not for silence.
    broke: bool,
    false_alarms: u32,
    /// The silence that the corroborations speak of.
    doubted_since: Nanos,
    corroborations: u8,
    last_corroboration: Nanos,
    stalls: u8,
    last_stall: Nanos,
    /// It has answered, and only sits out its hold-down or its trial.
    is_held_down: bool,
    next_ping: Nanos,
    next_connect_probe: Nanos,
    /// A connect probe has failed in this outage, so connections are in their back-off.
    wire_was_cut: bool,
    /// The latest probe of this outage was answered.
    pub wire_answers: bool,
    /// When to reset it or reopen the local rail, because the wire works and the connection does not.
    pub reopen_at: Nanos,
    futile_reopens: u32,
    /// The first and the latest of an unbroken run of refusals.
    refusals: Option<(Nanos, Nanos)>,
    pub last_error: Option<RailError>,
}

/// How long a ping may take when no other path can tell that the peer is running.
fn ping_timeout(timeout: Nanos) -> Nanos {
    timeout * 7 / 2
}

impl Health {
    pub fn new(now: Nanos) -> Self {
        Self {
            state: State::Idle,
            since: now,
            epoch: now,
            flaps: 0,
            last_fault: None,
            trial: Trial::new(false),
            broke: false,
            false_alarms: 0,
            doubted_since: 0,
            corroborations: 0,
            last_corroboration: 0,
            stalls: 0,
            last_stall: 0,
            is_held_down: false,
            next_ping: now,
            next_connect_probe: 0,
            wire_was_cut: false,
            wire_answers: false,
            reopen_at: NEVER,
            futile_reopens: 0,
            refusals: None,
            last_error: None,
        }
    }

    pub fn open(&mut self, now: Nanos) {
        if self.is_idle() {
            (self.state, self.since) = (State::Connecting, now);
            self.restart(now);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    pub fn is_connecting(&self) -> bool {
        self.state == State::Connecting
    }

    /// Whether it has not failed lately.
    pub fn is_clean(&self, now: Nanos) -> bool {
        self.last_fault.is_none_or(|time| now >= time + STEADY)
    }

    pub fn is_untried_since(&self, time: Nanos) -> bool {
        self.last_fault.is_none_or(|fault| fault < time)
    }

    /// Whether the peer may still be using it, and should not. Its traffic would also hide the
    /// losses from the trial.
    pub fn must_warn_peer(&self, now: Nanos) -> bool {
        let is_down = matches!(self.state, State::Down { .. });
        let has_just_stalled = !self.broke && !self.trial.is_running() && now < self.since + NEWS;
        is_down && (has_just_stalled || self.trial.is_lapse_fresh())
    }

    /// The peer's trial is under way, and this end's pings would hide the losses from it.
    pub fn defer_trial(&mut self, timeout: Nanos, now: Nanos) {
        if self.trial.is_running() {
            self.next_ping = self.next_ping.max(now + 2 * ping_timeout(timeout));
        }
    }

    /// Whether it is out although it answers now and then.
    pub fn is_lossy(&self) -> bool {
        matches!(self.state, State::Down { .. }) && self.trial.has_lapsed() && !self.wire_was_cut
    }

    pub fn since(&self) -> Nanos {
        self.since
    }

    pub fn is_up(&self) -> bool {
        self.state == State::Up
    }

    pub fn is_down(&self) -> bool {
        matches!(self.state, State::Down { .. })
    }

    pub fn is_answering(&self) -> bool {
        self.is_up() || self.trial.is_running()
    }

    pub fn has_just_moved(&self, now: Nanos) -> bool {
        self.state == State::Moving && now - self.since < FALSE_ALARM
    }

    /// Whether it is not up, and pings on it are likely to be answered.
    pub fn is_coming_up(&self, now: Nanos) -> bool {
        match self.state {
            State::Connecting | State::Moving => now < self.since + NO_CONTACT,
            State::Down { .. } => self.trial.is_running(),
            State::Idle | State::Up => false,
        }
    }

    pub fn has_worked(&self) -> bool {
        !matches!(self.state, State::Idle | State::Connecting)
    }

    pub fn is_refused_for(&self, span: Nanos) -> bool {
        self.refusals
            .is_some_and(|(first, latest)| latest >= first + span)
    }

    /// When it counts as failed, on the evidence so far. `timeout` is the peer's answer timeout, and
    /// `expected` the silence that the path's speed explains.
    pub fn fails_at(&self, silent_since: Nanos, timeout: Nanos, expected: Nanos) -> Nanos {
        match self.corroborations {
            _ if self.doubted_since != silent_since => NEVER,
            STALL_CORROBORATIONS.. if self.stalls >= MAX_STALLS => silent_since,
            CORROBORATIONS.. => {
                let patience = LEAST_PATIENCE + timeout * 3 / 2 + 4 * expected;
                silent_since + (patience << self.false_alarms)
            }
            _ => NEVER,
        }
    }

    /// Another path answered a ping while this one was silent.
    pub fn corroborate(&mut self, silent_since: Nanos, ping_left: Nanos, now: Nanos) {
        if self.doubted_since != silent_since {
            (self.doubted_since, self.corroborations) = (silent_since, 0);
        }
        if ping_left > self.last_corroboration.max(silent_since) {
            self.corroborations = self.corroborations.saturating_add(1);
            self.last_corroboration = now;
            if self.corroborations == STALL_CORROBORATIONS {
                let is_recent = now < std::mem::replace(&mut self.last_stall, now) + STALL_MEMORY;
                self.stalls = if is_recent {
                    self.stalls.saturating_add(1)
                } else {
                    1
                };
            }
        }
    }

    /// It got something through. The corroborations stand: they may speak of the other direction.
    pub fn note_delivery(&mut self) {
        if self.is_up() {
            self.end_outage();
        }
    }

    fn end_outage(&mut self) {
        self.wire_answers = false;
        (
            self.wire_was_cut,
            self.reopen_at,
            self.futile_reopens,
            self.refusals,
        ) = (false, NEVER, 0, None);
    }

    pub fn fail(&mut self, broke: bool, now: Nanos) {
        self.broke = broke;
        let mut trial_ends = now + (LONGEST_TRIAL << self.flaps.min(4));
        if now - self.since >= STEADY {
            trial_ends = now + LONGEST_HOLD_DOWN;
            self.flaps = 0;
            self.false_alarms /= 2;
        }
        let hold_down = if self.flaps == 0 {
            0
        } else {
            (FIRST_HOLD_DOWN << self.flaps.min(8)).min(LONGEST_HOLD_DOWN)
        };
        self.trial = Trial::new(self.flaps > 0);
        self.last_fault = Some(now);
        self.stalls = 0;
        self.flaps += 1;
        (self.state, self.since) = (
            State::Down {
                held_until: now + hold_down,
                trial_ends,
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
            self.last_fault.take_if(|_| is_pardoned && self.flaps == 0);
            (self.state, self.since) = (State::Moving, now);
        }
        self.restart(now);
    }

    fn restart(&mut self, now: Nanos) {
        (self.epoch, self.next_ping, self.reopen_at) = (now, now, NEVER);
        (self.corroborations, self.is_held_down) = (0, false);
        self.trial.interrupt();
    }

    /// A pong came. True when that brings the path up.
    pub fn answer(&mut self, ping_left: Nanos, now: Nanos, need: Need) -> bool {
        if self.is_up() || ping_left < self.epoch {
            return false;
        }
        let futile_reopens = self.futile_reopens;
        self.end_outage();
        if let State::Down {
            held_until,
            trial_ends,
        } = self.state
        {
            if !self.is_held_down && !self.broke && now - self.since < FALSE_ALARM {
                self.false_alarms = (self.false_alarms + 1).min(MAX_FALSE_ALARMS);
            }
            if need == Need::None && !self.trial.is_passed() && now < trial_ends {
                self.is_held_down = true;
                self.futile_reopens = futile_reopens;
                // A connection that has just answered gets the time to mend a loss by itself.
                self.next_connect_probe = now + (SECONDS << futile_reopens.min(2));
                self.next_ping = self
                    .trial
                    .answered(ping_left, now)
                    .unwrap_or(self.next_ping);
                return false;
            }
            self.trial.interrupt();
            if now < held_until && need != Need::Dire {
                (self.is_held_down, self.next_ping) = (true, held_until);
                return false;
            }
        }
        (self.state, self.since, self.is_held_down, self.last_error) =
            (State::Up, now, false, None);
        true
    }

    /// When to ping it next. A hold-down ends early if no other path is left.
    pub fn ping_due(&mut self, need: Need, now: Nanos) -> Nanos {
        if need == Need::Dire && std::mem::take(&mut self.is_held_down) {
            self.trial.interrupt();
            self.next_ping = now;
        }
        self.next_ping
    }

    /// True when a ping of its trial has just run out of time.
    pub fn lapses(&mut self, now: Nanos) -> bool {
        let is_due = now >= self.next_ping;
        let Some(again) = is_due.then(|| self.trial.time_out(now)).flatten() else {
            return false;
        };
        self.next_ping = again;
        self.false_alarms = 0;
        true
    }

    /// Plans the next probe. A rail that is still connecting refuses, and is asked again soon.
    pub fn pinged(&mut self, was_sent: bool, timeout: Nanos, now: Nanos) {
        let longest = if self.has_worked() {
            SECONDS
        } else {
            10 * SECONDS
        };
        self.is_held_down = self.trial.is_running();
        if was_sent {
            self.trial.pinged(now);
        }
        let least = (100 * MILLIS).max(ping_timeout(timeout));
        self.next_ping = now
            + match was_sent {
                true if self.trial.is_running() => ping_timeout(timeout),
                true => ((now - self.since) / 2).min(longest).max(least),
                false => ((now - self.epoch) / 4).clamp(30 * MICROS, longest / 20),
            };
    }

    /// When the wire should be tested, for a path that has been silent since then.
    pub fn connect_probe_due(&self, silent_since: Nanos, timeout: Nanos) -> Nanos {
        if self.is_held_down || self.reopen_at != NEVER {
            NEVER
        } else {
            let waits = if self.is_up() { 2 } else { 1 };
            self.next_connect_probe
                .max(silent_since + waits * (150 * MILLIS).max(ping_timeout(timeout)))
        }
    }

    pub fn connect_probe_began(&mut self, silent_since: Nanos, now: Nanos) {
        let longest = if self.has_worked() {
            SECONDS
        } else {
            30 * SECONDS
        };
        let pause = ((now - silent_since) / 4).clamp(150 * MILLIS, longest);
        self.next_connect_probe = now + (pause << self.futile_reopens);
    }

    /// `blames_connection` when the peer answers on another path, or the rail has a gap. A
    /// stopped peer takes a probe too, and no reopening would help with that.
    pub fn connect_probe_ended(
        &mut self,
        outcome: ProbeOutcome,
        blames_connection: bool,
        grace: Nanos,
        now: Nanos,
    ) {
        if outcome != ProbeOutcome::Skipped {
            self.wire_answers = outcome == ProbeOutcome::Answered;
        }
        match outcome {
            ProbeOutcome::Answered => {
                self.refusals = None;
                let has_had_time = self.has_worked() || now - self.since > 3 * SECONDS;
                if !self.is_held_down && (self.wire_was_cut || blames_connection && has_had_time) {
                    (self.epoch, self.next_ping) = (now, now);
                    self.reopen_at = self.reopen_at.min(now + grace);
                }
            }
            ProbeOutcome::Silent => (self.wire_was_cut, self.refusals) = (true, None),
            ProbeOutcome::Skipped => {}
            ProbeOutcome::Failed(error) => {
                self.wire_was_cut = true;
                if error.sticks {
                    self.reopen_at = self.reopen_at.min(now + grace);
                }
                self.note_error(error, true, now);
            }
        }
    }

    /// A refusal counts only if it `may_prove_death`: the peer may have moved on from that address.
    pub fn note_error(&mut self, error: RailError, may_prove_death: bool, now: Nanos) {
        if !error.refused {
            self.refusals = None;
        } else if may_prove_death {
            self.refusals.get_or_insert((now, now)).1 = now;
        }
        self.last_error = Some(error);
    }

    /// Its connection is about to be reset, or the local rail reopened.
    pub fn spend_reopen(&mut self) {
        (self.reopen_at, self.wire_was_cut) = (NEVER, false);
        self.futile_reopens = (self.futile_reopens + 1).min(6);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Nanos = 10 * MILLIS;

    fn up_at(now: Nanos) -> Health {
        let mut health = Health::new(now);
        assert!(health.answer(now, now, Need::Some));
        health
    }

    /// Fails the path, and answers every probe from 200 ms on. Returns how long it stayed down.
    fn flap(health: &mut Health, now: &mut Nanos) -> Nanos {
        let failed = *now;
        health.fail(false, failed);
        *now += 200 * MILLIS;
        while !health.answer(*now, *now, Need::Some) {
            *now = health.next_ping;
        }
        *now - failed
    }

    #[test]
    fn a_flapping_path_is_held_down_longer_each_time_until_it_has_been_steady() {
        let (mut health, mut now) = (up_at(0), 0);
        let mut hold_downs = Vec::new();
        for _ in 0..7 {
            now += SECONDS;
            hold_downs.push(flap(&mut health, &mut now) / MILLIS);
        }
        assert_eq!(hold_downs, [200, 250, 500, 1000, 2000, 3000, 3000]);
        now += STEADY;
        assert_eq!(flap(&mut health, &mut now), 200 * MILLIS);
    }

    #[test]
    fn silence_alone_fails_no_path() {
        let mut health = up_at(0);
        assert_eq!(health.fails_at(0, TIMEOUT, 0), NEVER);
        (1..=3).for_each(|_| health.corroborate(0, 5, 10));
        assert_eq!(
            health.fails_at(0, TIMEOUT, 0),
            NEVER,
            "three pongs of one round count once"
        );
        (2..=3).for_each(|round| health.corroborate(0, 10 * round, 10 * round + 5));
        assert_eq!(health.fails_at(0, TIMEOUT, 0), 35 * MILLIS);
    }

    #[test]
    fn short_stalls_fail_a_path_only_when_they_come_often() {
        let stalls_to_fail = |pause: Nanos| {
            let mut health = up_at(0);
            (1..=20).find(|stall| {
                let since = stall * pause;
                (1..=2).for_each(|round| {
                    health.corroborate(since, since + 2 * round, since + 2 * round)
                });
                health.fails_at(since, TIMEOUT, 0) != NEVER
            })
        };
        assert_eq!(stalls_to_fail(100 * MILLIS), Some(4));
        assert_eq!(stalls_to_fail(2 * SECONDS), None);
    }

    /// How many milliseconds a failed path stays out, when each `lost`th ping gets no pong.
    fn time_out_of_use(steady_for: Nanos, lost: u32, need: Need) -> Nanos {
        let (mut health, mut now) = (up_at(0), steady_for);
        health.fail(false, now);
        (1..).find(|ping| {
            now = now.max(health.next_ping);
            health.lapses(now);
            now = now.max(health.next_ping);
            health.pinged(true, TIMEOUT, now);
            ping % lost != 0 && health.answer(now, now, need)
        });
        (now - steady_for) / MILLIS
    }

    #[test]
    fn a_lossy_path_stays_out_only_while_a_better_one_works_and_not_for_ever() {
        assert_eq!(time_out_of_use(SECONDS, u32::MAX, Need::None), 64);
        assert_eq!(time_out_of_use(SECONDS, 50, Need::Some), 0);
        assert_eq!(time_out_of_use(SECONDS, 50, Need::None) / 1000, 30);
        assert_eq!(time_out_of_use(STEADY, 50, Need::None) / 1000, 3);
    }

    #[test]
    fn a_pong_from_before_the_failure_revives_nothing() {
        let mut health = up_at(0);
        health.fail(false, SECONDS);
        assert!(!health.answer(SECONDS - 1, 2 * SECONDS, Need::Dire));
    }
}
