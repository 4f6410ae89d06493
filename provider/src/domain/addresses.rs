//! An address vector. It only stores names: an address that is never used costs its 64 bytes and
//! an entry in the index. Endpoints cache what they look up, so no message takes its lock.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use plait_engine::Address;
use plait_engine::wire::Malformed;
use rustc_hash::FxHashMap;

use crate::limits::ADDRESS_SIZE;

pub type Name = [u8; ADDRESS_SIZE];

#[derive(Default)]
struct Table {
    names: Vec<Name>,
    /// How often each is inserted; 0 for a free place.
    uses: Vec<u32>,
    free: BTreeSet<u32>,
    by_incarnation: FxHashMap<u64, u32>,
}

#[derive(Default)]
pub struct Addresses(Mutex<Table>);

impl Addresses {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lowest free index. A name that is there already keeps its own.
    pub fn insert(&self, name: &Name) -> Result<u64, Malformed> {
        let incarnation = Address::decode(name)?.incarnation;
        let table = &mut *self.table();
        let index = *table.by_incarnation.entry(incarnation).or_insert_with(|| {
            let index = table.free.pop_first().unwrap_or_else(|| {
                table.names.push(*name);
                table.uses.push(0);
                table.names.len() as u32 - 1
            });
            table.names[index as usize] = *name;
            index
        });
        table.uses[index as usize] += 1;
        Ok(index.into())
    }

    /// False when there is no such entry.
    pub fn remove(&self, index: u64) -> bool {
        let table = &mut *self.table();
        let Some(uses) = table.uses.get_mut(index as usize).filter(|uses| **uses > 0) else {
            return false;
        };
        *uses -= 1;
        if *uses == 0 {
            table
                .by_incarnation
                .remove(&Address::incarnation_of(&table.names[index as usize]));
            table.free.insert(index as u32);
        }
        true
    }

    pub fn name(&self, index: u64) -> Option<Name> {
        let table = self.table();
        (*table.uses.get(index as usize)? > 0).then(|| table.names[index as usize])
    }

    pub fn index_of(&self, incarnation: u64) -> Option<u64> {
        self.table()
            .by_incarnation
            .get(&incarnation)
            .map(|&index| index.into())
    }

    pub fn ranks(&self) -> Vec<u32> {
        let table = self.table();
        table
            .by_incarnation
            .values()
            .filter_map(|&index| Address::decode(&table.names[index as usize]).ok()?.rank())
            .collect()
    }
}
