//! One endpoint's protocol state, and the loop that drives it. Each file beside this one adds
//! one job.
//!
//! Calls and arrivals only change state and mark peers as ready. Rails are reopened from
//! [`Engine::progress`] alone, so the host may lend its buffers to any other method.

mod chunks;
mod close;
mod doubt;
mod failure;
mod handshake;
mod header;
mod ingress;
mod kept;
mod local;
mod lone;
mod multi_receive;
mod one_sided;
mod probing;
mod reach;
mod receive;
mod rendezvous;
mod reopen;
mod roll_call;
mod send;
mod stalls;
mod transmit;
mod waiting;
mod watch;

use std::collections::VecDeque;

use plait_policies::{RailPolicy, RailState};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use self::close::Closing;
pub use self::failure::OnFailure;
use self::multi_receive::SharedBuffer;
pub use self::one_sided::OneSided;
use self::receive::Matcher;
pub use self::receive::{Peek, Receive};
use self::send::Run;
pub use self::send::{Level, Send};
use crate::budget::{ProbeBudget, Urgency};
use crate::completion::Completion;
use crate::host::Host;
use crate::ids::{ChunkId, MICROS, NEVER, Nanos, OpId, PeerId, SECONDS, SharedBufferId, SinkId};
use crate::notice::{Notice, Severity};
use crate::peer::{Link, Peer};
use crate::pool::Pool;
use crate::rail::{LocalRail, Rail};
use crate::rtt::SharedRtt;
use crate::stats::{RailStats, Stats};
use crate::timer::Timers;
use crate::transfer::{Chunk, Op, Sink};
use crate::wire::address::Address;

/// How soon to try again what a rail or a ring had no room for.
const RETRY: Nanos = 200 * MICROS;

pub struct Config {
    /// Its contacts are the addresses of `rails`.
    pub address: Address,
    pub rank_on_node: u32,
    pub rails: Vec<LocalRail>,
    pub policy: Box<dyn RailPolicy>,
    /// Whether messages are matched in the order sent.
    pub is_ordered: bool,
    /// The largest message that a rail carries whole.
    pub eager_limit: usize,
    pub timeout: Option<Nanos>,
    pub stall_warn: Option<Nanos>,
    pub on_failure: OnFailure,
}

pub struct Engine<H> {
    host: H,
    me: Address,
    rank_on_node: u32,
    rails: Vec<Rail>,
    policy: Box<dyn RailPolicy>,
    is_ordered: bool,
    eager_limit: usize,
    timeout: Option<Nanos>,
    stall_warn: Option<Nanos>,
    on_failure: OnFailure,
    /// How long a peer that is needed may go unasked.
    heartbeat: Nanos,

    /// As of the last look at the clock.
    now: Nanos,
    next_wake: Nanos,
    next_stall_scan: Nanos,
    next_roll_call: Nanos,
    peers: Vec<Peer>,
    by_incarnation: FxHashMap<u64, PeerId>,
    open_links: usize,
    /// Each peer's part of the budget for unexpected payload.
    share: u64,
    is_congested: bool,
    /// Peers with something to send.
    ready: VecDeque<PeerId>,
    timers: Timers,
    budget: ProbeBudget,
    /// Of all peers together.
    rtt: SharedRtt,
    /// That, without the time for which peers chose to hold their answers: the wait for cores.
    lag: SharedRtt,
    /// Counts what has left in packets, as [`Self::note_demand`] weighs it.
    demand: u64,
    run: Run,
    closing: Option<Closing>,

    matcher: Matcher,
    shared_buffers: SlotMap<SharedBufferId, SharedBuffer>,
    ops: SlotMap<OpId, Op>,
    sinks: SlotMap<SinkId, Sink>,
    chunks: SlotMap<ChunkId, Chunk>,
    /// Chunks that their rail must let go of by that time, or be reopened.
    overdue: Vec<(ChunkId, Nanos)>,
    next_tag: u64,

    completions: VecDeque<Completion>,
    pool: Pool,
    head: Vec<u8>,
    view: Vec<RailState>,
    due: Vec<(PeerId, Nanos)>,
    bad_packets: u64,
    stats: Stats,
}

