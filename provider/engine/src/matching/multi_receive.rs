//! Buffers that take many untagged messages, one after another.
//!
//! A buffer goes back with the last completion that touches it, never before.

use slotmap::SlotMap;

use crate::buffer::{Buffer, Extent};
use crate::completion::{Completion, Completions, Context, Operation};
use crate::ids::MultiReceiveId;
use crate::wire::frame::Envelope;

struct MultiReceive {
    context: Context,
    rest: Extent,
    /// It is spent once less than this is left.
    least: usize,
    is_used: bool,
    is_spent: bool,
    /// Messages in it whose completions have not been handed out.
    messages: usize,
    /// The entry that gives it back, if no message's does.
    release: Option<Completion>,
}

#[derive(Default)]
pub struct MultiReceives(SlotMap<MultiReceiveId, MultiReceive>);

impl MultiReceives {
    pub fn open(&mut self, room: Extent, least: usize, context: Context) -> MultiReceiveId {
        self.0.insert(MultiReceive {
            context,
            rest: room,
            least: least.max(1),
            is_used: false,
            is_spent: false,
            messages: 0,
            release: None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_spent(&self, id: MultiReceiveId) -> bool {
        self.0.get(id).is_none_or(|buffer| buffer.is_spent)
    }

    /// Room for a message. One that does not fit retires the buffer and goes on to the next,
    /// unless the buffer is empty: then it is truncated.
    pub fn carve(
        &mut self,
        id: MultiReceiveId,
        len: usize,
        completions: &mut Completions,
    ) -> Option<(Buffer, Context)> {
        let buffer = &mut self.0[id];
        debug_assert!(!buffer.is_spent);
        if len > buffer.rest.len && buffer.is_used {
            let release = Completion::new(buffer.context, Operation::Release, Envelope::default());
            self.retire(id, release, completions);
            return None;
        }
        let room = buffer.rest.take(len);
        buffer.is_used = true;
        buffer.is_spent = buffer.rest.len < buffer.least;
        buffer.messages += 1;
        Some((Buffer::single(room.address, room.len), buffer.context))
    }

    pub fn retire(
        &mut self,
        id: MultiReceiveId,
        mut release: Completion,
        completions: &mut Completions,
    ) {
        let buffer = &mut self.0[id];
        release.releases = true;
        if buffer.messages == 0 {
            self.0.remove(id);
            completions.push_back(release);
        } else {
            buffer.is_spent = true;
            buffer.release = Some(release);
        }
    }

    /// The first of the completions, that of a message in the buffer, is being handed out.
    pub fn hand_out(&mut self, id: MultiReceiveId, completions: &mut Completions) {
        let buffer = &mut self.0[id];
        buffer.messages -= 1;
        if buffer.is_spent && buffer.messages == 0 {
            match self.0.remove(id).and_then(|buffer| buffer.release) {
                Some(release) => completions.insert(1, release),
                None => completions[0].releases = true,
            }
        }
    }
}
