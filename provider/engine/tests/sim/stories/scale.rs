//! Hundreds of ranks, and few cores: the cost of a message does not grow, and no rail is blamed.

use plait_engine::{Cause, MICROS, MILLIS, SECONDS, Severity, Stats};

use super::{KIB, MIB, all_to_all};
use crate::world::{Condition, Life, Setup, World};

fn total(world: &World, nodes: usize, count: impl Fn(&Stats) -> u64) -> f64 {
    (0..nodes)
        .map(|node| count(&world.stats(node)))
        .sum::<u64>() as f64
}

fn assert_blameless(world: &World, nodes: usize) {
    for node in 0..nodes {
        assert_eq!(world.notices(node, Severity::Alert), [""; 0]);
        for rail in world.stats(node).rails {
            assert_eq!((rail.failovers, rail.reopens), (0, 0));
        }
    }
}

/// Packets without a message, for each message: in a first round, and in the next three. Between
/// rounds the ranks compute, so that no acknowledgement finds a message to ride on.
fn control_packets(nodes: usize, round: impl Fn(&mut World, usize)) -> [f64; 2] {
    let mut world = World::new(cluster(nodes));
    let mut before = [0.0; 2];
    let costs = [1, 3].map(|rounds| {
        for _ in 0..rounds {
            round(&mut world, nodes);
            world.run_for(2 * SECONDS);
        }
        let control = world.packets() as f64 - total(&world, nodes, |stats| stats.data_packets);
        let counts = [control, total(&world, nodes, |stats| stats.sends)];
        let before = std::mem::replace(&mut before, counts);
        (counts[0] - before[0]) / (counts[1] - before[1])
    });
    assert_blameless(&world, nodes);
    costs
}

/// At first contact nothing is known of a peer, so one that is slow is asked once or twice more.
/// Later a message costs at most its acknowledgement.
fn assert_no_growth(few: [f64; 2], many: [f64; 2]) {
    let is_level = many[0] <= 1.5 * few[0] && many[1] <= (1.15 * few[1]).min(1.0);
    assert!(is_level, "{few:?} with few peers, {many:?} with many");
}

/// Four rails, and calls that take as long as system calls do.
fn cluster(nodes: usize) -> Setup {
    Setup {
        nodes,
        rails: 4,
        eager_limit: 64 * KIB,
        call_time: 5 * MICROS,
        reopen_time: 5 * MILLIS,
        ..Setup::default()
    }
}

#[test]
fn ranks_that_wait_long_for_a_core_probe_little_and_blame_no_rail() {
    for nodes in [32, 64] {
        let mut world = World::new(Setup {
            cores: Some(2),
            slice: 3 * MILLIS,
            ..cluster(nodes)
        });
        (0..5).for_each(|_| all_to_all(&mut world, nodes, 20_000));
        assert_blameless(&world, nodes);
        let probes = total(&world, nodes, |stats| stats.probes);
        let share = probes / total(&world, nodes, |stats| stats.data_packets);
        assert!(share <= 0.1, "{share} with {nodes} ranks");
    }
}

#[test]
fn a_message_costs_no_more_among_256_ranks_than_among_32() {
    let round = |world: &mut World, nodes| all_to_all(world, nodes, 200);
    let [few, many] = [32, 256].map(|nodes| control_packets(nodes, round));
    assert_no_growth(few, many);
}

fn serve_all(world: &mut World, nodes: usize) {
    for client in 1..nodes {
        world.transfer(client, 0, 200);
        world.transfer(0, client, 200);
    }
    world.finish(10 * SECONDS);
}

#[test]
fn a_message_costs_a_server_no_more_with_10_000_clients_than_with_100() {
    let [few, many] = [101, 10_001].map(|nodes| control_packets(nodes, serve_all));
    assert_no_growth(few, many);
}

