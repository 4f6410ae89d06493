//! All that an endpoint keeps about one peer, and all that it does with it.
//!
//! A connection cannot see the engine. It acts through an [`Env`], and hands up messages and
//! verdicts. Its state says what it holds: a session and its link while it lives, and little else
//! before and after.

mod acks;
mod assembly;
mod census;
mod copies;
mod credit;
mod failure;
mod fetch;
mod frames;
mod idle;
mod inbound;
mod lane;
mod lifecycle;
mod link;
mod liveness;
mod net;
mod one_sided;
mod session;
mod shm;
#[cfg(test)]
mod tests;
mod timers;

use std::ops::BitOrAssign;

pub use self::assembly::{Assembly, Room};
pub use self::credit::CreditPool;
use self::failure::Failure;
pub use self::inbound::{Inbound, Welcome};
pub use self::lane::Lane;
pub use self::lifecycle::Debt;
use self::link::Link;
pub use self::net::{Fast, Finding, Goodbyes, NetLink};
pub use self::timers::Verdict;
use crate::buffer::Buffer;
use crate::completion::{Cause, Completion, Context, Fault, Operation, Refusal, Violation};
use crate::ids::{Epoch, Nanos, PeerId, Seq, SessionId};
use crate::io::Io;
use crate::limits::MAX_ONE_SIDED;
use crate::matching::ORPHANED;
use crate::notice::FailedOp;
use crate::request::{OneSided, Send};
use crate::shared::{Env, Shared};
use crate::stats::Stats;
use crate::timer::Timer;
use crate::wire::address::Address;
use crate::wire::frame::Target;

enum State {
    /// It has no session: nothing has needed one, or both ends have agreed to end the last.
    Idle(Box<Address>),
    /// It is sought on this node and then on the rails, until its hello has come.
    Connecting(Link),
    Open(Link),
    /// The peer has been asked to end the idle session. Nothing new is sent until it has answered.
    Closing(Link),
    /// It has closed, or is lost. That lasts until it is inserted again, or itself begins anew.
    Failed(Box<Failure>),
}

/// What the application has made of the peer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has never named it here.
    Stranger,
    Inserted,
    Removed,
}

pub struct Connection {
    id: PeerId,
    /// The peer's, in the last session that has ended.
    last_epoch: Epoch,
    standing: Standing,
    is_swept: bool,
    state: State,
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

impl Connection {
    /// `last_epoch` is the peer's, if it has been met and freed before.
    pub fn new(id: PeerId, address: Address, last_epoch: Epoch) -> Self {
        Self {
            id,
            last_epoch,
            standing: Standing::Stranger,
            is_swept: false,
            state: State::Idle(Box::new(address)),
        }
    }

    pub fn id(&self) -> PeerId {
        self.id
    }

    pub fn address(&self) -> &Address {
        match &self.state {
            State::Idle(address) => address,
            State::Connecting(link) | State::Open(link) | State::Closing(link) => {
                &link.session().address
            }
            State::Failed(failure) => &failure.address,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed(_))
    }

    #[inline]
    pub fn session(&self) -> Option<SessionId> {
        self.link().map(|link| link.session().id)
    }

    pub fn last_epoch(&self) -> Epoch {
        self.last_epoch
    }

    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// Its link, for the events that only rails have.
    #[inline]
    pub fn net(&mut self) -> Option<&mut NetLink> {
        match self.link_mut()? {
            Link::Net(link) => Some(link),
            Link::Shm(_) => None,
        }
    }

    /// That, if the connection is open.
    #[inline(always)]
    pub fn open_net(&mut self) -> Option<&mut NetLink> {
        match &mut self.state {
            State::Open(Link::Net(link)) => Some(link),
            _ => None,
        }
    }

    pub fn note_speeds(&self, stats: &mut Stats) {
        if let Some(Link::Net(link)) = self.link() {
            link.note_speeds(stats);
        }
    }

