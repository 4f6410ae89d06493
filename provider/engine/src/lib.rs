//! plait's protocol: sequencing, matching, rendezvous, flow control and rail health.
//!
//! There is no I/O, clock or thread here. A [`Host`] moves the bytes and tells the time, so
//! the simulator drives the same engine that ships.
#![forbid(unsafe_code)]

pub mod atomic;
mod budget;
mod buffer;
mod completion;
mod credit;
mod engine;
mod host;
mod ids;
mod lane;
pub mod limits;
mod liveness;
mod matching;
mod notice;
pub mod pairing;
mod path;
mod peer;
mod pool;
mod rail;
mod rtt;
mod stats;
mod timer;
mod transfer;
pub mod wire;

pub use buffer::{Buffer, Extent, MAX_EXTENTS};
pub use completion::{Cause, Completion, Context, Fault, Operation, PeerFailure, Refusal};
pub use engine::{Config, Engine, Level, OnFailure, OneSided, Peek, Receive, Send};
pub use host::{Access, Host, Knock, LocalLink, Pull, RailError, RailRefusal, Route};
pub use ids::{ChunkId, MICROS, MILLIS, NEVER, Nanos, PathToken, PeerId, RailId, SECONDS};
pub use matching::Selector;
pub use notice::{Notice, Severity};
pub use rail::LocalRail;
pub use stats::{RailStats, Stats};
pub use wire::address::{Address, Family, RailAddress};
pub use wire::frame::{Envelope, Target};
