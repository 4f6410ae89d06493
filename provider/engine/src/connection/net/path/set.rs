//! All paths to one peer, and what a policy is shown of them.
//!
//! Paths are only ever added, so an index stays good.

use std::ops::{Deref, DerefMut};

use plait_policies::RailState;

use super::Path;
use super::health::Need;
use crate::ids::{MICROS, MILLIS, Nanos, RailId};
use crate::limits::{MAX_CTS, MAX_PATHS};
use crate::tuning::LONGEST_CLOSE;
use crate::wire::address::RailAddress;
use crate::wire::hello::RailEntry;

/// A path that was not used for this long is thought faster than measured, so that it gets
/// the chance to show that it has recovered.
const STALE_SPEED: Nanos = 100 * MILLIS;
/// Packets that are put on a path in such a hope hold up all behind them, if it is in vain. So for
/// packets it must have been passed over for as long as it would take for this many bytes.
const BYTES_BETWEEN_HOPES: usize = 2 << 20;
/// Of a longer gap between two looks at the speeds, the rest was a pause in the traffic.
const LONGEST_GAP: Nanos = 20 * MILLIS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Packets that this end sends.
    Out = 0,
    /// Chunks that this end clears.
    In = 1,
}

/// Which of the planned paths are opened without a doubt to settle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Few,
    /// All, to learn which rails work.
    Scouting,
    /// All, for their bandwidth.
    All,
}

#[derive(Default)]
pub struct Paths {
    list: Vec<Path>,
    /// The paths that a policy sees, in an order that both ends share: the standby paths while
    /// they stand in, and else the others, the primaries.
    order: Vec<usize>,
    worked: usize,
    /// A bit for each of this end's standby rails.
    local_standby: u32,
    is_on_standby: bool,
    /// Paths that the kernel does not route out of their own interface, each with the cure.
    pub detours: Vec<(usize, String)>,
    speeds_refreshed: Nanos,
    pub remote_rails: Vec<RailEntry>,
    /// Of two peers one leads: its rails give the order, and the other answers on its path.
    pub leads: bool,
    /// For the primaries, and for the standby paths.
    pub has_spares: [bool; 2],
    pub reach: Reach,
    /// What has left for the peer since its reach was last weighed, and the endpoint's count then.
    pub demand: usize,
    pub endpoint_demand: u64,
    /// The path of the peer's latest frames.
    pub last_used: Option<usize>,
    /// When the peer last withdrew a rail.
    pub last_withdrawal: Nanos,
}

impl Deref for Paths {
    type Target = [Path];

    fn deref(&self) -> &[Path] {
        &self.list
    }
}

impl DerefMut for Paths {
    fn deref_mut(&mut self) -> &mut [Path] {
        &mut self.list
    }
}

impl Paths {
    pub fn find(&self, local: RailId, remote: RailId) -> Option<usize> {
        self.list
            .iter()
            .position(|path| path.local == local && path.remote == remote)
    }

    /// `None` when the peer has no such rail, or too many paths.
    pub fn find_or_add(&mut self, local: RailId, remote: RailId, now: Nanos) -> Option<usize> {
        self.find(local, remote).or_else(|| {
            (remote.index() < self.remote_rails.len() && self.list.len() < MAX_PATHS).then(|| {
                self.list.push(Path::new(local, remote, now));
                self.list.len() - 1
            })
        })
    }

    /// Where the path leads, unless that endpoint may be closing. The news of its successor may need
    /// this end's help, so the silence does not last.
    pub fn destination(&self, index: usize, now: Nanos) -> Option<&RailAddress> {
        let remote = &self.remote_rails[self[index].remote.index()];
        (!remote.is_withdrawn || now >= self.last_withdrawal + LONGEST_CLOSE)
            .then_some(&remote.current)
    }

    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// All that are planned or have worked, in an order that both ends share.
    pub fn listed(&self) -> Vec<usize> {
        let is_listed = |index: &usize| self[*index].is_planned || self[*index].health.has_worked();
        let mut listed = Vec::from_iter((0..self.len()).filter(is_listed));
        listed.sort_by_key(|&index| {
            let Path { local, remote, .. } = self[index];
            if self.leads {
                (local, remote)
            } else {
                (remote, local)
            }
        });
        listed
    }

