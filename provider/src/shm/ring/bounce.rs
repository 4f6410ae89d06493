//! A pipelined copy through the bounce buffer behind a ring: the sender copies pieces in while the
//! receiver copies them out.
//!
//! The receiver, which is the ring's writer, asks with a record and may give up at any time. The
//! sender writes only the bounce buffer, so one that wakes up late harms nothing. Both count the
//! bytes of all requests as one stream, so a late word never passes for news of a later request.

#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use plait_engine::{Buffer, Extent, Lent, Nanos};

use super::{Control, Memory, Reader, Writer};
use crate::{clock, memory};

pub const SIZE: usize = 256 << 10;
/// The first piece is short, so that the receiver can begin. Each piece costs both ends a cache
/// miss, so later ones are longer.
pub const SHORTEST_PIECE: usize = 8 << 10;
const LONGEST_PIECE: usize = 32 << 10;
/// The first word of a request. No frame or packet begins with its bytes.
const MARK: u64 = u64::MAX;

/// How long a receiver waits for the first piece, and for each later one.
#[derive(Clone, Copy)]
pub struct Patience {
    pub first: Nanos,
    pub later: Nanos,
}

/// A receiver's request, and how far its sender has come.
#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    /// The sender's name for the operation, and the part of it that is wanted.
    pub op: u64,
    pub offset: usize,
    pub len: usize,
    /// The place of its first byte in the stream.
    start: u64,
    staged: usize,
}

/// What a sender's turn has come to.
#[derive(Debug, PartialEq, Eq)]
pub enum Staging {
    /// All is in, or the receiver has given up.
    Over,
    /// The buffer is full, after some more went in or with none.
    Filled,
    StillFull,
}

impl Request {
    /// `None` for a record that is the engine's.
    #[inline]
    pub fn decode(record: &[u8]) -> Option<Self> {
        let (mark, rest) = record.split_first_chunk()?;
        if u64::from_le_bytes(*mark) != MARK {
            return None;
        }
        let words: [[u8; 8]; 4] = rest.as_chunks().0.try_into().ok()?;
        let [op, offset, len, start] = words.map(u64::from_le_bytes);
        Some(Self {
            op,
            offset: offset as usize,
            len: len as usize,
            start,
            staged: 0,
        })
    }
}

impl Writer {
    /// Asks the peer for the bytes, and copies out what comes in time. Returns how much that was.
    ///
    /// # Safety
    /// `to` may be written.
    pub unsafe fn pull(&mut self, from: Lent, to: Extent, patience: Patience) -> usize {
        let start = self.requested;
        let request = [MARK, from.op, from.offset as u64, to.len as u64, start];
        if !self.write_bytes(request.map(u64::to_le_bytes).as_flattened(), &[]) {
            return 0;
        }
        self.requested += to.len as u64;
        let taken_word = self.memory.control(Control::Taken);
        let (mut taken, mut staged) = (0, 0);
        while taken < to.len {
            if taken == staged {
                let wait = if taken == 0 {
                    patience.first
                } else {
                    patience.later
                };
                let Some(position) = self.await_staged(start + taken as u64, wait) else {
                    taken_word.store(self.requested, Release);
                    break;
                };
                staged = (position - start).min(to.len as u64) as usize;
            }
            let len = (staged - taken).min(LONGEST_PIECE).min(SIZE - taken % SIZE);
            let place = memory::pointer(to.address + taken as u64);
            // SAFETY: the piece lies within the bounce buffer, and within `to`.
            unsafe { place.copy_from_nonoverlapping(self.memory.bounce(taken % SIZE), len) };
            taken += len;
            // Only a sender that has to go round needs to know.
            if taken - len + SIZE < to.len {
                taken_word.store(start + taken as u64, Release);
            }
        }
        taken
    }

    /// Gives the bounce buffer's pages back to the system, until it is used again.
    pub fn release_bounce_buffer(&mut self) {
        self.memory.release_bounce_buffer();
    }

    /// How far the peer has come, once that is past `position`.
    fn await_staged(&self, position: u64, patience: Nanos) -> Option<u64> {
        let word = self.memory.control(Control::Staged);
        let look = || Some(word.load(Acquire)).filter(|&staged| staged > position);
        look().or_else(|| {
            let until = clock::now() + patience;
            loop {
                // The clock comes first, or losing the core would count against the peer.
                let is_late = clock::now() > until;
                match look() {
                    None if !is_late => {}
                    staged => return staged,
                }
            }
        })
    }

    /// Whether the peer would see a request only after a wake-up.
    pub fn is_reader_asleep(&self) -> bool {
        self.memory.control(Control::ReaderSleeps).load(Relaxed) != 0
    }
}

impl Reader {
    /// Copies pieces in for as long as there is room. `from` holds the bytes of the whole request.
    ///
    /// # Safety
    /// `from` may be read.
    pub unsafe fn stage(&mut self, request: &mut Request, from: &Buffer) -> Staging {
        let mut outcome = Staging::StillFull;
        while request.staged < request.len {
            let Request {
                len, start, staged, ..
            } = *request;
            let taken = self.memory.control(Control::Taken).load(Acquire);
            let taken = taken.saturating_sub(start);
            if taken >= len as u64 {
                break;
            }
            let piece = match staged {
                0 => SHORTEST_PIECE,
                _ => (len / 4).clamp(SHORTEST_PIECE, LONGEST_PIECE),
            };
            let piece = piece.min(len - staged).min(SIZE - staged % SIZE);
            if staged + piece > taken as usize + SIZE {
                return outcome;
            }
            let Some(part) = from.slice(staged, piece) else {
                break;
            };
            // SAFETY: the piece lies within the bounce buffer, in a part that the peer has left.
            unsafe { memory::gather(&part, self.memory.bounce(staged % SIZE)) };
            request.staged += piece;
            let position = start.wrapping_add(request.staged as u64);
            self.memory
                .control(Control::Staged)
                .store(position, Release);
            outcome = Staging::Filled;
        }
        Staging::Over
    }
}
