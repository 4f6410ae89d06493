//! Engines joined by perfect wires that cost next to nothing and, once warm, allocate nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use plait_engine::*;
use rustc_hash::FxHashMap;

pub const MEMORY: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Rails(u8),
    Ring,
    /// Large messages go through the ring too.
    RingWithoutPull,
}

pub enum Item {
    Packet(RailId, Vec<u8>),
    Record(Vec<u8>),
    Chunk(ChunkId, usize),
}

pub struct Delivery {
    pub from: usize,
    pub to: usize,
    pub item: Item,
}

/// All nodes share one memory, and an address is an offset in it.
pub struct Shared {
    pub now: Nanos,
    pub memory: Vec<u8>,
    queue: VecDeque<Delivery>,
    spare: Vec<Vec<u8>>,
    expected: Vec<(u64, Extent, ChunkId)>,
}

pub struct Plug {
    node: usize,
    link: Link,
    shared: Rc<RefCell<Shared>>,
}

fn range(extent: &Extent) -> Range<usize> {
    extent.address as usize..extent.address as usize + extent.len
}

impl Plug {
    fn post(&mut self, to: usize, item: Item) {
        let from = self.node;
        let queue = &mut self.shared.borrow_mut().queue;
        queue.push_back(Delivery { from, to, item });
    }

    fn join(&mut self, head: &[u8], body: &[u8]) -> Vec<u8> {
        let spare = self.shared.borrow_mut().spare.pop();
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(limits::MAX_PACKET));
        bytes.clear();
        bytes.extend_from_slice(head);
        bytes.extend_from_slice(body);
        bytes
    }
}

impl Clock for Plug {
    fn now(&mut self) -> Nanos {
        self.shared.borrow().now
    }
}

impl Sinks for Plug {
    fn complete(&mut self, _: &Completion) -> bool {
        false
    }
}

impl Directory for Plug {
    fn holds(&self, _: u64) -> bool {
        false
    }

    fn known_ranks(&self) -> Vec<u32> {
        Vec::new()
    }
}

impl plait_engine::Devices for Plug {}

impl Memory for Plug {
    fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) {
        for extent in from.extents() {
            to.extend_from_slice(&self.shared.borrow().memory[range(extent)]);
        }
    }

    fn store(&mut self, to: &Buffer, mut from: &[u8]) {
        for mut extent in to.extents().iter().copied() {
            let part = extent.take(from.len());
            let bytes = from.split_off(..part.len).unwrap();
            self.shared.borrow_mut().memory[range(&part)].copy_from_slice(bytes);
        }
    }

    fn region(&mut self, target: Target, len: usize, _: Access) -> Option<Buffer> {
        Buffer::single(0, MEMORY).slice(target.address as usize, len)
    }

    fn update(&mut self, element: &Buffer, change: &mut dyn FnMut(&mut [u8])) {
        change(&mut self.shared.borrow_mut().memory[range(&element.extents()[0])]);
    }
}

impl Rails for Plug {
    fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal> {
        let handle = u16::from_be_bytes([to.bytes()[2], to.bytes()[3]]).into();
        Ok(Route { rail, handle })
    }

    fn send_probe(&mut self, _: Route, _: PathToken) -> Result<(), RailRefusal> {
        Err(RailRefusal::Busy)
    }

    fn reset_route(&mut self, _: Route) -> bool {
        false
    }

    fn send_packet(
        &mut self,
        route: Route,
        _: PathToken,
        head: &[u8],
        body: &[u8],
        buffer: &Buffer,
    ) -> Result<(), RailRefusal> {
        let mut bytes = self.join(head, body);
        self.load(buffer, &mut bytes);
        self.post(route.handle as usize, Item::Packet(route.rail, bytes));
        Ok(())
    }

    fn send_chunk(
        &mut self,
        route: Route,
        tag: u64,
        ChunkMemory { extent: from, .. }: ChunkMemory,
        _: Option<Target>,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let mut shared = self.shared.borrow_mut();
        let index = shared.expected.iter().position(|chunk| chunk.0 == tag);
        let (_, to, expected) = shared.expected.swap_remove(index.unwrap());
        shared.memory.copy_within(range(&from), to.address as usize);
        drop(shared);
        self.post(self.node, Item::Chunk(chunk, from.len));
        self.post(route.handle as usize, Item::Chunk(expected, from.len));
        Ok(())
    }

    fn expect_chunk(
        &mut self,
        _: RailId,
        tag: u64,
        ChunkMemory { extent: to, .. }: ChunkMemory,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        self.shared.borrow_mut().expected.push((tag, to, chunk));
        Ok(())
    }

