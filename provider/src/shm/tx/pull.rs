//! Large messages out of a peer's memory: pipelined with its help, or copied alone.

use nix::errno::Errno;
use plait_engine::{Extent, Lent, Pull, SessionId};

use super::{Errand, TxRing, TxRings};
use crate::clock;
use crate::shm::pipelining::{Admission, PATIENCE, head_start};
use crate::shm::race::Way;
use crate::shm::ring::bounce::Part;
use crate::shm::single_copy::Lender;

fn part(Lent { op, offset, .. }: Lent, len: usize) -> Part {
    Part { op, offset, len }
}

impl TxRings {
    /// The peer helps for as long as it answers, and this end copies the rest alone.
    ///
    /// # Safety
    /// As for [`Lender::copy`].
    pub unsafe fn pull(
        &mut self,
        session: SessionId,
        mut from: Lent,
        mut to: Extent,
        next: Option<(Lent, usize)>,
    ) -> Pull {
        let Some(&lender) = self.lenders.get(&session) else {
            return Pull::Unavailable;
        };
        let message = to.len;
        let way = self.ring_of(session).map(|ring| ring.race.choose(message));
        let next = next.map(|(from, len)| part(from, len));
        let mut began = clock::now();
        let mut time = |rings: &mut Self, way, bytes: usize| {
            let now = clock::now();
            let took = now - std::mem::replace(&mut began, now);
            if let Some(ring) = rings.ring_of(session).filter(|_| 2 * bytes > message) {
                ring.race.time(message, way, bytes, took);
            }
        };
        while to.len > 0 {
            let (mut helped, mut len) = (0, None);
            if way == Some(Way::Pipelined) {
                // SAFETY: the caller's promise.
                helped = match unsafe { self.pull_pipelined(session, lender, from, to, next) } {
                    Ok(helped) => helped,
                    Err(error) => {
                        self.on_refusal(session, error);
                        return Pull::Unavailable;
                    }
                };
                time(self, Way::Pipelined, helped);
                to.take(helped);
                len = self.ring_of(session).map(|ring| ring.backoff.take(to.len));
            }
            let address = from.address.wrapping_add(helped as u64);
            let alone = to.take(len.unwrap_or(to.len));
            if alone.len == 0 {
                break;
            }
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { lender.copy(address, alone) } {
                self.on_refusal(session, error);
                return Pull::Unavailable;
            }
            time(self, Way::Alone, alone.len);
            from.offset += helped + alone.len;
            from.address = address.wrapping_add(alone.len as u64);
        }
        Pull::Copied
    }

    /// Returns how many bytes have come, from the front. Unless they were asked for ahead, this end copies
    /// the first of them alone, while the peer comes to the request and fills the bounce buffer.
    ///
    /// # Safety
    /// As for [`Lender::copy`].
    unsafe fn pull_pipelined(
        &mut self,
        session: SessionId,
        lender: Lender,
        from: Lent,
        mut to: Extent,
        next: Option<Part>,
    ) -> Result<usize, Errno> {
        let may_ask = |ring: &mut TxRing| {
            ring.backoff.allows(to.len) && ring.reader.is_some() && !ring.writer.is_reader_asleep()
        };
        if !self.allows_pipelining || !self.ring_of(session).is_some_and(may_ask) {
            return Ok(0);
        }
        match self.bounce_users.admit(session, clock::now()) {
            Admission::Granted => {}
            Admission::InPlaceOf(idle) => self
                .ring_of(idle)
                .into_iter()
                .for_each(|ring| ring.writer.release_bounce_buffer()),
            Admission::Refused => return Ok(0),
        }
        let Some(ring) = self.ring_of(session) else {
            return Ok(0);
        };
        let mut head = Extent::default();
        if !ring.writer.has_asked(part(from, to.len)) {
            head = to.take(head_start(to.len));
            let offset = from.offset + head.len;
            if !ring.writer.ask(part(Lent { offset, ..from }, to.len)) {
                return Ok(0);
            }
        }
        if head.len > 0 {
            // SAFETY: the caller's promise.
            unsafe { lender.copy(from.address, head) }.inspect_err(|_| ring.writer.give_up())?;
        }
        let next = next.filter(|next| {
            ring.backoff.allows(next.len) && ring.race.peek(next.len) == Way::Pipelined
        });
        // SAFETY: the caller's promise.
        let len = unsafe { ring.writer.take(to, next, PATIENCE) };
        match len == to.len {
            true => ring.backoff.on_answer(),
            false => ring.backoff.on_silence_after(len),
        }
        Ok(head.len + len)
    }

    #[cold]
    fn on_refusal(&mut self, session: SessionId, error: Errno) {
        tracing::info!("no single copy from a peer: {error}");
        match error {
            // Memory that cannot be pinned says nothing of the next message.
            Errno::EFAULT => {}
            Errno::EPERM if matches!(self.errands.last(), Some(Errand::RequestAccess(last)) if *last == session) =>
                {}
            Errno::EPERM => self.errands.push(Errand::RequestAccess(session)),
            _ => _ = self.lenders.remove(&session),
        }
    }
}
