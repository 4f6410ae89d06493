//! Steady traffic takes nothing from the allocator.

use crate::cluster::{Cluster, Link};

const LINKS: [Link; 4] = [
    Link::Rails(1),
    Link::Rails(4),
    Link::Ring,
    Link::RingWithoutPull,
];

fn allocations(link: Link, rounds: usize, round: impl Fn(&mut Cluster)) -> u64 {
    let mut cluster = Cluster::new(2, link);
    cluster.stock_up();
    // Large messages put every rail to use, so that none makes its queues later.
    let cold = allocation_counter::measure(|| cluster.exchange(16, 2 << 20, false));
    assert!(cold.count_total > 0, "the counter does not count");
    let mut run = || (0..rounds).for_each(|_| round(&mut cluster));
    run();
    allocation_counter::measure(run).count_total
}

#[test]
fn whole_messages_allocate_nothing() {
    for link in LINKS {
        for (count, len) in [(1, 8), (64, 8), (8, 8192)] {
            for is_expected in [true, false] {
                let round = |cluster: &mut Cluster| cluster.exchange(count, len, is_expected);
                assert_eq!(
                    allocations(link, 2000, round),
                    0,
                    "{link:?}, {count} of {len}"
                );
            }
        }
    }
}

#[test]
fn rendezvous_allocates_nothing() {
    for link in LINKS {
        for is_expected in [true, false] {
            let round = |cluster: &mut Cluster| cluster.exchange(2, 200_000, is_expected);
            assert_eq!(allocations(link, 500, round), 0, "{link:?}");
        }
    }
}

#[test]
fn atomics_allocate_nothing() {
    for link in LINKS {
        assert_eq!(allocations(link, 2000, Cluster::fetch_add), 0, "{link:?}");
    }
}
