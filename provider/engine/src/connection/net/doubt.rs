//! Paths that are up and silent: when to doubt one, how to ask, and when to give it up.
//!
//! Every wait follows from the peer's answer timeout. The rounds of pings in one doubt thin out,
//! whether they are answered or not, and all come out of the endpoint's budget.

use super::NetLink;
use super::path::Path;
use crate::budget::Urgency;
use crate::ids::{NEVER, Nanos};
use crate::io::Io;
use crate::shared::{Env, Shared};
use crate::tuning::{ALARM_PAUSE, CORROBORATION_PAUSE, ROUNDS_BEFORE_OPENING};
use crate::wire::packet::Flags;

/// A silence that has outlasted its timeout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Doubt {
    began: Nanos,
    /// Between two rounds, at first.
    pause: Nanos,
}

impl NetLink {
    /// Fails the paths that have been silent while others answered, and asks about the rest.
    /// Returns when to look again.
    pub(super) fn settle_doubts(&mut self, wants_sign: bool, env: &mut Env<impl Io>) -> Nanos {
        let (now, keepalive) = (env.shared.now, env.shared.settings.keepalive);
        let (mut next, mut latest) = (NEVER, None);
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            let (Some(doubt), Some(since)) = (self.doubt_of(path, env.shared), path.silent_since())
            else {
                continue;
            };
            let verdict = path
                .health
                .fails_at(
                    since,
                    self.answer_timeout(env.shared),
                    path.expected_silence(),
                )
                .max(self.standby_verdict(index, since));
            if self.must_shed(index, env.shared) {
                self.shed(index, env);
            } else if now < doubt.began {
                next = next.min(doubt.began);
            } else if now < verdict {
                next = next.min(verdict);
                latest = latest.max(Some(doubt));
            } else {
                self.fail_path(index, None, env);
            }
        }
        let liveness = &self.session.liveness;
        let (due, urgency) = match latest {
            Some(doubt) => (
                liveness.next_round(doubt.began, doubt.pause, keepalive),
                Urgency::Urgent,
            ),
            None if wants_sign && self.paths.any_is_up() => (
                liveness.last_round().max(self.paths.last_question()) + keepalive,
                Urgency::Routine,
            ),
            None => return next,
        };
        if now < due {
            return next.min(due);
        }
        if !env.shared.may_probe(self.session.id.peer, urgency) {
            return next;
        }
        self.send_round(latest.is_some(), env);
        next.min(now + latest.map_or(keepalive, |doubt| doubt.pause))
    }

    /// The peer doubts a path, and the fault may lie in this end's direction. With one path up,
    /// the pong is all the test that there can be.
    pub(super) fn on_alarm(&mut self, env: &mut Env<impl Io>) {
        let now = env.shared.now;
        let up = self.paths.iter().filter(|path| path.health.is_up());
        let is_due = now
            >= self.session.liveness.last_round() + ALARM_PAUSE * self.answer_timeout(env.shared);
        if up.count() > 1 && is_due && env.shared.may_probe(self.session.id.peer, Urgency::Urgent) {
            self.session.liveness.last_needed = now;
            self.session.liveness.round_was_sent(now);
            self.ping_all(env);
        }
    }

    /// The doubt that a path is in, or will be in if it stays silent.
    fn doubt_of(&self, path: &Path, shared: &Shared) -> Option<Doubt> {
        let since = path.silent_since().filter(|_| path.health.is_up())?;
        let timeout = self.path_timeout(path, since, shared);
        // A peer that has answered in this silence is running, and can corroborate again soon.
        let liveness = &self.session.liveness;
        let has_answered = liveness.unanswered_rounds() == 0 && liveness.last_round() > since;
        Some(Doubt {
            began: since + timeout + 2 * path.expected_silence(),
            pause: if has_answered {
                CORROBORATION_PAUSE
            } else {
                timeout / 2
            },
        })
    }

    fn is_doubted(&self, index: usize, shared: &Shared) -> bool {
        self.doubt_of(&self.paths[index], shared)
            .is_some_and(|doubt| doubt.began <= shared.now)
    }

    /// Pings the paths in doubt and one other. Only if that brings no answer are all pinged.
    fn send_round(&mut self, has_doubt: bool, env: &mut Env<impl Io>) {
        let (liveness, now) = (&self.session.liveness, env.shared.now);
        let unanswered = liveness.unanswered_rounds();
        // Only a doubt that outlasts an answer is worth the peer's pings. An alarm keeps the peer on
        // watch, so two idle ends must not raise it in turn.
        let is_repeated =
            unanswered == 0 && now < liveness.last_round() + env.shared.settings.keepalive;
        let mut flags = Flags::empty();
        flags.set(
            Flags::ALARM,
            has_doubt && is_repeated && self.session.is_needed(env),
        );
        let other = (0..self.paths.len())
            .filter(|&index| {
                self.paths[index].health.is_up() && !self.is_doubted(index, env.shared)
            })
            .max_by_key(|&index| {
                let heard = self.paths[index].inbound.last_heard;
                (!self.paths.is_standby(index), heard)
            });
        self.session.liveness.round_was_sent(now);
        for index in 0..self.paths.len() {
            // A path that is out may still corroborate, and be the better one.
            let is_asked = match &self.paths[index].health {
                health if health.is_up() => {
                    unanswered > 0 || other == Some(index) || self.is_doubted(index, env.shared)
                }
                health => health.has_worked() && (unanswered > 0 || other.is_none()),
            };
            if is_asked && !self.is_draining(index, env) {
                self.ping(index, flags, env);
            }
        }
        if unanswered >= ROUNDS_BEFORE_OPENING {
            self.open_more_paths(env.shared);
        }
    }

    /// Whether the path's rail loses packets towards other nodes, and the path has had no trial since.
    fn must_shed(&self, index: usize, shared: &Shared) -> bool {
        let path = &self.paths[index];
        let lossy_since = shared.network[path.local].lossy_since(shared.now);
        lossy_since.is_some_and(|since| path.health.is_untried_since(since))
            && self.paths.has_clean_other(index, shared.now)
    }
}
