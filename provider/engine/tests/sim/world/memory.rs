//! The applications' memory. Any use of a buffer that has been given back is a failure.

use std::sync::LazyLock;

use plait_engine::{Buffer, Extent, ON_DEVICE};

const PERIOD: usize = (1 << 20) - 3;
const UNWRITTEN: u8 = 0xee;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise.repeat(2)
});

/// The bytes of message `number`, in pieces.
fn pieces(number: usize, len: usize) -> impl Iterator<Item = &'static [u8]> {
    let from = &NOISE[number * 7919 % PERIOD..];
    (0..len)
        .step_by(PERIOD)
        .map(move |at| &from[..PERIOD.min(len - at)])
}

pub fn pattern(number: usize, len: usize) -> Vec<u8> {
    pieces(number, len).collect::<Vec<_>>().concat()
}

struct Allocation {
    bytes: Option<Vec<u8>>,
    /// Chunks of it that rails hold.
    holds: usize,
}

/// An address is an allocation's number in the upper half, and an offset in the lower.
pub struct Memory {
    allocations: Vec<Allocation>,
    device_share: f32,
    rng: fastrand::Rng,
}

impl Memory {
    pub fn new(device_share: f32, seed: u64) -> Self {
        Self {
            allocations: Vec::new(),
            device_share,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn allocate_stage(&mut self, len: usize) -> Extent {
        self.add(vec![0; len])
    }

    /// Each extent is an allocation of its own, so that running over its end is caught.
    pub fn allocate(&mut self, len: usize, extents: usize) -> Buffer {
        let extents = (0..extents).map(|index| {
            let len = len * (index + 1) / extents - len * index / extents;
            let mut extent = self.add(vec![UNWRITTEN; len]);
            if self.rng.f32() < self.device_share {
                extent.address |= ON_DEVICE;
            }
            extent
        });
        Buffer::gather(extents).unwrap()
    }

    pub fn free(&mut self, buffer: &Buffer) {
        for extent in buffer.extents() {
            let allocation = self.allocation(*extent);
            assert_eq!(allocation.holds, 0, "a rail holds a completed buffer");
            allocation.bytes = None;
        }
    }

    pub fn hold(&mut self, extent: Extent) {
        self.bytes(extent);
        self.allocation(extent).holds += 1;
    }

    pub fn let_go(&mut self, extent: Extent) {
        self.allocation(extent).holds -= 1;
    }

    pub fn holds(&self) -> usize {
        self.allocations
            .iter()
            .map(|allocation| allocation.holds)
            .sum()
    }

    pub fn bytes(&mut self, extent: Extent) -> &mut [u8] {
        if extent.len == 0 {
            return &mut [];
        }
        let bytes = self.allocation(extent).bytes.as_mut();
        let bytes = bytes.expect("a buffer is touched after its completion");
        &mut bytes[extent.address as u32 as usize..][..extent.len]
    }

    pub fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) {
        for &extent in from.extents() {
            to.extend_from_slice(self.bytes(extent));
        }
    }

    pub fn read(&mut self, from: &Buffer) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(from.len());
        self.load(from, &mut bytes);
        bytes
    }

    pub fn store(&mut self, to: &Buffer, mut from: &[u8]) {
        for mut extent in to.extents().iter().copied() {
            let part = extent.take(from.len());
            self.bytes(part).copy_from_slice(&from[..part.len]);
            from = &from[part.len..];
        }
    }

    pub fn fill(&mut self, buffer: &Buffer, number: usize) {
        for (index, piece) in pieces(number, buffer.len()).enumerate() {
            self.store(&buffer.slice(index * PERIOD, piece.len()).unwrap(), piece);
        }
    }

    pub fn has_pattern(&mut self, buffer: &Buffer, number: usize) -> bool {
        pieces(number, buffer.len())
            .enumerate()
            .all(|(index, mut piece)| {
                let part = buffer.slice(index * PERIOD, piece.len()).unwrap();
                part.extents()
                    .iter()
                    .all(|&extent| self.bytes(extent) == piece.split_off(..extent.len).unwrap())
            })
    }

    fn add(&mut self, bytes: Vec<u8>) -> Extent {
        let (len, bytes) = (bytes.len(), Some(bytes));
        self.allocations.push(Allocation { bytes, holds: 0 });
        let address = (self.allocations.len() as u64) << 32;
        Extent { address, len }
    }

    fn allocation(&mut self, extent: Extent) -> &mut Allocation {
        &mut self.allocations[((extent.address & !ON_DEVICE) >> 32) as usize - 1]
    }
}
