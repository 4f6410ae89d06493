//! An endpoint's file of statistics. It is only ever replaced whole, so a reader never sees a part,
//! and nothing replaces the last word of an endpoint that has closed.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use super::{History, RailStats, Stats};

/// Samples come at least this often, so the history is finer than the renewals.
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);

pub struct Journal {
    path: PathBuf,
    interval: Option<Duration>,
    history: History,
    latest: Stats,
    /// The time and the rails as of the last renewal, from which the rates count.
    written: (f64, Vec<RailStats>),
    /// By the endpoint's clock.
    renewal_due: f64,
}

impl Journal {
    /// Writes nothing yet. `opening` is the sample of an endpoint that has done nothing.
    pub fn new(directory: &Path, interval: Option<Duration>, opening: Stats) -> Self {
        let host = opening.host.replace('/', "_");
        let name = format!("plait-{host}-{}-{}.json", opening.pid, unique_time());
        Self {
            path: directory.join(name),
            interval,
            history: History::default(),
            written: (0.0, opening.rails.clone()),
            latest: opening,
            renewal_due: 0.0,
        }
    }

    /// How often [`Self::record`] should be called: a whole number of times for each renewal.
    pub fn sample_period(interval: Duration) -> Duration {
        interval.div_f64(interval.div_duration_f64(LONGEST_SAMPLE).ceil())
    }

    /// Takes a sample in, and renews the file if that is due or the endpoint has closed. An error's
    /// text is a whole message, with the directory in it.
    pub fn record(&mut self, sample: Stats) -> io::Result<()> {
        if !self.latest.is_open {
            return Ok(());
        }
        self.history.add(&self.latest, &sample);
        self.latest = sample;
        if self.latest.is_open && self.latest.seconds < self.renewal_due {
            return Ok(());
        }
        self.plan_renewal();
        self.write().map_err(|error| {
            let place = self.directory().display();
            let text = format!("cannot write statistics to {place} (FI_PLAIT_STATS): {error}");
            io::Error::new(error.kind(), text)
        })
    }

    fn plan_renewal(&mut self) {
        let Some(interval) = self.interval else {
            return;
        };
        // The ranks of a job start together, and should not all come to the file system at once.
        let part = match self.renewal_due {
            0.0 => random_fraction(),
            _ => 1.0,
        };
        let pause = interval.saturating_sub(Self::sample_period(interval) / 2);
        self.renewal_due = self.latest.seconds + pause.as_secs_f64() * part;
    }

    fn write(&mut self) -> io::Result<()> {
        let mut stats = Stats {
            updated: Some(unix_time()),
            interval: self.interval.map(|time| time.as_secs_f64()),
            history: self.history.clone(),
            ..self.latest.clone()
        };
        let (then, earlier) =
            std::mem::replace(&mut self.written, (stats.seconds, stats.rails.clone()));
        let rate = |now: u64, before| {
            (now.saturating_sub(before) as f64 / (stats.seconds - then).max(1e-6)) as u64
        };
        for (rail, before) in stats.rails.iter_mut().zip(earlier) {
            rail.sent_per_second = rate(rail.bytes_sent, before.bytes_sent);
            rail.received_per_second = rate(rail.bytes_received, before.bytes_received);
        }
        let json = serde_json::to_string(&stats)? + "\n";
        match replace_file(&self.path, json.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(self.directory())?;
                replace_file(&self.path, json.as_bytes())
            }
            outcome => outcome,
        }
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// Writes a hidden file beside `path`, and renames it. After an error the old file stands.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(format!(".plait-{:016x}.tmp", random()));
    let written = File::create_new(&draft)?.write_all(content);
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}

/// In seconds.
pub fn unix_time() -> f64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.unwrap_or_default().as_secs_f64()
}

/// From 0 to 1.
pub fn random_fraction() -> f64 {
    random() as f64 / u64::MAX as f64
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Microseconds, never the same twice in a process. Containers repeat host names and process ids.
fn unique_time() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max((unix_time() * 1e6) as u64, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Option<Duration> = Some(Duration::from_secs(3));

    /// An open endpoint that sends 1,000 bytes a second.
    fn at(seconds: u64) -> Stats {
        let rail = RailStats {
            bytes_sent: 1000 * seconds,
            ..RailStats::default()
        };
        Stats {
            seconds: seconds as f64,
            rails: vec![rail],
            ..Stats::new("sticky")
        }
    }

    fn read(journal: &Journal) -> Stats {
        serde_json::from_slice(&fs::read(&journal.path).unwrap()).unwrap()
    }

    #[test]
    fn the_file_is_renewed_at_each_interval_and_not_after_the_close() {
        let scratch = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(&scratch.path().join("not/there/yet"), INTERVAL, at(0));
        let mut renewals = Vec::from_iter((1..=20).map(|second| {
            journal.record(at(second)).unwrap();
            read(&journal).seconds
        }));
        renewals.dedup();
        assert!(renewals[0] == 1.0 && renewals[1] <= 4.0, "{renewals:?}");
        assert!(
            renewals[1..]
                .windows(2)
                .all(|pair| pair[1] - pair[0] == 3.0)
        );
        assert_eq!(read(&journal).rails[0].sent_per_second, 1000);

        let is_open = false;
        journal.record(Stats { is_open, ..at(21) }).unwrap();
        journal.record(at(30)).unwrap();
        let last = read(&journal);
        assert_eq!((last.is_open, last.history.sent.len()), (false, 21));
        assert_eq!(fs::read_dir(journal.directory()).unwrap().count(), 1);
    }

    #[test]
    fn each_endpoint_gets_a_file_of_its_own() {
        let [first, second] = [(); 2].map(|()| Journal::new("/x".as_ref(), INTERVAL, at(0)).path);
        assert_ne!(first, second);
    }

    #[test]
    fn a_directory_that_cannot_be_made_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = Journal::new(file.path(), INTERVAL, at(0)).record(at(1));
        let error = error.unwrap_err().to_string();
        assert!(error.contains(file.path().to_str().unwrap()), "{error}");
    }
}
