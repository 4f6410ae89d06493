//! Puts packets on rails: replays first, then new frames, each where the policy says.

use plait_policies::{Flow, Load};

use super::Engine;
use super::header::Stub;
use super::send::LONG_RUN;
use crate::host::{Host, RailRefusal, Route};
use crate::ids::{PathToken, PeerId, Seq};
use crate::lane::{Cut, Lane};
use crate::limits::{MAX_BODY, MAX_EAGER};
use crate::path::Direction;
use crate::peer::FEW_PACKETS;
use crate::wire::packet::{Header, Kind};

/// Less than this in the control lane is grants and short replies, which must not queue.
const BULK_CONTROL: usize = 4096;

pub struct Place {
    pub path: usize,
    pub len: usize,
    pub has_room: bool,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
    Frames(Lane, Seq),
}

/// Why a packet did not leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unsent {
    Busy,
    PathFailed,
}

impl<H: Host> Engine<H> {
    /// True when a rail was busy, and the peer must be flushed again.
    pub(super) fn flush_network(&mut self, id: PeerId) -> bool {
        let mut was_busy = false;
        for index in 0..self.peers[id].paths.len() {
            let path = &self.peers[id].paths[index];
            if path.pong_owed.is_some() || !path.out.grants.is_empty() {
                was_busy |= self.send_pong(id, index) | self.send_granted(id, index);
            }
        }
        if !self.peers[id].is_connected() {
            return was_busy;
        }
        was_busy |= self.grant_wanted(id);
        for lane in Lane::BOTH {
            was_busy |= self.replay(id, lane) || self.send_new(id, lane);
        }
        let peer = &self.peers[id];
        if let Some(index) = (peer.acks.due <= self.now)
            .then(|| peer.paths.quickest(self.now))
            .flatten()
        {
            was_busy |= self
                .emit(id, index, Stub::bare(Kind::Ack, 0), Body::Bytes(&[]))
                .is_err();
        }
        was_busy
    }

    fn replay(&mut self, id: PeerId, lane: Lane) -> bool {
        let mut from = 0;
        while let Some((index, flight)) = self.peers[id].outbox(lane).next_lost(from) {
            let (_, tag) = self.peers[id].outbox(lane).outline(flight.seq);
            let Some(place) = self.place_frames(id, lane, tag, flight.len, flight.len) else {
                break;
            };
            match self.emit_frames(id, place.path, lane, flight.seq, flight.len) {
                Ok(stamp) => self.peers[id]
                    .outbox_mut(lane)
                    .relaunch(index, place.path, stamp),
                Err(_) => return true,
            }
            from = index + 1;
        }
        false
    }

    fn send_new(&mut self, id: PeerId, lane: Lane) -> bool {
        loop {
            let (peer, outbox) = (&self.peers[id], self.peers[id].outbox(lane));
            if outbox.unsent() == 0 || !outbox.window_is_open() {
                return false;
            }
            let (seq, credit) = (outbox.sent(), peer.spending.available());
            let (least, tag) = outbox.outline(seq);
            // More of a long burst is coming. Sharing out only this much would cut it small.
            let is_stream = peer.burst.sends >= LONG_RUN && outbox.unsent() >= MAX_EAGER / 2;
            let coming = if is_stream {
                MAX_BODY * peer.paths.order().len()
            } else {
                0
            };
            let has_few = outbox.packets_in_flight() < FEW_PACKETS && !peer.paths.has_choice();
            let Some(place) = self
                .place_frames(id, lane, tag, least, outbox.unsent().max(coming))
                .filter(|place| place.has_room || has_few)
            else {
                return false;
            };
            let one_tag = (lane == Lane::Data && self.policy.reads_tag()).then_some(tag);
            let cut = self.peers[id]
                .outbox(lane)
                .cut(place.len.min(MAX_BODY), credit, one_tag);
            if cut.len == 0 {
                return false;
            }
            if !self.launch(id, place.path, lane, cut) {
                return true;
            }
            if lane == Lane::Data {
                self.note_placement(id, place.path, cut.len);
            }
        }
    }

    /// Sends the lane's next frames. False when they could not leave.
    #[inline]
    pub(super) fn launch(&mut self, id: PeerId, index: usize, lane: Lane, cut: Cut) -> bool {
        let seq = self.peers[id].outbox(lane).sent();
        let Ok(stamp) = self.emit_frames(id, index, lane, seq, cut.len) else {
            return false;
        };
        let peer = &mut self.peers[id];
        peer.outbox_mut(lane).launch(cut.len, index, stamp);
        peer.spending.spend(cut.cost);
        self.stats.rails[peer.paths[index].local.index()].messages_sent += cut.messages;
        true
    }

    fn place_frames(
        &mut self,
        id: PeerId,
        lane: Lane,
        tag: u64,
        least: usize,
        ready: usize,
    ) -> Option<Place> {
        if lane == Lane::Control && ready < BULK_CONTROL {
            return self.peers[id].paths.quickest(self.now).map(|path| Place {
                path,
                len: MAX_BODY,
                has_room: true,
            });
        }
        let mut load = Load::default();
        (load.least, load.ready) = (least, ready);
        self.place(id, Direction::Out, tag, &load)
    }

