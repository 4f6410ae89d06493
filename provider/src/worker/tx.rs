//! The sending half of an endpoint's I/O: all that its engine can reach.
//!
//! The engine is the only caller. Every buffer that it passes is cut from one that came through
//! `Worker::operate` or `Regions::add`, whose callers vouch for it, and it passes none after the
//! operation has completed or the region has closed. The `SAFETY` notes here rest on that.

use std::sync::Arc;

use plait_engine::{
    Access, Address, Buffer, ChunkId, ChunkMemory, Clock, Completion, Directory, Extent, Lent,
    Memory, Nanos, PathToken, Pull, RailAddress, RailId, RailRefusal, Rails, RingOpening, Rings,
    Route, SessionId, Sinks, Target,
};
use plait_ffi::Error;

use super::reporting::{Bindings, Counted};
use crate::device::Copier;
use crate::domain::{Addresses, Regions, allows};
use crate::limits::MAX_COUNT;
use crate::rail::{Rail, RailEndpoint, Transfer, refusal};
use crate::shm::{HasRings, TxRings};
use crate::sink::Entries;
use crate::{clock, memory};

pub struct Tx {
    pub(super) rings: TxRings,
    pub(super) rails: Vec<Rail>,
    /// With FI_HMEM. It drops after the rails, which may hold its memory.
    pub(super) copier: Option<Box<Copier>>,
    /// A bit for each rail that may have work under way.
    pub(super) active_rails: u32,
    pub(super) regions: Arc<Regions>,
    /// What the endpoint lets peers do to registered memory.
    pub(super) remote_access: Access,
    pub(super) addresses: Option<Arc<Addresses>>,
    pub(super) bindings: Bindings,
    pub(super) entries: [Entries; 2],
    /// FI_SOURCE.
    pub(super) tells_sources: bool,
}

impl Tx {
    #[inline]
    fn activate(&mut self, rail: RailId) -> &mut Rail {
        self.active_rails |= 1 << rail.0;
        &mut self.rails[rail.index()]
    }

    #[inline(always)]
    fn post<T>(
        &mut self,
        rail: RailId,
        post: impl FnOnce(&mut RailEndpoint) -> Result<T, Error>,
    ) -> Result<T, RailRefusal> {
        let rail = self.activate(rail);
        post(rail.endpoint()?).map_err(|error| refusal(rail.profile, error))
    }
}

impl HasRings for Tx {
    #[inline]
    fn rings(&mut self) -> &mut TxRings {
        &mut self.rings
    }
}

impl Clock for Tx {
    #[inline]
    fn now(&mut self) -> Nanos {
        clock::now()
    }
}

impl Sinks for Tx {
    /// A source needs a look-up, and a queue that overflows a word to the engine.
    #[inline(always)]
    fn complete(&mut self, completion: &Completion) -> bool {
        let is_plain = !(self.tells_sources && completion.peer.is_some())
            && self.entries.iter().all(|entries| entries.len() < MAX_COUNT);
        if is_plain && let Some(binding) = self.bindings.report(completion, &mut self.entries) {
            binding.queue.wakeup.wake_after_locked_change();
        }
        is_plain
    }
}

impl Directory for Tx {
    fn holds(&self, incarnation: u64) -> bool {
        self.addresses
            .as_ref()
            .is_some_and(|addresses| addresses.index_of(incarnation).is_some())
    }

    fn known_ranks(&self) -> Vec<u32> {
        self.addresses
            .as_deref()
            .map(Addresses::ranks)
            .unwrap_or_default()
    }
}

impl Memory for Tx {
    #[inline(always)]
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) {
        // SAFETY: the buffer is the engine's.
        unsafe { memory::load(from, to) };
    }

    #[inline(always)]
    fn store(&mut self, to: &Buffer, from: &[u8]) {
        // SAFETY: the buffer is the engine's.
        unsafe { memory::store(to, from) };
    }

    fn region(&mut self, target: Target, len: usize, access: Access) -> Option<Buffer> {
        self.regions
            .find(target, len, access)
            .filter(|_| allows(self.remote_access, access))
    }

    /// aws-ofi-nccl reads its own buffers to flush them, and never asks for FI_REMOTE_READ.
    fn own_region(&mut self, target: Target, len: usize, access: Access) -> Option<Buffer> {
        self.regions.find(target, len, access)
    }

    fn update(&mut self, element: &Buffer, change: &mut dyn FnMut(&mut [u8])) {
        // SAFETY: the buffer is the engine's.
        unsafe { memory::update(element, change) };
    }
}

impl Rails for Tx {
    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal> {
        let handle = self.post(rail, |endpoint| endpoint.route(to))?;
        Ok(Route {
            rail,
            handle: handle as u64,
        })
    }

