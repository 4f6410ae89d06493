//! Chunks: pieces of a large transfer that go from one user's buffer straight into another's.
//!
//! The receiver posts a chunk under a tag that is never used again, and then grants it. A range
//! is granted anew only after the rail has let go of it, so no byte has two writers.

use plait_policies::Load;

use super::Engine;
use super::reach::WORTH_SPREADING;
use super::rendezvous::Violation;
use crate::host::{Host, RailError, RailRefusal};
use crate::ids::{ChunkId, MILLIS, Nanos, OpId, PeerId, RailId};
use crate::limits::{MAX_CHUNK, MAX_GRANTS};
use crate::liveness::Traffic;
use crate::path::{Direction, Reach};
use crate::transfer::{Chunk, Role};
use crate::wire::frame::{End, Frame, Grant};

/// The tag bits that every rail has.
const TAG_MASK: u64 = (1 << 47) - 1;
/// A rest this small is not worth a grant of its own. A larger one may be a slow rail's share.
const SLIVER: usize = 8 << 10;
/// How long a rail has to give up a chunk that will not arrive.
pub const CANCEL_GRACE: Nanos = 10 * MILLIS;

impl<H: Host> Engine<H> {
    /// A rail has let go of a chunk, after moving that many bytes or with an error.
    pub fn on_chunk(&mut self, id: ChunkId, outcome: Result<usize, Option<RailError>>) {
        let Some(chunk) = self.chunks.get(id) else {
            return;
        };
        let (peer, path, tag, role) = (chunk.peer, chunk.path, chunk.tag, chunk.role);
        let has_arrived = match role {
            Role::Sending(_) => outcome.is_ok(),
            Role::Receiving(range) => outcome == Ok(range.to.len),
        };
        self.release_chunk(id, has_arrived);
        if matches!(role, Role::Sending(_)) && !has_arrived {
            self.put_control(peer, Frame::Lost { tag }, &[]);
        }
        if let Err(Some(error)) = outcome {
            self.fail_path(peer, path, Some(error));
        }
    }

    pub(super) fn release_chunk(&mut self, id: ChunkId, has_arrived: bool) {
        let Some(chunk) = self.chunks.remove(id) else {
            return;
        };
        if self.peers[chunk.peer].paths[chunk.path].pong_owed.is_some() {
            self.mark_ready(chunk.peer);
        }
        let range = match chunk.role {
            Role::Receiving(range) => range,
            Role::Sending(op) => {
                self.ops[op].chunks_held -= 1;
                return self.settle_op(op);
            }
        };
        let (peer, sink) = (&mut self.peers[chunk.peer], &mut self.sinks[range.sink]);
        let path = &mut peer.paths[chunk.path];
        path.settle(id, range.to.len, has_arrived, self.now);
        sink.chunks_held -= 1;
        let rail = &mut self.stats.rails[path.local.index()];
        if has_arrived {
            rail.bytes_received += range.to.len as u64;
            sink.missing -= range.to.len;
            peer.liveness.feed(Traffic::Granted);
        } else if !sink.has_failed {
            rail.replays += 1;
            peer.wanted.put_back(range);
            peer.liveness.starve(Traffic::Granted, self.now);
        }
        self.mark_ready(chunk.peer);
        self.settle_sink(range.sink);
    }

