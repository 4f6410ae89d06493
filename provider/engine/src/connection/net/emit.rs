//! Puts one packet on one path, behind a header that tells the peer all that it is owed.

use zerocopy::IntoBytes;

use super::NetLink;
use crate::connection::acks::Acks;
use crate::connection::lane::{Cut, Lane};
use crate::connection::session::{Carrier, Stub};
use crate::ids::Seq;
use crate::io::{Io, RailRefusal, Rails, Route};
use crate::shared::Env;
use crate::tuning::BULK_CONTROL;
use crate::wire::packet::{Flags, Header, Kind};

use super::path::Direction;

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

/// What a packet adds to its path's stamp. Only those count that want a report.
fn stamp_step(stub: Stub) -> usize {
    match stub.kind {
        Kind::Data | Kind::Control | Kind::Ping => size_of::<Header>() + stub.body_len,
        Kind::Ack | Kind::Pong | Kind::Bye | Kind::Release | Kind::Released => 0,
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
        let stamp =
            self.emit_frames(index, lane, self.session.outbox(lane).sent(), cut.len, env)?;
        self.session.outbox_mut(lane).launch(cut.len, index, stamp);
        self.session.tx_credit.spend(cut.cost);
        env.shared.stats.rails[self.paths[index].local.index()].messages_sent += cut.messages;
        Ok(())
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
        let kind = if lane == Lane::Data {
            Kind::Data
        } else {
            Kind::Control
        };
        let stub = Stub {
            seq: seq.0,
            body_len,
            ..Stub::bare(kind)
        };
        self.emit(index, stub, Body::Frames(lane, seq), env)?;
        env.shared.stats.data_packets += 1;
        self.note_demand(body_len, env.shared);
        self.session.liveness.carry(lane, env.shared.now);
        self.placed[Direction::Out as usize] +=
            u64::from(lane == Lane::Data || body_len >= BULK_CONTROL);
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
        // A pong answers a doubt, so it repeats reports that may have been lost.
        let reported = self
            .paths
            .iter()
            .filter(|path| path.inbound.report_is_owed || stub.kind == Kind::Pong);
        let carrier = Carrier {
            rail: route.rail.0,
            stamp: self.paths[index]
                .out
                .stamp
                .wrapping_add(stamp_step(stub) as u32),
            reports: reported.clone().count() as u8,
        };
        self.session.write_header(stub, carrier, env);
        let shared = &mut *env.shared;
        reported.for_each(|path| {
            shared
                .head
                .extend_from_slice(path.report(shared.now).as_bytes())
        });
        let body = match body {
            Body::Bytes(bytes) => bytes,
            Body::Frames(lane, seq) => &self.session.outbox(lane).frames_at(seq)[..stub.body_len],
        };
        env.io
            .send_packet(route, self.token(index), &shared.head, body)?;
        shared.stats.rails[route.rail.index()].bytes_sent +=
            (shared.head.len() + body.len()) as u64;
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
