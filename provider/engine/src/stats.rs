//! What an endpoint has done so far, and how it stands now.

use crate::ids::Nanos;
use crate::wire::address::Address;

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub sends: u64,
    pub receives: u64,
    pub reads: u64,
    pub writes: u64,
    pub atomics: u64,
    /// Messages that arrived ahead of an earlier one.
    pub reordered: u64,
    pub deepest_reorder_bytes: u64,
    pub longest_reorder_wait: Nanos,
    pub peak_unexpected_bytes: u64,
    /// Sent on rails, with frames of either lane.
    pub data_packets: u64,
    /// Pings, pongs and connect probes on rails, but for the first hello to each peer and the answer to its own.
    pub probes: u64,
    pub shared_memory: RailStats,
    pub rails: Vec<RailStats>,
}

#[derive(Clone, Debug, Default)]
pub struct RailStats {
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub messages_sent: u64,
    pub messages_received: u64,
    /// The fastest that was measured towards any peer, lately.
    pub bytes_per_ns: Option<f64>,
    pub failovers: u64,
    /// Packets and chunks that had to be sent again.
    pub replays: u64,
    pub reopens: u64,
}

/// How an endpoint stands at one moment, for those who watch a job.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub has_peers_on_node: bool,
    pub rails: Vec<Reach>,
    /// The longest few, longest first.
    pub waits: Vec<Wait>,
}

/// The peers that a rail has been opened to, by how it fares with each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    pub up: u32,
    /// In use, though nothing comes back.
    pub silent: u32,
    pub down: u32,
}

/// Operations of one kind that are pending with one peer.
#[derive(Clone, Debug)]
pub struct Wait<Peer = Address> {
    pub kind: WaitKind,
    /// `None` for any source.
    pub peer: Option<Peer>,
    pub count: u64,
    /// Of the oldest. A call that is tried again and again has none.
    pub age: Option<Nanos>,
    pub tag: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitKind {
    Receive,
    Send,
    OneSided,
    Probe,
    Credit,
    Answer,
}
