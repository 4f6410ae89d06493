//! Closing: what was reported sent still arrives, and nothing else holds the close up for long.

use super::Engine;
use super::header::Stub;
use super::transmit::Body;
use crate::completion::Cause;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, PeerId, SECONDS};
use crate::lane::Lane;
use crate::notice::{self, Severity};
use crate::peer::{Link, Peer};
use crate::wire::frame::Frame;
use crate::wire::packet::Kind;

/// After this long a close says for whom it waits, and gives up silent peers to which nothing was
/// reported sent.
const LINGER: Nanos = 3 * SECONDS;
/// A path that has had this long to answer, and eight answer timeouts, is worth a warning even if
/// the job was short.
const FAIR_TRIAL: Nanos = 100 * MILLIS;

pub struct Closing {
    began: Nanos,
    /// The peers that have not heard all.
    awaited: Vec<PeerId>,
    was_reported: bool,
}

/// Whether the frame completes an operation that one of the applications takes for done.
fn is_promised(frame: &Frame) -> bool {
    matches!(
        frame,
        Frame::Eager(_) | Frame::Write { .. } | Frame::Atomic { .. } | Frame::Done { .. }
    )
}

/// A first message may still wait for the peer's first answer.
fn is_in_touch(peer: &Peer) -> bool {
    peer.is_connected() || peer.failure.is_none() && peer.outbox(Lane::Data).kept() > 0
}

fn misses_frames(peer: &Peer) -> bool {
    let mut lanes = peer.outboxes.iter().zip(peer.last_words);
    lanes.any(|(outbox, end)| outbox.acked().past(end) < 0)
}

fn has_heard_all(peer: &Peer) -> bool {
    !is_in_touch(peer) || !peer.local.owes_bye && !misses_frames(peer)
}

impl<H: Host> Engine<H> {
    /// The host then makes progress until [`Self::has_drained`], and calls [`Self::say_goodbye`].
    pub fn begin_close(&mut self) {
        let (began, mut awaited) = (self.tick(), Vec::new());
        // Their buffers are the application's again.
        self.matcher
            .queues
            .iter_mut()
            .for_each(|queues| queues.posted = Default::default());
        for id in (0..self.peers.len() as u32).map(PeerId) {
            let peer = &mut self.peers[id];
            peer.work.receives = 0;
            let outboxes = peer.outboxes.each_ref();
            peer.last_words = outboxes.map(|outbox| outbox.end_of_last(is_promised));
            if is_in_touch(peer) {
                peer.local.owes_bye =
                    peer.link == Link::Local && peer.address.incarnation != self.me.incarnation;
                self.warn_of_unused_paths(id);
                self.mark_ready(id);
                self.wake_by(id, self.now);
                awaited.push(id);
            }
        }
        self.closing = Some(Closing {
            began,
            awaited,
            was_reported: false,
        });
    }

    /// A peer that is owed something is waited for until its usual deadline.
    pub fn has_drained(&mut self) -> bool {
        let Some(closing) = &mut self.closing else {
            return true;
        };
        closing
            .awaited
            .retain(|&id| !has_heard_all(&self.peers[id]));
        if closing.awaited.is_empty() || self.now <= closing.began + LINGER {
            return closing.awaited.is_empty();
        }
        let (owed, others): (Vec<PeerId>, _) = closing.awaited.iter().partition(|&&id| {
            let peer = &self.peers[id];
            peer.is_connected() && misses_frames(peer)
        });
        if !owed.is_empty() && !std::mem::replace(&mut closing.was_reported, true) {
            let addresses = owed.iter().map(|&id| &self.peers[id].address);
            let text = notice::slow_close(&self.me, addresses, self.timeout);
            self.notify(Severity::Alert, text);
        }
        for id in others {
            if self.now > self.peers[id].liveness.last_reached + LINGER {
                self.fail_peer(id, Cause::TimedOut);
            }
        }
        false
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
            let since = path.health.since();
            let had_trial = peer.liveness.last_needed.min(peer.liveness.last_reached)
                > since + FAIR_TRIAL.max(8 * self.answer_timeout(id))
                && !self.rails[path.local.index()].has_carried_others(id, since);
            if path.is_planned && path.health.is_connecting() && !path.was_reported && had_trial {
                self.report_path(id, index);
            }
        }
    }
}
