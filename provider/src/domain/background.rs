//! A domain's thread. It makes progress on each endpoint while the application makes none there, so
//! that what was reported sent leaves, and peers see a computing rank alive.
//!
//! While the application polls, the thread only looks at a counter at each tick, and takes no
//! lock. Once the counter stands still it takes over, and sleeps until a rail has something.

mod renewal;

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use plait_engine::{MICROS, MILLIS, NEVER, Nanos};

use self::renewal::Renewal;
use crate::clock;
use crate::crowding::Starvation;
use crate::handover::{HOLD, Onlooker, Signals};
use crate::worker::{Watch, Worker, Workers, sample_period};

const TICK: Nanos = 2 * MILLIS;
/// Each tick takes the core from a rank that polls, so they thin out to this while it spins.
const LAZY_TICK: Nanos = 8 * MILLIS;
const SPINNING: Nanos = 500 * MICROS;
const LONGEST_SLEEP: Nanos = 100 * MILLIS;
/// When the lock is taken by a call that does not count as a poll.
const RETRY: Nanos = MILLIS;

/// What the thread knows of one worker.
struct Charge {
    worker: Arc<Worker>,
    onlooker: Onlooker,
    tick: Nanos,
    /// While it makes the progress: the descriptors, and when it is due without an event.
    watch: Option<Watch>,
    due: Nanos,
}

pub fn run(workers: &Arc<Workers>, signals: &Signals) {
    if catch_unwind(AssertUnwindSafe(|| serve(workers, signals))).is_err() {
        // Those who sleep rely on this thread.
        workers
            .members()
            .iter()
            .for_each(|(worker, _)| worker.break_down());
    }
}

fn serve(workers: &Arc<Workers>, signals: &Signals) {
    let (mut members, mut charges) = (Arc::default(), Vec::<Charge>::new());
    let (mut starvation, mut wake_at) = (Starvation::default(), clock::now() + TICK);
    let mut renewal = None;
    while !signals.must_stop() {
        let are_batches_due = sleep(signals, &mut charges, wake_at);
        let current = workers.members();
        if !Arc::ptr_eq(&members, &current) {
            members = current;
            if let Some(period) = sample_period() {
                renewal.get_or_insert_with(|| Renewal::start(workers.clone(), period));
            }
            charges.retain(|charge| {
                members
                    .iter()
                    .any(|member| Arc::ptr_eq(&member.0, &charge.worker))
            });
            for (worker, _) in members.iter() {
                if !charges
                    .iter()
                    .any(|charge| Arc::ptr_eq(worker, &charge.worker))
                {
                    charges.push(Charge::new(worker.clone()));
                }
            }
        }
        if are_batches_due {
            let now = clock::now();
            signals.adapt_hold(charges.iter().any(|charge| charge.has_left_batch(now)));
            charges
                .iter()
                .for_each(|charge| charge.flush_batch(signals));
        }
        let now = clock::now();
        wake_at = charges
            .iter_mut()
            .fold(now + LONGEST_SLEEP, |soonest, charge| {
                soonest.min(charge.look(&mut starvation, now))
            });
    }
}

/// Makes those due whose rails have something. True when batches are due.
fn sleep(signals: &Signals, charges: &mut [Charge], until: Nanos) -> bool {
    let watches = charges
        .iter()
        .filter_map(|charge| charge.watch.as_ref())
        .map(Watch::as_fd);
    let mut files = Vec::from_iter(
        signals
            .files()
            .into_iter()
            .chain(watches)
            .map(|file| PollFd::new(file, PollFlags::POLLIN)),
    );
    let pause = until.saturating_sub(clock::now());
    let _ = poll(&mut files, PollTimeout::from(pause.div_ceil(MILLIS) as u16));
    let mut ready = Vec::from_iter(files.iter().map(|file| file.any() == Some(true))).into_iter();
    let are_batches_due = signals.acknowledge(std::array::from_fn(|_| ready.next() == Some(true)));
    for charge in charges {
        if let Some(watch) = charge.watch.as_ref().filter(|_| ready.next() == Some(true)) {
            watch.take_events();
            charge.due = 0;
        }
    }
    are_batches_due
}

impl Charge {
    fn new(worker: Arc<Worker>) -> Self {
        Self {
            worker,
            onlooker: Onlooker::default(),
            tick: TICK,
            watch: None,
            due: 0,
        }
    }

    fn has_left_batch(&self, now: Nanos) -> bool {
        let activity = &self.worker.activity;
        activity.holds_batch() && now >= activity.last_poll() + HOLD
    }

    fn flush_batch(&self, signals: &Signals) {
        if self.worker.activity.holds_batch() {
            self.worker.contain(|| match self.worker.try_lock() {
                Some(locked) => locked.map(|mut locked| locked.flush_batch()),
                None => {
                    signals.retry_batches();
                    Ok(())
                }
            });
        }
    }

    /// Takes over if the application is away. Returns when to look again.
    fn look(&mut self, starvation: &mut Starvation, now: Nanos) -> Nanos {
        if self.onlooker.look(&self.worker.activity) {
            self.watch = None;
            self.due = 0;
            starvation.observe(now);
        }
        let (last_poll, patience) = (self.onlooker.last_poll(), starvation.patience());
        let is_spinning = last_poll.is_some_and(|time| now < time + SPINNING);
        self.tick = if is_spinning {
            LAZY_TICK.min(2 * self.tick)
        } else {
            TICK
        };
        if last_poll.is_some_and(|time| now < time + TICK.max(patience)) {
            return now + self.tick.max(patience);
        }
        if self.worker.activity.take_touch() || now >= self.due {
            let pause = self.take_over(last_poll.is_none());
            self.due = pause.map_or(NEVER, |pause| clock::now() + pause);
        }
        self.due
    }

    /// Returns how long to sleep, or `None` if the worker is broken.
    fn take_over(&mut self, is_handed_over: bool) -> Option<Nanos> {
        if self.watch.is_none() {
            self.watch = Watch::new();
        }
        let (worker, watch) = (&self.worker, self.watch.as_ref());
        let pause = worker.contain(|| {
            // One who has handed over may not have let go of the lock yet.
            let locked = if is_handed_over {
                Some(worker.lock())
            } else {
                worker.try_lock()
            };
            locked.map_or(Ok(RETRY), |locked| Ok(locked?.take_over(watch, TICK)))
        });
        worker.give_way();
        pause
    }
}
