//! Which rails a rank is to open: those that `FI_PLAIT_RAILS` names, or else the usable interfaces
//! of the fastest kind present; and of a kind that ranks share out, its own share.

use super::links::Reach;
use super::locality::Seat;
use super::offers::{LINK_DOWN, Offers, Survey};
use super::sharing::Nics;
use super::{OfferId, Plan, RailPlan, ports, refusals, standby, tcp_variables, trimming};
use crate::profile::{Profile, kinds};
use crate::rails::{Group, Link, Selection, Selector};
use crate::settings::{MaxRails, Settings};
use crate::{MAX_RAILS, launcher};

const WITHOUT_THEM: &str = "going on with the other rails";
const NAMED: &str = "named in FI_PLAIT_RAILS";
const EXCLUDED: &str = "excluded in FI_PLAIT_RAILS";
/// The kind whose rails are the network interfaces.
const TCP: &str = "tcp";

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
            Some(list) => self.own_link(&list.links)?,
            None => self.link(&Link::automatic())?,
        };
        plan.rails.sort_by_key(|rail| !rail.link_up);
        trimming::number_repeats(&mut plan.rails);
        ports::drop_shared_routes(&mut plan, &self.survey.interfaces);
        standby::hold_back_lesser_links(&mut plan);
        plan.standby = plan.rails.extract_if(.., |rail| rail.is_standby).collect();
        ports::warn_of_arp_flux(&mut plan);
        trimming::keep_nearest(&mut plan, self.settings.max_rails, self.seat);
        trimming::keep_within_limit(&mut plan);
        if self.survey.auth_key.is_some() {
            plan.warnings.extend(unused_key(&plan));
        }
        if plan.all_rails().any(|rail| rail.profile.connect_probes) {
            plan.warnings.extend(tcp_variables::ports().err());
        }
        match plan.all_rails().count() {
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

    /// Of LNX's links, a rank takes the nearest, going by the first rail of each. Equals go in turn.
    fn own_link(&self, links: &[Link]) -> Result<Plan, BadList> {
        let plans = links.iter().map(|link| self.link(link));
        let mut plans = plans.collect::<Result<Vec<_>, _>>()?;
        let first_slot = |plan: &Plan| plan.rails.first().map(RailPlan::slot).unwrap_or_default();
        let slots = Vec::from_iter(plans.iter().map(first_slot));
        let mut plan = plans.remove(self.seat.choose(&slots, 1)[0]);
        for other in &mut plan.passed_over {
            let mut rails = plans.iter().flat_map(|plan| &plan.rails);
            if rails.any(|rail| rail.label == other.label) {
                other.reason = "in a link of FI_PLAIT_RAILS that other ranks take".into();
            }
        }
        Ok(plan)
    }

    fn link(&self, link: &Link) -> Result<Plan, BadList> {
        let mut plan = Plan {
            shm: link.shm,
            ..Plan::default()
        };
        let (reserve, primaries): (Vec<_>, Vec<_>) =
            link.groups.iter().partition(|group| group.is_standby);
        plan.shm |= !primaries.is_empty() && primaries.iter().all(|it| self.as_name(it).is_some());
        let (mut kinds, mut skipped) = (Vec::new(), None);
        for group in primaries.into_iter().chain(reserve) {
            let before = plan.rails.len();
            if group.is_automatic() {
                self.add_fastest(&mut plan, &group.interfaces)?;
            }
            for (kind, interfaces) in self.by_kind(group)? {
                skipped = self.add_named(&mut plan, &kind, &interfaces)?.or(skipped);
                kinds.push(kind);
            }
            if group.is_standby {
                hold_back(&mut plan, before, &group.interfaces, self.as_name(group));
            }
            let excluded = group.interfaces.excluded.iter();
            let unmet =
                Vec::from_iter(excluded.flat_map(|it| unmet_exclusion(it, &plan, self.survey)));
            plan.warnings.extend(unmet);
        }
        if let Some(refusal) = skipped.filter(|_| plan.rails.is_empty()) {
            return Err(refusal);
        }
        let offered = kinds.iter().flat_map(|kind| self.offers(kind).rails);
        offered.for_each(|rail| plan.pass_over(&rail.label, "not named in FI_PLAIT_RAILS"));
        let mut seen = Vec::from_iter(plan.rails.iter().map(|rail| rail.label.clone()));
        // The ports of a device share a label, so each of their reasons stands.
        plan.passed_over.retain(|it| {
            let is_news = !seen.contains(&it.label) || it.reason.contains("at its interface");
            seen.push(it.label.clone());
            is_news
        });
        Ok(plan)
    }

    /// A word that was read as a provider's name, if it is an interface's or a device's.
    fn as_name(&self, group: &Group) -> Option<Selector> {
        let word = group.provider.as_ref()?;
        let may_be =
            group.interfaces == Selection::default() && kinds::kinds().all(|it| it != word);
        let name = Selector::Name(word.clone());
        (may_be && self.kind_with(&name).is_some()).then_some(name)
    }

    /// A network interface's name means tcp, as it does to Open MPI and UCX.
    fn kind_with(&self, selector: &Selector) -> Option<&'static str> {
        let mut kinds = std::iter::once(TCP).chain(kinds::automatic_kinds());
        kinds.find(|kind| selector.is_among(&self.offers(kind)))
    }

    /// What a group names, for each kind that it draws on.
    fn by_kind(&self, group: &Group) -> Result<Vec<(String, Selection)>, BadList> {
        let name = self.as_name(group);
        if let Some(kind) = group.provider.clone().filter(|_| name.is_none()) {
            return Ok(vec![(kind, group.interfaces.clone())]);
        }
        let mut parts = Vec::<(String, Selection)>::new();
        for selector in name.iter().chain(&group.interfaces.included) {
            let kind = match (self.kind_with(selector), selector) {
                (None, Selector::Name(name)) => return Err(self.no_such_name(name)),
                (kind, _) => kind.unwrap_or(TCP),
            };
            match parts.iter_mut().find(|part| part.0 == kind) {
                Some((_, selection)) => selection.included.push(selector.clone()),
                None => parts.push((
                    kind.into(),
                    Selection {
                        included: vec![selector.clone()],
                        excluded: group.interfaces.excluded.clone(),
                    },
                )),
            }
        }
        Ok(parts)
    }

    fn no_such_name(&self, name: &str) -> BadList {
        let rails = kinds::automatic_kinds().flat_map(|kind| self.offers(kind).rails);
        BadList {
            problem: format!(
                "{} has no interface or device {name}",
                launcher::host_name()
            ),
            choices: Vec::from_iter(rails.map(|rail| rail.interface)).join(", "),
        }
    }

    /// What is on offer where the user names no interface: all but the excluded, and of tcp only
    /// what its own variable allows.
    fn unnamed(
        &self,
        plan: &mut Plan,
        kind: &str,
        selection: &Selection,
    ) -> Result<Offers, BadList> {
        let mut narrow = |offers: &Offers, selection: &Selection, reason: &str| {
            let gone = offers
                .rails
                .iter()
                .filter(|it| selection.apply(it).is_none());
            gone.for_each(|rail| plan.pass_over(&rail.label, reason));
            selection.narrow(offers)
        };
        let all = self.offers(kind);
        let offers = narrow(&all, selection, EXCLUDED);
        let is_tcp = Profile::of_kind(kind).rail_per_interface;
        let Some((variable, allowed)) = tcp_variables::interfaces().filter(|_| is_tcp) else {
            return Ok(offers);
        };
        let bad = |problem: String| BadList {
            problem: format!("{variable} chooses the tcp interfaces, but {problem}"),
            choices: Vec::from_iter(all.rails.iter().map(|it| &*it.interface)).join(", "),
        };
        let allowed = allowed.map_err(bad)?;
        match allowed.included.iter().find(|it| !it.is_among(&all)) {
            Some(missing) => Err(bad(format!("{} has no {missing}", launcher::host_name()))),
            None => Ok(narrow(
                &offers,
                &allowed,
                &format!("ruled out by {variable}"),
            )),
        }
    }

    fn add_fastest(&self, plan: &mut Plan, selection: &Selection) -> Result<(), BadList> {
        let before = plan.rails.len();
        let (mut fastest, mut given_way) = (None, Vec::new());
        for kind in kinds::automatic_kinds() {
            if let Some(fastest) = fastest {
                self.add_slower_kind(plan, kind, fastest, selection);
                continue;
            }
            let mut offers = self.unnamed(plan, kind, selection)?;
            if kind != TCP {
                drop_slow_nics(plan, &mut offers);
            }
            let reason = match given_way.iter().any(has_refusals) {
                true => format!("{kind} is the fastest kind that opens"),
                false => format!("{kind} is the fastest kind present"),
            };
            self.add_kind(plan, kind, &offers, &reason);
            if plan.rails.len() == before {
                given_way.push((kind, offers));
            } else {
                fastest = Some(kind);
            }
        }
        let chosen = plan.rails[before..].iter_mut();
        chosen.for_each(|rail| rail.is_automatic = true);
        let instead = fastest.unwrap_or("shared memory alone");
        plan.warnings.extend(fallback(&given_way, instead));
        Ok(())
    }

    /// tcp stands by, unless the application's key shows that it wants its traffic kept apart.
    fn add_slower_kind(&self, plan: &mut Plan, kind: &str, fastest: &str, selection: &Selection) {
        if kind == TCP && self.survey.auth_key.is_none() {
            let offers = self.unnamed(plan, kind, selection).unwrap_or_else(|bad| {
                plan.warnings.push(bad.problem + "; no rail stands by");
                Offers::default()
            });
            let nics = self.survey.offers(fastest).rails;
            let nics = Vec::from_iter(
                nics.iter()
                    .filter(|it| standby::reason(it, &nics).is_none())
                    .cloned(),
            );
            let usable = offers.rails.iter().filter(|rail| leaves_node(rail));
            let (beside, apart): (Vec<_>, Vec<_>) =
                usable.partition(|rail| standby::is_on_one_of(rail, &nics));
            for rail in if apart.is_empty() { beside } else { apart } {
                plan.rails.push(RailPlan {
                    is_standby: true,
                    reason: format!("it stands by for {fastest}"),
                    ..rail.clone()
                });
            }
        }
        for rail in self.offers(kind).rails {
            plan.pass_over(&rail.label, &format!("{fastest} is a faster kind"));
        }
    }

    /// Adds every rail on offer that may lead to another node, or this rank's share of them. If there
    /// is none, adds those that stay within the node.
    fn add_kind(&self, plan: &mut Plan, kind: &str, offers: &Offers, reason: &str) {
        let is_enclosed = !offers.rails.iter().any(leaves_node);
        let before = plan.rails.len();
        for rail in &offers.rails {
            match rail.reach {
                _ if leaves_node(rail) => plan.add(rail, reason),
                _ if rail.link_up && is_enclosed => plan.add(rail, "there is no other interface"),
                Reach::Nowhere(why) => plan.pass_over(&rail.label, why),
                _ if !rail.link_up => plan.pass_over(&rail.label, LINK_DOWN),
                _ => plan.pass_over(&rail.label, "loopback reaches no other node"),
            }
        }
        let unusable = offers.unusable.iter();
        plan.passed_over
            .extend(unusable.map(|unusable| unusable.passed_over(kind)));
        if plan.rails.len() == before {
            return;
        }
        // Whoever asks for all interfaces does not count on these, so they may give way.
        for rail in &mut plan.rails[before..] {
            rail.is_automatic = rail.reach != Reach::Wire || rail.is_link_local();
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

    /// Returns the refusal of a name whose link is down, which counts if no rail is left.
    fn add_named(
        &self,
        plan: &mut Plan,
        kind: &str,
        selection: &Selection,
    ) -> Result<Option<BadList>, BadList> {
        let (survey, host, before) = (self.survey, launcher::host_name(), plan.rails.len());
        if selection.included.is_empty() {
            let offers = self.unnamed(plan, kind, selection)?;
            self.add_kind(plan, kind, &offers, NAMED);
            return match plan.rails.len() > before {
                true => Ok(None),
                false if offers.rails.len() < self.offers(kind).rails.len() => Err(nothing_fits(
                    kind,
                    "that is left",
                    &self.offers(kind),
                    survey,
                )),
                false => Err(no_such_provider(kind, &offers, survey)),
            };
        }
        let (all, mut skipped) = (&self.offers(kind), None);
        let (names, patterns): (Vec<_>, Vec<_>) =
            (selection.included.iter()).partition(|selector| matches!(selector, Selector::Name(_)));
        for name in names {
            if let Some(rail) = name.find(all) {
                let Some(rail) = selection.apply(&rail) else {
                    continue;
                };
                plan.add(&rail, NAMED);
                if !rail.link_up {
                    let label = &rail.label;
                    plan.warnings.push(format!(
                        "{label} on {host} carries nothing yet: {LINK_DOWN}"
                    ));
                }
                continue;
            }
            let refusal = no_such_interface(kind, &name.to_string(), all, survey);
            match all.unusable.iter().find(|it| name.fits_name(&it.interface)) {
                Some(down) if !down.link_up => {
                    plan.pass_over(&down.passed_over(kind).label, LINK_DOWN);
                    plan.warnings
                        .push(format!("{kind}:{name} on {host} is not used: {LINK_DOWN}"));
                    skipped = Some(refusal);
                }
                _ => return Err(refusal),
            }
        }
        if !patterns.is_empty() {
            let by_pattern = Selection {
                included: patterns.iter().copied().cloned().collect(),
                excluded: selection.excluded.clone(),
            };
            let mut offers = by_pattern.narrow(all);
            let named = &plan.rails[before..];
            let is_named =
                |rail: &RailPlan| named.iter().any(|it| it.offer_id() == rail.offer_id());
            offers.rails.retain(|rail| !is_named(rail));
            self.add_kind(plan, kind, &offers, NAMED);
        }
        if plan.rails.len() == before && skipped.is_none() {
            let included = Vec::from_iter(selection.included.iter().map(Selector::to_string));
            let wanted = format!("that is up and fits {}", included.join(" or "));
            return Err(nothing_fits(kind, &wanted, all, survey));
        }
        for unmet in patterns.iter().filter(|it| !it.is_among(all)) {
            plan.warnings
                .push(format!("no {kind} interface on {host} fits {unmet}"));
        }
        Ok(skipped)
    }
}

fn leaves_node(rail: &RailPlan) -> bool {
    rail.link_up && !rail.is_loopback() && !matches!(rail.reach, Reach::Nowhere(_))
}

/// An RDMA endpoint is too costly to stand by in every rank. tcp does, on the same port.
fn drop_slow_nics(plan: &mut Plan, offers: &mut Offers) {
    let all = offers.rails.clone();
    let is_slow = |rail: &mut RailPlan| rail.link_up && standby::reason(rail, &all).is_some();
    for slow in offers.rails.extract_if(.., is_slow) {
        plan.pass_over(&slow.label, "far slower than the best of its kind");
    }
}

/// Makes standby rails of those from `first` on. One that is in the plan already stands by if it is
/// singled out, and otherwise stays as it is.
fn hold_back(plan: &mut Plan, first: usize, selection: &Selection, name: Option<Selector>) {
    let is_singled_out = name.is_some() || !selection.included.is_empty();
    for mut rail in plan.rails.split_off(first) {
        rail.is_standby = true;
        rail.reason = format!("{NAMED}, to stand by");
        let mut earlier = plan.rails[..first].iter_mut();
        match earlier.find(|it| it.offer_id() == rail.offer_id()) {
            Some(earlier) if is_singled_out => *earlier = rail,
            Some(_) => {}
            None => plan.rails.push(rail),
        }
    }
}

fn nothing_fits(kind: &str, wanted: &str, offers: &Offers, survey: &Survey) -> BadList {
    if offers.rails.is_empty() {
        return no_such_provider(kind, offers, survey);
    }
    let describe = |rail: &RailPlan| match rail.address {
        Some(address) => format!("{} ({})", rail.interface, address.trunc()),
        None => rail.interface.clone(),
    };
    BadList {
        problem: format!("{} has no {kind} interface {wanted}", launcher::host_name()),
        choices: Vec::from_iter(offers.rails.iter().map(describe)).join(", "),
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
    let keyless = plan.all_rails().filter(|rail| !rail.has_key());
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

/// NCCL takes a name for a prefix, and what it would have left out is used here.
fn unmet_exclusion(selector: &Selector, plan: &Plan, survey: &Survey) -> Option<String> {
    let Selector::Name(name) = selector else {
        return None;
    };
    let is_there = survey.interfaces.iter().any(|it| it.name == *name)
        || plan.passed_over.iter().any(|it| it.label.ends_with(name));
    let rail = plan
        .rails
        .iter()
        .find(|it| it.interface.starts_with(name))?;
    let (label, host) = (&rail.label, launcher::host_name());
    (!is_there && rail.interface != *name).then(|| {
        format!("^{name} excludes nothing on {host}, and {label} is used; did you mean ^{name}*?")
    })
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
