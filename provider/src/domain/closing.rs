//! The orderly end of a process that closes nothing.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use plait_engine::{MILLIS, Nanos};

use super::Domain;
use crate::{clock, log};

/// How long an exit waits for a worker's lock.
const LOCK_TIME: Nanos = 500 * MILLIS;

/// The open domains, each with the process that opened it: a forked child must leave them alone.
static OPEN: Mutex<Vec<(u32, Weak<Domain>)>> = Mutex::new(Vec::new());

impl Domain {
    pub(super) fn finish_at_exit(self: &Arc<Self>) {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, domain)| domain.strong_count() > 0);
        open.push((std::process::id(), Arc::downgrade(self)));
    }

    fn finish(&self) {
        let mut is_stuck = false;
        for (worker, _) in self.workers.members().iter() {
            match worker.is_free_by(clock::now() + LOCK_TIME) {
                true => _ = worker.wind_down(),
                false => is_stuck = true,
            }
        }
        if is_stuck {
            log::alert("the process exits in the middle of a call; its last messages may be lost");
            // The thread may be waiting for that lock too.
            return self.signals.stop();
        }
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
