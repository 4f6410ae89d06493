//! What the peer has sent and not been told of.

use crate::ids::{NEVER, Nanos};
use crate::tuning::{ACK_BYTES, ACK_DELAY, ACK_PACKETS, FEW_PACKETS};

pub struct Acks {
    pub due: Nanos,
    bytes: usize,
    packets: usize,
}

impl Default for Acks {
    fn default() -> Self {
        Self {
            due: NEVER,
            bytes: 0,
            packets: 0,
        }
    }
}

impl Acks {
    /// `lag` is how long the peer is used to waiting. An answer in that time saves a packet.
    pub fn owe(&mut self, bytes: usize, is_urgent: bool, lag: Nanos, now: Nanos) {
        self.bytes += bytes;
        self.packets += 1;
        let is_urgent = is_urgent || self.bytes >= ACK_BYTES || self.packets >= ACK_PACKETS;
        let delay = match self.packets {
            _ if is_urgent => 0,
            ..FEW_PACKETS => lag.max(ACK_DELAY),
            _ => ACK_DELAY,
        };
        self.due = self.due.min(now + delay);
    }
}
