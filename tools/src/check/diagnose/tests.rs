//! Made-up clusters with two rails, `tcp:r0` and `tcp:r1`, on hosts named by letters.

use super::*;
use crate::check::model::{Measurement, Node, Rail};
use crate::exercise::stream::Tally;

/// `speed` gives Mbit/s for a pair, such as "ab", and a rail; 0 is a dead link.
fn cluster(hosts: &str, speed: impl Fn(&str, usize) -> f64) -> Report {
    let name = |rail: usize| format!("tcp:r{rail}");
    let rail = |rail| Rail {
        name: name(rail),
        speed_mbit: Some(1000),
        ..Rail::default()
    };
    let mut report = Report::default();
    for (index, one) in hosts.char_indices() {
        report.hosts.push(Node {
            name: one.into(),
            rails: vec![rail(0), rail(1)],
            ..Node::default()
        });
        for other in hosts[index + 1..].chars() {
            let test = |rail| {
                let measurement = match speed(&format!("{one}{other}"), rail) {
                    0.0 => Measurement::failed("silent".into()),
                    mbit => Measurement {
                        bandwidth_mbit: Some([1000.0, mbit]),
                        ..Default::default()
                    },
                };
                RailTest {
                    ends: [name(rail), name(rail)],
                    measurement,
                    ..RailTest::default()
                }
            };
            let (hosts, rails) = ([one.into(), other.into()], vec![test(0), test(1)]);
            report.pairs.push(Pair {
                hosts,
                rails,
                linked: None,
            });
        }
    }
    report
}

/// `mbit` on the links that `affected` picks, and full speed on the others.
fn cluster_with(hosts: &str, mbit: f64, affected: impl Fn(&str, usize) -> bool) -> Report {
    cluster(
        hosts,
        |pair, rail| if affected(pair, rail) { mbit } else { 1000.0 },
    )
}

fn faults(mut report: Report) -> Vec<String> {
    conclude(&mut report, 0.5);
    assert_eq!(report.ok, report.faults.is_empty());
    report
        .faults
        .into_iter()
        .map(|fault| fault.message)
        .collect()
}

fn straddles(pair: &str) -> bool {
    pair != "ab" && pair != "cd"
}

#[test]
fn ordinary_scatter_is_no_fault() {
    assert!(faults(cluster_with("abcd", 600.0, |pair, _| pair.contains('b'))).is_empty());
}

#[test]
fn each_dead_port_is_named_once() {
    let report = cluster_with("abcd", 0.0, |pair, rail| {
        rail == 1 && pair.contains(['c', 'd'])
    });
    assert_eq!(
        faults(report),
        [
            "dead rail: tcp:r1 on c: silent",
            "dead rail: tcp:r1 on d: silent"
        ]
    );
}

#[test]
fn a_dead_switch_and_a_dead_path_blame_no_host() {
    let switch = cluster_with("abc", 0.0, |_, rail| rail == 0);
    assert_eq!(
        faults(switch),
        ["dead rail: tcp:r0 between all hosts: silent"]
    );
    let path = cluster_with("abc", 0.0, |pair, rail| rail == 0 && pair == "ac");
    assert_eq!(faults(path), ["dead rail: tcp:r0 between a and c: silent"]);
}

#[test]
fn islands_are_named_in_place_of_their_dead_links() {
    let all = cluster_with("abcd", 0.0, |pair, _| straddles(pair));
    assert_eq!(
        faults(all),
        ["islands: [a, b], [c, d] cannot reach each other on any rail"]
    );
    let one = cluster_with("abcd", 0.0, |pair, rail| rail == 1 && straddles(pair));
    assert_eq!(
        faults(one),
        ["islands: [a, b], [c, d] cannot reach each other on tcp:r1"]
    );
}

#[test]
fn a_port_that_is_slow_in_one_direction_is_named() {
    let report = cluster_with("abc", 100.0, |pair, rail| rail == 0 && pair.contains('a'));
    assert_eq!(
        faults(report),
        ["slow rail: tcp:r0 on a: 100 Mbit/s, where its fellows do 1000"]
    );
}

#[test]
fn a_rail_is_slow_beside_the_others_unless_it_claims_to_be() {
    let mut report = cluster_with("ab", 100.0, |_, rail| rail == 1);
    assert!(faults(report.clone())[0].starts_with("slow rail: tcp:r1 between a and b"));
    report
        .hosts
        .iter_mut()
        .for_each(|node| node.rails[1].speed_mbit = Some(100));
    assert!(faults(report).is_empty());
}

#[test]
fn crossed_cables_are_blamed_on_the_odd_host_and_not_called_dead() {
    let mut report = cluster_with("abc", 0.0, |pair, _| pair.contains('c'));
    for pair in &mut report.pairs[1..] {
        pair.rails[0].cabled_to = Some("tcp:r1".into());
        pair.rails[1].cabled_to = Some("tcp:r0".into());
    }
    let expected =
        "swapped rails: tcp:r0 and tcp:r1 on c: the cable of tcp:r0 on a leads to tcp:r1 on c";
    assert_eq!(faults(report), [expected]);
}

#[test]
fn disorder_over_plait_is_a_fault() {
    let mut report = cluster("ab", |_, _| 1000.0);
    let stream = Some(Tally {
        messages: 9,
        out_of_order: 2,
        ..Tally::default()
    });
    report.pairs[0].linked = Some(Measurement {
        stream,
        ..Measurement::default()
    });
    assert!(
        faults(report)[0].starts_with("linked endpoint: between a and b: 9 messages: 2 out of")
    );
}
