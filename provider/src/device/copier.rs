//! One endpoint's copies to and from devices. Addresses come with the engine's mark.

use std::collections::VecDeque;
use std::sync::Mutex;

use plait_engine::limits::STAGE_SIZE;
use plait_engine::{Buffer, CopyFailed, CopyId, Extent, Held, IpcHandle, Nanos, SessionId};

use super::ipc::Ipc;
use super::pinned::Pinned;
use super::{Allocation, Driver, DriverError, Ordinal, Stream, unmarked};
use crate::{clock, log, memory};

/// Each has a stream: a device copies both ways at once, and a short copy waits behind no long one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    ToHost,
    ToDevice,
    Awaited,
}

/// A copy, and the session whose peer lends its source.
pub type Ticket = (CopyId, Option<SessionId>);

struct Queue {
    key: (Ordinal, Way),
    stream: Box<dyn Stream>,
    begun: VecDeque<Ticket>,
}

/// The streams drop first, which waits for the copies that use the rest.
pub struct Copier {
    driver: &'static dyn Driver,
    queues: Vec<Queue>,
    ipc: Ipc,
    stages: Vec<Pinned>,
    /// For the copies that are waited for.
    scratch: Option<Pinned>,
    /// NICs and peers may map device memory.
    allows_direct: bool,
    is_direct_set_on: bool,
    has_told_of_failure: bool,
}

impl Copier {
    pub fn new(driver: &'static dyn Driver, allows_direct: bool) -> Self {
        Self {
            driver,
            queues: Vec::new(),
            ipc: Ipc::new(driver),
            stages: Vec::new(),
            scratch: None,
            allows_direct,
            is_direct_set_on: allows_direct,
            has_told_of_failure: false,
        }
    }

