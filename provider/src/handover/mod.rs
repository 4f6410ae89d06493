//! How the application's threads and the background thread hand work to each other.

#[cfg(test)]
mod model;
mod protocol;
mod signals;

/// What the protocol is built on. Its model has loom's in their place.
mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
    pub use std::sync::{Condvar, Mutex};
}

pub use self::protocol::{Activity, Onlooker, Sleepers};
pub use self::signals::{HOLD, Signals};
