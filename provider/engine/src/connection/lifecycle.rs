//! Every change of a connection's state.
//!
//! An idle session with a removed peer ends by agreement. The request names all that its sender has
//! received, and holds only while the peer has sent no more. So the peer's next frame voids it, and
//! nothing is on its way when either end lets go.

use std::sync::Arc;

use super::failure::Failure;
use super::lane::Lane;
use super::link::Link;
use super::net::NetLink;
use super::session::Session;
use super::shm::ShmLink;
use super::{Connection, Standing, State};
use crate::buffer::Buffer;
use crate::completion::{Cause, PeerFailure};
use crate::ids::{Epoch, Nanos};
use crate::io::{Io, RingOpening};
use crate::notice::FailedOp;
use crate::shared::{Env, Shared};
use crate::timer::{Backoff, Timer};
use crate::tuning::{FIRST_RELEASE_PAUSE, LINGER, RING_RETRY};
use crate::wire::address::Address;
use crate::wire::frame::Frame;
use crate::wire::packet::{Header, Kind};

/// Why the close of the endpoint waits for a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Debt {
    /// It lacks something that was reported sent.
    Frames,
    /// It lacks only the goodbye, or has never answered.
    Courtesy,
}

/// What a failure leaves for the engine to do, in this order.
#[derive(Default)]
pub struct Loss {
    pub ends_receives: bool,
    /// For [`Connection::report_lost_send`].
    pub unacknowledged: Option<FailedOp>,
}

impl Connection {
    /// The application names the peer. If it had removed it, a failure is forgotten.
    pub fn insert(&mut self, address: &Address, shared: &mut Shared) {
        if self.standing == Standing::Removed {
            self.restart(address, shared);
        }
        self.standing = Standing::Inserted;
    }

    pub fn remove(&mut self, now: Nanos) {
        self.standing = Standing::Removed;
        if let Some(link) = self.link_mut() {
            link.session_mut().idleness.hurry(now);
        }
    }

    /// True unless the sweep has it already.
    pub fn join_sweep(&mut self) -> bool {
        !std::mem::replace(&mut self.is_swept, true)
    }

    pub fn leave_sweep(&mut self) {
        self.is_swept = false;
    }

    /// The sweep's visit. True when it has taken a probe.
    pub fn look_if_idle(&mut self, env: &mut Env<impl Io>) -> bool {
        // An insertion reaches the engine only with the address's next use.
        if self.standing == Standing::Removed && env.io.holds(self.address().incarnation) {
            self.standing = Standing::Stranger;
        }
        let (is_removed, is_open) = (self.standing == Standing::Removed, self.is_open());
        let Some(link) = self
            .link_mut()
            .filter(|link| !link.session().is_needed(env))
        else {
            return false;
        };
        let activity = link.session().activity();
        let Some(looks) = link.session_mut().idleness.visit(activity, env.shared.now) else {
            return false;
        };
        // Nothing has left, and nothing has come.
        if !link.is_chosen() && link.session().greeting.is_none() {
            self.end_session(env);
            return false;
        }
        let (has_probed, may_be_gone) = match link {
            Link::Net(link) => (link.check_presence(env.shared), link.may_be_gone()),
            Link::Shm(link) => {
                link.check_presence(env.shared);
                (true, false)
            }
        };
        // The first look is left to find out whether there is anybody to ask.
        if is_removed && is_open && looks > 0 && !may_be_gone && link.session().is_quiescent(env) {
            link.session_mut().releases = Backoff {
                next: 0,
                pause: FIRST_RELEASE_PAUSE,
            };
            link.session_mut().release_began = env.shared.now;
            self.state = State::Closing(self.take_link());
        }
        self.repeat_release(env);
        has_probed
    }

    /// Whether a removed peer has left the request to end its session open for the whole timeout.
    pub fn has_ignored_release(&self, shared: &Shared) -> bool {
        let State::Closing(link) = &self.state else {
            return false;
        };
        let is_overdue = |timeout| shared.now > link.session().release_began + timeout;
        self.standing == Standing::Removed && shared.settings.timeout.is_some_and(is_overdue)
    }

    /// The peer asks to end the session.
    pub fn on_release(&mut self, header: &Header, env: &mut Env<impl Io>) {
        let (State::Open(link) | State::Closing(link)) = &mut self.state else {
            return;
        };
        // Otherwise a frame is on its way, or has voided the request long ago.
        if !link.session().is_all_acknowledged_by(header) {
            return;
        }
        let is_agreed = link.session().is_quiescent(env)
            && match link {
                Link::Net(link) => {
                    link.send_on_all(Kind::Released, env);
                    true
                }
                Link::Shm(link) => link.confirm_release(env),
            };
        if is_agreed {
            return self.end_session(env);
        }
        link.put(Lane::Control, Frame::Stay, &[], &Buffer::default(), env);
        link.session_mut()
            .idleness
            .disregard(Frame::Stay.encode(0).len());
    }

