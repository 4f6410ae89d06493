//! Wires between nodes, and all that can happen to a packet or a chunk on one.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;

use fastrand::Rng;
use plait_engine::{
    Buffer, ChunkId, Extent, MICROS, MILLIS, NEVER, Nanos, Notice, PathToken, ProbeOutcome,
    RailError, RailId, Route, Target,
};
use rustc_hash::{FxHashMap, FxHasher};

use super::devices::{DeviceState, LateCopy};
use super::memory::Memory;
use super::scheduler::Scheduler;
use super::{Scar, Setup};

/// Linux's least retransmission timeout.
const RETRANSMISSION_TIMEOUT: Nanos = 200 * MILLIS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Clear,
    /// Loses everything without a word.
    Drops,
    /// Loses that share without a word.
    Lossy(f32),
    /// Loses that share, and sends it again as TCP does. The connection stalls meanwhile: for a
    /// few round trips if more follows closely, or else for a timeout, which doubles.
    Retransmits(f32),
    /// Keeps everything, and delivers it when the condition changes.
    Stalls,
    /// Loses everything, and reports errors.
    Breaks,
    /// Reports errors, though some of what it reports as failed has arrived.
    Misreports,
    /// The rail says "busy" to all that is sent.
    Refuses,
    /// Carries no chunk and no packet above that size, like a link with a wrong MTU.
    DropsAbove(usize),
}

/// One direction, from one rail of one node to another node.
#[derive(Clone)]
pub struct Wire {
    pub bytes_per_ns: f64,
    pub latency: Nanos,
    /// Extra delay of up to this much, which reorders.
    pub jitter: Nanos,
    pub duplicates: f32,
    pub carried: usize,
    pub(super) condition: Condition,
    free_at: Nanos,
    stalled: Vec<Transit>,
    /// Connections that sleep on after a stall, and until when.
    backoff: (Vec<Connection>, Nanos),
}

impl Default for Wire {
    fn default() -> Self {
        Self {
            bytes_per_ns: 1.0,
            latency: 10 * MICROS,
            jitter: 0,
            duplicates: 0.0,
            carried: 0,
            condition: Condition::Clear,
            free_at: 0,
            stalled: Vec::new(),
            backoff: (Vec::new(), 0),
        }
    }
}

/// One opening of a node's rail. Opening 0 is its first address.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Port {
    pub node: usize,
    pub rail: usize,
    pub opening: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Connection {
    pub from: Port,
    pub to: Port,
    /// The opening that took the connection, also if it was made to the first address.
    pub accepted_by: u32,
}

#[derive(Clone)]
pub enum Cargo {
    Packet(Vec<u8>, PathToken),
    Probe(PathToken, Route),
    /// Copied when it was sent, as into a socket's buffer.
    Copied(u64, Vec<u8>),
    /// Read from the sender's memory at the last moment. With a grant it is an RDMA write.
    Held(u64, Extent, ChunkId, Option<Target>),
    /// An operation, and the bytes that it reads.
    Read(PathToken, u64, Target, usize),
}

#[derive(Clone)]
pub struct Transit {
    pub connection: Connection,
    pub cargo: Cargo,
    timeouts: u32,
}

/// What a transport hands to its engine.
pub enum Arrival {
    Packet(usize, Vec<u8>),
    Chunk(usize, ChunkId, Result<usize, Option<RailError>>),
    Read(usize, PathToken, u64, Result<Vec<u8>, RailError>),
    PathError(usize, PathToken, RailError),
    RailError(usize),
    Gap(usize),
    Copy(LateCopy),
    Probe(PathToken, ProbeOutcome),
    SendProbe(PathToken, Route, ProbeOutcome),
    Reopened(RailId),
}

enum Event {
    Transit(Transit),
    Arrival(usize, Arrival),
}

