//! What the application waits for. Connections read it, to tell which peers are needed.

use super::pattern::MatchPattern;
use crate::ids::{Nanos, PeerId};

#[derive(Default)]
pub struct Interest {
    /// Posted receives, and those of them that take any source. Multi-receive buffers stand
    /// for ever, and so say nothing of what the application waits for.
    receives: usize,
    wildcard_receives: usize,
    /// By peer: the receives that name it, multi-receive buffers too.
    directed: Vec<u32>,
    pub(super) has_multi_receive: bool,
    last_peek: Option<Nanos>,
    last_wildcard_peek: Option<Nanos>,
    last_wildcard_tag: u64,
}

impl Interest {
    #[inline]
    pub fn has_receives(&self) -> bool {
        self.receives > 0
    }

    pub fn has_wildcard_receives(&self) -> bool {
        self.wildcard_receives > 0
    }

    pub fn directed_receives(&self, peer: PeerId) -> u32 {
        self.directed.get(peer.index()).copied().unwrap_or(0)
    }

    pub fn has_multi_receive(&self) -> bool {
        self.has_multi_receive
    }

    #[inline]
    pub fn last_peek(&self) -> Option<Nanos> {
        self.last_peek
    }

    pub fn last_wildcard_peek(&self) -> Option<Nanos> {
        self.last_wildcard_peek
    }

    /// Of the latest receive or peek for any source.
    pub fn last_wildcard_tag(&self) -> u64 {
        self.last_wildcard_tag
    }

    #[inline]
    pub(super) fn add(&mut self, pattern: &MatchPattern, is_single: bool) {
        self.receives += usize::from(is_single);
        match pattern.source {
            Some(peer) => {
                if self.directed.len() <= peer.index() {
                    self.directed.resize(peer.index() + 1, 0);
                }
                self.directed[peer] += 1;
            }
            None if is_single => {
                self.wildcard_receives += 1;
                self.last_wildcard_tag = pattern.tag;
            }
            None => {}
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, pattern: &MatchPattern, is_single: bool) {
        self.receives -= usize::from(is_single);
        match pattern.source {
            Some(peer) => self.directed[peer] -= 1,
            None => self.wildcard_receives -= usize::from(is_single),
        }
        debug_assert!(self.wildcard_receives <= self.receives);
    }

    pub(super) fn note_peek(&mut self, pattern: &MatchPattern, now: Nanos) {
        self.last_peek = Some(now);
        if pattern.source.is_none() {
            self.last_wildcard_peek = Some(now);
            self.last_wildcard_tag = pattern.tag;
        }
    }

    pub(super) fn forget_sources(&mut self) {
        self.directed.clear();
    }
}
