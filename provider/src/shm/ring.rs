//! A ring of records in shared memory, with one writer and one reader.
//!
//! A record begins on a cache line with a word that holds its lap and length, written last. The
//! reader polls that word, so a small message costs one line moved between processors. The
//! reader trusts no length: a broken writer can garble records, but not lead it outside the ring.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::stat::{Mode, fchmod, fstat};
use plait_engine::Buffer;
use plait_engine::limits::MAX_LOCAL_RECORD;

use crate::memory;

const LINE: usize = 64;
const WORD: usize = 8;
const CONTROL: usize = 4096;
pub const SMALLEST: usize = 64 << 10;
pub const LARGEST: usize = 256 << 10;
/// The reader tells how far it is each time that it has come this much further.
const REPORT_STEP: u64 = 8 << 10;
/// In place of a length: the next record is at the start.
const WRAP: u32 = u32::MAX;

const _: () = assert!(2 * (MAX_LOCAL_RECORD + 3 * LINE) + REPORT_STEP as usize <= SMALLEST);

/// The words before the records, by offset. Those of different writers have their own lines.
#[derive(Clone, Copy)]
enum Control {
    Consumed = 0,
    ReaderSleeps = 128,
    /// Read through cross-memory attach, to prove that the process is the ring's writer and
    /// still lends its buffers.
    Cookie = 256,
    CookieAddress = 264,
}

struct Mapping {
    start: NonNull<u8>,
    /// Of the records; a power of two.
    size: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(file: &OwnedFd, size: usize) -> io::Result<Self> {
        let len = NonZeroUsize::new(CONTROL + size).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self {
            start: start.cast(),
            size,
        })
    }

    #[inline]
    fn control(&self, word: Control) -> &AtomicU64 {
        // SAFETY: the word is aligned and within the mapping, and only accessed atomically.
        unsafe { self.start.add(word as usize).cast().as_ref() }
    }

    #[inline]
    fn offset(&self, position: u64) -> usize {
        position as usize & (self.size - 1)
    }

    #[inline]
    fn at(&self, position: u64) -> *mut u8 {
        self.start
            .as_ptr()
            .wrapping_add(CONTROL + self.offset(position))
    }

    #[inline]
    fn head(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are multiples of a line, and `at` stays within the mapping.
        unsafe { AtomicU64::from_ptr(self.at(position).cast()) }
    }

    /// Never zero, and never that of the lap before.
    #[inline]
    fn lap(&self, position: u64) -> u32 {
        (position >> self.size.trailing_zeros()) as u32 | 1 << 31
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this object's, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start.cast(), CONTROL + self.size) };
    }
}

#[inline]
fn span(len: usize) -> u64 {
    (WORD + len).next_multiple_of(LINE) as u64
}

pub struct Writer {
    mapping: Mapping,
    position: u64,
    /// The position up to which there is known to be room.
    limit: u64,
    /// Lines whose first word is payload, and could pass for the head of a record.
    holds_payload: Box<[bool]>,
}

impl Writer {
    /// Returns the file for the reader too. It has no name, and cannot shrink under either.
    pub fn create(size: usize, cookie: u64) -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create(
            c"plait",
            MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
        )?;
        fchmod(&file, Mode::S_IRUSR | Mode::S_IWUSR)?;
        nix::unistd::ftruncate(&file, (CONTROL + size) as i64)?;
        fcntl(
            &file,
            FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW),
        )?;
        let mapping = Mapping::new(&file, size)?;
        let address = memory::address_of(mapping.control(Control::Cookie));
        mapping
            .control(Control::Cookie)
            .store(cookie, Ordering::Relaxed);
        mapping
            .control(Control::CookieAddress)
            .store(address, Ordering::Release);
        Ok((
            Self {
                mapping,
                position: 0,
                limit: size as u64,
                holds_payload: vec![false; size / LINE].into(),
            },
            file,
        ))
    }

    /// One record of all three. False when there is no room.
    #[inline]
    pub fn write(&mut self, head: &[u8], bytes: &[u8], buffer: &Buffer) -> bool {
        let len = head.len() + bytes.len() + buffer.len();
        assert!(len <= MAX_LOCAL_RECORD, "the engine keeps records short");
        let (span, left) = (
            span(len),
            (self.mapping.size - self.mapping.offset(self.position)) as u64,
        );
        let skipped = if span > left { left } else { 0 };
        // One line more, for the head of the record after it.
        let end = self.position + skipped + span + LINE as u64;
        if end > self.limit {
            self.limit = self
                .mapping
                .control(Control::Consumed)
                .load(Ordering::Acquire)
                .saturating_add(self.mapping.size as u64);
            if end > self.limit {
                return false;
            }
        }
        if skipped > 0 {
            self.publish(WRAP, skipped);
        }
        // SAFETY: the record lies within the mapping, in a part that the reader has left.
        unsafe {
            let start = self.mapping.at(self.position).add(WORD);
            start.copy_from_nonoverlapping(head.as_ptr(), head.len());
            if !bytes.is_empty() {
                start
                    .add(head.len())
                    .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            memory::gather(buffer, start.add(head.len() + bytes.len()));
        }
        if span > LINE as u64 {
            self.holds_payload[self.mapping.offset(self.position) / LINE + 1..]
                [..span as usize / LINE - 1]
                .fill(true);
        }
        self.publish(len as u32, span);
        true
    }

    #[inline]
    fn publish(&mut self, len: u32, span: u64) {
        let (position, next) = (self.position, self.position + span);
        if std::mem::take(&mut self.holds_payload[self.mapping.offset(next) / LINE]) {
            self.mapping.head(next).store(0, Ordering::Relaxed);
        }
        self.mapping.head(position).store(
            u64::from(self.mapping.lap(position)) << 32 | u64::from(len),
            Ordering::Release,
        );
        self.position = next;
    }

    /// True once for each time that the reader has gone to sleep.
    #[inline]
    pub fn must_wake_reader(&self) -> bool {
        let sleeps = self.mapping.control(Control::ReaderSleeps);
        sleeps.load(Ordering::Relaxed) != 0 && sleeps.swap(0, Ordering::Relaxed) != 0
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.mapping
            .control(Control::Cookie)
            .store(0, Ordering::SeqCst);
    }
}