    pub fn driver(&self) -> &'static dyn Driver {
        self.driver
    }

    pub fn allows_direct(&self) -> bool {
        self.allows_direct
    }

    /// The application's wish counts only within the user's setting.
    pub fn wish_direct(&mut self, is_wished: bool) {
        self.allows_direct = is_wished && self.is_direct_set_on;
    }

    pub fn is_busy(&self) -> bool {
        self.queues.iter().any(|queue| !queue.begun.is_empty())
    }

    /// The one allocation that it lies in, if a NIC or a peer may map that.
    pub fn mappable(&self, extent: Extent) -> Option<Allocation> {
        let first = unmarked(extent.address);
        let allocation = self.driver.allocation(first)?;
        let last = (self.driver).allocation(first + extent.len.saturating_sub(1) as u64)?;
        (self.allows_direct && !allocation.is_managed && allocation.id == last.id)
            .then_some(allocation)
    }

    /// # Safety
    /// The buffer may be read.
    pub unsafe fn load(&mut self, from: &Buffer, to: &mut Vec<u8>) -> Result<(), CopyFailed> {
        for mut part in blocks(from) {
            if part.is_on_device() {
                let (device, scratch) = self.scratch_for(part)?;
                // SAFETY: the caller's promise; the scratch is this endpoint's.
                unsafe { self.copy(device, part.address, scratch) }?;
                part = scratch;
            }
            // SAFETY: as above.
            unsafe { memory::load(&Buffer::single(part.address, part.len), to) };
        }
        Ok(())
    }

    /// # Safety
    /// The buffer may be written.
    pub unsafe fn store(&mut self, to: &Buffer, mut from: &[u8]) -> Result<(), CopyFailed> {
        for part in blocks(&to.slice(0, from.len()).unwrap_or(*to)) {
            let bytes = from.split_off(..part.len).unwrap_or_default();
            let scratch = part
                .is_on_device()
                .then(|| self.scratch_for(part))
                .transpose()?;
            let on_host = scratch.map_or(part, |(_, scratch)| scratch);
            // SAFETY: the caller's promise; the scratch is this endpoint's.
            unsafe { memory::store(&Buffer::single(on_host.address, on_host.len), bytes) };
            if let Some((device, scratch)) = scratch {
                // SAFETY: as above.
                unsafe { self.copy(device, scratch.address, part) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The buffer may be read, and written if `change` changes it.
    pub unsafe fn update(
        &mut self,
        buffer: &Buffer,
        change: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), CopyFailed> {
        // Two workers may come to the same element.
        static UPDATES: Mutex<()> = Mutex::new(());
        let (_alone, mut old) = (UPDATES.lock(), Vec::new());
        // SAFETY: the caller's promise.
        unsafe { self.load(buffer, &mut old) }?;
        let mut new = old.clone();
        change(&mut new);
        match new == old {
            true => Ok(()),
            // SAFETY: the caller's promise.
            false => unsafe { self.store(buffer, &new) },
        }
    }

    pub fn add_stage(&mut self, device_address: u64) -> Option<Extent> {
        let device = self.device_of(device_address).ok()?;
        self.stages
            .push(Pinned::new(self.driver, device, STAGE_SIZE)?);
        self.stages.last().map(|stage| stage.extent)
    }

    /// # Safety
    /// `from` may be read and `to` written, until [`Self::poll`] has returned the ticket or this drops.
    pub unsafe fn begin(
        &mut self,
        from: u64,
        to: Extent,
        ticket: Ticket,
    ) -> Result<(), CopyFailed> {
        let imported = ticket.1.and_then(|_| self.ipc.device_of(unmarked(from)));
        let key = match to.is_on_device() {
            true => (self.device_of(to.address)?, Way::ToDevice),
            false => (
                imported.map_or_else(|| self.device_of(from), Ok)?,
                Way::ToHost,
            ),
        };
        let outcome = self.queue(key).and_then(|queue| {
            // SAFETY: the caller's promise.
            unsafe { queue.stream.begin(unmarked(from), bare(to)) }?;
            queue.begun.push_back(ticket);
            Ok(())
        });
        outcome.map_err(|error| self.fail(&error))
    }

    /// A copy that is over.
    pub fn poll(&mut self) -> Option<(Ticket, Result<(), CopyFailed>)> {
        let (ticket, outcome) = self.queues.iter_mut().find_map(|queue| {
            let outcome = queue.stream.poll()?;
            Some((queue.begun.pop_front()?, outcome))
        })?;
        Some((ticket, outcome.map_err(|error| self.fail(&error))))
    }

    pub fn export(&mut self, extent: Extent) -> Option<IpcHandle> {
        let allocation = self.mappable(extent)?;
        self.ipc.export(&allocation)
    }

    /// Into host memory it takes a device that is in use anyway, or none.
    pub fn import(
        &mut self,
        handle: &IpcHandle,
        from: Extent,
        to: &Buffer,
        is_own: bool,
    ) -> Option<Held> {
        let device = match to.extents().iter().find(|extent| extent.is_on_device()) {
            Some(extent) => self.device_of(extent.address).ok(),
            None => self.queues.first().map(|queue| queue.key.0),
        };
        let device = device.filter(|_| self.allows_direct && !to.is_empty())?;
        match is_own {
            // A process cannot open its own handles.
            true => from.is_on_device().then(|| Held::new(from)),
            false => self.ipc.import(device, handle, from, clock::now()),
        }
    }

    pub fn close_idle_imports(&mut self, now: Nanos) {
        self.ipc.close_idle(now);
    }

    /// # Safety
    /// `from` may be read and `to` written.
    unsafe fn copy(&mut self, device: Ordinal, from: u64, to: Extent) -> Result<(), CopyFailed> {
        let queue = self.queue((device, Way::Awaited));
        // SAFETY: the caller's promise.
        let outcome = queue.and_then(|it| unsafe { it.stream.copy(unmarked(from), bare(to)) });
        outcome.map_err(|error| self.fail(&error))
    }

    /// The block's device, and as much of the scratch.
    fn scratch_for(&mut self, block: Extent) -> Result<(Ordinal, Extent), CopyFailed> {
        let device = self.device_of(block.address)?;
        self.scratch =
            (self.scratch.take()).or_else(|| Pinned::new(self.driver, device, STAGE_SIZE));
        match &self.scratch {
            Some(scratch) => Ok((
                device,
                Extent {
                    len: block.len,
                    ..scratch.extent
                },
            )),
            None => Err(self.fail("there is no host memory to copy through")),
        }
    }

    fn device_of(&mut self, address: u64) -> Result<Ordinal, CopyFailed> {
        let allocation = self.driver.allocation(unmarked(address));
        let unknown = || self.fail("the driver does not know that buffer; was it freed?");
        allocation.map(|it| it.device).ok_or_else(unknown)
    }

    fn queue(&mut self, key: (Ordinal, Way)) -> Result<&mut Queue, DriverError> {
        let is_spent = |it: &Queue| it.key == key && it.begun.is_empty() && it.stream.is_lost();
        self.queues.retain(|queue| !is_spent(queue));
        let index = self.queues.iter().position(|queue| queue.key == key);
        let index = index.unwrap_or(self.queues.len());
        if index == self.queues.len() {
            self.queues.push(Queue {
                key,
                stream: self.driver.open_stream(key.0)?,
                begun: VecDeque::new(),
            });
        }
        Ok(&mut self.queues[index])
    }

    /// An error entry has room for no cause, and one fault of a device fails all that follows.
    #[cold]
    fn fail(&mut self, cause: &str) -> CopyFailed {
        let text = format!("a copy to or from device memory has failed: {cause}");
        match std::mem::replace(&mut self.has_told_of_failure, true) {
            true => tracing::info!("{text}"),
            false => log::defer_alert(text),
        }
        CopyFailed
    }
}

fn bare(extent: Extent) -> Extent {
    let address = unmarked(extent.address);
    Extent { address, ..extent }
}

/// The buffer's extents, cut to fit the scratch.
fn blocks(buffer: &Buffer) -> impl Iterator<Item = Extent> {
    buffer.extents().iter().flat_map(|&(mut rest)| {
        std::iter::from_fn(move || Some(rest.take(STAGE_SIZE)).filter(|block| block.len > 0))
    })
}
