//! The sending half of a node's I/O. It also checks the engine's side of the contract.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::net::SocketAddr;
use std::rc::Rc;

use plait_engine::limits::{MAX_CHUNK, MAX_RECORD};
use plait_engine::wire::frame::Frame;
use plait_engine::wire::packet::{Kind, Packet};
use plait_engine::*;

use super::network::{
    Arrival, Cargo, Condition, Expected, Life, Network, Port, Ring, error, unreachable,
};
use super::{Cancels, Setup};

const FIRST_PORT: u16 = 1000;

pub struct SimIo {
    pub node: usize,
    pub network: Rc<RefCell<Network>>,
    /// For each session that writes a ring: its reader, and its number.
    pub neighbours: Vec<(SessionId, (usize, usize))>,
    /// By ring, once its first record is read. `None` for one that is of no use.
    pub ring_owners: BTreeMap<usize, Option<SessionId>>,
    /// Incarnations that were removed and inserted again, and have not been used since.
    pub inserted_again: Vec<u64>,
    /// Completions that have come ahead of those that the engine holds.
    pub completed: VecDeque<Completion>,
    pub last_record: Option<Nanos>,
}

pub fn address_of(setup: &Setup, port: Port) -> RailAddress {
    let subnet = if setup.has_one_subnet { 0 } else { port.rail };
    let [high, low] = (port.node as u16).to_be_bytes();
    let ip = [10 + subnet as u8, port.rail as u8, high, low];
    RailAddress::from_socket(1, (ip, FIRST_PORT + port.opening as u16).into())
}

pub fn port_at(address: &RailAddress) -> Option<Port> {
    let SocketAddr::V4(socket) = address.socket()? else {
        return None;
    };
    let [_, rail, high, low] = socket.ip().octets().map(usize::from);
    let opening = socket.port().checked_sub(FIRST_PORT)?.into();
    Some(Port {
        node: high << 8 | low,
        rail,
        opening,
    })
}

fn destination(route: Route) -> Port {
    let [node, rail, opening, _]: [u16; 4] = zerocopy::transmute!(route.handle);
    Port {
        node: node.into(),
        rail: rail.into(),
        opening: opening.into(),
    }
}

/// What is to be registered must be the application's still, and hold the chunk.
fn checked(network: &mut Network, ChunkMemory { extent, whole }: ChunkMemory) -> Extent {
    network.memory.bytes(whole);
    assert!(extent.address - whole.address + extent.len as u64 <= whole.len as u64);
    extent
}

fn on_host(buffer: &Buffer) -> &Buffer {
    assert!(
        !buffer.is_on_device(),
        "the processor touches device memory"
    );
    buffer
}

fn describe(bytes: &[u8]) -> String {
    let Ok(packet) = Packet::decode(bytes) else {
        return describe_frames(bytes);
    };
    let (kind, header) = (packet.kind, packet.header);
    let frames = match kind {
        Kind::Data | Kind::Control => describe_frames(packet.body),
        _ => String::new(),
    };
    let acked = header.acked.map(|position| position.get() as i64);
    let (flags, seq) = (header.flags, header.seq.get() as i64);
    format!("{kind:?} {flags:?} seq {seq} acked {acked:?} {frames}")
}

fn describe_frames(mut bytes: &[u8]) -> String {
    let frames = std::iter::from_fn(|| Frame::decode(&mut bytes).ok());
    format!("{:?}", Vec::from_iter(frames.map(|frame| frame.0).take(4)))
}

impl SimIo {
    /// The node at the other end of the session's ring, and that ring's number.
    pub fn neighbour(&self, session: SessionId) -> Option<(usize, usize)> {
        self.neighbours
            .iter()
            .find(|known| known.0 == session)
            .map(|known| known.1)
    }

