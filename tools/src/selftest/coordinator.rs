//! Runs on rank 0: lets the agents in, surveys their nodes, and has each pair run its checks.
//! Pairs that share no node run at once. The report on disk is kept up to date throughout.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::Result;

use super::agent::Greeting;
use super::agents::Agents;
use super::protocol::{Event, Options, Order, Task, Work};
use super::report::{Node, Outcome, Report, Row, Status};
use super::report_file::ReportFile;
use super::trial::Trial;
use super::{launcher, plan, render};
use crate::job::Door;
use crate::output;

/// A trial, and where its outcome belongs in the report.
struct Running {
    trial: Trial,
    pair: usize,
    row: usize,
    check: usize,
}

pub struct Coordinator<'a> {
    options: Options,
    report: Report,
    file: &'a mut ReportFile,
    began: Instant,
    agents: Agents,
    running: Vec<Running>,
}

impl<'a> Coordinator<'a> {
    pub fn new(options: Options, report: Report, file: &'a mut ReportFile) -> Self {
        Self {
            options,
            report,
            file,
            began: Instant::now(),
            agents: Agents::new(),
            running: Vec::new(),
        }
    }

    pub fn run(mut self, door: Door, ranks: usize) -> Result<Report> {
        self.save();
        self.admit(door, ranks)?;
        self.save();
        self.survey();
        self.report.pairs = plan::pairs(&self.report.nodes);
        self.warn_of_untested_rails();
        self.run_trials();
        self.agents.dismiss_all();

        let is_clean = self.report.outcomes().all(|it| it.2.status.is_harmless());
        self.report.ok = is_clean && self.report.failures.is_empty();
        self.report.finished = true;
        self.report.seconds = self.began.elapsed().as_secs_f64();
        Ok(self.report)
    }

    fn save(&mut self) {
        self.report.seconds = self.began.elapsed().as_secs_f64();
        self.file.update(&self.report);
    }

    /// Sorts the ranks into nodes, and sends away all but the first two of each.
    fn admit(&mut self, door: Door, ranks: usize) -> Result<()> {
        let seats: Vec<usize> = (0..ranks).collect();
        let guests = door.admit::<Greeting>(&seats, self.options.timeout)?;
        let absent = seats.iter().filter(|rank| !guests.contains_key(rank));
        let absent: Vec<String> = absent.map(|rank| format!("rank {rank}")).collect();
        if !absent.is_empty() {
            self.report.fail(format!(
                "{} did not reach rank 0 in {:.0} s; see --hosts and --port",
                output::some_of(&absent),
                self.options.timeout.as_secs_f64()
            ));
        }
        let mut identities = Vec::new();
        for (
            rank,
            (
                Greeting {
                    identity,
                    mut system,
                },
                mut channel,
            ),
        ) in guests
        {
            let nodes = &mut self.report.nodes;
            let index = identities.iter().position(|known| *known == identity);
            let index = index.unwrap_or_else(|| {
                // Containers and cloned machines may share a name.
                if nodes.iter().any(|node| node.system.host == system.host) {
                    system.host += &format!("#{rank}");
                }
                identities.push(identity);
                nodes.push(Node {
                    system,
                    ..Node::default()
                });
                nodes.len() - 1
            });
            nodes[index].ranks.push(rank);
            match nodes[index].ranks.len() {
                ..=2 => self.agents.add(rank, channel)?,
                _ => drop(channel.send(&Order::Leave)),
            }
        }
        Ok(())
    }

    fn survey(&mut self) {
        let (report, limit) = (&mut self.report, self.options.timeout);
        output::note(format!(
            "looking at {}",
            output::count(report.nodes.len(), "node")
        ));
        let mut versions = self.agents.ask(&[0], &Task::LauncherVersion, limit);
        let version = versions.remove(&0);
        if let Some(answer) = version.filter(|answer| answer.ending.mishap.is_none()) {
            report.launcher = launcher::summarize(&answer.ending.output);
        }
        let ranks: Vec<usize> = report.nodes.iter().map(|node| node.ranks[0]).collect();
        let mut infos = self.agents.ask(&ranks, &Task::Info, limit);
        let mut surveys = self.agents.ask(&ranks, &Task::Work(Work::Survey), limit);
        for node in &mut report.nodes {
            let (rank, host) = (node.ranks[0], &node.system.host);
            node.info = infos.remove(&rank).unwrap_or_default().ending.output;
            let survey = surveys.remove(&rank).unwrap_or_default();
            node.output = survey.ending.output;
            let mut problems = Vec::from_iter(survey.ending.mishap);
            match survey.event {
                Some(Event::Surveyed(inventory)) => node.inventory = inventory,
                _ if problems.is_empty() => problems.push("the rank was lost".into()),
                _ => {}
            }
            problems.extend(node.inventory.defect.clone());
            let dead = (node.inventory.passed_over.iter()).filter(|it| it.wanted && it.broken);
            problems.extend(dead.map(|rail| format!("{}: {}", rail.name, rail.reason)));
            let failure = |problem| format!("finding the rails of rank {rank} ({host}): {problem}");
            report.failures.extend(problems.iter().map(failure));
            let warnings = node.info.lines().filter_map(output::as_warning);
            report.warnings.extend(warnings.map(String::from));
            if let Some(second) = node.ranks.get(1) {
                let mut rounds = [&mut versions, &mut infos, &mut surveys].into_iter();
                let loss = rounds.find_map(|answers| answers.remove(second)?.ending.mishap);
                let failure = |loss| format!("rank {second} ({host}), before any check: {loss}");
                report.failures.extend(loss.map(failure));
            }
        }
    }

