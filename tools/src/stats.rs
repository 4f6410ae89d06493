//! `plait stats`: sums up the files that a job wrote under `FI_PLAIT_STATS=DIR`,
//! and points at the rails and ranks that lag.

mod findings;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use plait_config::stats::{Stats, VERSION};
use serde::Serialize;

use crate::{output, table};
use findings::Finding;

/// Sum up a job's statistics, and point at the rail or rank that lags
#[derive(clap::Args)]
pub struct Args {
    /// The directory that FI_PLAIT_STATS named
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary {
    hosts: usize,
    seconds: f64,
    rails: Vec<RailTotal>,
    ranks: Vec<RankTotal>,
    findings: Vec<Finding>,
}

#[derive(Default, Serialize)]
struct RailTotal {
    name: String,
    bytes_sent: u64,
    messages_sent: u64,
    /// Of all bytes sent, from 0 to 1.
    share: f64,
    /// The median over the ranks that measured it.
    speed_mbit: Option<f64>,
    failovers: u64,
    replays: u64,
}

#[derive(Serialize)]
struct RankTotal {
    name: String,
    bytes_sent: u64,
    bytes_received: u64,
    reordered: u64,
    longest_reorder_wait_us: u64,
    peak_unexpected_bytes: u64,
    failovers: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let summary = summarize(&load(&args.dir)?);
    output::report(&summary, args.json, render)?;
    Ok(ExitCode::SUCCESS)
}

/// Every endpoint's file, by rank. One that a killed rank left half written is passed over.
fn load(dir: &Path) -> Result<Vec<Stats>> {
    let mut endpoints = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("plait-") && name.ends_with(".json") {
            match read(&entry.path()) {
                Ok(stats) => endpoints.push(stats),
                Err(error) => output::warn(format!("passed over {name}: {error:#}")),
            }
        }
    }
    ensure!(
        !endpoints.is_empty(),
        "{0} holds no readable plait-*.json; run the job with FI_PLAIT_STATS={0}",
        dir.display()
    );
    endpoints.sort_by_key(|stats| (stats.rank, stats.host.clone(), stats.pid));
    let reused = endpoints.windows(2).find(|pair| {
        pair[0].rank.is_some() && pair[0].rank == pair[1].rank && pair[0].pid != pair[1].pid
    });
    if let Some(pair) = reused {
        let rank = name(&pair[0]);
        output::warn(format!(
            "several processes were {rank}: these totals span more than one job"
        ));
    }
    Ok(endpoints)
}

fn read(path: &Path) -> Result<Stats> {
    let value: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
    let version = &value["version"];
    ensure!(
        version == VERSION,
        "its version is {version}, not {VERSION}"
    );
    Ok(serde_json::from_value(value)?)
}

fn name(stats: &Stats) -> String {
    match stats.rank {
        Some(rank) => format!("rank {rank} ({})", stats.host),
        None => format!("pid {} ({})", stats.pid, stats.host),
    }
}

/// The upper one of an even count, so that of two values the slow one stands out.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn speed(stats: &Stats, rail: &str) -> Option<f64> {
    stats.rails.iter().find(|own| own.name == rail)?.speed_mbit
}

fn summarize(endpoints: &[Stats]) -> Summary {
    let (rails, ranks) = (rail_totals(endpoints), rank_totals(endpoints));
    let findings = findings::all(endpoints, &rails, &ranks);
    let mut hosts: Vec<&str> = endpoints.iter().map(|stats| stats.host.as_str()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let seconds = endpoints
        .iter()
        .map(|stats| stats.seconds)
        .fold(0.0, f64::max);
    Summary {
        hosts: hosts.len(),
        seconds,
        rails,
        ranks,
        findings,
    }
}

fn rail_totals(endpoints: &[Stats]) -> Vec<RailTotal> {
    let mut totals = BTreeMap::<&str, RailTotal>::new();
    for rail in endpoints.iter().flat_map(|stats| &stats.rails) {
        let total = totals.entry(&rail.name).or_default();
        total.bytes_sent += rail.bytes_sent;
        total.messages_sent += rail.messages_sent;
        total.failovers += rail.failovers;
        total.replays += rail.replays;
    }
    let all_bytes: u64 = totals.values().map(|total| total.bytes_sent).sum();
    let complete = |(name, total): (&str, RailTotal)| RailTotal {
        name: name.to_owned(),
        share: total.bytes_sent as f64 / all_bytes.max(1) as f64,
        speed_mbit: median(endpoints.iter().filter_map(|stats| speed(stats, name))),
        ..total
    };
    totals.into_iter().map(complete).collect()
}

/// One row for each process, however many endpoints it opened.
fn rank_totals(endpoints: &[Stats]) -> Vec<RankTotal> {
    let total = |process: &[Stats]| {
        let rails = || process.iter().flat_map(|stats| &stats.rails);
        let most = |field: fn(&Stats) -> u64| process.iter().map(field).max().unwrap_or(0);
        RankTotal {
            name: name(&process[0]),
            bytes_sent: rails().map(|rail| rail.bytes_sent).sum(),
            bytes_received: rails().map(|rail| rail.bytes_received).sum(),
            reordered: process.iter().map(|stats| stats.reordered).sum(),
            longest_reorder_wait_us: most(|stats| stats.longest_reorder_wait_us),
            peak_unexpected_bytes: most(|stats| stats.peak_unexpected_bytes),
            failovers: process.iter().map(|stats| stats.failovers).sum(),
        }
    };
    let same_process =
        |one: &Stats, other: &Stats| (&one.host, one.pid) == (&other.host, other.pid);
    endpoints.chunk_by(same_process).map(total).collect()
}

fn render(summary: &Summary) -> String {
    let mut rails = vec![table::row(&[
        "rail",
        "sent",
        "messages",
        "share",
        "Mbit/s",
        "failovers",
        "replays",
    ])];
    rails.extend(summary.rails.iter().map(|rail| {
        vec![
            rail.name.clone(),
            table::bytes(rail.bytes_sent),
            rail.messages_sent.to_string(),
            format!("{:.1}%", rail.share * 100.0),
            rail.speed_mbit
                .map_or("-".to_owned(), |speed| format!("{speed:.0}")),
            rail.failovers.to_string(),
            rail.replays.to_string(),
        ]
    }));
    let headings = [
        "",
        "sent",
        "received",
        "reordered",
        "longest wait",
        "unexpected",
        "failovers",
    ];
    let mut ranks = vec![table::row(&headings)];
    ranks.extend(summary.ranks.iter().map(|rank| {
        vec![
            rank.name.clone(),
            table::bytes(rank.bytes_sent),
            table::bytes(rank.bytes_received),
            rank.reordered.to_string(),
            format!("{} us", rank.longest_reorder_wait_us),
            table::bytes(rank.peak_unexpected_bytes),
            rank.failovers.to_string(),
        ]
    }));
    let findings: Vec<&str> = summary
        .findings
        .iter()
        .map(|found| found.message.as_str())
        .collect();
    format!(
        "{} on {}, {:.1} s\n\n{}\n{}\n{}\n",
        output::count(summary.ranks.len(), "rank"),
        output::count(summary.hosts, "host"),
        summary.seconds,
        table::render(&rails),
        table::render(&ranks),
        if findings.is_empty() {
            "no rail or rank lags".to_owned()
        } else {
            findings.join("\n")
        }
    )
}
