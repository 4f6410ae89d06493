//! Jobs in Prometheus's text format. The series are by host, since those of ranks would be too many.

use std::collections::BTreeMap;
use std::fmt::Write;

use plait_config::stats::{RailState, RailStats, Stats};

use super::jobs::{Job, Process, State};
use super::rails;

type Labels<'a> = &'a [(&'a str, &'a str)];
type Count<T> = fn(&T) -> u64;

#[rustfmt::skip]
const RAIL_COUNTERS: [(&str, &str, Count<RailStats>); 7] = [
    ("rail_sent_bytes_total", "Bytes sent, with plait's headers.", |it| it.bytes_sent),
    ("rail_received_bytes_total", "Bytes received, with plait's headers.", |it| it.bytes_received),
    ("rail_sent_messages_total", "Messages sent.", |it| it.messages_sent),
    ("rail_received_messages_total", "Messages received.", |it| it.messages_received),
    ("rail_failovers_total", "Times that traffic to a peer left the rail.", |it| it.failovers),
    ("rail_replays_total", "Packets and chunks that were sent again.", |it| it.replays),
    ("rail_reopens_total", "Times that the rail was closed and opened.", |it| it.reopens),
];

const OPERATIONS: [(&str, Count<Stats>); 5] = [
    ("send", |it| it.sends),
    ("receive", |it| it.receives),
    ("read", |it| it.reads),
    ("write", |it| it.writes),
    ("atomic", |it| it.atomics),
];

/// The format wants all lines of a metric together.
#[derive(Default)]
struct Metrics(BTreeMap<&'static str, String>);

pub fn render(jobs: &[Job]) -> String {
    let mut metrics = Metrics::default();
    for job in jobs {
        // Prometheus keeps the label `job` for itself.
        let labels = [
            ("job_id", job.name.as_str()),
            ("allocation", job.allocation.unwrap_or_default()),
        ];
        let labels = Vec::from_iter(labels.into_iter().filter(|label| !label.1.is_empty()));
        metrics.add_job(job, &labels);
        for (host, processes) in job.by_host() {
            let labels = with(&labels, "host", host);
            metrics.add_host(&processes, &labels);
            for rail in rails::sum(processes) {
                metrics.add_rail(&rail, &with(&labels, "rail", &rail.name));
            }
        }
    }
    metrics.0.into_values().collect()
}

impl Metrics {
    fn add_job(&mut self, job: &Job, labels: Labels) {
        for state in [State::Running, State::NoNews, State::Finished] {
            let count = job.processes.iter().filter(|it| it.state == state).count();
            let name = state.name().replace(' ', "-");
            let help = "Ranks that have written statistics, by state.";
            self.add(
                "job_ranks",
                help,
                &with(labels, "state", &name),
                count as f64,
            );
        }
        if let Some(started) = job.started() {
            let help = "When the first endpoint opened, in Unix time.";
            self.add("job_start_time_seconds", help, labels, started);
        }
        let help = "When a rank last wrote its statistics, in Unix time.";
        self.add("job_update_time_seconds", help, labels, job.last_news);
    }

    fn add_host(&mut self, processes: &[&Process], labels: Labels) {
        let endpoints = || processes.iter().flat_map(|it| it.endpoints.iter().copied());
        let sum = |count: Count<Stats>| endpoints().map(count).sum::<u64>() as f64;
        for (operation, count) in OPERATIONS {
            let (help, labels) = (
                "The application's calls.",
                with(labels, "operation", operation),
            );
            self.add("operations_total", help, &labels, sum(count));
        }
        let help = "Messages that were held for those before them.";
        self.add(
            "reordered_messages_total",
            help,
            labels,
            sum(|it| it.reordered),
        );
        let peak = endpoints().map(|it| it.peak_unexpected_bytes).max();
        let help = "The most that one endpoint has held of unexpected messages.";
        self.add(
            "peak_unexpected_bytes",
            help,
            labels,
            peak.unwrap_or(0) as f64,
        );
        let running = processes.iter().filter(|it| it.state == State::Running);
        let waits = running
            .flat_map(|it| &it.endpoints)
            .flat_map(|it| &it.waits);
        let directed = waits.filter(|wait| wait.peer.is_some());
        let longest = directed.map(|wait| wait.seconds).fold(0.0, f64::max);
        let help = "The longest that a running rank is waiting for a certain peer.";
        self.add("longest_wait_seconds", help, labels, longest);
    }

    fn add_rail(&mut self, rail: &RailStats, labels: Labels) {
        for (name, help, count) in RAIL_COUNTERS {
            self.add(name, help, labels, count(rail) as f64);
        }
        if let Some(mbit) = rail.speed_mbit {
            let help = "The best speed that a rank has measured lately.";
            self.add(
                "rail_speed_bytes_per_second",
                help,
                labels,
                mbit * 125_000.0,
            );
        }
        if rail.state != RailState::Idle {
            let help = "1 if the rail works towards all peers that it is opened to, or else 0.";
            let is_up = rail.state == RailState::Up;
            self.add("rail_up", help, labels, u8::from(is_up).into());
        }
    }

    fn add(&mut self, name: &'static str, help: &str, labels: Labels, value: f64) {
        let lines = self.0.entry(name).or_insert_with(|| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            format!("# HELP plait_{name} {help}\n# TYPE plait_{name} {kind}\n")
        });
        let labels = Vec::from_iter(labels.iter().map(|(label, text)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"");
            format!("{label}=\"{}\"", text.replace('\n', r"\n"))
        }));
        let _ = writeln!(lines, "plait_{name}{{{}}} {value}", labels.join(","));
    }
}

fn with<'a>(labels: Labels<'a>, label: &'a str, text: &'a str) -> Vec<(&'a str, &'a str)> {
    [labels, &[(label, text)]].concat()
}
