//! An endpoint's housekeeping: its events, and what stalled or departed peers keep from it.

use plait_engine::{MILLIS, Nanos, SECONDS};

use plait_ffi::Event;

use super::{Purpose, RailEndpoint};

const AUDIT_STEP: Nanos = 100 * MILLIS;
/// So many buffers, held for so long, are worth the reopening that alone gets them back.
const HOARD: usize = 8;
const HOARD_TIME: Nanos = 10 * SECONDS;
/// A NIC ends a send to a peer that is cut off by itself: a queue pair after 20 to 30 s.
const NIC_RETRY_TIME: Nanos = 60 * SECONDS;
/// How long an endpoint may have no receive buffer left to post.
const DEAF_TIME: Nanos = 250 * MILLIS;
const EVENTS_AT_ONCE: usize = 256;

impl RailEndpoint {
    /// How many peers have left, if none is there now.
    pub fn departures(&self) -> Option<usize> {
        (self.routes.is_empty() && self.outstanding == 0).then_some(self.routes.removed)
    }

    /// Empties the event queue. Returns its last error.
    pub fn take_events(&self) -> Option<String> {
        let events = std::iter::from_fn(|| self.endpoint.read_event()).take(EVENTS_AT_ONCE);
        let errors = events.filter_map(|event| match event {
            Event::Error { error, prov_errno } => Some((error, prov_errno)),
            Event::Other => None,
        });
        let (error, prov_errno) = errors.last()?;
        Some(format!("{error} (the provider's code is {prov_errno})"))
    }

    pub(super) fn cancel_receive(&mut self, wanted: usize) {
        let is_wanted =
            |purpose| matches!(purpose, Purpose::Receive { buffer } if buffer == wanted);
        let mut slots = self.slots.iter();
        if let Some(slot) = slots.position(|slot| slot.0.is_some_and(is_wanted)) {
            self.cancel_slot(slot);
        }
    }

    /// To be called now and then. True when the endpoint should be reopened.
    pub fn audit(&mut self, now: Nanos) -> bool {
        if let Some(tested) = self.receives.test(now) {
            self.cancel_receive(tested);
        }
        if now < self.last_audit + AUDIT_STEP {
            return false;
        }
        self.last_audit = now;
        self.routes.remove_unused(&self.av, now);
        self.registry.sweep(now);
        self.expire_discards(now);
        let long_ago = now.saturating_sub(HOARD_TIME);
        let overdue = match self.profile.connect_probes {
            true => long_ago,
            false => now.saturating_sub(NIC_RETRY_TIME),
        };
        let is_stuck = |purpose| matches!(purpose, Purpose::Send { since, .. } if since < overdue);
        let sends = self
            .slots
            .iter()
            .filter(|slot| slot.0.is_some_and(is_stuck));
        sends.count() + self.receives.taken_before(long_ago) >= HOARD
            || self.receives.is_spent_since(now.saturating_sub(DEAF_TIME))
    }
}
