//! Names for what must not be mixed up.

/// A time on the node's monotonic clock, or a span of it.
pub type Nanos = u64;
pub const MICROS: Nanos = 1_000;
pub const MILLIS: Nanos = 1_000_000;
pub const SECONDS: Nanos = 1_000_000_000;
pub const NEVER: Nanos = Nanos::MAX;

/// An endpoint that this one has dealt with. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u32);

impl PeerId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl<T> std::ops::Index<PeerId> for Vec<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: PeerId) -> &T {
        &self[id.index()]
    }
}

impl<T> std::ops::IndexMut<PeerId> for Vec<T> {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut T {
        &mut self[id.index()]
    }
}

/// A rail, numbered by the endpoint that owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RailId(pub u8);

impl RailId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// One path to one peer. The I/O hands it back with the outcome of what it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathToken {
    pub(crate) peer: PeerId,
    pub(crate) path: usize,
}

slotmap::new_key_type! {
    /// A piece of a user's buffer that a rail holds.
    pub struct ChunkId;
    pub struct TxOpId;
    pub struct RxOpId;
    pub struct MultiReceiveId;
}

/// A position in a lane's stream of bytes. It wraps, so it has distances but no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seq(pub u64);

impl Seq {
    /// Just short of the wrap, so that every connection crosses it early and none is surprised.
    pub const FIRST: Self = Self(u64::MAX - 4095);

    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    /// Negative when `self` comes before `other`.
    pub fn past(self, other: Self) -> i64 {
        self.0.wrapping_sub(other.0) as i64
    }
}

impl Default for Seq {
    fn default() -> Self {
        Self::FIRST
    }
}
