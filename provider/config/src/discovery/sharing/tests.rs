use fastrand::Rng;

use super::*;

/// How a launcher binds a node's ranks to its NUMA nodes.
#[derive(Clone, Copy, Debug)]
enum Binding {
    Unbound,
    InBlocks,
    InTurn,
    AllOnTheFirst,
    AtRandom(u64),
}

const EVEN_BINDINGS: [Binding; 3] = [Binding::Unbound, Binding::InBlocks, Binding::InTurn];

fn seats(ranks: usize, nodes: usize, binding: Binding) -> Vec<Seat> {
    let seat = |local_rank: usize| {
        let home = match binding {
            Binding::Unbound => None,
            Binding::InBlocks => Some(local_rank * nodes / ranks),
            Binding::InTurn => Some(local_rank % nodes),
            Binding::AllOnTheFirst => Some(0),
            Binding::AtRandom(seed) => {
                Some(Rng::with_seed(seed + local_rank as u64).usize(..nodes))
            }
        };
        let distance = |node| Some((node as u32, if home? == node { 10 } else { 21 }));
        Seat {
            local_rank,
            ranks,
            distances: (0..nodes).filter_map(distance).collect(),
            gpu: Default::default(),
        }
    };
    (0..ranks).map(seat).collect()
}

fn subnet(number: usize) -> Subnet {
    Subnet::Ip(format!("10.1.{number}.0/24").parse().unwrap())
}

/// Equal NICs on one network, spread evenly over the NUMA nodes.
fn equal_nics(count: usize, nodes: usize) -> Nics {
    let nic = |number| Nic {
        subnet: Subnet::Whole,
        speed_mbit: Some(200_000),
        slot: Slot {
            numa_node: Some((number * nodes / count) as u32),
            pci_address: None,
        },
    };
    Nics {
        usable: (0..count).map(nic).collect(),
        lost: Vec::new(),
    }
}

fn in_subnets_of_their_own(count: usize) -> Nics {
    let mut nics = equal_nics(count, 2);
    for (number, nic) in nics.usable.iter_mut().enumerate() {
        nic.subnet = subnet(number);
    }
    nics
}

fn shares(nics: &Nics, seats: &[Seat]) -> Vec<Vec<usize>> {
    seats.iter().map(|seat| nics.share(seat)).collect()
}

fn ranks_on_each(nics: &Nics, shares: &[Vec<usize>]) -> Vec<usize> {
    let load = |nic| shares.iter().filter(|share| share.contains(&nic)).count();
    (0..nics.usable.len()).map(load).collect()
}

/// Whether each rank of one node has a subnet in common with each rank of the other.
fn all_meet(one: (&Nics, &[Vec<usize>]), other: (&Nics, &[Vec<usize>])) -> bool {
    let subnets = |(nics, shares): (&Nics, &[Vec<usize>])| {
        let of = |share: &Vec<usize>| {
            Vec::from_iter(share.iter().map(|&nic| nics.usable[nic].subnet.clone()))
        };
        std::collections::BTreeSet::from_iter(shares.iter().map(of))
    };
    let theirs = subnets(other);
    let meets_all = |own: &Vec<Subnet>| {
        let mut others = theirs.iter();
        others.all(|other| own.iter().any(|subnet| other.contains(subnet)))
    };
    subnets(one).iter().all(meets_all)
}

#[test]
fn on_big_nodes_each_rank_has_two_nics_and_each_nic_a_fair_load() {
    for (ranks, count, nodes) in [(56, 4, 4), (112, 8, 2), (192, 32, 2), (8, 8, 2)] {
        for binding in EVEN_BINDINGS {
            let (nics, seats) = (equal_nics(count, nodes), seats(ranks, nodes, binding));
            let shares = shares(&nics, &seats);
            assert!(shares.iter().all(|share| share.len() == 2));
            let (loads, fair) = (ranks_on_each(&nics, &shares), 2 * ranks / count);
            let is_fair = |load: &usize| load.abs_diff(fair) <= fair.div_ceil(3);
            assert!(loads.iter().all(is_fair), "{ranks} {binding:?}: {loads:?}");
        }
    }
}

#[test]
fn bound_ranks_have_only_near_nics() {
    let in_blocks = [(112, 8), (192, 32), (8, 32), (2, 8)].map(|size| (size, Binding::InBlocks));
    let in_turn = [(112, 8), (192, 32), (2, 8)].map(|size| (size, Binding::InTurn));
    for ((ranks, count), binding) in in_blocks.into_iter().chain(in_turn) {
        let nics = equal_nics(count, 2);
        for seat in seats(ranks, 2, binding) {
            let share = nics.share(&seat);
            let is_near = |&nic: &usize| seat.distance_to(&nics.usable[nic].slot) == 10;
            assert!(share.iter().all(is_near), "{seat:?}: {share:?}");
            assert_eq!(share.len(), 2.max(count / ranks));
        }
    }
}

#[test]
fn few_ranks_have_a_full_share_of_near_nics_however_they_are_bound() {
    let nics = equal_nics(32, 2);
    for seat in seats(8, 2, Binding::InTurn) {
        let is_near = |&nic: &usize| seat.distance_to(&nics.usable[nic].slot) == 10;
        assert_eq!(nics.share(&seat).into_iter().filter(is_near).count(), 4);
    }
}

