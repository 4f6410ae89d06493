//! The rails and ranks of a job that stand out from their fellows.

use plait_config::stats::Stats;
use serde::Serialize;

use super::jobs::{Job, State};
use super::waits::Waits;
use super::{RailTotal, RankTotal, SHARED_MEMORY, median, name, speed};
use crate::{output, table};

/// A speed under this share of its fellows' lags.
const LAGGING: f64 = 0.5;
/// A rank that held this many bytes that it had not asked for yet, and
/// `LATE_FACTOR` times as many as the typical rank, posts its receives late.
const LATE_BYTES: u64 = 1 << 20;
const LATE_FACTOR: f64 = 4.0;

#[derive(Serialize)]
pub struct Finding {
    kind: &'static str,
    rail: Option<String>,
    ranks: Vec<String>,
    pub message: String,
}

pub(super) fn all(job: &Job, rails: &[RailTotal], ranks: &[RankTotal], now: f64) -> Vec<Finding> {
    let endpoints = Vec::from_iter(job.endpoints());
    let mut findings = Vec::from_iter(unfinished(job));
    findings.extend(holdups(job, now));
    findings.extend(failing_rails(&endpoints, rails));
    findings.extend(lagging_rails(rails));
    findings.extend(lagging_ranks(&endpoints, rails));
    findings.extend(late_receivers(ranks));
    findings
}

fn unfinished(job: &Job) -> Option<Finding> {
    let open = job
        .processes
        .iter()
        .filter(|it| it.state != State::Finished);
    let ranks = Vec::from_iter(open.map(|process| process.name.clone()));
    let who = match ranks.len() == job.processes.len() {
        true => "no rank had closed".into(),
        false => format!("{} had not closed", output::some_of(&ranks)),
    };
    let message = format!(
        "{who} by {}, when these figures end",
        table::date(job.last_news)
    );
    (!ranks.is_empty()).then_some(Finding {
        kind: "unfinished",
        rail: None,
        ranks,
        message,
    })
}

fn holdups(job: &Job, now: f64) -> impl Iterator<Item = Finding> {
    Waits::of(job, now)
        .holdups
        .into_iter()
        .map(|holdup| Finding {
            kind: "holdup",
            rail: None,
            ranks: holdup.ranks,
            message: holdup.message,
        })
}

fn names_where(endpoints: &[&Stats], wanted: impl Fn(&Stats) -> bool) -> Vec<String> {
    let mut names: Vec<String> = endpoints
        .iter()
        .copied()
        .filter(|stats| wanted(stats))
        .map(name)
        .collect();
    names.dedup();
    names
}

fn failing_rails(endpoints: &[&Stats], rails: &[RailTotal]) -> Vec<Finding> {
    let finding = |rail: &RailTotal| {
        let ranks = names_where(endpoints, |stats| {
            stats
                .rails
                .iter()
                .any(|own| own.name == rail.name && own.failovers > 0)
        });
        let message = format!(
            "{} failed over {}, seen by {}",
            rail.name,
            output::count(rail.failovers as usize, "time"),
            output::some_of(&ranks)
        );
        Finding {
            kind: "failing-rail",
            rail: Some(rail.name.clone()),
            ranks,
            message,
        }
    };
    rails
        .iter()
        .filter(|rail| rail.failovers > 0)
        .map(finding)
        .collect()
}

/// The network rails that were measured, with their speeds.
fn measured(rails: &[RailTotal]) -> impl Iterator<Item = (&str, f64)> {
    let network = rails.iter().filter(|rail| rail.name != SHARED_MEMORY);
    network.filter_map(|rail| Some((rail.name.as_str(), rail.speed_mbit?)))
}

fn lagging_rails(rails: &[RailTotal]) -> Vec<Finding> {
    let Some((fastest, best)) = measured(rails).max_by(|one, other| one.1.total_cmp(&other.1))
    else {
        return Vec::new();
    };
    let finding = |(rail, speed): (&str, f64)| Finding {
        kind: "slow-rail",
        rail: Some(rail.to_owned()),
        ranks: Vec::new(),
        message: format!("{rail} lags: {speed:.0} Mbit/s, where {fastest} does {best:.0}"),
    };
    measured(rails)
        .filter(|&(_, speed)| speed < best * LAGGING)
        .map(finding)
        .collect()
}

/// Ranks on which a rail is much slower than it is on the others.
fn lagging_ranks(endpoints: &[&Stats], rails: &[RailTotal]) -> Vec<Finding> {
    let finding = |(rail, usual): (&str, f64)| {
        let lagging = |stats: &Stats| speed(stats, rail).filter(|&own| own < usual * LAGGING);
        let slowest = endpoints
            .iter()
            .copied()
            .filter_map(lagging)
            .min_by(f64::total_cmp)?;
        let ranks = names_where(endpoints, |stats| lagging(stats).is_some());
        let message = format!(
            "{rail} lags on {}: down to {slowest:.0} Mbit/s, where the typical rank gets {usual:.0}",
            output::some_of(&ranks)
        );
        Some(Finding {
            kind: "slow-rank",
            rail: Some(rail.to_owned()),
            ranks,
            message,
        })
    };
    measured(rails).filter_map(finding).collect()
}

fn late_receivers(ranks: &[RankTotal]) -> Vec<Finding> {
    let mut peaks = Vec::from_iter(ranks.iter().map(|rank| rank.peak_unexpected_bytes));
    peaks.sort_unstable();
    // A late rank lies above the median, so that of the others is that of all but the last.
    peaks.pop();
    let usual = median(peaks.into_iter().map(|peak| peak as f64));
    let is_late = |rank: &&RankTotal| {
        let held = rank.peak_unexpected_bytes;
        held >= LATE_BYTES && usual.is_some_and(|usual| held as f64 > usual * LATE_FACTOR)
    };
    let finding = |rank: &RankTotal| Finding {
        kind: "late-receiver",
        rail: None,
        ranks: vec![rank.name.clone()],
        message: format!(
            "{} lags behind its senders: {} arrived before it posted the receives",
            rank.name,
            table::bytes(rank.peak_unexpected_bytes)
        ),
    };
    ranks.iter().filter(is_late).map(finding).collect()
}
