//! This host's rails, found by the code that the provider itself uses.

use anyhow::{Context, Result};
use plait_config::discovery::SharedPort;
use plait_config::rails::{RailList, Selector};
use plait_config::settings::MaxRails;
use plait_config::{PassedOver, Plan, RailPlan, Settings, discover};
use plait_ffi::Info;

use super::model::{Rail, Unused};
use super::pairing::Candidate;
use crate::providers;

/// Reasons for passing an interface over that are defects, and not choices.
const DEFECTS: [&str; 2] = ["link is down", "no IP address"];

#[derive(Default)]
pub struct Survey {
    pub rails: Vec<Rail>,
    /// Those same rails in their order, then those whose link is down, and then the aliases of all.
    pub candidates: Vec<Candidate>,
    pub unused: Vec<Unused>,
    /// Why plait would not start here.
    pub defect: Option<String>,
    pub shared_ports: Vec<SharedPort>,
    /// One for each candidate.
    plans: Vec<RailPlan>,
}

impl Survey {
    /// Without the rails that stand by.
    pub fn take() -> Self {
        Self::of_plan(|plan| plan.standby.clear())
    }

    pub fn with_standby() -> Self {
        Self::of_plan(|plan| plan.rails.append(&mut plan.standby))
    }

    fn of_plan(adjust: impl FnOnce(&mut Plan)) -> Self {
        let planned = Settings::from_env().and_then(|mut settings| {
            // The cap is for one rank, and so is a link. A node's ranks together use every rail.
            settings.max_rails = MaxRails::All;
            settings.rails = settings.rails.as_ref().map(RailList::joined);
            let mut plan = discover(&settings, None)?;
            adjust(&mut plan);
            Ok(Self::of(plan, &settings))
        });
        planned.unwrap_or_else(|error| Self {
            defect: Some(error.to_string()),
            ..Self::default()
        })
    }

    fn of(plan: Plan, settings: &Settings) -> Self {
        let (up, down): (Vec<RailPlan>, Vec<RailPlan>) =
            plan.rails.into_iter().partition(|rail| rail.link_up);
        let mut plans = Vec::from_iter(up.iter().chain(&down).cloned());
        let mut candidates = Vec::from_iter(plans.iter().map(|rail| Candidate::new(rail, None)));
        for (port, rail) in up.iter().chain(&down).enumerate() {
            for alias in rail.aliases.iter().map(|alias| rail.at_address_of(alias)) {
                candidates.push(Candidate::new(&alias, Some(port)));
                plans.push(alias);
            }
        }
        let down = down.into_iter().map(|rail| PassedOver {
            label: rail.label,
            reason: "its link is down".into(),
        });
        let is_named = |label: &str| {
            let links = settings.rails.iter().flat_map(|list| &list.links);
            let groups = links.flat_map(|link| &link.groups);
            let mut named = groups.flat_map(|group| &group.interfaces.included);
            let interface = label.rsplit(':').next().unwrap_or_default();
            named.any(|it| matches!(it, Selector::Name(name) if name == interface))
        };
        let unused = |PassedOver { label, reason }| Unused {
            broken: DEFECTS.iter().any(|defect| reason.contains(defect)),
            wanted: is_named(&label),
            name: label,
            reason,
        };
        let describe = |rail: &RailPlan| Rail {
            name: rail.label.clone(),
            interface: rail.netdev.clone(),
            address: rail
                .address
                .map(|address| (address.addr(), address.prefix_len())),
            speed_mbit: rail.speed_mbit,
            mtu: rail.mtu,
            is_standby: rail.is_standby,
            answers_arp_for_others: rail.answers_arp_for_others(),
            is_automatic: rail.is_automatic,
        };
        Self {
            rails: up.iter().map(describe).collect(),
            candidates,
            unused: down.chain(plan.passed_over).map(unused).collect(),
            defect: None,
            shared_ports: plan.shared_ports,
            plans,
        }
    }

    pub fn plan(&self, candidate: usize) -> Result<&RailPlan> {
        self.plans.get(candidate).context("there is no such rail")
    }

    /// What opens an endpoint on one candidate's own provider, or else on plait.
    pub fn endpoint(&self, candidate: Option<usize>) -> Result<Info> {
        match candidate {
            Some(candidate) => Ok(self.plan(candidate)?.info_at_free_port()?),
            None => providers::find(plait_config::NAME, true),
        }
    }
}
