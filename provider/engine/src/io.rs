//! What the engine needs from the world, one small trait for each job. The caller passes these in
//! with each call. No method may block: slow work is handed back as an [`Action`].

use crate::buffer::{Buffer, Extent};
use crate::completion::Completion;
use crate::device::Devices;
use crate::ids::{ChunkId, Nanos, PathToken, RailId, SessionId};
use crate::notice::Notice;
use crate::wire::address::{Address, RailAddress};
use crate::wire::frame::Target;

/// A destination, as one opening of a rail knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub rail: RailId,
    pub handle: u64,
}

/// The memory of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkMemory {
    pub extent: Extent,
    /// What to register. It holds the extent, and is the same however a transfer is cut.
    pub whole: Extent,
}

/// An error in a rail's own terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailError {
    pub code: i32,
    pub text: String,
    /// Nothing listens there, so waiting will not help.
    pub refused: bool,
    /// The connection stays broken until it is reset, whatever becomes of the wire.
    pub sticks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RailRefusal {
    Busy,
    /// It cannot register that buffer. That is no fault of the path.
    Unregistered,
    Failed(RailError),
}

/// The outcome of a connect probe, or of a send probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeOutcome {
    Answered,
    Silent,
    Failed(RailError),
    /// There was no room to make it.
    Skipped,
}

impl ProbeOutcome {
    pub(crate) fn error(&self) -> Option<RailError> {
        match self {
            Self::Failed(error) => Some(error.clone()),
            _ => None,
        }
    }
}

/// Whether a peer can be reached through shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingOpening {
    Open,
    /// Ask again.
    Busy,
    Absent,
}

/// Bytes that a peer on this node lends: its name for the operation, how far into that they begin,
/// and where they are in its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lent {
    pub op: u64,
    pub offset: usize,
    pub address: u64,
}

/// The outcome of a copy out of the memory of a peer on this node.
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

/// Work for the caller to do once the engine's call has returned.
#[derive(Debug)]
pub enum Action {
    Notify(Notice),
    /// Drops all work and routes of the rail, and opens it again, mostly at a new address. Its first address should
    /// still take packets. Until `Engine::on_reopened` the rail is busy, and holds its chunks.
    Reopen(RailId),
    /// Tests the wire on a fresh connection, for `Engine::on_connect_probe`.
    ConnectProbe {
        rail: RailId,
        to: RailAddress,
        token: PathToken,
    },
    /// Calls `Engine::on_ring_abandoned` if the peer is gone, and all that it wrote has been read.
    CheckRing(SessionId),
}

pub trait Clock {
    fn now(&mut self) -> Nanos;
}

/// The application's address vector.
pub trait Directory {
    fn holds(&self, incarnation: u64) -> bool;
    fn known_ranks(&self) -> Vec<u32>;
}

/// The application's queues and counters.
pub trait Sinks {
    /// Takes a completion that no other waits before. False leaves it to `Engine::completion`.
    fn complete(&mut self, completion: &Completion) -> bool;
}

/// The application's memory. Only [`Self::region`] has to do with any on a device.
pub trait Memory {
    /// Appends the buffer's bytes.
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>);
    /// Copies as many of the bytes as fit.
    fn store(&mut self, to: &Buffer, from: &[u8]);
    /// The registered memory at `target`, if a peer may use `len` bytes of it in that way.
    fn region(&mut self, target: Target, len: usize, access: Access) -> Option<Buffer>;
    /// The same for the endpoint itself, which may do more than it lets its peers.
    fn own_region(&mut self, target: Target, len: usize, access: Access) -> Option<Buffer> {
        self.region(target, len, access)
    }
    /// Atomically lets `change` rewrite one element. It may be called more than once.
    fn update(&mut self, element: &Buffer, change: &mut dyn FnMut(&mut [u8]));
}

/// The sending half of the rails. Only a chunk may be on a device, and a rail may refuse that one.
pub trait Rails {
    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal>;
    /// If the kernel has no route there out of the rail's own interface: a line with the cure.
    fn missing_route(&mut self, _rail: RailId, _to: &RailAddress) -> Option<String> {
        None
    }
    /// Once for each route, unless its rail has been reopened. What was sent on it still leaves.
    fn release_route(&mut self, route: Route);
    /// Sends a copy of all three. A later failure comes back through `Engine::on_path_error`.
    fn send_packet(
        &mut self,
        route: Route,
        token: PathToken,
        head: &[u8],
        body: &[u8],
        buffer: &Buffer,
    ) -> Result<(), RailRefusal>;
    /// Sends an empty packet, for `Engine::on_send_probe`. Only a NIC is asked to.
    fn send_probe(&mut self, route: Route, token: PathToken) -> Result<(), RailRefusal>;
    /// Ends the route's connection and no other; what was on it ends in errors, or never. The route
    /// stays good. False when the provider cannot do that.
    fn reset_route(&mut self, route: Route) -> bool;
    /// The rail holds the extent until `Engine::on_chunk`, or until it is reopened. With a `grant` it
    /// writes the bytes there.
    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        from: ChunkMemory,
        grant: Option<Target>,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal>;
    /// The rail holds the extent until `Engine::on_chunk`, or until it is reopened.
    fn expect_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: ChunkMemory,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal>;
    /// Asks a rail to give up an expected chunk. It need not. It gives up one that was granted only
    /// once no write can land there any more.
    fn cancel_chunk(&mut self, rail: RailId, chunk: ChunkId);

    // Only a rail that has RDMA is asked for the rest.

    /// As [`Self::expect_chunk`], for a peer that writes it to the place returned.
    fn grant_chunk(
        &mut self,
        _rail: RailId,
        _tag: u64,
        _to: ChunkMemory,
        _chunk: ChunkId,
    ) -> Result<Target, RailRefusal> {
        Err(RailRefusal::Unregistered)
    }
    /// Lets peers read the aligned `span` of a region that `target` lies in, until that region closes.
    /// Returns its first address, its length, and its place on the rail.
    fn expose(
        &mut self,
        _rail: RailId,
        _target: Target,
        _span: usize,
    ) -> Option<(u64, usize, Target)> {
        None
    }
    /// Reads into a buffer of the rail's own, for `Engine::on_read`.
    fn read(
        &mut self,
        _route: Route,
        _token: PathToken,
        _from: Target,
        _len: usize,
        _op: u64,
    ) -> Result<(), RailRefusal> {
        Err(RailRefusal::Unregistered)
    }
}

/// The sending half of shared memory.
pub trait Rings {
    fn open_ring(&mut self, session: SessionId, address: &Address) -> RingOpening;
    /// Writes one record of all three. False when there is no room.
    fn write_ring(
        &mut self,
        session: SessionId,
        head: &[u8],
        bytes: &[u8],
        buffer: &Buffer,
    ) -> bool;
    /// Whether so many records, of `len` bytes in all, can be written. It may wait a moment for a
    /// reader that is at work.
    fn await_ring_room(&mut self, session: SessionId, records: usize, len: usize) -> bool;
    /// So many bytes of `next` are likely to be pulled after these.
    fn pull(
        &mut self,
        session: SessionId,
        from: Lent,
        to: Extent,
        next: Option<(Lent, usize)>,
    ) -> Pull;
    /// Drops both rings, if there are any. From now on the peer's pulls must fail: the buffers go
    /// back to the application.
    fn close_ring(&mut self, session: SessionId);
}

pub trait Io: Clock + Devices + Directory + Memory + Rails + Rings + Sinks {}

impl<T: Clock + Devices + Directory + Memory + Rails + Rings + Sinks> Io for T {}
