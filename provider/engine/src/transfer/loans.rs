//! Operations whose buffers can be lent to rails.
//!
//! An operation's completion can only be had by taking the operation out, and it cannot be taken
//! out while a [`Lease`] on it exists. So nothing completes while a rail holds its buffer.

use std::ops::{Index, IndexMut};

use slotmap::{Key, SlotMap};

/// A rail's hold on the buffer of one operation. It can be neither copied nor made elsewhere.
#[must_use = "the operation never completes unless its lease comes back"]
pub struct Lease<K>(K);

impl<K: Copy> Lease<K> {
    pub fn key(&self) -> K {
        self.0
    }
}

pub struct Loans<K: Key, T>(SlotMap<K, (T, u32)>);

impl<K: Key, T> Default for Loans<K, T> {
    fn default() -> Self {
        Self(SlotMap::default())
    }
}

impl<K: Key, T> Loans<K, T> {
    pub fn insert(&mut self, op: T) -> K {
        self.0.insert((op, 0))
    }

    pub fn lend(&mut self, key: K) -> Lease<K> {
        self.0[key].1 += 1;
        Lease(key)
    }

    pub fn give_back(&mut self, Lease(key): Lease<K>) -> K {
        self.0[key].1 -= 1;
        key
    }

    /// `None` while it is lent.
    pub fn take(&mut self, key: K) -> Option<T> {
        match self.0.get(key)? {
            (_, 0) => self.0.remove(key).map(|(op, _)| op),
            _ => None,
        }
    }

    pub fn get(&self, key: K) -> Option<&T> {
        self.0.get(key).map(|(op, _)| op)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.0.iter().map(|(key, (op, _))| (key, op))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().map(|(op, _)| op)
    }
}

impl<K: Key, T> Index<K> for Loans<K, T> {
    type Output = T;

    fn index(&self, key: K) -> &T {
        &self.0[key].0
    }
}

impl<K: Key, T> IndexMut<K> for Loans<K, T> {
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.0[key].0
    }
}
