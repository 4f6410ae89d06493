//! Fills a transfer's ranges by a device's copies, and acts on the end of each copy.

use super::link::Link;
use super::session::Session;
use super::shm::ShmLink;
use super::{Connection, Flush};
use crate::device::Held;
use crate::io::{Io, Lent, Pull, RailRefusal};
use crate::limits::{MAX_CHUNK, STAGE_SIZE};
use crate::shared::Env;
use crate::transfer::{Copied, Range};

impl Connection {
    pub fn on_copy(&mut self, copied: Copied, env: &mut Env<impl Io>) {
        match (copied, self.link_mut()) {
            (Copied::Staged(path, cleared), Some(Link::Net(link))) => {
                link.on_staged(path, cleared, env)
            }
            (Copied::Unstaged(tag), Some(Link::Net(link))) => link.on_unstaged(tag, env),
            (Copied::Filled(Some(fin)), Some(link)) => link.finish(fin, env),
            (Copied::Unfilled(range), Some(link)) => link.session_mut().want_again(range, env),
            _ => {}
        }
    }
}

impl Session {
    /// The range's bytes have come into a stage.
    pub fn unstage(&mut self, range: Range, stage: Held, env: &mut Env<impl Io>) {
        let from = stage.extent.address;
        let begin = |copy| env.io.begin_copy(from, range.to, None, copy);
        if (env.transfers.copy_in(range, self.id, Some(stage), begin)).is_err() {
            self.want_again(range, env);
        }
    }

    fn want_again<I>(&mut self, range: Range, env: &mut Env<I>) {
        self.wanted.put_back(range);
        env.shared.ready.push(self.id.peer);
    }
}

impl ShmLink {
    /// For an oldest range with an end on a device: moves some of it, and returns how much the
    /// processor has copied. Or else it says how the flush ends.
    pub(super) fn pull_with_device(&mut self, env: &mut Env<impl Io>) -> Result<usize, Flush> {
        let (id, session) = (self.session.id, &mut self.session);
        let oldest = *session.wanted.front().ok_or(Flush::Done)?;
        if env.transfers.is_fetched(&oldest) {
            let range = session.wanted.take(MAX_CHUNK).ok_or(Flush::Done)?;
            self.fetch(range, env);
            return Ok(0);
        }
        if let Some(from) = env.transfers.imported(&oldest) {
            // A copy into pageable memory holds its caller up.
            let is_by_device = oldest.to.is_on_device();
            let most = if is_by_device { usize::MAX } else { MAX_CHUNK };
            let range = session.wanted.take(most).ok_or(Flush::Done)?;
            let begin = |copy| env.io.begin_copy(from, range.to, Some(id), copy);
            match env.transfers.copy_in(range, id, None, begin) {
                Ok(()) => env.shared.stats.shared_memory.bytes_received += range.to.len as u64,
                Err(_) => session.wanted.put_back(range),
            }
            return Ok(if is_by_device { 0 } else { range.to.len });
        }
        let stage = match oldest.is_from_device() {
            true => Err(RailRefusal::Unregistered),
            false => (env.transfers.rx_stages).take(id.peer, env.shared.now, || {
                env.io.add_stage(oldest.to.address)
            }),
        };
        let stage = match stage {
            Ok(stage) => stage,
            Err(RailRefusal::Busy) => return Err(Flush::Done),
            Err(_) => {
                env.transfers.fall_back_to_fetch(oldest.op);
                return Ok(0);
            }
        };
        let range = session.wanted.take(STAGE_SIZE).ok_or(Flush::Done)?;
        let from = Lent {
            op: env.transfers.source_of(&range),
            offset: range.offset,
            address: range.from,
        };
        if env
            .io
            .pull(id, from, stage.chunk(range.to.len).extent, None)
            == Pull::Copied
        {
            env.shared.stats.shared_memory.bytes_received += range.to.len as u64;
            session.unstage(range, stage, env);
        } else {
            self.fetch(range, env);
        }
        Ok(range.to.len)
    }
}
