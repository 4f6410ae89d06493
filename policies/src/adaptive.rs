//! The rail that will deliver first.
//!
//! A backlog is shared so that every rail finishes at the same moment: the tail of a message
//! never waits for the slowest.

use crate::spread::home_rail;
use crate::{Entry, Flow, Load, Placement, RailPolicy, RailState};

pub const ENTRY: Entry = Entry {
    name: "adaptive",
    build: || Box::new(Adaptive::default()),
};

/// A smaller piece is not worth the risk of a slow rail, unless it is a fair part of its message.
const LEAST_PIECE: f64 = 8192.0;
const LEAST_FAIR_PIECE: f64 = 3072.0;
const FAIR_PART: f64 = 1.0 / 6.0;
/// Pieces of about this duration let a change of speed show soon.
const PIECE_NS: f64 = 1_500_000.0;
/// Beyond what noise does to the measured speeds of equal rails.
const FAR_SLOWER: f64 = 6.0;
/// The time of so few bytes does not depend on a rail's speed.
const SHORT_ANSWER: usize = 512;
/// What waiting for a poll may add to the latency of a rail that is not in use.
const POLLING_NS: f64 = 50_000.0;

#[derive(Default)]
struct Adaptive {
    /// Room for the rails that share a backlog.
    sharers: Vec<Sharer>,
}

#[derive(Clone, Copy)]
struct Sharer {
    index: usize,
    bytes_per_ns: f64,
    free_in_ns: f64,
    /// What its least piece takes.
    least_ns: f64,
}

impl Sharer {
    /// The least goes first.
    fn turn(&self, rails: &[RailState]) -> f64 {
        match rails[self.index].has_room {
            true => self.free_in_ns,
            false => f64::MAX,
        }
    }

    fn piece(&self, finish_ns: f64, rails: &[RailState]) -> Placement {
        let quota = (finish_ns - self.free_in_ns) * self.bytes_per_ns;
        Placement {
            rail: self.index,
            len: piece_len(&rails[self.index], quota),
        }
    }
}

impl RailPolicy for Adaptive {
    fn place(&mut self, flow: &Flow, load: &Load, rails: &[RailState]) -> Placement {
        match share(&mut self.sharers, load, rails) {
            Some(finish_ns) => {
                let next = least_by(&self.sharers, |it| it.turn(rails));
                self.sharers[next].piece(finish_ns, rails)
            }
            None => on_one_rail(flow, load, rails),
        }
    }

    fn plan(&mut self, flow: &Flow, load: &Load, rails: &[RailState], pieces: &mut Vec<Placement>) {
        let Some(finish_ns) = share(&mut self.sharers, load, rails) else {
            return pieces.push(on_one_rail(flow, load, rails));
        };
        (self.sharers).sort_by(|a, b| a.turn(rails).total_cmp(&b.turn(rails)));
        pieces.extend(self.sharers.iter().map(|it| it.piece(finish_ns, rails)));
    }

    fn is_steady(&self) -> bool {
        true
    }
}

/// When a byte placed on the rail now would arrive.
fn free_in_ns(rail: &RailState) -> f64 {
    rail.latency_ns + rail.in_flight as f64 / rail.bytes_per_ns
}

fn on_one_rail(flow: &Flow, load: &Load, rails: &[RailState]) -> Placement {
    let rail = first_to_deliver(flow, load.ready, rails);
    Placement {
        rail,
        len: piece_len(&rails[rail], load.ready as f64),
    }
}

fn first_to_deliver(flow: &Flow, len: usize, rails: &[RailState]) -> usize {
    let arrival = |index: usize| free_in_ns(&rails[index]) + len as f64 / rails[index].bytes_per_ns;
    let usable = || (0..rails.len()).filter(|&index| rails[index].usable);
    let best = usable()
        .min_by(|&a, &b| arrival(a).total_cmp(&arrival(b)))
        .unwrap_or(0);
    let answers = usable().find(|&index| rails[index].answers);
    // The rail in use always seems the quickest, as it is polled the most. Two ends that have begun on
    // different ones would stay there.
    if let Some(answers) = answers
        && len + rails[answers].in_flight <= SHORT_ANSWER
        && rails[answers].latency_ns <= rails[best].latency_ns + POLLING_NS
    {
        return answers;
    }
    // Latency is measured with noise. Within that, staying on one rail keeps it warm at both
    // ends and keeps a node's ranks apart. But a far slower rail is quick only while it is idle.
    // And a backlog is no noise.
    let backlog_ns = |index: usize| free_in_ns(&rails[index]) - rails[index].latency_ns;
    let latest = arrival(best) + rails[best].latency_ns;
    let longest = backlog_ns(best) + rails[best].piece_cost_ns;
    let is_close = |&index: &usize| {
        rails[index].usable && arrival(index) <= latest && backlog_ns(index) <= longest
    };
    let speed = |index: usize| rails[index].bytes_per_ns;
    let fastest = (0..rails.len())
        .filter(is_close)
        .max_by(|&a, &b| speed(a).total_cmp(&speed(b)))
        .unwrap_or(best);
    let own = answers.unwrap_or_else(|| home_rail(flow, rails));
    [own, best]
        .into_iter()
        .find(|index| is_close(index) && speed(*index) * FAR_SLOWER >= speed(fastest))
        .unwrap_or(fastest)
}

/// Finds the rails that share a backlog, and when they finish. `None` when one should take all of it.
fn share(sharers: &mut Vec<Sharer>, load: &Load, rails: &[RailState]) -> Option<f64> {
    let least = (load.ready as f64 * FAIR_PART)
        .clamp(LEAST_FAIR_PIECE, LEAST_PIECE)
        .max(load.least as f64);
    if (load.ready as f64) < 2.0 * least {
        return None;
    }
    let (mut speed, mut ahead) = (0.0, 0.0);
    sharers.clear();
    for (index, rail) in rails.iter().enumerate().filter(|(_, rail)| rail.usable) {
        let ns_per_byte = rail.bytes_per_ns.recip();
        let free_in_ns = rail.latency_ns + rail.in_flight as f64 * ns_per_byte;
        speed += rail.bytes_per_ns;
        ahead += free_in_ns * rail.bytes_per_ns;
        sharers.push(Sharer {
            index,
            bytes_per_ns: rail.bytes_per_ns,
            free_in_ns,
            least_ns: (least * ns_per_byte).max(rail.piece_cost_ns),
        });
    }
    while sharers.len() > 1 {
        let finish_ns = (load.ready as f64 + ahead) / speed;
        let pieces = |it: &Sharer| (finish_ns - it.free_in_ns) / it.least_ns;
        let poorest = least_by(sharers, pieces);
        if pieces(&sharers[poorest]) >= 1.0 {
            return Some(finish_ns);
        }
        let poorest = sharers.remove(poorest);
        speed -= poorest.bytes_per_ns;
        ahead -= poorest.free_in_ns * poorest.bytes_per_ns;
    }
    None
}

/// The place of the first with the least key.
fn least_by(sharers: &[Sharer], key: impl Fn(&Sharer) -> f64) -> usize {
    let (mut place, mut least) = (0, f64::INFINITY);
    for (index, key) in sharers.iter().map(key).enumerate() {
        if key < least {
            (place, least) = (index, key);
        }
    }
    place
}

/// Cuts a rail's quota without leaving a sliver.
fn piece_len(rail: &RailState, quota: f64) -> usize {
    let usual = (rail.bytes_per_ns * PIECE_NS).max(LEAST_PIECE);
    if quota < 1.5 * usual {
        quota.ceil() as usize
    } else {
        usual as usize
    }
}
