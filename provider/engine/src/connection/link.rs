//! What carries a session: rails or shared memory. All that differs between the two is chosen here.

use super::Flush;
use super::assembly::Assembly;
use super::failure::Failure;
use super::fetch;
use super::lane::Lane;
use super::net::NetLink;
use super::session::Session;
use super::shm::ShmLink;
use crate::buffer::Buffer;
use crate::completion::{Cause, Completion, Fault, Operation, Refusal, Violation};
use crate::device::host_copy;
use crate::ids::{NEVER, Nanos};
use crate::io::Io;
use crate::limits::{HEADER_COST, INJECT_SIZE, SHM_EAGER, WINDOW};
use crate::notice::FailedOp;
use crate::request::{Level, Send};
use crate::shared::{Env, Shared};
use crate::transfer::{Fin, Source, TxBuffer};
use crate::tuning::{LONGEST_CREDIT_REQUEST_PAUSE, SHM_BACKLOG};
use crate::wire::address::Address;
use crate::wire::frame::{Frame, decode_extents, encode_extents, ipc_handle_in};

pub(super) enum Link {
    Net(Box<NetLink>),
    Shm(Box<ShmLink>),
}

impl Link {
    #[inline(always)]
    pub fn session(&self) -> &Session {
        match self {
            Self::Net(link) => &link.session,
            Self::Shm(link) => &link.session,
        }
    }

    #[inline(always)]
    pub fn session_mut(&mut self) -> &mut Session {
        match self {
            Self::Net(link) => &mut link.session,
            Self::Shm(link) => &mut link.session,
        }
    }

    #[inline(always)]
    pub fn is_shm(&self) -> bool {
        matches!(self, Self::Shm(_))
    }

    /// Whether it is settled what carries the session.
    pub fn is_chosen(&self) -> bool {
        !matches!(self, Self::Shm(link) if !link.is_open())
    }

    /// The largest payload to copy into one frame.
    #[inline]
    pub fn frame_limit(&self, shared: &Shared) -> usize {
        let settings = &shared.settings;
        match self {
            Self::Shm(link) if link.session.greeting.is_some() => SHM_EAGER,
            // Until the peer answers by ring, it may yet come by rail.
            Self::Shm(_) => SHM_EAGER.min(settings.largest_payload()),
            Self::Net(_) => settings.eager_limit.min(settings.largest_payload()),
        }
    }

    #[inline]
    fn is_eager(&self, len: usize, shared: &Shared) -> bool {
        len <= self.frame_limit(shared)
            || matches!(self, Self::Net(link) if len <= link.eager_limit(shared))
    }

    /// Whether the data lane takes another frame. One that is out of credit does not drain, and
    /// must still take RTS frames.
    #[inline]
    pub fn has_room(&self) -> bool {
        let backlog = if self.is_shm() { SHM_BACKLOG } else { WINDOW };
        self.session().outbox(Lane::Data).unacked() < backlog
            || self.session().tx_credit.is_overdrawn()
    }

    #[inline(always)]
    pub fn put(
        &mut self,
        lane: Lane,
        frame: Frame,
        bytes: &[u8],
        buffer: &Buffer,
        env: &mut Env<impl Io>,
    ) {
        match self {
            Self::Net(link) => {
                link.take_deferred(env.shared);
                link.session.enqueue(lane, frame, bytes, buffer, env)
            }
            Self::Shm(link) => link.put(lane, frame, bytes, buffer, env),
        }
    }

    /// Tells the application to try again.
    #[cold]
    pub fn refuse(&mut self, op: FailedOp, shared: &mut Shared) -> Refusal {
        self.session_mut().liveness.attempt = Some(op);
        shared.last_refusal = Some(shared.now);
        self.session_mut().need(shared);
        Refusal::Busy
    }

