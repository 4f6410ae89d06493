//! What the engine needs from the world: a clock, memory, rails and shared-memory links.

use crate::buffer::{Buffer, Extent};
use crate::ids::{ChunkId, Nanos, PathToken, PeerId, RailId};
use crate::notice::Notice;
use crate::wire::address::{Address, RailAddress};
use crate::wire::frame::Target;

/// A destination, as one opening of a rail knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub rail: RailId,
    pub handle: u64,
}

/// An error in a rail's own terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailError {
    pub code: i32,
    pub text: String,
    /// Nothing listens there, so waiting will not help.
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RailRefusal {
    Busy,
    Failed(RailError),
}

/// The outcome of [`Host::knock`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Knock {
    Answered,
    Silent,
    Failed(RailError),
}

/// Whether a peer can be reached through shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalLink {
    Open,
    /// Ask again.
    Busy,
    Absent,
}

/// The outcome of a copy out of a local peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    Copied,
    /// The bytes must be asked for instead.
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub read: bool,
    pub write: bool,
}

/// No method may block, or call back into the engine.
pub trait Host {
    fn now(&mut self) -> Nanos;
    fn notify(&mut self, notice: Notice);
    /// The ranks whose addresses the application holds.
    fn known_ranks(&self) -> Vec<u32>;

    /// Appends the buffer's bytes.
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>);
    /// Copies as many of the bytes as fit.
    fn store(&mut self, to: &Buffer, from: &[u8]);
    /// The registered memory at `target`, if a peer may use `len` bytes of it in that way.
    fn region(&mut self, target: Target, len: usize, access: Access) -> Option<Buffer>;
    /// Atomically lets `change` rewrite one element. It may be called more than once.
    fn update(&mut self, element: &Buffer, change: &mut dyn FnMut(&mut [u8]));

    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal>;
    /// Sends a copy. A later failure comes back through `Engine::on_path_error`.
    fn send_packet(
        &mut self,
        route: Route,
        token: PathToken,
        head: &[u8],
        body: &[u8],
    ) -> Result<(), RailRefusal>;
    /// The rail holds the extent until `Engine::on_chunk`, or until it is reopened.
    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        from: Extent,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal>;
    /// The rail holds the extent until `Engine::on_chunk`, or until it is reopened.
    fn expect_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: Extent,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal>;
    /// Asks a rail to give up an expected chunk. It need not.
    fn cancel_chunk(&mut self, rail: RailId, chunk: ChunkId);
    /// Drops all work and routes of a rail, and opens it at a new address. Its first address
    /// must still take packets. On an error the work is dropped all the same.
    fn reopen(&mut self, rail: RailId) -> Result<RailAddress, RailError>;
    /// Tests the wire on a fresh connection; `Engine::on_knock` takes the outcome. False when
    /// no test was started.
    fn knock(&mut self, rail: RailId, to: &RailAddress, token: PathToken) -> bool;

    fn open_local(&mut self, peer: PeerId, address: &Address) -> LocalLink;
    /// Writes one record of all three. False when there is no room.
    fn write_local(&mut self, peer: PeerId, head: &[u8], bytes: &[u8], buffer: &Buffer) -> bool;
    fn pull_local(&mut self, peer: PeerId, from: u64, to: Extent) -> Pull;
    /// True when the peer is gone and all that it wrote has been read.
    fn local_is_gone(&mut self, peer: PeerId) -> bool;
    /// From now on the peer's pulls must fail: the buffers go back to the application.
    fn revoke_local(&mut self, peer: PeerId);
}
