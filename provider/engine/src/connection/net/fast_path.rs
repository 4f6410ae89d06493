//! How a message leaves: at once on a cached path, or held for the rest of its batch.
//!
//! A small message that finds its path idle is what latency is made of. Asking the policy and
//! looking for other work would double its cost.

use super::NetLink;
use crate::connection::lane::{Cut, Lane};
use crate::ids::Nanos;
use crate::io::Io;
use crate::shared::{Env, Shared};
use crate::tuning::{Batching, CACHED_PATH_TIME, FAST_PATH_BYTES, LONG_BATCH};

/// Where the policy last put a small packet.
#[derive(Clone, Copy)]
pub struct CachedPath {
    path: usize,
    /// The path of the peer's frames at that time, which the choice may have followed.
    heard_on: Option<usize>,
    until: Nanos,
}

/// The peer's part in a batch of back-to-back sends.
#[derive(Default)]
pub struct BatchPart {
    batch: u64,
    sends: u32,
    /// Its last batch was long, so this one will probably be.
    expects_long: bool,
}

impl BatchPart {
    pub fn is_long(&self) -> bool {
        self.sends >= LONG_BATCH
    }

    /// Counts a send. True once it is evident that more follow, unless enough are held.
    #[inline]
    fn join(&mut self, batch: u64, rules: &Batching) -> bool {
        if self.batch != batch {
            *self = Self {
                batch,
                sends: 0,
                expects_long: self.is_long(),
            };
        }
        self.sends = self.sends.saturating_add(1);
        let lone = rules.lone_sends[usize::from(self.expects_long)];
        self.sends > lone && (self.sends - lone) & (rules.most_sends - 1) != 0
    }
}

impl NetLink {
    /// Whether what was just queued should wait for more of that batch, to share its packet.
    #[inline]
    pub fn holds_for_batch(&mut self, batch: u64, has_more: bool, rules: &Batching) -> bool {
        let unsent = self.session.outbox(Lane::Data).unsent();
        (self.batch.join(batch, rules) || has_more) && (1..rules.most_bytes).contains(&unsent)
    }

    /// Sends the one unsent message, of that cost, if it can take the fast path.
    #[inline]
    pub fn send_fast(&mut self, cost: u64, env: &mut Env<impl Io>) -> bool {
        let now = env.shared.now;
        let is_fresh =
            |cached: &CachedPath| now < cached.until && cached.heard_on == self.paths.last_used;
        let Some(CachedPath { path: index, .. }) = self.cached_path.filter(is_fresh) else {
            return false;
        };
        let (path, outbox) = (&self.paths[index], self.session.outbox(Lane::Data));
        let cut = Cut {
            len: outbox.unsent(),
            cost,
            messages: 1,
        };
        let is_clear = path.health.is_up()
            && path.packet_bytes_in_flight().max(cut.len) <= FAST_PATH_BYTES
            && path.out.chunks_until <= now
            && outbox.window_is_open()
            && cost <= self.session.tx_credit.available();
        is_clear && self.launch(index, Lane::Data, cut, env).is_ok()
    }

    /// The policy has just put `len` bytes on that path.
    pub(super) fn cache_path(&mut self, path: usize, len: usize, shared: &Shared) {
        let cached = CachedPath {
            path,
            heard_on: self.paths.last_used,
            until: shared.now + CACHED_PATH_TIME,
        };
        self.cached_path =
            (len <= FAST_PATH_BYTES && shared.network.policy.is_steady()).then_some(cached);
    }
}
