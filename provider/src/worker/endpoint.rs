//! What a worker's lock guards: the engine with its I/O, what it is bound to, and its entries.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use plait_engine::{Address, Engine, Operation, Pace, PeerId, ProgressLoop};
use plait_ffi::{Error, InfoRef, sys};

use super::opening;
use super::record::Record;
use super::reporting::{Bindings, QueueBinding};
use super::transport::EndpointIo;
use super::tx::Tx;
use crate::device::{Copier, Locator};
use crate::domain::{Addresses, Regions};
use crate::limits::MAX_COUNT;
use crate::sink::Entries;

const DEFAULT_MIN_MULTI_RECV: usize = 64;

pub struct Endpoint {
    pub(super) core: ProgressLoop<EndpointIo>,
    pub(super) is_enabled: bool,
    pub caps: u64,
    pub locator: Locator,
    pub transmit_flags: u64,
    pub receive_flags: u64,
    pub min_multi_recv: usize,
    /// By `fi_addr_t`, and the other way round, as far as they were looked up.
    peers: Vec<Option<PeerId>>,
    sources: Vec<Option<u32>>,
    is_congested: bool,
    pub(super) record: Record,
}

/// An endpoint within a data transfer call. Only this can give buffers to the engine.
pub struct Call<'a>(&'a mut Endpoint);

impl<'a> Call<'a> {
    /// # Safety
    /// As for [`super::Worker::operate`].
    #[inline(always)]
    pub(super) unsafe fn new(endpoint: &'a mut Endpoint) -> Self {
        Self(endpoint)
    }

    #[inline(always)]
    pub fn run<R>(&mut self, call: impl FnOnce(&mut Engine, &mut Tx) -> R) -> R {
        self.0.core.call(call)
    }
}

impl Deref for Call<'_> {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        self.0
    }
}

impl DerefMut for Call<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Endpoint {
        self.0
    }
}

impl Endpoint {
    pub fn open(
        info: &InfoRef,
        caps: u64,
        auth_key: Option<&[u8]>,
        regions: Arc<Regions>,
    ) -> Result<Self, Error> {
        let (core, record) = opening::open(info, caps, auth_key, regions)?;
        Ok(Self {
            core,
            is_enabled: false,
            caps,
            locator: Locator::new(caps, info.domain().mr_mode),
            transmit_flags: info.tx().op_flags,
            receive_flags: info.rx().op_flags,
            min_multi_recv: DEFAULT_MIN_MULTI_RECV,
            peers: Vec::new(),
            sources: Vec::new(),
            is_congested: false,
            record,
        })
    }

    pub fn address(&self) -> &Address {
        self.core.engine.address()
    }

