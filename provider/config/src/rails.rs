//! The notation of `FI_PLAIT_RAILS`, which extends that of LNX: `shm+verbs:mlx5_0+tcp:eth0,eth1`.
//! This is its syntax alone; [`crate::discovery`] finds out whether the names exist.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use glob::Pattern;
use ipnet::IpNet;

use crate::profile::kinds;

const SHM: &str = "shm";
const AUTO: &str = "auto";
const STANDBY: &str = "standby";

/// A parsed value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailList {
    /// Each rank takes one. There is at least one.
    pub links: Vec<Link>,
}

/// The rails of one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub shm: bool,
    pub groups: Vec<Group>,
}

/// What stands between two `+`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// In lower case, and under the one name that labels use: `tcp`, `tcp;ofi_rxm`, `verbs`.
    /// Without one, the interfaces decide; without those too, plait does.
    pub provider: Option<String>,
    pub interfaces: Selection,
    pub is_standby: bool,
}

/// A list such as `eth*,^eth0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// A name gives one rail each time that it is there. None stands for all that are usable.
    pub included: Vec<Selector>,
    /// All from the first `^` on.
    pub excluded: Vec<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Name(String),
    Glob(Pattern),
    Subnet(IpNet),
}

impl RailList {
    /// One link with the rails of all: what a node's ranks use together.
    pub fn joined(&self) -> Self {
        let mut joined = Link::default();
        for link in &self.links {
            joined.shm |= link.shm;
            let new = link.groups.iter().filter(|it| !joined.groups.contains(it));
            joined.groups.extend(Vec::from_iter(new.cloned()));
        }
        Self {
            links: vec![joined],
        }
    }
}

impl Link {
    /// What `auto` means.
    pub(crate) fn automatic() -> Self {
        Self {
            shm: true,
            groups: vec![Group::default()],
        }
    }
}

impl Group {
    pub(crate) fn is_automatic(&self) -> bool {
        self.provider.is_none() && self.interfaces.included.is_empty()
    }
}

impl FromStr for RailList {
    /// What is wrong with the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let links = text.split('|').map(parse_link);
        Ok(Self {
            links: links.collect::<Result<_, _>>()?,
        })
    }
}

fn parse_link(text: &str) -> Result<Link, String> {
    let mut link = Link::default();
    for part in text.split('+') {
        let group = parse_group(part)?;
        if group.provider.as_deref() != Some(SHM) {
            link.groups.push(group);
        } else if group.is_standby {
            return Err("shm cannot stand by".into());
        } else if group.interfaces == Selection::default() {
            link.shm = true;
        } else {
            return Err("shm takes no interfaces".into());
        }
    }
    if !link.groups.is_empty() && link.groups.iter().all(|group| group.is_standby) {
        link.groups.insert(0, Group::default());
    }
    // Who names no provider does not mean to rule shared memory out.
    let mut primaries = link.groups.iter().filter(|group| !group.is_standby);
    link.shm |= primaries.all(|group| group.provider.is_none());
    Ok(link)
}

fn parse_group(text: &str) -> Result<Group, String> {
    let (first, rest) = text.split_once(':').unwrap_or((text, ""));
    if !first.trim().eq_ignore_ascii_case(STANDBY) {
        return parse_rails(text);
    }
    let group = Some(rest).filter(|rest| !rest.trim().is_empty());
    match group.map(parse_rails).transpose()? {
        Some(group) if !group.is_automatic() => Ok(Group {
            is_standby: true,
            ..group
        }),
        _ => Err("standby needs its rails, as in standby:tcp:eth0".into()),
    }
}

fn parse_rails(text: &str) -> Result<Group, String> {
    let (first, rest) = match text.split_once(':') {
        Some((first, rest)) => (first, Some(rest)),
        None => (text, None),
    };
    if lacks_provider(text) {
        let interfaces: Selection = text.parse()?;
        if let Some(kind) = interfaces.included.iter().find(|it| it.is_a_kind()) {
            return Err(format!(
                "{kind} is a kind of rail, and those are joined with '+'"
            ));
        }
        return Ok(Group {
            interfaces,
            ..Group::default()
        });
    }
    let layers = first.split(';').map(parse_provider);
    let provider = layers.collect::<Result<Vec<_>, _>>()?.join(";");
    let group = Group {
        provider: (provider != AUTO).then(|| kinds::kind_named(&provider).into()),
        interfaces: rest.map(str::parse).transpose()?.unwrap_or_default(),
        is_standby: false,
    };
    match lacks_provider(&group.to_string()) {
        true => Err(format!(
            "{:?} is ambiguous; did you mean {group}?",
            text.trim()
        )),
        false => Ok(group),
    }
}

/// A single word may still turn out to be an interface's name.
fn lacks_provider(text: &str) -> bool {
    let item = text.split(',').next().unwrap_or_default().trim();
    let (first, rest) = item.split_once(':').unwrap_or((item, ""));
    let is_port = rest.parse::<u16>().is_ok() && !is_a_kind(first.trim());
    let is_list = !item.contains(':') && text.contains(',');
    is_port || is_list || first.contains(['^', '=', '*', '?', '[', '.']) || subnet(item).is_some()
}

fn is_a_kind(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = kinds::kind_named(&name);
    kinds::kinds()
        .chain([SHM, AUTO, STANDBY])
        .any(|kind| kind == name)
}

