//! Paths that go out of use, for a fault or because a rail was reopened. What was on them is sent again.

use super::NetLink;
use super::path::Path;
use super::path::health::Need;
use crate::connection::lane::Lane;
use crate::connection::liveness::Traffic;
use crate::ids::{Nanos, PathToken, RailId, Seq, SessionId};
use crate::io::{Io, RailError};
use crate::rail::RailClass;
use crate::shared::{Env, Shared};
use crate::transfer::Chunk;
use crate::tuning::{NEWS_GRACE, SEND_COMPLETION_GRACE, SHED_GRACE};
use crate::wire::frame::Frame;
use crate::wire::hello::RailEntry;

impl NetLink {
    /// A packet that a rail had taken could not be sent.
    pub fn on_path_error(&mut self, token: PathToken, error: RailError, env: &mut Env<impl Io>) {
        self.fail_path(token.path, Some(error), env);
    }

    /// A local rail is broken as a whole.
    pub fn on_rail_error(&mut self, rail: RailId, error: &RailError, now: Nanos) {
        for path in self.paths.iter_mut().filter(|path| path.local == rail) {
            path.health.note_error(error.clone(), false, now);
        }
    }

    /// A local rail is about to drop its work and its routes. The other rails take over meanwhile.
    pub fn on_rail_closing(&mut self, rail: RailId, shared: &mut Shared) {
        self.restart_paths(|local, _| local == rail, shared);
        if shared.network[rail].entry.is_withdrawn {
            self.replace_last_path(shared);
        }
    }

    /// A local rail has dropped its work.
    pub fn on_rail_reopened(&mut self, rail: RailId, env: &mut Env<impl Io>) {
        self.restart_paths(|local, _| local == rail, env.shared);
        self.announce_rail(rail, env);
    }

    /// Tells the peer what has become of a local rail. If it can hear that, returns where the news
    /// ends in the control lane.
    pub fn announce_rail(
        &mut self,
        rail: RailId,
        env: &mut Env<impl Io>,
    ) -> Option<(SessionId, Seq)> {
        let (session, mut entry) = (&mut self.session, Vec::new());
        env.shared.network[rail].entry.encode(&mut entry);
        session.enqueue_control(Frame::Moved { rail: rail.0 }, &entry, env);
        let end = session.outbox(Lane::Control).end();
        session.greeting.map(|_| (session.id, end))
    }

    /// Ends the path's connection and no other. False when its rail cannot do that.
    pub fn reset_path(&mut self, index: usize, env: &mut Env<impl Io>) -> bool {
        let Path { local, route, .. } = self.paths[index];
        let is_reset = route.is_some_and(|route| env.io.reset_route(route));
        if is_reset {
            let (me, rail) = (&env.shared.me, &env.shared.network[local].name);
            tracing::warn!("{me} reset {rail} to {}", self.session.address);
            self.write_off(index, env.shared);
        }
        is_reset
    }

    /// Takes the peer's word on one of its rails.
    pub(in crate::connection) fn learn_rail(
        &mut self,
        rail: RailId,
        entry: RailEntry,
        env: &mut Env<impl Io>,
    ) {
        let known = self.paths.remote_rails.get_mut(rail.index());
        let Some(known) = known.filter(|known| entry.generation > known.generation) else {
            return;
        };
        let is_withdrawn = entry.is_withdrawn;
        *known = entry;
        let moved = (0..self.paths.len()).filter(|&index| self.paths[index].remote == rail);
        let moved = Vec::from_iter(moved.map(|index| self.token(index)));
        let routes = moved
            .iter()
            .filter_map(|token| self.paths[token.path].route);
        routes.for_each(|route| env.io.release_route(route));
        self.restart_paths(|_, remote| remote == rail, env.shared);
        let is_meant = |chunk: &Chunk| moved.contains(&chunk.path);
        if is_withdrawn {
            self.paths.last_withdrawal = env.shared.now;
            self.replace_last_path(env.shared);
            // It is still open, so what is on its way may yet arrive.
            env.cancel_chunks_within(SEND_COMPLETION_GRACE, is_meant);
        } else {
            env.cancel_chunks(is_meant);
        }
    }

