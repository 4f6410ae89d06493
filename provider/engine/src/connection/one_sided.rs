//! Reads, writes and atomics. The target checks and carries out each, and answers each.
//!
//! Requests share the data lane with messages, which applies them once and in the order issued.

use super::lane::Lane;
use super::link::Link;
use crate::atomic::{Atomic, Op};
use crate::buffer::Buffer;
use crate::completion::{Completion, Context, Operation, Violation};
use crate::device::{CopyFailed, host_copy, load, store};
use crate::io::{Access, Io};
use crate::limits::{HEADER_COST, MAX_ONE_SIDED, ORDERED_SIZE};
use crate::request::OneSided;
use crate::shared::Env;
use crate::transfer::{Fin, TxBuffer};
use crate::wire::frame::{Envelope, Frame, Target};

const READ: Access = Access {
    read: true,
    write: false,
};
const WRITE: Access = Access {
    read: false,
    write: true,
};

/// The fields that all of a peer's requests have.
#[derive(Clone, Copy)]
pub struct Request {
    pub op: u64,
    pub target: Target,
    /// Remote CQ data.
    pub data: Option<u64>,
}

pub fn initiate(
    link: &mut Link,
    work: &OneSided,
    target: Target,
    data: Option<u64>,
    context: Context,
    env: &mut Env<impl Io>,
) -> Result<(), CopyFailed> {
    let (len, nothing) = (work.span(), Buffer::default());
    let completion = Completion {
        len,
        ..Completion::new(context, work.operation(), Envelope::default())
    };
    // A lane that is out of credit is not held to its window.
    let may_copy = len <= link.frame_limit(env.shared) && !link.session().tx_credit.is_overdrawn();
    if let Link::Net(link) = link {
        link.repeat_read(env);
    }
    match *work {
        OneSided::Write { from } if len <= ORDERED_SIZE || may_copy => {
            let (bytes, from) = host_copy(env.io, &from)?;
            let op = link.begin_tx(TxBuffer::Result(nothing), completion, env);
            link.put(
                Lane::Data,
                Frame::Write { op, target, data },
                &bytes,
                &from,
                env,
            );
            env.shared.stats.writes += 1;
        }
        OneSided::Write { from } => {
            let op = link.begin_tx(TxBuffer::Source(from), completion, env);
            link.put_extents(Lane::Data, Frame::WriteRts { op, target, data }, &from, env);
            env.shared.stats.writes += 1;
        }
        OneSided::Read { into } => {
            let is_alone = env.transfers.work(link.session().id.peer).one_sided == 0;
            let op = link.begin_tx(TxBuffer::Result(into), completion, env);
            env.shared.stats.reads += 1;
            if let Link::Net(link) = link
                && is_alone
                && !into.is_on_device()
                && (1..=ORDERED_SIZE).contains(&len)
                && link.read_by_nic(op, target, len, env)
            {
                return Ok(());
            }
            link.put(
                Lane::Data,
                Frame::Read {
                    op,
                    target,
                    len: len as u64,
                },
                &[],
                &nothing,
                env,
            );
        }
        OneSided::Atomic {
            atomic,
            operands,
            compare,
            results,
        } => {
            let results = if atomic.fetches { results } else { nothing };
            let mut payload = env.shared.pool.take(atomic.payload_len());
            if atomic.op != Op::Read {
                load(env.io, &operands, &mut payload)?;
            }
            if atomic.op.compares() {
                load(env.io, &compare, &mut payload)?;
            }
            let op = link.begin_tx(TxBuffer::Result(results), completion, env);
            link.put(
                Lane::Data,
                Frame::Atomic {
                    op,
                    target,
                    data,
                    atomic,
                },
                &payload,
                &nothing,
                env,
            );
            env.shared.pool.give(payload);
            env.shared.stats.atomics += 1;
        }
    }
    let session = link.session_mut();
    session.one_sided_until = session.outbox(Lane::Data).end();
    Ok(())
}

impl Request {
    pub(super) fn write(self, link: &mut Link, payload: &[u8], env: &mut Env<impl Io>) {
        if let Some((region, event)) =
            self.open(link, payload.len(), Operation::RemoteWrite, WRITE, env)
        {
            let outcome = store(env.io, &region, payload);
            self.answer(
                link,
                outcome.map(|()| (&[][..], &Buffer::EMPTY)),
                event,
                env,
            );
        }
    }