    /// `None` without FI_HMEM.
    pub fn copier(&mut self) -> Option<&mut Copier> {
        self.core.transport.tx.copier.as_deref_mut()
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    #[inline(always)]
    pub fn bindings(&self) -> &Bindings {
        &self.core.transport.tx.bindings
    }

    pub fn bindings_mut(&mut self) -> &mut Bindings {
        &mut self.core.transport.tx.bindings
    }

    #[inline(always)]
    pub(super) fn entries(&mut self) -> &mut [Entries; 2] {
        &mut self.core.transport.tx.entries
    }

    pub fn bind_addresses(&mut self, addresses: &Arc<Addresses>) -> Result<(), Error> {
        match &mut self.core.transport.tx.addresses {
            Some(_) => return Err(Error::INVALID),
            unbound => *unbound = Some(addresses.clone()),
        }
        Ok(())
    }

    pub fn enable(&mut self) -> Result<(), Error> {
        self.addresses().ok_or(Error(sys::FI_ENOAV))?;
        self.is_enabled = self.bindings().has_any();
        self.is_enabled.then_some(()).ok_or(Error(sys::FI_ENOCQ))
    }

    #[inline]
    pub fn peer(&mut self, address: sys::fi_addr_t) -> Result<PeerId, Error> {
        match self.peers.get(address as usize) {
            Some(&Some(peer)) => Ok(peer),
            _ => self.look_up(address).ok_or(Error::INVALID),
        }
    }

    /// Whether all that was begun towards the peer is over.
    pub fn is_quiet(&self, peer: PeerId) -> bool {
        self.core.engine.is_quiet(peer)
    }

    pub fn uses_region(&self, key: u64) -> bool {
        self.core.engine.uses_region(key)
    }

    /// True when peers' NICs may read the region. [`Self::finish_concealing`] must then follow.
    pub fn begin_concealing(&mut self, key: u64) -> bool {
        self.core.call(|engine, tx| engine.conceal(tx, key))
    }

    /// True once no NIC can read it.
    pub fn finish_concealing(&mut self, key: u64) -> bool {
        let rails = &mut self.core.transport.tx.rails;
        self.core.engine.is_concealed(key) && rails.iter_mut().all(|rail| rail.conceal(key))
    }

    /// That entry has left that vector.
    pub fn remove_peer(
        &mut self,
        addresses: &Arc<Addresses>,
        index: sys::fi_addr_t,
        incarnation: u64,
    ) {
        if self
            .addresses()
            .is_some_and(|own| Arc::ptr_eq(own, addresses))
        {
            if let Some(peer) = self.peers.get_mut(index as usize).and_then(Option::take) {
                self.sources[peer] = None;
            }
            self.core.engine.remove_peer(incarnation);
        }
    }

    /// True when something had come.
    #[inline(always)]
    pub(super) fn progress(&mut self, pace: Pace) -> bool {
        let has_found = self.core.progress(pace);
        if self.is_congested
            && self
                .entries()
                .iter()
                .all(|entries| entries.len() < MAX_COUNT / 2)
        {
            self.set_congested(false);
        }
        self.deliver() | has_found
    }

    /// Turns the engine's completions into entries and counts. True when it had any.
    #[inline(always)]
    pub(super) fn deliver(&mut self) -> bool {
        let has_any = self.core.engine.has_completions();
        if has_any {
            self.report_completions();
        }
        has_any
    }

    /// Nothing is reported from now on.
    pub(super) fn begin_close(&mut self) {
        *self.bindings_mut() = Bindings::default();
        if self.is_enabled {
            self.core.begin_close();
        }
    }

    /// True when it is over.
    pub(super) fn finish_close(&mut self) -> bool {
        if self.core.has_closed() {
            self.is_enabled = false;
            self.core.transport.await_reopenings();
            self.record.report(&self.core);
        }
        !self.is_enabled
    }

    #[inline(never)]
    fn report_completions(&mut self) {
        while let Some(completion) = self.core.engine.completion() {
            let tx = &mut self.core.transport.tx;
            let sender = completion.peer.filter(|_| tx.tells_sources);
            if matches!(
                completion.operation,
                Operation::RemoteWrite | Operation::RemoteAtomic | Operation::RemoteFetchingAtomic
            ) {
                tx.regions
                    .count_write(completion.context.token, completion.fault.is_some());
            }
            if let Some(&QueueBinding {
                ref queue, slot, ..
            }) = tx.bindings.report(completion, &mut tx.entries)
            {
                queue.wakeup.wake_after_locked_change();
                if let Some(source) = sender.and_then(|peer| self.source(peer)) {
                    self.entries()[slot]
                        .back_mut()
                        .into_iter()
                        .for_each(|entry| entry.source = source);
                }
                if self.entries()[slot].len() > MAX_COUNT {
                    self.set_congested(true);
                }
            }
            self.core.engine.pop_completion();
        }
    }

    fn addresses(&self) -> Option<&Arc<Addresses>> {
        self.core.transport.tx.addresses.as_ref()
    }

    #[cold]
    fn look_up(&mut self, index: sys::fi_addr_t) -> Option<PeerId> {
        let address = self.addresses()?.name(index)?.address();
        let peer = self.core.engine.insert_peer(&address);
        self.peers
            .resize(self.peers.len().max(index as usize + 1), None);
        self.peers[index as usize] = Some(peer);
        self.sources
            .resize(self.sources.len().max(peer.index() + 1), None);
        self.sources[peer] = Some(index as u32);
        Some(peer)
    }

    #[inline]
    fn source(&mut self, peer: PeerId) -> Option<sys::fi_addr_t> {
        if let Some(&Some(index)) = self.sources.get(peer.index()) {
            return Some(index.into());
        }
        let index = self
            .addresses()?
            .index_of(self.core.engine.address_of(peer)?.incarnation)?;
        self.look_up(index).map(|_| index)
    }

    fn set_congested(&mut self, is_congested: bool) {
        self.is_congested = is_congested;
        self.core.engine.set_congested(is_congested);
    }
}
