//! NICs that write and read a peer's memory, and eager messages that need several packets.

use plait_engine::{MICROS, MILLIS, Nanos, RailClass, SECONDS};

use super::{KIB, MIB, connected};
use crate::world::{Condition, Life, Place, Setup, Task, World};

/// Two nodes with four NICs of 25 bytes a nanosecond and 2 µs, and all paths open.
fn fast_nics(rdma_every: Option<usize>) -> World {
    let mut world = connected(Setup {
        rails: 4,
        class: RailClass::Nic,
        speed: Some(25.0),
        rdma_every,
        packet_limit: 16 * KIB,
        reaction: 200,
        ..Setup::default()
    });
    for wire in 0..8 {
        let mut wire = world.wire(wire % 2, 1 - wire % 2, wire / 2);
        (wire.bytes_per_ns, wire.latency) = (25.0, 2 * MICROS);
    }
    for from in [0, 1, 0, 1] {
        world.transfer(from, 1 - from, MIB);
        world.finish(SECONDS);
    }
    world
}

fn read(world: &mut World) -> Nanos {
    let (began, place) = (world.time(), Place::Window(8));
    world.post(
        0,
        Task::Read {
            to: 1,
            place,
            len: 8,
        },
    );
    world.finish(SECONDS);
    world.time() - began
}

fn with_exposed_window() -> World {
    let mut world = fast_nics(Some(1));
    (0..8).for_each(|_| _ = read(&mut world));
    assert!(world.rdma_counts().reads > 0);
    world
}

#[test]
fn a_large_message_is_written_in_equal_parts_on_all_nics() {
    let mut world = fast_nics(Some(1));
    let received =
        |world: &World| Vec::from_iter(world.stats(1).rails.iter().map(|it| it.bytes_received));
    let (writes, before) = (world.rdma_counts().writes, received(&world));
    world.transfer(0, 1, 256 * KIB);
    world.finish(SECONDS);
    assert_eq!(world.rdma_counts().writes - writes, 4);
    for (now, before) in received(&world).into_iter().zip(before) {
        assert_eq!((now - before) as usize / KIB, 64);
    }
}

#[test]
fn a_peer_without_rdma_gets_tagged_chunks_and_no_rail_is_blamed() {
    let world = fast_nics(Some(2));
    assert_eq!(world.rdma_counts().writes, 0);
    for rail in (0..2).flat_map(|node| world.stats(node).rails) {
        assert_eq!((rail.failovers, rail.reopens), (0, 0));
    }
}

#[test]
fn a_write_that_stalls_is_fenced_without_a_reopening_and_never_lands() {
    let mut world = fast_nics(Some(1));
    let stalled = (0..4).min_by_key(|&rail| world.stats(1).rails[rail].messages_received);
    let stalled = stalled.unwrap();
    world.transfer(0, 1, 8 * MIB);
    world.set_wire([0, 1, stalled], Condition::Stalls, 0);
    let receives = world.stats(1).receives;
    world.run_for(60 * MILLIS);
    assert_eq!(world.stats(1).receives, receives + 1);
    assert!(world.stats(1).rails.iter().all(|rail| rail.reopens == 0));
    world.set_wire([0, 1, stalled], Condition::Clear, 0);
    world.finish(5 * SECONDS);
    assert!(world.rdma_counts().refused > 0);
}

#[test]
fn a_repeated_read_needs_no_help_from_its_target() {
    let mut world = with_exposed_window();
    world.pause(1, SECONDS);
    assert!(read(&mut world) < 10 * MICROS);
}

#[test]
fn a_write_does_not_overtake_the_nics_read_before_it() {
    let mut world = with_exposed_window();
    let (to, place, len) = (1, Place::Window(8), 8);
    for rail in 0..4 {
        world.wire(0, 1, rail).jitter = 50 * MICROS;
    }
    for _ in 0..20 {
        world.post(0, Task::Read { to, place, len });
        world.post(0, Task::Write { to, place, len });
        world.finish(SECONDS);
    }
}

#[test]
fn a_read_whose_rail_is_cut_or_whose_key_is_dead_goes_by_the_lane() {
    for rail in 0..4 {
        let mut world = with_exposed_window();
        world.set_rail(rail, Condition::Drops);
        assert!(read(&mut world) < 200 * MILLIS);
    }
    let mut world = with_exposed_window();
    world.conceal(1);
    world.run_for(MILLIS);
    read(&mut world);
    assert_eq!(world.rdma_counts().refused, 0);
}

#[test]
fn a_receive_whose_sender_dies_between_two_segments_fails() {
    let mut world = connected(Setup {
        rails: 1,
        packet_limit: 16 * KIB,
        timeout: Some(2 * SECONDS),
        ..Setup::default()
    });
    world.wire(0, 1, 0).bytes_per_ns = 0.01;
    let (from, tag, ignore, len) = (None, Some(0), u64::MAX, 16 * KIB);
    let receive = world.post(
        1,
        Task::Receive {
            from,
            tag,
            ignore,
            len,
        },
    );
    world.send(0, 1, 0, len);
    world.run_for(1200 * MICROS);
    world.set_rail(0, Condition::Drops);
    world.end(0, Life::Vanished);
    world.disregard_results();
    world.finish(10 * SECONDS);
    assert!(world.completions(receive)[0].fault.is_some());
}
