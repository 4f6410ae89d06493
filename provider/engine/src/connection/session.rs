//! One meeting with a peer, whatever link carries it: the lanes, the credit, and signs of life.
//!
//! Acknowledgements and credit only grow, and every header repeats them. So headers may be lost,
//! doubled or reordered.

use std::collections::VecDeque;

use zerocopy::IntoBytes;

use super::acks::Acks;
use super::assembly::Assembly;
use super::credit::{RxCredit, TxCredit};
use super::fetch::Fetches;
use super::idle::Idleness;
use super::lane::{Inbox, Lane, Outbox};
use super::liveness::{Liveness, Traffic};
use crate::buffer::Buffer;
use crate::completion::Completion;
use crate::ids::{Epoch, NEVER, Nanos, PeerId, Seq, SessionId};
use crate::io::Io;
use crate::shared::{Env, Shared};
use crate::timer::{Backoff, Expiry, Timer, TimerTable};
use crate::transfer::RangeQueue;
use crate::tuning::{CREDIT_REQUEST_PATIENCE, FIRST_CREDIT_REQUEST, PEEK_INTEREST};
use crate::wire::address::Address;
use crate::wire::frame::Frame;
use crate::wire::hello::Hello;
use crate::wire::packet::{self, Flags, Header, Kind, NO_SLOT};
use crate::wire::{MAGIC, VERSION};

/// What the peer's hello said.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub slot: u32,
    pub epoch: Epoch,
    pub rank_on_node: u32,
}

/// The fields of a header that differ from packet to packet.
#[derive(Clone, Copy)]
pub struct Stub {
    pub kind: Kind,
    pub flags: Flags,
    pub seq: u64,
    pub body_len: usize,
}

impl Stub {
    pub fn bare(kind: Kind) -> Self {
        Self {
            kind,
            flags: Flags::empty(),
            seq: 0,
            body_len: 0,
        }
    }
}

/// The fields of a header that only a rail has use for.
#[derive(Clone, Copy, Default)]
pub struct Carrier {
    pub rail: u8,
    pub stamp: u32,
}

pub(super) struct Session {
    pub id: SessionId,
    pub greeting: Option<Greeting>,
    pub outboxes: [Outbox; 2],
    pub inboxes: [Inbox; 2],
    pub tx_credit: TxCredit,
    pub rx_credit: RxCredit,
    pub credit_requests: Backoff,
    /// Where the last untagged message, and the last one-sided request, end in the data lane.
    pub untagged_until: Seq,
    pub one_sided_until: Seq,
    /// Sends that complete when the data lane is acknowledged that far.
    pub awaiting: VecDeque<(Seq, Completion)>,
    pub acks: Acks,
    /// What has yet to be asked of the peer's buffers.
    pub wanted: RangeQueue,
    pub fetches: Fetches,
    pub assembly: Option<Assembly>,
    pub liveness: Liveness,
    pub idleness: Idleness,
    /// Requests to end it, and when the first left.
    pub releases: Backoff,
    pub release_began: Nanos,
    pub timers: TimerTable,
    /// How far the lanes must be acknowledged before this endpoint closes.
    last_words: [Seq; 2],
    pub address: Address,
}

impl Session {
    pub fn new(id: SessionId, address: Address) -> Self {
        Self {
            id,
            greeting: None,
            outboxes: Default::default(),
            inboxes: Default::default(),
            tx_credit: TxCredit::default(),
            rx_credit: RxCredit::default(),
            credit_requests: Backoff::default(),
            untagged_until: Seq::FIRST,
            one_sided_until: Seq::FIRST,
            awaiting: VecDeque::new(),
            acks: Acks::default(),
            wanted: RangeQueue::default(),
            fetches: Fetches::default(),
            assembly: None,
            liveness: Liveness::default(),
            idleness: Idleness::default(),
            releases: Backoff::default(),
            release_began: 0,
            timers: TimerTable::default(),
            last_words: [Seq::FIRST; 2],
            address,
        }
    }

