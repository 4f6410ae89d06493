//! How a message leaves: at once on a cached path, or held for the rest of its batch.
//!
//! A small message that finds its path idle is what latency is made of. It leaves before it is
//! queued: the policy, the clock and the copy for replay would double its cost.

use super::NetLink;
use crate::buffer::Buffer;
use crate::connection::lane::Lane;
use crate::ids::Nanos;
use crate::io::Io;
use crate::limits::WINDOW;
use crate::request::Send;
use crate::shared::{Env, Shared};
use crate::tuning::{Batching, CACHED_PATH_TIME, FAST_PATH_BYTES, LONG_BATCH, SECOND_LOOK_RATIO};
use crate::wire::frame::{Frame, encode_extents};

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

/// What became of a message on the fast path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fast {
    Sent,
    /// It is in the lane, and waits for more of its batch.
    Held,
    /// It is in the lane, and what is held should leave now.
    Due,
}

impl BatchPart {
    pub fn is_long(&self) -> bool {
        self.sends >= LONG_BATCH
    }

    pub fn is_likely_long(&self) -> bool {
        self.is_long() || self.expects_long
    }

    /// Counts a send. True once it is evident that more follow, unless enough are held.
    #[inline(always)]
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

    /// For an open connection, and a message that needs only to be copied. `None` leaves all as it was.
    #[inline(always)]
    pub fn send_fast(&mut self, send: &Send, batch: u64, env: &mut Env<impl Io>) -> Option<Fast> {
        let (frame, len) = (Frame::Eager(send.envelope), send.buffer.len());
        let (settings, outbox) = (&env.shared.settings, self.session.outbox(Lane::Data));
        let (rules, unsent) = (&settings.batching, outbox.unsent());
        if len > settings.largest_fast
            || !self.session.tx_credit.covers_payload(frame.cost(len))
            || outbox.unacked() >= WINDOW
        {
            return None;
        }
        let is_held =
            (self.batch.join(batch, rules) || send.has_more) && 2 * len + unsent < rules.most_bytes;
        let is_next = !is_held && unsent == 0 && outbox.window_is_open();
        let path = is_next.then(|| self.clear_path(env.shared)).flatten();
        let outcome = if path.is_some_and(|path| {
            self.launch_unqueued(path, (Lane::Data, frame), (&[], send.buffer), env)
        }) {
            Fast::Sent
        } else {
            self.take_deferred(env.shared);
            self.session
                .enqueue(Lane::Data, frame, &[], send.buffer, env);
            if is_held { Fast::Held } else { Fast::Due }
        };
        if !send.envelope.tagged {
            self.session.untagged_until = self.session.outbox(Lane::Data).end();
        }
        Some(outcome)
    }

    /// Sends a frame of a rendezvous ahead of the queue, if it is alone on a NIC. False leaves it to the caller.
    #[inline(always)]
    pub(in crate::connection) fn launch_lone(
        &mut self,
        (lane, frame): (Lane, Frame),
        bytes: &[u8],
        env: &mut Env<impl Io>,
    ) -> bool {
        let outbox = self.session.outbox(lane);
        let is_next = outbox.unsent() == 0
            && outbox.window_is_open()
            && frame.cost(bytes.len()) <= self.session.tx_credit.available();
        let path = self
            .clear_path(env.shared)
            .filter(|_| is_next && env.shared.settings.is_on_nics);
        path.is_some_and(|path| {
            self.launch_unqueued(path, (lane, frame), (bytes, &Buffer::EMPTY), env)
        })
    }

    /// An RTS, unless it may have company.
    #[inline]
    pub(in crate::connection) fn launch_rts(
        &mut self,
        frame: Frame,
        send: &Send,
        env: &mut Env<impl Io>,
    ) -> bool {
        !send.has_more
            && !self.batch.is_likely_long()
            && self.launch_lone(
                (Lane::Data, frame),
                &encode_extents(send.buffer, false),
                env,
            )
    }

    /// The cached path, if a packet would not wait there.
    #[inline(always)]
    pub(super) fn clear_path(&self, shared: &Shared) -> Option<usize> {
        let cached = self.cached_path?;
        let path = &self.paths[cached.path];
        let is_clear = shared.now < cached.until
            && cached.heard_on == self.paths.last_used
            && path.health.is_up()
            && path.packet_bytes_in_flight() <= path.unreported.max(FAST_PATH_BYTES)
            && path.out.chunks_until <= shared.now;
        is_clear.then_some(cached.path)
    }

    /// The policy has just put `len` bytes on that path.
    pub(super) fn cache_path(&mut self, path: usize, len: usize, shared: &mut Shared) {
        let cached = CachedPath {
            path,
            heard_on: self.paths.last_used,
            until: shared.now + CACHED_PATH_TIME,
        };
        let is_small = len <= FAST_PATH_BYTES || self.paths[path].unreported > 0;
        self.cached_path = (is_small && shared.network.policy.is_steady()).then_some(cached);
        if self.cached_path.is_some()
            && (self.is_outrun(path) || self.shuns_peers_path(path))
            && self.rtt_probes.on_slow_choice(shared.now)
        {
            self.watch_paths_by(shared.now, shared);
        }
    }

    /// An answer on another path costs TCP packets of its own. The peer's may only seem slow, from a
    /// time when it was busy.
    fn shuns_peers_path(&self, path: usize) -> bool {
        let round_trip = |index: usize| self.paths[index].round_trip.rough();
        let peers = self.paths.last_used.filter(|_| !self.paths.leads);
        peers.is_some_and(|peers| 2 * round_trip(peers) > 3 * round_trip(path))
    }

    fn is_outrun(&self, path: usize) -> bool {
        let far_faster = SECOND_LOOK_RATIO * self.paths[path].out.speed.bytes_per_ns();
        (self.paths.iter()).any(|it| it.health.is_up() && it.out.speed.bytes_per_ns() > far_faster)
    }
}
