//! Bytes that both sides can work out, so that the receiver checks every one. No I/O.

use anyhow::{Result, bail};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

/// Untouched bytes on each side of a buffer show a transfer that strays.
pub const GUARD: usize = 64;
const BLANK: u8 = 0xa5;
const BLOCK: usize = 4096;

/// No two seeds give the same bytes, nor two places under one seed.
pub fn fill(buffer: &mut [u8], seed: u64) {
    let mut random = SmallRng::seed_from_u64(seed);
    for block in buffer.chunks_mut(BLOCK) {
        random.fill_bytes(block);
    }
}

/// Readies a buffer and its guards for an arrival.
pub fn blank(guarded: &mut [u8]) {
    guarded.fill(BLANK);
}

/// `guarded` was blank, and should now hold what [`fill`] writes, between its guards.
pub fn verify(guarded: &[u8], seed: u64) -> Result<()> {
    let (before, rest) = guarded.split_at(GUARD);
    let (buffer, after) = rest.split_at(rest.len() - GUARD);
    let mut random = SmallRng::seed_from_u64(seed);
    let mut room = [0; BLOCK];
    let (mut first, mut wrong) = (None, 0);
    for (number, block) in buffer.chunks(BLOCK).enumerate() {
        let expected = &mut room[..block.len()];
        random.fill_bytes(expected);
        if block != expected {
            for place in (0..block.len()).filter(|&place| block[place] != expected[place]) {
                first.get_or_insert((number * BLOCK + place, block[place], expected[place]));
                wrong += 1;
            }
        }
    }
    if let Some((offset, found, expected)) = first {
        bail!(
            "wrong data in {wrong} of {} bytes, first at offset {offset} \
             ({found:#04x} for {expected:#04x})",
            buffer.len()
        );
    }
    for (guard, side) in [(before, "before"), (after, "after")] {
        if guard != [BLANK; GUARD] {
            bail!("bytes {side} the buffer were overwritten");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 2 * BLOCK + 3;

    fn verdict(damage: impl FnOnce(&mut [u8])) -> Result<(), String> {
        let mut guarded = vec![0; SIZE + 2 * GUARD];
        blank(&mut guarded);
        fill(&mut guarded[GUARD..][..SIZE], 1);
        damage(&mut guarded);
        verify(&guarded, 1).map_err(|error| error.to_string())
    }

    #[test]
    fn one_flipped_bit_is_found_wherever_it_is() {
        assert_eq!(verdict(|_| ()), Ok(()));
        for offset in [0, BLOCK, SIZE - 1] {
            let error = verdict(|bytes| bytes[GUARD + offset] ^= 1).unwrap_err();
            assert!(error.contains(&format!("in 1 of {SIZE} bytes, first at offset {offset} ")));
        }
    }

    #[test]
    fn a_byte_beside_the_buffer_is_found() {
        let error = |place: usize| verdict(|bytes| bytes[place] = 0).unwrap_err();
        assert!(error(GUARD - 1).contains("before"));
        assert!(error(GUARD + SIZE).contains("after"));
    }

    #[test]
    fn another_messages_bytes_and_swapped_pieces_are_found() {
        assert!(verdict(|bytes| fill(&mut bytes[GUARD..][..SIZE], 2)).is_err());
        assert!(verdict(|bytes| bytes[GUARD..][..2 * BLOCK].rotate_left(BLOCK)).is_err());
    }
}
