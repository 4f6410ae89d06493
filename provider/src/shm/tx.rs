//! The rings that this end writes, and its ways into peers' memory.

mod pull;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::socket::UnixAddr;
use plait_config::Settings;
use plait_engine::{Address, Buffer, RingOpening, SessionId};
use rustc_hash::FxHashMap;

use super::bootstrap::{self, Bootstrap};
use super::pacing::Pacing;
use super::pipelining::{Backoff, Users};
use super::race::Race;
use super::reply_line::prefetch_for_write;
use super::ring::{self, Reader, Writer};
use super::single_copy::Lender;
use crate::{clock, setup};

/// Links beyond this many get small rings: a node's rings grow with the square of its ranks.
const LARGE_RINGS: usize = 16;

struct TxRing {
    writer: Writer,
    session: SessionId,
    /// The reader's socket. `None` for the link to this endpoint itself.
    reader: Option<UnixAddr>,
    backoff: Backoff,
    race: Race,
    pacing: Pacing,
}

/// What the receiving half is to do when it is next polled.
pub(super) enum Errand {
    ReadOwn(SessionId, Reader),
    Close(SessionId),
    /// The kernel has refused a read of the peer's memory.
    RequestAccess(SessionId),
}

pub trait HasRings {
    fn rings(&mut self) -> &mut TxRings;
}

pub struct TxRings {
    incarnation: u64,
    pub(super) bootstrap: Option<Bootstrap>,
    pub(super) allows_single_copy: bool,
    pub(super) allows_pipelining: bool,
    bounce_users: Users<SessionId>,
    /// By peer.
    rings: Vec<Option<Box<TxRing>>>,
    open: usize,
    opened: u64,
    pub(super) lenders: FxHashMap<SessionId, Lender>,
    pub(super) errands: Vec<Errand>,
}

impl TxRings {
    /// Without `is_shared` it only carries an endpoint's messages to itself.
    pub fn new(incarnation: u64, is_shared: bool, settings: &Settings) -> Self {
        let bootstrap = is_shared
            .then(|| Bootstrap::open(incarnation))
            .transpose()
            .unwrap_or_else(|error| {
                setup::alert_once(format!(
                    "cannot use shared memory ({error}); peers on this node are reached by rail"
                ));
                None
            });
        Self {
            incarnation,
            bootstrap,
            allows_single_copy: settings.single_copy,
            allows_pipelining: settings.pipelined_copy,
            bounce_users: Users::none(),
            rings: Vec::new(),
            open: 0,
            opened: 0,
            lenders: FxHashMap::default(),
            errands: Vec::new(),
        }
    }

    pub fn bootstrap_socket(&self) -> Option<BorrowedFd<'_>> {
        self.bootstrap.as_ref().map(Bootstrap::as_fd)
    }

    pub fn open(&mut self, session: SessionId, address: &Address) -> RingOpening {
        match self.create(session, address) {
            Ok(ring) => {
                self.rings
                    .resize_with(self.rings.len().max(session.peer.index() + 1), || None);
                self.rings[session.peer] = Some(Box::new(ring));
                self.open += 1;
                RingOpening::Open
            }
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAGAIN | libc::ETOOMANYREFS | libc::ENOBUFS)
                ) =>
            {
                RingOpening::Busy
            }
            Err(error) => {
                tracing::info!("no shared memory with {address}: {error}");
                RingOpening::Absent
            }
        }
    }

    /// # Safety
    /// The buffer may be read.
    #[inline(always)]
    pub unsafe fn write(
        &mut self,
        session: SessionId,
        head: &[u8],
        bytes: &[u8],
        buffer: &Buffer,
    ) -> bool {
        let Some(Some(ring)) = self.rings.get_mut(session.peer.index()) else {
            return false;
        };
        debug_assert_eq!(ring.session, session);
        // SAFETY: the caller's promise.
        let was_written = unsafe { ring.writer.write(head, bytes, buffer) };
        ring.writer.answer_access_request(self.allows_single_copy);
        if ring.writer.must_wake_reader() {
            self.ring_doorbell(session);
        }
        was_written
    }

    /// Returns the address of the line that the session's next record begins on.
    #[inline(always)]
    pub(super) fn prefetch_line(&self, session: SessionId) -> usize {
        let Some(Some(ring)) = self.rings.get(session.peer.index()) else {
            return 0;
        };
        let line = ring.writer.next_line();
        prefetch_for_write(line);
        line
    }

    pub fn await_room(&mut self, session: SessionId, records: usize, len: usize) -> bool {
        let Some(TxRing { writer, pacing, .. }) = self.ring_of(session) else {
            return false;
        };
        if writer.has_room(records, len) {
            return true;
        }
        if 2 * len > writer.size() || writer.is_reader_asleep() {
            return false;
        }
        let until = clock::now() + pacing.patience(writer.limit(), len);
        while clock::now() < until {
            if writer.has_room(records, len) {
                pacing.on_room(len);
                return true;
            }
        }
        pacing.on_wait_in_vain(writer.limit());
        false
    }

    pub fn close(&mut self, session: SessionId) {
        let ring = self.rings.get_mut(session.peer.index());
        self.open -= usize::from(
            ring.and_then(|ring| ring.take_if(|ring| ring.session == session))
                .is_some(),
        );
        self.lenders.remove(&session);
        self.bounce_users.remove(session);
        self.errands.push(Errand::Close(session));
    }

    pub fn lender(&self, session: SessionId) -> Option<Lender> {
        self.lenders.get(&session).copied()
    }

    /// Whether the process at the other end has gone.
    pub fn has_no_reader(&self, session: SessionId) -> bool {
        self.reader_of(session).is_some_and(bootstrap::is_absent)
    }

    fn create(&mut self, session: SessionId, address: &Address) -> io::Result<TxRing> {
        let size = if self.open < LARGE_RINGS {
            ring::LARGEST
        } else {
            ring::SMALLEST
        };
        // A later ring may be mapped where a closed one was, and must not pass for it.
        self.opened += 1;
        let (writer, file) = Writer::create(
            size,
            (self.incarnation ^ self.opened.rotate_right(16)) << 1 | 1,
        )?;
        let reader = match &self.bootstrap {
            Some(bootstrap) if address.incarnation != self.incarnation => {
                let reader = bootstrap.address(address.incarnation)?;
                bootstrap.call(&reader, Some(&file))?;
                Some(reader)
            }
            _ => {
                self.errands
                    .push(Errand::ReadOwn(session, Reader::open(&file)?));
                self.lenders.insert(session, Lender::ThisProcess);
                None
            }
        };
        Ok(TxRing {
            writer,
            session,
            reader,
            backoff: Backoff::default(),
            race: Race::default(),
            pacing: Pacing::default(),
        })
    }

    fn ring_of(&mut self, session: SessionId) -> Option<&mut TxRing> {
        let ring = self.rings.get_mut(session.peer.index())?.as_deref_mut();
        ring.filter(|ring| ring.session == session)
    }

    fn reader_of(&self, session: SessionId) -> Option<&UnixAddr> {
        let ring = self.rings.get(session.peer.index())?.as_ref();
        ring.filter(|ring| ring.session == session)?.reader.as_ref()
    }

    /// One that finds no room is heard with those before it, or when the sleep ends.
    #[cold]
    fn ring_doorbell(&self, session: SessionId) {
        if let Some((bootstrap, reader)) = self.bootstrap.as_ref().zip(self.reader_of(session)) {
            let _ = bootstrap.call(reader, None);
        }
    }
}
