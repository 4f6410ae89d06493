//! A lane: a reliable, ordered stream of frames over paths that lose, delay and repeat.
//!
//! A peer has two. Messages and one-sided requests take the data lane, which credit can stop.
//! CTS frames and replies take the control lane, which nothing stops.

mod inbox;
mod outbox;

pub use inbox::{Arrival, Inbox};
pub use outbox::{Cut, Outbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Data = 0,
    Control = 1,
}

impl Lane {
    pub const BOTH: [Self; 2] = [Self::Control, Self::Data];
}