pub struct Expected {
    pub tag: u64,
    pub to: Extent,
    pub chunk: ChunkId,
    /// Its first bytes have come, so it cannot be cancelled.
    pub is_matched: bool,
    /// It is written under its tag for a key, which can be revoked at any time.
    pub is_granted: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RdmaCounts {
    pub writes: u64,
    pub reads: u64,
    pub refused: u64,
}

#[derive(Default)]
pub struct Rail {
    pub opening: u32,
    /// Its last reopening failed.
    pub is_closed: bool,
    pub is_reopening: bool,
    /// Its first address refuses connect probes.
    pub has_lost_home: bool,
    /// What it has dropped, and may touch until it is reopened.
    dropped: Vec<Extent>,
    pub routes: usize,
    pub failing_reopens: u32,
    pub expected: Vec<Expected>,
    pub sending: Vec<(ChunkId, Extent)>,
    /// By key.
    pub exposed: Vec<(u64, Extent)>,
}

#[derive(Default)]
pub struct Ring {
    pub writer: usize,
    pub records: VecDeque<Vec<u8>>,
    pub bytes: usize,
    /// The reader may no longer pull from the writer.
    pub is_revoked: bool,
}

impl Ring {
    pub fn take(&mut self) -> VecDeque<Vec<u8>> {
        self.bytes = 0;
        std::mem::take(&mut self.records)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Running,
    /// The process has ended, and its kernel refuses connections.
    Exited,
    /// The machine is off.
    Vanished,
}

/// The part of a node that lies outside its engine.
pub struct Station {
    pub device: DeviceState,
    pub life: Life,
    /// Runs ahead of the network's within a turn, as calls take time.
    pub clock: Nanos,
    pub rails: Vec<Rail>,
    pub inbox: VecDeque<Arrival>,
    /// Those that it reads, by number.
    pub rings: BTreeMap<usize, Ring>,
    /// By key.
    pub regions: Vec<Option<Buffer>>,
    pub notices: Vec<(Nanos, Notice)>,
    pub warnings: Vec<String>,
}

impl Station {
    pub fn has_news(&self) -> bool {
        !self.inbox.is_empty() || self.rings.values().any(|ring| !ring.records.is_empty())
    }
}

pub struct Network {
    pub setup: Setup,
    pub now: Nanos,
    pub rng: Rng,
    pub memory: Memory,
    pub stations: Vec<Station>,
    /// Every packet sent, with the node and rail that it is for, while this is `Some`.
    pub tap: Option<Vec<(usize, usize, Vec<u8>)>>,
    pub is_traced: bool,
    pub packets: u64,
    pub strays: u64,
    pub rdma: RdmaCounts,
    /// The ends of connections on which a send has failed.
    pub scars: Vec<(Port, Port)>,
    /// Of all that was sent: its time, its ends and its bytes.
    pub digest: FxHasher,
    pub scheduler: Scheduler,
    wires: FxHashMap<[usize; 3], Wire>,
    events: BTreeMap<(Nanos, u64), Event>,
    scheduled: u64,
}

pub fn error(code: i32, text: &str) -> RailError {
    RailError {
        code,
        text: text.into(),
        refused: code == 111,
        sticks: false,
    }
}

pub fn unreachable() -> RailError {
    error(113, "no route to host")
}

pub fn refused() -> RailError {
    error(111, "connection refused")
}

fn reset() -> RailError {
    error(104, "connection reset")
}

impl Network {
    pub fn new(setup: Setup) -> Self {
        let now = 1000 * plait_engine::SECONDS;
        let station = |node| Station {
            device: DeviceState::default(),
            life: Life::Running,
            clock: now,
            rails: (0..setup.rails_of(node)).map(|_| Rail::default()).collect(),
            inbox: VecDeque::new(),
            rings: BTreeMap::new(),
            regions: Vec::new(),
            notices: Vec::new(),
            warnings: Vec::new(),
        };
        Self {
            now,
            rng: Rng::with_seed(setup.seed),
            memory: Memory::new(setup.device.map_or(0.0, |it| it.share), setup.seed),
            stations: (0..setup.nodes).map(station).collect(),
            tap: None,
            is_traced: std::env::var_os("PLAIT_SIM_TRACE").is_some(),
            packets: 0,
            strays: 0,
            rdma: RdmaCounts::default(),
            scars: Vec::new(),
            digest: FxHasher::default(),
            scheduler: Scheduler::new(setup.nodes, setup.cores, now),
            wires: FxHashMap::default(),
            events: BTreeMap::new(),
            scheduled: 0,
            setup,
        }
    }

