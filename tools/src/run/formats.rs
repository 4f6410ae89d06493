//! Writes the variables for those who read them. A value stays text in each language.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, ensure};

use super::forwarding::env_list_entry;
use super::variables::Variables;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Exports for sh, bash or zsh
    Shell,
    /// Tcl, for Environment Modules or Lmod
    Modulefile,
    /// Open MPI's mca-params.conf
    #[value(alias = "mca-params.conf")]
    McaParams,
}

impl Format {
    pub fn render(self, variables: &Variables) -> Result<String> {
        let lines = match self {
            Self::Shell => assignments(variables, "export ")?,
            Self::Modulefile => modulefile(variables),
            Self::McaParams => mca_params(variables)?,
        };
        Ok(lines.join("\n") + "\n")
    }
}

/// The launch line, for a shell.
pub fn line(variables: &Variables, program: &OsStr, arguments: &[OsString]) -> Result<String> {
    let mut words = assignments(variables, "")?;
    for word in [program]
        .into_iter()
        .chain(arguments.iter().map(OsString::as_os_str))
    {
        words.push(shlex::try_quote(&word.to_string_lossy())?.into());
    }
    Ok(words.join(" ") + "\n")
}

fn assignments(variables: &Variables, verb: &str) -> Result<Vec<String>> {
    let assign = |(name, value)| Ok(format!("{verb}{name}={}", shlex::try_quote(value)?));
    variables.iter().map(assign).collect()
}

fn modulefile(variables: &Variables) -> Vec<String> {
    let mut lines = vec![
        "#%Module1.0".to_owned(),
        "module-whatis {Runs MPI jobs over plait, the multi-rail libfabric provider}".to_owned(),
    ];
    for (name, value) in variables.iter() {
        let line = |verb, value: &str| format!("{verb} {name} {}", tcl_word(value));
        match variables.additions_to(name) {
            Some(added) => {
                lines.extend(added.ahead.iter().rev().map(|it| line("prepend-path", it)));
                lines.extend(added.behind.iter().map(|it| line("append-path", it)));
            }
            None => lines.push(line("setenv", value)),
        }
    }
    lines
}

fn tcl_word(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        '\\' | '"' | '$' | '[' | ']' | '{' | '}' => format!("\\{letter}"),
        _ => letter.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn mca_params(variables: &Variables) -> Result<Vec<String>> {
    let (mut lines, mut list) = (Vec::new(), Vec::new());
    for (name, value) in variables.iter() {
        ensure!(
            !value.contains(['\n', '\r']),
            "{name}={value:?} has a line break, which a parameter file cannot carry"
        );
        match name.strip_prefix("OMPI_MCA_") {
            Some(parameter) => lines.push(format!("{parameter} = {value}")),
            None => list.push(env_list_entry(name, value)?),
        }
    }
    lines.push(format!("mca_base_env_list = {}", list.join(";")));
    Ok(lines)
}
