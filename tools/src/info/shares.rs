//! `plait info --ranks`: the rails that each rank of a node would open.

use std::collections::BTreeMap;

use plait_config::Plan;
use serde::Serialize;

use crate::output::count;
use crate::table;

#[derive(Default, Serialize)]
pub struct Shares {
    /// One for each rank and rail.
    endpoints: usize,
    /// The labels of each local rank's rails, shared memory aside.
    rails_of_rank: Vec<Vec<String>>,
    ranks_on_rail: BTreeMap<String, usize>,
}

impl Shares {
    pub fn add_rank(&mut self, plan: &Plan) {
        let labels: Vec<_> = plan.rails.iter().map(|rail| rail.label.clone()).collect();
        for label in &labels {
            *self.ranks_on_rail.entry(label.clone()).or_default() += 1;
        }
        self.endpoints += labels.len();
        self.rails_of_rank.push(labels);
    }

    /// A row for each set of rails, and the sums.
    pub fn render(&self) -> String {
        let mut sharers = Vec::<(&[String], Vec<usize>)>::new();
        for (rank, rails) in self.rails_of_rank.iter().enumerate() {
            match sharers.iter_mut().find(|(known, _)| known == rails) {
                Some((_, ranks)) => ranks.push(rank),
                None => sharers.push((rails, vec![rank])),
            }
        }
        let rows = sharers.iter().map(|(rails, ranks)| match rails {
            [] => table::row(&["-", &ranges(ranks)]),
            _ => table::row(&[&rails.join(" "), &ranges(ranks)]),
        });
        super::section(&["SHARE", "LOCAL RANKS"], rows) + &self.sums()
    }

    fn sums(&self) -> String {
        let loads = self.ranks_on_rail.values();
        let on_each = match (loads.clone().min(), loads.max()) {
            (Some(least), Some(most)) if least < most => format!(", {least} to {most} on each"),
            (Some(load), _) => format!(", {load} on each"),
            (None, _) => String::new(),
        };
        let ranks = count(self.rails_of_rank.len(), "rank");
        let endpoints = count(self.endpoints, "endpoint");
        let rails = count(self.ranks_on_rail.len(), "rail");
        format!("{ranks}: {endpoints} on {rails}{on_each}\n")
    }
}

/// Rising numbers, with runs shortened: `0-2,7`.
fn ranges(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
