//! An endpoint's address: 64 bytes that say who it is and where to reach it first, or 56 that
//! leave out more.
//!
//! Rails' addresses tend to differ in a byte or two, so each is stored as a patch on the one
//! before. Sixteen fit that way.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;

use super::{MAGIC, Malformed, Reader, VERSION, printable};
use crate::limits::MAX_RAILS;

pub const ADDRESS_LEN: usize = 64;
pub const SHORT_ADDRESS_LEN: usize = 56;
/// So much of an address tells its length.
pub const PREAMBLE_LEN: usize = 2;
/// Set in the version's byte, so that a plait without the short form refuses it for its version.
const SHORT: u8 = 0x80;
pub const MAX_RAIL_ADDRESS: usize = 62;
const FIXED_LEN: usize = 15;
/// Contacts leave this much room for the host name, but for the first two: a first contact must
/// not hang on one rail.
const SURE_CONTACTS: usize = 2;
const HOST_RESERVE: usize = 10;
/// Ends a host name that was cut, which could otherwise be that of another host.
const CUT_MARK: u8 = b'~';
const SHARES_MEMORY: u8 = 0x80;
const HAS_RANK: u8 = 0x40;
/// Marks a contact as a patch. The other bits, and further bytes, say which bytes differ.
const PATCH: u8 = 0x01;

/// How to read a [`RailAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Opaque = 0,
    /// Four bytes of address and two of port, in network order.
    Ipv4 = 1,
    /// Sixteen bytes of address and two of port, in network order.
    Ipv6 = 2,
}

/// Where one rail of an endpoint listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailAddress {
    /// The provider in the upper six bits, the family in the lower two. Only equal kinds talk.
    pub(super) kind: u8,
    pub(super) bytes: ArrayVec<u8, MAX_RAIL_ADDRESS>,
}

impl RailAddress {
    /// `provider` counts modulo 64. `None` when the bytes are too many, or not of the family.
    pub fn new(provider: u8, family: Family, bytes: &[u8]) -> Option<Self> {
        Self::checked(provider << 2 | family as u8, bytes).ok()
    }

    pub fn from_socket(provider: u8, socket: SocketAddr) -> Self {
        let (family, mut bytes): (_, ArrayVec<_, MAX_RAIL_ADDRESS>) = match socket.ip() {
            IpAddr::V4(ip) => (Family::Ipv4, ip.octets().into_iter().collect()),
            IpAddr::V6(ip) => (Family::Ipv6, ip.octets().into_iter().collect()),
        };
        bytes.extend(socket.port().to_be_bytes());
        Self {
            kind: provider << 2 | family as u8,
            bytes,
        }
    }

