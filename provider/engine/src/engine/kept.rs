//! A message that waits for its receive. With a short payload it fits one node of its queue.

use arrayvec::ArrayVec;

use super::receive::Message;
use crate::ids::PeerId;
use crate::matching::Arrived;
use crate::pool::Pool;
use crate::wire::frame::{Envelope, decode_extents};

pub struct Kept {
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
    Request { op: u64, extents: Vec<u8> },
}

impl Kept {
    #[inline]
    pub fn new(message: &Message, payload: &[u8], pool: &mut Pool) -> Self {
        let Envelope { tagged, tag, data } = message.envelope;
        let body = match message.source {
            Some(op) => Body::Request {
                op,
                extents: pool.copy(payload),
            },
            None => payload
                .try_into()
                .map_or_else(|_| Body::Long(pool.copy(payload)), Body::Short),
        };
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
        let (len, source) = match &self.body {
            Body::Request { op, extents } => {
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
            source,
        }
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        match &self.body {
            Body::Short(bytes) => bytes,
            Body::Long(bytes) | Body::Request { extents: bytes, .. } => bytes,
        }
    }

    #[inline]
    pub fn recycle(self, pool: &mut Pool) {
        if let Body::Long(bytes) | Body::Request { extents: bytes, .. } = self.body {
            pool.give(bytes);
        }
    }
}

impl Arrived for Kept {
    #[inline]
    fn marks(&self) -> (PeerId, u64) {
        (self.peer, self.tag)
    }
}
