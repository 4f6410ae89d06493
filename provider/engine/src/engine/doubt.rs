//! Paths that are up and silent: when to doubt one, how to ask, and when to give it up.
//!
//! Every wait follows from the peer's answer timeout. The rounds of pings in one doubt thin out,
//! whether they are answered or not, and all come out of the endpoint's budget.

use super::Engine;
use crate::budget::Urgency;
use crate::host::Host;
use crate::ids::{MILLIS, NEVER, Nanos, PeerId};
use crate::lane::Lane;
use crate::path::Path;
use crate::wire::packet::flag;

/// How much longer a path may be silent while its rail carries other peers' traffic.
const BUSY_RAIL_FACTOR: Nanos = 4;
const WITNESS_PAUSE: Nanos = 5 * MILLIS;
/// Rounds that go unanswered before another path is opened.
const ROUNDS_BEFORE_OPENING: u32 = 2;
/// Answer timeouts between two tests that a peer's alarms bring about.
const ALARM_PAUSE: Nanos = 4;
/// How long the chunks on a path that is shed may be overdue, before its rail is reopened.
const SHED_GRACE: Nanos = 50 * MILLIS;
/// How long a packet may lag behind later ones on its path before it counts as lost.
const REORDER_PATIENCE: Nanos = 10 * MILLIS;

/// A silence that has outlasted its timeout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Doubt {
    began: Nanos,
    /// Between two rounds, at first.
    pause: Nanos,
}

impl<H: Host> Engine<H> {
    pub(super) fn answer_timeout(&self, id: PeerId) -> Nanos {
        self.peers[id].rtt.timeout_among(&self.rtt)
    }

    /// For a path that has been silent since then.
    pub(super) fn path_timeout(&self, id: PeerId, path: &Path, since: Nanos) -> Nanos {
        let timeout = self.answer_timeout(id);
        match self.rails[path.local.index()].has_carried_others(id, since) {
            true => BUSY_RAIL_FACTOR * timeout.max(self.rtt.timeout()),
            false => timeout,
        }
        .min(self.heartbeat)
    }

    /// The doubt that a path is in, or will be in if it stays silent.
    fn doubt_of(&self, id: PeerId, path: &Path) -> Option<Doubt> {
        let since = path.silent_since().filter(|_| path.health.is_up())?;
        let timeout = self.path_timeout(id, path, since);
        // A peer that has answered in this silence is running, and can bear witness again soon.
        let liveness = &self.peers[id].liveness;
        let has_answered = liveness.unanswered_rounds() == 0 && liveness.last_round() > since;
        let pause = if has_answered {
            WITNESS_PAUSE
        } else {
            timeout / 2
        };
        Some(Doubt {
            began: since + timeout + 2 * path.expected_silence(),
            pause,
        })
    }

    /// Fails the paths that have been silent while others answered, and asks about the rest.
    /// Returns when to look again.
    pub(super) fn settle_doubts(&mut self, id: PeerId, wants_sign: bool) -> Nanos {
        let (mut next, mut latest) = (NEVER, None);
        for index in 0..self.peers[id].paths.len() {
            let path = &self.peers[id].paths[index];
            let (Some(doubt), Some(since)) = (self.doubt_of(id, path), path.silent_since()) else {
                continue;
            };
            let verdict =
                path.health
                    .fails_at(since, self.answer_timeout(id), path.expected_silence());
            if self.must_shed(id, index) {
                self.shed(id, index);
            } else if self.now < doubt.began {
                next = next.min(doubt.began);
            } else if self.now < verdict {
                next = next.min(verdict);
                latest = latest.max(Some(doubt));
            } else {
                self.fail_path(id, index, None);
            }
        }
        let liveness = &self.peers[id].liveness;
        let (due, urgency) = match latest {
            Some(doubt) => (
                liveness.next_round(doubt.began, doubt.pause, self.heartbeat),
                Urgency::Urgent,
            ),
            None if wants_sign && self.peers[id].paths.any_is_up() => {
                let last_question = self.peers[id].paths.last_question();
                (
                    liveness.last_round().max(last_question) + self.heartbeat,
                    Urgency::Routine,
                )
            }
            None => return next,
        };
        if self.now < due {
            return next.min(due);
        }
        if !self.may_probe(id, urgency) {
            return next;
        }
        self.send_round(id, latest.is_some());
        next.min(self.now + latest.map_or(self.heartbeat, |doubt| doubt.pause))
    }

