//! Hands what arrives to its connection, and the messages in it to the matcher.
//!
//! A bad packet is dropped, since anyone may have sent it. A bad frame comes from the peer, and
//! ends all dealings with it.

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::{Cause, Completion, Operation};
use crate::connection::{Finding, Inbound, Lane};
use crate::ids::{ChunkId, PathToken, PeerId, RailId, SessionId};
use crate::io::{Io, ProbeOutcome, RailError, Route};
use crate::limits::HEADER_COST;
use crate::matching::{Matcher, Message};
use crate::notice::Severity;
use crate::shared::Shared;
use crate::wire::Malformed;
use crate::wire::frame::{Envelope, Frame};
use crate::wire::packet::{Kind, LonePacket, Packet};

impl Engine {
    /// True when the packet held frames: more is then likely to come on that rail.
    #[inline(always)]
    pub fn on_packet(&mut self, io: &mut impl Io, rail: RailId, bytes: &[u8]) -> bool {
        self.take_lone(io, rail, bytes).is_some()
            || self
                .take_packet(io, rail, bytes)
                .unwrap_or_else(|malformed| {
                    self.refuse_packet(Some(rail), malformed);
                    false
                })
    }

    /// Takes the first record of a ring. Returns the session that the ring belongs to, if any.
    pub fn on_first_record(&mut self, io: &mut impl Io, record: &[u8]) -> Option<SessionId> {
        let welcomed = Packet::decode(record).and_then(|packet| self.welcome(io, &packet, None));
        let (peer, hello) = welcomed
            .inspect_err(|&malformed| self.refuse_packet(None, malformed))
            .ok()??;
        let (connection, mut env) = self.enter(io, peer);
        let is_used = connection.on_ring_hello(&hello, &mut env);
        let session = connection.session().filter(|_| is_used)?;
        self.on_record(io, session, record);
        Some(session)
    }

    #[inline(always)]
    pub fn on_record(&mut self, io: &mut impl Io, session: SessionId, record: &[u8]) {
        if !self.receive_on_node(io, session, record) {
            self.take_record(io, session, record);
        }
    }

    #[inline(never)]
    fn take_record(&mut self, io: &mut impl Io, session: SessionId, record: &[u8]) {
        let Some((connection, mut env)) = self.enter_session(io, session) else {
            return;
        };
        match connection.on_record(record, &mut env) {
            Ok(Inbound::Frames(lane, frames)) => {
                self.shared.stats.shared_memory.messages_received +=
                    self.carry_out(io, session.peer, lane, frames);
            }
            Ok(other) => self.on_signal(io, session.peer, other),
            Err(malformed) => self.refuse_packet(None, malformed),
        }
    }

