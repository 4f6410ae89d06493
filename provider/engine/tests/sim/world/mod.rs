//! Nodes, each an engine with an application, and the loop that runs them.
//!
//! All chance comes from one seed, and nothing reads a real clock, so every run can be repeated.

mod devices;
mod host;
mod ledger;
mod log;
mod memory;
mod network;
mod scheduler;
mod task;
mod transport;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::hash::Hasher;
use std::rc::Rc;

use plait_engine::*;

pub use self::devices::{Device, DeviceState};
use self::host::{SimIo, address_of};
use self::ledger::Ledger;
use self::network::{Arrival, Network, Port, Station, Wire};
pub use self::network::{Condition, Life, RdmaCounts};
pub use self::task::{Place, Task, Ticket, WINDOW_LEN};

/// How soon an application repeats a refused call, if nothing else wakes it.
const RETRY_CALL: Nanos = 20 * MILLIS;
/// An engine that asks to run again at once, this often in a row, spins.
const MAX_IDLE_TURNS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancels {
    Never,
    Unmatched,
}

/// What a failed send leaves of its connection, whatever becomes of the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scar {
    None,
    /// Every later send fails, as on a queue pair in error.
    Errors,
    /// Every later send succeeds and is never handed up, as behind a gap in efa's order.
    Gap,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub nodes: usize,
    /// That many nodes in a row share a machine, and so rings.
    pub per_machine: usize,
    pub rails: usize,
    /// Nodes with odd numbers have that many rails less.
    pub missing_rails: usize,
    /// The last rail of the full count stands by.
    pub has_standby: bool,
    pub has_one_subnet: bool,
    pub policy: &'static str,
    pub is_ordered: bool,
    pub eager_limit: usize,
    pub timeout: Option<Nanos>,
    pub stall_warn: Option<Nanos>,
    pub on_failure: OnFailure,
    /// All nodes share that many, if given.
    pub cores: Option<usize>,
    /// The longest that the application keeps its core after a turn.
    pub slice: Nanos,
    /// What it takes to send or take in a packet or a chunk, and to reopen a rail.
    pub call_time: Nanos,
    pub reopen_time: Nanos,
    /// The longest that a node takes to notice an arrival.
    pub reaction: Nanos,
    /// The share of calls that a rail answers with "busy".
    pub busy: f32,
    /// The share of chunks that complete at the sender before they leave.
    pub copied_chunks: f32,
    pub cancels: Cancels,
    /// The share of chunks whose buffer a rail cannot register.
    pub unregistered: f32,
    pub class: RailClass,
    pub packet_limit: usize,
    /// The rails' nominal bytes per nanosecond.
    pub speed: Option<f64>,
    /// Every so many nodes have RDMA, if any.
    pub rdma_every: Option<usize>,
    pub scar: Scar,
    /// Whether a rail can reset one connection.
    pub resets: bool,
    pub ring_size: usize,
    pub pulls: bool,
    /// A node that finds no neighbour's ring, though they find its own.
    pub blind_node: Option<usize>,
    /// Buffers have up to that many extents.
    pub extents: usize,
    pub device: Option<Device>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            seed: 0,
            nodes: 2,
            per_machine: 1,
            rails: 2,
            missing_rails: 0,
            has_standby: false,
            has_one_subnet: false,
            policy: "adaptive",
            is_ordered: true,
            eager_limit: 16 << 10,
            timeout: Some(180 * SECONDS),
            stall_warn: None,
            on_failure: OnFailure::Error,
            cores: None,
            slice: 0,
            call_time: 0,
            reopen_time: 0,
            reaction: 2 * MICROS,
            busy: 0.0,
            copied_chunks: 0.0,
            cancels: Cancels::Unmatched,
            unregistered: 0.0,
            class: RailClass::Socket,
            packet_limit: limits::MAX_PACKET,
            speed: None,
            rdma_every: None,
            scar: Scar::None,
            resets: false,
            ring_size: 256 << 10,
            pulls: true,
            blind_node: None,
            extents: 1,
            device: None,
        }
    }
}

impl Setup {
    pub fn rails_of(&self, node: usize) -> usize {
        self.rails - node % 2 * self.missing_rails
    }

    fn address(&self, node: usize) -> Address {
        let machine = node / self.per_machine;
        let port = |rail| Port {
            node,
            rail,
            opening: 0,
        };
        Address {
            incarnation: fastrand::Rng::with_seed(self.seed << 16 | node as u64).u64(..1 << 48),
            network_stack: machine as u32,
            shares_memory: true,
            has_rank: true,
            number: node as u32,
            host: format!("node-{machine}"),
            contacts: (0..self.rails_of(node))
                .map(|rail| address_of(self, port(rail)))
                .collect(),
        }
    }

