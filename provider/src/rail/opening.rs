//! All of libfabric's objects that one rail has. They move between threads only together.

use plait_config::RailPlan;
use plait_engine::{RailAddress, RailError};
use plait_ffi::{Domain, Error, Fabric, Info, sys};

use super::endpoint::RailEndpoint;
use super::site::Site;
use super::{names, rail_error};
use crate::process;

/// Free receive buffers of the endpoint that stays at a rail's first address.
const CONTACT_RECEIVES: usize = 4;
/// So many callers leave about 64 KiB in a provider that remembers them.
const DEPARTURES: usize = 256;
/// Another rank may take a port between the look and the listening.
const PORT_TRIES: usize = 8;

pub struct Opening {
    /// `None` while it cannot be reopened.
    pub data: Option<RailEndpoint>,
    /// Listens at the rail's first address once `data` has moved, for peers that know no other.
    pub contact: Option<RailEndpoint>,
    pub plan: RailPlan,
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
        let home = at_port.map_or_else(|| opening.open_data_anywhere(), Ok)?;
        Ok((opening, home))
    }

    pub fn is_worth_renewing(&self) -> bool {
        let departures = self.data.as_ref().and_then(RailEndpoint::departures);
        let least = if self.contact.is_some() {
            1
        } else {
            DEPARTURES
        };
        self.plan.profile.remembers_callers && departures >= Some(least)
    }

    /// May take seconds. A rail that is only renewed returns to its first address, and one
    /// whose interface has a new address takes its first port there.
    pub fn reopen(&mut self, home: &RailAddress) -> Result<RailAddress, RailError> {
        let starts_over = self.plan.follow_interface() || self.is_worth_renewing();
        let at_home = names::info_at(&self.plan, home);
        if let Some(info) = at_home.as_ref().filter(|_| starts_over) {
            (self.data, self.contact) = (None, None);
            if let Ok(address) = self.open_data(info) {
                return Ok(address);
            }
        }
        // This comes first, so that the first address refuses for no longer than it must.
        let at_home = at_home.filter(|_| self.contact.is_none());
        let contact_site = at_home.map(|info| (info, self.open_site()));
        self.data = None;
        if let Some((info, site)) = contact_site {
            let (profile, label) = (self.plan.profile, &self.plan.label);
            self.contact = site
                .and_then(|site| RailEndpoint::open(site, profile, &info, CONTACT_RECEIVES))
                .inspect_err(|error| tracing::warn!("{label} no longer listens at {home}: {error}"))
                .ok();
        }
        self.open_data_anywhere().map_err(rail_error)
    }

    fn open_data_anywhere(&mut self) -> Result<RailAddress, Error> {
        let taken = Err(Error(sys::FI_EADDRINUSE));
        for _ in 0..PORT_TRIES {
            let outcome = self.open_data(&self.plan.info_at_free_port()?);
            if outcome != taken {
                return outcome;
            }
        }
        taken
    }

    fn open_site(&self) -> Result<Site, Error> {
        Site::open(&self.plan, self.shared.as_ref())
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
