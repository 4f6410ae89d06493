//! Which rails a rank is to open: those that `FI_PLAIT_RAILS` names, or else the usable interfaces
//! of the fastest kind present; and of a kind that ranks share out, its own share.

use std::collections::HashMap;

use super::interfaces::Interface;
use super::locality::Seat;
use super::offers::{LINK_DOWN, Offers, Survey};
use super::sharing::Nics;
use super::{OfferId, Plan, RailPlan, refusals, routes};
use crate::profile::{Profile, kinds};
use crate::rails::{Group, RailList};
use crate::settings::{MaxRails, Settings};
use crate::{MAX_RAILS, launcher};

const WITHOUT_THEM: &str = "going on with the other rails";

/// What is wrong with the list of rails, and what would be right.
pub(super) struct BadList {
    pub problem: String,
    pub choices: String,
}

/// All that one rank's plan follows from.
pub(super) struct Choice<'a> {
    pub settings: &'a Settings,
    pub survey: &'a Survey<'a>,
    pub seat: &'a Seat,
    /// The offers that would not open, and why.
    pub failures: Vec<(OfferId, String)>,
}

impl Choice<'_> {
    pub fn plan(&self) -> Result<Plan, BadList> {
        let mut plan = match &self.settings.rails {
            Some(list) => self.named_rails(list)?,
            None => self.fastest_rails(),
        };
        plan.rails.sort_by_key(|rail| !rail.link_up);
        number_repeats(&mut plan.rails);
        drop_shared_routes(&mut plan, &self.survey.interfaces);
        keep_nearest(&mut plan, self.settings.max_rails, self.seat);
        if self.survey.auth_key.is_some() {
            plan.warnings.extend(unused_key(&plan));
        }
        match plan.rails.len() {
            0..=MAX_RAILS => Ok(plan),
            count => Err(BadList {
                problem: format!("that makes {count} rails, and the limit is {MAX_RAILS}"),
                choices: format!("at most {MAX_RAILS} interfaces, or a cap in FI_PLAIT_MAX_RAILS"),
            }),
        }
    }

    fn offers(&self, kind: &str) -> Offers {
        let mut offers = self.survey.offers(kind);
        for (offer, reason) in &self.failures {
            offers.refuse(offer, reason);
        }
        offers
    }

    fn fastest_rails(&self) -> Plan {
        let mut plan = Plan {
            shm: true,
            ..Plan::default()
        };
        let mut fastest = None;
        let mut given_way = Vec::new();
        for kind in kinds::automatic_kinds() {
            let offers = self.offers(kind);
            if let Some(fastest) = fastest {
                for rail in &offers.rails {
                    plan.pass_over(&rail.label, &format!("{fastest} is a faster kind"));
                }
                continue;
            }
            let reason = match given_way.iter().any(has_refusals) {
                true => format!("{kind} is the fastest kind that opens"),
                false => format!("{kind} is the fastest kind present"),
            };
            self.add_kind(&mut plan, kind, &offers, &reason);
            if plan.rails.is_empty() {
                given_way.push((kind, offers));
            } else {
                fastest = Some(kind);
            }
        }
        let instead = fastest.unwrap_or("shared memory alone");
        plan.warnings.extend(fallback(&given_way, instead));
        plan
    }

    /// Adds every rail on offer whose link is up, or this rank's share of them; loopback only if
    /// there is no other.
    fn add_kind(&self, plan: &mut Plan, kind: &str, offers: &Offers, reason: &str) {
        let leaves_node = |rail: &RailPlan| rail.link_up && !rail.is_loopback();
        let only_loopback = !offers.rails.iter().any(leaves_node);
        let before = plan.rails.len();
        for rail in &offers.rails {
            match rail.link_up {
                false => plan.pass_over(&rail.label, LINK_DOWN),
                true if leaves_node(rail) => plan.add(rail, reason),
                true if only_loopback => plan.add(rail, "there is no other interface"),
                true => plan.pass_over(&rail.label, "loopback reaches no other node"),
            }
        }
        let unusable = offers.unusable.iter();
        plan.passed_over
            .extend(unusable.map(|unusable| unusable.passed_over(kind)));
        if plan.rails.len() == before {
            return;
        }
        plan.warnings
            .extend(refusals::line(kind, &offers.unusable, WITHOUT_THEM));
        if plan.rails[before].profile.shared_among_ranks
            && self.settings.max_rails == MaxRails::Auto
        {
            let usable = plan.rails.split_off(before);
            self.add_share(plan, &usable, offers);
        }
    }

    fn add_share(&self, plan: &mut Plan, usable: &[RailPlan], offers: &Offers) {
        let down = offers.rails.iter().filter(|rail| !rail.link_up);
        let unusable = offers.unusable.iter().filter_map(|it| it.nic.clone());
        let nics = Nics {
            usable: usable.iter().map(RailPlan::nic).collect(),
            lost: down.map(RailPlan::nic).chain(unusable).collect(),
        };
        let share = nics.share(self.seat);
        let is_hub = |nic: usize| nics.hub() == Some(&nics.usable[nic].subnet);
        for &nic in &share {
            let rail = &usable[nic];
            match share.len() < usable.len() && is_hub(nic) {
                true => plan.add(
                    rail,
                    "every rank has a NIC in this subnet, to reach all others",
                ),
                false => plan.add(rail, &rail.reason),
            }
        }
        let reason = format!("left to others of the node's {} ranks", self.seat.ranks);
        for nic in (0..usable.len()).filter(|nic| !share.contains(nic)) {
            plan.pass_over(&usable[nic].label, &reason);
        }
    }

    fn named_rails(&self, list: &RailList) -> Result<Plan, BadList> {
        const NAMED: &str = "named in FI_PLAIT_RAILS";
        let mut plan = Plan {
            shm: list.shm,
            ..Plan::default()
        };
        let survey = self.survey;
        let mut skipped = None;
        for Group {
            provider,
            interfaces,
        } in &list.groups
        {
            let offers = &self.offers(provider);
            let before = plan.rails.len();
            if interfaces.is_empty() {
                self.add_kind(&mut plan, provider, offers, NAMED);
                if plan.rails.len() == before {
                    return Err(no_such_provider(provider, offers, survey));
                }
            }
            for name in interfaces {
                let host = launcher::host_name();
                if let Some(rail) = find_rail(offers, name) {
                    plan.add(rail, NAMED);
                    if !rail.link_up {
                        let label = &rail.label;
                        plan.warnings.push(format!(
                            "{label} on {host} carries nothing yet: {LINK_DOWN}"
                        ));
                    }
                    continue;
                }
                let refusal = no_such_interface(provider, name, offers, survey);
                match offers
                    .unusable
                    .iter()
                    .find(|it| it.interface.eq_ignore_ascii_case(name))
                {
                    Some(down) if !down.link_up => {
                        plan.passed_over.push(down.passed_over(provider));
                        plan.warnings.push(format!(
                            "{provider}:{name} on {host} is not used: {LINK_DOWN}"
                        ));
                        skipped = Some(refusal);
                    }
                    _ => return Err(refusal),
                }
            }
        }
        if let Some(refusal) = skipped.filter(|_| plan.rails.is_empty()) {
            return Err(refusal);
        }
        for group in &list.groups {
            for rail in self.offers(&group.provider).rails {
                let used = plan.rails.iter().map(|rail| &rail.label);
                let mut seen = used.chain(plan.passed_over.iter().map(|rail| &rail.label));
                if !seen.any(|label| *label == rail.label) {
                    plan.pass_over(&rail.label, "not named in FI_PLAIT_RAILS");
                }
            }
        }
        Ok(plan)
    }
}

