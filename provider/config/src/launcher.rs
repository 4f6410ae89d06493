//! This process's place in the job, as its launcher tells it through the environment.

/// Slurm comes last: under `mpirun` in an allocation its variables describe the launch daemon.
const RANK: [&str; 5] = [
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

/// Each launcher's variables for the rank on this node, and for the count of ranks there.
const LOCAL: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", SLURM_COUNTS),
];

/// torchrun is itself started by one of the others, once on each node. Its names are so plain that
/// they count only together.
const TORCHRUN: (&str, &str) = ("LOCAL_RANK", "LOCAL_WORLD_SIZE");

/// The count for each node of the step, such as `56(x3),40`. A batch script, which runs alone, has
/// only the allocation's.
const SLURM_COUNTS: &str = "SLURM_STEP_TASKS_PER_NODE";

/// A rank's place among those on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalPlace {
    pub rank: u32,
    /// Where the launcher does not tell, the least that `rank` allows.
    pub ranks: u32,
}

/// The rank within the whole job.
pub fn rank() -> Option<u32> {
    first_number(&RANK, |name| std::env::var(name).ok())
}

/// The rank among those on this node.
pub fn local_rank() -> Option<u32> {
    local_place().map(|place| place.rank)
}

pub fn local_place() -> Option<LocalPlace> {
    local_place_in(|name| std::env::var(name).ok())
}

/// The host's name without its domain.
pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    shorten(&name.to_string_lossy()).into()
}

fn first_number(names: &[&str], read: impl Fn(&str) -> Option<String>) -> Option<u32> {
    names
        .iter()
        .find_map(|name| read(name)?.trim().parse().ok())
}

fn local_place_in(read: impl Fn(&str) -> Option<String>) -> Option<LocalPlace> {
    let number = |name| first_number(&[name], &read);
    let torchrun = number(TORCHRUN.1).map(|_| TORCHRUN);
    let mut launchers = torchrun.into_iter().chain(LOCAL);
    let (rank, count) = launchers.find_map(|(rank, count)| Some((number(rank)?, count)))?;
    let ranks = match count {
        SLURM_COUNTS => read(count).and_then(|list| slurm_count(&list, number("SLURM_NODEID")?)),
        _ => number(count),
    };
    let ranks = ranks.unwrap_or(0).max(rank.checked_add(1)?);
    Some(LocalPlace { rank, ranks })
}

fn slurm_count(list: &str, mut node: u32) -> Option<u32> {
    for run in list.trim().split(',') {
        let (count, nodes) = match run.split_once("(x") {
            Some((count, nodes)) => (count, nodes.strip_suffix(')')?.parse().ok()?),
            None => (run, 1),
        };
        if node < nodes {
            return count.parse().ok();
        }
        node -= nodes;
    }
    None
}

fn shorten(host: &str) -> &str {
    match host.split('.').next() {
        _ if host.parse::<std::net::Ipv4Addr>().is_ok() => host,
        None | Some("") => "unknown",
        Some(short) => short,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_in(environment: &[(&str, &str)]) -> Option<u32> {
        first_number(&RANK, |name| {
            let found = environment.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_mpi_launcher_outranks_the_allocation_around_it() {
        assert_eq!(
            rank_in(&[("SLURM_PROCID", "1"), ("PMI_RANK", "6")]),
            Some(6)
        );
        assert_eq!(rank_in(&[("SLURM_PROCID", "1")]), Some(1));
    }

    #[test]
    fn a_rank_that_is_no_number_is_skipped() {
        assert_eq!(
            rank_in(&[("PMIX_RANK", "-1"), ("PALS_RANKID", "3")]),
            Some(3)
        );
        assert_eq!(rank_in(&[("PMIX_RANK", "")]), None);
    }

    /// `environment` is `NAME=VALUE` words.
    fn place_in(environment: &str) -> Option<(u32, u32)> {
        let place = local_place_in(|name| {
            let mut variables = environment.split(' ').filter_map(|it| it.split_once('='));
            Some(variables.find(|(key, _)| *key == name)?.1.into())
        });
        place.map(|place| (place.rank, place.ranks))
    }

    #[test]
    fn the_count_of_ranks_comes_from_the_launcher_that_started_the_process() {
        let daemon = "SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=1(x4)";
        for launcher in [
            "OMPI_COMM_WORLD_LOCAL_RANK=3 OMPI_COMM_WORLD_LOCAL_SIZE=8",
            "MPI_LOCALRANKID=3 MPI_LOCALNRANKS=8",
            "PMI_LOCAL_RANK=3 PMI_LOCAL_SIZE=8",
            "PALS_LOCAL_RANKID=3 PALS_LOCAL_SIZE=8",
            "LOCAL_RANK=3 LOCAL_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=0",
        ] {
            let environment = format!("{daemon} {launcher}");
            assert_eq!(place_in(&environment), Some((3, 8)), "{launcher}");
        }
        assert_eq!(place_in(&format!("{daemon} LOCAL_RANK=3")), Some((0, 1)));
        assert_eq!(place_in("LOCAL_WORLD_SIZE=8"), None);
    }

    #[test]
    fn slurm_tells_the_count_of_each_node() {
        let step = "SLURM_LOCALID=2 SLURM_STEP_TASKS_PER_NODE=56(x3),40,8(x2)";
        let counts = [0, 2, 3, 4, 5].map(|node| place_in(&format!("{step} SLURM_NODEID={node}")));
        assert_eq!(counts, [56, 56, 40, 8, 8].map(|ranks| Some((2, ranks))));
        let script = "SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_TASKS_PER_NODE=56";
        assert_eq!(place_in(script), Some((0, 1)));
    }

    #[test]
    fn a_count_that_is_missing_or_wrong_is_the_least_that_the_rank_allows() {
        for environment in [
            "MPI_LOCALRANKID=5",
            "MPI_LOCALRANKID=5 MPI_LOCALNRANKS=0",
            "MPI_LOCALRANKID=5 MPI_LOCALNRANKS=many",
            "SLURM_LOCALID=5 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=8(x2)",
            "SLURM_LOCALID=5 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=8(x",
        ] {
            assert_eq!(place_in(environment), Some((5, 6)), "{environment}");
        }
    }

    #[test]
    fn a_host_name_loses_its_domain_but_an_address_stays_whole() {
        assert_eq!(shorten("node-a.example.org"), "node-a");
        assert_eq!(shorten("10.0.0.7"), "10.0.0.7");
    }
}
