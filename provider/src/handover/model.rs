//! The shipped protocol under loom, which tries every interleaving and every stale value. A sleeper
//! that nobody wakes shows as a deadlock, since loom's waits have no timeout.

#[expect(
    clippy::duplicate_mod,
    dead_code,
    reason = "the same code, on loom's atomics"
)]
#[path = "protocol.rs"]
mod protocol;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
    pub use loom::sync::{Condvar, Mutex};
}

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::Arc;
use loom::thread::spawn;

use self::protocol::{Activity, BatchAlarm, Onlooker, Sleepers};
use self::sync::{AtomicU64, Mutex};

#[test]
fn a_batch_that_is_held_as_the_alarm_rings_is_seen_or_sets_it_again() {
    loom::model(|| {
        let shared = Arc::new((Activity::default(), BatchAlarm::default()));
        assert!(shared.1.claim());
        let sender = shared.clone();
        let sender = spawn(move || sender.0.hold_batch(&sender.1));
        shared.1.has_rung();
        let is_seen = shared.0.holds_batch();
        assert!(sender.join().unwrap() || is_seen);
    });
}

#[test]
fn the_poll_before_a_hand_over_does_not_take_the_worker_back() {
    loom::model(|| {
        let activity = Arc::new(Activity::default());
        let waiter = activity.clone();
        let waiter = spawn(move || {
            waiter.count_poll(5);
            waiter.hand_over();
        });
        let mut onlooker = Onlooker::default();
        onlooker.look(&activity);
        waiter.join().unwrap();
        onlooker.look(&activity);
        assert_eq!(onlooker.last_poll(), None);
    });
}

#[test]
fn a_sleeper_wakes_for_an_entry_that_the_background_thread_adds_under_the_lock() {
    loom::model(|| {
        let shared = Arc::new((Sleepers::default(), Mutex::new(0)));
        let background = shared.clone();
        spawn(move || {
            let mut entries = background.1.lock().unwrap();
            *entries += 1;
            background.0.wake_after_locked_change();
        });
        let check = || Some(*shared.1.lock().unwrap()).filter(|&entries| entries > 0);
        let found = shared.0.sleep_unless(Duration::MAX, check).or_else(check);
        assert_eq!(found, Some(1));
    });
}

#[test]
fn a_sleeper_wakes_for_a_counter_that_changes_under_no_lock() {
    loom::model(|| {
        let shared = Arc::new((Sleepers::default(), AtomicU64::new(0)));
        let worker = shared.clone();
        spawn(move || {
            worker.1.fetch_add(1, Relaxed);
            worker.0.wake();
        });
        let check = || Some(shared.1.load(Relaxed)).filter(|&count| count > 0);
        let found = shared.0.sleep_unless(Duration::MAX, check).or_else(check);
        assert_eq!(found, Some(1));
    });
}
