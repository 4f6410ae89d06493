//! An eager message whose segments are coming in. Its lane brings them in order, and one after another.

use crate::buffer::Buffer;
use crate::completion::Completion;
use crate::matching::Message;

pub struct Assembly {
    pub message: Message,
    pub arrived: usize,
    pub room: Room,
}

pub enum Room {
    /// The buffer of the receive that has taken the message.
    Posted(Buffer, Completion),
    /// No receive has fitted so far.
    Kept(Vec<u8>),
}

impl Assembly {
    pub fn into_receive(self) -> Option<Completion> {
        match self.room {
            Room::Posted(_, completion) => Some(completion),
            Room::Kept(_) => None,
        }
    }
}
