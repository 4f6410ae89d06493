//! Empties the lanes onto the rails: replays first, then new frames, each where the policy says.

use plait_policies::{Flow, Load};

use super::NetLink;
use super::emit::{Body, Unsent};
use super::loss::Finding;
use super::path::Direction;
use crate::completion::Violation;
use crate::connection::Flush;
use crate::connection::lane::Lane;
use crate::connection::session::Stub;
use crate::ids::Nanos;
use crate::io::Io;
use crate::limits::{MAX_BODY, MAX_EAGER};
use crate::rail::Network;
use crate::shared::{Env, Shared};
use crate::tuning::{BULK_CONTROL, FEW_PACKETS, NIC_PIECE_COST, REORDER_PATIENCE, SOCKET_PIECE_COST};
use crate::wire::packet::Kind;

/// Where the policy puts the next piece, and how long that may be.
pub struct Placement {
    pub path: usize,
    pub len: usize,
    pub has_room: bool,
}

impl NetLink {
    pub(in crate::connection) fn flush(
        &mut self,
        env: &mut Env<impl Io>,
    ) -> Result<Flush, Violation> {
        let mut flush = Flush::Done;
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            if path.pong_owed.is_some() || !path.out.cts_queue.is_empty() {
                flush |= self.send_pong(index, env);
                flush |= self.send_cleared(index, env)?;
            }
        }
        if self.session.greeting.is_none() {
            return Ok(flush);
        }
        flush |= self.clear_wanted(env);
        for lane in Lane::BOTH {
            let outcome = self
                .replay(lane, env)
                .and_then(|()| self.send_new(lane, env));
            flush |= Flush::again_if(outcome.is_err());
        }
        if self.session.acks.due <= env.shared.now
            && let Some(index) = self.paths.quickest(env.shared.now)
        {
            let outcome = self.emit(index, Stub::bare(Kind::Ack), Body::Bytes(&[]), env);
            flush |= Flush::again_if(outcome.is_err());
        }
        Ok(flush)
    }

    /// Marks for replay the packets that a path has dropped. Returns when to look again.
    pub(super) fn replay_losses(&mut self, lane: Lane, env: &mut Env<impl Io>) -> Nanos {
        let (outbox, now) = (self.session.outbox_mut(lane), env.shared.now);
        let index = match self.losses[lane as usize].check(outbox, &self.paths, now) {
            Finding::NothingUntil(time) => return time,
            Finding::DroppedBy(index) => index,
        };
        // A link with a wrong MTU answers every ping.
        if outbox.count_drop() {
            self.fail_path(index, None, env);
        } else {
            let path = &self.paths[index];
            env.shared.stats.rails[path.local.index()].replays +=
                outbox.lose(index, |stamp| path.has_passed(stamp));
            env.shared.ready.push(self.session.id.peer);
        }
        now + REORDER_PATIENCE
    }

    /// Asks the policy. `None` when no path is up.
    pub(super) fn place(
        &self,
        direction: Direction,
        tag: u64,
        load: &Load,
        shared: &mut Shared,
    ) -> Option<Placement> {
        let Network {
            rails,
            policy,
            view,
            ..
        } = &mut shared.network;
        self.paths.describe(
            direction,
            |rail| rails[rail.index()].entry.near,
            shared.now,
            view,
        );
        view.iter().find(|rail| rail.usable)?;
        for (state, &index) in view.iter_mut().zip(self.paths.order()) {
            let is_nic = rails[self.paths[index].local.index()].speed.is_some();
            state.piece_cost_ns = match is_nic {
                // Behind a backlog, fine cuts gain nothing.
                true => NIC_PIECE_COST as f64 + state.in_flight as f64 / state.bytes_per_ns / 4.0,
                false => f64::MAX,
            }
            .min(SOCKET_PIECE_COST as f64);
        }
        let (me, peer) = (shared.me.number, self.session.address.number);
        let mut flow = Flow::default();
        (flow.source, flow.source_on_node, flow.destination) = match direction {
            Direction::Out => (me, shared.settings.rank_on_node, peer),
            Direction::In => (peer, self.session.greeting?.rank_on_node, me),
        };
        flow.tag = if policy.reads_tag() { tag } else { 0 };
        flow.turn = self.placed[direction as usize];
        let placement = policy.place(&flow, load, view);
        let first = placement.rail.min(view.len());
        let chosen = (first..view.len())
            .chain(0..first)
            .find(|&index| view[index].usable)?;
        Some(Placement {
            path: self.paths.order()[chosen],
            len: placement.len,
            has_room: view[chosen].has_room,
        })
    }

    fn replay(&mut self, lane: Lane, env: &mut Env<impl Io>) -> Result<(), Unsent> {
        let mut from = 0;
        while let Some((index, flight)) = self.session.outbox(lane).next_lost(from) {
            let (_, tag) = self.session.outbox(lane).outline(flight.seq);
            let Some(place) = self.place_frames(lane, tag, flight.len, flight.len, env.shared)
            else {
                break;
            };
            let stamp = self.emit_frames(place.path, lane, flight.seq, flight.len, env)?;
            self.session
                .outbox_mut(lane)
                .relaunch(index, place.path, stamp);
            from = index + 1;
        }
        Ok(())
    }

    fn send_new(&mut self, lane: Lane, env: &mut Env<impl Io>) -> Result<(), Unsent> {
        loop {
            let outbox = self.session.outbox(lane);
            if outbox.unsent() == 0 || !outbox.window_is_open() {
                return Ok(());
            }
            let (least, tag) = outbox.outline(outbox.sent());
            // More of a long batch is coming. Sharing out only this much would cut it small.
            let is_stream = self.batch.is_long() && outbox.unsent() >= MAX_EAGER / 2;
            let coming = if is_stream {
                MAX_BODY * self.paths.order().len()
            } else {
                0
            };
            let has_few = outbox.packets_in_flight() < FEW_PACKETS && !self.paths.has_choice();
            let place =
                self.place_frames(lane, tag, least, outbox.unsent().max(coming), env.shared);
            let Some(place) = place.filter(|place| place.has_room || has_few) else {
                return Ok(());
            };
            let one_tag =
                (lane == Lane::Data && env.shared.network.policy.reads_tag()).then_some(tag);
            let cut = outbox.cut(
                place.len.min(env.shared.settings.body_limit),
                self.session.tx_credit.available(),
                one_tag,
            );
            if cut.len == 0 {
                return Ok(());
            }
            self.launch(place.path, lane, cut, env)?;
            if lane == Lane::Data {
                self.cache_path(place.path, cut.len, env.shared);
            }
        }
    }

    fn place_frames(
        &self,
        lane: Lane,
        tag: u64,
        least: usize,
        ready: usize,
        shared: &mut Shared,
    ) -> Option<Placement> {
        if lane == Lane::Control && ready < BULK_CONTROL {
            let path = self.paths.quickest(shared.now)?;
            return Some(Placement {
                path,
                len: MAX_BODY,
                has_room: true,
            });
        }
        let mut load = Load::default();
        load.least = least;
        load.ready = ready;
        self.place(Direction::Out, tag, &load, shared)
    }
}
