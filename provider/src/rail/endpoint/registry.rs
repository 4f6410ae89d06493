//! Registrations of users' buffers. The chunks of a buffer share one, and it ends with the last.
//!
//! verbs goes on taking writes to a region that is closed but cached. So a region that peers may
//! touch bypasses its cache, and plait keeps that itself. A cached registration of the same memory
//! is its witness: the provider watches the address space, and while it answers with the same key,
//! the same pages are there. Device memory needs none, since its driver names each allocation. It is
//! kept for every provider: mapping it for a NIC takes milliseconds.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::{Rc, Weak};

use plait_engine::{ChunkMemory, Extent, Nanos, SECONDS, Target};
use plait_ffi::{Domain, Endpoint, Error, Mr, private, sys};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::device::{Ordinal, unmarked};
use crate::limits::DEVICE_MAPPING_IDLE_TIME;
use crate::{clock, memory};

/// The regions that are kept with a witness, and the memory that they may pin.
const MOST_KEPT: usize = 128;
const MOST_KEPT_BYTES: usize = 1 << 30;
/// The buffers that are remembered as primed, and for how many chunks each.
const PRIMED: usize = 32;
const PRIMED_USES: u32 = 16;

/// How long device memory is not tried after a refusal. Most nodes that refuse some refuse all.
const REFUSAL_PAUSE: Nanos = SECONDS;

type Name = (u64, usize, u64);

/// Where a chunk is that is not in host memory.
#[derive(Clone, Copy)]
pub struct OnDevice {
    pub iface: sys::fi_hmem_iface,
    pub device: Ordinal,
    pub allocation: u64,
}

/// Tells whether the same pages are at an address.
enum Witness {
    Cached(Mr),
    Allocation(u64),
}

impl PartialEq for Witness {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cached(own), Self::Cached(other)) => own.key() == other.key(),
            (Self::Allocation(own), Self::Allocation(other)) => own == other,
            _ => false,
        }
    }
}

struct Kept {
    name: Name,
    witness: Witness,
    region: Rc<Mr>,
    /// Since the last sweep.
    was_used: bool,
}

pub struct Registry {
    domain: Domain,
    bypasses_cache: bool,
    in_use: FxHashMap<Name, Weak<Mr>>,
    /// `in_use` is cleared of those that have ended when it is longer.
    longest: usize,
    /// The latest last.
    kept: VecDeque<Kept>,
    primed: [(Name, u32); PRIMED],
    refuses_devices_until: Nanos,
    next_sweep: Nanos,
}

impl Registry {
    pub fn new(domain: Domain, bypasses_cache: bool) -> Self {
        Self {
            domain,
            bypasses_cache,
            in_use: FxHashMap::default(),
            longest: 0,
            kept: VecDeque::new(),
            primed: Default::default(),
            refuses_devices_until: 0,
            next_sweep: 0,
        }
    }

    /// # Safety
    /// The memory stays mapped until the region is dropped.
    pub unsafe fn acquire(
        &mut self,
        endpoint: &Endpoint,
        ChunkMemory { extent, whole }: ChunkMemory,
        on_device: Option<OnDevice>,
        access: u64,
    ) -> Result<Rc<Mr>, Error> {
        let name = (whole.address, whole.len, access);
        if let Some(on_device) = on_device {
            // SAFETY: the caller's promise.
            return unsafe { self.acquire_on_device(endpoint, name, on_device) };
        }
        let is_remote = access & (sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE) != 0;
        if is_remote && self.bypasses_cache {
            // SAFETY: the caller's promise.
            return unsafe { self.acquire_witnessed(endpoint, name) };
        }
        if extent == whole {
            // SAFETY: the caller's promise.
            return unsafe { self.register(endpoint, name, 0) }.map(Rc::new);
        }
        if let Some(region) = self.in_use.get(&name).and_then(Weak::upgrade) {
            return Ok(region);
        }
        // SAFETY: the caller's promise.
        let region = Rc::new(unsafe { self.register(endpoint, name, 0) }?);
        if self.in_use.len() > self.longest {
            self.in_use.retain(|_, region| region.strong_count() > 0);
            self.longest = 2 * self.in_use.len() + 256;
        }
        self.in_use.insert(name, Rc::downgrade(&region));
        Ok(region)
    }

    /// For a provider that registers buffers by itself: puts the whole into its cache, where the
    /// chunks then find it. That is repeated now and then, since the cache may have dropped it.
    ///
    /// # Safety
    /// The memory is mapped.
    #[inline]
    pub unsafe fn prime(&mut self, endpoint: &Endpoint, memory: ChunkMemory, access: u64) {
        if memory.extent == memory.whole {
            return;
        }
        let name = (memory.whole.address, memory.whole.len, access);
        let (primed, uses) = &mut self.primed[FxBuildHasher.hash_one(name) as usize % PRIMED];
        *uses = if *primed == name {
            (*uses + 1) % PRIMED_USES
        } else {
            0
        };
        *primed = name;
        if *uses == 0 {
            // SAFETY: the caller's promise. If it is refused, the chunk may still not be.
            drop(unsafe { self.register(endpoint, name, 0) });
        }
    }

