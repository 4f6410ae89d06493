//! Buffers in device memory.

use plait_engine::{Fault, MICROS, MILLIS, Nanos, RailClass, SECONDS};

use super::{KIB, MIB, by_rail_and_by_ring, connected};
use crate::world::{Condition, Device, Place, Setup, Task, World};

/// As fast as four fast NICs, none of which takes its memory.
const STAGED: Device = Device {
    share: 1.0,
    bytes_per_ns: 100.0,
    failing: 0.0,
    mappable: 0.0,
};

fn on_device(device: Device, setup: Setup) -> World {
    let device = Some(device);
    connected(Setup { device, ..setup })
}

fn time_of_16_mib(share: f32) -> Nanos {
    let setup = Setup {
        rails: 4,
        class: RailClass::Nic,
        speed: Some(25.0),
        rdma_every: Some(1),
        reaction: 200,
        ..Setup::default()
    };
    let mut world = on_device(Device { share, ..STAGED }, setup);
    for wire in 0..8 {
        let mut wire = world.wire(wire % 2, 1 - wire % 2, wire / 2);
        (wire.bytes_per_ns, wire.latency) = (25.0, 2 * MICROS);
    }
    let times = (0..6).map(|_| {
        let began = world.time();
        world.transfer(0, 1, 16 * MIB);
        world.finish(SECONDS);
        world.time() - began
    });
    times.last().unwrap()
}

#[test]
fn copies_overlap_the_wire_on_all_rails() {
    let (staged, plain) = (time_of_16_mib(1.0), time_of_16_mib(0.0));
    assert!(
        staged > plain && staged * 100 < plain * 115,
        "{staged} against {plain}"
    );
}

#[test]
fn a_message_far_larger_than_all_stages_outlasts_a_cut() {
    let mut world = on_device(STAGED, Setup::default());
    let awaited = world.device(1).awaited_copies;
    world.transfer(0, 1, 100 * MIB);
    world.run_for(10 * MILLIS);
    world.set_wire([0, 1, 0], Condition::Drops, 0);
    world.finish(10 * SECONDS);
    assert!(world.stats(1).rails[0].failovers > 0);
    assert!((1..64).contains(&world.device(0).stages) && (1..64).contains(&world.device(1).stages));
    assert_eq!(
        world.device(1).awaited_copies,
        awaited,
        "bytes were fetched"
    );
}

#[test]
fn a_paused_peer_that_holds_every_stage_holds_up_no_other() {
    let setup = Setup {
        nodes: 3,
        ..Setup::default()
    };
    let mut world = on_device(STAGED, setup);
    world.transfer(1, 0, 64 * MIB);
    world.finish(10 * SECONDS);
    for _ in 0..100 {
        world.send(1, 0, 0, 100 * KIB);
    }
    world.run_for(10 * MILLIS);
    world.pause(1, 20 * SECONDS);
    (0..100).for_each(|_| _ = world.receive(0, 1, 0, 100 * KIB));
    let other = world.transfer(2, 0, MIB);
    world.run_for(SECONDS);
    assert!(world.is_done(other) && world.device(0).stages > 60);
    world.finish(60 * SECONDS);
}

#[test]
fn a_device_that_is_busy_for_seconds_is_not_taken_for_a_fault_of_the_rails() {
    for busy in [0, 1] {
        let mut world = on_device(STAGED, Setup::default());
        world.transfer(0, 1, 64 * MIB);
        world.finish(SECONDS);
        let (until, awaited) = (
            world.time() + 10 * SECONDS,
            world.device(busy).awaited_copies,
        );
        world.keep_device_busy(busy, 10 * SECONDS);
        world.transfer(0, 1, 64 * MIB);
        world.finish(20 * SECONDS);
        assert!(world.time() > until);
        assert_eq!(
            world.device(busy).awaited_copies,
            awaited,
            "a call waited for the device"
        );
        for rail in [0, 1].into_iter().flat_map(|node| world.stats(node).rails) {
            assert_eq!((rail.failovers, rail.replays, rail.reopens), (0, 0, 0));
        }
    }
}

#[test]
fn within_a_node_a_handle_saves_every_stage() {
    let [_, by_ring] = by_rail_and_by_ring();
    let mut world = on_device(
        Device {
            mappable: 1.0,
            ..STAGED
        },
        by_ring,
    );
    let awaited = world.device(1).awaited_copies;
    world.transfer(0, 1, 8 * MIB);
    world.finish(SECONDS);
    assert_eq!(world.device(1).awaited_copies, awaited);
    assert_eq!([0, 1].map(|node| world.device(node).stages), [0, 0]);
}

#[test]
fn a_failed_copy_ends_a_transfer_in_an_error_at_both_ends_and_the_next_one_arrives() {
    for (setup, broken) in by_rail_and_by_ring()
        .into_iter()
        .flat_map(|it| [(it.clone(), 0), (it, 1)])
    {
        let mut world = on_device(STAGED, setup);
        world.device(broken).is_broken = true;
        let (to, place, len) = (1, Place::Fresh, 3 * MIB);
        let tickets = [
            world.send(0, 1, 0, len),
            world.receive(1, 0, 0, len),
            world.post(0, Task::Write { to, place, len }),
            world.post(0, Task::Read { to, place, len }),
            world.post(0, Task::Read { to, place, len: 8 }),
        ];
        world.finish(SECONDS);
        for ticket in tickets {
            assert_eq!(world.completions(ticket)[0].fault, Some(Fault::CopyFailed));
        }
        world.device(broken).is_broken = false;
        let next = world.transfer(0, 1, len);
        world.finish(SECONDS);
        assert_eq!(world.completions(next)[0].fault, None);
    }
}
