//! Tells the receiver of a write by a message, where the provider loses remote CQ data.
//!
//! A notice that is posted right behind its write takes the same connection, and is flushed with it if
//! that fails. One that the provider has no room for might take the next connection, and so waits
//! until the write has completed.

use plait_engine::ChunkId;
use plait_ffi::Error;

use super::RailEndpoint;

/// After so many, the receiver has asked for the chunk again.
const MOST_TRIES: u32 = 5000;

pub(super) struct Notice {
    /// The write that it waits for.
    awaited: Option<ChunkId>,
    route: usize,
    data: u32,
    tries: u32,
}

impl RailEndpoint {
    /// The remote CQ data that a packet stands in for. No packet of the engine's is so short.
    #[inline(always)]
    pub fn read_notice(&self, packet: &[u8]) -> Option<u64> {
        let bytes = packet
            .try_into()
            .ok()
            .filter(|_| self.profile.loses_write_data)?;
        Some(u32::from_le_bytes(bytes).into())
    }

    pub(super) fn follow_write(&mut self, chunk: ChunkId, route: usize, data: u32) {
        let to = self.routes.get(route).address;
        if self.endpoint.inject(&data.to_le_bytes(), to).is_err() {
            self.outstanding += 1;
            self.notices.push(Notice {
                awaited: Some(chunk),
                route,
                data,
                tries: 0,
            });
        }
    }

    /// Follows the completion of each chunk.
    #[inline]
    pub fn note_chunk_end(&mut self, chunk: ChunkId, has_arrived: bool) {
        let is_meant = |notice: &Notice| notice.awaited == Some(chunk);
        if let Some(index) = self.notices.iter().position(is_meant) {
            self.notices[index].awaited = None;
            if !has_arrived {
                self.notices.swap_remove(index);
                self.outstanding -= 1;
            }
            self.send_notices();
        }
    }

    pub fn send_notices(&mut self) {
        let before = self.notices.len();
        self.notices.retain_mut(|notice| {
            notice.awaited.is_some() || {
                let to = self.routes.get(notice.route).address;
                notice.tries += 1;
                self.endpoint.inject(&notice.data.to_le_bytes(), to) == Err(Error::AGAIN)
                    && notice.tries < MOST_TRIES
            }
        });
        self.outstanding -= before - self.notices.len();
    }
}
