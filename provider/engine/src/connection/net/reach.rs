//! Which of a peer's paths are open. Each costs a connection, so a peer begins with one. More are
//! opened when there is bandwidth to gain, or a doubt to settle.

use super::NetLink;
use super::path::{Path, Reach};
use crate::ids::{NEVER, Nanos};
use crate::shared::Shared;
use crate::tuning::{
    BUSY_RAIL_CONTACT_FACTOR, LEAST_CONTACT_TIME, LEAST_PACKET_WEIGHT, PEERS_TO_FILL_A_RAIL,
    WORTH_SPREADING,
};

impl NetLink {
    /// This end makes the first contact.
    pub(in crate::connection) fn call(&mut self, shared: &mut Shared) {
        self.open_wanted_paths(shared);
        if self.paths.reach == Reach::Few {
            self.open_more_paths(shared);
        }
    }

    /// Follows each planning of the paths.
    pub(super) fn open_wanted_paths(&mut self, shared: &mut Shared) {
        let mut planned = self.paths.primaries().filter(|path| path.is_planned);
        // The first peer on a rail shows whether it works, for all that follow.
        let has_untried = planned.any(|path| !shared.network[path.local].is_tried);
        drop(planned);
        if self.paths.reach == Reach::Few && has_untried {
            self.paths.reach = Reach::Scouting;
        }
        while self.paths.reach != Reach::Few && self.open_another_path(shared) {}
    }

    /// Doubles the number of open paths.
    pub(super) fn open_more_paths(&mut self, shared: &mut Shared) {
        for _ in 0..self
            .paths
            .primaries()
            .filter(|path| !path.health.is_idle())
            .count()
            .max(1)
        {
            self.open_another_path(shared);
        }
    }

    /// There is bandwidth to gain.
    pub(super) fn spread(&mut self, shared: &mut Shared) {
        self.paths.reach = Reach::All;
        self.open_wanted_paths(shared);
    }

    /// Opens more paths to a peer that none reaches. Returns when to look again.
    pub(super) fn watch_reach(&mut self, shared: &mut Shared) -> Nanos {
        self.report_detours(shared);
        self.watch_primaries(shared).min(self.watch_standby(shared))
    }

    fn watch_primaries(&mut self, shared: &mut Shared) -> Nanos {
        if !self.paths.has_idle() {
            return NEVER;
        }
        // Each path gets its chance before the deadline.
        let last_call = self
            .session
            .liveness
            .deadline(shared.settings.timeout.map(|time| time / 2));
        let due = match self.paths.any_primary_is_up() {
            true => last_call,
            false => last_call.min(self.contact_due(shared)),
        };
        if shared.now < due {
            return due;
        }
        for path in self.paths.iter().filter(|path| path.health.is_connecting()) {
            shared.network[path.local].note_trouble(shared.now);
        }
        self.open_more_paths(shared);
        shared.now
    }

    /// A packet of that many bytes has left for the peer, or a chunk was asked for.
    #[inline]
    pub(super) fn note_demand(&mut self, len: usize, shared: &mut Shared) {
        let weight = len.max(LEAST_PACKET_WEIGHT);
        shared.network.demand += weight as u64;
        if self.paths.reach != Reach::All {
            self.paths.demand += weight;
            if self.paths.demand >= WORTH_SPREADING {
                self.weigh_demand(shared);
            }
        }
    }

    /// Both ends choose alike if they can, and so share a connection. False when all primaries are open.
    fn open_another_path(&mut self, shared: &mut Shared) -> bool {
        let rank = |path: &Path| {
            let rail = &shared.network[path.local];
            (path.health.is_idle() && path.is_planned)
                .then(|| (rail.is_suspect(shared.now), !rail.entry.near))
        };
        let Some(best) = self.paths.primaries().filter_map(rank).min() else {
            return false;
        };
        let mut choices = self.paths.listed();
        choices.retain(|&it| !self.paths.is_standby(it) && rank(&self.paths[it]) == Some(best));
        let path = &mut self.paths
            [choices[dice(shared.me.number, self.session.address.number) % choices.len()]];
        path.health.open(shared.now);
        shared.network[path.local].is_tried = true;
        self.watch_paths_by(shared.now, shared);
        true
    }

    /// When the paths that are open should have come up.
    fn contact_due(&self, shared: &Shared) -> Nanos {
        let time = LEAST_CONTACT_TIME.max(4 * self.answer_timeout(shared));
        let due = self
            .paths
            .primaries()
            .filter(|path| !path.health.is_idle())
            .map(|path| {
                let since = path.health.since();
                let busy_until = shared.network[path.local].last_heard_other(self.session.id.peer);
                (busy_until.max(since) + time).min(since + BUSY_RAIL_CONTACT_FACTOR * time)
            });
        due.max().unwrap_or(shared.now)
    }

    #[cold]
    fn weigh_demand(&mut self, shared: &mut Shared) {
        let network = &shared.network;
        let own = std::mem::take(&mut self.paths.demand) as u64;
        let all =
            network.demand - std::mem::replace(&mut self.paths.endpoint_demand, network.demand);
        let entries = network.rails.iter().map(|rail| &rail.entry);
        let ports = entries.filter(|it| !it.is_standby && it.alias_of.is_none());
        let is_among_few = own * PEERS_TO_FILL_A_RAIL * ports.count() as u64 >= all;
        // A policy that never stays on a rail was chosen for its spreading.
        if is_among_few || !network.policy.is_steady() || self.is_on_slow_rails(shared) {
            self.spread(shared);
        }
    }

    fn is_on_slow_rails(&self, shared: &Shared) -> bool {
        let delay = |path: &Path| &shared.network[path.local].delay;
        let mut unused = self
            .paths
            .primaries()
            .filter(|path| path.health.is_idle())
            .map(delay);
        let used = || {
            self.paths
                .primaries()
                .filter(|path| path.health.is_up())
                .map(delay)
        };
        unused.any(|unused| used().all(|used| used.is_far_slower_than(unused)))
    }
}

/// The same for both ranks of a pair, and as good as random between pairs.
fn dice(a: u32, b: u32) -> usize {
    let pair = u64::from(a.min(b)) << 32 | u64::from(a.max(b));
    let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(pair)) >> 32) as usize
}