#[test]
fn thousands_of_dead_peers_are_probed_within_one_budget_and_all_named_in_the_end() {
    let nodes = 3000;
    let mut world = World::new(Setup {
        timeout: Some(10 * SECONDS),
        ..cluster(nodes)
    });
    serve_all(&mut world, nodes);
    for node in 2..nodes {
        world.end(node, Life::Vanished);
        world.send(0, node, 0, 8);
    }
    let before = world.stats(0).probes;
    world.run_for(5 * SECONDS);
    let probes = world.stats(0).probes - before;
    assert!(probes < 5 * 4200, "{probes}");

    world.transfer(0, 1, MIB);
    world.finish(100 * MILLIS);
    world.run_for(10 * SECONDS);
    assert_eq!(world.notices(0, Severity::Alert).len(), nodes - 2);
}

#[test]
fn live_peers_whose_heartbeats_wait_for_the_budget_do_not_time_out() {
    let nodes = 6000;
    let mut world = World::new(Setup {
        timeout: Some(SECONDS),
        ..cluster(nodes)
    });
    serve_all(&mut world, nodes);
    (1..nodes).for_each(|node| _ = world.receive(0, node, 0, 8));
    world.run_for(5 * SECONDS);
    assert_blameless(&world, nodes);
}

/// A world in which each node has met a neighbour, and so knows its rails.
fn scouted(nodes: usize) -> World {
    let mut world = World::new(cluster(nodes));
    for node in 1..nodes {
        world.transfer(node, (node + 1) % nodes, 8);
    }
    world.transfer(0, 1, 8);
    world.finish(SECONDS);
    world
}

fn rails_used(world: &mut World, to: usize) -> Vec<usize> {
    Vec::from_iter((0..4).filter(|&rail| world.wire(0, to, rail).carried > 0))
}

#[test]
fn a_peer_gets_one_path_until_there_is_bandwidth_to_gain() {
    let mut world = scouted(5);
    world.transfer(0, 2, KIB);
    world.finish(SECONDS);
    world.run_for(SECONDS);
    assert_eq!(rails_used(&mut world, 2).len(), 1);

    world.transfer(0, 2, 4 * MIB);
    world.finish(SECONDS);
    assert!((0..4).all(|rail| world.wire(0, 2, rail).carried > MIB / 2));
}

#[test]
fn a_peer_whose_only_path_is_cut_is_reached_on_another() {
    for condition in [Condition::Drops, Condition::Stalls, Condition::Breaks] {
        let mut world = scouted(5);
        world.transfer(0, 2, KIB);
        world.finish(SECONDS);
        let rail = rails_used(&mut world, 2)[0];
        world.set_rail(rail, condition);
        world.transfer(0, 2, KIB);
        world.finish(100 * MILLIS);
    }
}

#[test]
fn a_peer_with_one_path_is_given_up_when_it_has_exited_and_not_when_that_rail_breaks() {
    let mut world = scouted(5);
    world.transfer(0, 2, KIB);
    world.finish(SECONDS);
    let rail = rails_used(&mut world, 2)[0];
    world.break_rail(2, rail, 5);
    world.run_for(200 * MILLIS);
    world.transfer(0, 2, KIB);
    world.finish(SECONDS);

    world.end(2, Life::Exited);
    let send = world.send(0, 2, 0, MIB);
    world.finish(2 * SECONDS);
    assert_eq!(world.failure(send).unwrap().cause, Cause::Refused);
}

#[test]
fn a_first_contact_gets_past_dead_rails() {
    for working in 0..4 {
        let mut world = scouted(5);
        for rail in (0..4).filter(|&rail| rail != working) {
            world.set_wire([0, 2, rail], Condition::Drops, 0);
        }
        world.transfer(0, 2, KIB);
        world.finish(300 * MILLIS);
    }
}

#[test]
fn among_many_busy_peers_those_on_a_slow_rail_move_off_it() {
    let nodes = 33;
    let mut world = scouted(nodes);
    (1..nodes).for_each(|node| world.wire(0, node, 3).bytes_per_ns = 0.01);
    let mut round = || {
        (1..nodes).for_each(|node| _ = world.transfer(0, node, 20_000));
        let began = world.time();
        world.finish(SECONDS);
        world.time() - began
    };
    let times = Vec::from_iter((0..30).map(|_| round()));
    assert!(times[2] > 2 * MILLIS && times[29] < MILLIS, "{times:?}");
}
