//! Device memory between the processes of a node: handles to this one's, and mappings of others'.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::thread::JoinHandle;

use plait_engine::{Extent, Held, IpcHandle, Nanos, ON_DEVICE};

use super::{Allocation, Driver, ExportedHandle, Generation, Ordinal, unmarked};
use crate::limits::DEVICE_MAPPING_IDLE_TIME;
use crate::process;

const MOST_IMPORTS: usize = 256;

/// Allocations' ids and addresses count only within a process.
static THIS_PROCESS: LazyLock<u64> =
    LazyLock::new(|| RandomState::new().hash_one(std::process::id()));

/// One allocation of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Origin {
    process: u64,
    id: u64,
    extent: Extent,
}

impl Origin {
    fn encode(self, handle: &ExportedHandle) -> IpcHandle {
        let words = [
            self.process,
            self.id,
            self.extent.address,
            self.extent.len as u64,
        ];
        let mut bytes = [0; _];
        let (front, rest) = bytes.split_at_mut(handle.len());
        front.copy_from_slice(handle);
        rest.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    fn decode(bytes: &IpcHandle) -> Option<(Self, &ExportedHandle)> {
        let (handle, words) = bytes.split_first_chunk()?;
        let words: [_; 4] = words.as_chunks().0.try_into().ok()?;
        let [process, id, address, len] = words.map(u64::from_le_bytes);
        let extent = Extent {
            address,
            len: len as usize,
        };
        Some((
            Self {
                process,
                id,
                extent,
            },
            handle,
        ))
    }

    /// Whether it has taken the place of one that was freed.
    fn replaces(&self, old: &Self) -> bool {
        let begins_in = |a: &Self, b: &Self| offset_in(b.extent, a.extent.address, 1).is_some();
        self.process == old.process
            && self.id != old.id
            && (begins_in(self, old) || begins_in(old, self))
    }
}

/// `None` unless all those bytes are in it.
fn offset_in(whole: Extent, address: u64, len: usize) -> Option<u64> {
    let offset = address.checked_sub(whole.address)?;
    (offset.checked_add(len as u64)? <= whole.len as u64).then_some(offset)
}

struct Import {
    driver: &'static dyn Driver,
    origin: Origin,
    device: Ordinal,
    generation: Option<Generation>,
    /// `None` if the driver has refused.
    mapping: Option<Held>,
    last_used: Nanos,
}

impl Import {
    fn is_free(&self) -> bool {
        self.mapping.as_ref().is_none_or(Held::is_free)
    }

    fn is_lost(&self) -> bool {
        self.driver.generation(self.device) != self.generation
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if let Some(mapping) = self.mapping.as_ref().filter(|_| !self.is_lost()) {
            self.driver
                .close_import(self.device, mapping.extent.address);
        }
    }
}

pub struct Ipc {
    driver: &'static dyn Driver,
    /// The allocation that was last exported.
    exported: Option<(u64, Option<IpcHandle>)>,
    /// The latest last.
    imports: Vec<Import>,
    /// Closes idle imports. That waits for the device's kernels, which may wait for a message.
    closer: Option<JoinHandle<()>>,
}

impl Drop for Ipc {
    fn drop(&mut self) {
        let _ = self.closer.take().map(JoinHandle::join);
    }
}

impl Ipc {
    pub fn new(driver: &'static dyn Driver) -> Self {
        Self {
            driver,
            exported: None,
            imports: Vec::new(),
            closer: None,
        }
    }

    pub fn export(&mut self, allocation: &Allocation) -> Option<IpcHandle> {
        let Allocation { id, extent, .. } = *allocation;
        if self.exported.is_none_or(|(last, _)| last != id) {
            let handle = self.driver.export(allocation);
            let handle = handle.inspect_err(|error| tracing::info!("no IPC handle: {error}"));
            let origin = Origin {
                process: *THIS_PROCESS,
                id,
                extent,
            };
            self.exported = Some((id, handle.ok().map(|handle| origin.encode(&handle))));
        }
        self.exported?.1
    }

