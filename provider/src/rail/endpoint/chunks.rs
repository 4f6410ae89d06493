//! Chunks on a rail: tagged messages, or writes to a place that the receiver has granted.

use std::ptr;
use std::rc::Rc;

use plait_engine::{Buffer, ChunkId, ChunkMemory, RailRefusal, Target};
use plait_ffi::{Error, Local, Mr, sys};

use super::{OnDevice, Purpose, RailEndpoint};
use crate::device::unmarked;
use crate::memory;
use crate::rail::refusal;

/// A chunk's registration, and the copy that it covers if the chunk itself was refused.
pub(super) struct Registered {
    region: Rc<Mr>,
    copy: Option<Vec<u8>>,
}

/// A chunk that a peer may write.
pub(super) struct Grant {
    chunk: ChunkId,
    len: usize,
    region: Rc<Mr>,
}

#[derive(Clone, Copy)]
pub enum Transfer {
    Receive,
    Send { route: usize },
    Write { route: usize, to: Target },
}

impl Transfer {
    fn access(self) -> u64 {
        match self {
            Self::Receive => sys::FI_RECV,
            Self::Send { .. } => sys::FI_SEND,
            Self::Write { .. } => sys::FI_WRITE,
        }
    }
}

fn unregistered(memory: ChunkMemory, error: Error) -> RailRefusal {
    if !memory.whole.is_on_device() {
        tracing::info!("cannot register {} bytes: {error}", memory.whole.len);
    }
    RailRefusal::Unregistered
}

impl RailEndpoint {
    /// # Safety
    /// The memory stays valid until the chunk is settled or the endpoint has dropped.
    pub unsafe fn post_chunk(
        &mut self,
        transfer: Transfer,
        tag: u64,
        memory: ChunkMemory,
        on_device: Option<OnDevice>,
        chunk: ChunkId,
    ) -> Result<(), RailRefusal> {
        let (mut buf, len) = (
            memory::pointer(unmarked(memory.extent.address)),
            memory.extent.len,
        );
        let is_incoming = matches!(transfer, Transfer::Receive);
        let (mut desc, mut registered) = (ptr::null_mut(), None);
        if self.site.domain.needs_local_mr() || on_device.is_some() {
            // SAFETY: the caller's promise.
            let outcome = unsafe { self.register_chunk(memory, on_device, transfer.access()) };
            let Registered { region, copy } =
                registered.insert(outcome.map_err(|error| unregistered(memory, error))?);
            (buf, desc) = (copy.as_mut().map_or(buf, Vec::as_mut_ptr), region.desc());
        } else if self.profile.caches_unasked {
            // SAFETY: the caller's promise.
            unsafe { (self.registry).prime(&self.endpoint, memory, transfer.access()) };
        }
        let peer = match transfer {
            Transfer::Receive => sys::FI_ADDR_UNSPEC,
            Transfer::Send { route } | Transfer::Write { route, .. } => {
                self.routes.get(route).address
            }
        };
        let needs_notice = self.profile.loses_write_data;
        let purpose = Purpose::Chunk {
            chunk,
            tag,
            len,
            is_incoming,
            was_cancelled: false,
        };
        // SAFETY: the caller's promise.
        self.post(purpose, registered, |endpoint, context| unsafe {
            let local = Local {
                buf,
                len,
                desc,
                context,
            };
            match transfer {
                Transfer::Receive => endpoint.trecv(local, peer, tag, 0),
                Transfer::Send { .. } => endpoint.tsend(local, peer, tag),
                Transfer::Write { to, .. } if needs_notice => {
                    endpoint.write(local, peer, to.address, to.key)
                }
                Transfer::Write { to, .. } => {
                    endpoint.writedata(local, (tag as u32).into(), peer, to.address, to.key)
                }
            }
        })
        .map_err(|error| refusal(self.profile, error))?;
        self.outstanding += 1;
        if needs_notice && let Transfer::Write { route, .. } = transfer {
            self.follow_write(chunk, route, tag as u32);
        }
        Ok(())
    }

