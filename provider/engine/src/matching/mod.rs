//! Tag matching. A message takes the oldest posted receive that it fits, and a receive the oldest
//! unexpected message, at a cost that does not grow with the number that wait.
//!
//! No posted receive ever matches an unexpected message. Nothing is hashed while the oldest entry
//! is the one that fits.

mod chains;
mod interest;
mod message;
mod multi_receive;
mod pattern;
mod posted;
mod receive;
#[cfg(test)]
mod tests;
mod unexpected;

use rustc_hash::FxHashMap;

use self::chains::Slot;
pub use self::interest::Interest;
pub use self::message::{Message, ORPHANED, UnexpectedMessage};
use self::multi_receive::MultiReceives;
pub use self::pattern::MatchPattern;
use self::posted::Posted;
use self::receive::PostedReceive;
use self::unexpected::{Arrived, Unexpected};
use crate::buffer::{Buffer, Extent};
use crate::completion::{Completion, Completions, Context, Fault, Operation};
use crate::ids::{MultiReceiveId, Nanos, PeerId};
use crate::pool::Pool;
use crate::request::Receive;
use crate::wire::frame::Envelope;

/// Where a matched message goes.
pub struct Destination {
    pub buffer: Buffer,
    pub context: Context,
    pub multi_receive: Option<MultiReceiveId>,
}

impl Destination {
    /// Of the receive that takes the message here.
    #[inline(always)]
    pub fn completion(&self, message: &Message) -> Completion {
        let mut completion = message.completion(self.context, Operation::Receive);
        completion.address = self.buffer.address();
        completion.multi_receive = self.multi_receive;
        if message.len > self.buffer.len() {
            completion.fault = Some(Fault::Truncated {
                overflow: message.len - self.buffer.len(),
            });
            completion.len = self.buffer.len();
        }
        completion
    }
}

#[derive(Default)]
struct Queues {
    posted: Posted<PostedReceive>,
    unexpected: Unexpected<UnexpectedMessage>,
}

#[derive(Default)]
pub struct Matcher {
    /// Untagged, and tagged.
    queues: [Queues; 2],
    /// By the context that has claimed them.
    claimed: FxHashMap<u64, UnexpectedMessage>,
    multi_receives: MultiReceives,
    interest: Interest,
    /// The cost of the unexpected and the claimed messages, now and at its highest.
    unexpected_bytes: u64,
    peak_unexpected_bytes: u64,
}

impl Matcher {
    #[inline]
    pub fn interest(&self) -> &Interest {
        &self.interest
    }

    pub fn peak_unexpected_bytes(&self) -> u64 {
        self.peak_unexpected_bytes
    }

    /// For a receive that no unexpected message fits.
    #[inline]
    pub fn post(&mut self, receive: &Receive, now: Nanos) {
        let posted = PostedReceive::new(receive.buffer, receive.context, now);
        self.push(receive.tagged, receive.pattern, posted);
    }

    /// Takes the posted receive, or the part of a multi-receive buffer, that a message goes to.
    #[inline]
    pub fn take_posted(
        &mut self,
        message: &Message,
        completions: &mut Completions,
    ) -> Option<Destination> {
        let Envelope { tagged, tag, .. } = message.envelope;
        loop {
            let posted = &mut self.queues[usize::from(tagged)].posted;
            let slot = posted.find(message.peer, tag)?;
            let Some(id) = posted.get_mut(slot).multi_receive() else {
                let (_, receive) = self.unpost(tagged, slot);
                return Some(Destination {
                    buffer: receive.buffer(),
                    context: receive.context(),
                    multi_receive: None,
                });
            };
            let destination = self.carve(id, message.len, completions);
            if self.multi_receives.is_spent(id) {
                self.unpost(tagged, slot);
            }
            if destination.is_some() {
                return destination;
            }
        }
    }

    /// Takes the oldest posted receive, if it is one extent that the message matches and fits.
    #[inline(always)]
    pub fn take_oldest(&mut self, message: &Message) -> Option<(Extent, Context)> {
        let Envelope { tagged, tag, .. } = message.envelope;
        let (slot, pattern, receive) = self.queues[usize::from(tagged)].posted.oldest()?;
        let (extent, context) = receive.as_single()?;
        if !pattern.takes(message.peer, tag) || message.len > extent.len {
            return None;
        }
        self.interest.remove(pattern, true);
        self.queues[usize::from(tagged)].posted.remove(slot);
        Some((extent, context))
    }

