//! The state of operations that outlast their call.
//!
//! None of them completes while a rail still holds a piece of its buffer.

use crate::buffer::{Buffer, Extent};
use crate::completion::Completion;
use crate::ids::{Nanos, OpId, PeerId, SharedBufferId, SinkId};

/// Something that this end began, and that the peer must finish.
pub struct Op {
    pub peer: PeerId,
    /// What the peer pulls from, or what its reply goes into.
    pub buffer: Buffer,
    pub completion: Completion,
    /// The key of the region that `buffer` lies in, when a peer reads it.
    pub region: Option<u64>,
    /// Whether the peer pulls from `buffer`.
    pub is_source: bool,
    pub chunks_held: usize,
    /// It only waits for the rails to let go.
    pub is_over: bool,
    /// When it began, until it is reported as stalled.
    pub since: Option<Nanos>,
}

/// A buffer that this end fills from a peer's [`Op`].
pub struct Sink {
    pub peer: PeerId,
    /// The peer's name for the op.
    pub source: u64,
    pub completion: Completion,
    pub shared: Option<SharedBufferId>,
    /// The key of the region that a peer writes to.
    pub region: Option<u64>,
    pub missing: usize,
    pub chunks_held: usize,
    pub has_failed: bool,
}

/// Bytes of a sink that are contiguous at both ends.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub sink: SinkId,
    /// From the start of the message.
    pub offset: usize,
    /// Where they are in a local peer's memory.
    pub from: u64,
    pub to: Extent,
    /// Which of the peer's extents they lie in.
    part: usize,
}

impl Range {
    /// Takes up to `len` bytes off the front.
    pub fn take(&mut self, len: usize) -> Self {
        let front = Self {
            to: self.to.take(len),
            ..*self
        };
        self.offset += front.to.len;
        self.from = self.from.wrapping_add(front.to.len as u64);
        front
    }

    pub fn is_followed_by(&self, next: &Self) -> bool {
        let len = self.to.len as u64;
        self.sink == next.sink
            && self.offset + self.to.len == next.offset
            && self.from.wrapping_add(len) == next.from
            && self.to.address.wrapping_add(len) == next.to.address
            && self.part == next.part
    }

    pub fn extended_by(mut self, len: usize) -> Self {
        self.to.len += len;
        self
    }

    /// Cuts a transfer wherever either buffer is not contiguous. It ends with the shorter one.
    pub fn split(sink: SinkId, from: &Buffer, to: &Buffer, mut emit: impl FnMut(Self)) {
        let mut offset = 0;
        for (index, source) in from.extents().iter().enumerate() {
            let len = source.len.min(to.len() - offset);
            let mut address = source.address;
            for &part in to
                .slice(offset, len)
                .unwrap_or_default()
                .extents()
                .iter()
                .filter(|part| part.len > 0)
            {
                emit(Self {
                    sink,
                    offset,
                    from: address,
                    to: part,
                    part: index,
                });
                offset += part.len;
                address = address.wrapping_add(part.len as u64);
            }
        }
    }
}

/// A piece of a user's buffer that a rail holds.
pub struct Chunk {
    pub peer: PeerId,
    pub path: usize,
    pub tag: u64,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    Sending(OpId),
    Receiving(Range),
}
