//! One rail's figures and state over several processes: those of a host, or of a job.

use std::collections::BTreeMap;

use plait_config::stats::{RailState, RailStats};

use super::jobs::{Process, State};

/// By name. Only running processes count for the rates and the state, and the speed is the best.
pub fn sum<'a>(processes: impl IntoIterator<Item = &'a Process<'a>>) -> Vec<RailStats> {
    let mut sums = BTreeMap::<&str, RailStats>::new();
    for process in processes {
        for stats in &process.endpoints {
            for rail in &stats.rails {
                let sum = sums.entry(&rail.name).or_default();
                add_counts(sum, rail);
                if stats.is_open && process.state == State::Running {
                    sum.sent_per_second += rail.sent_per_second;
                    sum.received_per_second += rail.received_per_second;
                    sum.state = together(sum.state, rail.state);
                }
            }
        }
    }
    let named = |(name, sum): (&str, RailStats)| RailStats {
        name: name.into(),
        ..sum
    };
    sums.into_iter().map(named).collect()
}

fn add_counts(sum: &mut RailStats, rail: &RailStats) {
    sum.bytes_sent += rail.bytes_sent;
    sum.bytes_received += rail.bytes_received;
    sum.messages_sent += rail.messages_sent;
    sum.messages_received += rail.messages_received;
    sum.failovers += rail.failovers;
    sum.replays += rail.replays;
    sum.reopens += rail.reopens;
    sum.speed_mbit = sum
        .speed_mbit
        .into_iter()
        .chain(rail.speed_mbit)
        .reduce(f64::max);
}

fn together(one: RailState, other: RailState) -> RailState {
    match (one.min(other), one.max(other)) {
        (RailState::Up | RailState::Degraded, worse) => worse.min(RailState::Degraded),
        (_, worse) => worse,
    }
}