fn has_refusals((_, offers): &(&str, Offers)) -> bool {
    offers.unusable.iter().any(|it| it.is_refused)
}

/// The one line that says why no faster kind is used, if one is there. Only the fastest is named:
/// verbs sees other kinds' devices too, and would blame them for the wrong thing.
fn fallback(given_way: &[(&str, Offers)], instead: &str) -> Option<String> {
    let sequel = format!("falling back to {instead}");
    given_way.iter().find_map(|(kind, offers)| {
        refusals::line(kind, &offers.unusable, &sequel).or_else(|| {
            let is_rdma = Profile::of_kind(kind).serves_rdma_devices;
            let first = offers.unusable.first().filter(|_| is_rdma)?;
            let (host, device, reason) = (launcher::host_name(), &first.interface, &first.reason);
            Some(format!(
                "RDMA device {device} on {host} is unusable ({reason}); {sequel}"
            ))
        })
    })
}

/// The line that says which rails run without the application's key, if any do.
fn unused_key(plan: &Plan) -> Option<String> {
    let keyless = plan.rails.iter().filter(|rail| !rail.has_key());
    let mut kinds: Vec<_> = keyless.map(RailPlan::kind).collect();
    kinds.sort_unstable();
    kinds.dedup();
    if plan.rails.is_empty() {
        kinds.push("shared memory");
    }
    let names = kinds.join(" and ");
    (!kinds.is_empty()).then(|| {
        format!("the application's auth_key does not protect traffic over {names}, where there are no keys")
    })
}