    /// `from` is in the peer's terms. What is returned has the engine's mark.
    pub fn import(
        &mut self,
        device: Ordinal,
        handle: &IpcHandle,
        from: Extent,
        now: Nanos,
    ) -> Option<Held> {
        let (origin, handle) = Origin::decode(handle)?;
        let offset = offset_in(origin.extent, unmarked(from.address), from.len)?;
        let known =
            (self.imports.iter()).rposition(|it| (it.origin, it.device) == (origin, device));
        let known = known.map(|index| self.imports.remove(index));
        let mut import = match known.filter(|it| !it.is_lost()) {
            Some(import) => import,
            None => self.open(device, origin, handle, now)?,
        };
        // A refusal may pass, so it ages whether it is met again or not.
        if import.mapping.is_some() {
            import.last_used = now;
        }
        let part = import.mapping.as_ref().map(|mapping| {
            let address = mapping.extent.address.wrapping_add(offset) | ON_DEVICE;
            mapping.part(Extent { address, ..from })
        });
        self.imports.push(import);
        part
    }

    /// The device for which that address was mapped. The driver would name the peer's.
    pub fn device_of(&self, address: u64) -> Option<Ordinal> {
        let has_it = |mapping: &Held| offset_in(mapping.extent, address, 1).is_some();
        let mut imports = self.imports.iter().rev();
        Some(
            imports
                .find(|it| it.mapping.as_ref().is_some_and(has_it))?
                .device,
        )
    }

    pub fn close_idle(&mut self, now: Nanos) {
        if self.imports.is_empty() || self.closer.as_ref().is_some_and(|it| !it.is_finished()) {
            return;
        }
        let is_idle =
            |it: &mut Import| now > it.last_used + DEVICE_MAPPING_IDLE_TIME && it.is_free();
        let idle = Vec::from_iter(self.imports.extract_if(.., is_idle));
        if !idle.is_empty() {
            self.closer = process::spawn("plait-ipc", || drop(idle)).ok();
        }
    }

    fn open(
        &mut self,
        device: Ordinal,
        origin: Origin,
        handle: &ExportedHandle,
        now: Nanos,
    ) -> Option<Import> {
        self.imports
            .retain(|old| !(origin.replaces(&old.origin) && old.is_free()));
        if self.imports.len() >= MOST_IMPORTS {
            self.imports
                .remove(self.imports.iter().position(Import::is_free)?);
        }
        let address = self.driver.import(device, handle);
        let address = address.inspect_err(|error| tracing::info!("no IPC with a peer: {error}"));
        Some(Import {
            driver: self.driver,
            origin,
            device,
            generation: self.driver.generation(device),
            mapping: (address.ok()).map(|address| {
                Held::new(Extent {
                    address,
                    ..origin.extent
                })
            }),
            last_used: now,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(id: u64, address: u64, len: usize) -> Origin {
        let extent = Extent { address, len };
        Origin {
            process: 5,
            id,
            extent,
        }
    }

    #[test]
    fn a_handle_holds_its_origin_and_no_byte_beyond_that_is_mapped() {
        let (sent, handle) = (origin(7, 4096, 100), [9; _]);
        assert_eq!(Origin::decode(&sent.encode(&handle)), Some((sent, &handle)));
        let offset = |address, len| offset_in(sent.extent, address, len);
        assert_eq!(offset(4100, 96), Some(4));
        assert_eq!(
            [offset(4100, 97), offset(4095, 1), offset(4100, usize::MAX)],
            [None; 3]
        );
    }

    #[test]
    fn an_allocation_replaces_those_that_it_overlaps() {
        let old = origin(1, 1000, 100);
        assert!(origin(2, 1099, 10).replaces(&old) && origin(2, 900, 500).replaces(&old));
        assert!(!origin(2, 1100, 10).replaces(&old) && !old.replaces(&old));
    }
}
