//! Which local rail should talk to which remote one.
//!
//! Rails of one subnet pair up, whatever their names and order. Those left over on both sides
//! may be routed, and pair up too; and last, those with link-local addresses. An interface pairs by
//! one of its addresses only. Both ends reach the same pairs from the same tables.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::ids::RailId;
use crate::wire::address::RailAddress;

/// What pairing knows of a rail.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub address: &'a RailAddress,
    /// Read only for local rails.
    pub prefix_len: u8,
    /// The rail that has the first address of the same interface, unless this is it.
    pub alias_of: Option<RailId>,
    pub is_standby: bool,
}

/// Why rails may reach each other, from the surest reason to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Subnet,
    /// They are of one kind. Over IP, that takes a route.
    Kind,
    /// Their addresses look alike on every link, so any two may or may not share one.
    LinkLocal,
}

/// Rails that may all reach each other.
#[derive(Debug, PartialEq, Eq)]
pub struct Group {
    pub basis: Basis,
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

impl Candidate<'_> {
    fn ip(&self) -> Option<IpAddr> {
        self.address.socket().map(|socket| socket.ip())
    }

    fn may_reach(&self, other: &Self, basis: Basis) -> bool {
        let link_local = [self, other].map(|it| it.address.is_link_local());
        self.address.talks_to(other.address)
            && match basis {
                Basis::Subnet => {
                    (self.subnet().zip(other.ip())).is_some_and(|(subnet, ip)| subnet.contains(&ip))
                }
                Basis::Kind => link_local == [false; 2],
                Basis::LinkLocal => link_local == [true; 2],
            }
    }

    /// Somebody may have cut 169.254.0.0/16 into real subnets.
    fn subnet(&self) -> Option<IpNet> {
        let subnet = IpNet::new(self.ip()?, self.prefix_len).ok()?;
        let is_cut = subnet.addr().is_ipv4() && self.prefix_len > 16;
        (is_cut || !self.address.is_link_local()).then_some(subnet)
    }
}

/// One end's rails that have no partner yet, in the order of their addresses.
struct Unpaired<'a>(Vec<(RailId, Candidate<'a>)>);

impl<'a> Unpaired<'a> {
    fn new(own: &[Candidate<'a>], others: &[Candidate], same_stack: bool) -> Self {
        let leads_back = |rail: &Candidate| {
            let is_theirs = |ip| others.iter().any(|other| other.ip() == Some(ip));
            !same_stack
                && rail
                    .ip()
                    .is_some_and(|ip| ip.is_loopback() || is_theirs(ip))
        };
        let mut rails = Vec::from_iter((0..).map(RailId).zip(own.iter().copied()));
        rails.retain(|(_, rail)| !leads_back(rail));
        rails.sort_by_key(|(_, rail)| rail.ip());
        Self(rails)
    }

    fn iter(&self) -> impl Iterator<Item = &Candidate<'a>> {
        self.0.iter().map(|(_, rail)| rail)
    }

    /// Takes one fitting address of each interface that has any, and drops its others.
    fn take(&mut self, fits: impl Fn(&Candidate) -> bool) -> Vec<RailId> {
        let port = |(id, rail): &(RailId, Candidate)| rail.alias_of.unwrap_or(*id);
        let mut taken = Vec::new();
        while let Some(&first) = self.0.iter().find(|(_, rail)| fits(rail)) {
            taken.push(first.0);
            self.0.retain(|other| port(other) != port(&first));
        }
        taken
    }
}

