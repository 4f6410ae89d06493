//! The ends of devices' copies, and the turns of the peers that wait for stages.

use super::Engine;
use crate::device::CopyFailed;
use crate::ids::CopyId;
use crate::io::Io;

impl Engine {
    /// A device has let go of both ends of a copy.
    pub fn on_copy(&mut self, io: &mut impl Io, id: CopyId, outcome: Result<(), CopyFailed>) {
        let (now, completions) = (self.shared.now, &mut self.shared.completions);
        if let Some((session, copied)) = self.transfers.end_copy(id, outcome, now, completions)
            && let Some((connection, mut env)) = self.enter_session(io, session)
        {
            connection.on_copy(copied, &mut env);
        }
    }

    #[inline]
    pub(super) fn wants_stages(&self) -> bool {
        self.transfers.tx_stages.is_wanted() || self.transfers.rx_stages.is_wanted()
    }

    #[cold]
    pub(super) fn hand_out_stages(&mut self, io: &mut impl Io) {
        let now = self.shared.now;
        while let Some(peer) = (self.transfers.tx_stages.next_turn(now))
            .or_else(|| self.transfers.rx_stages.next_turn(now))
        {
            if !self.has_left && self.connections.get(peer).is_some() {
                self.flush_peer(io, peer);
            }
        }
    }
}
