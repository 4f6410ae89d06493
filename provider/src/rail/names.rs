//! Between a provider's name for an endpoint and plait's, which leaves out what says nothing.

use std::net::SocketAddr;

use plait_config::RailPlan;
use plait_config::profile::Profile;
use plait_engine::wire::provider::provider_number;
use plait_engine::{Family, RailAddress};
use plait_ffi::{Error, Info, sockaddr, sys};

pub fn address_of(plan: &RailPlan, name: &[u8]) -> Result<RailAddress, Error> {
    let provider = provider_number(&plan.provider);
    match sockaddr::source_of(&plan.info).and_then(|_| sockaddr::decode(name)) {
        Some(socket) => Ok(RailAddress::from_socket(provider, socket)),
        None => pack(plan.profile, name)
            .and_then(|bytes| RailAddress::new(provider, Family::Opaque, &bytes))
            .ok_or(Error(sys::FI_ETOOSMALL)),
    }
}

/// The interface's index, for an endpoint at a link-local IPv6 address. Its peers' need the same.
pub fn scope_of(info: &Info) -> u32 {
    match sockaddr::source_of(info) {
        Some(SocketAddr::V6(socket)) => socket.scope_id(),
        _ => 0,
    }
}

/// Zeros at its end may be missing.
pub fn name_of(profile: &Profile, address: &RailAddress, scope: u32) -> Vec<u8> {
    match address.socket() {
        Some(SocketAddr::V6(mut socket)) if address.is_link_local() => {
            socket.set_scope_id(scope);
            sockaddr::encode(socket.into())
        }
        Some(socket) => sockaddr::encode(socket),
        None => unpack(profile, address.bytes()),
    }
}

/// What opens an endpoint at that address, if the provider lets one choose.
pub fn info_at(plan: &RailPlan, address: &RailAddress) -> Option<Info> {
    if let Some(socket) = address.socket() {
        return Some(plan.info_at_port(socket.port()));
    }
    plan.profile.chooses_address.then(|| {
        let mut info = plan.info.clone();
        info.set_src_addr(&name_of(plan.profile, address, 0));
        info
    })
}

fn pack(profile: &Profile, name: &[u8]) -> Option<Vec<u8>> {
    if profile.address_parts.is_empty() {
        return Some(name.into());
    }
    let parts = profile.address_parts.iter();
    let parts: Option<Vec<_>> = parts.map(|part| name.get(part.clone())).collect();
    Some(parts?.concat())
}

fn unpack(profile: &Profile, bytes: &[u8]) -> Vec<u8> {
    let Some(last) = profile.address_parts.last() else {
        return bytes.into();
    };
    let mut name = vec![0; last.end];
    for (place, &byte) in profile.address_parts.iter().cloned().flatten().zip(bytes) {
        name[place] = byte;
    }
    name
}

#[cfg(test)]
mod tests {
    use plait_engine::Address;

    use super::*;

    /// A link-local GID, a queue pair, padding, a key and a pointer. All that may differ does.
    fn efa_name(nic: u8) -> Vec<u8> {
        let prefix = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];
        [
            &prefix[..],
            &[nic; 8],
            &[nic; 2],
            &[0; 2],
            &[nic; 4],
            &[0xaa; 8],
        ]
        .concat()
    }

    #[test]
    fn two_contacts_of_efa_fit_an_address_and_come_back_as_they_were() {
        let efa = Profile::of("efa");
        let contact =
            |nic| RailAddress::new(6, Family::Opaque, &pack(efa, &efa_name(nic)).unwrap()).unwrap();
        let address = Address {
            host: "queue1-st-p5-48xlarge-17".into(),
            contacts: (1..=4).map(contact).collect(),
            ..Address::default()
        };
        let contacts = Address::decode(&address.encode()).unwrap().contacts;
        let names = Vec::from_iter(contacts.iter().map(|contact| name_of(efa, contact, 0)));
        assert_eq!(names, [&efa_name(1)[..24], &efa_name(2)[..24]]);
    }
}
