//! A close waits for as long as something is owed, and no longer.

use plait_engine::{MILLIS, Nanos, SECONDS, Severity};

use super::{KIB, MIB, connected};
use crate::world::{Condition, Life, Setup, World};

fn with_timeout(timeout: Option<Nanos>) -> World {
    connected(Setup {
        timeout,
        ..Setup::default()
    })
}

fn set_all_rails(world: &mut World, condition: Condition) {
    (0..2).for_each(|rail| world.set_rail(rail, condition));
}

fn seconds_to_close(world: &mut World) -> Nanos {
    let began = world.time();
    world.close(0);
    assert!(world.run_until(100 * SECONDS, |world| !world.is_running(0)));
    (world.time() - began + SECONDS / 2) / SECONDS
}

#[test]
fn the_last_message_outlives_a_long_outage_and_the_user_is_told_of_the_wait() {
    for timeout in [Some(30 * SECONDS), None] {
        let mut world = with_timeout(timeout);
        set_all_rails(&mut world, Condition::Drops);
        let receive = world.transfer(0, 1, 8);
        world.run_for(MILLIS);
        world.close(0);
        world.run_for(2900 * MILLIS);
        assert!(world.notices(0, Severity::Alert).is_empty());
        world.run_for(20 * SECONDS);
        let alerts = world.notices(0, Severity::Alert);
        let line = "rank 0 (node-0) is closing, and waits for rank 1 (node-1) to take";
        assert!(
            alerts.len() == 1 && alerts[0].starts_with(line),
            "{alerts:?}"
        );

        set_all_rails(&mut world, Condition::Clear);
        world.finish(2 * SECONDS);
        assert!(world.failure(receive).is_none());
    }
}

#[test]
fn a_receiver_that_closes_in_an_outage_still_lets_its_sender_complete() {
    let mut world = with_timeout(Some(30 * SECONDS));
    let (send, receive) = (world.send(1, 0, 0, MIB), world.receive(0, 1, 0, MIB));
    assert!(world.run_until(SECONDS, |world| world.is_done(receive)));
    set_all_rails(&mut world, Condition::Drops);
    world.close(0);
    world.run_for(10 * SECONDS);
    assert!(!world.is_done(send));
    set_all_rails(&mut world, Condition::Clear);
    world.finish(2 * SECONDS);
    assert!(world.failure(send).is_none());
}

#[test]
fn a_dead_peer_holds_up_a_close_until_the_deadline_unless_it_is_known_to_be_gone() {
    for (life, seconds) in [(Life::Vanished, 30), (Life::Exited, 0)] {
        let mut world = with_timeout(Some(30 * SECONDS));
        world.end(1, life);
        world.send(0, 1, 0, 8);
        world.run_for(MILLIS);
        assert_eq!(seconds_to_close(&mut world), seconds);
    }
}

#[test]
fn a_dead_peer_that_is_owed_nothing_does_not_hold_up_a_close() {
    let mut world = with_timeout(None);
    world.end(1, Life::Vanished);
    world.send(0, 1, 0, MIB);
    world.break_rail(0, 0, 0);
    world.run_for(SECONDS);
    assert_eq!(seconds_to_close(&mut world), 0);
}

#[test]
fn a_peer_that_has_never_answered_holds_up_a_close_for_3_s() {
    let mut world = World::new(Setup::default());
    world.end(1, Life::Vanished);
    world.send(0, 1, 0, 8);
    world.run_for(MILLIS);
    assert_eq!(seconds_to_close(&mut world), 3);
}

#[test]
fn a_close_before_the_first_answer_ends_when_the_peer_comes_by_rail() {
    let mut world = World::new(Setup {
        per_machine: 2,
        blind_node: Some(0),
        ..Setup::default()
    });
    world.pause(0, 10 * MILLIS);
    world.send(1, 0, 0, 8);
    world.run_for(MILLIS);
    world.close(1);
    world.receive(0, 1, 0, 8);
    world.run_for(2 * SECONDS);
    assert!(!world.is_running(1));
}

#[test]
fn what_was_reported_sent_outlives_a_close_and_a_lost_rail() {
    let mut world = connected(Setup {
        policy: "round-robin",
        ..Setup::default()
    });
    world.set_rail(1, Condition::Drops);
    for tag in 0..20 {
        world.send(0, 1, tag, 10 * KIB);
    }
    world.finish(MILLIS);
    world.close(0);
    world.finish(SECONDS);

    let receives = Vec::from_iter((0..20).map(|tag| world.receive(1, 0, tag, 10 * KIB)));
    world.finish(MILLIS);
    assert!(receives.iter().all(|&call| world.failure(call).is_none()));
}
