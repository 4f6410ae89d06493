//! The sending end of a lane: keeps every frame until it is acknowledged.
//!
//! Packets are cut from the kept frames only when a rail can take one, so a backlog packs
//! itself. A replay repeats the very same cut.

use std::collections::VecDeque;

use crate::ids::Seq;
use crate::limits::{MAX_BODY, MAX_FLIGHTS, WINDOW};
use crate::pool::Pool;
use crate::wire::frame::Frame;

const MAX_DROPS: u8 = 3;
/// A lone message to each of thousands of peers must not hold a whole packet's room.
const FIRST_BLOCK: usize = 1024;

/// Whole frames, back to back.
struct Block {
    start: Seq,
    bytes: Vec<u8>,
}

/// A packet that has left and is not acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub seq: Seq,
    pub len: usize,
    /// The path that carries it, and its stamp there. `None` when it must be sent again.
    pub carrier: Option<(usize, u32)>,
    /// How often a path has dropped it and carried on.
    drops: u8,
}

/// The frames of the next packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    pub len: usize,
    pub cost: u64,
    pub messages: u64,
}

#[derive(Default)]
pub struct Outbox {
    blocks: VecDeque<Block>,
    acked: Seq,
    sent: Seq,
    end: Seq,
    flights: VecDeque<Flight>,
    lost: usize,
}

impl Outbox {
    pub fn acked(&self) -> Seq {
        self.acked
    }

    pub fn sent(&self) -> Seq {
        self.sent
    }

    pub fn end(&self) -> Seq {
        self.end
    }

    /// The bytes that wait for their acknowledgement, sent or not.
    pub fn unacked(&self) -> usize {
        self.end.past(self.acked) as usize
    }

    pub fn unsent(&self) -> usize {
        self.end.past(self.sent) as usize
    }

    pub fn packets_in_flight(&self) -> usize {
        self.flights.len()
    }

    pub fn window_is_open(&self) -> bool {
        (self.sent.past(self.acked) as usize) < WINDOW && self.flights.len() < MAX_FLIGHTS
    }

