//! Puts one packet on one path, behind a header that tells the peer all that it is owed.

use std::mem::offset_of;

use zerocopy::IntoBytes;

use super::NetLink;
use crate::buffer::Buffer;
use crate::connection::acks::Acks;
use crate::connection::lane::{Cut, Lane};
use crate::connection::session::{Carrier, Stub};
use crate::ids::Seq;
use crate::io::{Io, RailRefusal, Rails, Route};
use crate::shared::{Env, Shared};
use crate::tuning::BULK_CONTROL;
use crate::wire::frame::Frame;
use crate::wire::packet::{Flags, Header, Kind};

use super::path::Direction;

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
    Frames(Lane, Seq),
    /// A frame's head and its payload, which the lane does not have yet.
    Unqueued(&'a [u8], &'a [u8], &'a Buffer),
}

/// Why a packet did not leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unsent {
    Busy,
    PathFailed,
}

/// What a packet adds to its path's stamp. Only those count that want a report.
fn stamp_step(stub: Stub) -> usize {
    match stub.kind {
        Kind::Data | Kind::Control | Kind::Ping => size_of::<Header>() + stub.body_len,
        Kind::Ack | Kind::Pong | Kind::Bye | Kind::Release | Kind::Released => 0,
    }
}

fn kind_of(lane: Lane) -> Kind {
    match lane {
        Lane::Data => Kind::Data,
        Lane::Control => Kind::Control,
    }
}

impl NetLink {
    /// Sends the lane's next frames.
    #[inline]
    pub(super) fn launch(
        &mut self,
        index: usize,
        lane: Lane,
        cut: Cut,
        env: &mut Env<impl Io>,
    ) -> Result<(), Unsent> {
        self.emit_frames(index, lane, self.session.outbox(lane).sent(), cut.len, env)?;
        self.note_launched(index, lane, cut, env.shared);
        Ok(())
    }

    /// Sends a frame straight from its buffer, and only then reads the clock and keeps a copy for
    /// replay. The lane has nothing unsent, and there is credit. False leaves the frame to the caller.
    #[inline(always)]
    pub(super) fn launch_unqueued(
        &mut self,
        index: usize,
        (lane, frame): (Lane, Frame),
        (bytes, buffer): (&[u8], &Buffer),
        env: &mut Env<impl Io>,
    ) -> bool {
        let Some(route) = self.paths[index].route else {
            return false;
        };
        let payload_len = bytes.len() + buffer.len();
        let head = frame.encode(payload_len);
        let stub = Stub {
            seq: self.session.outbox(lane).sent().0,
            body_len: head.len() + payload_len,
            ..Stub::bare(kind_of(lane))
        };
        let body = Body::Unqueued(&head, bytes, buffer);
        let outcome = self.emit_on(route, index, stub, body, env);
        // A socket's send may take longer than the way to the peer, so the caller has read it before.
        if env.shared.settings.is_on_nics {
            env.shared.tick(env.io);
        }
        if self.note_emitted(index, stub, outcome, env).is_err() {
            return false;
        }
        let cut = Cut {
            len: stub.body_len,
            cost: frame.cost(payload_len),
            messages: frame.envelope().is_some().into(),
        };
        self.session.keep(lane, &head, cut.cost, bytes, buffer, env);
        self.note_frames(lane, cut.len, env.shared);
        self.note_launched(index, lane, cut, env.shared);
        true
    }

    #[inline(always)]
    fn note_launched(&mut self, index: usize, lane: Lane, cut: Cut, shared: &mut Shared) {
        let path = &self.paths[index];
        self.session
            .outbox_mut(lane)
            .launch(cut.len, index, path.out.stamp);
        self.session.tx_credit.spend(cut.cost);
        shared.stats.rails[path.local.index()].messages_sent += cut.messages;
    }

    #[inline(always)]
    fn note_frames(&mut self, lane: Lane, body_len: usize, shared: &mut Shared) {
        shared.stats.data_packets += 1;
        self.note_demand(body_len, shared);
        self.session.liveness.carry(lane, shared.now);
        self.placed[Direction::Out as usize] +=
            u64::from(lane == Lane::Data || body_len >= BULK_CONTROL);
    }

