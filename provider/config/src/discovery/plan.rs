//! The outcome of discovery: the rails to open, those passed over, and the reason for each.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, TcpListener};

use ipnet::IpNet;
use plait_ffi::{Domain, Error, Fabric, Info, sockaddr, sys};

use super::links::Reach;
use super::locality::Slot;
use super::sharing::{Nic, Subnet};
use super::{interfaces, routes, tcp_variables};
use crate::Profile;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Whether peers on this node are reached through shared memory.
    pub shm: bool,
    /// Those whose link is down come last.
    pub rails: Vec<RailPlan>,
    /// They carry nothing while another rail reaches the peer. With `rails`, and the aliases of
    /// both, they are at most [`crate::MAX_RAILS`].
    pub standby: Vec<RailPlan>,
    pub passed_over: Vec<PassedOver>,
    /// Lines for stderr, without their prefix.
    pub warnings: Vec<String>,
    /// They are among the warnings too.
    pub shared_ports: Vec<SharedPort>,
}

/// Two rails whose packets leave or arrive by one port, and a line that has the cure.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct SharedPort {
    pub rails: [String; 2],
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct RailPlan {
    /// The rail's name in messages and statistics: `tcp:eth0`; `tcp:eth0#2` for a repeat.
    pub label: String,
    /// As libfabric has it: `net`, `tcp`, `verbs;ofi_rxm`.
    pub provider: String,
    pub profile: &'static Profile,
    /// The network interface for tcp, and libfabric's domain for the others.
    pub interface: String,
    /// The network interface that holds [`Self::address`].
    pub netdev: Option<String>,
    /// The rail's own IP address, with the length of its subnet's prefix.
    pub address: Option<IpNet>,
    pub link_up: bool,
    /// The link's nominal speed.
    pub speed_mbit: Option<u64>,
    pub numa_node: Option<u32>,
    /// No rail of the plan is nearer to this process's GPU, or else to its NUMA node.
    pub near: bool,
    pub mtu: Option<u32>,
    pub is_standby: bool,
    /// The same rail at its interface's other addresses, for peers that the first does not reach.
    pub aliases: Vec<RailPlan>,
    /// Why it is used.
    pub reason: String,
    pub info: Info,
    /// plait has chosen it, so it may give way.
    pub is_automatic: bool,
    pub(super) reach: Reach,
    pub(super) is_virtual: bool,
    pub(super) pci_address: Option<String>,
    /// Altnames, its address's label, and `mlx5_0:1`.
    pub(super) other_names: Vec<String>,
    pub(super) netdev_index: u32,
    /// All that the interface had when it was found.
    pub(super) netdev_addresses: Vec<IpNet>,
}

/// What a rail opens. Its label cannot tell: the ports of one device share theirs, and are numbered
/// anew in each plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OfferId {
    kind: String,
    interface: String,
    netdev: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct PassedOver {
    pub label: String,
    pub reason: String,
}

impl RailPlan {
    /// Opens the rail's fabric and domain. Endpoints open on it from [`Self::info`].
    pub fn open(&self) -> Result<(Fabric, Domain), Error> {
        let fabric = Fabric::open(&self.info)?;
        let domain = Domain::open(&fabric, &self.info)?;
        Ok((fabric, domain))
    }

    pub fn offer_id(&self) -> OfferId {
        OfferId {
            kind: self.kind().into(),
            interface: self.interface.clone(),
            netdev: self.netdev.clone(),
        }
    }

    /// [`Self::info`] for an endpoint at a given port. A rail without IP has none, and ignores it.
    pub fn info_at_port(&self, port: u16) -> Info {
        let mut info = self.info.clone();
        if let Some(mut socket) = self.socket() {
            socket.set_port(port);
            info.set_src_addr(&sockaddr::encode(socket));
        }
        info
    }

    /// [`Self::info`] at a port that is free, within the range if the user has set one.
    pub fn info_at_free_port(&self) -> Result<Info, Error> {
        let ports = tcp_variables::ports().ok().flatten();
        let ports = ports.filter(|_| self.profile.connect_probes);
        let Some((ports, mut socket)) = ports.zip(self.socket()) else {
            return Ok(self.info_at_port(0));
        };
        // Ranks that start together begin at different places.
        let first = RandomState::new().hash_one(std::process::id()) as usize % ports.len();
        for port in ports.clone().cycle().skip(first).take(ports.len()) {
            socket.set_port(port);
            match TcpListener::bind(socket).map_err(|error| error.raw_os_error()) {
                Ok(_) => return Ok(self.info_at_port(port)),
                Err(Some(sys::FI_EADDRINUSE | sys::FI_EACCES)) => {}
                Err(code) => return Err(code.map_or(Error::INVALID, Error)),
            }
        }
        Err(Error(sys::FI_EADDRINUSE))
    }

    /// Its address at port 0, with the scope that a link-local one needs.
    pub fn socket(&self) -> Option<SocketAddr> {
        let mut socket = SocketAddr::new(sockaddr::source_of(&self.info)?.ip(), 0);
        if let SocketAddr::V6(socket) = &mut socket {
            socket.set_scope_id(self.scope());
        }
        Some(socket)
    }