    /// For a message that no posted receive takes.
    #[inline]
    pub fn hold(&mut self, message: &Message, payload: &[u8], pool: &mut Pool) {
        self.keep(message, UnexpectedMessage::new(message, payload, pool));
    }

    /// The same for an eager message that is in one of the pool's vectors already.
    pub fn hold_copy(&mut self, message: &Message, payload: Vec<u8>) {
        self.keep(message, UnexpectedMessage::of_copy(message, payload));
    }

    #[inline]
    fn keep(&mut self, message: &Message, held: UnexpectedMessage) {
        self.unexpected_bytes += held.cost();
        self.interest.add_message(message.peer);
        self.peak_unexpected_bytes = self.peak_unexpected_bytes.max(self.unexpected_bytes);
        self.queues[usize::from(message.envelope.tagged)]
            .unexpected
            .push(held);
    }

    pub fn find_unexpected(&mut self, tagged: bool, pattern: &MatchPattern) -> Option<Message> {
        let unexpected = &mut self.queues[usize::from(tagged)].unexpected;
        unexpected
            .find(pattern)
            .map(|slot| unexpected.get(slot).message())
    }

    /// The message must come back to [`Self::recycle`] or [`Self::claim`].
    #[inline]
    pub fn take_unexpected(
        &mut self,
        tagged: bool,
        pattern: &MatchPattern,
    ) -> Option<UnexpectedMessage> {
        let unexpected = &mut self.queues[usize::from(tagged)].unexpected;
        unexpected.find(pattern).map(|slot| unexpected.remove(slot))
    }

    #[inline]
    pub fn recycle(&mut self, message: UnexpectedMessage, pool: &mut Pool) {
        self.unexpected_bytes -= message.cost();
        self.interest.remove_message(message.marks().0);
        message.recycle(pool);
    }

    /// Returns an earlier message under that context, which nothing can ask for any more.
    pub fn claim(&mut self, token: u64, message: UnexpectedMessage) -> Option<UnexpectedMessage> {
        self.claimed.insert(token, message)
    }

    pub fn take_claimed(&mut self, token: u64) -> Option<UnexpectedMessage> {
        self.claimed.remove(&token)
    }

    /// The session in which a peer's unexpected RTS frames came is over, and so are their operations.
    pub fn orphan_rts(&mut self, peer: PeerId) {
        if self.interest.unexpected_messages(peer) > 0 {
            let unexpected = self
                .queues
                .iter_mut()
                .flat_map(|queues| queues.unexpected.values_mut());
            let messages = unexpected.chain(self.claimed.values_mut());
            messages
                .filter(|message| message.marks().0 == peer)
                .for_each(UnexpectedMessage::orphan);
        }
    }

    /// A peek has found nothing.
    pub fn note_miss(&mut self, pattern: &MatchPattern, now: Nanos) {
        self.interest.note_peek(pattern, now);
    }

    /// [`Self::fill_multi_receive`] must follow, until that returns `None`.
    pub fn open_multi_receive(&mut self, receive: &Receive, least: usize) -> MultiReceiveId {
        let room = receive
            .buffer
            .extents()
            .first()
            .copied()
            .unwrap_or_default();
        self.interest.has_multi_receive = true;
        self.multi_receives.open(room, least, receive.context)
    }

    /// The next unexpected message for a new buffer. With none left, the rest of it is posted.
    pub fn fill_multi_receive(
        &mut self,
        id: MultiReceiveId,
        receive: &Receive,
        completions: &mut Completions,
    ) -> Option<(UnexpectedMessage, Destination)> {
        if self.multi_receives.is_spent(id) {
            return None;
        }
        let Some(message) = self.find_unexpected(false, &receive.pattern) else {
            self.push(
                false,
                receive.pattern,
                PostedReceive::many(receive.context, id),
            );
            return None;
        };
        let destination = self.carve(id, message.len, completions)?;
        Some((self.take_unexpected(false, &receive.pattern)?, destination))
    }

    /// The first completion is being handed out. It is marked if it is a multi-receive buffer's last.
    pub fn hand_out(&mut self, completions: &mut Completions) {
        if let Some(id) = completions[0].multi_receive.take() {
            self.multi_receives.hand_out(id, completions);
            self.interest.has_multi_receive = !self.multi_receives.is_empty();
        }
    }

