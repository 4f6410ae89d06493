//! Decides which rails this process uses: those that `FI_PLAIT_RAILS` names, or else every usable
//! interface of the fastest kind present. It opens nothing, prints nothing and sends nothing.

mod interfaces;
mod locality;
mod offers;
mod plan;
mod routes;

use std::collections::HashMap;

use crate::profile::{Profile, kinds};
use crate::rails::{Group, RailList};
use crate::settings::{RAILS, SettingError, Settings};
use crate::{MAX_RAILS, launcher};
use interfaces::Interface;
use locality::Seat;
use offers::{LINK_DOWN, Offers, Survey};
pub use plan::{PassedOver, Plan, RailPlan};

/// What is wrong with the list of rails, and what would be right.
struct Refusal {
    problem: String,
    choices: String,
}

/// Plans the rails. `auth_key` is the application's, for those that take one.
pub fn discover(settings: &Settings, auth_key: Option<&[u8]>) -> Result<Plan, SettingError> {
    let survey = Survey {
        interfaces: interfaces::list(),
        auth_key,
    };
    plan(settings, &survey).map_err(|Refusal { problem, choices }| SettingError {
        variable: RAILS.variable,
        value: settings.text_of(&RAILS).into(),
        problem,
        choices,
    })
}

fn plan(settings: &Settings, survey: &Survey) -> Result<Plan, Refusal> {
    let mut plan = match &settings.rails {
        Some(list) => named_rails(list, survey)?,
        None => fastest_rails(survey),
    };
    plan.rails.sort_by_key(|rail| !rail.link_up);
    number_repeats(&mut plan.rails);
    drop_shared_routes(&mut plan, &survey.interfaces);
    keep_nearest(&mut plan, settings.max_rails, &Seat::of_this_process());
    match plan.rails.len() {
        0..=MAX_RAILS => Ok(plan),
        count => Err(Refusal {
            problem: format!("that makes {count} rails, and the limit is {MAX_RAILS}"),
            choices: format!("at most {MAX_RAILS} interfaces, or a cap in FI_PLAIT_MAX_RAILS"),
        }),
    }
}

fn fastest_rails(survey: &Survey) -> Plan {
    let mut plan = Plan {
        shm: true,
        ..Plan::default()
    };
    let mut fastest = None;
    for kind in kinds::automatic_kinds() {
        let offers = survey.offers(kind);
        if let Some(fastest) = fastest {
            for rail in &offers.rails {
                plan.pass_over(&rail.label, &format!("{fastest} is a faster kind"));
            }
            continue;
        }
        add_usable(
            &mut plan,
            kind,
            &offers,
            &format!("{kind} is the fastest kind present"),
        );
        if !plan.rails.is_empty() {
            fastest = Some(kind);
        } else if let Some(first) = offers.unusable.first()
            && Profile::of_kind(kind).serves_rdma_devices
        {
            let (host, device, reason) = (launcher::host_name(), &first.interface, first.reason);
            plan.warnings.push(format!(
                "RDMA device {device} on {host} is unusable ({reason}); falling back to tcp"
            ));
        }
    }
    plan
}

/// Adds every rail on offer whose link is up; loopback only if there is no other.
fn add_usable(plan: &mut Plan, kind: &str, offers: &Offers, reason: &str) {
    let leaves_node = |rail: &RailPlan| rail.link_up && !rail.is_loopback();
    let only_loopback = !offers.rails.iter().any(leaves_node);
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
}

fn named_rails(list: &RailList, survey: &Survey) -> Result<Plan, Refusal> {
    const NAMED: &str = "named in FI_PLAIT_RAILS";
    let mut plan = Plan {
        shm: list.shm,
        ..Plan::default()
    };
    let mut offered = HashMap::new();
    let mut skipped = None;
    for Group {
        provider,
        interfaces,
    } in &list.groups
    {
        let offers = &*offered
            .entry(provider)
            .or_insert_with(|| survey.offers(provider));
        let before = plan.rails.len();
        if interfaces.is_empty() {
            add_usable(&mut plan, provider, offers, NAMED);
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
        for rail in offered.remove(&group.provider).unwrap_or_default().rails {
            let used = plan.rails.iter().map(|rail| &rail.label);
            let mut seen = used.chain(plan.passed_over.iter().map(|rail| &rail.label));
            if !seen.any(|label| *label == rail.label) {
                plan.pass_over(&rail.label, "not named in FI_PLAIT_RAILS");
            }
        }
    }
    Ok(plan)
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

fn no_such_provider(provider: &str, offers: &Offers, survey: &Survey) -> Refusal {
    let mut present = vec!["shm"];
    let usable = |kind: &&str| survey.offers(kind).rails.iter().any(|rail| rail.link_up);
    present.extend(kinds::kinds().filter(usable));
    let mut problem = format!("{provider} offers no rail on {}", launcher::host_name());
    if let Some(first) = offers.unusable.first() {
        problem += &format!(" ({}: {})", first.interface, first.reason);
    }
    Refusal {
        problem,
        choices: present.join(", ") + ", or another provider with tagged RDM endpoints",
    }
}

fn no_such_interface(provider: &str, name: &str, offers: &Offers, survey: &Survey) -> Refusal {
    if offers.rails.is_empty() {
        return no_such_provider(provider, offers, survey);
    }
    let host = launcher::host_name();
    let unusable = offers
        .unusable
        .iter()
        .find(|it| it.interface.eq_ignore_ascii_case(name));
    let names: Vec<_> = offers.rails.iter().map(|rail| &*rail.interface).collect();
    Refusal {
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

fn keep_nearest(plan: &mut Plan, cap: Option<usize>, seat: &Seat) {
    let nodes = |rails: &[RailPlan]| rails.iter().map(|rail| rail.numa_node).collect::<Vec<_>>();
    if let Some(cap) = cap {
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
