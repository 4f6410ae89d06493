//! Operations that outlast their call: rendezvous and one-sided ones.
//!
//! The end whose buffer is filled drives. It asks for the bytes, and sends a FIN when it has them
//! all. Neither end completes while a rail holds a piece of its buffer; `loans` sees to that.

mod chunk;
mod copies;
mod loans;
mod range;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SlotMap};

use self::chunk::Hold;
pub use self::chunk::{Chunk, Chunks, Recall, Remedy, TAG_MASK};
use self::copies::DeviceCopy;
pub use self::copies::{Cleared, Copied};
use self::loans::Loans;
pub use self::range::{Range, RangeQueue};
use crate::buffer::Buffer;
use crate::completion::{Completion, Completions, Fault, Operation, Violation};
use crate::device::{Held, Stages};
use crate::ids::{
    ChunkId, CopyId, NEVER, Nanos, PathToken, PeerId, RailId, RxOpId, SessionId, TxOpId,
};
use crate::io::ChunkMemory;
use crate::limits::MAX_CHUNK;
use crate::notice::FailedOp;
use crate::wire::frame::Frame;

/// What the peer does with the buffer of a [`TxOp`].
#[derive(Clone, Copy)]
pub enum TxBuffer {
    /// It pulls these bytes.
    Source(Buffer),
    /// Its reply goes here.
    Result(Buffer),
}

/// Something that this end has begun, and that the peer must finish.
struct TxOp {
    peer: PeerId,
    buffer: TxBuffer,
    completion: Completion,
    /// It only waits for the rails to let go.
    is_over: bool,
    since: Nanos,
    was_reported: bool,
}

/// A buffer that this end fills from a peer's [`TxOp`].
struct RxOp {
    peer: PeerId,
    /// The peer's name for its operation.
    source: u64,
    completion: Completion,
    missing: usize,
    has_failed: bool,
    /// A rail has refused to register one of the two buffers.
    is_fetched: bool,
    /// The peer's buffer, if it is on a device and mapped here.
    import: Option<Held>,
}

/// A peer's operation, whose buffer this end may pull.
pub struct Source {
    /// The peer's name for it.
    pub op: u64,
    pub buffer: Buffer,
    pub import: Option<Held>,
}

/// The frame that the peer is owed for an operation that is over.
#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub struct Fin(pub Frame);

/// A chunk that its rail has let go of.
pub struct Returned {
    pub id: ChunkId,
    pub path: PathToken,
    pub tag: u64,
    pub has_arrived: bool,
    /// For one that was to be received, unless its operation has failed.
    pub range: Option<Range>,
    pub is_incoming: bool,
    /// It has arrived there, and its range is not filled yet.
    pub stage: Option<Held>,
    pub fin: Option<Fin>,
}

/// Counts of what is open with one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub sends: u32,
    pub receives: u32,
    /// This end's one-sided operations, and the peer's large ones.
    pub one_sided: u32,
    pub served: u32,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn count_of(&mut self, operation: Operation) -> &mut u32 {
        match operation {
            Operation::Send => &mut self.sends,
            Operation::Receive => &mut self.receives,
            Operation::RemoteRead | Operation::RemoteWrite => &mut self.served,
            _ => &mut self.one_sided,
        }
    }
}

pub struct Transfers {
    tx: Loans<TxOpId, TxOp>,
    rx: Loans<RxOpId, RxOp>,
    chunks: Chunks,
    copies: SlotMap<CopyId, (SessionId, DeviceCopy)>,
    pub tx_stages: Stages,
    pub rx_stages: Stages,
    /// Sending operations that are over while rails hold their chunks, and when to recall those. A
    /// write's completion often comes just behind the FIN, so the chunks are not looked for at once.
    lingering: VecDeque<(TxOpId, Nanos)>,
    /// Has only the peers with which something is open.
    work: FxHashMap<PeerId, Work>,
}

impl Transfers {
    pub fn new(first_tag: u64) -> Self {
        Self {
            tx: Loans::default(),
            rx: Loans::default(),
            chunks: Chunks::new(first_tag),
            copies: SlotMap::default(),
            tx_stages: Stages::default(),
            rx_stages: Stages::default(),
            lingering: VecDeque::new(),
            work: FxHashMap::default(),
        }
    }

