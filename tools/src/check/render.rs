//! A check's report as text: a matrix of bandwidths for each rail and for plait, then the findings.

use std::collections::BTreeSet;

use super::model::{Measurement, Pair, Report};
use crate::exercise::stream::Tally;
use crate::{output, table};

/// With more hosts, columns are headed by numbers, to keep the matrix narrow.
const MOST_NAMED_COLUMNS: usize = 8;

pub fn render(report: &Report) -> String {
    let mut text = String::new();
    if !report.pairs.is_empty() {
        text += "Mbit/s from the host on the left to the host above\n\n";
        let rails = report.hosts.iter().flat_map(|node| &node.rails);
        for rail in rails
            .map(|rail| rail.name.as_str())
            .collect::<BTreeSet<_>>()
        {
            text += &matrix(report, rail, |pair, side| {
                let test = pair.rails.iter().find(|test| test.ends[side] == rail)?;
                Some(cell(&test.measurement, side))
            });
        }
    }
    if report.pairs.iter().any(|pair| pair.linked.is_some()) {
        text += &matrix(report, "plait", |pair, side| {
            Some(cell(pair.linked.as_ref()?, side))
        });
        let streams = report
            .pairs
            .iter()
            .filter_map(|pair| pair.linked.as_ref()?.stream);
        text += &format!(
            "over plait, {}\n",
            streams.fold(Tally::default(), |sum, one| sum + one)
        );
    }
    for (label, findings) in [("warning", &report.warnings), ("FAULT", &report.faults)] {
        text.extend(
            findings
                .iter()
                .map(|finding| format!("{label}: {}\n", finding.message)),
        );
    }
    let verdict = match report.faults.len() {
        0 => "no faults".to_owned(),
        count => output::count(count, "fault"),
    };
    let (hosts, pairs) = (report.hosts.len(), report.pairs.len());
    text + &format!(
        "{}, {}: {verdict}\n",
        output::count(hosts, "host"),
        output::count(pairs, "pair")
    )
}

fn cell(measurement: &Measurement, side: usize) -> String {
    measurement
        .bandwidth_mbit
        .map_or("FAIL".to_owned(), |mbit| format!("{:.0}", mbit[side]))
}

/// `entry` words what one side of a pair sends to the other.
fn matrix(report: &Report, title: &str, entry: impl Fn(&Pair, usize) -> Option<String>) -> String {
    let count = report.hosts.len();
    let mut rows = vec![vec!["-".to_owned(); count + 1]; count + 1];
    rows[0][0] = title.to_owned();
    for (number, node) in (1..).zip(&report.hosts) {
        (rows[0][number], rows[number][0]) = match count <= MOST_NAMED_COLUMNS {
            true => (node.name.clone(), node.name.clone()),
            false => (number.to_string(), format!("{number} {}", node.name)),
        };
    }
    let place = |host: &String| report.hosts.iter().position(|node| node.name == *host);
    for pair in &report.pairs {
        for side in [0, 1] {
            let (from, to) = (place(&pair.hosts[side]), place(&pair.hosts[1 - side]));
            if let (Some(from), Some(to), Some(text)) = (from, to, entry(pair, side)) {
                rows[from + 1][to + 1] = text;
            }
        }
    }
    table::render(&rows) + "\n"
}
