//! What each libfabric provider offers as a rail. Providers are always asked by name: some that
//! plait would never use take a long time to find that they have no hardware.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use plait_ffi::private::hidden_getinfo;
use plait_ffi::{Info, InfoRef, library_version, sockaddr, sys};

use super::interfaces::{self, Interface, preference};
use super::links::Reach;
use super::refusals::KEY_REFUSED;
use super::sharing::{Nic, Subnet};
use super::{OfferId, PassedOver, RailPlan};
use crate::profile::{Profile, kinds};

/// The rails that one provider could give, and the interfaces on which it could give none.
#[derive(Clone, Default)]
pub(super) struct Offers {
    pub rails: Vec<RailPlan>,
    pub unusable: Vec<Unusable>,
}

impl Offers {
    /// Takes a rail off the offer, for a reason that the user must be told.
    pub fn refuse(&mut self, offer: &OfferId, reason: &str) {
        let Some(index) = self.rails.iter().position(|it| it.offer_id() == *offer) else {
            return;
        };
        let rail = self.rails.remove(index);
        let has_other_ports = self.rails.iter().any(|it| it.interface == rail.interface)
            || self
                .unusable
                .iter()
                .any(|it| it.interface == rail.interface);
        self.unusable.push(Unusable {
            nic: Some(rail.nic()),
            reason: match rail.netdev.filter(|_| has_other_ports) {
                Some(netdev) => format!("{reason}, at its interface {netdev}"),
                None => reason.into(),
            },
            interface: rail.interface,
            link_up: rail.link_up,
            is_refused: true,
        });
    }
}

#[derive(Clone)]
pub(super) struct Unusable {
    pub interface: String,
    pub link_up: bool,
    pub reason: String,
    /// Its provider lists it, but it takes no key of the application's, or does not open.
    pub is_refused: bool,
    /// What it would be if it worked, if that is known.
    pub nic: Option<Nic>,
}

impl Unusable {
    pub fn passed_over(&self, kind: &str) -> PassedOver {
        PassedOver {
            label: format!("{kind}:{}", self.interface),
            reason: self.reason.clone(),
        }
    }
}

pub(super) const LINK_DOWN: &str = "its link is down";
const NO_ADDRESS: &str = "it has no IP address";
/// The reason for passing over what containers and virtual machines leave on a host.
pub const UNADDRESSED_VIRTUAL: &str = "it is virtual, and has no IP address";
/// Each costs an endpoint.
const MOST_ADDRESSES: usize = 8;

pub(super) struct Survey<'a> {
    pub interfaces: Vec<Interface>,
    pub auth_key: Option<&'a [u8]>,
    /// By kind. No provider is asked twice, however often the plan is made anew.
    answers: RefCell<HashMap<String, Offers>>,
}

impl<'a> Survey<'a> {
    pub fn new(auth_key: Option<&'a [u8]>) -> Self {
        Self {
            interfaces: interfaces::list(),
            auth_key,
            answers: RefCell::default(),
        }
    }

    /// `kind` is a provider as [`crate::rails::Group`] spells it.
    pub fn offers(&self, kind: &str) -> Offers {
        let mut answers = self.answers.borrow_mut();
        let answer = answers.entry(kind.into());
        answer.or_insert_with(|| self.find_offers(kind)).clone()
    }

    fn find_offers(&self, kind: &str) -> Offers {
        let profile = Profile::of_kind(kind);
        // A tcp provider lists nothing if its own variable names no interface that is running.
        let list = |provider| {
            let at_loopback = || ask(&hints_at(provider, Ipv4Addr::LOCALHOST.into()));
            ask(&hints(provider)).or_else(|| profile.rail_per_interface.then(at_loopback)?)
        };
        let mut offers = match kinds::providers_of(kind).into_iter().find_map(list) {
            Some(list) if profile.rail_per_interface => self.interface_offers(kind, &list),
            Some(list) => self.device_offers(kind, profile, list.iter().collect()),
            None => Offers::default(),
        };
        if profile.serves_rdma_devices {
            offers.unusable = self.idle_rdma_devices(&offers.rails);
        }
        if let Some(key) = self.auth_key {
            give_key(&mut offers, key);
        }
        offers
    }

