//! A path: one local rail to one rail of one peer, and the account of what is on it.

pub mod health;
mod meter;
mod set;
mod trial;
mod window;

use std::collections::VecDeque;

use self::health::Health;
use self::meter::{RoundTrip, Speed};
pub use self::set::{Direction, Paths, Reach};
use self::window::{QUEUE_TIME, Window};
use crate::ids::{ChunkId, Nanos, RailId};
use crate::io::Route;
use crate::limits::MAX_BODY;
use crate::transfer::Cleared;
use crate::tuning::{ACK_BYTES, UNREPORTED_TIME};
use crate::wire::packet::Report;

/// Fewer bytes than this say more about latency than about speed.
const LEAST_SAMPLE: usize = 4096;
const LEAST_PASSES: u8 = 3;

/// Packets that this end sends.
#[derive(Debug, Default)]
pub struct Outbound {
    pub speed: Speed,
    window: Window,
    pub stamp: u32,
    reported: u32,
    reported_chunks: u16,
    /// The stamp and time of a small packet that had the path to itself.
    timed: Option<(u32, Nanos)>,
    /// Since when something has waited for the peer's report, or for the rail to take it.
    pub waiting_since: Option<Nanos>,
    /// As that, but the wait for a busy rail is not counted.
    asked_since: Nanos,
    /// When the chunks that the peer has cleared should be through.
    pub chunks_until: Nanos,
    /// CTS frames that the rail had no room for.
    pub cts_queue: VecDeque<Cleared>,
}

/// Packets and chunks that this end receives.
#[derive(Debug, Default)]
pub struct Inbound {
    pub speed: Speed,
    window: Window,
    stamp: u32,
    stamp_arrived: Nanos,
    chunks: u16,
    pub report_is_owed: bool,
    pub last_heard: Nanos,
    /// Chunks that are cleared, with their lengths, oldest first.
    pub expected: VecDeque<(ChunkId, usize)>,
    pub expected_bytes: usize,
    /// Since when the oldest of them has been the oldest.
    pub oldest_since: Nanos,
    /// Round trips that have passed it by, one after another: how many, and when the first and the
    /// last ended.
    passes: (u8, Nanos, Nanos),
    /// Bytes of packets that held up the chunks since the last sample.
    interleaved: usize,
    /// The peer's rail does not write.
    pub declines_grants: bool,
}

#[derive(Debug)]
pub struct Path {
    pub local: RailId,
    pub remote: RailId,
    pub route: Option<Route>,
    pub health: Health,
    pub round_trip: RoundTrip,
    pub out: Outbound,
    pub inbound: Inbound,
    /// A ping that is not answered yet: when it left, and whether it wants a hello.
    pub pong_owed: Option<(Nanos, bool)>,
    /// The pairing of rails chose it, so it is expected to work.
    pub is_planned: bool,
    /// It is tried in place of a planned path that does not answer.
    pub is_spare: bool,
    /// The user has been told of its trouble.
    pub was_reported: bool,
    pub has_brought_bye: bool,
    /// A probe is under way.
    pub is_probed: bool,
    /// So many bytes may be on a NIC's path and no queue: they have arrived, but their report has not.
    pub unreported: usize,
}

/// What a report has brought.
pub enum Progress {
    Chunks,
    Packets {
        /// The silence that it ends.
        waited: Nanos,
        /// That, less the time that the bytes explain.
        answer_time: Nanos,
    },
}

fn is_after(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) > 0
}

impl Path {
    pub fn new(local: RailId, remote: RailId, now: Nanos) -> Self {
        Self {
            local,
            remote,
            route: None,
            health: Health::new(now),
            round_trip: RoundTrip::default(),
            out: Outbound::default(),
            inbound: Inbound::default(),
            pong_owed: None,
            is_planned: false,
            is_spare: false,
            was_reported: false,
            has_brought_bye: false,
            is_probed: false,
            unreported: 0,
        }
    }

    /// A NIC's path begins at its link's speed, and is never taken for faster.
    pub fn seed(&mut self, bytes_per_ns: f64) {
        self.unreported = ACK_BYTES + (bytes_per_ns * UNREPORTED_TIME as f64) as usize;
        self.out.speed.seed(bytes_per_ns);
        self.out.window.seed(bytes_per_ns);
        self.inbound.speed.seed(bytes_per_ns);
        self.inbound.window.seed(bytes_per_ns);
    }