    /// If its interface has lost its address and gained one of that family, takes that. True if so.
    pub fn follow_interface(&mut self) -> bool {
        let Some(old) = self.address.filter(|_| self.profile.rail_per_interface) else {
            return false;
        };
        let mut interfaces = interfaces::list().into_iter();
        let interface = interfaces.find(|it| it.name == self.interface);
        let addresses = interface.map(|it| it.addresses).unwrap_or_default();
        if addresses.iter().any(|it| it.addr() == old.addr()) {
            return false;
        }
        let gained = addresses.iter().filter(|new| {
            !self.netdev_addresses.contains(new)
                && interfaces::preference(new.addr()) == interfaces::preference(old.addr())
        });
        let Some(&new) = gained.min_by_key(|new| !old.contains(&new.addr())) else {
            return false;
        };
        self.move_to(new);
        self.netdev_addresses.retain(|it| *it != old);
        true
    }

    /// If the kernel would not send its packets for that address out of its own interface: a line
    /// that says so, with the cure.
    pub fn missing_route(&self, to: IpAddr) -> Option<String> {
        let from = self
            .address
            .filter(|_| self.profile.routed_by_kernel)?
            .addr();
        let (own, table) = (&self.interface, 1000 + self.netdev_index);
        let fault = match routes::way_out(from, to) {
            Some(link) if link == *own => return None,
            Some(link) => format!("the route from {from} to {to} leaves by {link}"),
            None => format!("there is no route from {from} to {to}"),
        };
        let ip = if from.is_ipv4() { "ip" } else { "ip -6" };
        Some(format!(
            "{fault}; {own} needs its own, as in: {ip} rule add from {from} table {table} && \
             {ip} route add default via GATEWAY dev {own} table {table}"
        ))
    }

    /// Itself, and then its aliases.
    pub fn addresses(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(&self.aliases)
    }

    /// The first of them, with the others as its aliases.
    pub(super) fn of_addresses(mut addresses: impl Iterator<Item = Self>) -> Option<Self> {
        let first = addresses.next()?;
        Some(Self {
            aliases: addresses.collect(),
            ..first
        })
    }

    /// The rail with only those of its addresses that are wanted, if any is.
    pub(super) fn narrowed(&self, is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        let wanted = self.addresses().filter(|it| is_wanted(it));
        Self::of_addresses(wanted.map(|it| self.at_address_of(it)))
    }

    /// The rail at one of its addresses alone.
    pub fn at_address_of(&self, alias: &Self) -> Self {
        Self {
            address: alias.address,
            info: alias.info.clone(),
            other_names: alias.other_names.clone(),
            aliases: Vec::new(),
            ..self.clone()
        }
    }

    pub(super) fn move_to(&mut self, address: IpNet) {
        self.address = Some(address);
        let socket = SocketAddr::new(address.addr(), 0);
        self.info.set_src_addr(&sockaddr::encode(socket));
        self.info = self.info_at_port(0);
    }

    pub(super) fn is_link_local(&self) -> bool {
        self.address
            .is_some_and(|address| interfaces::is_link_local(address.addr()))
    }

    /// Its interface's index if its address needs one, and else 0.
    pub(super) fn scope(&self) -> u32 {
        match self.address {
            Some(IpNet::V6(_)) if self.is_link_local() => self.netdev_index,
            _ => 0,
        }
    }

    /// Whether it opens with the application's `auth_key`.
    pub(super) fn has_key(&self) -> bool {
        let info = &self.info;
        info.domain_auth_key()
            .or(info.endpoint_auth_key())
            .is_some()
    }

    pub(super) fn nic(&self) -> Nic {
        Nic {
            subnet: match self.address {
                Some(address) => Subnet::Ip(address.trunc()),
                None if self.profile.fabric_is_subnet => {
                    Subnet::Named(self.info.fabric_name().into())
                }
                None => Subnet::Whole,
            },
            speed_mbit: self.speed_mbit,
            slot: self.slot(),
        }
    }

    pub(super) fn slot(&self) -> Slot {
        Slot {
            numa_node: self.numa_node,
            pci_address: self.pci_address.clone(),
        }
    }

    /// The kind that its label begins with.
    pub(super) fn kind(&self) -> &str {
        self.label.split(':').next().unwrap_or_default()
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.address
            .is_some_and(|address| address.addr().is_loopback())
    }
}

impl Plan {
    /// The rails, and then those that stand by.
    pub fn all_rails(&self) -> impl Iterator<Item = &RailPlan> + Clone {
        self.rails.iter().chain(&self.standby)
    }

    pub(super) fn note_shared_port(&mut self, shared: SharedPort) {
        self.warnings.push(shared.message.clone());
        self.shared_ports.push(shared);
    }

    pub(super) fn add(&mut self, rail: &RailPlan, reason: &str) {
        let reason = reason.into();
        self.rails.push(RailPlan {
            reason,
            ..rail.clone()
        });
    }

    pub(super) fn pass_over(&mut self, label: &str, reason: &str) {
        let (label, reason) = (label.into(), reason.into());
        self.passed_over.push(PassedOver { label, reason });
    }
}
