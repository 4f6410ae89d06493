//! The thread that renews the statistics files of a domain's endpoints. It is not the one that makes
//! progress, since a shared file system may block for minutes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use plait_config::stats::random_fraction;

use crate::worker::Workers;
use crate::{process, setup};

/// Dropping it ends the thread.
pub struct Renewal {
    stop: Option<Sender<Infallible>>,
    thread: Option<JoinHandle<()>>,
}

impl Renewal {
    pub fn start(workers: Arc<Workers>, period: Duration) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = process::spawn("plait-stats", move || renew(&workers, period, &stopped));
        let thread = thread.map_err(|error| {
            setup::alert_once(format!(
                "cannot start a thread: {error}; statistics are written only at the close"
            ))
        });
        Self {
            stop: Some(stop),
            thread: thread.ok(),
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().map(JoinHandle::join);
    }
}

fn renew(workers: &Workers, period: Duration, stopped: &Receiver<Infallible>) {
    // The ranks of a job start together, and should not all come to the file system at once.
    let mut pause = period.mul_f64(random_fraction());
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        for (worker, _) in workers.members().iter() {
            let sample = worker.contain(|| Ok(worker.lock()?.enabled().and_then(|it| it.sample())));
            if let Some(sample) = sample.flatten() {
                sample.record();
            }
        }
        pause = period;
    }
}
