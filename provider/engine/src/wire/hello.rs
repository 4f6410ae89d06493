//! The handshake's body: all that did not fit into the address.

use super::address::{ADDRESS_LEN, Address, RailAddress};
use super::{Malformed, Reader, printable};
use crate::ids::{Epoch, RailId};
use crate::limits::MAX_RAILS;

const NEAR: u8 = 1;
const WITHDRAWN: u8 = 2;
const STANDBY: u8 = 4;
const ALIAS: u8 = 8;

/// One rail of an endpoint, as its peers know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailEntry {
    /// Grows whenever it is withdrawn or reopened.
    pub generation: u32,
    pub near: bool,
    /// It is about to close, or is closed, and nothing may be sent to `current`.
    pub is_withdrawn: bool,
    pub is_standby: bool,
    /// The rail that has the first address of the same interface, unless this is it.
    pub alias_of: Option<RailId>,
    /// Its first address. Where the provider allows, that takes packets for as long as the endpoint lives.
    pub home: RailAddress,
    pub current: RailAddress,
}

impl RailEntry {
    pub fn fresh(address: RailAddress, near: bool) -> Self {
        Self {
            generation: 0,
            near,
            is_withdrawn: false,
            is_standby: false,
            alias_of: None,
            home: address.clone(),
            current: address,
        }
    }

    /// If its interface has changed its IP address, the first port is to be found at the new one.
    pub fn move_to(&mut self, address: RailAddress) {
        if let Some((mut home, new)) = self.home.socket().zip(address.socket()) {
            home.set_ip(new.ip());
            self.home = RailAddress::from_socket(address.kind >> 2, home);
        }
        self.current = address;
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        to.extend(self.generation.to_le_bytes());
        let flags = u8::from(self.near) * NEAR
            + u8::from(self.is_withdrawn) * WITHDRAWN
            + u8::from(self.is_standby) * STANDBY
            + u8::from(self.alias_of.is_some()) * ALIAS;
        to.extend([flags, self.home.kind]);
        to.extend(self.alias_of.map(|rail| rail.0));
        for address in [&self.home, &self.current] {
            to.push(address.bytes.len() as u8);
            to.extend(address.bytes());
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read(&mut Reader(bytes))
    }

    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        let generation = reader.number(4)? as u32;
        let (flags, kind) = (reader.byte()?, reader.byte()?);
        let alias_of = (flags & ALIAS != 0).then(|| reader.byte()).transpose()?;
        let mut address = || {
            let len = reader.byte()?;
            RailAddress::checked(kind, reader.bytes(len.into())?)
        };
        Ok(Self {
            generation,
            near: flags & NEAR != 0,
            is_withdrawn: flags & WITHDRAWN != 0,
            is_standby: flags & STANDBY != 0,
            alias_of: alias_of.map(RailId),
            home: address()?,
            current: address()?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// With the whole host name.
    pub address: Address,
    /// What the sender wants in the `slot` of packets to it.
    pub slot: u32,
    /// The sender's for this session, and the receiver's if the sender knows it.
    pub epoch: Epoch,
    pub peer_epoch: Epoch,
    pub rank_on_node: u32,
    pub rails: Vec<RailEntry>,
}

impl Hello {
    pub fn encode(&self) -> Vec<u8> {
        let host = &self.address.host.as_bytes()[..self.address.host.len().min(255)];
        let mut bytes = [
            &self.address.encode()[..],
            &self.slot.to_le_bytes(),
            &self.epoch.0.to_le_bytes(),
            &self.peer_epoch.0.to_le_bytes(),
            &self.rank_on_node.to_le_bytes(),
            &[host.len() as u8],
            host,
            &[self.rails.len() as u8],
        ]
        .concat();
        self.rails.iter().for_each(|rail| rail.encode(&mut bytes));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let mut address = Address::decode(reader.bytes(ADDRESS_LEN)?)?;
        let mut word = || reader.number(4).map(|word| word as u32);
        let (slot, epoch, peer_epoch, rank_on_node) =
            (word()?, Epoch(word()?), Epoch(word()?), word()?);
        let host_len = reader.byte()?;
        address.host = printable(reader.bytes(host_len.into())?);
        let count = usize::from(reader.byte()?);
        if count > MAX_RAILS {
            return Err(Malformed::Invalid("too many rails"));
        }
        let rails = (0..count)
            .map(|_| RailEntry::read(&mut reader))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            address,
            slot,
            epoch,
            peer_epoch,
            rank_on_node,
            rails,
        })
    }
}
