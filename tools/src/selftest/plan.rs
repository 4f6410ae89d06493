//! Which ranks test what together. No I/O.
//!
//! Each node is tested with one other, so the time does not grow with the job; `plait check` is
//! for every pair. The first node that has two ranks is also tested within itself.

use super::protocol::Subject;
use super::report::{Node, Pair, Row};
use crate::check::pairing::pair_rails;

/// In the order in which they should start.
pub fn pairs(nodes: &[Node]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    if let [first, _, ..] = nodes {
        let partners = nodes.chunks(2).map(|two| match two {
            [one, other] => between(one, other),
            _ => between(first, &two[0]),
        });
        pairs.extend(partners);
    }
    let crowded = nodes.iter().find(|node| node.ranks.len() > 1);
    pairs.extend(crowded.map(|node| within(node, nodes.len() == 1)));
    pairs
}

fn between(one: &Node, other: &Node) -> Pair {
    let mut rows = vec![through_plait("plait", Subject::Plait)];
    let pairs = pair_rails(&one.inventory.candidates, &other.inventory.candidates);
    for pair in pairs.into_iter().filter(|pair| pair.is_plain()) {
        let [left, right] = pair.ends;
        rows.push(bare([
            &one.inventory.rails[left].name,
            &other.inventory.rails[right].name,
        ]));
    }
    Pair {
        ranks: [one.ranks[0], other.ranks[0]],
        hosts: [one, other].map(|node| node.system.host.clone()),
        is_within_node: false,
        rows,
    }
}

/// With no other node to talk to, each rail talks to itself.
fn within(node: &Node, is_alone: bool) -> Pair {
    let mut rows = vec![through_plait("plait", Subject::Plait)];
    let labels = || node.inventory.rails.iter().map(|rail| rail.name.as_str());
    if is_alone && labels().next().is_some() {
        // `tcp:eth0#2` is a second rail on `tcp:eth0`.
        let rails: Vec<&str> = labels()
            .filter_map(|label| label.split('#').next())
            .collect();
        rows.push(through_plait(
            "plait without shm",
            Subject::PlaitOver(rails.join("+")),
        ));
        rows.extend(labels().map(|label| bare([label, label])));
    }
    Pair {
        ranks: [node.ranks[0], node.ranks[1]],
        hosts: [node, node].map(|node| node.system.host.clone()),
        is_within_node: true,
        rows,
    }
}

fn through_plait(name: &str, subject: Subject) -> Row {
    Row::new(name.into(), [subject.clone(), subject])
}

fn bare(labels: [&str; 2]) -> Row {
    let name = match labels {
        [one, other] if one == other => format!("bare {one}"),
        [one, other] => format!("bare {one} to {other}"),
    };
    Row::new(name, labels.map(|label| Subject::BareRail(label.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks_of_pairs(nodes: &[&[usize]]) -> Vec<[usize; 2]> {
        let node = |ranks: &&[usize]| Node {
            ranks: ranks.to_vec(),
            ..Node::default()
        };
        let nodes: Vec<Node> = nodes.iter().map(node).collect();
        pairs(&nodes).iter().map(|pair| pair.ranks).collect()
    }

    #[test]
    fn every_node_has_a_partner_and_one_is_tested_within_itself() {
        assert_eq!(ranks_of_pairs(&[&[0, 1, 2]]), [[0, 1]]);
        assert_eq!(ranks_of_pairs(&[&[0], &[1], &[2], &[3]]), [[0, 1], [2, 3]]);
        assert_eq!(
            ranks_of_pairs(&[&[0], &[1, 3], &[2, 4]]),
            [[0, 1], [0, 2], [1, 3]]
        );
    }
}