    /// Pings the paths in doubt and one other. Only if that brings no answer are all pinged.
    fn send_round(&mut self, id: PeerId, has_doubt: bool) {
        let (peer, now) = (&self.peers[id], self.now);
        let unanswered = peer.liveness.unanswered_rounds();
        // Only a doubt that outlasts an answer is worth the peer's pings. An alarm keeps the peer on
        // watch, so two idle ends must not raise it in turn.
        let is_repeated = unanswered == 0 && now < peer.liveness.last_round() + self.heartbeat;
        let alarms = has_doubt && is_repeated && peer.is_needed(now);
        let is_doubted = |engine: &Self, index: usize| {
            let doubt = engine.doubt_of(id, &engine.peers[id].paths[index]);
            doubt.is_some_and(|doubt| doubt.began <= now)
        };
        let witness = (0..peer.paths.len())
            .filter(|&index| peer.paths[index].health.is_up() && !is_doubted(self, index))
            .max_by_key(|&index| peer.paths[index].inbound.last_heard);
        self.peers[id].liveness.round_was_sent(now);
        for index in 0..self.peers[id].paths.len() {
            // A path that is out may still bear witness, and be the better one.
            let is_asked = match &self.peers[id].paths[index].health {
                health if health.is_up() => {
                    unanswered > 0 || witness == Some(index) || is_doubted(self, index)
                }
                health => health.has_worked() && (unanswered > 0 || witness.is_none()),
            };
            if is_asked && !self.is_draining(id, index) {
                self.ping(id, index, if alarms { flag::ALARM } else { 0 });
            }
        }
        if unanswered >= ROUNDS_BEFORE_OPENING {
            self.open_more_paths(id);
        }
    }

    /// Whether the path's rail loses packets towards other nodes, and the path has had no trial since.
    fn must_shed(&self, id: PeerId, index: usize) -> bool {
        let paths = &self.peers[id].paths;
        let lossy_since = self.rails[paths[index].local.index()].lossy_since(self.now);
        lossy_since.is_some_and(|since| paths[index].health.is_untried_since(since))
            && paths.has_clean_other(index, self.now)
    }

    /// Puts a path on trial on the word of others, before it has stalled this peer's traffic.
    pub(super) fn shed(&mut self, id: PeerId, index: usize) {
        if self.peers[id].paths.has_clean_other(index, self.now) {
            let grace = SHED_GRACE + self.peers[id].paths[index].expected_drain();
            self.take_path_out(id, index, false, grace);
        }
    }

    /// The peer doubts a path, and the fault may lie in this end's direction. With one path up,
    /// the pong is all the test that there can be.
    pub(super) fn on_alarm(&mut self, id: PeerId) {
        let (peer, now) = (&self.peers[id], self.now);
        let up = peer.paths.iter().filter(|path| path.health.is_up());
        let is_due = now >= peer.liveness.last_round() + ALARM_PAUSE * self.answer_timeout(id);
        if up.count() > 1 && is_due && self.may_probe(id, Urgency::Urgent) {
            let liveness = &mut self.peers[id].liveness;
            liveness.last_needed = now;
            liveness.round_was_sent(now);
            self.ping_all(id);
        }
    }

    /// Replays packets that a path has dropped without failing.
    pub(super) fn find_losses(&mut self, id: PeerId, lane: Lane) -> Nanos {
        let peer = &mut self.peers[id];
        let (outbox, overtaken) = (
            &mut peer.outboxes[lane as usize],
            &mut peer.overtaken[lane as usize],
        );
        let passed = outbox
            .oldest()
            .and_then(|flight| Some((flight.seq, flight.carrier?)));
        let Some((seq, (index, _))) =
            passed.filter(|&(_, (index, stamp))| peer.paths[index].has_passed(stamp))
        else {
            *overtaken = None;
            return NEVER;
        };
        let since = overtaken
            .filter(|known| known.0 == seq)
            .map_or(self.now, |known| known.1);
        *overtaken = Some((seq, since));
        let path = &peer.paths[index];
        let due = since + REORDER_PATIENCE + path.expected_silence();
        if self.now < due {
            return due;
        }
        *overtaken = None;
        // A link with a wrong MTU answers every ping.
        if outbox.count_drop() {
            self.fail_path(id, index, None);
            return self.now + REORDER_PATIENCE;
        }
        self.stats.rails[path.local.index()].replays +=
            outbox.lose(index, |stamp| path.has_passed(stamp));
        self.mark_ready(id);
        self.now + REORDER_PATIENCE
    }
}