    /// One rail for each interface with an address. libfabric lists only those that are marked
    /// running; the others are asked for by address, so that they can join when their link is up.
    fn interface_offers(&self, kind: &str, list: &Info) -> Offers {
        let mut offers = Offers::default();
        let mut interfaces: Vec<_> = self.interfaces.iter().collect();
        // The first rails make first contact, and the last are the first to go beyond the limit.
        interfaces.sort_by_cached_key(|interface| {
            let best = interface.candidates().first().map(|it| it.addr());
            let is_link_local = best.is_some_and(interfaces::is_link_local);
            let is_indirect = interface.reach != Reach::Wire;
            (is_indirect, interface.link.is_bridge(), is_link_local)
        });
        for interface in interfaces {
            let at = |ip: IpAddr| {
                let listed = list.iter().find(|entry| source_ip(entry) == Some(ip));
                let info = listed
                    .map(InfoRef::dup)
                    .or_else(|| ask(&hints_at(list.provider_name(), ip)))?;
                let mut rail = self.rail(kind, &interface.name, Some(interface), &info);
                rail.move_to(rail.address?);
                Some(rail)
            };
            let candidates = interface.candidates().into_iter().take(MOST_ADDRESSES);
            match RailPlan::of_addresses(candidates.filter_map(|address| at(address.addr()))) {
                Some(rail) => offers.rails.push(rail),
                None => offers.unusable.push(Unusable {
                    interface: interface.name.clone(),
                    link_up: interface.link_up,
                    reason: match interface.link_up {
                        _ if interface.link.is_virtual() => UNADDRESSED_VIRTUAL.into(),
                        true => NO_ADDRESS.into(),
                        false => LINK_DOWN.into(),
                    },
                    is_refused: false,
                    nic: None,
                }),
            }
        }
        offers
    }

    /// One rail for each domain, or for each port of a domain that has several interfaces.
    fn device_offers(&self, kind: &str, profile: &Profile, mut entries: Vec<&InfoRef>) -> Offers {
        let rank = |entry: &InfoRef| match source_ip(entry) {
            // Every port has such an address, whether or not anybody means to use it.
            Some(IpAddr::V6(ip)) if ip.is_unicast_link_local() => None,
            Some(ip) => (!ip.is_unspecified()).then(|| preference(ip)),
            None => (!profile.needs_ip).then_some(u8::MAX),
        };
        entries
            .retain(|entry| rank(entry).is_some() && !profile.repeats_others(entry.domain_name()));
        entries.sort_by_key(|entry| rank(entry));
        let mut rails = Vec::<RailPlan>::new();
        for entry in entries {
            let has_source = |interface: &&Interface| {
                let mut addresses = interface.addresses.iter();
                addresses.any(|address| Some(address.addr()) == source_ip(entry))
            };
            let interface = self.interfaces.iter().find(has_source);
            let mut rail = self.rail(kind, entry.domain_name(), interface, entry);
            let port = interfaces::port_number(&rail.interface, interface);
            rail.other_names.push(format!("{}:{port}", rail.interface));
            let same_port = |known: &&mut RailPlan| {
                known.interface == rail.interface
                    && (known.netdev == rail.netdev || rail.netdev.is_none())
            };
            match rails.iter_mut().find(same_port) {
                Some(known) if known.addresses().any(|it| it.address == rail.address) => {}
                Some(known) => known.aliases.push(rail),
                None => rails.push(rail),
            }
        }
        // mlx5_2 comes before mlx5_10.
        rails.sort_by_cached_key(|rail| (rail.interface.len(), rail.interface.clone()));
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
        let nic = |netdevs: &[String]| {
            let mut own = self
                .interfaces
                .iter()
                .filter(|it| netdevs.contains(&it.name));
            Some(Nic {
                subnet: Subnet::Ip(own.find_map(|it| it.candidates().first().copied())?.trunc()),
                ..Nic::default()
            })
        };
        let unusable = |device: interfaces::RdmaDevice| Unusable {
            reason: reason(device.active).into(),
            is_refused: false,
            nic: nic(&device.netdevs),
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
            mtu: interface.and_then(|interface| interface.link.mtu),
            is_standby: false,
            aliases: Vec::new(),
            reason: String::new(),
            info: info.dup(),
            is_automatic: false,
            reach: interface.map(|it| it.reach).unwrap_or_default(),
            is_virtual: interface.is_some_and(|it| it.link.is_virtual()),
            pci_address: info.pci_address().or_else(|| interface?.pci_address()),
            other_names: interface
                .map(|it| it.other_names(source_ip(info)))
                .unwrap_or_default(),
            netdev_index: interface.map_or(0, |interface| interface.index),
            netdev_addresses: interface
                .map(|interface| interface.addresses.clone())
                .unwrap_or_default(),
        }
    }
}

fn ask(hints: &InfoRef) -> Option<Info> {
    let wanted = Profile::of(hints.provider_name()).api_version;
    hidden_getinfo(wanted.min(library_version()), hints).ok()
}

