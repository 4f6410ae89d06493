//! The node's network interfaces and RDMA devices, as the kernel describes them.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sys::socket::SockaddrStorage;

use super::links::{self, Addressing, Link, Reach};

/// Such an address means something only on its own link.
pub(super) fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Lower is better: IPv4, then IPv6, and then the link-local addresses likewise.
pub(super) fn preference(ip: IpAddr) -> u8 {
    2 * u8::from(is_link_local(ip)) + u8::from(ip.is_ipv6())
}

#[derive(Clone, Debug, Default)]
pub(super) struct Interface {
    pub name: String,
    pub index: u32,
    pub addresses: Vec<IpNet>,
    /// Those such as `eth0:1`, which name one address.
    pub labels: Vec<(IpAddr, String)>,
    pub link_up: bool,
    pub link: Link,
    pub reach: Reach,
}

impl Interface {
    /// The first address in each of its subnets, best first.
    pub fn candidates(&self) -> Vec<IpNet> {
        let mut candidates = Vec::<IpNet>::new();
        for address in &self.addresses {
            let is_known = candidates.iter().any(|it| it.trunc() == address.trunc());
            if !is_known && !address.addr().is_unspecified() {
                candidates.push(*address);
            }
        }
        candidates.sort_by_key(|address| preference(address.addr()));
        candidates
    }

    /// What else it answers to, at that address.
    pub fn other_names(&self, ip: Option<IpAddr>) -> Vec<String> {
        let labels = self.labels.iter().filter(|label| Some(label.0) == ip);
        let labels = labels.map(|label| &label.1);
        labels.chain(&self.link.altnames).cloned().collect()
    }

    fn addressing(&self) -> Addressing {
        match self.candidates().first() {
            Some(best) if is_link_local(best.addr()) => Addressing::LinkLocal,
            Some(best) if best.prefix_len() == best.max_prefix_len() => Addressing::Host,
            _ => Addressing::Subnet,
        }
    }

    pub fn pci_address(&self) -> Option<String> {
        let device = fs::read_link(self.sysfs()?.join("device")).ok()?;
        Some(device.file_name()?.to_str()?.into())
    }

    pub fn speed_mbit(&self) -> Option<u64> {
        read_number(&self.sysfs()?.join("speed")).filter(|&speed| speed > 0)
    }

    pub fn numa_node(&self) -> Option<u32> {
        numa_node_of(&self.sysfs()?.join("device"))
    }

    /// /sys shows the network namespace that mounted it, which may not be ours.
    fn sysfs(&self) -> Option<PathBuf> {
        let folder = Path::new("/sys/class/net").join(&self.name);
        (read_number(&folder.join("ifindex")) == Some(self.index)).then_some(folder)
    }
}

/// Every interface, in the kernel's order.
pub(super) fn list() -> Vec<Interface> {
    let mut interfaces = Vec::<Interface>::new();
    for entry in getifaddrs().into_iter().flatten() {
        // `eth0:1` is a label for one more address of eth0.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let known = interfaces.iter().position(|known| known.name == name);
        let position = known.unwrap_or_else(|| {
            // A new link has its carrier (LOWER_UP) up to a second before it is marked running.
            let carrier = InterfaceFlags::IFF_RUNNING | InterfaceFlags::IFF_LOWER_UP;
            interfaces.push(Interface {
                name: name.into(),
                index: if_nametoindex(name).unwrap_or(0),
                link_up: entry.flags.intersects(carrier),
                ..Interface::default()
            });
            interfaces.len() - 1
        });
        if let Some(address) = address_of(&entry) {
            let interface = &mut interfaces[position];
            interface.addresses.push(address);
            if entry.interface_name != name {
                let label = entry.interface_name.clone();
                interface.labels.push((address.addr(), label));
            }
        }
    }
    let links = links::list();
    for interface in &mut interfaces {
        if let Some(link) = links.iter().find(|link| link.index == interface.index) {
            interface.reach = link.reach(interface.addressing(), &links);
            interface.link = link.clone();
        }
    }
    interfaces
}

fn address_of(entry: &InterfaceAddress) -> Option<IpNet> {
    let ip = |address: SockaddrStorage| match address.as_sockaddr_in() {
        Some(v4) => Some(IpAddr::from(v4.ip())),
        None => address.as_sockaddr_in6().map(|v6| v6.ip().into()),
    };
    IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok()
}

pub(super) struct RdmaDevice {
    pub name: String,
    /// At least one of its ports is.
    pub active: bool,
    /// The network interfaces of its ports.
    pub netdevs: Vec<String>,
}

pub(super) const PCI_DEVICES: &str = "/sys/bus/pci/devices";
const RDMA_DEVICES: &str = "/sys/class/infiniband";

pub(super) fn rdma_devices() -> Vec<RdmaDevice> {
    let is_active = |port: fs::DirEntry| {
        fs::read_to_string(port.path().join("state")).is_ok_and(|state| state.contains("ACTIVE"))
    };
    let mut devices: Vec<_> = entries(Path::new(RDMA_DEVICES))
        .map(|device| RdmaDevice {
            name: device.file_name().to_string_lossy().into(),
            active: entries(&device.path().join("ports")).any(is_active),
            netdevs: entries(&device.path().join("device/net"))
                .map(|netdev| netdev.file_name().to_string_lossy().into())
                .collect(),
        })
        .collect();
    devices.sort_by(|a, b| a.name.cmp(&b.name));
    devices
}

/// The port of an RDMA device that has this interface, counted from 1 as in `mlx5_0:1`.
pub(super) fn port_number(device: &str, interface: Option<&Interface>) -> u32 {
    let ports = entries(&Path::new(RDMA_DEVICES).join(device).join("ports"));
    let folder = interface.and_then(Interface::sysfs);
    let folder = folder.filter(|_| ports.count() > 1);
    1 + folder
        .and_then(|folder| read_number(&folder.join("dev_port")))
        .unwrap_or(0)
}

/// The NUMA node of a NIC, from its PCI address or else its name as an RDMA device.
pub(super) fn device_numa_node(pci_address: Option<String>, name: &str) -> Option<u32> {
    numa_node_of(&match pci_address {
        Some(address) => Path::new(PCI_DEVICES).join(address),
        None => Path::new(RDMA_DEVICES).join(name).join("device"),
    })
}

/// A virtio NIC hangs one level below the PCI device that knows its node.
pub(super) fn numa_node_of(device: &Path) -> Option<u32> {
    ["numa_node", "../numa_node"]
        .iter()
        .find_map(|file| read_number(&device.join(file)))
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The kernel writes -1 for "unknown", which is `None` here.
fn read_number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
