//! How far a message has come that arrives in fragments.

use crate::completion::Violation;
use crate::matching::Message;
use crate::transfer::RangeQueue;

#[derive(Default)]
pub struct Assembly {
    /// `None` between two messages.
    pub message: Option<Message>,
    missing: usize,
    pub is_matched: bool,
    /// What has come before a match.
    pub copy: Option<Vec<u8>>,
    /// What is left of the receive after one.
    pub ranges: RangeQueue,
}

impl Assembly {
    pub fn begin(&mut self, message: Message) {
        debug_assert!(self.copy.is_none() && self.ranges.bytes() == 0);
        self.message = Some(message);
        self.missing = message.len;
        self.is_matched = false;
    }

    /// Counts in a fragment of `len` bytes. Returns its message, and whether it is the last.
    pub fn advance(&mut self, len: usize) -> Result<(Message, bool), Violation> {
        let (message, missing) = (self.message)
            .zip(self.missing.checked_sub(len))
            .ok_or("a fragment outside its message")?;
        self.missing = missing;
        self.message.take_if(|_| missing == 0);
        Ok((message, missing == 0))
    }
}
