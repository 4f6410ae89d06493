//! The bytes of a transfer that have yet to come, in pieces that one copy can move.

use std::collections::VecDeque;

use crate::buffer::{Buffer, Extent, ON_DEVICE};
use crate::ids::RxOpId;
use crate::io::ChunkMemory;
use crate::limits::{MAX_CHUNK, STAGE_SIZE};
use crate::tuning::{LEAST_STAGED, PIPELINE_STEPS, REGISTERED_SPAN};

impl ChunkMemory {
    /// For a chunk that lies in `all`. Each span reaches a chunk's length into the next.
    pub(super) fn within(mut all: Extent, extent: Extent) -> Self {
        let offset = extent.address.wrapping_sub(all.address) as usize;
        all.take(offset - offset % REGISTERED_SPAN);
        Self {
            extent,
            whole: all.take(REGISTERED_SPAN + MAX_CHUNK),
        }
    }
}

/// Bytes of a receiving operation that are contiguous at both ends.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub op: RxOpId,
    /// From the start of the message.
    pub offset: usize,
    /// Where they are in the memory of a peer on this node.
    pub from: u64,
    pub to: Extent,
    /// What `to` was cut from.
    all: Extent,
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

    pub fn is_from_device(&self) -> bool {
        self.from & ON_DEVICE != 0
    }

    pub fn involves_device(&self) -> bool {
        self.is_from_device() || self.to.is_on_device()
    }

    pub fn largest_chunk(&self) -> usize {
        match self.involves_device() {
            true => (self.all.len / PIPELINE_STEPS).clamp(LEAST_STAGED, STAGE_SIZE),
            false => MAX_CHUNK,
        }
    }

    pub fn memory(&self) -> ChunkMemory {
        ChunkMemory::within(self.all, self.to)
    }

    pub fn is_followed_by(&self, next: &Self) -> bool {
        let len = self.to.len as u64;
        self.op == next.op
            && self.offset + self.to.len == next.offset
            && self.from.wrapping_add(len) == next.from
            && self.to.address.wrapping_add(len) == next.to.address
            && self.part == next.part
            && self.all == next.all
    }

    pub fn extended_by(mut self, len: usize) -> Self {
        self.to.len += len;
        self
    }

    /// Cuts a transfer wherever either buffer is not contiguous. It ends with the shorter one.
    pub fn split(op: RxOpId, from: &Buffer, to: &Buffer, mut emit: impl FnMut(Self)) {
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
                    op,
                    offset,
                    from: address,
                    to: part,
                    all: part,
                    part: index,
                });
                offset += part.len;
                address = address.wrapping_add(part.len as u64);
            }
        }
    }
}

/// Ranges of receiving operations that have not been asked for, oldest first.
#[derive(Default)]
pub struct RangeQueue {
    ranges: VecDeque<Range>,
    bytes: usize,
}

impl RangeQueue {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn front(&self) -> Option<&Range> {
        self.ranges.front()
    }

    pub fn push(&mut self, range: Range) {
        self.bytes += range.to.len;
        self.ranges.push_back(range);
    }

    pub fn put_back(&mut self, range: Range) {
        self.bytes += range.to.len;
        match self.ranges.front_mut() {
            Some(next) if range.is_followed_by(next) => *next = range.extended_by(next.to.len),
            _ => self.ranges.push_front(range),
        }
    }

    /// Takes up to `len` bytes off the oldest range.
    pub fn take(&mut self, len: usize) -> Option<Range> {
        let oldest = self.ranges.front_mut()?;
        let taken = oldest.take(len);
        if oldest.to.len == 0 {
            self.ranges.pop_front();
        }
        self.bytes -= taken.to.len;
        Some(taken)
    }
}