    #[inline]
    pub fn outbox(&self, lane: Lane) -> &Outbox {
        &self.outboxes[lane as usize]
    }

    #[inline]
    pub fn outbox_mut(&mut self, lane: Lane) -> &mut Outbox {
        &mut self.outboxes[lane as usize]
    }

    #[inline]
    pub fn set_timer(&mut self, timer: Timer, time: Nanos, shared: &mut Shared) {
        shared.timers.set(
            self.timers.due(timer),
            Expiry {
                time,
                peer: self.id.peer,
                timer,
            },
        );
    }

    /// Something now needs the peer, so its deadline must be looked after.
    #[inline]
    pub fn need(&mut self, shared: &mut Shared) {
        self.set_timer(
            Timer::Keepalive,
            shared.now + shared.settings.keepalive,
            shared,
        );
    }

    /// Whether anything would hang if the peer never answered again.
    pub fn is_needed<I>(&self, env: &Env<I>) -> bool {
        is_awaited(self.id.peer, self.liveness.last_peek, env)
            || self.outboxes.iter().any(|outbox| outbox.unacked() > 0)
            || !self.awaiting.is_empty()
            || self.assembly.is_some()
            || self.liveness.attempt.is_some()
    }

    /// Whether it could end now, and nobody lose anything by that.
    pub fn is_quiescent<I>(&self, env: &Env<I>) -> bool {
        !self.is_needed(env)
            && env.interest.unexpected_messages(self.id.peer) == 0
            && self.inboxes.iter().all(|inbox| inbox.parked_bytes() == 0)
    }

    /// Whether the header's sender had all that this end has ever queued.
    pub fn is_all_acknowledged_by(&self, header: &Header) -> bool {
        self.outboxes
            .iter()
            .zip(header.acked)
            .all(|(outbox, acked)| outbox.end() == Seq(acked.get()) && outbox.unacked() == 0)
    }

    /// Changes whenever a frame is queued or carried out.
    pub fn activity(&self) -> u64 {
        let sent = self.outboxes.iter().map(Outbox::end);
        sent.chain(self.inboxes.iter().map(Inbox::next))
            .fold(0, |sum, seq| sum.wrapping_add(seq.0))
    }

    #[inline]
    pub fn peer_epoch(&self) -> Epoch {
        self.greeting.map_or(Epoch::NONE, |greeting| greeting.epoch)
    }

    /// The session field of the peer's packets, once it has been greeted.
    #[inline]
    pub fn mark_of_peer(&self, shared: &Shared) -> u64 {
        packet::session(
            (self.address.incarnation, self.peer_epoch()),
            (shared.me.incarnation, self.id.epoch),
        )
    }

    /// Comes first when a timer runs. `late` is how long after its time that is. True when the peer is needed.
    pub fn observe<I>(&mut self, is_dialling: bool, late: Nanos, env: &Env<I>) -> bool {
        if std::mem::take(&mut self.liveness.was_heard) {
            self.liveness.reached(env.shared.now);
        }
        let is_needed = is_dialling || self.is_needed(env);
        self.liveness.observe(is_needed, late, env.shared.now);
        is_needed
    }

    /// For a peer that is needed: whether it is time to ask.
    pub fn wants_sign(&self, shared: &Shared) -> bool {
        self.greeting.is_none()
            || shared.now >= self.liveness.last_reached + shared.settings.keepalive
    }

