//! One endpoint's protocol state: its connections, its matcher and its transfers.
//!
//! The engine only routes: a call or an arrival to its connection, a message to the matcher, a
//! timer to its owner. Calls and arrivals mark peers as ready, and [`Engine::progress`] flushes them.

mod census;
mod close;
mod connections;
mod copies;
mod exposure;
mod farewell;
mod ingress;
mod on_node;
mod recall;
mod receive;
mod reopen;
mod segments;
mod send;
mod stalls;
mod sweep;
mod timers;
mod welcome;

use self::close::Closing;
use self::connections::Connections;
use self::farewell::Farewells;
use self::reopen::Withdrawal;
use self::send::Batch;
use self::sweep::Sweep;
use crate::completion::{Cause, Completion, Fault, Violation};
use crate::connection::Connection;
use crate::ids::{Nanos, PeerId, SessionId};
use crate::io::{Action, Clock, Io};
use crate::matching::Matcher;
use crate::notice::FailedOp;
use crate::shared::{Config, Env, Shared};
use crate::stats::Stats;
use crate::timer::{EndpointTimer, Expiry};
use crate::transfer::Transfers;
use crate::tuning::RETRY;
use crate::wire::address::Address;

pub struct Engine {
    connections: Connections,
    matcher: Matcher,
    transfers: Transfers,
    shared: Shared,
    batch: Batch,
    sweep: Sweep,
    withdrawals: Vec<Withdrawal>,
    closing: Option<Closing>,
    farewells: Farewells,
    /// It has said goodbye.
    has_left: bool,
    /// Room for the timers that are due.
    expired: Vec<Expiry>,
    bad_packets: u64,
    has_told_of_version: bool,
}

impl Engine {
    pub fn new(config: Config, now: Nanos) -> Self {
        let mut shared = Shared::new(config, now);
        if shared.settings.stall_warn.is_some() {
            shared.timers.set_endpoint(EndpointTimer::StallScan, now);
        }
        Self {
            connections: Connections::default(),
            matcher: Matcher::default(),
            transfers: Transfers::new(shared.me.incarnation),
            shared,
            batch: Batch::default(),
            sweep: Sweep::default(),
            withdrawals: Vec::new(),
            closing: None,
            farewells: Farewells::default(),
            has_left: false,
            expired: Vec::new(),
            bad_packets: 0,
            has_told_of_version: false,
        }
    }

    pub fn address(&self) -> &Address {
        &self.shared.me
    }

    /// `None` for a peer that has been freed.
    pub fn address_of(&self, peer: PeerId) -> Option<&Address> {
        self.connections.get(peer).map(Connection::address)
    }

    /// The peer at that address, until [`Self::remove_peer`]. Nothing is sent until it is needed.
    pub fn insert_peer(&mut self, address: &Address) -> PeerId {
        let peer = self.connections.find_or_add(address);
        self.connections[peer].insert(address, &mut self.shared);
        peer
    }

    #[inline]
    pub fn has_completions(&self) -> bool {
        !self.shared.completions.is_empty()
    }

    /// The oldest, in place, since it is large. It stays until [`Self::pop_completion`].
    #[inline]
    pub fn completion(&mut self) -> Option<&Completion> {
        let completions = &mut self.shared.completions;
        if completions.front()?.multi_receive.is_some() {
            self.matcher.hand_out(completions);
        }
        completions.front()
    }

    #[inline]
    pub fn pop_completion(&mut self) {
        self.shared.completions.pop_front();
    }

    pub fn next_completion(&mut self) -> Option<Completion> {
        self.completion()?;
        self.shared.completions.pop_front()
    }

    /// To be taken after each call, and before its completions.
    #[inline]
    pub fn next_action(&mut self) -> Option<Action> {
        self.shared.actions.pop_front()
    }

    /// While the application leaves its completions unread, peers get no new credit.
    pub fn set_congested(&mut self, is_congested: bool) {
        self.shared.credit.is_congested = is_congested;
    }

    /// Reads the clock. Arrivals are dated by the last call.
    #[inline]
    pub fn tick(&mut self, clock: &mut impl Clock) -> Nanos {
        self.shared.tick(clock)
    }

