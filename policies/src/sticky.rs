//! One rail for each destination.

use crate::spread::home_rail;
use crate::{Entry, Flow, Load, Placement, RailPolicy, RailState};

pub const ENTRY: Entry = Entry {
    name: "sticky",
    build: || Box::new(Sticky),
};

struct Sticky;

impl RailPolicy for Sticky {
    fn place(&mut self, flow: &Flow, _: &Load, rails: &[RailState]) -> Placement {
        Placement::whole(home_rail(flow, rails))
    }

    fn is_steady(&self) -> bool {
        true
    }
}