fn parse_provider(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() {
        Err("a provider's name is missing".into())
    } else if name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && !name.eq_ignore_ascii_case(STANDBY)
    {
        Ok(name.to_ascii_lowercase())
    } else {
        Err(format!("{name:?} is not a provider's name"))
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut selection, text) = (Self::default(), text.trim());
        for item in text.strip_suffix(',').unwrap_or(text).split(',') {
            match item.trim().strip_prefix('^') {
                Some(item) => selection.excluded.push(item.parse()?),
                None if selection.excluded.is_empty() => selection.included.push(item.parse()?),
                None => selection.excluded.push(item.parse()?),
            }
        }
        Ok(selection)
    }
}

fn subnet(text: &str) -> Option<IpNet> {
    let address = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(address)
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // NCCL marks a whole name with `=`.
        let name = text.trim().trim_start_matches('=');
        let is_foreign = |c: char| c.is_whitespace() || c.is_control() || ";^\"'".contains(c);
        let qualified = name.split_once(':');
        if let Some(subnet) = subnet(name) {
            Ok(Self::Subnet(subnet))
        } else if name.is_empty() {
            Err("an interface's name is missing".into())
        } else if name.contains('/') {
            Err(format!("{name:?} is not a subnet, such as 10.1.0.0/24"))
        } else if qualified.is_some_and(|(first, _)| is_a_kind(first)) {
            Err(format!(
                "{name:?} is not an interface's name; kinds are joined with '+'"
            ))
        } else if name.contains(is_foreign) || name.starts_with(':') || name.ends_with(':') {
            Err(format!("{name:?} is not an interface's name"))
        } else if name.contains(['*', '?', '[']) {
            let bad = |error: glob::PatternError| format!("{name:?} is a bad glob: {}", error.msg);
            Pattern::new(name).map(Self::Glob).map_err(bad)
        } else {
            Ok(Self::Name(name.into()))
        }
    }
}

impl Selector {
    fn is_a_kind(&self) -> bool {
        matches!(self, Self::Name(name) if is_a_kind(name))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Glob(glob) => glob.fmt(f),
            Self::Subnet(subnet) => subnet.fmt(f),
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Selection { included, excluded } = &self.interfaces;
        let included = included.iter().map(Selector::to_string);
        let excluded = excluded.iter().map(|selector| format!("^{selector}"));
        let interfaces = Vec::from_iter(included.chain(excluded)).join(",");
        let parts = [
            if self.is_standby { STANDBY } else { "" },
            self.provider.as_deref().unwrap_or(AUTO),
            &interfaces,
        ];
        f.pad(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(":"))
    }
}

impl fmt::Display for RailList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = |link: &Link| {
            let shm = link.shm.then(|| SHM.into()).into_iter();
            Vec::from_iter(shm.chain(link.groups.iter().map(Group::to_string))).join("+")
        };
        f.pad(&Vec::from_iter(self.links.iter().map(link)).join("|"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tidied(text: &str) -> Result<String, String> {
        let list = text.parse::<RailList>()?;
        assert_eq!(list.to_string().parse().as_ref(), Ok(&list));
        Ok(list.to_string())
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
            "shm+cxi:cxi0|shm+cxi:cxi1",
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
    fn lists_in_the_manner_of_other_libraries_mean_what_they_do_there() {
        for (text, meaning) in [
            ("shm+tcp:r0,r1, ", "shm+tcp:r0,r1"),
            ("r0,r1", "shm+auto:r0,r1"),
            ("eth0.100", "shm+auto:eth0.100"),
            ("mlx5_0:1,mlx5_1:1", "shm+auto:mlx5_0:1,mlx5_1:1"),
            ("=mlx5_0,mlx5_1", "shm+auto:mlx5_0,mlx5_1"),
            ("verbs:mlx5_0:1", "verbs:mlx5_0:1"),
            ("^lo,docker0", "shm+auto:^lo,^docker0"),
            ("tcp:eth*,^eth0", "tcp:eth*,^eth0"),
            ("fd00::/64,10.1.0.7", "shm+auto:fd00::/64,10.1.0.7/32"),
            ("verbs + Standby : tcp", "verbs+standby:tcp"),
            ("standby:tcp:eno1", "shm+auto+standby:tcp:eno1"),
        ] {
            assert_eq!(tidied(text).as_deref(), Ok(meaning));
        }
    }

    #[test]
    fn a_malformed_list_is_refused_with_its_fault() {
        for (text, fault) in [
            ("shm+", "provider's name is missing"),
            ("shm+tcp|", "provider's name is missing"),
            (":r0", "provider's name is missing"),
            ("tcp;", "provider's name is missing"),
            ("tcp:", "interface's name is missing"),
            ("tcp:^", "interface's name is missing"),
            ("tcp:r0,,r1", "interface's name is missing"),
            ("tcp:r0 r1", "\"r0 r1\" is not an interface's"),
            ("tcp:r0,verbs:a", "\"verbs:a\" is not an interface's"),
            ("shm,tcp", "joined with '+'"),
            ("mlx5_0: 1", "did you mean mlx5_0:1?"),
            ("shm:r0", "shm takes no interfaces"),
            ("tcp:10.1.0/24", "is not a subnet"),
            ("tcp:r[0", "is a bad glob"),
            ("tcp+standby", "standby needs its rails"),
            ("tcp+standby:shm", "shm cannot stand by"),
        ] {
            let error = tidied(text).unwrap_err();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
