//! What the connections of one endpoint share, and the small context in which each of them acts.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;
use plait_policies::RailPolicy;
use rustc_hash::FxHashSet;

use crate::budget::Urgency;
use crate::completion::{Completion, Completions};
use crate::connection::CreditPool;
use crate::ids::{Epoch, NEVER, Nanos, PathToken, PeerId, RailId, SessionId};
use crate::io::{Action, Clock, RailRefusal, Rails, Route, Sinks};
use crate::limits::{FRAME_ALLOWANCE, INJECT_SIZE, MAX_EAGER, MAX_PACKET, ORDERED_SIZE};
use crate::matching::Interest;
use crate::notice::{Notice, Severity};
use crate::pool::Pool;
use crate::rail::{LocalRail, Network};
use crate::stats::{RailStats, Stats};
use crate::timer::{EndpointTimer, ReadyQueue, Timers};
use crate::transfer::{Chunk, Transfers};
use crate::tuning::{
    Batching, CANCEL_GRACE, FAST_PATH_BYTES, KEEPALIVES, LATELY, LONGEST_KEEPALIVE, NIC_BATCHING,
    SOCKET_BATCHING, SWEEP_PAUSE,
};
use crate::wire::address::{Address, RailAddress};
use crate::wire::frame::MAX_FRAME_HEAD;
use crate::wire::packet::MAX_HEAD;

/// What follows when an operation fails with its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// It ends in an error.
    Error,
    /// The process ends.
    Abort,
    /// The process ends if the tag has one of these bits: the application would ignore that error.
    AbortForTags(u64),
}

pub struct Config {
    /// Its contacts are the addresses of `rails`.
    pub address: Address,
    pub rank_on_node: u32,
    pub rails: Vec<LocalRail>,
    pub policy: Box<dyn RailPolicy>,
    /// Whether messages are matched in the order sent.
    pub is_ordered: bool,
    /// Up to this size, a message over rails needs no rendezvous.
    pub eager_limit: usize,
    pub timeout: Option<Nanos>,
    pub stall_warn: Option<Nanos>,
    pub on_failure: OnFailure,
}

/// As in [`Config`].
pub struct Settings {
    pub rank_on_node: u32,
    pub is_ordered: bool,
    pub eager_limit: usize,
    /// The largest body of a packet that fits every rail's limit.
    pub body_limit: usize,
    /// Of a message on the fast path.
    pub largest_fast: usize,
    /// Some rail is a NIC of known speed, which makes nanoseconds count.
    pub is_on_nics: bool,
    pub batching: Batching,
    pub timeout: Option<Nanos>,
    pub stall_warn: Option<Nanos>,
    pub on_failure: OnFailure,
    /// How long a peer that is needed may go unasked.
    pub keepalive: Nanos,
}

impl Settings {
    /// Of a frame that any rail can carry.
    pub fn largest_payload(&self) -> usize {
        self.body_limit - FRAME_ALLOWANCE
    }
}

pub struct Shared {
    pub me: Address,
    pub settings: Settings,
    /// As of the last look at the clock.
    pub now: Nanos,
    pub is_closing: bool,
    /// When the application was last told to try again.
    pub last_refusal: Option<Nanos>,
    pub network: Network,
    pub credit: CreditPool,
    pub timers: Timers,
    pub ready: ReadyQueue,
    /// Peers for the next sweep to take on.
    pub newly_watched: Vec<PeerId>,
    /// Of the regions that some peer's NIC may read.
    pub exposed_keys: FxHashSet<u64>,
    last_epoch: Epoch,
    /// Peers that are lost together mostly have the same to say of their rails, and share the text.
    last_rail_states: Arc<str>,
    pub pool: Pool,
    /// Room for the head of the packet that is being sent.
    pub head: ArrayVec<u8, { MAX_HEAD + MAX_FRAME_HEAD }>,
    pub completions: Completions,
    pub actions: VecDeque<Action>,
    pub stats: Stats,
}

impl Shared {
    pub fn new(config: Config, now: Nanos) -> Self {
        let keepalive = config.timeout.map_or(LONGEST_KEEPALIVE, |timeout| {
            LONGEST_KEEPALIVE.min(timeout / KEEPALIVES)
        });
        let limits = config.rails.iter().map(|rail| rail.packet_limit);
        let body_limit = (limits.fold(MAX_PACKET, usize::min).saturating_sub(MAX_HEAD))
            .max(ORDERED_SIZE + FRAME_ALLOWANCE);
        let is_on_nics = config.rails.iter().any(|rail| rail.speed.is_some());
        Self {
            me: config.address,
            settings: Settings {
                rank_on_node: config.rank_on_node,
                is_ordered: config.is_ordered,
                eager_limit: config.eager_limit.clamp(INJECT_SIZE, MAX_EAGER),
                body_limit,
                largest_fast: match is_on_nics {
                    true => config
                        .eager_limit
                        .clamp(INJECT_SIZE, body_limit - FRAME_ALLOWANCE),
                    false => FAST_PATH_BYTES,
                },
                is_on_nics,
                batching: match is_on_nics {
                    true => NIC_BATCHING,
                    false => SOCKET_BATCHING,
                },
                timeout: config.timeout,
                stall_warn: config.stall_warn,
                on_failure: config.on_failure,
                keepalive,
            },
            now,
            is_closing: false,
            last_refusal: None,
            stats: Stats {
                rails: vec![RailStats::default(); config.rails.len()],
                ..Stats::default()
            },
            network: Network::new(config.rails, config.policy),
            credit: CreditPool::default(),
            timers: Timers::new(now),
            ready: ReadyQueue::default(),
            newly_watched: Vec::new(),
            exposed_keys: FxHashSet::default(),
            last_epoch: Epoch::NONE,
            last_rail_states: Arc::default(),
            pool: Pool::default(),
            head: ArrayVec::new(),
            completions: Completions::new(),
            actions: VecDeque::new(),
        }
    }

