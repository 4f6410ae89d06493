//! Registered memory. The target's engine checks each operation, so one key is good on every rail.
//! Only what peers keep reading is registered with one. All workers of a domain read the table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use dashmap::{DashMap, Entry};
use plait_engine::{Access, Buffer, Extent, Target};
use plait_ffi::{Error, sys};
use rustc_hash::FxBuildHasher;

use crate::sink::Counter;

/// dashmap's own choice grows with the cores of the node, and not with the threads of the rank.
const SHARDS: usize = 16;

pub struct Region {
    pub memory: Buffer,
    /// The address by which peers name its first byte.
    pub base: u64,
    pub access: Access,
    /// The application has promised that the same pages stay under it, so a NIC may pin them.
    pub is_allocated: bool,
    /// Counts peers' writes.
    pub counter: Option<Arc<Counter>>,
}

pub struct Regions {
    by_key: DashMap<u64, Region, FxBuildHasher>,
    issued: AtomicU64,
    last_kept: AtomicU64,
    has_counters: AtomicBool,
}

pub fn allows(granted: Access, wanted: Access) -> bool {
    (granted.read || !wanted.read) && (granted.write || !wanted.write)
}

pub fn remote_access(bits: u64) -> Access {
    Access {
        read: bits & sys::FI_REMOTE_READ != 0,
        write: bits & sys::FI_REMOTE_WRITE != 0,
    }
}

impl Default for Regions {
    fn default() -> Self {
        Self {
            by_key: DashMap::with_hasher_and_shard_amount(FxBuildHasher, SHARDS),
            issued: AtomicU64::new(0),
            last_kept: AtomicU64::new(0),
            has_counters: AtomicBool::new(false),
        }
    }
}

impl Regions {
    /// If plait `may_pick` the key, it is one that no earlier region had, so that a stale key names
    /// nothing. Small keys that count up are kept: some programs go on using those they asked for.
    ///
    /// # Safety
    /// Peers may use the memory in the ways that the region allows, until the domain has closed it.
    pub unsafe fn add(&self, asked: u64, may_pick: bool, region: Region) -> Result<u64, Error> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let is_kept = !may_pick
            || asked < 1 << 32 && self.last_kept.fetch_max(asked, Ordering::Relaxed) < asked;
        let key = if is_kept {
            asked
        } else {
            (self.issued.fetch_add(1, Ordering::Relaxed) + 1).wrapping_mul(ODD)
        };
        match self.by_key.entry(key) {
            Entry::Occupied(_) => return Err(Error(sys::FI_ENOKEY)),
            Entry::Vacant(place) => place.insert(region),
        };
        Ok(key)
    }

    pub(super) fn remove(&self, key: u64) {
        self.by_key.remove(&key);
    }

    pub fn find(&self, target: Target, len: usize, access: Access) -> Option<Buffer> {
        let region = self
            .by_key
            .get(&target.key)
            .filter(|region| allows(region.access, access))?;
        region
            .memory
            .slice(target.address.checked_sub(region.base)? as usize, len)
    }

    /// The aligned `span` that `target` lies in, with its first address, if a NIC may read it.
    pub fn span(&self, target: Target, span: usize) -> Option<(u64, Extent)> {
        let region = self.by_key.get(&target.key)?;
        let (&[mut rest], true) = (
            region.memory.extents(),
            region.access.read && region.is_allocated,
        ) else {
            return None;
        };
        let past_start = target.address % span as u64;
        let start = (target.address - past_start).max(region.base);
        rest.take((start - region.base) as usize);
        let extent = rest.take(span - (start % span as u64) as usize);
        (extent.len > 0 && !extent.is_on_device() && target.address >= start)
            .then_some((start, extent))
    }

    #[inline]
    pub fn count_write(&self, key: u64, has_failed: bool) {
        if self.has_counters.load(Ordering::Relaxed)
            && let Some(region) = self.by_key.get(&key)
            && let Some(counter) = &region.counter
        {
            counter.count(has_failed);
        }
    }

    /// False when the region has one already.
    pub fn set_counter(&self, key: u64, counter: &Arc<Counter>) -> bool {
        self.has_counters.store(true, Ordering::Relaxed);
        let region = self
            .by_key
            .get_mut(&key)
            .filter(|region| region.counter.is_none());
        region
            .map(|mut region| region.counter = Some(counter.clone()))
            .is_some()
    }
}
