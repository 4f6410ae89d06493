//! Which job this process belongs to: a name that all its ranks arrive at without talking.

use std::{env, fs};

use serde::{Deserialize, Serialize};

const ALLOCATION: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
/// Shells and wrappers may stand between a rank and its launcher's daemon.
const MOST_ANCESTORS: usize = 16;

/// Its texts are fit for a file's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Of one run of a launcher. Ranks that it spawns later have it too.
    pub id: Option<String>,
    /// The batch system's id, which may cover many such runs.
    pub allocation: Option<String>,
    /// 0 for the first ranks, and more for those of an `MPI_Comm_spawn`.
    pub spawn: u32,
}

impl Job {
    pub fn of_this_process() -> Self {
        Self::told_by(|name| env::var(name).ok(), hydra_proxy)
    }

    /// The MPIs come ahead of Slurm: under `mpirun` in an allocation, the step is a daemon's.
    fn told_by(
        read: impl Fn(&str) -> Option<String>,
        proxy: impl FnOnce() -> Option<Vec<String>>,
    ) -> Self {
        let read = |name: &str| read(name).filter(|value| !value.is_empty());
        let first = |id| Some((id, 0));
        let launch = read("OMPI_MCA_orte_hnp_uri")
            .and_then(|uri| open_mpi_4(&uri, &read("OMPI_MCA_ess_base_jobid")?))
            .or_else(|| open_mpi_5(&read("PMIX_NAMESPACE")?))
            .or_else(|| read("MPI_LOCALRANKID").and_then(|_| hydra(&proxy()?)))
            .or_else(|| first(read("PALS_APID")?))
            .or_else(|| {
                let (job, step) = (read("SLURM_JOB_ID")?, read("SLURM_STEP_ID")?);
                first(format!("{job}.{step}"))
            })
            .or_else(|| first(read("PMIX_NAMESPACE")?))
            .or_else(|| first(read("TORCHELASTIC_RUN_ID").filter(|id| id != "none")?));
        let is_spawned = read("PMI_SPAWNED").is_some_and(|value| value != "0");
        Self {
            id: launch.as_ref().map(|(id, _)| tame(id)),
            allocation: ALLOCATION.into_iter().find_map(read).as_deref().map(tame),
            // One proxy of a newer hydra starts all groups.
            spawn: (launch.map_or(0, |(_, spawn)| spawn)).max(is_spawned.into()),
        }
    }
}

/// The number's upper half is a hash that stands for mpirun, and too short without mpirun's port.
fn open_mpi_4(uri: &str, number: &str) -> Option<(String, u32)> {
    let number: u32 = number.parse().ok()?;
    let port = uri.rsplit(':').next()?;
    let id = format!("ompi-{}-{port}", number >> 16);
    Some((id, (number & 0xffff).saturating_sub(1)))
}

/// `prterun-HOST-PID@1`. Other servers run unrelated jobs under one name.
fn open_mpi_5(namespace: &str) -> Option<(String, u32)> {
    let (launcher, number) = namespace.strip_prefix("prterun-")?.rsplit_once('@')?;
    let spawn = number.parse::<u32>().ok()?.saturating_sub(1);
    Some((format!("ompi-{launcher}"), spawn))
}

/// MPICH and Intel MPI put no id in the environment, but each proxy is told where mpiexec listens.
fn hydra(words: &[String]) -> Option<(String, u32)> {
    let option = |name| words.iter().skip_while(|word| *word != name).nth(1);
    let mpiexec = match option("--control-port") {
        Some(place) => place.replace(':', "-"),
        None => {
            let (host, port) = (option("--upstream-host")?, option("--upstream-port")?);
            format!("{host}-{port}")
        }
    };
    let spawn = option("--pgid").and_then(|group| group.parse().ok());
    Some((format!("hydra-{mpiexec}"), spawn.unwrap_or(0)))
}

/// The command line of the nearest ancestor that is a proxy of hydra's.
fn hydra_proxy() -> Option<Vec<String>> {
    let parent = |pid: &String| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some(parent.trim().to_owned())
    };
    let mut ancestors = std::iter::successors(Some("self".to_owned()), parent).take(MOST_ANCESTORS);
    ancestors.find_map(|pid| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let words = Vec::from_iter(String::from_utf8_lossy(&line).split('\0').map(String::from));
        words[0].ends_with("hydra_pmi_proxy").then_some(words)
    })
}

fn tame(text: &str) -> String {
    let is_odd = |letter: char| !letter.is_alphanumeric() && !"-_.@".contains(letter);
    let text = text.trim_start_matches('.').replace(is_odd, "_");
    text.chars().take(100).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `environment` is `NAME=VALUE` words.
    fn job_in(environment: &str, proxy: &str) -> Job {
        let read = |name: &str| {
            let mut variables = environment.split(' ').filter_map(|it| it.split_once('='));
            Some(variables.find(|(key, _)| *key == name)?.1.into())
        };
        Job::told_by(read, || Some(proxy.split(' ').map(String::from).collect()))
    }

    #[test]
    fn a_spawned_rank_has_the_id_of_its_parents_whatever_the_step_around_it() {
        let step = "SLURM_JOB_ID=4711 SLURM_STEP_ID=3";
        let four = "OMPI_MCA_orte_hnp_uri=1.0;tcp://a:583 OMPI_MCA_ess_base_jobid=466485250";
        let proxy = "hydra_pmi_proxy --control-port a:460 --pgid 0";
        for (launcher, id) in [
            (four, "ompi-7118-583"),
            ("PMIX_NAMESPACE=prterun-a-305@2", "ompi-a-305"),
            ("MPI_LOCALRANKID=0 PMI_SPAWNED=1", "hydra-a-460"),
        ] {
            let expected = Job {
                id: Some(id.into()),
                allocation: Some("4711".into()),
                spawn: 1,
            };
            assert_eq!(job_in(&format!("{step} {launcher}"), proxy), expected);
        }
    }

    #[test]
    fn each_step_of_srun_is_a_job() {
        let step = "SLURM_JOB_ID=4711 SLURM_STEP_ID=3 PMIX_NAMESPACE=slurm.pmix.4711.3";
        assert_eq!(job_in(step, "").id.unwrap(), "4711.3");
        assert_eq!(job_in("", ""), Job::default());
    }

    #[test]
    fn an_id_cannot_lead_out_of_a_directory() {
        let job = job_in("PBS_JOBID=../../12[3].head", "");
        assert_eq!(job.allocation.unwrap(), "_.._12_3_.head");
    }
}
