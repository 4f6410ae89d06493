//! An endpoint's past, in bounded room: what each rail had sent by when, and what befell the rails.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{RailState, Stats};

const MOST_POINTS: usize = 128;
/// So many of the latest are never thinned out: they tell what came before a crash.
const RECENT_POINTS: usize = 16;
/// Beyond these, the first half and the latest half are kept.
const MOST_EVENTS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Seconds since the endpoint opened, and the bytes sent until then on each of its rails.
    pub sent: Vec<(f64, Vec<u64>)>,
    pub events: Vec<Event>,
    pub events_left_out: u64,
}

/// A rail has failed over, or has gone into or come out of trouble.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When that was seen, since the endpoint opened.
    pub seconds: f64,
    pub rail: String,
    /// Since the sample before.
    pub failovers: u64,
    pub state: RailState,
}

impl History {
    /// Takes in what has changed between two samples.
    pub fn add(&mut self, before: &Stats, now: &Stats) {
        let seconds = (now.seconds * 1e3).ceil() / 1e3;
        let sent = now.rails.iter().map(|rail| rail.bytes_sent).collect();
        self.sent.push((seconds, sent));
        if self.sent.len() > MOST_POINTS {
            self.thin_out();
        }
        for (before, rail) in before.rails.iter().zip(&now.rails) {
            let failovers = rail.failovers.saturating_sub(before.failovers);
            let is_trouble = rail.state.is_trouble() || before.state.is_trouble();
            // A close mends no rail.
            let has_changed = is_trouble && rail.state != before.state && now.is_open;
            if failovers > 0 || has_changed {
                self.add_event(Event {
                    seconds,
                    rail: rail.name.clone(),
                    failovers,
                    state: rail.state,
                });
            }
        }
    }

    /// The times for which each rail is known to have been in trouble. `end` is the endpoint's age.
    pub fn troubles(&self, end: f64) -> impl Iterator<Item = (&str, Range<f64>)> {
        let gap = if self.events_left_out > 0 {
            MOST_EVENTS / 2
        } else {
            0
        };
        let (first, latest) = self.events.split_at(gap.min(self.events.len()));
        let first_end = first.last().map_or(0.0, |event| event.seconds);
        [(first, first_end), (latest, end)]
            .into_iter()
            .flat_map(|(events, end)| {
                let troubles = events
                    .iter()
                    .zip(1..)
                    .filter(|(it, _)| it.state.is_trouble());
                troubles.map(move |(event, after)| {
                    let next = events[after..].iter().find(|next| next.rail == event.rail);
                    (
                        event.rail.as_str(),
                        event.seconds..next.map_or(end, |next| next.seconds),
                    )
                })
            })
    }

    /// Drops the point that leaves the shortest gap. The counts are sums, so no byte is lost.
    fn thin_out(&mut self) {
        let gap = |index: &usize| self.sent[index + 1].0 - self.sent[index - 1].0;
        let older = 1..self.sent.len() - RECENT_POINTS;
        if let Some(index) = older.min_by(|one, other| gap(one).total_cmp(&gap(other))) {
            self.sent.remove(index);
        }
    }

    fn add_event(&mut self, event: Event) {
        if self.events.len() == MOST_EVENTS {
            self.events.remove(MOST_EVENTS / 2);
            self.events_left_out += 1;
        }
        self.events.push(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::RailStats;

    #[test]
    fn a_day_of_flapping_fits_in_a_few_kilobytes_and_keeps_its_shape() {
        let at = |second: u64| {
            let rail = RailStats {
                name: "tcp:eth0".into(),
                bytes_sent: second * 12_500_000_000,
                failovers: second / 10,
                ..RailStats::default()
            };
            Stats {
                seconds: second as f64,
                rails: vec![rail; 5],
                ..Stats::default()
            }
        };
        let mut history = History::default();
        (1..=86_400).for_each(|second| history.add(&at(second - 1), &at(second)));

        assert!(serde_json::to_string(&history).unwrap().len() < 18_000);
        let gaps = Vec::from_iter(history.sent.windows(2).map(|pair| pair[1].0 - pair[0].0));
        assert!(gaps.iter().all(|&gap| gap < 86_400.0 / 50.0), "{gaps:?}");
        assert_eq!(gaps[gaps.len() - 15..], [1.0; 15]);
        let ends = [&history.events[0], &history.events[MOST_EVENTS - 1]];
        assert_eq!(ends.map(|event| event.seconds), [10.0, 86_400.0]);
        assert_eq!(history.events_left_out, 5 * 8640 - MOST_EVENTS as u64);
    }
}
