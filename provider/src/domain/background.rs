//! A domain's thread. It makes progress while the application makes none, so that what was
//! reported sent leaves, and peers see a computing rank alive.
//!
//! While the application polls, the thread only looks at a counter at each tick, and takes no
//! lock. Once the counter stands still it takes over, and sleeps until a rail has something.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use plait_engine::{MICROS, MILLIS, Nanos};
use plait_ffi::Error;

use super::crowding::Starvation;
use super::{Domain, Endpoint};
use crate::{clock, log};

pub const TICK: Nanos = 2 * MILLIS;
/// Each tick takes the core from a rank that polls, so they thin out to this while it spins.
const LAZY_TICK: Nanos = 8 * MILLIS;
const SPINNING: Nanos = 500 * MICROS;
/// The longest that messages are held for packing, and the pause when the lock is busy then.
const HOLD: Nanos = 100 * MICROS;
const HOLD_AGAIN: Nanos = 50 * MICROS;
const LONGEST_SLEEP: Nanos = 100 * MILLIS;

/// What the application's threads and the background thread tell each other without the lock.
pub struct Signals {
    turns: AtomicU32,
    last_turn: AtomicU64,
    is_holding: AtomicBool,
    alarm_is_set: AtomicBool,
    is_handed_over: AtomicBool,
    must_stop: AtomicBool,
    alarm: TimerFd,
    kick: EventFd,
}