    pub fn speed(&mut self, direction: Direction) -> &mut Speed {
        match direction {
            Direction::Out => &mut self.out.speed,
            Direction::In => &mut self.inbound.speed,
        }
    }

    pub fn window(&self, direction: Direction) -> usize {
        match direction {
            Direction::Out => self
                .out
                .window
                .bytes(&self.out.speed, self.round_trip.rough()),
            Direction::In => self
                .inbound
                .window
                .bytes(&self.inbound.speed, self.round_trip.rough()),
        }
    }

    pub fn packet_bytes_in_flight(&self) -> usize {
        self.out.stamp.wrapping_sub(self.out.reported) as usize
    }

    /// Whether the peer has seen that stamp, or a later one.
    pub fn has_passed(&self, stamp: u32) -> bool {
        !is_after(stamp, self.out.reported)
    }

    /// A packet that wants a report has left.
    pub fn sent(&mut self, len: usize, now: Nanos) {
        let held = self.packet_bytes_in_flight();
        if len >= LEAST_SAMPLE {
            self.out
                .window
                .fill(held, len, &self.out.speed, self.round_trip.rough(), now);
        }
        if held == 0 {
            self.out.asked_since = now;
            self.out.speed.start(now + self.round_trip.least());
            self.out.timed =
                (len < LEAST_SAMPLE).then_some((self.out.stamp.wrapping_add(len as u32), now));
        }
        self.out.stamp = self.out.stamp.wrapping_add(len as u32);
        self.out.waiting_since.get_or_insert(now);
    }

    /// `None` unless the report shows that something new got through.
    pub fn take_report(&mut self, report: &Report, now: Nanos) -> Option<Progress> {
        let mut progress = Progress::Chunks;
        let (stamp, chunks) = (report.stamp.get(), report.chunks.get());
        let has_packets = is_after(stamp, self.out.reported) && !is_after(stamp, self.out.stamp);
        let has_chunks = (chunks.wrapping_sub(self.out.reported_chunks) as i16) > 0;
        if has_chunks {
            self.out.reported_chunks = chunks;
        }
        if has_packets {
            let bytes = stamp.wrapping_sub(self.out.reported) as usize;
            let waited = now - self.out.asked_since;
            let on_the_wire = match bytes {
                ..LEAST_SAMPLE => 0,
                _ => self.out.speed.time_for(bytes.min(MAX_BODY)),
            };
            progress = Progress::Packets {
                waited,
                answer_time: waited.saturating_sub(on_the_wire),
            };
            let arrived = now.saturating_sub(report.held_ns.get().into());
            if let Some((_, left)) = self
                .out
                .timed
                .take()
                .filter(|timed| timed.0 == stamp && arrived > timed.1)
            {
                self.round_trip.sample(arrived - left);
            }
            // Behind chunks, a packet's time is not its own.
            if self.packet_bytes_in_flight() >= LEAST_SAMPLE + self.unreported
                && self.out.chunks_until + QUEUE_TIME < now
            {
                self.out.speed.delivered(bytes, arrived);
            } else if self.unreported > 0 {
                self.out.speed.start(arrived);
            }
            self.out.window.earn(bytes);
            self.out.reported = stamp;
        }
        if has_packets || has_chunks {
            self.out.waiting_since = (self.packet_bytes_in_flight() > 0).then_some(now);
            self.out.asked_since = now;
            self.health.note_delivery();
        }
        (has_packets || has_chunks).then_some(progress)
    }

    pub fn packet_arrived(&mut self, stamp: u32, len: usize, now: Nanos) {
        let inbound = &mut self.inbound;
        inbound.last_heard = now;
        if is_after(stamp, inbound.stamp) {
            (inbound.stamp, inbound.stamp_arrived, inbound.report_is_owed) = (stamp, now, true);
        }
        if !inbound.expected.is_empty() {
            inbound.interleaved += len;
        }
    }

    pub fn report(&self, now: Nanos) -> Report {
        Report {
            your_rail: self.remote.0,
            my_rail: self.local.0,
            chunks: self.inbound.chunks.into(),
            stamp: self.inbound.stamp.into(),
            held_ns: u32::try_from(now - self.inbound.stamp_arrived)
                .unwrap_or(u32::MAX)
                .into(),
        }
    }

