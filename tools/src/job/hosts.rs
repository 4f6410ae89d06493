//! Host lists as people write them, for Open MPI, MPICH, Slurm, PBS or pdsh.
//! A host that comes out of here holds nothing that ssh could take for an option.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};

/// More than any cluster that could be checked pair by pair; stops a mistyped range.
const MOST_HOSTS: usize = 65_536;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(formatter, "{user}@")?;
        }
        formatter.write_str(&self.name)?;
        self.port
            .map_or(Ok(()), |port| write!(formatter, " port={port}"))
    }
}

/// The hosts of a file, each once, in the order of first mention.
pub fn read(path: &Path) -> Result<Vec<Host>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&decode(&bytes)).with_context(|| path.display().to_string())
}

/// The hosts of a list, each once, in the order of first mention.
pub fn parse(text: &str) -> Result<Vec<Host>> {
    let text = text
        .replace("\r\n", "\n")
        .replace(['\u{feff}', '\u{200b}', '\u{1a}'], "");
    let lines: Vec<&str> = text.split(['\n', '\r']).collect();
    let mut hosts = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        match parse_line(line) {
            Ok(found) => hosts.extend(found),
            Err(error) if lines.len() == 1 => return Err(error),
            Err(error) => return Err(error.context(format!("line {}", index + 1))),
        }
    }
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert((host.name.to_lowercase(), host.port)));
    ensure!(!hosts.is_empty(), "no host is named");
    Ok(hosts)
}

/// UTF-8, or the UTF-16 that PowerShell writes. A comment may be in any encoding.
fn decode(bytes: &[u8]) -> String {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}

fn parse_line(line: &str) -> Result<Vec<Host>> {
    let line = line.split('#').next().unwrap_or_default();
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut hosts: Vec<Host> = Vec::new();
    for word in words(&line) {
        if let Some((key, value)) = word.split_once('=') {
            ensure!(!hosts.is_empty(), "'{word}' does not follow a host name");
            apply_attribute(&mut hosts, key, value)?;
        } else if !hosts.is_empty() && word.parse::<u32>().is_ok() {
            // Grid Engine and LSF: a slot count, and after it nothing that names a host.
            break;
        } else {
            hosts.extend(parse_word(word)?);
        }
    }
    Ok(hosts)
}

/// Splits at spaces, commas and semicolons that are outside brackets.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    line.split(move |letter: char| {
        in_brackets = (in_brackets || letter == '[') && letter != ']';
        !in_brackets && (letter.is_whitespace() || matches!(letter, ',' | ';'))
    })
    .map(|word| word.trim_matches(['"', '\'']))
    .filter(|word| !word.is_empty())
}

/// Of Open MPI's attributes only the user and the port matter to ssh.
fn apply_attribute(hosts: &mut [Host], key: &str, value: &str) -> Result<()> {
    for host in hosts {
        match key.to_lowercase().as_str() {
            "user" | "username" | "user-name" | "user_name" => host.user = Some(user_name(value)?),
            "port" => {
                let port = value.parse().ok();
                host.port = Some(port.with_context(|| format!("'{value}' is not a port"))?);
            }
            _ => {}
        }
    }
    Ok(())
}

fn parse_word(word: &str) -> Result<Vec<Host>> {
    let (user, rest) = match word.rsplit_once('@') {
        Some((user, rest)) => (Some(user_name(user)?), rest),
        None => (None, word),
    };
    let names = match ipv6_literal(rest) {
        Some(address) => vec![address.to_owned()],
        None => {
            let (pattern, slots) = rest.split_once(':').unwrap_or((rest, "1"));
            let slots = slots.split(':').next().unwrap_or_default();
            ensure!(
                slots.parse::<u32>().is_ok(),
                "in '{word}', ':' must precede a slot count"
            );
            let names = expand(pattern).with_context(|| format!("in '{word}'"))?;
            names
                .iter()
                .try_for_each(|name| check_name(name, "host", ""))?;
            names
        }
    };
    Ok(names
        .into_iter()
        .map(|name| Host {
            name,
            user: user.clone(),
            port: None,
        })
        .collect())
}

fn ipv6_literal(text: &str) -> Option<&str> {
    let bracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.split(']').next());
    Some(bracketed.unwrap_or(text)).filter(|address| address.parse::<Ipv6Addr>().is_ok())
}

