//! Which rail of one host should reach which of another. The provider's own code decides, so a
//! check tests the paths that a job would use.

use std::net::IpAddr;

use plait_config::RailPlan;
use plait_engine::pairing::{self, Basis, Group};
use plait_engine::wire::provider::provider_number;
use plait_engine::{Family, RailAddress, RailId};
use serde::{Deserialize, Serialize};

/// What pairing needs to know of a rail.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Candidate {
    /// As libfabric has it.
    provider: String,
    /// With the length of its prefix.
    address: Option<(IpAddr, u8)>,
    link_up: bool,
    #[serde(default)]
    is_standby: bool,
    /// The candidate at the first address of the same interface, unless this is it.
    #[serde(default)]
    alias_of: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct RailPair {
    /// Indexes into the two hosts' rails. The host with fewer has some in several pairs.
    pub ends: [usize; 2],
    /// Indexes into their candidates: those rails, or aliases of them.
    pub addresses: [usize; 2],
    pub basis: Basis,
    /// If pairs of one group fail, plait tries them crosswise.
    pub group: usize,
    /// Other pairings would have done as well, and the order of addresses chose this one.
    pub is_arbitrary: bool,
}

impl RailPair {
    /// Whether the rails' names are enough to open them to each other.
    pub fn is_plain(&self) -> bool {
        self.ends == self.addresses && self.basis != Basis::LinkLocal
    }

    /// This pair's first rail with the other's second.
    pub fn crossed_with(self, other: Self) -> Self {
        Self {
            ends: [self.ends[0], other.ends[1]],
            addresses: [self.addresses[0], other.addresses[1]],
            is_arbitrary: self.basis == Basis::LinkLocal,
            ..self
        }
    }
}

impl Candidate {
    pub fn new(rail: &RailPlan, alias_of: Option<usize>) -> Self {
        Self {
            provider: rail.provider.clone(),
            address: rail
                .address
                .map(|address| (address.addr(), address.prefix_len())),
            link_up: rail.link_up,
            is_standby: rail.is_standby,
            alias_of,
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.address.map(|(ip, _)| ip)
    }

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
    let groups = group(one, other, pairing::groups);
    let mut pairs = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        pairs.extend(
            group
                .pairs(true)
                .map(|ids| pair([one, other], ids, index, group)),
        );
    }
    pairs.retain(|pair| one[pair.ends[0]].link_up && other[pair.ends[1]].link_up);
    pairs.sort_unstable_by_key(|pair| pair.ends);
    pairs
}

/// The same two interfaces at other addresses, which a job tries if that pair does not answer.
pub fn other_addresses(one: &[Candidate], other: &[Candidate], failed: RailPair) -> Vec<RailPair> {
    let mut pairs = Vec::new();
    for group in &group(one, other, pairing::groups_by_address) {
        for &left in &group.local {
            let ids = group.remote.iter().map(|&right| (left, right));
            pairs.extend(ids.map(|ids| pair([one, other], ids, usize::MAX, group)));
        }
    }
    pairs.retain(|pair| pair.ends == failed.ends && pair.addresses != failed.addresses);
    pairs
}

fn pair(hosts: [&[Candidate]; 2], ids: (RailId, RailId), index: usize, group: &Group) -> RailPair {
    let addresses = [ids.0.index(), ids.1.index()];
    RailPair {
        ends: [0, 1].map(|side| {
            hosts[side][addresses[side]]
                .alias_of
                .unwrap_or(addresses[side])
        }),
        addresses,
        basis: group.basis,
        group: index,
        is_arbitrary: group.local.len() > 1
            || group.remote.len() > 1
            || group.basis == Basis::LinkLocal,
    }
}

fn group(
    one: &[Candidate],
    other: &[Candidate],
    grouping: fn(&[pairing::Candidate], &[pairing::Candidate], bool) -> Vec<Group>,
) -> Vec<Group> {
    let hosts = [one, other];
    let addresses = hosts.map(|rails| Vec::from_iter(rails.iter().map(Candidate::rail_address)));
    let [local, remote] = [0, 1].map(|side| {
        let rails = hosts[side].iter().zip(&addresses[side]);
        Vec::from_iter(
            rails.map(|(rail, (address, prefix_len))| pairing::Candidate {
                address,
                prefix_len: *prefix_len,
                alias_of: rail.alias_of.map(|port| RailId(port as u8)),
                is_standby: rail.is_standby,
            }),
        )
    });
    grouping(&local, &remote, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(provider: &str, addresses: &[&str]) -> Vec<Candidate> {
        let rail = |address: &&str| Candidate {
            provider: provider.into(),
            address: address.parse().ok().map(|ip| (ip, 24)),
            link_up: true,
            is_standby: false,
            alias_of: None,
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
    fn the_tcp_providers_of_two_libfabrics_pair() {
        let (one, other) = (host("net", &["10.0.0.1"]), host("tcp", &["10.0.0.2"]));
        assert_eq!(ends(&one, &other), [[0, 0]]);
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