    /// The peer of that session has gone without a goodbye.
    pub fn on_ring_abandoned(&mut self, io: &mut impl Io, session: SessionId) {
        if self.enter_session(io, session).is_some() {
            self.fail_peer(io, session.peer, Cause::Refused);
            self.hurry_sweep();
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
        if let Some((connection, mut env)) = self.enter_session(io, chunk.path.session)
            && let Some(link) = connection.net()
        {
            link.on_chunk(chunk, outcome.err().flatten(), &mut env);
        }
    }

    /// A packet that a rail had taken could not be sent.
    pub fn on_path_error(&mut self, io: &mut impl Io, token: PathToken, error: RailError) {
        self.farewells.on_error(token.session, &mut self.shared);
        if !self.has_left
            && let Some((connection, mut env)) = self.enter_session(io, token.session)
            && let Some(link) = connection.net()
        {
            link.on_path_error(token, error, &mut env);
        }
    }

    /// The probe that was sent on that route has arrived, or has failed.
    pub fn on_send_probe(
        &mut self,
        io: &mut impl Io,
        token: PathToken,
        route: Route,
        outcome: ProbeOutcome,
    ) {
        if let Some((connection, env)) = self.enter_session(io, token.session)
            && let Some(link) = connection.net()
        {
            link.on_send_probe(token, route, outcome, env.shared);
        }
    }

    pub fn on_connect_probe(&mut self, io: &mut impl Io, token: PathToken, outcome: ProbeOutcome) {
        let Some((connection, env)) = self.enter_session(io, token.session) else {
            return;
        };
        match connection
            .net()
            .map(|link| link.on_connect_probe(token, outcome, env.shared))
        {
            Some(Finding::Gone) => {
                self.fail_peer(io, token.session.peer, Cause::Refused);
                self.hurry_sweep();
            }
            Some(Finding::Suspect) => self.hurry_sweep(),
            _ => {}
        }
    }

    /// Logs the first few, and then ever fewer. `None` stands for shared memory.
    #[cold]
    pub fn refuse_packet(&mut self, rail: Option<RailId>, malformed: Malformed) {
        self.bad_packets += 1;
        let is_news = matches!(malformed, Malformed::Version(_))
            && !std::mem::replace(&mut self.has_told_of_version, true);
        if is_news || self.bad_packets <= 16 || self.bad_packets.is_power_of_two() {
            let rail = rail.map_or("shm", |rail| &self.shared.network[rail].name);
            let text = format!("{} dropped a packet on {rail}: {malformed}", self.shared.me);
            match is_news {
                true => self.shared.notify(Severity::Alert, text),
                false => tracing::warn!("{text}"),
            }
        }
    }

    /// `None` leaves all as it was.
    #[inline(always)]
    fn take_lone(&mut self, io: &mut impl Io, rail: RailId, bytes: &[u8]) -> Option<()> {
        let packet = LonePacket::decode(bytes).filter(|_| !self.has_left)?;
        let (peer, shared) = (PeerId(packet.header.slot.get()), &mut self.shared);
        let link = self.connections.get_mut(peer)?.open_net()?;
        let path = link.expects(rail, &packet, shared)?;
        receive_at_once(
            &mut self.matcher,
            io,
            (peer, packet.envelope),
            packet.payload,
            shared,
        )?;
        link.count_lone(path, &packet, bytes.len(), shared);
        shared.stats.rails[rail.index()].messages_received += 1;
        Some(())
    }

    #[inline(never)]
    fn take_packet(
        &mut self,
        io: &mut impl Io,
        rail: RailId,
        bytes: &[u8],
    ) -> Result<bool, Malformed> {
        // A send probe has done its work by arriving.
        if bytes.is_empty() {
            return Ok(false);
        }
        let packet = Packet::decode(bytes)?;
        let is_farewell =
            packet.kind == Kind::Bye && self.farewells.hear(rail, packet.header, &mut self.shared);
        if is_farewell || self.has_left {
            return Ok(false);
        }
        let mut peer = PeerId(packet.header.slot.get());
        if packet.has_hello() {
            let Some((sender, hello)) = self.welcome(io, &packet, Some(rail))? else {
                return Ok(false);
            };
            peer = sender;
            let (connection, mut env) = self.enter(io, peer);
            connection.on_rail_hello(hello, &mut env);
        }
        let (connections, mut env) = self.split(io);
        let connection = connections.get_mut(peer).ok_or(Malformed::STRANGE)?;
        match connection.on_packet(rail, &packet, bytes.len(), &mut env)? {
            Inbound::Frames(lane, frames) => {
                self.shared.stats.rails[rail.index()].messages_received +=
                    self.carry_out_packet(io, peer, lane, frames);
                while let Some(parked) = self.connections[peer]
                    .net()
                    .and_then(|link| link.unpark(lane, &mut self.shared))
                {
                    self.carry_out(io, peer, lane, &parked);
                    self.shared.pool.give(parked);
                }
            }
            Inbound::Goodbye => self.answer_goodbye(io, peer, rail, packet.header),
            other => self.on_signal(io, peer, other),
        }
        Ok(matches!(packet.kind, Kind::Data | Kind::Control))
    }

    fn on_signal(&mut self, io: &mut impl Io, peer: PeerId, signal: Inbound) {
        let (connection, mut env) = self.enter(io, peer);
        match signal {
            Inbound::Goodbye => self.fail_peer(io, peer, Cause::Closed),
            Inbound::Release(header) => connection.on_release(header, &mut env),
            Inbound::Released => connection.on_released(&mut env),
            Inbound::Nothing | Inbound::Frames(..) => {}
        }
    }

    /// As [`Self::carry_out`]. Most messages are eager, and fit the oldest receive.
    #[inline(always)]
    fn carry_out_packet(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        lane: Lane,
        mut frames: &[u8],
    ) -> u64 {
        let mut messages = 0;
        if let Some(link) = self.connections[peer]
            .open_net()
            .filter(|_| lane == Lane::Data)
        {
            let mut rest = frames;
            while let Some((envelope, payload)) = Frame::decode_eager(&mut rest) {
                let (cost, shared) = (HEADER_COST + payload.len() as u64, &mut self.shared);
                if !link.has_credit(cost)
                    || receive_at_once(&mut self.matcher, io, (peer, envelope), payload, shared)
                        .is_none()
                {
                    break;
                }
                link.pass_credit(cost, &mut self.shared);
                (frames, messages) = (rest, messages + 1);
            }
        }
        match frames.is_empty() {
            true => messages,
            false => messages + self.carry_out(io, peer, lane, frames),
        }
    }

    /// Acts on frames whose turn has come. Returns the number of messages among them.
    #[inline(never)]
    fn carry_out(&mut self, io: &mut impl Io, peer: PeerId, lane: Lane, mut frames: &[u8]) -> u64 {
        let mut messages = 0;
        while let Some(&first) = frames.first() {
            let (connection, mut env) = self.enter(io, peer);
            let outcome = match Frame::decode(&mut frames) {
                Ok((frame, payload)) if Frame::is_control(first) == (lane == Lane::Control) => {
                    match connection.on_frame(frame, payload, &mut env) {
                        Ok(None) if frame.is_segment() => {
                            messages += u64::from(frame.envelope().is_some());
                            let outcome = self.on_segment(io, peer, frame, payload);
                            outcome.map(|()| (None, payload))
                        }
                        outcome => outcome.map(|message| (message, payload)),
                    }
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

/// Completes the oldest receive with an eager message. `None` if that does not take it.
#[inline(always)]
fn receive_at_once(
    matcher: &mut Matcher,
    io: &mut impl Io,
    (peer, envelope): (PeerId, Envelope),
    payload: &[u8],
    shared: &mut Shared,
) -> Option<()> {
    let message = Message {
        peer,
        envelope,
        len: payload.len(),
        rts: None,
    };
    let (to, context) = matcher.take_oldest(&message)?;
    io.store(&Buffer::single(to.address, to.len), payload);
    let completion = Completion {
        address: to.address,
        ..message.completion(context, Operation::Receive)
    };
    if !shared.completions.is_empty() || !io.complete(&completion) {
        shared.completions.push_back(completion);
    }
    shared.stats.receives += 1;
    Some(())
}
