//! Rails that are reopened.
//!
//! Only closing a rail's endpoint makes it let go of users' buffers and of stuck connections.
//! That drops its work for every peer, so all of them are told, and all is sent again.

use super::Engine;
use crate::connection::Connection;
use crate::ids::{NEVER, RailId};
use crate::io::{Action, Io, RailError};
use crate::timer::EndpointTimer;
use crate::tuning::{BROKEN_RAIL_PAUSE, REOPEN_RETRY};
use crate::wire::address::RailAddress;

impl Engine {
    /// A rail is broken as a whole.
    pub fn on_rail_error(&mut self, rail: RailId, error: &RailError) {
        let links = self.connections.iter_mut().filter_map(Connection::net);
        links.for_each(|link| link.on_rail_error(rail, error, self.shared.now));
        self.shared
            .reopen_by(rail, self.shared.now + BROKEN_RAIL_PAUSE);
    }

    /// Stalled or dead peers keep too many of a rail's buffers. The caller says so until it is reopened.
    pub fn on_rail_clogged(&mut self, rail: RailId) {
        let now = self.shared.now;
        if self.shared.network[rail].take_turn_to_reopen(now).is_ok() {
            self.shared.reopen_by(rail, now);
        }
    }

    pub(super) fn reopen_for_overdue_chunks(&mut self) {
        let (now, shared) = (self.shared.now, &mut self.shared);
        let next = self
            .transfers
            .chunks_mut()
            .take_overdue(now, |rail| shared.reopen_by(rail, now));
        shared.timers.set_endpoint(EndpointTimer::Recall, next);
    }

    pub(super) fn reopen_due_rails(&mut self) {
        let shared = &mut self.shared;
        for id in shared.network.ids() {
            let rail = &mut shared.network[id];
            if rail.is_reopening {
                continue;
            }
            if rail.reopen_at > shared.now {
                shared
                    .timers
                    .set_endpoint(EndpointTimer::Reopen, rail.reopen_at);
                continue;
            }
            rail.is_reopening = true;
            shared.actions.push_back(Action::Reopen(id));
            let links = self.connections.iter_mut().filter_map(Connection::net);
            links.for_each(|link| link.on_rail_closing(id, shared));
        }
    }

    /// Ends an [`Action::Reopen`]. On an error the rail's work is dropped all the same.
    pub fn on_reopened(
        &mut self,
        io: &mut impl Io,
        id: RailId,
        outcome: Result<RailAddress, RailError>,
    ) {
        let (connections, mut env) = self.split(io);
        let (me, rail) = (&env.shared.me, &mut env.shared.network[id]);
        debug_assert!(rail.is_reopening);
        rail.is_reopening = false;
        rail.entry.generation += 1;
        env.shared.stats.rails[id.index()].reopens += 1;
        match outcome {
            Ok(address) => {
                tracing::warn!("{me} reopened {} at {address}", rail.name);
                rail.entry.current = address;
                rail.reopen_at = NEVER;
            }
            Err(error) => {
                tracing::warn!("{me} cannot reopen {}: {}", rail.name, error.text);
                rail.reopen_at = env.shared.now + REOPEN_RETRY;
            }
        }
        env.shared
            .timers
            .set_endpoint(EndpointTimer::Reopen, rail.reopen_at);
        let mut entry = Vec::new();
        rail.entry.encode(&mut entry);
        for dropped in env.transfers.chunks().on_rail(id) {
            if let Some(chunk) = env
                .transfers
                .take_back(dropped, None, &mut env.shared.completions)
                && let Some(connection) = connections.get_mut(chunk.path.session.peer)
                && connection.session() == Some(chunk.path.session)
                && let Some(link) = connection.net()
            {
                link.settle_chunk(chunk, &mut env);
            }
        }
        for link in connections.iter_mut().filter_map(Connection::net) {
            link.on_rail_reopened(id, &entry, &mut env);
        }
    }
}
