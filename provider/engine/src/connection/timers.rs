//! What each of a connection's timers does.

use super::link::Link;
use super::{Connection, State};
use crate::completion::Cause;
use crate::ids::{NEVER, Nanos};
use crate::io::Io;
use crate::shared::{Env, Shared};
use crate::timer::{Expiry, Timer};

/// What a timer has found.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Lost(Cause),
    /// Receives have waited too long for a peer that has closed.
    ReceivesOverdue,
}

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
        timer: Timer,
        late: Nanos,
        env: &mut Env<impl Io>,
    ) -> Option<Verdict> {
        let link = match &mut self.state {
            State::Idle(_) => return None,
            State::Failed(failure) => {
                return failure
                    .are_receives_overdue(self.id, late, env)
                    .then_some(Verdict::ReceivesOverdue);
            }
            State::Connecting(link) | State::Open(link) | State::Closing(link) => link,
        };
        if let Link::Net(link) = link {
            link.take_deferred(env.shared);
        }
        let next = match timer {
            Timer::Keepalive => self.keep_alive(late, env),
            Timer::Paths => self.watch_paths(env),
            Timer::Ack if link.session().acks.due <= env.shared.now => {
                env.shared.ready.push(self.id);
                Ok(NEVER)
            }
            Timer::Ack => Ok(link.session().acks.due),
            Timer::CreditRequest => Ok(link.request_credit(env)),
            Timer::Release => {
                self.repeat_release(env);
                Ok(NEVER)
            }
        };
        next.map(|next| self.set_timer(timer, next, env.shared))
            .err()
            .map(Verdict::Lost)
    }

    pub(super) fn set_timer(&mut self, timer: Timer, time: Nanos, shared: &mut Shared) {
        let peer = self.id;
        if let Some(due) = self.timer(timer) {
            shared.timers.set(due, Expiry { time, peer, timer });
        }
    }

    fn keep_alive(&mut self, late: Nanos, env: &mut Env<impl Io>) -> Result<Nanos, Cause> {
        let (now, timeout, keepalive) = (
            env.shared.now,
            env.shared.settings.timeout,
            env.shared.settings.keepalive,
        );
        let Some(link) = self.link_mut() else {
            return Ok(NEVER);
        };
        let (is_dialling, can_ping) = match link {
            Link::Shm(link) => (link.is_offered(), false),
            Link::Net(link) => (false, link.has_path_up()),
        };
        let session = link.session_mut();
        if !session.observe(is_dialling, late, env) {
            return Ok(NEVER);
        }
        if now >= session.liveness.deadline(timeout) {
            return Err(Cause::TimedOut);
        }
        let wants_sign = session.wants_sign(env.shared);
        // Where a ping can leave, the deadline runs from then: it may have to wait for the budget.
        let is_first_question = wants_sign && !can_ping && session.liveness.ask(now);
        let mut next = if wants_sign {
            now
        } else {
            session.liveness.last_reached
        } + keepalive;
        self.connect(env);
        self.repeat_release(env);
        match self.link_mut() {
            Some(Link::Shm(link)) if link.is_open() => {
                if is_first_question {
                    link.ping(env);
                }
                next = next.min(link.watch_silence(env.shared));
            }
            Some(Link::Net(_)) if wants_sign => {
                let next = self.watch_paths(env)?;
                self.set_timer(Timer::Paths, next, env.shared);
            }
            _ => {}
        }
        Ok(self.link().map_or(NEVER, |link| {
            next.min(link.session().liveness.deadline(timeout))
        }))
    }

    fn watch_paths(&mut self, env: &mut Env<impl Io>) -> Result<Nanos, Cause> {
        let Some(link) = self.net() else {
            return Ok(NEVER);
        };
        let wants_sign = link.session.observe(false, 0, env) && link.session.wants_sign(env.shared);
        link.watch(wants_sign, env)
    }

    fn timer(&mut self, timer: Timer) -> Option<&mut Nanos> {
        match &mut self.state {
            State::Idle(_) => None,
            State::Connecting(link) | State::Open(link) | State::Closing(link) => {
                Some(link.session_mut().timers.due(timer))
            }
            State::Failed(failure) => Some(&mut failure.timer),
        }
    }
}
