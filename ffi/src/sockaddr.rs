//! The addresses of providers that run over IP are the bytes of a `sockaddr_in` or
//! `sockaddr_in6`. These functions go between those and Rust's.

use std::net::{IpAddr, SocketAddr};

use socket2::{SockAddr, SockAddrStorage};

use crate::{InfoRef, sys};

const ROOM: usize = size_of::<libc::sockaddr_storage>();

/// Reads an IP address and a port; gives `None` for another family, or too few bytes.
pub fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let (mut storage, length) = (SockAddrStorage::zeroed(), bytes.len().min(ROOM));
    // SAFETY: the storage is that many plain bytes, and all of them are initialised.
    let address = unsafe {
        storage.view_as::<[u8; ROOM]>()[..length].copy_from_slice(&bytes[..length]);
        SockAddr::new(storage, length as libc::socklen_t).as_socket()?
    };
    let is_whole = length >= SockAddr::from(address).len() as usize;
    is_whole.then_some(address)
}

/// Writes an address as [`crate::Av::insert`] and [`crate::Info::set_src_addr`] take it.
pub fn encode(address: SocketAddr) -> Vec<u8> {
    let address = SockAddr::from(address);
    // SAFETY: the address has that many bytes, and neither family's struct has padding.
    unsafe { std::slice::from_raw_parts(address.as_ptr().cast(), address.len() as usize) }.to_vec()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_unless_it_is_cut_short() {
        for (text, length) in [("10.0.0.1:7", 16), ("[fd00::1]:7", 28)] {
            let address = text.parse().unwrap();
            let bytes = encode(address);
            assert_eq!((bytes.len(), decode(&bytes)), (length, Some(address)));
            assert_eq!(decode(&bytes[..length - 1]), None);
        }
        assert_eq!(decode(&[0xff; 200]), None);
    }
}
