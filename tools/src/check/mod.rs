//! `plait check`: tests every pair of hosts on every rail, then plait over all of them.
//! ssh, mpirun or srun starts an agent on each host, and the first host coordinates them.

mod agent;
mod beacon;
mod coordinator;
mod diagnose;
mod launcher;
mod meeting;
pub mod model;
pub mod pairing;
pub mod remote;
mod render;
mod schedule;
mod session;
mod ssh;
pub mod survey;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::job::hosts::{self, Host};
use crate::job::{self, Job, Role};
use crate::{output, parse, providers};
use agent::Agent;
use model::{Options, Report};

const NO_HOSTS: &str = "name the hosts with --hosts or --hostfile, or run under mpirun or srun";

/// Test every pair of hosts on every rail, and name what is wrong
///
/// Starts itself on each host over ssh. Under mpirun or srun it needs neither ssh nor a list of
/// hosts. FI_* variables, such as FI_PLAIT_RAILS, are passed on to every host.
#[derive(clap::Args)]
pub struct Args {
    /// Hosts, such as a,b,user@c or node[01-04]
    #[arg(short = 'H', long, allow_hyphen_values = true, value_hint = clap::ValueHint::Hostname)]
    hosts: Option<String>,
    /// A file of hosts, as for mpirun
    #[arg(short = 'f', long, conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
    /// Only print the hosts that would be checked
    #[arg(long)]
    list_hosts: bool,
    /// The ssh command, with any options
    #[arg(long, default_value = "ssh", value_name = "COMMAND")]
    ssh: String,
    /// A configuration file for ssh
    #[arg(short = 'F', long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    ssh_config: Option<String>,
    /// Where plait is on the hosts [default: where it is here]
    #[arg(long, value_name = "PATH")]
    remote_plait: Option<String>,
    /// Pass another variable on to the hosts
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]", value_parser = ssh::parse_export)]
    export: Vec<String>,
    /// The TCP port on which the first host listens [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Seconds for a host to start, to join, or to answer
    #[arg(short, long, default_value = "30", value_parser = parse::seconds, value_name = "SECONDS")]
    timeout: Duration,
    /// Seconds of silence after which a rail is dead
    #[arg(long, default_value = "3", value_parser = parse::seconds, value_name = "SECONDS")]
    rail_timeout: Duration,
    /// How long each figure is measured
    #[arg(long, default_value = "0.1", value_parser = parse::seconds, value_name = "SECONDS")]
    seconds: Duration,
    /// A rail is slow under this percentage of its fellows' bandwidth; 0 is never
    #[arg(long, default_value_t = 50, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    slow_below: u8,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    providers::unhide();
    job::allow_many_files();
    let hosts = match (&args.hosts, &args.hostfile) {
        (Some(list), _) => Some(hosts::parse(list).context("--hosts")?),
        (None, file) => file.as_deref().map(hosts::read).transpose()?,
    };
    if args.list_hosts {
        let names: Vec<String> = hosts
            .context(NO_HOSTS)?
            .iter()
            .map(Host::to_string)
            .collect();
        output::report(&names, args.json, |names| names.join("\n") + "\n")?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(report) = check(args, hosts)? else {
        return Ok(ExitCode::SUCCESS);
    };
    ensure!(
        !report.ok || report.hosts.len() > 1,
        "every process started on the same host, so there is no pair to test"
    );
    output::report(&report, args.json, render::render)?;
    Ok(if report.ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// The report, if this process is the one to print it.
fn check(args: &Args, hosts: Option<Vec<Host>>) -> Result<Option<Report>> {
    let options = Options {
        timeout: args.timeout,
        rail_timeout: args.rail_timeout,
        seconds: args.seconds,
        slow_below: f64::from(args.slow_below) / 100.0,
        port: args.port.unwrap_or(0),
    };
    if let Some(job) = Job::detect() {
        // Not for ssh, which would pass it on, over a host's own setting.
        providers::take_every_rail();
        return check_as_rank(&job, hosts, options);
    }
    let hosts = hosts.context(NO_HOSTS)?;
    ensure!(
        hosts.len() > 1,
        "a check needs two hosts or more, and only {} is named",
        hosts[0]
    );
    launcher::run(&hosts, &ssh::Ssh::new(args)?, options).map(Some)
}

/// Under mpirun or srun, which have already started a process on every host. Rank 0 gets the report.
fn check_as_rank(job: &Job, hosts: Option<Vec<Host>>, options: Options) -> Result<Option<Report>> {
    let name = job::host_name();
    match job.meet(hosts, options.port, options.timeout)? {
        Role::Leader(door) => {
            let ranks = (0..job.size).map(|rank| (rank, format!("rank {rank}")));
            coordinator::run(door, options, &name, &ranks.collect(), output::note).map(Some)
        }
        Role::Guest(invitation) => {
            Agent::join(&invitation, job.rank, &name, &options)
                .and_then(Agent::serve)
                .with_context(|| format!("rank {} ({name})", job.rank))?;
            Ok(None)
        }
    }
}
