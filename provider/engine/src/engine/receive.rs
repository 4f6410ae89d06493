//! Receives, probes and cancellation: where messages meet what the application has posted.
//!
//! A receive is in one place at a time: posted, a sink, or completed. So it completes once.

use rustc_hash::FxHashMap;

use super::Engine;
use super::kept::Kept;
use super::waiting::Waiting;
use crate::buffer::Buffer;
use crate::completion::{Completion, Context, Fault, Operation, Refusal};
use crate::host::Host;
use crate::ids::{Nanos, PeerId, SharedBufferId};
use crate::limits::HEADER_COST;
use crate::matching::{Posted, Selector, Slot, Unexpected};
use crate::notice::Victim;
use crate::wire::frame::{Envelope, decode_extents};

#[derive(Clone, Copy, Debug)]
pub struct Receive<'a> {
    pub tagged: bool,
    pub selector: Selector,
    pub buffer: &'a Buffer,
    pub context: Context,
}

#[derive(Clone, Copy, Debug)]
pub struct Peek {
    pub selector: Selector,
    pub context: Context,
    /// Keeps the message for [`Engine::receive_claimed`].
    pub claims: bool,
    pub discards: bool,
}

#[derive(Clone, Copy)]
pub struct Message {
    pub peer: PeerId,
    pub envelope: Envelope,
    pub len: usize,
    /// The op to pull from. The payload is then its list of extents.
    pub source: Option<u64>,
}

#[derive(Default)]
pub struct Queues {
    pub posted: Posted<Waiting>,
    pub unexpected: Unexpected<Kept>,
}

#[derive(Default)]
pub struct Matcher {
    /// Untagged, and tagged.
    pub queues: [Queues; 2],
    claimed: FxHashMap<u64, Kept>,
    /// Posted receives, and those of them that take any source. Multi-receive buffers stand
    /// for ever, and so say nothing of what the application waits for.
    pub receives: usize,
    pub wild_receives: usize,
    pub last_probe: Option<Nanos>,
    pub last_wild_probe: Option<Nanos>,
    pub last_wild_tag: u64,
    pub last_refusal: Option<Nanos>,
    unexpected_bytes: u64,
}

impl<H: Host> Engine<H> {
    #[inline]
    pub fn receive(&mut self, receive: &Receive) -> Result<(), Refusal> {
        let Receive {
            tagged,
            selector,
            buffer,
            context,
        } = *receive;
        if let Some(slot) = self.matcher.queues[usize::from(tagged)]
            .unexpected
            .find(&selector)
        {
            let kept = self.matcher.queues[usize::from(tagged)]
                .unexpected
                .remove(slot);
            self.deliver_kept(kept, buffer, context, None);
            self.flush_unless_holding();
            return Ok(());
        }
        match selector.source {
            Some(id) => {
                self.check_source(id, Operation::Receive, selector.tag)?;
                self.peers[id].work.receives += 1;
                self.need(id);
            }
            None => {
                self.matcher.wild_receives += 1;
                self.await_any_source(selector.tag);
            }
        }
        self.matcher.receives += 1;
        let waiting = Waiting::new(buffer, context, self.now);
        self.matcher.queues[usize::from(tagged)]
            .posted
            .push(selector, waiting);
        Ok(())
    }

    /// Looks for a tagged message. The completion tells of it, or has [`Fault::NoMessage`].
    pub fn peek(&mut self, peek: &Peek) -> Result<(), Refusal> {
        let unexpected = &mut self.matcher.queues[1].unexpected;
        let Some(slot) = unexpected.find(&peek.selector) else {
            return self.miss(peek);
        };
        let message = unexpected.get(slot).message();
        if peek.discards {
            let kept = unexpected.remove(slot);
            self.discard(kept);
        } else if peek.claims {
            let kept = unexpected.remove(slot);
            // The context was used again, so nothing can ask for the earlier message any more.
            if let Some(orphan) = self.matcher.claimed.insert(peek.context.token, kept) {
                self.discard(orphan);
            }
        }
        self.completions
            .push_back(message.completion(peek.context, Operation::Peek));
        Ok(())
    }

    /// Receives the message that was claimed under that context, or discards it.
    pub fn receive_claimed(
        &mut self,
        context: Context,
        buffer: Option<&Buffer>,
    ) -> Result<(), Refusal> {
        let kept = self
            .matcher
            .claimed
            .remove(&context.token)
            .ok_or(Refusal::NotClaimed)?;
        match buffer {
            Some(buffer) => self.deliver_kept(kept, buffer, context, None),
            None => {
                self.completions
                    .push_back(kept.message().completion(context, Operation::Peek));
                self.discard(kept);
            }
        }
        self.flush_unless_holding();
        Ok(())
    }

    /// Cancels one posted receive. False when none has that context; a matched one goes on.
    pub fn cancel(&mut self, token: u64) -> bool {
        [true, false].into_iter().any(|tagged| {
            let mut posted = self.matcher.queues[usize::from(tagged)].posted.iter();
            let slot = posted
                .find(|(_, _, waiting)| waiting.context().token == token)
                .map(|found| found.0);
            drop(posted);
            slot.map(|slot| self.withdraw(tagged, slot, Fault::Cancelled))
                .is_some()
        })
    }

