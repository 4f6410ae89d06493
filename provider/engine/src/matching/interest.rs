//! What the application waits for. Connections read it, to tell which peers are needed.

use super::pattern::MatchPattern;
use crate::ids::{Nanos, PeerId};

/// What names one peer.
#[derive(Clone, Copy, Default)]
struct Mentions {
    /// Multi-receive buffers too.
    receives: u32,
    /// Unexpected and claimed ones.
    messages: u32,
}

#[derive(Default)]
pub struct Interest {
    /// Posted receives, and those of them that take any source. Multi-receive buffers stand
    /// for ever, and so say nothing of what the application waits for.
    receives: usize,
    wildcard_receives: usize,
    by_peer: Vec<Mentions>,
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
        self.by_peer
            .get(peer.index())
            .map_or(0, |mentions| mentions.receives)
    }

    pub fn unexpected_messages(&self, peer: PeerId) -> u32 {
        self.by_peer
            .get(peer.index())
            .map_or(0, |mentions| mentions.messages)
    }

    /// Whether a receive or a message names the peer.
    pub fn names(&self, peer: PeerId) -> bool {
        self.directed_receives(peer) + self.unexpected_messages(peer) > 0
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
            Some(peer) => self.mentions(peer).receives += 1,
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
            Some(peer) => self.by_peer[peer].receives -= 1,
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

    #[inline]
    pub(super) fn add_message(&mut self, peer: PeerId) {
        self.mentions(peer).messages += 1;
    }

    #[inline]
    pub(super) fn remove_message(&mut self, peer: PeerId) {
        self.by_peer[peer].messages -= 1;
    }

    pub(super) fn forget_receives(&mut self) {
        self.receives = 0;
        self.wildcard_receives = 0;
        self.by_peer
            .iter_mut()
            .for_each(|mentions| mentions.receives = 0);
    }

    #[inline]
    fn mentions(&mut self, peer: PeerId) -> &mut Mentions {
        if self.by_peer.len() <= peer.index() {
            self.by_peer.resize(peer.index() + 1, Mentions::default());
        }
        &mut self.by_peer[peer]
    }
}
