//! Packets that arrive on rails, and the frames in them.
//!
//! A bad packet is dropped, since anyone may have sent it. A bad frame comes from the peer, and
//! ends all dealings with it.

use super::Engine;
use super::receive::Message;
use super::rendezvous::Violation;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, PeerId, RailId, Seq};
use crate::lane::{Arrival, Lane};
use crate::limits::MAX_CONTROL_BACKLOG;
use crate::notice::Severity;
use crate::path::Progress;
use crate::peer::Link;
use crate::wire::Malformed;
use crate::wire::frame::{Frame, decode_extents};
use crate::wire::hello::{Hello, RailEntry};
use crate::wire::packet::{Kind, Packet, Report, flag, session};

/// So an acknowledgement waits for at most 100 ms, and one pause of a peer counts for little.
const LONGEST_LAG: Nanos = 50 * MILLIS;

pub const STRANGE: Malformed = Malformed::Invalid("the marks of another endpoint's session");

impl<H: Host> Engine<H> {
    /// True when the packet held frames: more is then likely to come on that rail.
    pub fn on_packet(&mut self, rail: RailId, bytes: &[u8]) -> bool {
        self.take_packet(rail, bytes).unwrap_or_else(|malformed| {
            self.refuse_packet(Some(rail), malformed);
            false
        })
    }

    /// Logs the first few, and then ever fewer. `None` stands for shared memory.
    #[cold]
    pub fn refuse_packet(&mut self, rail: Option<RailId>, malformed: Malformed) {
        self.bad_packets += 1;
        if self.bad_packets <= 16 || self.bad_packets.is_power_of_two() {
            let severity = if matches!(malformed, Malformed::Version(_)) && self.bad_packets == 1 {
                Severity::Alert
            } else {
                Severity::Warning
            };
            let rail = rail.map_or("shm", |rail| &self.rails[rail.index()].name);
            self.notify(
                severity,
                format!("{} dropped a packet on {rail}: {malformed}", self.me),
            );
        }
    }

    fn take_packet(&mut self, rail: RailId, bytes: &[u8]) -> Result<bool, Malformed> {
        let packet = Packet::decode(bytes)?;
        let (header, now) = (packet.header, self.now);
        let has_hello = matches!(packet.kind, Kind::Ping | Kind::Pong) && !packet.body.is_empty();
        let id = match has_hello {
            true => self.on_network_hello(Hello::decode(packet.body)?, header.session.get())?,
            false => PeerId(header.slot.get()),
        };
        let peer = self.peers.get_mut(id.index());
        let peer = peer
            .filter(|peer| {
                header.session.get() == session(peer.address.incarnation, self.me.incarnation)
            })
            .ok_or(STRANGE)?;
        if !peer.is_connected() || peer.link != Link::Network {
            return Ok(false);
        }
        let index = peer
            .paths
            .find_or_add(rail, RailId(header.rail), now)
            .ok_or(Malformed::Invalid("an unknown rail"))?;
        peer.paths[index].packet_arrived(header.stamp.get(), bytes.len(), now);
        self.stats.rails[rail.index()].bytes_received += bytes.len() as u64;
        self.rails[rail.index()].heard(id, now);
        self.take_header(id, packet.kind, header);
        let reports = packet.reports.iter();
        if reports.fold(false, |any, report| {
            any | self.take_report(id, report, index)
        }) {
            self.peers[id].liveness.reached(now);
        }
        match packet.kind {
            Kind::Data => self.on_frames(id, index, Lane::Data, &packet),
            Kind::Control => self.on_frames(id, index, Lane::Control, &packet),
            Kind::Ack => {}
            Kind::Ping => self.on_ping(id, index, header, has_hello),
            Kind::Pong => self.on_pong(id, index, header.seq.get().min(now)),
            Kind::Bye => self.on_bye(id),
        }
        Ok(matches!(packet.kind, Kind::Data | Kind::Control))
    }

    /// `carrier` is the path that has brought the report. True when something new got through.
    #[inline]
    fn take_report(&mut self, id: PeerId, report: &Report, carrier: usize) -> bool {
        let peer = &mut self.peers[id];
        let local = RailId(report.your_rail);
        let Some(index) = peer.paths.find(local, RailId(report.my_rail)) else {
            return false;
        };
        let Some(progress) = peer.paths[index].take_report(report, self.now) else {
            return false;
        };
        if let Progress::Packets {
            waited,
            answer_time,
        } = progress
            && !peer.may_be_held_up_by_fault(index, carrier)
        {
            peer.rtt.sample(answer_time);
            self.rtt.sample(answer_time);
            let held = Nanos::from(report.held_ns.get());
            self.lag
                .sample(answer_time.saturating_sub(held).min(LONGEST_LAG));
            self.rails[local.index()]
                .delay
                .sample(waited.saturating_sub(held));
        }
        true
    }

