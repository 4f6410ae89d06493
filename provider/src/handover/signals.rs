//! The descriptors by which the application's threads wake a domain's background thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use plait_engine::{MICROS, Nanos};

use super::protocol::{Activity, BatchAlarm};

/// The longest that messages are held for packing, and the pause when their worker is busy then.
/// Each ring takes a core from a rank, so the first doubles while applications flush by themselves.
pub const HOLD: Nanos = 100 * MICROS;
const LONGEST_HOLD: Nanos = 8 * HOLD;
const HOLD_AGAIN: Duration = Duration::from_micros(50);
/// How soon the thread looks at a worker that was touched while it slept.
const NUDGE: Duration = Duration::from_millis(2);

pub struct Signals {
    batch_alarm: BatchAlarm,
    batch_timer: TimerFd,
    hold: AtomicU64,
    is_nudged: AtomicBool,
    nudge_timer: TimerFd,
    must_stop: AtomicBool,
    kick: EventFd,
}

fn start(timer: &TimerFd, after: Duration) {
    let _ = timer.set(
        Expiration::OneShot(after.into()),
        TimerSetTimeFlags::empty(),
    );
}

fn has_rung(timer: &TimerFd) -> bool {
    nix::unistd::read(timer, &mut [0; 8]).is_ok()
}

impl Signals {
    pub fn new() -> nix::Result<Self> {
        let timer = || {
            TimerFd::new(
                ClockId::CLOCK_MONOTONIC,
                TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
            )
        };
        Ok(Self {
            batch_alarm: BatchAlarm::default(),
            batch_timer: timer()?,
            hold: AtomicU64::new(HOLD),
            is_nudged: AtomicBool::new(false),
            nudge_timer: timer()?,
            must_stop: AtomicBool::new(false),
            kick: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        })
    }

    #[inline]
    pub fn hold_batch(&self, activity: &Activity) {
        if activity.hold_batch(&self.batch_alarm) {
            start(
                &self.batch_timer,
                Duration::from_nanos(self.hold.load(Relaxed)),
            );
        }
    }

    /// Follows each ring. It `was_needed` if it has found a batch that its application had left.
    pub fn adapt_hold(&self, was_needed: bool) {
        let longer = LONGEST_HOLD.min(2 * self.hold.load(Relaxed));
        self.hold
            .store(if was_needed { HOLD } else { longer }, Relaxed);
    }

    pub fn retry_batches(&self) {
        if self.batch_alarm.claim() {
            start(&self.batch_timer, HOLD_AGAIN);
        }
    }

    /// Shortens a long sleep, but lets the application go on for a moment: it may well poll.
    #[cold]
    pub fn nudge(&self, activity: &Activity) {
        activity.touch();
        if !self.is_nudged.swap(true, SeqCst) {
            start(&self.nudge_timer, NUDGE);
        }
    }

    pub fn kick(&self) {
        let _ = self.kick.write(1);
    }

    pub fn stop(&self) {
        self.must_stop.store(true, SeqCst);
        self.kick();
    }

    pub fn must_stop(&self) -> bool {
        self.must_stop.load(SeqCst)
    }

    pub fn files(&self) -> [BorrowedFd<'_>; 3] {
        [
            self.batch_timer.as_fd(),
            self.nudge_timer.as_fd(),
            self.kick.as_fd(),
        ]
    }

    /// Resets those of [`Self::files`] that are ready. True when batches are due.
    pub fn acknowledge(&self, [batch, nudge, kick]: [bool; 3]) -> bool {
        if kick {
            let _ = self.kick.read();
        }
        if nudge && has_rung(&self.nudge_timer) {
            self.is_nudged.swap(false, SeqCst);
        }
        let are_due = batch && has_rung(&self.batch_timer);
        if are_due {
            self.batch_alarm.has_rung();
        }
        are_due
    }
}
