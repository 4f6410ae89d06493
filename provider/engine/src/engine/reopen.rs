//! Rails that are reopened.
//!
//! Only closing a rail's endpoint makes it let go of users' buffers and of stuck connections.
//! That drops its work for every peer, so all of them are told, and all is sent again. A NIC's
//! endpoint is withdrawn first, so that no peer sends to it as it closes.

use super::Engine;
use crate::connection::Connection;
use crate::ids::{NEVER, Nanos, RailId, Seq, SessionId};
use crate::io::{Action, Io, RailError};
use crate::rail::RailClass;
use crate::timer::EndpointTimer;
use crate::tuning::{
    BROKEN_RAIL_PAUSE, DRAIN_CHECK, REOPEN_RETRY, WITHDRAWAL_PATIENCE, WITHDRAWAL_SETTLING,
};
use crate::wire::address::RailAddress;

pub struct Withdrawal {
    rail: RailId,
    /// The peers that have not acknowledged the news, and where it ends in their control lanes.
    awaited: Vec<(SessionId, Seq)>,
    until: Nanos,
}

impl Engine {
    /// A rail is broken as a whole.
    pub fn on_rail_error(&mut self, rail: RailId, error: &RailError) {
        let links = self.connections.iter_mut().filter_map(Connection::net);
        links.for_each(|link| link.on_rail_error(rail, error, self.shared.now));
        self.shared
            .reopen_by(rail, self.shared.now + BROKEN_RAIL_PAUSE, &error.text);
    }

    /// Stalled or departed peers keep too much of a rail's memory. The caller says so until it is reopened.
    pub fn on_rail_clogged(&mut self, rail: RailId) {
        let now = self.shared.now;
        if self.shared.network[rail].take_turn_to_reopen(now).is_ok() {
            self.shared.reopen_by(rail, now, "peers keep its memory");
        }
    }

    /// A rail that holds back whatever follows a lost packet has lost one. It need not say whose.
    pub fn on_gap(&mut self, rail: RailId) {
        self.shared.network[rail].has_gap = true;
    }

    pub(super) fn reopen_due_rails(&mut self, io: &mut impl Io) {
        for id in self.shared.network.ids() {
            let (shared, rail) = (&self.shared, &self.shared.network[id]);
            if rail.is_reopening {
                continue;
            }
            if rail.reopen_at > shared.now {
                let due = rail.reopen_at;
                self.shared.timers.set_endpoint(EndpointTimer::Reopen, due);
                continue;
            }
            match rail.class == RailClass::Nic && !rail.entry.is_withdrawn {
                true => self.withdraw(io, id),
                false => self.shared.actions.push_back(Action::Reopen(id)),
            }
            self.shared.network[id].is_reopening = true;
            let links = self.connections.iter_mut().filter_map(Connection::net);
            links.for_each(|link| link.on_rail_closing(id, &mut self.shared));
        }
        self.close_withdrawn_rails();
    }

    /// The news leaves while the rail can still carry it.
    fn withdraw(&mut self, io: &mut impl Io, rail: RailId) {
        let (connections, mut env) = self.split(io);
        let entry = &mut env.shared.network[rail].entry;
        entry.generation += 1;
        entry.is_withdrawn = true;
        let links = connections.iter_mut().filter_map(Connection::net);
        let awaited = links.filter_map(|link| link.announce_rail(rail, &mut env));
        let withdrawal = Withdrawal {
            rail,
            awaited: awaited.collect(),
            until: self.shared.now + WITHDRAWAL_PATIENCE,
        };
        self.withdrawals.push(withdrawal);
        self.flush(io);
    }

    fn close_withdrawn_rails(&mut self) {
        let (connections, shared) = (&self.connections, &mut self.shared);
        self.withdrawals.retain_mut(|withdrawal| {
            withdrawal.awaited.retain(|&(session, end)| {
                let connection = connections.get(session.peer);
                connection.is_some_and(|connection| connection.lacks_control(session, end))
            });
            if withdrawal.awaited.is_empty() {
                withdrawal.until = withdrawal.until.min(shared.now + WITHDRAWAL_SETTLING);
            }
            let is_due = shared.now >= withdrawal.until;
            match is_due {
                true => shared.actions.push_back(Action::Reopen(withdrawal.rail)),
                false => shared
                    .timers
                    .set_endpoint(EndpointTimer::Reopen, shared.now + DRAIN_CHECK),
            }
            !is_due
        });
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
        rail.has_gap = false;
        rail.entry.generation += 1;
        env.shared.stats.rails[id.index()].reopens += 1;
        match outcome {
            Ok(address) => {
                tracing::warn!("{me} reopened {} at {address}", rail.name);
                rail.entry.move_to(address);
                rail.entry.is_withdrawn = false;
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
            link.on_rail_reopened(id, &mut env);
        }
    }
}
