//! Takes a ring's next cache line from the peer that polls it, ahead of the write.
//!
//! A short message moves its line twice: to the writer, and back. A message that has come is often
//! answered, so the first move can overlap with the application's work on it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The address of the line, or zero. It is only ever prefetched, so it may outlive its ring.
#[derive(Default)]
pub struct ReplyLine(AtomicUsize);

impl ReplyLine {
    #[inline(always)]
    pub fn set(&self, address: usize) {
        self.0.store(address, Relaxed);
    }

    /// For the start of the application's next call: a peer that is near has taken the line back by then.
    #[inline(always)]
    pub fn prefetch_once(&self) {
        let address = self.0.load(Relaxed);
        if address != 0 {
            prefetch_for_write(address);
            self.set(0);
        }
    }
}

#[inline(always)]
pub(super) fn prefetch_for_write(address: usize) {
    // SAFETY: a prefetch changes no value, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
