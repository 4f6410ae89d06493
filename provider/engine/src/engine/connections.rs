//! The table of connections, by number and by incarnation.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use crate::connection::Connection;
use crate::ids::PeerId;
use crate::limits::MAX_STRANGERS;
use crate::wire::address::Address;

#[derive(Default)]
pub struct Connections {
    list: Vec<Connection>,
    by_incarnation: FxHashMap<u64, PeerId>,
}

impl Connections {
    pub fn find_or_add(&mut self, address: &Address) -> PeerId {
        *self
            .by_incarnation
            .entry(address.incarnation)
            .or_insert_with(|| {
                let id = PeerId(self.list.len() as u32);
                self.list.push(Connection::new(id, address.clone()));
                id
            })
    }

    /// As [`Self::find_or_add`], for a peer that introduces itself. `None` when there is no room.
    pub fn admit(&mut self, address: &Address) -> Option<PeerId> {
        let has_room = self.list.len() < MAX_STRANGERS
            || self.by_incarnation.contains_key(&address.incarnation);
        has_room.then(|| self.find_or_add(address))
    }

    #[inline]
    pub fn get(&self, id: PeerId) -> Option<&Connection> {
        self.list.get(id.index())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.list.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.list.iter_mut()
    }
}

impl Index<PeerId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: PeerId) -> &Connection {
        &self.list[id]
    }
}

impl IndexMut<PeerId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut Connection {
        &mut self.list[id]
    }
}
