//! All that an endpoint keeps about one peer, and all that it does with it.
//!
//! A connection cannot see the engine. It acts through an [`Env`], and hands up messages and
//! verdicts. Its state says what it holds: a session and its link while it lives, and little else
//! before and after.

mod acks;
mod credit;
mod failure;
mod frames;
mod lane;
mod link;
mod liveness;
mod net;
mod one_sided;
mod session;
mod shm;
#[cfg(test)]
mod tests;

use std::ops::BitOrAssign;
use std::sync::Arc;

pub use self::credit::CreditPool;
use self::failure::Failure;
pub use self::lane::Lane;
use self::link::Link;
pub use self::link::Queued;
pub use self::net::NetLink;
use self::session::Session;
use self::shm::ShmLink;
use crate::buffer::Buffer;
use crate::completion::{
    Cause, Completion, Context, Fault, Operation, PeerFailure, Refusal, Violation,
};
use crate::ids::{NEVER, Nanos, PeerId, RailId};
use crate::io::{Io, RingOpening};
use crate::limits::MAX_ONE_SIDED;
use crate::matching::Message;
use crate::notice::FailedOp;
use crate::request::{OneSided, Send};
use crate::shared::{Env, Shared};
use crate::timer::{Expiry, Timer};
use crate::tuning::{LINGER, RING_RETRY};
use crate::wire::Malformed;
use crate::wire::address::Address;
use crate::wire::frame::{Frame, Target};
use crate::wire::hello::Hello;
use crate::wire::packet::Packet;

enum State {
    /// Nothing has needed the peer yet.
    Idle(Box<Address>),
    /// It is sought on this node and then on the rails, until its hello has come.
    Connecting(Link),
    Open(Link),
    /// It has closed, or is lost.
    Failed(Box<Failure>),
}

pub struct Connection {
    id: PeerId,
    state: State,
}

/// What a packet or a record holds for the engine.
pub enum Inbound<'a> {
    Nothing,
    /// Frames whose turn has come.
    Frames(Lane, &'a [u8]),
    Goodbye,
}

/// What a timer has found.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Lost(Cause),
    /// Receives have waited too long for a peer that has closed.
    ReceivesOverdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Done,
    /// A rail or a ring was busy, or there is more to copy.
    Again,
}

impl Flush {
    fn again_if(must_retry: bool) -> Self {
        if must_retry { Self::Again } else { Self::Done }
    }
}

impl BitOrAssign for Flush {
    fn bitor_assign(&mut self, other: Self) {
        if other == Self::Again {
            *self = other;
        }
    }
}

/// Why the close of the endpoint waits for a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Debt {
    /// It lacks something that was reported sent.
    Frames,
    /// It lacks only the goodbye, or has never answered.
    Courtesy,
}

/// What it is, and what the application asks of it.
impl Connection {
    pub fn new(id: PeerId, address: Address) -> Self {
        Self {
            id,
            state: State::Idle(Box::new(address)),
        }
    }

    pub fn id(&self) -> PeerId {
        self.id
    }

