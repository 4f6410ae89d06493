//! Finds the rails of this node, and decides which of them a rank uses. It prints nothing and sends
//! nothing, and it opens rails only through the function that its caller lends it.

mod braid;
mod choice;
mod gpu;
mod interfaces;
mod links;
mod locality;
mod netlink;
mod offers;
mod plan;
mod ports;
mod refusals;
mod routes;
mod selection;
mod sharing;
mod standby;
mod tcp_variables;
mod trimming;

use std::collections::HashMap;
use std::fmt;

use plait_ffi::Error;

use crate::launcher;
use crate::settings::{RAILS, SettingError, Settings};
use choice::{BadList, Choice};
pub use ipnet::IpNet;
pub use locality::Seat;
use offers::Survey;
pub use offers::UNADDRESSED_VIRTUAL;
pub use plan::{OfferId, PassedOver, Plan, RailPlan, SharedPort};

/// Plans this process's rails, as if all that are listed would open. `auth_key` is the application's.
pub fn discover(settings: &Settings, auth_key: Option<&[u8]>) -> Result<Plan, SettingError> {
    let discovery = Discovery::new(settings, auth_key);
    discovery.plan(&discovery.choice(&Seat::of_this_process()))
}

/// A node's rails as its providers list them.
pub struct Discovery<'a> {
    settings: &'a Settings,
    survey: Survey<'a>,
}

/// Why a rank cannot start. It displays as one line.
#[derive(Debug)]
pub enum StartError {
    Setting(SettingError),
    /// A rail that `FI_PLAIT_RAILS` asks for will not open.
    Rail {
        line: String,
        error: Error,
    },
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(error) => error.fmt(f),
            Self::Rail { line, .. } => f.write_str(line),
        }
    }
}

impl std::error::Error for StartError {}

impl<'a> Discovery<'a> {
    pub fn new(settings: &'a Settings, auth_key: Option<&'a [u8]>) -> Self {
        Self {
            settings,
            survey: Survey::new(auth_key),
        }
    }

    /// Plans a rank's rails and calls `open` on each; the results follow [`Plan::all_rails`].
    /// A rail that the user has asked for must open. Any other that does not gives way to the rest of its
    /// kind, or to the next kind, or to shared memory alone, and the plan has a warning about it.
    pub fn open<T>(
        &self,
        seat: &Seat,
        mut open: impl FnMut(&RailPlan) -> Result<T, Error>,
    ) -> Result<(Plan, Vec<T>), StartError> {
        let mut choice = self.choice(seat);
        // An endpoint keeps the label that it opened under, and a named offer may open twice.
        let key = |rail: &RailPlan| (rail.offer_id(), rail.label.clone());
        let mut opened = HashMap::new();
        'planning: loop {
            let plan = self.plan(&choice).map_err(StartError::Setting)?;
            for rail in plan.all_rails() {
                if opened.contains_key(&key(rail)) {
                    continue;
                }
                match open(rail) {
                    Ok(endpoint) => opened.insert(key(rail), endpoint),
                    Err(error) if !rail.is_automatic => return Err(named(rail, error)),
                    Err(error) => {
                        let reason = refusals::explain(rail.profile, error);
                        choice.failures.push((rail.offer_id(), reason));
                        continue 'planning;
                    }
                };
            }
            let in_order = plan.all_rails();
            let in_order = in_order.filter_map(|rail| opened.remove(&key(rail)));
            let endpoints = in_order.collect();
            return Ok((plan, endpoints));
        }
    }

    fn choice(&'a self, seat: &'a Seat) -> Choice<'a> {
        Choice {
            settings: self.settings,
            survey: &self.survey,
            seat,
            failures: Vec::new(),
        }
    }

    fn plan(&self, choice: &Choice) -> Result<Plan, SettingError> {
        choice
            .plan()
            .map_err(|BadList { problem, choices }| SettingError {
                variable: RAILS.variable,
                value: self.settings.text_of(&RAILS).into(),
                problem,
                choices,
            })
    }
}

fn named(rail: &RailPlan, error: Error) -> StartError {
    let (label, host) = (&rail.label, launcher::host_name());
    let reason = refusals::explain(rail.profile, error);
    StartError::Rail {
        line: format!("cannot open {label} on {host}: {reason}; FI_PLAIT_RAILS can leave it out"),
        error,
    }
}