    /// The write's remote CQ data holds the low bits of the tag.
    ///
    /// # Safety
    /// As for [`Self::post_chunk`].
    pub unsafe fn grant_chunk(
        &mut self,
        tag: u64,
        memory: ChunkMemory,
        on_device: Option<OnDevice>,
        chunk: ChunkId,
    ) -> Result<Target, RailRefusal> {
        if self.grants.contains_key(&(tag as u32)) {
            return Err(RailRefusal::Busy);
        }
        let ChunkMemory { extent, whole } = memory;
        // SAFETY: the caller's promise.
        let region = unsafe {
            (self.registry).acquire(&self.endpoint, memory, on_device, sys::FI_REMOTE_WRITE)
        };
        let region = region.map_err(|error| unregistered(memory, error))?;
        let (place, len) = (
            self.registry.place(&region, whole, extent.address),
            extent.len,
        );
        self.grants.insert(tag as u32, Grant { chunk, len, region });
        self.outstanding += 1;
        Ok(place)
    }

    /// The chunk that a write with this remote CQ data has filled, and its length.
    #[inline]
    pub fn settle_grant(&mut self, data: u64) -> Option<(ChunkId, usize)> {
        let grant = self.grants.remove(&(data as u32))?;
        self.outstanding -= 1;
        Some((grant.chunk, grant.len))
    }

    /// A chunk that was granted, and that no write can reach any more.
    #[inline]
    pub fn take_revoked(&mut self) -> Option<ChunkId> {
        self.revoked.pop().inspect(|_| self.outstanding -= 1)
    }

    pub fn cancel_chunk(&mut self, wanted: ChunkId) {
        if let Some(grant) = self.grants.values().find(|grant| grant.chunk == wanted) {
            return self.revoke(grant.region.clone());
        }
        for slot in 0..self.slots.len() {
            if let Some(Purpose::Chunk {
                chunk,
                tag,
                is_incoming,
                was_cancelled: ref mut was_cancelled @ false,
                ..
            }) = self.slots[slot].0
                && chunk == wanted
            {
                *was_cancelled = true;
                if is_incoming && self.profile.mishandles_late_chunks {
                    self.post_discard(tag);
                }
                // The engine has a way if no completion comes.
                self.cancel_slot(slot);
            }
        }
    }

    /// Closes the region, which ends all grants in it.
    fn revoke(&mut self, region: Rc<Mr>) {
        let ended = (self.grants).extract_if(|_, grant| Rc::ptr_eq(&grant.region, &region));
        let ended = Vec::from_iter(ended.map(|(_, grant)| grant.chunk));
        self.registry.revoke(&region);
        let region = Rc::into_inner(region).expect("only grants hold a region for writes");
        // If it stays open, the engine reopens the rail for the chunks that it does not get back.
        match region.close() {
            Ok(()) => self.revoked.extend(ended),
            Err(error) => tracing::warn!("cannot close a region: {error}"),
        }
    }

    /// For one use alone: the buffer may be unmapped once its message is complete.
    ///
    /// # Safety
    /// As for [`Self::post_chunk`].
    unsafe fn register_chunk(
        &mut self,
        memory: ChunkMemory,
        on_device: Option<OnDevice>,
        access: u64,
    ) -> Result<Registered, Error> {
        let (extent, mut copy) = (memory.extent, None);
        // SAFETY: the caller's promise.
        let region = unsafe {
            self.registry
                .acquire(&self.endpoint, memory, on_device, access)
        };
        let region = region.or_else(|error| {
            if access == sys::FI_RECV || on_device.is_some() {
                return Err(error);
            }
            // verbs asks for write access whatever the use, which read-only memory refuses.
            let copy = copy.insert(Vec::new());
            // SAFETY: the caller's promise.
            unsafe { memory::load(&Buffer::single(extent.address, extent.len), copy) };
            self.register(copy.as_ptr(), extent.len, access)
                .map(Rc::new)
        })?;
        Ok(Registered { region, copy })
    }
}
