//! A ring of records in shared memory, with one writer and one reader.
//!
//! A record begins on a cache line with a word that holds its lap and length, written last. The
//! reader polls that word, so a small message costs one line moved between processors. The
//! reader trusts no length: a broken writer can garble records, but not lead it outside the ring.

pub mod bounce;
mod mapping;
#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

use plait_engine::Buffer;
use plait_engine::limits::MAX_RECORD;

use self::mapping::Mapping;
use crate::{memory, process};

const LINE: usize = 64;
const WORD: usize = 8;
pub const SMALLEST: usize = 64 << 10;
pub const LARGEST: usize = 256 << 10;
/// In place of a length: the next record is at the start.
const WRAP: u32 = u32::MAX;

const _: () = assert!(2 * (MAX_RECORD + 3 * LINE) + Mapping::REPORT_STEP as usize <= SMALLEST);

/// The words before the records, by offset. Those of different writers have their own lines.
#[derive(Clone, Copy)]
pub enum Control {
    Consumed = 0,
    ReaderSleeps = 128,
    /// An [`Access`]. It is seldom written, and the writer has this line at hand.
    Access = 136,
    /// Read through cross-memory attach, to prove that the process is the ring's writer and
    /// still lends its buffers.
    Cookie = 256,
    CookieAddress = 264,
    /// How far the reader has filled the bounce buffer, and how far the writer has emptied it.
    Staged = 384,
    Taken = 512,
}

/// Whether the reader has asked to be let into the writer's memory. At first the word is zero.
enum Access {
    Requested = 1,
    Answered = 2,
}

/// An atomic `u64`.
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
}

/// What the two ends share. It is a trait so that a model checker can run the code that ships.
pub trait Memory {
    type Word: Word;
    type Record<'a>
    where
        Self: 'a;
    /// The reader tells how far it is each time that it has come this much further.
    const REPORT_STEP: u64;

    /// Of the records; a power of two.
    fn size(&self) -> usize;

    fn control(&self, word: Control) -> &Self::Word;

    /// The first word of the line at `position`.
    fn head(&self, position: u64) -> &Self::Word;

    /// Puts all three after the first word at `position`.
    ///
    /// # Safety
    /// They fit before the end of the ring, in a part that the reader has left. The buffer may be read.
    unsafe fn fill(&self, position: u64, head: &[u8], bytes: &[u8], buffer: &Buffer);

    /// The `len` bytes after the first word at `position`.
    ///
    /// # Safety
    /// They lie before the end of the ring, and are published and not yet consumed.
    unsafe fn record(&self, position: u64, len: usize) -> Self::Record<'_>;

    #[inline]
    fn offset(&self, position: u64) -> usize {
        position as usize & (self.size() - 1)
    }

    /// Never zero, and never that of the lap before.
    #[inline]
    fn lap(&self, position: u64) -> u32 {
        (position >> self.size().trailing_zeros()) as u32 | 1 << 31
    }
}

#[inline]
fn span(len: usize) -> u64 {
    ((WORD + len + LINE - 1) & !(LINE - 1)) as u64
}

pub struct Writer<M: Memory = Mapping> {
    memory: M,
    position: u64,
    /// The position up to which there is known to be room.
    limit: u64,
    /// Lines whose first word is payload, and could pass for the head of a record.
    holds_payload: Box<[bool]>,
    /// Where the last request for a pipelined copy ends in their stream, and that request while it is open.
    requested: u64,
    asked: Option<bounce::Part>,
}

impl Writer {
    /// Returns the file for the reader too.
    pub fn create(size: usize, cookie: u64) -> io::Result<(Self, OwnedFd)> {
        let (mapping, file) = Mapping::create(size)?;
        let address = memory::address_of(mapping.control(Control::Cookie));
        mapping
            .control(Control::Cookie)
            .store(cookie, Ordering::Relaxed);
        mapping
            .control(Control::CookieAddress)
            .store(address, Ordering::Release);
        Ok((Self::new(mapping), file))
    }
}

impl<M: Memory> Writer<M> {
    fn new(memory: M) -> Self {
        Self {
            position: 0,
            limit: memory.size() as u64,
            holds_payload: vec![false; memory.size() / LINE].into(),
            requested: 0,
            asked: None,
            memory,
        }
    }

    fn write_bytes(&mut self, head: &[u8], bytes: &[u8]) -> bool {
        // SAFETY: an empty buffer names no memory.
        unsafe { self.write(head, bytes, &Buffer::default()) }
    }

    /// One record of all three. False when there is no room.
    ///
    /// # Safety
    /// The buffer may be read.
    #[inline(always)]
    pub unsafe fn write(&mut self, head: &[u8], bytes: &[u8], buffer: &Buffer) -> bool {
        let len = head.len() + bytes.len() + buffer.len();
        // One line never has to wrap.
        let is_ready = len <= LINE - WORD && self.position + 2 * LINE as u64 <= self.limit;
        if !is_ready && !self.make_room(len) {
            return false;
        }
        // SAFETY: the record lies within the mapping, in a part that the reader has left.
        unsafe { self.memory.fill(self.position, head, bytes, buffer) };
        self.publish(len as u32, span(len));
        true
    }

    #[inline(always)]
    pub fn next_line(&self) -> usize {
        std::ptr::from_ref(self.memory.head(self.position)).addr()
    }

    /// Whether so many records of `len` bytes in all would fit, wherever they wrap.
    pub fn has_room(&mut self, records: usize, len: usize) -> bool {
        let spans = len + records * (WORD + LINE) + LINE;
        let left = self.memory.size() - self.memory.offset(self.position);
        let skipped = match spans > left {
            true => span(MAX_RECORD).min(left as u64),
            false => 0,
        };
        self.reaches(self.position + skipped + spans as u64)
    }