    #[inline]
    pub(super) fn on_message(&mut self, message: &Message, payload: &[u8]) {
        let tagged = message.envelope.tagged;
        while let Some(slot) = self.matcher.queues[usize::from(tagged)]
            .posted
            .find(message.peer, message.envelope.tag)
        {
            let Some(shared) = self.matcher.queues[usize::from(tagged)]
                .posted
                .get_mut(slot)
                .shared()
            else {
                let (_, waiting) = self.unpost(tagged, slot);
                return self.deliver(message, payload, &waiting.buffer(), waiting.context(), None);
            };
            let room = self.carve(shared, message.len);
            if self.is_spent(shared) {
                self.unpost(tagged, slot);
            }
            if let Some((buffer, context)) = room {
                return self.deliver(message, payload, &buffer, context, Some(shared));
            }
        }
        self.matcher.unexpected_bytes += HEADER_COST + payload.len() as u64;
        self.stats.peak_unexpected_bytes = self
            .stats
            .peak_unexpected_bytes
            .max(self.matcher.unexpected_bytes);
        let kept = Kept::new(message, payload, &mut self.pool);
        self.matcher.queues[usize::from(tagged)]
            .unexpected
            .push(kept);
    }

    #[inline]
    pub(super) fn deliver_kept(
        &mut self,
        kept: Kept,
        buffer: &Buffer,
        context: Context,
        shared: Option<SharedBufferId>,
    ) {
        self.deliver(&kept.message(), kept.payload(), buffer, context, shared);
        self.forget(kept);
    }

    #[inline]
    fn deliver(
        &mut self,
        message: &Message,
        payload: &[u8],
        buffer: &Buffer,
        context: Context,
        shared: Option<SharedBufferId>,
    ) {
        self.consume(message.peer, HEADER_COST + payload.len() as u64);
        self.stats.receives += 1;
        let mut completion = message.completion(context, Operation::Receive);
        completion.address = buffer.address();
        if message.len > buffer.len() {
            completion.fault = Some(Fault::Truncated {
                overflow: message.len - buffer.len(),
            });
            completion.len = buffer.len();
        }
        match message.source {
            Some(source) => {
                let from = decode_extents(payload).unwrap_or_default();
                self.begin_sink(
                    message.peer,
                    source,
                    [&from, buffer],
                    completion,
                    shared,
                    None,
                );
            }
            None => {
                self.host.store(buffer, payload);
                self.complete(completion, shared);
            }
        }
    }

    fn discard(&mut self, kept: Kept) {
        let message = kept.message();
        self.consume(message.peer, HEADER_COST + kept.payload().len() as u64);
        self.forget(kept);
        if let Some(source) = message.source {
            self.say_done(message.peer, source, false, &[]);
        }
    }

    #[inline]
    fn forget(&mut self, kept: Kept) {
        self.matcher.unexpected_bytes -= HEADER_COST + kept.payload().len() as u64;
        kept.recycle(&mut self.pool);
    }

    /// Gives a peer back the credit of something that is no longer kept.
    #[inline]
    pub(super) fn consume(&mut self, id: PeerId, cost: u64) {
        let peer = &mut self.peers[id];
        peer.granting.consume(cost);
        if peer.granting.update_is_due(self.share) && !self.is_congested {
            peer.acks.due = 0;
            self.mark_ready(id);
        }
    }

    #[inline]
    fn flush_unless_holding(&mut self) {
        if !self.ready.is_empty() && !self.run.holds_data {
            self.tick();
            self.flush();
        }
    }

    fn miss(&mut self, peek: &Peek) -> Result<(), Refusal> {
        let Selector { source, tag, .. } = peek.selector;
        match source {
            Some(id) => {
                self.check_source(id, Operation::Peek, tag)?;
                self.peers[id].liveness.probe = Some((
                    Victim {
                        operation: Operation::Peek,
                        tag,
                    },
                    self.now,
                ));
                self.need(id);
            }
            None => {
                self.matcher.last_wild_probe = Some(self.now);
                self.await_any_source(tag);
            }
        }
        self.matcher.last_probe = Some(self.now);
        let envelope = Envelope {
            tagged: true,
            tag,
            data: None,
        };
        self.completions.push_back(
            Completion::new(peek.context, Operation::Peek, envelope).failed(Fault::NoMessage),
        );
        Ok(())
    }

    #[inline]
    pub(super) fn check_source(
        &mut self,
        id: PeerId,
        operation: Operation,
        tag: u64,
    ) -> Result<(), Refusal> {
        match &self.peers[id].failure {
            Some(failure) if failure.ends_receives => Err(Refusal::Peer(
                self.report_failure(id, Victim { operation, tag }),
            )),
            _ => Ok(()),
        }
    }

    #[inline]
    fn unpost(&mut self, tagged: bool, slot: Slot) -> (Selector, Waiting) {
        let (selector, waiting) = self.matcher.queues[usize::from(tagged)].posted.remove(slot);
        let is_plain = usize::from(waiting.shared().is_none());
        self.matcher.receives -= is_plain;
        match selector.source {
            Some(id) => self.peers[id].work.receives -= 1,
            None => self.matcher.wild_receives -= is_plain,
        }
        (selector, waiting)
    }

    /// Ends a posted receive without a message.
    pub(super) fn withdraw(&mut self, tagged: bool, slot: Slot, fault: Fault) {
        let (selector, waiting) = self.unpost(tagged, slot);
        let envelope = Envelope {
            tagged,
            tag: selector.tag,
            data: None,
        };
        let completion =
            Completion::new(waiting.context(), Operation::Receive, envelope).failed(fault);
        match waiting.shared() {
            Some(shared) => self.retire(shared, completion),
            None => self.completions.push_back(completion),
        }
    }
}

impl Message {
    #[inline]
    fn completion(&self, context: Context, operation: Operation) -> Completion {
        Completion {
            peer: Some(self.peer),
            len: self.len,
            ..Completion::new(context, operation, self.envelope)
        }
    }
}
