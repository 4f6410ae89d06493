//! Peers come and go.

use plait_engine::{Cause, MILLIS, SECONDS, Severity};

use super::{MIB, by_rail_and_by_ring, connected};
use crate::world::{Condition, Life, Setup, World};

const NOTHING: [usize; 3] = [0; 3];

fn clients(nodes: usize) -> [Setup; 2] {
    [1, nodes].map(|per_machine| Setup {
        nodes,
        per_machine,
        ..Setup::default()
    })
}

#[test]
fn clients_that_have_closed_or_were_killed_leave_nothing_once_they_are_removed() {
    for setup in clients(200) {
        let mut world = connected(setup);
        (1..100).for_each(|client| world.close(client));
        (100..200).for_each(|client| world.end(client, Life::Exited));
        world.run_for(5 * SECONDS);
        assert_eq!(world.holdings(0), [199, 0, 0]);
        (1..200).for_each(|client| world.remove(0, client));
        assert_eq!(world.holdings(0), NOTHING);
        assert_eq!(world.notices(0, Severity::Alert), [""; 0]);
    }
}

#[test]
fn an_idle_peer_that_is_stopped_or_cut_off_is_not_given_up() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(setup);
        world.pause(1, 500 * SECONDS);
        (0..2).for_each(|rail| world.set_rail(rail, Condition::Drops));
        world.run_for(500 * SECONDS);
        (0..2).for_each(|rail| world.set_rail(rail, Condition::Clear));
        world.transfer(0, 1, MIB);
        world.finish(SECONDS);
    }
}

#[test]
fn idle_peers_cost_a_few_probes_a_second_however_many_they_are() {
    let mut world = connected(Setup {
        nodes: 500,
        ..Setup::default()
    });
    let (probes, packets) = (world.stats(0).probes, world.packets());
    world.run_for(20 * SECONDS);
    assert!((40..=84).contains(&(world.stats(0).probes - probes)));
    assert_eq!(world.packets(), packets);
}

#[test]
fn a_removed_peer_that_lives_is_let_go_at_both_ends_and_can_come_back() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(setup);
        for (from, to) in [(1, 0), (0, 1)] {
            world.remove(0, 1);
            world.run_for(6 * SECONDS);
            assert_eq!(world.holdings(0), NOTHING);
            assert_eq!(world.holdings(1)[1..], [0, 0]);
            world.transfer(from, to, MIB);
            world.finish(SECONDS);
        }
    }
}

#[test]
fn a_peer_that_waits_for_a_message_keeps_its_session_though_it_was_removed() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(setup);
        world.receive(1, 0, 5, 8);
        world.remove(0, 1);
        world.run_for(20 * SECONDS);
        world.send(0, 1, 5, 8);
        world.finish(10 * MILLIS);
    }
}

#[test]
fn a_lost_answer_to_the_end_of_a_session_is_given_again() {
    let mut world = connected(Setup::default());
    world.remove(0, 1);
    let set_way_back = |world: &mut World, condition| {
        (0..2).for_each(|rail| world.set_wire([1, 0, rail], condition, 0))
    };
    set_way_back(&mut world, Condition::Drops);
    assert!(world.run_until(20 * SECONDS, |world| world.holdings(1)[1] == 0));
    world.run_for(5 * SECONDS);
    assert_eq!(world.holdings(0)[1], 1);
    set_way_back(&mut world, Condition::Clear);
    world.transfer(0, 1, 8);
    world.finish(SECONDS);
}

/// Node 0 has given up node 1, which has just woken. Returns all packets so far too.
fn after_a_timeout(setup: Setup) -> (World, Vec<(usize, usize, Vec<u8>)>) {
    let mut world = World::new(Setup {
        timeout: Some(SECONDS),
        ..setup
    });
    world.tap();
    world.transfer(0, 1, 8);
    world.transfer(1, 0, 8);
    world.finish(SECONDS);
    world.excuse(1);
    world.pause(1, 3 * SECONDS);
    let lost = world.send(0, 1, 9, MIB);
    world.run_for(3100 * MILLIS);
    assert_eq!(world.failure(lost).unwrap().cause, Cause::TimedOut);
    let packets = world.tap();
    (world, packets)
}

#[test]
fn a_failed_peer_is_met_again_only_once_it_is_inserted_again_and_old_packets_are_not_taken_for_new()
{
    for setup in by_rail_and_by_ring() {
        let (mut world, old_packets) = after_a_timeout(setup);
        let refused = world.send(0, 1, 0, 8);
        world.run_for(SECONDS);
        assert!(world.failure(refused).is_some());

        world.remove(0, 1);
        let waiting = [world.receive(0, 1, 0, 8), world.receive(1, 0, 0, 8)];
        let first = [world.send(0, 1, 1, 8), world.receive(1, 0, 1, 8)];
        world.run_for(10 * MILLIS);
        assert!(
            first
                .iter()
                .all(|&ticket| world.is_done(ticket) && world.failure(ticket).is_none())
        );
        old_packets
            .into_iter()
            .for_each(|(node, rail, bytes)| world.slip_in(node, rail, bytes));
        world.run_for(100 * MILLIS);
        assert!(!waiting.iter().any(|&ticket| world.is_done(ticket)));

        world.send(0, 1, 0, 8);
        world.send(1, 0, 0, 8);
        world.run_for(10 * MILLIS);
        assert!(
            waiting
                .iter()
                .all(|&ticket| world.is_done(ticket) && world.failure(ticket).is_none())
        );
    }
}

#[test]
fn an_rts_of_an_earlier_session_ends_its_receive_with_an_error() {
    let (mut world, _) = after_a_timeout(Setup::default());
    world.remove(0, 1);
    world.transfer(0, 1, 8);
    world.run_for(10 * MILLIS);
    world.excuse(0);
    let stale = world.receive(1, 0, 9, MIB);
    let fresh = world.transfer(0, 1, MIB);
    world.run_for(100 * MILLIS);
    assert_eq!(world.failure(stale).unwrap().cause, Cause::Reset);
    assert!(world.is_done(fresh) && world.failure(fresh).is_none());
}

#[test]
fn an_idle_peer_that_has_moved_and_lost_its_first_address_is_not_given_up() {
    let mut world = connected(Setup {
        rails: 1,
        ..Setup::default()
    });
    world.lose_home(1, 0);
    world.run_for(30 * SECONDS);
    world.transfer(0, 1, 8);
    world.finish(SECONDS);
}

#[test]
fn a_removed_peer_that_never_answers_is_freed_after_the_timeout() {
    let mut world = connected(Setup::default());
    world.end(1, Life::Vanished);
    world.remove(0, 1);
    world.run_for(170 * SECONDS);
    assert_eq!(world.holdings(0)[1], 1);
    world.run_for(20 * SECONDS);
    assert_eq!(world.holdings(0), NOTHING);
    assert_eq!(world.notices(0, Severity::Alert), [""; 0]);
}

#[test]
fn a_peer_that_is_inserted_again_at_once_keeps_its_session() {
    let mut world = connected(Setup::default());
    world.remove_and_insert(0, 1);
    world.run_for(20 * SECONDS);
    assert_eq!(world.holdings(0)[..2], [1, 1]);
}
