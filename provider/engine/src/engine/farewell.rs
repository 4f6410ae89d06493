//! Goodbyes over rails, which outlast their sessions.
//!
//! Each end sends one as its last packet on each path, and says in it how many there are. Whoever
//! hears one first answers with its own. So once all of the peer's have come, nothing more is on its
//! way, and the rails may close.

use rustc_hash::FxHashMap;

use crate::buffer::Buffer;
use crate::connection::Goodbyes;
use crate::ids::{NEVER, Nanos, PathToken, RailId, SessionId};
use crate::io::{Io, RailRefusal};
use crate::limits::MAX_PATHS;
use crate::shared::{Env, Shared};
use crate::timer::EndpointTimer;
use crate::tuning::{RETRY, STRAGGLER_DIVISOR};
use crate::wire::address::RailAddress;
use crate::wire::packet::Header;

struct Farewell {
    session: SessionId,
    unsent: Vec<(RailId, RailAddress, Vec<u8>)>,
    /// Of this end's goodbyes, those that may have arrived.
    hopes: usize,
    /// The paths on which the peer's have come, and how many it has sent.
    heard: Vec<(RailId, u8)>,
    expected: Option<usize>,
    until: Nanos,
}

impl Farewell {
    fn is_over(&self, now: Nanos) -> bool {
        let is_answered = match self.expected {
            Some(expected) => self.heard.len() >= expected,
            None => self.hopes == 0,
        };
        is_answered && self.unsent.is_empty() || now >= self.until
    }

    fn send(&mut self, env: &mut Env<impl Io>) {
        let token = PathToken {
            session: self.session,
            path: 0,
        };
        self.unsent.retain(|(rail, to, packet)| {
            let outcome = env.route(*rail, to).and_then(|route| {
                let outcome = env
                    .io
                    .send_packet(route, token, packet, &[], &Buffer::EMPTY);
                env.io.release_route(route);
                outcome
            });
            match outcome {
                Ok(()) => env.shared.stats.rails[rail.index()].bytes_sent += packet.len() as u64,
                Err(RailRefusal::Failed(_)) => self.hopes = self.hopes.saturating_sub(1),
                Err(RailRefusal::Busy | RailRefusal::Unregistered) => return true,
            }
            false
        });
    }

    fn next_look(&self, now: Nanos) -> Nanos {
        match self.unsent.is_empty() {
            true => self.until,
            false => self.until.min(now + RETRY),
        }
    }
}

/// By the session field of the peer's packets.
#[derive(Default)]
pub struct Farewells(FxHashMap<u64, Farewell>);

impl Farewells {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn begin(&mut self, goodbyes: Goodbyes, env: &mut Env<impl Io>) {
        let mut farewell = Farewell {
            session: goodbyes.session,
            hopes: goodbyes.packets.len(),
            unsent: goodbyes.packets,
            heard: Vec::new(),
            expected: None,
            until: env.shared.now + env.shared.network.goodbye_patience(),
        };
        farewell.send(env);
        self.0.insert(goodbyes.mark, farewell);
        self.review(goodbyes.mark, env.shared);
    }

    /// False when the goodbye belongs to none of these.
    pub fn hear(&mut self, rail: RailId, header: &Header, shared: &mut Shared) -> bool {
        let (mark, path) = (header.session.get(), (rail, header.rail));
        let Some(farewell) = self.0.get_mut(&mark) else {
            return false;
        };
        if !farewell.heard.contains(&path) && farewell.heard.len() < MAX_PATHS {
            farewell.heard.push(path);
        }
        farewell.expected = Some(header.seq.get().min(MAX_PATHS as u64) as usize);
        let patience = shared.network.goodbye_patience() / STRAGGLER_DIVISOR;
        farewell.until = farewell.until.min(shared.now + patience);
        self.review(mark, shared);
        true
    }

    /// A packet of that session could not be sent.
    pub fn on_error(&mut self, session: SessionId, shared: &mut Shared) {
        let mut farewells = self.0.iter_mut();
        if let Some((&mark, farewell)) = farewells.find(|(_, it)| it.session == session) {
            farewell.hopes = farewell.hopes.saturating_sub(1);
            self.review(mark, shared);
        }
    }

    /// Sends what a rail was too busy for, and gives up on peers that are overdue.
    pub fn on_timer(&mut self, env: &mut Env<impl Io>) {
        let now = env.shared.now;
        self.0.retain(|_, farewell| {
            farewell.send(env);
            !farewell.is_over(now)
        });
        let next = self.0.values().map(|it| it.next_look(now)).min();
        env.shared
            .timers
            .set_endpoint(EndpointTimer::Farewell, next.unwrap_or(NEVER));
    }

    fn review(&mut self, mark: u64, shared: &mut Shared) {
        let farewell = &self.0[&mark];
        if farewell.is_over(shared.now) {
            self.0.remove(&mark);
        } else {
            let next = farewell.next_look(shared.now);
            shared.timers.set_endpoint(EndpointTimer::Farewell, next);
        }
    }
}
