//! The `plait` command: tools for the people who run plait, on the public libfabric API.
//! It exits with 0 if all is well, 1 on a fault or an error, and 2 on a mistake in the options.

mod channel;
mod check;
mod exercise;
mod info;
mod job;
mod output;
mod parse;
mod pingpong;
mod providers;
mod run;
mod selftest;
mod stats;
mod table;
mod top;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// Inspect, check and measure plait, the multi-rail libfabric provider
#[derive(Parser)]
#[command(name = "plait", version)]
enum Command {
    Run(run::Args),
    Env(run::EnvArgs),
    Info(info::Args),
    Check(check::Args),
    /// What `plait check` starts on each host
    #[command(hide = true)]
    CheckAgent,
    Pingpong(pingpong::Args),
    Selftest(selftest::Args),
    /// What `plait selftest` starts for each check
    #[command(hide = true)]
    SelftestWorker,
    Stats(stats::Args),
    Top(top::Args),
    /// Print the completion script for a shell
    Completions {
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => run::run(&args),
        Command::Env(args) => run::print_env(&args),
        Command::Info(args) => info::run(&args),
        Command::Check(args) => check::run(&args),
        Command::CheckAgent => check::remote::run(),
        Command::Pingpong(args) => pingpong::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::SelftestWorker => selftest::worker::run(),
        Command::Stats(args) => stats::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        output::note(format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn print_completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "plait", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_page_has_every_command_and_option() {
        let page = include_str!("../../man/plait.1").replace("\\-", "-");
        let plait = Command::command();
        plait.clone().debug_assert();
        for command in plait.get_subcommands().filter(|it| !it.is_hide_set()) {
            let heading = format!(".SH PLAIT {}\n", command.get_name().to_uppercase());
            let (_, rest) = page.split_once(&heading).expect(&heading);
            let section = rest.split("\n.SH ").next().unwrap();
            for option in command.get_arguments().filter_map(|it| it.get_long()) {
                let is_there = option == "json" || section.contains(&format!("--{option}"));
                assert!(is_there, "{heading} lacks --{option}");
            }
        }
    }
}
