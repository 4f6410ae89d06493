//! Which rail of one host should reach which of another. Hosts may differ in the number,
//! names and order of their rails, so the subnet counts first, and only then the name.

use super::model::{Node, Rail};

type Rule<'a> = &'a dyn Fn(&Rail, &Rail) -> bool;

/// Pairs of indexes into the two hosts' rails; no rail is in two.
pub fn pair_rails(one: &Node, other: &Node) -> Vec<[usize; 2]> {
    let knows = |node: &Node, rail: &Rail| {
        node.rail(&rail.name).is_some() || node.unused(&rail.name).is_some()
    };
    let rules: [Rule; 4] = [
        &|own, theirs| own.shares_subnet_with(theirs) && own.name == theirs.name,
        &|own, theirs| own.shares_subnet_with(theirs),
        &|own, theirs| own.name == theirs.name,
        &|own, theirs| !knows(other, own) && !knows(one, theirs),
    ];
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for rule in rules {
        for (left, own) in one.rails.iter().enumerate() {
            for (right, theirs) in other.rails.iter().enumerate() {
                let free = pairs.iter().all(|pair| pair[0] != left && pair[1] != right);
                if free && own.provider() == theirs.provider() && rule(own, theirs) {
                    pairs.push([left, right]);
                }
            }
        }
    }
    // With one address on both hosts (docker0), each would only talk to itself.
    pairs.retain(|&[left, right]| !one.rails[left].shares_address_with(&other.rails[right]));
    pairs.sort_unstable();
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(rails: &[(&str, &str)]) -> Node {
        let rail = |&(name, address): &(&str, &str)| Rail {
            name: name.into(),
            address: address.parse().ok().map(|address| (address, 24)),
            ..Rail::default()
        };
        Node {
            rails: rails.iter().map(rail).collect(),
            ..Node::default()
        }
    }

    #[test]
    fn the_subnet_outranks_the_name() {
        let one = node(&[("tcp:r0", "10.0.0.1"), ("tcp:r1", "10.0.1.1")]);
        let other = node(&[("tcp:r0", "10.0.1.2"), ("tcp:r1", "10.0.0.2")]);
        assert_eq!(pair_rails(&one, &other), [[0, 1], [1, 0]]);
    }

    #[test]
    fn routed_rails_pair_by_name_and_then_by_order_within_a_provider() {
        let one = node(&[
            ("cxi:cxi0", ""),
            ("tcp:eth0", "10.0.0.1"),
            ("tcp:eth1", "10.0.1.1"),
        ]);
        let other = node(&[("tcp:eth1", "10.9.1.2"), ("tcp:ens3", "10.9.0.2")]);
        assert_eq!(pair_rails(&one, &other), [[1, 1], [2, 0]]);
    }

    #[test]
    fn a_host_is_never_set_to_talk_to_itself() {
        let both = node(&[("tcp:docker0", "172.17.0.1")]);
        assert!(pair_rails(&both, &both).is_empty());
    }
}
