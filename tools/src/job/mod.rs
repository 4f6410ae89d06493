//! How the processes that mpirun or srun has started find each other, without MPI.
//! Rank 0 listens; the others learn where from the launcher, or from `--hosts`.

pub mod address;
mod door;
pub mod hosts;
mod pmi;
mod pmix;

use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use door::{Door, Invitation};
use hosts::Host;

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
    pub rank: usize,
    pub size: usize,
    pub by_srun: bool,
}

pub enum Role {
    /// Rank 0, which lets the others in.
    Leader(Door),
    Guest(Invitation),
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

    /// Every rank must call this. Port 0 leaves the choice open.
    pub fn meet(&self, hosts: Option<Vec<Host>>, port: u16, timeout: Duration) -> Result<Role> {
        match (self.rank, self.known_invitation(hosts, port)?) {
            (0, Some(known)) => Door::with_token(known.port, known.token).map(Role::Leader),
            (0, None) => {
                let door = Door::open(port)?;
                broadcast(Some(&door.invitation(names_to_dial()?)?), timeout)?;
                Ok(Role::Leader(door))
            }
            (_, Some(known)) => Ok(Role::Guest(known)),
            (_, None) => broadcast(None, timeout).map(Role::Guest),
        }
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

fn names_to_dial() -> Result<Vec<String>> {
    let name = host_name();
    let mut hosts = address::choose(&name, address::resolve(&name), &name).hosts;
    let mut others = address::own_addresses();
    others.retain(|own| !hosts.contains(own));
    hosts.extend(others);
    hosts.truncate(MOST_ADDRESSES);
    if hosts.is_empty() {
        bail!("{name} has only loopback for the other ranks to dial; use --hosts");
    }
    Ok(hosts)
}

/// Passes rank 0's invitation through the launcher, as `token,port,host,...`.
fn broadcast(own: Option<&Invitation>, timeout: Duration) -> Result<Invitation> {
    let word = own.map(|own| format!("{},{},{}", own.token, own.port, own.hosts.join(",")));
    let (sender, result) = mpsc::channel();
    // On a thread, since both protocols wait without limit for a rank that never comes.
    thread::spawn(move || {
        sender.send(match number("PMI_FD") {
            Some(descriptor) => pmi::broadcast(descriptor, word.as_deref()),
            None => pmix::broadcast(word.as_deref()),
        })
    });
    let Ok(word) = result.recv_timeout(timeout) else {
        bail!(
            "not every rank started plait in {:.1} s",
            timeout.as_secs_f64()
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

/// With its domain, if it has one: others may have to dial it.
pub fn host_name() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The same for all processes that share a network stack.
pub fn host_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    format!("{} {} {}", host_name(), boot.trim(), network.display())
}

/// Each host costs up to three pipes and a socket, and the usual soft limit is 1024.
pub fn allow_many_files() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
