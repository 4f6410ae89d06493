//! All of libfabric's objects that one rail has. They move between threads only together.

use plait_config::RailPlan;
use plait_engine::wire::provider::provider_number;
use plait_engine::{Family, RailAddress, RailError};
use plait_ffi::{Domain, Error, Fabric, sockaddr, sys};

use super::endpoint::RailEndpoint;
use super::rail_error;
use super::site::Site;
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
        let at_port = wanted.and_then(|number| opening.open_data(number).ok());
        let home = at_port.map_or_else(|| opening.open_data(0), Ok)?;
        Ok((opening, home))
    }

    /// May take seconds.
    pub fn reopen(&mut self, home: &RailAddress) -> Result<RailAddress, RailError> {
        // This comes first, so that the first address refuses for no longer than it must.
        let home = home.socket().filter(|_| self.contact.is_none());
        let contact_site = home.map(|home| (home, self.open_site()));
        self.data = None;
        if let Some((home, site)) = contact_site {
            let contact = site.and_then(|site| {
                RailEndpoint::open(site, &self.plan, home.port(), CONTACT_RECEIVES)
            });
            self.contact = contact
                .inspect_err(|error| {
                    tracing::warn!("{} no longer listens at {home}: {error}", self.plan.label)
                })
                .ok();
        }
        self.open_data(0).map_err(rail_error)
    }

    fn open_site(&self) -> Result<Site, Error> {
        Site::open(&self.plan, self.shared.as_ref())
    }

    fn open_data(&mut self, port: u16) -> Result<RailAddress, Error> {
        let (site, plan) = (self.open_site()?.with_wait_queue(&self.plan), &self.plan);
        let endpoint = RailEndpoint::open(site, plan, port, plan.profile.posted_receives)?;
        let (name, provider) = (endpoint.name()?, provider_number(&plan.provider));
        let address = match sockaddr::source_of(&plan.info).and_then(|_| sockaddr::decode(&name)) {
            Some(socket) => RailAddress::from_socket(provider, socket),
            None => {
                RailAddress::new(provider, Family::Opaque, &name).ok_or(Error(sys::FI_ETOOSMALL))?
            }
        };
        self.data = Some(endpoint);
        Ok(address)
    }
}
