//! Where the commands write: the report to stdout, progress and warnings to stderr.
//! A reader that has gone away (`| head`) is no error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// How many names a sentence lists before it counts the rest.
const MOST_NAMED: usize = 8;

pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints `value` as JSON, or as `render` words it.
pub fn report<T: Serialize>(value: &T, json: bool, render: impl Fn(&T) -> String) -> Result<()> {
    print(&if json {
        serde_json::to_string_pretty(value)? + "\n"
    } else {
        render(value)
    })
}

pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("plait: {message}\n").as_bytes());
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// The message, if [`warn`] wrote this line.
pub fn as_warning(line: &str) -> Option<&str> {
    line.strip_prefix("plait: warning: ")
}

/// The message, if the provider wrote this line about rails that will not open.
pub fn as_refusal(line: &str) -> Option<&str> {
    let message = line.strip_prefix("plait: ")?;
    message.starts_with("cannot open ").then_some(message)
}

/// `1 host`, `3 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