    pub fn address(&self) -> &Address {
        match &self.state {
            State::Idle(address) => address,
            State::Connecting(link) | State::Open(link) => &link.session().address,
            State::Failed(failure) => &failure.address,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    #[inline]
    pub fn cause_of_failure(&self) -> Option<Cause> {
        match &self.state {
            State::Failed(failure) => Some(failure.cause),
            _ => None,
        }
    }

    /// Its link, for the events that only rails have.
    #[inline]
    pub fn net(&mut self) -> Option<&mut NetLink> {
        match self.link_mut()? {
            Link::Net(link) => Some(link),
            Link::Shm(_) => None,
        }
    }

    pub fn note_speeds(&self, stats: &mut crate::stats::Stats) {
        if let Some(Link::Net(link)) = self.link() {
            link.note_speeds(stats);
        }
    }

    /// Whether no send waits for an acknowledgement.
    pub fn is_acknowledged(&self) -> bool {
        self.link()
            .is_none_or(|link| link.session().awaiting.is_empty())
    }

    #[inline]
    pub fn send(&mut self, send: &Send, env: &mut Env<impl Io>) -> Result<Queued, Refusal> {
        let op = FailedOp {
            operation: Operation::Send,
            tag: send.envelope.tag,
        };
        let had_answered = self.is_open();
        self.admit(op, !send.is_injected, env)?
            .send(send, had_answered, env)
    }

    /// `data` is remote CQ data.
    pub fn one_sided(
        &mut self,
        work: &OneSided,
        target: Target,
        data: Option<u64>,
        context: Context,
        env: &mut Env<impl Io>,
    ) -> Result<(), Refusal> {
        let (op, open) = (
            FailedOp {
                operation: work.operation(),
                tag: 0,
            },
            env.transfers.work(self.id),
        );
        let link = self.admit(op, false, env)?;
        if open.one_sided as usize >= MAX_ONE_SIDED {
            return Err(link.refuse(op, env.shared));
        }
        one_sided::initiate(link, work, target, data, context, env);
        Ok(())
    }

    /// A receive or a peek names the peer, and has found no message.
    #[inline]
    pub fn await_message(&mut self, op: FailedOp, shared: &mut Shared) -> Result<(), Refusal> {
        let peek = (op.operation == Operation::Peek).then_some(shared.now);
        match self.activate() {
            Ok(link) => {
                let session = link.session_mut();
                session.liveness.last_peek = peek.or(session.liveness.last_peek);
                session.need(shared);
            }
            Err(failure) if failure.ends_receives => {
                return Err(Refusal::Peer(failure.report(op, shared)));
            }
            Err(failure) => {
                failure.last_peek = peek.or(failure.last_peek);
                self.set_timer(
                    Timer::Keepalive,
                    shared.now + shared.settings.keepalive,
                    shared,
                );
            }
        }
        Ok(())
    }

    /// A wait for any source asks for a sign of life, unless one has come since that time.
    pub fn ask_for_sign(&mut self, op: FailedOp, since: Nanos, shared: &mut Shared) {
        match &mut self.state {
            State::Failed(failure) if failure.cause != Cause::Closed => {
                _ = failure.report(op, shared)
            }
            State::Open(link) if link.session().liveness.last_reached <= since => {
                link.session_mut().liveness.attempt.get_or_insert(op);
                link.session_mut()
                    .set_timer(Timer::Keepalive, shared.now, shared);
            }
            _ => {}
        }
    }

    /// Gives the peer back the credit of a message that is no longer kept.
    #[inline]
    pub fn consume(&mut self, cost: u64, shared: &mut Shared) {
        if let Some(link) = self.link_mut() {
            link.session_mut().consume(cost, shared);
        }
    }

    /// A receive has matched the peer's RTS.
    pub fn accept_rts(
        &mut self,
        source: u64,
        buffers: [&Buffer; 2],
        completion: Completion,
        env: &mut Env<impl Io>,
    ) {
        match self.activate() {
            Ok(link) => link.begin_rx(source, buffers, completion, env),
            Err(failure) => {
                let fault = Fault::Peer(failure.report(FailedOp::of(&completion), env.shared));
                env.shared.completions.push_back(Completion {
                    len: 0,
                    ..completion.failed(fault)
                });
            }
        }
    }

    /// The application has discarded the message of that RTS.
    pub fn decline_rts(&mut self, source: u64, env: &mut Env<impl Io>) {
        if let Some(link) = self.link_mut() {
            link.put_fin(source, &[], env);
        }
    }

    /// Sends what can be sent.
    #[inline]
    pub fn flush(&mut self, env: &mut Env<impl Io>) -> Result<(), Violation> {
        if self.link_mut().map(|link| link.flush(env)).transpose()? == Some(Flush::Again) {
            env.shared.ready.push(self.id);
        }
        Ok(())
    }

    /// Before the peer has answered, the data lane takes only frames that `can_fail_later`, so that
    /// a peer which never does loses nothing in silence.
    #[inline]
    fn admit(
        &mut self,
        op: FailedOp,
        can_fail_later: bool,
        env: &mut Env<impl Io>,
    ) -> Result<&mut Link, Refusal> {
        if !self.is_open() && self.cause_of_failure().is_none() {
            env.shared.tick(env.io);
            self.connect(env);
        }
        let is_open = self.is_open();
        let link = self
            .activate()
            .map_err(|failure| Refusal::Peer(failure.report(op, env.shared)))?;
        match (is_open || can_fail_later && link.is_chosen()) && link.has_room() {
            true => Ok(link),
            false => Err(link.refuse(op, env.shared)),
        }
    }
}

/// What arrives from the peer.
impl Connection {
    /// A hello has come on a rail. Such a peer has found no shared memory, whatever this end found.
    pub fn on_rail_hello(&mut self, hello: Hello, env: &mut Env<impl Io>) {
        match self.activate() {
            Ok(Link::Net(_)) => {}
            Ok(link) if !link.is_chosen() => {
                link.session_mut().liveness.last_needed = env.shared.now;
                env.shared.credit.join();
                self.turn_to_rails(env.shared);
            }
            Ok(link) if link.session().greeting.is_none() => self.turn_to_rails(env.shared),
            Ok(_) | Err(_) => return,
        }
        if let Some(link) = self.net() {
            link.on_hello(hello, env);
        }
        self.open_if_greeted();
    }

    /// A hello has come as the first record of a ring. False when the ring is of no use.
    pub fn on_ring_hello(&mut self, hello: &Hello, env: &mut Env<impl Io>) -> bool {
        let Ok(Link::Shm(link)) = self.activate() else {
            return false;
        };
        link.session.greet(hello, env.shared.now);
        self.connect(env);
        true
    }

    #[inline]
    pub fn on_packet<'a>(
        &mut self,
        rail: RailId,
        packet: &Packet<'a>,
        len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<Inbound<'a>, Malformed> {
        match &mut self.state {
            State::Open(Link::Net(link)) => link.on_packet(rail, packet, len, env),
            _ => Ok(Inbound::Nothing),
        }
    }

    #[inline]
    pub fn on_record<'a>(
        &mut self,
        record: &'a [u8],
        env: &mut Env<impl Io>,
    ) -> Result<Inbound<'a>, Malformed> {
        let Some(link) = self.link_mut() else {
            return Ok(Inbound::Nothing);
        };
        link.session_mut().liveness.was_heard = true;
        match link {
            Link::Shm(link) => link.on_record(record, env),
            Link::Net(_) => Ok(Inbound::Nothing),
        }
    }

    /// Carries out a frame whose turn has come, or hands it up if it is a message.
    #[inline(always)]
    pub fn on_frame(
        &mut self,
        frame: Frame,
        payload: &[u8],
        env: &mut Env<impl Io>,
    ) -> Result<Option<Message>, Violation> {
        let peer = self.id;
        let Some(link) = self.link_mut() else {
            return Ok(None);
        };
        if !link
            .session_mut()
            .rx_credit
            .receive(frame.cost(payload.len()))
        {
            return Err("more messages than it had credit for");
        }
        match frame {
            Frame::Eager(envelope) => Ok(Some(Message {
                peer,
                envelope,
                len: payload.len(),
                rts: None,
            })),
            _ => frames::carry_out(link, frame, payload, env),
        }
    }
}

