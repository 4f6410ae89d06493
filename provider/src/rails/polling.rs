//! Which rails to poll, and handing their completions to the engine.
//!
//! Polling a tcp rail is a system call. Rails with traffic are polled at every turn, and the
//! others take turns, rarely enough not to delay that traffic.

use plait_engine::{MICROS, MILLIS, Nanos, RailError, RailId};
use plait_ffi::{Completion, CqError, Error, sys};

use super::port::Purpose;
use super::{Port, Rail, rail_error};
use crate::log;
use crate::transport::Wired;

const BATCH: usize = 16;
/// Batches in one poll. A timer must not take for late an answer that is only unread.
const MAX_BATCHES: usize = 16;
/// How long traffic keeps a rail, or shared memory, hot.
const HOT_FOR: Nanos = MILLIS;
/// The time between two cold polls while something else is hot.
const COLD_STEP: Nanos = 8 * MICROS;
/// The time between two rounds of what only brings first contacts.
const CONTACT_STEP: Nanos = 200 * MICROS;
const AUDIT_STEP: Nanos = MILLIS;

pub struct Poller {
    batch: [Completion; BATCH],
    hot_until: Nanos,
    has_busy_rail: bool,
    next_cold: Nanos,
    cold_turn: usize,
    next_contacts: Nanos,
    next_knocks: Nanos,
    next_audit: Nanos,
}

// SAFETY: the pointers in the batch mean nothing between two polls.
unsafe impl Send for Poller {}

impl Default for Poller {
    fn default() -> Self {
        Self {
            batch: [Completion::default(); BATCH],
            hot_until: 0,
            has_busy_rail: false,
            next_cold: 0,
            cold_turn: 0,
            next_contacts: 0,
            next_knocks: 0,
            next_audit: 0,
        }
    }
}

/// A rail's data port, or its contact.
#[derive(Clone, Copy)]
struct Place {
    rail: usize,
    is_contact: bool,
}

impl Place {
    fn data(rail: usize) -> Self {
        Self {
            rail,
            is_contact: false,
        }
    }
}

impl Rail {
    #[inline]
    fn is_busy(&self, now: Nanos) -> bool {
        self.port
            .as_ref()
            .is_some_and(|port| now < self.hot_until || port.outstanding > 0)
    }

    /// Whether it is polled at every turn.
    #[inline]
    fn is_warm(&self, now: Nanos) -> bool {
        self.is_busy(now) || !self.plan.profile.polled_only_while_busy && self.has_routes()
    }

    fn has_routes(&self) -> bool {
        self.port.as_ref().is_some_and(Port::has_routes)
    }
}

#[inline]
fn port_at(engine: &mut Wired, place: Place) -> Option<&mut Port> {
    let rail = &mut engine.io.rails[place.rail];
    if place.is_contact {
        rail.contact.as_mut()
    } else {
        rail.port.as_mut()
    }
}

impl Poller {
    pub fn note_local_traffic(&mut self, now: Nanos) {
        self.hot_until = now + HOT_FOR;
    }

    /// Whether there is traffic, and none of it on a rail.
    pub fn is_all_local(&self, now: Nanos) -> bool {
        now < self.hot_until && !self.has_busy_rail
    }

    /// True when something came. With `is_thorough`, nothing waits for its turn.
    #[inline]
    pub fn poll(&mut self, engine: &mut Wired, is_thorough: bool) -> bool {
        let now = engine.core.now();
        let mut found = false;
        self.has_busy_rail = false;
        for index in 0..engine.io.rails.len() {
            let rail = &engine.io.rails[index];
            self.has_busy_rail |= rail.is_busy(now);
            if is_thorough || rail.is_warm(now) {
                found |= self.poll_port(engine, Place::data(index));
            }
        }
        // What has just come goes to the application first, unless that happens every time.
        let delay = if found { COLD_STEP } else { 0 };
        if is_thorough || now >= self.next_contacts + delay {
            self.next_contacts = now + CONTACT_STEP;
            if !is_thorough {
                for index in 0..engine.io.rails.len() {
                    found |= self.poll_cold(engine, index, now);
                }
            }
            found |= self.poll_contacts(engine);
        } else if now >= self.next_cold + delay {
            self.next_cold = now + if now < self.hot_until { COLD_STEP } else { 0 };
            let rails = &engine.io.rails;
            self.cold_turn = if self.cold_turn + 1 < rails.len() {
                self.cold_turn + 1
            } else {
                0
            };
            if rails.get(self.cold_turn).is_some_and(Rail::has_routes) {
                found |= self.poll_cold(engine, self.cold_turn, now);
            }
        }
        found
    }

    fn poll_cold(&mut self, engine: &mut Wired, index: usize, now: Nanos) -> bool {
        !engine.io.rails[index].is_warm(now) && self.poll_port(engine, Place::data(index))
    }

