//! The one file of a self-test. It is written again before each check, so that a job which is
//! killed, or a node which goes down, leaves all that was known and the name of that check.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::render;
use super::report::Report;
use crate::output;

const NAME: &str = "plait-selftest";
/// Updates are left out once they have taken this much, and a tenth of the run.
const FREE_TIME: Duration = Duration::from_secs(2);

pub struct ReportFile {
    path: PathBuf,
    file: io::Result<File>,
    created: Instant,
    time_writing: Duration,
}

impl ReportFile {
    /// Without a path, takes a name that overwrites nothing. A failure stops no check.
    pub fn create(path: Option<&Path>) -> Self {
        let (path, file) = path.map_or_else(create_new, |path| (path.into(), File::create(path)));
        if let Err(error) = &file {
            let path = path.display();
            output::warn(format!(
                "cannot write {path}: {error}; the report will be printed"
            ));
        }
        Self {
            path,
            file,
            created: Instant::now(),
            time_writing: Duration::ZERO,
        }
    }

    /// Only the last write's failure counts.
    pub fn update(&mut self, report: &Report) {
        let began = Instant::now();
        if let Ok(file) = &self.file
            && is_regular(file)
            && self.time_writing < FREE_TIME + self.created.elapsed() / 10
        {
            let _ = overwrite(file, &render::document(report));
            self.time_writing += began.elapsed();
        }
    }

    pub fn finish(self, report: &Report) -> Result<PathBuf> {
        let text = render::document(report);
        let written = self.file.and_then(|mut file| match is_regular(&file) {
            true => overwrite(&file, &text),
            false => file.write_all(text.as_bytes()),
        });
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self.path)
    }
}

fn create_new() -> (PathBuf, io::Result<File>) {
    let mut name = format!("{NAME}.txt");
    let mut number = 1;
    loop {
        match File::create_new(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            file => return (name.into(), file),
        }
        name = format!("{NAME}-{number}.txt");
    }
}

/// A pipe or a terminal cannot be written over.
fn is_regular(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file())
}

/// The file is never empty on the way.
fn overwrite(file: &File, text: &str) -> io::Result<()> {
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_data()
}