/// Its life: timers, failure and the close.
impl Connection {
    /// Whether the timer is still set for that time.
    pub fn is_current(&mut self, expiry: &Expiry) -> bool {
        self.timer(expiry.timer)
            .is_some_and(|due| *due == expiry.time)
    }

    /// As [`Self::is_current`], and the timer is then no longer set.
    pub fn expire(&mut self, expiry: &Expiry) -> bool {
        let due = self.timer(expiry.timer).filter(|due| **due == expiry.time);
        due.map(|due| *due = NEVER).is_some()
    }

    /// `late` is how long after its time the timer runs.
    pub fn on_timer(
        &mut self,
        _timer: Timer,
        late: Nanos,
        env: &mut Env<impl Io>,
    ) -> Option<Verdict> {
        match &mut self.state {
            State::Idle(_) => None,
            State::Failed(failure) => failure
                .are_receives_overdue(self.id, late, env)
                .then_some(Verdict::ReceivesOverdue),
            _ => self.keep_alive(late, env).err().map(Verdict::Lost),
        }
    }

    /// Ends the session and all that is open in it. True when posted receives must fail too.
    pub fn fail(&mut self, cause: Cause, env: &mut Env<impl Io>) -> bool {
        if self.activate().is_err() {
            return false;
        }
        let mut failure = self.take_link().into_failure(cause, env);
        let ends_receives = failure.ends_receives;
        if !ends_receives {
            failure.set_timer(self.id, env.shared.now, env.shared);
        }
        self.state = State::Failed(Box::new(failure));
        ends_receives
    }