    /// Grows as the reader reads on, but only while room is short.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn size(&self) -> usize {
        self.memory.size()
    }

    /// Whether there is room up to that position.
    fn reaches(&mut self, end: u64) -> bool {
        if end > self.limit {
            let consumed = self.memory.control(Control::Consumed);
            let limit =
                (consumed.load(Ordering::Acquire)).saturating_add(self.memory.size() as u64);
            // Room that was promised stays, whatever a broken reader says.
            self.limit = self.limit.max(limit);
        }
        end <= self.limit
    }

    /// For a record that is then written at the position.
    #[inline(never)]
    fn make_room(&mut self, len: usize) -> bool {
        assert!(len <= MAX_RECORD, "the engine keeps records short");
        let (span, left) = (
            span(len),
            (self.memory.size() - self.memory.offset(self.position)) as u64,
        );
        let skipped = if span > left { left } else { 0 };
        // One line more, for the head of the record after it.
        let end = self.position + skipped + span + LINE as u64;
        if !self.reaches(end) {
            return false;
        }
        if skipped > 0 {
            self.publish(WRAP, skipped);
        }
        if span > LINE as u64 {
            self.holds_payload[self.memory.offset(self.position) / LINE + 1..]
                [..span as usize / LINE - 1]
                .fill(true);
        }
        true
    }

    #[inline(always)]
    fn publish(&mut self, len: u32, span: u64) {
        let (position, next) = (self.position, self.position + span);
        if std::mem::take(&mut self.holds_payload[self.memory.offset(next) / LINE]) {
            self.memory.head(next).store(0, Ordering::Relaxed);
        }
        self.memory.head(position).store(
            u64::from(self.memory.lap(position)) << 32 | u64::from(len),
            Ordering::Release,
        );
        self.position = next;
    }

    /// True once for each time that the reader has gone to sleep.
    #[inline]
    pub fn must_wake_reader(&self) -> bool {
        let sleeps = self.memory.control(Control::ReaderSleeps);
        sleeps.load(Ordering::Relaxed) != 0 && sleeps.swap(0, Ordering::Relaxed) != 0
    }

    /// Lets in a reader that the kernel has refused, if this end `allows_single_copy`.
    #[inline]
    pub fn answer_access_request(&self, allows_single_copy: bool) {
        let access = self.memory.control(Control::Access);
        if access.load(Ordering::Relaxed) == Access::Requested as u64 {
            if allows_single_copy {
                process::let_siblings_read();
            }
            access.store(Access::Answered as u64, Ordering::Release);
        }
    }
}

impl<M: Memory> Drop for Writer<M> {
    fn drop(&mut self) {
        self.memory
            .control(Control::Cookie)
            .store(0, Ordering::SeqCst);
    }
}

pub struct Reader<M: Memory = Mapping> {
    memory: M,
    position: u64,
    reported: u64,
    has_seen_answer: bool,
}

/// The writer has put a length that cannot be.
pub struct Garbled;

impl Reader {
    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        Mapping::open(file).map(Self::new)
    }
}

impl<M: Memory> Reader<M> {
    fn new(memory: M) -> Self {
        Self {
            memory,
            position: 0,
            reported: 0,
            has_seen_answer: false,
        }
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        (self.memory.head(self.position).load(Ordering::Relaxed) >> 32) as u32
            == self.memory.lap(self.position)
    }

    /// The oldest record. It stays until [`Self::consume`].
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<M::Record<'_>>, Garbled> {
        loop {
            let head = self.memory.head(self.position).load(Ordering::Acquire);
            let (len, offset) = (head as u32, self.memory.offset(self.position));
            if (head >> 32) as u32 != self.memory.lap(self.position) {
                return Ok(None);
            }
            if len == WRAP && offset > 0 {
                self.position += (self.memory.size() - offset) as u64;
            } else if len as usize > MAX_RECORD.min(self.memory.size() - offset - WORD) {
                return Err(Garbled);
            } else {
                // The next head is looked at right after this record, and loads meanwhile.
                std::hint::black_box(
                    self.memory
                        .head(self.position + span(len as usize))
                        .load(Ordering::Relaxed),
                );
                // SAFETY: the bytes lie within the mapping, and the writer leaves them alone
                // until they are consumed.
                return Ok(Some(unsafe {
                    self.memory.record(self.position, len as usize)
                }));
            }
        }
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.position += span(len);
        if self.position - self.reported >= M::REPORT_STEP {
            self.reported = self.position;
            self.memory
                .control(Control::Consumed)
                .store(self.position, Ordering::Release);
        }
    }

    /// Asks the writer for a wake-up. True when it had not been asked: the writer uses no fence,
    /// so it may miss the request for a moment, and the first sleep must be short.
    pub fn announce_sleep(&self) -> bool {
        self.memory
            .control(Control::ReaderSleeps)
            .swap(1, Ordering::SeqCst)
            == 0
    }

    /// To be called when the kernel has refused a read of the writer's memory. True while a later
    /// one may be allowed: until a read that surely came after the writer's answer has failed too.
    pub fn request_access(&mut self) -> bool {
        let access = self.memory.control(Control::Access);
        match access.load(Ordering::Acquire) {
            0 => access.store(Access::Requested as u64, Ordering::Relaxed),
            state if state == Access::Requested as u64 => {}
            _ => return !std::mem::replace(&mut self.has_seen_answer, true),
        }
        true
    }

    /// The cookie, which is zero once the writer has closed, and where the writer has it.
    pub fn cookie(&self) -> (u64, u64) {
        let read = |word| self.memory.control(word).load(Ordering::Acquire);
        (read(Control::Cookie), read(Control::CookieAddress))
    }
}
