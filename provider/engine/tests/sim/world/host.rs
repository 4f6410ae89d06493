//! What an engine sees of the simulated world. It also checks the engine's side of the contract.

use std::cell::RefCell;
use std::hash::Hash;
use std::net::SocketAddr;
use std::rc::Rc;

use plait_engine::limits::{MAX_CHUNK, MAX_PACKET, MAX_RECORD};
use plait_engine::wire::frame::Frame;
use plait_engine::wire::packet::{Kind, Packet};
use plait_engine::*;

use super::network::{
    Arrival, Cargo, Condition, Expected, Life, Network, Port, error, refused, unreachable,
};
use super::{Cancels, Setup};

const FIRST_PORT: u16 = 1000;
const KNOCK_PATIENCE: Nanos = 500 * MILLIS;

pub struct SimIo {
    pub node: usize,
    pub network: Rc<RefCell<Network>>,
    /// The node of each peer that has a ring.
    pub neighbours: Vec<(PeerId, usize)>,
    /// Each with its end.
    pub knocks: Vec<(PathToken, Nanos)>,
}

pub fn address_of(setup: &Setup, port: Port) -> RailAddress {
    let subnet = if setup.has_one_subnet { 0 } else { port.rail };
    let [high, low] = (port.node as u16).to_be_bytes();
    let ip = [10 + subnet as u8, port.rail as u8, high, low];
    RailAddress::from_socket(1, (ip, FIRST_PORT + port.opening as u16).into())
}

fn port_at(address: &RailAddress) -> Option<Port> {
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
    fn neighbour(&self, peer: PeerId) -> usize {
        let known = self.neighbours.iter().find(|known| known.0 == peer);
        known.expect("the ring was opened").1
    }

    fn own_port(&self, network: &Network, rail: RailId) -> Result<Port, RailRefusal> {
        let state = &network.stations[self.node].rails[rail.index()];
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
        let [node, rail, opening, made_in]: [u16; 4] = zerocopy::transmute!(route.handle);
        assert_eq!(
            u32::from(made_in),
            from.opening,
            "a route outlived its rail"
        );
        let to = Port {
            node: node.into(),
            rail: rail.into(),
            opening: opening.into(),
        };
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

impl Directory for SimIo {
    fn known_ranks(&self) -> Vec<u32> {
        (0..self.network.borrow().setup.nodes as u32).collect()
    }
}

impl Memory for SimIo {
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) {
        self.network.borrow_mut().memory.load(from, to);
    }

    fn store(&mut self, to: &Buffer, from: &[u8]) {
        self.network.borrow_mut().memory.store(to, from);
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
        let mut bytes = network.memory.read(element);
        change(&mut bytes);
        network.memory.store(element, &bytes);
    }
}

impl Rails for SimIo {
    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal> {
        let network = self.network.borrow();
        let from = self.own_port(&network, rail)?;
        let to = port_at(to)
            .filter(|to| network.has_rail(to.node, to.rail))
            .ok_or_else(|| RailRefusal::Failed(unreachable()))?;
        let parts = [to.node, to.rail, to.opening as usize, from.opening as usize];
        let handle = zerocopy::transmute!(parts.map(|part| part as u16));
        Ok(Route { rail, handle })
    }

    fn send_packet(
        &mut self,
        route: Route,
        token: PathToken,
        head: &[u8],
        body: &[u8],
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let (from, to) = self.admit(network, route)?;
        let bytes = [head, body].concat();
        assert!(bytes.len() <= MAX_PACKET);
        network.trace(self.node, || format!("to {to:?}: {}", describe(&bytes)));
        if let Some(tap) = &mut network.tap {
            tap.push((to.node, to.rail, bytes.clone()));
        }
        network.packets += 1;
        network.launch(from, to, Cargo::Packet(bytes, token));
        Ok(())
    }

    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        extent: Extent,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let (from, to) = self.admit(network, route)?;
        assert!(extent.len <= MAX_CHUNK && tag < 1 << 47);
        network.trace(self.node, || format!("to {to:?}: chunk {tag}"));
        let cargo = if network.chance(network.setup.copied_chunks) {
            network.hand(self.node, Arrival::Chunk(from.rail, chunk, Ok(extent.len)));
            Cargo::Copied(tag, network.memory.bytes(extent).to_vec())
        } else {
            network.memory.hold(extent);
            network.rail(from).sending.push((chunk, extent));
            Cargo::Held(tag, extent, chunk)
        };
        network.launch(from, to, cargo);
        Ok(())
    }

    fn expect_chunk(
        &mut self,
        rail: RailId,
        tag: u64,
        to: Extent,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let network = &mut *self.network.borrow_mut();
        let port = self.own_port(network, rail)?;
        if network.chance(network.setup.busy) {
            return Err(RailRefusal::Busy);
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
        });
        Ok(())
    }

    fn cancel_chunk(&mut self, rail: RailId, chunk: ChunkId) {
        let network = &mut *self.network.borrow_mut();
        let expected = &mut network.stations[self.node].rails[rail.index()].expected;
        let is_meant = |expected: &Expected| expected.chunk == chunk && !expected.is_matched;
        if network.setup.cancels == Cancels::Unmatched
            && let Some(index) = expected.iter().position(is_meant)
        {
            network.memory.let_go(expected.remove(index).to);
            network.hand(self.node, Arrival::Chunk(rail.index(), chunk, Err(None)));
        }
    }

    fn reopen(&mut self, rail: RailId) -> Result<RailAddress, RailError> {
        let network = &mut *self.network.borrow_mut();
        network.drop_work(self.node, rail.index());
        network.spend(self.node, network.setup.reopen_time);
        let state = &mut network.stations[self.node].rails[rail.index()];
        state.is_closed = state.failing_reopens > 0;
        state.failing_reopens = state.failing_reopens.saturating_sub(1);
        let port = self.own_port(network, rail);
        port.map(|port| address_of(&network.setup, port))
            .map_err(|_| error(99, "cannot assign the address"))
    }

    fn connect_probe(&mut self, rail: RailId, to: &RailAddress, token: PathToken) -> bool {
        let network = &mut *self.network.borrow_mut();
        // As in the provider, a path has one knock at a time.
        self.knocks.retain(|knock| knock.1 > network.now);
        let is_free = network.setup.knocks && self.knocks.iter().all(|knock| knock.0 != token);
        let to = port_at(to).filter(|to| is_free && network.has_rail(to.node, to.rail));
        let Some(to) = to else {
            return false;
        };
        let there = network.wire(self.node, to.node, rail.index());
        let (there, latency) = (there.condition, there.latency);
        let back = network.wire(to.node, self.node, to.rail).condition;
        let is_lost = [there, back].into_iter().any(|wire| match wire {
            Condition::Retransmits(share) => network.chance(share),
            _ => false,
        });
        let is_cut = |wire| {
            matches!(
                wire,
                Condition::Drops | Condition::Stalls | Condition::Breaks
            )
        };
        let (delay, outcome) = match network.stations[to.node].life {
            _ if there == Condition::Breaks => (latency, ProbeOutcome::Failed(unreachable())),
            _ if is_lost || is_cut(there) || is_cut(back) => (KNOCK_PATIENCE, ProbeOutcome::Silent),
            Life::Vanished => (KNOCK_PATIENCE, ProbeOutcome::Silent),
            Life::Exited => (2 * latency, ProbeOutcome::Failed(refused())),
            Life::Running => (2 * latency, ProbeOutcome::Answered),
        };
        network.trace(self.node, || format!("knocks at {to:?}: {outcome:?}"));
        self.knocks.push((token, network.now + delay));
        network.hand_after(delay, self.node, Arrival::ProbeOutcome(token, outcome));
        true
    }
}

