//! Registered memory. It is registered with no rail: the target's engine checks and carries out
//! each operation, so one key is good everywhere.

use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};

use plait_engine::{Access, Buffer, Target};
use plait_ffi::{Error, sys};
use rustc_hash::FxHashMap;

pub struct Region {
    pub memory: Buffer,
    /// The address by which peers name its first byte.
    pub base: u64,
    pub access: Access,
    /// Counts peers' writes.
    pub counter: Option<usize>,
}

#[derive(Default)]
struct Table {
    by_key: FxHashMap<u64, Region>,
    issued: u64,
    last_kept: u64,
}

#[derive(Default)]
pub struct Regions(Mutex<Table>);

pub fn allows(granted: Access, wanted: Access) -> bool {
    (granted.read || !wanted.read) && (granted.write || !wanted.write)
}

pub fn remote_access(bits: u64) -> Access {
    Access {
        read: bits & sys::FI_REMOTE_READ != 0,
        write: bits & sys::FI_REMOTE_WRITE != 0,
    }
}

impl Regions {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If plait `may_pick` the key, it is one that no earlier region had, so that a stale key names
    /// nothing. Small keys that count up are kept: some programs go on using those they asked for.
    pub fn add(&self, asked: u64, may_pick: bool, region: Region) -> Result<u64, Error> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let table = &mut *self.table();
        let key = if !may_pick {
            asked
        } else if (table.last_kept + 1..1 << 32).contains(&asked) {
            table.last_kept = asked;
            asked
        } else {
            table.issued += 1;
            table.issued.wrapping_mul(ODD)
        };
        match table.by_key.entry(key) {
            Entry::Occupied(_) => return Err(Error(sys::FI_ENOKEY)),
            Entry::Vacant(place) => place.insert(region),
        };
        Ok(key)
    }

    pub fn remove(&self, key: u64) -> Option<Region> {
        self.table().by_key.remove(&key)
    }

    pub fn find(&self, target: Target, len: usize, access: Access) -> Option<Buffer> {
        let table = self.table();
        let region = table
            .by_key
            .get(&target.key)
            .filter(|region| allows(region.access, access))?;
        region
            .memory
            .slice(target.address.checked_sub(region.base)? as usize, len)
    }

    pub fn counter(&self, key: u64) -> Option<usize> {
        self.table().by_key.get(&key)?.counter
    }

    /// False when the region has one already.
    pub fn set_counter(&self, key: u64, counter: usize) -> bool {
        self.table()
            .by_key
            .get_mut(&key)
            .filter(|region| region.counter.is_none())
            .map(|region| region.counter = Some(counter))
            .is_some()
    }
}
