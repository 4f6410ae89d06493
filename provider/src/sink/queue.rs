//! A completion queue. Its entries lie with the workers that made them, so that reading takes the
//! one lock that progress needs anyway. Each endpoint's entries keep their order, and none is lost.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use plait_engine::PeerFailure;
use plait_ffi::Error;

use super::wakeup::Wakeup;
use crate::log;
use crate::worker::{Drive, Workers};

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

/// What one worker has for one queue.
pub type Entries = VecDeque<Entry>;

pub struct Queue {
    pub workers: Workers,
    pub wakeup: Wakeup,
    is_signalled: AtomicBool,
    /// Grows with each signal, so that one wakes all who wait.
    signals: AtomicU64,
}

impl Queue {
    pub fn new(has_descriptor: bool) -> Result<Self, Error> {
        Ok(Self {
            workers: Workers::default(),
            wakeup: Wakeup::new(has_descriptor)?,
            is_signalled: AtomicBool::new(false),
            signals: AtomicU64::new(0),
        })
    }

    /// Hands up to `count` entries to `take`, each with its place, and stops at an error.
    #[inline]
    pub fn read(
        &self,
        count: usize,
        drive: Drive,
        mut take: impl FnMut(usize, &Entry),
    ) -> Result<usize, Error> {
        let (mut taken, mut outcome) = (0, Err(Error::AGAIN));
        let polled = self.workers.poll(
            drive,
            #[inline(always)]
            |worker, slot| {
                // One who collects entries is not waiting yet, and may be in the middle of a batch. The
                // entry of a failed peek does not count: it is a way of waiting.
                let oldest = worker.entries(slot).front();
                let must_progress =
                    count == 0 || oldest.is_none_or(|entry| entry.problem.is_some());
                let was_busy = must_progress && worker.drive(drive);
                let entries = worker.entries(slot);
                while let Some(entry) = entries.front() {
                    if entry.problem.is_some() {
                        outcome = Err(Error::AVAILABLE);
                        return ControlFlow::Break(was_busy || taken > 0);
                    }
                    if taken == count {
                        outcome = Ok(taken);
                        break;
                    }
                    take(taken, entry);
                    entries.pop_front();
                    taken += 1;
                }
                match taken == count && count > 0 {
                    true => ControlFlow::Break(true),
                    false => ControlFlow::Continue(was_busy || taken > 0 || outcome.is_ok()),
                }
            },
        );
        // Entries that were taken before a broken endpoint was reached are not lost.
        if taken > 0 {
            Ok(taken)
        } else {
            polled.and(outcome)
        }
    }

    pub fn wait(
        &self,
        count: usize,
        timeout_ms: i32,
        mut take: impl FnMut(usize, &Entry),
    ) -> Result<usize, Error> {
        let signals_before = self.signals.load(SeqCst);
        let check = |drive| match self.read(count, drive, &mut take) {
            Err(Error::AGAIN) => {
                let is_signalled = self.is_signalled.swap(false, SeqCst)
                    || self.signals.load(SeqCst) != signals_before;
                is_signalled.then_some(Err(Error::AGAIN))
            }
            taken => Some(taken),
        };
        let outcome = self
            .wakeup
            .wait(timeout_ms, || self.workers.hand_over(), check);
        outcome.unwrap_or(Err(Error::AGAIN))
    }

    /// An entry with a problem, if one is next. What plait had to say of it has been said.
    pub fn read_error(&self) -> Result<(Entry, Problem), Error> {
        let mut found = None;
        self.workers.poll(Drive::Not, |worker, slot| {
            let entries = worker.entries(slot);
            let problem = entries.front_mut().and_then(|entry| entry.problem.take());
            found = problem.and_then(|problem| Some((entries.pop_front()?, *problem)));
            if found.is_some() {
                ControlFlow::Break(true)
            } else {
                ControlFlow::Continue(false)
            }
        })?;
        found.ok_or(Error::AGAIN).inspect(|(_, problem)| {
            if problem.failure.is_some() {
                log::flush_and_wait();
            }
        })
    }

    pub fn signal(&self) {
        self.signals.fetch_add(1, SeqCst);
        self.is_signalled.store(true, SeqCst);
        self.wakeup.wake();
    }

    pub fn trywait(&self) -> Result<(), Error> {
        let is_empty = |drive| match self.read(0, drive, |_, _| {}) {
            Err(Error::AGAIN) if !self.is_signalled.swap(false, SeqCst) => Ok(()),
            Ok(_) | Err(Error::AGAIN | Error::AVAILABLE) => Err(Error::AGAIN),
            Err(error) => Err(error),
        };
        is_empty(Drive::Waiting)?;
        self.wakeup.arm()?;
        is_empty(Drive::Not)?;
        self.workers.hand_over();
        Ok(())
    }
}
