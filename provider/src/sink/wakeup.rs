//! How one waits for a sink: asleep in a call, or on the descriptor of FI_WAIT_FD.

use std::os::fd::RawFd;
use std::time::Duration;

use plait_engine::{MICROS, MILLIS, NEVER, Nanos, SECONDS};
use plait_ffi::Error;

use super::doorbell::Doorbell;
use crate::clock;
use crate::handover::Sleepers;
use crate::worker::Drive;

/// How long a waiter polls before it sleeps.
const SPIN: Nanos = 50 * MICROS;
/// Not for ever: a call that has panicked wakes nobody.
const LONGEST_SLEEP: Nanos = SECONDS;

pub struct Wakeup {
    sleepers: Sleepers,
    doorbell: Option<Doorbell>,
}

impl Wakeup {
    pub fn new(has_descriptor: bool) -> Result<Self, Error> {
        Ok(Self {
            sleepers: Sleepers::default(),
            doorbell: has_descriptor.then(Doorbell::new).transpose()?,
        })
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.doorbell.as_ref().map(Doorbell::descriptor)
    }

    /// The caller must then look at the sink once more.
    pub fn arm(&self) -> Result<(), Error> {
        self.doorbell
            .as_ref()
            .map(Doorbell::arm)
            .ok_or(Error::INVALID)
    }

    /// For a change under a worker's lock, which waiters take to look.
    #[inline(always)]
    pub fn wake_after_locked_change(&self) {
        self.sleepers.wake_after_locked_change();
        if let Some(doorbell) = &self.doorbell {
            doorbell.ring();
        }
    }

    pub fn wake(&self) {
        self.sleepers.wake();
        self.doorbell.iter().for_each(Doorbell::ring);
    }

    /// Makes progress, and then sleeps, until `check` has an answer or the time is up. A negative
    /// `timeout_ms` is no limit.
    pub fn wait<T>(
        &self,
        timeout_ms: i32,
        hand_over: impl FnOnce(),
        mut check: impl FnMut(Drive) -> Option<T>,
    ) -> Option<T> {
        let began = clock::now();
        let until = Nanos::try_from(timeout_ms).map_or(NEVER, |ms| began + ms * MILLIS);
        loop {
            let (answer, now) = (check(Drive::Waiting), clock::now());
            if answer.is_some() || now >= until {
                return answer;
            }
            if now >= began + SPIN {
                break;
            }
        }
        hand_over();
        loop {
            let left = until.saturating_sub(clock::now());
            let time = Duration::from_nanos(left.min(LONGEST_SLEEP));
            let answer = self.sleepers.sleep_unless(time, || check(Drive::Not));
            if answer.is_some() || left == 0 {
                return answer;
            }
        }
    }
}
