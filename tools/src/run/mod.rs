//! `plait run` and `plait env`: all that an MPI job needs to run over plait, put ahead of a launch
//! line or printed.

mod choices;
mod flags;
mod formats;
mod forwarding;
mod launcher;
mod libraries;
mod variables;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::output;
use flags::Flags;
use formats::Format;
use launcher::{Launcher, Mpi};
use variables::Variables;

/// Run an MPI job over plait, as in: plait run mpirun -n 4 ./program
#[derive(clap::Args)]
pub struct Args {
    /// Print the line that would run, and run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
    /// mpirun, mpiexec or srun, and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_names = ["LAUNCHER", "ARGS"],
        num_args = 1..,
        value_hint = clap::ValueHint::CommandWithArguments
    )]
    line: Vec<OsString>,
}

/// Print what plait run would set, for a shell, a module or Open MPI's parameter file
#[derive(clap::Args)]
pub struct EnvArgs {
    #[arg(long, value_enum, default_value_t = Format::Shell)]
    format: Format,
    #[command(flatten)]
    options: Options,
    /// The launcher that jobs will use
    #[arg(default_value = "mpirun", value_hint = clap::ValueHint::CommandName)]
    launcher: OsString,
}

#[derive(clap::Args)]
struct Options {
    /// Whose launcher it is, if plait cannot tell
    #[arg(long, value_enum)]
    mpi: Option<Mpi>,
    /// Do without the library that checks MPI_Init and mends Open MPI's MPI_Mrecv
    #[arg(long)]
    no_preload: bool,
}

/// Becomes the launcher, so that signals and the exit status are its own.
pub fn run(args: &Args) -> Result<ExitCode> {
    let (program, arguments) = args.line.split_first().context("no launcher is named")?;
    let launcher = Launcher::identify(program, args.options.mpi)?;
    let flags = Flags::read(launcher.mpi, arguments);
    let mut variables = settle(&launcher, &flags, &args.options)?;
    let arguments = forwarding::for_line(&launcher, &flags, &mut variables, arguments)?;
    if args.dry_run {
        output::print(&formats::line(&variables, program, &arguments)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let error = Command::new(program)
        .args(arguments)
        .envs(variables.iter())
        .exec();
    Err(cannot_run(program, error))
}

pub fn print_env(args: &EnvArgs) -> Result<ExitCode> {
    let launcher = Launcher::identify(&args.launcher, args.options.mpi)?;
    let mut variables = settle(&launcher, &Flags::default(), &args.options)?;
    if args.format == Format::McaParams {
        ensure!(
            matches!(launcher.mpi, Mpi::OpenMpi4 | Mpi::OpenMpi5),
            "only Open MPI reads an mca-params.conf, and {} is not its launcher",
            args.launcher.display()
        );
    } else {
        forwarding::for_environment(&launcher, &mut variables)?;
    }
    output::print(&args.format.render(&variables)?)?;
    Ok(ExitCode::SUCCESS)
}

/// The variables that every rank needs.
fn settle(launcher: &Launcher, flags: &Flags, options: &Options) -> Result<Variables> {
    let mut variables = Variables::for_libfabric()?;
    choices::choose_plait(launcher, flags, &mut variables)?;
    libraries::add(launcher, flags, !options.no_preload, &mut variables)?;
    Ok(variables)
}

fn cannot_run(program: &OsStr, error: std::io::Error) -> anyhow::Error {
    anyhow::Error::new(error).context(format!("cannot run {}", program.display()))
}
