//! Runs the timers that are due.

use super::Engine;
use crate::connection::Verdict;
use crate::ids::{NEVER, Nanos, PeerId};
use crate::io::Io;
use crate::notice::FailedOp;
use crate::timer::{EndpointTimer, Timer};
use crate::tuning::KEEPALIVES;

impl Engine {
    pub(super) fn run_timers(&mut self, io: &mut impl Io) {
        let now = self.shared.now;
        self.shared.timers.begin_round();
        for timer in [
            EndpointTimer::Recall,
            EndpointTimer::Reopen,
            EndpointTimer::ProbeBudget,
        ] {
            self.shared.timers.take_endpoint(timer, NEVER);
        }
        self.reopen_for_overdue_chunks();
        self.reopen_due_rails(io);
        if self
            .shared
            .timers
            .take_endpoint(EndpointTimer::WildcardKeepalive, now)
        {
            self.keep_wildcards_alive();
        }
        // A timer may set another for now. That one waits for the next round.
        let mut expired = std::mem::take(&mut self.expired);
        while let Some(expiry) = self.shared.timers.pop(now) {
            if self.connections[expiry.peer].expire(&expiry) {
                expired.push(expiry);
            }
        }
        for expiry in expired.drain(..) {
            self.run_timer(io, expiry.peer, expiry.timer, now - expiry.time);
        }
        self.expired = expired;
        while let Some(peer) = self.shared.network.budget.serve_next(now) {
            self.run_timer(io, peer, Timer::Paths, 0);
        }
        let timers = &mut self.shared.timers;
        timers.set_endpoint(
            EndpointTimer::ProbeBudget,
            self.shared.network.budget.next_turn(),
        );
        if timers.take_endpoint(EndpointTimer::StallScan, now) {
            self.report_stalls(io);
        }
        self.shared
            .timers
            .settle(|expiry| self.connections[expiry.peer].is_current(expiry));
    }

    /// A wait for any source names no peer, so no deadline would run. While there is one, the peers
    /// that were met are asked now and then for a sign of life, and the user is told of a dead one.
    /// The wait itself goes on, as another peer may end it, unless the process is to end.
    #[inline]
    pub(super) fn await_any_source(&mut self) {
        let shared = &mut self.shared;
        if let Some(timeout) = shared.settings.timeout
            && !shared.timers.is_set(EndpointTimer::WildcardKeepalive)
        {
            shared.timers.set_endpoint(
                EndpointTimer::WildcardKeepalive,
                shared.now + timeout / KEEPALIVES,
            );
        }
    }

    fn keep_wildcards_alive(&mut self) {
        let (interest, shared) = (self.matcher.interest(), &mut self.shared);
        let last_round = shared
            .now
            .saturating_sub(shared.settings.timeout.unwrap_or(0) / KEEPALIVES);
        let is_waiting =
            interest.has_wildcard_receives() || interest.last_wildcard_peek() > Some(last_round);
        if is_waiting && !shared.is_closing {
            let op = FailedOp::receive(interest.last_wildcard_tag());
            self.connections
                .iter_mut()
                .for_each(|connection| connection.ask_for_sign(op, last_round, shared));
            self.await_any_source();
        }
    }

    fn run_timer(&mut self, io: &mut impl Io, peer: PeerId, timer: Timer, late: Nanos) {
        let (connection, mut env) = self.enter(io, peer);
        match connection.on_timer(timer, late, &mut env) {
            Some(Verdict::Lost(cause)) => self.fail_peer(io, peer, cause),
            Some(Verdict::ReceivesOverdue) => self.fail_receives(peer),
            None => {}
        }
    }
}
