//! Closing: what was reported sent still arrives, and nothing else holds the close up for long.

use super::Engine;
use crate::completion::Cause;
use crate::connection::{Connection, Debt, Flush};
use crate::ids::{Nanos, PeerId};
use crate::io::Io;
use crate::notice::{self, Severity};
use crate::tuning::LINGER;

pub struct Closing {
    began: Nanos,
    /// The peers that have not heard all.
    awaited: Vec<PeerId>,
    was_reported: bool,
}

impl Engine {
    /// The caller then makes progress until [`Self::has_drained`], and calls [`Self::say_goodbye`].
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
        closing
            .awaited
            .retain(|&peer| connections.get(peer).and_then(Connection::debt).is_some());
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

    /// False when a rail was busy, and the call is worth repeating.
    pub fn say_goodbye(&mut self, io: &mut impl Io) -> bool {
        let (connections, mut env) = self.split(io);
        let mut flush = Flush::Done;
        for link in connections
            .iter_mut()
            .filter(|connection| connection.is_open() || connection.is_closing())
            .filter_map(Connection::net)
        {
            flush |= link.say_goodbye(&mut env);
        }
        flush == Flush::Done
    }
}
