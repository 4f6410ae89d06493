//! The checked stream's messages, and the audit of what arrives. No I/O.
//! A message is a CRC-32, its number and noise; its number alone decides its length.

use std::fmt;
use std::ops::Add;

use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};
use serde::{Deserialize, Serialize};

const HEADER: usize = 8;
pub const LONGEST: usize = 1 << 20;

/// What was wrong with a stream.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Tally {
    pub messages: u64,
    /// Those that arrived after one with a higher number.
    pub out_of_order: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub corrupt: u64,
}

impl Tally {
    pub fn is_clean(&self) -> bool {
        self.out_of_order + self.lost + self.duplicated + self.corrupt == 0
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            messages: self.messages + other.messages,
            out_of_order: self.out_of_order + other.out_of_order,
            lost: self.lost + other.lost,
            duplicated: self.duplicated + other.duplicated,
            corrupt: self.corrupt + other.corrupt,
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            messages,
            out_of_order,
            lost,
            duplicated,
            corrupt,
        } = self;
        write!(
            formatter,
            "{messages} messages: {out_of_order} out of order, {lost} lost, "
        )?;
        write!(formatter, "{duplicated} duplicated, {corrupt} corrupt")
    }
}

/// Mostly small, with enough large ones to cross every provider's protocol thresholds.
fn length(random: &mut SmallRng) -> usize {
    let longest = match random.random_range(0..100) {
        0..70 => 256,
        70..93 => 8 << 10,
        93..99 => 128 << 10,
        _ => LONGEST,
    };
    random.random_range(HEADER..=longest)
}

/// Writes message `number` at the start of a buffer of [`LONGEST`] bytes; returns its length.
pub fn compose(number: u32, buffer: &mut [u8]) -> usize {
    let mut random = SmallRng::seed_from_u64(number.into());
    let length = length(&mut random);
    let (checksum, body) = buffer[..length].split_at_mut(4);
    random.fill_bytes(body);
    body[..4].copy_from_slice(&number.to_le_bytes());
    checksum.copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    length
}

fn number_if_whole(message: &[u8]) -> Option<u32> {
    let (checksum, body) = message.split_first_chunk()?;
    let number = u32::from_le_bytes(*body.first_chunk()?);
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(number)
}

/// Follows one stream, in the order in which its messages matched the receives.
pub struct Audit {
    seen: Vec<bool>,
    highest: Option<u32>,
    tally: Tally,
}

impl Audit {
    pub fn new(messages: u32) -> Self {
        let tally = Tally {
            messages: messages.into(),
            lost: messages.into(),
            ..Tally::default()
        };
        Self {
            seen: vec![false; messages as usize],
            highest: None,
            tally,
        }
    }

    pub fn record(&mut self, message: &[u8]) {
        let number = number_if_whole(message);
        match number.and_then(|number| self.seen.get_mut(number as usize)) {
            Some(true) => return self.tally.duplicated += 1,
            Some(seen) => {
                *seen = true;
                self.tally.out_of_order += u64::from(number < self.highest);
                self.highest = self.highest.max(number);
            }
            // Its number cannot be trusted, so it stands for any one missing message.
            None => self.tally.corrupt += 1,
        }
        self.tally.lost = self.tally.lost.saturating_sub(1);
    }

    /// The count so far: whatever has not arrived is lost.
    pub fn tally(&self) -> Tally {
        self.tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(number: u32) -> Vec<u8> {
        let mut buffer = vec![0; LONGEST];
        let length = compose(number, &mut buffer);
        buffer[..length].to_vec()
    }

    fn audit(arrivals: impl IntoIterator<Item = Vec<u8>>) -> Tally {
        let mut audit = Audit::new(4);
        arrivals
            .into_iter()
            .for_each(|message| audit.record(&message));
        audit.tally()
    }

    const CLEAN: Tally = Tally {
        messages: 4,
        out_of_order: 0,
        lost: 0,
        duplicated: 0,
        corrupt: 0,
    };

    #[test]
    fn each_fault_is_counted_as_itself_alone() {
        assert_eq!(audit([0, 1, 2, 3].map(message)), CLEAN);
        assert_eq!(
            audit([1, 2, 0, 3].map(message)),
            Tally {
                out_of_order: 1,
                ..CLEAN
            }
        );
        assert_eq!(audit([0, 2, 3].map(message)), Tally { lost: 1, ..CLEAN });
        assert_eq!(
            audit([0, 1, 2, 1, 3].map(message)),
            Tally {
                duplicated: 1,
                ..CLEAN
            }
        );
    }

    #[test]
    fn a_flipped_bit_or_a_missing_byte_is_corruption() {
        let mut messages = [0, 1, 2, 3].map(message);
        *messages[0].last_mut().unwrap() ^= 1;
        messages[1][4] ^= 2;
        messages[2].pop();
        assert_eq!(
            audit(messages),
            Tally {
                corrupt: 3,
                ..CLEAN
            }
        );
    }

    #[test]
    fn a_short_stream_mixes_tiny_and_huge_messages() {
        let lengths: Vec<usize> = (0..500).map(|number| message(number).len()).collect();
        assert!(lengths.iter().any(|&length| length < 32));
        assert!(lengths.iter().any(|&length| length > 256 << 10));
    }
}