impl Signals {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            turns: AtomicU32::new(0),
            last_turn: AtomicU64::new(0),
            is_holding: AtomicBool::new(false),
            alarm_is_set: AtomicBool::new(false),
            is_handed_over: AtomicBool::new(false),
            must_stop: AtomicBool::new(false),
            alarm: TimerFd::new(
                ClockId::CLOCK_MONOTONIC,
                TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
            )?,
            kick: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        })
    }

    /// Only under the lock.
    #[inline]
    pub fn count_turn(&self, now: Nanos) {
        self.last_turn.store(now, Relaxed);
        self.turns
            .store(self.turns.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Only under the lock.
    #[inline]
    pub fn set_holding(&self, is_holding: bool) {
        if self.is_holding.load(Relaxed) != is_holding {
            self.is_holding.store(is_holding, SeqCst);
            if is_holding && !self.alarm_is_set.swap(true, SeqCst) {
                self.set_alarm(HOLD);
            }
        }
    }

    /// The application has changed something that the sleeping thread has not planned for.
    /// Only under the lock.
    #[cold]
    pub fn shorten_sleep(&self) {
        if !self.alarm_is_set.load(SeqCst) {
            self.set_alarm(TICK);
        }
    }

    /// The caller is about to sleep, so progress is the thread's from now on.
    pub fn hand_over(&self) {
        self.is_handed_over.store(true, SeqCst);
        let _ = self.kick.write(1);
    }

    pub fn stop(&self) {
        self.must_stop.store(true, SeqCst);
        let _ = self.kick.write(1);
    }

    fn set_alarm(&self, after: Nanos) {
        let _ = self.alarm.set(
            Expiration::OneShot(Duration::from_nanos(after).into()),
            TimerSetTimeFlags::empty(),
        );
    }
}

/// The rails' descriptors, while the thread makes the progress. Each wake-up of a socket would
/// pass through it, so it exists no longer than that.
struct Watch {
    epoll: Epoll,
    number: u64,
}

impl Watch {
    /// By edge: some providers never reset their descriptor.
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

    /// How long the thread may sleep for this endpoint's sake.
    fn prepare(&self, endpoint: &mut Endpoint) -> Nanos {
        let mut sleep = endpoint
            .engine
            .core
            .next_wake()
            .saturating_sub(endpoint.engine.core.now())
            .min(LONGEST_SLEEP);
        let transport = &mut endpoint.engine.io;
        let mut watched_in = transport.shm.watched_in;
        let has_door = transport
            .shm
            .door()
            .is_none_or(|door| self.add([door], &mut watched_in));
        transport.shm.watched_in = watched_in;
        let mut can_sleep =
            has_door & !transport.shm.announce_sleep() & transport.knocks.is_empty();
        for rail in &mut transport.rails {
            if let Some(longest) = rail.plan.profile.longest_sleep {
                sleep = sleep.min(longest.as_nanos() as Nanos);
            }
            for port in rail.ports() {
                // SAFETY: the queue owns its descriptors, and outlives these borrows.
                let borrow = |&fd| unsafe { BorrowedFd::borrow_raw(fd) };
                let mut watched_in = port.watched_in;
                let files = port.wait_queue().fds();
                can_sleep &= !files.is_empty()
                    && self.add(files.iter().map(borrow), &mut watched_in)
                    && port.may_sleep();
                port.watched_in = watched_in;
            }
        }
        if can_sleep { sleep } else { sleep.min(MILLIS) }
    }
}

pub fn start(domain: Arc<Domain>) -> Result<JoinHandle<()>, Error> {
    // The application's signals are not for this thread, which inherits the mask. Its own faults
    // must still reach the application's handlers.
    let mut blocked = SigSet::all();
    [
        Signal::SIGSEGV,
        Signal::SIGBUS,
        Signal::SIGFPE,
        Signal::SIGILL,
    ]
    .into_iter()
    .for_each(|fault| blocked.remove(fault));
    let mask = blocked
        .thread_swap_mask(SigmaskHow::SIG_SETMASK)
        .map_err(|errno| Error(errno as i32))?;
    let thread = std::thread::Builder::new()
        .name("plait".into())
        .spawn(move || run(&domain));
    let _ = mask.thread_set_mask();
    thread.map_err(|error| {
        log::alert(format!("cannot start a thread: {error}"));
        Error(plait_ffi::sys::FI_ENOMEM)
    })
}

fn run(domain: &Domain) {
    ask_for_short_slices();
    let signals = &domain.signals;
    let (mut seen, mut last_change) = (signals.turns.load(Relaxed), clock::now());
    let (mut watch, mut watches, mut pause) = (None::<Watch>, 0, TICK);
    let (mut tick, mut starvation) = (TICK, Starvation::default());
    while !signals.must_stop.load(SeqCst) {
        if sleep(signals, watch.as_ref(), pause) {
            flush_held(domain);
        }
        let (turns, now) = (signals.turns.load(Relaxed), clock::now());
        if signals.is_handed_over.swap(false, SeqCst) {
            (seen, last_change) = (turns, 0);
        } else if std::mem::replace(&mut seen, turns) != turns {
            (last_change, watch) = (signals.last_turn.load(Relaxed).max(1), None);
            starvation.observe(now);
        }
        tick = if now < last_change + SPINNING {
            LAZY_TICK.min(2 * tick)
        } else {
            TICK
        };
        pause = tick.max(starvation.patience());
        if now >= last_change + TICK.max(starvation.patience()) {
            if watch.is_none() {
                watches += 1;
                watch = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
                    .ok()
                    .map(|epoll| Watch {
                        epoll,
                        number: watches,
                    });
            }
            pause = take_over(domain, watch.as_ref(), last_change == 0);
        }
    }
}

/// True when the alarm rang.
fn sleep(signals: &Signals, watch: Option<&Watch>, pause: Nanos) -> bool {
    let rails = watch.map_or(signals.kick.as_fd(), |watch| watch.epoll.0.as_fd());
    let mut files = [signals.alarm.as_fd(), signals.kick.as_fd(), rails]
        .map(|file| PollFd::new(file, PollFlags::POLLIN));
    let _ = poll(&mut files, PollTimeout::from(pause.div_ceil(MILLIS) as u16));
    let [alarm_rang, was_kicked, has_events] = files.map(|file| file.any() == Some(true));
    if was_kicked {
        let _ = signals.kick.read();
    }
    if let Some(watch) = watch.filter(|_| has_events) {
        let _ = watch
            .epoll
            .wait(&mut [EpollEvent::empty(); 64], PollTimeout::ZERO);
    }
    alarm_rang && nix::unistd::read(&signals.alarm, &mut [0; 8]).is_ok()
}

fn flush_held(domain: &Domain) {
    let signals = &domain.signals;
    signals.alarm_is_set.store(false, SeqCst);
    if !signals.is_holding.load(SeqCst) {
        return;
    }
    let Ok(mut state) = domain.state.try_lock() else {
        signals.alarm_is_set.store(true, SeqCst);
        return signals.set_alarm(HOLD_AGAIN);
    };
    state.flush();
    signals.set_holding(false);
    domain.spread_news(&mut state);
}

/// Makes progress for as long as there is some. Returns how long to sleep.
fn take_over(domain: &Domain, watch: Option<&Watch>, is_wanted: bool) -> Nanos {
    // One who has handed over may not have let go of the lock yet.
    let lock = || {
        if is_wanted {
            domain.state.lock().ok()
        } else {
            domain.state.try_lock().ok()
        }
    };
    let Some(mut state) = lock() else {
        return MILLIS;
    };
    // The second turn posts again what the first has used up.
    let is_busy = state.turn(true) || state.turn(true);
    domain.signals.set_holding(false);
    domain.spread_news(&mut state);
    if is_busy {
        drop(state);
        domain.give_way();
        return 0;
    }
    let enabled = state
        .endpoints
        .iter_mut()
        .map(|(_, endpoint)| endpoint)
        .filter(|endpoint| endpoint.is_enabled);
    let pause = enabled
        .map(|endpoint| watch.map_or(MILLIS, |watch| watch.prepare(endpoint)))
        .min()
        .unwrap_or(LONGEST_SLEEP);
    state.thread_sleeps_long = pause > TICK;
    pause
}

/// The thread shares its core with a rank that never yields. Since Linux 6.12 a short slice is
/// what lets it run as soon as it wakes; earlier kernels ignore the request.
fn ask_for_short_slices() {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the struct is plain numbers, and both calls get its true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = 100 * MICROS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
