//! Which links are slow. A link is judged only beside its fellows, never by a fixed figure.

use std::collections::BTreeMap;

use super::{Cause, Link, causes, links};
use crate::check::model::{Finding, Kind, Measurement, Report};

/// What each measured link should do, going by its fellows: the same rail between other hosts,
/// and rails of its provider that claim the same speed. A rail that claims to be slower may be.
fn expectations(report: &Report) -> BTreeMap<(usize, usize), f64> {
    let links = links(report);
    let classes = |link: &Link| {
        let rails = link
            .ports
            .map(|(host, rail)| report.node(host).rail(rail).cloned().unwrap_or_default());
        let claimed = rails[0].speed_mbit.max(rails[1].speed_mbit);
        let is_standby = rails[0].is_standby || rails[1].is_standby;
        [
            (rails[0].name.clone(), None, is_standby),
            (rails[0].provider().to_owned(), claimed, is_standby),
        ]
    };
    let mut speeds = BTreeMap::<_, Vec<f64>>::new();
    for link in &links {
        for class in classes(link) {
            speeds
                .entry(class)
                .or_default()
                .extend(link.test.measurement.mbit());
        }
    }
    speeds
        .values_mut()
        .for_each(|speeds| speeds.sort_by(f64::total_cmp));
    // The upper quartile: on a small cluster one bad port spoils most of a rail's links.
    let typical = |class| speeds[&class].get(speeds[&class].len() * 3 / 4).copied();
    let expected = |link: &Link| {
        Some((
            link.place,
            classes(link)
                .into_iter()
                .filter_map(typical)
                .reduce(f64::max)?,
        ))
    };
    links.iter().filter_map(expected).collect()
}

/// The places of the links that fall short.
pub fn slow_tests(report: &Report, slow_below: f64) -> Vec<(usize, usize)> {
    let is_slow = |&((pair, rail), expected): &((usize, usize), f64)| {
        let measurement: &Measurement = &report.pairs[pair].rails[rail].measurement;
        measurement
            .mbit()
            .is_some_and(|mbit| mbit < expected * slow_below)
    };
    expectations(report)
        .into_iter()
        .filter(is_slow)
        .map(|(place, _)| place)
        .collect()
}

pub fn slow_rails(report: &Report, slow_below: f64) -> Vec<Finding> {
    let links: Vec<Link> = links(report).into_iter().filter(Link::works).collect();
    let (slow, expected) = (slow_tests(report, slow_below), expectations(report));
    let finding = |cause: Cause| {
        let link = cause.links[0];
        let mbit = link.test.measurement.mbit().unwrap_or_default();
        let detail = format!(
            "{mbit:.0} Mbit/s, where its fellows do {:.0}",
            expected[&link.place]
        );
        cause.finding(Kind::SlowRail, "slow rail", &links, &detail)
    };
    causes(&links, |link| slow.binary_search(&link.place).is_ok())
        .into_iter()
        .map(finding)
        .collect()
}
