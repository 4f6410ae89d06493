//! Small reads by the NIC, with no help from the target's CPU.
//!
//! A peer that keeps reading a region asks the target to expose it on a rail. A read changes
//! nothing, so whenever there is a doubt its result is dropped and it goes by the data lane after
//! all: if it fails, if it is late, and if a later operation could overtake it.

use arrayvec::ArrayVec;

use super::NetLink;
use crate::buffer::Buffer;
use crate::connection::lane::Lane;
use crate::ids::{NEVER, Nanos, RailId, Seq};
use crate::io::{Io, RailError};
use crate::shared::{Env, Shared};
use crate::tuning::{CONCEAL_PATIENCE, EXPOSED_SPAN, MOST_EXPOSURES, READS_BEFORE_EXPOSURE};
use crate::wire::frame::{End, Exposure, Frame, Target};

#[derive(Default)]
pub struct NicReads {
    /// What the peer has exposed, the oldest first, each with the path that leads there.
    known: Vec<(Exposure, usize)>,
    /// Spans that were read by the lane lately, and how often.
    tallies: [(u64, u32); 4],
    open: Option<OpenRead>,
    /// The keys of this end's regions that the peer can read.
    exposed: ArrayVec<u64, MOST_EXPOSURES>,
    /// Keys that it was told to forget: where that ends in the control lane, and until when to wait.
    concealed: Vec<(u64, Seq, Nanos)>,
}

#[derive(Clone, Copy)]
struct OpenRead {
    op: u64,
    target: Target,
    len: usize,
    path: usize,
    since: Nanos,
}

impl NetLink {
    /// For the only one-sided operation that is open. False when it must go by the lane.
    pub fn read_by_nic(
        &mut self,
        op: u64,
        target: Target,
        len: usize,
        env: &mut Env<impl Io>,
    ) -> bool {
        let Some((path, from)) = self.find_exposure(target, len) else {
            self.tally(target, env);
            return false;
        };
        let token = self.token(path);
        let outcome = self.route(path, env);
        if outcome
            .and_then(|route| env.io.read(route, token, from, len, op))
            .is_err()
        {
            return false;
        }
        let since = env.shared.tick(env.io);
        self.reads.get_or_insert_default().open = Some(OpenRead {
            op,
            target,
            len,
            path,
            since,
        });
        self.watch_paths_by(since + self.rtt.earliest_timeout(), env.shared);
        true
    }

    /// Sends the NIC's open read by the lane instead.
    #[inline]
    pub fn repeat_read(&mut self, env: &mut Env<impl Io>) {
        if let Some(read) = self.reads.as_mut().and_then(|reads| reads.open.take()) {
            let frame = Frame::Read {
                op: read.op,
                target: read.target,
                len: read.len as u64,
            };
            self.session
                .enqueue(Lane::Data, frame, &[], &Buffer::default(), env);
            self.session.one_sided_until = self.session.outbox(Lane::Data).end();
        }
    }

    pub fn on_read(&mut self, op: u64, outcome: Result<&[u8], RailError>, env: &mut Env<impl Io>) {
        let Some(reads) = &mut self.reads else {
            return;
        };
        let Some(read) = reads.open.filter(|read| read.op == op) else {
            return;
        };
        let (Ok(bytes), Ok(op)) = (outcome, env.transfers.find_tx(self.session.id.peer, op)) else {
            return self.give_up_read(read, env);
        };
        reads.open = None;
        if let Some(into) = env.transfers.result_buffer(op) {
            env.io.store(into, bytes);
        }
        env.shared.stats.rails[self.paths[read.path].local.index()].bytes_received +=
            read.len as u64;
        env.transfers
            .end_tx(op, None, NEVER, &mut env.shared.completions);
    }

    /// Returns when to look again.
    pub(super) fn watch_read(&mut self, env: &mut Env<impl Io>) -> Nanos {
        let Some(read) = self.reads.as_ref().and_then(|reads| reads.open) else {
            return NEVER;
        };
        let due = read.since + self.rtt.earliest_timeout();
        if env.shared.now < due {
            return due;
        }
        self.give_up_read(read, env);
        NEVER
    }

