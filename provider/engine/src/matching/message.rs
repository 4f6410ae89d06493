//! A message that has arrived, and its form while it is unexpected. With a short payload that fits
//! one node of its queue.

use arrayvec::ArrayVec;

use super::unexpected::Arrived;
use crate::completion::{Completion, Context, Operation};
use crate::ids::PeerId;
use crate::limits::HEADER_COST;
use crate::pool::Pool;
use crate::wire::frame::{Envelope, decode_extents};

/// In place of the operation of an RTS whose session is over. No operation has this name.
pub const ORPHANED: u64 = 0;

#[derive(Clone, Copy)]
pub struct Message {
    pub peer: PeerId,
    pub envelope: Envelope,
    pub len: usize,
    /// The sender's operation, if only its RTS has come. The payload then lists its extents.
    pub rts: Option<u64>,
}

impl Message {
    #[inline]
    pub fn completion(&self, context: Context, operation: Operation) -> Completion {
        Completion {
            peer: Some(self.peer),
            len: self.len,
            ..Completion::new(context, operation, self.envelope)
        }
    }
}

pub struct UnexpectedMessage {
    peer: PeerId,
    tag: u64,
    data: u64,
    has_data: bool,
    tagged: bool,
    body: Body,
}

enum Body {
    Short(ArrayVec<u8, 20>),
    Long(Vec<u8>),
    Rts { op: u64, extents: Vec<u8> },
}

impl UnexpectedMessage {
    #[inline]
    pub fn new(message: &Message, payload: &[u8], pool: &mut Pool) -> Self {
        let body = match message.rts {
            Some(op) => Body::Rts {
                op,
                extents: pool.copy(payload),
            },
            None => payload
                .try_into()
                .map_or_else(|_| Body::Long(pool.copy(payload)), Body::Short),
        };
        Self::with_body(message, body)
    }

    pub fn of_copy(message: &Message, payload: Vec<u8>) -> Self {
        Self::with_body(message, Body::Long(payload))
    }

    #[inline]
    fn with_body(message: &Message, body: Body) -> Self {
        let Envelope { tagged, tag, data } = message.envelope;
        Self {
            peer: message.peer,
            tag,
            data: data.unwrap_or(0),
            has_data: data.is_some(),
            tagged,
            body,
        }
    }

    #[inline]
    pub fn message(&self) -> Message {
        let (len, rts) = match &self.body {
            Body::Rts { op, extents } => {
                (decode_extents(extents).unwrap_or_default().len(), Some(*op))
            }
            _ => (self.payload().len(), None),
        };
        let envelope = Envelope {
            tagged: self.tagged,
            tag: self.tag,
            data: self.has_data.then_some(self.data),
        };
        Message {
            peer: self.peer,
            envelope,
            len,
            rts,
        }
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        match &self.body {
            Body::Short(bytes) => bytes,
            Body::Long(bytes) | Body::Rts { extents: bytes, .. } => bytes,
        }
    }

    pub fn orphan(&mut self) {
        if let Body::Rts { op, .. } = &mut self.body {
            *op = ORPHANED;
        }
    }

    /// The credit that it took.
    #[inline]
    pub fn cost(&self) -> u64 {
        HEADER_COST + self.payload().len() as u64
    }

    #[inline]
    pub fn recycle(self, pool: &mut Pool) {
        if let Body::Long(bytes) | Body::Rts { extents: bytes, .. } = self.body {
            pool.give(bytes);
        }
    }
}

impl Arrived for UnexpectedMessage {
    #[inline]
    fn marks(&self) -> (PeerId, u64) {
        (self.peer, self.tag)
    }
}
