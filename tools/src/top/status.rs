//! How one job stands now. In lines it has about the same length for any count of ranks, and what
//! is in trouble comes first.

use std::cmp::Reverse;

use plait_config::stats::{RailState, RailStats};
use serde::Serialize;

use super::screen::{Line, Tone};
use crate::stats::jobs::{Job, State};
use crate::stats::rails;
use crate::stats::waits::Waits;
use crate::{output, table};

const MOST_HOLDUPS: usize = 4;
const MOST_ROWS: usize = 8;

#[derive(Serialize)]
pub struct Status {
    job: String,
    allocation: Option<String>,
    #[serde(skip)]
    title: String,
    state: State,
    seconds: f64,
    /// Since the latest file was written.
    age_seconds: f64,
    ranks: usize,
    ranks_without_news: Vec<String>,
    rails: Vec<RailStats>,
    hosts: Vec<Host>,
    #[serde(flatten)]
    waits: Waits,
}

#[derive(Serialize)]
struct Host {
    name: String,
    state: State,
    ranks: usize,
    rails: Vec<RailStats>,
}

impl Status {
    pub fn of(job: &Job, now: f64) -> Self {
        let mut hosts = Vec::from_iter(job.by_host().into_iter().map(|(name, processes)| {
            Host {
                name: name.into(),
                state: processes
                    .iter()
                    .map(|it| it.state)
                    .fold(State::Finished, Ord::max),
                ranks: processes.len(),
                rails: rails::sum(processes),
            }
        }));
        hosts.sort_by_key(|host| {
            Reverse((host.state == State::NoNews, host.worst(), host.failovers()))
        });
        let silent = job.processes.iter().filter(|it| it.state == State::NoNews);
        Self {
            job: job.name.clone(),
            allocation: job.allocation.map(String::from),
            title: job.title(),
            state: job.state,
            seconds: job.seconds(),
            age_seconds: (now - job.last_news).max(0.0),
            ranks: job.processes.len(),
            ranks_without_news: silent.map(|it| it.name.clone()).collect(),
            rails: rails::sum(&job.processes),
            hosts,
            waits: Waits::of(job, now),
        }
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = vec![Line::new(Tone::Title, self.headline())];
        if self.state == State::Running && !self.ranks_without_news.is_empty() {
            let names = output::some_of(&self.ranks_without_news);
            lines.push(Line::new(Tone::Alarm, format!("no news from {names}")));
        }
        let holdups = self.waits.holdups.iter().take(MOST_HOLDUPS);
        lines.extend(holdups.map(|it| Line::new(Tone::Warning, it.message.clone())));
        lines.extend(self.rail_lines());
        let waits = self.waits.rows().map(|row| (Tone::Plain, row));
        lines.extend(section(waits, MOST_ROWS, "wait"));
        if self.state == State::Running {
            lines.extend(self.host_lines());
        }
        lines
    }

    fn headline(&self) -> String {
        let (time, age) = (table::time(self.seconds), table::time(self.age_seconds));
        let state = match self.state {
            State::Running => format!("running for {time}"),
            State::NoNews => format!("no news for {age}, after {time}"),
            State::Finished => format!("finished {age} ago, after {time}"),
        };
        let ranks = output::count(self.ranks, "rank");
        let hosts = output::count(self.hosts.len(), "host");
        format!("{}: {ranks} on {hosts}, {state}", self.title)
    }

    fn rail_lines(&self) -> Vec<Line> {
        let headings = table::row(&["rail", "sending", "receiving", "sent", "failovers", "state"]);
        let rows = self.rails.iter().map(|rail| {
            let if_running = |text| match self.state {
                State::Running => text,
                _ => "-".to_owned(),
            };
            let cells = vec![
                rail.name.clone(),
                if_running(table::rate(rail.sent_per_second as f64)),
                if_running(table::rate(rail.received_per_second as f64)),
                table::bytes(rail.bytes_sent),
                rail.failovers.to_string(),
                if_running(self.state_of(rail)),
            ];
            (tone(rail.state), cells)
        });
        let rows = std::iter::once((Tone::Plain, headings)).chain(rows);
        section(rows, usize::MAX, "rail")
    }

    /// Names the hosts on which the rail is worst: one dead port degrades it for all others.
    fn state_of(&self, rail: &RailStats) -> String {
        let states = self.hosts.iter();
        let states = states.filter_map(|host| Some((host, host.rail(&rail.name)?.state)));
        let troubled = Vec::from_iter(states.filter(|(_, state)| state.is_trouble()));
        let Some(worst) = troubled.iter().map(|&(_, state)| state).max() else {
            return rail.state.name().into();
        };
        let names = troubled.iter().filter(|&&(_, state)| state == worst);
        let names = Vec::from_iter(names.map(|(host, _)| host.name.as_str()));
        let place = match names[..] {
            [_, _, _, ..] => output::count(names.len(), "host"),
            _ => names.join(", "),
        };
        format!("{} on {place}", worst.name())
    }

    fn host_lines(&self) -> Vec<Line> {
        let names = || self.rails.iter().map(|rail| &rail.name);
        let mut headings = table::row(&["host", "ranks", "failovers"]);
        headings.extend(names().cloned());
        let rows = self.hosts.iter().map(|host| {
            let counts = [host.ranks.to_string(), host.failovers().to_string()];
            let rails = names().map(|name| match host.rail(name) {
                None => "-".into(),
                Some(_) if host.state != State::Running => host.state.name().into(),
                Some(rail) if rail.state > RailState::Degraded => rail.state.name().into(),
                Some(rail) => table::rate(rail.sent_per_second as f64),
            });
            let cells = [host.name.clone()].into_iter().chain(counts).chain(rails);
            let tone = match host.state {
                State::NoNews => Tone::Alarm,
                _ => tone(host.worst()),
            };
            (tone, cells.collect())
        });
        let rows = std::iter::once((Tone::Plain, headings)).chain(rows);
        section(rows, MOST_ROWS, "host")
    }
}

impl Host {
    fn rail(&self, name: &str) -> Option<&RailStats> {
        self.rails.iter().find(|rail| rail.name == name)
    }

    fn worst(&self) -> RailState {
        let states = self.rails.iter().map(|rail| rail.state);
        states.fold(RailState::Up, Ord::max)
    }

    fn failovers(&self) -> u64 {
        self.rails.iter().map(|rail| rail.failovers).sum()
    }
}

fn tone(state: RailState) -> Tone {
    match state {
        RailState::Idle | RailState::Up => Tone::Plain,
        RailState::Degraded => Tone::Warning,
        RailState::Silent | RailState::Down => Tone::Alarm,
    }
}

/// A table after a blank line: its headings and at most so many rows. Nothing, if it has no rows.
fn section(
    mut rows: impl Iterator<Item = (Tone, Vec<String>)>,
    most: usize,
    noun: &str,
) -> Vec<Line> {
    let (mut tones, cells): (Vec<_>, Vec<_>) = rows.by_ref().take(most.saturating_add(1)).unzip();
    if cells.len() < 2 {
        return Vec::new();
    }
    tones[0] = Tone::Headings;
    let mut lines = vec![Line::default()];
    let text = table::render(&cells);
    lines.extend(
        text.lines()
            .zip(tones)
            .map(|(text, tone)| Line::new(tone, text.into())),
    );
    if let more @ 1.. = rows.count() {
        let more = output::count(more, &format!("more {noun}"));
        lines.push(Line::new(Tone::Plain, format!("and {more}")));
    }
    lines
}