    fn cancel_chunk(&mut self, _: RailId, _: ChunkId) {
        unreachable!("perfect wires lose no chunk");
    }

    fn release_route(&mut self, _: Route) {}
}

impl Rings for Plug {
    fn open_ring(&mut self, _: SessionId, _: &Address) -> RingOpening {
        RingOpening::Open
    }

    fn write_ring(
        &mut self,
        session: SessionId,
        head: &[u8],
        bytes: &[u8],
        buffer: &Buffer,
    ) -> bool {
        let mut record = self.join(head, bytes);
        self.load(buffer, &mut record);
        self.post(session.peer.index(), Item::Record(record));
        true
    }

    fn await_ring_room(&mut self, _: SessionId, _: usize, _: usize) -> bool {
        true
    }

    fn pull(
        &mut self,
        _: SessionId,
        Lent { address, .. }: Lent,
        to: Extent,
        _: Option<(Lent, usize)>,
    ) -> Pull {
        if self.link == Link::RingWithoutPull {
            return Pull::Unavailable;
        }
        let from = range(&Extent { address, ..to });
        let memory = &mut self.shared.borrow_mut().memory;
        memory.copy_within(from, to.address as usize);
        Pull::Copied
    }

    fn close_ring(&mut self, _: SessionId) {}
}

pub struct Node {
    pub engine: Engine,
    pub io: Plug,
}

impl Node {
    pub fn send(&mut self, send: &Send) -> Result<(), Refusal> {
        self.engine.send(&mut self.io, send)
    }

    pub fn receive(&mut self, receive: &Receive) -> Result<(), Refusal> {
        self.engine.receive(&mut self.io, receive)
    }
}

/// Node `n` is `PeerId(n)` to every engine that knows it.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub shared: Rc<RefCell<Shared>>,
    /// By reader and writer: the ring's session, once its first record has been read.
    pub ring_owners: FxHashMap<(usize, usize), SessionId>,
}

fn config(node: usize, link: Link) -> Config {
    let rails = if let Link::Rails(count) = link {
        count
    } else {
        0
    };
    let [high, low] = (node as u16).to_be_bytes();
    let contact = |rail| RailAddress::from_socket(1, ([10, rail, high, low], 1000).into());
    let rail = |index| LocalRail {
        name: format!("tcp:r{index}"),
        address: contact(index),
        prefix_len: 16,
        near: true,
        class: RailClass::Nic,
        packet_limit: usize::MAX,
        port: Default::default(),
        speed: None,
        has_rdma: false,
    };
    Config {
        address: Address {
            incarnation: (node as u64 + 1) << 32,
            network_stack: 0,
            shares_memory: rails == 0,
            has_rank: true,
            number: node as u32,
            host: "node".into(),
            contacts: (0..rails).map(contact).collect(),
        },
        rank_on_node: 0,
        rails: (0..rails).map(rail).collect(),
        policy: (plait_policies::POLICIES[0].build)(),
        is_ordered: true,
        eager_limit: limits::MAX_EAGER,
        timeout: Some(180 * SECONDS),
        stall_warn: None,
        on_failure: OnFailure::Error,
    }
}

pub fn context(token: u64) -> Context {
    Context {
        token,
        quiet: false,
    }
}

/// A tagged send that completes once it is copied.
pub fn send(to: u32, tag: u64, buffer: &Buffer) -> Send<'_> {
    Send {
        peer: PeerId(to),
        buffer,
        envelope: Envelope {
            tagged: true,
            tag,
            data: None,
        },
        context: Some(context(0)),
        level: Level::Copied,
        is_injected: false,
        has_more: false,
    }
}

/// A tagged receive from any source.
pub fn receive(tag: u64, buffer: &Buffer) -> Receive<'_> {
    Receive {
        tagged: true,
        pattern: MatchPattern {
            tag,
            ..MatchPattern::default()
        },
        buffer,
        context: context(0),
    }
}

impl Cluster {
    /// All nodes are connected with node 0.
    pub fn new(nodes: usize, link: Link) -> Self {
        let mut cluster = Self::unconnected(nodes, nodes, link);
        let nothing = Buffer::default();
        for node in 1..nodes {
            cluster.nodes[0].receive(&receive(0, &nothing)).unwrap();
            while cluster.nodes[node].send(&send(0, 0, &nothing)).is_err() {
                cluster.settle(MICROS);
            }
            assert_eq!(cluster.settle(MICROS), 2);
        }
        cluster
    }

