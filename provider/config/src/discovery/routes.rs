//! Asks the kernel by which interface a tcp rail's packets would leave. Binding to an
//! interface's address does not decide that; the routes do. No packet is sent.

use std::net::IpAddr;
use std::os::fd::AsRawFd;

use ipnet::IpNet;
use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

use super::interfaces::Interface;

/// An `nlmsghdr` and an `rtmsg`, after which come the attributes. See rtnetlink(7).
const HEADERS: usize = 16 + 12;

/// The index of the interface that carries packets from `address` to its own subnet.
pub(super) fn way_out(address: IpNet, interfaces: &[Interface]) -> Option<u32> {
    let own = interfaces.iter().flat_map(|interface| &interface.addresses);
    let mut taken: Vec<_> = own.map(IpNet::addr).collect();
    taken.extend([address.network(), address.broadcast()]);
    let neighbour = address.hosts().find(|ip| !taken.contains(ip))?;

    let (family, kind) = (AddressFamily::Netlink, SockType::Raw);
    let netlink = socket::socket(
        family,
        kind,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )
    .ok()?;
    socket::send(
        netlink.as_raw_fd(),
        &question(address.addr(), neighbour),
        MsgFlags::empty(),
    )
    .ok()?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = [0; 1024];
    let length = socket::recv(netlink.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
    output_interface(&answer[..length])
}

fn question(from: IpAddr, to: IpAddr) -> Vec<u8> {
    let (family, bits) = if from.is_ipv4() {
        (libc::AF_INET, 32)
    } else {
        (libc::AF_INET6, 128)
    };
    let mut message = vec![0; HEADERS];
    message[4..6].copy_from_slice(&libc::RTM_GETROUTE.to_ne_bytes());
    message[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    message[16..19].copy_from_slice(&[family as u8, bits, bits]);
    for (attribute, ip) in [(libc::RTA_SRC, from), (libc::RTA_DST, to)] {
        message.extend((4 + u16::from(bits) / 8).to_ne_bytes());
        message.extend(attribute.to_ne_bytes());
        match ip {
            IpAddr::V4(ip) => message.extend(ip.octets()),
            IpAddr::V6(ip) => message.extend(ip.octets()),
        }
    }
    let length = message.len() as u32;
    message[..4].copy_from_slice(&length.to_ne_bytes());
    message
}

fn output_interface(answer: &[u8]) -> Option<u32> {
    let short = |at: usize| Some(u16::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    if short(4)? != libc::RTM_NEWROUTE {
        return None;
    }
    let mut at = HEADERS;
    while short(at + 2)? != libc::RTA_OIF {
        at += usize::from(short(at)?).max(4).next_multiple_of(4);
    }
    Some(u32::from_ne_bytes(*answer.get(at + 4..)?.first_chunk()?))
}