    pub(super) fn pull_write(
        self,
        link: &mut Link,
        extents: &[u8],
        len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<(), Violation> {
        check_served(link, env)?;
        if let Some((region, event)) = self.open(link, len, Operation::RemoteWrite, WRITE, env) {
            link.begin_rx(self.op, extents, &region, event, env);
        }
        Ok(())
    }

    pub(super) fn read(
        self,
        link: &mut Link,
        len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<(), Violation> {
        check_served(link, env)?;
        let Some((region, event)) = self.open(link, len, Operation::RemoteRead, READ, env) else {
            return Ok(());
        };
        if len <= ORDERED_SIZE {
            let copy = host_copy(env.io, &region);
            let result = copy.as_ref().map(|(bytes, buffer)| (&bytes[..], buffer));
            self.answer(link, result.map_err(|failed| *failed), event, env);
        } else {
            let source = link.begin_tx(TxBuffer::Source(region), event, env);
            link.put_extents(
                Lane::Control,
                Frame::ReadRts {
                    op: self.op,
                    source,
                },
                &region,
                env,
            );
        }
        Ok(())
    }

    pub(super) fn apply(
        self,
        link: &mut Link,
        atomic: Atomic,
        payload: &[u8],
        env: &mut Env<impl Io>,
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
        let Some((region, event)) = self.open(link, atomic.span(), operation, access, env) else {
            return Ok(());
        };
        let (size, mut before) = (atomic.datatype.size(), env.shared.pool.take(atomic.span()));
        let mut outcome = Ok(());
        if region.is_on_device() {
            outcome = env.io.update_on_device(&region, &mut |all| {
                before.extend_from_slice(all);
                for (index, bytes) in all.chunks_exact_mut(size).enumerate() {
                    atomic.apply(index, payload, bytes);
                }
            });
        } else {
            for index in 0..atomic.count {
                let element = region.slice(index * size, size).unwrap_or_default();
                env.io.update(&element, &mut |bytes| {
                    before.truncate(index * size);
                    before.extend_from_slice(bytes);
                    atomic.apply(index, payload, bytes);
                });
            }
        }
        let fetched = if atomic.fetches { &before[..] } else { &[] };
        self.answer(
            link,
            outcome.map(|()| (fetched, &Buffer::EMPTY)),
            event,
            env,
        );
        env.shared.pool.give(before);
        Ok(())
    }

    /// Ends a request that was carried out at once, with what it has read.
    #[inline]
    fn answer(
        self,
        link: &mut Link,
        result: Result<(&[u8], &Buffer), CopyFailed>,
        mut event: Completion,
        env: &mut Env<impl Io>,
    ) {
        let op = self.op;
        match result {
            Ok((bytes, buffer)) => link.put(
                Lane::Control,
                Frame::Fin { op, denied: false },
                bytes,
                buffer,
                env,
            ),
            Err(CopyFailed) => link.finish(Fin(Frame::Spoiled { op }), env),
        }
        event.note_store(result.map(drop));
        env.shared.completions.push_back(event);
    }

    /// The memory that it names, and the event that tells of its use. A request that may not
    /// touch it is answered here.
    fn open(
        self,
        link: &mut Link,
        len: usize,
        operation: Operation,
        access: Access,
        env: &mut Env<impl Io>,
    ) -> Option<(Buffer, Completion)> {
        let Self { op, target, data } = self;
        if data.is_some() {
            link.session_mut().consume(HEADER_COST, env.shared);
        }
        let region = match link.session().address.incarnation == env.shared.me.incarnation {
            true => env.io.own_region(target, len, access),
            false => env.io.region(target, len, access),
        };
        let Some(region) = region else {
            link.put(
                Lane::Control,
                Frame::Fin { op, denied: true },
                &[],
                &Buffer::default(),
                env,
            );
            return None;
        };
        let context = Context {
            token: target.key,
            quiet: data.is_none(),
        };
        let event = Completion {
            peer: Some(link.session().id.peer),
            address: region.address(),
            len,
            ..Completion::new(
                context,
                operation,
                Envelope {
                    data,
                    ..Envelope::default()
                },
            )
        };
        Some((region, event))
    }
}

/// Replies and requests take different lanes, so an honest peer may seem somewhat over.
fn check_served<I>(link: &Link, env: &Env<I>) -> Result<(), Violation> {
    let served = env.transfers.work(link.session().id.peer).served as usize;
    (served < 8 * MAX_ONE_SIDED)
        .then_some(())
        .ok_or("too many one-sided operations")
}
