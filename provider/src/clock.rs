//! The one clock.

use nix::time::{ClockId, clock_gettime};
use plait_engine::{Nanos, SECONDS};

#[inline]
pub fn now() -> Nanos {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| {
        time.tv_sec() as Nanos * SECONDS + time.tv_nsec() as Nanos
    })
}
