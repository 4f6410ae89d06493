//! A wait for any source names no peer, so no deadline would run. While there is one, the peers
//! that were met are asked now and then for a sign of life, and the user is told of a dead one.
//! The wait itself goes on, as another peer may end it, unless the process is to end.

use super::Engine;
use crate::completion::{Cause, Operation};
use crate::host::Host;
use crate::ids::{NEVER, PeerId};
use crate::notice::Victim;

/// Calls in each timeout.
const CALLS: u64 = 4;

impl<H: Host> Engine<H> {
    #[inline]
    pub(super) fn await_any_source(&mut self, tag: u64) {
        self.matcher.last_wild_tag = tag;
        if let (NEVER, Some(timeout)) = (self.next_roll_call, self.timeout) {
            self.next_roll_call = self.now + timeout / CALLS;
            self.next_wake = self.next_wake.min(self.next_roll_call);
        }
    }

    pub(super) fn call_roll(&mut self) {
        self.next_roll_call = NEVER;
        let last_call = self.now.saturating_sub(self.timeout.unwrap_or(0) / CALLS);
        let is_probing = self.matcher.last_wild_probe > Some(last_call);
        if self.matcher.wild_receives == 0 && !is_probing || self.closing.is_some() {
            return;
        }
        let victim = Victim {
            operation: Operation::Receive,
            tag: self.matcher.last_wild_tag,
        };
        self.await_any_source(victim.tag);
        for id in (0..self.peers.len() as u32).map(PeerId) {
            let peer = &mut self.peers[id];
            if peer
                .failure
                .as_ref()
                .is_some_and(|failure| failure.cause != Cause::Closed)
            {
                self.report_failure(id, victim);
            } else if peer.is_connected() && peer.liveness.last_reached <= last_call {
                peer.liveness.attempt.get_or_insert(victim);
                self.wake_by(id, self.now);
            }
        }
    }
}
