//! Moves a transfer in frames of the control lane, where neither a rail nor the kernel will take
//! the buffers themselves. It costs two copies, and needs no registration. A device is asked for
//! whole blocks of pieces.

use std::collections::VecDeque;

use super::lane::Lane;
use super::link::Link;
use super::liveness::Traffic;
use crate::buffer::Buffer;
use crate::completion::Violation;
use crate::device::CopyFailed;
use crate::ids::TxOpId;
use crate::io::Io;
use crate::limits::{MAX_FETCHES, SHM_EAGER};
use crate::shared::Env;
use crate::transfer::{Range, Transfers};
use crate::tuning::{FETCH_BLOCK, PIECE_BACKLOG};
use crate::wire::frame::Frame;

#[derive(Default)]
pub struct Fetches {
    /// What the peer was asked for. Its pieces come in this order.
    asked: VecDeque<Range>,
    /// What the peer has asked for: operation, offset and length.
    serving: VecDeque<(TxOpId, usize, usize)>,
    /// The pieces of the oldest range that have not gone to its device yet.
    gathered: Vec<u8>,
    /// A block from a device, and how much of it has been put.
    read_ahead: (Vec<u8>, usize),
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
    let Fetches {
        asked, gathered, ..
    } = &mut session.fetches;
    let len = gathered.len() + bytes.len();
    let oldest = asked.front_mut().filter(|oldest| len <= oldest.to.len);
    let oldest = oldest.ok_or("bytes that nobody asked for")?;
    session.liveness.feed(Traffic::Chunks);
    let to = Buffer::single(oldest.to.address, len);
    if oldest.to.is_on_device() {
        gathered.extend_from_slice(bytes);
        if len < oldest.to.len.min(FETCH_BLOCK) {
            return Ok(());
        }
        if env.io.store_on_device(&to, gathered).is_err() {
            env.transfers.spoil(oldest.op);
        }
    } else {
        env.io.store(&to, bytes);
    }
    fill_oldest(link, len, env);
    Ok(())
}

pub(super) fn on_unreadable(link: &mut Link, env: &mut Env<impl Io>) -> Result<(), Violation> {
    let oldest = link.session().fetches.asked.front();
    let oldest = *oldest.ok_or("an answer to no fetch")?;
    env.transfers.spoil(oldest.op);
    fill_oldest(link, oldest.to.len, env);
    Ok(())
}

fn fill_oldest(link: &mut Link, len: usize, env: &mut Env<impl Io>) {
    let session = link.session_mut();
    let Fetches {
        asked, gathered, ..
    } = &mut session.fetches;
    let range = asked[0].take(len);
    gathered.clear();
    if asked[0].to.len == 0 {
        asked.pop_front();
        *gathered = Vec::new();
        env.shared.ready.push(session.id.peer);
    }
    if let Some(fin) = env.transfers.fill(range, &mut env.shared.completions) {
        link.finish(fin, env);
    }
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
        let Some(&(op, offset, len)) = link.session().fetches.serving.front() else {
            return;
        };
        let served = match env.transfers.source(op, offset, len).filter(|_| len > 0) {
            None => len,
            Some(rest) if rest.is_on_device() => put_from_device(link, &rest, longest, env)
                .unwrap_or_else(|CopyFailed| {
                    link.put(Lane::Control, Frame::Unreadable, &[], &Buffer::EMPTY, env);
                    len
                }),
            Some(rest) => {
                let piece = rest.slice(0, longest.min(len)).unwrap_or_default();
                link.put(Lane::Control, Frame::Piece, &[], &piece, env);
                piece.len()
            }
        };
        let fetches = &mut link.session_mut().fetches;
        fetches.serving[0] = (op, offset + served, len - served);
        if served == len {
            fetches.serving.pop_front();
            fetches.read_ahead = Default::default();
        }
    }
}

/// Returns the length of the piece.
fn put_from_device(
    link: &mut Link,
    rest: &Buffer,
    longest: usize,
    env: &mut Env<impl Io>,
) -> Result<usize, CopyFailed> {
    let (mut block, mut put) = std::mem::take(&mut link.session_mut().fetches.read_ahead);
    if put == block.len() {
        put = 0;
        block.clear();
        let next = rest
            .slice(0, rest.len().min(FETCH_BLOCK))
            .unwrap_or_default();
        env.io.load_from_device(&next, &mut block)?;
    }
    let len = longest.min(block.len() - put);
    link.put(
        Lane::Control,
        Frame::Piece,
        &block[put..][..len],
        &Buffer::EMPTY,
        env,
    );
    link.session_mut().fetches.read_ahead = (block, put + len);
    Ok(len)
}
