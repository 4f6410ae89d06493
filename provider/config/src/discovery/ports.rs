//! Rails that look like two and are one, since their packets leave or arrive by one port.

use std::fs;

use super::interfaces::Interface;
use super::{Plan, RailPlan, SharedPort, routes};
use crate::launcher;

/// Of tcp interfaces whose packets all leave by one link, keeps one: that link's own, if it can.
/// Another goes on if it has an address that does leave by its own link.
pub(super) fn drop_shared_routes(plan: &mut Plan, interfaces: &[Interface]) {
    let way_out = |rail: &RailPlan| {
        let routed = rail.profile.routed_by_kernel && rail.link_up && !rail.is_loopback();
        // The scope of such an address names its link.
        let address = rail.address.filter(|_| routed && rail.scope() == 0)?;
        routes::way_to_subnet(address, interfaces)
    };
    let stays = |rail: &RailPlan| way_out(rail).is_none_or(|link| link == rail.interface);
    let rails = Vec::from_iter(plan.rails.drain(..).map(|rail| (way_out(&rail), rail)));
    for (link, rail) in &rails {
        let sharers = rails
            .iter()
            .filter(|(other, _)| link.is_some() && other == link);
        let keeper = sharers.min_by_key(|(_, other)| Some(&other.interface) != link.as_ref());
        let Some((Some(link), keeper)) = keeper.filter(|it| it.1.interface != rail.interface)
        else {
            let mut rail = rail.clone();
            rail.aliases.retain(stays);
            plan.rails.push(rail);
            continue;
        };
        let (label, kept, host) = (&rail.label, &keeper.label, launcher::host_name());
        let reason = format!("the kernel routes both it and {kept} through {link}");
        let rest = rail.narrowed(stays);
        let outcome = match &rest {
            None => Some("is not used"),
            Some(rest) if rest.is_link_local() && !rail.is_link_local() => {
                Some("has only its link-local address to use")
            }
            Some(_) => None,
        };
        if let Some(outcome) = outcome.filter(|_| !rail.is_standby) {
            plan.note_shared_port(SharedPort {
                rails: [label.clone(), kept.clone()],
                message: format!(
                    "{label} on {host} {outcome}: {reason}; give each a subnet of its own, \
                     or route by source address and set arp_ignore=1"
                ),
            });
        }
        match rest {
            Some(rest) => plan.rails.push(rest),
            None => plan.pass_over(label, &reason),
        }
    }
}

/// Two ports in one subnet are on one switch. Whether others are, only `plait check` can see.
pub(super) fn warn_of_arp_flux(plan: &mut Plan) {
    let subnet = |rail: &RailPlan| {
        let is_in_use = rail.link_up && !rail.is_standby && !rail.is_link_local();
        Some(rail.address.filter(|_| is_in_use)?.trunc())
    };
    let shared = plan.rails.iter().find_map(|rail| {
        let own = subnet(rail)?;
        let shares = |other: &&RailPlan| {
            other.profile.routed_by_kernel
                && other.netdev != rail.netdev
                && subnet(other) == Some(own)
        };
        let other = plan.rails.iter().find(shares)?;
        let (labels, host) = ([&*rail.label, &other.label], launcher::host_name());
        (rail.answers_arp_for_others()).then(|| SharedPort::by_arp(labels, &host, &own.to_string()))
    });
    if let Some(shared) = shared {
        plan.note_shared_port(shared);
    }
}

impl SharedPort {
    /// For two rails of a host that have a subnet or a switch in `common`.
    pub fn by_arp([one, other]: [&str; 2], host: &str, common: &str) -> Self {
        Self {
            rails: [one.into(), other.into()],
            message: format!(
                "{one} and {other} on {host} share {common} and answer ARP for each other, so both \
                 may receive by one port; run: sysctl -w net.ipv4.conf.all.arp_ignore=1"
            ),
        }
    }
}

impl RailPlan {
    /// By default Linux answers for all its addresses on every port, and a peer takes the first answer.
    pub fn answers_arp_for_others(&self) -> bool {
        let is_set = |setting: &str, cures: &[&str]| {
            [&self.interface, "all"].iter().any(|scope| {
                let file = format!("/proc/sys/net/ipv4/conf/{scope}/{setting}");
                fs::read_to_string(file).is_ok_and(|value| cures.contains(&value.trim()))
            })
        };
        self.profile.routed_by_kernel
            && self.address.is_some_and(|it| it.addr().is_ipv4())
            && !is_set("arp_ignore", &["1", "2", "8"])
            && !is_set("arp_filter", &["1"])
    }
}