    #[inline]
    pub fn tick(&mut self, clock: &mut impl Clock) -> Nanos {
        self.now = clock.now();
        self.now
    }

    #[inline(always)]
    pub fn add_to_head(&mut self, bytes: &[u8]) {
        (self.head.try_extend_from_slice(bytes)).expect("a head has room for every path's report");
    }

    #[inline]
    pub fn is_recent(&self, time: Option<Nanos>) -> bool {
        time.is_some_and(|time| self.now < time + LATELY)
    }

    pub fn notify(&mut self, severity: Severity, text: String) {
        self.actions
            .push_back(Action::Notify(Notice { severity, text }));
    }

    /// Whether the budget has room for a probe. If not, the peer's timers run when it has.
    pub fn may_probe(&mut self, peer: PeerId, urgency: Urgency) -> bool {
        let budget = &mut self.network.budget;
        let is_allowed = budget.allows(peer, urgency, self.now);
        self.timers
            .set_endpoint(EndpointTimer::ProbeBudget, budget.next_turn());
        is_allowed
    }

    pub fn new_session(&mut self, peer: PeerId) -> SessionId {
        self.watch_idleness(peer);
        self.last_epoch = self.last_epoch.next();
        SessionId {
            peer,
            epoch: self.last_epoch,
        }
    }

    pub fn watch_idleness(&mut self, peer: PeerId) {
        self.newly_watched.push(peer);
        self.timers
            .set_endpoint(EndpointTimer::Sweep, self.now + SWEEP_PAUSE);
    }

    pub fn share_rail_states(&mut self, text: String) -> Arc<str> {
        if *self.last_rail_states != text {
            self.last_rail_states = text.into();
        }
        self.last_rail_states.clone()
    }

    pub fn connect_probe(&mut self, rail: RailId, to: &RailAddress, token: PathToken) {
        self.count_probe();
        self.actions.push_back(Action::ConnectProbe {
            rail,
            to: to.clone(),
            token,
        });
    }

    pub fn count_probe(&mut self) {
        self.network.budget.spend(self.now);
        self.stats.probes += 1;
    }

    pub fn reopen_by(&mut self, rail: RailId, time: Nanos, why: &str) {
        let rail = &mut self.network[rail];
        if rail.reopen_at == NEVER {
            tracing::warn!("{} will reopen {}: {why}", self.me, rail.name);
        }
        rail.reopen_at = time.min(rail.reopen_at);
        self.timers.set_endpoint(EndpointTimer::Reopen, time);
    }
}

/// All that a connection sees beyond itself.
pub struct Env<'a, I> {
    pub io: &'a mut I,
    pub shared: &'a mut Shared,
    pub transfers: &'a mut Transfers,
    pub interest: &'a Interest,
}

impl<I: Sinks> Env<'_, I> {
    /// For an eager message, whose cost is mostly this: its completion goes straight to its queue.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion) {
        let is_next = self.shared.completions.is_empty() && completion.multi_receive.is_none();
        if !is_next || !self.io.complete(&completion) {
            self.shared.completions.push_back(completion);
        }
    }
}

impl<I: Rails> Env<'_, I> {
    /// A rail that is about to be reopened gives none: it would outlive its rail.
    pub fn route(&mut self, rail: RailId, to: &RailAddress) -> Result<Route, RailRefusal> {
        match self.shared.network[rail].is_reopening {
            true => Err(RailRefusal::Busy),
            false => self.io.route(rail, to),
        }
    }

    /// A rail that still holds one of these chunks after `grace` is made to let go.
    pub fn recall_chunks(&mut self, grace: Nanos, is_meant: impl Fn(&Chunk) -> bool) {
        let due = self.shared.now + grace;
        self.transfers.chunks_mut().recall(due, is_meant);
        self.shared.timers.set_endpoint(EndpointTimer::Recall, due);
    }

    /// Takes back chunks whose other end has let go.
    pub fn cancel_chunks(&mut self, is_meant: impl Fn(&Chunk) -> bool) {
        self.cancel_chunks_within(CANCEL_GRACE, is_meant);
    }

    pub fn cancel_chunks_within(&mut self, grace: Nanos, is_meant: impl Fn(&Chunk) -> bool) {
        for (id, chunk) in self.transfers.chunks().iter() {
            if chunk.is_incoming() && is_meant(chunk) {
                self.io.cancel_chunk(chunk.rail, id);
            }
        }
        self.recall_chunks(grace, is_meant);
    }
}
