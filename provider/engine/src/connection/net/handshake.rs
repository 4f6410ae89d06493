//! Which paths are planned: first from the peer's address, and then from its hello.

use super::NetLink;
use crate::ids::{MILLIS, NEVER, Nanos, RailId};
use crate::io::Io;
use crate::pairing::{Basis, Candidate, Group, groups, groups_by_address};
use crate::shared::{Env, Shared};
use crate::wire::hello::{Hello, RailEntry};

/// How long a pair of link-local addresses has to answer, before the other pairs are tried.
const LINK_LOCAL_PATIENCE: Nanos = 250 * MILLIS;

type Grouping = fn(&[Candidate], &[Candidate], bool) -> Vec<Group>;

impl NetLink {
    pub(in crate::connection) fn on_hello(&mut self, hello: Hello, env: &mut Env<impl Io>) {
        let is_first = self.session.greet(&hello, env.shared.now);
        let known = &mut self.paths.remote_rails;
        let has_more = hello.rails.len() > known.len();
        for (known, told) in known.iter_mut().zip(&hello.rails) {
            known.near = told.near;
            known.is_standby = told.is_standby;
            known.alias_of = told.alias_of;
        }
        known.extend(hello.rails.iter().skip(known.len()).cloned());
        for (rail, entry) in hello.rails.into_iter().enumerate() {
            self.learn_rail(RailId(rail as u8), entry, env);
        }
        if is_first || has_more {
            self.paths.last_withdrawal = env.shared.now;
            self.paths.has_spares = Default::default();
            self.plan_paths(true, env.shared);
            self.find_detours(env);
            self.open_wanted_paths(env.shared);
        }
    }

    /// `knows_all` once the hello has told of rails that the address had no room for.
    pub(super) fn plan_paths(&mut self, knows_all: bool, shared: &mut Shared) {
        let groups = self.groups(groups, shared);
        let rails = shared.network.rails.iter().enumerate();
        let standby = rails.map(|(index, rail)| u32::from(rail.entry.is_standby) << index);
        self.paths.begin_plan(standby.sum());
        for (local, remote) in groups.iter().flat_map(|group| group.pairs(knows_all)) {
            if let Some(index) = self.paths.find_or_add(local, remote, shared.now) {
                self.paths[index].is_planned = true;
            }
        }
        self.paths.reorder();
        self.watch_paths_by(shared.now, shared);
    }

    /// When a new path has had its chance, if nothing speaks for it over its spares.
    pub(super) fn guess_ends(&self, index: usize, shared: &Shared) -> Nanos {
        let path = &self.paths[index];
        match shared.network[path.local].entry.home.is_link_local() {
            true => path.health.since() + LINK_LOCAL_PATIENCE,
            false => NEVER,
        }
    }

    /// Tries the other pairings of interfaces that have found no partner, since cables may be
    /// swapped; and the other addresses of those that do not answer.
    pub(super) fn add_spares(&mut self, is_standby: bool, shared: &Shared) {
        let paths = &self.paths;
        let own_port = |rail| shared.network.port_of(rail);
        let peers_port = |rail: RailId| paths.remote_rails[rail.index()].alias_of.unwrap_or(rail);
        let is_unanswered = |rail: &RailId| {
            let mut tried = paths.iter().filter(|path| path.health.is_connecting());
            tried.any(|path| own_port(path.local) == own_port(*rail))
        };
        let mut all = self.groups(groups_by_address, shared);
        all.iter_mut().for_each(|it| it.local.retain(is_unanswered));
        all.splice(..0, self.groups(groups, shared));
        let mut spares = Vec::new();
        for mut group in all {
            let worked = || paths.iter().filter(|path| path.health.has_worked());
            (group.local).retain(|&it| worked().all(|path| own_port(path.local) != own_port(it)));
            (group.remote)
                .retain(|&it| worked().all(|path| peers_port(path.remote) != peers_port(it)));
            for &local in &group.local {
                spares.extend(group.remote.iter().map(|&remote| (local, remote)));
            }
        }
        spares.retain(|&(local, remote)| paths.are_standby(local, remote) == is_standby);
        for (local, remote) in spares {
            if let Some(index) = self.paths.find_or_add(local, remote, shared.now) {
                let path = &mut self.paths[index];
                path.is_spare = !path.is_planned;
                path.health.open(shared.now);
            }
        }
    }

    /// Asks the kernel about the paths that leave their subnet.
    fn find_detours(&mut self, env: &mut Env<impl Io>) {
        self.paths.detours.clear();
        if self.is_on_own_stack(env.shared) {
            return;
        }
        let groups = self.groups(groups, env.shared);
        let routed = groups.iter().filter(|group| group.basis == Basis::Kind);
        for (local, remote) in routed.flat_map(|group| group.pairs(true)) {
            let to = &self.paths.remote_rails[remote.index()].home;
            let detour = (self.paths.find(local, remote)).zip(env.io.missing_route(local, to));
            self.paths.detours.extend(detour);
        }
    }

    fn is_on_own_stack(&self, shared: &Shared) -> bool {
        shared.me.network_stack == self.session.address.network_stack
    }

    fn groups(&self, grouping: Grouping, shared: &Shared) -> Vec<Group> {
        let rails = shared.network.rails.iter();
        let local = Vec::from_iter(rails.map(|rail| candidate(&rail.entry, rail.prefix_len)));
        let remote = Vec::from_iter(self.paths.remote_rails.iter().map(|it| candidate(it, 0)));
        grouping(&local, &remote, self.is_on_own_stack(shared))
    }
}

fn candidate(entry: &RailEntry, prefix_len: u8) -> Candidate<'_> {
    Candidate {
        address: &entry.home,
        prefix_len,
        alias_of: entry.alias_of,
        is_standby: entry.is_standby,
    }
}
