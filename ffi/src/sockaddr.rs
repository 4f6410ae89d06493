//! The addresses of providers that run over IP are the bytes of a `sockaddr_in` or
//! `sockaddr_in6`. These functions go between those and Rust's.

use std::net::{IpAddr, SocketAddr};

use crate::{InfoRef, sys};

const V4_LENGTH: usize = size_of::<libc::sockaddr_in>();
const V6_LENGTH: usize = size_of::<libc::sockaddr_in6>();

/// Reads an address; gives `None` for another family, or too few bytes.
pub fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET if bytes.len() >= V4_LENGTH => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 if bytes.len() >= V6_LENGTH => IpAddr::from(*rest[4..].first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

/// Writes an address as [`crate::Av::insert`] and [`crate::Info::set_src_addr`] take it.
pub fn encode(address: SocketAddr) -> Vec<u8> {
    let (family, length, offset, ip) = match address.ip() {
        IpAddr::V4(ip) => (libc::AF_INET, V4_LENGTH, 4, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, V6_LENGTH, 8, ip.octets().to_vec()),
    };
    let mut bytes = vec![0; length];
    bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
    bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
    bytes[offset..][..ip.len()].copy_from_slice(&ip);
    bytes
}

/// The `addr_format` that goes with an IP address.
pub fn format_of(ip: IpAddr) -> u32 {
    match ip {
        IpAddr::V4(_) => sys::FI_SOCKADDR_IN,
        IpAddr::V6(_) => sys::FI_SOCKADDR_IN6,
    }
}

/// The source address of `info`, if its provider runs over IP.
pub fn source_of(info: &InfoRef) -> Option<SocketAddr> {
    let formats = [sys::FI_SOCKADDR, sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6];
    let over_ip = formats.contains(&info.raw().addr_format);
    info.src_addr().filter(|_| over_ip).and_then(decode)
}
