//! Where a rank sits on its node, and which rails it takes under a cap: the nearest to its GPU
//! or its NUMA node, and among equally near ones a share that moves on from rank to rank. Ranks never confer.

use std::fs;
use std::path::Path;

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;

use super::gpu::Gpu;
use super::interfaces::{PCI_DEVICES, entries};
use crate::launcher;

const NUMA_NODES: &str = "/sys/devices/system/node";

/// Where a rank sits on its node.
#[derive(Clone, Debug)]
pub struct Seat {
    pub(super) local_rank: usize,
    /// How many the node has: 1 if no launcher tells.
    pub(super) ranks: usize,
    /// Each NUMA node that has processors, and how far it is from the rank's. Empty for a rank
    /// that is not bound within one node.
    pub(super) distances: Vec<(u32, u32)>,
    pub(super) gpu: Gpu,
}

/// Where a NIC is plugged in.
#[derive(Clone, Debug, Default)]
pub(super) struct Slot {
    pub numa_node: Option<u32>,
    pub pci_address: Option<String>,
}

impl Seat {
    pub fn of_this_process() -> Self {
        let place = launcher::local_place();
        let allowed = sched_getaffinity(Pid::from_raw(0));
        let may_run_on = |cpu| allowed.is_ok_and(|set| set.is_set(cpu) == Ok(true));
        Self {
            local_rank: place.map_or_else(std::process::id, |place| place.rank) as usize,
            ranks: place.map_or(1, |place| place.ranks as usize),
            distances: read_distances(Path::new(NUMA_NODES), may_run_on),
            gpu: Gpu::default(),
        }
    }

    /// For a rank whose buffers are on the GPU at that PCI address. That counts, and not its core.
    pub fn beside_gpu(self, pci_address: Option<&str>) -> Self {
        match pci_address.and_then(|address| Gpu::at(Path::new(PCI_DEVICES), address)) {
            Some(gpu) => self.beside(gpu, Path::new(NUMA_NODES)),
            None => self,
        }
    }

    fn beside(self, gpu: Gpu, sysfs: &Path) -> Self {
        let home = gpu
            .numa_node
            .and_then(|node| cpus(sysfs, node).first().copied());
        let distances = home.map(|first| read_distances(sysfs, |cpu| cpu == first as usize));
        Self {
            distances: distances.unwrap_or(self.distances),
            gpu,
            ..self
        }
    }

    /// Those of so many ranks, if they were bound to this machine's NUMA nodes in equal blocks.
    pub fn in_blocks(ranks: usize) -> Vec<Self> {
        let sysfs = Path::new(NUMA_NODES);
        let nodes = numbered(sysfs, "node").into_iter();
        let homes: Vec<_> = nodes
            .filter_map(|node| cpus(sysfs, node).first().copied())
            .map(|first| read_distances(sysfs, |cpu| cpu == first as usize))
            .collect();
        let seat = |local_rank| {
            let home = homes.get(local_rank * homes.len() / ranks);
            Self {
                local_rank,
                ranks,
                distances: home.cloned().unwrap_or_default(),
                gpu: Gpu::default(),
            }
        };
        (0..ranks).map(seat).collect()
    }

    /// A rail on no known node counts as just beyond the rank's own, which is at 10. Each bridge that it
    /// shares with the GPU brings it one nearer.
    pub(super) fn distance_to(&self, slot: &Slot) -> u32 {
        let address = slot.pci_address.as_deref();
        let bridges = address.map_or(0, |it| self.gpu.bridges_shared_with(it));
        let known = self
            .distances
            .iter()
            .find(|(other, _)| Some(*other) == slot.numa_node);
        known
            .map_or(11, |(_, distance)| *distance)
            .saturating_sub(bridges)
    }

    /// For each rail, whether none is nearer.
    pub(super) fn near(&self, rails: &[Slot]) -> Vec<bool> {
        let least = rails.iter().map(|slot| self.distance_to(slot)).min();
        rails
            .iter()
            .map(|slot| Some(self.distance_to(slot)) == least)
            .collect()
    }

