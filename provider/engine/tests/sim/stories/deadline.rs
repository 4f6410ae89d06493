//! A peer that is out of reach ends its operations in time, and one that is only slow does not.

use plait_engine::{Cause, MILLIS, NEVER, OnFailure, SECONDS, Severity};

use super::{KIB, MIB, by_rail_and_by_ring, connected};
use crate::world::{Condition, Life, Place, Setup, Task, World};

const FROM_ANY: Task = Task::Receive {
    from: None,
    tag: Some(7),
    ignore: 0,
    len: 8,
};

fn impatient(setup: Setup) -> Setup {
    Setup {
        timeout: Some(3 * SECONDS),
        ..setup
    }
}

#[test]
fn the_deadline_ends_all_that_waits_for_a_peer_with_one_line_that_names_names() {
    let mut world = connected(impatient(Setup::default()));
    world.excuse(1);
    world.set_rail(0, Condition::Drops);
    world.set_rail(1, Condition::Breaks);
    let send = world.send(0, 1, 7, MIB);
    let receive = world.receive(0, 1, 9, 8);

    world.run_for(2900 * MILLIS);
    assert!(!world.is_done(send) && !world.is_done(receive));
    world.finish(200 * MILLIS);

    let failure = world.failure(send).unwrap();
    assert_eq!((failure.cause, failure.rail_code), (Cause::TimedOut, 113));
    assert_eq!(world.failure(receive), Some(failure));
    assert_eq!(world.notices(0, Severity::Alert), [&*failure.text]);
    let without_times = failure.text.split(' ').map(|word| match word.parse() {
        Ok(2900..=3100) => "3000",
        _ => word,
    });
    assert_eq!(
        without_times.collect::<Vec<_>>().join(" "),
        "rank 0 (node-0) timed out after 3000 ms sending to rank 1 (node-1), tag 0x7: \
         tcp:r0 silent for 3000 ms, tcp:r1 silent for 3000 ms (no route to host)"
    );
}

#[test]
fn after_the_deadline_calls_fail_at_once_and_other_peers_go_on() {
    let mut world = connected(impatient(Setup {
        nodes: 3,
        ..Setup::default()
    }));
    world.end(1, Life::Vanished);
    world.receive(0, 1, 0, 8);
    world.finish(5 * SECONDS);

    let late = [world.send(0, 1, 0, 8), world.receive(0, 1, 0, 8)];
    world.transfer(0, 2, 100 * KIB);
    world.finish(10 * MILLIS);

    assert!(late.iter().all(|&call| world.failure(call).is_some()));
    assert_eq!(world.notices(0, Severity::Alert).len(), 1);
}

#[test]
fn a_stopped_peer_runs_into_the_deadline() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(impatient(setup));
        world.excuse(1);
        world.pause(1, NEVER);
        let receive = world.receive(0, 1, 0, 8);
        world.finish(4 * SECONDS);
        assert_eq!(world.failure(receive).unwrap().cause, Cause::TimedOut);
    }
}

#[test]
fn a_peer_that_has_exited_is_given_up_long_before_the_deadline() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(setup);
        world.end(1, Life::Exited);
        let send = world.send(0, 1, 0, MIB);
        world.finish(2 * SECONDS);
        assert_eq!(world.failure(send).unwrap().cause, Cause::Refused);
    }
}

#[test]
fn a_peer_that_never_answers_fails_the_first_send() {
    let mut world = World::new(impatient(Setup::default()));
    world.end(1, Life::Vanished);
    let send = world.send(0, 1, 0, 8);
    world.finish(4 * SECONDS);
    assert_eq!(world.failure(send).unwrap().cause, Cause::TimedOut);
}

#[test]
fn a_first_send_is_taken_at_once_and_completes_when_the_peer_answers() {
    for setup in by_rail_and_by_ring() {
        let mut world = World::new(setup);
        world.pause(1, SECONDS);
        let send = world.send(0, 1, 0, 2 * KIB);
        world.run_for(900 * MILLIS);
        assert_eq!(world.stats(0).sends, 1);
        assert!(!world.is_done(send));
        world.receive(1, 0, 0, 2 * KIB);
        world.finish(SECONDS);
    }
}

#[test]
fn pings_that_pass_do_not_hold_off_the_deadline_of_data_that_does_not() {
    let read = |len| Task::Read {
        to: 1,
        place: Place::Fresh,
        len,
    };
    let write = |len| Task::Write {
        to: 1,
        place: Place::Fresh,
        len,
    };
    for task in [read(4 * KIB), read(MIB), write(4 * KIB), write(MIB)] {
        let mut world = connected(impatient(Setup::default()));
        world.excuse(1);
        world.set_rail(0, Condition::DropsAbove(1500));
        world.set_rail(1, Condition::DropsAbove(1500));
        let call = world.post(0, task);
        world.finish(10 * SECONDS);
        assert_eq!(world.failure(call).unwrap().cause, Cause::TimedOut);
    }
}

