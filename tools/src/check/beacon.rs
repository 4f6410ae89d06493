//! Finds out where cables lead. Linux answers for any of its addresses on any interface, so traffic
//! may flow over crossed cables; a broadcast goes no further than its wire, and shows the truth.

use std::io::{IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use anyhow::Result;
use nix::libc::{in_addr, in_pktinfo};
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, sockopt};

use super::model::Rail;

const COPIES: usize = 3;

/// A beacon that was sent on one host's rail and heard on another host's, by their indexes.
pub type Sighting = [usize; 2];

pub struct Beacon {
    socket: UdpSocket,
    /// The index of each rail's network interface, if it has one.
    interfaces: Vec<Option<i32>>,
}

impl Beacon {
    pub fn open(rails: &[Rail]) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.set_broadcast(true)?;
        socket.set_nonblocking(true)?;
        socket::setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        let index = |rail: &Rail| {
            if_nametoindex(rail.interface.as_deref()?)
                .ok()?
                .try_into()
                .ok()
        };
        Ok(Self {
            socket,
            interfaces: rails.iter().map(index).collect(),
        })
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.socket.local_addr()?.port())
    }

    /// Broadcasts on every rail, marked with `nonce`. A rail that cannot send is just not heard.
    pub fn shine(&self, port: u16, nonce: u64) {
        let everyone = SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::BROADCAST, port));
        for (rail, interface) in self.interfaces.iter().enumerate() {
            let (Some(ipi_ifindex), Ok(rail)) = (*interface, u8::try_from(rail)) else {
                continue;
            };
            let any = in_addr { s_addr: 0 };
            let way_out = in_pktinfo {
                ipi_ifindex,
                ipi_spec_dst: any,
                ipi_addr: any,
            };
            let payload = [&nonce.to_le_bytes()[..], &[rail]].concat();
            for _ in 0..COPIES {
                let _ = socket::sendmsg(
                    self.socket.as_raw_fd(),
                    &[IoSlice::new(&payload)],
                    &[ControlMessage::Ipv4PacketInfo(&way_out)],
                    MsgFlags::empty(),
                    Some(&everyone),
                );
            }
        }
    }

    /// The beacons marked with `nonce` that have arrived. All others are dropped.
    pub fn sightings(&self, nonce: u64) -> Vec<Sighting> {
        std::iter::from_fn(|| self.next_datagram())
            .filter(|(payload, _)| payload[..8] == nonce.to_le_bytes())
            .filter_map(|(payload, way_in)| {
                let heard_on = self
                    .interfaces
                    .iter()
                    .position(|&own| own.is_some() && own == way_in);
                Some([payload[8].into(), heard_on?])
            })
            .collect()
    }

    fn next_datagram(&self) -> Option<([u8; 9], Option<i32>)> {
        let mut payload = [0; 9];
        let (mut parts, mut room) = (
            [IoSliceMut::new(&mut payload)],
            nix::cmsg_space!(in_pktinfo),
        );
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
        let datagram = socket::recvmsg::<()>(socket, &mut parts, Some(&mut room), flags).ok()?;
        let way_in = datagram.cmsgs().ok()?.find_map(|message| match message {
            ControlMessageOwned::Ipv4PacketInfo(info) => Some(info.ipi_ifindex),
            _ => None,
        });
        Some((payload, way_in))
    }
}
