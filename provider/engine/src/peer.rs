//! All that this endpoint keeps about one other.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::completion::{Cause, Completion, PeerFailure};
use crate::credit::{Granting, Spending};
use crate::ids::{MICROS, MILLIS, NEVER, Nanos, OpId, Seq};
use crate::lane::{Inbox, Lane, Outbox};
use crate::liveness::Liveness;
use crate::path::Paths;
use crate::rtt::PeerRtt;
use crate::transfer::Range;
use crate::wire::address::Address;

const ACK_DELAY: Nanos = 250 * MICROS;
/// So many packets may always be on their way to a peer with one path, where no better one could
/// take them. Fewer may wait longer for their acknowledgement, since their sender is not held up.
pub const FEW_PACKETS: usize = 3;
const ACK_BYTES: usize = 64 << 10;
const ACK_PACKETS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Unopened,
    /// Shared memory was too busy to tell.
    Opening,
    Local,
    Network,
}

/// What its hello said.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub slot: u32,
    pub rank_on_node: u32,
}

pub struct Failure {
    pub cause: Cause,
    pub elapsed: Nanos,
    pub rails: String,
    pub rail_code: i32,
    /// False for a peer that closed in good order, until the deadline: programs may post
    /// receives that they mean to cancel.
    pub ends_receives: bool,
    /// Set when the first operation is hit, and the user is told.
    pub report: Option<Arc<PeerFailure>>,
}

/// Counts of what is open with the peer.
#[derive(Default)]
pub struct Work {
    /// Ops and sinks.
    pub transfers: usize,
    /// Receives that name it.
    pub receives: usize,
    /// Rendezvous sends and one-sided operations of this end.
    pub begun: usize,
    pub one_sided: usize,
    /// Large one-sided operations of the peer.
    pub served: usize,
}

/// What the peer has sent and not been told of.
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
        (self.bytes, self.packets) = (self.bytes + bytes, self.packets + 1);
        let is_urgent = is_urgent || self.bytes >= ACK_BYTES || self.packets >= ACK_PACKETS;
        let delay = match self.packets {
            _ if is_urgent => 0,
            ..FEW_PACKETS => lag.max(ACK_DELAY),
            _ => ACK_DELAY,
        };
        self.due = self.due.min(now + delay);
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
            (self.next, self.pause) = (now + self.pause, longest.min(2 * self.pause));
        }
        is_over
    }
}

/// Ranges of sinks that have not been asked for, oldest first.
#[derive(Default)]
pub struct Wanted {
    ranges: VecDeque<Range>,
    bytes: usize,
}

impl Wanted {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn front(&self) -> Option<&Range> {
        self.ranges.front()
    }

    pub fn push(&mut self, range: Range) {
        self.bytes += range.to.len;
        self.ranges.push_back(range);
    }

    pub fn put_back(&mut self, range: Range) {
        self.bytes += range.to.len;
        match self.ranges.front_mut() {
            Some(next) if range.is_followed_by(next) => *next = range.extended_by(next.to.len),
            _ => self.ranges.push_front(range),
        }
    }

    /// Takes up to `len` bytes off the oldest range.
    pub fn take(&mut self, len: usize) -> Option<Range> {
        let oldest = self.ranges.front_mut()?;
        let taken = oldest.take(len);
        if oldest.to.len == 0 {
            self.ranges.pop_front();
        }
        self.bytes -= taken.to.len;
        Some(taken)
    }
}

/// The state of a link through shared memory.
#[derive(Default)]
pub struct LocalLink {
    /// A record came since the last look. The fast path reads no clock.
    pub was_heard: bool,
    pub has_said_hello: bool,
    pub owes_ping: bool,
    pub owes_pong: bool,
    /// A send waits for the peer's acknowledgement, and the peer has not been asked.
    pub owes_question: bool,
    pub owes_bye: bool,
    /// Ranges that the peer was asked to write into the ring.
    pub fetched: VecDeque<Range>,
    /// What the peer has asked for: op, offset and length.
    pub serving: VecDeque<(OpId, usize, usize)>,
}

/// The peer's part in a run of back-to-back sends.
#[derive(Default)]
pub struct Burst {
    pub run: u64,
    pub sends: u32,
    /// Its last run was long, so this one will probably be.
    pub is_habit: bool,
}

/// Where the policy last put a small packet.
#[derive(Clone, Copy)]
pub struct Habit {
    pub path: usize,
    /// The path of the peer's frames at that time, which the choice may have followed.
    pub heard_on: Option<usize>,
    pub until: Nanos,
}