    fn config(&self, node: usize) -> Config {
        let address = self.address(node);
        let rail = |(index, address): (usize, &RailAddress)| LocalRail {
            name: format!("tcp:r{index}"),
            address: address.clone(),
            prefix_len: 8,
            near: true,
            class: self.class,
            packet_limit: self.packet_limit,
            port: plait_engine::Port {
                is_standby: self.has_standby && index + 1 == self.rails,
                ..Default::default()
            },
            speed: self.speed,
            has_rdma: self
                .rdma_every
                .is_some_and(|step| node.is_multiple_of(step)),
        };
        Config {
            rails: address.contacts.iter().enumerate().map(rail).collect(),
            address,
            rank_on_node: (node % self.per_machine) as u32,
            policy: (plait_policies::find(self.policy).unwrap().build)(),
            is_ordered: self.is_ordered,
            eager_limit: self.eager_limit,
            timeout: self.timeout,
            stall_warn: self.stall_warn,
            on_failure: self.on_failure,
        }
    }
}

struct Node {
    worker: ProgressLoop<SimIo>,
    /// By node. An address is inserted on first use.
    peers: BTreeMap<usize, PeerId>,
    /// Calls to make. One that is refused holds up the rest.
    calls: VecDeque<Ticket>,
    is_closing: bool,
    idle_turns: u32,
}

