//! Tells launchers apart. All MPIs call theirs mpirun, so it is asked for its version.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

const CURE: &str = "if it is a launcher, say whose with --mpi";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Mpi {
    #[value(name = "openmpi4")]
    OpenMpi4,
    #[value(name = "openmpi5")]
    OpenMpi5,
    Mpich,
    Intel,
    /// A launcher of any MPI that passes its whole environment on, as srun does
    Any,
}

pub struct Launcher {
    pub mpi: Mpi,
    /// Where it is installed: the folder above its `bin`.
    pub prefix: Option<PathBuf>,
}

impl Launcher {
    pub fn identify(program: &OsStr, given: Option<Mpi>) -> Result<Self> {
        let name = Path::new(program).file_name().unwrap_or_default();
        let name = name.to_string_lossy();
        // Anything else may be the user's program, which must not be started to ask.
        let can_be_asked = ["mpirun", "mpiexec", "orterun"].map(|it| name.starts_with(it));
        let mpi = match given {
            Some(mpi) => mpi,
            None if name == "srun" => Mpi::Any,
            None if can_be_asked.contains(&true) => ask(program)?,
            None => bail!("{name:?} is not mpirun, mpiexec or srun; {CURE}"),
        };
        let prefix = locate(program).and_then(|file| Some(file.parent()?.parent()?.into()));
        Ok(Self { mpi, prefix })
    }

    /// Whether the ranks may be linked with that MPI.
    pub fn may_start(&self, mpi: Mpi) -> bool {
        match (self.mpi, mpi) {
            (Mpi::Any, Mpi::Intel) => env::var_os("I_MPI_ROOT").is_some(),
            (Mpi::Any, _) => true,
            _ => self.mpi == mpi,
        }
    }
}

fn ask(program: &OsStr) -> Result<Mpi> {
    let answer = Command::new(program).arg("--version").output();
    let answer = answer.map_err(|error| super::cannot_run(program, error))?;
    let text = [answer.stdout, answer.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    recognize(&text).with_context(|| {
        format!(
            "{} is not of Open MPI 4 or later, MPICH or Intel MPI: to --version it says {:?}; {CURE}",
            program.display(),
            text.trim().lines().next().unwrap_or_default()
        )
    })
}

fn recognize(version: &str) -> Option<Mpi> {
    let open_mpi = ["(Open MPI) ", "(OpenRTE) "].map(|name| version.split_once(name));
    if let Some((_, number)) = open_mpi.into_iter().flatten().next() {
        return match number.split('.').next()?.parse::<u32>().ok()? {
            ..4 => None,
            4 => Some(Mpi::OpenMpi4),
            5.. => Some(Mpi::OpenMpi5),
        };
    }
    let hydras = [("Intel(R) MPI", Mpi::Intel), ("HYDRA", Mpi::Mpich)];
    let hydra = hydras.into_iter().find(|(name, _)| version.contains(name));
    hydra.map(|(_, mpi)| mpi)
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Path::new(program).canonicalize().ok();
    }
    env::split_paths(&env::var_os("PATH")?)
        .find_map(|folder| folder.join(program).canonicalize().ok())
}
