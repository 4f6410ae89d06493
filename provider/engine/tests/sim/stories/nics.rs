//! Rails as RDMA NICs have them: nothing may meet a closing endpoint, and a failed send leaves a scar.

use plait_engine::{Cause, MICROS, MILLIS, RailClass, SECONDS, Severity};

use super::{KIB, MIB, all_to_all, connected};
use crate::world::{Condition, Life, Scar, Setup, World};

fn nics(nodes: usize) -> Setup {
    Setup {
        nodes,
        class: RailClass::Nic,
        policy: "round-robin",
        ..Setup::default()
    }
}

fn reopens(world: &World, node: usize) -> u64 {
    world
        .stats(node)
        .rails
        .iter()
        .map(|rail| rail.reopens)
        .sum()
}

#[test]
fn nothing_meets_a_closed_endpoint_however_the_closes_fall() {
    for seed in 0..200 {
        let mut world = World::new(Setup {
            seed,
            reaction: 50 * MICROS,
            ..nics(4)
        });
        for pair in 0..16 {
            world.wire(pair / 4, pair % 4, 1).latency = 10 * MICROS * (1 + seed % 40);
        }
        all_to_all(&mut world, 4, 8);
        world.run_for(5 * MILLIS);
        all_to_all(&mut world, 4, 100 * KIB);
        for node in 0..4 {
            world.close(node);
            world.run_for(seed % 7 * 30 * MICROS);
        }
        world.finish(100 * MILLIS);
        world.run_for(SECONDS);
        assert_eq!(world.strays(), 0, "seed {seed}");
    }
}

#[test]
fn a_goodbye_waits_for_its_answer_within_a_bound_and_not_for_a_peer_that_has_exited() {
    for (life, seconds) in [(Life::Vanished, 3), (Life::Exited, 0)] {
        let mut world = connected(nics(2));
        world.end(1, life);
        let began = world.time();
        world.close(0);
        world.finish(4 * SECONDS);
        assert_eq!((world.time() - began) / SECONDS, seconds);
    }
}

#[test]
fn a_close_waits_for_the_answer_to_its_first_hello() {
    let mut world = World::new(nics(2));
    world.pause(1, 2 * SECONDS);
    world.receive(0, 1, 0, 8);
    world.run_for(1500 * MILLIS);
    world.close(0);
    world.finish(SECONDS);
    world.run_for(SECONDS);
    assert_eq!(world.strays(), 0);
}

#[test]
fn busy_peers_send_nothing_to_a_rail_while_it_closes_and_use_it_afterwards() {
    let mut world = connected(Setup {
        reopen_time: 3 * SECONDS,
        ..nics(3)
    });
    world.break_rail(0, 0, 0);
    while reopens(&world, 0) == 0 {
        let began = world.time();
        all_to_all(&mut world, 3, 200 * KIB);
        assert!(world.time() - began < 100 * MILLIS);
        world.run_for(MILLIS);
    }
    assert_eq!(world.strays(), 0);
    assert_eq!([1, 2].map(|node| reopens(&world, node)), [0, 0]);

    world.run_for(100 * MILLIS);
    let before = world.wire(1, 0, 0).carried;
    all_to_all(&mut world, 3, MIB);
    assert!(world.wire(1, 0, 0).carried > before + 100 * KIB);
}

/// Breaks rail 0 between nodes 0 and 1 for a while, under small messages among three nodes.
fn outlive_a_break(setup: Setup) -> World {
    let mut world = connected(setup);
    for (condition, rounds) in [(Condition::Breaks, 50), (Condition::Clear, 500)] {
        for wire in [[0, 1, 0], [1, 0, 0]] {
            world.set_wire(wire, condition, 0);
        }
        for _ in 0..rounds {
            all_to_all(&mut world, 3, KIB);
            world.run_for(10 * MILLIS);
        }
    }
    let before = world.wire(0, 1, 0).carried;
    all_to_all(&mut world, 3, MIB);
    assert!(world.wire(0, 1, 0).carried > before + 100 * KIB);
    world
}