    pub fn own_port(&self, network: &Network, rail: RailId) -> Result<Port, RailRefusal> {
        let state = &network.stations[self.node].rails[rail.index()];
        if state.is_reopening {
            return Err(RailRefusal::Busy);
        }
        if state.is_closed {
            return Err(RailRefusal::Failed(error(100, "the rail is closed")));
        }
        Ok(Port {
            node: self.node,
            rail: rail.index(),
            opening: state.opening,
        })
    }

    /// The ends of a route, if the rail takes something for it now.
    fn admit(&self, network: &mut Network, route: Route) -> Result<(Port, Port), RailRefusal> {
        let from = self.own_port(network, route.rail)?;
        let [.., made_in]: [u16; 4] = zerocopy::transmute!(route.handle);
        assert_eq!(
            u32::from(made_in),
            from.opening,
            "a route outlived its rail"
        );
        let to = destination(route);
        let condition = network.wire(from.node, to.node, from.rail).condition;
        match condition {
            Condition::Refuses => Err(RailRefusal::Busy),
            Condition::Breaks if network.chance(0.3) => Err(RailRefusal::Failed(unreachable())),
            _ if network.chance(network.setup.busy) => Err(RailRefusal::Busy),
            _ => Ok((from, to)),
        }
    }
}

impl Clock for SimIo {
    fn now(&mut self) -> Nanos {
        self.network.borrow_mut().spend(self.node, 0)
    }
}

impl Sinks for SimIo {
    fn complete(&mut self, completion: &Completion) -> bool {
        self.completed.push_back(completion.clone());
        true
    }
}

impl Directory for SimIo {
    fn holds(&self, incarnation: u64) -> bool {
        self.inserted_again.contains(&incarnation)
    }

    fn known_ranks(&self) -> Vec<u32> {
        (0..self.network.borrow().setup.nodes as u32).collect()
    }
}

impl Memory for SimIo {
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) {
        self.network.borrow_mut().memory.load(on_host(from), to);
    }

    fn store(&mut self, to: &Buffer, from: &[u8]) {
        self.network.borrow_mut().memory.store(on_host(to), from);
    }

    fn region(&mut self, target: Target, len: usize, _: Access) -> Option<Buffer> {
        let regions = &self.network.borrow().stations[self.node].regions;
        (*regions.get(target.key as usize)?)?.slice(target.address as usize, len)
    }

    fn update(&mut self, element: &Buffer, change: &mut dyn FnMut(&mut [u8])) {
        let network = &mut *self.network.borrow_mut();
        // As when a compare-and-swap loses a race.
        if network.chance(0.2) {
            change(&mut vec![0x55; element.len()]);
        }
        let mut bytes = network.memory.read(on_host(element));
        change(&mut bytes);
        network.memory.store(element, &bytes);
    }
}

