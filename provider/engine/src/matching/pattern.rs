//! Which messages a receive takes.
//!
//! Receives that share an ignore mask, and all name a source or all don't, form a class.
//! Within a class a match is one hash look-up, and programs use few classes.

use crate::ids::PeerId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MatchPattern {
    pub source: Option<PeerId>,
    pub tag: u64,
    pub ignore: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    ignore: u64,
    directed: bool,
}

/// Equal for a receive and a message exactly when they match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub class: Class,
    source: u32,
    tag: u64,
}

impl Class {
    pub(super) fn key(self, source: PeerId, tag: u64) -> Key {
        Key {
            class: self,
            source: if self.directed { source.0 } else { 0 },
            tag: tag & !self.ignore,
        }
    }
}

impl MatchPattern {
    #[inline]
    pub fn takes(&self, source: PeerId, tag: u64) -> bool {
        (self.tag ^ tag) & !self.ignore == 0 && self.source.is_none_or(|wanted| wanted == source)
    }

    pub(super) fn key(&self) -> Key {
        let class = Class {
            ignore: self.ignore,
            directed: self.source.is_some(),
        };
        class.key(self.source.unwrap_or(PeerId(0)), self.tag)
    }
}