    /// Makes room for a frame, which the caller must then append, `len` bytes exactly.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, pool: &mut Pool) -> &mut Vec<u8> {
        let fits = |block: &Block| block.bytes.len() + len <= block.bytes.capacity().min(MAX_BODY);
        if !self.blocks.back().is_some_and(fits) {
            self.grow(len, pool);
        }
        self.end = self.end.plus(len);
        let last = self.blocks.len() - 1;
        &mut self.blocks[last].bytes
    }

    fn grow(&mut self, len: usize, pool: &mut Pool) {
        match self.blocks.back_mut() {
            Some(block) if block.bytes.len() + len <= MAX_BODY => {
                let mut whole = pool.take(MAX_BODY);
                whole.extend_from_slice(&block.bytes);
                pool.give(std::mem::replace(&mut block.bytes, whole));
            }
            last => {
                let room = last.map_or(len.max(FIRST_BLOCK), |_| MAX_BODY);
                self.blocks.push_back(Block {
                    start: self.end,
                    bytes: pool.take(room),
                });
            }
        }
    }

    /// Counts a frame that went straight into shared memory, while nothing was kept.
    #[inline]
    pub fn pass(&mut self, len: usize) {
        self.end = self.end.plus(len);
        (self.sent, self.acked) = (self.end, self.end);
    }

    /// The frames from `seq` to the end of their block.
    #[inline]
    pub fn frames_at(&self, seq: Seq) -> &[u8] {
        let has_begun = |block: &Block| seq.past(block.start) >= 0;
        let search = || {
            self.blocks
                .get(self.blocks.partition_point(has_begun).checked_sub(1)?)
        };
        let last = self.blocks.back().filter(|block| has_begun(block));
        last.or_else(search)
            .and_then(|block| block.bytes.get(seq.past(block.start) as usize..))
            .unwrap_or(&[])
    }

    /// The length and tag of the frame at `seq`.
    pub fn outline(&self, seq: Seq) -> (usize, u64) {
        let all = self.frames_at(seq);
        let mut rest = all;
        let tag = Frame::decode(&mut rest).map_or(0, |(frame, _)| frame.tag());
        (all.len() - rest.len(), tag)
    }

    /// Where the last kept frame of some kind ends; if there is none, where the kept ones begin.
    pub fn end_of_last(&self, is_meant: impl Fn(&Frame) -> bool) -> Seq {
        let mut end = self.acked;
        for block in &self.blocks {
            let mut rest = &block.bytes[..];
            while let Ok((frame, _)) = Frame::decode(&mut rest) {
                if is_meant(&frame) {
                    end = block.start.plus(block.bytes.len() - rest.len());
                }
            }
        }
        end
    }

    /// Takes unsent frames up to `max_len`, but at least one; never beyond `credit`; and only
    /// while their tag is `one_tag`, if given.
    pub fn cut(&self, max_len: usize, credit: u64, one_tag: Option<u64>) -> Cut {
        let all = self.frames_at(self.sent);
        let (mut rest, mut cut) = (all, Cut::default());
        while let Ok((frame, payload)) = Frame::decode(&mut rest) {
            let (len, cost) = (all.len() - rest.len(), cut.cost + frame.cost(payload.len()));
            let differs = one_tag.is_some_and(|wanted| wanted != frame.tag());
            if cost > credit || cut.len > 0 && (len > max_len || differs) {
                break;
            }
            cut = Cut {
                len,
                cost,
                messages: cut.messages + u64::from(frame.envelope().is_some()),
            };
        }
        cut
    }

    /// The next `len` bytes have left on a path.
    pub fn launch(&mut self, len: usize, path: usize, stamp: u32) {
        self.flights.push_back(Flight {
            seq: self.sent,
            len,
            carrier: Some((path, stamp)),
            drops: 0,
        });
        self.sent = self.sent.plus(len);
    }

    /// The next `len` bytes are in shared memory, which loses nothing.
    pub fn hand_over(&mut self, len: usize, pool: &mut Pool) {
        self.sent = self.sent.plus(len);
        self.acknowledge(self.sent, pool);
    }

    /// Forgets all before `seq`. A position that was never sent is ignored.
    pub fn acknowledge(&mut self, seq: Seq, pool: &mut Pool) {
        if seq.past(self.acked) <= 0 || seq.past(self.sent) > 0 {
            return;
        }
        self.acked = seq;
        while let Some(flight) = self
            .flights
            .front()
            .filter(|flight| seq.past(flight.seq) > 0)
        {
            self.lost -= usize::from(flight.carrier.is_none());
            self.flights.pop_front();
        }
        while self
            .blocks
            .front()
            .is_some_and(|block| seq.past(block.start) >= block.bytes.len() as i64)
        {
            self.blocks
                .pop_front()
                .into_iter()
                .for_each(|block| pool.give(block.bytes));
        }
    }

    pub fn oldest(&self) -> Option<Flight> {
        self.flights.front().copied()
    }

    /// The oldest packet was dropped. True each time that this has happened too often for chance.
    pub fn count_drop(&mut self) -> bool {
        self.flights.front_mut().is_some_and(|flight| {
            flight.drops = (flight.drops + 1) % MAX_DROPS;
            flight.drops == 0
        })
    }

    /// Marks for replay the packets on `path` whose stamps are `doomed`. Returns how many.
    pub fn lose(&mut self, path: usize, doomed: impl Fn(u32) -> bool) -> u64 {
        let before = self.lost;
        for flight in &mut self.flights {
            if flight
                .carrier
                .is_some_and(|(carrier, stamp)| carrier == path && doomed(stamp))
            {
                flight.carrier = None;
                self.lost += 1;
            }
        }
        (self.lost - before) as u64
    }

    /// The first packet to replay, from `index` on, with its own index.
    pub fn next_lost(&self, index: usize) -> Option<(usize, Flight)> {
        if self.lost == 0 {
            return None;
        }
        self.flights
            .iter()
            .copied()
            .enumerate()
            .skip(index)
            .find(|(_, flight)| flight.carrier.is_none())
    }

    pub fn relaunch(&mut self, index: usize, path: usize, stamp: u32) {
        self.flights[index].carrier = Some((path, stamp));
        self.lost -= 1;
    }

    /// Drops all that is kept: the peer will never take it.
    pub fn abandon(&mut self, pool: &mut Pool) {
        self.sent = self.end;
        self.acknowledge(self.end, pool);
    }
}