/// An RDMA device also answers to the name of its network interface.
fn find_rail<'a>(offers: &'a Offers, name: &str) -> Option<&'a RailPlan> {
    let in_any_case = |rail: &&RailPlan| {
        let mut names = std::iter::once(&rail.interface).chain(&rail.netdev);
        names.any(|known| known.eq_ignore_ascii_case(name))
    };
    let exact = offers.rails.iter().find(|rail| rail.interface == name);
    exact.or_else(|| offers.rails.iter().find(in_any_case))
}

fn no_such_provider(provider: &str, offers: &Offers, survey: &Survey) -> BadList {
    let mut present = vec!["shm"];
    let usable = |kind: &&str| survey.offers(kind).rails.iter().any(|rail| rail.link_up);
    present.extend(kinds::kinds().filter(usable));
    let mut problem = format!("{provider} offers no rail on {}", launcher::host_name());
    if let Some(first) = offers.unusable.first() {
        problem += &format!(" ({}: {})", first.interface, first.reason);
    }
    BadList {
        problem,
        choices: present.join(", ") + ", or another provider with tagged RDM endpoints",
    }
}

fn no_such_interface(provider: &str, name: &str, offers: &Offers, survey: &Survey) -> BadList {
    if offers.rails.is_empty() {
        return no_such_provider(provider, offers, survey);
    }
    let host = launcher::host_name();
    let unusable = offers
        .unusable
        .iter()
        .find(|it| it.interface.eq_ignore_ascii_case(name));
    let names: Vec<_> = offers.rails.iter().map(|rail| &*rail.interface).collect();
    BadList {
        problem: match unusable {
            Some(unusable) => format!("{name} on {host} is unusable: {}", unusable.reason),
            None => format!("{host} has no {provider} interface {name}"),
        },
        choices: names.join(", "),
    }
}

fn number_repeats(rails: &mut [RailPlan]) {
    let mut seen = HashMap::new();
    for rail in rails {
        let count = seen.entry(rail.label.clone()).or_insert(0);
        *count += 1;
        if *count > 1 {
            rail.label += &format!("#{count}");
        }
    }
}

/// Of tcp interfaces whose packets all leave by one link, keeps one: that link's own, if it can.
fn drop_shared_routes(plan: &mut Plan, interfaces: &[Interface]) {
    let way_out = |rail: &RailPlan| {
        let routed = rail.profile.routed_by_kernel && rail.link_up && !rail.is_loopback();
        let index = routes::way_out(rail.address.filter(|_| routed)?, interfaces)?;
        let link = interfaces
            .iter()
            .find(|interface| interface.index == index)?;
        Some(&link.name)
    };
    let rails: Vec<_> = plan
        .rails
        .drain(..)
        .map(|rail| (way_out(&rail), rail))
        .collect();
    for (link, rail) in &rails {
        let sharers = rails
            .iter()
            .filter(|(other, _)| link.is_some() && other == link);
        let keeper = sharers.min_by_key(|(_, other)| Some(&other.interface) != *link);
        match keeper {
            Some((Some(link), keeper)) if keeper.interface != rail.interface => {
                let (label, kept, host) = (&rail.label, &keeper.label, launcher::host_name());
                let reason = format!("the kernel routes both it and {kept} through {link}");
                plan.warnings.push(format!(
                    "{label} on {host} is not used: {reason}; give each a subnet of its own, \
                     or route by source address"
                ));
                plan.pass_over(label, &reason);
            }
            _ => plan.rails.push(rail.clone()),
        }
    }
}

fn keep_nearest(plan: &mut Plan, most: MaxRails, seat: &Seat) {
    let nodes = |rails: &[RailPlan]| rails.iter().map(|rail| rail.numa_node).collect::<Vec<_>>();
    if let MaxRails::Count(cap) = most {
        // Rails whose link is down stand last, and are drawn on only if the others are too few.
        let working = plan.rails.iter().filter(|rail| rail.link_up).count();
        let candidates = &plan.rails[..working.max(cap).min(plan.rails.len())];
        let chosen = seat.choose(&nodes(candidates), cap);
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
    let near = seat.near(&nodes(&plan.rails));
    for (rail, near) in plan.rails.iter_mut().zip(near) {
        rail.near = near;
    }
}