    /// Forgets which paths are planned. `local_standby` has a bit for each of this end's standby rails.
    pub fn begin_plan(&mut self, local_standby: u32) {
        self.local_standby = local_standby;
        self.is_on_standby = false;
        self.list
            .iter_mut()
            .for_each(|path| path.is_planned = false);
    }

    /// Must follow when a path is planned, or comes up.
    pub fn reorder(&mut self) {
        let (standby, primaries): (Vec<_>, Vec<_>) =
            (self.listed().into_iter()).partition(|&index| self.is_standby(index));
        self.is_on_standby =
            (self.is_on_standby || primaries.is_empty()) && !self.any_primary_is_up();
        let order = if self.is_on_standby {
            standby
        } else {
            primaries
        };
        self.worked = (order.iter())
            .filter(|&&index| self[index].health.has_worked())
            .count();
        self.order = order;
    }

    /// Whether either end holds its rail in reserve.
    #[inline]
    pub fn is_standby(&self, index: usize) -> bool {
        self.are_standby(self[index].local, self[index].remote)
    }

    #[inline]
    pub fn are_standby(&self, local: RailId, remote: RailId) -> bool {
        self.local_standby >> local.0 & 1 != 0 || self.remote_rails[remote.index()].is_standby
    }

    /// Lasts until a primary is up. True unless it was so already.
    pub fn turn_to_standby(&mut self) -> bool {
        let is_new = !std::mem::replace(&mut self.is_on_standby, true);
        if is_new {
            self.reorder();
        }
        is_new
    }

    pub fn primaries(&self) -> impl Iterator<Item = &Path> + Clone {
        self.iter()
            .filter(|path| !self.are_standby(path.local, path.remote))
    }

    pub fn any_primary_is_up(&self) -> bool {
        self.primaries().any(|path| path.health.is_up())
    }

    pub fn any_is_up(&self) -> bool {
        self.list.iter().any(|path| path.health.is_up())
    }

    /// Whether more than one has ever worked.
    #[inline]
    pub fn has_choice(&self) -> bool {
        self.worked > 1
    }

    /// When a packet last began to wait for its report, on a path that is up.
    pub fn last_question(&self) -> Nanos {
        let up = self.iter().filter(|path| path.health.is_up());
        up.filter_map(|path| path.out.waiting_since)
            .max()
            .unwrap_or(0)
    }

    pub fn has_clean_other(&self, index: usize, now: Nanos) -> bool {
        let is_good = |path: &Path| path.health.is_up() && path.health.is_clean(now);
        let may_replace =
            |other| other != index && self.is_standby(other) <= self.is_standby(index);
        (0..self.len()).any(|other| may_replace(other) && is_good(&self[other]))
    }

    /// Among the primaries.
    pub fn has_idle(&self) -> bool {
        self.primaries()
            .any(|path| path.is_planned && path.health.is_idle())
    }

    /// How much the peer needs a path that is not up. A reopening takes all of a rail's paths away
    /// for a moment, which must not end the hold-down of the faulty one that caused it.
    pub fn need(&self, now: Nanos) -> Need {
        let healths = self.primaries().map(|path| &path.health);
        let working = healths.filter(|health| health.is_up() || health.has_just_moved(now));
        match working.map(|health| health.is_clean(now)).max() {
            // A standby is no better than a primary that loses packets.
            None if self.any_is_up() => Need::Some,
            None => Need::Dire,
            Some(false) => Need::Some,
            Some(true) => Need::None,
        }
    }

