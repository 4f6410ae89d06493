//! What one endpoint has done, as `FI_PLAIT_STATS` reports it: a table for people, and a JSON file
//! that `plait stats` and `plait top` read back.
//!
//! A field that is added has a default, so that files and readers of any age fit together.

mod history;
mod journal;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

pub use self::history::{Event, History};
pub use self::journal::{Journal, random_fraction, replace_file, unix_time};
use crate::job::Job;

/// The value of [`Stats::version`] that this code writes.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub version: u32,
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub policy: String,
    /// How long the endpoint was open.
    pub seconds: f64,
    pub sends: u64,
    pub receives: u64,
    pub reads: u64,
    pub writes: u64,
    pub atomics: u64,
    /// Messages that came early, and were held for those before them.
    pub reordered: u64,
    pub deepest_reorder_bytes: u64,
    pub longest_reorder_wait_us: u64,
    pub peak_unexpected_bytes: u64,
    /// Packets with frames that were sent on rails. Older files lack this and the next.
    #[serde(default)]
    pub data_packets: u64,
    /// Pings, pongs and connect probes that were sent on rails, first hellos not counted.
    #[serde(default)]
    pub probes: u64,
    pub failovers: u64,
    pub replays: u64,
    pub rails: Vec<RailStats>,
    #[serde(default)]
    pub job: Job,
    /// Unix times: when the process opened its first endpoint, when it opened this one, and when
    /// the file was written.
    pub process_started: Option<f64>,
    pub started: Option<f64>,
    pub updated: Option<f64>,
    /// The seconds between two renewals.
    pub interval: Option<f64>,
    /// It stays so in the file of a process that was killed.
    #[serde(default)]
    pub is_open: bool,
    /// The longest few, longest first.
    #[serde(default)]
    pub waits: Vec<Wait>,
    #[serde(default)]
    pub history: History,
}

/// Operations of one kind that are pending with one peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub kind: WaitKind,
    /// `None` for any source.
    pub peer: Option<Peer>,
    pub count: u64,
    /// Of the oldest.
    pub seconds: f64,
    pub tag: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Receive,
    Send,
    OneSided,
    Probe,
    /// The peer holds all that it will of this rank's messages.
    Credit,
    /// The peer is needed, and answers on no rail.
    Answer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub rank: Option<u32>,
    /// For one without a rank.
    pub pid: Option<u32>,
    pub host: String,
}

/// A rail's state towards the peers that it has been opened to, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RailState {
    /// There is no such peer.
    #[default]
    Idle,
    Up,
    /// It reaches some, and has failed towards others.
    Degraded,
    /// Nothing comes back, but no other rail shows that the fault is this one's.
    Silent,
    Down,
}

