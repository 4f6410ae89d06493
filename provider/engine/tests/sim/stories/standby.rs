//! A standby rail carries nothing until no other reaches the peer, and hands back afterwards.

use plait_engine::{MILLIS, Nanos, RailClass, SECONDS, Severity};

use super::{KIB, MIB, connected};
use crate::world::{Condition, Setup, World};

const STANDBY: usize = 2;

fn with_standby() -> Setup {
    Setup {
        rails: 3,
        has_standby: true,
        ..Setup::default()
    }
}

fn set_primaries(world: &mut World, condition: Condition) {
    (0..STANDBY).for_each(|rail| world.set_rail(rail, condition));
}

/// Sends both ways for that long, no message taking over 5 s. Returns the standby's share of the bytes.
fn stream(world: &mut World, span: Nanos) -> f64 {
    let carried = |world: &mut World| {
        [0, 1, 2].map(|rail| [(0, 1), (1, 0)].map(|(a, b)| world.wire(a, b, rail).carried))
    };
    let (before, end) = (carried(world), world.time() + span);
    while world.time() < end {
        for len in [8, 4 * KIB, 200 * KIB] {
            world.transfer(0, 1, len);
            world.transfer(1, 0, len);
        }
        world.finish(5 * SECONDS);
        world.run_for(20 * MILLIS);
    }
    let after = carried(world);
    let grown = |rail: usize| {
        (0..2)
            .map(|it| after[rail][it] - before[rail][it])
            .sum::<usize>()
    };
    grown(STANDBY) as f64 / (0..3).map(grown).sum::<usize>() as f64
}

#[test]
fn a_stream_goes_on_over_the_standby_and_leaves_it_within_five_seconds() {
    for policy in plait_policies::POLICIES {
        for (class, condition) in [
            (RailClass::Socket, Condition::Drops),
            (RailClass::Socket, Condition::Stalls),
            (RailClass::Nic, Condition::Breaks),
        ] {
            let mut world = connected(Setup {
                policy: policy.name,
                class,
                ..with_standby()
            });
            assert_eq!(stream(&mut world, SECONDS), 0.0);
            for outage in [2 * SECONDS, 20 * SECONDS] {
                set_primaries(&mut world, condition);
                assert!(stream(&mut world, outage) > 0.9);
                set_primaries(&mut world, Condition::Clear);
                stream(&mut world, 5 * SECONDS);
                assert!(stream(&mut world, SECONDS) < 0.001);
            }
            let mut told = world.notices(0, Severity::Alert);
            told.retain(|line| line.contains("standby"));
            let line =
                "rank 0 (node-0) reaches rank 1 (node-1) only by standby, and goes on over tcp:r2";
            assert_eq!(told, [line]);
        }
    }
}

#[test]
fn the_standby_stays_out_while_one_primary_is_left() {
    for rail in 0..STANDBY {
        let mut world = connected(with_standby());
        world.set_rail(rail, Condition::Drops);
        assert_eq!(stream(&mut world, 3 * SECONDS), 0.0);
    }
}

#[test]
fn a_peer_that_pauses_is_not_moved_to_the_standby() {
    let mut world = connected(with_standby());
    world.pause(1, 2 * SECONDS);
    world.transfer(0, 1, MIB);
    world.finish(3 * SECONDS);
    assert_eq!(world.stats(0).rails[STANDBY].messages_sent, 0);
    assert!(stream(&mut world, SECONDS) < 0.001);
    assert_eq!(world.notices(0, Severity::Alert), [""; 0]);
}

#[test]
fn peers_meet_over_the_standby_and_move_to_a_primary_that_comes_later() {
    let mut world = World::new(with_standby());
    set_primaries(&mut world, Condition::Drops);
    assert!(stream(&mut world, 4 * SECONDS) > 0.9);
    set_primaries(&mut world, Condition::Clear);
    stream(&mut world, 5 * SECONDS);
    assert!(stream(&mut world, SECONDS) < 0.001);
}

#[test]
fn a_peer_that_starts_late_is_not_met_over_the_standby() {
    for seed in 0..20 {
        let mut world = World::new(Setup {
            seed,
            ..with_standby()
        });
        world.pause(1, 4 * SECONDS);
        world.transfer(0, 1, 8);
        world.transfer(1, 0, 8);
        world.finish(5 * SECONDS);
        for node in 0..2 {
            assert_eq!(world.stats(node).rails[STANDBY].messages_sent, 0);
            assert_eq!(world.notices(node, Severity::Alert), [""; 0]);
        }
    }
}

#[test]
fn primaries_that_drop_only_large_packets_do_not_starve_the_stream() {
    let mut world = connected(with_standby());
    set_primaries(&mut world, Condition::DropsAbove(1500));
    stream(&mut world, 10 * SECONDS);
}
