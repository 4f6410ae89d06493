//! Moves large transfers in chunks. The receiver chooses each one's path, posts or grants it there,
//! and sends a CTS; the sender then sends or writes exactly that.

use plait_policies::Load;

use super::NetLink;
use super::path::{Direction, Reach};
use crate::completion::Violation;
use crate::connection::Flush;
use crate::connection::lane::Lane;
use crate::connection::liveness::Traffic;
use crate::device::Held;
use crate::ids::{ChunkId, RailId, RxOpId};
use crate::io::{Io, RailError, RailRefusal};
use crate::limits::{MAX_CHUNK, MAX_CTS, STAGE_SIZE};
use crate::shared::{Env, Shared};
use crate::transfer::{Chunk, Cleared, Fin, Range, Returned, TAG_MASK};
use crate::tuning::{EARLY_CTS_BYTES, SLIVER, WORTH_SPREADING};
use crate::wire::frame::{Cts, End, Frame, Target, encode_grant};

const CACHE_LINE: usize = 64;

enum Clearing {
    Done,
    /// The peer gets its turn when one is free.
    AwaitsStage,
}

impl NetLink {
    /// A rail has ended a chunk, perhaps with an error.
    pub fn on_chunk(
        &mut self,
        mut chunk: Returned,
        error: Option<RailError>,
        env: &mut Env<impl Io>,
    ) {
        let (index, lost) = (
            chunk.path.path,
            (!chunk.is_incoming && !chunk.has_arrived).then_some(chunk.tag),
        );
        // In a stream a FIN shares its packet with others.
        let is_last = || env.transfers.work(self.session.id.peer).receives == 0;
        let fin = chunk.fin.take_if(|_| !env.shared.is_closing && is_last());
        self.settle_chunk(chunk, env);
        if let Some(Fin(fin)) = fin
            && !self.launch_lone((Lane::Control, fin), &[], env)
        {
            self.session.enqueue_control(fin, &[], env);
        }
        if let Some(tag) = lost {
            self.session.enqueue_control(Frame::Lost { tag }, &[], env);
        }
        if error.is_some() {
            self.fail_path(index, error, env);
        }
    }

    /// A rail has let go of a chunk.
    pub fn settle_chunk(&mut self, chunk: Returned, env: &mut Env<impl Io>) {
        let (path, session, now) = (
            &mut self.paths[chunk.path.path],
            &mut self.session,
            env.shared.now,
        );
        let makes_room = chunk.is_incoming && (session.wanted.bytes() > 0 || !chunk.has_arrived);
        if path.pong_owed.is_some() || makes_room {
            env.shared.ready.push(session.id.peer);
        }
        let Some(range) = chunk.range else {
            return;
        };
        path.settle(chunk.id, range.to.len, chunk.has_arrived, now);
        let stats = &mut env.shared.stats.rails[path.local.index()];
        if chunk.has_arrived {
            stats.bytes_received += range.to.len as u64;
            session.liveness.feed(Traffic::Chunks);
        } else {
            stats.replays += 1;
            session.wanted.put_back(range);
            session.liveness.starve(Traffic::Chunks, now);
        }
        if let Some(stage) = chunk.stage {
            session.unstage(range, stage, env);
        }
        if let Some(Fin(fin)) = chunk.fin {
            session.enqueue_control(fin, &[], env);
        }
    }

    pub(in crate::connection) fn on_cts<I>(
        &mut self,
        cts: Cts,
        grant: Option<Target>,
        env: &mut Env<I>,
    ) -> Result<(), Violation> {
        env.transfers.find_tx(self.session.id.peer, cts.op)?;
        let now = env.shared.now;
        let has_rail = usize::from(cts.from.rail) < env.shared.network.rails.len();
        let index = has_rail.then(|| {
            self.paths
                .find_or_add(RailId(cts.from.rail), RailId(cts.to.rail), now)
        });
        let index = index.flatten().ok_or("a CTS on no path")?;
        // Those of earlier openings may come in any number, after a hold-up in the lane.
        if self.ends(index, env.shared) != (cts.from, cts.to) {
            return Ok(());
        }
        let out = &mut self.paths[index].out;
        // So many pile up only in a lane that was held up, and the peer has revoked the oldest since.
        if out.cts_queue.len() >= 4 * MAX_CTS {
            out.cts_queue.pop_front();
        }
        if cts.bytes_per_ms > 0 {
            out.speed.reported(f64::from(cts.bytes_per_ms) / 1e6, now);
        }
        out.chunks_until = now + out.speed.time_for(cts.backlog as usize);
        out.cts_queue.push_back(Cleared {
            cts,
            grant,
            stage: None,
        });
        env.shared.ready.push(self.session.id.peer);
        Ok(())
    }

    /// The sender's rail cannot register its buffer.
    pub(in crate::connection) fn on_unregistered(&mut self, tag: u64, env: &mut Env<impl Io>) {
        if let Some((_, op)) = self.give_up_chunk(tag, env) {
            env.transfers.fall_back_to_fetch(op);
        }
    }

