//! Sends: whole or by rendezvous, now or packed with the next ones.
//!
//! A lone message leaves within its call. Only once a burst is evident are messages held, until
//! a packet is full or the engine is next flushed.

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::{Completion, Context, Operation, Refusal};
use crate::host::Host;
use crate::ids::{MICROS, MILLIS, Nanos, PeerId};
use crate::lane::Lane;
use crate::limits::{HEADER_COST, INJECT_SIZE, LOCAL_EAGER, MAX_EAGER, WINDOW};
use crate::notice::Victim;
use crate::peer::Link;
use crate::wire::frame::{Envelope, Frame, encode_extents};

/// Sends that follow each other more closely than this belong to one run.
const RUN_GAP: Nanos = 10 * MICROS;
/// Sends of a run that leave one by one, and the length from which a run counts as long.
const LONE_SENDS: u32 = 2;
pub const LONG_RUN: u32 = 8;
/// What may queue behind a full ring.
const LOCAL_BACKLOG: usize = 256 << 10;

/// When a send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Its buffer may be used again.
    Copied,
    /// The peer has it.
    Delivered,
    /// A receive has taken it.
    Matched,
}

#[derive(Clone, Copy, Debug)]
pub struct Send<'a> {
    pub peer: PeerId,
    pub buffer: &'a Buffer,
    pub envelope: Envelope,
    /// `None` for an injected message of which nobody wants to hear.
    pub context: Option<Context>,
    pub level: Level,
    /// The buffer goes back with the call. It holds at most [`INJECT_SIZE`] bytes.
    pub is_injected: bool,
    /// The application says that another send follows.
    pub has_more: bool,
}

/// Sends with no pause and no progress call between them.
#[derive(Default)]
pub struct Run {
    number: u64,
    pub last_send: Nanos,
    pub holds_data: bool,
}

impl<H: Host> Engine<H> {
    #[inline]
    pub fn send(&mut self, send: &Send) -> Result<(), Refusal> {
        let (id, len) = (send.peer, send.buffer.len());
        let victim = Victim {
            operation: Operation::Send,
            tag: send.envelope.tag,
        };
        // A message to a peer that has never answered is not reported as sent.
        let is_met = self.peers[id].is_connected();
        self.admit(id, victim, !send.is_injected)?;
        let eager_limit = self.eager_limit(id);
        let spending = &mut self.peers[id].spending;
        let has_credit = match len {
            ..=INJECT_SIZE => !spending.is_overdrawn(),
            _ => spending.covers_payload(HEADER_COST + len as u64),
        };
        if send.is_injected && !has_credit && !spending.take_trickle(len + HEADER_COST as usize) {
            return Err(self.refuse(id, victim));
        }
        let completion = |context| Completion {
            len,
            ..Completion::new(context, Operation::Send, send.envelope)
        };
        let mut lone_cost = None;
        if send.is_injected || has_credit && len <= eager_limit && send.level != Level::Matched {
            let peer = &self.peers[id];
            let is_lone = !peer.is_ready && peer.outbox(Lane::Data).unsent() == 0;
            lone_cost = is_lone.then_some(HEADER_COST + len as u64);
            self.put(
                id,
                Lane::Data,
                Frame::Eager(send.envelope),
                &[],
                send.buffer,
            );
            match send.context {
                Some(context) if send.level == Level::Copied && is_met => {
                    self.completions.push_back(completion(context))
                }
                Some(context) => self.await_answer(id, send.level, completion(context)),
                None => {}
            }
        } else {
            self.request(send, completion(send.context.unwrap_or_default()));
        }
        let peer = &mut self.peers[id];
        if !send.envelope.tagged {
            peer.untagged_until = peer.outbox(Lane::Data).end();
        }
        self.stats.sends += 1;
        self.dispatch(id, send.has_more, lone_cost);
        Ok(())
    }

    /// Whether messages wait for a flush that nothing else would prompt.
    #[inline]
    pub fn holds_data(&self) -> bool {
        self.run.holds_data
    }

    /// The application has turned to something else than sending.
    #[inline]
    pub fn end_run(&mut self) {
        self.run.number += 1;
    }

    /// The time as the engine last saw it.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Whether all that was begun towards the peer is over.
    pub fn is_quiet(&self, id: PeerId) -> bool {
        self.peers[id].work.begun == 0 && self.peers[id].awaiting.is_empty()
    }

    fn request(&mut self, send: &Send, completion: Completion) {
        let op = self.begin_op(send.peer, *send.buffer, completion, true, None);
        let extents = encode_extents(send.buffer, self.peers[send.peer].link == Link::Local);
        self.put(
            send.peer,
            Lane::Data,
            Frame::Request {
                envelope: send.envelope,
                op,
            },
            &extents,
            &Buffer::default(),
        );
    }

    /// For a send that needs only to be copied, any answer will do.
    fn await_answer(&mut self, id: PeerId, level: Level, completion: Completion) {
        let peer = &mut self.peers[id];
        let outbox = peer.outbox(Lane::Data);
        let until = if level == Level::Copied {
            outbox.acked()
        } else {
            outbox.end()
        };
        peer.awaiting.push_back((until, completion));
        if peer.link == Link::Local {
            peer.local.owes_question = true;
            self.mark_ready(id);
        }
        self.need(id);
    }

