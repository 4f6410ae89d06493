//! Ranks that share cores. Launchers cannot always tell, as containers and other jobs share them
//! too, so it is measured.
//!
//! A rank that polls in vain gives its core away, and the background thread leaves alone a rank
//! that only waits for one. With a core to itself a rank pays one system call in 50 µs of waiting.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use plait_engine::{MICROS, MILLIS, Nanos};

use crate::clock;

/// How long a rank spins before it yields, while nothing else wants its core.
const LONGEST_SPIN: Nanos = 50 * MICROS;
/// A neighbour that never yields keeps the core for a whole slice. So a rank spins for this share
/// of the time that it was away, and catches the answers that come soon.
const SPIN_SHARE: Nanos = 64;
/// Between polls further apart, the application has worked or yielded by itself.
const POLL_GAP: Nanos = 20 * MICROS;
/// A yield that returns sooner has found nobody else to run.
const LEAST_SWITCH: Nanos = MICROS;
/// The longest that the thread leaves a rank alone, and the least time that it judges by.
const LONGEST_PATIENCE: Nanos = 128 * MILLIS;
const LEAST_SPAN: Nanos = 4 * MILLIS;

/// A run of polls that have found nothing.
#[derive(Default)]
pub struct Spin {
    since: Nanos,
    last_poll: Nanos,
}

impl Spin {
    /// True when it is time to yield.
    #[inline]
    pub fn note_poll(&mut self, has_found: bool, yielder: &Yielder, now: Nanos) -> bool {
        let is_spinning = now < std::mem::replace(&mut self.last_poll, now) + POLL_GAP;
        let is_due = now > self.since + yielder.spin.load(Relaxed);
        if has_found || !is_spinning || is_due {
            self.since = now;
        }
        !has_found && is_spinning && is_due
    }
}

pub struct Yielder {
    spin: AtomicU64,
    /// How often the thread that yielded last had lost its core.
    switches: AtomicI64,
}

impl Default for Yielder {
    fn default() -> Self {
        Self {
            spin: AtomicU64::new(LONGEST_SPIN),
            switches: AtomicI64::new(0),
        }
    }
}

impl Yielder {
    #[cold]
    pub fn yield_core(&self) {
        let began = clock::now();
        std::thread::yield_now();
        let away = clock::now() - began;
        let has_switched = away > LEAST_SWITCH && {
            let switches = Usage::of(UsageWho::RUSAGE_THREAD).preemptions;
            self.switches.swap(switches, Relaxed) != switches
        };
        let spin = match has_switched {
            true => away / SPIN_SHARE,
            false => 2 * self.spin.load(Relaxed) + MICROS / 4,
        };
        self.spin.store(spin.min(LONGEST_SPIN), Relaxed);
    }
}

#[derive(Clone, Copy, Default)]
struct Usage {
    cpu_us: i64,
    preemptions: i64,
    sleeps: i64,
}

impl Usage {
    fn of(who: UsageWho) -> Self {
        getrusage(who).map_or_else(
            |_| Self::default(),
            |usage| Self {
                cpu_us: (usage.user_time() + usage.system_time()).num_microseconds(),
                preemptions: usage.involuntary_context_switches(),
                sleeps: usage.voluntary_context_switches(),
            },
        )
    }

    /// The process's usage, as if that thread of its own had left the others alone: its time on the
    /// core is not another's, and each of its wake-ups may have preempted them.
    fn without_harm_by(self, thread: Self) -> Self {
        Self {
            cpu_us: self.cpu_us,
            preemptions: self.preemptions - thread.preemptions - thread.sleeps,
            sleeps: self.sleeps - thread.sleeps,
        }
    }

    fn less(self, other: Self) -> Self {
        Self {
            cpu_us: self.cpu_us - other.cpu_us,
            preemptions: self.preemptions - other.preemptions,
            sleeps: self.sleeps - other.sleeps,
        }
    }
}

/// The background thread's view of the application: whether it is kept from running.
#[derive(Default)]
pub struct Starvation {
    usage: Usage,
    last_look: Nanos,
    patience: Nanos,
}

impl Starvation {
    /// How long the application may be away without being busy elsewhere.
    pub fn patience(&self) -> Nanos {
        self.patience
    }

    /// For the background thread to call when it sees that the application has polled.
    pub fn observe(&mut self, now: Nanos) {
        if now >= self.last_look + LEAST_SPAN {
            let [all, own] = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_THREAD].map(Usage::of);
            self.judge(all.without_harm_by(own), now);
        }
    }

    fn judge(&mut self, usage: Usage, now: Nanos) {
        let span = now - std::mem::replace(&mut self.last_look, now);
        let used = usage.less(std::mem::replace(&mut self.usage, usage));
        let is_starved =
            used.preemptions > used.sleeps && used.cpu_us < (span / MICROS) as i64 * 3 / 4;
        self.patience = match is_starved {
            true => LONGEST_PATIENCE.min(2 * span),
            false => self.patience / 4,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yields_in_a_millisecond(gap: Nanos, has_found: bool) -> usize {
        let (mut spin, yielder) = (Spin::default(), Yielder::default());
        let polls = (0..MILLIS).step_by(gap as usize);
        polls
            .filter(|&now| spin.note_poll(has_found, &yielder, now))
            .count()
    }

    #[test]
    fn only_a_rank_that_spins_in_vain_yields() {
        assert_eq!(yields_in_a_millisecond(MICROS, false), 19);
        assert_eq!(yields_in_a_millisecond(MICROS, true), 0);
        assert_eq!(yields_in_a_millisecond(100 * MICROS, false), 0);
    }

    #[test]
    fn a_rank_that_computes_or_sleeps_is_not_taken_for_starved() {
        let patience = |cpu_us, preemptions, sleeps| {
            let mut starvation = Starvation::default();
            let usage = Usage {
                cpu_us,
                preemptions,
                sleeps,
            };
            starvation.judge(usage, 10 * MILLIS);
            starvation.patience()
        };
        assert_eq!(patience(9900, 5, 0), 0);
        assert_eq!(patience(100, 1, 5), 0);
        assert_eq!(patience(1000, 5, 0), 20 * MILLIS);
    }

    #[test]
    fn a_rank_that_its_own_thread_preempts_is_not_taken_for_starved() {
        let usage = |cpu_us, preemptions, sleeps| Usage {
            cpu_us,
            preemptions,
            sleeps,
        };
        let (computing, sleeping) = (usage(9900, 40, 40), usage(5000, 30, 41));
        for process in [computing, sleeping] {
            let mut starvation = Starvation::default();
            starvation.judge(process.without_harm_by(usage(4000, 0, 40)), 10 * MILLIS);
            assert_eq!(starvation.patience(), 0);
        }
    }
}