    pub(in crate::connection) fn on_grant_declined(&mut self, tag: u64, env: &mut Env<impl Io>) {
        if let Some((index, _)) = self.give_up_chunk(tag, env) {
            self.paths[index].inbound.declines_grants = true;
        }
    }

    pub(in crate::connection) fn on_lost(&mut self, tag: u64, env: &mut Env<impl Io>) {
        if let Some((index, _)) = self.give_up_chunk(tag, env) {
            let error = RailError {
                code: 0,
                text: "the peer could not send on it".into(),
                refused: false,
                sticks: false,
            };
            self.fail_path(index, Some(error), env);
        }
    }

    /// Sends a CTS for as much as the paths have room for.
    pub(super) fn clear_wanted(&mut self, env: &mut Env<impl Io>) -> Flush {
        if self.paths.reach != Reach::All && self.session.wanted.bytes() >= WORTH_SPREADING {
            self.spread(env.shared);
        }
        let mut is_surveyed = false;
        env.shared.network.plan.clear();
        while let Some(oldest) = self.session.wanted.front() {
            if env.transfers.is_fetched(oldest) {
                let has_room = self.session.fetches.has_room();
                let Some(range) = has_room
                    .then(|| self.session.wanted.take(MAX_CHUNK))
                    .flatten()
                else {
                    break;
                };
                let fetch = self.session.fetches.ask(range, env.transfers);
                self.session.enqueue_control(fetch, &[], env);
                continue;
            }
            let (op, largest) = (oldest.op, oldest.largest_chunk());
            let is_planned =
                env.shared.settings.is_on_nics && self.session.wanted.bytes() == oldest.to.len;
            let place = self.next_planned(env.shared).or_else(|| {
                let (tag, mut load) = (env.transfers.tag_of(oldest), Load::default());
                (load.least, load.ready) = (1, self.session.wanted.bytes());
                if !std::mem::take(&mut is_surveyed) {
                    self.survey(Direction::In, env.shared);
                }
                if is_planned {
                    self.plan_chunks(tag, &load, env.shared);
                    return self.next_planned(env.shared);
                }
                self.ask_policy(Direction::In, tag, &load, env.shared)
            });
            let Some(place) = place.filter(|place| place.has_room) else {
                break;
            };
            let len = place
                .len
                .min(self.paths[place.path].window(Direction::In) / 2)
                .min(largest);
            if len < place.len {
                env.shared.network.plan.clear();
            }
            // To the nearest line, so that rounding does not move the cuts.
            let len = (len + CACHE_LINE / 2).max(CACHE_LINE) / CACHE_LINE * CACHE_LINE;
            let most = if oldest.involves_device() {
                STAGE_SIZE
            } else {
                MAX_CHUNK
            };
            let takes_rest = oldest.to.len <= (len + SLIVER.min(len / 8)).min(most);
            match self.clear(
                place.path,
                if takes_rest { oldest.to.len } else { len },
                env,
            ) {
                Ok(Clearing::AwaitsStage) => break,
                Ok(Clearing::Done) => {
                    self.placed[Direction::In as usize] += 1;
                    let unsent = self.session.outbox(Lane::Control).unsent();
                    if env.shared.settings.is_on_nics && unsent >= EARLY_CTS_BYTES {
                        // What cannot leave now does so with the rest.
                        let _ = self.send_new(Lane::Control, env);
                        env.shared.network.plan.clear();
                    } else if !is_planned {
                        self.resurvey(place.path, env.shared);
                        is_surveyed = true;
                    }
                    continue;
                }
                Err(RailRefusal::Busy) => return Flush::Again,
                Err(RailRefusal::Unregistered) => env.transfers.fall_back_to_fetch(op),
                Err(RailRefusal::Failed(error)) => {
                    self.session
                        .liveness
                        .starve(Traffic::Chunks, env.shared.now);
                    self.fail_path(place.path, Some(error), env);
                }
            }
            env.shared.network.plan.clear();
        }
        Flush::Done
    }

