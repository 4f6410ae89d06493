//! A report in words: the short verdict for the terminal, and the whole document for the file.

use std::path::Path;

use super::protocol::{Check, Findings, Subject};
use super::report::{Node, Outcome, Pair, Report, Row, Status};
use crate::{output, table};

/// How many pairs, and how many lines of failures or warnings, a verdict shows.
const MOST_PAIRS: usize = 3;
const MOST_LINES: usize = 10;

pub fn verdict(report: &Report) -> String {
    let mut pairs: Vec<&Pair> = report.pairs.iter().collect();
    pairs.sort_by_key(|pair| !pair.rows.iter().any(Row::has_failed));
    let mut text = String::new();
    for pair in pairs.iter().take(MOST_PAIRS) {
        text += &format!("\n{}", overview(pair));
    }
    if pairs.len() > MOST_PAIRS {
        text += &format!("\nThe report has all {} pairs.\n", pairs.len());
    }
    text + "\n" + &findings(report, MOST_LINES) + &conclusion(report)
}

pub fn request(report: &Report, path: &Path) -> String {
    let why = match report.ok {
        true => "If these are real NICs, please send it to plait's developers.",
        false => "Please attach it to a bug report.",
    };
    format!("The report is in {}. {why}\n", path.display())
}

pub fn document(report: &Report) -> String {
    let command = shlex::try_join(report.arguments.iter().map(String::as_str));
    let mut text = format!("plait {} self-test\n\n", report.version);
    text += &(conclusion(report) + &findings(report, usize::MAX) + "\n");
    text += &table::render(&[
        table::row(&["command", &format!("plait {}", command.unwrap_or_default())]),
        table::row(&["launcher", &report.launcher]),
        table::row(&["ranks", &report.ranks.to_string()]),
    ]);
    for pair in &report.pairs {
        text += &format!("\n{}", overview(pair));
    }
    for node in &report.nodes {
        text += &(heading(&format!("Node {}", node.system.host)) + &describe_node(node));
    }
    for pair in &report.pairs {
        text += &(heading(&format!("Figures: {}", pair.name())) + &figures(pair));
        text += &heading(&format!("Checks: {}", pair.name()));
        for row in &pair.rows {
            text.extend(row.checks.iter().map(|outcome| details(pair, row, outcome)));
        }
    }
    for pair in &report.pairs {
        let mut printed = String::new();
        for row in &pair.rows {
            printed.extend(
                row.checks
                    .iter()
                    .map(|outcome| output_of(pair, row, outcome)),
            );
        }
        if !printed.is_empty() {
            text += &heading(&format!(
                "Printed by plait and the providers: {}",
                pair.name()
            ));
            text += &printed;
        }
    }
    text
}

/// A line for stderr, once a row's last check is over.
pub fn progress(pair: &Pair, row: &Row) -> String {
    let failed = row.checks.iter().filter(|it| it.status == Status::Failed);
    let failed: Vec<&str> = failed.map(|outcome| outcome.check.name()).collect();
    let result = match failed.is_empty() {
        true => "ok".into(),
        false => format!("FAILED {}", failed.join(", ")),
    };
    format!("{}: {}: {result}", pair.name(), row.name)
}

/// Which check, on which rail and rank, and the likelier cause.
pub fn failure(pair: &Pair, row: &Row, outcome: &Outcome) -> Option<String> {
    let (side, failure) = *outcome.failures().first()?;
    let (check, rank) = (outcome.check.name(), pair.side_name(side));
    Some(format!(
        "{check}, {}, {rank}: {}",
        row.name, failure.message
    ))
}

fn conclusion(report: &Report) -> String {
    let count = |status| report.outcomes().filter(|it| it.2.status == status).count();
    let mut counts = vec![format!(
        "{} passed",
        output::count(count(Status::Passed), "check")
    )];
    for status in [Status::Failed, Status::NotOffered, Status::NotRun] {
        if count(status) > 0 {
            counts.push(format!("{} {}", count(status), word(status).to_lowercase()));
        }
    }
    let verdict = match (report.finished, report.ok) {
        (false, _) => "UNFINISHED",
        (true, true) => "PASSED",
        (true, false) => "FAILED",
    };
    let mut text = format!(
        "{verdict}: {}; {}, {:.0} s\n",
        counts.join(", "),
        output::count(report.nodes.len(), "node"),
        report.seconds
    );
    for (pair, row, outcome) in report
        .outcomes()
        .filter(|it| it.2.status == Status::Running)
    {
        let check = outcome.check.name();
        text += &format!("Last started: {check}, {}, {}\n", row.name, pair.name());
    }
    text
}

fn findings(report: &Report, most: usize) -> String {
    let mut text = String::new();
    for (kind, lines) in [("warning", &report.warnings), ("FAILURE", &report.failures)] {
        text.extend(
            lines
                .iter()
                .take(most)
                .map(|line| format!("{kind}: {line}\n")),
        );
        if lines.len() > most {
            text += &format!("{kind}: and {} more, in the report\n", lines.len() - most);
        }
    }
    text
}

fn word(status: Status) -> &'static str {
    match status {
        Status::NotRun => "not run",
        Status::Running => "running",
        Status::Passed => "ok",
        Status::Failed => "FAILED",
        Status::NotOffered => "not offered",
    }
}

