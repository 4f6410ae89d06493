//! Rail policies: which rail carries the next bytes to a peer.
//!
//! A policy only spreads load. Order, retransmission and flow control are the engine's, so
//! no choice made here can lose or reorder a message.
#![forbid(unsafe_code)]

mod adaptive;
mod hashed;
mod round_robin;
mod spread;
mod sticky;

/// Every policy that `FI_PLAIT_POLICY` can name. The first is the default.
pub const POLICIES: &[Entry] = &[
    adaptive::ENTRY,
    round_robin::ENTRY,
    sticky::ENTRY,
    hashed::ENTRY,
];

/// Chooses rails for one endpoint.
///
/// The sender asks for each packet of small messages, and the receiver for each chunk of a
/// large one. Both see the same [`Flow`], and the rails in the same order.
pub trait RailPolicy: Send {
    /// Places the next piece of `load` on one of `rails`, of which at least one is usable.
    ///
    /// When the chosen rail has no room the engine waits, and asks again later. When it is
    /// not usable the engine takes the next that is.
    fn place(&mut self, flow: &Flow, load: &Load, rails: &[RailState]) -> Placement;

    /// Adds to `pieces` what [`Self::place`] would answer for one large message, piece after piece,
    /// as far as that is known now. On NICs, asking for each would take as long as posting it.
    fn plan(&mut self, flow: &Flow, load: &Load, rails: &[RailState], pieces: &mut Vec<Placement>) {
        pieces.push(self.place(flow, load, rails));
    }

    /// Whether the choice depends on [`Flow::tag`]. If so, a packet holds one tag only.
    fn reads_tag(&self) -> bool {
        false
    }

    /// Whether a small packet may follow the one before it, unasked, while that rail is idle.
    /// The policy is still asked every millisecond. If not, all rails are opened to each peer
    /// that gets more than a few packets.
    fn is_steady(&self) -> bool {
        false
    }
}

/// A line of [`POLICIES`].
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The value of `FI_PLAIT_POLICY`, in lower case.
    pub name: &'static str,
    pub build: fn() -> Box<dyn RailPolicy>,
}

/// The policy of that name.
pub fn find(name: &str) -> Option<&'static Entry> {
    POLICIES.iter().find(|entry| entry.name == name)
}

/// Who sends to whom.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Flow {
    /// The sender's rank in the job, or its process id without a launcher.
    pub source: u32,
    /// The sender's rank within its node, or its process id without a launcher.
    pub source_on_node: u32,
    /// The receiver's rank in the job, or its process id without a launcher.
    pub destination: u32,
    /// The libfabric tag, if [`RailPolicy::reads_tag`]; 0 for untagged traffic.
    pub tag: u64,
    /// How many pieces of this flow were placed before this one.
    pub turn: u64,
}

/// The bytes that wait for a rail.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Load {
    /// The smallest piece that can be cut: a message that is queued whole is never split.
    pub least: usize,
    /// All that could leave now, later messages included.
    pub ready: usize,
}

/// What is known of one rail, towards one peer.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RailState {
    /// The peer answers on it. Towards a peer with little traffic, some rails are not opened.
    pub usable: bool,
    /// It is on the sender's NUMA node, or nothing is known to be nearer.
    pub near: bool,
    /// An answer should take it: the peer's last message did. TCP then saves its own
    /// acknowledgements.
    pub answers: bool,
    /// The engine would accept another piece now.
    pub has_room: bool,
    /// Bytes that were placed on it and have not arrived.
    pub in_flight: usize,
    /// Measured from what the receiver got. Always above zero.
    pub bytes_per_ns: f64,
    /// One way, for a small packet.
    pub latency_ns: f64,
    /// A piece that is through in less time costs more than it saves.
    pub piece_cost_ns: f64,
}

/// A policy's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// An index into the rails that were shown.
    pub rail: usize,
    /// The most bytes that this piece should hold. The engine may cut a smaller one.
    pub len: usize,
}

impl Placement {
    /// As much as the engine likes, on one rail.
    pub fn whole(rail: usize) -> Self {
        Self {
            rail,
            len: usize::MAX,
        }
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/policies.md")]
struct ManualExample;

#[cfg(test)]
mod tests;