    /// Adds a frame to a lane. Its payload is `bytes` and then the contents of `buffer`.
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        lane: Lane,
        frame: Frame,
        bytes: &[u8],
        buffer: &Buffer,
        env: &mut Env<impl Io>,
    ) {
        let payload_len = bytes.len() + buffer.len();
        let (head, cost) = (frame.encode(payload_len), frame.cost(payload_len));
        self.keep(lane, &head, cost, bytes, buffer, env);
        if self.tx_credit.is_overdrawn() {
            self.set_timer(
                Timer::CreditRequest,
                env.shared.now + FIRST_CREDIT_REQUEST,
                env.shared,
            );
        }
        env.shared.ready.push(self.id.peer);
    }

    /// As [`Self::enqueue`], for a frame that has credit and needs no flush.
    #[inline(always)]
    pub fn keep(
        &mut self,
        lane: Lane,
        head: &[u8],
        cost: u64,
        bytes: &[u8],
        buffer: &Buffer,
        env: &mut Env<impl Io>,
    ) {
        self.tx_credit.queue(cost);
        let len = head.len() + bytes.len() + buffer.len();
        let block = self.outbox_mut(lane).reserve(len, &mut env.shared.pool);
        block.extend_from_slice(head);
        if !bytes.is_empty() {
            block.extend_from_slice(bytes);
        }
        env.io.load(buffer, block);
        self.need(env.shared);
    }

    #[inline]
    pub fn enqueue_control(&mut self, frame: Frame, bytes: &[u8], env: &mut Env<impl Io>) {
        self.enqueue(Lane::Control, frame, bytes, &Buffer::EMPTY, env);
    }

    pub fn hello(&self, shared: &Shared) -> Vec<u8> {
        Hello {
            address: shared.me.clone(),
            slot: self.id.peer.0,
            epoch: self.id.epoch,
            peer_epoch: self.peer_epoch(),
            rank_on_node: shared.settings.rank_on_node,
            rails: shared
                .network
                .rails
                .iter()
                .map(|rail| rail.entry.clone())
                .collect(),
        }
        .encode()
    }

    /// True when this is the peer's first hello.
    pub fn greet(&mut self, hello: &Hello, now: Nanos) -> bool {
        let is_first = self.greeting.is_none();
        if is_first {
            self.greeting = Some(Greeting {
                slot: hello.slot,
                epoch: hello.epoch,
                rank_on_node: hello.rank_on_node,
            });
            self.liveness.met(now);
            self.address.host.clone_from(&hello.address.host);
        }
        is_first
    }

    /// Leaves a header without reports in the shared room for one.
    #[inline(always)]
    pub fn write_header<I>(&mut self, stub: Stub, carrier: Carrier, env: &mut Env<I>) {
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            kind: stub.kind as u8,
            flags: stub.flags | self.standing_flags(env),
            rail: carrier.rail,
            reports: 0,
            body_len: (stub.body_len as u32).into(),
            slot: self
                .greeting
                .map_or(NO_SLOT, |greeting| greeting.slot)
                .into(),
            stamp: carrier.stamp.into(),
            session: packet::session(
                (env.shared.me.incarnation, self.id.epoch),
                (self.address.incarnation, self.peer_epoch()),
            )
            .into(),
            seq: stub.seq.into(),
            acked: self.inboxes.each_ref().map(|inbox| inbox.next().0.into()),
            credit: self.rx_credit.advertise(&env.shared.credit).into(),
        };
        env.shared.head.clear();
        env.shared.add_to_head(header.as_bytes());
    }

    #[inline]
    pub fn take_acks(&mut self, acked: [Seq; 2], shared: &mut Shared) {
        for lane in Lane::BOTH {
            let before = self.outbox(lane).acked();
            self.outbox_mut(lane)
                .acknowledge(acked[lane as usize], &mut shared.pool);
            if self.outbox(lane).acked() != before {
                self.liveness.feed(Traffic::Sent(lane));
            }
        }
        while self
            .awaiting
            .front()
            .is_some_and(|(end, _)| acked[Lane::Data as usize].past(*end) >= 0)
        {
            shared
                .completions
                .extend(self.awaiting.pop_front().map(|(_, completion)| completion));
        }
    }

    #[inline(always)]
    pub fn take_credit(&mut self, header: &Header) {
        if self.tx_credit.raise(header.credit.get()) {
            self.credit_requests = Backoff::default();
        }
    }

    /// Whether something waits that a header may let go.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.outboxes.iter().any(|outbox| outbox.unsent() > 0) || self.fetches.is_serving()
    }

    /// All but its acknowledgements.
    #[inline]
    pub fn take_header<I>(&mut self, kind: Kind, header: &Header, env: &mut Env<I>) {
        self.take_credit(header);
        if kind == Kind::Pong
            && header.flags.contains(Flags::WAITING)
            && self.tx_credit.is_overdrawn()
        {
            self.tx_credit.refill_trickle();
        }
        if self.has_backlog() {
            env.shared.ready.push(self.id.peer);
        }
        if kind == Kind::Ping
            && header.flags.contains(Flags::BLOCKED)
            && self.may_wait_for_blocked(header.flags, env)
        {
            self.rx_credit.extend();
        }
    }

    /// Gives the peer back the credit of something that is no longer kept.
    #[inline]
    pub fn consume(&mut self, cost: u64, shared: &mut Shared) {
        self.rx_credit.consume(cost);
        if self.rx_credit.update_is_due(&shared.credit) {
            self.acks.due = 0;
            shared.ready.push(self.id.peer);
        }
    }

    /// When to ask for credit next.
    pub fn credit_request_due(&self) -> Nanos {
        match self.tx_credit.is_overdrawn() {
            true => self.credit_requests.next,
            false => NEVER,
        }
    }

    pub fn is_answering(&self, now: Nanos) -> bool {
        self.liveness
            .unreached_since()
            .is_none_or(|since| now < since + CREDIT_REQUEST_PATIENCE)
    }

    /// From now on only the frames count that complete what an application takes for done.
    pub fn fix_last_words(&mut self) {
        let is_promised = |frame: &Frame| {
            matches!(
                frame,
                Frame::Eager(_)
                    | Frame::Write { .. }
                    | Frame::Atomic { .. }
                    | Frame::Fin { .. }
                    | Frame::Spoiled { .. }
            ) || frame.is_segment()
        };
        self.last_words = self
            .outboxes
            .each_ref()
            .map(|outbox| outbox.end_of_last(is_promised));
    }

    pub fn misses_last_words(&self) -> bool {
        let mut lanes = self.outboxes.iter().zip(self.last_words);
        lanes.any(|(outbox, end)| outbox.acked().past(end) < 0)
    }

    #[inline(always)]
    fn standing_flags<I>(&self, env: &Env<I>) -> Flags {
        let mut flags = Flags::empty();
        let is_waiting = env.interest.has_receives()
            || env.transfers.awaits_peers()
            || env.shared.is_recent(env.interest.last_peek())
            || env.shared.is_recent(env.shared.last_refusal);
        flags.set(Flags::WAITING, is_waiting);
        if self.tx_credit.is_overdrawn() {
            let is_stuck = |until: Seq| until.past(self.outbox(Lane::Data).sent()) > 0;
            flags |= Flags::BLOCKED;
            flags.set(Flags::BLOCKED_UNTAGGED, is_stuck(self.untagged_until));
            flags.set(
                Flags::INSISTS,
                is_stuck(self.one_sided_until) || env.shared.is_closing,
            );
        }
        flags
    }

    /// Whether something could depend on what the peer has no credit for.
    fn may_wait_for_blocked<I>(&self, flags: Flags, env: &Env<I>) -> bool {
        let Env {
            interest, shared, ..
        } = env;
        let is_wanted = interest.directed_receives(self.id.peer) > 0
            || interest.has_wildcard_receives()
            || shared.is_recent(interest.last_wildcard_peek())
            || shared.is_recent(self.liveness.last_peek)
            || flags.contains(Flags::BLOCKED_UNTAGGED) && interest.has_multi_receive()
            || flags.contains(Flags::INSISTS);
        is_wanted && !shared.credit.is_congested
    }
}

/// Whether a receive, a peek or a transfer waits for the peer.
pub fn is_awaited<I>(peer: PeerId, last_peek: Option<Nanos>, env: &Env<I>) -> bool {
    env.interest.directed_receives(peer) > 0
        || last_peek.is_some_and(|time| env.shared.now < time + PEEK_INTEREST)
        || !env.transfers.work(peer).is_empty()
}