    pub fn trace(&self, node: usize, what: impl FnOnce() -> String) {
        if self.is_traced {
            let ms = (self.now as f64 - 1e12) / 1e6;
            println!("{ms:12.3} ms  node {node}: {}", what());
        }
    }

    pub fn chance(&mut self, share: f32) -> bool {
        share > 0.0 && self.rng.f32() < share
    }

    pub fn wire(&mut self, from: usize, to: usize, rail: usize) -> &mut Wire {
        self.wires.entry([from, to, rail]).or_default()
    }

    /// Returns the ring's number.
    pub fn open_ring(&mut self, reader: usize, writer: usize) -> usize {
        let rings = &mut self.stations[reader].rings;
        rings.insert(
            rings.len(),
            Ring {
                writer,
                ..Ring::default()
            },
        );
        rings.len() - 1
    }

    pub fn ring(&mut self, reader: usize, number: usize) -> &mut Ring {
        self.stations[reader]
            .rings
            .get_mut(&number)
            .expect("the ring was opened")
    }

    /// A call takes the node that long. Returns its time afterwards.
    pub fn spend(&mut self, node: usize, span: Nanos) -> Nanos {
        let clock = &mut self.stations[node].clock;
        *clock = self.now.max(*clock) + span;
        *clock
    }

    /// Connections that were stalled sleep on for `backoff`; new ones work at once.
    pub fn set(&mut self, [from, to, rail]: [usize; 3], condition: Condition, backoff: Nanos) {
        self.trace(from, || format!("rail {rail} to {to} is {condition:?}"));
        let until = self.now + backoff;
        let wire = self.wire(from, to, rail);
        wire.condition = condition;
        let stalled = std::mem::take(&mut wire.stalled);
        if !stalled.is_empty() {
            wire.backoff = (stalled.iter().map(|t| t.connection).collect(), until);
            wire.backoff.0.dedup();
        }
        for transit in stalled {
            self.schedule(until, Event::Transit(transit));
        }
    }

    pub fn has_rail(&self, node: usize, rail: usize) -> bool {
        node < self.setup.nodes && rail < self.setup.rails_of(node)
    }

    pub fn rail(&mut self, port: Port) -> &mut Rail {
        &mut self.stations[port.node].rails[port.rail]
    }

    pub fn launch(&mut self, from: Port, to: Port, cargo: Cargo) {
        let now = self.spend(from.node, self.setup.call_time);
        match &cargo {
            Cargo::Packet(bytes, _) => (now, from, to, bytes).hash(&mut self.digest),
            Cargo::Probe(..) | Cargo::Read(..) => (now, from, to).hash(&mut self.digest),
            Cargo::Copied(tag, _) | Cargo::Held(tag, ..) => {
                (now, from, to, tag, cargo.len()).hash(&mut self.digest)
            }
        }
        let accepted_by = self.rail(to).opening;
        let wire = self.wire(from.node, to.node, from.rail);
        wire.carried += cargo.len();
        wire.free_at = wire.free_at.max(now) + (cargo.len() as f64 / wire.bytes_per_ns) as Nanos;
        let (due, jitter, duplicates) = (wire.free_at + wire.latency, wire.jitter, wire.duplicates);
        let connection = Connection {
            from,
            to,
            accepted_by,
        };
        let transit = Transit {
            connection,
            cargo,
            timeouts: 0,
        };
        if matches!(transit.cargo, Cargo::Packet(..)) && self.chance(duplicates) {
            let scale = self.rng.u32(10..28);
            let late = self.rng.u64(..1 << scale);
            self.schedule(due + late, Event::Transit(transit.clone()));
        }
        let due = due + self.rng.u64(..=jitter);
        self.schedule(due, Event::Transit(transit));
    }

    pub fn hand(&mut self, node: usize, arrival: Arrival) {
        if self.stations[node].life == Life::Running {
            self.stations[node].inbox.push_back(arrival);
            self.wake(node);
        }
    }

