//! From measurements to causes. One bad port spoils a link to every other host,
//! and is named once; no link is blamed on two causes.

mod inventory;
mod speed;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};

use super::model::{Finding, Kind, ONLY_SMALL, Pair, RailTest, Report};
use crate::output;
pub use speed::slow_tests;

/// A rail of one host.
type Port<'a> = (&'a str, &'a str);

/// One rail between two hosts.
#[derive(Clone, Copy)]
struct Link<'a> {
    /// Indexes into the report's pairs, and that pair's rails.
    place: (usize, usize),
    ports: [Port<'a>; 2],
    test: &'a RailTest,
}

impl<'a> Link<'a> {
    fn hosts(&self) -> [&'a str; 2] {
        self.ports.map(|(host, _)| host)
    }

    fn rail(&self) -> &'a str {
        self.ports[0].1
    }

    fn works(&self) -> bool {
        self.test.measurement.works()
    }

    fn is_connected(&self) -> bool {
        let error = self.test.measurement.error.as_ref();
        error.is_none_or(|error| error.contains(ONLY_SMALL))
    }

    fn lacks_route(&self) -> bool {
        self.test.missing_routes.iter().any(Option::is_some)
    }
}

fn links(report: &Report) -> Vec<Link<'_>> {
    let mut links = Vec::new();
    for (index, pair) in report.pairs.iter().enumerate() {
        links.extend(pair.rails.iter().enumerate().map(|(rail, test)| Link {
            place: (index, rail),
            ports: [0, 1].map(|side| (pair.hosts[side].as_str(), test.ends[side].as_str())),
            test,
        }));
    }
    links
}

/// Adds what the measurements show to the report's faults and warnings, and gives the verdict.
pub fn conclude(report: &mut Report, slow_below: f64) {
    wiring::drop_wrong_guesses(report);
    let (mut faults, mut warnings) = inventory::unused_rails(&report.hosts);
    faults.extend(inventory::missing_provider(&report.hosts));
    faults.extend(wiring::shared_ports(report));
    warnings.extend(inventory::shared_addresses(&report.hosts));
    let mut links = links(report);

    faults.extend(swapped_rails(report, &links));
    let crossed_and_dead = |link: &Link| !link.works() && swapped_with(report, link).is_some();
    let islands = groups(
        report,
        links
            .iter()
            .filter(|link| link.is_connected() || crossed_and_dead(link)),
    );
    if islands.len() > 1 {
        faults.push(islands_finding(&islands, None));
    }
    let together = |link: &Link| {
        islands
            .iter()
            .any(|island| link.hosts().iter().all(|host| island.contains(host)))
    };
    links.retain(|link| (together(link) || link.lacks_route()) && !crossed_and_dead(link));
    faults.extend(dead_rails(report, &links));
    faults.extend(speed::slow_rails(report, slow_below));
    faults.extend(linked_faults(&report.pairs));

    report.faults.extend(faults);
    report.warnings.extend(warnings);
    report.ok = report.faults.is_empty();
}

/// The two rails that are mixed up on this link, by cable or by name, in order.
fn swapped_with<'a>(report: &Report, link: &Link<'a>) -> Option<[&'a str; 2]> {
    let [(one, own), (other, theirs)] = link.ports;
    let both_have_both =
        report.node(one).rail(theirs).is_some() && report.node(other).rail(own).is_some();
    let mut rails = match link.test.cabled_to.as_deref() {
        Some(reached) => [reached, theirs],
        None if link.test.is_arbitrary || wiring::is_a_cable(report, link) => return None,
        None if own != theirs && both_have_both && link.works() => [own, theirs],
        None => return None,
    };
    rails.sort_unstable();
    Some(rails)
}

/// The hosts at fault are those that disagree with most others.
fn swapped_rails(report: &Report, links: &[Link]) -> Vec<Finding> {
    let mut crossed = BTreeMap::<[&str; 2], Vec<Link>>::new();
    for link in links {
        if let Some(rails) = swapped_with(report, link) {
            crossed.entry(rails).or_default().push(*link);
        }
    }
    let finding = |(rails, crossed): ([&str; 2], Vec<Link>)| {
        let pairs: BTreeSet<[&str; 2]> = crossed.iter().map(Link::hosts).collect();
        let involved = hosts_of(&crossed);
        let disagreements = |host| pairs.iter().filter(|pair| pair.contains(&host)).count();
        let most = involved
            .iter()
            .map(|&host| disagreements(host))
            .max()
            .unwrap_or(0);
        let hosts: Vec<&str> = involved
            .iter()
            .copied()
            .filter(|&host| disagreements(host) == most)
            .collect();
        let place = if hosts.len() < involved.len() {
            "on"
        } else {
            "between"
        };
        let Link {
            ports: [(one, own), (other, theirs)],
            test,
            ..
        } = crossed[0];
        let evidence = match &test.cabled_to {
            Some(reached) => format!("the cable of {own} on {one} leads to {reached} on {other}"),
            None => format!("{own} on {one} reaches {theirs} on {other}"),
        };
        let [first, second] = rails;
        let message = format!(
            "swapped rails: {first} and {second} {place} {}: {evidence}",
            list(&hosts)
        );
        Finding::new(Kind::SwappedRails, &hosts, &rails, message)
    };
    crossed.into_iter().map(finding).collect()
}

