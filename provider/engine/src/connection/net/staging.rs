//! Chunks of device memory that their rail does not take. They pass through stages, and so many are
//! under way that the device's copies overlap the wire.

use super::NetLink;
use crate::io::{Io, RailRefusal};
use crate::limits::{MAX_CTS, MAX_PATHS, STAGE_SIZE};
use crate::shared::Env;
use crate::transfer::Cleared;
use crate::wire::frame::Frame;

impl NetLink {
    /// In the order in which the peer has cleared them, so that all paths begin early.
    pub(super) fn await_stage(&mut self, path: usize, cleared: Cleared, env: &mut Env<impl Io>) {
        let tag = cleared.cts.tag;
        if cleared.cts.len > STAGE_SIZE as u64 || self.unstaged.len() >= MAX_PATHS * MAX_CTS {
            return self.ask_to_fetch(tag, env);
        }
        let place = self.unstaged.partition_point(|(_, it)| it.cts.tag < tag);
        self.unstaged.insert(place, (path, cleared));
    }

    /// Begins as many copies as there are stages.
    pub(super) fn stage_cleared(&mut self, env: &mut Env<impl Io>) {
        let (session, now) = (self.session.id, env.shared.now);
        while let Some((path, mut cleared)) = self.unstaged.pop_front() {
            let cts = cleared.cts;
            let op = env.transfers.find_tx(session.peer, cts.op).ok();
            let source = |op| (env.transfers).source(op, cts.offset as usize, cts.len as usize);
            let Some((op, from)) = op.and_then(|op| Some((op, source(op)?.address()))) else {
                continue;
            };
            let stages = &mut env.transfers.tx_stages;
            let to = match stages.take(session.peer, now, || env.io.add_stage(from)) {
                Ok(stage) => cleared.stage.insert(stage).chunk(cts.len as usize).extent,
                Err(RailRefusal::Busy) => return self.unstaged.push_front((path, cleared)),
                Err(_) => {
                    self.ask_to_fetch(cts.tag, env);
                    continue;
                }
            };
            let begin = |copy| env.io.begin_copy(from, to, None, copy);
            if (env.transfers.copy_out(op, session, (path, cleared), begin)).is_err() {
                self.ask_to_fetch(cts.tag, env);
            }
        }
    }

    pub(in crate::connection) fn on_staged<I>(
        &mut self,
        path: usize,
        cleared: Cleared,
        env: &mut Env<I>,
    ) {
        // Either end may have been reopened meanwhile.
        if self.ends(path, env.shared) == (cleared.cts.from, cleared.cts.to) {
            self.paths[path].out.cts_queue.push_back(cleared);
            env.shared.ready.push(self.session.id.peer);
        }
    }

    /// The chunk of that tag will not come.
    pub(in crate::connection) fn ask_to_fetch(&mut self, tag: u64, env: &mut Env<impl Io>) {
        self.session
            .enqueue_control(Frame::Unregistered { tag }, &[], env);
    }
}
