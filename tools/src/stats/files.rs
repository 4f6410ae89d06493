//! Finds the endpoints' files in a directory and below it, and reads those that have changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use plait_config::Settings;
use plait_config::settings::StatsOutput;
use plait_config::stats::{History, Stats, VERSION, unix_time};
use serde::Deserialize;

/// Enough for `%u/%j/%J`.
const DEPTH: usize = 3;
/// Many times what an endpoint writes.
const LARGEST: u64 = 4 << 20;
/// A shared file system answers many requests in the time of one.
const READERS: usize = 16;
/// A running job changes its directory all the time.
const DORMANT: Duration = Duration::from_secs(600);

/// How much of a directory is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Whole,
    /// All jobs, without their histories.
    Totals,
    /// As that, but for directories in which nothing has happened lately.
    Recent,
}

pub struct Entry {
    pub stats: Result<Stats>,
    modified: Option<SystemTime>,
    /// Unix time.
    pub last_news: f64,
}

pub struct Files {
    pub root: PathBuf,
    pub entries: BTreeMap<PathBuf, Entry>,
    scope: Scope,
}

impl Files {
    /// Without a `root`, it is where `FI_PLAIT_STATS` has this user's jobs write.
    pub fn new(root: Option<&Path>, scope: Scope) -> Result<Self> {
        let root = match root {
            Some(root) => root.into(),
            None => match Settings::from_env()?.stats {
                StatsOutput::Directory(directory) => directory.of_all_jobs(),
                _ => bail!("name the directory of the statistics; FI_PLAIT_STATS names none"),
            },
        };
        let entries = BTreeMap::new();
        Ok(Self {
            root,
            entries,
            scope,
        })
    }

    pub fn refresh(&mut self) -> Result<()> {
        let (mut paths, mut known) = (Vec::new(), std::mem::take(&mut self.entries));
        self.find(&self.root, 0, &mut paths)
            .with_context(|| format!("cannot read {}", self.root.display()))?;
        let mut work = Vec::from_iter(paths.into_iter().map(|path| (known.remove(&path), path)));
        let (share, scope) = (work.len().div_ceil(READERS).max(1), self.scope);
        thread::scope(|threads| {
            for share in work.chunks_mut(share) {
                threads.spawn(move || {
                    for (entry, path) in share {
                        *entry = renewed(entry.take(), path, scope);
                    }
                });
            }
        });
        let present = work.into_iter();
        self.entries = present
            .filter_map(|(entry, path)| Some((path, entry?)))
            .collect();
        Ok(())
    }

    /// A line for each file that cannot be used.
    pub fn complaints(&self) -> impl Iterator<Item = String> {
        self.entries.iter().filter_map(|(path, entry)| {
            let name = path.strip_prefix(&self.root).unwrap_or(path).display();
            let error = entry.stats.as_ref().err()?;
            Some(printable(&format!("passed over {name}: {error:#}")))
        })
    }

    fn find(&self, directory: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> io::Result<()> {
        let is_dormant = self.scope == Scope::Recent && depth > 0 && {
            let age = fs::metadata(directory)?.modified()?.elapsed();
            age.is_ok_and(|age| age > DORMANT)
        };
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("plait-") && name.ends_with(".json") {
                if is_dormant {
                    break;
                }
                paths.push(entry.path());
            } else if depth < DEPTH && !name.starts_with('.') && entry.file_type()?.is_dir() {
                // It may be another user's, or have just been removed.
                let _ = self.find(&entry.path(), depth + 1, paths);
            }
        }
        Ok(())
    }
}

/// `None` for a file that has gone.
fn renewed(known: Option<Entry>, path: &Path, scope: Scope) -> Option<Entry> {
    // One that was caught in mid-copy may be whole by now, under the same time.
    let known = known.filter(|entry| entry.stats.is_ok());
    let is_final = |entry: &Entry| entry.stats.as_ref().is_ok_and(|stats| !stats.is_open);
    if known.as_ref().is_some_and(is_final) {
        return known;
    }
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        metadata => metadata.ok(),
    };
    let modified = metadata.as_ref().and_then(|it| it.modified().ok());
    if known.as_ref().is_some_and(|it| it.modified == modified) {
        return known;
    }
    let stats = match metadata {
        Some(metadata) if !metadata.is_file() => Err(anyhow::anyhow!("it is not a plain file")),
        _ => read(path, scope),
    };
    let written = modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let updated = stats.as_ref().ok().and_then(|stats| stats.updated);
    let last_news = match known {
        // A change that was seen needs no trust in the node's clock.
        Some(_) => unix_time(),
        None => updated.unwrap_or(written.unwrap_or_default().as_secs_f64()),
    };
    Some(Entry {
        stats,
        modified,
        last_news,
    })
}

fn read(path: &Path, scope: Scope) -> Result<Stats> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let load = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST).read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    };
    // Over NFS, a file that is replaced in mid-read is gone for its reader.
    let bytes = match load() {
        Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => load()?,
        bytes => bytes?,
    };
    let stats = serde_json::from_slice::<Stats>(&bytes);
    let version = match &stats {
        Ok(stats) => stats.version,
        Err(_) => serde_json::from_slice::<Versioned>(&bytes)?.version,
    };
    ensure!(
        version == VERSION,
        "its version is {version}, not {VERSION}"
    );
    let mut stats = stats?;
    if scope != Scope::Whole {
        stats.history = History::default();
    }
    let peers = stats.waits.iter_mut().filter_map(|wait| wait.peer.as_mut());
    let names = [&mut stats.host, &mut stats.policy]
        .into_iter()
        .chain(stats.job.id.iter_mut().chain(&mut stats.job.allocation))
        .chain(stats.rails.iter_mut().map(|rail| &mut rail.name))
        .chain(stats.history.events.iter_mut().map(|event| &mut event.rail))
        .chain(peers.map(|peer| &mut peer.host));
    names.for_each(|name| *name = printable(name));
    Ok(stats)
}

/// A name must not be able to give orders to a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
