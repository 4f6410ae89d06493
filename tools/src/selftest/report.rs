//! All that a self-test has learnt so far. This is the JSON that `--json` prints.

use std::env;

use serde::Serialize;

use super::node::{Inventory, System};
use super::protocol::{Check, Figure, Findings, Subject};

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub finished: bool,
    pub version: &'static str,
    pub arguments: Vec<String>,
    pub launcher: String,
    pub ranks: usize,
    pub seconds: f64,
    /// One line for each.
    pub failures: Vec<String>,
    /// Worth knowing, but no reason to fail.
    pub warnings: Vec<String>,
    pub nodes: Vec<Node>,
    pub pairs: Vec<Pair>,
}

#[derive(Default, Serialize)]
pub struct Node {
    /// The first stands for the node.
    pub ranks: Vec<usize>,
    #[serde(flatten)]
    pub system: System,
    #[serde(flatten)]
    pub inventory: Inventory,
    /// What `plait info` printed.
    pub info: String,
    /// What the providers printed while its rails were looked for.
    pub output: String,
}

/// Two ranks, and all that they test together.
#[derive(Serialize)]
pub struct Pair {
    pub ranks: [usize; 2],
    pub hosts: [String; 2],
    pub is_within_node: bool,
    pub rows: Vec<Row>,
}

/// plait, or one bare rail.
#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub subjects: [Subject; 2],
    pub checks: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub check: Check,
    pub status: Status,
    pub seconds: f64,
    pub sides: [Account; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    NotRun,
    Running,
    Passed,
    Failed,
    NotOffered,
}

/// How a check went for one rank.
#[derive(Debug, Default, Serialize)]
pub struct Account {
    pub findings: Option<Findings>,
    pub failure: Option<Failure>,
    /// What plait or a provider printed.
    pub output: String,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// Of two sides' failures, the one of the earlier kind is likelier the cause.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    Lost,
    Crash,
    Hang,
    Error,
}

impl Report {
    pub fn new(ranks: usize) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            arguments: (env::args_os().skip(1))
                .map(|word| word.to_string_lossy().into())
                .collect(),
            launcher: if ranks > 1 { "unknown" } else { "none" }.into(),
            ranks,
            ..Self::default()
        }
    }

    pub fn fail(&mut self, failure: String) {
        self.failures.push(failure);
    }

    /// Every worker of a node says the same, so a repeat is dropped.
    pub fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&Pair, &Row, &Outcome)> {
        let rows =
            (self.pairs.iter()).flat_map(|pair| pair.rows.iter().map(move |row| (pair, row)));
        rows.flat_map(|(pair, row)| row.checks.iter().map(move |outcome| (pair, row, outcome)))
    }
}

impl Pair {
    pub fn name(&self) -> String {
        let ([one, other], [here, there]) = (self.ranks, &self.hosts);
        match self.is_within_node {
            true => format!("within {here} (ranks {one} and {other})"),
            false => format!("{here} and {there} (ranks {one} and {other})"),
        }
    }

    pub fn side_name(&self, side: usize) -> String {
        format!("rank {} ({})", self.ranks[side], self.hosts[side])
    }

    pub fn bare_rails(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.is_bare())
    }

    /// Whether it has a row for that rail of that rank's.
    pub fn tests(&self, rank: usize, label: &str) -> bool {
        let rail = Subject::BareRail(label.into());
        let has_it = |side: usize| self.rows.iter().any(|row| row.subjects[side] == rail);
        (0..2).any(|side| self.ranks[side] == rank && has_it(side))
    }

    /// What the bare rails carry together, if each carries as much as it did alone. A NIC that
    /// pairs with several of the other node's counts once.
    pub fn rails_sum_mbit(&self) -> Option<f64> {
        let sum_at = |side: usize| {
            let mut best: Vec<(&Subject, f64)> = Vec::new();
            for row in self.bare_rails() {
                let (nic, mbit) = (&row.subjects[side], row.mbit().unwrap_or(0.0));
                match best.iter_mut().find(|(known, _)| *known == nic) {
                    Some((_, most)) => *most = most.max(mbit),
                    None => best.push((nic, mbit)),
                }
            }
            best.iter().map(|(_, mbit)| mbit).sum::<f64>()
        };
        Some(sum_at(0).min(sum_at(1))).filter(|&sum| sum > 0.0)
    }
}

impl Row {
    pub fn new(name: String, subjects: [Subject; 2]) -> Self {
        let not_run = |check| Outcome {
            check,
            status: Status::NotRun,
            seconds: 0.0,
            sides: Default::default(),
        };
        let checks = Check::ALL.map(not_run).into();
        Self {
            name,
            subjects,
            checks,
        }
    }

    pub fn is_bare(&self) -> bool {
        matches!(self.subjects[0], Subject::BareRail(_))
    }

    pub fn has_failed(&self) -> bool {
        self.checks.iter().any(|it| it.status == Status::Failed)
    }

    /// Of what that side sent.
    pub fn figures(&self, side: usize) -> &[Figure] {
        let figures = self
            .checks
            .iter()
            .find_map(|outcome| match &outcome.sides[side].findings {
                Some(Findings::Figures(figures)) => Some(figures.as_slice()),
                _ => None,
            });
        figures.unwrap_or_default()
    }

    /// The slower direction's bandwidth, with the largest messages that were timed.
    pub fn mbit(&self) -> Option<f64> {
        let [there, back] = [0, 1].map(|side| self.figures(side).last());
        Some(there?.bandwidth_mbit.min(back?.bandwidth_mbit))
    }
}

impl Status {
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Passed | Self::NotOffered)
    }
}

impl Outcome {
    /// Each side's failure, the likelier cause first.
    pub fn failures(&self) -> Vec<(usize, &Failure)> {
        let sides = self.sides.iter().enumerate();
        let mut failures: Vec<_> = sides
            .filter_map(|(side, account)| Some((side, account.failure.as_ref()?)))
            .collect();
        failures.sort_by_key(|(_, failure)| failure.kind);
        failures
    }
}