    /// Whether that session goes on, and the peer has not acknowledged its control lane that far.
    pub fn lacks_control(&self, session: SessionId, end: Seq) -> bool {
        let own = self.link().map(Link::session);
        own.is_some_and(|own| own.id == session && own.outbox(Lane::Control).acked().past(end) < 0)
    }

    /// Whether no send waits for an acknowledgement.
    pub fn is_acknowledged(&self) -> bool {
        self.link()
            .is_none_or(|link| link.session().awaiting.is_empty())
    }

    #[inline]
    pub fn send(&mut self, send: &Send, env: &mut Env<impl Io>) -> Result<(), Refusal> {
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
        Ok(one_sided::initiate(link, work, target, data, context, env)?)
    }

    /// A receive or a peek names the peer, and has found no message.
    #[inline]
    pub fn await_message(&mut self, op: FailedOp, shared: &mut Shared) -> Result<(), Refusal> {
        let peek = (op.operation == Operation::Peek).then_some(shared.now);
        match self.activate(shared) {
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
            State::Failed(failure)
                if failure.cause != Cause::Closed && self.standing != Standing::Removed =>
            {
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

    /// The place of the message that is coming in segments. `None` without a session.
    pub fn assembly(&mut self) -> Option<&mut Option<Assembly>> {
        Some(&mut self.link_mut()?.session_mut().assembly)
    }

    pub fn await_segments(&mut self, shared: &mut Shared) {
        if let Some(link) = self.link_mut() {
            link.session_mut().need(shared);
        }
    }

    /// A receive has matched the peer's RTS.
    pub fn accept_rts(
        &mut self,
        source: u64,
        extents: &[u8],
        to: &Buffer,
        completion: Completion,
        env: &mut Env<impl Io>,
    ) {
        let op = FailedOp::of(&completion);
        let failure = match &mut self.state {
            State::Failed(failure) => failure.report(op, env.shared),
            State::Connecting(link) | State::Open(link) | State::Closing(link)
                if source != ORPHANED =>
            {
                return link.begin_rx(source, extents, to, completion, env);
            }
            _ => Failure::of_earlier_session(self.address()).report(op, env.shared),
        };
        env.shared.completions.push_back(Completion {
            len: 0,
            ..completion.failed(Fault::Peer(failure))
        });
    }

    /// The application has discarded the message of that RTS.
    pub fn decline_rts(&mut self, source: u64, env: &mut Env<impl Io>) {
        if let Some(link) = self.link_mut().filter(|_| source != ORPHANED) {
            link.put_fin(source, &[], env);
        }
    }

    /// Sends what can be sent.
    #[inline]
    pub fn flush(&mut self, env: &mut Env<impl Io>) -> Result<(), Violation> {
        if let Some(link) = self.link_mut()
            && link.flush(env)? == Flush::Again
        {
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
        if !self.is_open() && !self.has_failed() {
            env.shared.tick(env.io);
            self.connect(env);
            self.repeat_release(env);
        }
        let (is_open, is_connecting) = (self.is_open(), matches!(self.state, State::Connecting(_)));
        let link = self
            .activate(env.shared)
            .map_err(|failure| Refusal::Peer(failure.report(op, env.shared)))?;
        match (is_open || is_connecting && can_fail_later && link.is_chosen()) && link.has_room() {
            true => Ok(link),
            false => Err(link.refuse(op, env.shared)),
        }
    }

    #[inline]
    fn link(&self) -> Option<&Link> {
        match &self.state {
            State::Connecting(link) | State::Open(link) | State::Closing(link) => Some(link),
            State::Idle(_) | State::Failed(_) => None,
        }
    }

    #[inline]
    fn link_mut(&mut self) -> Option<&mut Link> {
        match &mut self.state {
            State::Connecting(link) | State::Open(link) | State::Closing(link) => Some(link),
            State::Idle(_) | State::Failed(_) => None,
        }
    }
}
