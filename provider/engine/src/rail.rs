//! This endpoint's rails, and what all its peers together show of them.

use std::ops::{Index, IndexMut};

use plait_policies::{Placement, RailPolicy, RailState};

use crate::budget::ProbeBudget;
use crate::ids::{MILLIS, NEVER, Nanos, PeerId, RailId, SECONDS};
use crate::rtt::SharedRtt;
use crate::timer::Backoff;
use crate::tuning::{LINGER, SOCKET_LINGER};
use crate::wire::address::RailAddress;
use crate::wire::hello::RailEntry;

const FIRST_PAUSE: Nanos = 250 * MILLIS;
const LONGEST_PAUSE: Nanos = 8 * SECONDS;
/// How long first contacts avoid a rail after trouble on it.
const SUSPECT_FOR: Nanos = 10 * SECONDS;
/// How long a lapse speaks against a rail.
const LOSSY_FOR: Nanos = 2 * SECONDS;

/// How a rail's provider fails, which decides how it is tested and closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RailClass {
    /// Its addresses are TCP listeners, so connect probes test the wire. A closed one does no harm.
    Socket,
    /// A send completes when it has arrived, so empty packets test the wire. One that meets a closing
    /// endpoint may harm its sender, so peers are told first.
    Nic,
}

pub struct LocalRail {
    /// As the user knows it: `tcp:eth0`.
    pub name: String,
    pub address: RailAddress,
    /// The length of its subnet's prefix, if it runs over IP.
    pub prefix_len: u8,
    /// On the NUMA node that the process runs on.
    pub near: bool,
    pub class: RailClass,
    /// The largest packet that its provider sends without a rendezvous of its own.
    pub packet_limit: usize,
    /// A NIC's nominal bytes per nanosecond. A socket gets what the kernel and shapers leave it.
    pub speed: Option<f64>,
    /// It can write and read a peer's memory, and revoke what it has granted.
    pub has_rdma: bool,
    pub port: Port,
}

/// The interface behind a rail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Port {
    pub is_standby: bool,
    /// The rail at its first address, unless this is it. Aliases come after all other rails.
    pub alias_of: Option<RailId>,
    pub mtu: Option<u32>,
}

pub struct Network {
    pub rails: Vec<Rail>,
    pub policy: Box<dyn RailPolicy>,
    /// Room for what the policy is shown.
    pub view: Vec<RailState>,
    /// The pieces that the policy has planned with that view, the next one last.
    pub plan: Vec<Placement>,
    pub budget: ProbeBudget,
    /// Of all peers together.
    pub rtt: SharedRtt,
    /// That, without the time for which peers chose to hold their answers: the wait for cores.
    pub lag: SharedRtt,
    /// Counts what has left for all peers, as a link's reach weighs it.
    pub demand: u64,
}

impl Network {
    pub fn new(rails: Vec<LocalRail>, policy: Box<dyn RailPolicy>) -> Self {
        Self {
            rails: rails.into_iter().map(Rail::new).collect(),
            policy,
            view: Vec::new(),
            plan: Vec::new(),
            budget: ProbeBudget::default(),
            rtt: SharedRtt::default(),
            lag: SharedRtt::default(),
            demand: 0,
        }
    }

    /// How long to wait for a peer's goodbye.
    pub fn goodbye_patience(&self) -> Nanos {
        if self.has_nic() {
            LINGER
        } else {
            SOCKET_LINGER
        }
    }

    pub fn has_nic(&self) -> bool {
        self.rails.iter().any(|rail| rail.class == RailClass::Nic)
    }

    pub fn ids(&self) -> impl Iterator<Item = RailId> + use<> {
        (0..self.rails.len() as u8).map(RailId)
    }
}

impl Index<RailId> for Network {
    type Output = Rail;

    #[inline]
    fn index(&self, id: RailId) -> &Rail {
        &self.rails[id.index()]
    }
}

impl IndexMut<RailId> for Network {
    #[inline]
    fn index_mut(&mut self, id: RailId) -> &mut Rail {
        &mut self.rails[id.index()]
    }
}

