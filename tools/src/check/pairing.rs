//! Which rail of one host should reach which of another. The provider's own code decides, so a
//! check tests the paths that a job would use.

use std::net::IpAddr;

use plait_config::RailPlan;
use plait_engine::pairing::groups;
use plait_engine::wire::provider::provider_number;
use plait_engine::{Family, RailAddress};
use serde::{Deserialize, Serialize};

/// What pairing needs to know of a rail.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Candidate {
    /// As libfabric has it. `net` and `tcp` have one label, but do not pair.
    provider: String,
    /// With the length of its prefix.
    address: Option<(IpAddr, u8)>,
    link_up: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RailPair {
    /// Indexes into the two hosts' rails. The host with fewer has some in several pairs.
    pub ends: [usize; 2],
    /// If pairs of one group fail, plait tries them crosswise.
    pub group: usize,
    /// Other pairings would have done as well, and the order of addresses chose this one.
    pub is_arbitrary: bool,
}

impl From<&RailPlan> for Candidate {
    fn from(rail: &RailPlan) -> Self {
        Self {
            provider: rail.provider.clone(),
            address: rail
                .address
                .map(|address| (address.addr(), address.prefix_len())),
            link_up: rail.link_up,
        }
    }
}

impl Candidate {
    /// With its prefix's length. Pairing reads neither a port nor the bytes of an opaque address.
    fn rail_address(&self) -> (RailAddress, u8) {
        let provider = provider_number(&self.provider);
        match self.address {
            Some((ip, prefix)) => (RailAddress::from_socket(provider, (ip, 0).into()), prefix),
            None => {
                let opaque = RailAddress::new(provider, Family::Opaque, &[0]);
                (opaque.expect("one byte fits"), 0)
            }
        }
    }
}

/// A rail whose link is down takes its partner, as in a job, but that pair is left out.
pub fn pair_rails(one: &[Candidate], other: &[Candidate]) -> Vec<RailPair> {
    let [own, theirs] =
        [one, other].map(|rails| Vec::from_iter(rails.iter().map(Candidate::rail_address)));
    let local = Vec::from_iter(own.iter().map(|(address, prefix)| (address, *prefix)));
    let remote = Vec::from_iter(theirs.iter().map(|(address, _)| address));
    let mut pairs = Vec::new();
    for (group, rails) in groups(&local, &remote, false).iter().enumerate() {
        pairs.extend(rails.pairs(true).map(|(left, right)| RailPair {
            ends: [left.index(), right.index()],
            group,
            is_arbitrary: rails.local.len() > 1 || rails.remote.len() > 1,
        }));
    }
    pairs.retain(|pair| one[pair.ends[0]].link_up && other[pair.ends[1]].link_up);
    pairs.sort_unstable_by_key(|pair| pair.ends);
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(provider: &str, addresses: &[&str]) -> Vec<Candidate> {
        let rail = |address: &&str| Candidate {
            provider: provider.into(),
            address: address.parse().ok().map(|ip| (ip, 24)),
            link_up: true,
        };
        addresses.iter().map(rail).collect()
    }

    fn ends(one: &[Candidate], other: &[Candidate]) -> Vec<[usize; 2]> {
        let pairs = pair_rails(one, other);
        pairs.iter().map(|pair| pair.ends).collect()
    }

    #[test]
    fn the_subnet_outranks_the_order() {
        let one = host("tcp", &["10.0.0.1", "10.0.1.1"]);
        let other = host("tcp", &["10.0.1.2", "10.0.0.2"]);
        assert_eq!(ends(&one, &other), [[0, 1], [1, 0]]);
    }

    #[test]
    fn rails_without_ip_pair_in_order_and_cover_the_larger_side() {
        let (one, other) = (host("cxi", &[""; 3]), host("cxi", &[""; 2]));
        assert_eq!(ends(&one, &other), [[0, 0], [1, 1], [2, 0]]);
    }

    #[test]
    fn the_tcp_providers_of_two_libfabrics_do_not_pair() {
        let (one, other) = (host("net", &["10.0.0.1"]), host("tcp", &["10.0.0.2"]));
        assert!(ends(&one, &other).is_empty());
    }

    #[test]
    fn a_routed_rail_whose_link_is_down_does_not_shift_the_others() {
        let one = host("tcp", &["10.1.0.1", "10.1.1.1"]);
        let mut other = host("tcp", &["10.2.1.1", "10.2.0.1"]);
        other[1].link_up = false;
        assert_eq!(ends(&one, &other), [[1, 0]]);
    }

    #[test]
    fn a_host_is_never_set_to_talk_to_itself() {
        let both = host("tcp", &["172.17.0.1"]);
        assert!(ends(&both, &both).is_empty());
    }
}
