//! Eager messages in segments: those that no packet holds, and those that several paths bring sooner.
//!
//! Each segment leaves before the next is copied, so the copies at both ends overlap the wire.

use plait_policies::Load;

use super::NetLink;
use super::path::Direction;
use crate::connection::lane::Lane;
use crate::io::Io;
use crate::limits::MAX_EAGER;
use crate::request::Send;
use crate::shared::{Env, Shared};
use crate::tuning::{COPIED_PER_ROUND_TRIP_NS, LEAST_SEGMENTED};
use crate::wire::frame::Frame;

impl NetLink {
    /// The largest message to send without a rendezvous. One that finds the link idle may be as large
    /// as can be copied in the round trip that it saves. In a stream the round trips overlap.
    #[inline]
    pub fn eager_limit(&self, shared: &Shared) -> usize {
        let usual = shared.settings.eager_limit;
        let Some(path) = self.paths.last_used.filter(|_| self.is_idle()) else {
            return usual;
        };
        let path = &self.paths[path];
        let rail = &shared.network[path.local];
        let saved = path.round_trip.settled().filter(|_| rail.speed.is_some());
        // A tagged chunk costs the provider's own rendezvous as well.
        let saved = saved.unwrap_or(0) as usize * if rail.has_rdma { 1 } else { 2 };
        (saved * COPIED_PER_ROUND_TRIP_NS).clamp(usual, MAX_EAGER)
    }

    #[inline]
    pub fn wants_segments(&self, len: usize, shared: &Shared) -> bool {
        len >= LEAST_SEGMENTED
            && (len > shared.settings.largest_payload()
                || self.paths.has_choice() && self.is_idle())
    }

    pub fn put_segments(&mut self, send: &Send, env: &mut Env<impl Io>) {
        let (len, mut offset) = (send.buffer.len(), 0);
        let largest = env.shared.settings.largest_payload();
        env.shared.tick(env.io);
        while offset < len {
            let place = self.place_segment(send.envelope.tag, len - offset, env.shared);
            let size = segment_size(len - offset, place.map_or(len, |place| place.1), largest);
            let frame = match offset {
                0 if size == len => Frame::Eager(send.envelope),
                0 => Frame::FirstSegment {
                    envelope: send.envelope,
                    len: len as u64,
                },
                _ => Frame::Segment {
                    tag: send.envelope.tag,
                },
            };
            let part = send.buffer.slice(offset, size).unwrap_or_default();
            if !place.is_some_and(|(path, _)| {
                self.launch_unqueued(path, (Lane::Data, frame), (&[], &part), env)
            }) {
                self.session.enqueue(Lane::Data, frame, &[], &part, env);
            }
            offset += size;
        }
    }

    /// A path that can take the next segment now, and its share of the `rest`.
    fn place_segment(
        &mut self,
        tag: u64,
        rest: usize,
        shared: &mut Shared,
    ) -> Option<(usize, usize)> {
        let outbox = self.session.outbox(Lane::Data);
        if outbox.unsent() > 0 || !outbox.window_is_open() || self.session.greeting.is_none() {
            return None;
        }
        // One NIC keeps up with the copies.
        if let Some(path) = self
            .clear_path(shared)
            .filter(|&it| self.paths[it].unreported > 0)
        {
            return Some((path, rest));
        }
        let mut load = Load::default();
        (load.least, load.ready) = (1, rest);
        let place = self.place(Direction::Out, tag, &load, shared);
        let place = place.filter(|place| place.has_room)?;
        if self.paths[place.path].unreported > 0 {
            self.cache_path(place.path, rest, shared);
            return Some((place.path, rest));
        }
        Some((place.path, place.len))
    }

    /// Whether the peer has all that was sent, but for a small message or two, and no stream is likely.
    #[inline]
    fn is_idle(&self) -> bool {
        self.session.outbox(Lane::Data).unacked() < LEAST_SEGMENTED && !self.batch.is_likely_long()
    }
}

/// Cuts a path's `share` of the `rest` evenly, and leaves no sliver.
fn segment_size(rest: usize, share: usize, largest: usize) -> usize {
    let share = share.max(LEAST_SEGMENTED / 4);
    let share = match rest.saturating_sub(share) < LEAST_SEGMENTED / 8 {
        true => rest,
        false => share,
    };
    share.div_ceil(share.div_ceil(largest))
}

#[cfg(test)]
mod tests {
    use super::segment_size;

    #[test]
    fn segments_are_even_fit_a_packet_and_leave_no_sliver() {
        assert_eq!(segment_size(16_384, usize::MAX, 15_000), 8192);
        assert_eq!(segment_size(16_384, 4096, 15_000), 4096);
        assert_eq!(segment_size(4200, 4096, 15_000), 4200);
        assert_eq!(segment_size(16_384, 1, 15_000), 2048);
    }
}