    /// Eager, or by rendezvous. A message to a peer that had not answered is not reported as sent.
    #[inline]
    pub fn send(
        &mut self,
        send: &Send,
        had_answered: bool,
        env: &mut Env<impl Io>,
    ) -> Result<(), Refusal> {
        let len = send.buffer.len();
        let is_on_device = send.buffer.is_on_device();
        let is_eager = match is_on_device {
            true => len <= self.frame_limit(env.shared),
            false => self.is_eager(len, env.shared),
        };
        let (session, cost) = (self.session_mut(), HEADER_COST + len as u64);
        let has_credit = match len {
            ..=INJECT_SIZE => !session.tx_credit.is_overdrawn(),
            _ => session.tx_credit.covers_payload(cost),
        };
        if send.is_injected && !has_credit && !session.tx_credit.take_trickle(cost as usize) {
            let op = FailedOp {
                operation: Operation::Send,
                tag: send.envelope.tag,
            };
            return Err(self.refuse(op, env.shared));
        }
        let completion = |context| Completion {
            len,
            ..Completion::new(context, Operation::Send, send.envelope)
        };
        if send.is_injected || has_credit && is_eager && send.level != Level::Matched {
            match self {
                Self::Net(link) if !is_on_device && link.wants_segments(len, env.shared) => {
                    link.put_segments(send, env)
                }
                _ => {
                    let (bytes, buffer) = host_copy(env.io, send.buffer)?;
                    self.put(
                        Lane::Data,
                        Frame::Eager(send.envelope),
                        &bytes,
                        &buffer,
                        env,
                    );
                }
            }
            match send.context {
                Some(context) if send.level == Level::Copied && had_answered => {
                    env.complete(completion(context))
                }
                Some(context) => self.await_answer(send.level, completion(context), env),
                None => {}
            }
        } else {
            self.send_rts(send, completion(send.context.unwrap_or_default()), env);
        }
        if !send.envelope.tagged {
            let session = self.session_mut();
            session.untagged_until = session.outbox(Lane::Data).end();
        }
        Ok(())
    }

    /// Returns the operation's name on the wire.
    pub fn begin_tx<I>(
        &mut self,
        buffer: TxBuffer,
        completion: Completion,
        env: &mut Env<I>,
    ) -> u64 {
        let session = self.session_mut();
        session.need(env.shared);
        env.transfers
            .begin_tx(session.id.peer, buffer, completion, env.shared.now)
    }

    /// Pulls from the peer's operation `op`, which has listed those extents, as much as fits.
    pub fn begin_rx(
        &mut self,
        op: u64,
        extents: &[u8],
        to: &Buffer,
        completion: Completion,
        env: &mut Env<impl Io>,
    ) {
        let buffer = decode_extents(extents).unwrap_or_default();
        let handle = ipc_handle_in(extents).filter(|_| self.is_shm());
        let session = self.session_mut();
        let import = handle.and_then(|it| {
            env.io
                .import(session.id, it, *buffer.extents().first()?, to)
        });
        let completions = &mut env.shared.completions;
        let fin = env.transfers.begin_rx(
            session.id.peer,
            Source { op, buffer, import },
            to,
            completion,
            &mut session.wanted,
            completions,
        );
        session.need(env.shared);
        env.shared.ready.push(session.id.peer);
        if let Some(fin) = fin {
            self.finish(fin, env);
        }
    }

    pub fn finish(&mut self, Fin(frame): Fin, env: &mut Env<impl Io>) {
        self.put(Lane::Control, frame, &[], &Buffer::EMPTY, env);
    }

    pub fn put_fin(&mut self, op: u64, result: &[u8], env: &mut Env<impl Io>) {
        self.put(
            Lane::Control,
            Frame::Fin { op, denied: false },
            result,
            &Buffer::default(),
            env,
        );
    }

    /// Puts a frame whose payload lists the extents of a buffer that the peer is to pull.
    pub fn put_extents(&mut self, lane: Lane, frame: Frame, of: &Buffer, env: &mut Env<impl Io>) {
        let extents = encode_extents(of, self.is_shm());
        let handle = match *of.extents() {
            [only] if only.is_on_device() && self.is_shm() => env.io.export(only),
            _ => None,
        };
        match handle {
            Some(handle) => self.put(
                lane,
                frame,
                &[&extents, &handle[..]].concat(),
                &Buffer::EMPTY,
                env,
            ),
            None => self.put(lane, frame, &extents, &Buffer::EMPTY, env),
        }
    }

    #[inline]
    pub fn flush(&mut self, env: &mut Env<impl Io>) -> Result<Flush, Violation> {
        match self {
            Self::Net(link) if !link.session.fetches.is_serving() => link.flush(env),
            Self::Shm(link) if !link.session.fetches.is_serving() => Ok(link.flush(env)),
            _ => self.flush_with_pieces(env),
        }
    }

    /// Asks for credit, and so tells the peer why. Returns when to ask again.
    pub fn request_credit(&mut self, env: &mut Env<impl Io>) -> Nanos {
        let (due, now) = (self.session().credit_request_due(), env.shared.now);
        if now < due {
            return due;
        }
        self.session_mut().observe(false, 0, env);
        let is_answering = self.session().is_answering(now);
        let must_wait = match self {
            _ if !is_answering => false,
            Self::Net(link) => !link.ping_for_credit(env),
            Self::Shm(link) => {
                link.ping(env);
                false
            }
        };
        if must_wait {
            return NEVER;
        }
        let requests = &mut self.session_mut().credit_requests;
        requests.elapse(LONGEST_CREDIT_REQUEST_PAUSE, now);
        requests.next
    }

