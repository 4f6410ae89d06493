//! Closing: what was reported sent still arrives, and nothing else holds the close up for long.

use super::Engine;
use crate::completion::Cause;
use crate::connection::{Connection, Debt};
use crate::ids::{Nanos, PeerId, RailId};
use crate::io::Io;
use crate::notice::{self, Severity};
use crate::tuning::LINGER;
use crate::wire::packet::Header;

pub struct Closing {
    began: Nanos,
    /// The peers that have not heard all.
    awaited: Vec<PeerId>,
    was_reported: bool,
}

impl Engine {
    /// The caller then makes progress until [`Self::has_drained`], calls [`Self::say_goodbye`], and
    /// goes on until [`Self::has_parted`].
    pub fn begin_close(&mut self, io: &mut impl Io) {
        let began = self.tick(io);
        self.matcher.close();
        self.shared.is_closing = true;
        let (connections, mut env) = self.split(io);
        connections
            .iter_mut()
            .for_each(|connection| connection.begin_close(&mut env));
        let awaited = connections.iter().map(Connection::id).collect();
        self.closing = Some(Closing {
            began,
            awaited,
            was_reported: false,
        });
    }

    /// A peer that is owed something is waited for until its usual deadline.
    pub fn has_drained(&mut self, io: &mut impl Io) -> bool {
        let (connections, shared) = (&self.connections, &mut self.shared);
        let Some(closing) = &mut self.closing else {
            return true;
        };
        // The answer to a first hello must not meet a NIC's endpoint as it closes.
        let awaits_answers = shared.network.has_nic() && shared.now <= closing.began + LINGER;
        closing.awaited.retain(|&peer| {
            connections.get(peer).is_some_and(|connection| {
                connection.debt().is_some() || awaits_answers && connection.is_calling()
            })
        });
        if closing.awaited.is_empty() || shared.now <= closing.began + LINGER {
            return closing.awaited.is_empty();
        }
        let is_owed = |peer: &&PeerId| connections[**peer].debt() == Some(Debt::Frames);
        let (owed, mut others): (Vec<PeerId>, _) = closing.awaited.iter().partition(is_owed);
        if !owed.is_empty() && !std::mem::replace(&mut closing.was_reported, true) {
            let addresses = owed.iter().map(|&peer| connections[peer].address());
            let text = notice::slow_close(&shared.me, addresses, shared.settings.timeout);
            shared.notify(Severity::Alert, text);
        }
        others.retain(|&peer| connections[peer].has_outstayed(shared.now));
        others
            .into_iter()
            .for_each(|peer| self.fail_peer(io, peer, Cause::TimedOut));
        false
    }

    /// From now on it sends nothing else, and takes no packet but the answers.
    pub fn say_goodbye(&mut self, io: &mut impl Io) {
        let mut farewells = std::mem::take(&mut self.farewells);
        let (connections, mut env) = self.split(io);
        for link in connections
            .iter_mut()
            .filter(|connection| connection.is_open() || connection.is_closing())
            .filter_map(Connection::net)
        {
            farewells.begin(link.goodbyes(&mut env), &mut env);
        }
        self.farewells = farewells;
        self.has_left = true;
    }

    /// Whether every goodbye is answered, or overdue.
    pub fn has_parted(&self) -> bool {
        self.farewells.is_empty()
    }

    /// The first goodbye of a peer has come on a rail.
    #[cold]
    pub(super) fn answer_goodbye(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        rail: RailId,
        header: &Header,
    ) {
        let mut farewells = std::mem::take(&mut self.farewells);
        let (connection, mut env) = self.enter(io, peer);
        if let Some(link) = connection.net() {
            farewells.begin(link.goodbyes(&mut env), &mut env);
            farewells.hear(rail, header, env.shared);
        }
        self.farewells = farewells;
        self.fail_peer(io, peer, Cause::Closed);
    }

    pub(super) fn serve_farewells(&mut self, io: &mut impl Io) {
        let mut farewells = std::mem::take(&mut self.farewells);
        farewells.on_timer(&mut self.split(io).1);
        self.farewells = farewells;
    }
}
