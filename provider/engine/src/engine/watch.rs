//! A look at a peer: late acknowledgements, doubts about paths, probes, and the deadline.
//!
//! A look may come at any time. It does what is due, and says when to look again.

use super::Engine;
use crate::budget::Urgency;
use crate::completion::Cause;
use crate::host::Host;
use crate::ids::{MILLIS, NEVER, Nanos, PeerId};
use crate::lane::Lane;
use crate::path::{Direction, Reach};
use crate::peer::Link;

const LONGEST_PLEA_PAUSE: Nanos = 16 * MILLIS;
/// Packets between two surveys, so that those cost little beside the traffic that they serve.
const SURVEY_PACKETS: u64 = 64;
const LAST_SURVEY_PAUSE: Nanos = 256 * MILLIS;

impl<H: Host> Engine<H> {
    /// `late` is how long after its time the look comes.
    pub(super) fn watch(&mut self, id: PeerId, late: Nanos) {
        let (peer, now) = (&mut self.peers[id], self.now);
        if std::mem::take(&mut peer.local.was_heard) {
            peer.liveness.reached(now);
        }
        let is_needed = peer.is_needed(now);
        peer.liveness.observe(is_needed, late, now);
        if peer.failure.is_some() {
            return self.watch_closed(id, is_needed);
        }
        if now >= peer.liveness.deadline(self.timeout) {
            return self.fail_peer(id, Cause::TimedOut);
        }
        let next_beat = peer.liveness.last_reached + self.heartbeat;
        let wants_sign = is_needed && (now >= next_beat || !peer.is_connected());
        // Where a ping can leave, the deadline runs from then: it may have to wait for the budget.
        let is_first_question = wants_sign && !peer.paths.any_is_up() && peer.liveness.ask(now);
        if is_needed {
            self.open_link(id);
        }
        let next = match self.peers[id].link {
            Link::Local => self.watch_local(id, is_first_question),
            Link::Network => self.watch_network(id, wants_sign),
            Link::Unopened | Link::Opening => NEVER,
        };
        if self.peers[id].failure.is_some() {
            return;
        }
        let next = next
            .min(self.plead(id))
            .min(self.peers[id].liveness.deadline(self.timeout));
        self.wake_by(
            id,
            if is_needed && !wants_sign {
                next.min(next_beat)
            } else {
                next
            },
        );
        if is_needed {
            self.need(id);
        }
    }

    /// Asks for credit, and tells the peer why.
    fn plead(&mut self, id: PeerId) -> Nanos {
        let peer = &mut self.peers[id];
        if !peer.spending.is_overdrawn() || peer.failure.is_some() {
            return NEVER;
        }
        let is_answering = peer
            .liveness
            .unreached_since()
            .is_none_or(|since| self.now < since + 100 * MILLIS);
        if self.now < peer.pleas.next {
            return peer.pleas.next;
        }
        if peer.link == Link::Local {
            peer.local.owes_ping |= is_answering;
            self.mark_ready(id);
        } else if let Some(index) = peer.paths.quickest(self.now).filter(|_| is_answering) {
            if !self.may_probe(id, Urgency::Routine) {
                return NEVER;
            }
            self.ping(id, index, 0);
        }
        let pleas = &mut self.peers[id].pleas;
        pleas.elapse(LONGEST_PLEA_PAUSE, self.now);
        pleas.next
    }

    fn watch_network(&mut self, id: PeerId, wants_sign: bool) -> Nanos {
        let (peer, now) = (&mut self.peers[id], self.now);
        let mut next = NEVER;
        if peer.acks.due <= now {
            self.mark_ready(id)
        } else {
            next = peer.acks.due
        }
        if !self.peers[id].liveness.is_in_care(now) {
            return next;
        }
        next = next.min(self.settle_doubts(id, wants_sign));
        // Spares may be added on the way.
        let mut index = 0;
        while index < self.peers[id].paths.len() {
            next = next.min(self.probe(id, index)).min(self.knock(id, index));
            index += 1;
        }
        if self.is_refused(id) {
            self.fail_peer(id, Cause::Refused);
            return NEVER;
        }
        next = next.min(self.watch_reach(id));
        self.peers[id].paths.refresh_speeds(now);
        self.survey(id);
        Lane::BOTH
            .into_iter()
            .fold(next, |next, lane| next.min(self.find_losses(id, lane)))
    }

    /// Measures the latency of all paths a few times, once there is traffic to place.
    /// It rides on the looks that traffic brings about, and asks for none.
    fn survey(&mut self, id: PeerId) {
        let peer = &self.peers[id];
        let packets = peer.turns[Direction::Out as usize];
        let is_due = peer.paths.reach == Reach::All
            && peer.paths.order().len() > 1
            && peer.survey.pause <= LAST_SURVEY_PAUSE
            && self.now >= peer.survey.next
            && packets >= peer.surveyed_at + SURVEY_PACKETS
            && peer.liveness.unreached_since().is_none();
        if is_due && self.may_probe(id, Urgency::Routine) {
            self.peers[id].survey.elapse(NEVER, self.now);
            self.peers[id].surveyed_at = packets;
            self.ping_all(id);
        }
    }
}