/// The tested hosts, grouped by who reaches whom over these links.
fn groups<'a, 'b: 'a>(
    report: &'b Report,
    links: impl Iterator<Item = &'a Link<'b>>,
) -> Vec<Vec<&'b str>> {
    let tested = |host: &&str| {
        report
            .pairs
            .iter()
            .any(|pair| pair.hosts.iter().any(|own| own == host))
    };
    let hosts = report
        .hosts
        .iter()
        .map(|node| node.name.as_str())
        .filter(tested);
    let mut groups: Vec<Vec<&str>> = hosts.map(|host| vec![host]).collect();
    for link in links {
        let home = |host| groups.iter().position(|group| group.contains(&host));
        if let [Some(one), Some(other)] = link.hosts().map(home)
            && one != other
        {
            let merged = groups.remove(one.max(other));
            groups[one.min(other)].extend(merged);
        }
    }
    groups.iter_mut().for_each(|group| group.sort_unstable());
    groups
}

fn islands_finding(islands: &[Vec<&str>], rail: Option<&str>) -> Finding {
    let shown: Vec<String> = islands
        .iter()
        .map(|island| format!("[{}]", list(island)))
        .collect();
    let message = format!(
        "islands: {} cannot reach each other on {}",
        output::some_of(&shown),
        rail.unwrap_or("any rail")
    );
    Finding::new(Kind::Islands, &islands.concat(), rail.as_slice(), message)
}

/// Bad links that have one cause.
struct Cause<'a> {
    /// The one host at fault, if the links single it out.
    host: Option<&'a str>,
    rail: &'a str,
    links: Vec<Link<'a>>,
}

impl Cause<'_> {
    fn finding(&self, kind: Kind, title: &str, all: &[Link], detail: &str) -> Finding {
        let hosts = self
            .host
            .map_or_else(|| hosts_of(&self.links), |host| vec![host]);
        let of_rail = all.iter().filter(|link| link.rail() == self.rail).count();
        let place = match self.host {
            Some(host) => format!("on {host}"),
            None if self.links.len() > 1 && self.links.len() == of_rail => {
                "between all hosts".into()
            }
            None => {
                let pairs: Vec<String> = self
                    .links
                    .iter()
                    .map(|link| link.hosts().join(" and "))
                    .collect();
                format!("between {}", output::some_of(&pairs))
            }
        };
        Finding::new(
            kind,
            &hosts,
            &[self.rail],
            format!("{title}: {} {place}: {detail}", self.rail),
        )
    }
}

/// A port is at fault if all its links are bad, while one of their far ends has a good link.
/// Other bad links are grouped by rail.
fn causes<'a>(links: &[Link<'a>], is_bad: impl Fn(&Link) -> bool) -> Vec<Cause<'a>> {
    let (bad, good): (Vec<Link>, Vec<Link>) = links.iter().partition(|link| is_bad(link));
    let proven: BTreeSet<Port> = good.iter().flat_map(|link| link.ports).collect();
    let accused: BTreeSet<Port> = (bad.iter())
        .flat_map(
            |&Link {
                 ports: [one, other],
                 ..
             }| [(one, other), (other, one)],
        )
        .filter(|(own, far)| !proven.contains(own) && proven.contains(far))
        .map(|(own, _)| own)
        .collect();
    let mut grouped = BTreeMap::<(&str, Option<&str>), Vec<Link>>::new();
    for link in bad {
        let key = match link.ports.into_iter().find(|port| accused.contains(port)) {
            Some((host, rail)) => (rail, Some(host)),
            None => (link.rail(), None),
        };
        grouped.entry(key).or_default().push(link);
    }
    grouped
        .into_iter()
        .map(|((rail, host), links)| Cause { host, rail, links })
        .collect()
}

fn dead_rails(report: &Report, links: &[Link]) -> Vec<Finding> {
    let finding = |cause: Cause| {
        let mut islands = groups(
            report,
            links
                .iter()
                .filter(|link| link.works() && link.rail() == cause.rail),
        );
        islands.retain(|island| island.len() > 1);
        if cause.host.is_none() && islands.len() > 1 {
            return islands_finding(&islands, Some(cause.rail));
        }
        let error = cause.links[0]
            .test
            .measurement
            .error
            .as_deref()
            .unwrap_or_default();
        cause.finding(Kind::DeadRail, "dead rail", links, error)
    };
    causes(links, |link| !link.works())
        .into_iter()
        .map(finding)
        .collect()
}

/// One finding for each thing that went wrong over plait, with the pairs that saw it.
fn linked_faults(pairs: &[Pair]) -> Vec<Finding> {
    let mut troubles = BTreeMap::<String, Vec<&Pair>>::new();
    for pair in pairs {
        let Some(linked) = &pair.linked else { continue };
        let unclean = linked.stream.filter(|stream| !stream.is_clean());
        if let Some(trouble) = linked
            .error
            .clone()
            .or(unclean.map(|stream| stream.to_string()))
        {
            troubles.entry(trouble).or_default().push(pair);
        }
    }
    let finding = |(trouble, pairs): (String, Vec<&Pair>)| {
        let hosts: BTreeSet<&str> = pairs
            .iter()
            .flat_map(|pair| &pair.hosts)
            .map(String::as_str)
            .collect();
        let shown: Vec<String> = pairs.iter().map(|pair| pair.hosts.join(" and ")).collect();
        let message = format!(
            "linked endpoint: between {}: {trouble}",
            output::some_of(&shown)
        );
        Finding::new(Kind::LinkedEndpoint, &Vec::from_iter(hosts), &[], message)
    };
    troubles.into_iter().map(finding).collect()
}

fn hosts_of<'a>(links: &[Link<'a>]) -> Vec<&'a str> {
    links
        .iter()
        .flat_map(Link::hosts)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn list(names: &[&str]) -> String {
    output::some_of(&names.iter().map(ToString::to_string).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests;