    pub fn hand_after(&mut self, delay: Nanos, node: usize, arrival: Arrival) {
        self.schedule(self.now + delay, Event::Arrival(node, arrival));
    }

    pub fn wake(&mut self, node: usize) {
        let time = self.now + self.rng.u64(100..=self.setup.reaction);
        self.scheduler.wake(node, time);
    }

    pub fn begin_reopening(&mut self, node: usize, rail: RailId) {
        self.drop_work(node, rail.index());
        let state = &mut self.stations[node].rails[rail.index()];
        assert!(
            !std::mem::replace(&mut state.is_reopening, true),
            "a rail is reopened twice at once"
        );
        self.hand_after(self.setup.reopen_time, node, Arrival::Reopened(rail));
    }

    pub fn let_go_of_dropped(&mut self, node: usize, rail: usize) {
        let dropped = self.stations[node].rails[rail].dropped.drain(..);
        dropped.for_each(|extent| self.memory.let_go(extent));
    }

    /// The rail ends all its work, and forgets what it has not yet reported.
    pub fn drop_work(&mut self, node: usize, index: usize) {
        let station = &mut self.stations[node];
        let rail = &mut station.rails[index];
        rail.opening += 1;
        rail.routes = 0;
        rail.exposed.clear();
        rail.dropped
            .extend(rail.expected.drain(..).map(|expected| expected.to));
        rail.dropped
            .extend(rail.sending.drain(..).map(|held| held.1));
        station.inbox.retain(|arrival| match arrival {
            Arrival::Packet(rail, _)
            | Arrival::Chunk(rail, ..)
            | Arrival::Read(rail, ..)
            | Arrival::PathError(rail, ..)
            | Arrival::Gap(rail)
            | Arrival::RailError(rail) => *rail != index,
            Arrival::SendProbe(_, route, _) => route.rail.index() != index,
            Arrival::Probe(..) | Arrival::Reopened(_) | Arrival::Copy(_) => true,
        });
    }

    pub fn next_event(&self) -> Nanos {
        self.events
            .first_key_value()
            .map_or(NEVER, |(key, _)| key.0)
    }

    pub fn run_event(&mut self) {
        match self.events.pop_first().unwrap().1 {
            Event::Arrival(node, arrival) => self.hand(node, arrival),
            Event::Transit(transit) => self.cross(transit),
        }
    }