    /// Returns the packet's stamp.
    pub(super) fn emit_frames(
        &mut self,
        index: usize,
        lane: Lane,
        seq: Seq,
        body_len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<u32, Unsent> {
        let stub = Stub {
            seq: seq.0,
            body_len,
            ..Stub::bare(kind_of(lane))
        };
        self.emit(index, stub, Body::Frames(lane, seq), env)?;
        self.note_frames(lane, body_len, env.shared);
        Ok(self.paths[index].out.stamp)
    }

    pub(super) fn emit(
        &mut self,
        index: usize,
        stub: Stub,
        body: Body,
        env: &mut Env<impl Io>,
    ) -> Result<(), Unsent> {
        let outcome = self
            .route(index, env)
            .and_then(|route| self.emit_on(route, index, stub, body, env));
        self.note_emitted(index, stub, outcome, env)
    }

    #[inline(always)]
    fn note_emitted(
        &mut self,
        index: usize,
        stub: Stub,
        outcome: Result<(), RailRefusal>,
        env: &mut Env<impl Io>,
    ) -> Result<(), Unsent> {
        self.take_deferred(env.shared);
        let (path, now) = (&mut self.paths[index], env.shared.now);
        match outcome {
            Ok(()) if stamp_step(stub) > 0 => path.sent(stamp_step(stub), now),
            Ok(()) => {}
            Err(RailRefusal::Busy | RailRefusal::Unregistered) => {
                _ = path.out.waiting_since.get_or_insert(now)
            }
            Err(RailRefusal::Failed(error)) => {
                self.fail_path(index, Some(error), env);
                return Err(Unsent::PathFailed);
            }
        }
        if path.out.waiting_since.is_some() {
            self.watch_paths_by(now + self.rtt.earliest_timeout(), env.shared);
        }
        outcome.map_err(|_| Unsent::Busy)?;
        self.session.acks = Acks::default();
        self.paths
            .iter_mut()
            .for_each(|path| path.inbound.report_is_owed = false);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn emit_on(
        &mut self,
        route: Route,
        index: usize,
        mut stub: Stub,
        body: Body,
        env: &mut Env<impl Io>,
    ) -> Result<(), RailRefusal> {
        if !self.session.awaiting.is_empty() {
            stub.flags |= Flags::ACK_NOW;
        }
        let carrier = Carrier {
            rail: route.rail.0,
            stamp: self.paths[index]
                .out
                .stamp
                .wrapping_add(stamp_step(stub) as u32),
        };
        self.session.write_header(stub, carrier, env);
        let shared = &mut *env.shared;
        // A pong answers a doubt, so it repeats reports that may have been lost.
        for path in self.paths.iter() {
            if path.inbound.report_is_owed || stub.kind == Kind::Pong {
                shared.head[offset_of!(Header, reports)] += 1;
                shared.add_to_head(path.report(shared.now).as_bytes());
            }
        }
        let head_len = shared.head.len();
        let (body, buffer) = match body {
            Body::Bytes(bytes) => (bytes, &Buffer::EMPTY),
            Body::Frames(lane, seq) => {
                let frames = self.session.outbox(lane).frames_at(seq);
                (&frames[..stub.body_len], &Buffer::EMPTY)
            }
            Body::Unqueued(head, bytes, payload) => {
                shared.add_to_head(head);
                (bytes, payload)
            }
        };
        env.io
            .send_packet(route, self.token(index), &shared.head, body, buffer)?;
        shared.stats.rails[route.rail.index()].bytes_sent += (head_len + stub.body_len) as u64;
        Ok(())
    }

    #[inline]
    pub(super) fn route(
        &mut self,
        index: usize,
        env: &mut Env<impl Rails>,
    ) -> Result<Route, RailRefusal> {
        let path = &self.paths[index];
        if let Some(route) = path.route {
            return Ok(route);
        }
        let to = self.paths.destination(index, env.shared.now);
        let route = env.route(path.local, to.ok_or(RailRefusal::Busy)?)?;
        Ok(*self.paths[index].route.insert(route))
    }
}