    fn missing_route(&mut self, rail: RailId, to: &RailAddress) -> Option<String> {
        let plan = self.rails[rail.index()].plan()?;
        plan.missing_route(to.socket()?.ip())
    }

    fn release_route(&mut self, route: Route) {
        if let Some(endpoint) = self.rails[route.rail.index()].data_endpoint() {
            endpoint.release_route(route.handle as usize);
        }
    }

    #[inline(always)]
    fn send_packet(
        &mut self,
        route: Route,
        token: PathToken,
        head: &[u8],
        body: &[u8],
        buffer: &Buffer,
    ) -> Result<(), RailRefusal> {
        // SAFETY: the buffer is the engine's.
        self.post(
            route.rail,
            #[inline(always)]
            |endpoint| unsafe {
                endpoint.send_packet(route.handle as usize, token, [head, body], buffer)
            },
        )
    }

    fn send_probe(&mut self, route: Route, token: PathToken) -> Result<(), RailRefusal> {
        self.post(route.rail, |endpoint| endpoint.send_probe(route, token))
    }

    fn reset_route(&mut self, route: Route) -> bool {
        let endpoint = self.rails[route.rail.index()].data_endpoint();
        endpoint.is_some_and(|endpoint| endpoint.reset_route(route.handle as usize))
    }

    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        from: ChunkMemory,
        grant: Option<Target>,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let on_device = self.locate(route.rail, from)?;
        let endpoint = self.activate(route.rail).endpoint()?;
        let route = route.handle as usize;
        let transfer = grant.map_or(Transfer::Send { route }, |to| Transfer::Write { route, to });
        // SAFETY: the memory is the engine's, which completes nothing while a rail holds a chunk of it.
        unsafe { endpoint.post_chunk(transfer, tag, from, on_device, chunk) }
    }

    fn expect_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: ChunkMemory,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let on_device = self.locate(rail, to)?;
        let endpoint = self.activate(rail).endpoint()?;
        // SAFETY: as for a chunk that is sent.
        unsafe { endpoint.post_chunk(Transfer::Receive, tag, to, on_device, chunk) }
    }

    fn cancel_chunk(&mut self, rail: RailId, chunk: ChunkId) {
        if let Some(endpoint) = self.activate(rail).data_endpoint() {
            endpoint.cancel_chunk(chunk);
        }
    }

    fn grant_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: ChunkMemory,
        chunk: ChunkId,
    ) -> Result<Target, RailRefusal> {
        let on_device = self.locate(rail, to)?;
        let endpoint = self.activate(rail).endpoint()?;
        // SAFETY: as for a chunk that is sent.
        unsafe { endpoint.grant_chunk(tag, to, on_device, chunk) }
    }

    /// A NIC's reads would go uncounted.
    fn expose(
        &mut self,
        rail: RailId,
        target: Target,
        span: usize,
    ) -> Option<(u64, usize, Target)> {
        let may = self.remote_access.read && self.bindings.counter(Counted::RemoteReads).is_none();
        let (start, span) = self.regions.span(target, span).filter(|_| may)?;
        let endpoint = self.rails[rail.index()].data_endpoint()?;
        // SAFETY: a region's close takes it out of the table, and then conceals it under this lock.
        let place = unsafe { endpoint.expose(target.key, span) }?;
        Some((start, span.len, place))
    }

    fn read(
        &mut self,
        route: Route,
        token: PathToken,
        from: Target,
        len: usize,
        op: u64,
    ) -> Result<(), RailRefusal> {
        self.post(route.rail, |endpoint| {
            endpoint.post_read(route.handle as usize, token, from, len, op)
        })
    }
}

impl Rings for Tx {
    fn open_ring(&mut self, session: SessionId, address: &Address) -> RingOpening {
        self.rings.open(session, address)
    }

    #[inline(always)]
    fn write_ring(
        &mut self,
        session: SessionId,
        head: &[u8],
        bytes: &[u8],
        buffer: &Buffer,
    ) -> bool {
        // SAFETY: the buffer is the engine's.
        unsafe { self.rings.write(session, head, bytes, buffer) }
    }

    fn await_ring_room(&mut self, session: SessionId, records: usize, len: usize) -> bool {
        self.rings.await_room(session, records, len)
    }

    fn pull(
        &mut self,
        session: SessionId,
        from: Lent,
        to: Extent,
        next: Option<(Lent, usize)>,
    ) -> Pull {
        // SAFETY: the extent is the engine's, and so is `from` in a session with itself.
        unsafe { self.rings.pull(session, from, to, next) }
    }

    fn close_ring(&mut self, session: SessionId) {
        self.rings.close(session);
    }
}
