//! What an endpoint has done so far.

use crate::ids::Nanos;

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
