//! The world as one endpoint's engine sees it: rails, shared memory, the application's memory
//! and the clock.

use std::sync::Arc;

use plait_engine::{
    Access, Action, Address, Buffer, ChunkId, Clock, Directory, Engine, Extent, Memory, Nanos,
    Notice, PathToken, PeerId, Pull, RailAddress, RailError, RailId, RailRefusal, Rails,
    RingOpening, Rings, Route, Severity, Target,
};

use crate::domain::{Addresses, Regions};
use crate::rails::knock::Knocks;
use crate::rails::{Port, Rail, refusal};
use crate::shm::SharedMemory;
use crate::{clock, log, memory, process};

pub struct Transport {
    pub shm: SharedMemory,
    pub rails: Vec<Rail>,
    pub knocks: Knocks,
    pub regions: Arc<Regions>,
    /// What the endpoint lets peers do to registered memory.
    pub remote_access: Access,
    pub addresses: Option<Arc<Addresses>>,
}

impl Transport {
    pub fn ports(&mut self) -> impl Iterator<Item = &mut Port> {
        self.rails.iter_mut().filter_map(Rail::data_port)
    }
}

impl Clock for Transport {
    #[inline]
    fn now(&mut self) -> Nanos {
        clock::now()
    }
}

impl Directory for Transport {
    fn known_ranks(&self) -> Vec<u32> {
        self.addresses
            .as_deref()
            .map(Addresses::ranks)
            .unwrap_or_default()
    }
}

impl Memory for Transport {
    #[inline]
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) {
        memory::load(from, to);
    }

    #[inline]
    fn store(&mut self, to: &Buffer, from: &[u8]) {
        memory::store(to, from);
    }

    fn region(&mut self, target: Target, len: usize, access: Access) -> Option<Buffer> {
        self.regions
            .find(target, len, access)
            .filter(|_| crate::domain::allows(self.remote_access, access))
    }

    fn update(&mut self, element: &Buffer, change: &mut dyn FnMut(&mut [u8])) {
        memory::update(element, change);
    }
}

impl Rails for Transport {
    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal> {
        let handle = self.rails[rail.index()]
            .port()?
            .route(to)
            .map_err(refusal)?;
        Ok(Route {
            rail,
            handle: handle as u64,
        })
    }

    #[inline]
    fn send_packet(
        &mut self,
        route: Route,
        token: PathToken,
        head: &[u8],
        body: &[u8],
    ) -> Result<(), RailRefusal> {
        self.rails[route.rail.index()]
            .port()?
            .send_packet(route.handle as usize, token, head, body)
            .map_err(refusal)
    }

    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        from: Extent,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        self.rails[route.rail.index()]
            .port()?
            .post_chunk(Some(route.handle as usize), tag, from, chunk)
            .map_err(refusal)
    }

    fn expect_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: Extent,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        self.rails[rail.index()]
            .port()?
            .post_chunk(None, tag, to, chunk)
            .map_err(refusal)
    }

    fn cancel_chunk(&mut self, rail: RailId, chunk: ChunkId) {
        self.rails[rail.index()]
            .data_port()
            .iter_mut()
            .for_each(|port| port.cancel_chunk(chunk));
    }

    fn reopen(&mut self, rail: RailId) -> Result<RailAddress, RailError> {
        self.rails[rail.index()].reopen()
    }

    fn connect_probe(&mut self, rail: RailId, to: &RailAddress, token: PathToken) -> bool {
        let rail = &self.rails[rail.index()];
        let ends = rail
            .home()
            .socket()
            .zip(to.socket())
            .filter(|_| rail.plan.profile.connect_probes);
        ends.is_some_and(|(from, to)| self.knocks.start(from.ip(), to, token, clock::now()))
    }
}

impl Rings for Transport {
    fn open_ring(&mut self, peer: PeerId, address: &Address) -> RingOpening {
        self.shm.link(peer, address)
    }

    #[inline]
    fn write_ring(&mut self, peer: PeerId, head: &[u8], bytes: &[u8], buffer: &Buffer) -> bool {
        self.shm.write(peer, head, bytes, buffer)
    }

    fn pull(&mut self, peer: PeerId, from: u64, to: Extent) -> Pull {
        self.shm.pull(peer, from, to)
    }

    fn is_gone(&mut self, peer: PeerId) -> bool {
        self.shm.is_gone(peer)
    }

    fn close_ring(&mut self, peer: PeerId) {
        self.shm.revoke(peer);
    }
}

/// An engine with its I/O.
pub struct Wired {
    pub core: Engine,
    pub io: Transport,
}

impl Wired {
    pub fn run_actions(&mut self) {
        while let Some(Action::Notify(Notice { severity, text })) = self.core.next_action() {
            process::tell_of_descriptor_shortage();
            log::alert(text);
            if severity == Severity::Fatal {
                process::end();
            }
        }
    }
}
