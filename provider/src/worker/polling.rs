//! Which rails to poll, and handing their completions to the engine.
//!
//! Rails with traffic are polled every time, and the others take turns, so a poll costs the same
//! however many there are. Polling a tcp rail is a system call, so those turns are rare.

use plait_engine::limits::MAX_RAILS;
use plait_engine::wire::Malformed;
use plait_engine::{Engine, MICROS, MILLIS, Nanos, Pace, ProbeOutcome, RailId};
use plait_ffi::{Completion, Error, sys};

use super::tx::Tx;
use crate::rail::{Purpose, Rail, RailEndpoint, Role, in_own_terms, rail_error};

const BATCH: usize = 16;
/// Batches in one poll. A timer must not take for late an answer that is only unread.
const MAX_BATCHES: usize = 16;
const SLIGHT: usize = 256;
/// How long traffic keeps a rail, or shared memory, hot.
const HOT_FOR: Nanos = MILLIS;
/// The time between two cold polls while something else is hot.
const COLD_STEP: Nanos = 8 * MICROS;
/// The time between two rounds of what only brings first contacts, and of other chores.
const CHORE_STEP: Nanos = 200 * MICROS;
const AUDIT_STEP: Nanos = MILLIS;
/// While no more NICs than this have been used, each full poll takes them all.
const FEW_RAILS: usize = 4;

const _: () = assert!(MAX_RAILS <= u32::BITS as usize, "each rail has a bit");

#[derive(Default)]
pub struct Poller {
    batch: [Completion; BATCH],
    hot_until: Nanos,
    has_busy_socket: bool,
    /// A bit for each rail that is cheap to poll, and has been used.
    used_nics: u32,
    next_cold: Nanos,
    cold_turn: usize,
    next_chores: Nanos,
    next_audit: Nanos,
}

// SAFETY: the pointers in the batch mean nothing between two polls.
unsafe impl Send for Poller {}

/// One of a rail's endpoints.
type Source = (RailId, Role);

#[inline]
fn endpoint_at(tx: &mut Tx, (rail, role): Source) -> Option<&mut RailEndpoint> {
    tx.rails[rail.index()].endpoint_for(role)
}

#[inline]
fn members(mut rails: u32) -> impl Iterator<Item = RailId> {
    std::iter::from_fn(move || {
        let lowest = (rails != 0).then(|| RailId(rails.trailing_zeros() as u8));
        rails &= rails.wrapping_sub(1);
        lowest
    })
}

impl Poller {
    pub fn may_poll_quickly(&self, now: Nanos) -> bool {
        now < self.hot_until
    }

    pub fn has_busy_socket(&self) -> bool {
        self.has_busy_socket
    }

    /// True when something came.
    #[inline(always)]
    pub fn poll_busy_rails(
        &mut self,
        engine: &mut Engine,
        tx: &mut Tx,
        is_clock_stale: bool,
    ) -> bool {
        let mut has_found = false;
        for id in members(tx.active_rails) {
            has_found |=
                self.poll_endpoint(engine, tx, (id, Role::Data), is_clock_stale && !has_found);
            // Its peer waits for the answer, where the other rails mostly have sends that have ended.
            if has_found && !engine.is_flushed() {
                break;
            }
        }
        has_found
    }

