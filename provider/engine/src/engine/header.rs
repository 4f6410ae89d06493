//! What every packet tells besides its body: acknowledgements, credit, and who waits.
//!
//! Each of these only grows or is repeated, so headers may be lost, doubled or reordered.

use zerocopy::IntoBytes;

use super::Engine;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, PeerId, Seq};
use crate::lane::Lane;
use crate::liveness::Traffic;
use crate::peer::{Acks, Backoff};
use crate::wire::packet::{Header, Kind, NO_SLOT, flag, session};
use crate::wire::{MAGIC, VERSION};

/// An application that was probing or refused this lately still is.
const LATELY: Nanos = 250 * MILLIS;

/// The fields of a header that differ from packet to packet.
#[derive(Clone, Copy)]
pub struct Stub {
    pub kind: Kind,
    pub flags: u8,
    pub seq: u64,
    pub body_len: usize,
}

impl Stub {
    pub fn bare(kind: Kind, flags: u8) -> Self {
        Self {
            kind,
            flags,
            seq: 0,
            body_len: 0,
        }
    }
}

impl<H: Host> Engine<H> {
    /// Leaves a header and its reports in `self.head`.
    pub(super) fn write_head(&mut self, id: PeerId, stub: Stub, rail: u8, stamp: u32) {
        let flags = stub.flags | self.standing_flags(id);
        let peer = &mut self.peers[id];
        let credit = if self.is_congested {
            peer.granting.limit()
        } else {
            peer.granting.advertise(self.share)
        };
        // A pong answers a doubt, so it repeats reports that may have been lost.
        let reported = peer
            .paths
            .iter()
            .filter(|path| path.inbound.report_is_owed || stub.kind == Kind::Pong);
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            kind: stub.kind as u8,
            flags,
            rail,
            reports: reported.clone().count() as u8,
            body_len: (stub.body_len as u32).into(),
            slot: peer
                .greeting
                .map_or(NO_SLOT, |greeting| greeting.slot)
                .into(),
            stamp: stamp.into(),
            session: session(self.me.incarnation, peer.address.incarnation).into(),
            seq: stub.seq.into(),
            acked: peer.inboxes.each_ref().map(|inbox| inbox.next().0.into()),
            credit: credit.into(),
        };
        self.head.clear();
        self.head.extend_from_slice(header.as_bytes());
        reported.for_each(|path| {
            self.head
                .extend_from_slice(path.report(self.now).as_bytes())
        });
    }

    /// The peer is being told all that it was owed.
    pub(super) fn head_has_left(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.acks = Acks::default();
        peer.paths
            .iter_mut()
            .for_each(|path| path.inbound.report_is_owed = false);
    }

    fn is_recent(&self, time: Option<Nanos>) -> bool {
        time.is_some_and(|time| self.now < time + LATELY)
    }

    fn standing_flags(&self, id: PeerId) -> u8 {
        let (peer, matcher) = (&self.peers[id], &self.matcher);
        let is_waiting = matcher.receives > 0
            || !self.ops.is_empty()
            || self.is_recent(matcher.last_probe)
            || self.is_recent(matcher.last_refusal);
        let is_blocked = peer.spending.is_overdrawn();
        let is_stuck = |until: Seq| is_blocked && until.past(peer.outbox(Lane::Data).sent()) > 0;
        [
            (
                flag::ACK_NOW,
                !peer.awaiting.is_empty() && !peer.paths.is_empty(),
            ),
            (flag::WAITING, is_waiting),
            (flag::BLOCKED, is_blocked),
            (flag::BLOCKED_UNTAGGED, is_stuck(peer.untagged_until)),
            (
                flag::INSISTS,
                is_stuck(peer.one_sided_until) || is_blocked && self.closing.is_some(),
            ),
        ]
        .into_iter()
        .fold(
            0,
            |flags, (flag, is_set)| if is_set { flags | flag } else { flags },
        )
    }

    pub(super) fn take_header(&mut self, id: PeerId, kind: Kind, header: &Header) {
        let peer = &mut self.peers[id];
        let acked = header.acked.map(|position| Seq(position.get()));
        for lane in Lane::BOTH {
            let before = peer.outbox(lane).acked();
            peer.outbox_mut(lane)
                .acknowledge(acked[lane as usize], &mut self.pool);
            if peer.outbox(lane).acked() != before {
                peer.liveness.feed(Traffic::Sent(lane));
            }
        }
        while peer
            .awaiting
            .front()
            .is_some_and(|(end, _)| acked[Lane::Data as usize].past(*end) >= 0)
        {
            self.completions
                .extend(peer.awaiting.pop_front().map(|(_, completion)| completion));
        }
        if peer.spending.raise(header.credit.get()) {
            peer.pleas = Backoff::default();
        }
        if kind == Kind::Pong && header.flags & flag::WAITING != 0 && peer.spending.is_overdrawn() {
            peer.spending.refill_trickle();
        }
        if peer.outboxes.iter().any(|outbox| outbox.unsent() > 0) {
            self.mark_ready(id);
        }
        if kind == Kind::Ping
            && header.flags & flag::BLOCKED != 0
            && self.may_wait_for(id, header.flags)
        {
            self.peers[id].granting.extend();
        }
    }

    /// Whether something could depend on what a sender has no credit for.
    fn may_wait_for(&self, id: PeerId, flags: u8) -> bool {
        let peer = &self.peers[id];
        let is_wanted = peer.work.receives > 0
            || self.matcher.wild_receives > 0
            || self.is_recent(self.matcher.last_wild_probe)
            || self.is_recent(peer.liveness.probe.map(|probe| probe.1))
            || flags & flag::BLOCKED_UNTAGGED != 0 && !self.shared_buffers.is_empty()
            || flags & flag::INSISTS != 0;
        is_wanted && !self.is_congested
    }
}
