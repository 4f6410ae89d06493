//! First contact: which link a peer gets, which paths are tried, and pings and their pongs.
//!
//! There is no separate handshake to wait for. A ping on a path that does not answer carries a hello,
//! and so does its pong; the first of them to arrive is enough.

use super::Engine;
use super::header::Stub;
use super::ingress::STRANGE;
use super::transmit::{Body, Unsent};
use crate::host::{Host, LocalLink};
use crate::ids::{MILLIS, Nanos, PeerId, RailId, SECONDS};
use crate::limits::MAX_STRANGERS;
use crate::notice::Severity;
use crate::pairing::{Group, groups};
use crate::path::health::Need;
use crate::peer::{Backoff, Greeting, Link};
use crate::wire::Malformed;
use crate::wire::hello::{Hello, RailEntry};
use crate::wire::packet::{Header, Kind, flag, session};

/// How long a chunk may be missing on a path that carries pongs.
const CHUNK_PATIENCE: Nanos = SECONDS;

impl<H: Host> Engine<H> {
    pub(super) fn open_link(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        if matches!(peer.link, Link::Local | Link::Network) {
            return;
        }
        let (me, other) = (&self.me, &peer.address);
        let is_self = me.incarnation == other.incarnation;
        let may_share =
            me.shares_memory && other.shares_memory && me.network_stack == other.network_stack;
        peer.liveness.last_needed = self.now;
        match if is_self || may_share {
            self.host.open_local(id, other)
        } else {
            LocalLink::Absent
        } {
            LocalLink::Open => {
                (peer.link, peer.local.owes_ping) = (Link::Local, true);
                if is_self {
                    peer.greeting = Some(Greeting {
                        slot: id.0,
                        rank_on_node: self.rank_on_node,
                    });
                }
                self.flush_peer(id);
            }
            LocalLink::Busy => {
                peer.link = Link::Opening;
                return self.wake_by(id, self.now + MILLIS);
            }
            LocalLink::Absent => {
                self.open_network(id);
                self.open_first_paths(id, true);
            }
        }
        self.open_links += 1;
        self.share = crate::credit::share(self.open_links);
        self.wake_by(id, self.now);
    }

    fn open_network(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.link = Link::Network;
        peer.paths.endpoint_demand = self.demand;
        peer.paths.leads =
            (self.me.number, self.me.incarnation) < (peer.address.number, peer.address.incarnation);
        peer.paths.remote_rails = peer
            .address
            .contacts
            .iter()
            .map(|contact| RailEntry::fresh(contact.clone(), true))
            .collect();
        self.plan_paths(id, false);
    }

    fn groups(&self, id: PeerId) -> Vec<Group> {
        let peer = &self.peers[id];
        let local: Vec<_> = self
            .rails
            .iter()
            .map(|rail| (&rail.entry.home, rail.prefix_len))
            .collect();
        let remote: Vec<_> = peer
            .paths
            .remote_rails
            .iter()
            .map(|rail| &rail.home)
            .collect();
        groups(
            &local,
            &remote,
            self.me.network_stack == peer.address.network_stack,
        )
    }

    /// `knows_all` once the hello has told of rails that the address had no room for.
    fn plan_paths(&mut self, id: PeerId, knows_all: bool) {
        let (groups, paths) = (self.groups(id), &mut self.peers[id].paths);
        paths.iter_mut().for_each(|path| path.is_planned = false);
        for (local, remote) in groups.iter().flat_map(|group| group.pairs(knows_all)) {
            if let Some(index) = paths.find_or_add(local, remote, self.now) {
                paths[index].is_planned = true;
            }
        }
        paths.reorder();
        self.wake_by(id, self.now);
    }