    /// Grants what the paths have room for. True when a rail was busy.
    pub(super) fn grant_wanted(&mut self, id: PeerId) -> bool {
        let peer = &self.peers[id];
        if peer.paths.reach != Reach::All && peer.wanted.bytes() >= WORTH_SPREADING {
            self.spread(id);
        }
        while let Some(oldest) = self.peers[id].wanted.front() {
            let (tag, rest) = (
                self.sinks[oldest.sink].completion.envelope.tag,
                oldest.to.len,
            );
            let mut load = Load::default();
            (load.least, load.ready) = (1, self.peers[id].wanted.bytes());
            let Some(place) = self
                .place(id, Direction::In, tag, &load)
                .filter(|place| place.has_room)
            else {
                break;
            };
            let path = &self.peers[id].paths[place.path];
            let len = place
                .len
                .min(path.window(Direction::In) / 2)
                .clamp(1, MAX_CHUNK);
            let len = if rest <= (len + SLIVER.min(len / 8)).min(MAX_CHUNK) {
                rest
            } else {
                len
            };
            match self.grant(id, place.path, len) {
                Ok(()) => self.peers[id].turns[Direction::In as usize] += 1,
                Err(RailRefusal::Busy) => return true,
                Err(RailRefusal::Failed(error)) => {
                    self.peers[id].liveness.starve(Traffic::Granted, self.now);
                    self.fail_path(id, place.path, Some(error));
                }
            }
        }
        false
    }

    fn grant(&mut self, id: PeerId, index: usize, len: usize) -> Result<(), RailRefusal> {
        let peer = &mut self.peers[id];
        let Some(range) = peer.wanted.take(len) else {
            return Ok(());
        };
        self.next_tag = (self.next_tag + 1) & TAG_MASK;
        let (tag, path) = (self.next_tag, &mut peer.paths[index]);
        let chunk = self.chunks.insert(Chunk {
            peer: id,
            path: index,
            tag,
            role: Role::Receiving(range),
        });
        if let Err(refusal) = self.host.expect_chunk(path.local, tag, range.to, chunk) {
            self.chunks.remove(chunk);
            peer.wanted.put_back(range);
            return Err(refusal);
        }
        path.expect(chunk, range.to.len, self.now);
        let speed = &path.inbound.speed;
        let bytes_per_ms = if speed.is_measured {
            (speed.bytes_per_ns() * 1e6) as u32
        } else {
            0
        };
        let backlog = path.chunk_bytes_in_flight(self.now) as u32;
        let (to, from) = self.ends(id, index);
        let sink = &mut self.sinks[range.sink];
        sink.chunks_held += 1;
        let grant = Grant {
            op: sink.source,
            offset: range.offset as u64,
            len: range.to.len as u64,
            tag,
            from,
            to,
            bytes_per_ms,
            backlog,
        };
        self.put_control(id, Frame::Grant(grant), &[]);
        self.note_demand(id, range.to.len);
        self.wake_by(id, self.now + self.peers[id].rtt.earliest_timeout());
        Ok(())
    }

    /// This end of a path, and the peer's.
    fn ends(&self, id: PeerId, index: usize) -> (End, End) {
        let paths = &self.peers[id].paths;
        let (local, remote) = (paths[index].local, paths[index].remote);
        (
            End::new(local.0, self.rails[local.index()].entry.generation),
            End::new(remote.0, paths.remote_rails[remote.index()].generation),
        )
    }

    pub(super) fn on_grant(&mut self, id: PeerId, grant: Grant) -> Result<(), Violation> {
        self.named_op(id, grant.op)?;
        let has_rail = usize::from(grant.from.rail) < self.rails.len();
        let paths = &mut self.peers[id].paths;
        let index = has_rail
            .then(|| paths.find_or_add(RailId(grant.from.rail), RailId(grant.to.rail), self.now));
        let index = index.flatten().ok_or("a grant on no path")?;
        // Those of earlier openings may come in any number, after a hold-up in the lane.
        if self.ends(id, index) != (grant.from, grant.to) {
            return Ok(());
        }
        let out = &mut self.peers[id].paths[index].out;
        if out.grants.len() >= 4 * MAX_GRANTS {
            return Err("too many grants");
        }
        if grant.bytes_per_ms > 0 {
            out.speed
                .reported(f64::from(grant.bytes_per_ms) / 1e6, self.now);
        }
        out.chunks_until = self.now + out.speed.time_for(grant.backlog as usize);
        out.grants.push_back(grant);
        self.mark_ready(id);
        Ok(())
    }

