//! Asks the kernel by which interface a tcp rail's packets would leave. Binding to an
//! interface's address does not decide that; the routes do. No packet is sent.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::libc;
use nix::net::if_::if_indextoname;

use super::interfaces::Interface;
use super::netlink;

/// An `rtmsg`, after which come the attributes.
const HEADER: usize = 12;

/// The interface that carries packets from one address to another. `None` if there is no route.
pub(super) fn way_out(from: IpAddr, to: IpAddr) -> Option<String> {
    let (family, bits) = match from {
        IpAddr::V4(_) => (libc::AF_INET, 32),
        IpAddr::V6(_) => (libc::AF_INET6, 128),
    };
    let mut question = vec![0; HEADER];
    question[..3].copy_from_slice(&[family as u8, bits, bits]);
    for (attribute, ip) in [(libc::RTA_SRC, from), (libc::RTA_DST, to)] {
        question.extend((4 + u16::from(bits) / 8).to_ne_bytes());
        question.extend(attribute.to_ne_bytes());
        match ip {
            IpAddr::V4(ip) => question.extend(ip.octets()),
            IpAddr::V6(ip) => question.extend(ip.octets()),
        }
    }
    let answer = netlink::ask(libc::RTM_GETROUTE, 0, &question).pop()?;
    let index = netlink::values(answer.get(HEADER..)?, libc::RTA_OIF).find_map(netlink::number)?;
    if_indextoname(index).ok()?.into_string().ok()
}

/// The interface that carries packets from `address` to its own subnet.
pub(super) fn way_to_subnet(address: IpNet, interfaces: &[Interface]) -> Option<String> {
    let own = interfaces.iter().flat_map(|interface| &interface.addresses);
    let mut taken: Vec<_> = own.map(IpNet::addr).collect();
    taken.extend([address.network(), address.broadcast()]);
    way_out(
        address.addr(),
        address.hosts().find(|ip| !taken.contains(ip))?,
    )
}