    fn on_frames(&mut self, id: PeerId, index: usize, lane: Lane, packet: &Packet) {
        let (seq, body, now) = (Seq(packet.header.seq.get()), packet.body, self.now);
        let peer = &mut self.peers[id];
        peer.paths.last_used = Some(index);
        peer.liveness.carry(lane, now);
        let is_urgent = packet.header.flags & flag::ACK_NOW != 0;
        let lag = match peer.paths.has_choice() {
            true => 0,
            false => (2 * self.lag.settled_mean()).min(peer.rtt.earliest_timeout() / 2),
        };
        peer.acks.owe(body.len(), is_urgent, lag, now);
        let (rail, ack_due) = (peer.paths[index].local, peer.acks.due);
        let messages = match peer.inboxes[lane as usize].classify(seq, body.len()) {
            _ if body.is_empty() => 0,
            Arrival::Next => {
                peer.inboxes[lane as usize].advance(body.len());
                let messages = self.carry_out(id, lane, body);
                self.unpark(id, lane);
                messages
            }
            Arrival::Early => self.park(id, lane, seq, body),
            Arrival::Repeat | Arrival::OutOfWindow => 0,
        };
        self.stats.rails[rail.index()].messages_received += messages;
        if ack_due <= now {
            self.mark_ready(id)
        } else {
            self.wake_by(id, ack_due)
        }
    }

    /// Returns the number of messages in the packet.
    fn park(&mut self, id: PeerId, lane: Lane, seq: Seq, body: &[u8]) -> u64 {
        let must_wait = self.is_ordered || lane == Lane::Control;
        let kept = if must_wait {
            self.pool.copy(body)
        } else {
            Vec::new()
        };
        let inbox = &mut self.peers[id].inboxes[lane as usize];
        inbox.park(seq, body.len(), kept, self.now);
        if !must_wait {
            return self.carry_out(id, lane, body);
        }
        let mut rest = body;
        let frames = std::iter::from_fn(|| Frame::decode(&mut rest).ok());
        let messages = frames
            .filter(|(frame, _)| frame.envelope().is_some())
            .count() as u64;
        self.stats.reordered += messages;
        self.stats.deepest_reorder_bytes = self
            .stats
            .deepest_reorder_bytes
            .max(inbox.parked_bytes() as u64);
        messages
    }

    fn unpark(&mut self, id: PeerId, lane: Lane) {
        while let Some(parked) = self.peers[id].inboxes[lane as usize].unpark() {
            if !parked.body.is_empty() {
                self.stats.longest_reorder_wait =
                    self.stats.longest_reorder_wait.max(self.now - parked.since);
            }
            self.carry_out(id, lane, &parked.body);
            self.pool.give(parked.body);
        }
    }

    /// Acts on frames whose turn has come. Returns the number of messages among them.
    #[inline]
    pub(super) fn carry_out(&mut self, id: PeerId, lane: Lane, mut frames: &[u8]) -> u64 {
        let mut messages = 0;
        while let Some(&first) = frames.first().filter(|_| self.peers[id].failure.is_none()) {
            let outcome = match Frame::decode(&mut frames) {
                Ok((frame, payload)) if Frame::is_control(first) == (lane == Lane::Control) => {
                    messages += u64::from(frame.envelope().is_some());
                    self.on_frame(id, frame, payload)
                }
                _ => Err("a malformed frame"),
            };
            if let Err(violation) = outcome {
                self.fail_for_violation(id, violation);
            }
        }
        messages
    }

    #[inline(always)]
    fn on_frame(&mut self, peer: PeerId, frame: Frame, payload: &[u8]) -> Result<(), Violation> {
        if !self.peers[peer].granting.receive(frame.cost(payload.len())) {
            return Err("more messages than it had credit for");
        }
        match frame {
            Frame::Eager(envelope) => {
                self.on_message(
                    &Message {
                        peer,
                        envelope,
                        len: payload.len(),
                        source: None,
                    },
                    payload,
                );
                Ok(())
            }
            _ => self.on_other_frame(peer, frame, payload),
        }
    }

    fn on_other_frame(
        &mut self,
        peer: PeerId,
        frame: Frame,
        payload: &[u8],
    ) -> Result<(), Violation> {
        if self.peers[peer].outbox(Lane::Control).kept() > MAX_CONTROL_BACKLOG {
            return Err("requests whose replies it does not take");
        }
        let extents = || decode_extents(payload).map_err(|_| "a bad list of extents");
        match (frame, self.peers[peer].link) {
            (Frame::Request { envelope, op }, _) => self.on_message(
                &Message {
                    peer,
                    envelope,
                    len: extents()?.len(),
                    source: Some(op),
                },
                payload,
            ),
            (Frame::Write { op, target, data }, _) => {
                self.on_write(peer, op, target, data, payload)
            }
            (Frame::WriteRequest { op, target, data }, _) => {
                self.on_write_request(peer, op, target, data, payload)?
            }
            (Frame::Read { op, target, len }, _) => self.on_read(peer, op, target, len as usize)?,
            (
                Frame::Atomic {
                    op,
                    target,
                    data,
                    atomic,
                },
                _,
            ) => self.on_atomic(peer, op, target, data, atomic, payload)?,
            (Frame::Done { op, denied }, _) => self.on_done(peer, op, denied, payload)?,
            (Frame::Offer { op, source }, _) => self.on_offer(peer, op, source, &extents()?)?,
            (Frame::Fetch { op, offset, len }, Link::Local) => {
                self.on_fetch(peer, op, offset as usize, len as usize)?
            }
            (Frame::Piece, Link::Local) => self.on_piece(peer, payload)?,
            (Frame::Grant(grant), Link::Network) => self.on_grant(peer, grant)?,
            (Frame::Lost { tag }, Link::Network) => self.on_lost(peer, tag),
            (Frame::Moved { rail }, Link::Network) => self.learn_rail(
                peer,
                RailId(rail),
                RailEntry::decode(payload).map_err(|_| "a bad rail")?,
            ),
            _ => return Err("a frame that its link does not carry"),
        }
        Ok(())
    }
}