    /// The indices of at most `cap` rails, in rising order.
    pub(super) fn choose(&self, rails: &[Slot], cap: usize) -> Vec<usize> {
        let distance = |rail: &usize| self.distance_to(&rails[*rail]);
        let mut by_distance: Vec<_> = (0..rails.len()).collect();
        by_distance.sort_by_key(distance);
        let mut chosen = Vec::new();
        for equals in by_distance.chunk_by(|a, b| distance(a) == distance(b)) {
            let count = equals.len().min(cap - chosen.len());
            let first = self.first_of(equals.len(), count);
            chosen.extend(equals.iter().cycle().skip(first).take(count));
        }
        chosen.sort_unstable();
        chosen
    }

    /// Where this rank begins, if each takes `count` of so many equal rails.
    pub(super) fn first_of(&self, equals: usize, count: usize) -> usize {
        self.turn(equals / gcd(equals, count)) * count % equals
    }

    /// Which of `shares` is this rank's. Launchers deal ranks to NUMA nodes in blocks or in
    /// turn; in turn, one node's ranks would all get the same share. Skipping one whenever both
    /// cycles come round together makes either way even.
    fn turn(&self, shares: usize) -> usize {
        let nodes = self.distances.len().max(1);
        let both_cycles = nodes * shares / gcd(nodes, shares);
        (self.local_rank + self.local_rank / both_cycles) % shares
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The entries of `folder` named `prefix` and a number, as those numbers in rising order.
fn numbered(folder: &Path, prefix: &str) -> Vec<u32> {
    let number = |entry: fs::DirEntry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix(prefix)?
            .parse()
            .ok()
    };
    let mut numbers: Vec<_> = entries(folder).filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}

fn cpus(sysfs: &Path, node: u32) -> Vec<u32> {
    numbered(&sysfs.join(format!("node{node}")), "cpu")
}

fn read_distances(sysfs: &Path, may_run_on: impl Fn(usize) -> bool) -> Vec<(u32, u32)> {
    let nodes = numbered(sysfs, "node");
    let cpus = |node: u32| cpus(sysfs, node);
    let is_home = |node: &&u32| cpus(**node).into_iter().any(|cpu| may_run_on(cpu as usize));
    let homes: Vec<_> = nodes.iter().filter(is_home).collect();
    let [home] = homes[..] else {
        return Vec::new();
    };
    let row = fs::read_to_string(sysfs.join(format!("node{home}/distance"))).unwrap_or_default();
    let distances = row.split_whitespace().map_while(|text| text.parse().ok());
    let pairs = nodes.iter().copied().zip(distances);
    pairs.filter(|(node, _)| !cpus(*node).is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rank on NUMA node `home` of `nodes`, where neighbours in a pair are nearer than others.
    fn seat(local_rank: usize, home: u32, nodes: u32) -> Seat {
        let distance = |node: u32| match node {
            _ if node == home => 10,
            _ if node / 2 == home / 2 => 12,
            _ => 32,
        };
        let distances = (0..nodes).map(|node| (node, distance(node))).collect();
        Seat {
            local_rank,
            ranks: local_rank + 1,
            distances,
            gpu: Gpu::default(),
        }
    }

    fn on(node: u32) -> Slot {
        Slot {
            numa_node: Some(node),
            pci_address: None,
        }
    }

    fn ranks_on_each_rail(
        seats: impl Iterator<Item = Seat>,
        rails: &[Slot],
        cap: usize,
    ) -> Vec<usize> {
        let mut counts = vec![0; rails.len()];
        for rail in seats.flat_map(|seat| seat.choose(rails, cap)) {
            counts[rail] += 1;
        }
        counts
    }

    #[test]
    fn a_rank_takes_the_rails_of_its_own_node_and_then_the_next_nearest() {
        let rails = [0, 1, 2, 3].map(on);
        assert_eq!(seat(0, 3, 4).choose(&rails, 1), [3]);
        assert_eq!(seat(0, 3, 4).choose(&rails, 2), [2, 3]);
        assert_eq!(seat(0, 3, 4).choose(&rails, 9), [0, 1, 2, 3]);
        assert_eq!(seat(0, 3, 4).near(&rails), [false, false, false, true]);
    }

    #[test]
    fn a_rank_whose_node_has_no_rail_takes_the_nearest_that_there_is() {
        let rails = [0, 2].map(on);
        assert_eq!(seat(0, 3, 4).choose(&rails, 1), [1]);
        assert_eq!(seat(0, 3, 4).near(&rails), [false, true]);
    }

    #[test]
    fn unbound_ranks_cover_all_rails_evenly() {
        for (count, cap) in [(4, 1), (4, 2), (4, 3), (5, 2), (16, 6)] {
            let rails: Vec<_> = (0..count).map(|rail| on(rail as u32 % 2)).collect();
            let unbound = |local_rank| seat(local_rank, 0, 0);
            let seats = (0..count).map(unbound);
            assert_eq!(ranks_on_each_rail(seats, &rails, cap), vec![cap; count]);
            assert_eq!(unbound(0).near(&rails), vec![true; count]);
        }
    }

    #[test]
    fn bound_ranks_cover_all_rails_evenly_whether_dealt_in_blocks_or_in_turn() {
        for (nodes, rails_a_node, cap) in [(2, 2, 1), (2, 4, 1), (2, 4, 2), (4, 2, 1), (2, 3, 2)] {
            let rails: Vec<_> = (0..nodes * rails_a_node)
                .map(|rail| on(rail % nodes))
                .collect();
            let ranks = 2 * nodes * rails_a_node;
            let in_blocks =
                (0..ranks).map(|rank| seat(rank as usize, rank / (ranks / nodes), nodes));
            let in_turn = (0..ranks).map(|rank| seat(rank as usize, rank % nodes, nodes));
            let even = vec![2 * cap; rails.len()];
            assert_eq!(ranks_on_each_rail(in_blocks, &rails, cap), even);
            assert_eq!(ranks_on_each_rail(in_turn, &rails, cap), even);
        }
    }

    #[test]
    fn a_rank_with_a_gpu_takes_the_rail_behind_its_switch_and_then_one_of_its_node() {
        let sysfs = tempfile::tempdir().unwrap();
        let (root, devices) = (sysfs.path(), sysfs.path().join("devices"));
        for folder in ["node0/cpu0", "node1/cpu1", "devices"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        let places = [
            "pci0/far",
            "pci1/port/switch/a/gpu",
            "pci1/port/switch/b/close",
            "pci1/other/local",
        ];
        for place in places.iter().flat_map(|place| Path::new(place).ancestors()) {
            fs::create_dir_all(root.join(place)).unwrap();
            if place.iter().count() > 1 {
                let _ = std::os::unix::fs::symlink(
                    root.join(place),
                    devices.join(place.file_name().unwrap()),
                );
            }
        }
        fs::write(devices.join("gpu/numa_node"), "1\n").unwrap();
        fs::write(root.join("node1/distance"), "21 10\n").unwrap();
        let rails = [("far", 0), ("local", 1), ("close", 1)].map(|(name, node)| Slot {
            pci_address: Some(name.into()),
            ..on(node)
        });
        assert_eq!(seat(0, 0, 2).choose(&rails, 1), [0]);
        let seat = seat(0, 0, 2).beside(Gpu::at(&devices, "gpu").unwrap(), root);
        assert_eq!(seat.choose(&rails, 1), [2]);
        assert_eq!(seat.choose(&rails, 2), [1, 2]);
    }

    #[test]
    fn a_rank_has_a_home_only_if_it_is_bound_within_one_node() {
        let sysfs = tempfile::tempdir().unwrap();
        for folder in [
            "node0/cpu0",
            "node0/cpu1",
            "node2/cpu2",
            "node2/cpulist",
            "node3/memory0",
        ] {
            fs::create_dir_all(sysfs.path().join(folder)).unwrap();
        }
        fs::write(sysfs.path().join("node2/distance"), "21 10 40\n").unwrap();
        assert_eq!(
            read_distances(sysfs.path(), |cpu| cpu == 2),
            [(0, 21), (2, 10)]
        );
        assert_eq!(read_distances(sysfs.path(), |cpu| cpu >= 1), []);
    }
}
