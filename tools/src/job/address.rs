//! The addresses at which the other hosts are told to dial the first.
//! None is ever one that would lead a host back to itself.

use std::net::{IpAddr, ToSocketAddrs};

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;

/// What to dial, the best first.
#[derive(Debug, PartialEq)]
pub struct Choice {
    pub hosts: Vec<String>,
    pub warning: Option<String>,
}

fn leads_elsewhere(address: &IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !v4.is_loopback() && !v4.is_unspecified(),
        IpAddr::V6(v6) => !v6.is_loopback() && !v6.is_unspecified() && !v6.is_unicast_link_local(),
    }
}

pub fn resolve(name: &str) -> Vec<IpAddr> {
    (name, 0)
        .to_socket_addrs()
        .map_or(Vec::new(), |found| found.map(|at| at.ip()).collect())
}

/// This host's addresses that another might reach, IPv4 first.
pub fn own_addresses() -> Vec<String> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    let found = getifaddrs()
        .into_iter()
        .flatten()
        .filter_map(|interface| ip(interface.address?));
    usable(found.collect())
}

fn usable(mut addresses: Vec<IpAddr>) -> Vec<String> {
    addresses.retain(leads_elsewhere);
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.iter().map(IpAddr::to_string).collect()
}

/// `target` is the name that ssh connects to, `resolved` what it stands for here,
/// and `own_name` what the host calls itself.
pub fn choose(target: &str, resolved: Vec<IpAddr>, own_name: &str) -> Choice {
    let only_here = resolved.first().map(IpAddr::to_string);
    let hosts = usable(resolved);
    if !hosts.is_empty() {
        return Choice {
            hosts,
            warning: None,
        };
    }
    let is_name = |name: &&str| name.parse::<IpAddr>().is_err() && !name.starts_with("localhost");
    let mut hosts: Vec<String> = [target, own_name]
        .into_iter()
        .filter(is_name)
        .map(Into::into)
        .collect();
    hosts.dedup();
    let problem = match only_here {
        Some(address) => {
            format!("{target} is {address} here, which would lead each host to itself")
        }
        None => format!("{target} has no address here"),
    };
    let remedy = hosts.first().map_or("its interfaces".to_owned(), |name| {
        format!("the name {name}")
    });
    Choice {
        hosts,
        warning: Some(format!("{problem}; the other hosts will dial {remedy}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(target: &str, resolved: &[&str]) -> Choice {
        choose(
            target,
            resolved
                .iter()
                .map(|address| address.parse().unwrap())
                .collect(),
            "own",
        )
    }

    #[test]
    fn a_literal_ipv4_address_comes_first() {
        let hosts = vec!["10.0.0.1".to_owned(), "fd00::1".to_owned()];
        assert_eq!(
            choice("a", &["fd00::1", "127.0.1.1", "10.0.0.1"]),
            Choice {
                hosts,
                warning: None
            }
        );
    }

    #[test]
    fn no_form_of_loopback_is_handed_out() {
        for address in ["127.0.1.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"] {
            assert_eq!(choice("a", &[address]).hosts, ["a", "own"]);
            assert_eq!(choice(address, &[address]).hosts, ["own"]);
            assert!(
                choice("a", &[address])
                    .warning
                    .unwrap()
                    .ends_with("will dial the name a")
            );
        }
        assert_eq!(choice("localhost", &["127.0.0.1"]).hosts, ["own"]);
    }
}
