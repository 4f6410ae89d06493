//! Closing: what was reported sent still arrives, and no dead peer holds the close up for long.

use super::Engine;
use super::header::Stub;
use super::transmit::Body;
use crate::completion::Cause;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, PeerId, SECONDS};
use crate::lane::Lane;
use crate::peer::{Link, Peer};
use crate::wire::packet::Kind;

/// How long a peer may be silent before a close goes on without it.
const LINGER: Nanos = 3 * SECONDS;
/// A path that has had this long to answer is worth a warning, even if the job was short.
const FAIR_TRIAL: Nanos = 100 * MILLIS;

/// A first message may still wait for the peer's first answer.
fn is_in_touch(peer: &Peer) -> bool {
    peer.is_connected() || peer.failure.is_none() && peer.outbox(Lane::Data).kept() > 0
}

fn has_heard_all(peer: &Peer) -> bool {
    let mut lanes = peer.outboxes.iter().zip(peer.last_words);
    !is_in_touch(peer)
        || !peer.local.owes_bye && lanes.all(|(outbox, end)| outbox.acked().past(end) >= 0)
}

impl<H: Host> Engine<H> {
    /// The host then makes progress until [`Self::has_drained`], and calls [`Self::say_goodbye`].
    pub fn begin_close(&mut self) {
        self.closing_since = Some(self.tick());
        // Their buffers are the application's again.
        self.matcher
            .queues
            .iter_mut()
            .for_each(|queues| queues.posted = Default::default());
        for id in (0..self.peers.len() as u32).map(PeerId) {
            let peer = &mut self.peers[id];
            peer.work.receives = 0;
            peer.last_words = peer.outboxes.each_ref().map(|outbox| outbox.end());
            if is_in_touch(peer) {
                peer.local.owes_bye =
                    peer.link == Link::Local && peer.address.incarnation != self.me.incarnation;
                self.warn_of_unused_paths(id);
                self.mark_ready(id);
                self.wake_by(id, self.now);
            }
        }
    }

    pub fn has_drained(&mut self) -> bool {
        let began = self.closing_since.unwrap_or(self.now);
        let mut has_drained = true;
        for id in (0..self.peers.len() as u32).map(PeerId) {
            let peer = &self.peers[id];
            if has_heard_all(peer) {
                continue;
            }
            if self.now > began.max(peer.liveness.last_reached) + LINGER {
                self.fail_peer(id, Cause::TimedOut);
            } else {
                has_drained = false;
            }
        }
        has_drained
    }

    /// On every path, as a goodbye is never acknowledged. False when a rail was busy, and the
    /// call is worth repeating.
    pub fn say_goodbye(&mut self) -> bool {
        let mut is_said = true;
        for id in (0..self.peers.len() as u32).map(PeerId) {
            for index in 0..self.peers[id].paths.len() {
                let path = &self.peers[id].paths[index];
                if self.peers[id].is_connected() && path.health.is_up() && !path.has_carried_bye {
                    let has_left = self
                        .emit(id, index, Stub::bare(Kind::Bye, 0), Body::Bytes(&[]))
                        .is_ok();
                    self.peers[id].paths[index].has_carried_bye = has_left;
                    is_said &= has_left;
                }
            }
        }
        is_said
    }

    fn warn_of_unused_paths(&mut self, id: PeerId) {
        for index in 0..self.peers[id].paths.len() {
            let (peer, path) = (&self.peers[id], &self.peers[id].paths[index]);
            let had_trial = peer.liveness.last_needed.min(peer.liveness.last_reached)
                > path.health.since() + FAIR_TRIAL;
            if path.is_planned && !path.health.has_worked() && !path.was_reported && had_trial {
                self.report_path(id, index);
            }
        }
    }
}
