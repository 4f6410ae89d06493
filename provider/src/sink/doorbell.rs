//! The descriptor of FI_WAIT_FD. It is written only after a waiter has armed it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use nix::sys::eventfd::{EfdFlags, EventFd};
use plait_ffi::Error;

pub struct Doorbell {
    file: EventFd,
    is_armed: AtomicBool,
}

impl Doorbell {
    pub fn new() -> Result<Self, Error> {
        let file = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Ok(Self {
            file: file.map_err(|errno| Error(errno as i32))?,
            is_armed: AtomicBool::new(true),
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Unless a lock keeps changes out meanwhile, the caller must then look once more.
    pub fn arm(&self) {
        let _ = self.file.read();
        self.is_armed.store(true, Relaxed);
        fence(SeqCst);
    }

    #[inline]
    pub fn ring(&self) {
        if self.is_armed.load(Relaxed) && self.is_armed.swap(false, SeqCst) {
            let _ = self.file.write(1);
        }
    }
}
