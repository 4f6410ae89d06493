//! The node's network interfaces and RDMA devices, as the kernel describes them.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sys::socket::SockaddrStorage;

/// Lower is better: IPv4, then IPv6. `None` for an address that a peer cannot dial as it stands.
pub(super) fn preference(ip: IpAddr) -> Option<u8> {
    match ip {
        _ if ip.is_unspecified() => None,
        IpAddr::V4(ip) => (!ip.is_link_local()).then_some(0),
        IpAddr::V6(ip) => (!ip.is_unicast_link_local()).then_some(1),
    }
}

#[derive(Clone, Debug)]
pub(super) struct Interface {
    pub name: String,
    pub index: u32,
    pub addresses: Vec<IpNet>,
    pub link_up: bool,
}

impl Interface {
    /// The one address that a rail on this interface uses.
    pub fn address(&self) -> Option<IpNet> {
        let usable = self
            .addresses
            .iter()
            .filter(|address| preference(address.addr()).is_some());
        usable
            .min_by_key(|address| preference(address.addr()))
            .copied()
    }

    pub fn is_bridge(&self) -> bool {
        self.sysfs()
            .is_some_and(|folder| folder.join("bridge").exists())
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
                addresses: Vec::new(),
                link_up: entry.flags.intersects(carrier),
            });
            interfaces.len() - 1
        });
        interfaces[position].addresses.extend(address_of(&entry));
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

/// The NUMA node of a NIC, from its PCI address or else its name as an RDMA device.
pub(super) fn device_numa_node(pci_address: Option<String>, name: &str) -> Option<u32> {
    numa_node_of(&match pci_address {
        Some(address) => Path::new("/sys/bus/pci/devices").join(address),
        None => Path::new(RDMA_DEVICES).join(name).join("device"),
    })
}

/// A virtio NIC hangs one level below the PCI device that knows its node.
fn numa_node_of(device: &Path) -> Option<u32> {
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