    fn schedule(&mut self, time: Nanos, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    fn cross(&mut self, transit: Transit) {
        let (connection, now) = (transit.connection, self.now);
        let Connection { from, to, .. } = connection;
        let wire = self.wire(from.node, to.node, from.rail);
        let (condition, until) = (wire.condition, wire.backoff.1);
        if now < until && wire.backoff.0.contains(&connection) {
            return self.schedule(until, Event::Transit(transit));
        }
        if self.rail(from).opening != from.opening {
            // A socket that is closed may still send what it has copied.
            let lingers = self.stations[from.node].life == Life::Exited || self.chance(0.5);
            if matches!(transit.cargo, Cargo::Held(..)) || !lingers {
                return self.fail_match(&transit);
            }
        }
        let is_scarred = self.scars.contains(&(from, to));
        match condition {
            _ if is_scarred && self.setup.scar == Scar::Errors => {
                let sticks = true;
                self.tell_sender(&transit, Err(RailError { sticks, ..reset() }));
            }
            Condition::Clear if is_scarred && !matches!(transit.cargo, Cargo::Probe(..)) => {}
            // A NIC gives up a probe in the end, and leaves no path waiting for one.
            Condition::Drops | Condition::Lossy(_) if matches!(transit.cargo, Cargo::Probe(..)) => {
                self.tell_sender(&transit, Err(unreachable()))
            }
            Condition::Drops => {}
            Condition::Lossy(share) if self.chance(share) => self.begin_chunk(&transit),
            Condition::Retransmits(share) if self.chance(share) => self.retransmit(transit),
            Condition::DropsAbove(size) if transit.cargo.len() > size => {}
            Condition::Stalls => {
                self.begin_chunk(&transit);
                let wire = self.wire(from.node, to.node, from.rail);
                wire.stalled.push(transit);
            }
            Condition::Misreports if self.chance(0.3) => self.deliver(transit, Err(unreachable())),
            Condition::Breaks | Condition::Misreports => {
                self.begin_chunk(&transit);
                self.fail_match(&transit);
                self.tell_sender(&transit, Err(unreachable()));
            }
            _ => self.deliver(transit, Ok(())),
        }
    }

    fn retransmit(&mut self, mut transit: Transit) {
        self.begin_chunk(&transit);
        let (now, Connection { from, to, .. }) = (self.now, transit.connection);
        let wire = self.wire(from.node, to.node, from.rail);
        let is_followed = transit.timeouts == 0 && wire.free_at + wire.latency > now;
        let until = now
            + match is_followed {
                true => 4 * wire.latency + 100 * MICROS,
                false => RETRANSMISSION_TIMEOUT << transit.timeouts.min(9),
            };
        transit.timeouts += u32::from(!is_followed);
        wire.backoff = (vec![transit.connection], until);
        self.schedule(until, Event::Transit(transit));
    }

    fn deliver(&mut self, transit: Transit, verdict: Result<(), RailError>) {
        let Connection {
            to, accepted_by, ..
        } = transit.connection;
        let (life, rail) = (self.stations[to.node].life, self.rail(to));
        let is_listening = to.opening == 0 || to.opening == rail.opening && !rail.is_closed;
        self.strays += u64::from(life == Life::Exited || self.rail(to).is_reopening);
        let rail = self.rail(to);
        match life {
            Life::Vanished => return,
            Life::Running if is_listening && accepted_by == rail.opening => {}
            Life::Running if accepted_by != rail.opening => {
                return self.tell_sender(&transit, Err(reset()));
            }
            _ => return self.tell_sender(&transit, Err(refused())),
        }
        if matches!(transit.cargo, Cargo::Read(..)) {
            return self.serve_read(&transit, verdict);
        }
        let (found, is_write) = (
            self.find_match(&transit),
            matches!(transit.cargo, Cargo::Held(.., Some(_))),
        );
        if is_write && found.is_none() {
            return self.refuse_key(&transit);
        }
        if let Some(index) = found {
            let expected = self.rail(to).expected.remove(index);
            assert_eq!(expected.is_granted, is_write);
            if let Cargo::Held(.., Some(grant)) = transit.cargo {
                assert_eq!(grant.address, expected.to.address);
                self.rdma.writes += 1;
            }
            let (bytes, to_fill) = (self.chunk_bytes(&transit), expected.to);
            let buffer = Buffer::single(to_fill.address, to_fill.len);
            self.memory.store(&buffer, &bytes);
            self.memory.let_go(expected.to);
            let arrival = Arrival::Chunk(to.rail, expected.chunk, Ok(bytes.len()));
            self.hand(to.node, arrival);
        }
        self.tell_sender(&transit, verdict);
        if let Cargo::Packet(bytes, _) = transit.cargo {
            self.hand(to.node, Arrival::Packet(to.rail, bytes));
        }
    }

    /// The target's process takes no part.
    fn serve_read(&mut self, transit: &Transit, verdict: Result<(), RailError>) {
        let (Connection { from, to, .. }, &Cargo::Read(token, op, source, len)) =
            (transit.connection, &transit.cargo)
        else {
            return;
        };
        let mut exposed = self.rail(to).exposed.iter();
        let Some(&(_, span)) = exposed.find(|exposed| exposed.0 == source.key) else {
            return self.refuse_key(transit);
        };
        assert!(source.address - span.address + len as u64 <= span.len as u64);
        self.rdma.reads += 1;
        let bytes = self.memory.read(&Buffer::single(source.address, len));
        let back = self.wire(to.node, from.node, to.rail);
        if back.condition == Condition::Clear {
            let delay = back.latency + back.jitter;
            let arrival = Arrival::Read(from.rail, token, op, verdict.map(|()| bytes));
            self.hand_after(delay, from.node, arrival);
        }
    }

    /// That breaks the connection, as any error does.
    fn refuse_key(&mut self, transit: &Transit) {
        self.rdma.refused += 1;
        self.tell_sender(transit, Err(unreachable()));
    }

    fn tell_sender(&mut self, transit: &Transit, verdict: Result<(), RailError>) {
        let from = transit.connection.from;
        if self.rail(from).opening != from.opening {
            return;
        }
        let ends = (from, transit.connection.to);
        if verdict == Err(unreachable())
            && self.setup.scar != Scar::None
            && !self.scars.contains(&ends)
        {
            self.scars.push(ends);
            if self.setup.scar == Scar::Gap {
                self.hand(from.node, Arrival::Gap(from.rail));
            }
        }
        match (&transit.cargo, verdict) {
            (&Cargo::Probe(token, route), verdict) => {
                let outcome =
                    verdict.map_or_else(ProbeOutcome::Failed, |()| ProbeOutcome::Answered);
                self.hand(from.node, Arrival::SendProbe(token, route, outcome));
            }
            (&Cargo::Packet(_, token), Err(error)) => {
                self.hand(from.node, Arrival::PathError(from.rail, token, error));
            }
            (&Cargo::Read(token, op, ..), Err(error)) => {
                let arrival = Arrival::Read(from.rail, token, op, Err(error.clone()));
                self.hand(from.node, arrival);
                self.hand(from.node, Arrival::PathError(from.rail, token, error));
            }
            (&Cargo::Held(_, extent, chunk, _), verdict) => {
                self.rail(from).sending.retain(|held| held.0 != chunk);
                self.memory.let_go(extent);
                let outcome = verdict.map(|()| extent.len).map_err(Some);
                self.hand(from.node, Arrival::Chunk(from.rail, chunk, outcome));
            }
            _ => {}
        }
    }

    fn find_match(&mut self, transit: &Transit) -> Option<usize> {
        let (Cargo::Copied(tag, _) | Cargo::Held(tag, ..)) = transit.cargo else {
            return None;
        };
        let to = transit.connection.to;
        let rail = self.rail(to);
        let index = rail.expected.iter().position(|chunk| chunk.tag == tag);
        index.filter(|_| rail.opening == to.opening)
    }

    fn chunk_bytes(&mut self, transit: &Transit) -> Vec<u8> {
        match &transit.cargo {
            Cargo::Held(_, extent, ..) => self.memory.bytes(*extent).to_vec(),
            Cargo::Copied(_, bytes) | Cargo::Packet(bytes, _) => bytes.clone(),
            Cargo::Probe(..) | Cargo::Read(..) => Vec::new(),
        }
    }

    /// Half of the chunks that meet trouble meet it in their middle, with rubbish written.
    fn begin_chunk(&mut self, transit: &Transit) {
        if let Some(index) = self.find_match(transit).filter(|_| self.chance(0.5)) {
            let expected = &mut self.rail(transit.connection.to).expected[index];
            expected.is_matched = true;
            let to = expected.to;
            self.memory.bytes(to).fill(0xbd);
        }
    }

    /// The receiver of a broken chunk is not always told.
    fn fail_match(&mut self, transit: &Transit) {
        let to = transit.connection.to;
        if let Some(index) = self.find_match(transit)
            && self.rail(to).expected[index].is_matched
            && self.chance(0.7)
        {
            self.fail_expected(to.node, to.rail, index);
        }
    }

    pub fn spoil_chunk(&mut self, node: usize, rail: usize) {
        if !self.stations[node].rails[rail].expected.is_empty() {
            self.fail_expected(node, rail, 0);
        }
    }

    fn fail_expected(&mut self, node: usize, rail: usize, index: usize) {
        let expected = self.stations[node].rails[rail].expected.remove(index);
        self.memory.let_go(expected.to);
        self.hand(
            node,
            Arrival::Chunk(rail, expected.chunk, Err(Some(reset()))),
        );
    }
}

impl Cargo {
    fn len(&self) -> usize {
        match self {
            Self::Packet(bytes, _) | Self::Copied(_, bytes) => bytes.len(),
            Self::Probe(..) | Self::Read(..) => 0,
            Self::Held(_, extent, ..) => extent.len,
        }
    }
}
