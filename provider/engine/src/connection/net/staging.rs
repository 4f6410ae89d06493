//! Chunks of device memory that their rail does not take. They pass through stages, and so many are
//! under way that the device's copies overlap the wire.

use std::collections::VecDeque;

use super::NetLink;
use crate::ids::Nanos;
use crate::io::{Io, RailRefusal};
use crate::limits::{MAX_CTS, MAX_PATHS, STAGE_SIZE};
use crate::shared::Env;
use crate::transfer::Cleared;
use crate::tuning::{CHUNK_PATIENCE, DEVICE_PATIENCE};
use crate::wire::frame::Frame;

#[derive(Debug, Default)]
pub(super) struct Staging {
    /// Chunks that wait for a stage, each with its path.
    unstaged: VecDeque<(usize, Cleared)>,
    copies: u32,
    /// When a copy last ended, or the first chunk began to wait.
    last_progress: Nanos,
    last_excuse: Nanos,
}

impl Staging {
    #[inline]
    pub fn awaits_stages(&self) -> bool {
        !self.unstaged.is_empty()
    }

    fn holds_chunks(&self) -> bool {
        self.copies > 0 || self.awaits_stages()
    }
}

impl NetLink {
    /// In the order in which the peer has cleared them, so that all paths begin early.
    pub(super) fn await_stage(&mut self, path: usize, cleared: Cleared, env: &mut Env<impl Io>) {
        let tag = cleared.cts.tag;
        if cleared.cts.len > STAGE_SIZE as u64 || self.staging.unstaged.len() >= MAX_PATHS * MAX_CTS
        {
            return self.ask_to_fetch(tag, env);
        }
        if !self.staging.holds_chunks() {
            self.staging.last_progress = env.shared.now;
        }
        let place = self
            .staging
            .unstaged
            .partition_point(|(_, it)| it.cts.tag < tag);
        self.staging.unstaged.insert(place, (path, cleared));
    }

    /// Begins as many copies as there are stages.
    pub(super) fn stage_cleared(&mut self, env: &mut Env<impl Io>) {
        let (session, now) = (self.session.id, env.shared.now);
        while let Some((path, mut cleared)) = self.staging.unstaged.pop_front() {
            let cts = cleared.cts;
            let op = env.transfers.find_tx(session.peer, cts.op).ok();
            let source = |op| (env.transfers).source(op, cts.offset as usize, cts.len as usize);
            let Some((op, from)) = op.and_then(|op| Some((op, source(op)?.address()))) else {
                continue;
            };
            let stages = &mut env.transfers.tx_stages;
            let to = match stages.take(session.peer, now, || env.io.add_stage(from)) {
                Ok(stage) => cleared.stage.insert(stage).chunk(cts.len as usize).extent,
                Err(RailRefusal::Busy) => return self.staging.unstaged.push_front((path, cleared)),
                Err(_) => {
                    self.ask_to_fetch(cts.tag, env);
                    continue;
                }
            };
            let begin = |copy| env.io.begin_copy(from, to, None, copy);
            match env.transfers.copy_out(op, session, (path, cleared), begin) {
                Ok(()) => self.staging.copies += 1,
                Err(_) => self.ask_to_fetch(cts.tag, env),
            }
        }
    }

    pub(in crate::connection) fn on_staged<I>(
        &mut self,
        path: usize,
        cleared: Cleared,
        env: &mut Env<I>,
    ) {
        self.end_copy(env.shared.now);
        // Either end may have been reopened meanwhile.
        if self.ends(path, env.shared) == (cleared.cts.from, cleared.cts.to) {
            self.paths[path].out.cts_queue.push_back(cleared);
            env.shared.ready.push(self.session.id.peer);
        }
    }

    pub(in crate::connection) fn on_unstaged(&mut self, tag: u64, env: &mut Env<impl Io>) {
        self.end_copy(env.shared.now);
        self.ask_to_fetch(tag, env);
    }

    /// The peer has pinged. It would fail a path whose pongs come and whose chunks do not.
    pub(super) fn excuse_held_chunks(&mut self, env: &mut Env<impl Io>) {
        let (staging, now) = (&mut self.staging, env.shared.now);
        let is_due = now > staging.last_excuse + CHUNK_PATIENCE / 4;
        if is_due && staging.holds_chunks() && now < staging.last_progress + DEVICE_PATIENCE {
            staging.last_excuse = now;
            self.session.enqueue_control(Frame::HeldUp, &[], env);
        }
    }

    pub(in crate::connection) fn on_held_up(&mut self) {
        self.paths.iter_mut().for_each(|path| path.forget_passes());
    }

    fn end_copy(&mut self, now: Nanos) {
        self.staging.copies -= 1;
        self.staging.last_progress = now;
    }

    /// The chunk of that tag will not come.
    pub(super) fn ask_to_fetch(&mut self, tag: u64, env: &mut Env<impl Io>) {
        self.session
            .enqueue_control(Frame::Unregistered { tag }, &[], env);
    }
}
