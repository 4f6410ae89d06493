//! Two connections joined by hand, with no engine.

mod wire;

use zerocopy::FromBytes;

use self::wire::End;
use super::*;
use crate::ids::{MILLIS, PathToken, RailId, SECONDS};
use crate::io::{Action, RailError};
use crate::wire::frame::Frame;
use crate::wire::packet::{Header, LonePacket};

/// Carries packets both ways until none is left.
fn settle(a: &mut End, b: &mut End) {
    loop {
        let (there, back) = (a.run(), b.run());
        if there.is_empty() && back.is_empty() {
            return;
        }
        there.iter().for_each(|packet| b.take(packet));
        back.iter().for_each(|packet| a.take(packet));
    }
}

fn open_pair() -> (End, End) {
    let (mut a, mut b) = (End::new(0, 1), End::new(1, 0));
    a.send(0).unwrap();
    settle(&mut a, &mut b);
    assert!(a.connection.is_open() && b.connection.is_open());
    assert_eq!(std::mem::take(&mut b.tags), [0]);
    [&mut a, &mut b]
        .into_iter()
        .for_each(|end| end.shared.now += MILLIS);
    settle(&mut a, &mut b);
    (a, b)
}

/// `a` has removed `b`, and asks to end the session. Returns the request.
fn ask_for_release(a: &mut End) -> Vec<Vec<u8>> {
    a.connection.remove(a.shared.now);
    while !a.connection.is_closing() {
        a.shared.now += SECONDS;
        a.with(|connection, env| connection.look_if_idle(env));
    }
    a.run()
}

#[test]
fn a_first_send_completes_only_once_the_peer_has_answered() {
    let (mut a, mut b) = (End::new(0, 1), End::new(1, 0));
    a.send(7).unwrap();
    let hello = a.run();
    assert!(matches!(a.connection.state, State::Connecting(_)) && a.shared.completions.is_empty());
    hello.iter().for_each(|packet| b.take(packet));
    settle(&mut a, &mut b);
    assert_eq!((a.shared.completions.len(), b.tags), (1, vec![7]));
}

#[test]
fn packets_that_come_in_reverse_and_twice_give_each_message_once_and_in_order() {
    let (mut a, mut b) = open_pair();
    let packets = [1, 2, 3]
        .map(|tag| a.send(tag).map(|_| a.run()).unwrap())
        .concat();
    assert_eq!(packets.len(), 3);
    packets
        .iter()
        .rev()
        .chain(&packets)
        .for_each(|packet| b.take(packet));
    assert_eq!(b.tags, [1, 2, 3]);
}

#[test]
fn a_silent_peer_is_lost_at_its_deadline_and_told_of_once() {
    let (mut a, _) = open_pair();
    let began = a.shared.now;
    a.send(7).unwrap();
    while !a.connection.has_failed() {
        a.shared.now += 10 * MILLIS;
        a.run();
    }
    assert!((wire::TIMEOUT..wire::TIMEOUT + SECONDS).contains(&(a.shared.now - began)));
    for tag in [8, 9] {
        assert!(
            matches!(a.send(tag), Err(Refusal::Peer(failure)) if failure.cause == Cause::TimedOut)
        );
    }
    let notices = a
        .shared
        .actions
        .iter()
        .filter(|action| matches!(action, Action::Notify(_)));
    assert_eq!((notices.count(), a.io.routes), (1, 0));
}

#[test]
fn an_idle_session_ends_at_both_ends_and_the_next_takes_none_of_its_packets() {
    let (mut a, mut b) = open_pair();
    a.send(1).unwrap();
    let old = a.run();
    old.iter().for_each(|packet| b.take(packet));
    b.shared.now += MILLIS;
    settle(&mut a, &mut b);
    let request = ask_for_release(&mut a);
    assert_eq!(a.send(2).err(), Some(Refusal::Busy));
    request.iter().for_each(|packet| b.take(packet));
    settle(&mut a, &mut b);
    assert!(a.connection.session().is_none() && b.connection.session().is_none());

    a.send(2).unwrap();
    settle(&mut a, &mut b);
    old.iter().for_each(|packet| b.take(packet));
    assert_eq!(b.tags, [1, 2]);
}

#[test]
fn a_message_that_crosses_the_request_voids_it_for_good() {
    let (mut a, mut b) = open_pair();
    let request = ask_for_release(&mut a);
    b.send(5).unwrap();
    settle(&mut a, &mut b);
    a.shared.now += MILLIS;
    settle(&mut a, &mut b);
    request.iter().for_each(|packet| b.take(packet));
    assert!(a.connection.is_open() && b.connection.is_open());
    assert_eq!(a.tags, [5]);
}

#[test]
fn requests_from_a_peer_that_takes_no_answer_do_not_pile_up_answers() {
    let (mut a, mut b) = open_pair();
    let mut request = ask_for_release(&mut a).remove(0);
    b.connection
        .await_message(
            FailedOp {
                operation: Operation::Peek,
                tag: 0,
            },
            &mut b.shared,
        )
        .unwrap();
    for _ in 0..100 {
        b.take(&request);
        let end = b
            .connection
            .link()
            .unwrap()
            .session()
            .outbox(Lane::Control)
            .end();
        Header::mut_from_prefix(&mut request).unwrap().0.acked[Lane::Control as usize] =
            end.0.into();
    }
    let backlog = b
        .connection
        .link()
        .unwrap()
        .session()
        .outbox(Lane::Control)
        .unacked();
    assert_eq!(backlog, Frame::Stay.encode(0).len());
}

/// It has taken an answer the short way, and has put the acknowledgement in that aside.
fn with_deferred_acknowledgement() -> End {
    let (mut a, mut b) = open_pair();
    a.send(1).unwrap();
    a.run().iter().for_each(|packet| b.take(packet));
    b.send(2).unwrap();
    b.run().iter().for_each(|packet| a.take(packet));
    a.send(3).unwrap();
    a.run().iter().for_each(|packet| b.take(packet));
    b.send(4).unwrap();
    let bytes = b.run().remove(0);
    let (packet, link) = (
        LonePacket::decode(&bytes).unwrap(),
        a.connection.net().unwrap(),
    );
    let path = link.expects(RailId(0), &packet, &a.shared).unwrap();
    link.count_lone(path, &packet, bytes.len(), &mut a.shared);
    a
}

#[test]
fn a_path_that_fails_just_after_an_answer_replays_nothing_that_was_acknowledged() {
    let mut a = with_deferred_acknowledgement();
    let session = a.connection.session().unwrap();
    let error = RailError {
        code: 0,
        text: "cut".into(),
        refused: false,
        sticks: false,
    };
    a.with(|connection, env| {
        let token = PathToken { session, path: 0 };
        connection.net().unwrap().on_path_error(token, error, env)
    });
    assert_eq!(a.shared.stats.rails[0].replays, 0);
}

#[test]
fn a_peer_that_goes_just_after_its_answer_has_lost_no_send() {
    let mut a = with_deferred_acknowledgement();
    let loss = a.with(|connection, env| connection.fail(Cause::Refused, env));
    assert!(loss.unacknowledged.is_none());
}
