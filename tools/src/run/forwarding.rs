//! Gets the variables from the launcher to every rank, spawned ones too. Each launcher has its own
//! way, and the user's flags must go on working beside it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Result, ensure};

use super::flags::{ENV_LIST, Flags};
use super::launcher::{Launcher, Mpi};
use super::variables::{Variables, inherited};

/// Open MPI 5 passes on the variables that begin with one of these.
const PREFIXES: &str = "PMIX_MCA_pmdl_ompi_include_envars";
/// Where Open MPI 4 keeps the `-x` lines of its parameter files.
const FILE_LIST: &str = "OMPI_MCA_mca_base_env_list_internal";
/// The default for srun's `--export`, which `sbatch --export` leaves behind.
const SLURM_EXPORT: &str = "SLURM_EXPORT_ENV";

/// The arguments for the launcher, with any flags that it needs ahead of the user's.
pub fn for_line(
    launcher: &Launcher,
    flags: &Flags,
    variables: &mut Variables,
    arguments: &[OsString],
) -> Result<Vec<OsString>> {
    let mut arguments = arguments.to_vec();
    match (launcher.mpi, flags.env_list_at) {
        // It refuses `-x` beside a list.
        (Mpi::OpenMpi4, Some(index)) => {
            let theirs = arguments[index].to_string_lossy();
            arguments[index] = env_list(variables, &theirs)?.into();
        }
        (Mpi::OpenMpi4, None) if standing_env_list(launcher)?.is_none() => {
            let names = variables.foreign_to_open_mpi();
            let exports: Vec<_> = names.flat_map(|(name, _)| ["-x", name]).collect();
            // Each program of the line has its own.
            let programs = arguments.split(|word| word == ":").map(|words| {
                let exports = exports.iter().map(OsString::from);
                exports.chain(words.to_vec()).collect::<Vec<_>>()
            });
            arguments = programs.collect::<Vec<_>>().join(&OsString::from(":"));
        }
        (Mpi::Mpich | Mpi::Intel, _) if flags.hides_environment => {
            let words = variables
                .iter()
                .flat_map(|(name, value)| ["-genv", name, value]);
            arguments.splice(..0, words.map(OsString::from));
        }
        (Mpi::Any, _) if flags.export.is_some() => ensure!(
            flags.export.as_deref().is_some_and(exports_all),
            "with that --export no rank would get plait's variables; begin its list with ALL"
        ),
        _ => for_environment(launcher, variables)?,
    }
    Ok(arguments)
}

/// The same with no flag, by more variables.
pub fn for_environment(launcher: &Launcher, variables: &mut Variables) -> Result<()> {
    let (name, value) = match launcher.mpi {
        Mpi::OpenMpi4 => match standing_env_list(launcher)? {
            Some(theirs) => (ENV_LIST, env_list(variables, &theirs)?),
            // This one leaves `-x` to the user.
            None => (FILE_LIST, env_list(variables, "")?),
        },
        Mpi::OpenMpi5 => {
            let theirs = inherited(PREFIXES)?.unwrap_or("OMPI_*,OPAL_*".into());
            let loaders = variables.iter().map(|(name, _)| name);
            let loaders = loaders.filter(|name| name.starts_with("LD_"));
            let ours = ["FI_*", "PLAIT_MPI_*"].into_iter().chain(loaders);
            (PREFIXES, joined(theirs.split(',').chain(ours), ","))
        }
        Mpi::Any => match inherited(SLURM_EXPORT)? {
            Some(theirs) if !exports_all(&theirs) => {
                let kept = theirs
                    .split(',')
                    .filter(|it| !it.eq_ignore_ascii_case("none"));
                let ours = variables.iter().map(|(name, _)| name);
                (SLURM_EXPORT, joined(kept.chain(ours), ","))
            }
            _ => return Ok(()),
        },
        Mpi::Mpich | Mpi::Intel => return Ok(()),
    };
    variables.set(name, value);
    Ok(())
}

fn exports_all(list: &str) -> bool {
    list.split(',').any(|it| it.eq_ignore_ascii_case("all"))
}

fn joined<'a>(entries: impl Iterator<Item = &'a str>, separator: &str) -> String {
    let mut distinct = Vec::new();
    for entry in entries {
        if !entry.is_empty() && !distinct.contains(&entry) {
            distinct.push(entry);
        }
    }
    distinct.join(separator)
}

/// A value for `mca_base_env_list`. Later entries win, so the user's come last.
fn env_list(variables: &Variables, theirs: &str) -> Result<String> {
    let ours = variables.foreign_to_open_mpi().map(|(name, value)| {
        // Given a name alone, Open MPI takes a value with `=` for another assignment.
        if value.contains('=') {
            env_list_entry(name, value)
        } else {
            Ok(name.into())
        }
    });
    let ours = ours.collect::<Result<Vec<_>>>()?;
    let entries = ours.iter().map(String::as_str).chain(theirs.split(';'));
    Ok(joined(entries, ";"))
}

pub fn env_list_entry(name: &str, value: &str) -> Result<String> {
    ensure!(
        !value.contains(';'),
        "{name}={value:?} has a ';', which Open MPI's mca_base_env_list cannot carry"
    );
    Ok(format!("{name}={value}"))
}

/// The list that the environment or a parameter file gives Open MPI 4.
fn standing_env_list(launcher: &Launcher) -> Result<Option<String>> {
    const SYSTEM: &str = "openmpi-mca-params.conf";
    let files = [
        env::home_dir().map(|home| home.join(".openmpi/mca-params.conf")),
        launcher
            .prefix
            .as_ref()
            .map(|prefix| match prefix.to_str() {
                Some("/usr") => PathBuf::from("/etc/openmpi").join(SYSTEM),
                _ => prefix.join("etc").join(SYSTEM),
            }),
    ];
    let in_file = |file| {
        let text = String::from_utf8_lossy(&fs::read(file).ok()?).into_owned();
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        let (_, list) = settings.rfind(|(name, _)| name.trim() == "mca_base_env_list")?;
        Some(list.trim().to_owned())
    };
    Ok(inherited(ENV_LIST)?.or_else(|| files.into_iter().flatten().find_map(in_file)))
}
