//! What the application can ask of an engine.

use crate::atomic::Atomic;
use crate::buffer::Buffer;
use crate::completion::{Context, Operation};
use crate::ids::PeerId;
use crate::matching::MatchPattern;
use crate::wire::frame::Envelope;

/// When a send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Its buffer may be used again.
    Copied,
    /// The peer has it.
    Delivered,
    /// A receive has taken it.
    Matched,
}

#[derive(Clone, Copy, Debug)]
pub struct Send<'a> {
    pub peer: PeerId,
    pub buffer: &'a Buffer,
    pub envelope: Envelope,
    /// `None` for an injected message of which nobody wants to hear.
    pub context: Option<Context>,
    pub level: Level,
    /// The buffer goes back with the call. It holds at most [`crate::limits::INJECT_SIZE`] bytes.
    pub is_injected: bool,
    /// The application says that another send follows.
    pub has_more: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Receive<'a> {
    pub tagged: bool,
    pub pattern: MatchPattern,
    pub buffer: &'a Buffer,
    pub context: Context,
}

/// A look for a tagged message, as MPI_Iprobe takes.
#[derive(Clone, Copy, Debug)]
pub struct Peek {
    pub pattern: MatchPattern,
    pub context: Context,
    /// Keeps the message for [`crate::Engine::receive_claimed`].
    pub claims: bool,
    pub discards: bool,
}

/// Writes up to [`crate::limits::ORDERED_SIZE`] and atomics are copied within the call.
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

impl OneSided {
    pub(crate) fn operation(&self) -> Operation {
        match self {
            Self::Write { .. } => Operation::Write,
            Self::Read { .. } => Operation::Read,
            Self::Atomic { atomic, .. } if atomic.fetches => Operation::FetchingAtomic,
            Self::Atomic { .. } => Operation::Atomic,
        }
    }

    /// The bytes that it touches at the target.
    pub(crate) fn span(&self) -> usize {
        match self {
            Self::Write { from: buffer } | Self::Read { into: buffer } => buffer.len(),
            Self::Atomic { atomic, .. } => atomic.span(),
        }
    }
}