impl Rails for SimIo {
    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let from = self.own_port(network, rail)?;
        let to = port_at(to)
            .filter(|to| network.has_rail(to.node, to.rail))
            .ok_or_else(|| RailRefusal::Failed(unreachable()))?;
        let parts = [to.node, to.rail, to.opening as usize, from.opening as usize];
        let handle = zerocopy::transmute!(parts.map(|part| part as u16));
        network.rail(from).routes += 1;
        Ok(Route { rail, handle })
    }

    fn release_route(&mut self, route: Route) {
        let rail = &mut self.network.borrow_mut().stations[self.node].rails[route.rail.index()];
        let [.., made_in]: [u16; 4] = zerocopy::transmute!(route.handle);
        assert_eq!(
            u32::from(made_in),
            rail.opening,
            "a route outlived its rail"
        );
        rail.routes -= 1;
    }

    fn send_packet(
        &mut self,
        route: Route,
        token: PathToken,
        head: &[u8],
        body: &[u8],
        buffer: &Buffer,
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let (from, to) = self.admit(network, route)?;
        let mut bytes = [head, body].concat();
        network.memory.load(on_host(buffer), &mut bytes);
        assert!(bytes.len() <= network.setup.packet_limit);
        network.trace(self.node, || format!("to {to:?}: {}", describe(&bytes)));
        if let Some(tap) = &mut network.tap {
            tap.push((to.node, to.rail, bytes.clone()));
        }
        network.packets += 1;
        network.launch(from, to, Cargo::Packet(bytes, token));
        Ok(())
    }

    fn send_probe(&mut self, route: Route, token: PathToken) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let (from, to) = self.admit(network, route)?;
        network.trace(self.node, || format!("to {to:?}: probe"));
        network.launch(from, to, Cargo::Probe(token, route));
        Ok(())
    }

    fn reset_route(&mut self, route: Route) -> bool {
        let network = &mut *self.network.borrow_mut();
        let from = self.own_port(network, route.rail).ok();
        let Some(from) = from.filter(|_| network.setup.resets) else {
            return false;
        };
        network
            .scars
            .retain(|&ends| ends != (from, destination(route)));
        true
    }

    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        memory: ChunkMemory,
        grant: Option<Target>,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let extent = checked(network, memory);
        let (from, to) = self.admit(network, route)?;
        if network.refuses(extent) {
            return Err(RailRefusal::Unregistered);
        }
        assert!(extent.len <= MAX_CHUNK && tag < 1 << 47);
        network.trace(self.node, || format!("to {to:?}: chunk {tag}"));
        let cargo = if grant.is_none() && network.chance(network.setup.copied_chunks) {
            network.hand(self.node, Arrival::Chunk(from.rail, chunk, Ok(extent.len)));
            Cargo::Copied(tag, network.memory.bytes(extent).to_vec())
        } else {
            network.memory.hold(extent);
            network.rail(from).sending.push((chunk, extent));
            Cargo::Held(tag, extent, chunk, grant)
        };
        network.launch(from, to, cargo);
        Ok(())
    }

    fn expect_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        memory: ChunkMemory,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let to = checked(network, memory);
        let port = self.own_port(network, rail)?;
        if network.chance(network.setup.busy) {
            return Err(RailRefusal::Busy);
        }
        if network.refuses(to) {
            return Err(RailRefusal::Unregistered);
        }
        let rails = network.stations[self.node].rails.iter();
        for other in rails.flat_map(|rail| &rail.expected) {
            let is_apart = other.to.address >= to.address + to.len as u64
                || to.address >= other.to.address + other.to.len as u64;
            assert!(
                is_apart && other.tag != tag,
                "two chunks share bytes or a tag"
            );
        }
        network.memory.hold(to);
        network.rail(port).expected.push(Expected {
            tag,
            to,
            chunk,
            is_matched: false,
            is_granted: false,
        });
        Ok(())
    }

    fn grant_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: ChunkMemory,
        chunk: ChunkId,
    ) -> Result<Target, RailRefusal> {
        self.expect_chunk(rail, tag, to, chunk)?;
        let state = &mut self.network.borrow_mut().stations[self.node].rails[rail.index()];
        state.expected.last_mut().unwrap().is_granted = true;
        Ok(Target {
            key: tag,
            address: to.extent.address,
        })
    }

    fn expose(&mut self, rail: RailId, target: Target, _: usize) -> Option<(u64, usize, Target)> {
        let network = &mut *self.network.borrow_mut();
        let port = self.own_port(network, rail).ok()?;
        let region = (*network.stations[self.node]
            .regions
            .get(target.key as usize)?)?;
        let (&[span], false) = (region.extents(), region.is_on_device()) else {
            return None;
        };
        let key = network.rng.u64(..);
        network.rail(port).exposed.push((key, span));
        let address = span.address;
        Some((0, span.len, Target { key, address }))
    }

    fn read(
        &mut self,
        route: Route,
        token: PathToken,
        source: Target,
        len: usize,
        op: u64,
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let (from, to) = self.admit(network, route)?;
        network.trace(self.node, || format!("to {to:?}: read {op}"));
        network.launch(from, to, Cargo::Read(token, op, source, len));
        Ok(())
    }

    fn cancel_chunk(&mut self, rail: RailId, chunk: ChunkId) {
        let network = &mut *self.network.borrow_mut();
        let expected = &mut network.stations[self.node].rails[rail.index()].expected;
        let cancels = network.setup.cancels == Cancels::Unmatched;
        let is_meant =
            |it: &Expected| it.chunk == chunk && (it.is_granted || cancels && !it.is_matched);
        if let Some(index) = expected.iter().position(is_meant) {
            network.memory.let_go(expected.remove(index).to);
            network.hand(self.node, Arrival::Chunk(rail.index(), chunk, Err(None)));
        }
    }
}