    /// The peer asks for the span around `target`, on that rail. A refusal needs no answer.
    pub(in crate::connection) fn on_expose(
        &mut self,
        target: Target,
        rail: RailId,
        env: &mut Env<impl Io>,
    ) {
        let own = env.shared.network.rails.get(rail.index());
        let Some(own) = own.filter(|own| own.has_rdma && !own.is_reopening) else {
            return;
        };
        let end = End::new(rail.0, own.entry.generation);
        let exposed = &mut self.reads.get_or_insert_default().exposed;
        if !exposed.contains(&target.key) && exposed.is_full() {
            return;
        }
        let Some((start, len, on_rail)) = env.io.expose(rail, target, EXPOSED_SPAN) else {
            return;
        };
        if !exposed.contains(&target.key) {
            exposed.push(target.key);
        }
        env.shared.exposed_keys.insert(target.key);
        let exposure = Exposure {
            start: Target {
                address: start,
                ..target
            },
            len: len as u64,
            end,
            on_rail,
        };
        self.session
            .enqueue_control(Frame::Exposed(exposure), &[], env);
    }

    pub(in crate::connection) fn on_exposed(&mut self, exposure: Exposure, shared: &Shared) {
        let leads_there = |&index: &usize| {
            let path = &self.paths[index];
            path.remote.0 == exposure.end.rail
                && path.health.is_up()
                && shared.network[path.local].has_rdma
        };
        if let Some(path) = (0..self.paths.len()).find(leads_there) {
            let known = &mut self.reads.get_or_insert_default().known;
            known.retain(|(other, _)| other.start != exposure.start);
            if known.len() == MOST_EXPOSURES {
                known.remove(0);
            }
            known.push((exposure, path));
        }
    }

    /// The peer is closing that region, and waits for the acknowledgement.
    pub(in crate::connection) fn on_conceal(&mut self, key: u64, env: &mut Env<impl Io>) {
        if let Some(reads) = &mut self.reads {
            reads.known.retain(|(known, _)| known.start.key != key);
        }
        self.repeat_read(env);
        self.session.acks.due = 0;
        env.shared.ready.push(self.session.id.peer);
    }

    /// Tells the peer to forget a region, if it knows of it.
    pub fn conceal(&mut self, key: u64, env: &mut Env<impl Io>) {
        let Some(reads) = self.reads.as_mut().filter(|it| it.exposed.contains(&key)) else {
            return;
        };
        reads.exposed.retain(|exposed| *exposed != key);
        self.session
            .enqueue_control(Frame::Conceal { key }, &[], env);
        let (end, now) = (self.session.outbox(Lane::Control).end(), env.shared.now);
        reads.concealed.retain(|(.., until)| now < *until);
        reads.concealed.push((key, end, now + CONCEAL_PATIENCE));
    }

    /// Whether the peer may not have heard that yet, and is still waited for.
    pub fn is_concealing(&self, key: u64, now: Nanos) -> bool {
        let acked = self.session.outbox(Lane::Control).acked();
        let mut concealed = self.reads.iter().flat_map(|reads| &reads.concealed);
        concealed.any(|&(told, end, until)| told == key && acked.past(end) < 0 && now < until)
    }

    /// The path to read on, and the place in that rail's terms.
    fn find_exposure(&self, target: Target, len: usize) -> Option<(usize, Target)> {
        self.reads.as_ref()?.known.iter().find_map(|(known, path)| {
            let offset = target.address.checked_sub(known.start.address)?;
            let remote = self.paths[*path].remote;
            let generation = self.paths.remote_rails[remote.index()].generation;
            let is_good = known.start.key == target.key
                && offset.checked_add(len as u64)? <= known.len
                && known.end == End::new(remote.0, generation)
                && self.paths[*path].health.is_up();
            let from = Target {
                address: known.on_rail.address.wrapping_add(offset),
                ..known.on_rail
            };
            is_good.then_some((*path, from))
        })
    }

    /// Asks for a span that is read again and again, and ever more rarely if that is in vain.
    fn tally(&mut self, target: Target, env: &mut Env<impl Io>) {
        let quickest = self.paths.quickest(env.shared.now);
        let path = quickest.map(|index| &self.paths[index]);
        let Some(path) = path.filter(|path| env.shared.network[path.local].has_rdma) else {
            return;
        };
        let span = (target.key ^ (target.address / EXPOSED_SPAN as u64).rotate_left(32))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let tally = &mut self.reads.get_or_insert_default().tallies[(span >> 62) as usize];
        *tally = (
            span,
            if tally.0 == span {
                tally.1.wrapping_add(1)
            } else {
                1
            },
        );
        if tally.1 >= READS_BEFORE_EXPOSURE && tally.1.is_power_of_two() {
            let rail = path.remote.0;
            self.session
                .enqueue_control(Frame::Expose { target, rail }, &[], env);
        }
    }

    #[cold]
    fn give_up_read(&mut self, read: OpenRead, env: &mut Env<impl Io>) {
        if let Some(reads) = &mut self.reads {
            reads.known.retain(|&(_, path)| path != read.path);
        }
        self.repeat_read(env);
    }
}
