//! The words that threads share without a lock, and the order in which each reads and writes them.
//!
//! Wherever one thread leaves work and another goes to sleep, each writes its own word, fences, and
//! reads the other's. So at least one of them sees the other.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use plait_engine::Nanos;

use super::sync::{AtomicBool, AtomicU32, AtomicU64, Condvar, Mutex, fence};

/// What the application does with one worker. It is written only under the worker's lock, but for
/// the hand-over.
#[derive(Default)]
pub struct Activity {
    polls: AtomicU32,
    last_poll: AtomicU64,
    holds_batch: AtomicBool,
    is_handed_over: AtomicBool,
    was_touched: AtomicBool,
}

/// Whether the timer is running that has batches flushed. There is one for all workers.
#[derive(Default)]
pub struct BatchAlarm(AtomicBool);

impl Activity {
    #[inline]
    pub fn count_poll(&self, now: Nanos) {
        self.last_poll.store(now, Relaxed);
        self.polls
            .store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub fn last_poll(&self) -> Nanos {
        self.last_poll.load(Relaxed)
    }

    /// True when the caller must start the timer.
    #[inline]
    pub fn hold_batch(&self, alarm: &BatchAlarm) -> bool {
        !self.holds_batch.load(Relaxed) && {
            self.holds_batch.store(true, Relaxed);
            fence(SeqCst);
            alarm.claim()
        }
    }

    #[inline]
    pub fn end_batch(&self) {
        self.holds_batch.store(false, Relaxed);
    }

    /// To be asked after [`BatchAlarm::has_rung`].
    pub fn holds_batch(&self) -> bool {
        self.holds_batch.load(Relaxed)
    }

    /// The caller is about to sleep, and wakes the background thread next.
    pub fn hand_over(&self) {
        self.touch();
        self.is_handed_over.store(true, Release);
    }

    /// A call has changed something that the sleeping background thread has not planned for.
    pub fn touch(&self) {
        self.was_touched.store(true, Release);
    }

    pub fn take_touch(&self) -> bool {
        self.was_touched.load(Relaxed) && self.was_touched.swap(false, Acquire)
    }
}

impl BatchAlarm {
    /// True when the caller must start the timer.
    #[inline]
    pub fn claim(&self) -> bool {
        !self.0.load(Relaxed) && !self.0.swap(true, Relaxed)
    }

    pub fn has_rung(&self) {
        self.0.store(false, Relaxed);
        fence(SeqCst);
    }
}

/// The background thread's view of an [`Activity`].
#[derive(Default)]
pub struct Onlooker {
    seen: u32,
    /// `None` once the worker has been handed over, and until it is polled again.
    last_poll: Option<Nanos>,
}

impl Onlooker {
    /// True when the application has polled since the last look, and not handed over.
    pub fn look(&mut self, activity: &Activity) -> bool {
        // This comes first, or the poll before a hand-over could be taken for one after it.
        let is_handed_over =
            activity.is_handed_over.load(Relaxed) && activity.is_handed_over.swap(false, Acquire);
        let polls = activity.polls.load(Relaxed);
        let has_polled = std::mem::replace(&mut self.seen, polls) != polls;
        if is_handed_over {
            self.last_poll = None;
        } else if has_polled {
            self.last_poll = Some(activity.last_poll.load(Relaxed));
        }
        has_polled && !is_handed_over
    }

    pub fn last_poll(&self) -> Option<Nanos> {
        self.last_poll
    }
}

/// Threads that sleep until a queue or a counter changes.
#[derive(Default)]
pub struct Sleepers {
    count: AtomicU32,
    wakes: Mutex<u64>,
    news: Condvar,
}

impl Sleepers {
    /// Sleeps for at most `time`, unless `check` has an answer.
    pub fn sleep_unless<T>(&self, time: Duration, check: impl FnOnce() -> Option<T>) -> Option<T> {
        let lock = || self.wakes.lock().unwrap_or_else(PoisonError::into_inner);
        self.count.fetch_add(1, Relaxed);
        fence(SeqCst);
        let before = *lock();
        let answer = check();
        if answer.is_none() {
            let wakes = lock();
            if *wakes == before {
                drop(self.news.wait_timeout(wakes, time));
            }
        }
        self.count.fetch_sub(1, Relaxed);
        answer
    }

    /// For a change that was made under a lock which `check` takes too. That lock is the fence.
    #[inline]
    pub fn wake_after_locked_change(&self) {
        if self.count.load(Relaxed) > 0 {
            *self.wakes.lock().unwrap_or_else(PoisonError::into_inner) += 1;
            self.news.notify_all();
        }
    }

    pub fn wake(&self) {
        fence(SeqCst);
        self.wake_after_locked_change();
    }
}