    /// Tries the other pairings of rails that have found no partner: cables may be swapped.
    pub(super) fn add_spares(&mut self, id: PeerId) {
        let (groups, paths) = (self.groups(id), &mut self.peers[id].paths);
        for mut group in groups {
            let worked = || paths.iter().filter(|path| path.health.has_worked());
            group
                .local
                .retain(|&rail| worked().all(|path| path.local != rail));
            group
                .remote
                .retain(|&rail| worked().all(|path| path.remote != rail));
            for (&local, &remote) in group
                .local
                .iter()
                .flat_map(|local| group.remote.iter().map(move |remote| (local, remote)))
            {
                if let Some(index) = paths.find_or_add(local, remote, self.now) {
                    paths[index].is_spare = !paths[index].is_planned;
                    paths[index].health.open(self.now);
                }
            }
        }
    }

    pub(super) fn hello_for(&self, id: PeerId) -> Vec<u8> {
        let rails = self.rails.iter().map(|rail| rail.entry.clone()).collect();
        Hello {
            address: self.me.clone(),
            slot: id.0,
            rank_on_node: self.rank_on_node,
            rails,
        }
        .encode()
    }

    /// The peer that a hello comes from.
    pub(super) fn identify(
        &mut self,
        hello: &Hello,
        claimed_session: u64,
    ) -> Result<PeerId, Malformed> {
        if claimed_session != session(hello.address.incarnation, self.me.incarnation) {
            return Err(STRANGE);
        }
        if self.peers.len() >= MAX_STRANGERS
            && !self.by_incarnation.contains_key(&hello.address.incarnation)
        {
            return Err(Malformed::Invalid("a sender for which there is no room"));
        }
        Ok(self.peer(&hello.address))
    }

    /// True when this is the peer's first hello.
    pub(super) fn greet(&mut self, id: PeerId, hello: &Hello) -> bool {
        let peer = &mut self.peers[id];
        let is_first = peer.greeting.is_none();
        if is_first {
            peer.greeting = Some(Greeting {
                slot: hello.slot,
                rank_on_node: hello.rank_on_node,
            });
            peer.liveness.met(self.now);
            peer.address.host.clone_from(&hello.address.host);
        }
        is_first
    }

    pub(super) fn on_network_hello(
        &mut self,
        hello: Hello,
        claimed_session: u64,
    ) -> Result<PeerId, Malformed> {
        let id = self.identify(&hello, claimed_session)?;
        let peer = &mut self.peers[id];
        // A peer that comes by rail has found no shared memory, whatever this end found.
        match peer.link {
            _ if peer.failure.is_some() => return Ok(id),
            Link::Local if peer.greeting.is_some() => return Ok(id),
            Link::Network => {}
            Link::Local => {
                peer.local = Default::default();
                self.open_network(id);
            }
            Link::Unopened | Link::Opening => {
                peer.liveness.last_needed = self.now;
                self.open_links += 1;
                self.share = crate::credit::share(self.open_links);
                self.open_network(id);
            }
        }
        let is_first = self.greet(id, &hello);
        let known = &mut self.peers[id].paths.remote_rails;
        let has_more = hello.rails.len() > known.len();
        for (known, told) in known.iter_mut().zip(&hello.rails) {
            known.near = told.near;
        }
        known.extend(hello.rails.iter().skip(known.len()).cloned());
        for (rail, entry) in hello.rails.into_iter().enumerate() {
            self.learn_rail(id, RailId(rail as u8), entry);
        }
        if is_first || has_more {
            self.plan_paths(id, true);
            self.open_first_paths(id, false);
        }
        Ok(id)
    }

    /// True when the ping left.
    pub(super) fn ping(&mut self, id: PeerId, index: usize, flags: u8) -> bool {
        let is_answering = self.peers[id].paths[index].health.is_answering();
        let hello = if is_answering {
            Vec::new()
        } else {
            self.hello_for(id)
        };
        let stub = Stub {
            kind: Kind::Ping,
            flags,
            seq: self.now,
            body_len: hello.len(),
        };
        let paths = &self.peers[id].paths;
        let remote = &paths.remote_rails[paths[index].remote.index()];
        // Both ends may have moved unknown to each other. Only the first address is sure.
        if !is_answering
            && remote.current != remote.home
            && !paths.any_is_up()
            && let Ok(route) = self.host.route(paths[index].local, &remote.home)
        {
            let _ = self.emit_on(
                route,
                id,
                index,
                Stub {
                    kind: Kind::Pong,
                    seq: 0,
                    ..stub
                },
                Body::Bytes(&hello),
            );
        }
        let has_left = self.emit(id, index, stub, Body::Bytes(&hello)).is_ok();
        if has_left && std::mem::replace(&mut self.peers[id].has_pinged, true) {
            self.budget.spend(self.now);
            self.stats.probes += 1;
        }
        has_left
    }

