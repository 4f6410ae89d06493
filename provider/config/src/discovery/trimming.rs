//! Cuts a rank's rails down to the user's cap and to plait's limit.

use std::collections::HashMap;

use super::links::Reach;
use super::locality::Seat;
use super::{Plan, RailPlan};
use crate::MAX_RAILS;
use crate::settings::MaxRails;

pub(super) fn number_repeats(rails: &mut [RailPlan]) {
    let mut seen = HashMap::new();
    for rail in rails {
        let count = seen.entry(rail.label.clone()).or_insert(0);
        *count += 1;
        if *count > 1 {
            rail.label += &format!("#{count}");
        }
    }
}

pub(super) fn keep_nearest(plan: &mut Plan, most: MaxRails, seat: &Seat) {
    let slots = |rails: &[RailPlan]| rails.iter().map(RailPlan::slot).collect::<Vec<_>>();
    if let MaxRails::Count(cap) = most {
        // Rails whose link is down stand last, and are drawn on only if the others are too few.
        let working = plan.rails.iter().filter(|rail| rail.link_up).count();
        let candidates = &plan.rails[..working.max(cap).min(plan.rails.len())];
        let chosen = seat.choose(&slots(candidates), cap);
        for (index, rail) in std::mem::take(&mut plan.rails).into_iter().enumerate() {
            if chosen.contains(&index) {
                plan.rails.push(rail);
            } else {
                plan.pass_over(
                    &rail.label,
                    &format!("left to other ranks: FI_PLAIT_MAX_RAILS={cap}"),
                );
            }
        }
    }
    let near = seat.near(&slots(&plan.rails));
    for (rail, near) in plan.rails.iter_mut().zip(near) {
        rail.near = near;
    }
}

/// Gives up standby rails that plait has chosen, and then its other choices, the last first.
/// Aliases get the room that is left, the link-local ones last.
pub(super) fn keep_within_limit(plan: &mut Plan) {
    while plan.all_rails().count() > MAX_RAILS {
        let last_automatic = |rails: &mut Vec<RailPlan>| {
            let index = rails.iter().rposition(|rail| rail.is_automatic)?;
            Some(rails.remove(index))
        };
        let Some(rail) =
            last_automatic(&mut plan.standby).or_else(|| last_automatic(&mut plan.rails))
        else {
            break;
        };
        plan.pass_over(
            &rail.label,
            &format!("beyond the limit of {MAX_RAILS} rails"),
        );
    }
    for rail in plan.rails.iter_mut().chain(&mut plan.standby) {
        // A NIC's endpoint is too costly for a second try, and a tunnel's or a standby's is seldom needed.
        let is_cheap = rail.profile.rail_per_interface && rail.reach != Reach::Tunnel;
        let is_standby = rail.is_standby;
        rail.aliases.retain(|alias| {
            is_cheap && !alias.is_loopback() && !(is_standby && alias.is_link_local())
        });
    }
    while plan.all_rails().flat_map(RailPlan::addresses).count() > MAX_RAILS {
        let rails = plan.rails.iter_mut().chain(&mut plan.standby);
        let least_useful = rails
            .filter(|rail| !rail.aliases.is_empty())
            .max_by_key(|rail| {
                let last = rail.aliases.last();
                (
                    last.is_some_and(RailPlan::is_link_local),
                    rail.aliases.len(),
                )
            });
        let Some(rail) = least_useful else { break };
        rail.aliases.pop();
    }
}