    /// Cancels one posted receive. False when none has that context.
    pub fn cancel(&mut self, token: u64, completions: &mut Completions) -> bool {
        let found = [true, false].into_iter().find_map(|tagged| {
            let mut posted = self.queues[usize::from(tagged)].posted.iter();
            let (slot, ..) = posted.find(|(_, _, receive)| receive.context().token == token)?;
            Some((tagged, slot))
        });
        found
            .map(|(tagged, slot)| self.withdraw(tagged, slot, Fault::Cancelled, completions))
            .is_some()
    }

    /// Ends the receives that name a peer. `fault` is asked with the tag of each.
    pub fn fail_receives(
        &mut self,
        peer: PeerId,
        mut fault: impl FnMut(u64) -> Fault,
    ) -> Completions {
        let mut completions = Completions::new();
        for tagged in [true, false] {
            if self.interest.directed_receives(peer) == 0 {
                break;
            }
            let posted = self.queues[usize::from(tagged)].posted.iter();
            let directed = posted.filter(|(_, pattern, _)| pattern.source == Some(peer));
            for (slot, tag) in
                Vec::from_iter(directed.map(|(slot, pattern, _)| (slot, pattern.tag)))
            {
                self.withdraw(tagged, slot, fault(tag), &mut completions);
            }
        }
        debug_assert_eq!(self.interest.directed_receives(peer), 0);
        completions
    }

    /// Drops all posted receives without a word: their buffers are the application's again.
    pub fn close(&mut self) {
        self.queues
            .iter_mut()
            .for_each(|queues| queues.posted = Posted::default());
        self.interest.forget_receives();
    }

    /// The `most` oldest receives of each queue, with their ages.
    pub fn pending(&self, most: usize, now: Nanos) -> impl Iterator<Item = (MatchPattern, Nanos)> {
        let posted = self
            .queues
            .iter()
            .flat_map(move |it| it.posted.iter().take(most));
        posted.filter_map(move |(_, pattern, receive)| Some((*pattern, receive.age(now)?)))
    }

    /// The receives that have waited for `patience`, with their ages. Each is returned once.
    pub fn take_stalled(&mut self, patience: Nanos, now: Nanos) -> Vec<(MatchPattern, Nanos)> {
        let mut stalled = Vec::new();
        for Queues { posted, .. } in &mut self.queues {
            let late = posted.iter().filter_map(|(slot, pattern, receive)| {
                let age = receive.age(now).filter(|&age| age >= patience)?;
                (!receive.was_reported()).then_some((slot, *pattern, age))
            });
            for (slot, pattern, age) in Vec::from_iter(late) {
                posted.get_mut(slot).mark_reported();
                stalled.push((pattern, age));
            }
        }
        stalled
    }

    #[inline]
    fn push(&mut self, tagged: bool, pattern: MatchPattern, receive: PostedReceive) {
        self.interest
            .add(&pattern, receive.multi_receive().is_none());
        self.queues[usize::from(tagged)]
            .posted
            .push(pattern, receive);
    }

    #[inline(always)]
    fn unpost(&mut self, tagged: bool, slot: Slot) -> (MatchPattern, PostedReceive) {
        let (pattern, receive) = self.queues[usize::from(tagged)].posted.remove(slot);
        self.interest
            .remove(&pattern, receive.multi_receive().is_none());
        (pattern, receive)
    }

    fn carve(
        &mut self,
        id: MultiReceiveId,
        len: usize,
        completions: &mut Completions,
    ) -> Option<Destination> {
        let room = self.multi_receives.carve(id, len, completions);
        self.interest.has_multi_receive = !self.multi_receives.is_empty();
        room.map(|(buffer, context)| Destination {
            buffer,
            context,
            multi_receive: Some(id),
        })
    }

    /// Ends a posted receive without a message.
    fn withdraw(&mut self, tagged: bool, slot: Slot, fault: Fault, completions: &mut Completions) {
        let (pattern, receive) = self.unpost(tagged, slot);
        let envelope = Envelope {
            tagged,
            tag: pattern.tag,
            data: None,
        };
        let completion =
            Completion::new(receive.context(), Operation::Receive, envelope).failed(fault);
        match receive.multi_receive() {
            Some(id) => {
                self.multi_receives.retire(id, completion, completions);
                self.interest.has_multi_receive = !self.multi_receives.is_empty();
            }
            None => completions.push_back(completion),
        }
    }
}