#[test]
fn a_scarred_path_starts_afresh_and_rejoins() {
    for scar in [Scar::Errors, Scar::Gap] {
        let world = outlive_a_break(Setup { scar, ..nics(3) });
        assert!(reopens(&world, 0) + reopens(&world, 1) > 0);
        assert_eq!(reopens(&world, 2), 0);
    }
}

#[test]
fn no_rail_is_reopened_where_the_path_heals_or_can_be_reset_alone() {
    for (scar, resets) in [(Scar::None, false), (Scar::Errors, true)] {
        let world = outlive_a_break(Setup {
            scar,
            resets,
            ..nics(3)
        });
        assert_eq!([0, 1, 2].map(|node| reopens(&world, node)), [0; 3]);
    }
}

#[test]
fn a_gap_on_the_only_rail_is_mended() {
    let mut world = connected(Setup {
        scar: Scar::Gap,
        rails: 1,
        ..nics(2)
    });
    // So nothing but the error tells the gap from a peer that is stopped.
    world.run_for(5 * SECONDS);
    world.set_rail(0, Condition::Breaks);
    world.transfer(0, 1, 8);
    world.run_for(MILLIS);
    world.set_rail(0, Condition::Clear);
    world.finish(2 * SECONDS);
}

#[test]
fn a_receive_that_has_not_begun_is_cancelled_and_costs_no_reopening() {
    let mut world = connected(Setup {
        copied_chunks: 1.0,
        ..nics(2)
    });
    world.set_rail(0, Condition::Drops);
    world.transfer(0, 1, 4 * MIB);
    world.finish(SECONDS);
    assert!(world.stats(1).rails[0].replays > 0);
    assert_eq!(reopens(&world, 1), 0);
}

#[test]
fn a_peer_that_has_exited_is_known_by_its_nics_refusals_even_after_it_has_moved() {
    for has_moved in [false, true] {
        let mut world = connected(nics(2));
        if has_moved {
            world.break_rail(1, 0, 0);
            world.run_for(SECONDS);
        }
        world.end(1, Life::Exited);
        let receive = world.receive(0, 1, 0, 8);
        world.finish(6 * SECONDS);
        assert_eq!(world.failure(receive).unwrap().cause, Cause::Refused);
        assert_eq!(world.notices(0, Severity::Alert).len(), 1);
    }
}

#[test]
fn a_scarred_path_is_mended_for_a_caller_though_this_end_needs_nothing() {
    for (scar, resets) in [
        (Scar::Errors, true),
        (Scar::Errors, false),
        (Scar::Gap, false),
    ] {
        let mut world = connected(Setup {
            scar,
            resets,
            rails: 1,
            ..nics(2)
        });
        world.set_wire([1, 0, 0], Condition::Breaks, 0);
        world.send(0, 1, 0, 8);
        // Longer than node 1 looks after a peer that it does not need.
        world.run_for(15 * SECONDS);
        world.set_wire([1, 0, 0], Condition::Clear, 0);
        world.run_for(200 * SECONDS);
        assert_eq!(world.notices(0, Severity::Alert).len(), 0);
        world.receive(1, 0, 0, 8);
        world.transfer(0, 1, MIB);
        world.finish(100 * MILLIS);
    }
}

#[test]
fn a_close_waits_for_a_path_that_is_still_coming_up() {
    let mut world = World::new(Setup {
        rails: 2,
        ..nics(2)
    });
    world.wire(0, 1, 1).latency = 20 * MILLIS;
    world.wire(1, 0, 1).latency = 20 * MILLIS;
    world.transfer(0, 1, MIB);
    world.finish(20 * MILLIS);
    world.close(0);
    world.close(1);
    world.finish(SECONDS);
    world.run_for(SECONDS);
    assert_eq!(world.strays(), 0);
}

#[test]
fn a_message_that_was_queued_for_a_ring_fits_the_rail_that_takes_it_instead() {
    let mut world = World::new(Setup {
        per_machine: 2,
        blind_node: Some(0),
        packet_limit: 16 * KIB,
        ..nics(2)
    });
    world.pause(0, 10 * MILLIS);
    world.transfer(1, 0, 16 * KIB);
    world.finish(SECONDS);
}
