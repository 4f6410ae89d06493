//! Packets that no present peer has sent are dropped, and a peer's bad ones cause no crash.

use fastrand::Rng;
use plait_engine::wire::{MAGIC, VERSION};
use plait_engine::{Cause, MILLIS, SECONDS, Severity};

use super::{KIB, connected};
use crate::world::{Place, Setup, Task, World};

/// Starts one operation of each kind from node 0 to node 1, and the other way.
fn start_all_kinds(world: &mut World) {
    for (node, to) in [(0, 1), (1, 0)] {
        let place = Place::Fresh;
        for len in [8, 40 * KIB] {
            world.transfer(node, to, len);
            world.post(node, Task::Write { to, place, len });
            world.post(node, Task::Read { to, place, len });
        }
        let place = Place::Counter;
        world.post(node, Task::FetchAdd { to, place });
    }
}

/// All packets of a short job, from its first hello on.
fn record(setup: Setup) -> Vec<(usize, usize, Vec<u8>)> {
    let mut world = World::new(setup);
    world.tap();
    start_all_kinds(&mut world);
    world.break_rail(0, 1, 0);
    world.finish(SECONDS);
    world.run_for(SECONDS);
    world.close(0);
    world.finish(SECONDS);
    world.tap()
}

#[test]
fn packets_of_earlier_processes_on_the_same_ports_are_not_taken() {
    let earlier = record(Setup {
        seed: 1,
        ..Setup::default()
    });
    let mut world = World::new(Setup::default());
    let receive = world.receive(1, 0, 0, 8);
    world.run_for(2 * SECONDS);
    for (node, rail, bytes) in earlier {
        world.slip_in(node, rail, bytes);
    }
    world.run_for(MILLIS);
    assert!(!world.is_done(receive));
    assert!(world.warnings(1)[0].ends_with("another endpoint's session"));

    world.send(0, 1, 0, 8);
    start_all_kinds(&mut world);
    world.finish(SECONDS);
}

#[test]
fn a_whole_job_of_repeated_packets_changes_nothing() {
    let mut world = World::new(Setup::default());
    world.tap();
    start_all_kinds(&mut world);
    world.finish(SECONDS);
    for (node, rail, bytes) in world.tap() {
        world.slip_in(node, rail, bytes);
    }
    start_all_kinds(&mut world);
    world.finish(SECONDS);
}

#[test]
fn garbage_and_cut_packets_are_dropped_with_few_lines_while_the_job_goes_on() {
    let (mut world, mut rng) = (connected(Setup::default()), Rng::with_seed(1));
    start_all_kinds(&mut world);
    for (node, rail, bytes) in record(Setup::default()) {
        let mut garbage = vec![0; rng.usize(2..300)];
        rng.fill(&mut garbage);
        world.slip_in(node, rail, garbage.clone());
        garbage[..2].copy_from_slice(&[MAGIC, VERSION]);
        world.slip_in(node, rail, garbage);
        world.slip_in(node, rail, [&bytes[..], b"more"].concat());
        for len in 0..bytes.len().min(200) {
            world.slip_in(node, rail, bytes[..len].to_vec());
        }
    }
    world.finish(SECONDS);
    assert!((16..40).contains(&world.warnings(1).len()));
}

#[test]
fn another_version_of_the_protocol_is_named_to_the_user() {
    let mut world = World::new(Setup::default());
    world.slip_in(0, 1, vec![MAGIC, VERSION + 1, 0, 0]);
    world.run_for(MILLIS);
    let alerts = world.notices(0, Severity::Alert);
    assert!(alerts[0].contains(&format!("tcp:r1: it has protocol version {}", VERSION + 1)));
}

/// There is no checksum, so a changed packet can bring wrong bytes. It must bring nothing worse.
#[test]
fn changed_packets_cause_no_crash_no_stray_access_and_no_spin() {
    let packets = record(Setup::default());
    let mut violations = 0;
    for seed in 0..1500 {
        let (mut world, mut rng) = (World::new(Setup::default()), Rng::with_seed(seed));
        world.disregard_results();
        start_all_kinds(&mut world);
        for (node, rail, mut bytes) in packets.iter().cloned() {
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..bytes.len().min(250));
                bytes[at] = [0, 0xff, rng.u8(..), bytes[at] ^ 1][rng.usize(..4)];
            }
            world.slip_in(node, rail, bytes);
            world.run_for(rng.u64(..3000));
        }
        world.run_for(2 * SECONDS);
        let alerts = world.notices(1, Severity::Alert);
        violations += usize::from(alerts.concat().contains("broke the protocol"));
    }
    assert!(violations > 0, "no change got as far as the frames");
}

#[test]
fn a_bad_frame_in_a_ring_ends_that_peer_and_says_why() {
    let mut world = connected(Setup {
        per_machine: 2,
        ..Setup::default()
    });
    world.excuse(1);
    let receive = world.receive(0, 1, 0, 8);
    world.slip_into_ring(0, 1, vec![9; 40]);
    world.finish(MILLIS);
    let cause = world.failure(receive).unwrap().cause;
    assert_eq!(cause, Cause::Protocol("a malformed frame"));
}