    /// The time as the engine last saw it.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.shared.now
    }

    /// Runs the timers that are due as of the last [`Self::tick`], and sends what can be sent.
    /// The caller should first hand in all that has arrived.
    #[inline]
    pub fn progress(&mut self, io: &mut impl Io) {
        if self.shared.now >= self.shared.timers.next() {
            self.run_timers(io);
        }
        if self.wants_stages() {
            self.hand_out_stages(io);
        }
        self.flush(io);
    }

    /// Sends what can be sent.
    #[inline]
    pub fn flush(&mut self, io: &mut impl Io) {
        if !self.is_flushed() {
            self.flush_ready(io);
        }
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.shared.ready.is_empty()
    }

    /// When [`Self::progress`] should run next, if nothing arrives.
    pub fn next_wake(&self) -> Nanos {
        match self.is_flushed() && !self.wants_stages() {
            true => self.shared.timers.next(),
            false => self.shared.timers.next().min(self.shared.now + RETRY),
        }
    }

    /// Whether a peer's operation still uses the region.
    pub fn uses_region(&self, key: u64) -> bool {
        self.transfers.uses_region(key)
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.shared.stats.clone();
        stats.peak_unexpected_bytes = self.matcher.peak_unexpected_bytes();
        self.connections
            .iter()
            .for_each(|connection| connection.note_speeds(&mut stats));
        self.shared.network.fold_aliases(&mut stats.rails);
        stats
    }

    #[inline(always)]
    fn split<'a, I>(&'a mut self, io: &'a mut I) -> (&'a mut Connections, Env<'a, I>) {
        let env = Env {
            io,
            shared: &mut self.shared,
            transfers: &mut self.transfers,
            interest: self.matcher.interest(),
        };
        (&mut self.connections, env)
    }

    /// A connection, and all that it sees.
    #[inline(always)]
    fn enter<'a, I>(&'a mut self, io: &'a mut I, peer: PeerId) -> (&'a mut Connection, Env<'a, I>) {
        let (connections, env) = self.split(io);
        (&mut connections[peer], env)
    }

    /// The connection, unless that session is over.
    #[inline]
    fn enter_session<'a, I>(
        &'a mut self,
        io: &'a mut I,
        session: SessionId,
    ) -> Option<(&'a mut Connection, Env<'a, I>)> {
        let (connections, env) = self.split(io);
        let connection = connections.get_mut(session.peer);
        Some((
            connection.filter(|connection| connection.session() == Some(session))?,
            env,
        ))
    }

    fn flush_ready(&mut self, io: &mut impl Io) {
        let was_holding = std::mem::take(&mut self.batch.is_held);
        for _ in 0..self.shared.ready.len() {
            if let Some(peer) = self.shared.ready.pop().filter(|_| !self.has_left) {
                self.flush_peer(io, peer);
            }
        }
        if was_holding {
            self.batch.last_send = self.tick(io);
        }
    }

    fn flush_peer(&mut self, io: &mut impl Io, peer: PeerId) {
        let (connection, mut env) = self.enter(io, peer);
        if let Err(violation) = connection.flush(&mut env) {
            self.fail_for_violation(io, peer, violation);
        }
    }

    /// All that waits for the peer ends in an error.
    #[cold]
    fn fail_peer(&mut self, io: &mut impl Io, peer: PeerId, cause: Cause) {
        let (connection, mut env) = self.enter(io, peer);
        let loss = connection.fail(cause, &mut env);
        self.matcher.orphan_rts(peer);
        if loss.ends_receives {
            self.fail_receives(peer);
        }
        if let Some(op) = loss.unacknowledged {
            self.connections[peer].report_lost_send(op, &mut self.shared);
        }
    }

    #[cold]
    fn fail_for_violation(&mut self, io: &mut impl Io, peer: PeerId, violation: Violation) {
        self.fail_peer(io, peer, Cause::Protocol(violation));
        // Its messages are lost, and a receive from any source would never tell.
        self.connections[peer].report_failure(FailedOp::receive(0), &mut self.shared);
    }

    fn fail_receives(&mut self, peer: PeerId) {
        let (connection, shared) = (&mut self.connections[peer], &mut self.shared);
        let fault = |tag| Fault::Peer(connection.report_failure(FailedOp::receive(tag), shared));
        let failed = self.matcher.fail_receives(peer, fault);
        self.shared.completions.extend(failed);
    }
}
