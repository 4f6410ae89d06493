//! A link to a peer on the same node. A ring loses and reorders nothing, so frames go in bare, and
//! nothing is kept for replay. Only credit, signs of life and the goodbye need packets.

use super::acks::Acks;
use super::lane::Lane;
use super::link::Link;
use super::session::{Carrier, Greeting, Session, Stub};
use super::{Connection, Flush, Inbound, State};
use crate::buffer::Buffer;
use crate::completion::Cause;
use crate::ids::{MILLIS, NEVER, Nanos, SessionId};
use crate::io::{Action, Io, Lent, Pull, RingOpening};
use crate::limits::{MAX_CHUNK, MAX_SEGMENTED, SHM_EAGER};
use crate::request::Send;
use crate::shared::{Env, Shared};
use crate::transfer::{Fin, Range};
use crate::tuning::{GONE_CHECK, PULLED_BETWEEN_POLLS};
use crate::wire::frame::Frame;
use crate::wire::packet::{Flags, Kind, Packet};
use crate::wire::{MAGIC, Malformed};

bitflags::bitflags! {
    /// The packets that the peer is owed.
    #[derive(Clone, Copy, Default)]
    struct Owed: u8 {
        const PING = 1;
        const PONG = 2;
        /// A send waits for the peer's acknowledgement, and the peer has not been asked.
        const QUESTION = 4;
        const BYE = 8;
        const RELEASE = 16;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TxRing {
    Untried,
    /// The peer's bootstrap socket was too busy to take it.
    Offered,
    Open,
}

/// The ring had no room.
struct Full;

pub struct ShmLink {
    pub(super) session: Session,
    ring: TxRing,
    has_said_hello: bool,
    owed: Owed,
}

/// The most that one segment holds. Shorter ones cost more in all, and longer ones overlap less.
const SEGMENT: usize = 12 << 10;

impl Connection {
    /// Its link, if that is a pair of rings in full use.
    #[inline(always)]
    pub fn open_shm(&mut self) -> Option<&mut ShmLink> {
        match &mut self.state {
            State::Open(Link::Shm(link)) if link.is_open() => Some(link),
            _ => None,
        }
    }
}

impl ShmLink {
    pub(super) fn new(session: Session) -> Self {
        Self {
            session,
            ring: TxRing::Untried,
            has_said_hello: false,
            owed: Owed::empty(),
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.ring == TxRing::Open
    }

    pub fn is_offered(&self) -> bool {
        self.ring == TxRing::Offered
    }

    pub fn open(&mut self, env: &mut Env<impl Io>) -> RingOpening {
        let (me, peer) = (&env.shared.me, &self.session.address);
        let is_self = me.incarnation == peer.incarnation;
        let may_share =
            me.shares_memory && peer.shares_memory && me.network_stack == peer.network_stack;
        let opening = match is_self || may_share {
            true => env.io.open_ring(self.session.id, peer),
            false => RingOpening::Absent,
        };
        match opening {
            RingOpening::Open => {
                self.ring = TxRing::Open;
                self.owed |= Owed::PING;
                if is_self {
                    self.session.greeting = Some(Greeting {
                        slot: self.session.id.peer.0,
                        epoch: self.session.id.epoch,
                        rank_on_node: env.shared.settings.rank_on_node,
                    });
                }
                if self.flush(env) == Flush::Again {
                    env.shared.ready.push(self.session.id.peer);
                }
            }
            RingOpening::Busy => self.ring = TxRing::Offered,
            RingOpening::Absent => {}
        }
        opening
    }

    /// Straight into the ring, if nothing waits before it.
    #[inline(always)]
    pub fn put(
        &mut self,
        lane: Lane,
        frame: Frame,
        bytes: &[u8],
        buffer: &Buffer,
        env: &mut Env<impl Io>,
    ) {
        let may_write = self.is_open()
            && self.session.greeting.is_some()
            && frame.cost(bytes.len() + buffer.len()) <= self.session.tx_credit.available();
        if !may_write || !self.write_if_next(lane, frame, bytes, buffer, env) {
            self.session.enqueue(lane, frame, bytes, buffer, env);
        }
    }

    /// For an open connection. False when the message is too long, lacks credit, or has to wait.
    #[inline(always)]
    pub fn send_eager(&mut self, send: &Send, env: &mut Env<impl Io>) -> bool {
        let (frame, len) = (Frame::Eager(send.envelope), send.buffer.len());
        let was_written = self.session.tx_credit.covers_payload(frame.cost(len))
            && match len {
                ..=SHM_EAGER => self.write_if_next(Lane::Data, frame, &[], send.buffer, env),
                _ => self.write_segments(send, env),
            };
        if was_written && !send.envelope.tagged {
            self.session.untagged_until = self.session.outbox(Lane::Data).end();
        }
        was_written
    }

    /// False, with nothing taken, when that is beyond the peer's credit.
    #[inline(always)]
    pub fn take_credit(&mut self, cost: u64) -> bool {
        self.session.rx_credit.covers(cost) && self.session.rx_credit.receive(cost)
    }

    /// Counts in a record of the data lane.
    #[inline(always)]
    pub fn count_data(&mut self, len: usize, shared: &mut Shared) {
        self.session.liveness.was_heard = true;
        self.session.inboxes[Lane::Data as usize].advance(len);
        shared.stats.shared_memory.bytes_received += len as u64;
    }

    /// Gives the peer back the credit of a message that is no longer kept.
    #[inline(always)]
    pub fn consume(&mut self, cost: u64, shared: &mut Shared) {
        self.session.consume(cost, shared);
    }

    #[inline(always)]
    pub fn carries(&self, session: SessionId) -> bool {
        self.session.id == session
    }

    /// For a frame that has credit. False when something waits before it, or the ring is full.
    #[inline(always)]
    fn write_if_next(
        &mut self,
        lane: Lane,
        frame: Frame,
        bytes: &[u8],
        buffer: &Buffer,
        env: &mut Env<impl Io>,
    ) -> bool {
        let session = &mut self.session;
        let payload_len = bytes.len() + buffer.len();
        let (head, cost) = (frame.encode(payload_len), frame.cost(payload_len));
        if session.outbox(lane).unacked() > 0
            || !env.io.write_ring(session.id, &head, bytes, buffer)
        {
            return false;
        }
        self.count_written(lane, head.len() + payload_len, cost, env.shared);
        env.shared.stats.shared_memory.messages_sent += u64::from(frame.envelope().is_some());
        true
    }

    /// All of them or none. The peer copies one out while the next goes in. A message to this
    /// endpoint itself has nobody to overlap with, and is copied only once.
    #[inline(never)]
    fn write_segments(&mut self, send: &Send, env: &mut Env<impl Io>) -> bool {
        let (envelope, len, id) = (send.envelope, send.buffer.len(), self.session.id);
        if len > MAX_SEGMENTED
            || self.session.outbox(Lane::Data).unacked() > 0
            || self.session.address.incarnation == env.shared.me.incarnation
        {
            return false;
        }
        let first = Frame::FirstSegment {
            envelope,
            len: len as u64,
        };
        let (first, later) = (first.encode(0), Frame::Segment { tag: envelope.tag });
        let pieces = len.div_ceil(SEGMENT);
        let total = first.len() + pieces * later.encode(0).len() + len;
        if !env.io.await_ring_room(id, 1 + pieces, total) {
            return false;
        }
        // The first is empty, so that the peer matches it while the next goes in.
        let mut was_written = env.io.write_ring(id, &first, &[], &Buffer::EMPTY);
        let step = len.div_ceil(pieces);
        for offset in (0..len).step_by(step) {
            let part = send.buffer.slice(offset, step.min(len - offset));
            let part = part.unwrap_or_default();
            was_written &= env.io.write_ring(id, &later.encode(part.len()), &[], &part);
        }
        assert!(was_written, "the ring had room");
        let cost = Frame::Eager(envelope).cost(len);
        self.count_written(Lane::Data, total, cost, env.shared);
        env.shared.stats.shared_memory.messages_sent += 1;
        true
    }

    #[inline(always)]
    fn count_written(&mut self, lane: Lane, len: usize, cost: u64, shared: &mut Shared) {
        self.session.outbox_mut(lane).pass(len);
        self.session.tx_credit.queue(cost);
        self.session.tx_credit.spend(cost);
        shared.stats.shared_memory.bytes_sent += len as u64;
    }

    pub fn ping<I>(&mut self, env: &mut Env<I>) {
        self.owe(Owed::PING, env);
    }

    pub fn ask_for_ack<I>(&mut self, env: &mut Env<I>) {
        self.owe(Owed::QUESTION, env);
    }

    /// It follows the last frame into the ring.
    pub fn say_goodbye<I>(&mut self, env: &mut Env<I>) {
        if self.is_open() && self.session.address.incarnation != env.shared.me.incarnation {
            self.owe(Owed::BYE, env);
        }
    }

    pub fn owes_goodbye(&self) -> bool {
        self.owed.contains(Owed::BYE)
    }

    #[inline]
    pub fn on_record<'a, I>(
        &mut self,
        record: &'a [u8],
        env: &mut Env<I>,
    ) -> Result<Inbound<'a>, Malformed> {
        let lane = match record.first() {
            Some(&MAGIC) | None => return self.on_packet(record, env),
            Some(&first) if Frame::is_control(first) => Lane::Control,
            Some(_) => Lane::Data,
        };
        self.session.inboxes[lane as usize].advance(record.len());
        env.shared.stats.shared_memory.bytes_received += record.len() as u64;
        Ok(Inbound::Frames(lane, record))
    }

    pub fn flush(&mut self, env: &mut Env<impl Io>) -> Flush {
        if !self.is_open() {
            return Flush::Done;
        }
        let mut written = self.write_packets(env);
        let mut pulled = Flush::Done;
        // Until the peer answers by ring, it may yet come by rail.
        if self.session.greeting.is_some() {
            written = written.and_then(|()| {
                Lane::BOTH
                    .into_iter()
                    .try_for_each(|lane| self.write_lane(lane, env))
            });
            pulled = self.pull(env);
            written = written.and_then(|()| self.write_packets(env));
        }
        written.map_or(Flush::Again, |()| pulled)
    }

    pub fn ask_for_release<I>(&mut self, env: &mut Env<I>) {
        self.owe(Owed::RELEASE, env);
    }

    /// A request that has not left must not follow frames that were queued after it.
    pub fn withdraw_release(&mut self) {
        self.owed -= Owed::RELEASE;
    }

    /// False when the ring is full.
    pub fn confirm_release(&mut self, env: &mut Env<impl Io>) -> bool {
        self.session
            .write_header(Stub::bare(Kind::Released), Carrier::default(), env);
        env.io
            .write_ring(self.session.id, &env.shared.head, &[], &Buffer::default())
    }

    /// For a peer that has left a question open. Returns when to look again.
    pub fn watch_silence(&self, shared: &mut Shared) -> Nanos {
        let Some(since) = self.session.liveness.unreached_since() else {
            return NEVER;
        };
        if shared.now >= since + GONE_CHECK {
            self.check_presence(shared);
        }
        shared.now + GONE_CHECK
    }

    pub fn check_presence(&self, shared: &mut Shared) {
        shared.actions.push_back(Action::CheckRing(self.session.id));
    }

    pub fn describe(&self, cause: Cause, now: Nanos) -> String {
        let silence = self
            .session
            .liveness
            .unreached_since()
            .map_or(0, |since| now - since);
        match cause {
            Cause::TimedOut => format!("shm silent for {} ms", silence / MILLIS),
            Cause::Refused => "shm connection refused".into(),
            _ => "shm up".into(),
        }
    }

    fn owe<I>(&mut self, packet: Owed, env: &mut Env<I>) {
        self.owed |= packet;
        env.shared.ready.push(self.session.id.peer);
    }

    fn on_packet<'a, I>(
        &mut self,
        record: &'a [u8],
        env: &mut Env<I>,
    ) -> Result<Inbound<'a>, Malformed> {
        let packet = Packet::decode(record)?;
        self.session.take_acks(packet.header.acks(), env.shared);
        self.session.take_header(packet.kind, packet.header, env);
        match packet.kind {
            Kind::Ping => self.owe(Owed::PONG, env),
            Kind::Ack if packet.header.flags.contains(Flags::ACK_NOW) => {
                self.session.acks.due = 0;
                env.shared.ready.push(self.session.id.peer);
            }
            Kind::Ack | Kind::Pong => {}
            Kind::Bye => return Ok(Inbound::Goodbye),
            Kind::Release => return Ok(Inbound::Release(packet.header)),
            Kind::Released => return Ok(Inbound::Released),
            Kind::Data | Kind::Control => return Err(Malformed::Invalid("frames in a packet")),
        }
        Ok(Inbound::Nothing)
    }

    /// The next packet to write, and the debt that it pays.
    fn next_packet(&self) -> Option<(Stub, Owed)> {
        let is_drained = self
            .session
            .outboxes
            .iter()
            .all(|outbox| outbox.unsent() == 0);
        let question = Stub {
            flags: Flags::ACK_NOW,
            ..Stub::bare(Kind::Ack)
        };
        match self.owed {
            owed if owed.contains(Owed::PING) => Some((Stub::bare(Kind::Ping), Owed::PING)),
            owed if owed.contains(Owed::PONG) => Some((Stub::bare(Kind::Pong), Owed::PONG)),
            owed if owed.contains(Owed::QUESTION) => Some((question, Owed::QUESTION)),
            owed if owed.contains(Owed::RELEASE) => {
                Some((Stub::bare(Kind::Release), Owed::RELEASE))
            }
            owed if owed.contains(Owed::BYE) && is_drained => {
                Some((Stub::bare(Kind::Bye), Owed::BYE))
            }
            _ => (self.session.acks.due != NEVER).then_some((Stub::bare(Kind::Ack), Owed::empty())),
        }
    }

    fn write_packets(&mut self, env: &mut Env<impl Io>) -> Result<(), Full> {
        while let Some((stub, paid)) = self.next_packet() {
            let hello = match self.has_said_hello {
                true => Vec::new(),
                false => self.session.hello(env.shared),
            };
            let stub = Stub {
                body_len: hello.len(),
                ..stub
            };
            self.session.write_header(stub, Carrier::default(), env);
            if !env.io.write_ring(
                self.session.id,
                &env.shared.head,
                &hello,
                &Buffer::default(),
            ) {
                return Err(Full);
            }
            self.session.acks = Acks::default();
            self.has_said_hello = true;
            self.owed -= paid;
        }
        Ok(())
    }

    fn write_lane(&mut self, lane: Lane, env: &mut Env<impl Io>) -> Result<(), Full> {
        let session = &mut self.session;
        let outbox = &mut session.outboxes[lane as usize];
        while outbox.unsent() > 0 {
            let cut = outbox.cut(SHM_EAGER, session.tx_credit.available(), None);
            if cut.len == 0 {
                break;
            }
            let frames = &outbox.frames_at(outbox.sent())[..cut.len];
            if !env
                .io
                .write_ring(session.id, frames, &[], &Buffer::default())
            {
                return Err(Full);
            }
            outbox.hand_over(cut.len, &mut env.shared.pool);
            session.tx_credit.spend(cut.cost);
            if !session.awaiting.is_empty() {
                self.owed |= Owed::QUESTION;
            }
            let stats = &mut env.shared.stats.shared_memory;
            stats.bytes_sent += cut.len as u64;
            stats.messages_sent += cut.messages;
        }
        Ok(())
    }

    /// Copies a bounded amount out of the peer's memory, or asks for it.
    fn pull(&mut self, env: &mut Env<impl Io>) -> Flush {
        let mut budget = PULLED_BETWEEN_POLLS;
        while budget > 0 && self.session.fetches.has_room() {
            if self
                .session
                .wanted
                .front()
                .is_some_and(Range::involves_device)
            {
                match self.pull_with_device(env) {
                    Ok(copied) => budget = budget.saturating_sub(copied),
                    Err(flush) => return flush,
                }
                continue;
            }
            let Some(range) = self.session.wanted.take(MAX_CHUNK) else {
                return Flush::Done;
            };
            budget = budget.saturating_sub(range.to.len);
            let lent = |range: &Range| Lent {
                op: env.transfers.source_of(range),
                offset: range.offset,
                address: range.from,
            };
            let next = (self.session.wanted.front()).filter(|next| !next.involves_device());
            let next = next.map(|next| (lent(next), next.to.len.min(MAX_CHUNK)));
            if env.io.pull(self.session.id, lent(&range), range.to, next) == Pull::Copied {
                env.shared.stats.shared_memory.bytes_received += range.to.len as u64;
                self.fill(range, env);
            } else {
                self.fetch(range, env);
            }
        }
        Flush::again_if(budget == 0 && self.session.wanted.bytes() > 0)
    }

    pub(super) fn fetch(&mut self, range: Range, env: &mut Env<impl Io>) {
        let fetch = self.session.fetches.ask(range, env.transfers);
        self.put(Lane::Control, fetch, &[], &Buffer::EMPTY, env);
    }

    fn fill(&mut self, range: Range, env: &mut Env<impl Io>) {
        if let Some(Fin(fin)) = env.transfers.fill(range, &mut env.shared.completions) {
            self.put(Lane::Control, fin, &[], &Buffer::default(), env);
        }
    }
}
