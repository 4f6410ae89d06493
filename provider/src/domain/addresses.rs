//! An address vector. It only stores names: an address that is never used costs its 64 bytes and
//! an entry in the index. Endpoints cache what they look up, so no message takes its lock.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashTable;
use plait_engine::wire::Malformed;
use rustc_hash::FxBuildHasher;

use super::Name;

#[derive(Default)]
struct Table {
    names: Vec<Name>,
    /// How often each is inserted; 0 for a free place.
    uses: Vec<u32>,
    free: BTreeSet<u32>,
    /// Places in `names`, which hold the keys.
    by_incarnation: HashTable<u32>,
}

fn hash(incarnation: u64) -> u64 {
    FxBuildHasher.hash_one(incarnation)
}

impl Table {
    fn find(&self, incarnation: u64) -> Option<u32> {
        let has_it = |&index: &u32| self.names[index as usize].incarnation() == incarnation;
        self.by_incarnation.find(hash(incarnation), has_it).copied()
    }

    fn add(&mut self, name: &Name) -> u32 {
        let index = self.free.pop_first().unwrap_or_else(|| {
            self.names.push(*name);
            self.uses.push(0);
            self.names.len() as u32 - 1
        });
        self.names[index as usize] = *name;
        let hash_at = |&index: &u32| hash(self.names[index as usize].incarnation());
        self.by_incarnation
            .insert_unique(hash_at(&index), index, hash_at);
        index
    }

    fn release(&mut self, index: u32) {
        let hash = hash(self.names[index as usize].incarnation());
        if let Ok(entry) = self.by_incarnation.find_entry(hash, |&it| it == index) {
            entry.remove();
        }
        self.free.insert(index);
    }
}

#[derive(Default)]
pub struct Addresses {
    table: Mutex<Table>,
    /// Held over a whole insertion or removal, so that no index is used again while an endpoint
    /// still has it cached. Workers never take it.
    changes: Mutex<()>,
}

impl Addresses {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lowest free index. A name that is there already, in either length, keeps its own.
    /// Peers are known by their incarnation, so another name with the same one is refused.
    pub fn insert(&self, name: &Name) -> Result<u64, Malformed> {
        let incarnation = name.incarnation();
        let _alone = self.changes.lock();
        let table = &mut *self.table();
        let index = table.find(incarnation).unwrap_or_else(|| table.add(name));
        if !table.names[index as usize].is_alike(name) {
            return Err(Malformed::Invalid(
                "the incarnation of a different address in the vector",
            ));
        }
        table.uses[index as usize] += 1;
        Ok(index.into())
    }

    /// False when there is no such entry. `forget` is told the incarnation of a name that is gone.
    pub fn remove<E>(
        &self,
        index: u64,
        forget: impl FnOnce(u64) -> Result<(), E>,
    ) -> Result<bool, E> {
        let _alone = self.changes.lock();
        let mut table = self.table();
        let Some(uses) = table.uses.get_mut(index as usize).filter(|uses| **uses > 0) else {
            return Ok(false);
        };
        *uses -= 1;
        if *uses == 0 {
            table.release(index as u32);
            let incarnation = table.names[index as usize].incarnation();
            drop(table);
            forget(incarnation)?;
        }
        Ok(true)
    }

    pub fn name(&self, index: u64) -> Option<Name> {
        let table = self.table();
        (*table.uses.get(index as usize)? > 0).then(|| table.names[index as usize])
    }

    pub fn index_of(&self, incarnation: u64) -> Option<u64> {
        self.table().find(incarnation).map(u64::from)
    }

    pub fn ranks(&self) -> Vec<u32> {
        let table = self.table();
        table
            .by_incarnation
            .iter()
            .filter_map(|&index| table.names[index as usize].address().rank())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use plait_engine::Address;

    use super::*;

    fn name(incarnation: u64, rank: u32) -> Name {
        let address = Address {
            incarnation,
            network_stack: 0,
            shares_memory: false,
            has_rank: true,
            number: rank,
            host: "node".into(),
            contacts: Vec::new(),
        };
        Name::within(&address, 64)
    }

    #[test]
    fn both_lengths_of_a_name_share_an_index_and_a_short_impostor_is_refused() {
        let short = |name: Name| Name::within(&name.address(), 56);
        let vector = Addresses::default();
        assert_eq!(vector.insert(&name(7, 0)), Ok(0));
        assert_eq!(vector.insert(&short(name(7, 0))), Ok(0));
        assert!(vector.insert(&short(name(7, 1))).is_err());
    }

    #[test]
    fn a_second_name_for_an_incarnation_is_refused_until_the_first_is_removed() {
        let (vector, first, second) = (Addresses::default(), name(7, 0), name(7, 1));
        assert_eq!(vector.insert(&first), Ok(0));
        assert!(vector.insert(&second).is_err());
        assert_eq!(vector.name(0), Some(first));

        assert_eq!(vector.remove(0, Err), Err(7));
        assert_eq!(vector.index_of(7), None);
        assert_eq!(vector.insert(&second), Ok(0));
    }

    #[test]
    fn a_name_inserted_again_keeps_its_index_among_many() {
        let vector = Addresses::default();
        for rank in (0..1000).chain(0..1000) {
            assert_eq!(vector.insert(&name(rank.into(), rank)), Ok(rank.into()));
        }
    }
}
