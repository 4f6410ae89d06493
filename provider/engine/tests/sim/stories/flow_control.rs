//! Memory is bounded, and no correct program deadlocks on a bound.

use plait_engine::limits::{HEADER_COST, HEADER_RESERVE, MAX_BODY, MAX_SHARE, WINDOW};
use plait_engine::{Level, MILLIS, SECONDS};

use super::{KIB, by_rail_and_by_ring, connected};
use crate::world::{Condition, Place, Setup, Task, World};

const CAP: u64 = MAX_SHARE + HEADER_RESERVE;

fn inject(to: usize, len: usize) -> Task {
    Task::Send {
        to,
        tag: Some(0),
        len,
        level: Level::Copied,
        is_injected: true,
    }
}

#[test]
fn the_last_of_ten_times_the_cap_can_be_received_first() {
    let (len, count) = (8 * KIB, 10 * CAP / 8192);
    for setup in by_rail_and_by_ring() {
        let mut world = World::new(setup);
        for tag in 0..count {
            world.send(0, 1, tag, len);
        }
        world.run_for(SECONDS);

        let last = world.receive(1, 0, count - 1, len);
        assert!(world.run_until(SECONDS, |world| world.is_done(last)));
        for tag in (0..count - 1).rev() {
            world.receive(1, 0, tag, len);
        }
        world.finish(5 * SECONDS);

        let headers = count * (HEADER_COST + 16);
        assert!(world.stats(1).peak_unexpected_bytes <= MAX_SHARE + headers);
    }
}

#[test]
fn a_flood_from_seven_senders_stays_within_the_caps_and_then_arrives() {
    let mut world = World::new(Setup {
        nodes: 8,
        per_machine: 4,
        timeout: Some(3 * SECONDS),
        ..Setup::default()
    });
    let flood = || (1..8).flat_map(|sender| std::iter::repeat_n(sender, 12_000));
    for sender in flood() {
        world.post(sender, inject(0, KIB));
    }

    world.run_for(30 * SECONDS);
    let kept = world.stats(0).peak_unexpected_bytes;
    assert!((7 * MAX_SHARE..=7 * CAP).contains(&kept), "{kept}");

    for sender in flood() {
        world.receive(0, sender, 0, KIB);
    }
    world.finish(SECONDS);
}

#[test]
fn two_nodes_that_both_send_before_they_receive_get_through() {
    for setup in by_rail_and_by_ring() {
        let mut world = World::new(setup);
        for (node, other) in [(0, 1), (1, 0)] {
            for _ in 0..2 * CAP / 1024 {
                world.post(node, inject(other, KIB));
            }
            for _ in 0..2 * CAP / 1024 {
                world.receive(node, other, 0, KIB);
            }
        }
        world.finish(10 * SECONDS);
    }
}

#[test]
fn a_one_sided_operation_passes_messages_that_nobody_receives() {
    for setup in by_rail_and_by_ring() {
        let mut world = World::new(setup);
        for _ in 0..2 * CAP / 1024 {
            world.send(0, 1, 0, KIB);
        }
        let place = Place::Counter;
        let addition = world.post(0, Task::FetchAdd { to: 1, place });
        assert!(world.run_until(SECONDS, |world| world.is_done(addition)));
    }
}

#[test]
fn a_stalled_rail_fills_the_replay_and_reorder_buffers_only_to_their_caps() {
    let mut world = connected(Setup {
        eager_limit: 64 * KIB,
        ..Setup::default()
    });
    world.set_rail(0, Condition::Stalls);
    world.set_rail(1, Condition::Stalls);
    let sends = Vec::from_iter((0..1000).map(|_| world.send(0, 1, 0, 16 * KIB)));
    for _ in 0..1000 {
        world.receive(1, 0, 0, 16 * KIB);
    }
    world.run_for(5 * MILLIS);
    let copied = sends.iter().filter(|&&send| world.is_done(send)).count() * 16 * KIB;
    assert!((WINDOW / 2..=WINDOW + MAX_BODY).contains(&copied));

    world.set_rail(1, Condition::Clear);
    world.finish(SECONDS);
    let parked = world.stats(1).deepest_reorder_bytes as usize;
    assert!((16 * KIB..=WINDOW + MAX_BODY).contains(&parked));
}