impl<H: Host> Engine<H> {
    pub fn new(config: Config, mut host: H) -> Self {
        let now = host.now();
        Self {
            host,
            next_tag: config.address.incarnation,
            stats: Stats {
                rails: vec![RailStats::default(); config.rails.len()],
                ..Stats::default()
            },
            me: config.address,
            rank_on_node: config.rank_on_node,
            rails: config.rails.into_iter().map(Rail::new).collect(),
            policy: config.policy,
            is_ordered: config.is_ordered,
            eager_limit: config
                .eager_limit
                .clamp(crate::limits::INJECT_SIZE, crate::limits::MAX_EAGER),
            timeout: config.timeout,
            stall_warn: config.stall_warn,
            on_failure: config.on_failure,
            heartbeat: config
                .timeout
                .map_or(SECONDS, |timeout| SECONDS.min(timeout / 4)),
            now,
            next_wake: now,
            next_stall_scan: if config.stall_warn.is_some() {
                now
            } else {
                NEVER
            },
            next_roll_call: NEVER,
            peers: Vec::new(),
            by_incarnation: FxHashMap::default(),
            open_links: 0,
            share: crate::credit::share(0),
            is_congested: false,
            ready: VecDeque::new(),
            timers: Timers::default(),
            budget: ProbeBudget::default(),
            rtt: SharedRtt::default(),
            lag: SharedRtt::default(),
            demand: 0,
            run: Run::default(),
            closing: None,
            matcher: Matcher::default(),
            shared_buffers: SlotMap::default(),
            ops: SlotMap::default(),
            sinks: SlotMap::default(),
            chunks: SlotMap::default(),
            overdue: Vec::new(),
            completions: VecDeque::new(),
            pool: Pool::default(),
            head: Vec::new(),
            view: Vec::new(),
            due: Vec::new(),
            bad_packets: 0,
        }
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    #[inline]
    pub fn host_mut(&mut self) -> &mut H {
        &mut self.host
    }

    pub fn address(&self) -> &Address {
        &self.me
    }

    pub fn address_of(&self, peer: PeerId) -> &Address {
        &self.peers[peer].address
    }

    /// The peer at that address. Nothing is sent until it is needed.
    pub fn peer(&mut self, address: &Address) -> PeerId {
        *self
            .by_incarnation
            .entry(address.incarnation)
            .or_insert_with(|| {
                self.peers.push(Peer::new(address.clone()));
                self.timers.add_peer();
                PeerId(self.peers.len() as u32 - 1)
            })
    }

    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.completions.pop_front()
    }

    /// While the application leaves its completions unread, peers get no new credit.
    pub fn set_congested(&mut self, is_congested: bool) {
        self.is_congested = is_congested;
    }

    /// Reads the clock. Arrivals are dated by the last call.
    #[inline]
    pub fn tick(&mut self) -> Nanos {
        self.now = self.host.now();
        self.now
    }

    /// Runs the timers that are due as of the last [`Self::tick`], and sends what can be sent.
    /// The host should first hand in all that has arrived.
    #[inline]
    pub fn progress(&mut self) {
        if self.now >= self.next_wake {
            self.run_timers();
        }
        self.flush();
    }

    /// Sends what can be sent.
    #[inline]
    pub fn flush(&mut self) {
        if !self.ready.is_empty() {
            self.flush_ready();
        }
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.ready.is_empty()
    }

    /// When [`Self::progress`] should run next, if nothing arrives.
    pub fn next_wake(&self) -> Nanos {
        if self.ready.is_empty() {
            self.next_wake
        } else {
            self.next_wake.min(self.now + RETRY)
        }
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.stats.clone();
        for path in self.peers.iter().flat_map(|peer| peer.paths.iter()) {
            let measured = [&path.out.speed, &path.inbound.speed]
                .into_iter()
                .filter_map(|speed| speed.last_measured());
            let best = &mut stats.rails[path.local.index()].bytes_per_ns;
            *best = measured.chain(*best).max_by(f64::total_cmp);
        }
        stats
    }

    fn flush_ready(&mut self) {
        let was_holding = std::mem::take(&mut self.run.holds_data);
        for _ in 0..self.ready.len() {
            let Some(id) = self.ready.pop_front() else {
                break;
            };
            self.peers[id].is_ready = false;
            self.flush_peer(id);
        }
        if was_holding {
            self.run.last_send = self.tick();
        }
    }

    fn flush_peer(&mut self, id: PeerId) {
        let peer = &self.peers[id];
        let must_retry = match peer.link {
            _ if peer.failure.is_some() => false,
            Link::Local => self.flush_local(id),
            Link::Network => self.flush_network(id),
            Link::Unopened | Link::Opening => false,
        };
        if must_retry {
            self.mark_ready(id);
        }
    }

    #[inline]
    fn mark_ready(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        if peer.failure.is_none() && !std::mem::replace(&mut peer.is_ready, true) {
            self.ready.push_back(id);
        }
    }

    #[inline]
    fn wake_by(&mut self, id: PeerId, time: Nanos) {
        if self.timers.set(id, time) {
            self.next_wake = self.next_wake.min(time);
        }
    }

    /// Whether the budget has room for a probe. If not, the peer is looked at when it has.
    fn may_probe(&mut self, id: PeerId, urgency: Urgency) -> bool {
        let is_allowed = self.budget.allows(id, urgency, self.now);
        self.next_wake = self.next_wake.min(self.budget.next_turn());
        is_allowed
    }

    /// Something now needs the peer, so its deadline must be looked after.
    #[inline]
    fn need(&mut self, id: PeerId) {
        self.wake_by(id, self.now + self.heartbeat);
    }

    fn run_timers(&mut self) {
        self.next_wake = NEVER;
        self.reopen_due_rails();
        if self.now >= self.next_roll_call {
            self.call_roll();
        }
        // A look may ask for another at once. That one waits for the next call.
        let mut due = std::mem::take(&mut self.due);
        due.extend(std::iter::from_fn(|| self.timers.pop(self.now)));
        for (id, time) in due.drain(..) {
            self.watch(id, self.now - time);
        }
        self.due = due;
        while let Some(id) = self.budget.serve_next(self.now) {
            self.watch(id, 0);
        }
        if self.now >= self.next_stall_scan {
            self.report_stalls();
        }
        self.next_wake = self
            .next_wake
            .min(self.timers.next())
            .min(self.budget.next_turn())
            .min(self.next_stall_scan)
            .min(self.next_roll_call);
    }

    fn notify(&mut self, severity: Severity, text: String) {
        self.host.notify(Notice { severity, text });
    }
}
