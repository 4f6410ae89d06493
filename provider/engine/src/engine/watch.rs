//! A peer's timers: late acknowledgements, doubts about paths, probes, and the deadline.
//!
//! A look may come at any time. It does what is due, and says when to look again.

use super::Engine;
use crate::completion::Cause;
use crate::host::{Host, Knock};
use crate::ids::{MILLIS, NEVER, Nanos, PathToken, PeerId, SECONDS};
use crate::lane::Lane;
use crate::notice::Severity;
use crate::path::Direction;
use crate::peer::Link;
use crate::wire::packet::flag;

const LONGEST_PLEA_PAUSE: Nanos = 16 * MILLIS;
const LAST_SURVEY_PAUSE: Nanos = 256 * MILLIS;
/// How long a packet may lag behind later ones on its path before it counts as lost.
const REORDER_PATIENCE: Nanos = 10 * MILLIS;
/// How long a path may be out before the user is told, and a new one before spares are tried.
const OUTAGE: Nanos = 500 * MILLIS;
const NO_CONTACT: Nanos = SECONDS;
/// How long an old connection has to recover once the wire works. The leader reopens first,
/// which mends the path for both.
const LEADER_GRACE: Nanos = 200 * MILLIS;
const FOLLOWER_GRACE: Nanos = 600 * MILLIS;

impl<H: Host> Engine<H> {
    pub fn on_knock(&mut self, token: PathToken, outcome: Knock) {
        let peer = &mut self.peers[token.peer];
        let is_heard = self.now < peer.liveness.last_reached + 2 * self.heartbeat
            && peer
                .liveness
                .unreached_since()
                .is_none_or(|since| self.now < since + 50 * MILLIS);
        let grace = if peer.paths.leads {
            LEADER_GRACE
        } else {
            FOLLOWER_GRACE
        };
        let path = &mut peer.paths[token.path];
        if path.silent_since().is_some() {
            let is_heard = is_heard && !path.health.is_up();
            path.health
                .knock_outcome(outcome, is_heard, grace, self.now);
            self.wake_by(token.peer, self.now);
        }
    }

    pub(super) fn watch(&mut self, id: PeerId) {
        let (peer, now) = (&mut self.peers[id], self.now);
        let late = now - std::mem::replace(&mut peer.wake_at, NEVER);
        if std::mem::take(&mut peer.local.was_heard) {
            peer.liveness.reached(now);
        }
        let is_needed = peer.is_needed(now);
        peer.liveness.observe(is_needed, late, now);
        if peer.failure.is_some() {
            return self.watch_closed(id, is_needed);
        }
        if now >= peer.liveness.deadline(self.timeout) {
            return self.fail_peer(id, Cause::TimedOut);
        }
        let next_beat = peer.liveness.last_reached + self.heartbeat;
        let wants_sign = is_needed && (now >= next_beat || !peer.is_connected());
        let is_first_question = wants_sign && peer.liveness.ask(now);
        if is_needed {
            self.open_link(id);
        }
        let next = match self.peers[id].link {
            Link::Local => self.watch_local(id, is_first_question),
            Link::Network => self.watch_network(id, wants_sign),
            Link::Unopened | Link::Opening => NEVER,
        };
        let next = next
            .min(self.plead(id))
            .min(self.peers[id].liveness.deadline(self.timeout));
        self.wake_by(
            id,
            if is_needed && !wants_sign {
                next.min(next_beat)
            } else {
                next
            },
        );
        if is_needed {
            self.need(id);
        }
    }

    /// Asks for credit, and tells the peer why.
    fn plead(&mut self, id: PeerId) -> Nanos {
        let peer = &mut self.peers[id];
        if !peer.spending.is_overdrawn() || peer.failure.is_some() {
            return NEVER;
        }
        let is_answering = peer
            .liveness
            .unreached_since()
            .is_none_or(|since| self.now < since + 100 * MILLIS);
        if peer.pleas.elapse(LONGEST_PLEA_PAUSE, self.now) && is_answering {
            if peer.link == Link::Local {
                peer.local.owes_ping = true;
                self.mark_ready(id);
            } else if let Some(index) = peer.paths.quickest(self.now) {
                self.ping(id, index, 0);
            }
        }
        self.peers[id].pleas.next
    }

