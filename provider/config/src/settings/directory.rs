//! The directory of `FI_PLAIT_STATS`, whose name may hold `~` and Slurm's `%j`, `%J` and `%u`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::job::Job;

/// For `%j` and `%J` in a process that no launcher has started.
const NO_JOB: &str = "no-job";

/// An absolute path, with its placeholders still in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatsDirectory {
    /// The working or the home directory, where a `%` means nothing.
    base: PathBuf,
    pattern: String,
}

impl StatsDirectory {
    pub(super) fn new(value: &str) -> Result<Self, String> {
        let (base, pattern) = match value.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home = env::home_dir().ok_or("there is no home directory for the ~")?;
                (home, rest.trim_start_matches('/'))
            }
            _ if value.starts_with('/') => (PathBuf::new(), value),
            // The application may change its directory later.
            _ => (env::current_dir().map_err(|it| it.to_string())?, value),
        };
        let pattern = pattern.into();
        Ok(Self { base, pattern })
    }

    /// Where the ranks of that job write.
    pub fn of_job(&self, job: &Job) -> PathBuf {
        let (allocation, id) = (job.allocation.as_deref(), job.id.as_deref());
        self.base.join(fill(&self.pattern, |letter| match letter {
            'j' => Some(allocation.or(id).unwrap_or(NO_JOB).into()),
            'J' => Some(id.or(allocation).unwrap_or(NO_JOB).into()),
            'u' => Some(user()),
            _ => None,
        }))
    }

    /// The directory that holds those of all this user's jobs.
    pub fn of_all_jobs(&self) -> PathBuf {
        // No value of a variable can hold this character.
        let marked = fill(&self.pattern, |letter| match letter {
            'j' | 'J' => Some("\0".into()),
            'u' => Some(user()),
            _ => None,
        });
        let parts = Path::new(&marked).iter();
        let common = parts.take_while(|part| !part.as_encoded_bytes().contains(&0));
        self.base.join(PathBuf::from_iter(common))
    }

    /// What looks as if it should be replaced, and is not.
    pub(super) fn leftover(&self) -> Option<String> {
        let mut unknown = None;
        fill(&self.pattern, |letter| {
            if letter.is_ascii_alphabetic() && !"jJu".contains(letter) {
                unknown = Some(format!("%{letter}"));
            }
            None
        });
        let is_unexpanded = |part: &&str| part.contains('$') || part.starts_with('~');
        unknown.or_else(|| Some(self.pattern.split('/').find(is_unexpanded)?.into()))
    }
}

/// Replaces `%%`, and each `%` with a letter that `meaning` knows.
fn fill(pattern: &str, mut meaning: impl FnMut(char) -> Option<String>) -> String {
    let (mut text, mut letters) = (String::new(), pattern.chars());
    while let Some(next) = letters.next() {
        match (next == '%').then(|| letters.next()).flatten() {
            None | Some('%') => text.push(next),
            Some(letter) => text += &meaning(letter).unwrap_or_else(|| format!("%{letter}")),
        }
    }
    text
}

fn user() -> String {
    let name = ["USER", "LOGNAME"].map(|name| env::var(name).unwrap_or_default());
    match name.iter().find(|name| !name.is_empty()) {
        Some(name) => name.replace('/', "_"),
        None => fs::metadata("/proc/self").map_or("unknown".into(), |it| it.uid().to_string()),
    }
}
