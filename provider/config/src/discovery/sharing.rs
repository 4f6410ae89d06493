//! How the ranks of a node share its RDMA NICs out, since each endpoint pins tens of megabytes.
//!
//! Ranks never confer, and none knows where the others are bound. So what must hold for all of them
//! together rests only on what all know alike:
//!
//! - Each NIC is the *duty* of one local rank, so every NIC is used.
//! - Subnets may not be routed to each other. Every rank takes a NIC in the *hub*, a subnet that all
//!   nodes which are cabled alike choose alike, so any two ranks have a way to each other.
//!
//! The rest of a rank's share is the fastest and nearest that there is.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use ipnet::IpNet;

use super::locality::{Seat, Slot};
use crate::MAX_RAILS;

/// One to carry on when the other fails.
const LEAST_SHARE: usize = 2;
/// A NIC that is more than this many times slower than the fastest is taken only as a duty.
const SLOW: u64 = 2;
/// A link that trains down to one lane of four must not move its node's hub.
const TOO_SLOW_FOR_A_HUB: u64 = 4;

/// NICs of one subnet reach each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subnet {
    /// The provider knows of one network only.
    #[default]
    Whole,
    Ip(IpNet),
    Named(String),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Nic {
    pub subnet: Subnet,
    pub speed_mbit: Option<u64>,
    pub slot: Slot,
}

/// The NICs of one kind on a node.
pub(super) struct Nics {
    pub usable: Vec<Nic>,
    /// Those that are down or will not open here, though their like may work on other nodes.
    pub lost: Vec<Nic>,
}

impl Nics {
    /// The rank's share, as indices of `usable`. That in the hub comes first, so that it is sure
    /// of a place in the endpoint's address.
    pub fn share(&self, seat: &Seat) -> Vec<usize> {
        let all = Vec::from_iter(0..self.usable.len());
        if seat.ranks == 1 || all.len() <= LEAST_SHARE {
            return all;
        }
        let hub = self.hub().unwrap_or(&self.usable[0].subnet);
        let in_hub = |nic: &usize| self.usable[*nic].subnet == *hub;
        let (inside, outside): (Vec<_>, Vec<_>) = all.iter().partition(|nic| in_hub(nic));
        if inside.is_empty() {
            // Ranks of other nodes have the hub and any one of the rest.
            return all;
        }

        let fair = all.len().div_ceil(seat.ranks);
        let most = if fair == 1 { LEAST_SHARE } else { MAX_RAILS };
        let duty = self.duty(seat);
        let best = |nics: &[usize]| self.best_first(nics, seat, &duty, fair);
        let mut wishes = Vec::new();
        if !duty.iter().any(in_hub) {
            wishes.push(best(&inside)[0]);
        }
        // A second subnet survives the loss of the first one's switch.
        let has_second_subnet = outside.iter().any(|&nic| !self.is_slow(nic));
        if has_second_subnet && duty.iter().all(in_hub) {
            wishes.push(best(&outside)[0]);
        }
        wishes.extend(best(&all).into_iter().take(fair.max(LEAST_SHARE)));

        let mut share = duty.clone();
        for nic in wishes {
            if share.len() < most && !share.contains(&nic) {
                share.push(nic);
            }
        }
        share.sort_by_key(|nic| (!in_hub(nic), *nic));
        share
    }

    /// The subnet with the most NICs, and of such the lowest. `None` if the usable have only one.
    pub fn hub(&self) -> Option<&Subnet> {
        let first = &self.usable.first()?.subnet;
        self.usable.iter().find(|nic| nic.subnet != *first)?;
        let known = self.usable.iter().chain(&self.lost);
        let fast = known.filter(|nic| !self.is_outrun(nic, TOO_SLOW_FOR_A_HUB));
        let subnets: Vec<_> = fast.map(|nic| &nic.subnet).collect();
        let size = |subnet| subnets.iter().filter(|&&other| other == subnet).count();
        let ranked = subnets.iter().copied();
        ranked.min_by_key(|&subnet| (Reverse(size(subnet)), subnet))
    }

    /// NICs in the order of their NUMA nodes go to blocks of ranks in theirs, and so are near if the
    /// launcher deals ranks out in blocks. Within a block, a NIC goes to a rank that is also near
    /// if it deals them out in turn.
    fn duty(&self, seat: &Seat) -> Vec<usize> {
        let (count, node) = (self.usable.len(), |nic: &usize| {
            self.usable[*nic].slot.numa_node
        });
        let mut by_node = Vec::from_iter(0..count);
        by_node.sort_by_key(node);
        let nodes = Vec::from_iter(by_node.chunk_by(|a, b| node(a) == node(b)));
        let nics = nodes.iter().enumerate();
        let nics = nics.flat_map(|(turn, nics)| nics.iter().map(move |&nic| (turn, nic)));
        let own = nics.enumerate().filter_map(|(place, (turn, nic))| {
            let block = place * seat.ranks / count..(place + 1) * seat.ranks / count;
            let in_turn = block.clone().find(|rank| rank % nodes.len() == turn);
            (in_turn.unwrap_or(block.start) == seat.local_rank).then_some(nic)
        });
        own.collect()
    }

    /// The nearest of the fastest, and then the others by distance, the slow ones last. Among equals
    /// a rank begins with its duty, or else `step` further on than the rank before it.
    fn best_first(&self, nics: &[usize], seat: &Seat, duty: &[usize], step: usize) -> Vec<usize> {
        let merit = |nic: &usize| {
            let distance = seat.distance_to(&self.usable[*nic].slot);
            (self.is_slow(*nic), distance)
        };
        let mut order = nics.to_vec();
        order.sort_by_key(merit);
        for equals in order.chunk_by_mut(|a, b| merit(a) == merit(b)) {
            let first = equals.iter().position(|nic| duty.contains(nic));
            equals.rotate_left(first.unwrap_or_else(|| seat.first_of(equals.len(), step)));
        }
        let speed = |place: &usize| Reverse(self.usable[order[*place]].speed_mbit);
        if let Some(fastest) = (0..order.len()).min_by_key(speed) {
            order[..=fastest].rotate_right(1);
        }
        order
    }

    fn is_slow(&self, nic: usize) -> bool {
        self.is_outrun(&self.usable[nic], SLOW)
    }

    /// Whether another is more than `factor` times as fast.
    fn is_outrun(&self, nic: &Nic, factor: u64) -> bool {
        let mut speeds = self.usable.iter().filter_map(|other| other.speed_mbit);
        nic.speed_mbit
            .is_some_and(|own| speeds.any(|other| other > own * factor))
    }
}
