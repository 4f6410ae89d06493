//! Counters that wrap. A lane's positions do so early in every test; these take longer.

use crate::cluster::{Cluster, Link, Node};

fn assert_untroubled(cluster: &Cluster) {
    for Node { engine, .. } in &cluster.nodes {
        let rail = &engine.stats().rails[0];
        assert_eq!((rail.failovers, rail.replays), (0, 0));
    }
}

#[test]
fn a_path_carries_more_bytes_than_its_stamps_count() {
    let mut cluster = Cluster::new(2, Link::Rails(1));
    while cluster.nodes[1].engine.stats().rails[0].bytes_sent < (1 << 32) + (64 << 20) {
        cluster.exchange(2, 60_000, true);
    }
    assert_untroubled(&cluster);
}

#[test]
fn a_path_carries_more_chunks_than_its_reports_count() {
    let mut cluster = Cluster::new(2, Link::Rails(1));
    for _ in 0..70_000 {
        cluster.exchange(1, 66_000, true);
    }
    assert_untroubled(&cluster);
}
