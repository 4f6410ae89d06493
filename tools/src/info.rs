//! `plait info`: what a job started from this shell would get. It asks the code that the provider
//! runs, so the two agree, and it works when the provider is not installed.

mod library;
mod shares;

use std::collections::HashMap;
use std::env;
use std::process::ExitCode;

use anyhow::Result;
use plait_config::settings::{Origin, Value};
use plait_config::{
    Discovery, NAME, PassedOver, Plan, RailPlan, Seat, Settings, StartError, launcher,
};
use plait_ffi::{Av, Cq, Endpoint, Error};
use serde::Serialize;

use crate::{output, providers, table};
use library::Libfabric;
use shares::Shares;

/// Show the rails that plait would use on this node, its libfabric and its settings
#[derive(clap::Args)]
pub struct Args {
    /// Also show which rails each of so many ranks on this node would open
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    ranks: Option<u16>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    host: String,
    version: &'static str,
    /// The provider's file, if libfabric has loaded it.
    library: Option<String>,
    libfabric: Libfabric,
    rails: Vec<Rail>,
    standby: Vec<Rail>,
    passed_over: Vec<PassedOver>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shares: Option<Shares>,
    settings: Vec<Value>,
    warnings: Vec<String>,
    /// What would keep a job from starting.
    errors: Vec<String>,
}

#[derive(Default, Serialize)]
struct Rail {
    label: String,
    /// Absent for shared memory, which is plait's own.
    provider: Option<String>,
    interface: Option<String>,
    address: Option<String>,
    link_up: bool,
    speed_mbit: Option<u64>,
    numa_node: Option<u32>,
    near: bool,
    reason: String,
}

