//! The outcome of discovery: the rails to open, those passed over, and the reason for each.

use std::net::SocketAddr;

use ipnet::IpNet;
use plait_ffi::{Domain, Error, Fabric, Info, sockaddr};

use super::sharing::{Nic, Subnet};
use crate::Profile;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Whether peers on this node are reached through shared memory.
    pub shm: bool,
    /// At most [`crate::MAX_RAILS`]; those whose link is down come last.
    pub rails: Vec<RailPlan>,
    pub passed_over: Vec<PassedOver>,
    /// Lines for stderr, without their prefix.
    pub warnings: Vec<String>,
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
    /// No rail of the plan is nearer to this process's NUMA node.
    pub near: bool,
    /// Why it is used.
    pub reason: String,
    pub info: Info,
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
        if let Some(address) = sockaddr::source_of(&info) {
            info.set_src_addr(&sockaddr::encode(SocketAddr::new(address.ip(), port)));
        }
        info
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
            numa_node: self.numa_node,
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