    #[inline]
    pub(super) fn eager_limit(&self, id: PeerId) -> usize {
        if self.peers[id].link == Link::Local {
            LOCAL_EAGER
        } else {
            self.eager_limit
        }
    }

    /// Whether the data lane takes another frame. Before the peer has answered it takes only
    /// those that `can_fail_later`, so that a peer which never does loses nothing in silence.
    #[inline]
    pub(super) fn admit(
        &mut self,
        id: PeerId,
        victim: Victim,
        can_fail_later: bool,
    ) -> Result<(), Refusal> {
        if !self.peers[id].is_connected() {
            self.connect(id, victim, can_fail_later)?;
        }
        let peer = &self.peers[id];
        let backlog = if peer.link == Link::Local {
            LOCAL_BACKLOG
        } else {
            WINDOW
        };
        // A lane that is out of credit does not drain, and must still take requests.
        if peer.outbox(Lane::Data).kept() >= backlog && !peer.spending.is_overdrawn() {
            return Err(self.refuse(id, victim));
        }
        Ok(())
    }

    #[cold]
    fn connect(&mut self, id: PeerId, victim: Victim, can_fail_later: bool) -> Result<(), Refusal> {
        if self.peers[id].failure.is_some() {
            return Err(Refusal::Peer(self.report_failure(id, victim)));
        }
        self.tick();
        self.open_link(id);
        let peer = &self.peers[id];
        if peer.is_connected() || can_fail_later && peer.link != Link::Opening {
            Ok(())
        } else {
            Err(self.refuse(id, victim))
        }
    }

    #[cold]
    pub(super) fn refuse(&mut self, id: PeerId, victim: Victim) -> Refusal {
        self.peers[id].liveness.attempt = Some(victim);
        self.matcher.last_refusal = Some(self.now);
        self.need(id);
        Refusal::Busy
    }

    /// Adds a frame to a lane. Its payload is `bytes` and then the contents of `buffer`.
    #[inline(always)]
    pub(super) fn put(
        &mut self,
        id: PeerId,
        lane: Lane,
        frame: Frame,
        bytes: &[u8],
        buffer: &Buffer,
    ) {
        let payload_len = bytes.len() + buffer.len();
        let (head, cost) = (frame.encode(payload_len), frame.cost(payload_len));
        let (peer, len) = (&mut self.peers[id], head.len() + payload_len);
        peer.spending.queue(cost);
        let goes_straight = peer.link == Link::Local
            && peer.greeting.is_some()
            && peer.outbox(lane).kept() == 0
            && cost <= peer.spending.available();
        if goes_straight && self.host.write_local(id, &head, bytes, buffer) {
            peer.outbox_mut(lane).pass(len);
            peer.spending.spend(cost);
            self.stats.shared_memory.bytes_sent += len as u64;
            self.stats.shared_memory.messages_sent += u64::from(frame.envelope().is_some());
            return;
        }
        let block = peer.outbox_mut(lane).reserve(len, &mut self.pool);
        block.extend_from_slice(&head);
        block.extend_from_slice(bytes);
        self.host.load(buffer, block);
        let pause = if peer.spending.is_overdrawn() {
            MILLIS
        } else {
            self.heartbeat
        };
        self.wake_by(id, self.now + pause);
        self.mark_ready(id);
    }

    pub(super) fn put_control(&mut self, id: PeerId, frame: Frame, bytes: &[u8]) {
        if self.peers[id].failure.is_none() {
            self.put(id, Lane::Control, frame, bytes, &Buffer::default());
        }
    }

    /// Sends what was just put into the data lane, or holds it for company. `lone_cost` is given
    /// for a whole message that nothing else waits with.
    #[inline]
    pub(super) fn dispatch(&mut self, id: PeerId, has_more: bool, lone_cost: Option<u64>) {
        if self.peers[id].link == Link::Local {
            return self.flush();
        }
        // While data is held a flush is near, and ends a run that has paused.
        if !self.run.holds_data && self.tick() > self.run.last_send + RUN_GAP {
            self.end_run();
        }
        let peer = &mut self.peers[id];
        let burst = &mut peer.burst;
        if burst.run != self.run.number {
            (burst.run, burst.is_habit, burst.sends) =
                (self.run.number, burst.sends >= LONG_RUN, 0);
        }
        burst.sends = burst.sends.saturating_add(1);
        let is_burst = has_more || burst.sends > LONE_SENDS - u32::from(burst.is_habit);
        if is_burst && peer.outbox(Lane::Data).unsent() < MAX_EAGER {
            self.run.holds_data = true;
        } else {
            if self.run.holds_data {
                self.tick();
            }
            if !lone_cost.is_some_and(|cost| self.send_lone(id, cost)) {
                self.flush_peer(id);
            }
            self.run.last_send = self.tick();
        }
    }
}
