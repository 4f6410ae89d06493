//! Turns the engine's completions into libfabric's entries and counts.

use std::sync::Arc;

use plait_engine::{Cause, Completion, Fault, Operation, PeerFailure, Refusal};
use plait_ffi::{Error, sys};

use crate::device::unmarked;
use crate::sink::{Counter, Entries, Entry, Fields, Problem, Queue};

/// What a counter can be bound for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    Sends,
    Receives,
    Reads,
    Writes,
    RemoteReads,
    RemoteWrites,
}

impl Counted {
    /// In the order of the variants.
    pub const FLAGS: [u64; 6] = [
        sys::FI_SEND,
        sys::FI_RECV,
        sys::FI_READ,
        sys::FI_WRITE,
        sys::FI_REMOTE_READ,
        sys::FI_REMOTE_WRITE,
    ];
}

pub struct QueueBinding {
    pub queue: Arc<Queue>,
    /// Which of the worker's lists has that queue's entries.
    pub slot: usize,
    pub is_selective: bool,
}

#[derive(Default)]
pub struct Bindings {
    pub transmit: Option<QueueBinding>,
    pub receive: Option<QueueBinding>,
    pub counters: [Option<Arc<Counter>>; 6],
}

impl Bindings {
    pub fn queues(&self) -> impl Iterator<Item = &QueueBinding> {
        self.transmit.iter().chain(&self.receive)
    }

    #[inline]
    pub fn counter(&self, counted: Counted) -> Option<&Counter> {
        self.counters[counted as usize].as_deref()
    }

    pub fn has_any(&self) -> bool {
        self.queues().next().is_some() || self.counters.iter().any(Option::is_some)
    }

    pub(super) fn wake_all(&self) {
        self.queues()
            .for_each(|binding| binding.queue.wakeup.wake());
        self.counters
            .iter()
            .flatten()
            .for_each(|counter| counter.wakeup.wake());
    }

    /// Returns the queue that has got an entry, if any. Its source and its sleepers are left to the caller.
    #[inline(always)]
    pub(super) fn report(
        &self,
        completion: &Completion,
        entries: &mut [Entries; 2],
    ) -> Option<&QueueBinding> {
        let Completion {
            context,
            operation,
            envelope,
            releases,
            ref fault,
            ..
        } = *completion;
        let kind = if envelope.tagged {
            sys::FI_TAGGED
        } else {
            sys::FI_MSG
        };
        let (binding, counted, mut flags) = match operation {
            Operation::Send => (&self.transmit, Some(Counted::Sends), kind | sys::FI_SEND),
            Operation::Receive => (&self.receive, Some(Counted::Receives), kind | sys::FI_RECV),
            Operation::Peek => (&self.receive, None, kind | sys::FI_RECV),
            Operation::Release => (&self.receive, None, 0),
            Operation::Read => (
                &self.transmit,
                Some(Counted::Reads),
                sys::FI_RMA | sys::FI_READ,
            ),
            Operation::FetchingAtomic => (
                &self.transmit,
                Some(Counted::Reads),
                sys::FI_ATOMIC | sys::FI_READ,
            ),
            Operation::Write => (
                &self.transmit,
                Some(Counted::Writes),
                sys::FI_RMA | sys::FI_WRITE,
            ),
            Operation::Atomic => (
                &self.transmit,
                Some(Counted::Writes),
                sys::FI_ATOMIC | sys::FI_WRITE,
            ),
            Operation::RemoteRead => (
                &self.receive,
                Some(Counted::RemoteReads),
                sys::FI_RMA | sys::FI_REMOTE_READ,
            ),
            Operation::RemoteFetchingAtomic | Operation::RemoteAtomicRead => (
                &self.receive,
                Some(Counted::RemoteReads),
                sys::FI_ATOMIC | sys::FI_REMOTE_READ,
            ),
            Operation::RemoteWrite => (
                &self.receive,
                Some(Counted::RemoteWrites),
                sys::FI_RMA | sys::FI_REMOTE_WRITE,
            ),
            Operation::RemoteAtomic => (
                &self.receive,
                Some(Counted::RemoteWrites),
                sys::FI_ATOMIC | sys::FI_REMOTE_WRITE,
            ),
        };
        if let Some(counter) = counted.and_then(|counted| self.counter(counted)) {
            counter.count(fault.is_some());
        }
        // The target of a failed operation has no context to be told under.
        let is_remote = matches!(counted, Some(Counted::RemoteReads | Counted::RemoteWrites));
        let is_reported = if is_remote {
            !context.quiet && fault.is_none()
        } else {
            !context.quiet || fault.is_some() || releases
        };
        let binding = binding.as_ref().filter(|_| is_reported)?;
        let data = envelope.data.filter(|_| operation != Operation::Send);
        flags |= if data.is_some() {
            sys::FI_REMOTE_CQ_DATA
        } else {
            0
        } | if releases { sys::FI_MULTI_RECV } else { 0 };
        let fields = Fields {
            context: if is_remote { 0 } else { context.token as usize },
            flags,
            len: completion.len,
            address: unmarked(completion.address) as usize,
            data: data.unwrap_or(0),
            tag: envelope.tag,
        };
        entries[binding.slot].push_back(Entry {
            fields,
            source: sys::FI_ADDR_NOTAVAIL,
            problem: fault.as_ref().map(problem),
        });
        Some(binding)
    }
}

#[cold]
fn problem(fault: &Fault) -> Box<Problem> {
    let plain = |code| Problem {
        error: Error(code),
        overflow: 0,
        failure: None,
    };
    Box::new(match fault.clone() {
        Fault::Truncated { overflow } => Problem {
            overflow,
            ..plain(sys::FI_ETRUNC)
        },
        Fault::Cancelled => plain(sys::FI_ECANCELED),
        Fault::NoMessage => plain(sys::FI_ENOMSG),
        Fault::CopyFailed => plain(sys::FI_EIO),
        Fault::Denied => plain(sys::FI_EACCES),
        Fault::Peer(failure) => Problem {
            error: error_of(&failure),
            overflow: 0,
            failure: Some(failure),
        },
    })
}

fn error_of(failure: &PeerFailure) -> Error {
    Error(match failure.cause {
        Cause::TimedOut => sys::FI_ETIMEDOUT,
        Cause::Refused => sys::FI_ECONNREFUSED,
        Cause::Closed | Cause::Reset => sys::FI_ECONNRESET,
        Cause::Protocol(_) => sys::FI_EREMOTEIO,
    })
}

#[inline]
pub fn refusal_error(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Busy => Error::AGAIN,
        Refusal::Peer(failure) => error_of(&failure),
        Refusal::CopyFailed => Error(sys::FI_EIO),
        Refusal::NotClaimed => Error::INVALID,
    }
}