    /// The error for an operation with a peer that has failed. The first is told to the user.
    pub fn report_failure(&mut self, op: FailedOp, shared: &mut Shared) -> Arc<PeerFailure> {
        match &mut self.state {
            State::Failed(failure) => failure.report(op, shared),
            _ => unreachable!("the peer has failed"),
        }
    }

    /// The endpoint begins to close.
    pub fn begin_close(&mut self, env: &mut Env<impl Io>) {
        let is_in_touch = self.is_in_touch();
        let Some(link) = self.link_mut() else {
            return;
        };
        link.session_mut().fix_last_words();
        if is_in_touch {
            match link {
                Link::Net(link) => link.warn_of_unused_paths(env.shared),
                Link::Shm(link) => link.say_goodbye(env),
            }
            link.session_mut()
                .set_timer(Timer::Keepalive, env.shared.now, env.shared);
            env.shared.ready.push(self.id);
        }
    }

    pub fn debt(&self) -> Option<Debt> {
        match self.link().filter(|_| self.is_in_touch())? {
            link if link.session().misses_last_words() && self.is_open() => Some(Debt::Frames),
            link if link.session().misses_last_words() => Some(Debt::Courtesy),
            Link::Shm(link) if link.owes_goodbye() => Some(Debt::Courtesy),
            _ => None,
        }
    }

    /// Whether it has been silent for longer than a courtesy is worth.
    pub fn has_outstayed(&self, now: Nanos) -> bool {
        self.link()
            .is_some_and(|link| now > link.session().liveness.last_reached + LINGER)
    }

    fn keep_alive(&mut self, late: Nanos, env: &mut Env<impl Io>) -> Result<(), Cause> {
        let (now, is_open) = (env.shared.now, self.is_open());
        let (timeout, keepalive) = (env.shared.settings.timeout, env.shared.settings.keepalive);
        let Some(link) = self.link_mut() else {
            return Ok(());
        };
        let (is_offered, can_ping) = match link {
            Link::Shm(link) => (link.is_offered(), false),
            Link::Net(link) => (false, link.has_path_up()),
        };
        let session = link.session_mut();
        if std::mem::take(&mut session.liveness.was_heard) {
            session.liveness.reached(now);
        }
        let is_needed = session.is_needed(env) || is_offered;
        session.liveness.observe(is_needed, late, now);
        if now >= session.liveness.deadline(timeout) {
            return Err(Cause::TimedOut);
        }
        let next_beat = session.liveness.last_reached + keepalive;
        let wants_sign = is_needed && (now >= next_beat || !is_open);
        // Where a ping can leave, the deadline runs from then: it may have to wait for the budget.
        let is_first_question = wants_sign && !can_ping && session.liveness.ask(now);
        if is_needed {
            self.connect(env);
        }
        let Some(link) = self.link_mut() else {
            return Ok(());
        };
        let mut next = match link {
            Link::Shm(link) if link.is_open() => {
                if is_first_question {
                    link.ping(env);
                }
                link.check_presence(env)?
            }
            Link::Shm(_) => NEVER,
            Link::Net(link) => link.watch(wants_sign, env)?,
        };
        next = next.min(link.request_credit(env));
        let session = link.session_mut();
        next = next.min(session.liveness.deadline(timeout));
        if is_needed && !wants_sign {
            next = next.min(next_beat);
        }
        session.set_timer(Timer::Keepalive, next, env.shared);
        if is_needed {
            session.need(env.shared);
        }
        Ok(())
    }

