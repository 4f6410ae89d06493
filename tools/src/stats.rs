//! `plait stats`: sums up the files that a job wrote under `FI_PLAIT_STATS=DIR`,
//! and points at the rails and ranks that lag.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use plait_config::stats::Stats;
use serde::Serialize;

use crate::{output, table};

const FILE_VERSION: u64 = 1;
/// A speed under this share of its fellows' lags.
const LAGGING: f64 = 0.5;
/// A rank that held this many bytes that it had not asked for yet, and
/// `LATE_FACTOR` times as many as the typical rank, posts its receives late.
const LATE_BYTES: u64 = 1 << 20;
const LATE_FACTOR: f64 = 4.0;
const SHARED_MEMORY: &str = "shm";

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

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    rail: Option<String>,
    ranks: Vec<String>,
    message: String,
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
        version == FILE_VERSION,
        "its version is {version}, not {FILE_VERSION}"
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
    let mut findings = failing_rails(endpoints, &rails);
    findings.extend(lagging_rails(&rails));
    findings.extend(lagging_ranks(endpoints, &rails));
    findings.extend(late_receivers(&ranks));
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

fn names_where(endpoints: &[Stats], wanted: impl Fn(&Stats) -> bool) -> Vec<String> {
    let mut names: Vec<String> = endpoints
        .iter()
        .filter(|stats| wanted(stats))
        .map(name)
        .collect();
    names.dedup();
    names
}

fn failing_rails(endpoints: &[Stats], rails: &[RailTotal]) -> Vec<Finding> {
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
fn lagging_ranks(endpoints: &[Stats], rails: &[RailTotal]) -> Vec<Finding> {
    let finding = |(rail, usual): (&str, f64)| {
        let lagging = |stats: &Stats| speed(stats, rail).filter(|&own| own < usual * LAGGING);
        let slowest = endpoints
            .iter()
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
    let is_late = |rank: &&RankTotal| {
        let others = ranks.iter().filter(|other| !std::ptr::eq(*other, *rank));
        let held = rank.peak_unexpected_bytes;
        held >= LATE_BYTES
            && median(others.map(|other| other.peak_unexpected_bytes as f64))
                .is_some_and(|usual| held as f64 > usual * LATE_FACTOR)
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
