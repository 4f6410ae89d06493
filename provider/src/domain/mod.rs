//! A domain: its endpoints, queues and counters, all under one lock.
//!
//! The lock is uncontended unless the application's own threads meet: the background thread
//! stays away from it while the application makes progress.

mod addresses;
mod background;
mod closing;
mod crowding;
mod endpoint;
mod opening;
mod outlets;
mod regions;
mod reporting;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use plait_engine::{MICROS, NEVER, Nanos};
use plait_ffi::{Error, sys};
use slab::Slab;

pub use self::addresses::{Addresses, Name};
use self::background::Signals;
pub use self::closing::finish_all;
use self::crowding::{Spin, Yielder};
pub use self::endpoint::Endpoint;
use self::outlets::Outlets;
pub use self::outlets::{Bell, Counter, Fields, Queue};
pub use self::regions::{Region, Regions, allows, remote_access};
pub use self::reporting::{COUNTED, QueueBinding, refusal_error};
use crate::clock;

/// How long a waiter polls before it sleeps.
const SPIN: Nanos = 50 * MICROS;
/// A call has panicked, and the state cannot be trusted.
const BROKEN: Error = Error(sys::FI_EOTHER);

#[derive(Default)]
pub struct State {
    pub endpoints: Slab<Box<Endpoint>>,
    pub outlets: Outlets,
    sleepers: usize,
    last_turn: Nanos,
    spin: Spin,
    thread_sleeps_long: bool,
}

pub struct Domain {
    state: Mutex<State>,
    news: Condvar,
    /// Threads that wait for the lock.
    contenders: AtomicU32,
    yielder: Yielder,
    signals: Signals,
    thread: Mutex<Option<JoinHandle<()>>>,
    pub regions: Arc<Regions>,
}

/// The lock, in the hands of one of the application's threads.
pub struct Locked<'a> {
    domain: &'a Domain,
    state: MutexGuard<'a, State>,
}

impl State {
    #[inline]
    fn turn(&mut self, is_thorough: bool) -> bool {
        let enabled = self
            .endpoints
            .iter_mut()
            .filter(|(_, endpoint)| endpoint.is_enabled);
        enabled.fold(false, |found, (_, endpoint)| {
            let has_more = endpoint.turn(&mut self.outlets, is_thorough);
            self.last_turn = endpoint.engine.core.now();
            found | has_more
        })
    }

    /// Sends what is held for packing.
    fn flush(&mut self) {
        for (_, endpoint) in self
            .endpoints
            .iter_mut()
            .filter(|(_, endpoint)| endpoint.engine.core.holds_batch())
        {
            endpoint.engine.core.tick(&mut endpoint.engine.io);
            endpoint.engine.core.flush(&mut endpoint.engine.io);
            endpoint.deliver(&mut self.outlets);
        }
    }
}

impl Domain {
    pub fn open() -> Result<Arc<Self>, Error> {
        let domain = Arc::new(Self {
            state: Mutex::default(),
            news: Condvar::new(),
            contenders: AtomicU32::new(0),
            yielder: Yielder::default(),
            signals: Signals::new().map_err(|errno| Error(errno as i32))?,
            thread: Mutex::new(None),
            regions: Arc::default(),
        });
        domain.finish_at_exit();
        Ok(domain)
    }

    pub fn start_thread(self: &Arc<Self>) -> Result<(), Error> {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.is_none() {
            *thread = Some(background::start(self.clone())?);
        }
        Ok(())
    }

