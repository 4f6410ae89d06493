//! Where completions end up: queues, which grow rather than lose an entry, and counters.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use plait_engine::PeerFailure;
use plait_ffi::Error;
use slab::Slab;

/// `fi_cq_tagged_entry`, of which the other formats are beginnings.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Fields {
    pub context: usize,
    pub flags: u64,
    pub len: usize,
    pub address: usize,
    pub data: u64,
    pub tag: u64,
}

pub struct Problem {
    pub error: Error,
    pub overflow: usize,
    pub failure: Option<Arc<PeerFailure>>,
}

pub struct Entry {
    pub fields: Fields,
    pub source: u64,
    pub problem: Option<Box<Problem>>,
}

/// The descriptor of FI_WAIT_FD. It is written only after a waiter has armed it.
pub struct Bell {
    file: EventFd,
    is_armed: bool,
}

impl Bell {
    pub fn new() -> Result<Self, Error> {
        let file = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|errno| Error(errno as i32))?;
        Ok(Self {
            file,
            is_armed: true,
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn arm(&mut self) {
        if !std::mem::replace(&mut self.is_armed, true) {
            let _ = self.file.read();
        }
    }

    #[inline]
    pub fn ring(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            let _ = self.file.write(1);
        }
    }
}

#[derive(Default)]
pub struct Queue {
    pub entries: VecDeque<Entry>,
    pub bell: Option<Bell>,
    pub is_signalled: bool,
    /// Grows with each signal, so that one wakes all who wait.
    pub signals: u64,
    /// The text of the last error entry that was read, ending in a zero.
    pub error_text: Vec<u8>,
    pub last_prov_errno: i32,
    pub users: usize,
}

#[derive(Default)]
pub struct Counter {
    pub value: u64,
    pub errors: u64,
    /// The errors that the application knows of. Others may come while it makes no call.
    pub errors_seen: u64,
    /// Since the last `fi_trywait`.
    pub has_changed: bool,
    pub bell: Option<Bell>,
    pub users: usize,
}

#[derive(Default)]
pub struct Outlets {
    pub queues: Slab<Queue>,
    pub counters: Slab<Counter>,
    /// Something has happened that a sleeper may wait for.
    pub has_news: bool,
    pub counts_regions: bool,
}

impl Outlets {
    /// Returns how many entries the queue holds.
    #[inline]
    pub fn push(&mut self, queue: usize, entry: Entry) -> usize {
        let queue = &mut self.queues[queue];
        queue.entries.push_back(entry);
        queue.bell.iter_mut().for_each(Bell::ring);
        self.has_news = true;
        queue.entries.len()
    }

    pub fn change_counter(&mut self, counter: usize, change: impl FnOnce(&mut Counter)) {
        let counter = &mut self.counters[counter];
        change(counter);
        counter.has_changed = true;
        counter.bell.iter_mut().for_each(Bell::ring);
        self.has_news = true;
    }

    pub fn count(&mut self, counter: usize, has_failed: bool) {
        self.change_counter(counter, |counter| {
            let count = if has_failed {
                &mut counter.errors
            } else {
                &mut counter.value
            };
            *count = count.wrapping_add(1);
        });
    }
}
