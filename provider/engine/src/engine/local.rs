//! Peers on the same node. A ring loses and reorders nothing, so frames go in bare, and nothing
//! is kept for replay. Only credit, signs of life and the goodbye need packets.

use super::Engine;
use super::header::Stub;
use super::rendezvous::Violation;
use crate::buffer::Buffer;
use crate::completion::Cause;
use crate::host::{Host, Pull};
use crate::ids::{MILLIS, NEVER, Nanos, PeerId};
use crate::lane::Lane;
use crate::limits::{LOCAL_EAGER, MAX_CHUNK};
use crate::peer::Link;
use crate::wire::frame::Frame;
use crate::wire::hello::Hello;
use crate::wire::packet::{Kind, Packet, flag};
use crate::wire::{MAGIC, Malformed};

const MAX_FETCHES: usize = 64;
/// How often a silent peer is checked for having gone.
const GONE_CHECK: Nanos = 100 * MILLIS;

impl<H: Host> Engine<H> {
    /// Takes the first record of a ring, and returns whose ring it is.
    pub fn on_first_local(&mut self, record: &[u8]) -> Option<PeerId> {
        let identified = Packet::decode(record).and_then(|packet| {
            let hello = Hello::decode(packet.body)?;
            Ok((self.identify(&hello, packet.header.session.get())?, hello))
        });
        let (id, hello) = identified
            .inspect_err(|&malformed| self.refuse_packet(None, malformed))
            .ok()?;
        if self.peers[id].link == Link::Network {
            return None;
        }
        self.greet(id, &hello);
        self.open_link(id);
        self.on_local(id, record);
        Some(id)
    }

    #[inline]
    pub fn on_local(&mut self, id: PeerId, record: &[u8]) {
        let peer = &mut self.peers[id];
        peer.local.was_heard = true;
        let lane = match record.first() {
            _ if peer.link == Link::Network => return,
            Some(&MAGIC) | None => return self.on_local_packet(id, record),
            Some(&first) if Frame::is_control(first) => Lane::Control,
            Some(_) => Lane::Data,
        };
        peer.inboxes[lane as usize].advance(record.len());
        self.stats.shared_memory.bytes_received += record.len() as u64;
        self.stats.shared_memory.messages_received += self.carry_out(id, lane, record);
    }

    fn on_local_packet(&mut self, id: PeerId, record: &[u8]) {
        let packet = match Packet::decode(record) {
            Ok(_) if self.peers[id].failure.is_some() => return,
            Ok(packet) => packet,
            Err(malformed) => return self.refuse_packet(None, malformed),
        };
        self.take_header(id, packet.kind, packet.header);
        let peer = &mut self.peers[id];
        match packet.kind {
            Kind::Ping => peer.local.owes_pong = true,
            Kind::Ack if packet.header.flags & flag::ACK_NOW != 0 => peer.acks.due = 0,
            Kind::Ack | Kind::Pong => return,
            Kind::Bye => return self.on_bye(id),
            Kind::Data | Kind::Control => {
                return self.refuse_packet(None, Malformed::Invalid("frames in a packet"));
            }
        }
        self.mark_ready(id);
    }

    /// True when the ring was full, or there is more to copy.
    pub(super) fn flush_local(&mut self, id: PeerId) -> bool {
        // Until the peer answers by ring, it may yet come by rail.
        if self.peers[id].greeting.is_none() {
            return !self.signal(id);
        }
        let is_through = self.signal(id)
            && self.write_lane(id, Lane::Control)
            && self.write_lane(id, Lane::Data);
        let has_more = self.pull(id);
        !(is_through && self.serve_fetches(id) && self.signal(id)) || has_more
    }

    /// Writes the packets that are owed. False when the ring is full, as with the methods below.
    fn signal(&mut self, id: PeerId) -> bool {
        loop {
            let peer = &self.peers[id];
            let (local, is_empty) = (&peer.local, |lane| peer.outbox(lane).unsent() == 0);
            let stub = match () {
                () if local.owes_ping => Stub::bare(Kind::Ping, 0),
                () if local.owes_pong => Stub::bare(Kind::Pong, 0),
                () if local.owes_question => Stub::bare(Kind::Ack, flag::ACK_NOW),
                () if local.owes_bye && Lane::BOTH.into_iter().all(is_empty) => {
                    Stub::bare(Kind::Bye, 0)
                }
                () if peer.acks.due != NEVER => Stub::bare(Kind::Ack, 0),
                () => return true,
            };
            let hello = if local.has_said_hello {
                Vec::new()
            } else {
                self.hello_for(id)
            };
            self.write_head(
                id,
                Stub {
                    body_len: hello.len(),
                    ..stub
                },
                0,
                0,
            );
            if !self
                .host
                .write_local(id, &self.head, &hello, &Buffer::default())
            {
                return false;
            }
            self.head_has_left(id);
            let local = &mut self.peers[id].local;
            local.has_said_hello = true;
            match stub.kind {
                Kind::Ping => local.owes_ping = false,
                Kind::Pong => local.owes_pong = false,
                Kind::Bye => local.owes_bye = false,
                _ => local.owes_question = false,
            }
        }
    }

