//! Receives that wait for a message.

use super::chains::{Chains, Queue, Slot};
use super::pattern::{Class, MatchPattern};
use crate::ids::PeerId;

pub struct Posted<T> {
    queue: Queue<(MatchPattern, T)>,
    chains: Chains,
    /// The classes of the chained receives, and how many each has.
    classes: Vec<(Class, usize)>,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            queue: Queue::default(),
            chains: Chains::default(),
            classes: Vec::new(),
        }
    }
}

impl<T> Posted<T> {
    #[inline]
    pub fn push(&mut self, pattern: MatchPattern, receive: T) {
        self.queue.push((pattern, receive));
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<(Slot, &MatchPattern, &T)> {
        let slot = self.queue.first()?;
        let (pattern, receive) = self.queue.get(slot);
        Some((slot, pattern, receive))
    }

    /// The oldest receive that takes such a message.
    #[inline]
    pub fn find(&mut self, source: PeerId, tag: u64) -> Option<Slot> {
        let oldest = self.queue.first()?;
        if self.queue.get(oldest).0.takes(source, tag) {
            Some(oldest)
        } else {
            self.look_up(source, tag)
        }
    }

    fn look_up(&mut self, source: PeerId, tag: u64) -> Option<Slot> {
        let key_of = |slot| self.queue.get(slot).0.key();
        for slot in self.queue.since(self.chains.covers) {
            let key = key_of(slot);
            self.chains.push(slot, key_of);
            match self
                .classes
                .iter_mut()
                .find(|(class, _)| *class == key.class)
            {
                Some((_, count)) => *count += 1,
                None => self.classes.push((key.class, 1)),
            }
        }
        self.chains.covers = self.queue.next_serial();
        let oldest_of =
            |(class, _): &(Class, usize)| self.chains.first(&class.key(source, tag), key_of);
        self.classes
            .iter()
            .filter_map(oldest_of)
            .min_by_key(|&slot| self.queue.serial(slot))
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> (MatchPattern, T) {
        if self.queue.serial(slot) < self.chains.covers {
            self.unchain(slot);
        }
        self.queue.remove(slot)
    }

    #[inline(never)]
    fn unchain(&mut self, slot: Slot) {
        let key = self.queue.get(slot).0.key();
        self.chains.remove(&key, slot);
        self.classes.retain_mut(|(class, count)| {
            *count -= usize::from(*class == key.class);
            *count > 0
        });
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.queue.get_mut(slot).1
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &MatchPattern, &T)> {
        self.queue.slots().map(|slot| {
            let (pattern, receive) = self.queue.get(slot);
            (slot, pattern, receive)
        })
    }
}
