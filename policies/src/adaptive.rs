//! The rail that will deliver first.
//!
//! A backlog is shared so that every rail finishes at the same moment: the tail of a message
//! never waits for the slowest.

use crate::spread::home_rail;
use crate::{Entry, Flow, Load, Placement, RailPolicy, RailState};

pub const ENTRY: Entry = Entry {
    name: "adaptive",
    build: || Box::new(Adaptive),
};

/// Below this, a piece's headers cost more than it saves.
const LEAST_PIECE: f64 = 3072.0;
/// Pieces of about this duration let a change of speed show soon.
const PIECE_NS: f64 = 1_500_000.0;
const LEAST_USUAL_PIECE: f64 = 8192.0;
/// Beyond what noise does to the measured speeds of equal rails.
const FAR_SLOWER: f64 = 6.0;

struct Adaptive;

impl RailPolicy for Adaptive {
    fn place(&mut self, flow: &Flow, load: &Load, rails: &[RailState]) -> Placement {
        share(load, rails).unwrap_or_else(|| {
            let rail = first_to_deliver(flow, load.ready, rails);
            Placement {
                rail,
                len: piece_len(&rails[rail], load.ready as f64),
            }
        })
    }

    fn is_steady(&self) -> bool {
        true
    }
}

/// When a byte placed on the rail now would arrive.
fn free_in_ns(rail: &RailState) -> f64 {
    rail.latency_ns + rail.in_flight as f64 / rail.bytes_per_ns
}

fn first_to_deliver(flow: &Flow, len: usize, rails: &[RailState]) -> usize {
    let arrival = |index: usize| free_in_ns(&rails[index]) + len as f64 / rails[index].bytes_per_ns;
    let usable = || (0..rails.len()).filter(|&index| rails[index].usable);
    let best = usable()
        .min_by(|&a, &b| arrival(a).total_cmp(&arrival(b)))
        .unwrap_or(0);
    // Latency is measured with noise. Within that, staying on one rail keeps it warm at both
    // ends and keeps a node's ranks apart. But a far slower rail is quick only while it is idle.
    let is_close = |index: &usize| {
        rails[*index].usable && arrival(*index) <= arrival(best) + rails[best].latency_ns
    };
    let speed = |index: usize| rails[index].bytes_per_ns;
    let fastest = (0..rails.len())
        .filter(is_close)
        .max_by(|&a, &b| speed(a).total_cmp(&speed(b)))
        .unwrap_or(best);
    let own = usable()
        .find(|&index| rails[index].answers)
        .unwrap_or_else(|| home_rail(flow, rails));
    [own, best]
        .into_iter()
        .find(|index| is_close(index) && speed(*index) * FAR_SLOWER >= speed(fastest))
        .unwrap_or(fastest)
}

/// The next piece of a backlog, or `None` when one rail should take all of it.
fn share(load: &Load, rails: &[RailState]) -> Option<Placement> {
    if load.ready < 2 * load.least.max(LEAST_PIECE as usize) {
        return None;
    }
    let mut sharing: u128 = 0;
    for (index, rail) in rails.iter().enumerate().take(128) {
        sharing |= u128::from(rail.usable) << index;
    }
    while sharing.count_ones() > 1 {
        let members = || {
            rails
                .iter()
                .enumerate()
                .take(128)
                .filter(move |(index, _)| sharing >> index & 1 == 1)
        };
        let speed: f64 = members().map(|(_, rail)| rail.bytes_per_ns).sum();
        let ahead: f64 = members()
            .map(|(_, rail)| free_in_ns(rail) * rail.bytes_per_ns)
            .sum();
        let finish_ns = (load.ready as f64 + ahead) / speed;
        let quota = |rail: &RailState| (finish_ns - free_in_ns(rail)) * rail.bytes_per_ns;
        let pieces = |rail: &RailState| {
            quota(rail)
                / (rail.bytes_per_ns * rail.piece_cost_ns)
                    .max(LEAST_PIECE)
                    .max(load.least as f64)
        };

        let (poorest, rail) = members().min_by(|a, b| pieces(a.1).total_cmp(&pieces(b.1)))?;
        if pieces(rail) < 1.0 {
            sharing &= !(1 << poorest);
            continue;
        }
        let turn = |rail: &RailState| {
            if rail.has_room {
                free_in_ns(rail)
            } else {
                f64::MAX
            }
        };
        let (next, rail) = members().min_by(|a, b| turn(a.1).total_cmp(&turn(b.1)))?;
        return Some(Placement {
            rail: next,
            len: piece_len(rail, quota(rail)),
        });
    }
    None
}

/// Cuts a rail's quota without leaving a sliver.
fn piece_len(rail: &RailState, quota: f64) -> usize {
    let usual = (rail.bytes_per_ns * PIECE_NS).max(LEAST_USUAL_PIECE);
    if quota < 1.5 * usual {
        quota.ceil() as usize
    } else {
        usual as usize
    }
}
