//! The short way out for a small message that finds its path idle, which is what latency is made
//! of. Asking the policy and looking for other work would double the cost.

use super::Engine;
use crate::host::Host;
use crate::ids::{MILLIS, Nanos, PeerId};
use crate::lane::{Cut, Lane};
use crate::peer::Habit;

/// The most that may be sent this way, or be on the path already.
const SMALL: usize = 1024;
const HABIT_TIME: Nanos = MILLIS;

impl<H: Host> Engine<H> {
    /// The policy has just put `len` bytes on that path.
    pub(super) fn note_placement(&mut self, id: PeerId, path: usize, len: usize) {
        let peer = &mut self.peers[id];
        peer.habit = (len <= SMALL && self.policy.is_steady()).then_some(Habit {
            path,
            heard_on: peer.paths.last_used,
            until: self.now + HABIT_TIME,
        });
    }

    /// Sends the one unsent message, of that cost, if it can take the short way.
    #[inline]
    pub(super) fn send_lone(&mut self, id: PeerId, cost: u64) -> bool {
        let (peer, now) = (&self.peers[id], self.now);
        let is_fresh = |habit: &Habit| now < habit.until && habit.heard_on == peer.paths.last_used;
        let Some(Habit { path: index, .. }) = peer.habit.filter(is_fresh) else {
            return false;
        };
        let (path, outbox) = (&peer.paths[index], peer.outbox(Lane::Data));
        let cut = Cut {
            len: outbox.unsent(),
            cost,
            messages: 1,
        };
        let is_clear = path.health.is_up()
            && path.packet_bytes_in_flight().max(cut.len) <= SMALL
            && path.out.chunks_until <= now
            && outbox.window_is_open()
            && cost <= peer.spending.available();
        is_clear && self.launch(id, index, Lane::Data, cut)
    }
}
