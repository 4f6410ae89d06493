//! Regions that peers' NICs may read, and how they are closed.

use super::Engine;
use crate::connection::Connection;
use crate::ids::PathToken;
use crate::io::{Io, RailError};

impl Engine {
    /// A rail has ended a read.
    pub fn on_read(
        &mut self,
        io: &mut impl Io,
        token: PathToken,
        op: u64,
        outcome: Result<&[u8], RailError>,
    ) {
        if let Some((connection, mut env)) = self.enter_session(io, token.session)
            && let Some(link) = connection.net()
        {
            link.on_read(op, outcome, &mut env);
        }
    }

    /// Tells the peers that read a region to forget it, since a read with a dead key may break their
    /// connection. The caller makes progress until [`Self::is_concealed`], and then revokes it on
    /// the rails. False when the region was never exposed.
    pub fn conceal(&mut self, io: &mut impl Io, key: u64) -> bool {
        let was_exposed = self.shared.exposed_keys.remove(&key);
        if was_exposed {
            self.tick(io);
            let (connections, mut env) = self.split(io);
            let links = connections.iter_mut().filter_map(Connection::net);
            links.for_each(|link| link.conceal(key, &mut env));
        }
        was_exposed
    }

    pub fn is_concealed(&mut self, key: u64) -> bool {
        let mut links = self.connections.iter_mut().filter_map(Connection::net);
        !links.any(|link| link.is_concealing(key, self.shared.now))
    }
}
