//! The table of connections, by number and by incarnation.
//!
//! A number is used again under a new generation, so what still names a freed peer finds nothing.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::connection::Connection;
use crate::ids::{Epoch, PeerId};
use crate::limits::MAX_STRANGERS;
use crate::wire::address::Address;

/// So many freed peers are remembered, so that a late copy of their hello begins no session.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Connections {
    table: Slab<Connection>,
    /// By index.
    generations: Vec<u8>,
    by_incarnation: FxHashMap<u64, PeerId>,
    /// The incarnation and the last epoch of each, the latest first.
    freed: VecDeque<(u64, Epoch)>,
}

impl Connections {
    pub fn find(&self, incarnation: u64) -> Option<PeerId> {
        self.by_incarnation.get(&incarnation).copied()
    }

    pub fn find_or_add(&mut self, address: &Address) -> PeerId {
        self.find(address.incarnation).unwrap_or_else(|| {
            let index = self.table.vacant_key();
            self.generations
                .resize(self.generations.len().max(index + 1), 0);
            let id = PeerId::new(index, self.generations[index]);
            let last_epoch = self.last_epoch(address.incarnation);
            self.table
                .insert(Connection::new(id, address.clone(), last_epoch));
            self.by_incarnation.insert(address.incarnation, id);
            id
        })
    }

    /// Of a peer that is not in the table.
    pub fn last_epoch(&self, incarnation: u64) -> Epoch {
        let freed = self.freed.iter().find(|freed| freed.0 == incarnation);
        freed.map_or(Epoch::NONE, |freed| freed.1)
    }

    pub fn has_room_for_strangers(&self) -> bool {
        self.table.len() < MAX_STRANGERS
    }

    pub fn free(&mut self, id: PeerId) {
        let connection = self.table.remove(id.index());
        debug_assert!(connection.id() == id && connection.session().is_none());
        let incarnation = connection.address().incarnation;
        self.by_incarnation.remove(&incarnation);
        self.generations[id] = self.generations[id].wrapping_add(1);
        self.freed.truncate(REMEMBERED - 1);
        self.freed
            .push_front((incarnation, connection.last_epoch()));
    }

    #[inline]
    pub fn get(&self, id: PeerId) -> Option<&Connection> {
        self.table
            .get(id.index())
            .filter(|connection| connection.id() == id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Connection> {
        self.table
            .get_mut(id.index())
            .filter(|connection| connection.id() == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.table.iter().map(|(_, connection)| connection)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.table.iter_mut().map(|(_, connection)| connection)
    }
}

impl Index<PeerId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: PeerId) -> &Connection {
        self.get(id)
            .expect("what names a peer keeps it from being freed")
    }
}

impl IndexMut<PeerId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut Connection {
        self.get_mut(id)
            .expect("what names a peer keeps it from being freed")
    }
}