impl RailState {
    pub fn is_trouble(self) -> bool {
        self > Self::Up
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Up => "up",
            Self::Degraded => "degraded",
            Self::Silent => "silent",
            Self::Down => "down",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RailStats {
    /// `shm`, or a rail's label such as `tcp:eth0`.
    pub name: String,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub messages_sent: u64,
    pub messages_received: u64,
    /// As measured; absent if the rail never carried enough to tell.
    pub speed_mbit: Option<f64>,
    pub failovers: u64,
    pub replays: u64,
    pub reopens: u64,
    #[serde(default)]
    pub state: RailState,
    /// Bytes, since the renewal before.
    #[serde(default)]
    pub sent_per_second: u64,
    #[serde(default)]
    pub received_per_second: u64,
}

impl Stats {
    /// For an endpoint that this process has just opened.
    pub fn new(policy: &str) -> Self {
        static FIRST: OnceLock<f64> = OnceLock::new();
        let now = unix_time();
        Self {
            job: Job::of_this_process(),
            process_started: Some(*FIRST.get_or_init(|| now)),
            started: Some(now),
            is_open: true,
            version: VERSION,
            rank: crate::launcher::rank(),
            host: crate::launcher::host_name(),
            pid: std::process::id(),
            policy: policy.into(),
            ..Self::default()
        }
    }

    /// The report for stderr, each line with its prefix and newline. Write it in one call, so
    /// that the tables of several ranks do not mix.
    pub fn table(&self) -> String {
        let who = match self.rank {
            Some(rank) => format!("rank {rank} ({})", self.host),
            None => format!("pid {} ({})", self.pid, self.host),
        };
        let mut lines = vec![format!(
            "{who}, policy {}, {:.3} s: {} sends, {} receives, {} reads, {} writes, {} atomics",
            self.policy,
            self.seconds,
            self.sends,
            self.receives,
            self.reads,
            self.writes,
            self.atomics
        )];
        lines.extend(self.rail_lines());
        lines.push(format!(
            "  {} messages held for reordering (at most {} bytes, longest wait {} us)",
            self.reordered, self.deepest_reorder_bytes, self.longest_reorder_wait_us
        ));
        lines.push(format!(
            "  {} failovers, {} replays, at most {} unexpected bytes",
            self.failovers, self.replays, self.peak_unexpected_bytes
        ));
        lines
            .iter()
            .flat_map(|line| ["plait: ", line, "\n"])
            .collect()
    }

    fn rail_lines(&self) -> Vec<String> {
        let traffic = |rail: &RailStats| rail.bytes_sent as f64 + rail.bytes_received as f64;
        let total = self.rails.iter().map(traffic).sum::<f64>().max(1.0);
        let width = self
            .rails
            .iter()
            .map(|rail| rail.name.len())
            .fold(4, usize::max);
        let line = |name: &str, cells: [String; 8]| {
            let columns = cells.iter().zip([15, 15, 11, 11, 7, 8, 10, 8]);
            let cells: Vec<_> = columns
                .map(|(cell, room)| format!("{cell:>room$}"))
                .collect();
            format!("  {name:width$}{}", cells.join(" "))
        };
        let titles = [
            "bytes sent",
            "bytes received",
            "msgs sent",
            "msgs recvd",
            "share",
            "Mbit/s",
            "failovers",
            "replays",
        ];
        let rows = self.rails.iter().map(|rail| {
            let cells = [
                rail.bytes_sent.to_string(),
                rail.bytes_received.to_string(),
                rail.messages_sent.to_string(),
                rail.messages_received.to_string(),
                format!("{:.1}%", 100.0 * traffic(rail) / total),
                rail.speed_mbit
                    .map_or("-".into(), |speed| format!("{speed:.0}")),
                rail.failovers.to_string(),
                rail.replays.to_string(),
            ];
            line(&rail.name, cells)
        });
        std::iter::once(line("rail", titles.map(String::from)))
            .chain(rows)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_rails() -> Stats {
        let rail = |name: &str, bytes_sent, speed_mbit| RailStats {
            name: name.into(),
            bytes_sent,
            speed_mbit,
            ..RailStats::default()
        };
        Stats {
            rank: Some(6),
            host: "node-a".into(),
            rails: vec![rail("shm", 100, None), rail("tcp:r0", 300, Some(999.7))],
            ..Stats::new("sticky")
        }
    }

    #[test]
    fn the_table_gives_each_rail_its_share_and_speed() {
        let table = two_rails().table();
        assert!(table.starts_with("plait: rank 6 (node-a), policy sticky"));
        assert!(table.lines().all(|line| line.starts_with("plait: ")));
        let cells = |line| {
            table
                .lines()
                .nth(line)
                .unwrap()
                .split_whitespace()
                .collect::<Vec<_>>()
        };
        assert_eq!(cells(2)[1..8], ["shm", "100", "0", "0", "0", "25.0%", "-"]);
        assert_eq!(
            cells(3)[1..8],
            ["tcp:r0", "300", "0", "0", "0", "75.0%", "1000"]
        );
    }
}
