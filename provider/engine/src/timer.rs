//! Named timers, and the queue of peers that have something to send.
//!
//! A timer is only ever brought forward, and does what is due when it runs; so one that runs early
//! does no harm. The cost of a timer does not depend on the number of idle peers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::ids::{MILLIS, NEVER, Nanos, PeerId};

/// A connection's timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Opens the link if it is needed, asks for signs of life, and runs the peer's deadline.
    Keepalive,
    /// A delayed acknowledgement.
    Ack,
    /// Asks the peer for credit.
    CreditRequest,
    /// Doubts about paths, probes, and lost packets.
    Paths,
    /// Asks again to end the session.
    Release,
}

/// The timers of the endpoint as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointTimer {
    /// A rail should have let go of a recalled chunk.
    Recall,
    Reopen,
    /// A wait for any source asks the peers that were met for a sign of life.
    WildcardKeepalive,
    /// It is the turn of a peer that waits to send a probe.
    ProbeBudget,
    StallScan,
    /// Looks at idle peers, and frees those that have gone.
    Sweep,
    /// A goodbye has yet to leave, or to be answered.
    Farewell,
}

/// When each timer of one connection is due. An entry in the heap counts only while this agrees.
pub struct TimerTable([Nanos; 5]);

impl Default for TimerTable {
    fn default() -> Self {
        Self([NEVER; 5])
    }
}

