//! Standby paths. They are opened when the others have been silent for a while, so that they can
//! corroborate; and they carry frames only while no other path is up or about to be.

use super::NetLink;
use super::probing::stretched;
use crate::ids::{MILLIS, NEVER, Nanos};
use crate::notice::Severity;
use crate::shared::Shared;
use crate::tuning::NO_CONTACT;

/// A loss that TCP mends by its timeout, after 200 ms, is no reason to turn to a slower network.
const PATIENCE: Nanos = 300 * MILLIS;

impl NetLink {
    /// Returns when to look again.
    pub(super) fn watch_standby(&mut self, shared: &mut Shared) -> Nanos {
        if !(0..self.paths.len()).any(|index| self.paths.is_standby(index)) {
            return NEVER;
        }
        let (due, now) = (self.standby_due(shared), shared.now);
        let mut next = if now < due { due } else { NEVER };
        for index in 0..self.paths.len() {
            let is_due = now >= due && self.paths.is_standby(index);
            let path = &mut self.paths[index];
            if is_due && path.is_planned && path.health.is_idle() {
                path.health.open(now);
                next = now;
            }
        }
        let takeover = self.takeover_due(due);
        if now < takeover {
            return next.min(takeover);
        }
        if self.paths.turn_to_standby() {
            shared.ready.push(self.session.id.peer);
        }
        self.tell_of_standby(shared);
        next
    }

    /// `due` is when the standby may be opened. Either end may have opened it at a first contact,
    /// and a peer that was only late answers on all paths at about the same time.
    fn takeover_due(&self, due: Nanos) -> Nanos {
        let up = self.paths.iter().filter(|path| path.health.is_up());
        let first_answer = up.map(|path| path.health.since()).min();
        let mut primaries = self.paths.primaries();
        match first_answer.filter(|_| !self.paths.any_primary_is_up()) {
            None => NEVER,
            Some(_) if primaries.clone().any(|path| path.health.has_worked()) => due,
            Some(time) if primaries.any(|path| path.is_planned) => time + PATIENCE,
            Some(time) => time,
        }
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
    fn tell_of_standby(&self, shared: &mut Shared) {
        let mut order = self.paths.order().iter().map(|&index| &self.paths[index]);
        let Some(path) = order.find(|path| path.health.is_up()) else {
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