    fn watch_network(&mut self, id: PeerId, wants_sign: bool) -> Nanos {
        let (peer, now) = (&mut self.peers[id], self.now);
        let mut next = NEVER;
        if peer.acks.due <= now {
            self.mark_ready(id)
        } else {
            next = peer.acks.due
        }
        if !self.peers[id].liveness.is_in_care(now) {
            return next;
        }
        let mut has_doubt = false;
        // Spares may be added on the way.
        let mut index = 0;
        while index < self.peers[id].paths.len() {
            next = next
                .min(self.judge(id, index, &mut has_doubt))
                .min(self.probe(id, index))
                .min(self.knock(id, index));
            index += 1;
        }
        if self.is_refused(id) {
            self.fail_peer(id, Cause::Refused);
            return NEVER;
        }
        if has_doubt || wants_sign {
            if now >= self.peers[id].liveness.next_round {
                self.peers[id].liveness.round_was_sent(now);
                // An alarm keeps the peer on watch, so two idle ends must not raise it in turn.
                let alarms = has_doubt && self.peers[id].is_needed(now);
                self.ping_all(id, if alarms { flag::ALARM } else { 0 });
            }
            next = next.min(self.peers[id].liveness.next_round);
        }
        self.peers[id].paths.refresh_speeds(now);
        self.survey(id);
        Lane::BOTH
            .into_iter()
            .fold(next, |next, lane| next.min(self.find_losses(id, lane)))
    }

    /// Fails a path that is up, if it has been silent while others answered.
    fn judge(&mut self, id: PeerId, index: usize, has_doubt: &mut bool) -> Nanos {
        let path = &self.peers[id].paths[index];
        let Some(since) = path.silent_since().filter(|_| path.health.is_up()) else {
            return NEVER;
        };
        let expected = path.expected_silence();
        let doubt_begins = since + path.health.suspicion(expected);
        if self.now < doubt_begins {
            return doubt_begins;
        }
        if path.health.is_convicted(since, expected, self.now) {
            self.fail_path(id, index, None);
        } else {
            *has_doubt = true;
        }
        NEVER
    }

    /// Pings a path that is not up.
    fn probe(&mut self, id: PeerId, index: usize) -> Nanos {
        if self.is_draining(id, index) {
            return self.now + MILLIS;
        }
        let (paths, now) = (&mut self.peers[id].paths, self.now);
        if !paths.is_worth_probing(index) {
            return NEVER;
        }
        if !paths.any_is_near(now) {
            paths[index].health.rouse(now);
        }
        if now >= paths[index].health.next_probe {
            let was_sent = self.ping(id, index, 0);
            self.peers[id].paths[index].health.probed(was_sent, now);
        }
        let path = &self.peers[id].paths[index];
        let (next_probe, has_worked) = (path.health.next_probe, path.health.has_worked());
        let report_due = path.health.since() + if has_worked { OUTAGE } else { NO_CONTACT };
        if path.was_reported || path.is_spare && !has_worked {
            return next_probe;
        }
        if now < report_due {
            return next_probe.min(report_due);
        }
        if !has_worked && !std::mem::replace(&mut self.peers[id].paths.has_spares, true) {
            self.add_spares(id);
        }
        // The spares get their chance first.
        if has_worked || now >= report_due + OUTAGE {
            self.report_path(id, index);
        }
        next_probe.min(now + OUTAGE)
    }

