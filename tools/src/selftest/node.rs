//! What a report says of a node: its system, which an agent reads, and its libfabric and rails,
//! which only a worker may ask for.

use std::collections::BTreeMap;
use std::{env, fs};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use plait_ffi::{API_VERSION, Info, library_version, sys};
use serde::{Deserialize, Serialize};

use super::secrets;
use crate::check::model::{Rail, Unused};
use crate::check::pairing::Candidate;
use crate::check::survey::Survey;
use crate::{job, table};

/// The variables that libfabric, its providers and their drivers read begin so.
const SETTINGS: [&str; 12] = [
    "FI_",
    "OFI_",
    "SLINGSHOT_",
    "CXI_",
    "EFA_",
    "RDMAV_",
    "IBV_",
    "MLX5_",
    "PSM",
    "HFI_",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
];

/// An agent's greeting.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct System {
    pub host: String,
    pub plait: String,
    pub kernel: String,
    pub distribution: String,
    /// Those on which the rank may run.
    pub cpus: String,
    /// `ulimit -l`, which bounds registrations.
    pub locked_memory: String,
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Inventory {
    pub libfabric: String,
    /// Each one's version, by its name.
    pub providers: BTreeMap<String, String>,
    pub rails: Vec<Rail>,
    pub passed_over: Vec<Unused>,
    pub candidates: Vec<Candidate>,
    /// Why plait would not start here.
    pub defect: Option<String>,
}

impl System {
    pub fn read() -> Self {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let is_setting = |name: &str| SETTINGS.iter().any(|start| name.starts_with(start));
        Self {
            host: job::host_name(),
            plait: env!("CARGO_PKG_VERSION").into(),
            kernel: format!("Linux {} {}", release.trim(), env::consts::ARCH),
            distribution: field("/etc/os-release", "PRETTY_NAME="),
            cpus: field("/proc/self/status", "Cpus_allowed_list:"),
            locked_memory: match getrlimit(Resource::RLIMIT_MEMLOCK) {
                Ok((RLIM_INFINITY, _)) => "unlimited".into(),
                Ok((limit, _)) => table::bytes(limit),
                Err(error) => error.to_string(),
            },
            environment: secrets::censored_environment()
                .filter(|(name, _)| is_setting(name))
                .collect(),
        }
    }
}

/// The rest of the file's line that begins with `start`.
fn field(path: &str, start: &str) -> String {
    let text = fs::read_to_string(path).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(start));
    value.unwrap_or("unknown").trim().trim_matches('"').into()
}

impl Inventory {
    pub fn take() -> Self {
        let survey = Survey::take();
        let loaded = Info::get(API_VERSION, None, None, sys::FI_PROV_ATTR_ONLY, None);
        let providers = loaded.iter().flat_map(Info::iter).map(|provider| {
            let name = provider.provider_name().to_owned();
            (name, version(provider.fabric().prov_version))
        });
        Self {
            libfabric: version(library_version()),
            providers: providers.collect(),
            rails: survey.rails,
            passed_over: survey.unused,
            candidates: survey.candidates,
            defect: survey.defect,
        }
    }
}

fn version(packed: u32) -> String {
    let (major, minor) = sys::version_parts(packed);
    format!("{major}.{minor}")
}
