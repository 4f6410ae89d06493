//! Which launcher started this rank, and the program that can tell its version.

use std::path::PathBuf;
use std::{fs, iter};

use nix::unistd::getppid;

use crate::job::Job;

/// A program above a rank, and the one in the same folder that answers to `--version`.
const PROGRAMS: [(&str, &str); 6] = [
    ("orterun", "orterun"),
    ("orted", "orterun"),
    ("prte", "ompi_info"),
    ("prterun", "ompi_info"),
    ("prted", "ompi_info"),
    ("hydra_pmi_proxy", "mpiexec.hydra"),
];

pub fn program() -> Option<PathBuf> {
    if Job::detect()?.by_srun {
        return Some("srun".into());
    }
    ancestors().find_map(|pid| {
        let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let (_, sibling) = PROGRAMS.iter().find(|(name, _)| path.ends_with(name))?;
        Some(path.with_file_name(sibling))
    })
}

/// A wrapper script may stand between the launcher and the rank.
fn ancestors() -> impl Iterator<Item = i32> {
    iter::successors(Some(getppid().as_raw()), |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        parent.trim().parse().ok()
    })
}

/// One line, from what [`program`] printed.
pub fn summarize(output: &str) -> String {
    let mut lines = output.lines();
    let first = lines.next().unwrap_or("unknown");
    match lines.find_map(|line| line.trim().strip_prefix("Version:")) {
        Some(version) if first.starts_with("HYDRA") => format!("HYDRA {}", version.trim()),
        _ => first.into(),
    }
}
