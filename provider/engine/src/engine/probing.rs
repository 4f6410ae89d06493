//! Paths that do not work: pings to bring them up, knocks to test their wire, and what the user
//! is told of them.

use super::Engine;
use crate::budget::Urgency;
use crate::host::{Host, Knock};
use crate::ids::{MILLIS, NEVER, Nanos, PathToken, PeerId, SECONDS};
use crate::notice::Severity;
use crate::path::Path;
use crate::path::health::Need;
use crate::wire::packet::flag;

/// How long a path may be out before the user is told, and a new one before spares are tried.
/// Both grow with the peer's answer timeout, once that passes `QUICK_PEER`.
const OUTAGE: Nanos = 500 * MILLIS;
const NO_CONTACT: Nanos = SECONDS;
const QUICK_PEER: Nanos = 100 * MILLIS;
/// How long an old connection has to recover once the wire works. The leader reopens first,
/// which mends the path for both.
const LEADER_GRACE: Nanos = 200 * MILLIS;
const FOLLOWER_GRACE: Nanos = 600 * MILLIS;
/// The most that is added to that for the sake of a rail's other peers.
const BUSY_RAIL_GRACE: Nanos = 3 * SECONDS;

impl<H: Host> Engine<H> {
    pub fn on_knock(&mut self, token: PathToken, outcome: Knock) {
        let (id, now) = (token.peer, self.now);
        let timeout = self.answer_timeout(id);
        let peer = &mut self.peers[id];
        let silent_since = peer.paths[token.path].silent_since();
        let Some(since) = silent_since.filter(|_| peer.failure.is_none()) else {
            return;
        };
        let is_heard = now < peer.liveness.last_reached + 2 * self.heartbeat
            && peer
                .liveness
                .unreached_since()
                .is_none_or(|since| now < since + 5 * timeout);
        let mut grace = if peer.paths.leads {
            LEADER_GRACE
        } else {
            FOLLOWER_GRACE
        };
        grace = stretched(grace, timeout);
        // TCP's back-off is about as long as the outage was. A reopening would upset the others.
        let rail = &self.rails[peer.paths[token.path].local.index()];
        if is_heard && rail.has_carried_others(id, now.saturating_sub(SECONDS)) {
            grace += BUSY_RAIL_GRACE.min(now - since);
        }
        let health = &mut peer.paths[token.path].health;
        health.knock_outcome(outcome, is_heard && !health.is_up(), grace, now);
        self.wake_by(id, now);
    }

    fn urgency(&self, id: PeerId) -> Urgency {
        match self.peers[id].paths.need(self.now) {
            Need::Dire => Urgency::Urgent,
            _ => Urgency::Routine,
        }
    }

    /// Pings a path that is not up.
    pub(super) fn probe(&mut self, id: PeerId, index: usize) -> Nanos {
        if !self.peers[id].paths.is_worth_probing(index) {
            return NEVER;
        }
        if self.is_draining(id, index) {
            return self.now + MILLIS;
        }
        let (timeout, now) = (self.answer_timeout(id), self.now);
        let peer = &mut self.peers[id];
        let need = peer.paths.need(now);
        let path = &mut peer.paths[index];
        if path.health.lapses(now) {
            self.rails[path.local.index()].note_lapse(peer.address.network_stack, now);
        }
        let flags = if path.health.must_warn_peer(now) {
            flag::LOSSY
        } else {
            0
        };
        let mut next_probe = path.health.probe_due(need, now);
        if now >= next_probe {
            // The first hello is part of a first message, and no probe.
            let is_free = !peer.has_pinged;
            next_probe = NEVER;
            if is_free || self.may_probe(id, self.urgency(id)) {
                let was_sent = self.ping(id, index, flags);
                let health = &mut self.peers[id].paths[index].health;
                health.probed(was_sent, timeout, now);
                next_probe = health.probe_due(Need::None, now);
            }
        }
        next_probe.min(self.watch_outage(id, index))
    }

    /// Tries the spares of a path that stays out, and tells the user. Returns when to look again.
    fn watch_outage(&mut self, id: PeerId, index: usize) -> Nanos {
        let (path, now) = (&self.peers[id].paths[index], self.now);
        let has_worked = path.health.has_worked();
        if path.was_reported || path.is_spare && !has_worked {
            return NEVER;
        }
        let patience = if has_worked { OUTAGE } else { NO_CONTACT };
        let due = path.health.since() + stretched(patience, self.answer_timeout(id));
        if now < due {
            return due;
        }
        self.rails[path.local.index()].note_trouble(now);
        if !has_worked && !std::mem::replace(&mut self.peers[id].paths.has_spares, true) {
            self.add_spares(id);
        }
        // The spares get their chance first.
        if has_worked || now >= due + OUTAGE {
            self.report_path(id, index);
        }
        now + OUTAGE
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
    pub(super) fn knock(&mut self, id: PeerId, index: usize) -> Nanos {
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
        let (local, remote) = (paths[index].local, paths[index].remote);
        if now >= paths[index].health.reopen_at {
            match self.rails[local.index()].take_turn_to_reopen(now) {
                Ok(()) => {
                    paths[index].health.spend_reopen();
                    self.reopen_by(local, now);
                }
                Err(turn) => paths[index].health.reopen_at = turn,
            }
        }
        let path = &self.peers[id].paths[index];
        let timeout = self.path_timeout(id, path, since);
        if now >= path.health.knock_due(since, timeout) {
            if !self.may_probe(id, Urgency::Routine) {
                return NEVER;
            }
            let paths = &mut self.peers[id].paths;
            let token = PathToken {
                peer: id,
                path: index,
            };
            if self
                .host
                .knock(local, &paths.remote_rails[remote.index()].home, token)
            {
                self.budget.spend(now);
                self.stats.probes += 1;
            }
            paths[index].health.knocked(since, now);
        }
        let health = &self.peers[id].paths[index].health;
        health.knock_due(since, timeout).min(health.reopen_at)
    }

    /// Whether nothing listens at any of the peer's addresses that could be reached.
    pub(super) fn is_refused(&self, id: PeerId) -> bool {
        let peer = &self.peers[id];
        let any_worked = peer.paths.iter().any(|path| path.health.has_worked());
        let is_untried =
            |path: &Path| path.health.is_idle() || self.now < path.health.since() + NO_CONTACT;
        let mut relevant = peer.paths.iter().filter(|path| {
            path.health.has_worked() || path.is_planned && (!any_worked || is_untried(path))
        });
        // With no rail in common, the peer may still know of one that its address had no room for.
        let has_had_time = !peer.paths.is_empty()
            || peer
                .liveness
                .unreached_since()
                .is_some_and(|since| self.now > since + 2 * SECONDS);
        has_had_time && relevant.all(|path| path.health.is_refused())
    }
}

fn stretched(time: Nanos, timeout: Nanos) -> Nanos {
    time.max(time / MILLIS * timeout / (QUICK_PEER / MILLIS))
}