#[test]
fn a_slow_nic_serves_one_rank_and_its_subnet_is_not_the_hub() {
    let mut nics = in_subnets_of_their_own(5);
    nics.usable[0].speed_mbit = Some(25_000);
    let loads = ranks_on_each(&nics, &shares(&nics, &seats(40, 2, Binding::InBlocks)));
    assert_eq!(loads[..2], [1, 40]);
}

#[test]
fn the_subnet_with_the_most_nics_is_the_hub() {
    let mut nics = equal_nics(12, 2);
    for (nic, number) in nics
        .usable
        .iter_mut()
        .zip([0, 0, 1, 1].into_iter().chain([2; 8]))
    {
        nic.subnet = subnet(number);
    }
    assert_eq!(nics.hub(), Some(&subnet(2)));
}

#[test]
fn with_two_subnets_each_rank_is_in_both_however_the_nics_are_divided() {
    for in_the_first in 1..8 {
        let mut nics = equal_nics(8, 2);
        for (number, nic) in nics.usable.iter_mut().enumerate() {
            nic.subnet = subnet(usize::from(number >= in_the_first));
        }
        for share in shares(&nics, &seats(32, 2, Binding::InBlocks)) {
            let subnet = |place: usize| &nics.usable[share[place]].subnet;
            assert_ne!(subnet(0), subnet(1), "{in_the_first}: {share:?}");
        }
    }
}

#[test]
fn a_node_whose_hub_is_down_or_slowed_still_reaches_the_others() {
    let seats = seats(16, 2, Binding::InBlocks);
    let sound = in_subnets_of_their_own(8);
    let mut down = in_subnets_of_their_own(8);
    down.lost.push(down.usable.remove(0));
    let mut slowed = in_subnets_of_their_own(8);
    slowed.usable[0].speed_mbit = Some(50_000);
    for ailing in [down, slowed] {
        let own = shares(&ailing, &seats);
        assert!(all_meet((&ailing, &own), (&sound, &shares(&sound, &seats))));
    }
}

/// What the nodes of a cluster have in common: each NIC's subnet and speed.
fn random_cabling(rng: &mut Rng) -> Vec<Nic> {
    let count = rng.usize(1..=MAX_RAILS);
    let subnets = [1, 2, rng.usize(1..=count), 250][rng.usize(..4)];
    let speeds = [
        Some(400_000),
        Some(200_000),
        Some(100_000),
        Some(25_000),
        None,
    ];
    let speeds = &speeds[..rng.usize(1..=speeds.len())];
    let nic = |_| Nic {
        subnet: subnet(rng.usize(..subnets)),
        speed_mbit: speeds[rng.usize(..speeds.len())],
        slot: Slot::default(),
    };
    (0..count).map(nic).collect()
}

/// A node with its own order of NICs, NUMA nodes, count of ranks and binding.
fn random_node(cabling: &[Nic], rng: &mut Rng) -> (Nics, Vec<Seat>) {
    let nodes = rng.usize(1..=8);
    let mut usable = cabling.to_vec();
    rng.shuffle(&mut usable);
    for nic in &mut usable {
        nic.slot.numa_node = (rng.u8(..8) > 0).then(|| rng.u32(..nodes as u32));
    }
    let most_ranks = [4, 40, 200][rng.usize(..3)];
    let uneven = [
        Binding::AllOnTheFirst,
        Binding::AtRandom(rng.u64(..1 << 32)),
    ];
    let binding = [&EVEN_BINDINGS[..], &uneven].concat()[rng.usize(..5)];
    let lost = Vec::new();
    let seats = seats(rng.usize(1..=most_ranks), nodes, binding);
    (Nics { usable, lost }, seats)
}

fn check_node(nics: &Nics, seats: &[Seat], shares: &[Vec<usize>], seed: u64) {
    let (count, ranks) = (nics.usable.len(), seats.len());
    let loads = ranks_on_each(nics, shares);
    assert!(!loads.contains(&0), "seed {seed}: a NIC is unused");
    let endpoints: usize = shares.iter().map(Vec::len).sum();
    assert_eq!(
        endpoints,
        loads.iter().sum::<usize>(),
        "seed {seed}: a NIC is taken twice"
    );
    let most = if ranks >= count {
        2 * ranks
    } else {
        2 * count + 3 * ranks
    };
    assert!(endpoints <= most, "seed {seed}: {endpoints} endpoints");
    for (seat, share) in seats.iter().zip(shares) {
        assert!(share.len() >= count.min(2), "seed {seed}: no failover");
        let merit = |nic: &Nic| (Reverse(nic.speed_mbit), seat.distance_to(&nic.slot));
        let own_best = share.iter().map(|&nic| merit(&nics.usable[nic])).min();
        if nics.hub().is_none() {
            let best = nics.usable.iter().map(merit).min();
            assert_eq!(
                own_best, best,
                "seed {seed}: not the nearest of the fastest"
            );
        }
    }
}

#[test]
fn on_random_clusters_every_nic_is_used_and_any_two_ranks_have_a_subnet_in_common() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let cabling = random_cabling(&mut rng);
        let [(one, own), (other, theirs)] = [(); 2].map(|()| {
            let (nics, seats) = random_node(&cabling, &mut rng);
            let shares = shares(&nics, &seats);
            check_node(&nics, &seats, &shares, seed);
            (nics, shares)
        });
        assert!(all_meet((&one, &own), (&one, &own)), "seed {seed}");
        assert!(all_meet((&one, &own), (&other, &theirs)), "seed {seed}");
    }
}
