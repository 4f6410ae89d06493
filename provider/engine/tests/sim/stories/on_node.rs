//! Messages that cross a ring in segments.

use plait_engine::limits::MAX_SEGMENTED;
use plait_engine::wire::frame::Frame;
use plait_engine::{Cause, Envelope, Fault, MILLIS, SECONDS};

use super::{KIB, connected};
use crate::world::{Life, Setup, Ticket, World};

fn neighbours() -> World {
    connected(Setup {
        per_machine: 2,
        extents: 4,
        ..Setup::default()
    })
}

fn head(len: usize) -> Vec<u8> {
    let envelope = Envelope {
        tagged: true,
        ..Envelope::default()
    };
    let len = len as u64;
    Frame::FirstSegment { envelope, len }.encode(0).to_vec()
}

fn piece(len: usize) -> Vec<u8> {
    [&Frame::Segment { tag: 0 }.encode(len)[..], &vec![0; len]].concat()
}

/// The world knows nothing of a made-up message, so it keeps no verdict on its receive.
fn cause(world: &World, receive: Ticket) -> Cause {
    match &world.completions(receive)[0].fault {
        Some(Fault::Peer(failure)) => failure.cause,
        other => panic!("the receive ends with {other:?}"),
    }
}

#[test]
fn a_send_that_fits_the_ring_completes_at_once_and_the_others_keep_their_order() {
    let mut world = neighbours();
    world.pause(1, 10 * MILLIS);
    let sizes = [100 * KIB, 100 * KIB, 100 * KIB, 20 * KIB, 8];
    let sends = sizes.map(|len| world.send(0, 1, 0, len));
    world.run_for(MILLIS);
    let done = sends.map(|send| world.is_done(send));
    assert_eq!(done, [true, true, false, true, true]);
    for len in sizes {
        world.receive(1, 0, 0, len);
    }
    world.finish(SECONDS);
}

#[test]
fn a_receive_fails_if_its_sender_dies_between_two_segments() {
    let mut world = neighbours();
    world.disregard_results();
    let receive = world.receive(0, 1, 0, 40 * KIB);
    world.run_for(MILLIS);
    world.slip_into_ring(0, 1, head(40 * KIB));
    world.slip_into_ring(0, 1, piece(8 * KIB));
    world.run_for(MILLIS);
    assert!(!world.is_done(receive));
    world.end(1, Life::Exited);
    world.run_for(5 * SECONDS);
    assert_eq!(cause(&world, receive), Cause::Refused);
}

#[test]
fn bad_segments_end_that_peer_and_say_why() {
    let outside = "a segment of no message";
    for (records, why) in [
        (vec![piece(8)], outside),
        (vec![head(99), head(99)], "a segment that begins no message"),
        (vec![head(99), piece(100)], outside),
        (vec![head(99), piece(8), piece(92)], outside),
        (
            vec![head(MAX_SEGMENTED + 1)],
            "a segment that begins no message",
        ),
        (vec![head(99)[..20].to_vec()], "a malformed frame"),
    ] {
        let mut world = neighbours();
        world.disregard_results();
        let receive = world.receive(0, 1, 0, 99);
        world.run_for(MILLIS);
        for record in records {
            world.slip_into_ring(0, 1, record);
        }
        world.run_for(MILLIS);
        assert_eq!(cause(&world, receive), Cause::Protocol(why));
    }
}