    /// Returns whether something came, and whether it is time for the chores.
    #[inline]
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        tx: &mut Tx,
        pace: Pace,
        had_records: bool,
    ) -> (bool, bool) {
        let (now, is_thorough) = (engine.now(), pace == Pace::Thorough);
        if had_records {
            self.hot_until = now + HOT_FOR;
        }
        let (mut has_found, mut polled) = (false, 0_u32);
        self.has_busy_socket = false;
        let all = ((1_u64 << tx.rails.len()) - 1) as u32;
        let always = match self.used_nics.count_ones() as usize {
            _ if is_thorough => all,
            ..=FEW_RAILS => self.used_nics,
            _ => 0,
        };
        for id in members(always | tx.active_rails) {
            let (rail, bit) = (&tx.rails[id.index()], 1 << id.0);
            let is_busy = rail.is_busy(now);
            match rail.profile.polled_only_while_busy {
                true => self.has_busy_socket |= is_busy,
                false => self.used_nics |= tx.active_rails & bit,
            }
            if !is_busy {
                tx.active_rails &= !bit;
            }
            if is_busy || always & bit != 0 {
                polled |= bit;
                has_found |= self.poll_endpoint(engine, tx, (id, Role::Data), false);
            }
        }
        // What has just come goes to the application first, unless that happens every time.
        let delay = if has_found { COLD_STEP } else { 0 };
        let is_due_chores = is_thorough || now >= self.next_chores + delay;
        if is_due_chores {
            self.next_chores = now + CHORE_STEP;
            for id in members(all & !polled) {
                has_found |= self.poll_endpoint(engine, tx, (id, Role::Data), false);
            }
        } else if now >= self.next_cold + delay {
            self.cold_turn = if self.cold_turn + 1 < tx.rails.len() {
                self.cold_turn + 1
            } else {
                0
            };
            let rail = tx.rails.get(self.cold_turn);
            let is_dear = rail.is_none_or(|rail| rail.profile.polled_only_while_busy);
            self.next_cold = now
                + if is_dear && now < self.hot_until {
                    COLD_STEP
                } else {
                    0
                };
            if polled & 1 << self.cold_turn == 0 && rail.is_some_and(Rail::has_routes) {
                let id = RailId(self.cold_turn as u8);
                has_found |= self.poll_endpoint(engine, tx, (id, Role::Data), false);
            }
        }
        (has_found, is_due_chores)
    }

    /// First contacts, reopenings that have ended, notices, revoked grants and audits. True when something came.
    pub fn do_chores(&mut self, engine: &mut Engine, tx: &mut Tx) -> bool {
        let (now, mut has_found) = (engine.now(), false);
        let is_due_audit = now >= self.next_audit;
        if is_due_audit {
            self.next_audit = now + AUDIT_STEP;
        }
        for id in (0..tx.rails.len() as u8).map(RailId) {
            if let Some(outcome) = tx.rails[id.index()].poll_reopening() {
                engine.on_reopened(tx, id, outcome);
                has_found = true;
            }
            let endpoint = (id, Role::Data);
            if let Some(endpoint) = endpoint_at(tx, endpoint) {
                endpoint.send_notices();
            }
            while let Some(chunk) = endpoint_at(tx, endpoint).and_then(RailEndpoint::take_revoked) {
                engine.on_chunk(tx, chunk, Err(None));
                has_found = true;
            }
            has_found |= self.poll_endpoint(engine, tx, (id, Role::Contact), false);
            if is_due_audit {
                audit(engine, &mut tx.rails[id.index()], id);
            }
        }
        has_found
    }

    /// `is_clock_stale` if it has not been read in this poll.
    #[inline(always)]
    fn poll_endpoint(
        &mut self,
        engine: &mut Engine,
        tx: &mut Tx,
        source: Source,
        is_clock_stale: bool,
    ) -> bool {
        match endpoint_at(tx, source).map(|endpoint| endpoint.read(&mut self.batch)) {
            None | Some(Ok(0)) => false,
            Some(first) => self.take_batches(engine, tx, source, first, is_clock_stale),
        }
    }

    #[inline(never)]
    fn take_batches(
        &mut self,
        engine: &mut Engine,
        tx: &mut Tx,
        source: Source,
        mut read: Result<usize, Error>,
        is_clock_stale: bool,
    ) -> bool {
        // A poll that is a system call has taken its time, unless it has brought just a few bytes.
        let is_slight = read == Ok(1) && (1..=SLIGHT).contains(&self.batch[0].len);
        if is_clock_stale || !is_slight && tx.rails[source.0.index()].profile.polled_only_while_busy
        {
            engine.tick(tx);
        }
        for batch in 1..=MAX_BATCHES {
            let count = match read {
                Ok(count) => count,
                Err(error) => return take_errors(engine, tx, source, error) | (batch > 1),
            };
            self.hand_in(engine, tx, source, count);
            if count < BATCH || batch == MAX_BATCHES {
                break;
            }
            read = endpoint_at(tx, source).map_or(Ok(0), |it| it.read(&mut self.batch));
            engine.tick(tx);
        }
        true
    }

    #[inline(always)]
    fn hand_in(&mut self, engine: &mut Engine, tx: &mut Tx, source: Source, count: usize) {
        let (now, mut is_hot) = (engine.now(), false);
        for entry in &self.batch[..count] {
            let Some(endpoint) = endpoint_at(tx, source) else {
                return;
            };
            // A peer's write comes with no context of this end's.
            if entry.flags & sys::FI_REMOTE_WRITE != 0 {
                if let Some((chunk, len)) = endpoint.settle_grant(entry.data) {
                    engine.on_chunk(tx, chunk, Ok(len));
                }
                continue;
            }
            // SAFETY: the entry was read from this endpoint, which only an action can replace.
            if let Some(packet) = unsafe { endpoint.settle_packet(entry.op_context, entry.len) } {
                if let Some(data) = endpoint.read_notice(&packet) {
                    if let Some((chunk, len)) = endpoint.settle_grant(data) {
                        engine.on_chunk(tx, chunk, Ok(len));
                    }
                } else {
                    is_hot |= engine.on_packet(tx, source.0, &packet);
                }
                endpoint_at(tx, source)
                    .expect("only an action takes it away")
                    .give_back(packet);
                continue;
            }
            // SAFETY: as above.
            let purpose = unsafe { endpoint.settle(entry.op_context) };
            hand_in_other(engine, tx, source, purpose, entry.len);
        }
        if is_hot {
            tx.rails[source.0.index()].hot_until = now + HOT_FOR;
            tx.active_rails |= 1 << source.0.0;
            self.hot_until = now + HOT_FOR;
            self.has_busy_socket |= tx.rails[source.0.index()].profile.polled_only_while_busy;
        }
    }
}