impl From<RailPlan> for Rail {
    fn from(rail: RailPlan) -> Self {
        Self {
            label: rail.label,
            provider: Some(rail.provider),
            interface: Some(rail.netdev.unwrap_or(rail.interface)),
            address: rail.address.map(|address| address.to_string()),
            link_up: rail.link_up,
            speed_mbit: rail.speed_mbit,
            numa_node: rail.numa_node,
            near: rail.near,
            reason: rail.reason,
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let report = Report::gather(args.ranks);
    output::report(&report, args.json, render)?;
    report.warnings.iter().for_each(output::warn);
    report.errors.iter().for_each(output::note);
    Ok(ExitCode::from(u8::from(!report.errors.is_empty())))
}

impl Report {
    fn gather(ranks: Option<u16>) -> Self {
        let (settings, bad_values) = Settings::with_errors(env::vars_os());
        let libfabric = Libfabric::loaded();
        let library = library::provider(&libfabric);
        let mut report = Self {
            host: launcher::host_name(),
            version: env!("CARGO_PKG_VERSION"),
            library: library.clone().ok(),
            libfabric,
            rails: Vec::new(),
            standby: Vec::new(),
            passed_over: Vec::new(),
            shares: None,
            settings: settings.values.clone(),
            warnings: settings.warnings.clone(),
            errors: bad_values.iter().map(ToString::to_string).collect(),
        };
        if bad_values.is_empty()
            && let Err(refusal) = report.survey(&settings, ranks)
        {
            report.errors.push(match refusal {
                StartError::Setting(error) => settings.locate(error).to_string(),
                StartError::Rail { line, .. } => line,
            });
        }
        let filter = env::var(providers::FILTER).unwrap_or_default();
        if hides_plait(&filter) {
            let advice = "hides plait from jobs; set FI_PROVIDER=plait";
            let warning = format!("FI_PROVIDER={filter:?} {advice}");
            report.warnings.push(warning);
        }
        report.errors.extend(library.err());
        report
    }

    fn survey(&mut self, settings: &Settings, ranks: Option<u16>) -> Result<(), StartError> {
        let discovery = Discovery::new(settings, None);
        let mut outcomes = HashMap::new();
        let mut plan_at = |seat: &Seat| {
            let planned = discovery.open(seat, |rail| {
                let outcome = outcomes.entry(rail.offer_id());
                *outcome.or_insert_with(|| try_to_open(rail))
            });
            planned.map(|(plan, _)| plan)
        };
        self.add(plan_at(&Seat::of_this_process())?);
        if let Some(ranks) = ranks {
            let mut shares = Shares::default();
            for seat in Seat::in_blocks(ranks.into()) {
                shares.add_rank(&plan_at(&seat)?);
            }
            self.shares = Some(shares);
        }
        Ok(())
    }

    fn add(&mut self, plan: Plan) {
        self.passed_over = plan.passed_over;
        if plan.shm {
            self.rails.push(Rail {
                label: "shm".into(),
                link_up: true,
                near: true,
                reason: "for peers on this node".into(),
                ..Rail::default()
            });
        } else {
            self.passed_over.push(PassedOver {
                label: "shm".into(),
                reason: "not named in FI_PLAIT_RAILS".into(),
            });
        }
        self.rails.extend(plan.rails.into_iter().map(Rail::from));
        self.standby = plan.standby.into_iter().map(Rail::from).collect();
        self.warnings.extend(plan.warnings);
    }
}

/// A provider may list a rail and then refuse it, at any step up to an enabled endpoint.
fn try_to_open(rail: &RailPlan) -> Result<(), Error> {
    let (_, domain) = rail.open()?;
    let (av, cq) = (Av::open(&domain, 1)?, Cq::open(&domain, 0)?);
    Endpoint::open_enabled(&domain, &rail.info, &av, &cq).map(drop)
}

/// `filter` lists the providers that libfabric shows or, after a `^`, those that it does not.
fn hides_plait(filter: &str) -> bool {
    let mut names = filter.trim_start_matches('^').split([',', ';']);
    let named = names.any(|name| name.eq_ignore_ascii_case(NAME));
    !filter.is_empty() && named == filter.starts_with('^')
}

fn render(report: &Report) -> String {
    let Libfabric { version, path, .. } = &report.libfabric;
    let library = report.library.as_deref().unwrap_or("not loaded");
    let about = vec![
        table::row(&["host", &report.host]),
        table::row(&[&format!("plait {}", report.version), library]),
        table::row(&[&format!("libfabric {version}"), &or_dash(path)]),
    ];
    let rails = section(
        &[
            "RAIL",
            "PROVIDER",
            "INTERFACE",
            "ADDRESS",
            "MBIT/S",
            "NUMA",
            "WHY",
        ],
        report.rails.iter().chain(&report.standby).map(rail_row),
    );
    let passed_over = report.passed_over.iter();
    let passed_over = section(
        &["PASSED OVER", "WHY"],
        passed_over.map(|rail| table::row(&[&rail.label, &rail.reason])),
    );
    let settings = section(
        &["SETTING", "VALUE", "ORIGIN"],
        report.settings.iter().map(setting_row),
    );
    let shares = report.shares.as_ref().map(Shares::render);
    table::render(&about) + &rails + &passed_over + &shares.unwrap_or_default() + &settings
}

/// A table after a blank line, or nothing if it has no rows.
fn section(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = [table::row(headings)].into_iter().chain(rows).collect();
    match rows.len() {
        1 => String::new(),
        _ => format!("\n{}", table::render(&rows)),
    }
}

fn rail_row(rail: &Rail) -> Vec<String> {
    table::row(&[
        &rail.label,
        &or_dash(&rail.provider),
        &or_dash(&rail.interface),
        &or_dash(&rail.address),
        &match rail.link_up {
            true => or_dash(&rail.speed_mbit),
            false => "down".into(),
        },
        &(or_dash(&rail.numa_node) + if rail.near { "" } else { " (far)" }),
        &rail.reason,
    ])
}

fn setting_row(setting: &Value) -> Vec<String> {
    let origin = match (setting.origin, &setting.file) {
        (Origin::Environment, Some(line)) => format!("environment, over {line}"),
        (Origin::Environment, None) => "environment".into(),
        (Origin::File, Some(line)) => line.to_string(),
        _ => "default".into(),
    };
    let value = setting.value.replace(char::is_control, " ");
    table::row(&[setting.name, &value, &origin])
}

fn or_dash(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::hides_plait;

    #[test]
    fn a_filter_hides_plait_by_leaving_it_out_or_by_excluding_it() {
        assert!(["tcp", "^plait", "^shm,PLAIT"].into_iter().all(hides_plait));
        assert!(
            !["", "plait", "tcp,Plait", "^shm"]
                .into_iter()
                .any(hides_plait)
        );
    }
}
