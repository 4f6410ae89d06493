//! What is left of a peer that is lost: enough to fail what names it, and to tell the user once,
//! when the first operation is hit.

use std::sync::Arc;

use super::session::is_awaited;
use crate::completion::{Cause, PeerFailure};
use crate::ids::{NEVER, Nanos, PeerId};
use crate::notice::{self, FailedOp, Severity};
use crate::shared::{Env, OnFailure, Shared};
use crate::timer::{Expiry, Timer};
use crate::tuning::OVERSLEPT;
use crate::wire::address::Address;

pub(super) struct Failure {
    /// Without its contacts.
    pub address: Address,
    /// Whether its hello had come.
    pub had_answered: bool,
    pub cause: Cause,
    pub elapsed: Nanos,
    /// The state and the last error of each rail.
    pub rails: Arc<str>,
    pub rail_code: i32,
    /// False for a peer that closed in good order, until the deadline: programs may post
    /// receives that they mean to cancel.
    pub ends_receives: bool,
    /// The operation that the user was told of.
    pub announced: Option<FailedOp>,
    /// Since when that deadline has been running.
    pub awaited_since: Option<Nanos>,
    pub last_peek: Option<Nanos>,
    pub timer: Nanos,
}

impl Failure {
    /// For an operation that has outlived its session, though the peer has a new one.
    pub fn of_earlier_session(address: &Address) -> Self {
        Self {
            address: address.clone(),
            had_answered: true,
            cause: Cause::Reset,
            elapsed: 0,
            rails: "the message was of the earlier session".into(),
            rail_code: 0,
            ends_receives: true,
            announced: None,
            awaited_since: None,
            last_peek: None,
            timer: NEVER,
        }
    }

    /// The error for an operation with the peer.
    #[cold]
    pub fn report(&mut self, op: FailedOp, shared: &mut Shared) -> Arc<PeerFailure> {
        let text = self.announce(op, shared);
        self.abort_if_told(op.tag, shared);
        Arc::new(PeerFailure {
            cause: self.cause,
            rail_code: self.rail_code,
            text,
        })
    }

    /// Returns the line, which names the first operation that was hit.
    pub fn announce(&mut self, op: FailedOp, shared: &mut Shared) -> String {
        let is_news = self.announced.is_none();
        let op = *self.announced.get_or_insert(op);
        let text = notice::failure(
            &shared.me,
            &self.address,
            self.cause,
            op,
            self.elapsed,
            &self.rails,
        );
        if is_news {
            shared.notify(Severity::Alert, text.clone());
        }
        text
    }

    /// A process that is closing has no answer left to get wrong.
    pub fn abort_if_told(&self, tag: u64, shared: &mut Shared) {
        let reason = match shared.settings.on_failure {
            _ if shared.is_closing => return,
            OnFailure::Abort => "FI_PLAIT_ON_FAILURE is abort",
            OnFailure::AbortForTags(bits) if tag & bits != 0 => {
                "this MPI would ignore the error in a collective, and go on with a wrong result"
            }
            OnFailure::AbortForTags(_) | OnFailure::Error => return,
        };
        let text = format!("{} ends, having lost {}: {reason}", shared.me, self.address);
        shared.notify(Severity::Fatal, text);
    }

    pub fn set_timer(&mut self, peer: PeerId, time: Nanos, shared: &mut Shared) {
        shared.timers.set(
            &mut self.timer,
            Expiry {
                time,
                peer,
                timer: Timer::Keepalive,
            },
        );
    }

    /// Runs the deadline of receives from a peer that has closed. True when they must fail.
    pub fn are_receives_overdue<I>(&mut self, peer: PeerId, late: Nanos, env: &mut Env<I>) -> bool {
        let now = env.shared.now;
        let timeout = env
            .shared
            .settings
            .timeout
            .filter(|_| is_awaited(peer, self.last_peek, env));
        let Some(timeout) = timeout else {
            self.awaited_since = None;
            return false;
        };
        let overslept = if late > OVERSLEPT { late } else { 0 };
        let since = self
            .awaited_since
            .map_or(now, |since| now.min(since + overslept));
        self.awaited_since = Some(since);
        if !self.ends_receives && now >= since + timeout {
            self.ends_receives = true;
            self.elapsed = timeout;
        }
        if !self.ends_receives {
            debug_assert_eq!(self.cause, Cause::Closed);
            let next = (since + timeout).min(now + env.shared.settings.keepalive);
            self.set_timer(peer, next, env.shared);
        }
        self.ends_receives
    }
}
