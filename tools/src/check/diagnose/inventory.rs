//! What is wrong on the hosts themselves, before any traffic flows.

use std::collections::{BTreeMap, BTreeSet};

use plait_config::discovery::UNADDRESSED_VIRTUAL;

use super::list;
use crate::check::model::{Finding, Kind, Node};
use crate::output;

/// A broken interface is a fault if it was asked for, or if other hosts use theirs.
/// It may as well be a spare port, and a host may have fewer rails by design: those are warnings.
pub fn unused_rails(nodes: &[Node]) -> (Vec<Finding>, Vec<Finding>) {
    let (mut faults, mut warnings) = (Vec::new(), Vec::new());
    let mut spare = BTreeMap::<(&str, &str), Vec<&str>>::new();
    let most = nodes.iter().map(|node| node.rails.len()).max().unwrap_or(0);
    for node in nodes {
        let (host, earlier_faults) = (node.name.as_str(), faults.len());
        for unused in node.unused.iter().filter(|unused| unused.broken) {
            let (rail, reason) = (unused.name.as_str(), unused.reason.as_str());
            if unused.wanted || nodes.iter().any(|other| other.rail(rail).is_some()) {
                let message = format!("dead rail: {rail} on {host}: {reason}");
                faults.push(Finding::new(Kind::DeadRail, &[host], &[rail], message));
            } else if reason != UNADDRESSED_VIRTUAL {
                spare.entry((rail, reason)).or_default().push(host);
            }
        }
        if node.rails.len() + faults.len() - earlier_faults < most {
            let own = output::count(node.rails.len(), "rail");
            let message = format!("{host} has {own}, where other hosts have {most}");
            warnings.push(Finding::new(Kind::MissingRail, &[host], &[], message));
        }
    }
    warnings.extend(spare.into_iter().map(|((rail, reason), hosts)| {
        let message = format!("{rail} is not used on {}: {reason}", list(&hosts));
        Finding::new(Kind::MissingRail, &hosts, &[rail], message)
    }));
    (faults, warnings)
}

pub fn shared_addresses(nodes: &[Node]) -> Vec<Finding> {
    let mut owners = BTreeMap::<_, (BTreeSet<&str>, &str)>::new();
    for node in nodes {
        for rail in &node.rails {
            if let Some((address, _)) = rail.address {
                owners
                    .entry(address)
                    .or_insert((BTreeSet::new(), &rail.name))
                    .0
                    .insert(&node.name);
            }
        }
    }
    let shared = owners.into_iter().filter(|(_, (hosts, _))| hosts.len() > 1);
    let finding = |(address, (hosts, rail)): (_, (BTreeSet<&str>, &str))| {
        let hosts = Vec::from_iter(hosts);
        let message = format!(
            "{rail} has the address {address} on each of {}",
            list(&hosts)
        );
        Finding::new(Kind::SharedAddress, &hosts, &[rail], message)
    };
    shared.map(finding).collect()
}

/// One finding for each reason, however many hosts share it.
pub fn missing_provider(nodes: &[Node]) -> Vec<Finding> {
    let mut lacking = BTreeMap::<&str, Vec<&str>>::new();
    for node in nodes {
        if let Some(why) = &node.provider_error {
            lacking.entry(why).or_default().push(&node.name);
        }
    }
    let finding = |(why, hosts): (&str, Vec<&str>)| {
        let message = format!("no provider: on {}, {why}", list(&hosts));
        Finding::new(Kind::NoProvider, &hosts, &[], message)
    };
    lacking.into_iter().map(finding).collect()
}
