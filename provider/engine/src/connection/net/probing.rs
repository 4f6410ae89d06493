//! Paths that do not work: pings to bring them up, and probes to test their wire.

use super::NetLink;
use super::path::Path;
use super::path::health::Need;
use super::presence::{Finding, Listener};
use crate::budget::Urgency;
use crate::ids::{MILLIS, NEVER, Nanos, PathToken};
use crate::io::{Io, ProbeOutcome, RailRefusal, Route};
use crate::rail::RailClass;
use crate::shared::{Env, Shared};
use crate::tuning::{
    BUSY_RAIL_GRACE, BUSY_RAIL_MEMORY, DRAIN_CHECK, FOLLOWER_GRACE, LEADER_GRACE, NIC_REFUSAL,
    NO_CONTACT, NO_RAIL_PATIENCE, OUTAGE, QUICK_PEER, SOCKET_REFUSAL,
};
use crate::wire::packet::Flags;

impl NetLink {
    /// Begins a check of an idle peer. False when none can be made now.
    pub(in crate::connection) fn check_presence(&mut self, shared: &mut Shared) -> bool {
        let can_probe = |index: usize| {
            shared.network[self.paths[index].local].class == RailClass::Socket
                && !self.paths[index].is_probed
        };
        let first = self.presence.begin(&self.paths, can_probe);
        first
            .inspect(|&first| self.connect_probe(first, shared))
            .is_some()
    }

    pub(in crate::connection) fn may_be_gone(&self) -> bool {
        self.presence.is_suspect()
    }

    pub fn on_connect_probe(
        &mut self,
        token: PathToken,
        outcome: ProbeOutcome,
        shared: &mut Shared,
    ) -> Finding {
        self.paths[token.path].is_probed = false;
        if !self.presence.awaits(token.path) {
            self.judge_wire(token, outcome, shared);
            return Finding::NotGone;
        }
        let finding = self.presence.on_outcome(&outcome, &self.paths);
        match finding {
            Finding::Probe(next) => self.connect_probe(next, shared),
            Finding::Suspect => self.session.idleness.hurry(shared.now),
            Finding::Gone => self
                .paths
                .iter_mut()
                .for_each(|path| path.health.last_error = outcome.error()),
            Finding::NotGone => {}
        }
        finding
    }

    pub fn on_send_probe(
        &mut self,
        token: PathToken,
        route: Route,
        outcome: ProbeOutcome,
        shared: &mut Shared,
    ) {
        if self.paths[token.path].route == Some(route) {
            self.paths[token.path].is_probed = false;
            self.judge_wire(token, outcome, shared);
        }
    }

    /// A path has one at a time. A NIC ends it by itself, however long that takes.
    fn send_probe(&mut self, index: usize, env: &mut Env<impl Io>) {
        if self.paths[index].is_probed {
            return;
        }
        let (token, route) = (self.token(index), self.route(index, env));
        match route.and_then(|route| env.io.send_probe(route, token)) {
            Ok(()) => {
                self.paths[index].is_probed = true;
                env.shared.count_probe();
            }
            Err(RailRefusal::Failed(error)) => {
                self.judge_wire(token, ProbeOutcome::Failed(error), env.shared)
            }
            Err(RailRefusal::Busy | RailRefusal::Unregistered) => {}
        }
    }

    /// A path has one at a time.
    fn connect_probe(&mut self, listener: Listener, shared: &mut Shared) {
        let path = &mut self.paths[listener.path()];
        let (local, remote) = (path.local, path.remote);
        if !std::mem::replace(&mut path.is_probed, true) {
            let remote = &self.paths.remote_rails[remote.index()];
            let to = match listener {
                Listener::Home(_) => &remote.home,
                Listener::Current(_) => &remote.current,
            };
            shared.connect_probe(local, to, self.token(listener.path()));
        }
    }

    fn judge_wire(&mut self, token: PathToken, outcome: ProbeOutcome, shared: &mut Shared) {
        let (timeout, now) = (self.answer_timeout(shared), shared.now);
        let (path, liveness) = (&self.paths[token.path], &self.session.liveness);
        let Some(since) = path.silent_since() else {
            return;
        };
        let is_heard = now < liveness.last_reached + 2 * shared.settings.keepalive
            && liveness
                .unreached_since()
                .is_none_or(|since| now < since + 5 * timeout);
        let mut grace = stretched(
            if self.paths.leads {
                LEADER_GRACE
            } else {
                FOLLOWER_GRACE
            },
            timeout,
        );
        // TCP's back-off is about as long as the outage was. A reopening would upset the others.
        if is_heard
            && shared.network[path.local]
                .has_carried_others(token.session.peer, now.saturating_sub(BUSY_RAIL_MEMORY))
        {
            grace += BUSY_RAIL_GRACE.min(now - since);
        }
        let has_gap = shared.network[path.local].has_gap;
        let health = &mut self.paths[token.path].health;
        health.connect_probe_ended(outcome, is_heard && !health.is_up() || has_gap, grace, now);
        self.watch_paths_by(now, shared);
    }

