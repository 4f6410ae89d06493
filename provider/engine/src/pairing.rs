//! Which local rail should talk to which remote one.
//!
//! Rails of one subnet pair up, whatever their names and order. Those left over on both sides
//! may be routed, and pair up too. Both ends reach the same pairs from the same tables.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::ids::RailId;
use crate::wire::address::RailAddress;

/// Rails that may all reach each other.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub local: Vec<RailId>,
    pub remote: Vec<RailId>,
}

impl Group {
    /// One pair for each rail of the larger side if `cover_all`, else of the smaller.
    pub fn pairs(&self, cover_all: bool) -> impl Iterator<Item = (RailId, RailId)> {
        let (local, remote) = (self.local.len(), self.remote.len());
        let count = if cover_all {
            local.max(remote)
        } else {
            local.min(remote)
        };
        (0..count).map(move |index| (self.local[index % local], self.remote[index % remote]))
    }
}

fn ip(address: &RailAddress) -> Option<IpAddr> {
    address.socket().map(|socket| socket.ip())
}

fn in_subnet((local, prefix_len): (&RailAddress, u8), other: &RailAddress) -> bool {
    let subnet = ip(local).and_then(|own| IpNet::new(own, prefix_len).ok());
    let holds_other = subnet
        .zip(ip(other))
        .is_some_and(|(subnet, ip)| subnet.contains(&ip));
    local.talks_to(other) && holds_other
}

/// `local` has each rail's address and prefix length. Unless the peer is on the same network
/// stack, an address that both have, such as docker0's, would lead back here and is left out.
pub fn groups(
    local: &[(&RailAddress, u8)],
    remote: &[&RailAddress],
    same_stack: bool,
) -> Vec<Group> {
    let leads_back = |address: &RailAddress, others: &[&RailAddress]| {
        !same_stack
            && ip(address).is_some_and(|own| {
                own.is_loopback() || others.iter().any(|other| ip(other) == Some(own))
            })
    };
    let own: Vec<_> = local.iter().map(|rail| rail.0).collect();
    let mut locals: Vec<usize> = (0..local.len()).collect();
    let mut remotes: Vec<usize> = (0..remote.len()).collect();
    locals.retain(|&index| !leads_back(local[index].0, remote));
    remotes.retain(|&index| !leads_back(remote[index], &own));
    locals.sort_by_key(|&index| ip(local[index].0));
    remotes.sort_by_key(|&index| ip(remote[index]));

    let mut groups = Vec::new();
    let by_kind = |rail: (&RailAddress, u8), other: &RailAddress| rail.0.talks_to(other);
    for belongs in [in_subnet, by_kind] {
        while let Some(&seed) = locals.iter().find(|&&own| {
            remotes
                .iter()
                .any(|&other| belongs(local[own], remote[other]))
        }) {
            let id = |index: usize| RailId(index as u8);
            groups.push(Group {
                local: locals
                    .extract_if(.., |own| {
                        *own == seed || belongs(local[seed], local[*own].0)
                    })
                    .map(id)
                    .collect(),
                remote: remotes
                    .extract_if(.., |other| belongs(local[seed], remote[*other]))
                    .map(id)
                    .collect(),
            });
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(local: &[&str], remote: &[&str]) -> Vec<(u8, u8)> {
        let parse =
            |ip: &&str| RailAddress::from_socket(1, (ip.parse::<IpAddr>().unwrap(), 1000).into());
        let (local, remote): (Vec<_>, Vec<_>) = (
            local.iter().map(parse).collect(),
            remote.iter().map(parse).collect(),
        );
        let local: Vec<_> = local.iter().map(|address| (address, 24)).collect();
        let groups = groups(&local, &remote.iter().collect::<Vec<_>>(), false);
        let mut pairs: Vec<_> = groups
            .iter()
            .flat_map(|group| group.pairs(true))
            .map(|(a, b)| (a.0, b.0))
            .collect();
        pairs.sort();
        pairs
    }

    #[test]
    fn rails_pair_by_subnet_not_by_order() {
        assert_eq!(
            pairs(
                &["10.0.0.1", "10.0.1.1", "10.0.2.1"],
                &["10.0.1.2", "10.0.0.2"]
            ),
            [(0, 1), (1, 0)]
        );
    }

    #[test]
    fn an_address_that_both_nodes_have_is_never_dialled() {
        assert_eq!(
            pairs(&["172.17.0.1", "10.0.0.1"], &["172.17.0.1", "10.0.0.2"]),
            [(1, 1)]
        );
    }

    #[test]
    fn routed_rails_pair_up_and_cover_the_larger_side() {
        assert_eq!(
            pairs(
                &["10.1.0.1", "10.1.1.1", "10.1.2.1"],
                &["10.2.0.1", "10.2.1.1"]
            ),
            [(0, 0), (1, 1), (2, 0)]
        );
    }
}
