//! A counter of completions and of errors.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use plait_ffi::{Error, sys};

use super::wakeup::Wakeup;
use crate::worker::{Drive, Workers};

pub struct Counter {
    pub workers: Workers,
    /// All of the domain's, once it counts writes to a region: any of them may take one.
    all_workers: OnceLock<Arc<Workers>>,
    pub wakeup: Wakeup,
    value: AtomicU64,
    errors: AtomicU64,
    /// The errors that the application knows of. Others may come while it makes no call.
    errors_seen: AtomicU64,
    /// Since the last `fi_trywait`.
    has_changed: AtomicBool,
}

impl Counter {
    pub fn new(has_descriptor: bool) -> Result<Self, Error> {
        Ok(Self {
            workers: Workers::default(),
            all_workers: OnceLock::new(),
            wakeup: Wakeup::new(has_descriptor)?,
            value: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            errors_seen: AtomicU64::new(0),
            has_changed: AtomicBool::new(false),
        })
    }

    pub fn drive_all(&self, workers: &Arc<Workers>) {
        self.all_workers.get_or_init(|| workers.clone());
    }

    pub fn count(&self, has_failed: bool) {
        if has_failed {
            self.add_errors(1)
        } else {
            self.add(1)
        }
    }

    pub fn add(&self, value: u64) {
        self.value.fetch_add(value, AcqRel);
        self.tell_of_change();
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, Release);
        self.tell_of_change();
    }

    pub fn add_errors(&self, errors: u64) {
        self.errors.fetch_add(errors, AcqRel);
        self.tell_of_change();
    }

    pub fn set_errors(&self, errors: u64) {
        self.errors_seen.store(errors, Relaxed);
        self.errors.store(errors, Release);
        self.tell_of_change();
    }

    pub fn read(&self) -> Result<u64, Error> {
        self.driven().progress(Drive::Polling)?;
        Ok(self.value.load(Acquire))
    }

    pub fn read_errors(&self) -> Result<u64, Error> {
        self.driven().progress(Drive::Polling)?;
        Ok(self.note_errors())
    }

    pub fn wait(&self, threshold: u64, timeout_ms: i32) -> Result<(), Error> {
        let errors_before = self.errors_seen.load(Relaxed);
        let check = |drive| match self.driven().progress(drive) {
            Err(error) => Some(Err(error)),
            Ok(()) if self.value.load(Acquire) >= threshold => Some(Ok(())),
            Ok(()) if self.errors.load(Acquire) == errors_before => None,
            Ok(()) => {
                self.note_errors();
                Some(Err(Error::AVAILABLE))
            }
        };
        let outcome = self
            .wakeup
            .wait(timeout_ms, || self.driven().hand_over(), check);
        outcome.unwrap_or(Err(Error(sys::FI_ETIMEDOUT)))
    }

    pub fn trywait(&self) -> Result<(), Error> {
        let is_unchanged = || {
            (!self.has_changed.swap(false, AcqRel))
                .then_some(())
                .ok_or(Error::AGAIN)
        };
        self.driven().progress(Drive::Waiting)?;
        is_unchanged()?;
        self.wakeup.arm()?;
        is_unchanged()?;
        self.driven().hand_over();
        Ok(())
    }

    fn driven(&self) -> &Workers {
        self.all_workers.get().map_or(&self.workers, Arc::as_ref)
    }

    fn note_errors(&self) -> u64 {
        let errors = self.errors.load(Acquire);
        if errors > 0 {
            crate::log::flush_and_wait();
        }
        self.errors_seen.store(errors, Relaxed);
        errors
    }

    fn tell_of_change(&self) {
        self.has_changed.store(true, Release);
        self.wakeup.wake();
    }
}
