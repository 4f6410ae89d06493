//! Standby paths. They are opened when the others have been silent for a while, so that they can
//! corroborate; and they carry frames only while no other path is up or about to be.

use super::NetLink;
use super::probing::stretched;
use crate::ids::{MILLIS, NEVER, Nanos};
use crate::notice::Severity;
use crate::rail::Rail;
use crate::shared::Shared;
use crate::tuning::NO_CONTACT;

/// A loss that TCP mends by its timeout, after 200 ms, is no reason to turn to a slower network.
const PATIENCE: Nanos = 300 * MILLIS;

impl NetLink {
    /// Returns when to look again.
    pub(super) fn watch_standby(&mut self, shared: &mut Shared) -> Nanos {
        let is_in_reserve =
            |index: &usize| self.paths.is_standby(*index) && self.paths[*index].is_planned;
        if !(0..self.paths.len()).any(|index| is_in_reserve(&index)) {
            return NEVER;
        }
        let (due, now) = (self.standby_due(shared), shared.now);
        if now < due {
            // Only the end that holds the rail in reserve knows that it was not opened by mistake.
            self.tell_of_standby(|rail| rail.entry.is_standby, shared);
            return due;
        }
        let reserve = Vec::from_iter((0..self.paths.len()).filter(is_in_reserve));
        let mut next = NEVER;
        for index in reserve {
            if self.paths[index].health.is_idle() {
                self.paths[index].health.open(now);
                next = now;
            }
        }
        if !self.paths.any_primary_is_up() {
            if self.paths.turn_to_standby() {
                shared.ready.push(self.session.id.peer);
            }
            self.tell_of_standby(|_| true, shared);
        }
        next
    }

    /// The earliest that a silent path is failed, if only a standby speaks against it.
    pub(super) fn standby_verdict(&self, index: usize, silent_since: Nanos) -> Nanos {
        let is_heard =
            |other: &usize| *other != index && self.paths[*other].inbound.last_heard > silent_since;
        let mut witnesses = (0..self.paths.len()).filter(is_heard).peekable();
        let is_standby_alone =
            witnesses.peek().is_some() && witnesses.all(|other| self.paths.is_standby(other));
        match is_standby_alone && !self.paths.is_standby(index) {
            true => silent_since + PATIENCE,
            false => 0,
        }
    }

    /// When the other paths have had their chance.
    fn standby_due(&self, shared: &Shared) -> Nanos {
        let liveness = &self.session.liveness;
        let own = if self.paths.has_idle() {
            NEVER
        } else if self.paths.any_primary_is_up() {
            liveness.unreached_since().map_or(NEVER, |it| it + PATIENCE)
        } else {
            let patience = stretched(NO_CONTACT, self.answer_timeout(shared));
            let primaries = (0..self.paths.len()).filter(|&index| !self.paths.is_standby(index));
            let awaited = primaries.filter(|&index| self.paths.is_worth_probing(index));
            let healths = awaited.map(|index| &self.paths[index].health);
            let coming = healths.filter(|health| !health.is_down());
            let last = coming.map(|health| health.since() + patience).max();
            last.unwrap_or(0)
        };
        own.min(liveness.deadline(shared.settings.timeout.map(|time| time / 2)))
    }

    /// Once for each rail, since the job is about to be far slower.
    fn tell_of_standby(&self, is_sure: impl Fn(&Rail) -> bool, shared: &mut Shared) {
        let order = self.paths.order().iter();
        let mut standby = order
            .filter(|&&it| self.paths.is_standby(it))
            .map(|&it| &self.paths[it]);
        let up = standby.find(|path| path.health.is_up());
        let Some(path) = up.filter(|path| is_sure(&shared.network[path.local])) else {
            return;
        };
        let (me, peer) = (&shared.me, &self.session.address);
        let rail = &mut shared.network[path.local];
        if !std::mem::replace(&mut rail.has_stood_in, true) {
            let name = &rail.name;
            let text = format!("{me} reaches {peer} only by standby, and goes on over {name}");
            shared.notify(Severity::Alert, text);
        }
    }
}