    pub(super) fn checked(kind: u8, bytes: &[u8]) -> Result<Self, Malformed> {
        let fits = matches!((kind & 3, bytes.len()), (0, 1..) | (1, 6) | (2, 18));
        match bytes.try_into() {
            Ok(bytes) if fits => Ok(Self { kind, bytes }),
            _ => Err(Malformed::Invalid("a rail address of the wrong length")),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn talks_to(&self, other: &Self) -> bool {
        self.kind == other.kind
    }

    pub fn socket(&self) -> Option<SocketAddr> {
        let (ip, port) = self.bytes.split_last_chunk()?;
        let ip = match self.kind & 3 {
            1 => IpAddr::from(<[u8; 4]>::try_from(ip).ok()?),
            2 => IpAddr::from(<[u8; 16]>::try_from(ip).ok()?),
            _ => return None,
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
    }

    /// Such an address means something only on its own link.
    pub fn is_link_local(&self) -> bool {
        self.socket().is_some_and(|socket| match socket.ip() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        })
    }

    fn encode_after(&self, before: Option<&Self>) -> Vec<u8> {
        let len = self.bytes.len();
        let Some(before) =
            before.filter(|before| before.talks_to(self) && before.bytes.len() == len)
        else {
            return [&[(len as u8) << 1, self.kind], self.bytes()].concat();
        };
        let changed = || (0..len).filter(|&at| self.bytes[at] != before.bytes[at]);
        let mask = changed().fold(u64::from(PATCH), |mask, at| mask | 2 << at);
        let mask = mask.to_le_bytes().into_iter().take(len / 8 + 1);
        mask.chain(changed().map(|at| self.bytes[at])).collect()
    }

    fn decode_after(reader: &mut Reader, before: Option<&Self>) -> Result<Self, Malformed> {
        let first = reader.byte()?;
        if first & PATCH == 0 {
            return Self::checked(reader.byte()?, reader.bytes(usize::from(first >> 1))?);
        }
        let mut patched = before
            .ok_or(Malformed::Invalid("a patch on no contact"))?
            .clone();
        let mask = u64::from(first) | reader.number(patched.bytes.len() / 8)? << 8;
        for (at, byte) in patched.bytes.iter_mut().enumerate() {
            if mask & 2 << at != 0 {
                *byte = reader.byte()?;
            }
        }
        Ok(patched)
    }
}

impl fmt::Display for RailAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket() {
            Some(socket) => socket.fmt(f),
            None => self
                .bytes
                .iter()
                .try_for_each(|byte| write!(f, "{byte:02x}")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// 48 random bits: tells this endpoint from an earlier one at the same port.
    pub incarnation: u64,
    /// 24 bits that are equal for endpoints of one kernel and network namespace.
    pub network_stack: u32,
    pub shares_memory: bool,
    /// Whether `number` is a rank, or else a process id.
    pub has_rank: bool,
    /// 24 bits.
    pub number: u32,
    /// Cut to what fits; the handshake brings the rest.
    pub host: String,
    /// The first addresses of rails 0, 1, …, cut to what fits.
    pub contacts: Vec<RailAddress>,
}

impl Address {
    pub fn encode(&self) -> [u8; ADDRESS_LEN] {
        self.encode_as(VERSION)
    }

    pub fn encode_short(&self) -> [u8; SHORT_ADDRESS_LEN] {
        self.encode_as(VERSION | SHORT)
    }

    /// The length of the address that begins so, whatever its version. `None` if it is not plait's.
    pub fn stated_len(start: &[u8]) -> Option<usize> {
        match start {
            [MAGIC, version, ..] if version & SHORT != 0 => Some(SHORT_ADDRESS_LEN),
            [MAGIC, _, ..] => Some(ADDRESS_LEN),
            _ => None,
        }
    }

    fn encode_as<const LEN: usize>(&self, version: u8) -> [u8; LEN] {
        let mut tail = Vec::new();
        let mut count = 0;
        for (index, contact) in self.contacts.iter().enumerate().take(MAX_RAILS) {
            let reserve = if index < SURE_CONTACTS {
                0
            } else {
                self.host.len().min(HOST_RESERVE)
            };
            let encoded = contact.encode_after(self.contacts[..index].last());
            if FIXED_LEN + tail.len() + encoded.len() + reserve > LEN {
                break;
            }
            tail.extend(encoded);
            count += 1;
        }
        let flags = if self.shares_memory { SHARES_MEMORY } else { 0 }
            | if self.has_rank { HAS_RANK } else { 0 };
        let (mut host, room) = (
            self.host.as_bytes().to_vec(),
            LEN.saturating_sub(FIXED_LEN + tail.len()),
        );
        if host.len() > room && room > 0 {
            host[room - 1] = CUT_MARK;
        }
        let mut bytes = [
            &[MAGIC, version, flags | count],
            &self.incarnation.to_le_bytes()[..6],
            &self.network_stack.to_le_bytes()[..3],
            &self.number.to_le_bytes()[..3],
            &tail,
            &host,
        ]
        .concat()
        .into_iter();
        std::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        Reader(&[reader.byte()?, reader.byte()? & !SHORT]).preamble()?;
        if Self::stated_len(bytes) != Some(bytes.len()) {
            return Err(Malformed::Invalid("a length other than it states"));
        }
        let flags = reader.byte()?;
        let incarnation = reader.number(6)?;
        let network_stack = reader.number(3)? as u32;
        let number = reader.number(3)? as u32;
        let count = usize::from(flags & !(SHARES_MEMORY | HAS_RANK));
        if count > MAX_RAILS {
            return Err(Malformed::Invalid("too many contacts"));
        }
        let mut contacts = Vec::with_capacity(count);
        for _ in 0..count {
            contacts.push(RailAddress::decode_after(&mut reader, contacts.last())?);
        }
        Ok(Self {
            incarnation,
            network_stack,
            shares_memory: flags & SHARES_MEMORY != 0,
            has_rank: flags & HAS_RANK != 0,
            number,
            host: printable(reader.0),
            contacts,
        })
    }

    /// The incarnation of an address that is known to decode.
    pub fn incarnation_of(bytes: &[u8; ADDRESS_LEN]) -> u64 {
        Reader(&bytes[3..]).number(6).unwrap_or(0)
    }

    /// Whether they could be one address, cut to different lengths.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let identity = |it: &Self| {
            let flags = (it.shares_memory, it.has_rank);
            (it.incarnation, it.network_stack, it.number, flags)
        };
        let mut contacts = self.contacts.iter().zip(&other.contacts);
        identity(self) == identity(other) && contacts.all(|(own, theirs)| own == theirs)
    }

    pub fn rank(&self) -> Option<u32> {
        self.has_rank.then_some(self.number)
    }
}

/// The endpoint, as messages to the user name it.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} ({})",
            if self.has_rank { "rank" } else { "pid" },
            self.number,
            self.host
        )
    }
}
