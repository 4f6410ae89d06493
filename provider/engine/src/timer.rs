//! When each peer is to be looked at next. The cost of a timer does not depend on the idle ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ids::{NEVER, Nanos, PeerId};

#[derive(Default)]
pub struct Timers {
    /// By peer.
    due: Vec<Nanos>,
    /// An entry counts only while `due` agrees with it.
    heap: BinaryHeap<Reverse<(Nanos, u32)>>,
}

impl Timers {
    pub fn add_peer(&mut self) {
        self.due.push(NEVER);
        // So that steady traffic allocates nothing.
        self.heap.reserve(self.most_entries() + 1 - self.heap.len());
    }

    /// Only ever brings a look forward. True when it did.
    #[inline]
    pub fn set(&mut self, id: PeerId, time: Nanos) -> bool {
        let is_sooner = time < self.due[id];
        if is_sooner {
            self.push(id, time);
        }
        is_sooner
    }

    pub fn cancel(&mut self, id: PeerId) {
        self.due[id] = NEVER;
    }

    /// Takes a timer that is due, with its time.
    pub fn pop(&mut self, now: Nanos) -> Option<(PeerId, Nanos)> {
        if self.next() > now {
            return None;
        }
        let Reverse((time, peer)) = self.heap.pop()?;
        self.due[PeerId(peer)] = NEVER;
        Some((PeerId(peer), time))
    }

    pub fn next(&mut self) -> Nanos {
        while let Some(&Reverse((time, peer))) = self.heap.peek() {
            if self.due[PeerId(peer)] == time {
                return time;
            }
            self.heap.pop();
        }
        NEVER
    }

    #[inline(never)]
    fn push(&mut self, id: PeerId, time: Nanos) {
        self.due[id] = time;
        if self.heap.len() < self.most_entries() {
            return self.heap.push(Reverse((time, id.0)));
        }
        self.heap.clear();
        let set = self.due.iter().zip(0..).filter(|timer| *timer.0 != NEVER);
        self.heap
            .extend(set.map(|(&time, peer)| Reverse((time, peer))));
    }

    fn most_entries(&self) -> usize {
        2 * self.due.len() + 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_peer_is_due_once_at_its_earliest_time_and_the_heap_stays_small() {
        let mut timers = Timers::default();
        (0..3).for_each(|_| timers.add_peer());
        for time in (100..10_000).rev() {
            assert!(timers.set(PeerId(2), time));
        }
        assert!(timers.set(PeerId(0), 200) && !timers.set(PeerId(0), 300));
        assert!(timers.heap.len() <= 22);

        assert_eq!(timers.pop(99), None);
        let due = Vec::from_iter(std::iter::from_fn(|| timers.pop(NEVER - 1)));
        assert_eq!(due, [(PeerId(2), 100), (PeerId(0), 200)]);
    }
}
