//! `plait stats`: sums up the files that a job wrote under `FI_PLAIT_STATS=DIR`,
//! and points at the rails and ranks that lag.

mod chart;
pub mod files;
mod findings;
pub mod jobs;
mod page;
mod prometheus;
pub mod rails;
mod timeline;
pub mod waits;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use plait_config::stats::{RailStats, Stats, replace_file, unix_time};
use serde::Serialize;

use crate::{output, table};
use files::{Files, Scope};
use findings::Finding;
use jobs::{Job, Process, State};

const SHARED_MEMORY: &str = "shm";

/// Sum up a job's statistics, and point at the rail or rank that lags
#[derive(clap::Args)]
pub struct Args {
    /// The directory that FI_PLAIT_STATS named, or one above it [default: from FI_PLAIT_STATS]
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Which job, or which allocation's, if the directory has several [default: the latest]
    #[arg(long, short, value_name = "ID")]
    job: Option<String>,
    /// List the jobs
    #[arg(long, conflicts_with_all = ["html", "prometheus"])]
    list: bool,
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print a self-contained page, with each rail's traffic over time
    #[arg(long, group = "format")]
    html: bool,
    /// Print all jobs in Prometheus's text format
    #[arg(long, group = "format")]
    prometheus: bool,
    /// Write to this file instead, which is replaced in one step
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Serialize)]
struct Listed {
    job: String,
    allocation: Option<String>,
    state: State,
    started: Option<f64>,
    seconds: f64,
    ranks: usize,
    hosts: usize,
}

#[derive(Serialize)]
struct Summary {
    /// Absent where the files name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    hosts: usize,
    seconds: f64,
    rails: Vec<RailTotal>,
    ranks: Vec<RankTotal>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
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
    let scope = if args.html {
        Scope::Whole
    } else {
        Scope::Totals
    };
    let (mut files, now) = (Files::new(args.dir.as_deref(), scope)?, unix_time());
    files.refresh()?;
    files.complaints().for_each(output::warn);
    let jobs = jobs::all(&files, now);
    // A collector that is run by the clock must see the last job go.
    ensure!(
        !jobs.is_empty() || args.prometheus,
        "{0} holds no readable plait-*.json; run the job with FI_PLAIT_STATS={0}",
        files.root.display()
    );
    let jobs = jobs::named(jobs, args.job.as_deref())?;
    let text = if args.prometheus {
        prometheus::render(&jobs)
    } else if args.list {
        let listed = Vec::from_iter(jobs.iter().map(Listed::of));
        worded(&listed, args.json, |listed| list(listed))?
    } else {
        let job = latest(&jobs)?;
        let summary = Summary::of(job, now);
        match args.html {
            true => page::render(job, &summary, now),
            false => worded(&summary, args.json, Summary::render)?,
        }
    };
    match &args.output {
        Some(path) => save(path, &text).with_context(|| format!("cannot write {}", path.display())),
        None => output::print(&text),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn worded<T: Serialize>(value: &T, json: bool, render: impl Fn(&T) -> String) -> Result<String> {
    Ok(match json {
        true => serde_json::to_string_pretty(value)? + "\n",
        false => render(value),
    })
}

/// A link, a pipe or a device stays what it is.
fn save(path: &Path, text: &str) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.is_file() => fs::write(path, text)?,
        _ => replace_file(path, text.as_bytes())?,
    }
    Ok(())
}

/// One in the directory itself goes ahead of those below it. The user is told of the others.
fn latest<'a>(jobs: &'a [Job<'a>]) -> Result<&'a Job<'a>> {
    let job = jobs.iter().max_by_key(|job| job.is_at_top);
    let job = job.context("there is no job")?;
    if jobs.len() > 1 {
        output::note(format!(
            "this is {}, of {} there; --list shows them, and --job chooses",
            job.title(),
            jobs.len()
        ));
    }
    let place = |process: &Process| (process.endpoints[0].job.spawn, process.endpoints[0].rank);
    let mut pairs = job.processes.windows(2);
    let reused = pairs.find(|it| place(&it[0]) == place(&it[1]) && place(&it[0]).1.is_some());
    if let Some(pair) = reused.filter(|pair| pair[0].endpoints[0].job.id.is_none()) {
        output::warn(format!(
            "several processes were {}: these totals span more than one job",
            pair[0].name
        ));
    }
    Ok(job)
}

impl Listed {
    fn of(job: &Job) -> Self {
        Self {
            job: job.name.clone(),
            allocation: job.allocation.map(String::from),
            state: job.state,
            started: job.started(),
            seconds: job.seconds(),
            ranks: job.processes.len(),
            hosts: job.by_host().len(),
        }
    }
}

