//! The protocol's sizes and caps. Both ends rely on them, so a change needs a new wire version.

pub const MAX_RAILS: usize = 32;
/// Pairs of a local and a remote rail, for one peer.
pub const MAX_PATHS: usize = 96;

/// The largest message that always travels whole, even when payload credit has run out.
pub const INJECT_SIZE: usize = 1024;
/// The largest message that any endpoint may send whole.
pub const MAX_EAGER: usize = 64 << 10;
/// The largest message that is sent whole within a node: in one record, and in segments.
pub const SHM_EAGER: usize = 16 << 10;
pub const MAX_SEGMENTED: usize = 128 << 10;
/// Room for frame heads, so that a packet holds eight messages of 8 KiB.
pub const FRAME_ALLOWANCE: usize = 256;
pub const MAX_BODY: usize = MAX_EAGER + FRAME_ALLOWANCE;
/// The size of a buffer that takes any packet.
pub const MAX_PACKET: usize = MAX_BODY + crate::wire::packet::MAX_HEAD;
/// The largest record of a shared-memory ring.
pub const MAX_RECORD: usize = SHM_EAGER + FRAME_ALLOWANCE;
pub const MAX_CHUNK: usize = 4 << 20;
/// The largest chunk with an end in device memory.
pub const STAGE_SIZE: usize = 512 << 10;

/// Bytes of one lane that may be unacknowledged: the cap on replay copies and on reordering.
pub const WINDOW: usize = 4 << 20;
/// Packets of one lane that may be unacknowledged.
pub const MAX_FLIGHTS: usize = 4096;
/// Replies that a peer may leave unacknowledged before it counts as broken.
pub const MAX_CONTROL_BACKLOG: usize = 64 << 20;
/// Chunks that one path may have cleared at a time.
pub const MAX_CTS: usize = 96;

/// Fetches that may be open towards one peer.
pub const MAX_FETCHES: usize = 64;

/// What an unexpected message costs the receiver, besides its payload.
pub const HEADER_COST: u64 = 128;
/// Unexpected payload that an endpoint shares among its peers, and the bounds of a share.
pub const UNEXPECTED_BUDGET: u64 = 256 << 20;
pub const MAX_SHARE: u64 = 8 << 20;
pub const MIN_SHARE: u64 = 256 << 10;
/// Credit beyond a peer's share, for headers and messages up to [`INJECT_SIZE`] only.
pub const HEADER_RESERVE: u64 = 512 << 10;

/// One-sided operations that may be open towards one peer.
pub const MAX_ONE_SIDED: usize = 512;
/// Reads and writes up to this size are carried out whole, in the order issued.
pub const ORDERED_SIZE: usize = 8 << 10;
pub const MAX_ATOMIC_BYTES: usize = 4096;

/// Peers that may introduce themselves before the application has named them.
pub const MAX_STRANGERS: usize = 1 << 17;
