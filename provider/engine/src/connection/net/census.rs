//! How each local rail fares with a link's peer.

use super::NetLink;
use super::path::Path;
use crate::ids::{Nanos, SECONDS};
use crate::limits::MAX_RAILS;
use crate::shared::Shared;
use crate::stats::Reach;

/// Far longer than a failover takes, where there is a rail to fail over to.
const SILENCE: Nanos = SECONDS;

/// From the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fare {
    Unused,
    Down,
    Silent,
    Up,
}

impl NetLink {
    /// A rail with several paths to the peer is as good as the best of them.
    pub(in crate::connection) fn count_reach(&self, rails: &mut [Reach], shared: &Shared) {
        let mut best = [Fare::Unused; MAX_RAILS];
        for path in self.paths.iter() {
            let port = shared.network.port_of(path.local);
            let was_told = path.was_reported && shared.network[port].was_reported;
            best[port.index()] = fare(path, was_told, shared.now).max(best[port.index()]);
        }
        for (reach, fare) in rails.iter_mut().zip(best) {
            match fare {
                Fare::Unused => {}
                Fare::Down => reach.down += 1,
                Fare::Silent => reach.silent += 1,
                Fare::Up => reach.up += 1,
            }
        }
    }
}

/// `was_told` if the user has had a line on it.
fn fare(path: &Path, was_told: bool, now: Nanos) -> Fare {
    let is_silent = path
        .silent_since()
        .is_some_and(|since| now > since + SILENCE);
    match &path.health {
        health if health.is_up() && is_silent => Fare::Silent,
        health if health.is_up() || health.has_just_moved(now) => Fare::Up,
        // One that has never answered may only be a guess at the wiring.
        health if health.has_worked() || was_told => Fare::Down,
        _ => Fare::Unused,
    }
}
