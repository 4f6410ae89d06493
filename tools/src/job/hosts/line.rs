//! One line of a host list: which of its words are hosts, and which are counts, attributes, or a
//! scheduler's notes.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};

use super::{Host, parse_word, user_name};
use crate::output;

/// Attributes whose value is a number that does not matter to ssh.
const COUNTS: [&str; 10] = [
    "slots",
    "slot",
    "max_slots",
    "slots_max",
    "count",
    "cpu",
    "cpus",
    "np",
    "gpus",
    "mics",
];
/// Hydra's other attributes.
const HARMLESS: [&str; 2] = ["ifhn", "binding"];
/// It marks a line of Torque's nodes file: one host, and any words as its properties.
const TORQUE: &str = "np";

#[derive(Default)]
pub struct Line {
    pub hosts: Vec<Host>,
    /// The words that were read as hosts.
    names: Vec<String>,
    ignored: Option<String>,
}

struct Word<'a> {
    text: &'a str,
    follows_comma: bool,
}

impl Word<'_> {
    fn key(&self) -> Option<String> {
        let (key, _) = self.text.split_once('=')?;
        Some(key.to_lowercase().replace('-', "_"))
    }

    fn is_count(&self) -> bool {
        self.text.parse::<u32>().is_ok()
    }

    fn is_name(&self) -> bool {
        !self.is_count() && self.key().is_none()
    }
}

impl Line {
    pub fn read(text: &str) -> Result<Self> {
        let text = text.split('#').next().unwrap_or_default();
        let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let words = words(&text);
        let mut line = Self::default();
        let mut rest = without_queue(&words);
        while !rest.is_empty() {
            let (entry, after) = rest.split_at(entry_length(rest));
            line.take(entry)?;
            rest = after;
        }
        Ok(line)
    }

    /// How the line could be meant otherwise. Among others, it may be a row of a table.
    pub fn doubt(&self, is_among_others: bool) -> Option<String> {
        if let Some(word) = &self.ignored {
            return Some(format!("'{word}' is ignored"));
        }
        let is_address = |name: &String| name.parse::<IpAddr>().is_ok();
        let is_like_etc_hosts = matches!(&self.hosts[..], [first, second, ..]
            if is_address(&first.name) && !is_address(&second.name));
        (self.names.len() > 1 && (is_among_others || is_like_etc_hosts)).then(|| {
            format!(
                "{} are each read as a host; put '#' ahead of a remark, or each host on a line",
                output::some_of(&self.names)
            )
        })
    }

    /// Takes hosts, and what is said of them.
    fn take(&mut self, entry: &[Word]) -> Result<()> {
        let is_torques = entry.iter().any(|it| it.key().as_deref() == Some(TORQUE));
        let has_attributes = entry.iter().any(|word| word.key().is_some());
        let first = self.hosts.len();
        let mut is_among_names = true;
        for (index, word) in entry.iter().enumerate() {
            let text = word.text;
            if let Some(key) = word.key() {
                ensure!(index > 0, "'{text}' does not follow a host name");
                self.apply(first, &key, text)?;
                is_among_names = false;
            } else if index > 0 && word.is_count() {
                let is_padded = text.len() > 1 && text.starts_with('0');
                ensure!(
                    !is_padded,
                    "'{text}' is no slot count; is it part of a name?"
                );
                is_among_names = false;
            } else if index == 0 || is_among_names && (word.follows_comma || !is_torques) {
                ensure!(
                    index == 0 || !COUNTS.contains(&text.to_lowercase().as_str()),
                    "'{text}' is no host; write {text}=NUMBER, or put '#' ahead of a heading"
                );
                self.hosts.extend(parse_word(text)?);
                self.names.push(text.into());
            } else if !has_attributes {
                self.ignored.get_or_insert(text.into());
            } else if !is_torques {
                bail!("cannot tell whether '{text}' is a host; put ',' ahead of it if so, or '#'");
            }
        }
        Ok(())
    }

    /// To the hosts from `first` on. Only the user and the port matter to ssh.
    fn apply(&mut self, first: usize, key: &str, attribute: &str) -> Result<()> {
        let value = attribute.split_once('=').map_or("", |(_, value)| value);
        let hosts = self.hosts[first..].iter_mut();
        match key {
            "user" | "username" | "user_name" => {
                let user = user_name(value)?;
                hosts.for_each(|host| host.user = Some(user.clone()));
            }
            "port" => {
                let port = value.parse().ok();
                let port = port.with_context(|| format!("'{value}' is not a port"))?;
                hosts.for_each(|host| host.port = Some(port));
            }
            _ if COUNTS.contains(&key) => ensure!(
                value.parse::<u32>().is_ok() || value == "*",
                "in '{attribute}', '{value}' is not a number"
            ),
            _ if HARMLESS.contains(&key) => {}
            _ if key.parse::<u32>().is_ok() => bail!("'{attribute}' belongs in a rank file"),
            _ => drop(self.ignored.get_or_insert(attribute.into())),
        }
        Ok(())
    }
}

/// Splits at spaces, commas and semicolons that are outside brackets.
fn words(line: &str) -> Vec<Word<'_>> {
    let is_comma = |letter| matches!(letter, ',' | ';');
    let mut words = Vec::new();
    for (index, part) in split_outside_brackets(line, is_comma).enumerate() {
        let texts = split_outside_brackets(part, char::is_whitespace)
            .map(|text| text.trim_matches(['"', '\'']))
            .filter(|text| !text.is_empty());
        words.extend(texts.enumerate().map(|(position, text)| Word {
            text,
            follows_comma: index > 0 && position == 0,
        }));
    }
    words
}

fn split_outside_brackets(text: &str, is_gap: fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    text.split(move |letter: char| {
        in_brackets = (in_brackets || letter == '[') && letter != ']';
        !in_brackets && is_gap(letter)
    })
}

/// Grid Engine writes `HOST SLOTS QUEUE@HOST BINDING`.
fn without_queue<'a>(words: &'a [Word<'a>]) -> &'a [Word<'a>] {
    let short = |name: &'a str| name.split('.').next();
    match words {
        [host, slots, queue, ..]
            if slots.is_count()
                && queue.text.rsplit_once('@').and_then(|(_, on)| short(on))
                    == short(host.text) =>
        {
            &words[..2]
        }
        _ => words,
    }
}

/// How many words belong to the first hosts. The next host is a name that repeats what was said of
/// these, as in LSF's `a 8 b 8`, or that a comma parts from an attribute.
fn entry_length(words: &[Word]) -> usize {
    let begins_entry = |&index: &usize| {
        let (before, word) = (&words[..index], &words[index]);
        let repeats = |next: &Word| match next.key() {
            Some(key) => before.iter().any(|it| it.key().as_ref() == Some(&key)),
            None => next.is_count() && before[index - 1].is_count(),
        };
        let is_parted = word.follows_comma && before[index - 1].key().is_some();
        word.is_name() && (is_parted || words.get(index + 1).is_some_and(repeats))
    };
    (1..words.len()).find(begins_entry).unwrap_or(words.len())
}
