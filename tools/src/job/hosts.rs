//! Host lists as people write them, for Open MPI, MPICH, Slurm, PBS, LSF, Grid Engine or pdsh.
//! Whatever could be meant otherwise than it is read gets a warning or an error.
//! A host that comes out of here holds nothing that ssh could take for an option.

mod line;

use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::output;
use line::Line;

/// What a table calls its first column.
const HEADINGS: [&str; 10] = [
    "host",
    "hosts",
    "hostname",
    "hostnames",
    "machine",
    "machines",
    "name",
    "node",
    "nodelist",
    "nodes",
];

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
    let (hosts, doubt) = interpret(&decode(&bytes)).with_context(|| path.display().to_string())?;
    if let Some(doubt) = doubt {
        output::warn(format_args!("{}: {doubt}", path.display()));
    }
    Ok(hosts)
}

/// The hosts of a list, each once, in the order of first mention.
pub fn parse(text: &str) -> Result<Vec<Host>> {
    let (hosts, doubt) = interpret(text)?;
    doubt.into_iter().for_each(output::warn);
    Ok(hosts)
}

/// The hosts, and a warning if some line could be meant otherwise.
fn interpret(text: &str) -> Result<(Vec<Host>, Option<String>)> {
    let text = text
        .replace("\r\n", "\n")
        .replace(['\u{feff}', '\u{200b}', '\u{1a}'], "");
    let mut lines = Vec::new();
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        let place = format!("line {}", index + 1);
        match Line::read(line) {
            Ok(line) if line.hosts.is_empty() => {}
            Ok(line) => lines.push((place, line)),
            Err(error) if !text.contains(['\n', '\r']) => return Err(error),
            Err(error) => return Err(error.context(place)),
        }
    }
    let mut doubts = lines
        .iter()
        .enumerate()
        .filter_map(|(index, (place, line))| {
            let first = &line.hosts[0].name;
            let word = first.to_lowercase();
            let is_label = index == 0 && HEADINGS.contains(&word.as_str()) || word == "total";
            let doubt = match line.doubt(lines.len() > 1) {
                _ if is_label && lines.len() > 1 => {
                    format!("'{first}' is read as a host; if it is a label, put '#' ahead of it")
                }
                doubt => doubt?,
            };
            Some(format!("{place}: {doubt}"))
        });
    let doubt = doubts.next().map(|first| match doubts.count() {
        0 => first,
        more => format!(
            "{first} (and {} in doubt)",
            output::count(more, "more line")
        ),
    });
    let mut hosts: Vec<Host> = lines.into_iter().flat_map(|(_, line)| line.hosts).collect();
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert((host.name.to_lowercase(), host.port)));
    ensure!(!hosts.is_empty(), "no host is named");
    Ok((hosts, doubt))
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

fn parse_word(word: &str) -> Result<Vec<Host>> {
    let (user, rest) = match word.rsplit_once('@') {
        Some((user, rest)) => (Some(user_name(user)?), rest),
        None => (None, word),
    };
    let (names, after) = match ipv6_literal(rest) {
        Some((address, after)) => (vec![address.to_owned()], after),
        None => {
            let (pattern, after) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
            let names = expand(pattern).with_context(|| format!("in '{}'", word.escape_debug()))?;
            names.iter().try_for_each(|name| check_host_name(name))?;
            (names, after)
        }
    };
    // Hydra's `host:4`, which an interface may follow.
    let is_well_formed = match after.split(':').collect::<Vec<_>>()[..] {
        [""] => true,
        ["", slots] | ["", slots, _] => slots.parse::<u32>().is_ok(),
        _ => false,
    };
    ensure!(
        is_well_formed,
        "in '{word}', only ':' and a slot count may follow the host"
    );
    Ok(names
        .into_iter()
        .map(|name| Host {
            name,
            user: user.clone(),
            port: None,
        })
        .collect())
}

/// The address, and what follows its brackets.
fn ipv6_literal(text: &str) -> Option<(&str, &str)> {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    Some(bracketed.unwrap_or((text, ""))).filter(|(address, _)| address.parse::<Ipv6Addr>().is_ok())
}

/// The resolver would take `8` for 0.0.0.8, and `10.0.0.010` for 10.0.0.8.
fn check_host_name(name: &str) -> Result<()> {
    check_name(name, "host", "")?;
    ensure!(
        name.contains(|letter: char| letter.is_ascii_alphabetic())
            || name.parse::<Ipv4Addr>().is_ok(),
        "'{name}' is neither a host name nor an address such as 10.0.0.1"
    );
    Ok(())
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
        let (hosts, doubt) = interpret(text).unwrap();
        assert_eq!(doubt, None);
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
    fn a_line_of_hosts_with_their_counts_names_them_all() {
        assert_eq!(names("ant 8 bee 8 cod 4\n"), "ant bee cod");
        assert_eq!(names("ant 8 me@bee 8"), "ant me@bee");
        assert_eq!(names("ant np=8 gpu bee np=8"), "ant bee");
        assert_eq!(names("ant slots=8 bee slots=8,cod"), "ant bee cod");
    }

    #[test]
    fn a_schedulers_properties_and_queues_are_no_hosts() {
        assert_eq!(names("ant np=8 gpu\nbee np=8 himem\n"), "ant bee");
        assert_eq!(names("ant gpu np=8\nbee np=8 a,b gpus=2 c"), "ant bee");
        assert_eq!(
            names("ant.lan 4 all.q@ant 0,1\nbee 4 q@bee 0"),
            "ant.lan bee"
        );
    }

    #[test]
    fn an_attribute_belongs_to_the_hosts_just_before_it() {
        assert_eq!(names("a port=1 b port=2"), "a port=1 b port=2");
        assert_eq!(names("a user=x,b,c port=2"), "x@a b port=2 c port=2");
    }

    #[test]
    fn what_could_be_meant_otherwise_gets_a_warning() {
        for (text, warning) in [
            (
                "ant gpu\nbee himem",
                "line 1: ant, gpu are each read as a host",
            ),
            ("Our nodes\nant\nbee", "line 1: Our, nodes are each read"),
            ("ant\nbee 8 gpus 2", "line 2: bee, gpus are each read"),
            ("10.0.0.1 ant", "10.0.0.1, ant are each read"),
            ("Hostname\nant", "if it is a label"),
            ("ant,8\nTotal,8", "line 2: 'Total' is read as a host"),
            ("ant 8 bee", "'bee' is ignored"),
            ("ant prot=2222", "'prot=2222' is ignored"),
        ] {
            let doubt = interpret(text).unwrap().1.unwrap_or_default();
            assert!(doubt.contains(warning), "{text}: {doubt}");
        }
    }

    #[test]
    fn what_cannot_be_a_host_is_refused() {
        for (text, cause) in [
            ("  4 ant", "'4' is neither a host name nor"),
            ("ant 8.0", "'8.0' is neither"),
            ("10.0.0.010", "'10.0.0.010' is neither"),
            ("node 01", "'01' is no slot count"),
            ("ant slots 8", "write slots="),
            ("ant slots= bee", "'bee' is not a number"),
            ("ant slots=8 gpu", "cannot tell whether 'gpu' is a host"),
            ("rank 0=ant slot=1", "rank file"),
            ("ant:4:bee:4", "slot count"),
            ("[fd00::5]x", "slot count"),
        ] {
            assert!(complaint(text).contains(cause), "{}", complaint(text));
        }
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
