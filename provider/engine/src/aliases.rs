//! An interface has a rail for each of its addresses, and is one rail to the user.

use crate::ids::RailId;
use crate::rail::Network;
use crate::stats::RailStats;

impl Network {
    /// The rail that stands for this one's interface.
    pub fn port_of(&self, rail: RailId) -> RailId {
        self[rail].entry.alias_of.unwrap_or(rail)
    }

    /// Leaves one entry for each interface.
    pub fn fold_aliases(&self, stats: &mut Vec<RailStats>) {
        for rail in self.rails.iter().rev() {
            let (Some(port), Some(alias)) = (rail.entry.alias_of, stats.last().cloned()) else {
                return;
            };
            stats.pop();
            let sum = &mut stats[port.index()];
            sum.bytes_sent += alias.bytes_sent;
            sum.bytes_received += alias.bytes_received;
            sum.messages_sent += alias.messages_sent;
            sum.messages_received += alias.messages_received;
            sum.failovers += alias.failovers;
            sum.replays += alias.replays;
            sum.reopens += alias.reopens;
            let speeds = sum.bytes_per_ns.into_iter().chain(alias.bytes_per_ns);
            sum.bytes_per_ns = speeds.max_by(f64::total_cmp);
        }
    }
}
