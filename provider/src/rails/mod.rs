//! Rails: endpoints of other providers, opened as discovery planned them.

pub mod knock;
pub mod polling;
mod port;
mod site;

use plait_config::RailPlan;
use plait_engine::wire::provider::provider_number;
use plait_engine::{Family, LocalRail, Nanos, RailAddress, RailError, RailRefusal};
use plait_ffi::{Domain, Error, Fabric, sockaddr, sys};

pub use self::port::Port;
use self::site::Site;
use crate::{log, process};

/// Free receive buffers of the port that stays at a rail's first address.
const CONTACT_RECEIVES: usize = 4;

pub struct Rail {
    /// `None` while it cannot be reopened.
    port: Option<Port>,
    /// Listens at the rail's first address once `port` has moved, for peers that know no other.
    contact: Option<Port>,
    pub plan: RailPlan,
    /// For all its ports, unless each needs its own.
    shared: Option<(Fabric, Domain)>,
    home: RailAddress,
    /// It is polled at every turn until then.
    hot_until: Nanos,
}

// SAFETY: a rail opens its own fabrics, and owns all that is opened from them and all memory of
// its ports. Ports are only lent, and never change rails, so everything moves together.
unsafe impl Send for Rail {}

impl Rail {
    /// Takes `tcp_port` if that is free: addresses that differ little fit more to a name.
    pub fn open(plan: RailPlan, tcp_port: Option<u16>) -> Result<Self, Error> {
        process::set_defaults(plan.profile.variables_at_open());
        let shared = (!plan.profile.domain_per_opening)
            .then(|| plan.open())
            .transpose()?;
        let open = |number| open_port(&plan, Site::open(&plan, shared.as_ref())?, number);
        let at_port = tcp_port
            .filter(|_| plan.profile.shares_port_number)
            .and_then(|number| open(number).ok());
        let (port, home) = at_port.map_or_else(|| open(0), Ok)?;
        Ok(Self {
            port: Some(port),
            contact: None,
            plan,
            shared,
            home,
            hot_until: 0,
        })
    }

    pub fn tcp_port(&self) -> Option<u16> {
        self.home
            .socket()
            .filter(|_| self.plan.profile.shares_port_number)
            .map(|socket| socket.port())
    }

    pub fn home(&self) -> &RailAddress {
        &self.home
    }

    pub fn describe(&self) -> LocalRail {
        let prefix_len = self.plan.address.map_or(0, |address| address.prefix_len());
        LocalRail {
            name: self.plan.label.clone(),
            address: self.home.clone(),
            prefix_len,
            near: self.plan.near,
        }
    }

    #[inline]
    pub fn port(&mut self) -> Result<&mut Port, RailRefusal> {
        self.port
            .as_mut()
            .ok_or_else(|| refusal(Error(sys::FI_ENETDOWN)))
    }

    /// `None` while the rail cannot be reopened.
    pub fn data_port(&mut self) -> Option<&mut Port> {
        self.port.as_mut()
    }

    pub fn ports(&mut self) -> impl Iterator<Item = &mut Port> {
        self.port.iter_mut().chain(&mut self.contact)
    }

    pub fn reopen(&mut self) -> Result<RailAddress, RailError> {
        let open_site = || Site::open(&self.plan, self.shared.as_ref());
        // This comes first, so that the first address refuses for no longer than it must.
        let home = self.home.socket().filter(|_| self.contact.is_none());
        let contact_site = home.map(|home| (home, open_site()));
        self.port = None;
        if let Some((home, site)) = contact_site {
            self.contact = site
                .and_then(|site| Port::open(site, &self.plan, home.port(), CONTACT_RECEIVES))
                .inspect_err(|error| {
                    log::warning!("{} no longer listens at {home}: {error}", self.plan.label)
                })
                .ok();
        }
        let opened = open_site().and_then(|site| open_port(&self.plan, site, 0));
        let (port, address) = opened.map_err(rail_error)?;
        self.port = Some(port);
        Ok(address)
    }
}

fn open_port(plan: &RailPlan, site: Site, number: u16) -> Result<(Port, RailAddress), Error> {
    let receives = plan.profile.posted_receives;
    let port = Port::open(site.with_lookout(plan), plan, number, receives)?;
    let (name, provider) = (port.name()?, provider_number(&plan.provider));
    let address = match sockaddr::source_of(&plan.info).and_then(|_| sockaddr::decode(&name)) {
        Some(socket) => RailAddress::from_socket(provider, socket),
        None => {
            RailAddress::new(provider, Family::Opaque, &name).ok_or(Error(sys::FI_ETOOSMALL))?
        }
    };
    Ok((port, address))
}

pub fn rail_error(error: Error) -> RailError {
    RailError {
        code: error.0,
        text: error.to_string().to_lowercase(),
        refused: error.0 == sys::FI_ECONNREFUSED,
    }
}

#[inline]
pub fn refusal(error: Error) -> RailRefusal {
    if error == Error::AGAIN {
        RailRefusal::Busy
    } else {
        RailRefusal::Failed(rail_error(error))
    }
}
