//! Which of a peer's paths are open. Each costs a connection, so a peer begins with one. More are
//! opened when there is bandwidth to gain, or a doubt to settle.

use super::Engine;
use crate::host::Host;
use crate::ids::{MILLIS, NEVER, Nanos, PeerId};
use crate::path::{Path, Reach};

/// A transfer of this size gains from every rail. So much in packets is worth a look.
pub const WORTH_SPREADING: usize = 128 << 10;
/// What a small packet counts as, so that a long talk in them finds the quickest path too.
const LEAST_WEIGHT: usize = 4 << 10;
/// So many busy peers for each rail keep the rails evenly busy with one path each.
const PEERS_TO_FILL_A_RAIL: u64 = 4;
/// The least that a first contact gets before another path is tried.
const LEAST_CONTACT_TIME: Nanos = 100 * MILLIS;
/// It gets this many times as long while its rail carries other peers' traffic.
const BUSY_RAIL_FACTOR: Nanos = 16;

impl<H: Host> Engine<H> {
    /// Follows each planning of the peer's paths. `is_calling` unless the peer has come first.
    pub(super) fn open_first_paths(&mut self, id: PeerId, is_calling: bool) {
        let paths = &mut self.peers[id].paths;
        let mut planned = paths.iter().filter(|path| path.is_planned);
        // The first peer on a rail shows whether it works, for all that follow.
        if paths.reach == Reach::Few && planned.any(|path| !self.rails[path.local.index()].is_tried)
        {
            paths.reach = Reach::Scouting;
        }
        if paths.reach != Reach::Few {
            self.open_all_paths(id);
        } else if is_calling {
            self.open_more_paths(id);
        }
    }

    pub(super) fn open_all_paths(&mut self, id: PeerId) {
        while self.open_another_path(id) {}
    }

    /// Doubles the number of open paths.
    pub(super) fn open_more_paths(&mut self, id: PeerId) {
        let paths = self.peers[id].paths.iter();
        for _ in 0..paths.filter(|path| !path.health.is_idle()).count().max(1) {
            self.open_another_path(id);
        }
    }

    /// Both ends choose alike if they can, and so share a connection. False when all are open.
    fn open_another_path(&mut self, id: PeerId) -> bool {
        let (peer, now) = (&mut self.peers[id], self.now);
        let rank = |path: &Path| {
            let rail = &self.rails[path.local.index()];
            (path.health.is_idle() && path.is_planned)
                .then(|| (rail.is_suspect(now), !rail.entry.near))
        };
        let Some(best) = peer.paths.iter().filter_map(rank).min() else {
            return false;
        };
        let order = peer.paths.order().iter().copied();
        let choices: Vec<_> = order
            .filter(|&index| rank(&peer.paths[index]) == Some(best))
            .collect();
        let index = choices[dice(self.me.number, peer.address.number) % choices.len()];
        peer.paths[index].health.open(now);
        self.rails[peer.paths[index].local.index()].is_tried = true;
        self.wake_by(id, now);
        true
    }

    /// Opens more paths to a peer that none reaches. Returns when to look again.
    pub(super) fn watch_reach(&mut self, id: PeerId) -> Nanos {
        let peer = &self.peers[id];
        if !peer.paths.has_idle() {
            return NEVER;
        }
        // Each path gets its chance before the deadline.
        let last_call = peer.liveness.deadline(self.timeout.map(|time| time / 2));
        let due = match peer.paths.any_is_up() {
            true => last_call,
            false => last_call.min(self.contact_due(id)),
        };
        if self.now < due {
            return due;
        }
        for path in peer.paths.iter().filter(|path| path.health.is_connecting()) {
            self.rails[path.local.index()].note_trouble(self.now);
        }
        self.open_more_paths(id);
        self.now
    }

    /// When the paths that are open should have come up.
    fn contact_due(&self, id: PeerId) -> Nanos {
        let time = LEAST_CONTACT_TIME.max(4 * self.answer_timeout(id));
        let open = self.peers[id].paths.iter();
        let due = open.filter(|path| !path.health.is_idle()).map(|path| {
            let since = path.health.since();
            let busy_until = self.rails[path.local.index()].last_heard_other(id);
            (busy_until.max(since) + time).min(since + BUSY_RAIL_FACTOR * time)
        });
        due.max().unwrap_or(self.now)
    }

    /// A packet of that many bytes has left for the peer, or a chunk was granted.
    #[inline]
    pub(super) fn note_demand(&mut self, id: PeerId, len: usize) {
        let (paths, weight) = (&mut self.peers[id].paths, len.max(LEAST_WEIGHT));
        self.demand += weight as u64;
        if paths.reach != Reach::All {
            paths.demand += weight;
            if paths.demand >= WORTH_SPREADING {
                self.weigh_demand(id);
            }
        }
    }

    #[cold]
    fn weigh_demand(&mut self, id: PeerId) {
        let paths = &mut self.peers[id].paths;
        let own = std::mem::take(&mut paths.demand) as u64;
        let all = self.demand - std::mem::replace(&mut paths.endpoint_demand, self.demand);
        let is_among_few = own * PEERS_TO_FILL_A_RAIL * self.rails.len() as u64 >= all;
        // A policy that never stays on a rail was chosen for its spreading.
        if is_among_few || !self.policy.is_steady() || self.is_on_slow_rails(id) {
            self.spread(id);
        }
    }

    fn is_on_slow_rails(&self, id: PeerId) -> bool {
        let paths = &self.peers[id].paths;
        let delay = |path: &Path| &self.rails[path.local.index()].delay;
        let mut unused = paths.iter().filter(|path| path.health.is_idle()).map(delay);
        let used = || paths.iter().filter(|path| path.health.is_up()).map(delay);
        unused.any(|unused| used().all(|used| used.is_far_slower_than(unused)))
    }

    /// There is bandwidth to gain.
    pub(super) fn spread(&mut self, id: PeerId) {
        self.peers[id].paths.reach = Reach::All;
        self.open_all_paths(id);
    }
}

/// The same for both ranks of a pair, and as good as random between pairs.
fn dice(a: u32, b: u32) -> usize {
    let pair = u64::from(a.min(b)) << 32 | u64::from(a.max(b));
    let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(pair)) >> 32) as usize
}
