//! One rail for each source, destination and tag.

use crate::spread::{home_rail, or_stand_in};
use crate::{Entry, Flow, Load, Placement, RailPolicy, RailState};

pub const ENTRY: Entry = Entry {
    name: "hashed",
    build: || Box::new(Hashed),
};

struct Hashed;

impl RailPolicy for Hashed {
    fn place(&mut self, flow: &Flow, _: &Load, rails: &[RailState]) -> Placement {
        // The ranks enter through their even spread, not through the mixer: a few ranks that
        // all use one tag would otherwise collide by chance.
        let hash = mix(flow.tag);
        let count = rails.len() as u64;
        let wanted = (home_rail(flow, rails) as u64 + hash % count) % count;
        Placement::whole(or_stand_in(wanted as usize, hash / count, rails))
    }

    fn reads_tag(&self) -> bool {
        true
    }
}

/// Lets every bit of the tag reach every bit of the result. Both ends must agree on it, so
/// it cannot be the standard library's seeded hash.
fn mix(tag: u64) -> u64 {
    const ODD_CONSTANT: u64 = 0x9e37_79b9_7f4a_7c15;
    let once = (tag ^ (tag >> 32)).wrapping_mul(ODD_CONSTANT);
    (once ^ (once >> 29)).wrapping_mul(ODD_CONSTANT) >> 32
}
