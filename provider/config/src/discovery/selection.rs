//! Which of a provider's offers a name, a glob or a subnet stands for.

use glob::MatchOptions;

use super::RailPlan;
use super::offers::Offers;
use crate::rails::{Selection, Selector};

impl Selector {
    /// A device also answers to its network interface. A glob passes altnames by, which few people see.
    fn fits(&self, rail: &RailPlan) -> bool {
        let usual = std::iter::once(&rail.interface).chain(&rail.netdev);
        let mut names = usual.chain(rail.other_names.iter().filter(|name| match self {
            Self::Glob(_) => name.contains(':'),
            _ => true,
        }));
        match self {
            Self::Subnet(subnet) => rail.address.is_some_and(|it| subnet.contains(&it.addr())),
            _ => names.any(|name| self.fits_name(name)),
        }
    }

    pub(super) fn fits_name(&self, name: &str) -> bool {
        let in_any_case = MatchOptions {
            case_sensitive: false,
            ..MatchOptions::new()
        };
        match self {
            Self::Name(own) => own.eq_ignore_ascii_case(name),
            Self::Glob(glob) => glob.matches_with(name, in_any_case),
            Self::Subnet(_) => false,
        }
    }

    /// Whether it stands for any of them, usable or not.
    pub(super) fn is_among(&self, offers: &Offers) -> bool {
        let mut addresses = offers.rails.iter().flat_map(RailPlan::addresses);
        addresses.any(|rail| self.fits(rail))
            || (offers.unusable.iter()).any(|it| self.fits_name(&it.interface))
    }

    /// The one rail that a name stands for.
    pub(super) fn find(&self, offers: &Offers) -> Option<RailPlan> {
        let is_exact = |rail: &&RailPlan| matches!(self, Self::Name(it) if *it == rail.interface);
        let mut rails = offers.rails.iter().filter(is_exact).chain(&offers.rails);
        rails.find_map(|rail| rail.narrowed(|it| self.fits(it)))
    }
}

impl Selection {
    /// The rail with those of its addresses that are selected, if any is.
    pub(super) fn apply(&self, rail: &RailPlan) -> Option<RailPlan> {
        let is_excluded = |it: &RailPlan| self.excluded.iter().any(|selector| selector.fits(it));
        let is_included = |it: &RailPlan| {
            self.included.is_empty() || self.included.iter().any(|selector| selector.fits(it))
        };
        // Who excludes a port's subnet does not want it back by its link-local address.
        let is_cut = rail.addresses().any(is_excluded);
        rail.narrowed(|it| is_included(it) && !is_excluded(it) && !(is_cut && it.is_link_local()))
    }

    pub(super) fn narrow(&self, offers: &Offers) -> Offers {
        let is_in = |list: &[Selector], name| list.iter().any(|it| it.fits_name(name));
        let unusable = offers.unusable.iter().filter(|it| {
            (self.included.is_empty() || is_in(&self.included, &it.interface))
                && !is_in(&self.excluded, &it.interface)
        });
        Offers {
            rails: Vec::from_iter(offers.rails.iter().filter_map(|rail| self.apply(rail))),
            unusable: unusable.cloned().collect(),
        }
    }
}
