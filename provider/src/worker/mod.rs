//! A worker: one endpoint with its engine and its I/O, under its own lock.
//!
//! The lock is uncontended unless the application's own threads meet at this endpoint: the
//! background thread stays away while the application makes progress. So it is one that a plain store
//! lets go, where a mutex that wakes its waiters would cost a fifth of a small send. No thread holds two workers'
//! locks, nor takes a domain's lock while it holds one.

mod devices;
mod endpoint;
mod opening;
mod polling;
mod record;
mod reporting;
mod set;
mod transport;
mod tx;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use plait_engine::{Nanos, Pace};
use plait_ffi::{Error, sys};
use spin::mutex::{SpinMutex, SpinMutexGuard};

pub use self::endpoint::{Call, Endpoint};
pub use self::record::sample_period;
pub use self::reporting::{Bindings, Counted, QueueBinding, refusal_error};
pub use self::set::Workers;
pub use self::watch::Watch;
use crate::crowding::{Spin, Yielder};
use crate::handover::{Activity, Signals};
use crate::shm::ReplyLine;
use crate::sink::Entries;
use crate::{clock, log};

/// A call has panicked, and the state cannot be trusted.
const BROKEN: Error = Error(sys::FI_EOTHER);
const BAD_STATE: Error = Error(sys::FI_EOPBADSTATE);
/// Between two polls of a call that waits for peers, when the first has found nothing.
const NAP: Duration = Duration::from_micros(50);
/// Tries for the lock before the waiter yields between them, and before it naps.
const SPINS: u32 = 100;
const YIELDS: u32 = 200;

/// Whether a look at a sink makes progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drive {
    /// For an application that may be polling in a loop.
    Polling,
    /// Within a call that will sleep if it takes long.
    Waiting,
    Not,
}

enum State {
    Open(Box<Endpoint>),
    /// Its entries can still be read.
    Closed([Entries; 2]),
}

struct Guarded {
    state: State,
    spin: Spin,
    thread_sleeps_long: bool,
    is_poisoned: bool,
}

pub struct Worker {
    /// Padded, so that the workers of two threads share no cache line.
    guarded: CachePadded<SpinMutex<Guarded>>,
    /// Threads that wait for the lock.
    contenders: AtomicU32,
    /// One of them polls for it, and the others sleep here.
    queue: Mutex<()>,
    is_broken: AtomicBool,
    has_closed: AtomicBool,
    yielder: Yielder,
    reply_line: ReplyLine,
    pub activity: Activity,
    signals: Arc<Signals>,
}

/// The lock. The fields drop in order, so the log is written after it is let go.
pub struct Locked<'a> {
    worker: &'a Worker,
    guarded: SpinMutexGuard<'a, Guarded>,
    _log: FlushLog,
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.guarded.is_poisoned = true;
        }
    }
}

struct FlushLog;

impl Drop for FlushLog {
    #[inline]
    fn drop(&mut self) {
        log::flush();
    }
}

impl Worker {
    pub fn new(endpoint: Endpoint, signals: Arc<Signals>) -> Self {
        Self::in_state(State::Open(Box::new(endpoint)), signals)
    }