    fn poll_contacts(&mut self, engine: &mut Wired) -> bool {
        let mut found = engine.io.shm.answer_door();
        for rail in 0..engine.io.rails.len() {
            found |= self.poll_port(
                engine,
                Place {
                    rail,
                    is_contact: true,
                },
            );
        }
        let now = engine.core.now();
        if now >= self.next_audit {
            self.next_audit = now + AUDIT_STEP;
            audit_ports(engine, now);
        }
        if now >= self.next_knocks && !engine.io.knocks.is_empty() {
            self.next_knocks = now + 2 * MILLIS;
            for (token, outcome) in engine.io.knocks.collect(now) {
                engine.core.on_connect_probe(token, outcome);
            }
        }
        found
    }

    #[inline]
    fn poll_port(&mut self, engine: &mut Wired, place: Place) -> bool {
        let mut found = false;
        for _ in 0..MAX_BATCHES {
            let Some(port) = port_at(engine, place) else {
                break;
            };
            let count = match port.read(&mut self.batch) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) => return take_errors(engine, place, error) | found,
            };
            self.hand_in(engine, place, count);
            found = true;
            if count < BATCH {
                break;
            }
        }
        found
    }

    fn hand_in(&mut self, engine: &mut Wired, place: Place, count: usize) {
        let (now, mut is_hot) = (engine.core.tick(&mut engine.io), false);
        for entry in &self.batch[..count] {
            let Some(port) = port_at(engine, place) else {
                return;
            };
            // SAFETY: the entry was read from this port, which only `progress` can replace.
            match unsafe { port.settle(entry.op_context) } {
                Some(Purpose::Receive { buffer }) => {
                    // SAFETY: the provider has filled that much, and the buffer is neither posted
                    // nor freed before the next poll.
                    let packet = unsafe { &*port.received(buffer, entry.len) };
                    is_hot |=
                        engine
                            .core
                            .on_packet(&mut engine.io, RailId(place.rail as u8), packet);
                }
                Some(Purpose::Chunk {
                    chunk,
                    len,
                    is_incoming,
                    ..
                }) => engine.core.on_chunk(
                    &mut engine.io,
                    chunk,
                    Ok(if is_incoming { entry.len } else { len }),
                ),
                Some(Purpose::Send { .. }) | None => {}
            }
        }
        if is_hot {
            engine.io.rails[place.rail].hot_until = now + HOT_FOR;
            (self.hot_until, self.has_busy_rail) = (now + HOT_FOR, true);
        }
    }
}

fn audit_ports(engine: &mut Wired, now: Nanos) {
    for index in 0..engine.io.rails.len() {
        let port = port_at(engine, Place::data(index));
        if port.is_some_and(|port| port.audit(now)) {
            engine.core.on_rail_clogged(RailId(index as u8));
        }
    }
}

#[cold]
fn take_errors(engine: &mut Wired, place: Place, error: Error) -> bool {
    let rail = RailId(place.rail as u8);
    engine.core.tick(&mut engine.io);
    if error != Error::AVAILABLE {
        match place.is_contact {
            true => engine.io.rails[place.rail].contact = None,
            false => engine.core.on_rail_error(rail, &rail_error(error)),
        }
        return false;
    }
    for _ in 0..4 * BATCH {
        let Some(port) = port_at(engine, place) else {
            break;
        };
        let Some(entry) = port.cq.read_error() else {
            break;
        };
        match port.settle_error(&entry) {
            Some(Purpose::Chunk {
                chunk,
                was_cancelled,
                ..
            }) => engine.core.on_chunk(
                &mut engine.io,
                chunk,
                Err((!was_cancelled).then(|| in_own_terms(&entry))),
            ),
            Some(Purpose::Send { token, .. }) => {
                engine
                    .core
                    .on_path_error(&mut engine.io, token, in_own_terms(&entry))
            }
            Some(Purpose::Receive { .. }) if entry.error.0 == sys::FI_ETRUNC => {
                engine.core.refuse_packet(
                    Some(rail),
                    plait_engine::wire::Malformed::Invalid("an oversized body"),
                );
            }
            Some(Purpose::Receive { .. }) if entry.error.0 == sys::FI_ECANCELED => {}
            // It names no peer. What was lost with it is missed, and sent again.
            Some(Purpose::Receive { .. }) | None => {
                log::warning!("{}: {}", engine.io.rails[place.rail].plan.label, entry.text)
            }
        }
    }
    true
}

fn in_own_terms(entry: &CqError) -> RailError {
    let code = if entry.prov_errno != 0 {
        entry.prov_errno
    } else {
        entry.error.0
    };
    RailError {
        code,
        text: entry.text.to_lowercase(),
        ..rail_error(entry.error)
    }
}