    pub fn work(&self, peer: PeerId) -> Work {
        self.work.get(&peer).copied().unwrap_or_default()
    }

    /// Whether some peer has yet to finish something.
    #[inline]
    pub fn awaits_peers(&self) -> bool {
        !self.tx.is_empty()
    }

    pub fn chunks(&self) -> &Chunks {
        &self.chunks
    }

    pub fn chunks_mut(&mut self) -> &mut Chunks {
        &mut self.chunks
    }

    /// Whether a peer's operation still uses the region. Its event has the key for a context.
    pub fn uses_region(&self, key: u64) -> bool {
        let tx = self.tx.iter().map(|(_, op)| &op.completion);
        tx.chain(self.rx.iter().map(|(_, op)| &op.completion))
            .any(|event| {
                matches!(
                    event.operation,
                    Operation::RemoteRead | Operation::RemoteWrite
                ) && event.context.token == key
            })
    }

    /// Returns the operation's name on the wire.
    pub fn begin_tx(
        &mut self,
        peer: PeerId,
        buffer: TxBuffer,
        completion: Completion,
        now: Nanos,
    ) -> u64 {
        self.count_in(peer, completion.operation);
        let op = TxOp {
            peer,
            buffer,
            completion,
            is_over: false,
            since: now,
            was_reported: false,
        };
        self.tx.insert(op).data().as_ffi()
    }

    /// The operation that a peer has named, if it is that peer's and still open.
    pub fn find_tx(&self, peer: PeerId, name: u64) -> Result<TxOpId, Violation> {
        let id = TxOpId::from(KeyData::from_ffi(name));
        let is_open = self
            .tx
            .get(id)
            .is_some_and(|op| op.peer == peer && !op.is_over);
        is_open.then_some(id).ok_or("an operation that is not open")
    }

    /// `None` unless the peer may pull those bytes.
    pub fn source(&self, id: TxOpId, offset: usize, len: usize) -> Option<Buffer> {
        match &self.tx.get(id).filter(|op| !op.is_over)?.buffer {
            TxBuffer::Source(buffer) => buffer.slice(offset, len),
            TxBuffer::Result(_) => None,
        }
    }

    /// As [`Self::source`], for bytes that are contiguous and make a chunk.
    pub fn chunk_source(&self, id: TxOpId, mut offset: usize, len: usize) -> Option<ChunkMemory> {
        let TxBuffer::Source(buffer) = &self.tx.get(id).filter(|op| !op.is_over)?.buffer else {
            return None;
        };
        let (all, mut rest) = buffer.extents().iter().find_map(|&all| {
            let mut rest = all;
            offset -= rest.take(offset).len;
            (rest.len > 0).then_some((all, rest))
        })?;
        (len <= rest.len.min(MAX_CHUNK)).then(|| ChunkMemory::within(all, rest.take(len)))
    }

    pub fn result_buffer(&self, id: TxOpId) -> Option<&Buffer> {
        match &self.tx[id].buffer {
            TxBuffer::Source(_) => None,
            TxBuffer::Result(buffer) => Some(buffer),
        }
    }

    /// False when rails still hold chunks of it. Those are recalled for `due`.
    pub fn end_tx(
        &mut self,
        id: TxOpId,
        fault: Option<Fault>,
        due: Nanos,
        completions: &mut Completions,
    ) -> bool {
        let op = &mut self.tx[id];
        debug_assert!(!op.is_over);
        op.is_over = true;
        op.completion.fault = fault;
        let has_completed = self.settle_tx(id, completions);
        if !has_completed {
            while (self.lingering.front()).is_some_and(|(op, _)| self.tx.get(*op).is_none()) {
                self.lingering.pop_front();
            }
            self.lingering.push_back((id, due));
        }
        has_completed
    }

    /// Recalls the chunks of operations that are over and overdue. Returns when to look again.
    pub fn recall_lingering(&mut self, now: Nanos) -> Nanos {
        self.lingering.retain(|&(op, due)| {
            let is_lent = self.tx.get(op).is_some();
            if is_lent && due <= now {
                self.chunks.recall(due, |chunk| chunk.is_from(op));
            }
            is_lent && due > now
        });
        self.lingering.front().map_or(NEVER, |(_, due)| *due)
    }

