//! Eager messages in segments: those that no packet holds, and those that several paths bring sooner.
//!
//! Each segment leaves before the next is copied, so the copies at both ends overlap the wire.

use plait_policies::Load;

use super::NetLink;
use super::path::Direction;
use crate::connection::lane::{Cut, Lane};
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
                || self.paths.has_choice() && self.is_idle() && !self.batch.is_long())
    }

    pub fn put_segments(&mut self, send: &Send, env: &mut Env<impl Io>) {
        let (len, mut offset) = (send.buffer.len(), 0);
        env.shared.tick(env.io);
        while offset < len {
            let (outbox, mut load) = (self.session.outbox(Lane::Data), Load::default());
            (load.least, load.ready) = (1, len - offset);
            let is_next = outbox.unsent() == 0 && outbox.window_is_open();
            let place = (is_next && self.session.greeting.is_some())
                .then(|| self.place(Direction::Out, send.envelope.tag, &load, env.shared))
                .flatten()
                .filter(|place| place.has_room);
            let share = place.as_ref().map_or(len, |place| place.len);
            let size = segment_size(len - offset, share, env.shared.settings.largest_payload());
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
            self.session.enqueue(Lane::Data, frame, &[], &part, env);
            if let Some(place) = place {
                let cut = Cut {
                    len: self.session.outbox(Lane::Data).unsent(),
                    cost: frame.cost(size),
                    messages: u64::from(offset == 0),
                };
                // One that cannot leave now does so with the next flush.
                let _ = self.launch(place.path, Lane::Data, cut, env);
            }
            offset += size;
        }
    }

    /// Whether the peer has all that was sent, but for a small message or two.
    #[inline]
    fn is_idle(&self) -> bool {
        self.session.outbox(Lane::Data).unacked() < LEAST_SEGMENTED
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