    /// Pings a path that is not up. Returns when to look again.
    pub(super) fn ping_if_out(&mut self, index: usize, env: &mut Env<impl Io>) -> Nanos {
        let now = env.shared.now;
        if !self.paths.is_worth_probing(index) {
            return NEVER;
        }
        if self.is_draining(index, env) {
            return now + DRAIN_CHECK;
        }
        let (timeout, need) = (self.answer_timeout(env.shared), self.paths.need(now));
        let path = &mut self.paths[index];
        if path.health.lapses(now) {
            env.shared.network[path.local].note_lapse(self.session.address.network_stack, now);
        }
        let mut flags = Flags::empty();
        flags.set(Flags::LOSSY, path.health.must_warn_peer(now));
        let mut next_ping = path.health.ping_due(need, now);
        if now >= next_ping {
            next_ping = NEVER;
            let urgency = if need == Need::Dire {
                Urgency::Urgent
            } else {
                Urgency::Routine
            };
            // The first hello is part of a first message, and no probe.
            if !self.has_pinged || env.shared.may_probe(self.session.id.peer, urgency) {
                let was_sent = self.ping(index, flags, env);
                let health = &mut self.paths[index].health;
                health.pinged(was_sent, timeout, now);
                next_ping = health.ping_due(Need::None, now);
            }
        }
        next_ping.min(self.watch_outage(index, env.shared))
    }

    /// Tests the wire under a silent path, and starts afresh if only the connection is stuck.
    /// Returns when to look again.
    pub(super) fn test_wire(&mut self, index: usize, env: &mut Env<impl Io>) -> Nanos {
        let now = env.shared.now;
        // The news of a reopening renews the care for a peer, and must not lead to the next.
        if now >= self.paths[index].health.reopen_at
            && !self.session.is_needed(env)
            && !self.session.liveness.is_in_use(now)
        {
            self.paths[index].health.reopen_at = NEVER;
        }
        let is_watched = self.paths[index].health.is_up() || self.paths.is_worth_probing(index);
        let Some(since) = self.paths[index].silent_since().filter(|_| is_watched) else {
            return NEVER;
        };
        if now >= self.paths[index].health.reopen_at {
            self.start_afresh(index, env);
        }
        let timeout = self.path_timeout(&self.paths[index], since, env.shared);
        if now >= self.paths[index].health.connect_probe_due(since, timeout) {
            if !env.shared.may_probe(self.session.id.peer, Urgency::Routine) {
                return NEVER;
            }
            match env.shared.network[self.paths[index].local].class {
                RailClass::Socket => self.connect_probe(Listener::Home(index), env.shared),
                RailClass::Nic => self.send_probe(index, env),
            }
            self.paths[index].health.connect_probe_began(since, now);
        }
        let health = &self.paths[index].health;
        health
            .connect_probe_due(since, timeout)
            .min(health.reopen_at)
    }

    /// Gives the path a new connection: by itself, or else with all others of its rail.
    fn start_afresh(&mut self, index: usize, env: &mut Env<impl Io>) {
        let (local, now) = (self.paths[index].local, env.shared.now);
        if !self.reset_path(index, env) {
            if let Err(turn) = env.shared.network[local].take_turn_to_reopen(now) {
                self.paths[index].health.reopen_at = turn;
                return;
            }
            env.shared.reopen_by(local, now, "a connection is stuck");
        }
        self.paths[index].health.spend_reopen();
    }

    /// Whether nothing listens at any of the peer's addresses that could be reached.
    pub(super) fn is_refused(&self, shared: &Shared) -> bool {
        let now = shared.now;
        let lasting = |path: &Path| match shared.network[path.local].class {
            RailClass::Socket => SOCKET_REFUSAL,
            RailClass::Nic => NIC_REFUSAL,
        };
        let any_worked = self.paths.iter().any(|path| path.health.has_worked());
        let is_untried =
            |path: &Path| path.health.is_idle() || now < path.health.since() + NO_CONTACT;
        let mut relevant = self.paths.iter().filter(|path| {
            path.health.has_worked() || path.is_planned && (!any_worked || is_untried(path))
        });
        let has_had_time = !self.paths.is_empty()
            || self
                .session
                .liveness
                .unreached_since()
                .is_some_and(|since| now > since + NO_RAIL_PATIENCE);
        has_had_time && relevant.all(|path| path.health.is_refused_for(lasting(path)))
    }

    /// Tries the spares of a path that stays out, and tells the user. Returns when to look again.
    fn watch_outage(&mut self, index: usize, shared: &mut Shared) -> Nanos {
        let (path, now) = (&self.paths[index], shared.now);
        let has_worked = path.health.has_worked();
        if path.was_reported || path.is_spare && !has_worked {
            return NEVER;
        }
        let patience = if has_worked { OUTAGE } else { NO_CONTACT };
        let due = path.health.since() + stretched(patience, self.answer_timeout(shared));
        let (rail, tier) = (path.local, usize::from(self.paths.is_standby(index)));
        if !has_worked && !self.paths.has_spares[tier] {
            let spares_due = due.min(self.guess_ends(index, shared));
            if now < spares_due {
                return spares_due;
            }
            self.paths.has_spares[tier] = true;
            self.add_spares(self.paths.is_standby(index), shared);
        }
        if now < due {
            return due;
        }
        shared.network[rail].note_trouble(now);
        // The spares get their chance first.
        if has_worked || now >= due + OUTAGE {
            self.report_path(index, shared);
        }
        now + OUTAGE
    }
}

pub(super) fn stretched(time: Nanos, timeout: Nanos) -> Nanos {
    time.max(time / MILLIS * timeout / (QUICK_PEER / MILLIS))
}
