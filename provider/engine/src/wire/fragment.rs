//! The records of an eager message that is too long for one record of a ring: a head, and then
//! pieces of its payload, with nothing between them.

use arrayvec::ArrayVec;

use super::frame::{Envelope, Frame};
use super::{Malformed, Reader};

/// No frame or packet begins with these.
const HEAD: u8 = 0xfd;
const PIECE: u8 = 0xfe;

/// What stands before the bytes of a piece.
pub const PIECE_HEAD: [u8; 8] = (PIECE as u64).to_le_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment<'a> {
    /// With the length of the whole message.
    Head(Envelope, usize),
    Piece(&'a [u8]),
}

/// A word with the kind and the length, and an empty eager frame.
#[inline]
pub fn head(envelope: Envelope, len: usize) -> ArrayVec<u8, 64> {
    let mut head = ArrayVec::new();
    let word = u64::from(HEAD) | (len as u64) << 32;
    for part in [&word.to_le_bytes(), &Frame::Eager(envelope).encode(0)[..]] {
        head.try_extend_from_slice(part).expect("both are short");
    }
    head
}

impl<'a> Fragment<'a> {
    #[inline]
    pub fn is_fragment(record: &[u8]) -> bool {
        matches!(record.first(), Some(&(HEAD | PIECE)))
    }

    #[inline]
    pub fn decode(record: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(record);
        let word = reader.word()?;
        if word as u8 == PIECE {
            return Ok(Self::Piece(reader.0));
        }
        match (word as u8, Frame::decode(&mut reader.0)?, reader.0) {
            (HEAD, (Frame::Eager(envelope), []), []) => {
                Ok(Self::Head(envelope, (word >> 32) as usize))
            }
            _ => Err(Malformed::Invalid("a bad fragment")),
        }
    }
}