/// Unless the peer is on the same network stack, an address that both have, such as docker0's, would
/// lead back here and is left out.
pub fn groups(local: &[Candidate], remote: &[Candidate], same_stack: bool) -> Vec<Group> {
    let mut locals = Unpaired::new(local, remote, same_stack);
    let mut remotes = Unpaired::new(remote, local, same_stack);
    // A standby rail must not take the partner of one that would carry traffic.
    let rounds: [fn(&Candidate) -> bool; 4] = [
        |rail| !rail.is_standby && rail.alias_of.is_none(),
        |rail| !rail.is_standby,
        |rail| rail.alias_of.is_none(),
        |_| true,
    ];
    let mut groups = Vec::new();
    for basis in [Basis::Subnet, Basis::Kind, Basis::LinkLocal] {
        for takes_part in rounds {
            loop {
                let fits = |own: &Candidate, other: &Candidate| {
                    takes_part(own) && takes_part(other) && own.may_reach(other, basis)
                };
                let has_partner = |own: &&Candidate| remotes.iter().any(|other| fits(own, other));
                let Some(&seed) = locals.iter().find(has_partner) else {
                    break;
                };
                groups.push(Group {
                    basis,
                    local: locals.take(|own| fits(&seed, own)),
                    remote: remotes.take(|other| fits(&seed, other)),
                });
            }
        }
    }
    groups
}

/// The groups that there would be if each address had an interface to itself.
pub fn groups_by_address(
    local: &[Candidate],
    remote: &[Candidate],
    same_stack: bool,
) -> Vec<Group> {
    let [local, remote] = [local, remote].map(|rails| {
        Vec::from_iter(rails.iter().map(|&rail| Candidate {
            alias_of: None,
            ..rail
        }))
    });
    groups(&local, &remote, same_stack)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `+` marks a further address of the interface before, and a `~` a standby rail.
    fn candidates<'a>(texts: &[&str], addresses: &'a [RailAddress]) -> Vec<Candidate<'a>> {
        let candidate = |(index, address)| {
            let port = (0..=index).rfind(|&it: &usize| !texts[it].starts_with('+'));
            Candidate {
                address,
                prefix_len: 24,
                alias_of: port.filter(|&it| it != index).map(|it| RailId(it as u8)),
                is_standby: texts[index].starts_with('~'),
            }
        };
        addresses.iter().enumerate().map(candidate).collect()
    }

    /// Both ends must agree on them.
    fn pairs(local: &[&str], remote: &[&str]) -> Vec<(u8, u8)> {
        let mut theirs = Vec::from_iter(own_pairs(remote, local).iter().map(|&(a, b)| (b, a)));
        theirs.sort_unstable();
        assert_eq!(own_pairs(local, remote), theirs);
        theirs
    }

    fn own_pairs(local: &[&str], remote: &[&str]) -> Vec<(u8, u8)> {
        let parse = |text: &&str| {
            let ip: IpAddr = text.trim_start_matches(['+', '~']).parse().unwrap();
            RailAddress::from_socket(1, (ip, 1000).into())
        };
        let [own, theirs] = [local, remote].map(|texts| Vec::from_iter(texts.iter().map(parse)));
        let groups = groups(
            &candidates(local, &own),
            &candidates(remote, &theirs),
            false,
        );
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
    fn an_interface_pairs_once_by_the_best_address_that_the_peer_shares() {
        let local = ["10.9.0.1", "+10.0.0.1", "+fe80::1"];
        assert_eq!(pairs(&local, &["10.9.0.2", "+10.0.0.2"]), [(0, 0)]);
        assert_eq!(pairs(&local, &["10.0.0.2", "+fe80::2"]), [(1, 0)]);
        assert_eq!(pairs(&local, &["fe80::2"]), [(2, 0)]);
    }

    #[test]
    fn a_link_local_address_pairs_with_no_routed_one() {
        assert_eq!(pairs(&["169.254.40.9"], &["10.0.0.2"]), []);
    }

    #[test]
    fn standby_rails_pair_with_what_the_others_leave() {
        let local = ["~10.0.0.1", "10.0.0.2"];
        assert_eq!(pairs(&local, &["10.0.0.3", "~10.0.0.4"]), [(0, 1), (1, 0)]);
        assert_eq!(pairs(&["~10.0.0.1", "10.1.0.1"], &["10.0.0.3"]), [(0, 0)]);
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