fn list(jobs: &[Listed]) -> String {
    let headings = [
        "job",
        "allocation",
        "started",
        "time",
        "ranks",
        "hosts",
        "state",
    ];
    let mut rows = vec![table::row(&headings)];
    rows.extend(jobs.iter().map(|job| {
        vec![
            job.job.clone(),
            job.allocation.clone().unwrap_or("-".into()),
            job.started.map_or("-".into(), table::date),
            table::time(job.seconds),
            job.ranks.to_string(),
            job.hosts.to_string(),
            job.state.name().into(),
        ]
    }));
    table::render(&rows)
}

fn name(stats: &Stats) -> String {
    match (stats.rank, stats.job.spawn) {
        (Some(rank), 0) => format!("rank {rank} ({})", stats.host),
        (Some(rank), spawn) => format!("rank {rank} of spawn {spawn} ({})", stats.host),
        (None, _) => format!("pid {} ({})", stats.pid, stats.host),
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

impl Summary {
    fn of(job: &Job, now: f64) -> Self {
        let rails = rail_totals(job);
        let ranks = Vec::from_iter(job.processes.iter().map(rank_total));
        let is_named = job.endpoints().any(|stats| stats.job != Default::default());
        Self {
            job: is_named.then(|| job.name.clone()),
            hosts: job.by_host().len(),
            seconds: job.endpoints().map(|it| it.seconds).fold(0.0, f64::max),
            findings: findings::all(job, &rails, &ranks, now),
            rails,
            ranks,
        }
    }

    fn render(&self) -> String {
        let job = self.job.as_ref().map(|job| format!(", job {job}"));
        format!(
            "{}, {:.1} s{}\n\n{}\n{}\n{}\n",
            self.size(),
            self.seconds,
            job.unwrap_or_default(),
            table::render(&self.rail_rows()),
            table::render(&self.rank_rows()),
            self.verdicts().join("\n")
        )
    }

    fn size(&self) -> String {
        let ranks = output::count(self.ranks.len(), "rank");
        format!("{ranks} on {}", output::count(self.hosts, "host"))
    }

    fn verdicts(&self) -> Vec<&str> {
        match self.findings.is_empty() {
            true => vec!["no rail or rank lags"],
            false => self.findings.iter().map(|it| it.message.as_str()).collect(),
        }
    }

    fn rail_rows(&self) -> Vec<Vec<String>> {
        let headings = [
            "rail",
            "sent",
            "messages",
            "share",
            "Mbit/s",
            "failovers",
            "replays",
        ];
        let mut rows = vec![table::row(&headings)];
        rows.extend(self.rails.iter().map(|rail| {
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
        rows
    }

    fn rank_rows(&self) -> Vec<Vec<String>> {
        let headings = [
            "",
            "sent",
            "received",
            "reordered",
            "longest wait",
            "unexpected",
            "failovers",
        ];
        let mut rows = vec![table::row(&headings)];
        rows.extend(self.ranks.iter().map(|rank| {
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
        rows
    }
}

fn rail_totals(job: &Job) -> Vec<RailTotal> {
    let sums = rails::sum(&job.processes);
    let all_bytes: u64 = sums.iter().map(|sum| sum.bytes_sent).sum();
    let total = |sum: RailStats| RailTotal {
        bytes_sent: sum.bytes_sent,
        messages_sent: sum.messages_sent,
        share: sum.bytes_sent as f64 / all_bytes.max(1) as f64,
        speed_mbit: median(job.endpoints().filter_map(|stats| speed(stats, &sum.name))),
        failovers: sum.failovers,
        replays: sum.replays,
        name: sum.name,
    };
    sums.into_iter().map(total).collect()
}

/// One row for each process, however many endpoints it opened.
fn rank_total(process: &Process) -> RankTotal {
    let endpoints = || process.endpoints.iter().copied();
    let rails = || endpoints().flat_map(|stats| &stats.rails);
    let most = |field: fn(&Stats) -> u64| endpoints().map(field).max().unwrap_or(0);
    RankTotal {
        name: process.name.clone(),
        bytes_sent: rails().map(|rail| rail.bytes_sent).sum(),
        bytes_received: rails().map(|rail| rail.bytes_received).sum(),
        reordered: endpoints().map(|stats| stats.reordered).sum(),
        longest_reorder_wait_us: most(|stats| stats.longest_reorder_wait_us),
        peak_unexpected_bytes: most(|stats| stats.peak_unexpected_bytes),
        failovers: endpoints().map(|stats| stats.failovers).sum(),
    }
}
