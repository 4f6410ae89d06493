//! One connection with all that it sees, on a rail that only collects its packets.

use crate::buffer::{Buffer, Extent};
use crate::completion::{Completion, Context, Refusal};
use crate::connection::{Connection, Inbound, Verdict, Welcome};
use crate::ids::{ChunkId, Epoch, Nanos, PathToken, PeerId, RailId, SECONDS, SessionId};
use crate::io::{
    Access, ChunkMemory, Clock, Directory, Memory, Pull, RailRefusal, Rails, RingOpening, Rings,
    Route, Sinks,
};
use crate::matching::Interest;
use crate::rail::{LocalRail, RailClass};
use crate::request::{Level, Send};
use crate::shared::{Config, Env, OnFailure, Shared};
use crate::transfer::Transfers;
use crate::wire::address::{Address, RailAddress};
use crate::wire::frame::{Envelope, Frame, Target};
use crate::wire::hello::Hello;
use crate::wire::packet::Packet;

pub const TIMEOUT: Nanos = 10 * SECONDS;
const PEER: PeerId = PeerId(0);

#[derive(Default)]
pub struct Collector {
    now: Nanos,
    packets: Vec<Vec<u8>>,
    pub routes: usize,
}

pub struct End {
    pub connection: Connection,
    pub shared: Shared,
    pub io: Collector,
    transfers: Transfers,
    /// Of the messages that were handed up.
    pub tags: Vec<u64>,
}

fn address(node: u8) -> Address {
    Address {
        incarnation: u64::from(node) + 1,
        network_stack: node.into(),
        number: node.into(),
        contacts: vec![RailAddress::from_socket(0, ([10, 0, 0, node], 1000).into())],
        ..Address::default()
    }
}

impl End {
    pub fn new(node: u8, peer: u8) -> Self {
        let rail = LocalRail {
            name: "r0".into(),
            address: address(node).contacts[0].clone(),
            prefix_len: 24,
            near: true,
            class: RailClass::Nic,
            packet_limit: usize::MAX,
            port: Default::default(),
            speed: None,
            has_rdma: false,
        };
        let config = Config {
            address: address(node),
            rank_on_node: 0,
            rails: vec![rail],
            policy: (plait_policies::POLICIES[0].build)(),
            is_ordered: true,
            eager_limit: 0,
            timeout: Some(TIMEOUT),
            stall_warn: None,
            on_failure: OnFailure::Error,
        };
        Self {
            connection: Connection::new(PEER, address(peer), Epoch::NONE),
            shared: Shared::new(config, SECONDS),
            io: Collector::default(),
            transfers: Transfers::new(0),
            tags: Vec::new(),
        }
    }

    pub fn with<R>(&mut self, act: impl FnOnce(&mut Connection, &mut Env<Collector>) -> R) -> R {
        self.io.now = self.shared.now;
        let mut env = Env {
            io: &mut self.io,
            shared: &mut self.shared,
            transfers: &mut self.transfers,
            interest: &Interest::default(),
        };
        act(&mut self.connection, &mut env)
    }

    /// An empty message.
    pub fn send(&mut self, tag: u64) -> Result<(), Refusal> {
        let send = Send {
            peer: PEER,
            buffer: &Buffer::default(),
            envelope: Envelope {
                tagged: true,
                tag,
                data: None,
            },
            context: Some(Context::default()),
            level: Level::Copied,
            is_injected: false,
            has_more: false,
        };
        self.with(|connection, env| connection.send(&send, env))
    }

    /// Runs the timers that are due, and flushes. Returns the packets sent since the last call.
    pub fn run(&mut self) -> Vec<Vec<u8>> {
        self.with(|connection, env| {
            for expiry in
                Vec::from_iter(std::iter::from_fn(|| env.shared.timers.pop(env.shared.now)))
            {
                if connection.expire(&expiry)
                    && let Some(Verdict::Lost(cause)) = connection.on_timer(expiry.timer, 0, env)
                {
                    connection.fail(cause, env);
                }
            }
            connection.flush(env).unwrap();
        });
        std::mem::take(&mut self.io.packets)
    }

