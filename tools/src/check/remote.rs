//! What ssh starts on each host. It takes its cues on stdin and reports on stdout, a line of JSON
//! each, and exits the moment stdin closes: that is why no process outlives the launcher.

use std::io::{self, BufRead};
use std::process::{self, ExitCode};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::coordinator::{self, Guests};
use super::model::{Options, Report};
use crate::job::{self, Door, Invitation, address};
use crate::{channel, providers};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long to wait for the launcher, until its first heartbeat sets the limit.
const FIRST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize, Serialize)]
pub enum Cue {
    Lead {
        name: String,
        guests: Guests,
        options: Options,
    },
    Join {
        name: String,
        seat: usize,
        invitation: Invitation,
        options: Options,
    },
    /// Only shows that the launcher is still there.
    Heartbeat { silence: Duration },
}

#[derive(Deserialize, Serialize)]
pub enum Event {
    Started {
        version: String,
        host_name: String,
    },
    /// The invitation holds this host's own addresses.
    Listening(Invitation),
    Progress(String),
    Finished(Report),
    Failed(String),
    Heartbeat,
}

fn emit(event: &Event) {
    if channel::write_line(&mut io::stdout().lock(), event).is_err() {
        process::exit(1);
    }
}

pub fn run() -> Result<ExitCode> {
    providers::unhide();
    providers::take_every_rail();
    job::allow_many_files();
    // Ends any line that the shell's start-up files left open.
    println!();
    emit(&Event::Started {
        version: VERSION.into(),
        host_name: job::host_name(),
    });
    let cues = watch_launcher();
    match play(cues.recv().context("the launcher is gone")?) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => {
            emit(&Event::Failed(format!("{error:#}")));
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Passes cues on, answers heartbeats, and ends the process when the launcher goes or falls silent.
fn watch_launcher() -> Receiver<Cue> {
    let (read, lines) = mpsc::channel();
    thread::spawn(move || {
        let cues = io::stdin()
            .lock()
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok());
        cues.for_each(|cue| drop(read.send(cue)));
    });
    let (pass_on, cues) = mpsc::channel();
    thread::spawn(move || {
        let mut limit = FIRST_SILENCE;
        loop {
            match lines.recv_timeout(limit) {
                Ok(Cue::Heartbeat { silence }) => {
                    limit = silence;
                    emit(&Event::Heartbeat);
                }
                Ok(cue) => drop(pass_on.send(cue)),
                // Not `exit`: libfabric's destructors would run under a thread that is using it.
                Err(_) => drop(nix::sys::signal::raise(nix::sys::signal::SIGKILL)),
            }
        }
    });
    cues
}

fn play(cue: Cue) -> Result<()> {
    match cue {
        Cue::Lead {
            name,
            guests,
            options,
        } => {
            let door = Door::open(options.port)?;
            emit(&Event::Listening(
                door.invitation(address::own_addresses())?,
            ));
            let report = coordinator::run(door, options, &name, &guests, |text| {
                emit(&Event::Progress(text))
            })?;
            emit(&Event::Finished(report));
            Ok(())
        }
        Cue::Join {
            name,
            seat,
            invitation,
            options,
        } => Agent::join(&invitation, seat, &name, &options)?.serve(),
        Cue::Heartbeat { .. } => bail!("a heartbeat is not a part to play"),
    }
}
