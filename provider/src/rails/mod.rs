//! Rails: endpoints of other providers, opened as discovery planned them.

pub mod knock;
pub mod polling;
mod port;
mod rxm;

use plait_config::RailPlan;
use plait_engine::{Family, LocalRail, Nanos, RailAddress, RailError, RailRefusal};
use plait_ffi::{Cq, Domain, Error, Fabric, sockaddr, sys};

pub use self::port::Port;
use crate::log;

/// Receive buffers of a port. A socket buffers by itself, and few buffers stay in the cache.
const TCP_RECEIVES: usize = 16;
const OTHER_RECEIVES: usize = 64;
const CONTACT_RECEIVES: usize = 4;

pub struct Rail {
    /// `None` while it cannot be reopened.
    pub port: Option<Port>,
    /// Listens at the rail's first address once `port` has moved, for peers that know no other.
    pub contact: Option<Port>,
    pub lookout: Option<Lookout>,
    pub plan: RailPlan,
    pub fabric: Fabric,
    domain: Domain,
    home: RailAddress,
    /// It is polled at every turn until then.
    hot_until: Nanos,
}

/// A queue that is bound to nothing. The tcp provider drives a whole domain from one set of
/// sockets, so any of its queues can be slept on. The ports' own then need no wait object, which
/// would be signalled for every completion.
pub struct Lookout {
    pub cq: Cq,
    /// As [`Port::watched_in`].
    pub watched_in: u64,
}

impl Lookout {
    fn open(plan: &RailPlan, domain: &Domain) -> Option<Self> {
        let open = || Cq::open_with_fds(domain, 1).ok();
        let cq = matches!(&*plan.provider, "tcp" | "net").then(open)??;
        Some(Self { cq, watched_in: 0 })
    }
}

impl Rail {
    /// Takes `tcp_port` if that is free: addresses that differ little fit more to a name.
    pub fn open(plan: RailPlan, tcp_port: Option<u16>) -> Result<Self, Error> {
        rxm::avoid_crashes(&plan);
        let (fabric, domain) = plan.open()?;
        let lookout = Lookout::open(&plan, &domain);
        let open = |number| open_port(&plan, &domain, number, lookout.is_none());
        let at_port = tcp_port
            .filter(|_| plan.is_tcp)
            .and_then(|number| open(number).ok());
        let (port, home) = at_port.map_or_else(|| open(0), Ok)?;
        Ok(Self {
            port: Some(port),
            contact: None,
            lookout,
            plan,
            fabric,
            domain,
            home,
            hot_until: 0,
        })
    }

    pub fn tcp_port(&self) -> Option<u16> {
        self.home
            .socket()
            .filter(|_| self.plan.is_tcp)
            .map(|socket| socket.port())
    }

    pub fn home(&self) -> &RailAddress {
        &self.home
    }

    pub fn describe(&self) -> LocalRail {
        let prefix_len = self.plan.address.map_or(0, |address| address.prefix);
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

    pub fn reopen(&mut self) -> Result<RailAddress, RailError> {
        self.port = None;
        let needs_fd = self.lookout.is_none();
        if let Some(home) = self.home.socket().filter(|_| self.contact.is_none()) {
            let contact = Port::open(
                &self.domain,
                &self.plan.info_at_port(home.port()),
                CONTACT_RECEIVES,
                needs_fd,
            );
            self.contact = contact
                .inspect_err(|error| {
                    log::warning!("{} no longer listens at {home}: {error}", self.plan.label)
                })
                .ok();
        }
        let (port, address) =
            open_port(&self.plan, &self.domain, 0, needs_fd).map_err(rail_error)?;
        self.port = Some(port);
        Ok(address)
    }
}

fn open_port(
    plan: &RailPlan,
    domain: &Domain,
    number: u16,
    needs_fd: bool,
) -> Result<(Port, RailAddress), Error> {
    let port = Port::open(
        domain,
        &plan.info_at_port(number),
        if plan.is_tcp {
            TCP_RECEIVES
        } else {
            OTHER_RECEIVES
        },
        needs_fd,
    )?;
    let (name, provider) = (port.name()?, provider_number(&plan.provider));
    let address = match sockaddr::source_of(&plan.info).and_then(|_| sockaddr::decode(&name)) {
        Some(socket) => RailAddress::from_socket(provider, socket),
        None => {
            RailAddress::new(provider, Family::Opaque, &name).ok_or(Error(sys::FI_ETOOSMALL))?
        }
    };
    Ok((port, address))
}

/// Part of the wire format: only rails with equal numbers are paired.
fn provider_number(name: &str) -> u8 {
    const KNOWN: [&str; 7] = [
        "tcp",
        "net",
        "tcp;ofi_rxm",
        "net;ofi_rxm",
        "verbs;ofi_rxm",
        "cxi",
        "efa",
    ];
    let other = || {
        16 + name.bytes().fold(0_u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        }) % 48
    };
    KNOWN
        .iter()
        .position(|known| *known == name)
        .map_or_else(other, |index| index as u32) as u8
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
