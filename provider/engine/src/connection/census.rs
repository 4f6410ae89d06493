//! A connection's part in a [`Census`].

use super::Connection;
use super::link::Link;
use crate::ids::Nanos;
use crate::shared::Shared;
use crate::stats::{Census, WaitKind};

impl Connection {
    pub fn count_reach(&self, census: &mut Census, shared: &Shared) {
        match self.link() {
            Some(Link::Net(link)) => link.count_reach(&mut census.rails, shared),
            Some(Link::Shm(_)) => census.has_peers_on_node = true,
            None => {}
        }
    }

    /// A wait for the peer that no posted receive or open transfer shows, and its age.
    pub fn wait(&self, shared: &Shared) -> Option<(WaitKind, Option<Nanos>)> {
        let session = self.link()?.session();
        let is_refused = shared.is_recent(shared.last_refusal);
        match session.liveness.unreached_since() {
            Some(since) if !shared.is_recent(Some(since)) => {
                Some((WaitKind::Answer, Some(shared.now - since)))
            }
            _ if is_refused && session.tx_credit.is_overdrawn() => Some((WaitKind::Credit, None)),
            _ if shared.is_recent(session.liveness.last_peek) => Some((WaitKind::Probe, None)),
            _ => None,
        }
    }
}
