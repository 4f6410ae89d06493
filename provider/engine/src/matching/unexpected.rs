//! Messages that wait for a receive.

use super::chains::{Chains, Queue, Slot};
use super::pattern::{Class, MatchPattern};
use crate::ids::PeerId;

/// Each index costs memory for every message. Further classes of receive take turns.
const MAX_INDEXES: usize = 6;

pub trait Arrived {
    /// Its source and tag.
    fn marks(&self) -> (PeerId, u64);
}

pub struct Unexpected<T> {
    queue: Queue<T>,
    /// One for each class of receive that has asked lately, the latest first.
    indexes: Vec<(Class, Chains)>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            queue: Queue::default(),
            indexes: Vec::new(),
        }
    }
}

impl<T: Arrived> Unexpected<T> {
    #[inline]
    pub fn push(&mut self, message: T) {
        self.queue.push(message);
    }

    /// The oldest message that the pattern takes.
    #[inline]
    pub fn find(&mut self, pattern: &MatchPattern) -> Option<Slot> {
        let oldest = self.queue.first()?;
        let (source, tag) = self.queue.get(oldest).marks();
        if pattern.takes(source, tag) {
            Some(oldest)
        } else {
            self.look_up(pattern)
        }
    }

    fn look_up(&mut self, pattern: &MatchPattern) -> Option<Slot> {
        let key = pattern.key();
        match self
            .indexes
            .iter()
            .position(|(class, _)| *class == key.class)
        {
            Some(0) => {}
            Some(position) => self.indexes[..=position].rotate_right(1),
            None => {
                self.indexes.truncate(MAX_INDEXES - 1);
                self.indexes.insert(0, (key.class, Chains::default()));
            }
        }
        let (class, chains) = &mut self.indexes[0];
        let key_of = |slot| {
            let (source, tag) = self.queue.get(slot).marks();
            class.key(source, tag)
        };
        self.queue
            .since(chains.covers)
            .for_each(|slot| chains.push(slot, key_of));
        chains.covers = self.queue.next_serial();
        chains.first(&key, key_of)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &T {
        self.queue.get(slot)
    }

    /// In no order. Their marks must stay as they are.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.queue.values_mut()
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> T {
        let serial = self.queue.serial(slot);
        let message = self.queue.remove(slot);
        let (source, tag) = message.marks();
        for (class, chains) in self
            .indexes
            .iter_mut()
            .filter(|(_, chains)| serial < chains.covers)
        {
            chains.remove(&class.key(source, tag), slot);
        }
        message
    }
}
