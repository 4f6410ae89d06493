//! Pings, pongs, and the packets that end a session.
//!
//! There is no separate handshake to wait for. A ping on a path that does not answer carries a hello,
//! and so does its pong; the first of them to arrive is enough.

use super::NetLink;
use super::emit::{Body, Unsent};
use crate::budget::Urgency;
use crate::connection::Flush;
use crate::connection::session::{Carrier, Stub};
use crate::ids::{RailId, SessionId};
use crate::io::Io;
use crate::rail::RailClass;
use crate::shared::Env;
use crate::tuning::PONG_PATIENCE;
use crate::wire::address::RailAddress;
use crate::wire::packet::{Flags, Kind};

/// A session's last packets.
pub struct Goodbyes {
    pub session: SessionId,
    /// The session field of the peer's packets.
    pub mark: u64,
    pub packets: Vec<(RailId, RailAddress, Vec<u8>)>,
}

impl NetLink {
    /// One for each path on which a packet may be under way. Nothing may be sent after them.
    pub fn goodbyes<I>(&mut self, env: &mut Env<I>) -> Goodbyes {
        let ends = Vec::from_iter((0..self.paths.len()).filter_map(|index| {
            let path = &self.paths[index];
            let to = self.paths.destination(index, env.shared.now)?;
            // Only a NIC comes to harm from a ping that meets it as it closes.
            let is_pinged = env.shared.network[path.local].class == RailClass::Nic
                && path.health.is_coming_up(env.shared.now);
            (path.health.is_up() || path.has_brought_bye || is_pinged).then_some((path, to))
        }));
        let stub = Stub {
            seq: ends.len() as u64,
            ..Stub::bare(Kind::Bye)
        };
        let packets = Vec::from_iter(ends.into_iter().map(|(path, to)| {
            let carrier = Carrier {
                rail: path.local.0,
                stamp: path.out.stamp,
            };
            self.session.write_header(stub, carrier, env);
            (path.local, to.clone(), env.shared.head.to_vec())
        }));
        Goodbyes {
            session: self.session.id,
            mark: self.session.mark_of_peer(env.shared),
            packets,
        }
    }

    /// On every path that has worked: the peer may have ended the session, and answer no ping.
    pub(in crate::connection) fn send_on_all(&mut self, kind: Kind, env: &mut Env<impl Io>) {
        let hello = if kind == Kind::Release {
            self.session.hello(env.shared)
        } else {
            Vec::new()
        };
        let stub = Stub {
            body_len: hello.len(),
            ..Stub::bare(kind)
        };
        for index in 0..self.paths.len() {
            if self.paths[index].health.has_worked()
                && let Ok(route) = self.route(index, env)
            {
                let _ = self.emit_on(route, index, stub, Body::Bytes(&hello), env);
            }
        }
    }

    /// False when it has to wait for the budget.
    pub(in crate::connection) fn ping_for_credit(&mut self, env: &mut Env<impl Io>) -> bool {
        let Some(index) = self.paths.quickest(env.shared.now) else {
            return true;
        };
        let is_allowed = env.shared.may_probe(self.session.id.peer, Urgency::Routine);
        if is_allowed {
            self.ping(index, Flags::empty(), env);
        }
        is_allowed
    }

    /// True when the ping left.
    pub(super) fn ping(&mut self, index: usize, mut flags: Flags, env: &mut Env<impl Io>) -> bool {
        flags.set(Flags::NEEDY, self.session.is_needed(env));
        let is_answering = self.paths[index].health.is_answering();
        let hello = if is_answering {
            Vec::new()
        } else {
            self.session.hello(env.shared)
        };
        let stub = Stub {
            kind: Kind::Ping,
            flags,
            seq: env.shared.now,
            body_len: hello.len(),
        };
        let remote = &self.paths.remote_rails[self.paths[index].remote.index()];
        // Both ends may have moved unknown to each other. Only the first address is sure.
        if !is_answering
            && remote.current != remote.home
            && !self.paths.any_is_up()
            && let Ok(route) = env.route(self.paths[index].local, &remote.home)
        {
            let news = Stub {
                kind: Kind::Pong,
                seq: 0,
                ..stub
            };
            let _ = self.emit_on(route, index, news, Body::Bytes(&hello), env);
            env.io.release_route(route);
        }
        let has_left = self.emit(index, stub, Body::Bytes(&hello), env).is_ok();
        if has_left && std::mem::replace(&mut self.has_pinged, true) {
            env.shared.count_probe();
        }
        has_left
    }

    pub(super) fn ping_all(&mut self, env: &mut Env<impl Io>) {
        for index in 0..self.paths.len() {
            if self.paths[index].health.is_up() {
                self.ping(index, Flags::empty(), env);
            }
        }
    }

    pub(super) fn send_pong(&mut self, index: usize, env: &mut Env<impl Io>) -> Flush {
        if self.is_draining(index, env) {
            return Flush::Done;
        }
        let Some((seq, wants_hello)) = self.paths[index].pong_owed.take() else {
            return Flush::Done;
        };
        let hello = if wants_hello {
            self.session.hello(env.shared)
        } else {
            Vec::new()
        };
        let stub = Stub {
            seq,
            body_len: hello.len(),
            ..Stub::bare(Kind::Pong)
        };
        let outcome = self.emit(index, stub, Body::Bytes(&hello), env);
        match outcome.map(|()| std::mem::replace(&mut self.has_ponged, true)) {
            Ok(true) => env.shared.stats.probes += 1,
            Ok(false) => self.answered_at = Some(env.shared.now),
            Err(_) => {}
        }
        let path = &mut self.paths[index];
        let retries = outcome == Err(Unsent::Busy)
            && env.shared.now < path.inbound.last_heard + PONG_PATIENCE;
        path.pong_owed = retries.then_some((seq, wants_hello));
        Flush::again_if(retries)
    }
}
