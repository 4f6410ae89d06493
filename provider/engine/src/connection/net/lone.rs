//! The short way in for a lone message: one that answers this end's last, on the same path, with
//! nothing else going on. What `ingress` would do with its packet then comes down to a few counts.

use super::NetLink;
use crate::connection::lane::{Lane, Outbox};
use crate::ids::RailId;
use crate::limits::HEADER_COST;
use crate::shared::Shared;
use crate::tuning::NEGLIGIBLE_BACKLOG;
use crate::wire::packet::{Flags, LonePacket};

impl NetLink {
    /// Its path, if the packet is such a one.
    #[inline(always)]
    pub fn expects(&self, rail: RailId, packet: &LonePacket, shared: &Shared) -> Option<usize> {
        let (index, header, session) = (self.paths.last_used?, packet.header, &self.session);
        let (path, inbox) = (&self.paths[index], &session.inboxes[Lane::Data as usize]);
        let is_expected = (path.local.0, path.remote.0) == (rail.0, header.rail)
            && header.session.get() == session.mark_of_peer(shared)
            && header.seq.get() == inbox.next().0
            && Flags::WAITING.contains(header.flags)
            && inbox.parked_bytes() == 0
            && session
                .rx_credit
                .covers(HEADER_COST + packet.payload.len() as u64)
            && self.answered_at.is_none()
            && self.deferred.is_none()
            && self.may_defer(packet.report, index)
            && self.may_defer_acks()
            && !session.has_backlog();
        is_expected.then_some(index)
    }

    /// Its message has gone into a receive.
    #[inline(always)]
    pub fn count_lone(
        &mut self,
        index: usize,
        packet: &LonePacket,
        len: usize,
        shared: &mut Shared,
    ) {
        let (header, body_len) = (packet.header, packet.header.body_len.get() as usize);
        self.note_arrival(index, header, len, shared);
        self.defer(*packet.report, index, header.acks(), shared.now);
        self.session.liveness.reached(shared.now);
        self.session.take_credit(header);
        self.owe_ack(Lane::Data, body_len, false, shared);
        self.session.inboxes[Lane::Data as usize].advance(body_len);
        self.pass_credit(HEADER_COST + packet.payload.len() as u64, shared);
    }

    /// Whether nothing waits for the acknowledgements.
    #[inline(always)]
    fn may_defer_acks(&self) -> bool {
        let is_slight = |outbox: &Outbox| outbox.unacked() <= NEGLIGIBLE_BACKLOG;
        self.session.awaiting.is_empty() && self.session.outboxes.iter().all(is_slight)
    }
}
