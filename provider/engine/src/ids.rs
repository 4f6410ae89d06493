//! Names for what must not be mixed up.

/// A time on the node's monotonic clock, or a span of it.
pub type Nanos = u64;
pub const MICROS: Nanos = 1_000;
pub const MILLIS: Nanos = 1_000_000;
pub const SECONDS: Nanos = 1_000_000_000;
pub const NEVER: Nanos = Nanos::MAX;

/// An endpoint that this one deals with: an index in the low 24 bits, and its generation above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u32);

impl PeerId {
    const INDEX_BITS: u32 = 24;

    pub(crate) fn new(index: usize, generation: u8) -> Self {
        assert!(
            index + 1 < 1 << Self::INDEX_BITS,
            "more peers than addresses have numbers"
        );
        Self(u32::from(generation) << Self::INDEX_BITS | index as u32)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize & ((1 << Self::INDEX_BITS) - 1)
    }
}

/// Numbers the sessions of an endpoint, with all its peers together. It wraps, past zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Epoch(pub u32);

impl Epoch {
    pub const NONE: Self = Self(0);

    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1).max(1))
    }

    pub(crate) fn is_after(self, other: Self) -> bool {
        self != Self::NONE && (other == Self::NONE || self.0.wrapping_sub(other.0) as i32 > 0)
    }
}

/// One session with one peer. What belongs to an earlier one is told apart by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId {
    pub peer: PeerId,
    pub(crate) epoch: Epoch,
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
    pub(crate) session: SessionId,
    pub(crate) path: usize,
}

impl PathToken {
    /// For a packet that belongs to no session.
    pub(crate) const NONE: Self = Self {
        session: SessionId {
            peer: PeerId(u32::MAX),
            epoch: Epoch::NONE,
        },
        path: 0,
    };
}

slotmap::new_key_type! {
    /// A piece of a user's buffer that a rail holds.
    pub struct ChunkId;
    /// A copy that a device is making.
    pub struct CopyId;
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
