//! A domain: what its endpoints share. That is the registered regions and the background thread;
//! no message takes a lock of the domain's.

mod addresses;
mod background;
mod closing;
mod name;
mod regions;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use plait_ffi::{Error, sys};

pub use self::addresses::Addresses;
pub use self::closing::finish_all;
pub use self::name::Name;
pub use self::regions::{Region, Regions, allows, remote_access};
use crate::handover::Signals;
use crate::worker::{Endpoint, Worker, Workers};
use crate::{limits, log, process};

pub struct Domain {
    pub workers: Arc<Workers>,
    pub regions: Arc<Regions>,
    /// The length of the last name that one of its endpoints gave out.
    pub name_len: AtomicUsize,
    signals: Arc<Signals>,
    /// Its lock is held only to start the thread or to take its handle, and with no other.
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Domain {
    pub fn open() -> Result<Arc<Self>, Error> {
        let signals = Signals::new().map_err(|errno| Error(errno as i32))?;
        let domain = Arc::new(Self {
            workers: Arc::default(),
            regions: Arc::default(),
            name_len: AtomicUsize::new(limits::ADDRESS_SIZE),
            signals: Arc::new(signals),
            thread: Mutex::new(None),
        });
        domain.finish_at_exit();
        Ok(domain)
    }

    pub fn add_worker(&self, endpoint: Endpoint) -> Arc<Worker> {
        let worker = Arc::new(Worker::new(endpoint, self.signals.clone()));
        self.workers.add(&worker, Workers::NO_ENTRIES);
        worker
    }

    pub fn close_worker(&self, worker: &Worker) -> Result<(), Error> {
        worker.wind_down()?;
        worker.close()?;
        self.workers.prune();
        // The thread lets go of its descriptor.
        self.signals.kick();
        Ok(())
    }

    pub fn enable(&self, worker: &Worker) -> Result<(), Error> {
        self.start_thread()?;
        worker.lock()?.endpoint()?.enable()?;
        self.signals.nudge(&worker.activity);
        Ok(())
    }

    /// Takes an entry out of a vector, and out of all endpoints that are bound to it. False when
    /// there is none.
    pub fn remove_address(&self, addresses: &Arc<Addresses>, index: u64) -> Result<bool, Error> {
        let forget = |incarnation| {
            self.workers.members().iter().try_for_each(|(worker, _)| {
                let mut locked = worker.lock()?;
                if let Ok(endpoint) = locked.endpoint() {
                    endpoint.remove_peer(addresses, index, incarnation);
                }
                Ok(())
            })
        };
        addresses.remove(index, forget)
    }

    /// No peer touches the memory after this. Transfers that have begun are let finish.
    pub fn close_region(&self, key: u64) -> Result<(), Error> {
        self.regions.remove(key);
        self.workers.members().iter().try_for_each(|(worker, _)| {
            let (is_used, is_exposed) = worker.lock()?.enabled().map_or((false, false), |it| {
                (it.uses_region(key), it.begin_concealing(key))
            });
            if is_used {
                worker.progress_until(|endpoint| !endpoint.uses_region(key))?;
            }
            if is_exposed {
                worker.progress_until(|endpoint| endpoint.finish_concealing(key))?;
            }
            Ok(())
        })
    }

    pub fn stop_thread(&self) {
        self.signals.stop();
        let thread = self
            .thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        thread.map(JoinHandle::join);
    }

    fn start_thread(&self) -> Result<(), Error> {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.is_none() && !self.signals.must_stop() {
            let (workers, signals) = (self.workers.clone(), self.signals.clone());
            let started = process::spawn("plait", move || background::run(&workers, &signals));
            *thread = Some(started.map_err(|error| {
                log::alert(format!("cannot start a thread: {error}"));
                Error(sys::FI_ENOMEM)
            })?);
        }
        Ok(())
    }
}
