//! The next rail each time, whatever its speed.

use crate::spread::nth_usable;
use crate::{Entry, Flow, Load, Placement, RailPolicy, RailState};

pub const ENTRY: Entry = Entry {
    name: "round-robin",
    build: || Box::new(RoundRobin),
};

const STRIPE: usize = 128 << 10;

struct RoundRobin;

impl RailPolicy for RoundRobin {
    fn place(&mut self, flow: &Flow, _: &Load, rails: &[RailState]) -> Placement {
        // Each rank of a node starts elsewhere, so first messages do not share a rail.
        let turn = flow.turn.wrapping_add(u64::from(flow.source_on_node));
        Placement {
            rail: nth_usable(turn, rails),
            len: STRIPE,
        }
    }
}
