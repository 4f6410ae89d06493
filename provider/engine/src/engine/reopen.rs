//! Paths that fail, and rails that are reopened.
//!
//! Only closing a rail's endpoint makes it let go of users' buffers and of stuck connections.
//! That drops its work for every peer, so all of them are told, and all is sent again.

use super::Engine;
use crate::host::{Host, RailError};
use crate::ids::{ChunkId, MILLIS, NEVER, Nanos, PathToken, PeerId, RailId, SECONDS};
use crate::lane::Lane;
use crate::liveness::Traffic;
use crate::notice::Severity;
use crate::path::health::Need;
use crate::peer::Link;
use crate::transfer::Role;
use crate::wire::frame::Frame;
use crate::wire::hello::RailEntry;

/// After an error the peer has this long to say what became of the chunks. To reopen at once
/// would break this rail's other connections, and their peers would do the same.
const NEWS_GRACE: Nanos = 50 * MILLIS;

impl<H: Host> Engine<H> {
    /// A packet that a rail had taken could not be sent.
    pub fn on_path_error(&mut self, token: PathToken, error: RailError) {
        self.fail_path(token.peer, token.path, Some(error));
    }

    /// A rail is broken as a whole.
    pub fn on_rail_error(&mut self, rail: RailId, error: &RailError) {
        for path in self
            .peers
            .iter_mut()
            .flat_map(|peer| peer.paths.iter_mut())
            .filter(|path| path.local == rail)
        {
            path.health.note_error(error.clone(), false, self.now);
        }
        self.reopen_by(rail, self.now + 100 * MILLIS);
    }

    /// Stalled or dead peers keep too many of a rail's buffers. The host says so until it is reopened.
    pub fn on_rail_clogged(&mut self, rail: RailId) {
        if self.rails[rail.index()]
            .take_turn_to_reopen(self.now)
            .is_ok()
        {
            self.reopen_by(rail, self.now);
        }
    }

    pub(super) fn fail_path(&mut self, id: PeerId, index: usize, error: Option<RailError>) {
        let (peer, broke) = (&mut self.peers[id], error.is_some());
        let remote = &peer.paths.remote_rails[peer.paths[index].remote.index()];
        let (is_home, path) = (remote.current == remote.home, &mut peer.paths[index]);
        if let Some(error) = error {
            path.health.note_error(error, is_home, self.now);
        }
        self.take_path_out(id, index, broke, if broke { NEWS_GRACE } else { 0 });
    }

    /// `broke` if it gave an error. The chunks that it should bring have `grace` to arrive.
    pub(super) fn take_path_out(&mut self, id: PeerId, index: usize, broke: bool, grace: Nanos) {
        let peer = &mut self.peers[id];
        let path = &mut peer.paths[index];
        if !path.health.is_up() || peer.failure.is_some() {
            return;
        }
        path.health.fail(broke, self.now);
        let rail = path.local.index();
        self.stats.rails[rail].failovers += 1;
        let text = format!(
            "{} stops using {} for {}",
            self.me, self.rails[rail].name, peer.address
        );
        self.notify(Severity::Warning, text);
        self.rails[rail].note_trouble(self.now);
        self.write_off(id, index);
        if self.peers[id].paths.need(self.now) != Need::None {
            self.open_more_paths(id);
        }
        // They are not cancelled: one that came after all would block its connection.
        self.recall(grace, |chunk| {
            chunk.peer == id && chunk.path == index && matches!(chunk.role, Role::Receiving(_))
        });
    }

    /// Sends again what is on a path.
    fn write_off(&mut self, id: PeerId, index: usize) {
        let peer = &mut self.peers[id];
        peer.paths[index].write_off();
        for lane in Lane::BOTH {
            let lost = peer.outbox_mut(lane).lose(index, |_| true);
            self.stats.rails[peer.paths[index].local.index()].replays += lost;
            if lost > 0 {
                peer.liveness.starve(Traffic::Sent(lane), self.now);
            }
        }
        self.mark_ready(id);
        self.wake_by(id, self.now);
    }

    fn restart_paths(&mut self, id: PeerId, is_meant: impl Fn(RailId, RailId) -> bool) {
        for index in 0..self.peers[id].paths.len() {
            let path = &mut self.peers[id].paths[index];
            if is_meant(path.local, path.remote) {
                path.health.moved(self.now);
                (path.route, path.out.chunks_until) = (None, 0);
                path.out.grants.clear();
                self.write_off(id, index);
            }
        }
    }

    /// Takes a peer's word on one of its rails.
    pub(super) fn learn_rail(&mut self, id: PeerId, rail: RailId, entry: RailEntry) {
        let paths = &mut self.peers[id].paths;
        let Some(known) = paths
            .remote_rails
            .get_mut(rail.index())
            .filter(|known| entry.generation > known.generation)
        else {
            return;
        };
        *known = entry;
        let moved: Vec<_> = (0..paths.len())
            .filter(|&index| paths[index].remote == rail)
            .collect();
        self.restart_paths(id, |_, remote| remote == rail);
        self.void(|chunk| chunk.peer == id && moved.contains(&chunk.path));
    }

    pub(super) fn reopen_by(&mut self, rail: RailId, time: Nanos) {
        let reopen_at = &mut self.rails[rail.index()].reopen_at;
        *reopen_at = time.min(*reopen_at);
        self.next_wake = self.next_wake.min(time);
    }

    pub(super) fn reopen_due_rails(&mut self) {
        self.overdue.retain(|&(id, due)| {
            let Some(chunk) = self.chunks.get(id) else {
                return false;
            };
            if due <= self.now {
                self.rails[self.peers[chunk.peer].paths[chunk.path].local.index()].reopen_at = due;
            } else {
                self.next_wake = self.next_wake.min(due);
            }
            due > self.now
        });
        for index in 0..self.rails.len() {
            if self.rails[index].reopen_at <= self.now {
                self.reopen(RailId(index as u8));
            }
            self.next_wake = self.next_wake.min(self.rails[index].reopen_at);
        }
    }

    fn reopen(&mut self, id: RailId) {
        let (outcome, rail) = (self.host.reopen(id), &mut self.rails[id.index()]);
        rail.entry.generation += 1;
        self.stats.rails[id.index()].reopens += 1;
        let text = match outcome {
            Ok(address) => {
                (rail.entry.current, rail.reopen_at) = (address, NEVER);
                format!(
                    "{} reopened {} at {}",
                    self.me, rail.name, rail.entry.current
                )
            }
            Err(error) => {
                rail.reopen_at = self.now + SECONDS;
                format!("{} cannot reopen {}: {}", self.me, rail.name, error.text)
            }
        };
        let mut entry = Vec::new();
        rail.entry.encode(&mut entry);
        self.notify(Severity::Warning, text);

        let on_rail = self
            .chunks
            .iter()
            .filter(|(_, chunk)| self.peers[chunk.peer].paths[chunk.path].local == id);
        let mut dropped: Vec<(u64, ChunkId)> = on_rail.map(|(id, chunk)| (chunk.tag, id)).collect();
        // The newest first, so that the oldest ends up at the head of the queue.
        dropped.sort_unstable_by_key(|chunk| std::cmp::Reverse(chunk.0));
        dropped
            .into_iter()
            .for_each(|(_, chunk)| self.release_chunk(chunk, false));
        for peer in (0..self.peers.len() as u32).map(PeerId) {
            if self.peers[peer].link == Link::Network && self.peers[peer].failure.is_none() {
                self.restart_paths(peer, |local, _| local == id);
                self.put_control(peer, Frame::Moved { rail: id.0 }, &entry);
            }
        }
    }
}