    /// Tells the user of a path that is out while others work, once.
    pub(super) fn report_path(&mut self, id: PeerId, index: usize) {
        let peer = &self.peers[id];
        let path = &peer.paths[index];
        let silent_since = peer.liveness.unreached_since();
        if !peer.paths.any_is_up()
            || silent_since.is_some_and(|since| self.now > since + OUTAGE / 2)
        {
            return;
        }
        let (me, other, rail) = (
            &self.me,
            &peer.address,
            &self.rails[path.local.index()].name,
        );
        let has_other_partner = peer
            .paths
            .iter()
            .any(|other| other.local == path.local && other.health.is_up());
        let state = self.describe_path(id, index);
        let text = match path.health.has_worked() {
            true => format!("{me} lost {rail} to {other}: {state}; the other rails carry on"),
            false => {
                format!("{me} cannot reach {other} on {rail}: {state}; the other rails carry on")
            }
        };
        self.peers[id].paths[index].was_reported = true;
        // One line for each rail: a dead NIC would otherwise be reported for every peer.
        let rail = &mut self.rails[self.peers[id].paths[index].local.index()];
        let is_news = !has_other_partner && !std::mem::replace(&mut rail.was_reported, true);
        self.notify(
            if is_news {
                Severity::Alert
            } else {
                Severity::Warning
            },
            text,
        );
    }

    /// Tests the wire under a silent path, and reopens the rail if only the connection is stuck.
    fn knock(&mut self, id: PeerId, index: usize) -> Nanos {
        let (peer, now) = (&mut self.peers[id], self.now);
        // The news of a reopening renews the care for a peer, and must not lead to the next.
        if now >= peer.paths[index].health.reopen_at
            && !peer.is_needed(now)
            && !peer.liveness.is_in_use(now)
        {
            peer.paths[index].health.reopen_at = NEVER;
        }
        let paths = &mut peer.paths;
        let is_up = paths[index].health.is_up();
        let Some(since) = paths[index]
            .silent_since()
            .filter(|_| is_up || paths.is_worth_probing(index))
        else {
            return NEVER;
        };
        let since = if is_up { since + 150 * MILLIS } else { since };
        let (local, remote) = (paths[index].local, paths[index].remote);
        if now >= paths[index].health.reopen_at {
            match self.rails[local.index()].take_turn_to_reopen(now) {
                Ok(()) => {
                    paths[index].health.spend_reopen();
                    self.reopen_by(local, now);
                }
                Err(turn) => paths[index].health.reopen_at = turn,
            }
        } else if now >= paths[index].health.knock_due(since) {
            self.host.knock(
                local,
                &paths.remote_rails[remote.index()].home,
                PathToken {
                    peer: id,
                    path: index,
                },
            );
            paths[index].health.knocked(since, now);
        }
        let health = &self.peers[id].paths[index].health;
        health.knock_due(since).min(health.reopen_at)
    }

    fn is_refused(&self, id: PeerId) -> bool {
        let peer = &self.peers[id];
        let any_worked = peer.paths.iter().any(|path| path.health.has_worked());
        let mut relevant = peer.paths.iter().filter(|path| {
            if any_worked {
                path.health.has_worked()
            } else {
                path.is_planned
            }
        });
        // With no rail in common, the peer may still know of one that its address had no room for.
        let has_had_time = !peer.paths.is_empty()
            || peer
                .liveness
                .unreached_since()
                .is_some_and(|since| self.now > since + 2 * SECONDS);
        has_had_time && relevant.all(|path| path.health.is_refused())
    }

    /// Measures the latency of all paths a few times, once there is traffic to place.
    /// It rides on the looks that traffic brings about, and asks for none.
    fn survey(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let has_choice = peer.paths.order().len() > 1 && peer.turns[Direction::Out as usize] > 1;
        if has_choice
            && peer.survey.pause <= LAST_SURVEY_PAUSE
            && peer.liveness.unreached_since().is_none()
            && peer.survey.elapse(NEVER, self.now)
        {
            self.ping_all(id, 0);
        }
    }

    /// Replays packets that a path has dropped without failing.
    fn find_losses(&mut self, id: PeerId, lane: Lane) -> Nanos {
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
