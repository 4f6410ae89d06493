//! Linked lists over slot numbers: one in order of arrival, and one for each key.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

use super::pattern::Key;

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

/// When thousands wait, each cache line that a match touches is a miss. This is one.
#[repr(align(64))]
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
        const { assert!(size_of::<Node<T>>() == 64) };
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

    #[inline(always)]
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

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.nodes.iter_mut().filter_map(|node| node.value.as_mut())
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
    heads: HashTable<Head>,
    /// Rings, so that the last of a key is before its first. A key with one slot uses none.
    links: Vec<Link>,
    /// Entries from this serial on are not chained yet.
    pub covers: u64,
}

struct Head {
    /// The key's, with [`IS_RING`] in place of one bit.
    hash: u32,
    first: Slot,
}

const IS_RING: u32 = 1 << 24;

fn hash(key: &Key) -> u32 {
    FxBuildHasher.hash_one(key) as u32 & !IS_RING
}

/// The table reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Head {
    fn hash(&self) -> u32 {
        self.hash & !IS_RING
    }
}

impl Chains {
    #[inline]
    pub fn first(&self, key: &Key, key_of: impl Fn(Slot) -> Key) -> Option<Slot> {
        let hash = hash(key);
        let is_it = |head: &Head| head.hash() == hash && key_of(head.first) == *key;
        self.heads.find(widen(hash), is_it).map(|head| head.first)
    }

    #[inline]
    pub fn push(&mut self, slot: Slot, key_of: impl Fn(Slot) -> Key) {
        let key = key_of(slot);
        let hash = hash(&key);
        let is_it = |head: &Head| head.hash() == hash && key_of(head.first) == key;
        let head = match self
            .heads
            .entry(widen(hash), is_it, |head| widen(head.hash()))
        {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Head { hash, first: slot });
                return;
            }
        };
        let first = head.first;
        if self.links.len() <= slot.max(first) as usize {
            self.links.resize(slot.max(first) as usize + 1, UNLINKED);
        }
        let last = if head.hash & IS_RING == 0 {
            first
        } else {
            self.links[first as usize].before
        };
        head.hash |= IS_RING;
        self.links[first as usize].before = slot;
        self.links[last as usize].after = slot;
        self.links[slot as usize] = Link {
            before: last,
            after: first,
        };
    }

    #[inline]
    pub fn remove(&mut self, key: &Key, slot: Slot) {
        let found = self
            .heads
            .find_entry(widen(hash(key)), |head| head.first == slot);
        match found {
            Ok(entry)
                if entry.get().hash & IS_RING == 0 || self.links[slot as usize].after == slot =>
            {
                entry.remove();
                return;
            }
            Ok(mut entry) => entry.get_mut().first = self.links[slot as usize].after,
            Err(_) => {}
        }
        let Link { before, after } = self.links[slot as usize];
        self.links[before as usize].after = after;
        self.links[after as usize].before = before;
    }
}
