//! Runs the timers that are due.

use super::Engine;
use crate::connection::Verdict;
use crate::ids::{NEVER, Nanos, PeerId};
use crate::io::Io;
use crate::notice::FailedOp;
use crate::timer::{EndpointTimer, Timer, Timers};
use crate::tuning::KEEPALIVES;

impl Engine {
    pub(super) fn run_timers(&mut self, io: &mut impl Io) {
        let now = self.shared.now;
        if self.has_left {
            self.shared.timers = Timers::new(NEVER);
            return self.serve_farewells(io);
        }
        if self
            .shared
            .timers
            .take_endpoint(EndpointTimer::Farewell, now)
        {
            self.serve_farewells(io);
        }
        if self.shared.timers.take_endpoint(EndpointTimer::Recall, now) {
            self.recall_overdue_chunks(io);
        }
        if self.shared.timers.take_endpoint(EndpointTimer::Reopen, now) {
            self.reopen_due_rails(io);
        }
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
            if self
                .connections
                .get_mut(expiry.peer)
                .is_some_and(|connection| connection.expire(&expiry))
            {
                expired.push(expiry);
            }
        }
        for expiry in expired.drain(..) {
            self.run_timer(io, expiry.peer, expiry.timer, now - expiry.time);
        }
        self.expired = expired;
        if self
            .shared
            .timers
            .take_endpoint(EndpointTimer::ProbeBudget, now)
        {
            self.serve_probe_budget(io);
        }
        if self
            .shared
            .timers
            .take_endpoint(EndpointTimer::StallScan, now)
        {
            self.report_stalls(io);
        }
        if self.shared.timers.take_endpoint(EndpointTimer::Sweep, now) {
            self.sweep(io);
        }
        let connections = &mut self.connections;
        self.shared.timers.settle(|expiry| {
            connections
                .get_mut(expiry.peer)
                .is_some_and(|connection| connection.is_current(expiry))
        });
    }

    fn serve_probe_budget(&mut self, io: &mut impl Io) {
        while let Some(peer) = self.shared.network.budget.serve_next(self.shared.now) {
            for timer in [Timer::Paths, Timer::CreditRequest] {
                if self
                    .connections
                    .get(peer)
                    .is_some_and(|connection| !connection.has_failed())
                {
                    self.run_timer(io, peer, timer, 0);
                }
            }
        }
        let next_turn = self.shared.network.budget.next_turn();
        self.shared
            .timers
            .set_endpoint(EndpointTimer::ProbeBudget, next_turn);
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
