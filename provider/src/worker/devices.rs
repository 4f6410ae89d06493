//! The devices' part of an endpoint's I/O. The `SAFETY` notes rest on the same promise as `tx`'s.

use plait_engine::{
    Buffer, ChunkMemory, CopyFailed, CopyId, Devices, Engine, Extent, Held, IpcHandle, RailId,
    RailRefusal, SessionId,
};

use super::transport::EndpointIo;
use super::tx::Tx;
use crate::device::Copier;
use crate::rail::OnDevice;
use crate::shm::Lender;

impl Tx {
    fn copier(&mut self) -> Result<&mut Copier, CopyFailed> {
        self.copier.as_deref_mut().ok_or(CopyFailed)
    }

    /// What a rail must know of a chunk on a device. It is refused if the rail may not take it.
    #[inline]
    pub(super) fn locate(
        &self,
        rail: RailId,
        chunk: ChunkMemory,
    ) -> Result<Option<OnDevice>, RailRefusal> {
        if !chunk.extent.is_on_device() {
            return Ok(None);
        }
        let copier =
            (self.copier.as_ref()).filter(|_| self.rails[rail.index()].takes_device_memory);
        let found = copier.and_then(|copier| {
            let allocation = copier.mappable(chunk.whole)?;
            Some(OnDevice {
                iface: copier.driver().iface(),
                device: allocation.device,
                allocation: allocation.id,
            })
        });
        found.map(Some).ok_or(RailRefusal::Unregistered)
    }

    #[inline]
    pub(super) fn has_copies(&self) -> bool {
        self.copier.as_deref().is_some_and(Copier::is_busy)
    }
}

impl Devices for Tx {
    #[inline(never)]
    fn load_from_device(&mut self, from: &Buffer, to: &mut Vec<u8>) -> Result<(), CopyFailed> {
        // SAFETY: the buffer is the engine's.
        unsafe { self.copier()?.load(from, to) }
    }

    #[inline(never)]
    fn store_on_device(&mut self, to: &Buffer, from: &[u8]) -> Result<(), CopyFailed> {
        // SAFETY: the buffer is the engine's.
        unsafe { self.copier()?.store(to, from) }
    }

    fn update_on_device(
        &mut self,
        buffer: &Buffer,
        change: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), CopyFailed> {
        // SAFETY: the buffer is the engine's.
        unsafe { self.copier()?.update(buffer, change) }
    }

    fn add_stage(&mut self, device_address: u64) -> Option<Extent> {
        self.copier.as_mut()?.add_stage(device_address)
    }

    fn begin_copy(
        &mut self,
        from: u64,
        to: Extent,
        lender: Option<SessionId>,
        copy: CopyId,
    ) -> Result<(), CopyFailed> {
        // SAFETY: both ends are the engine's, which completes nothing while a device copies from or to it.
        unsafe { self.copier()?.begin(from, to, (copy, lender)) }
    }

    fn export(&mut self, extent: Extent) -> Option<IpcHandle> {
        self.copier.as_mut()?.export(extent)
    }

    fn import(
        &mut self,
        lender: SessionId,
        handle: &IpcHandle,
        from: Extent,
        to: &Buffer,
    ) -> Option<Held> {
        let lender = self.rings.lender(lender);
        if lender.is_some_and(Lender::has_closed) {
            return None;
        }
        let is_own = lender.is_some_and(Lender::is_this_process);
        self.copier.as_mut()?.import(handle, from, to, is_own)
    }
}

impl EndpointIo {
    /// Hands the engine the copies that are over. True when there were any.
    #[inline(never)]
    pub(super) fn poll_copies(&mut self, engine: &mut Engine) -> bool {
        let mut has_found = false;
        while let Some(((copy, lender), outcome)) = self.tx.copier.as_mut().and_then(|it| it.poll())
        {
            let was_lent = lender.is_none_or(|session| self.rx_rings.is_open(session));
            let outcome = if was_lent { outcome } else { Err(CopyFailed) };
            engine.on_copy(&mut self.tx, copy, outcome);
            has_found = true;
        }
        has_found
    }
}
