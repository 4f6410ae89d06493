//! Registrations of users' buffers. The chunks of a buffer share one, and it ends with the last.
//!
//! verbs goes on taking writes to a region that is closed but cached. So a region that peers may
//! touch bypasses its cache, and plait keeps that itself. A cached registration of the same memory
//! is its witness: the provider watches the address space, and while it answers with the same key,
//! the same pages are there.

use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use plait_engine::{ChunkMemory, Extent, Target};
use plait_ffi::{Domain, Endpoint, Error, Mr, private, sys};
use rustc_hash::FxHashMap;

use crate::memory;

/// The regions that are kept with a witness, and the memory that they may pin.
const MOST_KEPT: usize = 128;
const MOST_KEPT_BYTES: usize = 1 << 30;

type Name = (u64, usize, u64);

struct Kept {
    name: Name,
    witness: Mr,
    region: Rc<Mr>,
}

pub struct Registry {
    domain: Domain,
    bypasses_cache: bool,
    in_use: FxHashMap<Name, Weak<Mr>>,
    /// `in_use` is cleared of those that have ended when it is longer.
    longest: usize,
    /// The latest last.
    kept: VecDeque<Kept>,
}

impl Registry {
    pub fn new(domain: Domain, bypasses_cache: bool) -> Self {
        Self {
            domain,
            bypasses_cache,
            in_use: FxHashMap::default(),
            longest: 0,
            kept: VecDeque::new(),
        }
    }

    /// # Safety
    /// The memory stays mapped until the region is dropped.
    pub unsafe fn acquire(
        &mut self,
        endpoint: &Endpoint,
        ChunkMemory { extent, whole }: ChunkMemory,
        access: u64,
    ) -> Result<Rc<Mr>, Error> {
        let name = (whole.address, whole.len, access);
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

    /// The region closes once its other holders have dropped it.
    pub fn revoke(&mut self, region: &Rc<Mr>) {
        self.kept.retain(|kept| !Rc::ptr_eq(&kept.region, region));
    }

    /// What a peer calls the byte at `address`, in a region of `whole`.
    pub fn place(&self, region: &Mr, whole: Extent, address: u64) -> Target {
        let is_virtual = self.domain.has_virtual_addresses();
        Target {
            key: region.key(),
            address: address - if is_virtual { 0 } else { whole.address },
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
        let witness = unsafe { self.register(endpoint, name, 0) }?;
        let known = self.kept.iter().rposition(|kept| kept.name == name);
        let region = match known.and_then(|index| self.kept.remove(index)) {
            Some(kept) if kept.witness.key() == witness.key() => kept.region,
            // SAFETY: the caller's promise.
            _ => Rc::new(unsafe { self.register(endpoint, name, private::OFI_MR_NOCACHE) }?),
        };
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
