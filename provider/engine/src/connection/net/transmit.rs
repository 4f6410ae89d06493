//! Empties the lanes onto the rails: replays first, then new frames, each where the policy says.

use plait_policies::Load;

use super::NetLink;
use super::emit::{Body, Unsent};
use super::loss::Finding;
use super::path::Direction;
use super::view::Placement;
use crate::completion::Violation;
use crate::connection::Flush;
use crate::connection::lane::Lane;
use crate::connection::session::Stub;
use crate::ids::Nanos;
use crate::io::Io;
use crate::limits::{MAX_BODY, MAX_EAGER};
use crate::shared::{Env, Shared};
use crate::tuning::{BULK_CONTROL, FEW_PACKETS, REORDER_PATIENCE};
use crate::wire::packet::Kind;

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
        if self.staging.awaits_stages() {
            self.stage_cleared(env);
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

    fn replay(&mut self, lane: Lane, env: &mut Env<impl Io>) -> Result<(), Unsent> {
        if self.session.outbox(lane).next_lost(0).is_some() {
            // Taken in later, it would move the flights from under their indices.
            self.take_deferred(env.shared);
        }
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

    pub(super) fn send_new(&mut self, lane: Lane, env: &mut Env<impl Io>) -> Result<(), Unsent> {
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
            let is_small = outbox.unsent() <= env.shared.settings.largest_fast;
            let cached = self
                .clear_path(env.shared)
                .filter(|_| is_small && lane == Lane::Data);
            let place = cached.map(Placement::whole).or_else(|| {
                self.place_frames(lane, tag, least, outbox.unsent().max(coming), env.shared)
            });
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
            if lane == Lane::Data && cached.is_none() {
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
            return self.paths.quickest(shared.now).map(Placement::whole);
        }
        let mut load = Load::default();
        load.least = least;
        load.ready = ready;
        self.place(Direction::Out, tag, &load, shared)
    }
}
