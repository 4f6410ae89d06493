//! What the user is told of a link's paths.

use super::NetLink;
use crate::ids::{MILLIS, Nanos};
use crate::notice::Severity;
use crate::shared::Shared;
use crate::stats::Stats;
use crate::tuning::{FAIR_TRIAL, OUTAGE};

impl NetLink {
    /// Each rail's state and last error.
    pub(in crate::connection) fn describe(&self, shared: &Shared) -> String {
        if self.paths.is_empty() {
            return "no rail in common".into();
        }
        let describe = |&index: &usize| {
            format!(
                "{} {}",
                shared.network[self.paths[index].local].name,
                self.describe_path(index, shared.now)
            )
        };
        Vec::from_iter(self.paths.order().iter().map(describe)).join(", ")
    }

    /// Zero if no rail has given one.
    pub(in crate::connection) fn last_rail_code(&self) -> i32 {
        let errors = self
            .paths
            .iter()
            .filter_map(|path| path.health.last_error.as_ref());
        errors
            .map(|error| error.code)
            .find(|&code| code != 0)
            .unwrap_or(0)
    }

    pub(in crate::connection) fn note_speeds(&self, stats: &mut Stats) {
        for path in self.paths.iter() {
            let measured = [&path.out.speed, &path.inbound.speed]
                .into_iter()
                .filter_map(|speed| speed.last_measured());
            let best = &mut stats.rails[path.local.index()].bytes_per_ns;
            *best = measured.chain(*best).max_by(f64::total_cmp);
        }
    }

    pub(in crate::connection) fn warn_of_unused_paths(&mut self, shared: &mut Shared) {
        for index in 0..self.paths.len() {
            let (path, liveness) = (&self.paths[index], &self.session.liveness);
            let since = path.health.since();
            let had_trial = liveness.last_needed.min(liveness.last_reached)
                > since + FAIR_TRIAL.max(8 * self.answer_timeout(shared))
                && !shared.network[path.local].has_carried_others(self.session.id.peer, since);
            if path.is_planned && path.health.is_connecting() && !path.was_reported && had_trial {
                self.report_path(index, shared);
            }
        }
    }

    /// Tells the user of a path that is out while others work, once.
    pub(super) fn report_path(&mut self, index: usize, shared: &mut Shared) {
        let silent_since = self.session.liveness.unreached_since();
        if !self.paths.any_is_up()
            || silent_since.is_some_and(|since| shared.now > since + OUTAGE / 2)
        {
            return;
        }
        let path = &self.paths[index];
        let (me, peer, rail) = (
            &shared.me,
            &self.session.address,
            &mut shared.network[path.local],
        );
        let (name, state) = (&rail.name, self.describe_path(index, shared.now));
        let text = match path.health.has_worked() {
            true => format!("{me} lost {name} to {peer}: {state}; the other rails carry on"),
            false => {
                format!("{me} cannot reach {peer} on {name}: {state}; the other rails carry on")
            }
        };
        let has_other_partner = self
            .paths
            .iter()
            .any(|other| other.local == path.local && other.health.is_up());
        // One line for each rail: a dead NIC would otherwise be reported for every peer.
        if !has_other_partner && !std::mem::replace(&mut rail.was_reported, true) {
            shared.notify(Severity::Alert, text);
        } else {
            tracing::warn!("{text}");
        }
        self.paths[index].was_reported = true;
    }

    fn describe_path(&self, index: usize, now: Nanos) -> String {
        let path = &self.paths[index];
        if path.health.is_idle() {
            return "not opened".into();
        }
        if path.health.is_lossy() && self.paths.any_is_up() {
            return "it answers late, as a link does that loses packets".into();
        }
        let state = path.silent_since().map_or_else(
            || "up".into(),
            |since| format!("silent for {} ms", (now - since) / MILLIS),
        );
        match &path.health.last_error {
            Some(error) if error.refused => error.text.clone(),
            Some(error) => format!("{state} ({})", error.text),
            None => state,
        }
    }
}
