//! The rings that this end reads.

use std::ops::Range;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use plait_engine::wire::Malformed;
use plait_engine::{Engine, Io, MILLIS, Nanos, Pace, SECONDS, SessionId};

use super::bootstrap::{Bootstrap, Caller};
use super::ring::bounce::{Request, Staging};
use super::ring::{Garbled, Reader};
use super::single_copy::Lender;
use super::tx::{Errand, HasRings, TxRings};
use crate::{process, setup};

/// Records taken from one ring before the next gets its turn.
const BATCH: usize = 64;
/// The polls that wait a moment for a record, by the empty ones before them: an answer comes soon
/// or not at all. The first does not, since programs poll until nothing is left before they go on.
const LINGERING_POLLS: Range<u8> = 1..6;
const LINGERING_LOOKS: usize = 8;
/// How often rings that have brought nothing are checked for a writer.
const ORPHAN_CHECK: Nanos = SECONDS;
/// A peer that leaves its bounce buffer full for this long gets no more help with that copy.
const STAGING_PATIENCE: Nanos = MILLIS;

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// Until its first record is read.
    Unknown,
    Session(SessionId),
    /// It is of no more use.
    Nobody,
}

const LEAST_ROOM: usize = 256;

struct RxRing {
    reader: Reader,
    owner: Owner,
    /// If that is visible from here.
    writer: Option<Pid>,
}

/// A pipelined copy that waits for room. There is one at a time: peers that shared this end's core
/// would be quicker alone.
struct Job {
    session: SessionId,
    request: Request,
    last_piece: Nanos,
}

pub struct RxRings {
    job: Option<Job>,
    /// Since the last one that found something.
    empty_polls: u8,
    /// Where an answer to the latest record would go. See [`super::ReplyLine`].
    pub reply_line: usize,
    rings: Vec<RxRing>,
    has_unowned: bool,
    room: Vec<u8>,
    next_orphan_check: Nanos,
    /// The number of the background thread's watch that holds the bootstrap socket.
    pub watched_in: u64,
}

impl Default for RxRings {
    fn default() -> Self {
        Self {
            job: None,
            empty_polls: 0,
            reply_line: 0,
            rings: Vec::new(),
            has_unowned: false,
            room: Bootstrap::room(),
            next_orphan_check: 0,
            watched_in: 0,
        }
    }
}

impl RxRings {
    /// Hands the engine what the rings hold. True when there was something.
    #[inline(always)]
    pub fn poll(&mut self, engine: &mut Engine, tx: &mut (impl Io + HasRings), pace: Pace) -> bool {
        if self.has_unowned || !tx.rings().errands.is_empty() {
            self.run_errands(tx.rings());
        }
        let mut has_found = self.job.is_some() && self.resume_job(engine, pace);
        if pace == Pace::Spinning
            && LINGERING_POLLS.contains(&self.empty_polls)
            && self.job.is_none()
            && engine.is_flushed()
        {
            self.linger();
        }
        for ring in self
            .rings
            .iter_mut()
            .filter(|ring| ring.reader.has_record())
        {
            ring.drain(&mut self.job, engine, tx, pace);
            match ring.owner {
                Owner::Session(session) => self.reply_line = tx.rings().prefetch_line(session),
                owner => self.has_unowned |= owner == Owner::Nobody,
            }
            has_found = true;
        }
        self.empty_polls = match has_found {
            true => 0,
            false => self.empty_polls.saturating_add(1),
        };
        has_found
    }

    /// Takes the rings that peers have left at the bootstrap socket. True when there was one.
    pub fn accept(&mut self, tx: &TxRings, now: Nanos) -> bool {
        let Some(bootstrap) = &tx.bootstrap else {
            return false;
        };
        if now >= self.next_orphan_check {
            self.next_orphan_check = now + ORPHAN_CHECK;
            self.rings.retain(|ring| !ring.is_orphan());
        }
        let before = self.rings.len();
        for caller in std::iter::from_fn(|| bootstrap.answer(&mut self.room)).take(BATCH) {
            match caller {
                Caller::Doorbell => {}
                Caller::Waiting => {
                    process::tell_of_descriptor_shortage();
                    break;
                }
                Caller::Ring(file, writer) => match Reader::open(&file) {
                    Ok(reader) => self.rings.push(RxRing {
                        reader,
                        owner: Owner::Unknown,
                        writer,
                    }),
                    Err(error) => {
                        setup::alert_once(format!("refused a peer's shared memory: {error}"))
                    }
                },
            }
            bootstrap.dismiss();
        }
        self.rings.len() > before
    }

    /// Whether all that the session's peer may have written has been read.
    pub fn is_drained(&mut self, session: SessionId, tx: &TxRings, now: Nanos) -> bool {
        self.accept(tx, now);
        let mut possible = self
            .rings
            .iter()
            .filter(|ring| [Owner::Unknown, Owner::Session(session)].contains(&ring.owner));
        possible.all(|ring| !ring.reader.has_record())
    }

    /// Whether the session's peer has not given this end up, and so still lends its buffers.
    pub fn is_open(&self, session: SessionId) -> bool {
        let is_its = |ring: &&RxRing| ring.owner == Owner::Session(session);
        (self.rings.iter().find(is_its)).is_some_and(|ring| ring.reader.cookie().0 != 0)
    }

