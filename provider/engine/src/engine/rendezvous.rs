//! The life of ops and sinks: the two ends of a transfer that outlasts its call.
//!
//! The sink's end drives. It asks for the bytes, by chunks or within the node, and says when it
//! has them all. Neither end completes while a rail holds a piece of its buffer.

use slotmap::{Key, KeyData};

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::{Completion, Fault, Operation};
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, OpId, PeerId, SharedBufferId, SinkId};
use crate::notice::Victim;
use crate::peer::Work;
use crate::transfer::{Op, Range, Role, Sink};
use crate::wire::frame::Frame;

/// How long a rail may hold a chunk that the peer has said it has.
const SEND_COMPLETION_GRACE: Nanos = 100 * MILLIS;

/// What a peer did wrong.
pub type Violation = &'static str;

impl Work {
    /// Counts a transfer in, or out.
    fn count(&mut self, operation: Operation, change: isize) {
        let counters: &mut [&mut usize] = match operation {
            Operation::Receive => &mut [&mut self.transfers],
            Operation::Send => &mut [&mut self.transfers, &mut self.begun],
            Operation::RemoteRead | Operation::RemoteWrite => {
                &mut [&mut self.transfers, &mut self.served]
            }
            _ => &mut [&mut self.transfers, &mut self.begun, &mut self.one_sided],
        };
        counters
            .iter_mut()
            .for_each(|counter| **counter = counter.wrapping_add_signed(change));
    }
}

impl<H: Host> Engine<H> {
    /// Whether a peer's operation still uses the region.
    pub fn uses_region(&self, key: u64) -> bool {
        self.ops.values().any(|op| op.region == Some(key))
            || self.sinks.values().any(|sink| sink.region == Some(key))
    }

    /// Returns the op's name on the wire.
    pub(super) fn begin_op(
        &mut self,
        peer: PeerId,
        buffer: Buffer,
        completion: Completion,
        is_source: bool,
        region: Option<u64>,
    ) -> u64 {
        self.peers[peer].work.count(completion.operation, 1);
        self.need(peer);
        self.ops
            .insert(Op {
                peer,
                buffer,
                completion,
                region,
                is_source,
                chunks_held: 0,
                is_over: false,
                since: Some(self.now),
            })
            .data()
            .as_ffi()
    }

    /// The op that a peer has named, if it is that peer's and still open.
    pub(super) fn named_op(&self, peer: PeerId, name: u64) -> Result<OpId, Violation> {
        let id = OpId::from(KeyData::from_ffi(name));
        let is_open = self
            .ops
            .get(id)
            .is_some_and(|op| op.peer == peer && !op.is_over);
        is_open.then_some(id).ok_or("an operation that is not open")
    }

    pub(super) fn on_done(
        &mut self,
        peer: PeerId,
        name: u64,
        denied: bool,
        result: &[u8],
    ) -> Result<(), Violation> {
        let id = self.named_op(peer, name)?;
        let op = &self.ops[id];
        if !denied && !op.is_source {
            if result.len() != op.buffer.len() {
                return Err("a result of the wrong length");
            }
            self.host.store(&op.buffer, result);
        }
        self.end_op(id, denied.then_some(Fault::Denied), SEND_COMPLETION_GRACE);
        Ok(())
    }

    /// A large read goes on as a sink.
    pub(super) fn on_offer(
        &mut self,
        peer: PeerId,
        name: u64,
        source: u64,
        from: &Buffer,
    ) -> Result<(), Violation> {
        let id = self.named_op(peer, name)?;
        if self.ops[id].completion.operation != Operation::Read
            || self.ops[id].buffer.len() != from.len()
        {
            return Err("an offer that fits no read");
        }
        if let Some(op) = self.ops.remove(id) {
            self.peers[peer].work.count(Operation::Read, -1);
            self.begin_sink(peer, source, [from, &op.buffer], op.completion, None, None);
        }
        Ok(())
    }

    /// The rails have `grace` to let go of its chunks.
    pub(super) fn end_op(&mut self, id: OpId, fault: Option<Fault>, grace: Nanos) {
        let op = &mut self.ops[id];
        (op.is_over, op.completion.fault) = (true, fault);
        if op.chunks_held > 0 {
            self.recall(
                grace,
                |chunk| matches!(chunk.role, Role::Sending(op) if op == id),
            );
        }
        self.settle_op(id);
    }

    pub(super) fn settle_op(&mut self, id: OpId) {
        if self.ops[id].is_over
            && self.ops[id].chunks_held == 0
            && let Some(op) = self.ops.remove(id)
        {
            self.peers[op.peer].work.count(op.completion.operation, -1);
            self.completions.push_back(op.completion);
        }
    }

    /// Pulls from the peer's op into `to`, as much as fits.
    pub(super) fn begin_sink(
        &mut self,
        id: PeerId,
        source: u64,
        [from, to]: [&Buffer; 2],
        completion: Completion,
        shared: Option<SharedBufferId>,
        region: Option<u64>,
    ) {
        let victim = Victim {
            operation: completion.operation,
            tag: completion.envelope.tag,
        };
        let peer = &mut self.peers[id];
        peer.work.count(completion.operation, 1);
        let missing = from.len().min(to.len());
        let sink = self.sinks.insert(Sink {
            peer: id,
            source,
            completion,
            shared,
            region,
            missing,
            chunks_held: 0,
            has_failed: false,
        });
        if peer.failure.is_some() {
            let failure = self.report_failure(id, victim);
            return self.fail_sink(sink, Fault::Peer(failure));
        }
        Range::split(sink, from, to, |range| peer.wanted.push(range));
        self.need(id);
        self.mark_ready(id);
        self.settle_sink(sink);
    }

    pub(super) fn fill(&mut self, range: Range) {
        self.sinks[range.sink].missing -= range.to.len;
        self.settle_sink(range.sink);
    }

    pub(super) fn fail_sink(&mut self, id: SinkId, fault: Fault) {
        let sink = &mut self.sinks[id];
        (sink.has_failed, sink.completion.fault, sink.completion.len) = (true, Some(fault), 0);
        self.settle_sink(id);
    }

    pub(super) fn settle_sink(&mut self, id: SinkId) {
        let sink = &self.sinks[id];
        if (sink.missing == 0 || sink.has_failed)
            && sink.chunks_held == 0
            && let Some(sink) = self.sinks.remove(id)
        {
            self.peers[sink.peer]
                .work
                .count(sink.completion.operation, -1);
            self.say_done(sink.peer, sink.source, false, &[]);
            self.complete(sink.completion, sink.shared);
        }
    }

    pub(super) fn say_done(&mut self, peer: PeerId, op: u64, denied: bool, result: &[u8]) {
        self.put_control(peer, Frame::Done { op, denied }, result);
    }
}
