//! Reads, writes and atomics. The target checks and carries out each, and answers each.
//!
//! Requests share the data lane with messages, which applies them once and in the order issued.

use super::Engine;
use super::rendezvous::Violation;
use crate::atomic::{Atomic, Op};
use crate::buffer::Buffer;
use crate::completion::{Completion, Context, Operation, Refusal};
use crate::host::{Access, Host};
use crate::ids::PeerId;
use crate::lane::Lane;
use crate::limits::{HEADER_COST, MAX_ONE_SIDED, ORDERED_SIZE};
use crate::notice::Victim;
use crate::peer::Link;
use crate::wire::frame::{Envelope, Frame, Target, decode_extents, encode_extents};

const READ: Access = Access {
    read: true,
    write: false,
};
const WRITE: Access = Access {
    read: false,
    write: true,
};

/// Writes up to [`ORDERED_SIZE`] and atomics are copied within the call.
#[derive(Clone, Copy, Debug)]
pub enum OneSided {
    Write {
        from: Buffer,
    },
    Read {
        into: Buffer,
    },
    /// `atomic` is valid, and each buffer that it uses has its span.
    Atomic {
        atomic: Atomic,
        operands: Buffer,
        compare: Buffer,
        results: Buffer,
    },
}

impl<H: Host> Engine<H> {
    /// `data` is remote CQ data.
    pub fn one_sided(
        &mut self,
        id: PeerId,
        work: &OneSided,
        target: Target,
        data: Option<u64>,
        context: Context,
    ) -> Result<(), Refusal> {
        let (operation, len) = match work {
            OneSided::Write { from } => (Operation::Write, from.len()),
            OneSided::Read { into } => (Operation::Read, into.len()),
            OneSided::Atomic { atomic, .. } if atomic.fetches => {
                (Operation::FetchingAtomic, atomic.span())
            }
            OneSided::Atomic { atomic, .. } => (Operation::Atomic, atomic.span()),
        };
        let victim = Victim { operation, tag: 0 };
        self.admit(id, victim, false)?;
        if self.peers[id].work.one_sided >= MAX_ONE_SIDED {
            return Err(self.refuse(id, victim));
        }
        let completion = Completion {
            len,
            ..Completion::new(context, operation, Envelope::default())
        };
        let nothing = Buffer::default();
        // A lane that is out of credit is not held to its window.
        let may_copy = len <= self.eager_limit(id) && !self.peers[id].spending.is_overdrawn();
        match *work {
            OneSided::Write { from } if len <= ORDERED_SIZE || may_copy => {
                let op = self.begin_op(id, nothing, completion, false, None);
                self.put(
                    id,
                    Lane::Data,
                    Frame::Write { op, target, data },
                    &[],
                    &from,
                );
            }
            OneSided::Write { from } => {
                let op = self.begin_op(id, from, completion, true, None);
                let extents = encode_extents(&from, self.peers[id].link == Link::Local);
                self.put(
                    id,
                    Lane::Data,
                    Frame::WriteRequest { op, target, data },
                    &extents,
                    &nothing,
                );
            }
            OneSided::Read { into } => {
                let op = self.begin_op(id, into, completion, false, None);
                self.put(
                    id,
                    Lane::Data,
                    Frame::Read {
                        op,
                        target,
                        len: len as u64,
                    },
                    &[],
                    &nothing,
                );
            }
            OneSided::Atomic {
                atomic,
                operands,
                compare,
                results,
            } => {
                let op = self.begin_op(
                    id,
                    if atomic.fetches { results } else { nothing },
                    completion,
                    false,
                    None,
                );
                let mut payload = self.pool.take(atomic.payload_len());
                for (buffer, is_used) in [
                    (&operands, atomic.op != Op::Read),
                    (&compare, atomic.op.compares()),
                ] {
                    if is_used {
                        self.host.load(buffer, &mut payload);
                    }
                }
                self.put(
                    id,
                    Lane::Data,
                    Frame::Atomic {
                        op,
                        target,
                        data,
                        atomic,
                    },
                    &payload,
                    &nothing,
                );
                self.pool.give(payload);
            }
        }
        *match work {
            OneSided::Write { .. } => &mut self.stats.writes,
            OneSided::Read { .. } => &mut self.stats.reads,
            OneSided::Atomic { .. } => &mut self.stats.atomics,
        } += 1;
        let peer = &mut self.peers[id];
        peer.one_sided_until = peer.outbox(Lane::Data).end();
        self.dispatch(id, false, None);
        Ok(())
    }