#[test]
fn a_receive_waits_for_ever_on_a_live_peer() {
    for setup in by_rail_and_by_ring() {
        let mut world = World::new(impatient(setup));
        world.receive(0, 1, 0, 8);
        world.run_for(600 * SECONDS);
        world.send(1, 0, 0, 8);
        world.finish(10 * MILLIS);
        assert!(world.notices(0, Severity::Alert).is_empty());
    }
}

#[test]
fn a_node_that_was_itself_stopped_blames_nobody() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(impatient(setup));
        world.pause(1, 20 * SECONDS);
        world.transfer(0, 1, MIB);
        world.run_for(1500 * MILLIS);
        world.pause(0, 18 * SECONDS);
        world.finish(20 * SECONDS);
    }
}

#[test]
fn a_slow_peer_costs_no_rail() {
    let mut world = connected(Setup::default());
    for _ in 0..10 {
        world.transfer(0, 1, 2 * MIB);
        world.run_for(MILLIS / 2);
        world.pause(1, 2 * SECONDS);
        world.finish(3 * SECONDS);
    }
    for rail in (0..2).flat_map(|node| world.stats(node).rails) {
        assert_eq!((rail.failovers, rail.reopens, rail.replays), (0, 0, 0));
    }
}

#[test]
fn a_stalled_receive_is_reported_once_and_does_not_fail() {
    let mut world = World::new(Setup {
        nodes: 5,
        stall_warn: Some(60 * SECONDS),
        ..Setup::default()
    });
    world.post(2, FROM_ANY);
    world.receive(2, 4, 8, 8);

    world.run_for(59 * SECONDS);
    assert!(world.notices(2, Severity::Alert).is_empty());
    world.run_for(200 * SECONDS);
    assert_eq!(
        world.notices(2, Severity::Alert),
        [
            "rank 2 has waited 60000 ms for a receive from any source (known ranks: 0-1, 3-4), tag 0x7",
            "rank 2 has waited 60000 ms for a receive from rank 4 (node-4), tag 0x8",
        ]
    );

    world.send(0, 2, 7, 8);
    world.send(4, 2, 8, 8);
    world.finish(10 * MILLIS);
}

#[test]
fn sends_that_wait_for_each_other_are_reported() {
    let mut world = connected(Setup {
        stall_warn: Some(60 * SECONDS),
        ..Setup::default()
    });
    world.send(0, 1, 7, MIB);
    world.send(1, 0, 8, MIB);
    world.run_for(200 * SECONDS);
    let lines = world.notices(0, Severity::Alert);
    assert_eq!(lines.len(), 1);
    assert!(lines[0].starts_with("rank 0 has waited 60"), "{lines:?}");
    assert!(lines[0].ends_with(" ms for a send to rank 1 (node-1), tag 0x7"));

    world.receive(1, 0, 7, MIB);
    world.receive(0, 1, 8, MIB);
    world.finish(SECONDS);
}

#[test]
fn a_receive_from_any_source_names_a_dead_peer_and_waits_on_for_a_live_one() {
    for per_machine in [1, 3] {
        let mut world = connected(impatient(Setup {
            nodes: 3,
            per_machine,
            ..Setup::default()
        }));
        let receive = world.post(0, FROM_ANY);
        world.run_for(20 * SECONDS);
        assert!(world.notices(0, Severity::Alert).is_empty());

        world.excuse(1);
        world.pause(1, NEVER);
        world.run_for(6 * SECONDS);
        let lines = world.notices(0, Severity::Alert);
        assert_eq!(lines.len(), 1);
        assert!(
            lines[0].contains("receiving from rank 1 (node-"),
            "{lines:?}"
        );

        world.send(2, 0, 7, 8);
        world.finish(10 * MILLIS);
        assert!(world.failure(receive).is_none());
    }
}

fn is_ended(world: &World, node: usize) -> bool {
    !world.notices(node, Severity::Fatal).is_empty()
}

#[test]
fn with_abort_a_wait_for_any_source_ends_for_a_lost_peer_and_not_for_one_that_closed() {
    for is_lost_first in [false, true] {
        let mut world = connected(impatient(Setup {
            nodes: 3,
            on_failure: OnFailure::Abort,
            ..Setup::default()
        }));
        world.close(2);
        if is_lost_first {
            world.end(1, Life::Exited);
        }
        world.post(0, FROM_ANY);
        world.run_for(20 * SECONDS);
        assert_eq!(is_ended(&world, 0), is_lost_first);

        world.end(1, Life::Vanished);
        assert!(world.run_until(5 * SECONDS, |world| is_ended(world, 0)));
    }
}

#[test]
fn only_errors_that_would_be_ignored_end_the_process_but_also_those_after_the_first() {
    let mut world = connected(impatient(Setup {
        on_failure: OnFailure::AbortForTags(8),
        ..Setup::default()
    }));
    world.end(1, Life::Vanished);
    world.receive(0, 1, 7, 8);
    world.finish(5 * SECONDS);
    assert!(!is_ended(&world, 0));

    world.receive(0, 1, 9, 8);
    world.finish(MILLIS);
    assert!(is_ended(&world, 0));
}