    /// Takes out a read of `len` bytes, which goes on as a receiving operation.
    pub fn take_read(&mut self, id: TxOpId, len: usize) -> Option<(Buffer, Completion)> {
        let buffer = *self
            .result_buffer(id)
            .filter(|buffer| buffer.len() == len)?;
        if self.tx[id].completion.operation != Operation::Read {
            return None;
        }
        let op = self.tx.take(id)?;
        self.count_out(op.peer, Operation::Read);
        Some((buffer, op.completion))
    }

    /// Pulls from `source` into `to`, as much as fits. What has to be asked
    /// for goes into `wanted`.
    pub fn begin_rx(
        &mut self,
        peer: PeerId,
        source: Source,
        to: &Buffer,
        completion: Completion,
        wanted: &mut RangeQueue,
        completions: &mut Completions,
    ) -> Option<Fin> {
        self.count_in(peer, completion.operation);
        let from = &source.buffer;
        let missing = from.len().min(to.len());
        let id = self.rx.insert(RxOp {
            peer,
            source: source.op,
            completion,
            missing,
            has_failed: false,
            is_fetched: false,
            import: source.import,
        });
        Range::split(id, from, to, |range| wanted.push(range));
        self.settle_rx(id, completions)
    }

    /// The peer's name for the operation that a range comes from.
    pub fn source_of(&self, range: &Range) -> u64 {
        self.rx[range.op].source
    }

    /// Whether the range must come by a fetch.
    pub fn is_fetched(&self, range: &Range) -> bool {
        self.rx[range.op].is_fetched
    }

    pub fn fall_back_to_fetch(&mut self, op: RxOpId) {
        self.rx[op].is_fetched = true;
    }

    pub fn tag_of(&self, range: &Range) -> u64 {
        self.rx[range.op].completion.envelope.tag
    }

    /// The range has been copied in.
    pub fn fill(&mut self, range: Range, completions: &mut Completions) -> Option<Fin> {
        self.rx[range.op].missing -= range.to.len;
        self.settle_rx(range.op, completions)
    }

    /// Ends all that is open with a peer. The chunks that rails hold are the caller's to recall.
    pub fn fail(&mut self, peer: PeerId, mut fault: impl FnMut(FailedOp) -> Fault) -> Completions {
        let mut completions = Completions::new();
        if self.work(peer).is_empty() {
            return completions;
        }
        let open = self
            .tx
            .iter()
            .filter(|(_, op)| op.peer == peer && !op.is_over);
        for id in Vec::from_iter(open.map(|(id, _)| id)) {
            let op = &mut self.tx[id];
            op.is_over = true;
            op.completion.fault = Some(fault(FailedOp::of(&op.completion)));
            self.settle_tx(id, &mut completions);
        }
        let open = self
            .rx
            .iter()
            .filter(|(_, op)| op.peer == peer && !op.has_failed);
        for id in Vec::from_iter(open.map(|(id, _)| id)) {
            let op = &mut self.rx[id];
            op.has_failed = true;
            op.completion.fault = Some(fault(FailedOp::of(&op.completion)));
            op.completion.len = 0;
            let fin = self.settle_rx(id, &mut completions);
            debug_assert_eq!(fin, None);
        }
        completions
    }

    /// What peers have yet to finish, and when each began.
    pub fn pending(&self) -> impl Iterator<Item = (PeerId, FailedOp, Nanos)> {
        let open = self.tx.iter().filter(|(_, op)| !op.is_over);
        open.map(|(_, op)| (op.peer, FailedOp::of(&op.completion), op.since))
    }

    /// The sends that have waited for `patience`: the peer, tag and age of each, once.
    pub fn take_stalled(&mut self, patience: Nanos, now: Nanos) -> Vec<(PeerId, u64, Nanos)> {
        let sends = self
            .tx
            .values_mut()
            .filter(|op| op.completion.operation == Operation::Send);
        let stalled = sends.filter_map(|op| {
            let age = now - op.since;
            let is_news = age >= patience && !std::mem::replace(&mut op.was_reported, true);
            is_news.then_some((op.peer, op.completion.envelope.tag, age))
        });
        stalled.collect()
    }

