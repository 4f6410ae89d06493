use super::*;
use crate::completion::Context;
use crate::ids::NEVER;
use crate::wire::frame::Envelope;

const PEER: PeerId = PeerId(1);
const CARRIER: (PathToken, RailId) = (PathToken::NONE, RailId(2));

fn completion(operation: Operation) -> Completion {
    Completion::new(Context::default(), operation, Envelope::default())
}

fn begin_send(transfers: &mut Transfers) -> TxOpId {
    let name = transfers.begin_tx(
        PEER,
        TxBuffer::Source(Buffer::single(0, 100)),
        completion(Operation::Send),
        0,
    );
    assert!(
        transfers.find_tx(PeerId(2), name).is_err(),
        "another peer has named it"
    );
    transfers.find_tx(PEER, name).unwrap()
}

/// A receive of 100 bytes, both halves of which a rail holds.
fn lend_halves(transfers: &mut Transfers, completions: &mut Completions) -> [ChunkId; 2] {
    let (buffer, mut wanted) = (Buffer::single(0, 100), RangeQueue::default());
    let fin = transfers.begin_rx(
        PEER,
        Source {
            op: 9,
            buffer,
            import: None,
        },
        &buffer,
        completion(Operation::Receive),
        &mut wanted,
        completions,
    );
    assert_eq!(fin, None);
    [(); 2].map(|()| {
        transfers
            .lend_range::<()>(wanted.take(50).unwrap(), CARRIER, None, |_, _| Ok(()))
            .unwrap()
            .0
    })
}

#[test]
fn a_send_that_is_over_completes_only_once_the_rail_has_let_go_and_the_rail_is_recalled() {
    let (mut transfers, mut completions, mut chunk) = (Transfers::new(0), Completions::new(), None);
    let op = begin_send(&mut transfers);
    transfers
        .lend_source::<()>(op, CARRIER, 0, None, |id| {
            chunk = Some(id);
            Ok(())
        })
        .unwrap();
    assert!(!transfers.end_tx(op, None, 500, &mut completions) && completions.is_empty());

    assert_eq!(transfers.recall_lingering(499), 500);
    assert!(transfers.chunks_mut().take_overdue(499).is_empty());
    assert_eq!(transfers.recall_lingering(500), NEVER);
    let chunks = transfers.chunks_mut();
    assert_eq!(
        chunks.take_overdue(500).first().map(|recall| recall.chunk),
        chunk
    );
    assert_eq!(chunks.next_recall(), NEVER);

    transfers.take_back(chunk.unwrap(), None, &mut completions);
    assert!(completions.len() == 1 && transfers.work(PEER).is_empty());
}

#[test]
fn a_chunk_that_the_rail_has_refused_holds_nothing() {
    let (mut transfers, mut completions) = (Transfers::new(0), Completions::new());
    let op = begin_send(&mut transfers);
    assert_eq!(
        transfers.lend_source(op, CARRIER, 0, None, |_| Err("busy")),
        Err("busy")
    );
    assert!(transfers.end_tx(op, None, 500, &mut completions));
}

#[test]
fn a_short_chunk_is_wanted_again_and_the_fin_follows_the_last_byte() {
    let (mut transfers, mut completions) = (Transfers::new(0), Completions::new());
    let [first, second] = lend_halves(&mut transfers, &mut completions);
    assert_eq!(
        transfers
            .take_back(second, Some(50), &mut completions)
            .unwrap()
            .fin,
        None
    );
    let short = transfers
        .take_back(first, Some(49), &mut completions)
        .unwrap();
    assert!(!short.has_arrived && completions.is_empty());
    assert_eq!(
        transfers.fill(short.range.unwrap(), &mut completions),
        Some(Fin(Frame::Fin {
            op: 9,
            denied: false
        }))
    );
    assert_eq!(completions.len(), 1);
}

#[test]
fn a_receive_that_has_failed_waits_for_all_its_chunks_and_sends_no_fin() {
    let (mut transfers, mut completions) = (Transfers::new(0), Completions::new());
    let chunks = lend_halves(&mut transfers, &mut completions);
    assert!(transfers.fail(PEER, |_| Fault::Denied).is_empty());
    for (count, chunk) in chunks.into_iter().enumerate() {
        let returned = transfers
            .take_back(chunk, Some(50), &mut completions)
            .unwrap();
        assert!(returned.fin.is_none() && returned.range.is_none());
        assert_eq!(completions.len(), count);
    }
    assert_eq!(completions[0].fault, Some(Fault::Denied));
}
