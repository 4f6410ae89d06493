//! A ring's memory: an unnamed file that both ends map.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use nix::sys::stat::{Mode, fchmod, fstat};
use plait_engine::Buffer;

use super::{Control, LARGEST, Memory, SMALLEST, WORD, Word, bounce};
use crate::memory;

/// The bytes before the records.
const CONTROL: usize = 4096;
/// All but the records. The bounce buffer is behind them, and has pages only where it has been used.
const REST: usize = CONTROL + bounce::SIZE;

pub struct Mapping {
    start: NonNull<u8>,
    /// Of the records; a power of two.
    size: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Returns the file for the reader too. It has no name, and cannot shrink under either.
    pub fn create(size: usize) -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create(
            c"plait",
            MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
        )?;
        fchmod(&file, Mode::S_IRUSR | Mode::S_IWUSR)?;
        nix::unistd::ftruncate(&file, (REST + size) as i64)?;
        fcntl(
            &file,
            FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW),
        )?;
        Ok((Self::new(&file, size)?, file))
    }

    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        let is_sealed = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?)
            .contains(SealFlag::F_SEAL_SHRINK);
        let size = (fstat(file)?.st_size as usize).saturating_sub(REST);
        if !is_sealed || !size.is_power_of_two() || !(SMALLEST..=LARGEST).contains(&size) {
            return Err(io::Error::other("it is no ring"));
        }
        Self::new(file, size)
    }

    fn new(file: &OwnedFd, size: usize) -> io::Result<Self> {
        let len = NonZeroUsize::new(REST + size).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self {
            start: start.cast(),
            size,
        })
    }

    #[inline]
    pub(super) fn bounce(&self, offset: usize) -> *mut u8 {
        self.start
            .as_ptr()
            .wrapping_add(CONTROL + self.size + offset)
    }

    /// Where pages are longer than the control words, the first and the last stay.
    pub(super) fn release_bounce_buffer(&mut self) {
        // SAFETY: the call has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let first = (CONTROL + self.size).next_multiple_of(page);
        let len = (REST + self.size).saturating_sub(first) / page * page;
        if len > 0 {
            // SAFETY: the pages lie within the bounce buffer, which nothing borrows.
            let _ = unsafe { madvise(self.start.add(first).cast(), len, MmapAdvise::MADV_REMOVE) };
        }
    }

    #[inline]
    fn at(&self, position: u64) -> *mut u8 {
        self.start
            .as_ptr()
            .wrapping_add(CONTROL + self.offset(position))
    }
}

impl Memory for Mapping {
    type Word = AtomicU64;
    type Record<'a> = &'a [u8];
    const REPORT_STEP: u64 = 8 << 10;

    #[inline]
    fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn control(&self, word: Control) -> &AtomicU64 {
        // SAFETY: the word is aligned and within the mapping, and only accessed atomically.
        unsafe { self.start.add(word as usize).cast().as_ref() }
    }

    #[inline]
    fn head(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are multiples of a line, and `at` stays within the mapping.
        unsafe { AtomicU64::from_ptr(self.at(position).cast()) }
    }

    #[inline(always)]
    unsafe fn fill(&self, position: u64, head: &[u8], bytes: &[u8], buffer: &Buffer) {
        // SAFETY: the caller promises the room, and that the reader has left it.
        unsafe {
            let start = self.at(position).add(WORD);
            start.copy_from_nonoverlapping(head.as_ptr(), head.len());
            if !bytes.is_empty() {
                start
                    .add(head.len())
                    .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            memory::gather(buffer, start.add(head.len() + bytes.len()));
        }
    }

    #[inline]
    unsafe fn record(&self, position: u64, len: usize) -> &[u8] {
        // SAFETY: the caller promises that the bytes are there, and that the writer leaves them.
        unsafe { std::slice::from_raw_parts(self.at(position).add(WORD), len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this object's, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start.cast(), REST + self.size) };
    }
}

impl Word for AtomicU64 {
    #[inline]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline]
    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }
}
