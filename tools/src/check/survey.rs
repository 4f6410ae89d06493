//! This host's rails, found by the code that the provider itself uses.

use anyhow::{Context, Result};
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
    /// Those same rails in their order, and then those whose link is down.
    pub candidates: Vec<Candidate>,
    pub unused: Vec<Unused>,
    /// Why plait would not start here.
    pub defect: Option<String>,
    infos: Vec<Info>,
}

impl Survey {
    pub fn take() -> Self {
        let planned = Settings::from_env().and_then(|mut settings| {
            // The cap is for one rank. A node's ranks together use every rail.
            settings.max_rails = MaxRails::All;
            Ok(Self::of(discover(&settings, None)?, &settings))
        });
        planned.unwrap_or_else(|error| Self {
            defect: Some(error.to_string()),
            ..Self::default()
        })
    }

    fn of(plan: Plan, settings: &Settings) -> Self {
        let (up, down): (Vec<RailPlan>, Vec<RailPlan>) =
            plan.rails.into_iter().partition(|rail| rail.link_up);
        let candidates = up.iter().chain(&down).map(Candidate::from).collect();
        let down = down.into_iter().map(|rail| PassedOver {
            label: rail.label,
            reason: "its link is down".into(),
        });
        let is_named = |label: &str| {
            let groups = settings.rails.iter().flat_map(|list| &list.groups);
            let mut named = groups.flat_map(|group| &group.interfaces);
            named.any(|name| label.rsplit(':').next() == Some(name))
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
        };
        Self {
            rails: up.iter().map(describe).collect(),
            candidates,
            unused: down.chain(plan.passed_over).map(unused).collect(),
            defect: None,
            infos: up.into_iter().map(|rail| rail.info).collect(),
        }
    }

    /// What opens an endpoint on one rail's own provider, or else on plait.
    pub fn endpoint(&self, rail: Option<usize>) -> Result<Info> {
        match rail {
            Some(rail) => self
                .infos
                .get(rail)
                .cloned()
                .context("there is no such rail"),
            None => providers::find(plait_config::NAME, true),
        }
    }
}
