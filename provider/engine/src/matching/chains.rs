//! Linked lists over slot numbers: one in order of arrival, and one for each key.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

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
    /// Grows with each push, so it tells which of two entries is older.
    serial: u64,
    value: Option<T>,
}

/// Values in order of arrival, any of which can be taken out.
pub struct Queue<T> {
    nodes: Vec<Node<T>>,
    /// Apart from the nodes, so that taking one out does not load its neighbours.
    links: Vec<Link>,
    free: Vec<Slot>,
    first: Slot,
    last: Slot,
    pushed: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            links: Vec::new(),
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
                serial: 0,
                value: None,
            });
            self.links.push(UNLINKED);
            self.nodes.len() as Slot - 1
        });
        self.nodes[slot as usize] = Node {
            serial: self.pushed,
            value: Some(value),
        };
        self.links[slot as usize] = Link {
            before: self.last,
            after: NONE,
        };
        self.pushed += 1;
        match self.last {
            NONE => self.first = slot,
            last => self.links[last as usize].after = slot,
        }
        self.last = slot;
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> T {
        let Link { before, after } = self.links[slot as usize];
        match before {
            NONE => self.first = after,
            _ => self.links[before as usize].after = after,
        }
        match after {
            NONE => self.last = before,
            _ => self.links[after as usize].before = before,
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
        some(self.links[slot as usize].after)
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
            some(self.links[slot as usize].before)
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

/// For each key, the slots that have it, oldest first. The keys themselves stay in the queue:
/// a table of a few bytes for each stays in the cache when thousands wait.
#[derive(Default)]
pub struct Chains {
    /// The hash of each key, and its first slot.
    firsts: HashTable<(u32, Slot)>,
    /// Rings, so that the last of a key is before its first.
    links: Vec<Link>,
    /// Entries from this serial on are not chained yet.
    pub covers: u64,
}

fn hash(key: &Key) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}

/// The table reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Chains {
    #[inline]
    pub fn first(&self, key: &Key, key_of: impl Fn(Slot) -> Key) -> Option<Slot> {
        let hash = hash(key);
        self.firsts
            .find(widen(hash), |first| {
                first.0 == hash && key_of(first.1) == *key
            })
            .map(|first| first.1)
    }

    #[inline]
    pub fn push(&mut self, slot: Slot, key_of: impl Fn(Slot) -> Key) {
        if self.links.len() <= slot as usize {
            self.links.resize(slot as usize + 1, UNLINKED);
        }
        let key = key_of(slot);
        self.links[slot as usize] = match self.first(&key, key_of) {
            Some(first) => {
                let last = std::mem::replace(&mut self.links[first as usize].before, slot);
                self.links[last as usize].after = slot;
                Link {
                    before: last,
                    after: first,
                }
            }
            None => {
                self.firsts
                    .insert_unique(widen(hash(&key)), (hash(&key), slot), |first| {
                        widen(first.0)
                    });
                Link {
                    before: slot,
                    after: slot,
                }
            }
        };
    }

    #[inline]
    pub fn remove(&mut self, key: &Key, slot: Slot) {
        let Link { before, after } = self.links[slot as usize];
        self.links[before as usize].after = after;
        self.links[after as usize].before = before;
        match self
            .firsts
            .find_entry(widen(hash(key)), |first| first.1 == slot)
        {
            Ok(entry) if after == slot => _ = entry.remove(),
            Ok(mut entry) => entry.get_mut().1 = after,
            Err(_) => {}
        }
    }
}
