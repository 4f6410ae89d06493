//! The rails that `auto` holds in reserve.

use super::links::Reach;
use super::{Plan, RailPlan};

/// A link that is so many times slower than the best adds an eighth at most, and is most often the
/// management network. One that has trained down to a lane of four is still used.
const FAR_SLOWER: u64 = 8;

/// Why the rail should stand by for those others, if it should.
pub(super) fn reason(rail: &RailPlan, all: &[RailPlan]) -> Option<String> {
    // A link-local address may well lead only to a switch, or to the node's own controller.
    let is_sure = |it: &&RailPlan| it.link_up && it.reach == Reach::Wire && !it.is_link_local();
    if rail.reach == Reach::Tunnel {
        let wire = all.iter().find(is_sure)?;
        return Some(format!("a tunnel, so it stands by for {}", wire.label));
    }
    let wires = all
        .iter()
        .filter(|it| it.link_up && it.reach == Reach::Wire);
    let best = wires.max_by_key(|it| (!it.is_virtual, it.speed_mbit))?;
    let (own, best_speed) = (rail.speed_mbit?, best.speed_mbit?);
    (own * FAR_SLOWER <= best_speed)
        .then(|| format!("far slower than {}, so it stands by", best.label))
}

/// Among the tcp rails that plait has chosen by itself.
pub(super) fn hold_back_lesser_links(plan: &mut Plan) {
    let is_meant =
        |rail: &RailPlan| rail.is_automatic && rail.profile.rail_per_interface && !rail.is_standby;
    let all = Vec::from_iter(plan.rails.iter().filter(|it| is_meant(it)).cloned());
    for rail in plan.rails.iter_mut().filter(|it| is_meant(it)) {
        if let Some(reason) = reason(rail, &all) {
            rail.is_standby = true;
            rail.reason = reason;
        }
    }
}

/// Whether a tcp rail runs on one of those RDMA NICs, and so would fail with it.
pub(super) fn is_on_one_of(tcp: &RailPlan, nics: &[RailPlan]) -> bool {
    let is_same = |own: &Option<String>, other: &Option<String>| own.is_some() && own == other;
    nics.iter()
        .any(|nic| is_same(&tcp.netdev, &nic.netdev) || is_same(&tcp.pci_address, &nic.pci_address))
}
