//! A site's settings file: lines of `NAME=value`, as in a shell script or an INI file.
//!
//! A line is understood, warned of, or refused with its number. None is misread in silence.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;

use super::values::QUOTES;
use super::{CONFIG, PREFIX, Setting, TABLE, nearest_variable};

/// Against a wrong path, such as that of a device.
const LARGEST: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Line {
    pub path: String,
    pub line: usize,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.line)
    }
}

pub struct Assignment {
    pub line: Line,
    /// All that follows the name and its `=`.
    pub text: String,
}

#[derive(Default)]
pub struct SiteFile {
    /// By variable.
    pub assignments: BTreeMap<&'static str, Assignment>,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
}

impl SiteFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST).read_to_end(&mut bytes)?;
        if bytes.contains(&0) {
            return Err(io::Error::other("it is not UTF-8 text"));
        }
        if bytes.len() as u64 == LARGEST {
            return Err(io::Error::other("it is too large for a file of settings"));
        }
        let mut file = Self::default();
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
        for (text, line) in text.split(['\n', '\r']).zip(1..) {
            let path = path.display().to_string();
            let text = text.trim_start_matches('\u{feff}').trim();
            if let Err(problem) = file.take(text, Line { path, line }) {
                let start = String::from_iter(text.chars().take(60));
                let problem = format!("line {line}, {start:?}, {problem}");
                file.problems.push(problem);
            }
        }
        Ok(file)
    }

    fn take(&mut self, text: &str, line: Line) -> Result<(), &'static str> {
        if text.is_empty() || text.starts_with(['#', ';']) || text.starts_with("//") {
            return Ok(());
        }
        if let Some((section, _)) = text.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let is_ours = section.trim().eq_ignore_ascii_case(crate::NAME);
            return is_ours
                .then_some(())
                .ok_or("is a section other than [plait]");
        }
        let (name, text) = split(text).ok_or("is not NAME=value, nor a comment after a #")?;
        match setting_named(name) {
            Some(setting) if setting.variable == CONFIG.variable => {
                return Err("names another file, which only the variable can");
            }
            Some(&Setting { variable, .. }) => {
                let new = Assignment {
                    line: line.clone(),
                    text: text.into(),
                };
                let old = self.assignments.insert(variable, new);
                if let Some(old) = old.filter(|old| old.text != text) {
                    let earlier = old.line.line;
                    let warning = format!("{line}: {variable} replaces that of line {earlier}");
                    self.warnings.push(warning);
                }
            }
            None => self.warnings.push(format!("{line}: {}", unknown(name))),
        }
        Ok(())
    }
}

impl Assignment {
    /// The value, without its quotes or a comment, and with `$NAME` and `${NAME}` replaced.
    pub fn value(&self, environment: &BTreeMap<String, OsString>) -> Result<String, String> {
        let (mut value, mut rest) = (String::new(), self.text.as_str());
        let mut quote = None;
        let mut is_after_space = true;
        while let Some(next) = rest.chars().next() {
            let here = rest;
            rest = &rest[next.len_utf8()..];
            let opening = QUOTES.iter().find(|(open, _)| *open == next);
            match (quote, next) {
                (_, char::REPLACEMENT_CHARACTER) => return Err("that is not UTF-8 text".into()),
                (Some(close), _) if next == close => quote = None,
                (Some('\''), _) => value.push(next),
                (_, '$') => rest = expand(rest, environment, &mut value)?,
                (_, '`') => return Err("no command is run for a value".into()),
                (Some(_), _) => value.push(next),
                (None, _) if opening.is_some() => quote = opening.map(|&(_, close)| close),
                (None, '#') if is_after_space => break,
                (None, ';') if rest.trim_start().starts_with('#') || rest.is_empty() => break,
                (None, '\\') => return Err("a line cannot be continued or escaped with \\".into()),
                (None, _) => {
                    let is_within = !value.is_empty();
                    if is_within && is_after_space && (next == ';' || here.starts_with("//")) {
                        return Err("a comment after a value begins with #".into());
                    }
                    let is_new_word = is_after_space || value.ends_with([',', ';']);
                    if is_within && is_new_word && begins_with_assignment(here) {
                        return Err("each setting needs a line of its own".into());
                    }
                    value.push(next);
                }
            }
            is_after_space = next.is_whitespace();
        }
        match quote {
            Some(close) => Err(format!("the closing {close} is missing")),
            None => Ok(value.trim().into()),
        }
    }
}

/// `NAME=value`, `name = value`, `name: value` or `NAME value`, also after a shell's `export`.
fn split(text: &str) -> Option<(&str, &str)> {
    let text = match text.split_once(char::is_whitespace) {
        Some(("export" | "setenv", rest)) => rest.trim_start(),
        _ => text,
    };
    let (name, rest) = text.split_at(text.find(|it| !is_in_name(it) && it != '-')?);
    let is_spaced = rest.starts_with(char::is_whitespace) && setting_named(name).is_some();
    let signs = [":=", "=", ":"].map(|sign| rest.trim_start().strip_prefix(sign));
    let value = signs.into_iter().flatten().next();
    let value = value.or(is_spaced.then_some(rest))?.trim_start();
    (!name.is_empty() && !value.starts_with(['=', '>'])).then_some((name, value))
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn begins_with_assignment(text: &str) -> bool {
    let name = text.split_once('=').map(|(name, _)| name.trim_end());
    name.is_some_and(|name| !name.is_empty() && name.chars().all(is_in_name))
}

/// `FI_PLAIT_MAX_RAILS`, or as little as `max-rails`.
fn setting_named(name: &str) -> Option<&'static Setting> {
    let name = short(name);
    TABLE.iter().find(|it| it.variable[PREFIX.len()..] == name)
}

fn short(name: &str) -> String {
    let name = name.to_ascii_uppercase().replace('-', "_");
    name.strip_prefix(PREFIX).unwrap_or(&name).into()
}

fn unknown(name: &str) -> String {
    match short(name) {
        other if other.starts_with("FI_") => {
            format!("{name} is ignored: only plait's own settings are read from this file")
        }
        own => {
            let nearest = nearest_variable(&own);
            format!("{name} is not a setting, and is ignored; did you mean {nearest}?")
        }
    }
}

/// Adds the value of the variable that `text` begins with. Returns what follows its name.
fn expand<'a>(
    text: &'a str,
    environment: &BTreeMap<String, OsString>,
    value: &mut String,
) -> Result<&'a str, String> {
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').unwrap_or_default(),
        None => text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len())),
    };
    if name.is_empty() || !name.chars().all(is_in_name) {
        return Err("a $ must begin $NAME or ${NAME}, or stand in single quotes".into());
    }
    let found = environment.get(name).and_then(|found| found.to_str());
    *value += found.ok_or_else(|| format!("${name} is not set"))?;
    Ok(rest)
}