    pub fn expect(&mut self, chunk: ChunkId, len: usize, now: Nanos) {
        let inbound = &mut self.inbound;
        inbound.window.fill(
            inbound.expected_bytes,
            len,
            &inbound.speed,
            self.round_trip.rough(),
            now,
        );
        if inbound.expected.is_empty() {
            // On a NIC the wait for the first byte may be most of a chunk's time.
            let wait = 2 * self.round_trip.rough() * Nanos::from(inbound.speed.is_seeded());
            inbound.speed.start(now + wait);
            (inbound.oldest_since, inbound.interleaved) = (now, 0);
        }
        inbound.expected.push_back((chunk, len));
        inbound.expected_bytes += len;
    }

    /// The rail has let go of an expected chunk.
    pub fn settle(&mut self, chunk: ChunkId, len: usize, has_arrived: bool, now: Nanos) {
        let inbound = &mut self.inbound;
        let Some(position) = inbound
            .expected
            .iter()
            .position(|expected| expected.0 == chunk)
        else {
            return;
        };
        inbound.expected.remove(position);
        inbound.expected_bytes -= len;
        if position == 0 {
            inbound.oldest_since = now;
        }
        if has_arrived {
            inbound.window.earn(len);
            let bytes = len + std::mem::take(&mut inbound.interleaved);
            if bytes >= LEAST_SAMPLE {
                inbound.speed.delivered(bytes, now);
            }
            (inbound.chunks, inbound.report_is_owed, inbound.last_heard) =
                (inbound.chunks.wrapping_add(1), true, now);
        }
    }

    /// A pong has come. Returns for how long the peer has been answering while the oldest chunk
    /// stays away. One that wakes from a pause answers many pings at once, which proves nothing.
    pub fn pong_passes_chunk(&mut self, ping_left: Nanos, now: Nanos) -> Nanos {
        let inbound = &mut self.inbound;
        let (count, first, last) = &mut inbound.passes;
        if inbound.expected.is_empty() || ping_left <= inbound.oldest_since.max(*last) {
            return 0;
        }
        if *first <= inbound.oldest_since {
            (*count, *first) = (0, now);
        }
        (*count, *last) = (count.saturating_add(1), now);
        if *count >= LEAST_PASSES {
            ping_left - *first
        } else {
            0
        }
    }

    pub fn forget_passes(&mut self) {
        self.inbound.passes = Default::default();
    }

    /// Since when something that should have come through has not.
    pub fn silent_since(&self) -> Option<Nanos> {
        if !self.health.is_up() {
            return (!self.health.is_idle()).then(|| self.health.since());
        }
        let inbound = &self.inbound;
        let for_chunks =
            (!inbound.expected.is_empty()).then(|| inbound.oldest_since.max(inbound.last_heard));
        [self.out.waiting_since, for_chunks]
            .into_iter()
            .flatten()
            .min()
    }

    /// The bytes of expected chunks that should still be on their way.
    pub fn chunk_bytes_in_flight(&self, now: Nanos) -> usize {
        let inbound = &self.inbound;
        let Some(&(_, oldest)) = inbound.expected.front() else {
            return 0;
        };
        let through = (now - inbound.oldest_since) as f64 * inbound.speed.bytes_per_ns();
        inbound.expected_bytes - oldest.min(through as usize)
    }

    /// The bytes that a packet would queue behind.
    pub fn backlog(&self, now: Nanos) -> usize {
        let chunks =
            self.out.chunks_until.saturating_sub(now) as f64 * self.out.speed.bytes_per_ns();
        self.packet_bytes_in_flight()
            .saturating_sub(self.unreported)
            + chunks as usize
    }

    /// How long a healthy path may be silent.
    pub fn expected_silence(&self) -> Nanos {
        let oldest_chunk = self.inbound.expected.front().map_or(0, |oldest| oldest.1);
        let packets = self
            .out
            .speed
            .time_for(self.packet_bytes_in_flight().min(MAX_BODY));
        self.round_trip.rough() + packets.max(self.inbound.speed.time_for(oldest_chunk))
    }

    /// How long the expected chunks should take.
    pub fn expected_drain(&self) -> Nanos {
        self.inbound.speed.time_for(self.inbound.expected_bytes)
    }

    /// Nothing that is on it will be heard of again.
    pub fn write_off(&mut self) {
        (self.out.reported, self.out.timed, self.out.waiting_since) = (self.out.stamp, None, None);
    }
}