    /// Chooses the link, unless that is done.
    #[cold]
    fn connect(&mut self, env: &mut Env<impl Io>) {
        let now = env.shared.now;
        if let Ok(Link::Shm(link)) = self.activate()
            && !link.is_open()
        {
            link.session.liveness.last_needed = now;
            match link.open(env) {
                RingOpening::Busy => {
                    return link
                        .session
                        .set_timer(Timer::Keepalive, now + RING_RETRY, env.shared);
                }
                RingOpening::Open => {}
                RingOpening::Absent => {
                    self.turn_to_rails(env.shared);
                    self.net()
                        .into_iter()
                        .for_each(|link| link.call(env.shared));
                }
            }
            env.shared.credit.join();
            self.set_timer(Timer::Keepalive, now, env.shared);
        }
        self.open_if_greeted();
    }

    fn turn_to_rails(&mut self, shared: &mut Shared) {
        let link = match self.take_link() {
            Link::Shm(link) => Link::Net(Box::new(NetLink::new(link.session, shared))),
            link @ Link::Net(_) => link,
        };
        self.state = State::Connecting(link);
    }

    fn open_if_greeted(&mut self) {
        if matches!(&self.state, State::Connecting(link) if link.is_chosen() && link.session().greeting.is_some())
        {
            self.state = State::Open(self.take_link());
        }
    }

    /// The link, which an idle connection gets now.
    #[inline]
    fn activate(&mut self) -> Result<&mut Link, &mut Failure> {
        if matches!(self.state, State::Idle(_)) {
            self.begin_session();
        }
        match &mut self.state {
            State::Connecting(link) | State::Open(link) => Ok(link),
            State::Failed(failure) => Err(failure),
            State::Idle(_) => unreachable!("a session has begun"),
        }
    }

    #[cold]
    fn begin_session(&mut self) {
        let session = Session::new(self.id, self.address().clone());
        self.state = State::Connecting(Link::Shm(Box::new(ShmLink::new(session))));
    }

    /// The caller must give the connection its next state.
    fn take_link(&mut self) -> Link {
        match std::mem::replace(&mut self.state, State::Idle(Box::default())) {
            State::Connecting(link) | State::Open(link) => link,
            State::Idle(_) | State::Failed(_) => unreachable!("it has a link"),
        }
    }

    #[inline]
    fn link(&self) -> Option<&Link> {
        match &self.state {
            State::Connecting(link) | State::Open(link) => Some(link),
            State::Idle(_) | State::Failed(_) => None,
        }
    }

    #[inline]
    fn link_mut(&mut self) -> Option<&mut Link> {
        match &mut self.state {
            State::Connecting(link) | State::Open(link) => Some(link),
            State::Idle(_) | State::Failed(_) => None,
        }
    }

    /// A first message may still wait for the peer's first answer.
    fn is_in_touch(&self) -> bool {
        self.is_open()
            || self
                .link()
                .is_some_and(|link| link.session().outbox(Lane::Data).unacked() > 0)
    }

    fn timer(&mut self, timer: Timer) -> Option<&mut Nanos> {
        match &mut self.state {
            State::Idle(_) => None,
            State::Connecting(link) | State::Open(link) => {
                Some(link.session_mut().timers.due(timer))
            }
            State::Failed(failure) => Some(&mut failure.timer),
        }
    }

    fn set_timer(&mut self, timer: Timer, time: Nanos, shared: &mut Shared) {
        let peer = self.id;
        if let Some(due) = self.timer(timer) {
            shared.timers.set(due, Expiry { time, peer, timer });
        }
    }
}
