//! Rails fail, slow down and return, and the application sees nothing of it.

use plait_engine::{MICROS, MILLIS, Nanos, SECONDS, Severity};

use super::{KIB, MIB, connected};
use crate::world::{Cancels, Condition, Place, Setup, Task, World};

/// Sends from node 0 to node 1 for that long, with `pause` after each message. Returns the bytes
/// that were put on each of the two rails.
fn stream(world: &mut World, span: Nanos, len: usize, pause: Nanos) -> [usize; 2] {
    let before = [0, 1].map(|rail| world.wire(0, 1, rail).carried);
    let end = world.time() + span;
    while world.time() < end {
        let receive = world.transfer(0, 1, len);
        assert!(world.run_until(SECONDS, |world| world.is_done(receive)));
        world.run_for(pause);
    }
    [0, 1].map(|rail| world.wire(0, 1, rail).carried - before[rail])
}

fn round_robin() -> Setup {
    Setup {
        policy: "round-robin",
        ..Setup::default()
    }
}

#[test]
fn delivery_resumes_within_100_ms_of_a_cut_under_every_policy() {
    for policy in plait_policies::POLICIES {
        for condition in [Condition::Drops, Condition::Stalls, Condition::Breaks] {
            for (rail, len) in [(0, KIB), (1, KIB), (0, 200 * KIB), (1, 200 * KIB)] {
                let mut world = connected(Setup {
                    policy: policy.name,
                    ..Setup::default()
                });
                for _ in 0..20 {
                    world.transfer(0, 1, len);
                }
                world.run_for(len as Nanos);
                world.set_rail(rail, condition);
                world.finish(100 * MILLIS);
            }
        }
    }
}

#[test]
fn a_rail_that_is_cut_only_towards_the_receiver_of_a_chunk_is_left() {
    let mut world = connected(round_robin());
    world.set_wire([0, 1, 1], Condition::Drops, 0);
    world.send(0, 1, 0, MIB);
    world.run_for(SECONDS);
    world.receive(1, 0, 0, MIB);
    world.run_for(MILLIS);
    world.send(0, 1, 1, MIB);
    world.receive(1, 0, 1, MIB);
    world.finish(200 * MILLIS);
}

#[test]
fn a_rail_that_drops_only_large_packets_is_left() {
    for rail in 0..2 {
        let mut world = connected(Setup {
            policy: "sticky",
            ..Setup::default()
        });
        world.set_rail(rail, Condition::DropsAbove(1500));
        world.transfer(0, 1, 4 * KIB);
        world.finish(SECONDS);
    }
}

#[test]
fn a_grant_that_waited_for_a_busy_rail_does_no_harm_when_its_message_is_over() {
    let mut world = connected(round_robin());
    world.send(0, 1, 0, 100 * KIB);
    world.run_for(MILLIS);
    world.set_wire([0, 1, 1], Condition::Refuses, 0);
    world.receive(1, 0, 0, 100 * KIB);
    world.run_for(MILLIS);
    world.spoil_chunk(1, 1);
    world.finish(SECONDS);

    world.set_wire([0, 1, 1], Condition::Clear, 0);
    world.transfer(0, 1, 100 * KIB);
    world.finish(SECONDS);
    assert!(world.notices(0, Severity::Alert).is_empty());
}

#[test]
fn a_backlog_of_grants_from_earlier_openings_is_not_held_against_the_peer() {
    let mut world = connected(Setup {
        rails: 1,
        eager_limit: KIB,
        ..Setup::default()
    });
    world.transfer(0, 1, 4 * MIB);
    world.finish(SECONDS);
    world.set_wire([1, 0, 0], Condition::DropsAbove(1500), 0);
    for _ in 0..90 {
        world.transfer(0, 1, KIB + 1);
    }
    world.run_for(20 * SECONDS);
    assert!(world.stats(1).rails[0].reopens > 5);

    // So that they are taken in all at once.
    world.pause(0, 2 * SECONDS);
    world.set_wire([1, 0, 0], Condition::Clear, 0);
    world.finish(5 * SECONDS);
}

