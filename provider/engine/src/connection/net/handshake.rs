//! Which paths are planned: first from the peer's address, and then from its hello.

use super::NetLink;
use crate::ids::RailId;
use crate::io::Io;
use crate::pairing::{Group, groups};
use crate::shared::{Env, Shared};
use crate::wire::hello::Hello;

impl NetLink {
    pub(in crate::connection) fn on_hello(&mut self, hello: Hello, env: &mut Env<impl Io>) {
        let is_first = self.session.greet(&hello, env.shared.now);
        let known = &mut self.paths.remote_rails;
        let has_more = hello.rails.len() > known.len();
        for (known, told) in known.iter_mut().zip(&hello.rails) {
            known.near = told.near;
        }
        known.extend(hello.rails.iter().skip(known.len()).cloned());
        for (rail, entry) in hello.rails.into_iter().enumerate() {
            self.learn_rail(RailId(rail as u8), entry, env);
        }
        if is_first || has_more {
            self.paths.last_withdrawal = env.shared.now;
            self.plan_paths(true, env.shared);
            self.open_wanted_paths(env.shared);
        }
    }

    /// `knows_all` once the hello has told of rails that the address had no room for.
    pub(super) fn plan_paths(&mut self, knows_all: bool, shared: &mut Shared) {
        let groups = self.groups(shared);
        self.paths
            .iter_mut()
            .for_each(|path| path.is_planned = false);
        for (local, remote) in groups.iter().flat_map(|group| group.pairs(knows_all)) {
            if let Some(index) = self.paths.find_or_add(local, remote, shared.now) {
                self.paths[index].is_planned = true;
            }
        }
        self.paths.reorder();
        self.watch_paths_by(shared.now, shared);
    }

    /// Tries the other pairings of rails that have found no partner: cables may be swapped.
    pub(super) fn add_spares(&mut self, shared: &Shared) {
        for Group {
            mut local,
            mut remote,
        } in self.groups(shared)
        {
            let worked = || self.paths.iter().filter(|path| path.health.has_worked());
            local.retain(|&rail| worked().all(|path| path.local != rail));
            remote.retain(|&rail| worked().all(|path| path.remote != rail));
            for (&local, &remote) in local
                .iter()
                .flat_map(|local| remote.iter().map(move |remote| (local, remote)))
            {
                if let Some(index) = self.paths.find_or_add(local, remote, shared.now) {
                    let path = &mut self.paths[index];
                    path.is_spare = !path.is_planned;
                    path.health.open(shared.now);
                }
            }
        }
    }

    fn groups(&self, shared: &Shared) -> Vec<Group> {
        let local = Vec::from_iter(
            shared
                .network
                .rails
                .iter()
                .map(|rail| (&rail.entry.home, rail.prefix_len)),
        );
        let remote = Vec::from_iter(self.paths.remote_rails.iter().map(|rail| &rail.home));
        groups(
            &local,
            &remote,
            shared.me.network_stack == self.session.address.network_stack,
        )
    }
}
