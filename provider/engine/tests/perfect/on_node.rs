//! Messages in segments, with the test deciding when each arrives, and what a sender lends.

use plait_engine::limits::{MAX_SEGMENTED, SHM_EAGER};
use plait_engine::wire::frame::Frame;
use plait_engine::*;

use crate::cluster::{Cluster, Delivery, Item, Link, MEMORY, receive, send};

const TO: usize = MEMORY / 2;

/// Node 1 sends. Returns the records, which have yet to arrive.
fn send_and_hold(cluster: &mut Cluster, len: usize) -> Vec<Delivery> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    rng.fill(&mut cluster.shared.borrow_mut().memory[..len]);
    let from = Buffer::single(0, len);
    cluster.nodes[1].send(&send(0, 7, &from)).unwrap();
    let mut held = Vec::new();
    cluster.run(|delivery| {
        held.push(delivery);
        None
    });
    held
}

fn post(cluster: &mut Cluster, room: usize) {
    let to = Buffer::single(TO as u64, room);
    cluster.nodes[0].receive(&receive(7, &to)).unwrap();
}

fn has_exactly(cluster: &Cluster, len: usize) -> bool {
    let memory = &cluster.shared.borrow().memory;
    memory[..len] == memory[TO..TO + len] && memory[TO + len..][..64] == [0; 64]
}

#[test]
fn a_message_in_segments_is_whole_whenever_its_receive_is_posted() {
    for len in [SHM_EAGER + 1, 50_001, MAX_SEGMENTED] {
        let segments = send_and_hold(&mut Cluster::new(2, Link::Ring), len).len();
        assert!(segments > 1);
        for earlier in 0..=segments {
            let mut cluster = Cluster::new(2, Link::Ring);
            let mut records = send_and_hold(&mut cluster, len).into_iter();
            assert!(cluster.nodes[1].engine.next_completion().is_some());
            (records.by_ref().take(earlier)).for_each(|record| cluster.deliver(record));
            post(&mut cluster, len + 100);
            for record in records {
                assert!(!cluster.nodes[0].engine.has_completions());
                cluster.deliver(record);
            }
            let done = cluster.nodes[0].engine.next_completion().unwrap();
            assert_eq!((done.len, done.envelope.tag, done.fault), (len, 7, None));
            assert!(has_exactly(&cluster, len), "{len}, after {earlier}");
            assert_eq!(cluster.settle(MICROS), 0);
        }
    }
}

#[test]
fn a_short_receive_takes_the_front_and_the_next_message_is_unharmed() {
    for (len, room) in [(9, 8), (40_000, 0), (40_000, 10_000), (40_000, 39_999)] {
        let mut cluster = Cluster::new(2, Link::Ring);
        for (room, overflow) in [(room, len - room), (len, 0)] {
            post(&mut cluster, room);
            for record in send_and_hold(&mut cluster, len) {
                cluster.deliver(record);
            }
            let done = cluster.nodes[0].engine.next_completion().unwrap();
            let fault = (overflow > 0).then_some(Fault::Truncated { overflow });
            assert_eq!((done.len, done.fault), (room, fault));
            assert!(has_exactly(&cluster, room));
        }
    }
}

#[test]
fn the_credit_of_every_segment_comes_back() {
    let mut cluster = Cluster::new(2, Link::Ring);
    for round in 0..400 {
        cluster.exchange(1, MAX_SEGMENTED, round % 2 == 0);
    }
    assert!(send_and_hold(&mut cluster, MAX_SEGMENTED).len() > 1);
}

#[test]
fn a_sender_lends_only_its_open_message_and_only_to_that_session() {
    let (mut cluster, len) = (Cluster::new(3, Link::Ring), MAX_SEGMENTED + 1);
    let rts = send_and_hold(&mut cluster, len).remove(0);
    let Item::Record(record) = &rts.item else {
        panic!("a ring carries records");
    };
    let Ok((Frame::Rts { op, .. }, _)) = Frame::decode(&mut &record[..]) else {
        panic!("a large message begins with an RTS");
    };
    let session = cluster.ring_owners[&(1, 0)];
    let (mut later, mut stranger) = (cluster.ring_owners[&(0, 2)], session);
    later.peer = session.peer;
    stranger.peer = PeerId(2);
    let engine = &cluster.nodes[1].engine;
    assert_eq!(engine.lent(session, op, 8, 9), Some(Buffer::single(8, 9)));
    assert_eq!(engine.lent(session, op, 1, len), None);
    assert_eq!(engine.lent(session, op + 1, 8, 9), None);
    assert_eq!(engine.lent(later, op, 8, 9), None);
    assert_eq!(engine.lent(stranger, op, 8, 9), None);

    post(&mut cluster, len);
    cluster.deliver(rts);
    assert_eq!(cluster.settle(MICROS), 2);
    assert_eq!(cluster.nodes[1].engine.lent(session, op, 8, 9), None);
}
