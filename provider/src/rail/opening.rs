//! All of libfabric's objects that one rail has. They move between threads only together.

use plait_config::RailPlan;
use plait_engine::{RailAddress, RailError};
use plait_ffi::{Domain, Error, Fabric, Info};

use super::endpoint::RailEndpoint;
use super::site::Site;
use super::{names, rail_error};
use crate::process;

/// Free receive buffers of the endpoint that stays at a rail's first address.
const CONTACT_RECEIVES: usize = 4;

pub struct Opening {
    /// `None` while it cannot be reopened.
    pub data: Option<RailEndpoint>,
    /// Listens at the rail's first address once `data` has moved, for peers that know no other.
    pub contact: Option<RailEndpoint>,
    plan: RailPlan,
    /// For all its endpoints, unless each needs its own.
    shared: Option<(Fabric, Domain)>,
}

// SAFETY: it opens its own fabrics, and owns all that is opened from them and all memory of its
// endpoints. Endpoints are only lent, and never change rails, so everything moves together.
unsafe impl Send for Opening {}

impl Opening {
    /// Takes `tcp_port` if that is free: addresses that differ little fit more to a name.
    pub fn open(plan: RailPlan, tcp_port: Option<u16>) -> Result<(Self, RailAddress), Error> {
        process::set_defaults(plan.profile.variables_at_open());
        let shared = (!plan.profile.domain_per_opening)
            .then(|| plan.open())
            .transpose()?;
        let mut opening = Self {
            data: None,
            contact: None,
            plan,
            shared,
        };
        let wanted = tcp_port.filter(|_| opening.plan.profile.shares_port_number);
        let at_port = wanted.map(|number| opening.plan.info_at_port(number));
        let at_port = at_port.and_then(|info| opening.open_data(&info).ok());
        let home = at_port.map_or_else(|| opening.open_data(&opening.plan.info_at_port(0)), Ok)?;
        Ok((opening, home))
    }

    /// May take seconds.
    pub fn reopen(&mut self, home: &RailAddress) -> Result<RailAddress, RailError> {
        // This comes first, so that the first address refuses for no longer than it must.
        let at_home = names::info_at(&self.plan, home).filter(|_| self.contact.is_none());
        let contact_site = at_home.map(|info| (info, self.open_site()));
        self.data = None;
        if let Some((info, site)) = contact_site {
            self.open_contact(site, &info, home);
        }
        self.open_data(&self.plan.info_at_port(0))
            .map_err(rail_error)
    }

    /// Closes its endpoints, and opens them again where they were.
    pub fn renew(&mut self, home: &RailAddress) -> Result<RailAddress, RailError> {
        let info_at = |address| names::info_at(&self.plan, address).ok_or(Error::INVALID);
        let current = self
            .data
            .as_ref()
            .ok_or(Error::INVALID)
            .and_then(RailEndpoint::name);
        let current = current.and_then(|name| names::address_of(&self.plan, &name));
        let at_current = current.as_ref().map_err(|error| *error).and_then(info_at);
        if let Ok(at_home) = info_at(home)
            && self.contact.take().is_some()
        {
            self.open_contact(self.open_site(), &at_home, home);
        }
        self.data = None;
        at_current
            .and_then(|info| self.open_data(&info))
            .map_err(rail_error)
    }

    fn open_site(&self) -> Result<Site, Error> {
        Site::open(&self.plan, self.shared.as_ref())
    }

    fn open_contact(&mut self, site: Result<Site, Error>, info: &Info, home: &RailAddress) {
        let Self { plan, .. } = &*self;
        self.contact = site
            .and_then(|site| RailEndpoint::open(site, plan.profile, info, CONTACT_RECEIVES))
            .inspect_err(|error| {
                tracing::warn!("{} no longer listens at {home}: {error}", plan.label)
            })
            .ok();
    }

    fn open_data(&mut self, info: &Info) -> Result<RailAddress, Error> {
        let (site, profile) = (
            self.open_site()?.with_wait_queue(&self.plan),
            self.plan.profile,
        );
        let endpoint = RailEndpoint::open(site, profile, info, profile.posted_receives)?;
        let address = names::address_of(&self.plan, &endpoint.name()?)?;
        self.data = Some(endpoint);
        Ok(address)
    }
}