    /// Sends the chunks that were granted on a path. True when its rail was busy.
    pub(super) fn send_granted(&mut self, id: PeerId, index: usize) -> bool {
        while let Some(grant) = self.peers[id].paths[index].out.grants.pop_front() {
            // While it waited for a busy rail, the peer may have got the bytes on another.
            let Ok(op) = self.named_op(id, grant.op) else {
                continue;
            };
            match self.send_chunk(id, index, op, &grant) {
                Ok(Ok(())) => {}
                Ok(Err(RailRefusal::Busy)) => {
                    self.peers[id].paths[index].out.grants.push_front(grant);
                    return true;
                }
                Ok(Err(RailRefusal::Failed(error))) => {
                    self.put_control(id, Frame::Lost { tag: grant.tag }, &[]);
                    self.fail_path(id, index, Some(error));
                }
                Err(violation) => self.fail_for_violation(id, violation),
            }
        }
        false
    }

    fn send_chunk(
        &mut self,
        id: PeerId,
        index: usize,
        op: OpId,
        grant: &Grant,
    ) -> Result<Result<(), RailRefusal>, Violation> {
        let part = self.ops[op]
            .buffer
            .slice(grant.offset as usize, grant.len as usize);
        let from = match part.as_ref().map(|part| part.extents()) {
            Some(&[from]) if self.ops[op].is_source && from.len <= MAX_CHUNK => from,
            _ => return Err("a grant outside its message"),
        };
        Ok(self.route(id, index).and_then(|route| {
            let chunk = self.chunks.insert(Chunk {
                peer: id,
                path: index,
                tag: grant.tag,
                role: Role::Sending(op),
            });
            self.host
                .send_chunk(route, grant.tag & TAG_MASK, from, chunk)
                .inspect_err(|_| _ = self.chunks.remove(chunk))?;
            self.ops[op].chunks_held += 1;
            self.stats.rails[route.rail.index()].bytes_sent += grant.len;
            Ok(())
        }))
    }

    pub(super) fn on_lost(&mut self, id: PeerId, tag: u64) {
        let is_meant = |chunk: &Chunk| {
            chunk.peer == id && chunk.tag == tag && matches!(chunk.role, Role::Receiving(_))
        };
        if let Some(path) = self
            .chunks
            .values()
            .find(|chunk| is_meant(chunk))
            .map(|chunk| chunk.path)
        {
            self.void(is_meant);
            let error = RailError {
                code: 0,
                text: "the peer could not send on it".into(),
                refused: false,
            };
            self.fail_path(id, path, Some(error));
        }
    }

    /// Takes back chunks whose other end has let go.
    pub(super) fn void(&mut self, is_meant: impl Fn(&Chunk) -> bool) {
        for (id, chunk) in self.chunks.iter().filter(|(_, chunk)| is_meant(chunk)) {
            if let Role::Receiving(_) = chunk.role {
                self.host
                    .cancel_chunk(self.peers[chunk.peer].paths[chunk.path].local, id);
            }
        }
        self.recall(CANCEL_GRACE, is_meant);
    }

    /// Whether the path is out of use, and its rail may yet be reopened for the chunks on it.
    /// It must stay out until then, or the peer would put chunks on it and have to reopen in turn.
    pub(super) fn is_draining(&self, id: PeerId, index: usize) -> bool {
        let mut recalled = self.overdue.iter().filter_map(|due| self.chunks.get(due.0));
        !self.peers[id].paths[index].health.is_up()
            && recalled.any(|chunk| chunk.peer == id && chunk.path == index)
    }

    /// A rail that still holds one of these chunks after `grace` is reopened.
    pub(super) fn recall(&mut self, grace: Nanos, is_meant: impl Fn(&Chunk) -> bool) {
        let due = self.now + grace;
        self.overdue.extend(
            self.chunks
                .iter()
                .filter(|(_, chunk)| is_meant(chunk))
                .map(|(id, _)| (id, due)),
        );
        self.next_wake = self.next_wake.min(due);
    }
}
