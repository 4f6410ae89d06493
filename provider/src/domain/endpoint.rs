//! An endpoint: its engine, what it is bound to, and the turn that joins the engine to the rails.

use std::sync::Arc;

use plait_engine::{Address, MICROS, Nanos, Operation, PeerId};
use plait_ffi::{Error, InfoRef, sys};

use super::opening::{self, Record};
use super::outlets::Outlets;
use super::regions::Regions;
use super::reporting::Bindings;
use crate::limits::MAX_COUNT;
use crate::rails::polling::Poller;
use crate::shm;
use crate::transport::Wired;

/// While all traffic is local, this many turns in a row look at neither the clock nor the rails,
/// provided that the last such run took no longer than `SPINNING`.
const QUICK_TURNS: u32 = 16;
const SPINNING: Nanos = 10 * MICROS;
/// A program that only sends still takes a turn this often, for its acknowledgements.
const SENDERS_TURN: Nanos = 200 * MICROS;
const DEFAULT_MIN_MULTI_RECV: usize = 64;

pub struct Endpoint {
    pub engine: Wired,
    pub is_enabled: bool,
    pub bindings: Bindings,
    pub caps: u64,
    pub transmit_flags: u64,
    pub receive_flags: u64,
    pub min_multi_recv: usize,
    /// By `fi_addr_t`, and the other way round, as far as they were looked up.
    peers: Vec<Option<PeerId>>,
    sources: Vec<sys::fi_addr_t>,
    poller: Poller,
    has_local_traffic: bool,
    quick_turns: u32,
    last_turn: Nanos,
    is_congested: bool,
    record: Record,
}

impl Endpoint {
    pub fn open(
        info: &InfoRef,
        caps: u64,
        auth_key: Option<&[u8]>,
        regions: Arc<Regions>,
    ) -> Result<Self, Error> {
        let (engine, record) = opening::open(info, caps, auth_key, regions)?;
        Ok(Self {
            engine,
            is_enabled: false,
            bindings: Bindings::default(),
            caps,
            transmit_flags: info.tx().op_flags,
            receive_flags: info.rx().op_flags,
            min_multi_recv: DEFAULT_MIN_MULTI_RECV,
            peers: Vec::new(),
            sources: Vec::new(),
            poller: Poller::default(),
            has_local_traffic: false,
            quick_turns: 0,
            last_turn: 0,
            is_congested: false,
            record,
        })
    }

    #[inline]
    pub fn peer(&mut self, address: sys::fi_addr_t) -> Result<PeerId, Error> {
        match self.peers.get(address as usize) {
            Some(&Some(peer)) => Ok(peer),
            _ => self.look_up(address).ok_or(Error::INVALID),
        }
    }

    #[cold]
    fn look_up(&mut self, index: sys::fi_addr_t) -> Option<PeerId> {
        let address = Address::decode(&self.engine.io.addresses.as_ref()?.name(index)?).ok()?;
        let peer = self.engine.core.peer(&address);
        self.peers
            .resize(self.peers.len().max(index as usize + 1), None);
        self.peers[index as usize] = Some(peer);
        Some(peer)
    }

    fn source(&mut self, peer: PeerId) -> sys::fi_addr_t {
        self.sources.resize(
            self.sources.len().max(peer.index() + 1),
            sys::FI_ADDR_NOTAVAIL,
        );
        if self.sources[peer] == sys::FI_ADDR_NOTAVAIL {
            let (addresses, incarnation) = (
                &self.engine.io.addresses,
                self.engine.core.address_of(peer).incarnation,
            );
            self.sources[peer] = addresses
                .as_ref()
                .and_then(|addresses| addresses.index_of(incarnation))
                .unwrap_or(sys::FI_ADDR_NOTAVAIL);
        }
        self.sources[peer]
    }

    /// An address was removed. The engine keeps the peer, whose streams go on if it comes back.
    pub fn forget_addresses(&mut self) {
        self.peers.clear();
        self.sources.clear();
    }

    /// Hands in what has arrived, and lets the engine act. True when something had.
    #[inline]
    pub fn turn(&mut self, outlets: &mut Outlets, is_thorough: bool) -> bool {
        let found = shm::poll(&mut self.engine);
        self.has_local_traffic |= found;
        if self.quick_turns > 0 && !is_thorough && self.engine.core.is_flushed() {
            self.quick_turns -= 1;
            return self.deliver(outlets) | found;
        }
        self.finish_turn(outlets, is_thorough) | found
    }

    #[inline(never)]
    fn finish_turn(&mut self, outlets: &mut Outlets, is_thorough: bool) -> bool {
        let now = self.engine.core.tick(&mut self.engine.io);
        if std::mem::take(&mut self.has_local_traffic) {
            self.poller.note_local_traffic(now);
        }
        let found = self.poller.poll(&mut self.engine, is_thorough);
        self.engine.core.progress(&mut self.engine.io);
        let is_spinning = now < std::mem::replace(&mut self.last_turn, now) + SPINNING;
        self.quick_turns = if is_spinning && self.poller.is_all_local(now) {
            QUICK_TURNS
        } else {
            0
        };
        if self.is_congested
            && self
                .bindings
                .queues()
                .all(|queue| outlets.queues[queue].entries.len() < MAX_COUNT / 2)
        {
            self.set_congested(false);
        }
        self.deliver(outlets) | found
    }

    #[inline]
    pub fn is_due_a_turn(&self) -> bool {
        self.engine.core.now() > self.last_turn + SENDERS_TURN
    }

    /// True when the engine had completions.
    #[inline]
    pub fn deliver(&mut self, outlets: &mut Outlets) -> bool {
        let mut had_any = false;
        self.engine.run_actions();
        while let Some(completion) = self.engine.core.next_completion() {
            had_any = true;
            let source = completion
                .peer
                .filter(|_| self.caps & sys::FI_SOURCE != 0)
                .map_or(sys::FI_ADDR_NOTAVAIL, |peer| self.source(peer));
            if outlets.counts_regions
                && matches!(
                    completion.operation,
                    Operation::RemoteWrite
                        | Operation::RemoteAtomic
                        | Operation::RemoteFetchingAtomic
                )
                && let Some(counter) = self.engine.io.regions.counter(completion.context.token)
            {
                outlets.count(counter, completion.fault.is_some());
            }
            if self.bindings.report(completion, source, outlets) > MAX_COUNT {
                self.set_congested(true);
            }
        }
        had_any
    }

    fn set_congested(&mut self, is_congested: bool) {
        self.is_congested = is_congested;
        self.engine.core.set_congested(is_congested);
    }

    pub fn report_stats(&mut self) {
        self.record.report(&self.engine);
    }
}
