//! What the engine itself costs: both ends of each operation, and the copies, on one thread.

#[path = "../tests/perfect/cluster.rs"]
mod cluster;

use cluster::{Cluster, Link, receive, send};
use divan::Bencher;
use divan::counter::ItemsCount;
use plait_engine::{Buffer, MICROS, MILLIS};

const LINKS: [Link; 4] = [
    Link::Rails(1),
    Link::Rails(4),
    Link::Ring,
    Link::RingWithoutPull,
];
const DEPTHS: [u64; 3] = [1, 100, 4000];

fn main() {
    divan::main();
}

fn exchange(bencher: Bencher, link: Link, count: usize, len: usize) {
    let mut cluster = Cluster::new(2, link);
    cluster.stock_up();
    let bencher = bencher.counter(ItemsCount::new(count));
    bencher.bench_local(|| cluster.exchange(count, len, true));
}

#[divan::bench(args = &LINKS[..3], min_time = 0.2)]
fn lone_message_of_8_bytes(bencher: Bencher, link: &Link) {
    exchange(bencher, *link, 1, 8);
}

#[divan::bench(args = &LINKS[..3], min_time = 0.2)]
fn burst_of_64_messages(bencher: Bencher, link: &Link) {
    exchange(bencher, *link, 64, 8);
}

#[divan::bench(args = LINKS, min_time = 0.2)]
fn rendezvous_of_128_kib(bencher: Bencher, link: Link) {
    exchange(bencher, link, 1, 128 << 10);
}

#[divan::bench(args = &LINKS[..3], min_time = 0.2)]
fn fetch_add(bencher: Bencher, link: &Link) {
    let mut cluster = Cluster::new(2, *link);
    bencher.bench_local(|| cluster.fetch_add());
}

#[divan::bench(args = DEPTHS, min_time = 0.2)]
fn message_behind_posted_receives(bencher: Bencher, depth: u64) {
    let (mut cluster, nothing) = (Cluster::new(2, Link::Ring), Buffer::default());
    for tag in 1..=depth {
        cluster.nodes[0].receive(&receive(tag, &nothing)).unwrap();
    }
    bencher.bench_local(|| cluster.exchange(1, 8, true));
}

#[divan::bench(args = DEPTHS, min_time = 0.2)]
fn message_behind_unexpected_messages(bencher: Bencher, depth: u64) {
    let (mut cluster, nothing) = (Cluster::new(2, Link::Ring), Buffer::default());
    for tag in 1..=depth {
        cluster.nodes[1].send(&send(0, tag, &nothing)).unwrap();
        cluster.settle(MICROS);
    }
    bencher.bench_local(|| cluster.exchange(1, 8, true));
}

/// A server and each of its clients exchange a message, and their acknowledgements.
#[divan::bench(args = [100, 1000, 10_000], min_time = 0.2, sample_count = 20)]
fn message_among_active_peers(bencher: Bencher, clients: usize) {
    let mut cluster = Cluster::unconnected(clients + 1, 1, Link::Rails(4));
    let word = Buffer::single(0, 8);
    let mut round = || {
        for client in 1..=clients {
            for (from, to) in [(0, client), (client, 0)] {
                cluster.nodes[to].receive(&receive(0, &word)).unwrap();
                cluster.nodes[from]
                    .send(&send(to as u32, 0, &word))
                    .unwrap();
            }
        }
        assert_eq!(cluster.settle(MICROS) + cluster.settle(MILLIS), 4 * clients);
    };
    round();
    bencher
        .counter(ItemsCount::new(2 * clients))
        .bench_local(round);
}
