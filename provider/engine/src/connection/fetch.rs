//! Moves a transfer in frames of the control lane, where neither a rail nor the kernel will take
//! the buffers themselves. It costs two copies, and needs no registration.

use std::collections::VecDeque;

use super::lane::Lane;
use super::link::Link;
use super::liveness::Traffic;
use crate::buffer::Buffer;
use crate::completion::Violation;
use crate::ids::TxOpId;
use crate::io::Io;
use crate::limits::{MAX_FETCHES, SHM_EAGER};
use crate::shared::Env;
use crate::transfer::{Fin, Range, Transfers};
use crate::tuning::PIECE_BACKLOG;
use crate::wire::frame::Frame;

#[derive(Default)]
pub struct Fetches {
    /// What the peer was asked for. Its pieces come in this order.
    asked: VecDeque<Range>,
    /// What the peer has asked for: operation, offset and length.
    serving: VecDeque<(TxOpId, usize, usize)>,
}

impl Fetches {
    pub fn has_room(&self) -> bool {
        self.asked.len() < MAX_FETCHES
    }

    #[inline]
    pub fn is_serving(&self) -> bool {
        !self.serving.is_empty()
    }

    /// Returns the frame to send.
    pub fn ask(&mut self, range: Range, transfers: &Transfers) -> Frame {
        debug_assert!(self.has_room());
        self.asked.push_back(range);
        Frame::Fetch {
            op: transfers.source_of(&range),
            offset: range.offset as u64,
            len: range.to.len as u64,
        }
    }
}

pub(super) fn on_fetch<I>(
    link: &mut Link,
    name: u64,
    offset: usize,
    len: usize,
    env: &mut Env<I>,
) -> Result<(), Violation> {
    let session = link.session_mut();
    let op = env.transfers.find_tx(session.id.peer, name)?;
    let serving = &mut session.fetches.serving;
    if env.transfers.source(op, offset, len).is_none() || serving.len() >= MAX_FETCHES {
        return Err("a fetch outside its message");
    }
    serving.push_back((op, offset, len));
    env.shared.ready.push(session.id.peer);
    Ok(())
}

pub(super) fn on_piece(
    link: &mut Link,
    bytes: &[u8],
    env: &mut Env<impl Io>,
) -> Result<(), Violation> {
    let session = link.session_mut();
    let oldest = session
        .fetches
        .asked
        .front_mut()
        .filter(|oldest| bytes.len() <= oldest.to.len);
    let oldest = oldest.ok_or("bytes that nobody asked for")?;
    let range = oldest.take(bytes.len());
    if oldest.to.len == 0 {
        session.fetches.asked.pop_front();
        env.shared.ready.push(session.id.peer);
    }
    session.liveness.feed(Traffic::Chunks);
    env.io
        .store(&Buffer::single(range.to.address, range.to.len), bytes);
    if let Some(Fin(op)) = env.transfers.fill(range, &mut env.shared.completions) {
        link.put_fin(op, &[], env);
    }
    Ok(())
}

/// Puts pieces while the control lane is short. A ring takes them straight, or not at all.
pub(super) fn serve(link: &mut Link, env: &mut Env<impl Io>) {
    let (backlog, longest) = match link {
        Link::Shm(_) => (0, SHM_EAGER),
        Link::Net(_) => (
            PIECE_BACKLOG,
            SHM_EAGER.min(env.shared.settings.largest_payload()),
        ),
    };
    while link.session().outbox(Lane::Control).unacked() <= backlog {
        let serving = &mut link.session_mut().fetches.serving;
        let Some((op, offset, len)) = serving.front_mut() else {
            return;
        };
        let piece = env
            .transfers
            .source(*op, *offset, longest.min(*len))
            .unwrap_or_default();
        *offset += piece.len();
        *len -= piece.len();
        if *len == 0 || piece.is_empty() {
            serving.pop_front();
        }
        if !piece.is_empty() {
            link.put(Lane::Control, Frame::Piece, &[], &piece, env);
        }
    }
}
