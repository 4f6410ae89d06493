//! Completion sinks: queues and counters. Reading one drives the workers that are bound to it, and
//! no others.

mod counter;
mod doorbell;
mod queue;
mod wakeup;

pub use self::counter::Counter;
pub use self::doorbell::Doorbell;
pub use self::queue::{Entries, Entry, Fields, Problem, Queue};
