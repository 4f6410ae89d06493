//! The notation of `FI_PLAIT_RAILS`, which is that of LNX: `shm+verbs:mlx5_0+tcp:eth0,eth1`.
//! This is its syntax alone; [`crate::discovery`] finds out whether the names exist.

use std::fmt;
use std::str::FromStr;

use crate::profile::kinds;

/// A parsed list of rails.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RailList {
    pub shm: bool,
    pub groups: Vec<Group>,
}

/// The rails of one provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// In lower case, and under the one name that labels use: `tcp`, `tcp;ofi_rxm`, `verbs`.
    pub provider: String,
    /// One rail for each, repeats included. None stands for all that are usable.
    pub interfaces: Vec<String>,
}

impl FromStr for RailList {
    /// What is wrong with the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('|') {
            return Err("'|' separates LNX's links, and plait has one: join them with '+'".into());
        }
        let mut list = Self::default();
        for part in text.split('+') {
            let group = parse_group(part)?;
            if group.provider != "shm" {
                list.groups.push(group);
            } else if group.interfaces.is_empty() {
                list.shm = true;
            } else {
                return Err("shm takes no interfaces".into());
            }
        }
        Ok(list)
    }
}

fn parse_group(text: &str) -> Result<Group, String> {
    let (provider, interfaces) = match text.split_once(':') {
        Some((provider, interfaces)) => (provider, interfaces.split(',').collect()),
        None => (text, Vec::new()),
    };
    let layers = provider.split(';').map(parse_provider);
    let provider = layers.collect::<Result<Vec<_>, _>>()?.join(";");
    let interfaces = interfaces.into_iter().map(parse_interface);
    Ok(Group {
        provider: kinds::kind_named(&provider).into(),
        interfaces: interfaces.collect::<Result<_, _>>()?,
    })
}

fn parse_provider(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() {
        Err("a provider's name is missing".into())
    } else if name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    {
        Ok(name.to_ascii_lowercase())
    } else {
        Err(format!("{name:?} is not a provider's name"))
    }
}

fn parse_interface(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() {
        Err("an interface's name is missing".into())
    } else if name.contains(|c: char| c.is_whitespace() || c.is_control() || ":;".contains(c)) {
        Err(format!("{name:?} is not an interface's name"))
    } else {
        Ok(name.into())
    }
}

impl fmt::Display for RailList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self
            .groups
            .iter()
            .map(|group| match group.interfaces.as_slice() {
                [] => group.provider.clone(),
                names => format!("{}:{}", group.provider, names.join(",")),
            });
        let parts: Vec<_> = self
            .shm
            .then(|| "shm".into())
            .into_iter()
            .chain(groups)
            .collect();
        f.pad(&parts.join("+"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tidied(text: &str) -> Result<String, String> {
        text.parse::<RailList>().map(|list| list.to_string())
    }

    #[test]
    fn lnx_notation_reads_as_written() {
        for text in [
            "shm",
            "tcp",
            "shm+cxi",
            "shm+tcp;ofi_rxm:r0,r1",
            "shm+verbs:mlx5_0+tcp:eth0.100",
            "tcp:lo,lo+tcp:lo",
        ] {
            assert_eq!(tidied(text).as_deref(), Ok(text));
        }
    }

    #[test]
    fn case_spaces_and_other_names_for_a_provider_do_not_matter() {
        let text = " NET : r0 , enP1s0 + Verbs ; OFI_RXM+SHM ";
        assert_eq!(tidied(text).as_deref(), Ok("shm+tcp:r0,enP1s0+verbs"));
    }

    #[test]
    fn a_malformed_list_is_refused_with_its_fault() {
        for (text, fault) in [
            ("shm+", "provider's name is missing"),
            (":r0", "provider's name is missing"),
            ("tcp;", "provider's name is missing"),
            ("tcp:", "interface's name is missing"),
            ("tcp:r0,,r1", "interface's name is missing"),
            ("tcp:r0 r1", "\"r0 r1\" is not an interface's"),
            ("tcp:r0,verbs:a", "\"verbs:a\" is not an interface's"),
            ("shm,tcp", "\"shm,tcp\" is not a provider's"),
            ("shm:r0", "shm takes no interfaces"),
            ("shm+cxi:cxi0|shm+cxi:cxi1", "join them with '+'"),
        ] {
            let error = tidied(text).unwrap_err();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
