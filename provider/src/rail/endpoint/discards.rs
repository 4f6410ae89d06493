//! Receives that throw away a chunk which comes after it was cancelled.
//!
//! A peer's kernel goes on sending from a socket that was closed, so the head of such a chunk may
//! come, and then the connection's end. The tcp provider frees an unexpected message that is cut
//! short, yet keeps it in its list (`xnet_complete_rx`). So no chunk may ever be unexpected.

use plait_engine::limits::MAX_CHUNK;
use plait_engine::{Nanos, SECONDS};
use plait_ffi::{Endpoint, Local, sys};

use super::{Lent, Purpose, RailEndpoint};

/// Linux gives up a closed socket after about 100 s.
const LIFETIME: Nanos = 300 * SECONDS;
/// Most never fill, and every chunk's match walks past them.
const MOST: usize = 1024;

impl RailEndpoint {
    /// Posts one behind the receive of that tag, which can then be cancelled.
    pub(super) fn post_discard(&mut self, tag: u64) {
        if self.discards().count() >= MOST {
            let oldest = self.discards().min();
            oldest.inspect(|&(_, slot)| self.cancel_discard(slot));
        }
        let room = || Lent::new(Box::new_uninit_slice(MAX_CHUNK));
        let buf = self.discard_room.get_or_insert_with(room).0.as_ptr().cast();
        // SAFETY: the room is kept while any discard is posted, and nothing reads it.
        let receive = |endpoint: &Endpoint, context| unsafe {
            let local = Local {
                buf,
                len: MAX_CHUNK,
                desc: std::ptr::null_mut(),
                context,
            };
            endpoint.trecv(local, sys::FI_ADDR_UNSPEC, tag, 0)
        };
        let since = Some(self.last_audit);
        if let Err(error) = self.post(Purpose::Discard { since }, None, receive) {
            tracing::warn!("cannot post a receive for a late chunk: {error}");
        }
    }

    pub(super) fn expire_discards(&mut self, now: Nanos) {
        if self.discard_room.is_none() {
            return;
        }
        let expired = self.discards().filter(|(since, _)| now >= since + LIFETIME);
        for (_, slot) in Vec::from_iter(expired) {
            self.cancel_discard(slot);
        }
        let mut slots = self.slots.iter();
        if !slots.any(|slot| matches!(slot.0, Some(Purpose::Discard { .. }))) {
            self.discard_room = None;
        }
    }

    /// When each was posted, and its slot; without those that are being cancelled.
    fn discards(&self) -> impl Iterator<Item = (Nanos, usize)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(slot, (purpose, _))| match purpose {
            Some(Purpose::Discard { since }) => Some(((*since)?, slot)),
            _ => None,
        })
    }

    fn cancel_discard(&mut self, slot: usize) {
        self.slots[slot].0 = Some(Purpose::Discard { since: None });
        self.cancel_slot(slot);
    }
}

#[cfg(test)]
mod tests {
    use plait_config::Settings;
    use plait_engine::{ChunkId, ChunkMemory, Extent, RailRefusal};

    use super::*;
    use crate::rail::Transfer;
    use crate::rail::site::Site;
    use crate::{clock, memory};

    fn open() -> RailEndpoint {
        let settings = Settings::from_variables([("FI_PLAIT_RAILS", "tcp:lo")]).unwrap();
        let plan = &plait_config::discover(&settings, None).unwrap().rails[0];
        let site = Site::open(plan, None).unwrap();
        RailEndpoint::open(site, plan.profile, &plan.info, 4).unwrap()
    }

    fn poll_until(
        ends: &mut [&mut RailEndpoint],
        mut is_done: impl FnMut(&mut RailEndpoint) -> bool,
    ) {
        let deadline = clock::now() + 10 * SECONDS;
        while !is_done(ends[0]) {
            assert!(clock::now() < deadline, "it never came to that");
            for end in ends.iter_mut() {
                end.discard_completion();
            }
        }
    }

    /// The caller keeps `bytes` for longer than the endpoint.
    fn post(end: &mut RailEndpoint, route: Option<usize>, tag: u64, bytes: &mut [u8]) -> bool {
        let extent = Extent {
            address: memory::address_of(bytes.as_mut_ptr()),
            len: bytes.len(),
        };
        let transfer = route.map_or(Transfer::Receive, |route| Transfer::Send { route });
        let whole = extent;
        // SAFETY: see above.
        match unsafe {
            end.post_chunk(
                transfer,
                tag,
                ChunkMemory { extent, whole },
                None,
                ChunkId::default(),
            )
        } {
            Ok(()) => true,
            Err(RailRefusal::Busy) => false,
            Err(_) => panic!("the chunk was refused"),
        }
    }

    fn expect_and_cancel(end: &mut RailEndpoint, tag: u64, bytes: &mut [u8]) {
        assert!(post(end, None, tag, bytes));
        end.cancel_chunk(ChunkId::default());
        poll_until(&mut [end], |end| end.outstanding == 0);
    }

    #[test]
    fn a_cancelled_chunk_that_comes_in_part_is_thrown_away() {
        let (mut from, mut into) = (vec![1; MAX_CHUNK], vec![0; MAX_CHUNK]);
        let (mut sender, mut receiver) = (open(), open());
        let (to, back) = (receiver.name().unwrap(), sender.name().unwrap());
        let route = Some(sender.routes.acquire(&to, &sender.av).unwrap());
        // The provider saves unexpected messages only from addresses that it knows.
        receiver.routes.acquire(&back, &receiver.av).unwrap();
        assert!(post(&mut receiver, None, 1, &mut into[..1]));
        poll_until(&mut [&mut sender, &mut receiver], |end| {
            post(end, route, 1, &mut from[..1])
        });
        poll_until(&mut [&mut receiver, &mut sender], |end| {
            end.outstanding == 0
        });

        expect_and_cancel(&mut receiver, 2, &mut into[1..]);
        assert_eq!(receiver.discards().count(), 1);
        // No socket takes that much at once, so only its head leaves.
        assert!(post(&mut sender, route, 2, &mut from[1..]));
        drop(sender);
        poll_until(&mut [&mut receiver], |end| end.discards().count() == 0);
        drop(receiver);
        assert!(into[1..].iter().all(|&byte| byte == 0));
    }

    #[test]
    fn discards_are_few_and_leave_nothing_behind() {
        let mut into = [0];
        let mut receiver = open();
        for tag in 0..MOST as u64 + 10 {
            expect_and_cancel(&mut receiver, tag, &mut into);
        }
        assert_eq!(receiver.discards().count(), MOST);
        let later = clock::now() + LIFETIME;
        receiver.audit(later);
        while receiver.discard_completion() {}
        receiver.audit(later + SECONDS);
        assert!(receiver.discard_room.is_none());
    }
}