/// A row for plait and for each bare rail, and what follows from comparing them.
fn overview(pair: &Pair) -> String {
    let mut headings = vec![""];
    headings.extend(Check::ALL.map(Check::name));
    headings.extend(["latency us", "Mbit/s"]);
    let mut rows = vec![table::row(&headings)];
    for row in &pair.rows {
        let mut cells = vec![row.name.clone()];
        cells.extend(row.checks.iter().map(|it| word(it.status).to_owned()));
        cells.push(number(
            row.figures(0).first().and_then(|it| it.latency_us),
            2,
        ));
        cells.push(number(row.mbit(), 0));
        rows.push(cells);
    }
    let remarks = [share_of_sum(pair), blame(pair).map(String::from)];
    let remarks = remarks.into_iter().flatten().map(|line| line + "\n");
    format!("{}\n{}", pair.name(), table::render(&rows)) + &remarks.collect::<String>()
}

fn share_of_sum(pair: &Pair) -> Option<String> {
    let over_rails = |row: &&Row| match row.subjects[0] {
        Subject::Plait => !pair.is_within_node,
        Subject::PlaitOver(_) => true,
        Subject::BareRail(_) => false,
    };
    let (row, sum) = (pair.rows.iter().find(over_rails)?, pair.rails_sum_mbit()?);
    let percent = 100.0 * row.mbit()? / sum;
    Some(format!(
        "{} gets {percent:.0}% of the bare rails' sum, {sum:.0} Mbit/s.",
        row.name
    ))
}

fn blame(pair: &Pair) -> Option<&'static str> {
    if pair.bare_rails().any(Row::has_failed) {
        return Some("A rail fails without plait: suspect its NIC, its network or its provider.");
    }
    let has_passed = |row: &Row| {
        let statuses = || row.checks.iter().map(|outcome| outcome.status);
        statuses().any(|it| it == Status::Passed) && statuses().all(Status::is_harmless)
    };
    let rails_work = pair.bare_rails().next().is_some() && pair.bare_rails().all(has_passed);
    (rails_work && pair.rows.iter().any(Row::has_failed))
        .then_some("The rails work without plait: suspect plait or its settings.")
}

fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

fn heading(title: &str) -> String {
    format!("\n{title}\n{}\n\n", "=".repeat(title.chars().count()))
}

fn indent(text: &str) -> String {
    let lines = text.lines().map(|line| format!("    {line}"));
    lines
        .map(|line| line.trim_end().to_owned() + "\n")
        .collect()
}

fn describe_node(node: &Node) -> String {
    let Node {
        system, inventory, ..
    } = node;
    let ranks: Vec<String> = node.ranks.iter().map(usize::to_string).collect();
    let providers = inventory.providers.iter();
    let providers: Vec<String> = providers
        .map(|(name, version)| format!("{name} {version}"))
        .collect();
    let mut text = table::render(&[
        table::row(&["ranks", &output::some_of(&ranks)]),
        table::row(&["plait", &system.plait]),
        table::row(&["libfabric", &inventory.libfabric]),
        table::row(&["providers", &providers.join(", ")]),
        table::row(&["kernel", &system.kernel]),
        table::row(&["distribution", &system.distribution]),
        table::row(&["first rank's CPUs", &system.cpus]),
        table::row(&["ulimit -l", &system.locked_memory]),
    ]);
    let variables = system.environment.iter();
    let variables = variables.map(|(name, value)| format!("{name}={}\n", value.escape_debug()));
    for (title, body) in [
        ("Environment", &variables.collect()),
        ("plait info", &node.info),
        ("Printed while its rails were looked for", &node.output),
    ] {
        if !body.is_empty() {
            text += &format!("\n{title}:\n{}", indent(body));
        }
    }
    text
}

fn figures(pair: &Pair) -> String {
    let mut rows = vec![table::row(&[
        "",
        "sender",
        "size",
        "latency us",
        "messages/s",
        "Mbit/s",
    ])];
    for row in &pair.rows {
        for side in 0..2 {
            rows.extend(row.figures(side).iter().map(|figure| {
                vec![
                    row.name.clone(),
                    format!("rank {}", pair.ranks[side]),
                    table::bytes(figure.bytes as u64),
                    number(figure.latency_us, 2),
                    format!("{:.0}", figure.messages_per_second),
                    format!("{:.1}", figure.bandwidth_mbit),
                ]
            }));
        }
    }
    table::render(&rows)
}

fn details(pair: &Pair, row: &Row, outcome: &Outcome) -> String {
    let (check, status) = (outcome.check.name(), word(outcome.status));
    let mut text = format!("{check}, {}: {status}", row.name);
    if matches!(outcome.status, Status::Passed | Status::Failed) {
        text += &format!(" in {:.1} s", outcome.seconds);
    }
    text += &match outcome.sides.each_ref().map(|side| &side.findings) {
        [Some(Findings::Stream(one)), Some(Findings::Stream(other))] => {
            format!("; {}", *one + *other)
        }
        [Some(Findings::Sizes { count, largest }), Some(_)] => {
            format!(
                "; {count} sizes up to {}, each way",
                table::bytes(*largest as u64)
            )
        }
        [Some(Findings::Atomics(count)), Some(_)] => format!("; {count} operations, each way"),
        _ => String::new(),
    };
    text += "\n";
    for (side, failure) in outcome.failures() {
        text += &format!("    {}: {}\n", pair.side_name(side), failure.message);
    }
    text
}

fn output_of(pair: &Pair, row: &Row, outcome: &Outcome) -> String {
    let mut text = String::new();
    for (side, account) in outcome.sides.iter().enumerate() {
        if !account.output.is_empty() {
            let (check, rank) = (outcome.check.name(), pair.side_name(side));
            text += &format!(
                "{check}, {}, {rank}:\n{}",
                row.name,
                indent(&account.output)
            );
        }
    }
    text
}
