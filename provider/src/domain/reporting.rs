//! Turns the engine's completions into libfabric's entries and counts.

use plait_engine::{Cause, Completion, Fault, Operation, PeerFailure, Refusal};
use plait_ffi::{Error, sys};

use super::outlets::{Entry, Fields, Outlets, Problem};

/// The flags that a counter is bound with, in the order of [`Bindings::counters`].
pub const COUNTED: [u64; 6] = [
    sys::FI_SEND,
    sys::FI_RECV,
    sys::FI_READ,
    sys::FI_WRITE,
    sys::FI_REMOTE_READ,
    sys::FI_REMOTE_WRITE,
];

#[derive(Clone, Copy)]
pub struct QueueBinding {
    pub queue: usize,
    pub is_selective: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Bindings {
    pub transmit: Option<QueueBinding>,
    pub receive: Option<QueueBinding>,
    pub counters: [Option<usize>; 6],
}

impl Bindings {
    pub fn queues(&self) -> impl Iterator<Item = usize> {
        [self.transmit, self.receive]
            .into_iter()
            .flatten()
            .map(|binding| binding.queue)
    }

    /// Returns the length of the queue that took an entry, or 0.
    #[inline]
    pub fn report(&self, completion: Completion, source: u64, outlets: &mut Outlets) -> usize {
        let Completion {
            context,
            operation,
            envelope,
            releases,
            fault,
            ..
        } = completion;
        let kind = if envelope.tagged {
            sys::FI_TAGGED
        } else {
            sys::FI_MSG
        };
        let (binding, counted, mut flags) = match operation {
            Operation::Send => (self.transmit, Some(0), kind | sys::FI_SEND),
            Operation::Receive => (self.receive, Some(1), kind | sys::FI_RECV),
            Operation::Peek => (self.receive, None, kind | sys::FI_RECV),
            Operation::Release => (self.receive, None, 0),
            Operation::Read => (self.transmit, Some(2), sys::FI_RMA | sys::FI_READ),
            Operation::FetchingAtomic => (self.transmit, Some(2), sys::FI_ATOMIC | sys::FI_READ),
            Operation::Write => (self.transmit, Some(3), sys::FI_RMA | sys::FI_WRITE),
            Operation::Atomic => (self.transmit, Some(3), sys::FI_ATOMIC | sys::FI_WRITE),
            Operation::RemoteRead => (self.receive, Some(4), sys::FI_RMA | sys::FI_REMOTE_READ),
            Operation::RemoteFetchingAtomic | Operation::RemoteAtomicRead => {
                (self.receive, Some(4), sys::FI_ATOMIC | sys::FI_REMOTE_READ)
            }
            Operation::RemoteWrite => (self.receive, Some(5), sys::FI_RMA | sys::FI_REMOTE_WRITE),
            Operation::RemoteAtomic => {
                (self.receive, Some(5), sys::FI_ATOMIC | sys::FI_REMOTE_WRITE)
            }
        };
        if let Some(counter) = counted.and_then(|counted| self.counters[counted]) {
            outlets.count(counter, fault.is_some());
        }
        // The target of a failed operation has no context to be told under.
        let is_remote = counted >= Some(4);
        let is_reported = if is_remote {
            !context.quiet && fault.is_none()
        } else {
            !context.quiet || fault.is_some() || releases
        };
        let Some(binding) = binding.filter(|_| is_reported) else {
            return 0;
        };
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
            address: completion.address as usize,
            data: data.unwrap_or(0),
            tag: envelope.tag,
        };
        outlets.push(
            binding.queue,
            Entry {
                fields,
                source,
                problem: fault.map(problem),
            },
        )
    }
}

#[cold]
fn problem(fault: Fault) -> Box<Problem> {
    let plain = |code| Problem {
        error: Error(code),
        overflow: 0,
        failure: None,
    };
    Box::new(match fault {
        Fault::Truncated { overflow } => Problem {
            overflow,
            ..plain(sys::FI_ETRUNC)
        },
        Fault::Cancelled => plain(sys::FI_ECANCELED),
        Fault::NoMessage => plain(sys::FI_ENOMSG),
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
        Cause::Closed => sys::FI_ECONNRESET,
        Cause::Protocol(_) => sys::FI_EREMOTEIO,
    })
}

#[inline]
pub fn refusal_error(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Busy => Error::AGAIN,
        Refusal::Peer(failure) => error_of(&failure),
        Refusal::NotClaimed => Error::INVALID,
    }
}