/// The end of anything but a packet's receive.
#[inline(never)]
fn hand_in_other(
    engine: &mut Engine,
    tx: &mut Tx,
    source: Source,
    purpose: Option<Purpose>,
    moved: usize,
) {
    let Some(endpoint) = endpoint_at(tx, source) else {
        return;
    };
    match purpose {
        Some(Purpose::Chunk {
            chunk,
            len,
            is_incoming,
            ..
        }) => {
            endpoint.note_chunk_end(chunk, true);
            engine.on_chunk(tx, chunk, Ok(if is_incoming { moved } else { len }))
        }
        Some(Purpose::Read {
            buffer,
            token,
            op,
            len,
            ..
        }) => {
            // SAFETY: the read has filled that much.
            let bytes = unsafe { endpoint.take_packet(buffer, len) };
            engine.on_read(tx, token, op, Ok(&bytes));
            let endpoint = endpoint_at(tx, source).expect("only an action takes it away");
            endpoint.give_back(bytes);
            endpoint.free_buffer(buffer);
        }
        Some(Purpose::Probe { token, route }) => {
            engine.on_send_probe(tx, token, route, ProbeOutcome::Answered)
        }
        Some(Purpose::Send { .. } | Purpose::Receive { .. } | Purpose::Discard { .. }) | None => {}
    }
}

fn audit(engine: &mut Engine, rail: &mut Rail, id: RailId) {
    if let Some(error) = rail.endpoints().filter_map(|it| it.take_events()).last() {
        tracing::warn!("{}: {error}", rail.label);
        if rail.profile.leaves_gaps {
            engine.on_gap(id);
        }
    }
    if rail
        .data_endpoint()
        .is_some_and(|endpoint| endpoint.audit(engine.now()))
        || rail.is_worth_renewing()
    {
        engine.on_rail_clogged(id);
    }
}

#[cold]
fn take_errors(engine: &mut Engine, tx: &mut Tx, source: Source, error: Error) -> bool {
    let (rail, role) = source;
    engine.tick(tx);
    if error != Error::AVAILABLE {
        match role {
            Role::Contact => tx.rails[rail.index()].close_contact(),
            Role::Data => engine.on_rail_error(rail, &rail_error(error)),
        }
        return false;
    }
    let profile = tx.rails[rail.index()].profile;
    for _ in 0..4 * BATCH {
        let Some(endpoint) = endpoint_at(tx, source) else {
            break;
        };
        let Some(entry) = endpoint.cq.read_error() else {
            break;
        };
        if profile.leaves_gaps && entry.error.0 != sys::FI_ECANCELED {
            engine.on_gap(rail);
        }
        match endpoint.settle_error(&entry) {
            Some(Purpose::Chunk {
                chunk,
                was_cancelled,
                ..
            }) => {
                endpoint.note_chunk_end(chunk, false);
                let error = (!was_cancelled).then(|| in_own_terms(profile, &entry));
                engine.on_chunk(tx, chunk, Err(error))
            }
            Some(Purpose::Read {
                buffer, token, op, ..
            }) => {
                endpoint.free_buffer(buffer);
                let error = in_own_terms(profile, &entry);
                engine.on_read(tx, token, op, Err(error.clone()));
                engine.on_path_error(tx, token, error);
            }
            Some(Purpose::Send { token, .. }) => {
                engine.on_path_error(tx, token, in_own_terms(profile, &entry))
            }
            Some(Purpose::Probe { token, route }) => {
                let outcome = ProbeOutcome::Failed(in_own_terms(profile, &entry));
                engine.on_send_probe(tx, token, route, outcome);
            }
            Some(Purpose::Receive { .. }) if entry.error.0 == sys::FI_ETRUNC => {
                engine.refuse_packet(Some(rail), Malformed::Invalid("an oversized body"));
            }
            Some(Purpose::Receive { .. }) if entry.error.0 == sys::FI_ECANCELED => {}
            Some(Purpose::Discard { .. }) => {}
            // It names no peer. What was lost with it is missed, and sent again.
            Some(Purpose::Receive { .. }) | None => {
                tracing::warn!("{}: {}", tx.rails[rail.index()].label, entry.text)
            }
        }
    }
    true
}
