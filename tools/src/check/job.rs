//! A check under mpirun or srun, which have already started a process on every host.
//! Rank 0 coordinates; the others learn where it listens from the launcher, or from `--hosts`.

use std::sync::mpsc;
use std::{env, thread};

use anyhow::{Context, Result, bail};

use super::agent::{Agent, Invitation};
use super::coordinator::Coordinator;
use super::hosts::{self, Host};
use super::model::{Options, Report};
use super::{address, pmi, pmix};
use crate::output;

/// Below Linux's ephemeral ports. Under srun the job's number is added, to keep jobs apart.
const FIRST_PORT: u16 = 27592;
const JOB_PORTS: u32 = 1000;
/// PMI-1 limits a value to 1024 bytes.
const MOST_ADDRESSES: usize = 16;

/// The variables for the rank and the job's size. An mpirun inside a Slurm job outranks Slurm.
const LAUNCHERS: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    // Not SLURM_NTASKS, which a batch script has too.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

pub struct Job {
    rank: usize,
    size: usize,
    by_srun: bool,
}

fn number<T: std::str::FromStr>(variable: &str) -> Option<T> {
    env::var(variable).ok()?.trim().parse().ok()
}

impl Job {
    /// None unless this process is one of several: a shell from `srun --pty` is not a job.
    pub fn detect() -> Option<Self> {
        let (rank, size) = LAUNCHERS
            .iter()
            .find_map(|(rank, size)| number(rank).zip(number(size)))?;
        let by_srun = number("SLURM_STEP_NUM_TASKS") == Some(size)
            && number("SLURM_PROCID") == Some(rank)
            && env::var_os(LAUNCHERS[0].0).is_none()
            && env::var_os("HYDI_CONTROL_FD").is_none();
        (size > 1).then_some(Self {
            rank,
            size,
            by_srun,
        })
    }

    /// Rank 0 gets the report.
    pub fn run(&self, hosts: Option<Vec<Host>>, mut options: Options) -> Result<Option<Report>> {
        let known = self.known_invitation(hosts, options.port)?;
        let name = super::host_name();
        if self.rank != 0 {
            let invitation = known.map_or_else(|| broadcast(None, &options), Ok)?;
            let agent = Agent::join(&invitation, self.rank, &name, &options);
            agent
                .and_then(Agent::serve)
                .with_context(|| format!("rank {} ({name})", self.rank))?;
            return Ok(None);
        }
        let coordinator = match known {
            Some(Invitation { port, token, .. }) => {
                options.port = port;
                Coordinator::listen(token, options)?
            }
            None => {
                let coordinator = Coordinator::listen(super::new_token(), options)?;
                let mut hosts = address::choose(&name, address::resolve(&name), &name).hosts;
                let others = address::own_addresses();
                hosts.extend(
                    others
                        .into_iter()
                        .filter(|own| !hosts.contains(own))
                        .collect::<Vec<_>>(),
                );
                hosts.truncate(MOST_ADDRESSES);
                if hosts.is_empty() {
                    bail!("{name} has only loopback for the other ranks to dial; use --hosts");
                }
                broadcast(Some(&coordinator.invitation(hosts)?), &options)?;
                coordinator
            }
        };
        let guests = (0..self.size)
            .map(|rank| (rank, format!("rank {rank}")))
            .collect();
        coordinator.run(&name, &guests, output::note).map(Some)
    }

    /// The invitation, if every rank can work it out alone.
    fn known_invitation(&self, hosts: Option<Vec<Host>>, port: u16) -> Result<Option<Invitation>> {
        let hosts = match (hosts, env::var("SLURM_STEP_NODELIST")) {
            (Some(hosts), _) => hosts,
            (None, Ok(nodes)) if self.by_srun => {
                hosts::parse(&nodes).context("SLURM_STEP_NODELIST")?
            }
            _ => return Ok(None),
        };
        let [job, step] = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|variable| {
            number::<u32>(variable)
                .filter(|_| self.by_srun)
                .unwrap_or(0)
        });
        let own_port = FIRST_PORT + (job.wrapping_add(step) % JOB_PORTS) as u16;
        Ok(Some(Invitation {
            hosts: vec![hosts[0].name.clone()],
            port: if port == 0 { own_port } else { port },
            token: format!("{job}.{step}.{}", self.size),
        }))
    }
}

/// Passes rank 0's invitation through the launcher, as `token,port,host,...`.
fn broadcast(own: Option<&Invitation>, options: &Options) -> Result<Invitation> {
    let word = own.map(|own| format!("{},{},{}", own.token, own.port, own.hosts.join(",")));
    let (sender, result) = mpsc::channel();
    // On a thread, since both protocols wait without limit for a rank that never comes.
    thread::spawn(move || {
        sender.send(match number("PMI_FD") {
            Some(descriptor) => pmi::broadcast(descriptor, word.as_deref()),
            None => pmix::broadcast(word.as_deref()),
        })
    });
    let Ok(word) = result.recv_timeout(options.timeout) else {
        bail!(
            "not every rank started plait check in {:.1} s",
            options.timeout.as_secs_f64()
        );
    };
    let word =
        word.context("name rank 0's host with --hosts, since the launcher cannot tell it")?;
    let mut parts = word.split(',').map(str::to_owned);
    let token = parts.next().unwrap_or_default();
    let port = parts
        .next()
        .and_then(|port| port.parse().ok())
        .context("rank 0 gave no port")?;
    Ok(Invitation {
        token,
        port,
        hosts: parts.collect(),
    })
}
