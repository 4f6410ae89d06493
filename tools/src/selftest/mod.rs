//! `plait selftest`: checks plait, and each rail without it, and writes one file for a bug report.
//!
//! Every rank is an *agent*, and rank 0 is also the *coordinator*. Neither ever calls libfabric:
//! an agent starts a *worker* process for each check, so a crash or a hang costs only that check.

mod agent;
mod agents;
mod checks;
mod child;
mod coordinator;
mod launcher;
mod node;
mod plan;
mod protocol;
mod render;
mod report;
mod report_file;
mod secrets;
mod trial;
pub mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::job::{self, Door, Job, Role, hosts};
use crate::{output, parse};
use coordinator::Coordinator;
use protocol::Options;
use report::Report;
use report_file::ReportFile;

const LARGEST_SIZE: usize = 1 << 30;

/// Check plait and each bare rail on real hardware, and write one file for a bug report
///
/// Start it with mpirun or srun on two nodes or more. It checks order, sizes, writes and reads,
/// atomics and speed, through plait and through each rail's own provider. It needs no root.
#[derive(clap::Args)]
pub struct Args {
    /// Where to write the report [default: plait-selftest.txt, numbered if that exists]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The largest message, write and read
    #[arg(long, default_value = "32m", value_parser = parse_largest, value_name = "SIZE")]
    largest: usize,
    /// The length of the order check's stream, each way
    #[arg(short = 'n', long, default_value_t = 5000, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    messages: u32,
    /// How long each figure is measured
    #[arg(long, default_value = "0.1", value_parser = parse::seconds, value_name = "SECONDS")]
    seconds: Duration,
    /// Seconds for the ranks to meet, and for one step of a check, such as opening an endpoint
    #[arg(short, long, default_value = "60", value_parser = parse::seconds, value_name = "SECONDS")]
    timeout: Duration,
    /// Seconds without a completion after which a check fails
    #[arg(long, default_value = "10", value_parser = parse::seconds, value_name = "SECONDS")]
    rail_timeout: Duration,
    /// Rank 0's host, if the launcher cannot tell it; of a list, the first counts
    #[arg(short = 'H', long, value_hint = clap::ValueHint::Hostname)]
    hosts: Option<String>,
    /// The TCP port on which rank 0 listens [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Print the whole report as JSON, in place of the verdict
    #[arg(long)]
    json: bool,
}

fn parse_largest(text: &str) -> Result<usize, String> {
    match parse::size(text)? {
        size @ 8..=LARGEST_SIZE => Ok(size),
        _ => Err("expected a size from 8 to 1g".into()),
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    job::allow_many_files();
    let hosts = args.hosts.as_deref().map(hosts::parse).transpose();
    let hosts = hosts.context("--hosts")?;
    let Some(job) = Job::detect() else {
        return lead_alone(args, Report::new(1));
    };
    let mut report = Report::new(job.size);
    let taken_part = match job.meet(hosts, args.port.unwrap_or(0), args.timeout) {
        Ok(Role::Leader(door)) => return lead(args, door, report, job.size, 1),
        Err(error) if job.rank == 0 => {
            report.fail(format!("the ranks did not meet: {error:#}"));
            return lead_alone(args, report);
        }
        Ok(Role::Guest(invitation)) => agent::serve(&invitation, job.rank, args.timeout),
        Err(error) => Err(error),
    };
    if let Err(error) = taken_part {
        output::note(format!(
            "rank {} ({}): {error:#}",
            job.rank,
            job::host_name()
        ));
    }
    // Rank 0 speaks for the job. For a failure here the launcher would kill it before it has.
    Ok(ExitCode::SUCCESS)
}

/// Plays two ranks on this node.
fn lead_alone(args: &Args, report: Report) -> Result<ExitCode> {
    output::note("testing this node alone; for the network, start it on two with mpirun or srun");
    lead(args, Door::on_loopback()?, report, 2, 2)
}

/// Of the job's `ranks`, this process plays the first `own`.
fn lead(args: &Args, door: Door, report: Report, ranks: usize, own: usize) -> Result<ExitCode> {
    let (invitation, timeout) = (door.local_invitation()?, args.timeout);
    for rank in 0..own {
        let invitation = invitation.clone();
        // The coordinator reports an agent that fails.
        thread::spawn(move || agent::serve(&invitation, rank, timeout));
    }
    let options = Options {
        largest: args.largest,
        messages: args.messages,
        seconds: args.seconds,
        timeout,
        rail_timeout: args.rail_timeout,
    };
    let mut file = ReportFile::create(args.output.as_deref());
    let report = Coordinator::new(options, report, &mut file).run(door, ranks)?;
    let saved = file.finish(&report);
    output::report(&report, args.json, |report| match &saved {
        Ok(path) => render::verdict(report) + &render::request(report, path),
        Err(_) => render::document(report),
    })?;
    saved.context("the whole report is on standard output")?;
    Ok(ExitCode::from(u8::from(!report.ok)))
}