    #[inline]
    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        self.enter(self.guarded.try_lock().unwrap_or_else(|| self.await_lock()))
    }

    /// `None` when another thread has it.
    #[inline]
    pub fn try_lock(&self) -> Option<Result<Locked<'_>, Error>> {
        self.guarded.try_lock().map(|guarded| self.enter(guarded))
    }

    /// Whether the lock could be had by then. An exit may come from a signal handler, over a call
    /// that holds it.
    pub fn is_free_by(&self, time: Nanos) -> bool {
        self.contenders.fetch_add(1, Relaxed);
        let mut tries =
            std::iter::repeat_with(std::thread::yield_now).take_while(|()| clock::now() < time);
        let is_free = tries.any(|()| self.try_lock().is_some());
        self.contenders.fetch_sub(1, Relaxed);
        is_free
    }

    /// Runs one of the application's data transfer calls.
    ///
    /// # Safety
    /// Every buffer that `call` gives the engine is valid until its operation has completed, or the
    /// endpoint has closed.
    #[inline(always)]
    pub unsafe fn operate(
        &self,
        call: impl FnOnce(&mut Call) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.reply_line.prefetch_once();
        let mut locked = self.lock()?;
        locked.nudge_thread();
        let endpoint = locked.enabled().ok_or(BAD_STATE)?;
        // SAFETY: the caller's promise.
        let outcome = call(&mut unsafe { Call::new(endpoint) });
        endpoint.deliver();
        if endpoint.core.engine.holds_batch() {
            self.signals.hold_batch(&self.activity);
        }
        if outcome == Err(Error::AGAIN) {
            locked.end_refused_call();
        } else if endpoint.core.is_overdue() {
            self.progress_for_sender(endpoint);
        }
        outcome
    }

    /// Makes progress until `is_done`, and lets other threads in between.
    pub fn progress_until(
        &self,
        mut is_done: impl FnMut(&mut Endpoint) -> bool,
    ) -> Result<(), Error> {
        loop {
            let mut locked = self.lock()?;
            let was_busy = locked.progress(Pace::Thorough);
            if locked.enabled().is_none_or(&mut is_done) {
                return Ok(());
            }
            drop(locked);
            if !was_busy {
                std::thread::sleep(NAP);
            }
        }
    }

    /// Waits until what was reported sent has arrived, or its peer has been silent too long.
    pub fn wind_down(&self) -> Result<(), Error> {
        self.lock()?.endpoint()?.begin_close();
        self.progress_until(Endpoint::finish_close)
    }

    /// Closes the rails and rings of an endpoint that has wound down.
    pub fn close(&self) -> Result<(), Error> {
        let mut locked = self.lock()?;
        let entries = std::mem::take(locked.endpoint()?.entries());
        let closed = std::mem::replace(&mut locked.guarded.state, State::Closed(entries));
        drop(locked);
        drop(closed);
        self.has_closed.store(true, Relaxed);
        Ok(())
    }

    /// For work that no call of the application's stands over. After a panic in it every call fails,
    /// and those that sleep wake up to that.
    pub fn contain<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(work))
            .ok()
            .and_then(Result::ok);
        if outcome.is_none() {
            self.break_down();
        }
        outcome
    }

    pub fn break_down(&self) {
        if self.is_broken.swap(true, Relaxed) {
            return;
        }
        log::alert("an internal error has stopped an endpoint; please report the lines above");
        let mut guarded = self.await_lock();
        guarded.is_poisoned = true;
        if let State::Open(endpoint) = &guarded.state {
            let _ = catch_unwind(AssertUnwindSafe(|| endpoint.bindings().wake_all()));
        }
    }

    /// For one who polls in a loop, and would otherwise take the lock straight back.
    #[inline]
    pub fn give_way(&self) {
        if self.contenders.load(Relaxed) > 0 {
            std::thread::yield_now();
        }
    }

    fn in_state(state: State, signals: Arc<Signals>) -> Self {
        Self {
            guarded: SpinMutex::new(Guarded {
                state,
                spin: Spin::default(),
                thread_sleeps_long: false,
                is_poisoned: false,
            })
            .into(),
            contenders: AtomicU32::new(0),
            queue: Mutex::new(()),
            is_broken: AtomicBool::new(false),
            has_closed: AtomicBool::new(false),
            yielder: Yielder::default(),
            reply_line: ReplyLine::default(),
            activity: Activity::default(),
            signals,
        }
    }

    /// Whether it is known to have closed, and to have nothing left in that list.
    fn is_spent(&self, slot: usize) -> bool {
        let is_read = |mut locked: Locked| locked.entries(slot).is_empty();
        self.has_closed.load(Relaxed)
            && (slot == Workers::NO_ENTRIES
                || self
                    .try_lock()
                    .is_some_and(|locked| locked.is_ok_and(is_read)))
    }

    #[inline(always)]
    fn enter<'a>(&'a self, guarded: SpinMutexGuard<'a, Guarded>) -> Result<Locked<'a>, Error> {
        match guarded.is_poisoned {
            true => Err(BROKEN),
            false => Ok(Locked {
                worker: self,
                guarded,
                _log: FlushLog,
            }),
        }
    }

    #[cold]
    fn await_lock(&self) -> SpinMutexGuard<'_, Guarded> {
        self.contenders.fetch_add(1, Relaxed);
        let _first = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let mut tries = 0_u32;
        loop {
            if let Some(guarded) = self.guarded.try_lock() {
                self.contenders.fetch_sub(1, Relaxed);
                return guarded;
            }
            tries = tries.saturating_add(1);
            match tries {
                ..SPINS => std::hint::spin_loop(),
                SPINS..YIELDS => std::thread::yield_now(),
                _ => std::thread::sleep(NAP),
            }
        }
    }

    /// True when there was progress.
    #[inline(never)]
    fn progress_for_sender(&self, endpoint: &mut Endpoint) -> bool {
        let was_busy = endpoint.progress(Pace::Polling);
        self.activity.count_poll(endpoint.core.engine.now());
        was_busy
    }
}