    pub fn take(&mut self, bytes: &[u8]) {
        let (packet, mut tags) = (Packet::decode(bytes).unwrap(), Vec::new());
        self.with(|connection, env| {
            if let Ok(hello) = Hello::decode(packet.body) {
                match connection.welcome(&hello) {
                    Welcome::Accept => connection.on_rail_hello(hello, env),
                    _ => return,
                }
            }
            match connection.on_packet(RailId(0), &packet, bytes.len(), env) {
                Ok(Inbound::Frames(lane, frames)) => {
                    let mut next = Some(frames.to_vec());
                    while let Some(mut frames) = next.as_deref() {
                        while let Ok((frame, payload)) = Frame::decode(&mut frames) {
                            tags.extend(
                                connection
                                    .on_frame(frame, payload, env)
                                    .unwrap()
                                    .map(|message| message.envelope.tag),
                            );
                        }
                        next = connection.net().unwrap().unpark(lane, env.shared);
                    }
                }
                Ok(Inbound::Release(header)) => connection.on_release(header, env),
                Ok(Inbound::Released) => connection.on_released(env),
                _ => {}
            }
        });
        self.tags.extend(tags);
    }
}

impl Clock for Collector {
    fn now(&mut self) -> Nanos {
        self.now
    }
}

impl Sinks for Collector {
    fn complete(&mut self, _: &Completion) -> bool {
        false
    }
}

impl Directory for Collector {
    fn holds(&self, _: u64) -> bool {
        false
    }

    fn known_ranks(&self) -> Vec<u32> {
        Vec::new()
    }
}

impl crate::Devices for Collector {}

impl Memory for Collector {
    fn load(&mut self, from: &Buffer, _: &mut Vec<u8>) {
        assert!(from.is_empty());
    }
    fn store(&mut self, _: &Buffer, _: &[u8]) {}
    fn region(&mut self, _: Target, _: usize, _: Access) -> Option<Buffer> {
        None
    }
    fn update(&mut self, _: &Buffer, _: &mut dyn FnMut(&mut [u8])) {}
}

impl Rails for Collector {
    fn route(&mut self, rail: RailId, _: &RailAddress) -> Result<Route, RailRefusal> {
        self.routes += 1;
        Ok(Route { rail, handle: 0 })
    }
    fn release_route(&mut self, _: Route) {
        self.routes -= 1;
    }
    fn send_probe(&mut self, _: Route, _: PathToken) -> Result<(), RailRefusal> {
        Err(RailRefusal::Busy)
    }
    fn reset_route(&mut self, _: Route) -> bool {
        false
    }
    fn send_packet(
        &mut self,
        _: Route,
        _: PathToken,
        head: &[u8],
        body: &[u8],
        buffer: &Buffer,
    ) -> Result<(), RailRefusal> {
        let mut packet = [head, body].concat();
        self.load(buffer, &mut packet);
        self.packets.push(packet);
        Ok(())
    }
    fn send_chunk(
        &mut self,
        _: Route,
        _: u64,
        _: ChunkMemory,
        _: Option<Target>,
        _: ChunkId,
    ) -> Result<(), RailRefusal> {
        Err(RailRefusal::Unregistered)
    }
    fn expect_chunk(
        &mut self,
        _: RailId,
        _: u64,
        _: ChunkMemory,
        _: ChunkId,
    ) -> Result<(), RailRefusal> {
        Err(RailRefusal::Unregistered)
    }
    fn cancel_chunk(&mut self, _: RailId, _: ChunkId) {}
}

impl Rings for Collector {
    fn open_ring(&mut self, _: SessionId, _: &Address) -> RingOpening {
        RingOpening::Absent
    }
    fn write_ring(&mut self, _: SessionId, _: &[u8], _: &[u8], _: &Buffer) -> bool {
        false
    }
    fn await_ring_room(&mut self, _: SessionId, _: usize, _: usize) -> bool {
        false
    }
    fn pull(
        &mut self,
        _: SessionId,
        _: crate::Lent,
        _: Extent,
        _: Option<(crate::Lent, usize)>,
    ) -> Pull {
        Pull::Unavailable
    }
    fn close_ring(&mut self, _: SessionId) {}
}
