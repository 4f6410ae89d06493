//! The addresses that a rail endpoint sends to. One that no path uses any more is removed after a
//! while, so that what was injected for it still leaves.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use plait_engine::{Nanos, SECONDS};
use plait_ffi::{Av, Error, sys};
use rustc_hash::FxBuildHasher;
use slab::Slab;

const LINGER: Nanos = SECONDS;

pub struct Destination {
    pub address: sys::fi_addr_t,
    /// Packets that the provider has.
    pub sends: u32,
    users: u32,
    unused_since: Nanos,
    name: Box<[u8]>,
}

#[derive(Default)]
pub struct Routes {
    destinations: Slab<Destination>,
    by_name: HashTable<usize>,
    /// In the order in which they were released, each with that time.
    unused: VecDeque<(usize, Nanos)>,
    pub removed: usize,
}

impl Routes {
    pub fn is_empty(&self) -> bool {
        self.destinations.is_empty()
    }

    #[inline]
    pub fn get(&mut self, route: usize) -> &mut Destination {
        &mut self.destinations[route]
    }

    pub fn acquire(&mut self, name: &[u8], av: &Av) -> Result<usize, Error> {
        let (destinations, hash) = (&mut self.destinations, FxBuildHasher.hash_one(name));
        if let Some(&route) = self
            .by_name
            .find(hash, |&route| *destinations[route].name == *name)
        {
            destinations[route].users += 1;
            return Ok(route);
        }
        let address = av.insert(name)?;
        let route = destinations.insert(Destination {
            address,
            sends: 0,
            users: 1,
            unused_since: 0,
            name: name.into(),
        });
        self.by_name.insert_unique(hash, route, |&route| {
            FxBuildHasher.hash_one(&*destinations[route].name)
        });
        Ok(route)
    }

    /// Removes the address, and inserts it again.
    pub fn reset(&mut self, route: usize, av: &Av) -> Result<(), Error> {
        let destination = &mut self.destinations[route];
        av.remove(destination.address)?;
        destination.address = av.insert(&destination.name)?;
        Ok(())
    }

    pub fn release(&mut self, route: usize, now: Nanos) {
        let destination = &mut self.destinations[route];
        destination.users -= 1;
        if destination.users == 0 {
            destination.unused_since = now;
            self.unused.push_back((route, now));
        }
    }

    pub fn remove_unused(&mut self, av: &Av, now: Nanos) {
        while let Some(&(route, since)) = self
            .unused
            .front()
            .filter(|oldest| now >= oldest.1 + LINGER)
        {
            self.unused.pop_front();
            let destination = self.destinations.get_mut(route);
            let Some(unused) = destination.filter(|it| it.users == 0 && it.unused_since == since)
            else {
                continue;
            };
            if unused.sends > 0 {
                unused.unused_since = now;
                self.unused.push_back((route, now));
                continue;
            }
            let Destination { address, name, .. } = self.destinations.remove(route);
            let _ = av.remove(address);
            self.removed += 1;
            if let Ok(entry) = self
                .by_name
                .find_entry(FxBuildHasher.hash_one(&*name), |&other| other == route)
            {
                entry.remove();
            }
        }
    }
}