pub struct World {
    network: Rc<RefCell<Network>>,
    nodes: Vec<Node>,
    ledger: Ledger,
    start: Nanos,
    /// How often any engine has run.
    pub turns: u64,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        log::start();
        let network = Rc::new(RefCell::new(Network::new(setup.clone())));
        let node = |node| Node {
            worker: ProgressLoop::new(
                Engine::new(setup.config(node), network.borrow().now),
                SimIo {
                    node,
                    network: network.clone(),
                    neighbours: Vec::new(),
                    ring_owners: BTreeMap::new(),
                    inserted_again: Vec::new(),
                    completed: VecDeque::new(),
                    last_record: None,
                },
            ),
            peers: BTreeMap::new(),
            calls: VecDeque::new(),
            is_closing: false,
            idle_turns: 0,
        };
        let start = network.borrow().now;
        Self {
            nodes: (0..setup.nodes).map(node).collect(),
            ledger: Ledger::default(),
            network,
            start,
            turns: 0,
        }
    }

    fn network(&self) -> RefMut<'_, Network> {
        self.network.borrow_mut()
    }

    /// Since the world began.
    pub fn time(&self) -> Nanos {
        self.network().now - self.start
    }

    pub fn wire(&mut self, from: usize, to: usize, rail: usize) -> RefMut<'_, Wire> {
        RefMut::map(self.network(), |network| network.wire(from, to, rail))
    }

    /// `wire` is from, to and rail. Connections that were stalled sleep on for `backoff`.
    pub fn set_wire(&mut self, wire: [usize; 3], condition: Condition, backoff: Nanos) {
        self.network().set(wire, condition, backoff);
    }

    /// Between all nodes, both ways.
    pub fn set_rail(&mut self, rail: usize, condition: Condition) {
        for from in 0..self.nodes.len() {
            for to in 0..self.nodes.len() {
                self.set_wire([from, to, rail], condition, 0);
            }
        }
    }

    /// The rail reports that it is broken as a whole, and then fails to reopen that often.
    pub fn break_rail(&mut self, node: usize, rail: usize, failing_reopens: u32) {
        let mut network = self.network();
        network.stations[node].rails[rail].failing_reopens = failing_reopens;
        network.hand(node, Arrival::RailError(rail));
    }

    /// The rail moves, and cannot listen at its first address again.
    pub fn lose_home(&mut self, node: usize, rail: usize) {
        self.break_rail(node, rail, 0);
        self.network().stations[node].rails[rail].has_lost_home = true;
    }

    /// The process does not run at all for that long.
    pub fn pause(&mut self, node: usize, span: Nanos) {
        let until = self.network().now.saturating_add(span);
        self.network().scheduler.pause(node, until);
    }

    pub fn set_congested(&mut self, node: usize, is_congested: bool) {
        self.nodes[node].worker.engine.set_congested(is_congested);
        self.network().wake(node);
    }

    pub fn end(&mut self, node: usize, life: Life) {
        self.ledger.excuse(node);
        let mut network = self.network();
        network.trace(node, || format!("{life:?}"));
        network.stations[node].life = life;
        network.scheduler.pause(node, NEVER);
        for rail in 0..network.stations[node].rails.len() {
            network.drop_work(node, rail);
            network.let_go_of_dropped(node, rail);
        }
    }

    /// The application closes its endpoint, whatever is open, and exits.
    pub fn close(&mut self, node: usize) {
        self.ledger.close_endpoint(node);
        self.network().trace(node, || "closes".into());
        self.network().wake(node);
        let node = &mut self.nodes[node];
        node.calls.clear();
        node.is_closing = true;
        node.worker.begin_close();
    }

    /// The application removes an address. It inserts it again when it next uses it.
    pub fn remove(&mut self, node: usize, other: usize) {
        let incarnation = self.network().setup.address(other).incarnation;
        self.network().trace(node, || format!("removes {other}"));
        self.nodes[node].peers.remove(&other);
        self.nodes[node].worker.engine.remove_peer(incarnation);
        self.network().wake(node);
    }

    /// As [`Self::remove`], but the application inserts it again at once. The engine is not told.
    pub fn remove_and_insert(&mut self, node: usize, other: usize) {
        self.remove(node, other);
        let incarnation = self.network().setup.address(other).incarnation;
        self.nodes[node]
            .worker
            .transport
            .inserted_again
            .push(incarnation);
    }

    /// The peers that the node keeps anything for, its sessions, and its routes and rings.
    pub fn holdings(&self, node: usize) -> [usize; 3] {
        let worker = &self.nodes[node].worker;
        let (peers, sessions) = worker.engine.count_peers();
        let routes: usize = self.network().stations[node]
            .rails
            .iter()
            .map(|rail| rail.routes)
            .sum();
        let rings = worker.transport.neighbours.len()
            + worker.transport.ring_owners.values().flatten().count();
        [peers, sessions, routes + rings]
    }

    pub fn is_running(&self, node: usize) -> bool {
        self.network().stations[node].life == Life::Running
    }

    /// Of all kinds, that all nodes have sent.
    pub fn packets(&self) -> u64 {
        self.network().packets
    }

    /// What has reached an endpoint that was closing or closed.
    pub fn strays(&self) -> u64 {
        self.network().strays
    }

    /// Equal for two runs that sent the same bytes at the same times.
    pub fn digest(&self) -> u64 {
        self.network().digest.finish()
    }

    pub fn stats(&self, node: usize) -> Stats {
        self.nodes[node].worker.engine.stats()
    }

    pub fn notices(&self, node: usize, severity: Severity) -> Vec<String> {
        let network = self.network();
        let notices = network.stations[node].notices.iter();
        let notices = notices.filter(|(_, notice)| notice.severity == severity);
        notices.map(|(_, notice)| notice.text.clone()).collect()
    }

    /// What the node has logged at that level.
    pub fn warnings(&self, node: usize) -> Vec<String> {
        self.network().stations[node].warnings.clone()
    }

    /// The packets sent since the last call, each with the node and rail that it was for.
    pub fn tap(&mut self) -> Vec<(usize, usize, Vec<u8>)> {
        self.network().tap.replace(Vec::new()).unwrap_or_default()
    }

    /// Hands a node bytes that no engine of this world has just sent.
    pub fn slip_in(&mut self, node: usize, rail: usize, bytes: Vec<u8>) {
        self.network().hand(node, Arrival::Packet(rail, bytes));
    }

    pub fn slip_into_ring(&mut self, node: usize, writer: usize, record: Vec<u8>) {
        let mut network = self.network();
        let rings = &network.stations[node].rings;
        let latest = rings
            .iter()
            .rfind(|ring| ring.1.writer == writer)
            .map(|ring| *ring.0);
        let number = latest.unwrap_or_else(|| network.open_ring(node, writer));
        network.ring(node, number).records.push_back(record);
        network.wake(node);
    }

    pub fn run_for(&mut self, span: Nanos) {
        self.run_until(span, |_| false);
    }

    /// False when `limit` has passed first.
    pub fn run_until(&mut self, limit: Nanos, is_over: impl Fn(&Self) -> bool) -> bool {
        let end = self.network().now + limit;
        while !is_over(self) {
            let mut network = self.network();
            let (turn, node) = network.scheduler.next();
            let event = network.next_event();
            network.now = network.now.max(event.min(turn).min(end));
            if event.min(turn) > end {
                return false;
            } else if event <= turn {
                network.run_event();
            } else {
                drop(network);
                self.take_turn(node);
            }
        }
        true
    }

    /// Runs until every operation has completed, and checks all that is promised of them.
    #[track_caller]
    pub fn finish(&mut self, limit: Nanos) {
        let is_over = |world: &Self| {
            let is_closing = |node: usize| world.nodes[node].is_closing && world.is_running(node);
            world.ledger.is_settled() && !(0..world.nodes.len()).any(is_closing)
        };
        let is_over = self.run_until(limit, is_over);
        assert!(is_over, "a hang: {}", self.ledger.describe_open());
        self.ledger.audit(&mut self.network.borrow_mut());
    }

    /// Runs until no engine has a timer left but its sweep's, and nothing is on its way.
    #[track_caller]
    pub fn fall_asleep(&mut self, limit: Nanos) {
        let is_at_rest = |world: &Self| {
            let network = world.network();
            let is_at_rest = |(node, station): (&Node, &Station)| {
                station.life != Life::Running
                    || node.worker.engine.is_at_rest() && !station.has_news()
            };
            world.nodes.iter().zip(&network.stations).all(is_at_rest)
        };
        self.run_until(limit, |world| {
            world.network().next_event() == NEVER && is_at_rest(world)
        });
        // After enough losses in a row, TCP's next try of a forgotten packet lies beyond any limit.
        assert!(is_at_rest(self), "a timer runs for ever");
        assert_eq!(self.network().memory.holds(), 0, "a rail holds a chunk");
    }

    /// The node takes back all that its NICs expose, without waiting for its peers to hear of it.
    pub fn conceal(&mut self, node: usize) {
        let keys = 0..self.network().stations[node].regions.len() as u64;
        for key in keys {
            let worker = &mut self.nodes[node].worker;
            worker.call(|engine, io| engine.conceal(io, key));
        }
        let network = &mut *self.network();
        let rails = network.stations[node].rails.iter_mut();
        rails.for_each(|rail| rail.exposed.clear());
        network.wake(node);
    }

    pub fn keep_device_busy(&mut self, node: usize, span: Nanos) {
        let until = self.network.borrow().now + span;
        self.device(node).busy_until = [until; 2];
    }

    pub fn device(&mut self, node: usize) -> RefMut<'_, DeviceState> {
        RefMut::map(self.network.borrow_mut(), |it| {
            &mut it.stations[node].device
        })
    }

    /// The writes and the reads that NICs have carried out, and those refused for their key.
    pub fn rdma_counts(&self) -> RdmaCounts {
        self.network().rdma
    }

    /// The rail ends a chunk that it expects with an error, though nothing has come for it.
    pub fn spoil_chunk(&mut self, node: usize, rail: usize) {
        self.network().spoil_chunk(node, rail);
    }

    fn take_turn(&mut self, index: usize) {
        self.turns += 1;
        self.network().scheduler.begin_turn(index);
        self.run_node(index);
        self.take_log(index);
        let network = &mut *self.network();
        let slice = network.rng.u64(..=network.setup.slice);
        let end = network.spend(index, slice);
        network.scheduler.end_turn(index, end);
    }

    fn run_node(&mut self, index: usize) {
        let now = self.network().spend(index, 0);
        let worker = &mut self.nodes[index].worker;
        worker.end_batch();
        let had_news = worker.progress(Pace::Polling);
        self.take_completions(index);
        self.make_calls(index);

        let node = &mut self.nodes[index];
        if node.is_closing && node.worker.has_closed() {
            return self.end(index, Life::Exited);
        }
        let mut wake_at = node.worker.engine.next_wake();
        // A quick poll has left them.
        if self.network.borrow().stations[index].has_news() {
            wake_at = now;
        }
        let is_idle = wake_at <= now && !had_news;
        node.idle_turns = if is_idle { node.idle_turns + 1 } else { 0 };
        assert!(node.idle_turns < MAX_IDLE_TURNS, "node {index} spins");
        if node.worker.engine.holds_batch() {
            wake_at = wake_at.min(now + 50 * MICROS);
        }
        if node.is_closing || !node.calls.is_empty() {
            wake_at = wake_at.min(now + RETRY_CALL);
        }
        self.network()
            .scheduler
            .wake(index, wake_at.max(now + MICROS));
    }

    fn take_log(&mut self, index: usize) {
        let network = &mut *self.network.borrow_mut();
        for (level, text) in log::take() {
            network.trace(index, || text.clone());
            if level == tracing::Level::WARN {
                network.stations[index].warnings.push(text);
            }
        }
    }

    fn take_completions(&mut self, index: usize) {
        self.take_log(index);
        let ProgressLoop {
            engine, transport, ..
        } = &mut self.nodes[index].worker;
        while let Some(completion) = transport
            .completed
            .pop_front()
            .or_else(|| engine.next_completion())
        {
            let peer = completion.peer.map(|peer| engine.address_of(peer).unwrap());
            let peer = peer.map(|address| address.number as usize);
            let network = &mut *self.network.borrow_mut();
            network.trace(index, || format!("{completion:?}"));
            self.ledger.complete(network, index, peer, completion);
        }
    }

    /// The address goes through its 64 bytes, as it does between real processes.
    fn peer(&mut self, index: usize, other: usize) -> PeerId {
        let node = &mut self.nodes[index];
        *node.peers.entry(other).or_insert_with(|| {
            let bytes = self.network.borrow().setup.address(other).encode();
            node.worker
                .engine
                .insert_peer(&Address::decode(&bytes).unwrap())
        })
    }
}
