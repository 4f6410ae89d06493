//! What one endpoint did, as `FI_PLAIT_STATS` reports it: a table for people, and a JSON file
//! that `plait stats` reads back.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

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
}

impl Stats {
    /// No traffic yet, for this process.
    pub fn new(policy: &str) -> Self {
        Self {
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

    /// Writes `plait-HOST-PID-N.json` in `directory`, which is made if need be. `N` is the first
    /// number that is free. An error's text is a whole message, with the directory in it.
    pub fn write_to(&self, directory: &Path) -> io::Result<PathBuf> {
        self.write_new_file(directory).map_err(|error| {
            let place = directory.display();
            let text = format!("cannot write statistics to {place} (FI_PLAIT_STATS): {error}");
            io::Error::new(error.kind(), text)
        })
    }

    fn write_new_file(&self, directory: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(directory)?;
        let json = serde_json::to_string(self)? + "\n";
        let host = self.host.replace('/', "_");
        let mut number = 0;
        loop {
            let path = directory.join(format!("plait-{host}-{}-{number}.json", self.pid));
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                file => return file?.write_all(json.as_bytes()).map(|()| path),
            }
        }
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

    #[test]
    fn each_endpoint_gets_a_file_of_its_own_that_reads_back() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("not/there/yet");
        let stats = two_rails();
        let [first, second] = [(); 2].map(|()| stats.write_to(&directory).unwrap());
        assert_ne!(first, second);
        let read: Stats = serde_json::from_slice(&fs::read(second).unwrap()).unwrap();
        assert_eq!(read, stats);
    }

    #[test]
    fn a_directory_that_cannot_be_made_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = two_rails().write_to(file.path()).unwrap_err().to_string();
        assert!(error.contains(file.path().to_str().unwrap()), "{error}");
    }
}
