//! What each libfabric provider offers as a rail. Providers are always asked by name: some that
//! plait would never use take a long time to find that they have no hardware.

use std::net::{IpAddr, SocketAddr};

use plait_ffi::private::hidden_getinfo;
use plait_ffi::{Info, InfoRef, library_version, sockaddr, sys};

use super::interfaces::{self, Interface, preference};
use super::{PassedOver, RailPlan};
use crate::profile::{Profile, kinds};

/// The rails that one provider could give, and the interfaces on which it could give none.
#[derive(Default)]
pub(super) struct Offers {
    pub rails: Vec<RailPlan>,
    pub unusable: Vec<Unusable>,
}

pub(super) struct Unusable {
    pub interface: String,
    pub link_up: bool,
    pub reason: &'static str,
}

impl Unusable {
    pub fn passed_over(&self, kind: &str) -> PassedOver {
        PassedOver {
            label: format!("{kind}:{}", self.interface),
            reason: self.reason.into(),
        }
    }
}

pub(super) const LINK_DOWN: &str = "its link is down";
const NO_ADDRESS: &str = "it has no IP address, or only a link-local one";

pub(super) struct Survey<'a> {
    pub interfaces: Vec<Interface>,
    pub auth_key: Option<&'a [u8]>,
}

impl Survey<'_> {
    /// `kind` is a provider as [`crate::rails::Group`] spells it.
    pub fn offers(&self, kind: &str) -> Offers {
        let profile = Profile::of_kind(kind);
        let mut providers = kinds::providers_of(kind).into_iter();
        let mut offers = match providers.find_map(|provider| self.ask(hints(provider))) {
            Some(list) if profile.rail_per_interface => self.interface_offers(kind, &list),
            Some(list) => self.device_offers(kind, profile, &list),
            None => Offers::default(),
        };
        if profile.serves_rdma_devices {
            offers.unusable = self.idle_rdma_devices(&offers.rails);
        }
        offers
    }

    /// Asks with the application's key, and then without: tcp knows no keys, and refuses one.
    fn ask(&self, hints: Info) -> Option<Info> {
        let wanted = Profile::of(hints.provider_name()).api_version;
        let version = wanted.min(library_version());
        let keyed = self.auth_key.and_then(|key| {
            let mut hints = hints.clone();
            hints.set_domain_auth_key(key);
            hints.set_endpoint_auth_key(key);
            hidden_getinfo(version, &hints).ok()
        });
        keyed.or_else(|| hidden_getinfo(version, &hints).ok())
    }

    /// One rail for each interface with an address. libfabric lists only those that are marked
    /// running; the others are asked for by address, so that they can join when their link is up.
    fn interface_offers(&self, kind: &str, list: &Info) -> Offers {
        let mut offers = Offers::default();
        let mut interfaces: Vec<_> = self.interfaces.iter().collect();
        // The first rails make first contact, and a bridge such as docker0 seldom leads anywhere.
        interfaces.sort_by_cached_key(|interface| interface.is_bridge());
        for interface in interfaces {
            let info = interface.address().and_then(|address| {
                let ip = address.addr();
                let listed = list.iter().find(|entry| source_ip(entry) == Some(ip));
                listed
                    .map(InfoRef::dup)
                    .or_else(|| self.ask(hints_at(list.provider_name(), ip)))
            });
            match info {
                Some(info) => {
                    let rail = self.rail(kind, &interface.name, Some(interface), &info);
                    offers.rails.push(rail);
                }
                None => offers.unusable.push(Unusable {
                    interface: interface.name.clone(),
                    link_up: interface.link_up,
                    reason: if interface.link_up {
                        NO_ADDRESS
                    } else {
                        LINK_DOWN
                    },
                }),
            }
        }
        offers
    }

    /// One rail for each domain, or for each port of a domain that has several interfaces.
    fn device_offers(&self, kind: &str, profile: &Profile, list: &Info) -> Offers {
        let rank = |entry: &InfoRef| match source_ip(entry) {
            Some(ip) => preference(ip),
            None => (!profile.needs_ip).then_some(2),
        };
        let mut entries: Vec<_> = list.iter().filter(|entry| rank(entry).is_some()).collect();
        entries.retain(|entry| !profile.repeats_others(entry.domain_name()));
        entries.sort_by_key(|entry| rank(entry));
        let mut rails = Vec::<RailPlan>::new();
        for entry in entries {
            let has_source = |interface: &&Interface| {
                let mut addresses = interface.addresses.iter();
                addresses.any(|address| Some(address.addr()) == source_ip(entry))
            };
            let interface = self.interfaces.iter().find(has_source);
            let rail = self.rail(kind, entry.domain_name(), interface, entry);
            let same_port = |known: &RailPlan| {
                known.interface == rail.interface
                    && (known.netdev == rail.netdev || rail.netdev.is_none())
            };
            if !rails.iter().any(same_port) {
                rails.push(rail);
            }
        }
        rails.sort_by(|a, b| a.interface.cmp(&b.interface));
        if profile.picks_its_nic {
            rails.truncate(1);
        }
        Offers {
            rails,
            unusable: Vec::new(),
        }
    }

    fn idle_rdma_devices(&self, rails: &[RailPlan]) -> Vec<Unusable> {
        let mut devices = interfaces::rdma_devices();
        devices.retain(|device| rails.iter().all(|rail| rail.interface != device.name));
        let reason = |active| match active {
            false => LINK_DOWN,
            true if plait_ffi::private::provider_names().contains(&"verbs".into()) => {
                "verbs cannot use it; most often it has no IP address"
            }
            true => "this libfabric has no verbs provider",
        };
        let unusable = |device: interfaces::RdmaDevice| Unusable {
            reason: reason(device.active),
            link_up: device.active,
            interface: device.name,
        };
        devices.into_iter().map(unusable).collect()
    }

    fn rail(
        &self,
        kind: &str,
        name: &str,
        interface: Option<&Interface>,
        info: &InfoRef,
    ) -> RailPlan {
        let addresses = interface.iter().flat_map(|interface| &interface.addresses);
        let speed_mbit = info.link_speed().map(|bits| bits / 1_000_000);
        RailPlan {
            label: format!("{kind}:{name}"),
            provider: info.provider_name().into(),
            profile: Profile::of(info.provider_name()),
            interface: name.into(),
            netdev: interface.map(|interface| interface.name.clone()),
            address: addresses
                .copied()
                .find(|address| Some(address.addr()) == source_ip(info)),
            link_up: interface.is_none_or(|interface| interface.link_up),
            speed_mbit: speed_mbit.or_else(|| interface?.speed_mbit()),
            numa_node: interfaces::device_numa_node(info.pci_address(), name)
                .or_else(|| interface?.numa_node()),
            near: true,
            reason: String::new(),
            info: self.with_key(info),
        }
    }

    /// A provider that takes keys states their size. It gets the application's, even one of the
    /// wrong size: to fail at opening is better than to run outside the job's isolation.
    fn with_key(&self, info: &InfoRef) -> Info {
        let mut info = info.dup();
        if let Some(key) = self.auth_key {
            if info.domain().auth_key_size > 0 {
                info.set_domain_auth_key(key);
            }
            if info.ep().auth_key_size > 0 {
                info.set_endpoint_auth_key(key);
            }
        }
        info
    }
}

fn source_ip(info: &InfoRef) -> Option<IpAddr> {
    sockaddr::source_of(info).map(|address| address.ip())
}

/// All that plait needs of a rail, and every mode that it can work with.
fn hints(provider: &str) -> Info {
    let profile = Profile::of(provider);
    let mut hints = Info::new();
    hints.set_provider_name(provider);
    hints.raw_mut().caps = profile.caps;
    hints.raw_mut().mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
    hints.ep_mut().type_ = sys::FI_EP_RDM;
    let domain = hints.domain_mut();
    domain.mr_mode = profile.mr_mode;
    domain.threading = sys::FI_THREAD_DOMAIN;
    domain.control_progress = sys::FI_PROGRESS_MANUAL;
    domain.data_progress = sys::FI_PROGRESS_MANUAL;
    domain.resource_mgmt = sys::FI_RM_ENABLED;
    domain.av_type = sys::FI_AV_TABLE;
    hints
}

fn hints_at(provider: &str, ip: IpAddr) -> Info {
    let mut hints = hints(provider);
    hints.raw_mut().addr_format = sockaddr::format_of(ip);
    hints.set_src_addr(&sockaddr::encode(SocketAddr::new(ip, 0)));
    hints
}
