//! What the user is told of a link's paths.

use ipnet::IpNet;

use super::NetLink;
use super::path::Path;
use crate::ids::MILLIS;
use crate::notice::Severity;
use crate::rail::RailClass;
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
                self.describe_path(index, shared)
            )
        };
        Vec::from_iter(self.paths.listed().iter().map(describe)).join(", ")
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
        let (path, state) = (&self.paths[index], self.describe_path(index, shared));
        let port = shared.network.port_of(path.local);
        let has_other_partner = (self.paths.iter())
            .any(|other| shared.network.port_of(other.local) == port && other.health.is_up());
        let is_expected = !has_other_partner && !self.was_a_guess(index, shared);
        let (me, peer, rail) = (&shared.me, &self.session.address, &mut shared.network[port]);
        let name = &rail.name;
        let text = match path.health.has_worked() {
            true => format!("{me} lost {name} to {peer}: {state}; the other rails carry on"),
            false => {
                format!("{me} cannot reach {peer} on {name}: {state}; the other rails carry on")
            }
        };
        // One line for each rail: a dead NIC would otherwise be reported for every peer.
        if is_expected && !std::mem::replace(&mut rail.was_reported, true) {
            shared.notify(Severity::Alert, text);
        } else {
            tracing::warn!("{text}");
        }
        self.paths[index].was_reported = true;
    }

    /// Tells the user, once for each rail, of paths that work and add nothing, since their packets
    /// leave by another's interface.
    pub(super) fn report_detours(&self, shared: &mut Shared) {
        for (index, cure) in &self.paths.detours {
            let (path, order) = (&self.paths[*index], self.paths.order());
            let (me, peer) = (&shared.me, &self.session.address);
            let rail = &mut shared.network[path.local];
            let has_fellows = order.len() > 1 && order.contains(index);
            if path.health.is_up()
                && has_fellows
                && !std::mem::replace(&mut rail.was_detour_reported, true)
            {
                let text = format!("{me} gains nothing from {} to {peer}: {cure}", rail.name);
                shared.notify(Severity::Alert, text);
            }
        }
    }

    /// Whether a path that has never answered joins two ports that were only left over, as those to
    /// a third node are where there is no switch.
    fn was_a_guess(&self, index: usize, shared: &Shared) -> bool {
        let ends = |path: &Path| {
            let remote = &self.paths.remote_rails[path.remote.index()];
            (&shared.network[path.local], remote)
        };
        let is_link_local = |path: &Path| ends(path).1.home.is_link_local();
        let is_routed = |path: &Path| {
            let (local, remote) = ends(path);
            let own = local.entry.home.socket();
            let subnet = own.and_then(|own| IpNet::new(own.ip(), local.prefix_len).ok());
            (subnet.zip(remote.home.socket())).is_some_and(|(own, to)| !own.contains(&to.ip()))
        };
        let path = &self.paths[index];
        let mut worked = self.paths.primaries().filter(|it| it.health.has_worked());
        if path.health.has_worked() {
            false
        } else if is_link_local(path) {
            let (local, remote) = ends(path);
            local.entry.alias_of.or(remote.alias_of).is_some() || worked.any(is_link_local)
        } else {
            // Where one rail is routed to the peer, the others are meant to be.
            self.missing_route(index).is_some() && !worked.any(is_routed)
        }
    }

    fn missing_route(&self, index: usize) -> Option<&str> {
        let detour = self.paths.detours.iter().find(|detour| detour.0 == index);
        detour.map(|detour| &*detour.1)
    }

    fn describe_path(&self, index: usize, shared: &Shared) -> String {
        let (path, now) = (&self.paths[index], shared.now);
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
        let rail = &shared.network[path.local];
        let is_stuck = path.health.wire_answers && rail.class == RailClass::Socket;
        let mtu = rail
            .mtu
            .filter(|_| is_stuck && path.silent_since().is_some());
        let cure = self
            .missing_route(index)
            .filter(|_| !path.health.has_worked());
        match (&path.health.last_error, cure, mtu) {
            (Some(error), ..) if error.refused => error.text.clone(),
            (_, Some(cure), _) => format!("{state} ({cure})"),
            (.., Some(mtu)) => format!(
                "{state} (its host answers small packets, so the process is stopped, \
                 or a hop takes less than the MTU of {mtu})"
            ),
            (Some(error), ..) => format!("{state} ({})", error.text),
            (None, ..) => state,
        }
    }
}