    pub fn on_released(&mut self, env: &mut Env<impl Io>) {
        if self.is_closing() {
            self.end_session(env);
        }
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.state, State::Closing(_))
    }

    /// Forgets a failure, and begins the next session.
    pub fn restart(&mut self, address: &Address, shared: &mut Shared) {
        if self.has_failed() {
            self.state = State::Idle(Box::new(address.clone()));
            self.begin_session(shared);
        }
    }

    /// Ends the session and all that is open in it.
    pub fn fail(&mut self, cause: Cause, env: &mut Env<impl Io>) -> Loss {
        if self.activate(env.shared).is_err() {
            return Loss::default();
        }
        let (mut failure, unacknowledged) = self.leave_session().into_failure(cause, env);
        tracing::debug!("{} has lost {}: {cause:?}", env.shared.me, failure.address);
        if !failure.ends_receives {
            failure.set_timer(self.id, env.shared.now, env.shared);
        }
        // After a reset they wait for the next session.
        let ends_receives = failure.ends_receives && cause != Cause::Reset;
        self.state = State::Failed(Box::new(failure));
        Loss {
            ends_receives,
            unacknowledged,
        }
    }

    /// A send was reported complete, and is lost. The user is told, unless an operation that
    /// waited has been hit. No error is left for the application to ignore, so the tag decides nothing.
    pub fn report_lost_send(&mut self, op: FailedOp, shared: &mut Shared) {
        if let State::Failed(failure) = &mut self.state {
            failure.announce(op, shared);
            failure.abort_if_told(0, shared);
        }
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
            link if link.session().misses_last_words() && link.session().greeting.is_some() => {
                Some(Debt::Frames)
            }
            link if link.session().misses_last_words() => Some(Debt::Courtesy),
            Link::Shm(link) if link.owes_goodbye() => Some(Debt::Courtesy),
            _ => None,
        }
    }

    /// Whether its first hello has left on a rail, and the answer may be on its way.
    pub fn is_calling(&self) -> bool {
        matches!(&self.state, State::Connecting(Link::Net(link)) if link.has_called())
    }

    /// Whether it has been silent for longer than a courtesy is worth.
    pub fn has_outstayed(&self, now: Nanos) -> bool {
        self.link()
            .is_some_and(|link| now > link.session().liveness.last_reached + LINGER)
    }

    /// Asks the peer again, if that is due.
    pub(super) fn repeat_release(&mut self, env: &mut Env<impl Io>) {
        let (State::Closing(link), keepalive) = (&mut self.state, env.shared.settings.keepalive)
        else {
            return;
        };
        let session = link.session_mut();
        let is_due = session.releases.elapse(keepalive, env.shared.now);
        if session.releases.pause < keepalive {
            session.set_timer(Timer::Release, session.releases.next, env.shared);
        }
        match link {
            Link::Net(link) if is_due => link.send_on_all(Kind::Release, env),
            Link::Shm(link) if is_due => link.ask_for_release(env),
            _ => {}
        }
    }

    /// A frame has come, and so voided the requests to end the session.
    #[cold]
    pub(super) fn stay_open(&mut self) {
        let mut link = self.take_link();
        if let Link::Shm(link) = &mut link {
            link.withdraw_release();
        }
        self.state = State::Open(link);
    }

    /// Chooses the link, unless that is done.
    #[cold]
    pub(super) fn connect(&mut self, env: &mut Env<impl Io>) {
        let now = env.shared.now;
        if let Ok(Link::Shm(link)) = self.activate(env.shared)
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
                    // A peer that has called by ring waits, and cannot call again on a rail.
                    if link.session.greeting.is_some() {
                        link.session.liveness.was_called(now);
                    }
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

    pub(super) fn turn_to_rails(&mut self, shared: &mut Shared) {
        let link = match self.take_link() {
            Link::Shm(link) => Link::Net(Box::new(NetLink::new(link.session, shared))),
            link @ Link::Net(_) => link,
        };
        self.state = State::Connecting(link);
    }

    pub(super) fn open_if_greeted(&mut self) {
        if matches!(&self.state, State::Connecting(link) if link.is_chosen() && link.session().greeting.is_some())
        {
            self.state = State::Open(self.take_link());
        }
    }

    /// The link, which an idle connection gets now.
    #[inline]
    pub(super) fn activate(&mut self, shared: &mut Shared) -> Result<&mut Link, &mut Failure> {
        if matches!(self.state, State::Idle(_)) {
            self.begin_session(shared);
        }
        match &mut self.state {
            State::Connecting(link) | State::Open(link) | State::Closing(link) => Ok(link),
            State::Failed(failure) => Err(failure),
            State::Idle(_) => unreachable!("a session has begun"),
        }
    }

    #[cold]
    fn begin_session(&mut self, shared: &mut Shared) {
        let mut session = Session::new(shared.new_session(self.id), self.address().clone());
        // Receives from before may still name the peer.
        session.need(shared);
        self.state = State::Connecting(Link::Shm(Box::new(ShmLink::new(session))));
    }

    /// The caller must give the connection its next state.
    fn take_link(&mut self) -> Link {
        match std::mem::replace(&mut self.state, State::Idle(Box::default())) {
            State::Connecting(link) | State::Open(link) | State::Closing(link) => link,
            State::Idle(_) | State::Failed(_) => unreachable!("it has a link"),
        }
    }

    /// Ends a session in which nothing is open.
    fn end_session(&mut self, env: &mut Env<impl Io>) {
        let mut link = self.leave_session();
        debug_assert!(link.session().outbox(Lane::Data).unacked() == 0);
        link.close(env);
        let session = link.session_mut();
        tracing::debug!(
            "{} ends its session with {}",
            env.shared.me,
            session.address
        );
        self.state = State::Idle(Box::new(std::mem::take(&mut session.address)));
        if env.interest.directed_receives(self.id) > 0 {
            self.begin_session(env.shared);
        }
    }

    fn leave_session(&mut self) -> Link {
        let link = self.take_link();
        if link.session().peer_epoch() != Epoch::NONE {
            self.last_epoch = link.session().peer_epoch();
        }
        link
    }

    /// A first message may still wait for the peer's first answer.
    fn is_in_touch(&self) -> bool {
        self.is_open()
            || self.is_closing()
            || self
                .link()
                .is_some_and(|link| link.session().outbox(Lane::Data).unacked() > 0)
    }
}