impl Rings for SimIo {
    fn open_ring(&mut self, session: SessionId, address: &Address) -> RingOpening {
        let (network, node) = (&mut *self.network.borrow_mut(), address.number as usize);
        let life = network.stations.get(node).map(|station| station.life);
        let is_blind = network.setup.blind_node == Some(self.node) && node != self.node;
        if life != Some(Life::Running) || is_blind {
            return RingOpening::Absent;
        }
        if network.chance(network.setup.busy) && node != self.node {
            return RingOpening::Busy;
        }
        let ring = network.open_ring(node, self.node);
        self.neighbours.push((session, (node, ring)));
        RingOpening::Open
    }

    fn write_ring(
        &mut self,
        session: SessionId,
        head: &[u8],
        bytes: &[u8],
        buffer: &Buffer,
    ) -> bool {
        let network = &mut *self.network.borrow_mut();
        let (to, number) = self.neighbour(session).expect("the ring was opened");
        let len = head.len() + bytes.len() + buffer.len();
        assert!(len <= MAX_RECORD, "a record of {len} bytes");
        if network.ring(to, number).bytes + len > network.setup.ring_size {
            return false;
        }
        let mut record = [head, bytes].concat();
        network.memory.load(on_host(buffer), &mut record);
        network.trace(self.node, || format!("ring to {to}: {}", describe(&record)));
        (network.now, self.node, to, &record).hash(&mut network.digest);
        let ring = network.ring(to, number);
        ring.bytes += len;
        ring.records.push_back(record);
        network.wake(to);
        true
    }

    fn await_ring_room(&mut self, session: SessionId, _: usize, len: usize) -> bool {
        let network = &mut *self.network.borrow_mut();
        let (to, number) = self.neighbour(session).expect("the ring was opened");
        network.ring(to, number).bytes + len <= network.setup.ring_size
    }

    fn pull(
        &mut self,
        session: SessionId,
        Lent { address, .. }: Lent,
        to: Extent,
        _: Option<(Lent, usize)>,
    ) -> Pull {
        let network = &mut *self.network.borrow_mut();
        let (&number, _) = self
            .ring_owners
            .iter()
            .find(|owner| *owner.1 == Some(session))
            .expect("the peer has written a ring");
        let Ring {
            is_revoked, writer, ..
        } = *network.ring(self.node, number);
        if !network.setup.pulls || is_revoked || network.stations[writer].life != Life::Running {
            return Pull::Unavailable;
        }
        let bytes = network
            .memory
            .read(on_host(&Buffer::single(address, to.len)));
        on_host(&Buffer::single(to.address, to.len));
        network.memory.bytes(to).copy_from_slice(&bytes);
        Pull::Copied
    }

    fn close_ring(&mut self, session: SessionId) {
        if let Some((to, number)) = self.neighbour(session) {
            self.network.borrow_mut().ring(to, number).is_revoked = true;
        }
        self.neighbours.retain(|known| known.0 != session);
        self.ring_owners
            .values_mut()
            .for_each(|owner| _ = owner.take_if(|owner| *owner == session));
    }
}
