//! The workers that a sink or a domain drives.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use plait_ffi::Error;

use super::{Drive, Locked, Worker};

/// A worker, and for a queue which of its lists of entries is meant.
type Member = (Arc<Worker>, usize);

#[derive(Default)]
pub struct Workers {
    /// Nearly every set has just this one, which is reached with no lock.
    first: OnceLock<Member>,
    has_more: AtomicBool,
    /// Those that are open or have entries left.
    all: RwLock<Arc<[Member]>>,
    /// Where the next poll begins, so that no worker's entries wait for ever behind another's.
    turn: AtomicUsize,
}

impl Workers {
    /// In place of a list, for a set that reads no entries.
    pub const NO_ENTRIES: usize = usize::MAX;

    pub fn add(&self, worker: &Arc<Worker>, slot: usize) {
        self.renew(
            |member| !Arc::ptr_eq(&member.0, worker),
            Some((worker.clone(), slot)),
        );
        if !Arc::ptr_eq(&self.first.get_or_init(|| (worker.clone(), slot)).0, worker) {
            self.has_more.store(true, Release);
        }
    }

    /// Drops those that have closed, and have no entries left.
    pub fn prune(&self) {
        self.renew(|_| true, None);
    }

    pub fn members(&self) -> Arc<[Member]> {
        self.all
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Visits each under its lock, until `visit` breaks off. It also says whether it has found anything.
    #[inline(always)]
    pub fn poll(
        &self,
        drive: Drive,
        mut visit: impl FnMut(&mut Locked, usize) -> ControlFlow<bool, bool>,
    ) -> Result<(), Error> {
        if self.has_more.load(Acquire) {
            return self.poll_many(drive, &mut visit);
        }
        if let Some((worker, slot)) = self.first.get() {
            let mut locked = worker.lock()?;
            let (ControlFlow::Break(has_found) | ControlFlow::Continue(has_found)) =
                visit(&mut locked, *slot);
            locked.end_poll(drive, has_found);
        }
        Ok(())
    }

    pub fn progress(&self, drive: Drive) -> Result<(), Error> {
        self.poll(drive, |worker, _| {
            ControlFlow::Continue(worker.drive(drive))
        })
    }

    /// The caller is about to sleep, so progress is the background thread's from now on.
    pub fn hand_over(&self) {
        let members = self.members();
        members
            .iter()
            .for_each(|(worker, _)| worker.activity.hand_over());
        members
            .iter()
            .take(1)
            .for_each(|(worker, _)| worker.signals.kick());
    }

    fn renew(&self, keeps: impl Fn(&Member) -> bool, added: Option<Member>) {
        let mut all = self.all.write().unwrap_or_else(PoisonError::into_inner);
        let kept = all
            .iter()
            .filter(|member| keeps(member) && !member.0.is_spent(member.1));
        *all = kept.cloned().chain(added).collect();
    }

    #[inline(never)]
    fn poll_many(
        &self,
        drive: Drive,
        visit: &mut dyn FnMut(&mut Locked, usize) -> ControlFlow<bool, bool>,
    ) -> Result<(), Error> {
        let (members, mut has_found) = (self.members(), false);
        let (earlier, later) =
            members.split_at(self.turn.fetch_add(1, Relaxed) % members.len().max(1));
        for (worker, slot) in later.iter().chain(earlier) {
            match visit(&mut worker.lock()?, *slot) {
                ControlFlow::Continue(found) => has_found |= found,
                ControlFlow::Break(_) => return Ok(()),
            }
        }
        if let Some((last, _)) = members.last() {
            last.lock()?.end_poll(drive, has_found);
        }
        Ok(())
    }
}
