//! An endpoint's address as applications hold it: 64 bytes, or 56 for one that has no more room.

use plait_engine::Address;
use plait_engine::wire::Malformed;
use plait_engine::wire::address::{ADDRESS_LEN, SHORT_ADDRESS_LEN};

/// It is known to decode. A short one is padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name([u8; ADDRESS_LEN]);

impl Name {
    /// The longest form that fits, or else the long one. A short one that leads to no rail is no use.
    pub fn within(address: &Address, room: usize) -> Self {
        let has_contacts =
            |it: &Self| it.address().contacts.is_empty() == address.contacts.is_empty();
        (SHORT_ADDRESS_LEN..ADDRESS_LEN)
            .contains(&room)
            .then(|| Self::padded(&address.encode_short()))
            .filter(has_contacts)
            .unwrap_or_else(|| Self(address.encode()))
    }

    /// Takes the address at the start of `bytes`.
    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let stated = Address::stated_len(bytes).and_then(|len| bytes.get(..len));
        let bytes = stated.unwrap_or(bytes);
        Address::decode(bytes).map(|_| Self::padded(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..Address::stated_len(&self.0).unwrap_or(ADDRESS_LEN)]
    }

    pub fn address(&self) -> Address {
        Address::decode(self.bytes()).expect("a name decodes")
    }

    pub fn incarnation(&self) -> u64 {
        Address::incarnation_of(&self.0)
    }

    /// Whether they are equal, or the long and the short form of one address.
    pub fn is_alike(&self, other: &Self) -> bool {
        match self.bytes().len() == other.bytes().len() {
            true => self == other,
            false => self.address().agrees_with(&other.address()),
        }
    }

    fn padded(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|at| {
            bytes.get(at).copied().unwrap_or(0)
        }))
    }
}

#[cfg(test)]
mod tests {
    use plait_engine::{Family, RailAddress};

    use super::*;

    fn with_contact_of(len: usize) -> Address {
        Address {
            contacts: Vec::from_iter(RailAddress::new(20, Family::Opaque, &vec![7; len])),
            ..Address::default()
        }
    }

    #[test]
    fn only_room_for_56_to_63_bytes_gets_the_short_form() {
        let len_within = |room| Name::within(&with_contact_of(8), room).bytes().len();
        assert_eq!(
            [0, 55, 56, 63, 64, 128].map(len_within),
            [64, 64, 56, 56, 64, 64]
        );
    }

    #[test]
    fn there_is_no_short_form_that_would_lose_the_only_contact() {
        assert_eq!(Name::within(&with_contact_of(39), 56).bytes().len(), 56);
        assert_eq!(Name::within(&with_contact_of(40), 56).bytes().len(), 64);
    }
}
