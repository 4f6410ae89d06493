//! Tells wiring that is unusual from wiring that is wrong.

use std::collections::{BTreeMap, BTreeSet};

use plait_config::discovery::SharedPort;

use super::{Link, Port, links};
use crate::check::model::{Finding, Kind, Node, Report};

/// Ports that are left over pair up on the chance that they reach each other. Where they do not, and
/// each serves another host, as cables without a switch do, that is no fault. Neither is a port that
/// plait has taken up by itself for its link-local address; but that gets a warning.
pub fn drop_wrong_guesses(report: &mut Report) {
    let all = links(report);
    let working = all.iter().filter(|link| link.works());
    let proven: BTreeSet<Port> = working.flat_map(|link| link.ports).collect();
    let (mut dropped, mut idle) = (Vec::new(), BTreeSet::new());
    for link in all.iter().filter(|it| it.test.is_guess && !it.works()) {
        let tests = &report.pairs[link.place.0].rails;
        let unproven = link.ports.into_iter().filter(|it| !proven.contains(it));
        let is_optional = |(host, rail): Port| {
            let rail = report.node(host).rail(rail);
            rail.is_some_and(|rail| rail.is_automatic && link.test.is_link_local)
        };
        if tests.iter().any(|it| it.measurement.works()) && unproven.clone().all(is_optional) {
            dropped.push(link.place);
            idle.extend(unproven);
        }
    }
    let warning = |(host, rail): Port| {
        let message = format!("{rail} on {host} reaches no other host");
        Finding::new(Kind::MissingRail, &[host], &[rail], message)
    };
    let warnings = Vec::from_iter(idle.into_iter().map(warning));
    report.warnings.extend(warnings);
    for (pair, rail) in dropped.into_iter().rev() {
        report.pairs[pair].rails.remove(rail);
    }
}

/// Whether the link's subnet is its own, so that the names at its two ends need not agree.
pub fn is_a_cable(report: &Report, link: &Link) -> bool {
    let (host, rail) = link.ports[0];
    let Some(subnet) = report.node(host).rail(rail).and_then(|rail| rail.subnet()) else {
        return false;
    };
    let rails = report.hosts.iter().flat_map(|node| &node.rails);
    let members = rails.filter(|rail| rail.subnet() == Some(subnet)).count();
    members == 2 && (report.hosts.len() > 2 || subnet.max_prefix_len() - subnet.prefix_len() <= 2)
}

/// Rails that work, and are not the separate rails that they seem.
pub fn shared_ports(report: &Report) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in &report.hosts {
        let on_one_switch = node.shared_ports.is_empty().then(|| arp_flux(report, node));
        let on_one_switch = on_one_switch.flatten();
        findings.extend(
            node.shared_ports
                .iter()
                .chain(&on_one_switch)
                .map(|shared| {
                    let rails = shared.rails.each_ref().map(String::as_str);
                    let message = format!("shared port: {}", shared.message);
                    Finding::new(Kind::SharedPort, &[&node.name], &rails, message)
                }),
        );
    }
    let mut detours = BTreeMap::new();
    for link in links(report).iter().filter(|link| link.works()) {
        let has_fellows = report.pairs[link.place.0].rails.len() > 1;
        for (port, cure) in link.ports.into_iter().zip(&link.test.missing_routes) {
            if let Some(cure) = cure.as_ref().filter(|_| has_fellows) {
                detours.entry(port).or_insert(cure);
            }
        }
    }
    findings.extend(detours.into_iter().map(|((host, rail), cure)| {
        let message = format!("missing route: {rail} on {host}: {cure}");
        Finding::new(Kind::MissingRoute, &[host], &[rail], message)
    }));
    findings
}

/// Ports in different subnets answer for each other too, if they are on one switch.
fn arp_flux(report: &Report, node: &Node) -> Option<SharedPort> {
    let all = links(report);
    let working = all.iter().filter(|link| link.works());
    let mut ends = working.flat_map(|link| link.ports.into_iter().zip(&link.test.neighbours));
    ends.find_map(|((host, rail), neighbour)| {
        let (own, other) = (node.rail(rail)?, node.rail(neighbour.as_ref()?)?);
        let is_exposed = own.interface != other.interface && other.answers_arp_for_others;
        (host == node.name && is_exposed)
            .then(|| SharedPort::by_arp([rail, &other.name], host, "a switch"))
    })
}
