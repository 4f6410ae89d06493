//! Sorts a directory's endpoints into jobs, and a job's into processes.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, ensure};
use plait_config::stats::Stats;
use serde::Serialize;

use super::files::{Entry, Files, printable};
use crate::output;

/// From the least alive to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Finished,
    /// It has not closed, and its renewals have ceased: it was killed, or is stopped.
    NoNews,
    Running,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::NoNews => "no news",
            Self::Running => "running",
        }
    }
}

pub struct Job<'a> {
    /// No other in the directory has it.
    pub name: String,
    pub allocation: Option<&'a str>,
    /// By rank.
    pub processes: Vec<Process<'a>>,
    pub state: State,
    pub last_news: f64,
    /// Its files lie in the directory itself.
    pub is_at_top: bool,
}

pub struct Process<'a> {
    pub name: String,
    /// At least one.
    pub endpoints: Vec<&'a Stats>,
    pub state: State,
    pub last_news: f64,
}

#[derive(Clone, Copy)]
struct Endpoint<'a> {
    stats: &'a Stats,
    entry: &'a Entry,
    directory: &'a Path,
}

impl<'a> Job<'a> {
    pub fn endpoints(&self) -> impl Iterator<Item = &'a Stats> {
        let processes = self.processes.iter();
        processes.flat_map(|process| process.endpoints.iter().copied())
    }

    pub fn by_host(&self) -> BTreeMap<&'a str, Vec<&Process<'a>>> {
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        for process in &self.processes {
            let host = process.endpoints[0].host.as_str();
            hosts.entry(host).or_default().push(process);
        }
        hosts
    }

    /// Unix time. Older files do not tell.
    pub fn started(&self) -> Option<f64> {
        self.endpoints()
            .filter_map(|it| it.started)
            .reduce(f64::min)
    }

    /// From its first opening to its last figures.
    pub fn seconds(&self) -> f64 {
        let started = self.started().unwrap_or(0.0);
        let end = |stats: &Stats| stats.started.map_or(0.0, |own| own - started) + stats.seconds;
        self.endpoints().map(end).fold(0.0, f64::max)
    }

    pub fn title(&self) -> String {
        match self.allocation.filter(|it| !self.name.starts_with(it)) {
            Some(allocation) => format!("job {} in {allocation}", self.name),
            None => format!("job {}", self.name),
        }
    }

    fn new(name: String, mut endpoints: Vec<Endpoint<'a>>, now: f64) -> Self {
        let place = |it: &Endpoint<'a>| {
            let stats = it.stats;
            (stats.job.spawn, stats.rank, &stats.host, stats.pid)
        };
        endpoints.sort_by_key(place);
        let processes = endpoints.chunk_by(|one, other| place(one) == place(other));
        let processes = Vec::from_iter(processes.map(|own| Process::new(own, now)));
        let mut allocations = endpoints.iter().map(|it| &it.stats.job.allocation);
        Self {
            name,
            allocation: allocations.find_map(Option::as_deref),
            state: processes
                .iter()
                .map(|it| it.state)
                .fold(State::Finished, Ord::max),
            last_news: processes.iter().map(|it| it.last_news).fold(0.0, f64::max),
            is_at_top: endpoints.iter().any(|it| it.directory == Path::new("")),
            processes,
        }
    }
}

impl<'a> Process<'a> {
    fn new(endpoints: &[Endpoint<'a>], now: f64) -> Self {
        let state = |it: &Endpoint| match it.stats.interval {
            _ if !it.stats.is_open => State::Finished,
            Some(interval) if now - it.entry.last_news <= 3.0 * interval + 1.0 => State::Running,
            _ => State::NoNews,
        };
        Self {
            name: super::name(endpoints[0].stats),
            endpoints: endpoints.iter().map(|it| it.stats).collect(),
            state: endpoints.iter().map(state).fold(State::Finished, Ord::max),
            last_news: endpoints
                .iter()
                .map(|it| it.entry.last_news)
                .fold(0.0, f64::max),
        }
    }
}

/// In the order in which they started.
pub fn all(files: &Files, now: f64) -> Vec<Job<'_>> {
    let mut by_name = BTreeMap::<String, Vec<Endpoint>>::new();
    for (path, entry) in &files.entries {
        let Ok(stats) = &entry.stats else { continue };
        let directory = path
            .parent()
            .and_then(|it| it.strip_prefix(&files.root).ok());
        let directory = directory.unwrap_or(Path::new(""));
        let name = match stats.job.id.as_ref().or(stats.job.allocation.as_ref()) {
            Some(id) => id.clone(),
            None if directory == Path::new("") => "unnamed".into(),
            None => printable(&directory.to_string_lossy()),
        };
        by_name.entry(name).or_default().push(Endpoint {
            stats,
            entry,
            directory,
        });
    }
    let mut jobs = Vec::new();
    for (name, endpoints) in by_name {
        for (run, number) in runs(endpoints).into_iter().zip(1..) {
            let name = match number {
                1 => name.clone(),
                _ => format!("{name}+{number}"),
            };
            jobs.push(Job::new(name, run, now));
        }
    }
    jobs.sort_by_cached_key(|job| (job.started().unwrap_or(job.last_news) * 1e6) as u64);
    jobs
}

/// Those that have this name or lie in this allocation, or without a name all.
pub fn named<'a>(mut jobs: Vec<Job<'a>>, name: Option<&str>) -> Result<Vec<Job<'a>>> {
    let Some(name) = name else { return Ok(jobs) };
    let names = Vec::from_iter(jobs.iter().rev().map(|job| job.name.clone()));
    jobs.retain(|job| job.name == name || job.allocation == Some(name));
    ensure!(
        !jobs.is_empty(),
        "there is no job {name:?}; the directory has {}",
        if names.is_empty() {
            "none".into()
        } else {
            output::some_of(&names)
        }
    );
    Ok(jobs)
}

/// An id comes again when a job is requeued, or a container repeats a process id. So a new run
/// begins where a rank is taken by a new process after the last one has ended. Spawned ranks come
/// and go within a run.
fn runs(mut endpoints: Vec<Endpoint<'_>>) -> Vec<Vec<Endpoint<'_>>> {
    endpoints.sort_by_key(|it| (it.stats.started.unwrap_or(0.0) * 1e6) as u64);
    let (mut runs, mut run) = (Vec::new(), Vec::new());
    let mut holders = HashMap::new();
    for endpoint in endpoints {
        let stats = endpoint.stats;
        if let (0, Some(rank), Some(born), Some(updated)) = (
            stats.job.spawn,
            stats.rank,
            stats.process_started,
            stats.updated,
        ) {
            if holders.get(&rank).is_some_and(|&ended| ended < born) {
                runs.push(std::mem::take(&mut run));
                holders.clear();
            }
            let unseen = stats.interval.filter(|_| stats.is_open).unwrap_or(0.0);
            let ended = holders.entry(rank).or_insert(0.0);
            *ended = f64::max(*ended, updated + unseen);
        }
        run.push(endpoint);
    }
    runs.push(run);
    runs
}