pub struct Rail {
    pub name: String,
    pub entry: RailEntry,
    pub prefix_len: u8,
    /// The user has been told of trouble on it.
    pub was_reported: bool,
    pub mtu: Option<u32>,
    /// The user has been told that it carries traffic as a standby, and that it lacks a route.
    pub has_stood_in: bool,
    pub was_detour_reported: bool,
    /// A path has been opened on it.
    pub is_tried: bool,
    /// How long its packets wait for their reports.
    pub delay: SharedRtt,
    pub class: RailClass,
    pub speed: Option<f64>,
    pub has_rdma: bool,
    /// Since it was opened it has lost a packet, for which some peer's provider may wait for ever.
    pub has_gap: bool,
    pub reopen_at: Nanos,
    pub is_reopening: bool,
    /// Between reopenings that no buffer of the user's waits for.
    turns: Backoff,
    /// The latest packet, and the latest of any other peer.
    last_heard: (Option<PeerId>, Nanos),
    heard_before: Nanos,
    last_trouble: Option<Nanos>,
    /// The node towards which a trial last lapsed, and when.
    last_lapse: Option<(u32, Nanos)>,
    /// The first and the latest time in a spell of lapses towards several nodes.
    lossy: Option<(Nanos, Nanos)>,
}

impl Rail {
    fn new(rail: LocalRail) -> Self {
        Self {
            name: rail.name,
            entry: RailEntry {
                is_standby: rail.port.is_standby,
                alias_of: rail.port.alias_of,
                ..RailEntry::fresh(rail.address, rail.near)
            },
            mtu: rail.port.mtu,
            has_stood_in: false,
            was_detour_reported: false,
            prefix_len: rail.prefix_len,
            was_reported: false,
            is_tried: false,
            delay: SharedRtt::default(),
            class: rail.class,
            speed: rail.speed,
            has_rdma: rail.has_rdma,
            has_gap: false,
            reopen_at: NEVER,
            is_reopening: false,
            turns: Backoff::default(),
            last_heard: (None, 0),
            heard_before: 0,
            last_trouble: None,
            last_lapse: None,
            lossy: None,
        }
    }

    #[inline]
    pub fn heard(&mut self, id: PeerId, now: Nanos) {
        if self.last_heard.0 != Some(id) {
            self.heard_before = self.last_heard.1;
        }
        self.last_heard = (Some(id), now);
    }

    /// When a packet last came from any peer but that one.
    pub fn last_heard_other(&self, id: PeerId) -> Nanos {
        match self.last_heard {
            (Some(peer), _) if peer == id => self.heard_before,
            (_, time) => time,
        }
    }

    pub fn has_carried_others(&self, id: PeerId, since: Nanos) -> bool {
        self.last_heard_other(id) > since
    }

    /// A path on it has failed, or does not come up.
    pub fn note_trouble(&mut self, now: Nanos) {
        self.last_trouble = Some(now);
    }

    /// A path to that node has missed a ping in its trial. With one node alone, the fault may be there.
    pub fn note_lapse(&mut self, node: u32, now: Nanos) {
        self.note_trouble(now);
        let last = self.last_lapse.replace((node, now));
        if last.is_some_and(|(other, time)| other != node && now < time + LOSSY_FOR) {
            self.lossy = Some((self.lossy_since(now).unwrap_or(now), now));
        }
    }

    pub fn lossy_since(&self, now: Nanos) -> Option<Nanos> {
        let (first, latest) = self.lossy?;
        (now < latest + LOSSY_FOR).then_some(first)
    }

    pub fn is_suspect(&self, now: Nanos) -> bool {
        self.last_trouble
            .is_some_and(|time| now < time + SUSPECT_FOR || self.last_heard.1 < time)
    }

    /// Each reopening upsets all the rail's peers, so those that follow closely are spaced ever
    /// wider. The error is the time of the next turn.
    pub fn take_turn_to_reopen(&mut self, now: Nanos) -> Result<(), Nanos> {
        let is_shared = now < self.heard_before + SUSPECT_FOR;
        let memory = if is_shared { LONGEST_PAUSE } else { SECONDS };
        if now >= self.turns.next + self.turns.pause.max(memory) {
            self.turns.pause = FIRST_PAUSE;
        }
        let is_due = self.turns.elapse(LONGEST_PAUSE, now);
        is_due.then_some(()).ok_or(self.turns.next)
    }
}