    pub(super) fn on_write(
        &mut self,
        id: PeerId,
        op: u64,
        target: Target,
        data: Option<u64>,
        payload: &[u8],
    ) {
        if let Some((region, event)) = self.open_region(
            id,
            op,
            target,
            data,
            payload.len(),
            Operation::RemoteWrite,
            WRITE,
        ) {
            self.host.store(&region, payload);
            self.say_done(id, op, false, &[]);
            self.completions.push_back(event);
        }
    }

    pub(super) fn on_write_request(
        &mut self,
        id: PeerId,
        op: u64,
        target: Target,
        data: Option<u64>,
        extents: &[u8],
    ) -> Result<(), Violation> {
        let from = decode_extents(extents).map_err(|_| "a bad list of extents")?;
        self.check_served(id)?;
        if let Some((region, event)) = self.open_region(
            id,
            op,
            target,
            data,
            from.len(),
            Operation::RemoteWrite,
            WRITE,
        ) {
            self.begin_sink(id, op, [&from, &region], event, None, Some(target.key));
        }
        Ok(())
    }

    pub(super) fn on_read(
        &mut self,
        id: PeerId,
        op: u64,
        target: Target,
        len: usize,
    ) -> Result<(), Violation> {
        self.check_served(id)?;
        let Some((region, event)) =
            self.open_region(id, op, target, None, len, Operation::RemoteRead, READ)
        else {
            return Ok(());
        };
        if len <= ORDERED_SIZE {
            self.put(
                id,
                Lane::Control,
                Frame::Done { op, denied: false },
                &[],
                &region,
            );
            self.completions.push_back(event);
        } else {
            let source = self.begin_op(id, region, event, true, Some(target.key));
            self.put_control(
                id,
                Frame::Offer { op, source },
                &encode_extents(&region, self.peers[id].link == Link::Local),
            );
        }
        Ok(())
    }

    pub(super) fn on_atomic(
        &mut self,
        id: PeerId,
        op: u64,
        target: Target,
        data: Option<u64>,
        atomic: Atomic,
        payload: &[u8],
    ) -> Result<(), Violation> {
        if !atomic.is_valid() || payload.len() != atomic.payload_len() {
            return Err("a malformed atomic operation");
        }
        let access = Access {
            read: atomic.fetches,
            write: atomic.op != Op::Read,
        };
        let operation = match (access.read, access.write) {
            (true, true) => Operation::RemoteFetchingAtomic,
            (true, false) => Operation::RemoteAtomicRead,
            (false, _) => Operation::RemoteAtomic,
        };
        let Some((region, event)) =
            self.open_region(id, op, target, data, atomic.span(), operation, access)
        else {
            return Ok(());
        };
        let (size, mut before) = (atomic.datatype.size(), self.pool.take(atomic.span()));
        for index in 0..atomic.count {
            let element = region.slice(index * size, size).unwrap_or_default();
            self.host.update(&element, &mut |bytes| {
                before.truncate(index * size);
                before.extend_from_slice(bytes);
                atomic.apply(index, payload, bytes);
            });
        }
        self.say_done(id, op, false, if atomic.fetches { &before } else { &[] });
        self.pool.give(before);
        self.completions.push_back(event);
        Ok(())
    }

    /// Replies and requests take different lanes, so an honest peer may seem somewhat over.
    fn check_served(&self, id: PeerId) -> Result<(), Violation> {
        if self.peers[id].work.served < 8 * MAX_ONE_SIDED {
            Ok(())
        } else {
            Err("too many one-sided operations")
        }
    }

    /// The memory that a request names, and the event that tells of its use. A request that
    /// may not touch it is answered here.
    #[expect(
        clippy::too_many_arguments,
        reason = "the fields of a request, and what it asks"
    )]
    fn open_region(
        &mut self,
        id: PeerId,
        op: u64,
        target: Target,
        data: Option<u64>,
        len: usize,
        operation: Operation,
        access: Access,
    ) -> Option<(Buffer, Completion)> {
        if data.is_some() {
            self.consume(id, HEADER_COST);
        }
        let Some(region) = self.host.region(target, len, access) else {
            self.say_done(id, op, true, &[]);
            return None;
        };
        let context = Context {
            token: target.key,
            quiet: data.is_none(),
        };
        let event = Completion::new(
            context,
            operation,
            Envelope {
                data,
                ..Envelope::default()
            },
        );
        Some((
            region,
            Completion {
                peer: Some(id),
                address: region.address(),
                len,
                ..event
            },
        ))
    }
}