impl Locked<'_> {
    #[inline]
    pub fn endpoint(&mut self) -> Result<&mut Endpoint, Error> {
        match &mut self.guarded.state {
            State::Open(endpoint) => Ok(endpoint),
            State::Closed(_) => Err(BAD_STATE),
        }
    }

    #[inline]
    pub fn enabled(&mut self) -> Option<&mut Endpoint> {
        self.endpoint().ok().filter(|endpoint| endpoint.is_enabled)
    }

    #[inline]
    pub fn entries(&mut self, slot: usize) -> &mut Entries {
        match &mut self.guarded.state {
            State::Open(endpoint) => &mut endpoint.entries()[slot],
            State::Closed(entries) => &mut entries[slot],
        }
    }

    /// True when there was progress.
    #[inline(always)]
    pub fn drive(&mut self, drive: Drive) -> bool {
        drive != Drive::Not && self.progress(Pace::Polling)
    }

    /// For the background thread: sends what is held for packing.
    pub fn flush_batch(&mut self) {
        if let Some(endpoint) = self.enabled() {
            endpoint.core.flush_batch();
            endpoint.deliver();
        }
        self.worker.activity.end_batch();
    }

    /// For the background thread: makes progress. Returns how long it may sleep, which is not at all
    /// if there was some.
    pub fn take_over(&mut self, watch: Option<&Watch>, tick: Nanos) -> Nanos {
        let activity = &self.worker.activity;
        let pause = self.enabled().map_or(watch::LONGEST_SLEEP, |endpoint| {
            // The second round posts again what the first has used up.
            let is_busy = endpoint.progress(Pace::Thorough) || endpoint.progress(Pace::Thorough);
            activity.end_batch();
            if is_busy {
                0
            } else {
                watch::prepare_sleep(watch, &mut endpoint.core)
            }
        });
        self.guarded.thread_sleeps_long = pause > tick;
        pause
    }

    /// A call may change what the sleeping background thread has planned for.
    #[inline]
    pub fn nudge_thread(&mut self) {
        if std::mem::take(&mut self.guarded.thread_sleeps_long) {
            self.worker.signals.nudge(&self.worker.activity);
        }
    }

    /// The application asks for progress, and so has stopped sending.
    #[inline(always)]
    fn progress(&mut self, pace: Pace) -> bool {
        self.nudge_thread();
        let (activity, reply_line) = (&self.worker.activity, &self.worker.reply_line);
        self.enabled().is_some_and(|endpoint| {
            endpoint.core.end_batch();
            activity.end_batch();
            let was_busy = endpoint.progress(pace);
            if was_busy {
                reply_line.set(std::mem::take(
                    &mut endpoint.core.transport.rx_rings.reply_line,
                ));
            }
            activity.count_poll(endpoint.core.engine.now());
            was_busy
        })
    }

    /// A program may repeat a call that gave `-FI_EAGAIN` and make no other, so the call counts as a
    /// poll: whoever must answer it may be waiting for this core.
    #[inline(never)]
    fn end_refused_call(mut self) {
        let worker = self.worker;
        let has_found = (self.enabled()).is_some_and(|it| worker.progress_for_sender(it));
        self.end_poll(Drive::Polling, has_found);
    }

    /// Ends a poll, which may be one of many in a loop.
    #[inline(always)]
    fn end_poll(mut self, drive: Drive, has_found: bool) {
        let worker = self.worker;
        let now = self
            .enabled()
            .filter(|_| drive == Drive::Polling)
            .map(|endpoint| endpoint.core.engine.now());
        let must_yield =
            now.is_some_and(|now| self.guarded.spin.note_poll(has_found, &worker.yielder, now));
        drop(self);
        if must_yield {
            worker.yielder.yield_core();
        } else if !has_found {
            worker.give_way();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::Queue;

    #[test]
    fn a_panic_in_the_background_ends_the_wait_of_a_sleeper_with_an_error() {
        let signals = Arc::new(Signals::new().unwrap());
        let worker = Arc::new(Worker::in_state(State::Closed(Default::default()), signals));
        let queue = Queue::new(false).unwrap();
        queue.workers.add(&worker, 0);
        std::thread::scope(|scope| {
            let sleeper = scope.spawn(|| queue.wait(1, 20_000, |_, _| {}));
            std::thread::sleep(Duration::from_millis(20));
            assert_eq!(worker.contain::<()>(|| panic!("a made-up fault")), None);
            assert_eq!(sleeper.join().unwrap(), Err(BROKEN));
        });
    }
}
