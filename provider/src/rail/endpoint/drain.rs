//! `verbs;ofi_rxm` frees its connections and only then takes in what is unread, and crashes if
//! that calls for an answer. So nothing is left to match, and what has matched is let finish.

use plait_engine::{MILLIS, Nanos};
use plait_ffi::{Completion, sys};

use super::{Purpose, RailEndpoint};
use crate::clock;

/// The silence that a verbs endpoint awaits before it closes, and the longest that it waits.
const SILENCE: Nanos = MILLIS;
const PATIENCE: Nanos = 20 * MILLIS;

impl Purpose {
    fn is_incoming(self) -> bool {
        matches!(
            self,
            Self::Receive { .. }
                | Self::Chunk {
                    is_incoming: true,
                    ..
                }
        )
    }
}

impl RailEndpoint {
    pub(super) fn drain(&mut self) {
        for (slot, (purpose, _)) in self.slots.iter().enumerate() {
            if purpose.is_some_and(Purpose::is_incoming) {
                self.cancel_slot(slot);
            }
        }
        let began = clock::now();
        let mut last_heard = began;
        while clock::now() < began + PATIENCE {
            let is_receiving = self
                .slots
                .iter()
                .any(|slot| slot.0.is_some_and(Purpose::is_incoming));
            let now = clock::now();
            if self.discard_completion() || is_receiving {
                last_heard = clock::now();
            } else if now > last_heard + SILENCE {
                return;
            }
        }
    }

    /// True when there was one.
    pub(super) fn discard_completion(&mut self) -> bool {
        let mut batch = [Completion::default()];
        match self.cq.read(&mut batch) {
            Ok(0) => false,
            Ok(_) if batch[0].flags & sys::FI_REMOTE_WRITE != 0 => true,
            // SAFETY: the entry was just read from this endpoint.
            Ok(_) => unsafe { self.settle(batch[0].op_context) }.is_some(),
            Err(_) => self
                .cq
                .read_error()
                .is_some_and(|error| self.settle_error(&error).is_some()),
        }
    }
}
