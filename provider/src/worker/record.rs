//! An endpoint's statistics: samples of them while it is open, and the report at its close.
//!
//! A sample is taken under the worker's lock, and written after that is let go. The journal's lock
//! comes after the worker's.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use plait_config::Settings;
use plait_config::settings::StatsOutput;
use plait_config::stats::{self, Journal, RailState, Stats};
use plait_engine::{MICROS, Nanos, ProgressLoop, RailStats, Reach, SECONDS, Wait, WaitKind};

use super::Endpoint;
use super::transport::EndpointIo;
use crate::rail::Rail;
use crate::{clock, log, setup};

/// A shorter one is ordinary traffic.
const LEAST_WAIT: Nanos = SECONDS;

static SAMPLE_PERIOD: OnceLock<Duration> = OnceLock::new();

/// `None` until the process has opened an endpoint whose file is to be renewed.
pub fn sample_period() -> Option<Duration> {
    SAMPLE_PERIOD.get().copied()
}

enum Output {
    Off,
    Stderr,
    File(Arc<Mutex<Journal>>),
}

pub struct Record {
    output: Output,
    /// Who the endpoint is, and no traffic.
    blank: Stats,
    opened: Nanos,
    retrying: Retrying,
}

/// Whether the last sample saw a call being repeated, since when, and what had been done by then.
#[derive(Default)]
struct Retrying {
    was_seen: bool,
    since: Nanos,
    done: u64,
}

/// Figures that have yet to reach their file.
pub struct Sample(Arc<Mutex<Journal>>, Stats);

impl Sample {
    /// May block for as long as the file system likes. False when the file cannot be written.
    pub fn record(self) -> bool {
        let mut journal = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        journal.record(self.1).map_err(setup::alert_once).is_ok()
    }
}

impl Endpoint {
    /// `None` unless it has a file.
    pub fn sample(&mut self) -> Option<Sample> {
        let Output::File(journal) = &self.record.output else {
            return None;
        };
        Some(Sample(journal.clone(), self.record.stats(&self.core)))
    }
}

impl Record {
    pub fn new(settings: &Settings, rails: &[Rail]) -> Self {
        let mut blank = match settings.stats {
            StatsOutput::Off => Stats::default(),
            _ => Stats::new(settings.policy.name),
        };
        let names = std::iter::once("shm").chain(rails.iter().map(|rail| rail.label.as_str()));
        blank.rails.extend(names.map(|name| stats::RailStats {
            name: name.into(),
            ..Default::default()
        }));
        let output = match &settings.stats {
            StatsOutput::Off => Output::Off,
            StatsOutput::Stderr => Output::Stderr,
            StatsOutput::Directory(directory) => {
                let (directory, interval) = (directory.of_job(&blank.job), settings.stats_interval);
                if let Some(interval) = interval {
                    SAMPLE_PERIOD.get_or_init(|| Journal::sample_period(interval));
                }
                let journal = Journal::new(&directory, interval, blank.clone());
                Output::File(Arc::new(Mutex::new(journal)))
            }
        };
        Self {
            output,
            blank,
            opened: clock::now(),
            retrying: Retrying::default(),
        }
    }

    /// Only the first call reports.
    pub fn report(&mut self, core: &ProgressLoop<EndpointIo>) {
        let journal = match std::mem::replace(&mut self.output, Output::Off) {
            Output::Off => return,
            Output::Stderr => None,
            Output::File(journal) => Some(journal),
        };
        let stats = Stats {
            is_open: false,
            waits: Vec::new(),
            ..self.stats(core)
        };
        if !journal.is_some_and(|journal| Sample(journal, stats.clone()).record()) {
            log::to_stderr(&stats.table());
        }
    }

    fn stats(&mut self, core: &ProgressLoop<EndpointIo>) -> Stats {
        let (counts, census, now) = (core.engine.stats(), core.engine.census(), clock::now());
        let shared_memory = Reach {
            up: census.has_peers_on_node.into(),
            ..Reach::default()
        };
        let rails = std::iter::once((&counts.shared_memory, shared_memory))
            .chain(counts.rails.iter().zip(census.rails))
            .zip(&self.blank.rails)
            .map(|((counts, reach), blank)| rail(blank, counts, reach))
            .collect();
        let done = counts.sends + counts.receives + counts.reads + counts.writes + counts.atomics;
        Stats {
            seconds: seconds(now - self.opened),
            sends: counts.sends,
            receives: counts.receives,
            reads: counts.reads,
            writes: counts.writes,
            atomics: counts.atomics,
            reordered: counts.reordered,
            deepest_reorder_bytes: counts.deepest_reorder_bytes,
            longest_reorder_wait_us: counts.longest_reorder_wait / MICROS,
            peak_unexpected_bytes: counts.peak_unexpected_bytes,
            data_packets: counts.data_packets,
            probes: counts.probes,
            failovers: counts.rails.iter().map(|rail| rail.failovers).sum(),
            replays: counts.rails.iter().map(|rail| rail.replays).sum(),
            rails,
            waits: self.long_waits(census.waits, done, now),
            ..self.blank.clone()
        }
    }

    /// A call that is repeated has waited for as long as samples have shown nothing else done.
    fn long_waits(&mut self, waits: Vec<Wait>, done: u64, now: Nanos) -> Vec<stats::Wait> {
        let is_retrying = waits.iter().any(|wait| wait.age.is_none());
        let last = &mut self.retrying;
        if !(is_retrying && last.was_seen && last.done == done) {
            last.since = now;
        }
        (last.was_seen, last.done) = (is_retrying, done);
        let retried = now - last.since;
        let long = |wait: Wait| {
            let age = Some(wait.age.unwrap_or(retried)).filter(|&age| age >= LEAST_WAIT)?;
            Some(stats::Wait {
                kind: kind(wait.kind),
                peer: wait.peer.map(|peer| stats::Peer {
                    rank: peer.rank(),
                    pid: (!peer.has_rank).then_some(peer.number),
                    host: peer.host,
                }),
                count: wait.count,
                seconds: seconds(age),
                tag: wait.tag,
            })
        };
        let mut waits = Vec::from_iter(waits.into_iter().filter_map(long));
        waits.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        waits
    }
}

fn rail(blank: &stats::RailStats, counts: &RailStats, reach: Reach) -> stats::RailStats {
    stats::RailStats {
        bytes_sent: counts.bytes_sent,
        bytes_received: counts.bytes_received,
        messages_sent: counts.messages_sent,
        messages_received: counts.messages_received,
        speed_mbit: counts.bytes_per_ns.map(|speed| (speed * 8000.0).round()),
        failovers: counts.failovers,
        replays: counts.replays,
        reopens: counts.reopens,
        state: match (reach.up, reach.silent, reach.down) {
            (0, 0, 0) => RailState::Idle,
            (_, 0, 0) => RailState::Up,
            (1.., _, _) => RailState::Degraded,
            (0, _, 0) => RailState::Silent,
            (0, _, _) => RailState::Down,
        },
        ..blank.clone()
    }
}

fn kind(kind: WaitKind) -> stats::WaitKind {
    match kind {
        WaitKind::Receive => stats::WaitKind::Receive,
        WaitKind::Send => stats::WaitKind::Send,
        WaitKind::OneSided => stats::WaitKind::OneSided,
        WaitKind::Probe => stats::WaitKind::Probe,
        WaitKind::Credit => stats::WaitKind::Credit,
        WaitKind::Answer => stats::WaitKind::Answer,
    }
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / SECONDS as f64
}
