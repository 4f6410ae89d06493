//! Hands what arrives to its connection, and the messages in it to the matcher.
//!
//! A bad packet is dropped, since anyone may have sent it. A bad frame comes from the peer, and
//! ends all dealings with it.

use super::Engine;
use crate::completion::Cause;
use crate::connection::{Inbound, Lane};
use crate::ids::{ChunkId, PathToken, PeerId, RailId};
use crate::io::{Io, ProbeOutcome, RailError};
use crate::notice::Severity;
use crate::wire::Malformed;
use crate::wire::frame::Frame;
use crate::wire::hello::Hello;
use crate::wire::packet::{Kind, Packet, session};

const STRANGE: Malformed = Malformed::Invalid("the marks of another endpoint's session");

impl Engine {
    /// True when the packet held frames: more is then likely to come on that rail.
    pub fn on_packet(&mut self, io: &mut impl Io, rail: RailId, bytes: &[u8]) -> bool {
        self.take_packet(io, rail, bytes)
            .unwrap_or_else(|malformed| {
                self.refuse_packet(Some(rail), malformed);
                false
            })
    }

    /// Takes the first record of a ring, and returns whose ring it is.
    pub fn on_first_record(&mut self, io: &mut impl Io, record: &[u8]) -> Option<PeerId> {
        let identified = Packet::decode(record).and_then(|packet| self.identify(&packet));
        let (peer, hello) = identified
            .inspect_err(|&malformed| self.refuse_packet(None, malformed))
            .ok()?;
        let (connection, mut env) = self.enter(io, peer);
        connection.on_ring_hello(&hello, &mut env).then(|| {
            self.on_record(io, peer, record);
            peer
        })
    }

    #[inline]
    pub fn on_record(&mut self, io: &mut impl Io, peer: PeerId, record: &[u8]) {
        let (connection, mut env) = self.enter(io, peer);
        match connection.on_record(record, &mut env) {
            Ok(Inbound::Frames(lane, frames)) => {
                self.shared.stats.shared_memory.messages_received +=
                    self.carry_out(io, peer, lane, frames);
            }
            Ok(Inbound::Goodbye) => self.fail_peer(io, peer, Cause::Closed),
            Ok(Inbound::Nothing) => {}
            Err(malformed) => self.refuse_packet(None, malformed),
        }
    }

    /// A rail has let go of a chunk, after moving that many bytes or with an error.
    pub fn on_chunk(
        &mut self,
        io: &mut impl Io,
        id: ChunkId,
        outcome: Result<usize, Option<RailError>>,
    ) {
        let moved = outcome.as_ref().ok().copied();
        let Some(chunk) = self
            .transfers
            .take_back(id, moved, &mut self.shared.completions)
        else {
            return;
        };
        let (connection, mut env) = self.enter(io, chunk.path.peer);
        if let Some(link) = connection.net() {
            link.on_chunk(chunk, outcome.err().flatten(), &mut env);
        }
    }

    /// A packet that a rail had taken could not be sent.
    pub fn on_path_error(&mut self, io: &mut impl Io, token: PathToken, error: RailError) {
        let (connection, mut env) = self.enter(io, token.peer);
        if let Some(link) = connection.net() {
            link.on_path_error(token, error, &mut env);
        }
    }

    pub fn on_connect_probe(&mut self, token: PathToken, outcome: ProbeOutcome) {
        if let Some(link) = self.connections[token.peer].net() {
            link.on_connect_probe(token, outcome, &mut self.shared);
        }
    }

    /// Logs the first few, and then ever fewer. `None` stands for shared memory.
    #[cold]
    pub fn refuse_packet(&mut self, rail: Option<RailId>, malformed: Malformed) {
        self.bad_packets += 1;
        if self.bad_packets <= 16 || self.bad_packets.is_power_of_two() {
            let rail = rail.map_or("shm", |rail| &self.shared.network[rail].name);
            let text = format!("{} dropped a packet on {rail}: {malformed}", self.shared.me);
            match malformed {
                Malformed::Version(_) if self.bad_packets == 1 => {
                    self.shared.notify(Severity::Alert, text)
                }
                _ => tracing::warn!("{text}"),
            }
        }
    }

    fn take_packet(
        &mut self,
        io: &mut impl Io,
        rail: RailId,
        bytes: &[u8],
    ) -> Result<bool, Malformed> {
        let packet = Packet::decode(bytes)?;
        let mut peer = PeerId(packet.header.slot.get());
        if packet.has_hello() {
            let hello;
            (peer, hello) = self.identify(&packet)?;
            let (connection, mut env) = self.enter(io, peer);
            connection.on_rail_hello(hello, &mut env);
        }
        let source = self
            .connections
            .get(peer)
            .ok_or(STRANGE)?
            .address()
            .incarnation;
        if packet.header.session.get() != session(source, self.shared.me.incarnation) {
            return Err(STRANGE);
        }
        let (connection, mut env) = self.enter(io, peer);
        match connection.on_packet(rail, &packet, bytes.len(), &mut env)? {
            Inbound::Frames(lane, frames) => {
                self.shared.stats.rails[rail.index()].messages_received +=
                    self.carry_out(io, peer, lane, frames);
                while let Some(parked) = self.connections[peer]
                    .net()
                    .and_then(|link| link.unpark(lane, &mut self.shared))
                {
                    self.carry_out(io, peer, lane, &parked);
                    self.shared.pool.give(parked);
                }
            }
            Inbound::Goodbye => self.fail_peer(io, peer, Cause::Closed),
            Inbound::Nothing => {}
        }
        Ok(matches!(packet.kind, Kind::Data | Kind::Control))
    }

    /// The hello in a packet, and the peer that it comes from.
    fn identify(&mut self, packet: &Packet) -> Result<(PeerId, Hello), Malformed> {
        let hello = Hello::decode(packet.body)?;
        if packet.header.session.get()
            != session(hello.address.incarnation, self.shared.me.incarnation)
        {
            return Err(STRANGE);
        }
        let peer = self.connections.admit(&hello.address);
        Ok((
            peer.ok_or(Malformed::Invalid("a sender for which there is no room"))?,
            hello,
        ))
    }

    /// Acts on frames whose turn has come. Returns the number of messages among them.
    #[inline]
    fn carry_out(&mut self, io: &mut impl Io, peer: PeerId, lane: Lane, mut frames: &[u8]) -> u64 {
        let mut messages = 0;
        while let Some(&first) = frames.first() {
            let (connection, mut env) = self.enter(io, peer);
            let outcome = match Frame::decode(&mut frames) {
                Ok((frame, payload)) if Frame::is_control(first) == (lane == Lane::Control) => {
                    connection
                        .on_frame(frame, payload, &mut env)
                        .map(|message| (message, payload))
                }
                _ => Err("a malformed frame"),
            };
            match outcome {
                Ok((Some(message), payload)) => {
                    messages += 1;
                    self.on_message(io, &message, payload);
                }
                Ok((None, _)) => {}
                Err(violation) => {
                    self.fail_for_violation(io, peer, violation);
                    break;
                }
            }
        }
        messages
    }
}