    /// A spare is given up once one of its rails has found a partner.
    pub fn is_worth_probing(&self, index: usize) -> bool {
        let path = &self[index];
        let is_partnered = || {
            self.iter().any(|other| {
                other.health.has_worked()
                    && (other.local == path.local || other.remote == path.remote)
            })
        };
        !path.health.is_up()
            && !path.health.is_idle()
            && (path.is_planned || path.health.has_worked() || path.is_spare && !is_partnered())
    }

    /// For what is small and urgent: the path that the peer is listening to, unless it is busy.
    pub fn quickest(&self, now: Nanos) -> Option<usize> {
        let wait = |index: usize| self[index].out.speed.time_for(self[index].backlog(now));
        let is_up = |index: &usize| self[*index].health.is_up();
        let warm = self
            .last_used
            .filter(is_up)
            .filter(|&index| self.is_standby(index) == self.is_on_standby)
            .filter(|&index| wait(index) < 100 * MICROS);
        warm.or_else(|| {
            (0..self.len()).filter(is_up).min_by_key(|&index| {
                let time = wait(index) + self[index].round_trip.rough();
                (self.is_standby(index), time)
            })
        })
    }

    /// Describes the paths of [`Self::order`]. `is_near` tells of this end's rails.
    pub fn describe(
        &self,
        direction: Direction,
        is_near: impl Fn(RailId) -> bool,
        now: Nanos,
        to: &mut Vec<RailState>,
    ) {
        let best = self
            .list
            .iter()
            .filter(|path| path.health.is_up())
            .filter_map(|path| path.round_trip.settled())
            .min();
        to.clear();
        to.extend(self.order.iter().map(|&index| {
            let (path, mut state) = (&self[index], RailState::default());
            state.usable = path.health.is_up();
            state.latency_ns =
                path.round_trip.settled().or(best).unwrap_or(100 * MICROS) as f64 / 2.0;
            match direction {
                Direction::Out => {
                    state.near = is_near(path.local);
                    state.answers = !self.leads && self.last_used == Some(index);
                    state.has_room = path.packet_bytes_in_flight() < path.window(direction);
                    (state.in_flight, state.bytes_per_ns) =
                        (path.backlog(now), path.out.speed.bytes_per_ns());
                }
                Direction::In => {
                    let inbound = &path.inbound;
                    state.near = self.remote_rails[path.remote.index()].near;
                    state.has_room = inbound.expected_bytes < path.window(direction)
                        && inbound.expected.len() < MAX_CTS;
                    (state.in_flight, state.bytes_per_ns) = (
                        path.chunk_bytes_in_flight(now),
                        inbound.speed.bytes_per_ns(),
                    );
                }
            }
            state
        }));
    }

    /// Raises the speeds of paths that are passed over while others are measured.
    pub fn refresh_speeds(&mut self, now: Nanos) {
        let gap = LONGEST_GAP.min(now - std::mem::replace(&mut self.speeds_refreshed, now));
        for direction in [Direction::Out, Direction::In] {
            let fresh = self.list.iter_mut().map(|path| &*path.speed(direction));
            let fresh =
                fresh.filter(|speed| speed.is_measured && now < speed.last_sample + STALE_SPEED);
            let Some(best) = fresh
                .map(|speed| speed.bytes_per_ns())
                .max_by(f64::total_cmp)
            else {
                continue;
            };
            for speed in self.list.iter_mut().map(|path| path.speed(direction)) {
                speed.passed_over += gap;
                let is_worth_the_risk = direction == Direction::In
                    || speed.passed_over >= speed.time_for(BYTES_BETWEEN_HOPES);
                if speed.bytes_per_ns() < best
                    && now >= speed.last_sample + STALE_SPEED
                    && is_worth_the_risk
                {
                    speed.guess(
                        if speed.is_measured {
                            best.min(1.5 * speed.bytes_per_ns())
                        } else {
                            best
                        },
                        now,
                    );
                }
            }
        }
    }
}
