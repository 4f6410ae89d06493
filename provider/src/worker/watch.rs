//! An endpoint's descriptors, while the background thread makes its progress. Each wake-up of a
//! socket would pass through the epoll set, so that exists no longer than this.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use plait_engine::{MILLIS, Nanos, ProgressLoop};

use super::transport::EndpointIo;

pub const LONGEST_SLEEP: Nanos = 100 * MILLIS;
/// While something is under way of which no descriptor would tell.
const SHORT_SLEEP: Nanos = MILLIS;

pub struct Watch {
    epoll: Epoll,
    number: u64,
}

impl Watch {
    pub fn new() -> Option<Self> {
        static WATCHES: AtomicU64 = AtomicU64::new(1);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).ok()?;
        Some(Self {
            epoll,
            number: WATCHES.fetch_add(1, Ordering::Relaxed),
        })
    }

    pub fn take_events(&self) {
        let _ = self
            .epoll
            .wait(&mut [EpollEvent::empty(); 64], PollTimeout::ZERO);
    }

    /// By edge: some providers never reset their descriptor. `watched_in` is the number of the watch
    /// that has those files. False when they cannot be watched.
    fn add<'a>(
        &self,
        files: impl IntoIterator<Item = BorrowedFd<'a>>,
        watched_in: &mut u64,
    ) -> bool {
        let event = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        if *watched_in != self.number
            && files
                .into_iter()
                .all(|file| self.epoll.add(file, event).is_ok())
        {
            *watched_in = self.number;
        }
        *watched_in == self.number
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

/// How long the thread may sleep for this endpoint's sake.
pub fn prepare_sleep(watch: Option<&Watch>, core: &mut ProgressLoop<EndpointIo>) -> Nanos {
    let Some(watch) = watch else {
        return SHORT_SLEEP;
    };
    let mut sleep = core
        .engine
        .next_wake()
        .saturating_sub(core.engine.now())
        .min(LONGEST_SLEEP);
    let io = &mut core.transport;
    let mut can_sleep = watch.add(io.tx.rings.bootstrap_socket(), &mut io.rx_rings.watched_in)
        & !io.rx_rings.announce_sleep()
        & io.probes.is_empty()
        & !io.tx.has_copies();
    for rail in &mut io.tx.rails {
        sleep = rail
            .profile
            .longest_sleep
            .map_or(sleep, |longest| sleep.min(longest.as_nanos() as Nanos));
        can_sleep &= !rail.is_reopening();
        for endpoint in rail.endpoints() {
            // SAFETY: the queue owns its descriptors, and outlives these borrows.
            let borrow = |&fd| unsafe { BorrowedFd::borrow_raw(fd) };
            let mut watched_in = endpoint.watched_in;
            let files = endpoint.wait_queue().fds();
            can_sleep &= !files.is_empty()
                && watch.add(files.iter().map(borrow), &mut watched_in)
                && endpoint.may_sleep();
            endpoint.watched_in = watched_in;
        }
    }
    if can_sleep {
        sleep
    } else {
        sleep.min(SHORT_SLEEP)
    }
}
