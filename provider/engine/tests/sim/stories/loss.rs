//! Links that lose packets, under TCP: nothing is lost, but now and then a connection stalls.

use plait_engine::{MICROS, MILLIS, Nanos, SECONDS, Severity};

use super::{KIB, all_to_all};
use crate::world::{Condition, Setup, World};

const NODES: usize = 3;

fn cluster(rails: usize) -> World {
    let mut world = World::new(Setup {
        nodes: NODES,
        rails,
        eager_limit: 64 * KIB,
        call_time: 5 * MICROS,
        reopen_time: 5 * MILLIS,
        ..Setup::default()
    });
    for wire in 0..NODES * NODES * rails {
        let pair = wire / rails;
        world
            .wire(pair / NODES, pair % NODES, wire % rails)
            .bytes_per_ns = 0.0125;
    }
    world
}

fn rounds_in(world: &mut World, span: Nanos) -> f64 {
    let (began, mut rounds) = (world.time(), 0.0);
    while world.time() < began + span {
        all_to_all(world, NODES, 200 * KIB);
        rounds += 1.0;
    }
    rounds * span as f64 / (world.time() - began) as f64
}

#[test]
fn a_lossy_rail_is_no_worse_than_no_rail_and_is_taken_back_when_it_is_well() {
    let mut without = cluster(2);
    rounds_in(&mut without, SECONDS / 2);
    let clean = rounds_in(&mut without, 2 * SECONDS);
    for share in [0.01, 0.05, 0.2] {
        let mut world = cluster(3);
        world.set_rail(1, Condition::Retransmits(share));
        rounds_in(&mut world, 2 * SECONDS);
        let lossy = rounds_in(&mut world, 2 * SECONDS) / clean;
        assert!(lossy >= 0.9, "{lossy} at a loss of {share}");

        world.set_rail(1, Condition::Clear);
        world.run_for(4 * SECONDS);
        rounds_in(&mut world, SECONDS / 2);
        let well = rounds_in(&mut world, 2 * SECONDS) / clean;
        assert!(well >= 1.3, "{well} after a loss of {share}");
    }
}

#[test]
fn a_lossy_rail_is_named_as_such() {
    let mut world = cluster(3);
    rounds_in(&mut world, 100 * MILLIS);
    world.set_rail(1, Condition::Retransmits(0.05));
    rounds_in(&mut world, 3 * SECONDS);
    let alerts = (0..NODES).flat_map(|node| world.notices(node, Severity::Alert));
    let alerts = Vec::from_iter(alerts);
    assert!(
        alerts.iter().all(|line| line.contains("tcp:r1")),
        "{alerts:?}"
    );
    assert!(
        alerts.iter().any(|line| line.contains("loses packets")),
        "{alerts:?}"
    );
}

#[test]
fn rails_that_all_lose_packets_are_all_kept_in_use() {
    let mut world = cluster(3);
    (0..3).for_each(|rail| world.set_rail(rail, Condition::Retransmits(0.01)));
    rounds_in(&mut world, 5 * SECONDS);
    let before = [0, 1, 2].map(|rail| world.wire(0, 1, rail).carried);
    rounds_in(&mut world, 30 * SECONDS);
    let carried = [0, 1, 2].map(|rail| world.wire(0, 1, rail).carried - before[rail]);
    let all: usize = carried.iter().sum();
    assert!(carried.iter().all(|&bytes| bytes > all / 10), "{carried:?}");
}
