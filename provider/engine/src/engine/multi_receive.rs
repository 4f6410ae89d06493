//! Buffers that take many untagged messages, one after another.
//!
//! A buffer goes back with the last completion that touches it, never before.

use super::Engine;
use super::receive::Receive;
use super::waiting::Waiting;
use crate::buffer::{Buffer, Extent};
use crate::completion::{Completion, Context, Operation, Refusal};
use crate::host::Host;
use crate::ids::SharedBufferId;
use crate::wire::frame::Envelope;

pub struct SharedBuffer {
    context: Context,
    rest: Extent,
    /// It is spent once less than this is left.
    least: usize,
    is_used: bool,
    is_spent: bool,
    /// Messages that are still being written into it.
    users: usize,
    /// The entry that gives it back, if no message's does.
    farewell: Option<Completion>,
}

impl<H: Host> Engine<H> {
    /// Posts the first extent of the buffer for untagged messages, until less than `least` is left.
    pub fn receive_many(&mut self, receive: &Receive, least: usize) -> Result<(), Refusal> {
        let Receive {
            selector,
            buffer,
            context,
            ..
        } = *receive;
        if let Some(id) = selector
            .source
            .filter(|_| self.matcher.queues[0].unexpected.find(&selector).is_none())
        {
            self.check_source(id, Operation::Receive, 0)?;
        }
        let rest = buffer.extents().first().copied().unwrap_or_default();
        let shared = SharedBuffer {
            context,
            rest,
            least: least.max(1),
            is_used: false,
            is_spent: false,
            users: 0,
            farewell: None,
        };
        let shared = self.shared_buffers.insert(shared);
        while !self.is_spent(shared) {
            let Some(slot) = self.matcher.queues[0].unexpected.find(&selector) else {
                if let Some(id) = selector.source {
                    self.peers[id].work.receives += 1;
                    self.need(id);
                }
                self.matcher.queues[0]
                    .posted
                    .push(selector, Waiting::many(context, shared));
                break;
            };
            let len = self.matcher.queues[0].unexpected.get(slot).message().len;
            if let Some((room, context)) = self.carve(shared, len) {
                let kept = self.matcher.queues[0].unexpected.remove(slot);
                self.deliver_kept(kept, &room, context, Some(shared));
            }
        }
        Ok(())
    }

    pub(super) fn is_spent(&self, id: SharedBufferId) -> bool {
        self.shared_buffers
            .get(id)
            .is_none_or(|shared| shared.is_spent)
    }

    /// Room for a message. One that does not fit retires the buffer and goes on to the next,
    /// unless the buffer is empty: then it is truncated.
    pub(super) fn carve(&mut self, id: SharedBufferId, len: usize) -> Option<(Buffer, Context)> {
        let shared = &mut self.shared_buffers[id];
        if len > shared.rest.len && shared.is_used {
            let farewell = Completion::new(shared.context, Operation::Release, Envelope::default());
            self.retire(id, farewell);
            return None;
        }
        let room = shared.rest.take(len);
        (shared.is_used, shared.is_spent) = (true, shared.rest.len < shared.least);
        shared.users += 1;
        Some((Buffer::single(room.address, room.len), shared.context))
    }

    pub(super) fn retire(&mut self, id: SharedBufferId, farewell: Completion) {
        let shared = &mut self.shared_buffers[id];
        (shared.is_spent, shared.farewell) = (true, Some(farewell));
        shared.users += 1;
        self.leave(id, None);
    }

    #[inline]
    pub(super) fn complete(&mut self, completion: Completion, shared: Option<SharedBufferId>) {
        match shared {
            Some(id) => self.leave(id, Some(completion)),
            None => self.completions.push_back(completion),
        }
    }

    fn leave(&mut self, id: SharedBufferId, completion: Option<Completion>) {
        self.completions.extend(completion);
        let shared = &mut self.shared_buffers[id];
        shared.users -= 1;
        if shared.is_spent && shared.users == 0 {
            self.completions.extend(
                self.shared_buffers
                    .remove(id)
                    .and_then(|shared| shared.farewell),
            );
            self.completions
                .back_mut()
                .into_iter()
                .for_each(|last| last.releases = true);
        }
    }
}