    pub(super) fn fail_path(
        &mut self,
        index: usize,
        error: Option<RailError>,
        env: &mut Env<impl Io>,
    ) {
        let remote = &self.paths.remote_rails[self.paths[index].remote.index()];
        let (rail, broke) = (
            &env.shared.network[self.paths[index].local],
            error.is_some(),
        );
        let may_prove_death = rail.class == RailClass::Nic || remote.current == remote.home;
        if let Some(error) = error {
            self.paths[index]
                .health
                .note_error(error, may_prove_death, env.shared.now);
        }
        self.take_path_out(index, broke, if broke { NEWS_GRACE } else { 0 }, env);
    }

    /// Puts a path on trial on the word of others, before it has stalled this peer's traffic.
    pub(super) fn shed(&mut self, index: usize, env: &mut Env<impl Io>) {
        if self.paths.has_clean_other(index, env.shared.now) {
            let grace = SHED_GRACE + self.paths[index].expected_drain();
            self.take_path_out(index, false, grace, env);
        }
    }

    /// Whether the path is out of use, and its rail may yet be reopened for the chunks on it.
    /// It must stay out until then, or the peer would put chunks on it and have to reopen in turn.
    pub(super) fn is_draining<I>(&self, index: usize, env: &Env<I>) -> bool {
        !self.paths[index].health.is_up() && env.transfers.chunks().has_recalled(self.token(index))
    }

    /// `broke` if it gave an error. The chunks that it should bring have `grace` to arrive.
    fn take_path_out(&mut self, index: usize, broke: bool, grace: Nanos, env: &mut Env<impl Io>) {
        let (shared, path) = (&mut *env.shared, &mut self.paths[index]);
        if !path.health.is_up() {
            return;
        }
        path.health.fail(broke, shared.now);
        shared.stats.rails[path.local.index()].failovers += 1;
        let rail = &mut shared.network[path.local];
        tracing::warn!(
            "{} stops using {} for {}",
            shared.me,
            rail.name,
            self.session.address
        );
        rail.note_trouble(shared.now);
        self.write_off(index, shared);
        if self.paths.need(shared.now) != Need::None {
            self.open_more_paths(shared);
        }
        let token = self.token(index);
        env.recall_chunks(grace, |chunk| chunk.path == token && chunk.is_incoming());
    }

    /// A withdrawn rail may be away for seconds.
    fn replace_last_path(&mut self, shared: &mut Shared) {
        if !self.paths.any_primary_is_up() {
            self.open_more_paths(shared);
        }
    }

    /// Sends again what is on a path.
    fn write_off(&mut self, index: usize, shared: &mut Shared) {
        self.take_deferred(shared);
        self.paths[index].write_off();
        for lane in Lane::BOTH {
            let lost = self.session.outbox_mut(lane).lose(index, |_| true);
            shared.stats.rails[self.paths[index].local.index()].replays += lost;
            if lost > 0 {
                self.session
                    .liveness
                    .starve(Traffic::Sent(lane), shared.now);
            }
        }
        shared.ready.push(self.session.id.peer);
        self.watch_paths_by(shared.now, shared);
    }

    fn restart_paths(&mut self, is_meant: impl Fn(RailId, RailId) -> bool, shared: &mut Shared) {
        for index in 0..self.paths.len() {
            let path = &mut self.paths[index];
            if is_meant(path.local, path.remote) {
                path.health.moved(shared.now);
                path.route = None;
                // A send probe goes with its route.
                path.is_probed &= shared.network[path.local].class == RailClass::Socket;
                path.out.chunks_until = 0;
                path.out.cts_queue.clear();
                self.write_off(index, shared);
            }
        }
    }
}
