//! Tag matching. A message takes the oldest receive that it fits, and a receive the oldest
//! message, at a cost that does not grow with the number that wait.
//!
//! Receives that share an ignore mask, and all name a source or all don't, form a class.
//! Within a class a match is one hash look-up, and programs use few classes. Nothing is
//! hashed while the oldest entry is the one that fits.

mod chains;
mod posted;
mod unexpected;

pub use chains::Slot;
pub use posted::Posted;
pub use unexpected::{Arrived, Unexpected};

use crate::ids::PeerId;

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub source: Option<PeerId>,
    pub tag: u64,
    pub ignore: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Class {
    ignore: u64,
    directed: bool,
}

/// Equal for a receive and a message exactly when they match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    class: Class,
    source: u32,
    tag: u64,
}

impl Class {
    fn key(self, source: PeerId, tag: u64) -> Key {
        Key {
            class: self,
            source: if self.directed { source.0 } else { 0 },
            tag: tag & !self.ignore,
        }
    }
}

impl Selector {
    #[inline]
    pub fn takes(&self, source: PeerId, tag: u64) -> bool {
        (self.tag ^ tag) & !self.ignore == 0 && self.source.is_none_or(|wanted| wanted == source)
    }

    fn key(&self) -> Key {
        let class = Class {
            ignore: self.ignore,
            directed: self.source.is_some(),
        };
        class.key(self.source.unwrap_or(PeerId(0)), self.tag)
    }
}
