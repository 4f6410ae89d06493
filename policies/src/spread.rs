//! Maps pairs of ranks evenly onto rails, with no state and no agreement between ranks.

use crate::{Flow, RailState};

/// The rail that a flow calls its own: one of the near ones, or a stand-in while that is down.
pub fn home_rail(flow: &Flow, rails: &[RailState]) -> usize {
    let near = rails.iter().filter(|rail| rail.near).count();
    let any = near == 0;
    let count = if any { rails.len() } else { near };
    let slot = even_slot(
        flow.source_on_node as usize,
        flow.destination as usize,
        count,
    );
    let home = nth_where(rails, slot, |rail| any || rail.near);
    or_stand_in(
        home,
        u64::from(flow.source_on_node) + u64::from(flow.destination),
        rails,
    )
}

/// `wanted` if it is usable. Otherwise `key` spreads its flows over the rails that are.
pub fn or_stand_in(wanted: usize, key: u64, rails: &[RailState]) -> usize {
    if rails[wanted].usable {
        wanted
    } else {
        nth_usable(key, rails)
    }
}

/// Counts round the usable rails.
pub fn nth_usable(n: u64, rails: &[RailState]) -> usize {
    let usable = rails.iter().filter(|rail| rail.usable).count().max(1);
    nth_where(rails, (n % usable as u64) as usize, |rail| rail.usable)
}

fn nth_where(rails: &[RailState], n: usize, wanted: impl Fn(&RailState) -> bool) -> usize {
    (0..rails.len())
        .filter(|&index| wanted(&rails[index]))
        .nth(n)
        .unwrap_or(0)
}

/// Even for one sender to many, for many to one, and for rank i to rank i of another node.
/// The plain sum fails the last on an even number of rails: it only ever gives even slots.
fn even_slot(source: usize, destination: usize, slots: usize) -> usize {
    match slots {
        2 => (source + destination / 2) % 2,
        _ if slots > 2 && slots.is_power_of_two() => {
            // Times x modulo x^k + x + 1: both this map and its sum with the identity permute.
            let doubled = (destination % slots) << 1;
            let mixed = if doubled >= slots {
                doubled ^ (slots | 3)
            } else {
                doubled
            };
            (source % slots) ^ mixed
        }
        _ => (source + destination + destination / slots) % slots,
    }
}