/// Asks again with the application's key. If the provider takes keys, a rail gets this one or is
/// refused: it never runs outside the job's isolation. The rails of any other stay as they are.
fn give_key(offers: &mut Offers, key: &[u8]) {
    let Some(first) = offers.rails.first() else {
        return;
    };
    let mut hints = hints(&first.provider);
    hints.set_domain_auth_key(key);
    hints.set_endpoint_auth_key(key);
    let keyed = ask(&hints);
    let keyed: Vec<_> = keyed.iter().flat_map(Info::iter).collect();
    let states_size = |info: &InfoRef| info.domain().auth_key_size + info.ep().auth_key_size > 0;
    let takes_keys = first.profile.takes_auth_key
        || states_size(&first.info)
        || keyed.iter().copied().any(states_size);
    if !takes_keys {
        return;
    }
    let mut refused = Vec::new();
    for rail in &mut offers.rails {
        let own = |entry: &&&InfoRef| entry.domain_name() == rail.info.domain_name();
        let Some(entry) = keyed.iter().find(own) else {
            refused.push(rail.offer_id());
            continue;
        };
        if entry.domain().auth_key_size > 0 {
            rail.info.set_domain_auth_key(key);
        }
        if entry.ep().auth_key_size > 0 {
            rail.info.set_endpoint_auth_key(key);
        }
    }
    for offer in refused {
        offers.refuse(&offer, KEY_REFUSED);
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

#[cfg(test)]
mod tests {
    use ipnet::IpNet;
    use plait_ffi::Error;

    use super::*;
    use crate::{Discovery, Plan, Seat, Settings};

    /// The rails made of an answer that lists these domains and their fabrics.
    fn rails_of(provider: &str, domains: &[(&str, &str)]) -> Vec<RailPlan> {
        let entry = |(domain, fabric): &(&str, &str)| {
            let mut info = hints(provider);
            info.set_domain_name(domain);
            info.set_fabric_name(fabric);
            info
        };
        let entries: Vec<_> = domains.iter().map(entry).collect();
        let entries = entries.iter().map(|entry| &**entry).collect();
        let offers = Survey::new(None).device_offers(provider, Profile::of(provider), entries);
        offers.rails
    }

    #[test]
    fn psm3_has_a_rail_for_each_nic_in_the_subnet_that_its_fabric_names() {
        let (first, second) = (("eth0", "10.1.0.0/24"), ("eth1", "10.1.1.0/24"));
        let either = ("autoselect_one:eth0;eth1", "autoselect_one:");
        // It lists all of them once for each layout of its tags.
        let rails = rails_of("psm3", &[either, first, second].repeat(2));
        let found = Vec::from_iter(rails.iter().map(|rail| (&*rail.label, rail.nic().subnet)));
        let named = |subnet: &str| Subnet::Named(subnet.into());
        assert_eq!(
            found,
            [
                ("psm3:eth0", named(first.1)),
                ("psm3:eth1", named(second.1))
            ]
        );
    }

    #[test]
    fn opx_has_one_rail_however_many_nics_it_lists() {
        let rails = rails_of("opx", &[("hfi1_0", "fabric"), ("hfi1_1", "fabric")]);
        assert_eq!(rails.len(), 1);
    }

    /// A node whose only NIC is a verbs device with the ports ib0, ib1 and ib2.
    fn node_with_three_ports() -> Survey<'static> {
        let port = |index| Interface {
            name: format!("ib{index}"),
            index,
            addresses: vec![format!("10.1.{index}.1/24").parse::<IpNet>().unwrap()],
            link_up: true,
            ..Interface::default()
        };
        let survey = Survey {
            interfaces: (0..3).map(port).collect(),
            ..Survey::new(None)
        };
        let entry = |port: &Interface| {
            let mut info = hints_at("verbs;ofi_rxm", port.addresses[0].addr());
            info.set_domain_name("mlx4_0");
            info
        };
        let entries: Vec<_> = survey.interfaces.iter().map(entry).collect();
        let entries = entries.iter().map(|entry| &**entry).collect();
        let verbs = survey.device_offers("verbs", Profile::of_kind("verbs"), entries);
        let none = kinds::automatic_kinds().map(|kind| (kind.into(), Offers::default()));
        let answers = none.chain([("verbs".into(), verbs)]).collect();
        survey.answers.replace(answers);
        survey
    }

    /// The plan, and the port of each endpoint, if the `broken` ports will not open.
    fn start_without(broken: &[&str]) -> (Plan, Vec<String>) {
        let settings = Settings::from_variables([("FI_PLAIT_MAX_RAILS", "all")]).unwrap();
        let discovery = Discovery {
            settings: &settings,
            survey: node_with_three_ports(),
        };
        let mut tried = Vec::new();
        let open = |rail: &RailPlan| {
            let port = rail.netdev.clone().unwrap();
            assert!(!tried.contains(&port), "{port} is tried again");
            tried.push(port.clone());
            match broken.contains(&&*port) {
                true => Err(Error::INVALID),
                false => Ok(port),
            }
        };
        discovery.open(&Seat::of_this_process(), open).unwrap()
    }

    #[test]
    fn a_later_port_that_will_not_open_is_tried_once_and_named() {
        let (plan, ports) = start_without(&["ib1"]);
        assert_eq!(ports, ["ib0", "ib2"]);
        assert!(plan.warnings[0].contains("at its interface ib1;"));
    }

    #[test]
    fn a_first_port_that_will_not_open_leaves_the_others_in_use() {
        assert_eq!(start_without(&["ib0"]).1, ["ib1", "ib2"]);
    }

    #[test]
    fn a_device_gives_way_once_all_its_ports_have_been_tried() {
        let (plan, _) = start_without(&["ib0", "ib1", "ib2"]);
        assert_eq!(plan.passed_over.len(), 3);
        assert!(plan.warnings[0].ends_with("falling back to shared memory alone"));
    }
}
