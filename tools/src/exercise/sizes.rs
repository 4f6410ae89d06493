//! Messages, writes and reads of every size at which a protocol changes, with every byte checked.
//! Both sides work through the same list in step, so nothing is announced.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use plait_engine::limits::{MAX_CHUNK, MAX_EAGER, ORDERED_SIZE, SHM_EAGER};

use super::link::{Link, Span};
use super::pattern::{self, GUARD};
use super::{DATA, Side, ack, await_ack};

/// Inject and inline limits lie below this, each provider's somewhere else.
const EVERY_SIZE_UP_TO: usize = 256;
/// Where a payload fills a packet: InfiniBand's, efa's, ofi_rxm's, cxi's and plait's own.
const PACKETS: [usize; 7] = [4096, 8928, 16384, 18433, ORDERED_SIZE, SHM_EAGER, MAX_EAGER];
/// Headers take up to this much of a packet, and bring its threshold down.
const HEADERS: usize = 128;
/// Larger untagged messages go the same way as tagged ones.
const LARGEST_UNTAGGED: usize = 1 << 20;
/// Buffers start at each of so many offsets in turn.
const ALIGNMENTS: usize = 8;

/// The memory that a link needs for sizes up to `largest`.
pub fn memory(largest: usize) -> usize {
    DATA + 2 * room(largest)
}

fn room(size: usize) -> usize {
    size + 2 * GUARD + ALIGNMENTS
}

/// In rising order, from 0 to `largest` itself.
fn list(largest: usize) -> Vec<usize> {
    let mut sizes: BTreeSet<usize> = (0..=EVERY_SIZE_UP_TO).collect();
    for power in (8..usize::BITS - 1).map(|exponent| 1 << exponent) {
        sizes.insert(power + 1);
        if power <= MAX_CHUNK {
            sizes.extend([power - 1, power, power / 4 * 3]);
        }
    }
    for packet in PACKETS {
        sizes.extend((packet - HEADERS..packet).step_by(8));
        sizes.extend([packet - 1, packet, packet + 1]);
    }
    sizes.range(..largest).copied().chain([largest]).collect()
}

/// One size, and where its buffers lie in either side's memory.
struct Transfer {
    size: usize,
    source: Span,
    target: Span,
    /// Tells its bytes from those of every earlier transfer.
    seed: u64,
}

impl Transfer {
    fn new(size: usize, number: usize) -> Self {
        let source = DATA + number % ALIGNMENTS;
        let target = DATA + room(size) + GUARD + number / ALIGNMENTS % ALIGNMENTS;
        Self {
            size,
            source: source..source + size,
            target: target..target + size,
            seed: number as u64,
        }
    }

    fn guarded_target(&self) -> Span {
        self.target.start - GUARD..self.target.end + GUARD
    }

    fn fill_source(&self, link: &mut Link, side: Side) {
        pattern::fill(link.bytes(self.source.clone()), self.seed_of(side));
    }

    fn blank_target(&self, link: &mut Link) {
        pattern::blank(link.bytes(self.guarded_target()));
    }

    /// The target must hold what was in the source of the side `from`.
    fn verify_target(&self, link: &mut Link, from: Side) -> Result<()> {
        pattern::verify(link.bytes(self.guarded_target()), self.seed_of(from))
    }

    fn seed_of(&self, side: Side) -> u64 {
        2 * self.seed + side as u64
    }
}

/// Sends each size there and back, tagged and then untagged. Gives the number of sizes.
pub fn exchange(
    link: &mut Link,
    side: Side,
    largest: usize,
    tell: impl Fn(String),
) -> Result<usize> {
    let sizes = list(largest);
    let untagged = sizes.iter().filter(|&&size| size <= LARGEST_UNTAGGED);
    let tagged = sizes.iter().map(|&size| (true, size));
    let messages = tagged.chain(untagged.map(|&size| (false, size)));
    for (number, (is_tagged, size)) in messages.enumerate() {
        let kind = if is_tagged { "tagged" } else { "untagged" };
        tell(format!("exchanging {kind} messages of {size} B"));
        link.use_tags(is_tagged);
        exchange_one(link, side, &Transfer::new(size, number))?;
    }
    Ok(sizes.len())
}

fn exchange_one(link: &mut Link, side: Side, transfer: &Transfer) -> Result<()> {
    transfer.fill_source(link, side);
    transfer.blank_target(link);
    link.post_receive(transfer.target.clone())?;
    // One side injects what it can, and the other never does.
    if side == Side::First {
        link.send(transfer.source.clone())?;
    }
    let length = link.receive()?.len();
    ensure!(length == transfer.size, "{length} bytes arrived");
    transfer.verify_target(link, side.other())?;
    if side == Side::Second {
        link.send_with_completion(transfer.source.clone())?;
    }
    link.drain_sends(0)
}

/// Each side in turn writes each size to the other, and reads as much. Gives the number of sizes.
pub fn write_and_read(
    link: &mut Link,
    side: Side,
    largest: usize,
    tell: impl Fn(String),
) -> Result<usize> {
    let sizes = list(largest);
    for (number, &size) in sizes.iter().enumerate() {
        let transfer = Transfer::new(size, number);
        transfer.fill_source(link, side);
        for initiator in [Side::First, Side::Second] {
            transfer.blank_target(link);
            if side == initiator {
                tell(format!("writing {size} B"));
                await_ack(link)?;
                link.write(transfer.source.clone(), transfer.target.start)?;
                link.drain_sends(0)?;
                ack(link)?;
                await_ack(link)?;
                tell(format!("reading {size} B"));
                link.read(transfer.target.clone(), transfer.source.start)?;
                link.drain_sends(0)?;
                transfer.verify_target(link, side.other())?;
                ack(link)?;
            } else {
                tell(format!("taking a write of {size} B"));
                ack(link)?;
                await_ack(link)?;
                transfer.verify_target(link, initiator)?;
                tell(format!("serving a read of {size} B"));
                ack(link)?;
                await_ack(link)?;
            }
        }
    }
    Ok(sizes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_threshold_is_met_from_both_sides() {
        let sizes = list(32 << 20);
        for threshold in [1, 192, 1024, 8192, 16384, 18433, 65536, 4 << 20] {
            let around = threshold - 1..=threshold + 1;
            assert!(around.into_iter().all(|size| sizes.contains(&size)));
        }
        assert_eq!(sizes.last(), Some(&(32 << 20)));
    }

    #[test]
    fn buffers_and_guards_fit_the_memory_and_never_overlap() {
        for largest in [0, 1000, 1 << 20] {
            for (number, size) in list(largest).into_iter().enumerate() {
                let transfer = Transfer::new(size, number);
                assert!(transfer.source.end <= transfer.guarded_target().start);
                assert!(transfer.guarded_target().end <= memory(largest));
            }
        }
    }
}
