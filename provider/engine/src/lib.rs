//! plait's protocol: sequencing, matching, rendezvous, flow control and rail health.
//!
//! There is no I/O, clock or thread here. The caller passes in an [`Io`] that moves the bytes and
//! tells the time, so the simulator drives the same engine that ships.
#![forbid(unsafe_code)]

mod aliases;
pub mod atomic;
mod budget;
mod buffer;
mod completion;
mod connection;
mod device;
mod engine;
mod ids;
mod io;
pub mod limits;
pub mod log;
mod matching;
mod notice;
pub mod pairing;
mod pool;
mod progress;
mod rail;
mod request;
mod rtt;
mod shared;
mod stats;
mod timer;
mod transfer;
mod tuning;
pub mod wire;

pub use buffer::{Buffer, Extent, MAX_EXTENTS, ON_DEVICE};
pub use completion::{Cause, Completion, Context, Fault, Operation, PeerFailure, Refusal};
pub use device::{CopyFailed, Devices, Held, IpcHandle};
pub use engine::Engine;
pub use ids::{
    ChunkId, CopyId, Epoch, MICROS, MILLIS, NEVER, Nanos, PathToken, PeerId, RailId, SECONDS,
    SessionId,
};
pub use io::{
    Access, Action, ChunkMemory, Clock, Directory, Io, Lent, Memory, ProbeOutcome, Pull, RailError,
    RailRefusal, Rails, RingOpening, Rings, Route, Sinks,
};
pub use matching::MatchPattern;
pub use notice::{Notice, Severity};
pub use progress::{Pace, ProgressLoop, Transport};
pub use rail::{LocalRail, Port, RailClass};
pub use request::{Level, OneSided, Peek, Receive, Send};
pub use shared::{Config, OnFailure};
pub use stats::{Census, RailStats, Reach, Stats, Wait, WaitKind};
pub use wire::address::{Address, Family, RailAddress};
pub use wire::frame::{Envelope, Target};