#[test]
fn a_path_that_loses_chunks_rests_although_it_shares_the_rail_that_is_reopened() {
    for faulty in 0..2 {
        let mut world = World::new(Setup {
            missing_rails: 1,
            has_one_subnet: true,
            copied_chunks: 1.0,
            eager_limit: KIB,
            ..Setup::default()
        });
        world.set_wire([0, 1, faulty], Condition::DropsAbove(1500), 0);
        world.wire(0, 1, 1 - faulty).latency *= 4;
        world.wire(1, 0, 1 - faulty).latency *= 4;
        world.transfer(0, 1, 2 * KIB);
        world.finish(10 * SECONDS);
    }
}

#[test]
fn refusals_at_an_address_that_the_peer_has_left_do_not_end_it() {
    let mut world = connected(Setup {
        rails: 1,
        class: plait_engine::RailClass::Nic,
        ..Setup::default()
    });
    world.break_rail(1, 0, 0);
    world.run_for(SECONDS);
    world.set_wire([1, 0, 0], Condition::Refuses, 0);
    world.break_rail(1, 0, 0);
    world.run_for(200 * MILLIS);

    world.transfer(0, 1, 8);
    world.run_for(SECONDS);
    world.set_wire([1, 0, 0], Condition::Clear, 0);
    world.finish(2 * SECONDS);
}

#[test]
fn idle_peers_fall_silent_on_rails_that_are_often_busy() {
    let mut world = connected(Setup {
        rails: 16,
        busy: 0.4,
        ..round_robin()
    });
    for _ in 0..5 {
        world.transfer(0, 1, MIB);
        world.transfer(1, 0, MIB);
    }
    world.finish(SECONDS);
    world.fall_asleep(30 * SECONDS);
}

#[test]
fn a_black_hole_does_not_delay_the_first_message_and_is_named_once() {
    let mut world = World::new(round_robin());
    world.set_rail(0, Condition::Drops);
    world.transfer(0, 1, 8);
    world.finish(100 * MICROS);

    world.run_for(60 * SECONDS);
    let alerts = world.notices(0, Severity::Alert);
    assert_eq!(alerts.len(), 1);
    assert!(alerts[0].starts_with("rank 0 (node-0) cannot reach rank 1 (node-1) on tcp:r0"));
}

#[test]
fn a_rail_that_is_cut_towards_one_peer_still_serves_the_others() {
    let mut world = connected(Setup {
        nodes: 3,
        ..round_robin()
    });
    world.set_wire([0, 2, 1], Condition::Stalls, 0);
    world.transfer(0, 2, 2 * MIB);
    let [first, second] = stream(&mut world, 200 * MILLIS, MIB, 10 * MILLIS);
    world.finish(SECONDS);
    assert!(second > first / 2);

    // What was stalled in mid-chunk now wakes up, and must find no buffer to touch.
    world.set_wire([0, 2, 1], Condition::Clear, 0);
    world.fall_asleep(30 * SECONDS);
}

#[test]
fn a_rail_rejoins_within_5_s_of_a_long_outage_though_its_connection_sleeps_on() {
    let mut world = connected(round_robin());
    world.set_rail(1, Condition::Stalls);
    stream(&mut world, 60 * SECONDS, 8 * KIB, 50 * MILLIS);

    world.set_wire([0, 1, 1], Condition::Clear, 60 * SECONDS);
    world.set_wire([1, 0, 1], Condition::Clear, 60 * SECONDS);
    stream(&mut world, 4 * SECONDS, 8 * KIB, 50 * MILLIS);
    let [first, second] = stream(&mut world, SECONDS, 8 * KIB, 50 * MILLIS);
    assert!(second > first / 2);
}

#[test]
fn a_flapping_rail_is_kept_out_longer_each_time() {
    let mut world = connected(round_robin());
    let mut rests = Vec::new();
    for _ in 0..6 {
        world.set_rail(1, Condition::Drops);
        stream(&mut world, 100 * MILLIS, 8 * KIB, 5 * MILLIS);
        world.set_rail(1, Condition::Clear);
        let mended = world.time();
        while stream(&mut world, 20 * MILLIS, 8 * KIB, 5 * MILLIS)[1] < 8 * KIB {
            assert!(world.time() < mended + 5 * SECONDS);
        }
        rests.push(world.time() - mended);
    }
    assert!(rests.is_sorted(), "{rests:?}");
    assert!(
        rests[0] < 200 * MILLIS && rests[5] > 2 * SECONDS,
        "{rests:?}"
    );
}