impl Rings for SimIo {
    fn open_ring(&mut self, peer: PeerId, address: &Address) -> RingOpening {
        let (network, node) = (&mut *self.network.borrow_mut(), address.number as usize);
        let life = network.stations.get(node).map(|station| station.life);
        let is_blind = network.setup.blind_node == Some(self.node) && node != self.node;
        if life != Some(Life::Running) || is_blind {
            return RingOpening::Absent;
        }
        if network.chance(network.setup.busy) && node != self.node {
            return RingOpening::Busy;
        }
        self.neighbours.push((peer, node));
        RingOpening::Open
    }

    fn write_ring(&mut self, peer: PeerId, head: &[u8], bytes: &[u8], buffer: &Buffer) -> bool {
        let (network, to) = (&mut *self.network.borrow_mut(), self.neighbour(peer));
        let len = head.len() + bytes.len() + buffer.len();
        assert!(len <= MAX_RECORD, "a record of {len} bytes");
        if network.ring(to, self.node).bytes + len > network.setup.ring_size {
            return false;
        }
        let mut record = [head, bytes].concat();
        network.memory.load(buffer, &mut record);
        network.trace(self.node, || format!("ring to {to}: {}", describe(&record)));
        (network.now, self.node, to, &record).hash(&mut network.digest);
        let ring = network.ring(to, self.node);
        ring.bytes += len;
        ring.records.push_back(record);
        network.wake(to);
        true
    }

    fn pull(&mut self, peer: PeerId, address: u64, to: Extent) -> Pull {
        let (network, from) = (&mut *self.network.borrow_mut(), self.neighbour(peer));
        let is_revoked = network.ring(self.node, from).is_revoked;
        if !network.setup.pulls || is_revoked || network.stations[from].life != Life::Running {
            return Pull::Unavailable;
        }
        let bytes = network.memory.read(&Buffer::single(address, to.len));
        network.memory.bytes(to).copy_from_slice(&bytes);
        Pull::Copied
    }

    fn is_gone(&mut self, peer: PeerId) -> bool {
        let (network, node) = (&mut *self.network.borrow_mut(), self.neighbour(peer));
        network.stations[node].life != Life::Running
            && network.ring(self.node, node).records.is_empty()
    }

    fn close_ring(&mut self, peer: PeerId) {
        let network = &mut *self.network.borrow_mut();
        network.ring(self.neighbour(peer), self.node).is_revoked = true;
    }
}
