//! What the engine tells the application about its operations.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::device::CopyFailed;
use crate::ids::{MultiReceiveId, PeerId};
use crate::wire::frame::Envelope;

pub type Completions = VecDeque<Completion>;

/// The application's name for an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub token: u64,
    /// Success is only counted, not reported.
    pub quiet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Receive,
    Peek,
    /// A multi-receive buffer goes back, with no message.
    Release,
    Write,
    Read,
    Atomic,
    FetchingAtomic,
    /// A peer changed this endpoint's memory.
    RemoteWrite,
    /// A peer read this endpoint's memory.
    RemoteRead,
    RemoteAtomic,
    RemoteFetchingAtomic,
    /// A fetching atomic that changes nothing.
    RemoteAtomicRead,
}

#[derive(Clone, Debug)]
pub struct Completion {
    pub context: Context,
    pub operation: Operation,
    pub envelope: Envelope,
    pub peer: Option<PeerId>,
    /// Where received bytes begin.
    pub address: u64,
    pub len: usize,
    /// This is the last use of a multi-receive buffer.
    pub releases: bool,
    pub fault: Option<Fault>,
    /// The multi-receive buffer that the message lies in.
    pub(crate) multi_receive: Option<MultiReceiveId>,
}

impl Completion {
    #[inline]
    pub(crate) fn new(context: Context, operation: Operation, envelope: Envelope) -> Self {
        Self {
            context,
            operation,
            envelope,
            peer: None,
            address: 0,
            len: 0,
            releases: false,
            fault: None,
            multi_receive: None,
        }
    }

    pub(crate) fn failed(self, fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..self
        }
    }

    /// Its bytes have been stored, or that has failed.
    #[inline(always)]
    pub(crate) fn note_store(&mut self, outcome: Result<(), CopyFailed>) {
        if outcome.is_err() {
            (self.fault, self.len) = (Some(Fault::CopyFailed), 0);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Truncated {
        overflow: usize,
    },
    Cancelled,
    /// A peek found nothing.
    NoMessage,
    /// The target refused the key, the range or the access.
    Denied,
    /// A copy to or from device memory failed, at either end.
    CopyFailed,
    Peer(Arc<PeerFailure>),
}

/// Why a peer is out of reach for good.
#[derive(Debug, PartialEq, Eq)]
pub struct PeerFailure {
    pub cause: Cause,
    /// The last error code of a rail, or 0.
    pub rail_code: i32,
    /// The line that the user was shown.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    TimedOut,
    /// Nothing listens at its addresses any more.
    Refused,
    /// It closed its endpoint.
    Closed,
    /// It has given this endpoint up, and begun a new session.
    Reset,
    /// It broke the protocol in the way named.
    Protocol(Violation),
}

/// What a peer did wrong.
pub type Violation = &'static str;

impl From<CopyFailed> for Refusal {
    fn from(_: CopyFailed) -> Self {
        Self::CopyFailed
    }
}

/// Why a call was not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Make progress and try again.
    Busy,
    Peer(Arc<PeerFailure>),
    /// No message was claimed under that context.
    NotClaimed,
    /// The device did not give the bytes. Nothing was sent.
    CopyFailed,
}