    fn warn_of_untested_rails(&mut self) {
        let Report {
            nodes,
            pairs,
            warnings,
            ..
        } = &mut self.report;
        for node in nodes.iter() {
            for rail in &node.inventory.rails {
                if !pairs
                    .iter()
                    .any(|pair| pair.tests(node.ranks[0], &rail.name))
                {
                    let (label, host) = (&rail.name, &node.system.host);
                    warnings.push(format!(
                        "{label} on {host} has no partner, and was not tested"
                    ));
                }
            }
        }
    }

    fn run_trials(&mut self) {
        self.start_trials();
        loop {
            for Running { trial, pair, .. } in &mut self.running {
                for (side, order) in trial.take_orders() {
                    self.agents
                        .send(self.report.pairs[*pair].ranks[side], &order);
                }
            }
            let deadlines = self.running.iter().filter_map(|it| it.trial.deadline());
            let Some(deadline) = deadlines.min() else {
                return;
            };
            match self.agents.hear(deadline) {
                Some((rank, Ok(event))) => {
                    if let Some((trial, side)) = self.trial_of(rank) {
                        trial.hear(side, event, Instant::now());
                    }
                }
                Some((rank, Err(error))) => self.lose(rank, &format!("{error:#}")),
                None => {}
            }
            self.handle_timeouts();
            self.retire_trials();
        }
    }

    fn trial_of(&mut self, rank: usize) -> Option<(&mut Trial, usize)> {
        self.running.iter_mut().find_map(|running| {
            let ranks = self.report.pairs[running.pair].ranks;
            Some((&mut running.trial, ranks.iter().position(|&it| it == rank)?))
        })
    }

    fn lose(&mut self, rank: usize, why: &str) {
        self.agents.dismiss(rank);
        self.report.fail(format!(
            "rank {rank} was lost, and its other checks did not run: {why}"
        ));
        if let Some((trial, side)) = self.trial_of(rank) {
            trial.lose(side, why, Instant::now());
        }
    }

    fn handle_timeouts(&mut self) {
        let (now, pairs) = (Instant::now(), &self.report.pairs);
        let silent_rank =
            |it: &mut Running| Some(pairs[it.pair].ranks[it.trial.handle_timeout(now)?]);
        let silent: Vec<usize> = self.running.iter_mut().filter_map(silent_rank).collect();
        for rank in silent {
            self.lose(rank, "it no longer answers");
        }
    }

    fn retire_trials(&mut self) {
        let over: Vec<Running> = self
            .running
            .extract_if(.., |it| it.trial.is_over())
            .collect();
        if over.is_empty() {
            return;
        }
        for Running {
            trial,
            pair,
            row,
            check,
        } in over
        {
            let outcome = trial.into_outcome(Instant::now());
            self.warn_of_refused_rails(&outcome);
            let pair = &mut self.report.pairs[pair];
            pair.rows[row].checks[check] = outcome;
            let (row, outcome) = (&pair.rows[row], &pair.rows[row].checks[check]);
            self.report
                .failures
                .extend(render::failure(pair, row, outcome));
            if check + 1 == row.checks.len() {
                output::note(render::progress(pair, row));
            }
        }
        self.start_trials();
    }

    /// A rail that `plait info` could open may still refuse a rank its buffers.
    fn warn_of_refused_rails(&mut self, outcome: &Outcome) {
        let lines = outcome.sides.iter().flat_map(|side| side.output.lines());
        for refusal in lines.filter_map(output::as_refusal) {
            self.report.warn_once(refusal.into());
        }
    }

    /// Starts the next check of each pair whose nodes are free.
    fn start_trials(&mut self) {
        let hosts_of = |running: &Running| self.report.pairs[running.pair].hosts.clone();
        let mut busy: HashSet<String> = self.running.iter().flat_map(hosts_of).collect();
        for (index, pair) in self.report.pairs.iter_mut().enumerate() {
            let is_free = pair.hosts.iter().all(|host| !busy.contains(host))
                && pair.ranks.iter().all(|&rank| self.agents.has(rank));
            let next = pair.rows.iter().enumerate().find_map(|(row, it)| {
                Some((
                    row,
                    it.checks
                        .iter()
                        .position(|it| it.status == Status::NotRun)?,
                ))
            });
            let Some((row, check)) = next.filter(|_| is_free) else {
                continue;
            };
            busy.extend(pair.hosts.clone());
            let Row {
                subjects, checks, ..
            } = &mut pair.rows[row];
            checks[check].status = Status::Running;
            self.running.push(Running {
                trial: Trial::start(checks[check].check, subjects, self.options, Instant::now()),
                pair: index,
                row,
                check,
            });
        }
        self.save();
    }
}