    /// True when the coming sleep must be short.
    pub fn announce_sleep(&self) -> bool {
        self.rings.iter().fold(false, |is_new, ring| {
            is_new | ring.reader.announce_sleep() | ring.reader.has_record()
        })
    }

    /// A caller that spins spends most of each round outside the poll, and sees nothing there.
    #[inline(always)]
    fn linger(&self) {
        for _ in 0..LINGERING_LOOKS / self.rings.len().max(1) {
            if self.rings.iter().any(|ring| ring.reader.has_record()) {
                return;
            }
            std::hint::spin_loop();
        }
    }

    /// True when it has got further.
    #[inline(never)]
    fn resume_job(&mut self, engine: &Engine, pace: Pace) -> bool {
        let Some(job) = self.job.take().filter(|_| pace != Pace::Thorough) else {
            return false;
        };
        let owner = Owner::Session(job.session);
        let ring = self.rings.iter_mut().find(|ring| ring.owner == owner);
        ring.is_some_and(|ring| ring.stage(job, &mut self.job, engine))
    }

    #[cold]
    fn run_errands(&mut self, tx: &mut TxRings) {
        for errand in tx.errands.drain(..) {
            match errand {
                Errand::ReadOwn(session, reader) => self.rings.push(RxRing {
                    reader,
                    owner: Owner::Session(session),
                    writer: None,
                }),
                Errand::Close(session) => self
                    .rings
                    .retain(|ring| ring.owner != Owner::Session(session)),
                Errand::RequestAccess(session) => {
                    let ring = self
                        .rings
                        .iter_mut()
                        .find(|ring| ring.owner == Owner::Session(session));
                    if !ring.is_some_and(|ring| ring.reader.request_access()) {
                        tx.lenders.remove(&session);
                    }
                }
            }
        }
        self.rings.retain(|ring| ring.owner != Owner::Nobody);
        // A crowd that has left must not keep its room.
        let room = 4 * self.rings.len() + LEAST_ROOM;
        self.rings.shrink_to(room);
        tx.lenders.shrink_to(room);
        self.has_unowned = false;
    }
}

impl RxRing {
    #[inline(always)]
    fn drain(
        &mut self,
        job: &mut Option<Job>,
        engine: &mut Engine,
        tx: &mut (impl Io + HasRings),
        pace: Pace,
    ) {
        for _ in 0..BATCH {
            let record = match self.reader.peek() {
                Ok(Some(record)) => record,
                Ok(None) => return,
                Err(Garbled) => {
                    engine.refuse_packet(None, Malformed::Invalid("a length that leaves its ring"));
                    self.owner = Owner::Nobody;
                    return;
                }
            };
            let len = record.len();
            if let Owner::Session(session) = self.owner {
                match Request::decode(record) {
                    None => engine.on_record(tx, session, record),
                    // The background thread would take the core from an application that computes.
                    Some(_) if pace == Pace::Thorough || !tx.rings().allows_pipelining => {}
                    Some(request) => self.on_request(session, request, job, engine),
                }
            } else {
                engine.tick(tx);
                let Some(session) = engine.on_first_record(tx, record) else {
                    self.owner = Owner::Nobody;
                    return;
                };
                self.adopt(session, tx.rings());
            }
            self.reader.consume(len);
        }
    }

    #[inline(never)]
    fn on_request(
        &mut self,
        session: SessionId,
        request: Request,
        waiting: &mut Option<Job>,
        engine: &Engine,
    ) {
        // A peer that asks again has given up its last request.
        waiting.take_if(|job| job.session == session);
        if waiting.is_none() {
            let job = Job {
                session,
                request,
                last_piece: engine.now(),
            };
            self.stage(job, waiting, engine);
        }
    }

    /// Leaves the job `waiting` if it needs more room. True when it has got further.
    fn stage(&mut self, mut job: Job, waiting: &mut Option<Job>, engine: &Engine) -> bool {
        let Request {
            op, offset, len, ..
        } = job.request;
        let Some(from) = engine.lent(job.session, op, offset, len) else {
            return false;
        };
        // SAFETY: the engine has just said that the operation is open, so its buffer may be read.
        let staging = unsafe { self.reader.stage(&mut job.request, &from) };
        if staging == Staging::Filled {
            job.last_piece = engine.now();
        }
        if staging != Staging::Over && engine.now() < job.last_piece + STAGING_PATIENCE {
            *waiting = Some(job);
        }
        staging != Staging::StillFull
    }

    #[cold]
    fn adopt(&mut self, session: SessionId, tx: &mut TxRings) {
        self.owner = Owner::Session(session);
        if let Some(writer) = self.writer.filter(|_| tx.allows_single_copy) {
            tx.lenders
                .insert(session, Lender::Process(writer, self.reader.cookie()));
        }
    }

    /// Its writer has gone between handing it over and the first record.
    fn is_orphan(&self) -> bool {
        self.owner == Owner::Unknown
            && (self.reader.cookie().0 == 0
                || self
                    .writer
                    .is_some_and(|writer| kill(writer, None) == Err(Errno::ESRCH)))
            && !self.reader.has_record()
    }
}