fn user_name(name: &str) -> Result<String> {
    check_name(name, "user", "@\\").map(|()| name.to_owned())
}

fn check_name(name: &str, kind: &str, also_allowed: &str) -> Result<()> {
    ensure!(!name.is_empty(), "a {kind} name is empty");
    ensure!(
        !name.starts_with('-'),
        "'{name}' is not a {kind} name: it begins with '-'"
    );
    let allowed = |letter: char| {
        letter.is_ascii_alphanumeric() || "._-+".contains(letter) || also_allowed.contains(letter)
    };
    match name.chars().find(|&letter| !allowed(letter)) {
        Some(letter) => bail!("{name:?} is not a {kind} name: it contains {letter:?}"),
        None => Ok(()),
    }
}

/// `rack[1-2]-node[01,03-04]`: every combination, keeping the zeros in front.
fn expand(pattern: &str) -> Result<Vec<String>> {
    let Some((prefix, rest)) = pattern.split_once('[') else {
        return Ok(vec![pattern.to_owned()]);
    };
    let (ranges, suffix) = rest.split_once(']').context("'[' is never closed")?;
    let suffixes = expand(suffix)?;
    let mut names = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once(['-', ':']).unwrap_or((range, range));
        let width = first.trim().len();
        let (Ok(first), Ok(last)) = (first.trim().parse::<u64>(), last.trim().parse()) else {
            bail!("'{range}' is not a number or a range such as 01-04");
        };
        ensure!(first <= last, "the range '{range}' runs backwards");
        for number in first..=last {
            names.extend(
                suffixes
                    .iter()
                    .map(|suffix| format!("{prefix}{number:0width$}{suffix}")),
            );
            ensure!(
                names.len() <= MOST_HOSTS,
                "that is more than {MOST_HOSTS} hosts"
            );
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> String {
        let hosts = parse(text).unwrap();
        hosts
            .iter()
            .map(Host::to_string)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn complaint(text: &str) -> String {
        format!("{:#}", parse(text).unwrap_err())
    }

    #[test]
    fn slot_counts_are_dropped_in_every_notation() {
        let file = "a slots=4 max_slots = 8\nb:4\nc 4 all.q@c UNDEFINED\nd:2 ifhn=x\n";
        assert_eq!(names(file), "a b c d");
    }

    #[test]
    fn users_and_ports_are_kept() {
        assert_eq!(
            names("me@a\nb username=you port=2222"),
            "me@a you@b port=2222"
        );
    }

    #[test]
    fn a_repeated_host_counts_once_whatever_its_case_or_user() {
        assert_eq!(names("b,a,B,me@a,b:2"), "b a");
    }

    #[test]
    fn ranges_keep_their_zeros_and_combine() {
        assert_eq!(names("n[08-10,12],x"), "n08 n09 n10 n12 x");
        assert_eq!(
            names("me@r[1-2]n[9-10]:4"),
            "me@r1n9 me@r1n10 me@r2n9 me@r2n10"
        );
    }

    #[test]
    fn an_ipv6_address_is_neither_a_range_nor_a_slot_count() {
        assert_eq!(names("fd00::4,me@[fd00::5]:8"), "fd00::4 me@fd00::5");
    }

    #[test]
    fn utf16_files_are_read() {
        let little: Vec<u8> = "\u{feff}a\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let big: Vec<u8> = "\u{feff}a\r\nb"
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect();
        assert_eq!(
            [names(&decode(&little)), names(&decode(&big))],
            ["a b", "a b"]
        );
    }

    #[test]
    fn nothing_that_looks_like_an_option_gets_through() {
        for text in ["-v", "me@-v", "-me@a", "a user=-x", "-n[1-2]"] {
            assert!(complaint(text).contains("begins with '-'"), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert_eq!(
            complaint("a\r\nn[4-1]"),
            "line 2: in 'n[4-1]': the range '4-1' runs backwards"
        );
        assert!(complaint("n[1-").contains("never closed"));
        assert!(complaint("n[0-99999999999]").contains("more than 65536"));
        assert!(complaint("a:ssh").contains("slot count"));
        assert!(complaint("a$b").contains("contains '$'"));
        assert_eq!(complaint("# nothing\n"), "no host is named");
    }
}
