//! How long a sender waits for a full ring to take a message in segments.
//!
//! Waiting keeps both cores copying, where a rendezvous would leave it all to the receiver. But a
//! receiver that computes must cost its sender next to nothing.

use plait_engine::{MICROS, Nanos};

/// Enough to outlast an interrupt at the receiver.
const MOST_EARNED: Nanos = 100 * MICROS;

/// Towards one peer.
#[derive(Default)]
pub struct Pacing {
    earned: Nanos,
    /// How far the reader was after the last wait in vain.
    stuck_at: Option<u64>,
}

/// A few times as long as copying so many bytes takes.
fn usual(len: usize) -> Nanos {
    2 * MICROS + len as Nanos / 4
}

impl Pacing {
    /// `read` is how far the reader is.
    pub fn patience(&self, read: u64, len: usize) -> Nanos {
        match self.stuck_at == Some(read) {
            true => 0,
            false => usual(len) + self.earned,
        }
    }

    pub fn on_room(&mut self, len: usize) {
        self.earned = MOST_EARNED.min(self.earned + usual(len) / 8);
    }

    pub fn on_wait_in_vain(&mut self, read: u64) {
        (self.earned, self.stuck_at) = (0, Some(read));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_keeps_up_earns_patience_and_one_that_stands_still_is_waited_for_once() {
        let (mut pacing, len) = (Pacing::default(), 32 << 10);
        let at_first = pacing.patience(0, len);
        (0..1000).for_each(|_| pacing.on_room(len));
        assert_eq!(pacing.patience(5, len), at_first + MOST_EARNED);
        pacing.on_wait_in_vain(5);
        assert_eq!([5, 6].map(|read| pacing.patience(read, len)), [0, at_first]);
    }
}