    /// Asks the policy. `None` when no path is up.
    pub(super) fn place(
        &mut self,
        id: PeerId,
        direction: Direction,
        tag: u64,
        load: &Load,
    ) -> Option<Place> {
        let peer = &self.peers[id];
        peer.paths.describe(
            direction,
            |rail| self.rails[rail.index()].entry.near,
            self.now,
            &mut self.view,
        );
        self.view.iter().find(|rail| rail.usable)?;
        let mut flow = Flow::default();
        (flow.source, flow.source_on_node, flow.destination) = match direction {
            Direction::Out => (self.me.number, self.rank_on_node, peer.address.number),
            Direction::In => (
                peer.address.number,
                peer.greeting?.rank_on_node,
                self.me.number,
            ),
        };
        (flow.tag, flow.turn) = (
            if self.policy.reads_tag() { tag } else { 0 },
            peer.turns[direction as usize],
        );
        let (placement, count) = (self.policy.place(&flow, load, &self.view), self.view.len());
        let first = placement.rail.min(count);
        let chosen = (first..count)
            .chain(0..first)
            .find(|&index| self.view[index].usable)?;
        Some(Place {
            path: peer.paths.order()[chosen],
            len: placement.len,
            has_room: self.view[chosen].has_room,
        })
    }

    /// Returns the packet's stamp.
    fn emit_frames(
        &mut self,
        id: PeerId,
        index: usize,
        lane: Lane,
        seq: Seq,
        body_len: usize,
    ) -> Result<u32, Unsent> {
        let kind = if lane == Lane::Data {
            Kind::Data
        } else {
            Kind::Control
        };
        self.emit(
            id,
            index,
            Stub {
                kind,
                flags: 0,
                seq: seq.0,
                body_len,
            },
            Body::Frames(lane, seq),
        )?;
        self.stats.data_packets += 1;
        self.note_demand(id, body_len);
        let peer = &mut self.peers[id];
        peer.liveness.carry(lane, self.now);
        peer.turns[Direction::Out as usize] +=
            u64::from(lane == Lane::Data || body_len >= BULK_CONTROL);
        Ok(peer.paths[index].out.stamp)
    }

    pub(super) fn route(&mut self, id: PeerId, index: usize) -> Result<Route, RailRefusal> {
        let paths = &mut self.peers[id].paths;
        let route = match paths[index].route {
            Some(route) => route,
            None => self.host.route(
                paths[index].local,
                &paths.remote_rails[paths[index].remote.index()].current,
            )?,
        };
        paths[index].route = Some(route);
        Ok(route)
    }

    pub(super) fn emit(
        &mut self,
        id: PeerId,
        index: usize,
        stub: Stub,
        body: Body,
    ) -> Result<(), Unsent> {
        let outcome = self
            .route(id, index)
            .and_then(|route| self.emit_on(route, id, index, stub, body));
        let path = &mut self.peers[id].paths[index];
        let is_stamped = matches!(stub.kind, Kind::Data | Kind::Control | Kind::Ping);
        match outcome {
            Ok(()) if is_stamped => path.sent(size_of::<Header>() + stub.body_len, self.now),
            Ok(()) => {}
            Err(RailRefusal::Busy) => _ = path.out.waiting_since.get_or_insert(self.now),
            Err(RailRefusal::Failed(error)) => {
                self.fail_path(id, index, Some(error));
                return Err(Unsent::PathFailed);
            }
        }
        if path.out.waiting_since.is_some() {
            self.wake_by(id, self.now + self.peers[id].rtt.earliest_timeout());
        }
        outcome.map_err(|_| Unsent::Busy)?;
        self.head_has_left(id);
        Ok(())
    }

    pub(super) fn emit_on(
        &mut self,
        route: Route,
        id: PeerId,
        index: usize,
        stub: Stub,
        body: Body,
    ) -> Result<(), RailRefusal> {
        let is_stamped = matches!(stub.kind, Kind::Data | Kind::Control | Kind::Ping);
        let step = if is_stamped {
            size_of::<Header>() + stub.body_len
        } else {
            0
        };
        self.write_head(
            id,
            stub,
            route.rail.0,
            self.peers[id].paths[index]
                .out
                .stamp
                .wrapping_add(step as u32),
        );
        let body = match body {
            Body::Bytes(bytes) => bytes,
            Body::Frames(lane, seq) => &self.peers[id].outbox(lane).frames_at(seq)[..stub.body_len],
        };
        self.host.send_packet(
            route,
            PathToken {
                peer: id,
                path: index,
            },
            &self.head,
            body,
        )?;
        self.stats.rails[route.rail.index()].bytes_sent += (self.head.len() + body.len()) as u64;
        Ok(())
    }
}
