//! Recycled byte vectors, so that steady traffic allocates nothing.

use crate::limits::{MAX_BODY, MAX_SEGMENTED};

const SMALLEST: usize = 32;
const CLASSES: usize = 13;
/// Idle capacity beyond this goes back to the allocator.
const MAX_IDLE_BYTES: usize = 24 << 20;

#[derive(Default)]
pub struct Pool {
    classes: [Vec<Vec<u8>>; CLASSES],
    idle_bytes: usize,
}

/// Capacities double from class to class; the last but one holds any packet's body.
fn class_of(len: usize) -> usize {
    const { assert!(SMALLEST << (CLASSES - 1) == MAX_SEGMENTED) };
    let doublings = len.max(SMALLEST).next_power_of_two() / SMALLEST;
    (doublings.trailing_zeros() as usize).min(CLASSES - 2) + usize::from(len > MAX_BODY)
}

impl Pool {
    /// An empty vector with room for `len` bytes.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let class = class_of(len);
        let Some(bytes) = self.classes[class].pop() else {
            return Vec::with_capacity(if class == CLASSES - 2 {
                MAX_BODY
            } else {
                SMALLEST << class
            });
        };
        self.idle_bytes -= bytes.capacity();
        bytes
    }

    pub fn copy(&mut self, from: &[u8]) -> Vec<u8> {
        let mut bytes = self.take(from.len());
        bytes.extend_from_slice(from);
        bytes
    }

    pub fn give(&mut self, mut bytes: Vec<u8>) {
        if bytes.capacity() >= SMALLEST && self.idle_bytes < MAX_IDLE_BYTES {
            bytes.clear();
            self.idle_bytes += bytes.capacity();
            self.classes[class_of(bytes.capacity())].push(bytes);
        }
    }
}
