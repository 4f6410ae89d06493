use super::*;

const PEER: PeerId = PeerId(3);

fn message(tagged: bool, tag: u64, len: usize) -> Message {
    Message {
        peer: PEER,
        envelope: Envelope {
            tagged,
            tag,
            data: None,
        },
        len,
        rts: None,
    }
}

fn pattern(source: Option<PeerId>, tag: u64) -> MatchPattern {
    MatchPattern {
        source,
        tag,
        ignore: 0,
    }
}

fn receive(pattern: MatchPattern, token: u64, buffer: &Buffer) -> Receive<'_> {
    Receive {
        tagged: true,
        pattern,
        buffer,
        context: Context {
            token,
            quiet: false,
        },
    }
}

#[test]
fn a_message_takes_the_oldest_receive_that_fits_and_the_counts_follow() {
    let (mut matcher, mut completions, buffer) =
        (Matcher::default(), Completions::new(), Buffer::default());
    for (token, wanted) in [
        pattern(Some(PeerId(4)), 7),
        pattern(None, 7),
        pattern(Some(PEER), 7),
    ]
    .into_iter()
    .enumerate()
    {
        matcher.post(&receive(wanted, token as u64, &buffer), 0);
    }
    let mut take = |matcher: &mut Matcher| {
        matcher
            .take_posted(&message(true, 7, 0), &mut completions)
            .map(|to| to.context.token)
    };
    assert_eq!(take(&mut matcher), Some(1));
    assert!(!matcher.interest().has_wildcard_receives() && matcher.interest().names(PEER));
    assert_eq!(take(&mut matcher), Some(2));
    assert!(matcher.interest().has_receives() && !matcher.interest().names(PEER));
    assert_eq!(take(&mut matcher), None);
}

#[test]
fn a_claimed_message_names_its_peer_until_it_is_received_and_is_orphaned_like_any_other() {
    let (mut matcher, mut pool) = (Matcher::default(), Pool::default());
    matcher.hold(
        &Message {
            rts: Some(5),
            ..message(true, 7, 0)
        },
        &[],
        &mut pool,
    );
    let found = matcher.take_unexpected(true, &pattern(None, 7)).unwrap();
    assert!(matcher.claim(1, found).is_none() && matcher.interest().names(PEER));

    matcher.orphan_rts(PEER);
    let claimed = matcher.take_claimed(1).unwrap();
    assert_eq!(claimed.message().rts, Some(ORPHANED));
    matcher.recycle(claimed, &mut pool);
    assert!(!matcher.interest().names(PEER));
}

#[test]
fn only_the_receives_that_name_a_lost_peer_fail() {
    let (mut matcher, buffer) = (Matcher::default(), Buffer::default());
    matcher.post(&receive(pattern(None, 1), 1, &buffer), 0);
    matcher.post(&receive(pattern(Some(PEER), 2), 2, &buffer), 0);
    let failed = matcher.fail_receives(PEER, |_| Fault::Denied);
    assert_eq!(
        Vec::from_iter(failed.iter().map(|completion| completion.context.token)),
        [2]
    );
    assert!(matcher.interest().has_wildcard_receives());
}

#[test]
fn a_multi_receive_buffer_goes_back_after_its_last_message_though_it_was_cancelled_before() {
    let (mut matcher, mut completions, buffer) = (
        Matcher::default(),
        Completions::new(),
        Buffer::single(64, 100),
    );
    let many = Receive {
        tagged: false,
        ..receive(pattern(None, 0), 1, &buffer)
    };
    let id = matcher.open_multi_receive(&many, 10);
    assert!(
        matcher
            .fill_multi_receive(id, &many, &mut completions)
            .is_none()
    );
    let arrived = message(false, 0, 30);
    let to = matcher.take_posted(&arrived, &mut completions).unwrap();
    assert_eq!(to.buffer, Buffer::single(64, 30));

    assert!(matcher.cancel(1, &mut completions) && completions.is_empty());
    let last = Completion {
        multi_receive: to.multi_receive,
        ..arrived.completion(to.context, Operation::Receive)
    };
    completions.push_back(last);
    matcher.hand_out(&mut completions);
    assert!(!completions[0].releases && completions[1].releases);
    assert!(!matcher.interest().has_multi_receive());
}
