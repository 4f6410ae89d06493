//! When a session that nothing needs is worth a look: its peer may have been killed, or removed.

use crate::ids::Nanos;
use crate::tuning::{IDLE_TIME, LONGEST_IDLE_PAUSE};

#[derive(Default)]
pub struct Idleness {
    /// How far the lanes had come at the last visit. Traffic by ring reads no clock.
    mark: u64,
    next_look: Nanos,
    looks: u32,
}

impl Idleness {
    /// If a look is due, the number of those before it in this spell of idleness.
    pub fn visit(&mut self, mark: u64, now: Nanos) -> Option<u32> {
        if std::mem::replace(&mut self.mark, mark) != mark {
            self.looks = 0;
            self.next_look = now + IDLE_TIME;
        }
        (now >= self.next_look).then(|| {
            self.next_look = now + LONGEST_IDLE_PAUSE.min(IDLE_TIME << self.looks.min(16));
            self.looks += 1;
            self.looks - 1
        })
    }

    /// The next look comes soon, though nothing has moved.
    pub fn hurry(&mut self, now: Nanos) {
        self.looks = self.looks.min(1);
        self.next_look = self.next_look.min(now + IDLE_TIME);
    }

    /// That much has moved, and was no traffic.
    pub fn disregard(&mut self, bytes: usize) {
        self.mark = self.mark.wrapping_add(bytes as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::SECONDS;

    fn looks(mark_at: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut idleness = Idleness::default();
        Vec::from_iter(
            (0..200).filter(|&second| idleness.visit(mark_at(second), second * SECONDS).is_some()),
        )
    }

    #[test]
    fn looks_thin_out_while_nothing_moves_and_never_come_while_something_does() {
        assert_eq!(looks(|_| 1), [1, 2, 4, 8, 16, 32, 64, 128, 192]);
        assert_eq!(looks(|second| second + 1), [0; 0]);
    }
}
