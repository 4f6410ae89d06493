//! A pipelined copy through the bounce buffer behind a ring: the sender copies pieces in while the
//! receiver copies them out.
//!
//! The receiver, which is the ring's writer, asks with a record and may give up at any time. The
//! sender writes only the bounce buffer, so one that wakes up late harms nothing. Both count the
//! bytes of all requests as one stream, so a late word never passes for news of a later request.
//! Once all of a request is in, the receiver may ask ahead for the next, which then follows with no gap.

#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use plait_engine::{Buffer, Extent, Nanos};

use super::{Control, LINE, Memory, Reader, Writer};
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
    /// The receiver needed nothing before this place when it asked.
    taken: u64,
    staged: usize,
}

/// Part of an operation, by the sender's name for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub op: u64,
    pub offset: usize,
    pub len: usize,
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
        let words: [[u8; 8]; 5] = rest.as_chunks().0.try_into().ok()?;
        let [op, offset, len, start, taken] = words.map(u64::from_le_bytes);
        Some(Self {
            op,
            offset: offset as usize,
            len: len as usize,
            start,
            taken,
            staged: 0,
        })
    }
}

impl Writer {
    /// Asks the peer for that part, in place of any other. False when the ring is full.
    pub fn ask(&mut self, part: Part) -> bool {
        // A lone message always meets the same pages.
        let start = self.requested.next_multiple_of(SIZE as u64);
        self.request(part, start, start)
    }

    /// Whether that is the part which [`Self::take`] would bring.
    pub fn has_asked(&self, part: Part) -> bool {
        self.asked == Some(part)
    }

    pub fn give_up(&mut self) {
        self.asked = None;
        self.tell_taken(self.requested);
    }

    /// Copies out what comes in time of the last request, and returns how much that was. Asks for the
    /// `next` as soon as all is in.
    ///
    /// # Safety
    /// `to` may be written.
    pub unsafe fn take(&mut self, to: Extent, mut next: Option<Part>, patience: Patience) -> usize {
        let asked = self.asked.take().map(|part| part.len);
        assert_eq!(asked, Some(to.len), "that much was asked for");
        let start = self.requested - to.len as u64;
        let (mut taken, mut staged) = (0, 0);
        while taken < to.len {
            let position = start + taken as u64;
            if staged < to.len {
                let wait = match taken {
                    _ if taken < staged => 0,
                    0 => patience.first,
                    _ => patience.later,
                };
                let Some(end) = self.await_staged(position, wait) else {
                    self.give_up();
                    break;
                };
                staged = (end - start).min(to.len as u64) as usize;
            }
            if let Some(next) = next.take_if(|_| staged == to.len) {
                self.request(next, self.requested.next_multiple_of(LINE as u64), position);
            }
            let offset = position as usize % SIZE;
            let len = (staged - taken).min(LONGEST_PIECE).min(SIZE - offset);
            let place = memory::pointer(to.address + taken as u64);
            // SAFETY: the piece lies within the bounce buffer, and within `to`.
            unsafe { place.copy_from_nonoverlapping(self.memory.bounce(offset), len) };
            taken += len;
            // Only a sender that has to go round needs to know.
            if position + (SIZE as u64) < self.requested || !start.is_multiple_of(SIZE as u64) {
                self.tell_taken(start + taken as u64);
            }
        }
        taken
    }

    fn request(&mut self, part: Part, start: u64, taken: u64) -> bool {
        let Part { op, offset, len } = part;
        let request = [MARK, op, offset as u64, len as u64, start, taken];
        let was_written = self.write_bytes(request.map(u64::to_le_bytes).as_flattened(), &[]);
        if was_written {
            (self.asked, self.requested) = (Some(part), start + len as u64);
        }
        was_written
    }

    fn tell_taken(&self, position: u64) {
        self.memory.control(Control::Taken).store(position, Release);
    }

    /// Gives the bounce buffer's pages back to the system, until it is used again.
    pub fn release_bounce_buffer(&mut self) {
        self.give_up();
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
            let (taken, position) = (taken.max(request.taken), start.wrapping_add(staged as u64));
            if taken.saturating_sub(start) >= len as u64 {
                break;
            }
            let offset = position as usize % SIZE;
            let piece = match staged {
                0 => SHORTEST_PIECE,
                _ => (len / 4).clamp(SHORTEST_PIECE, LONGEST_PIECE),
            };
            let piece = piece.min(len - staged).min(SIZE - offset);
            if position.saturating_sub(taken) > (SIZE - piece) as u64 {
                return outcome;
            }
            let Some(part) = from.slice(staged, piece) else {
                break;
            };
            // SAFETY: the piece lies within the bounce buffer, in a part that the peer has left.
            unsafe { memory::gather(&part, self.memory.bounce(offset)) };
            request.staged += piece;
            let position = position.wrapping_add(piece as u64);
            self.memory
                .control(Control::Staged)
                .store(position, Release);
            outcome = Staging::Filled;
        }
        Staging::Over
    }
}
