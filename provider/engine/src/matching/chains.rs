//! Linked lists over slot numbers: one in order of arrival, and one for each key.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Key;

pub type Slot = u32;
const NONE: Slot = Slot::MAX;

#[derive(Clone, Copy)]
struct Link {
    before: Slot,
    after: Slot,
}

const UNLINKED: Link = Link {
    before: NONE,
    after: NONE,
};

fn some(slot: Slot) -> Option<Slot> {
    (slot != NONE).then_some(slot)
}

struct Node<T> {
    link: Link,
    /// Grows with each push, so it tells which of two entries is older.
    serial: u64,
    value: Option<T>,
}

/// Values in order of arrival, any of which can be taken out.
pub struct Queue<T> {
    nodes: Vec<Node<T>>,
    free: Vec<Slot>,
    first: Slot,
    last: Slot,
    pushed: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            free: Vec::new(),
            first: NONE,
            last: NONE,
            pushed: 0,
        }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn push(&mut self, value: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node {
                link: UNLINKED,
                serial: 0,
                value: None,
            });
            self.nodes.len() as Slot - 1
        });
        let node = &mut self.nodes[slot as usize];
        (node.link, node.serial, node.value) = (
            Link {
                before: self.last,
                after: NONE,
            },
            self.pushed,
            Some(value),
        );
        self.pushed += 1;
        match self.last {
            NONE => self.first = slot,
            last => self.nodes[last as usize].link.after = slot,
        }
        self.last = slot;
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> T {
        let Link { before, after } = self.nodes[slot as usize].link;
        match before {
            NONE => self.first = after,
            _ => self.nodes[before as usize].link.after = after,
        }
        match after {
            NONE => self.last = before,
            _ => self.nodes[after as usize].link.before = before,
        }
        self.free.push(slot);
        self.nodes[slot as usize]
            .value
            .take()
            .expect("the slot is in the queue")
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &T {
        self.nodes[slot as usize]
            .value
            .as_ref()
            .expect("the slot is in the queue")
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> &mut T {
        self.nodes[slot as usize]
            .value
            .as_mut()
            .expect("the slot is in the queue")
    }

    pub fn first(&self) -> Option<Slot> {
        some(self.first)
    }

    pub fn after(&self, slot: Slot) -> Option<Slot> {
        some(self.nodes[slot as usize].link.after)
    }

    pub fn serial(&self, slot: Slot) -> u64 {
        self.nodes[slot as usize].serial
    }

    /// The serial that the next push will get.
    pub fn next_serial(&self) -> u64 {
        self.pushed
    }

    /// The entries whose serial is at least `serial`, oldest first.
    pub fn since(&self, serial: u64) -> impl Iterator<Item = Slot> + '_ {
        let backwards = std::iter::successors(some(self.last), |&slot| {
            some(self.nodes[slot as usize].link.before)
        });
        let start = backwards
            .take_while(|&slot| self.serial(slot) >= serial)
            .last();
        std::iter::successors(start, |&slot| self.after(slot))
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + '_ {
        std::iter::successors(self.first(), |&slot| self.after(slot))
    }
}

/// For each key, the slots that have it, oldest first.
#[derive(Default)]
pub struct Chains {
    /// The first and the last slot.
    ends: FxHashMap<Key, (Slot, Slot)>,
    links: Vec<Link>,
    /// Entries from this serial on are not chained yet.
    pub covers: u64,
}

impl Chains {
    pub fn first(&self, key: &Key) -> Option<Slot> {
        self.ends.get(key).map(|ends| ends.0)
    }

    pub fn push(&mut self, key: Key, slot: Slot) {
        if self.links.len() <= slot as usize {
            self.links.resize(slot as usize + 1, UNLINKED);
        }
        let ends = self.ends.entry(key).or_insert((slot, NONE));
        self.links[slot as usize] = Link {
            before: ends.1,
            after: NONE,
        };
        if let Some(last) = some(ends.1) {
            self.links[last as usize].after = slot;
        }
        ends.1 = slot;
    }

    pub fn remove(&mut self, key: Key, slot: Slot) {
        let Link { before, after } = self.links[slot as usize];
        let Entry::Occupied(mut ends) = self.ends.entry(key) else {
            return;
        };
        match before {
            NONE => ends.get_mut().0 = after,
            _ => self.links[before as usize].after = after,
        }
        match after {
            NONE => ends.get_mut().1 = before,
            _ => self.links[after as usize].before = before,
        }
        if before == NONE && after == NONE {
            ends.remove();
        }
    }
}