    /// Sends the chunks that the peer has cleared on a path.
    pub(super) fn send_cleared(
        &mut self,
        index: usize,
        env: &mut Env<impl Io>,
    ) -> Result<Flush, Violation> {
        while let Some(cleared) = self.paths[index].out.cts_queue.pop_front() {
            let Cleared { cts, grant, .. } = cleared;
            // While it waited for a busy rail, the peer may have got the bytes on another.
            let Ok(op) = env.transfers.find_tx(self.session.id.peer, cts.op) else {
                continue;
            };
            let from = env
                .transfers
                .chunk_source(op, cts.offset as usize, cts.len as usize)
                .ok_or("a CTS outside its message")?;
            let from = (cleared.stage.as_ref()).map_or(from, |stage| stage.chunk(from.extent.len));
            if grant.is_some() && !env.shared.network[self.paths[index].local].has_rdma {
                self.session
                    .enqueue_control(Frame::GrantDeclined { tag: cts.tag }, &[], env);
                continue;
            }
            let outcome = self.route(index, env).and_then(|route| {
                let post = |chunk| {
                    env.io
                        .send_chunk(route, cts.tag & TAG_MASK, from, grant, chunk)
                };
                env.transfers.lend_source(
                    op,
                    self.carrier(index),
                    cts.tag,
                    cleared.stage.clone(),
                    post,
                )
            });
            match outcome {
                Ok(()) => {
                    env.shared.stats.rails[self.paths[index].local.index()].bytes_sent += cts.len
                }
                Err(RailRefusal::Busy) => {
                    self.paths[index].out.cts_queue.push_front(cleared);
                    return Ok(Flush::Again);
                }
                Err(RailRefusal::Unregistered) if from.extent.is_on_device() => {
                    self.await_stage(index, cleared, env)
                }
                Err(RailRefusal::Unregistered) => self.ask_to_fetch(cts.tag, env),
                Err(RailRefusal::Failed(error)) => {
                    self.session
                        .enqueue_control(Frame::Lost { tag: cts.tag }, &[], env);
                    self.fail_path(index, Some(error), env);
                }
            }
        }
        Ok(Flush::Done)
    }

    /// Takes back a chunk that the peer will not send. Returns its path and its operation.
    fn give_up_chunk(&self, tag: u64, env: &mut Env<impl Io>) -> Option<(usize, RxOpId)> {
        let is_meant = |chunk: &Chunk| {
            chunk.path.session == self.session.id && chunk.tag == tag && chunk.is_incoming()
        };
        let (_, chunk) = env
            .transfers
            .chunks()
            .iter()
            .find(|(_, chunk)| is_meant(chunk))?;
        let found = (chunk.path.path, chunk.receiver()?);
        env.cancel_chunks(is_meant);
        Some(found)
    }

    fn clear(
        &mut self,
        index: usize,
        len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<Clearing, RailRefusal> {
        let Some(range) = self.session.wanted.take(len) else {
            return Ok(Clearing::Done);
        };
        let (peer, now) = (self.session.id.peer, env.shared.now);
        let mut lent = self.post_range(index, range, None, env);
        if lent == Err(RailRefusal::Unregistered) && range.to.is_on_device() {
            let add = || env.io.add_stage(range.to.address);
            lent = match env.transfers.rx_stages.take(peer, now, add) {
                Ok(stage) => self.post_range(index, range, Some(stage), env),
                Err(RailRefusal::Busy) => {
                    self.session.wanted.put_back(range);
                    return Ok(Clearing::AwaitsStage);
                }
                Err(refusal) => Err(refusal),
            };
        }
        let (chunk, tag, grant) = lent.inspect_err(|_| self.session.wanted.put_back(range))?;
        let (to, from) = self.ends(index, env.shared);
        let path = &mut self.paths[index];
        path.expect(chunk, range.to.len, now);
        let speed = &path.inbound.speed;
        let cts = Cts {
            op: env.transfers.source_of(&range),
            offset: range.offset as u64,
            len: range.to.len as u64,
            tag,
            from,
            to,
            bytes_per_ms: if speed.is_measured {
                (speed.bytes_per_ns() * 1e6) as u32
            } else {
                0
            },
            backlog: path.chunk_bytes_in_flight(now) as u32,
        };
        let grant = grant.map(encode_grant);
        let grant = grant.as_ref().map_or(&[][..], |words| words.as_flattened());
        self.session.enqueue_control(Frame::Cts(cts), grant, env);
        self.note_demand(range.to.len, env.shared);
        self.watch_paths_by(now + self.rtt.earliest_timeout(), env.shared);
        Ok(Clearing::Done)
    }

    /// Returns the chunk, its tag and its grant.
    #[inline]
    fn post_range(
        &self,
        index: usize,
        range: Range,
        stage: Option<Held>,
        env: &mut Env<impl Io>,
    ) -> Result<(ChunkId, u64, Option<Target>), RailRefusal> {
        let (carrier @ (_, rail), mut grant) = (self.carrier(index), None);
        let to = (stage.as_ref()).map_or(range.memory(), |stage| stage.chunk(range.to.len));
        let grants =
            env.shared.network[rail].has_rdma && !self.paths[index].inbound.declines_grants;
        let post = |chunk, tag| match grants {
            true => (env.io.grant_chunk(rail, tag, to, chunk)).map(|place| grant = Some(place)),
            false => env.io.expect_chunk(rail, tag, to, chunk),
        };
        let (chunk, tag) = env.transfers.lend_range(range, carrier, stage, post)?;
        Ok((chunk, tag, grant))
    }

    /// This end of a path, and the peer's.
    pub(super) fn ends(&self, index: usize, shared: &Shared) -> (End, End) {
        let (local, remote) = (self.paths[index].local, self.paths[index].remote);
        (
            End::new(local.0, shared.network[local].entry.generation),
            End::new(remote.0, self.paths.remote_rails[remote.index()].generation),
        )
    }
}
