//! Additions and compare-and-swaps on a word of the other side's, each of which must count once.

use anyhow::{Result, ensure};

use super::link::{Link, Update, WORD};
use super::{DATA, Side, ack, await_ack};

/// So many fetch-and-adds are in flight at once, each beside a plain addition to another word.
const AT_ONCE: usize = 16;
const ROUNDS: usize = 16;
const ADDITIONS: u64 = (ROUNDS * AT_ONCE) as u64;
/// It has bits in both halves of a word, so that one cut to 32 bits shows.
const STEP: u64 = (1 << 32) + 1;

// The words of a link's memory: the target's, then the initiator's.
const FETCHED: usize = DATA;
const SUMMED: usize = DATA + WORD;
const SWAPPED: usize = DATA + 2 * WORD;
const OPERAND: usize = DATA + 3 * WORD;
const COMPARE: usize = DATA + 4 * WORD;
const RESULTS: usize = DATA + 5 * WORD;
pub const MEMORY: usize = RESULTS + AT_ONCE * WORD;

/// Each side in turn is the target. Gives the number of operations that this side made.
pub fn run(link: &mut Link, side: Side, tell: impl Fn(String)) -> Result<usize> {
    for initiator in [Side::First, Side::Second] {
        if side == initiator {
            tell("adding atomically".into());
            await_ack(link)?;
            add(link)?;
            tell("comparing and swapping".into());
            swap(link)?;
            ack(link)?;
        } else {
            tell("serving atomics".into());
            ack(link)?;
            await_ack(link)?;
            expect(link, FETCHED, ADDITIONS * STEP, "fetch-and-adds left")?;
            expect(link, SUMMED, ADDITIONS * STEP, "additions left")?;
            expect(link, SWAPPED, 2 * STEP, "compare-and-swaps left")?;
        }
    }
    Ok(2 * ADDITIONS as usize + SWAPS.len())
}

fn add(link: &mut Link) -> Result<()> {
    store(link, OPERAND, STEP);
    let results = || (0..AT_ONCE).map(|slot| RESULTS + slot * WORD);
    for first in (0..ADDITIONS).step_by(AT_ONCE) {
        for result in results() {
            store(link, result, u64::MAX);
            link.atomic(Update::FetchAdd { result }, OPERAND, FETCHED)?;
            link.atomic(Update::Add, OPERAND, SUMMED)?;
        }
        link.drain_sends(0)?;
        let mut fetched: Vec<u64> = results().map(|result| load(link, result)).collect();
        // No order was asked for among them.
        fetched.sort_unstable();
        for (count, found) in (first..).zip(fetched) {
            let expected = count * STEP;
            ensure!(
                found == expected,
                "a fetch-and-add gave {found:#x} for {expected:#x}"
            );
        }
    }
    Ok(())
}

/// What to compare with, what to swap in, and what the word held. The second must change nothing.
const SWAPS: [[u64; 3]; 3] = [[0, STEP, 0], [1, 3 * STEP, STEP], [STEP, 2 * STEP, STEP]];

fn swap(link: &mut Link) -> Result<()> {
    for [compare, operand, before] in SWAPS {
        store(link, COMPARE, compare);
        store(link, OPERAND, operand);
        store(link, RESULTS, u64::MAX);
        let update = Update::CompareSwap {
            compare: COMPARE,
            result: RESULTS,
        };
        link.atomic(update, OPERAND, SWAPPED)?;
        link.drain_sends(0)?;
        expect(link, RESULTS, before, "a compare-and-swap gave")?;
    }
    Ok(())
}

fn expect(link: &mut Link, word: usize, expected: u64, what: &str) -> Result<()> {
    let found = load(link, word);
    ensure!(found == expected, "{what} {found:#x} for {expected:#x}");
    Ok(())
}

fn store(link: &mut Link, word: usize, value: u64) {
    link.bytes(word..word + WORD)
        .copy_from_slice(&value.to_ne_bytes());
}

fn load(link: &mut Link, word: usize) -> u64 {
    let mut bytes = [0; WORD];
    bytes.copy_from_slice(link.bytes(word..word + WORD));
    u64::from_ne_bytes(bytes)
}
