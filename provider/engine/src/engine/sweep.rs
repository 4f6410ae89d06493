//! Peers that go: removed by the application, closed, or killed while nothing needed them.
//!
//! The sweep visits the peers in turn. It probes a few idle ones a second however many there are,
//! and more only while it finds them dead. A peer is freed once nothing names it.

use std::collections::VecDeque;

use super::Engine;
use crate::completion::Cause;
use crate::connection::Standing;
use crate::ids::PeerId;
use crate::io::Io;
use crate::timer::EndpointTimer;
use crate::tuning::{
    HURRIED_SWEEP, MOST_DEPARTED, MOST_SWEEP_PROBES, SWEEP_BONUS, SWEEP_PAUSE, SWEEP_PROBES,
    SWEEP_VISITS,
};

#[derive(Default)]
pub struct Sweep {
    /// Peers that have a session, or wait to be freed.
    queue: VecDeque<PeerId>,
    /// Probes earned by finding peers dead.
    bonus: usize,
    /// Strangers that have failed, the oldest first. They stay a while: the application may yet name
    /// them, or wait for any source.
    departed: VecDeque<PeerId>,
}

impl Engine {
    /// The application no longer holds that address. A session goes on until it is idle, as the peer
    /// may still be sending. A failure is forgotten, so the peer can be met again.
    pub fn remove_peer(&mut self, incarnation: u64) {
        if let Some(peer) = self.connections.find(incarnation) {
            self.connections[peer].remove(self.shared.now);
            if !self.try_to_free(peer) {
                self.shared.watch_idleness(peer);
            }
        }
    }

    /// Whether no timer is left but the sweep's, which runs for as long as there are sessions.
    pub fn is_at_rest(&self) -> bool {
        self.is_flushed() && self.shared.timers.is_only(EndpointTimer::Sweep)
    }

    /// How many peers it keeps anything for, and with how many it has a session.
    pub fn count_peers(&self) -> (usize, usize) {
        let sessions = self
            .connections
            .iter()
            .filter_map(|connection| connection.session());
        (self.connections.iter().count(), sessions.count())
    }

    pub(super) fn sweep(&mut self, io: &mut impl Io) {
        for peer in self.shared.newly_watched.drain(..) {
            if self
                .connections
                .get_mut(peer)
                .is_some_and(|connection| connection.join_sweep())
            {
                self.sweep.queue.push_back(peer);
            }
        }
        let allowed = (SWEEP_PROBES + self.sweep.bonus).min(MOST_SWEEP_PROBES);
        let (mut probes, mut is_through) = (0, true);
        for _ in 0..self.sweep.queue.len().min(SWEEP_VISITS) {
            is_through = probes < allowed && self.shared.network.budget.has_room(self.shared.now);
            let Some(peer) = is_through.then(|| self.sweep.queue.pop_front()).flatten() else {
                break;
            };
            probes += usize::from(self.visit(io, peer));
        }
        self.sweep.bonus = if is_through {
            0
        } else {
            self.sweep.bonus.saturating_sub(probes)
        };
        // A crowd that has left must not keep its room.
        let room = 16 * self.sweep.queue.len() + SWEEP_VISITS;
        self.sweep.queue.shrink_to(room);
        self.shared.timers.shrink_to(room);
        if !self.sweep.queue.is_empty() && !self.shared.is_closing {
            let pause = if self.sweep.bonus > 0 {
                HURRIED_SWEEP
            } else {
                SWEEP_PAUSE
            };
            self.shared
                .timers
                .set_endpoint(EndpointTimer::Sweep, self.shared.now + pause);
        }
    }

    /// An idle peer seems to be dead, so others may be.
    pub(super) fn hurry_sweep(&mut self) {
        self.sweep.bonus += SWEEP_BONUS;
        self.shared
            .timers
            .set_endpoint(EndpointTimer::Sweep, self.shared.now + HURRIED_SWEEP);
    }

    /// True when that took a probe.
    fn visit(&mut self, io: &mut impl Io, peer: PeerId) -> bool {
        let (connections, mut env) = self.split(io);
        let Some(connection) = connections.get_mut(peer) else {
            return false;
        };
        if connection.session().is_some() {
            let has_probed = connection.look_if_idle(&mut env);
            if connection.has_ignored_release(env.shared) {
                self.fail_peer(io, peer, Cause::TimedOut);
            }
            self.sweep.queue.push_back(peer);
            return has_probed;
        }
        match connection.standing() {
            Standing::Inserted => connection.leave_sweep(),
            Standing::Stranger if connection.has_failed() => {
                connection.leave_sweep();
                self.add_departed(peer);
            }
            _ if self.try_to_free(peer) => {}
            _ => self.sweep.queue.push_back(peer),
        }
        false
    }

    fn add_departed(&mut self, peer: PeerId) {
        self.sweep.departed.push_back(peer);
        if self.sweep.departed.len() > MOST_DEPARTED
            && let Some(oldest) = self
                .sweep
                .departed
                .pop_front()
                .and_then(|oldest| self.connections.get_mut(oldest))
            && oldest.standing() == Standing::Stranger
            && oldest.has_failed()
        {
            let incarnation = oldest.address().incarnation;
            self.remove_peer(incarnation);
        }
    }

    fn try_to_free(&mut self, peer: PeerId) -> bool {
        let connection = &self.connections[peer];
        let is_unused = connection.session().is_none()
            && connection.standing() != Standing::Inserted
            && !self.matcher.interest().names(peer)
            && self.transfers.work(peer).is_empty()
            && !self.shared.ready.contains(peer);
        if is_unused {
            tracing::debug!("{} forgets {}", self.shared.me, connection.address());
            self.connections.free(peer);
        }
        is_unused
    }
}
