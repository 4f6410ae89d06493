//! Orderly ends: of an endpoint, of a region, and of a process that closes nothing.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use plait_engine::{MILLIS, Nanos};
use plait_ffi::Error;

use super::{Domain, State};
use crate::rails::Port;
use crate::{clock, log};

/// How long the rails get to send the goodbyes.
const GOODBYE_TIME: Nanos = 20 * MILLIS;
/// How long an exit waits for the lock. It may come from a signal handler, over a call that holds it.
const LOCK_TIME: Nanos = 500 * MILLIS;

/// The open domains, each with the process that opened it: a forked child must leave them alone.
static OPEN: Mutex<Vec<(u32, Weak<Domain>)>> = Mutex::new(Vec::new());

impl Domain {
    /// Makes progress until `is_done`, and lets other threads in between.
    fn turn_until(&self, mut is_done: impl FnMut(&mut State) -> bool) -> Result<(), Error> {
        loop {
            let mut state = self.lock()?;
            let was_busy = state.take_turn(true);
            if is_done(&mut state) {
                return Ok(());
            }
            drop(state);
            if !was_busy {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
    }

    /// Waits until what was reported sent has arrived, or its peer has been silent too long.
    pub fn wind_down(&self, endpoint: usize) -> Result<(), Error> {
        {
            let state = &mut *self.lock()?;
            let closing = &mut state.endpoints[endpoint];
            let bindings = std::mem::take(&mut closing.bindings);
            bindings
                .queues()
                .for_each(|queue| state.outlets.queues[queue].users -= 1);
            bindings
                .counters
                .into_iter()
                .flatten()
                .for_each(|counter| state.outlets.counters[counter].users -= 1);
            if !closing.is_enabled {
                return Ok(());
            }
            closing.engine.core.begin_close(&mut closing.engine.io);
        }
        self.turn_until(|state| {
            let engine = &mut state.endpoints[endpoint].engine;
            engine.core.has_drained(&mut engine.io)
        })?;

        let until = clock::now() + GOODBYE_TIME;
        self.turn_until(|state| {
            let engine = &mut state.endpoints[endpoint].engine;
            engine.io.ports().for_each(Port::stop_injecting);
            let is_said = engine.core.say_goodbye(&mut engine.io);
            is_said && engine.io.ports().all(|port| port.outstanding == 0) || clock::now() > until
        })?;
        let closed = &mut self.lock()?.endpoints[endpoint];
        closed.is_enabled = false;
        closed.report_stats();
        Ok(())
    }

    /// No peer touches the memory after this. Transfers that have begun are let finish.
    pub fn close_region(&self, key: u64) -> Result<(), Error> {
        let is_unused = |state: &mut State| {
            state
                .endpoints
                .iter()
                .all(|(_, endpoint)| !endpoint.is_enabled || !endpoint.engine.core.uses_region(key))
        };
        let mut state = self.lock()?;
        if let Some(counter) = self.regions.remove(key).and_then(|region| region.counter) {
            state.outlets.counters[counter].users -= 1;
        }
        if is_unused(&mut state) {
            return Ok(());
        }
        drop(state);
        self.turn_until(is_unused)
    }

    pub fn stop_thread(&self) {
        self.signals.stop();
        if let Some(thread) = self
            .thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
        {
            let _ = thread.join();
        }
    }

    pub(super) fn finish_at_exit(self: &Arc<Self>) {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, domain)| domain.strong_count() > 0);
        open.push((std::process::id(), Arc::downgrade(self)));
    }

    fn finish(&self) {
        let until = clock::now() + LOCK_TIME;
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let state = std::iter::repeat_with(std::thread::yield_now)
            .take_while(|()| clock::now() < until)
            .find_map(|()| self.state.try_lock().ok());
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        let Some(state) = state else {
            log::alert("the process exits in the middle of a call; its last messages may be lost");
            return self.signals.stop();
        };
        let endpoints: Vec<_> = state.endpoints.iter().map(|(index, _)| index).collect();
        drop(state);
        endpoints
            .into_iter()
            .for_each(|endpoint| _ = self.wind_down(endpoint));
        self.stop_thread();
    }
}

/// Runs at exit, while the rails' providers still work.
pub extern "C" fn finish_all() {
    let _ = std::panic::catch_unwind(|| {
        let Ok(open) = OPEN.try_lock().map(|mut open| std::mem::take(&mut *open)) else {
            return;
        };
        let own = open.iter().filter(|(pid, _)| *pid == std::process::id());
        own.filter_map(|(_, domain)| domain.upgrade())
            .for_each(|domain| domain.finish());
    });
}
