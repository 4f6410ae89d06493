//! The bytes on the wire, as `docs/wire-protocol.md` lays them out.
//!
//! Every decoder takes any bytes at all, and gives a value or a [`Malformed`].

pub mod address;
pub mod fragment;
pub mod frame;
pub mod hello;
pub mod packet;
pub mod provider;

use std::fmt;

/// The first byte of an address or a packet. No frame begins with it.
pub const MAGIC: u8 = 0xb7;
pub const VERSION: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Foreign,
    Version(u8),
    Truncated,
    Invalid(&'static str),
}

impl Malformed {
    pub(crate) const STRANGE: Self = Self::Invalid("the marks of another endpoint's session");
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Foreign => f.write_str("it does not come from plait"),
            Self::Version(theirs) => write!(
                f,
                "it has protocol version {theirs}, and this plait speaks version {VERSION}"
            ),
            Self::Truncated => f.write_str("it is cut short"),
            Self::Invalid(what) => write!(f, "it has {what}"),
        }
    }
}

impl std::error::Error for Malformed {}

/// Takes bytes off the front of a slice.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed::Truncated)
    }

    fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.bytes(1)?[0])
    }

    /// A little-endian number of `len` bytes.
    #[inline]
    fn number(&mut self, len: usize) -> Result<u64, Malformed> {
        let mut word = [0; 8];
        word[..len].copy_from_slice(self.bytes(len)?);
        Ok(u64::from_le_bytes(word))
    }

    #[inline]
    fn word(&mut self) -> Result<u64, Malformed> {
        self.number(8)
    }

    fn preamble(&mut self) -> Result<(), Malformed> {
        match (self.byte()?, self.byte()?) {
            (MAGIC, VERSION) => Ok(()),
            (MAGIC, theirs) => Err(Malformed::Version(theirs)),
            _ => Err(Malformed::Foreign),
        }
    }
}

/// A peer's host name ends up on terminals, so only plain characters pass.
fn printable(name: &[u8]) -> String {
    let shown = name.iter().take_while(|&&byte| byte != 0);
    shown
        .map(|&byte| {
            if byte.is_ascii_graphic() {
                char::from(byte)
            } else {
                '?'
            }
        })
        .collect()
}