    /// The region closes once its other holders have dropped it.
    pub fn revoke(&mut self, region: &Rc<Mr>) {
        self.kept.retain(|kept| !Rc::ptr_eq(&kept.region, region));
    }

    /// Lets go of device memory that has not been used for a while.
    pub fn sweep(&mut self, now: Nanos) {
        if now >= self.next_sweep {
            self.next_sweep = now + DEVICE_MAPPING_IDLE_TIME / 2;
            self.kept.retain_mut(|kept| {
                std::mem::take(&mut kept.was_used) || matches!(kept.witness, Witness::Cached(_))
            });
        }
    }

    /// What a peer calls the byte at `address`, in a region of `whole`.
    pub fn place(&self, region: &Mr, whole: Extent, address: u64) -> Target {
        let is_virtual = self.domain.has_virtual_addresses();
        Target {
            key: region.key(),
            address: if is_virtual {
                unmarked(address)
            } else {
                address - whole.address
            },
        }
    }

    /// # Safety
    /// As for [`Self::acquire`]. One that is kept longer only pins the pages, as the cache's own do.
    unsafe fn acquire_witnessed(
        &mut self,
        endpoint: &Endpoint,
        name: Name,
    ) -> Result<Rc<Mr>, Error> {
        // SAFETY: the caller's promise.
        let witness = Witness::Cached(unsafe { self.register(endpoint, name, 0) }?);
        // SAFETY: the caller's promise.
        self.keep(name, witness, |it| unsafe {
            it.register(endpoint, name, private::OFI_MR_NOCACHE)
        })
    }

    /// # Safety
    /// As for [`Self::acquire_witnessed`].
    unsafe fn acquire_on_device(
        &mut self,
        endpoint: &Endpoint,
        name: Name,
        on_device: OnDevice,
    ) -> Result<Rc<Mr>, Error> {
        let OnDevice {
            iface,
            device,
            allocation,
        } = on_device;
        self.keep(name, Witness::Allocation(allocation), |it| {
            if clock::now() < it.refuses_devices_until {
                return Err(Error(sys::FI_EOPNOTSUPP));
            }
            let memory = sys::iovec {
                iov_base: memory::pointer(unmarked(name.0)).cast(),
                iov_len: name.1,
            };
            let flags = if it.bypasses_cache {
                private::OFI_MR_NOCACHE
            } else {
                0
            };
            // SAFETY: the caller's promise.
            let region = unsafe {
                Mr::register_on_device(&it.domain, endpoint, memory, (iface, device), name.2, flags)
            };
            region.inspect_err(|error| {
                tracing::info!("cannot register device memory, which is staged for now: {error}");
                it.refuses_devices_until = clock::now() + REFUSAL_PAUSE;
                // They may be what fills the device's window on the bus.
                it.kept
                    .retain(|kept| matches!(kept.witness, Witness::Cached(_)));
            })
        })
    }

    /// A region that is kept and still good, or else a new one.
    fn keep(
        &mut self,
        name: Name,
        witness: Witness,
        register: impl FnOnce(&mut Self) -> Result<Mr, Error>,
    ) -> Result<Rc<Mr>, Error> {
        let holds = |(start, len, access): Name| {
            let may_be_inside = start == name.0 || self.domain.has_virtual_addresses();
            let past_start = name.0.checked_sub(start).filter(|_| may_be_inside);
            access == name.2 && past_start.is_some_and(|past| past as usize + name.1 <= len)
        };
        let is_good = |kept: &Kept| kept.witness == witness && holds(kept.name);
        if let Some(kept) =
            (self.kept.iter().rposition(is_good)).and_then(|it| self.kept.remove(it))
        {
            let region = kept.region.clone();
            self.kept.push_back(Kept {
                was_used: true,
                ..kept
            });
            return Ok(region);
        }
        self.kept.retain(|kept| kept.name != name);
        let region = Rc::new(register(self)?);
        let mut bytes = name.1 + self.kept.iter().map(|kept| kept.name.1).sum::<usize>();
        while (self.kept.len() >= MOST_KEPT || bytes > MOST_KEPT_BYTES)
            && let Some(oldest) = self.kept.pop_front()
        {
            bytes -= oldest.name.1;
        }
        self.kept.push_back(Kept {
            name,
            witness,
            region: region.clone(),
            was_used: true,
        });
        Ok(region)
    }

    /// # Safety
    /// As for [`Self::acquire`].
    unsafe fn register(&self, endpoint: &Endpoint, name: Name, flags: u64) -> Result<Mr, Error> {
        let (start, len, access) = (memory::pointer(name.0), name.1, name.2);
        // SAFETY: the caller's promise.
        unsafe { Mr::register_with(&self.domain, endpoint, start, len, access, flags) }
    }
}
