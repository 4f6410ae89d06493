//! `plait top`: running jobs, as the files that their ranks renew show them.

mod screen;
mod status;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use plait_config::stats::unix_time;
use serde::Serialize;

use crate::stats::files::{Files, Scope, printable};
use crate::stats::jobs::{self, State};
use crate::{output, parse, table};
use screen::{Line, Screen, Tone};
use status::Status;

/// For so many seconds a job stays in view after its last news, so that its end is seen.
const AFTERGLOW: f64 = 60.0;

/// Show running jobs: each rail's rate, state and failovers, and who waits for whom
#[derive(clap::Args)]
pub struct Args {
    /// The directory that FI_PLAIT_STATS named, or one above it [default: from FI_PLAIT_STATS]
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Show only this job, or those of this allocation, even if they have ended
    #[arg(long, short, value_name = "ID")]
    job: Option<String>,
    /// Seconds between two looks at the files
    #[arg(long, short = 'd', value_name = "SECONDS", default_value = "2", value_parser = parse::seconds)]
    delay: Duration,
    /// Print one picture and end, as when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Print one picture as JSON, with every host and wait
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Picture {
    /// Running ones first, and of those the latest.
    jobs: Vec<Status>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let scope = match args.job {
        Some(_) => Scope::Totals,
        None => Scope::Recent,
    };
    let mut files = Files::new(args.dir.as_deref(), scope)?;
    if args.once || args.json || !io::stdout().is_terminal() {
        let picture = Picture::take(&mut files, args)?;
        files.complaints().for_each(output::warn);
        output::report(&picture, args.json, |picture| {
            let lines = picture.lines(&files).into_iter();
            lines.map(|line| line.text + "\n").collect()
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut screen = Screen::enter()?;
    loop {
        // The job may not have started yet, and made its directory.
        let mut lines = match Picture::take(&mut files, args) {
            Ok(picture) => picture.lines(&files),
            Err(error) => vec![Line::new(Tone::Warning, printable(&format!("{error:#}")))],
        };
        let complaint = files.complaints().next();
        lines.extend(complaint.map(|text| Line::new(Tone::Warning, text)));
        let title = format!("{}  {}", table::date(unix_time()), place(&files));
        if screen.show(&title, &lines, args.delay)?.is_break() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

impl Picture {
    fn take(files: &mut Files, args: &Args) -> Result<Self> {
        // Before the reading, which may be slow: no file is late for that.
        let now = unix_time();
        files.refresh()?;
        let mut jobs = jobs::named(jobs::all(files, now), args.job.as_deref())?;
        jobs.retain(|job| {
            args.job.is_some() || job.state == State::Running || now < job.last_news + AFTERGLOW
        });
        jobs.sort_by_key(|job| job.state == State::Running);
        let jobs = jobs.iter().rev().map(|job| Status::of(job, now)).collect();
        Ok(Self { jobs })
    }

    fn lines(&self, files: &Files) -> Vec<Line> {
        if self.jobs.is_empty() {
            let text = format!("no job is running with its statistics in {}", place(files));
            return vec![Line::new(Tone::Plain, text)];
        }
        let jobs = Vec::from_iter(self.jobs.iter().map(Status::lines));
        jobs.join(&Line::default())
    }
}

fn place(files: &Files) -> String {
    printable(&files.root.to_string_lossy())
}