    pub(super) fn ping_all(&mut self, id: PeerId) {
        for index in 0..self.peers[id].paths.len() {
            if self.peers[id].paths[index].health.is_up() {
                self.ping(id, index, 0);
            }
        }
    }

    pub(super) fn on_ping(&mut self, id: PeerId, index: usize, header: &Header, has_hello: bool) {
        let timeout = self.answer_timeout(id);
        let (peer, now) = (&mut self.peers[id], self.now);
        let (leads, path) = (peer.paths.leads, &mut peer.paths[index]);
        path.pong_owed = Some((header.seq.get(), has_hello));
        if !leads {
            path.health.defer_trial(timeout, now);
        }
        // The peer may send at once, so this end takes a new path on trust as well.
        if !path.health.has_worked() && path.health.answer(now, now, Need::Dire) {
            self.path_came_up(id, index);
        }
        self.mark_ready(id);
        if header.flags & flag::LOSSY != 0 {
            self.shed(id, index);
        }
        if header.flags & flag::ALARM != 0 {
            self.on_alarm(id);
        }
    }

    /// True when the rail was busy.
    pub(super) fn send_pong(&mut self, id: PeerId, index: usize) -> bool {
        if self.is_draining(id, index) {
            return false;
        }
        let Some((seq, wants_hello)) = self.peers[id].paths[index].pong_owed.take() else {
            return false;
        };
        let hello = if wants_hello {
            self.hello_for(id)
        } else {
            Vec::new()
        };
        let stub = Stub {
            kind: Kind::Pong,
            flags: 0,
            seq,
            body_len: hello.len(),
        };
        let outcome = self.emit(id, index, stub, Body::Bytes(&hello));
        if outcome.is_ok() && std::mem::replace(&mut self.peers[id].has_ponged, true) {
            self.stats.probes += 1;
        }
        // The peer asks again, so a rail that stays busy need not be spun on.
        let path = &mut self.peers[id].paths[index];
        let retries =
            outcome == Err(Unsent::Busy) && self.now < path.inbound.last_heard + 100 * MILLIS;
        path.pong_owed = retries.then_some((seq, wants_hello));
        retries
    }

    pub(super) fn on_pong(&mut self, id: PeerId, index: usize, ping_left: Nanos) {
        // It answers no ping, and only brings a hello.
        if ping_left == 0 {
            return;
        }
        let (peer, now) = (&mut self.peers[id], self.now);
        peer.liveness.reached(now);
        peer.has_ponged = true;
        let need = peer.paths.need(now);
        for (_, other) in peer
            .paths
            .iter_mut()
            .enumerate()
            .filter(|(other, path)| *other != index && path.health.is_up())
        {
            if let Some(since) = other.silent_since() {
                other.health.witness(since, ping_left, now);
            }
        }
        let path = &mut peer.paths[index];
        let patience = CHUNK_PATIENCE + 8 * path.expected_silence();
        if path.pong_passes_chunk(ping_left, now) > patience {
            self.fail_path(id, index, None);
        } else if path.health.answer(ping_left, now, need) {
            self.path_came_up(id, index);
        }
        self.wake_by(id, now);
    }

    fn path_came_up(&mut self, id: PeerId, index: usize) {
        let peer = &mut self.peers[id];
        let path = &mut peer.paths[index];
        path.write_off();
        let rail = &self.rails[path.local.index()].name;
        let text = format!("{} reaches {} on {rail}", self.me, peer.address);
        peer.paths.reorder();
        peer.has_pinged = true;
        peer.survey = Backoff {
            next: self.now + MILLIS,
            ..Backoff::default()
        };
        self.notify(Severity::Info, text);
        self.mark_ready(id);
    }
}
