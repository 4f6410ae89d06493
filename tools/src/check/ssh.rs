//! The ssh command lines of a check. The host always follows `--`,
//! and every word for the remote shell is quoted.

use std::collections::BTreeMap;
use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Args;
use crate::job::hosts::Host;
use crate::providers;

/// Keeps a path that holds `=` from `env`, and lets relative paths in settings mean the same.
const START_SCRIPT: &str = r#"cd "$1" 2>/dev/null; exec "$0" check-agent"#;

pub struct Ssh {
    words: Vec<String>,
    remote_command: String,
}

impl Ssh {
    pub fn new(args: &Args) -> Result<Self> {
        let mut words = shlex::split(&args.ssh)
            .filter(|words| !words.is_empty())
            .with_context(|| format!("--ssh '{}' is not a command", args.ssh))?;
        if let Some(config) = &args.ssh_config {
            words.extend(["-F".into(), config.clone()]);
        }
        // ssh keeps the first value of an option, so the user's own come before these.
        words.extend(["-T", "-o", "BatchMode=yes", "-o"].map(String::from));
        // Earlier than the launcher gives up, so that the message is ssh's own.
        words.push(format!(
            "ConnectTimeout={}",
            (args.timeout / 2).as_secs().max(1)
        ));
        Ok(Self {
            words,
            remote_command: remote_command(args)?,
        })
    }

    fn command(&self, host: &Host, options: &[&str]) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).args(options);
        command.args(host.user.iter().flat_map(|user| ["-l", user]));
        command.args(
            host.port
                .iter()
                .flat_map(|port| ["-p".into(), port.to_string()]),
        );
        command.args(["--", &host.name]);
        command
    }

    pub fn start(&self, host: &Host) -> Command {
        let mut command = self.command(host, &[]);
        command.arg(&self.remote_command);
        command
    }

    /// The name that ssh connects to for this host, which may be an alias in its configuration.
    pub fn target(&self, host: &Host) -> String {
        let output = self.command(host, &["-G"]).stdin(Stdio::null()).output();
        let settings = output.map(|output| output.stdout).unwrap_or_default();
        let settings = String::from_utf8_lossy(&settings);
        let target = settings
            .lines()
            .find_map(|line| line.strip_prefix("hostname "));
        target.unwrap_or(&host.name).to_owned()
    }
}

fn remote_command(args: &Args) -> Result<String> {
    let program = match &args.remote_plait {
        Some(program) => program.clone(),
        None => env::current_exe()
            .context("cannot find this program")?
            .display()
            .to_string(),
    };
    let directory = env::current_dir()
        .unwrap_or(".".into())
        .display()
        .to_string();
    let mut words = vec!["exec".to_owned(), "env".to_owned()];
    words.extend(
        variables(&args.export)?
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    );
    words.extend([
        "sh".into(),
        "-c".into(),
        START_SCRIPT.into(),
        program,
        directory,
    ]);
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

/// libfabric's settings, plait's among them, and those that `-x` names.
fn variables(exports: &[String]) -> Result<BTreeMap<String, String>> {
    let mut variables: BTreeMap<String, String> = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| name.starts_with("FI_") && name != providers::FILTER)
        .collect();
    for export in exports {
        let (name, value) = match export.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (
                export.as_str(),
                env::var(export).with_context(|| format!("-x {export}"))?,
            ),
        };
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

/// `NAME` or `NAME=VALUE`.
pub fn parse_export(text: &str) -> Result<String, String> {
    let name = text.split('=').next().unwrap_or_default();
    let is_name = !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    is_name
        .then(|| text.to_owned())
        .ok_or_else(|| format!("'{name}' is not a variable's name"))
}