    /// Lends a piece of the operation's buffer to a rail, unless `post` fails.
    pub fn lend_source<E>(
        &mut self,
        op: TxOpId,
        (path, rail): (PathToken, RailId),
        tag: u64,
        stage: Option<Held>,
        post: impl FnOnce(ChunkId) -> Result<(), E>,
    ) -> Result<(), E> {
        let hold = Hold::Sending(self.tx.lend(op));
        let id = self.chunks.insert(Chunk {
            path,
            rail,
            tag,
            hold,
            stage,
        });
        post(id).inspect_err(|_| self.withdraw(id))
    }

    /// Lends a range to a rail under a new tag, unless `post` fails.
    pub fn lend_range<E>(
        &mut self,
        range: Range,
        (path, rail): (PathToken, RailId),
        stage: Option<Held>,
        post: impl FnOnce(ChunkId, u64) -> Result<(), E>,
    ) -> Result<(ChunkId, u64), E> {
        let tag = self.chunks.next_tag();
        let hold = Hold::Receiving(self.rx.lend(range.op), range);
        let id = self.chunks.insert(Chunk {
            path,
            rail,
            tag,
            hold,
            stage,
        });
        post(id, tag).inspect_err(|_| self.withdraw(id))?;
        Ok((id, tag))
    }

    /// A rail has let go of a chunk, after moving that many bytes or none.
    pub fn take_back(
        &mut self,
        id: ChunkId,
        moved: Option<usize>,
        completions: &mut Completions,
    ) -> Option<Returned> {
        let Chunk {
            path,
            tag,
            hold,
            stage,
            ..
        } = self.chunks.remove(id)?;
        let mut returned = Returned {
            id,
            path,
            tag,
            has_arrived: moved.is_some(),
            range: None,
            is_incoming: false,
            stage: None,
            fin: None,
        };
        match hold {
            Hold::Sending(lease) => {
                let op = self.tx.give_back(lease);
                self.settle_tx(op, completions);
            }
            Hold::Receiving(lease, range) => {
                let op = self.rx.give_back(lease);
                returned.is_incoming = true;
                returned.has_arrived = moved == Some(range.to.len);
                returned.range = (!self.rx[op].has_failed).then_some(range);
                returned.stage = stage.filter(|_| returned.has_arrived);
                returned.fin = match returned.has_arrived && returned.stage.is_none() {
                    true => self.fill(range, completions),
                    false => self.settle_rx(op, completions),
                };
            }
        }
        Some(returned)
    }

    fn withdraw(&mut self, id: ChunkId) {
        match self.chunks.remove(id).map(|chunk| chunk.hold) {
            Some(Hold::Sending(lease)) => _ = self.tx.give_back(lease),
            Some(Hold::Receiving(lease, _)) => _ = self.rx.give_back(lease),
            None => {}
        }
    }

    /// True when it has completed.
    fn settle_tx(&mut self, id: TxOpId, completions: &mut Completions) -> bool {
        let Some(op) = self.tx[id].is_over.then(|| self.tx.take(id)).flatten() else {
            return false;
        };
        self.count_out(op.peer, op.completion.operation);
        completions.push_back(op.completion);
        true
    }

    fn settle_rx(&mut self, id: RxOpId, completions: &mut Completions) -> Option<Fin> {
        let is_over = self.rx[id].missing == 0 || self.rx[id].has_failed;
        let op = is_over.then(|| self.rx.take(id))??;
        self.count_out(op.peer, op.completion.operation);
        let fin = match op.completion.fault {
            Some(Fault::CopyFailed) => Frame::Spoiled { op: op.source },
            _ => Frame::Fin {
                op: op.source,
                denied: false,
            },
        };
        completions.push_back(op.completion);
        (!op.has_failed).then_some(Fin(fin))
    }

    fn count_in(&mut self, peer: PeerId, operation: Operation) {
        *self.work.entry(peer).or_default().count_of(operation) += 1;
    }

    fn count_out(&mut self, peer: PeerId, operation: Operation) {
        let work = self.work.entry(peer).or_default();
        *work.count_of(operation) -= 1;
        if work.is_empty() {
            self.work.remove(&peer);
        }
        debug_assert_eq!(
            self.work.is_empty(),
            self.tx.is_empty() && self.rx.is_empty()
        );
    }
}
