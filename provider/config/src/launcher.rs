//! This process's place in the job, as its launcher tells it through the environment.

/// Slurm comes last: under `mpirun` in an allocation its variables describe the launch daemon.
const RANK: [&str; 5] = [
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

const LOCAL_RANK: [&str; 5] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PMI_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

/// The rank within the whole job.
pub fn rank() -> Option<u32> {
    first_number(&RANK, |name| std::env::var(name).ok())
}

/// The rank among those on this node.
pub fn local_rank() -> Option<u32> {
    first_number(&LOCAL_RANK, |name| std::env::var(name).ok())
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

    #[test]
    fn a_host_name_loses_its_domain_but_an_address_stays_whole() {
        assert_eq!(shorten("node-a.example.org"), "node-a");
        assert_eq!(shorten("10.0.0.7"), "10.0.0.7");
    }
}