#[test]
fn a_rail_that_slows_down_sheds_load_and_takes_it_back() {
    let mut world = connected(Setup::default());
    let share_at = |world: &mut World, bytes_per_ns| {
        world.wire(0, 1, 1).bytes_per_ns = bytes_per_ns;
        stream(world, 100 * MILLIS, 2 * MIB, 0);
        let [first, second] = stream(world, 30 * MILLIS, 2 * MIB, 0);
        100 * second / (first + second)
    };
    let shares = [1.0, 0.1, 1.0].map(|speed| share_at(&mut world, speed));
    assert!(matches!(shares, [45..=55, 6..=12, 45..=55]), "{shares:?}");
    assert_eq!(world.stats(1).rails[1].failovers, 0);
}

#[test]
fn four_nodes_add_to_one_counter_exactly_while_rails_come_and_go() {
    let mut world = World::new(Setup {
        nodes: 4,
        per_machine: 2,
        ..round_robin()
    });
    for round in 0..12 {
        for node in (0..4).cycle().take(4000) {
            let place = Place::Counter;
            world.post(node, Task::FetchAdd { to: 0, place });
        }
        world.run_for(40 * MICROS);
        let condition = [Condition::Drops, Condition::Stalls, Condition::Breaks][round % 3];
        world.set_rail(round % 2, condition);
        world.finish(5 * SECONDS);
        world.set_rail(round % 2, Condition::Clear);
        world.run_for(4 * SECONDS);
    }
    assert!(world.stats(2).rails.iter().all(|rail| rail.replays > 0));
}

#[test]
fn two_ends_that_cannot_cancel_chunks_do_not_reopen_in_turn() {
    let mut world = connected(Setup {
        rails: 1,
        cancels: Cancels::Never,
        ..Setup::default()
    });
    for (from, to) in [(0, 1), (1, 0)] {
        world.wire(from, to, 0).bytes_per_ns = 0.01;
        world.transfer(from, to, 4 * MIB);
    }
    world.break_rail(0, 0, 0);
    world.finish(SECONDS);
    assert_eq!(
        [0, 1].map(|node| world.stats(node).rails[0].reopens),
        [1, 1]
    );
}

#[test]
fn a_rail_that_half_works_is_reopened_ever_more_rarely() {
    let mut world = connected(Setup {
        nodes: 6,
        ..round_robin()
    });
    world.set_rail(1, Condition::Misreports);
    for _ in 0..600 {
        (1..6).for_each(|node| _ = world.transfer(0, node, 8));
        world.run_for(100 * MILLIS);
    }
    world.finish(SECONDS);
    let reopens = world.stats(0).rails[1].reopens;
    assert!((1..20).contains(&reopens), "{reopens}");
    world.fall_asleep(60 * SECONDS);
}

#[test]
fn a_rail_that_is_slow_to_reopen_holds_up_no_other() {
    let mut world = connected(Setup {
        policy: "round-robin",
        reopen_time: 3 * SECONDS,
        ..Setup::default()
    });
    world.break_rail(0, 1, 0);
    while world.stats(0).rails[1].reopens == 0 {
        let tickets = [world.transfer(0, 1, 8), world.transfer(1, 0, 8)];
        assert!(world.run_until(100 * MILLIS, |world| {
            tickets.iter().all(|&ticket| world.is_done(ticket))
        }));
        world.run_for(10 * MILLIS);
    }
    assert!(world.time() > 4 * SECONDS);
}

#[test]
fn buffers_that_cannot_be_registered_arrive_and_fail_no_path() {
    for unregistered in [0.3, 1.0] {
        let mut world = connected(Setup {
            unregistered,
            ..Setup::default()
        });
        (0..20).for_each(|number| _ = world.transfer(number % 2, 1 - number % 2, 3 * MIB));
        world.finish(SECONDS);
        let rails = [0, 1].map(|node| world.stats(node).rails).concat();
        assert!(
            rails.iter().all(|rail| rail.failovers + rail.reopens == 0),
            "{rails:?}"
        );
    }
}