impl TimerTable {
    #[inline]
    pub fn due(&mut self, timer: Timer) -> &mut Nanos {
        &mut self.0[timer as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry {
    pub time: Nanos,
    pub peer: PeerId,
    pub timer: Timer,
}

pub struct Timers {
    heap: BinaryHeap<Reverse<Expiry>>,
    /// The heap is cleared of stale entries when it is longer.
    longest: usize,
    endpoint: [Nanos; 7],
    /// No timer is due before.
    next: Nanos,
}

impl Timers {
    pub fn new(first_round: Nanos) -> Self {
        Self {
            heap: BinaryHeap::with_capacity(64),
            longest: 32,
            endpoint: [NEVER; 7],
            next: first_round,
        }
    }

    #[inline]
    pub fn next(&self) -> Nanos {
        self.next
    }

    /// `due` is the timer's place in its connection.
    #[inline]
    pub fn set(&mut self, due: &mut Nanos, expiry: Expiry) {
        if expiry.time < *due {
            *due = expiry.time;
            self.push(expiry);
        }
    }

    #[inline]
    pub fn set_endpoint(&mut self, timer: EndpointTimer, time: Nanos) {
        let due = &mut self.endpoint[timer as usize];
        *due = time.min(*due);
        self.next = time.min(self.next);
    }

    #[inline]
    pub fn is_set(&self, timer: EndpointTimer) -> bool {
        self.endpoint[timer as usize] != NEVER
    }

    /// True when the timer was due. It is then no longer set.
    pub fn take_endpoint(&mut self, timer: EndpointTimer, now: Nanos) -> bool {
        let due = &mut self.endpoint[timer as usize];
        let is_due = *due <= now;
        if is_due {
            *due = NEVER;
        }
        is_due
    }

    /// Whether no other timer is set, as of the last round.
    pub fn is_only(&self, timer: EndpointTimer) -> bool {
        let mut others = self
            .endpoint
            .iter()
            .enumerate()
            .filter(|other| other.0 != timer as usize);
        self.heap.is_empty() && others.all(|other| *other.1 == NEVER)
    }

    pub fn shrink_to(&mut self, room: usize) {
        self.heap.shrink_to(room);
    }

    /// Takes an entry that is due. It may be stale.
    pub fn pop(&mut self, now: Nanos) -> Option<Expiry> {
        self.heap.peek().filter(|first| first.0.time <= now)?;
        self.heap.pop().map(|first| first.0)
    }

    /// Follows each round of timers, and finds when the next is due.
    pub fn settle(&mut self, mut is_current: impl FnMut(&Expiry) -> bool) {
        if self.heap.len() > self.longest {
            self.heap.retain(|entry| is_current(&entry.0));
            self.longest = 2 * self.heap.len() + 32;
        }
        while self.heap.peek().is_some_and(|first| !is_current(&first.0)) {
            self.heap.pop();
        }
        let first = self.heap.peek().map_or(NEVER, |first| first.0.time);
        self.next = self.endpoint.into_iter().fold(first, Nanos::min);
    }

    #[inline(never)]
    fn push(&mut self, expiry: Expiry) {
        self.heap.push(Reverse(expiry));
        self.next = expiry.time.min(self.next);
    }
}

/// Peers with something to send, each once, in the order in which they came.
#[derive(Default)]
pub struct ReadyQueue {
    queue: VecDeque<PeerId>,
    /// By peer.
    is_queued: Vec<bool>,
}

impl ReadyQueue {
    #[inline(always)]
    pub fn push(&mut self, peer: PeerId) {
        if self.is_queued.len() <= peer.index() {
            self.is_queued.resize(peer.index() + 1, false);
        }
        if !std::mem::replace(&mut self.is_queued[peer], true) {
            self.queue.push_back(peer);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<PeerId> {
        self.queue
            .pop_front()
            .inspect(|&peer| self.is_queued[peer] = false)
    }

    #[inline]
    pub fn contains(&self, peer: PeerId) -> bool {
        self.is_queued.get(peer.index()) == Some(&true)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

/// A pause that doubles.
pub struct Backoff {
    pub next: Nanos,
    pub pause: Nanos,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            next: 0,
            pause: MILLIS,
        }
    }
}

impl Backoff {
    /// True when the pause is over; the next one then begins.
    pub fn elapse(&mut self, longest: Nanos, now: Nanos) -> bool {
        let is_over = now >= self.next;
        if is_over {
            self.next = now + self.pause;
            self.pause = longest.min(2 * self.pause);
        }
        is_over
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expiry(peer: u32, timer: Timer, time: Nanos) -> Expiry {
        Expiry {
            time,
            peer: PeerId(peer),
            timer,
        }
    }

    /// Runs a round. Returns the timers that were due.
    fn round(timers: &mut Timers, tables: &mut [TimerTable], now: Nanos) -> Vec<Expiry> {
        let mut due = Vec::from_iter(std::iter::from_fn(|| timers.pop(now)));
        due.retain(|entry| {
            let due = tables[entry.peer.index()].due(entry.timer);
            *due == entry.time && std::mem::replace(due, NEVER) != NEVER
        });
        timers.settle(|entry| *tables[entry.peer.index()].due(entry.timer) == entry.time);
        due
    }

    #[test]
    fn each_timer_of_each_peer_is_due_once_at_its_earliest_time() {
        let (mut timers, mut tables) = (Timers::new(0), [(); 2].map(|()| TimerTable::default()));
        let wanted = [
            expiry(1, Timer::Ack, 100),
            expiry(0, Timer::Ack, 200),
            expiry(1, Timer::Paths, 300),
        ];
        for entry in [expiry(1, Timer::Ack, 250)]
            .into_iter()
            .chain(wanted)
            .chain([expiry(0, Timer::Ack, 400)])
        {
            timers.set(tables[entry.peer.index()].due(entry.timer), entry);
        }
        assert_eq!(round(&mut timers, &mut tables, 99), []);
        assert_eq!(timers.next(), 100);
        assert_eq!(round(&mut timers, &mut tables, 200), wanted[..2]);
        assert_eq!(timers.next(), 300, "a stale entry wakes nobody");
        assert_eq!(round(&mut timers, &mut tables, 1000), wanted[2..]);
        assert_eq!(timers.next(), NEVER);
    }

    #[test]
    fn a_timer_that_is_brought_forward_again_and_again_leaves_the_heap_small() {
        let (mut timers, mut tables) = (Timers::new(0), [TimerTable::default()]);
        for time in (100..10_000).rev() {
            timers.set(tables[0].due(Timer::Paths), expiry(0, Timer::Paths, time));
            round(&mut timers, &mut tables, 0);
        }
        assert!(timers.heap.len() < 40, "{}", timers.heap.len());
    }

    #[test]
    fn the_endpoints_timers_count_towards_the_next_wake() {
        let mut timers = Timers::new(0);
        timers.set_endpoint(EndpointTimer::Sweep, 500);
        timers.set_endpoint(EndpointTimer::Recall, 300);
        assert!(
            !timers.take_endpoint(EndpointTimer::Recall, 299)
                && !timers.is_only(EndpointTimer::Sweep)
        );
        assert!(timers.take_endpoint(EndpointTimer::Recall, 300));
        round(&mut timers, &mut [], 300);
        assert_eq!(timers.next(), 500);
        assert!(timers.is_only(EndpointTimer::Sweep));
    }
}
