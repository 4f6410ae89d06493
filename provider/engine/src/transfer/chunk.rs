//! Chunks: pieces of a large transfer that go from one user's buffer straight into another's.
//!
//! The receiver posts a chunk under a tag that is never used again, and then clears the sender to
//! send it. A range is asked for anew only after the rail has let go of it, so no byte has two writers.

use slotmap::SlotMap;

use super::loans::Lease;
use super::range::Range;
use crate::device::Held;
use crate::ids::{ChunkId, NEVER, Nanos, PathToken, RailId, RxOpId, TxOpId};

/// The tag bits that every rail has.
pub const TAG_MASK: u64 = (1 << 47) - 1;

/// A piece of a user's buffer that a rail holds.
pub struct Chunk {
    pub path: PathToken,
    pub rail: RailId,
    pub tag: u64,
    pub(super) hold: Hold,
    /// What the rail really holds, if the buffer is on a device.
    pub(super) stage: Option<Held>,
}

pub(super) enum Hold {
    Sending(Lease<TxOpId>),
    Receiving(Lease<RxOpId>, Range),
}

impl Chunk {
    pub fn is_incoming(&self) -> bool {
        matches!(self.hold, Hold::Receiving(..))
    }

    /// The operation that it fills, if it is incoming.
    pub fn receiver(&self) -> Option<RxOpId> {
        match &self.hold {
            Hold::Receiving(lease, _) => Some(lease.key()),
            Hold::Sending(_) => None,
        }
    }

    pub(super) fn is_from(&self, op: TxOpId) -> bool {
        matches!(&self.hold, Hold::Sending(lease) if lease.key() == op)
    }
}

/// The ways to make a rail let go of a chunk, the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Cancel,
    /// Of that peer's connection.
    Reset,
    Reopen,
}

/// A rail must let go of the chunk by that time, or the next remedy is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recall {
    pub chunk: ChunkId,
    pub due: Nanos,
    pub remedy: Remedy,
}

pub struct Chunks {
    held: SlotMap<ChunkId, Chunk>,
    recalled: Vec<Recall>,
    last_tag: u64,
}

impl Chunks {
    pub(super) fn new(last_tag: u64) -> Self {
        Self {
            held: SlotMap::default(),
            recalled: Vec::new(),
            last_tag,
        }
    }

    pub(super) fn next_tag(&mut self) -> u64 {
        self.last_tag = (self.last_tag + 1) & TAG_MASK;
        self.last_tag
    }

    pub(super) fn insert(&mut self, chunk: Chunk) -> ChunkId {
        self.held.insert(chunk)
    }

    pub(super) fn remove(&mut self, id: ChunkId) -> Option<Chunk> {
        self.held.remove(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        self.held.iter()
    }

    pub fn get(&self, id: ChunkId) -> &Chunk {
        &self.held[id]
    }

    /// Their rails must let go of these by `due`.
    pub fn recall(&mut self, due: Nanos, is_meant: impl Fn(&Chunk) -> bool) {
        let meant = self.held.iter().filter(|(_, chunk)| is_meant(chunk));
        let remedy = Remedy::Cancel;
        self.recalled
            .extend(meant.map(|(chunk, _)| Recall { chunk, due, remedy }));
    }

    pub fn recall_again(&mut self, recall: Recall) {
        self.recalled.push(recall);
    }

    pub fn has_recalled(&self, path: PathToken) -> bool {
        let mut recalled = self
            .recalled
            .iter()
            .filter_map(|recall| self.held.get(recall.chunk));
        recalled.any(|chunk| chunk.path == path)
    }

    /// The recalls of chunks that their rails have kept too long.
    pub fn take_overdue(&mut self, now: Nanos) -> Vec<Recall> {
        self.recalled
            .retain(|recall| self.held.contains_key(recall.chunk));
        Vec::from_iter(self.recalled.extract_if(.., |recall| recall.due <= now))
    }

    pub fn next_recall(&self) -> Nanos {
        let dues = self.recalled.iter().map(|recall| recall.due);
        dues.min().unwrap_or(NEVER)
    }

    /// The newest first, so that the oldest ends up at the head of its queue when they are put back.
    pub fn on_rail(&self, rail: RailId) -> Vec<ChunkId> {
        let mut ids = Vec::from_iter(
            self.iter()
                .filter(|(_, chunk)| chunk.rail == rail)
                .map(|(id, _)| id),
        );
        ids.sort_unstable_by_key(|&id| std::cmp::Reverse(self.held[id].tag));
        ids
    }
}