    #[inline]
    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        Ok(Locked {
            domain: self,
            state: self.state.try_lock().or_else(|_| self.contend())?,
        })
    }

    #[cold]
    fn contend(&self) -> Result<MutexGuard<'_, State>, Error> {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let state = self.state.lock().map_err(|_| BROKEN);
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        state
    }

    /// For one who polls in a loop, and would otherwise take the lock straight back.
    #[inline]
    fn give_way(&self) {
        if self.contenders.load(Ordering::Relaxed) > 0 {
            std::thread::yield_now();
        }
    }

    #[inline]
    fn spread_news(&self, state: &mut State) {
        if std::mem::take(&mut state.outlets.has_news) && state.sleepers > 0 {
            self.news.notify_all();
        }
    }

    /// The caller is about to sleep on a descriptor.
    pub fn hand_over(&self) {
        self.signals.hand_over();
    }

    /// Makes progress, and then sleeps, until `check` has an answer or the time is up. A
    /// negative `timeout_ms` is no limit.
    pub fn wait<T>(
        &self,
        timeout_ms: i32,
        mut check: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let began = clock::now();
        let until =
            Nanos::try_from(timeout_ms).map_or(NEVER, |ms| began + ms * plait_engine::MILLIS);
        loop {
            let mut state = self.lock()?;
            state.take_turn(false);
            let (answer, now) = (check(&mut state), clock::now());
            if answer.is_some() || now >= until {
                return Ok(answer);
            }
            drop(state);
            if now >= began + SPIN {
                return self.sleep(until, check);
            }
            self.give_way();
        }
    }

    fn sleep<T>(
        &self,
        until: Nanos,
        mut check: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        self.hand_over();
        let mut state = self.contend()?;
        loop {
            let (answer, now) = (check(&mut state), clock::now());
            if answer.is_some() || now >= until {
                return Ok(answer);
            }
            state.sleepers += 1;
            // Not for ever: a panic elsewhere spreads no news.
            let time = Duration::from_nanos(until - now).min(Duration::from_secs(1));
            state = self.news.wait_timeout(state, time).map_err(|_| BROKEN)?.0;
            state.sleepers -= 1;
        }
    }
}

impl Locked<'_> {
    /// The application asks for progress. True when there was some.
    #[inline]
    pub fn take_turn(&mut self, is_thorough: bool) -> bool {
        self.end_runs();
        let found = self.state.turn(is_thorough);
        self.domain.signals.count_turn(self.state.last_turn);
        found
    }

    /// Ends a poll, which may be one of many in a loop.
    #[inline]
    pub fn end_poll(mut self, has_found: bool) {
        let (domain, now) = (self.domain, self.state.last_turn);
        let must_yield = self.state.spin.note_poll(has_found, &domain.yielder, now);
        drop(self);
        if must_yield {
            domain.yielder.yield_core();
        } else if !has_found {
            domain.give_way();
        }
    }

    /// The application has stopped sending, so nothing is held any longer.
    #[inline]
    pub fn end_runs(&mut self) {
        let mut is_holding = false;
        for (_, endpoint) in &mut self.state.endpoints {
            endpoint.engine.core.end_batch();
            is_holding |= endpoint.engine.core.holds_batch();
        }
        if is_holding {
            self.state.flush();
        }
        self.domain.signals.set_holding(false);
    }

    /// Runs one of the application's calls on an enabled endpoint.
    #[inline(always)]
    pub fn operate(
        &mut self,
        endpoint: usize,
        call: impl FnOnce(&mut Endpoint) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let state = &mut *self.state;
        let endpoint = &mut state.endpoints[endpoint];
        if !endpoint.is_enabled {
            return Err(Error(sys::FI_EOPBADSTATE));
        }
        let outcome = call(endpoint);
        endpoint.deliver(&mut state.outlets);
        if endpoint.engine.core.holds_batch() {
            self.domain.signals.set_holding(true);
        }
        if outcome == Err(Error::AGAIN) || endpoint.is_due_a_turn() {
            self.take_senders_turn();
        }
        outcome
    }

    #[inline(never)]
    fn take_senders_turn(&mut self) {
        self.state.turn(false);
        self.domain.signals.count_turn(self.state.last_turn);
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.domain.spread_news(&mut self.state);
        if std::mem::take(&mut self.state.thread_sleeps_long) {
            self.domain.signals.shorten_sleep();
        }
    }
}