    fn write_lane(&mut self, id: PeerId, lane: Lane) -> bool {
        let peer = &mut self.peers[id];
        let outbox = &mut peer.outboxes[lane as usize];
        while outbox.unsent() > 0 {
            let cut = outbox.cut(LOCAL_EAGER, peer.spending.available(), None);
            if cut.len == 0 {
                break;
            }
            if !self.host.write_local(
                id,
                &outbox.frames_at(outbox.sent())[..cut.len],
                &[],
                &Buffer::default(),
            ) {
                return false;
            }
            outbox.hand_over(cut.len, &mut self.pool);
            peer.spending.spend(cut.cost);
            peer.local.owes_question |= !peer.awaiting.is_empty();
            self.stats.shared_memory.bytes_sent += cut.len as u64;
            self.stats.shared_memory.messages_sent += cut.messages;
        }
        true
    }

    /// Copies a bounded amount out of the peer's memory, or asks for it. True when more waits.
    fn pull(&mut self, id: PeerId) -> bool {
        let mut budget = MAX_CHUNK;
        while budget > 0 && self.peers[id].local.fetched.len() < MAX_FETCHES {
            let Some(range) = self.peers[id].wanted.take(MAX_CHUNK) else {
                return false;
            };
            budget = budget.saturating_sub(range.to.len);
            if self.host.pull_local(id, range.from, range.to) == Pull::Copied {
                self.stats.shared_memory.bytes_received += range.to.len as u64;
                self.fill(range);
            } else {
                self.peers[id].local.fetched.push_back(range);
                let (op, offset, len) = (
                    self.sinks[range.sink].source,
                    range.offset as u64,
                    range.to.len as u64,
                );
                self.put_control(id, Frame::Fetch { op, offset, len }, &[]);
            }
        }
        budget == 0 && self.peers[id].wanted.bytes() > 0
    }

    pub(super) fn on_fetch(
        &mut self,
        id: PeerId,
        name: u64,
        offset: usize,
        len: usize,
    ) -> Result<(), Violation> {
        let op = self.named_op(id, name)?;
        let serving = &mut self.peers[id].local.serving;
        if !self.ops[op].is_source
            || self.ops[op].buffer.slice(offset, len).is_none()
            || serving.len() >= MAX_FETCHES
        {
            return Err("a fetch outside its message");
        }
        serving.push_back((op, offset, len));
        self.mark_ready(id);
        Ok(())
    }

    fn serve_fetches(&mut self, id: PeerId) -> bool {
        let peer = &mut self.peers[id];
        while let Some((op, offset, len)) = peer.local.serving.front_mut() {
            let piece = self
                .ops
                .get(*op)
                .and_then(|op| op.buffer.slice(*offset, LOCAL_EAGER.min(*len)));
            let Some(piece) = piece.filter(|piece| !piece.is_empty()) else {
                peer.local.serving.pop_front();
                continue;
            };
            if !self
                .host
                .write_local(id, &Frame::Piece.encode(piece.len()), &[], &piece)
            {
                return false;
            }
            (*offset, *len) = (*offset + piece.len(), *len - piece.len());
            if *len == 0 {
                peer.local.serving.pop_front();
            }
        }
        true
    }

    pub(super) fn on_piece(&mut self, id: PeerId, bytes: &[u8]) -> Result<(), Violation> {
        let fetched = &mut self.peers[id].local.fetched;
        let oldest = fetched
            .front_mut()
            .filter(|oldest| bytes.len() <= oldest.to.len)
            .ok_or("bytes that nobody asked for")?;
        let range = oldest.take(bytes.len());
        if oldest.to.len == 0 {
            fetched.pop_front();
            self.mark_ready(id);
        }
        self.host
            .store(&Buffer::single(range.to.address, range.to.len), bytes);
        self.fill(range);
        Ok(())
    }

    pub(super) fn watch_local(&mut self, id: PeerId, wants_sign: bool) -> Nanos {
        if wants_sign {
            self.peers[id].local.owes_ping = true;
            self.mark_ready(id);
        }
        match self.peers[id].liveness.unreached_since() {
            None => NEVER,
            Some(since) if self.now >= since + GONE_CHECK && self.host.local_is_gone(id) => {
                self.fail_peer(id, Cause::Refused);
                NEVER
            }
            Some(_) => self.now + GONE_CHECK,
        }
    }
}