    /// Gives back what the session has held outside itself.
    pub fn close(&mut self, env: &mut Env<impl Io>) {
        if self.is_chosen() {
            env.shared.credit.leave();
        }
        if let Self::Net(link) = self {
            link.note_speeds(&mut env.shared.stats);
            link.release_routes(env.io);
        }
        env.io.close_ring(self.session().id);
        let outboxes = &mut self.session_mut().outboxes;
        outboxes
            .iter_mut()
            .for_each(|outbox| outbox.abandon(&mut env.shared.pool));
    }

    /// Ends the session, and all that is open in it. Posted receives are the caller's to end. Also
    /// returns a send that was reported complete, and never acknowledged.
    pub fn into_failure(
        mut self,
        cause: Cause,
        env: &mut Env<impl Io>,
    ) -> (Failure, Option<FailedOp>) {
        let now = env.shared.now;
        if let Self::Net(link) = &mut self {
            link.take_deferred(env.shared);
        }
        let (rails, rail_code) = match &self {
            Self::Net(link) => (link.describe(env.shared), link.last_rail_code()),
            Self::Shm(link) => (link.describe(cause, now), 0),
        };
        let (peer, outbox) = (self.session().id.peer, self.session().outbox(Lane::Data));
        let unacknowledged = (outbox.unacked() > 0 && env.transfers.work(peer).one_sided == 0)
            .then(|| FailedOp {
                operation: Operation::Send,
                tag: outbox.outline(outbox.acked()).1,
            });
        self.close(env);
        let session = self.session_mut();
        let awaited_since = session.liveness.in_trouble_since();
        let mut failure = Failure {
            address: Address {
                contacts: Vec::new(),
                ..std::mem::take(&mut session.address)
            },
            had_answered: session.greeting.is_some(),
            cause,
            elapsed: awaited_since.map_or(0, |since| now - since),
            rails: env.shared.share_rail_states(rails),
            rail_code,
            ends_receives: cause != Cause::Closed,
            announced: None,
            awaited_since,
            last_peek: session.liveness.last_peek,
            timer: NEVER,
        };
        // A call that the application is still trying. After a reset it will succeed.
        if let Some(op) = session
            .liveness
            .attempt
            .filter(|_| !matches!(cause, Cause::Closed | Cause::Reset))
        {
            failure.report(op, env.shared);
        }
        let half_filled = session.assembly.take().and_then(Assembly::into_receive);
        let half_filled = half_filled.map(|receive| Completion { len: 0, ..receive });
        let sends = session.awaiting.drain(..).map(|(_, send)| send);
        for completion in sends.chain(half_filled) {
            let report = failure.report(FailedOp::of(&completion), env.shared);
            env.shared
                .completions
                .push_back(completion.failed(Fault::Peer(report)));
        }
        let failed = env
            .transfers
            .fail(peer, |op| Fault::Peer(failure.report(op, env.shared)));
        env.shared.completions.extend(failed);
        env.cancel_chunks(|chunk| chunk.path.session.peer == peer);
        (failure, unacknowledged.filter(|_| cause != Cause::Closed))
    }

    /// Over rails the pieces go into the lane first. Into a ring they go last, so that they hold
    /// nothing else up.
    #[cold]
    fn flush_with_pieces(&mut self, env: &mut Env<impl Io>) -> Result<Flush, Violation> {
        let mut flush = Flush::Done;
        if let Self::Shm(link) = self {
            flush = link.flush(env);
        }
        fetch::serve(self, env);
        match self {
            Self::Net(link) => flush = link.flush(env)?,
            Self::Shm(link) => flush |= Flush::again_if(link.session.fetches.is_serving()),
        }
        Ok(flush)
    }

    fn send_rts(&mut self, send: &Send, completion: Completion, env: &mut Env<impl Io>) {
        let op = self.begin_tx(TxBuffer::Source(*send.buffer), completion, env);
        let envelope = send.envelope;
        let frame = Frame::Rts { envelope, op };
        let has_left = match self {
            Self::Net(link) => link.launch_rts(frame, send, env),
            Self::Shm(_) => false,
        };
        if !has_left {
            self.put_extents(Lane::Data, frame, send.buffer, env);
        }
    }

    /// For a send that needs only to be copied, any answer will do.
    fn await_answer<I>(&mut self, level: Level, completion: Completion, env: &mut Env<I>) {
        let session = self.session_mut();
        let outbox = session.outbox(Lane::Data);
        let until = if level == Level::Copied {
            outbox.acked()
        } else {
            outbox.end()
        };
        session.awaiting.push_back((until, completion));
        session.need(env.shared);
        if let Self::Shm(link) = self {
            link.ask_for_ack(env);
        }
    }
}
