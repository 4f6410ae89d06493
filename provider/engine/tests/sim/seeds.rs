//! Runs many seeded scenarios. `PLAIT_SIM_SEEDS` chooses them: `17`, or `0..1000000`.

use std::ops::Range;
use std::panic::catch_unwind;

use crate::scenario;

const MAX_FAILURES: usize = 10;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("PLAIT_SIM_SEEDS") else {
        return 0..2000;
    };
    let number = |text: &str| -> u64 {
        let parsed = text.parse();
        parsed.expect("PLAIT_SIM_SEEDS is a number, or FIRST..END")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn run(seed: u64) {
    let digest = scenario::run(seed).digest();
    if std::env::var_os("PLAIT_SIM_DIGESTS").is_some() {
        println!("digest of seed {seed}: {digest:016x}");
    }
}

#[test]
fn every_seed_keeps_every_promise() {
    let seeds = chosen_seeds();
    assert!(!seeds.is_empty(), "PLAIT_SIM_SEEDS names no seed");
    let failed: Vec<u64> = seeds
        .filter(|&seed| catch_unwind(|| run(seed)).is_err())
        .inspect(|&seed| eprintln!("that was {}", scenario::describe(seed)))
        .take(MAX_FAILURES)
        .collect();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} fail. To replay one:\n  PLAIT_SIM_SEEDS={} PLAIT_SIM_TRACE=1 \
         cargo test -p plait-engine --test sim every_seed",
        failed[0]
    );
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let outline = |seed| {
        let world = scenario::run(seed);
        (world.turns, world.digest(), format!("{:?}", world.stats(0)))
    };
    for seed in 0..50 {
        assert_eq!(outline(seed), outline(seed));
    }
}

/// Its only path fails again and again, and the CTS frames of each round then come at once.
#[test]
fn a_pile_of_revoked_cts_frames_is_no_breach_of_the_protocol() {
    run(46_722);
}

/// Its first answer is lost on the rail, and only a reopening lets a later one through.
#[test]
fn a_peer_that_called_by_a_ring_that_cannot_be_answered_is_worth_a_reopening() {
    run(185_223);
}