    /// Node 0 knows all, and the others the first `known`.
    pub fn unconnected(nodes: usize, known: usize, link: Link) -> Self {
        let shared = Rc::new(RefCell::new(Shared {
            now: SECONDS,
            memory: vec![0; MEMORY],
            queue: VecDeque::new(),
            spare: Vec::new(),
            expected: Vec::new(),
        }));
        let engine = |node| {
            let shared = shared.clone();
            let mut engine = Engine::new(config(node, link), SECONDS);
            let known = if node == 0 { nodes } else { known };
            (0..known).for_each(|other| _ = engine.insert_peer(&config(other, link).address));
            Node {
                engine,
                io: Plug { node, link, shared },
            }
        };
        Self {
            nodes: (0..nodes).map(engine).collect(),
            ring_owners: FxHashMap::default(),
            shared,
        }
    }

    /// After this the wires themselves allocate nothing.
    pub fn stock_up(&mut self) {
        let mut shared = self.shared.borrow_mut();
        shared.queue.reserve(1024);
        shared
            .spare
            .resize_with(1024, || Vec::with_capacity(limits::MAX_PACKET));
    }

    /// Moves the clock, runs until nothing is under way, and counts the completions.
    pub fn settle(&mut self, span: Nanos) -> usize {
        self.shared.borrow_mut().now += span;
        self.run(Some);
        let mut count = 0;
        for Node { engine, .. } in &mut self.nodes {
            while let Some(completion) = engine.next_completion() {
                assert!(completion.fault.is_none());
                count += 1;
            }
        }
        count
    }

    /// Runs until nothing is under way. `gate` may keep a delivery back.
    pub fn run(&mut self, mut gate: impl FnMut(Delivery) -> Option<Delivery>) {
        self.nodes
            .iter_mut()
            .for_each(|node| _ = node.engine.tick(&mut node.io));
        loop {
            while let Some(delivery) = self.next_delivery() {
                gate(delivery)
                    .into_iter()
                    .for_each(|passed| self.deliver(passed));
            }
            for Node { engine, io } in &mut self.nodes {
                engine.end_batch();
                engine.progress(io);
                while engine.next_action().is_some() {}
            }
            if self.shared.borrow().queue.is_empty() {
                return;
            }
        }
    }

    pub fn deliver(&mut self, Delivery { from, to, item }: Delivery) {
        let Node { engine, io } = &mut self.nodes[to];
        match &item {
            Item::Packet(rail, bytes) => _ = engine.on_packet(io, *rail, bytes),
            Item::Record(bytes) => match self.ring_owners.get(&(to, from)) {
                Some(&session) => engine.on_record(io, session, bytes),
                None => self.ring_owners.extend(
                    engine
                        .on_first_record(io, bytes)
                        .map(|session| ((to, from), session)),
                ),
            },
            Item::Chunk(chunk, len) => engine.on_chunk(io, *chunk, Ok(*len)),
        }
        if let Item::Packet(_, bytes) | Item::Record(bytes) = item {
            self.shared.borrow_mut().spare.push(bytes);
        }
    }

    /// Sends `count` messages from node 1 to node 0, and waits until all have completed.
    pub fn exchange(&mut self, count: usize, len: usize, is_expected: bool) {
        let [from, to] = [0, MEMORY as u64 / 2].map(|address| Buffer::single(address, len));
        let mut completed = 0;
        for is_receiving in [is_expected, !is_expected] {
            for tag in 0..count as u64 {
                match is_receiving {
                    true => self.nodes[0].receive(&receive(tag, &to)).unwrap(),
                    false => self.nodes[1].send(&send(0, tag, &from)).unwrap(),
                }
            }
            if !(is_receiving && is_expected) {
                completed += self.settle(MICROS);
            }
        }
        while completed < 2 * count {
            completed += self.settle(100 * MICROS);
        }
    }

    /// Node 1 adds to a word of node 0.
    pub fn fetch_add(&mut self) {
        let word = Buffer::single(0, 8);
        let work = OneSided::Atomic {
            atomic: atomic::Atomic {
                op: atomic::Op::Sum,
                datatype: atomic::Datatype::U64,
                count: 1,
                fetches: true,
            },
            operands: word,
            compare: word,
            results: word,
        };
        let target = Target {
            key: 0,
            address: 64,
        };
        let Node { engine, io } = &mut self.nodes[1];
        engine
            .one_sided(io, PeerId(0), &work, target, None, context(0))
            .unwrap();
        assert_eq!(self.settle(MICROS), 2);
    }

    fn next_delivery(&mut self) -> Option<Delivery> {
        self.shared.borrow_mut().queue.pop_front()
    }
}