pub struct Peer {
    pub link: Link,
    pub greeting: Option<Greeting>,
    pub failure: Option<Box<Failure>>,
    pub is_ready: bool,
    pub outboxes: [Outbox; 2],
    pub inboxes: [Inbox; 2],
    pub spending: Spending,
    pub granting: Granting,
    /// Pings for more credit.
    pub pleas: Backoff,
    /// Where the last untagged message, and the last one-sided request, end in the data lane.
    pub untagged_until: Seq,
    pub one_sided_until: Seq,
    /// Sends that complete when the data lane is acknowledged that far.
    pub awaiting: VecDeque<(Seq, Completion)>,
    pub acks: Acks,
    pub work: Work,
    pub wanted: Wanted,
    pub burst: Burst,
    pub habit: Option<Habit>,
    pub local: LocalLink,
    pub paths: Paths,
    /// Pieces placed so far, in each direction.
    pub turns: [u64; 2],
    /// Pings that measure the paths' latency.
    pub survey: Backoff,
    /// The count of packets sent, at the last of them.
    pub surveyed_at: u64,
    /// For each lane, a packet that later ones have passed, and since when.
    pub overtaken: [Option<(Seq, Nanos)>; 2],
    pub liveness: Liveness,
    pub rtt: PeerRtt,
    /// Whether this end is past its first hello, and its first answer to one. Those are no probes.
    pub has_pinged: bool,
    pub has_ponged: bool,
    /// How far the lanes must be acknowledged before this endpoint closes.
    pub last_words: [Seq; 2],
    pub address: Address,
}

impl Peer {
    pub fn new(address: Address) -> Self {
        Self {
            link: Link::Unopened,
            greeting: None,
            failure: None,
            is_ready: false,
            outboxes: Default::default(),
            inboxes: Default::default(),
            spending: Spending::default(),
            granting: Granting::default(),
            pleas: Backoff::default(),
            untagged_until: Seq::FIRST,
            one_sided_until: Seq::FIRST,
            awaiting: VecDeque::new(),
            acks: Acks::default(),
            work: Work::default(),
            wanted: Wanted::default(),
            burst: Burst::default(),
            habit: None,
            local: LocalLink::default(),
            paths: Paths::default(),
            turns: [0; 2],
            survey: Backoff::default(),
            surveyed_at: 0,
            overtaken: [None; 2],
            liveness: Liveness::default(),
            rtt: PeerRtt::default(),
            has_pinged: false,
            has_ponged: false,
            last_words: [Seq::FIRST; 2],
            address,
        }
    }

    #[inline]
    pub fn outbox(&self, lane: Lane) -> &Outbox {
        &self.outboxes[lane as usize]
    }

    #[inline]
    pub fn outbox_mut(&mut self, lane: Lane) -> &mut Outbox {
        &mut self.outboxes[lane as usize]
    }

    #[inline]
    pub fn is_connected(&self) -> bool {
        self.greeting.is_some()
            && matches!(self.link, Link::Local | Link::Network)
            && self.failure.is_none()
    }

    /// Whether a report on a path, brought by `carrier`, may tell of a fault and not of the peer's
    /// pace. As in Karn's rule for TCP, that makes it no sample.
    #[inline]
    pub fn may_be_held_up_by_fault(&self, index: usize, carrier: usize) -> bool {
        let path = &self.paths[index];
        if !path.health.is_up() {
            return path.health.has_worked() || self.paths.any_is_up();
        }
        let has_dropped = |outbox: &Outbox| {
            let oldest = outbox.oldest().and_then(|flight| flight.carrier);
            oldest.is_some_and(|(on, stamp)| on == index && path.has_passed(stamp))
        };
        self.liveness.unanswered_rounds() > 0
            && (carrier != index || self.outboxes.iter().any(has_dropped))
    }

    /// Whether anything would hang if the peer never answered again.
    pub fn is_needed(&self, now: Nanos) -> bool {
        let is_awaited = self.work.receives > 0 || self.liveness.recent_probe(now).is_some();
        let is_owed =
            self.outboxes.iter().any(|outbox| outbox.kept() > 0) || !self.awaiting.is_empty();
        is_awaited
            || is_owed
            || self.work.transfers > 0
            || self.liveness.attempt.is_some()
            || self.link == Link::Opening
    }
}