pub struct Reader {
    mapping: Mapping,
    position: u64,
    reported: u64,
}

/// The writer has put a length that cannot be.
pub struct Garbled;

impl Reader {
    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        let is_sealed = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?)
            .contains(SealFlag::F_SEAL_SHRINK);
        let size = (fstat(file)?.st_size as usize).saturating_sub(CONTROL);
        if !is_sealed || !size.is_power_of_two() || !(SMALLEST..=LARGEST).contains(&size) {
            return Err(io::Error::other("it is no ring"));
        }
        Ok(Self {
            mapping: Mapping::new(file, size)?,
            position: 0,
            reported: 0,
        })
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        (self.mapping.head(self.position).load(Ordering::Relaxed) >> 32) as u32
            == self.mapping.lap(self.position)
    }

    /// The oldest record. It stays until [`Self::consume`].
    #[inline]
    pub fn peek(&mut self) -> Result<Option<&[u8]>, Garbled> {
        loop {
            let head = self.mapping.head(self.position).load(Ordering::Acquire);
            let (len, offset) = (head as u32, self.mapping.offset(self.position));
            if (head >> 32) as u32 != self.mapping.lap(self.position) {
                return Ok(None);
            }
            if len == WRAP && offset > 0 {
                self.position += (self.mapping.size - offset) as u64;
            } else if len as usize > MAX_LOCAL_RECORD.min(self.mapping.size - offset - WORD) {
                return Err(Garbled);
            } else {
                // The next head is looked at right after this record, and loads meanwhile.
                std::hint::black_box(
                    self.mapping
                        .head(self.position + span(len as usize))
                        .load(Ordering::Relaxed),
                );
                // SAFETY: the bytes lie within the mapping, and the writer leaves them alone
                // until they are consumed.
                return Ok(Some(unsafe {
                    std::slice::from_raw_parts(
                        self.mapping.at(self.position).add(WORD),
                        len as usize,
                    )
                }));
            }
        }
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.position += span(len);
        if self.position - self.reported >= REPORT_STEP {
            self.reported = self.position;
            self.mapping
                .control(Control::Consumed)
                .store(self.position, Ordering::Release);
        }
    }

    /// Asks the writer for a wake-up. True when it had not been asked: the writer uses no fence,
    /// so it may miss the request for a moment, and the first sleep must be short.
    pub fn announce_sleep(&self) -> bool {
        self.mapping
            .control(Control::ReaderSleeps)
            .swap(1, Ordering::SeqCst)
            == 0
    }

    /// The cookie, which is zero once the writer has closed, and where the writer has it.
    pub fn cookie(&self) -> (u64, u64) {
        let read = |word| self.mapping.control(word).load(Ordering::Acquire);
        (read(Control::Cookie), read(Control::CookieAddress))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring() -> (Writer, Reader) {
        let (writer, file) = Writer::create(SMALLEST, 1).unwrap();
        (writer, Reader::open(&file).unwrap())
    }

    #[test]
    fn records_come_out_as_they_went_in_though_their_bytes_look_like_heads() {
        let (mut writer, mut reader) = ring();
        // Every word is a valid head for the next lap.
        let record = |number: usize, lap: u32| -> Vec<u8> {
            let word = (u64::from(lap + 1) << 32 | 8).to_ne_bytes();
            word.into_iter()
                .cycle()
                .take(number * 7919 % MAX_LOCAL_RECORD)
                .collect()
        };
        let mut pending = std::collections::VecDeque::new();
        for number in 0..2000 {
            let bytes = record(number, writer.mapping.lap(writer.position));
            while !writer.write(&bytes, &[], &Buffer::default()) || {
                pending.push_back(bytes.clone());
                false
            } {
                for expected in pending.drain(..) {
                    assert_eq!(reader.peek().ok().flatten(), Some(&expected[..]));
                    reader.consume(expected.len());
                }
                assert!(matches!(reader.peek(), Ok(None)));
            }
        }
        assert!(writer.position > 100 * SMALLEST as u64);
    }

    #[test]
    fn a_length_that_leaves_the_ring_is_refused() {
        let (mut writer, mut reader) = ring();
        writer.publish(SMALLEST as u32, LINE as u64);
        assert!(reader.peek().is_err());
    }

    #[test]
    fn only_its_owner_may_open_a_ring() {
        let (_, file) = Writer::create(SMALLEST, 1).unwrap();
        assert_eq!(fstat(&file).unwrap().st_mode & 0o777, 0o600);
    }
}
