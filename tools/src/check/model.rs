//! What a check learns about a cluster. These types travel between its processes,
//! and are the JSON that `--json` prints.

use std::net::IpAddr;
use std::time::Duration;

use plait_config::discovery::{IpNet, SharedPort};
use serde::{Deserialize, Serialize};

use crate::exercise::stream::Tally;

/// In the error of a test that got as far as its large messages.
pub const ONLY_SMALL: &str = "small messages pass and large ones do not";

/// The options that every process of a check shares.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Options {
    pub timeout: Duration,
    pub rail_timeout: Duration,
    pub seconds: Duration,
    pub slow_below: f64,
    pub port: u16,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Node {
    pub name: String,
    pub rails: Vec<Rail>,
    pub unused: Vec<Unused>,
    /// Why libfabric does not offer plait here. The rails are tested all the same.
    pub provider_error: Option<String>,
    pub shared_ports: Vec<SharedPort>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Rail {
    /// As in `FI_PLAIT_RAILS`: `tcp:eth0`.
    pub name: String,
    pub interface: Option<String>,
    /// With the length of its prefix.
    pub address: Option<(IpAddr, u8)>,
    /// What the link claims.
    pub speed_mbit: Option<u64>,
    #[serde(default)]
    pub mtu: Option<u32>,
    #[serde(default, rename = "standby")]
    pub is_standby: bool,
    #[serde(default)]
    pub answers_arp_for_others: bool,
    /// Nobody has named it.
    #[serde(default, rename = "automatic")]
    pub is_automatic: bool,
}

/// An interface that plait passes over.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Unused {
    pub name: String,
    pub reason: String,
    /// Whether it was passed over for a defect, and not by choice.
    pub broken: bool,
    /// Whether `FI_PLAIT_RAILS` asks for it.
    pub wanted: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Pair {
    pub hosts: [String; 2],
    pub rails: Vec<RailTest>,
    /// Over plait itself, with all rails. Not tried if none of them works, or a host lacks it.
    pub linked: Option<Measurement>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RailTest {
    /// The rail's name on each host.
    pub ends: [String; 2],
    /// The rail of the second host that the first one's cable leads to, if it is not `ends[1]`.
    pub cabled_to: Option<String>,
    /// Other pairings may work as well, so ends that differ in name show nothing.
    #[serde(skip)]
    pub is_arbitrary: bool,
    /// The two hosts' candidates that were tested.
    #[serde(skip)]
    pub addresses: [usize; 2],
    /// Neither a subnet nor a route says that the ends should reach each other.
    #[serde(skip)]
    pub is_guess: bool,
    #[serde(skip)]
    pub is_link_local: bool,
    /// For each end, another rail of its host that hears the same broadcasts.
    #[serde(skip)]
    pub neighbours: [Option<String>; 2],
    /// For each end whose packets do not leave by its own interface, the cure.
    #[serde(skip)]
    pub missing_routes: [Option<String>; 2],
    #[serde(flatten)]
    pub measurement: Measurement,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Measurement {
    pub latency_us: Option<f64>,
    /// From the first host to the second, and back. Absent after an error.
    pub bandwidth_mbit: Option<[f64; 2]>,
    pub stream: Option<Tally>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    UnreachableHost,
    NoRails,
    NoProvider,
    DeadRail,
    SlowRail,
    SwappedRails,
    Islands,
    LinkedEndpoint,
    MissingRail,
    SharedAddress,
    SharedPort,
    MissingRoute,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub hosts: Vec<String>,
    pub rails: Vec<String>,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub ok: bool,
    pub faults: Vec<Finding>,
    /// Worth knowing, but no reason to fail.
    pub warnings: Vec<Finding>,
    pub rounds: usize,
    pub hosts: Vec<Node>,
    pub pairs: Vec<Pair>,
}

impl Node {
    pub fn rail(&self, name: &str) -> Option<&Rail> {
        self.rails.iter().find(|rail| rail.name == name)
    }
}

impl Rail {
    pub fn subnet(&self) -> Option<IpNet> {
        let (ip, prefix_len) = self.address?;
        Some(IpNet::new(ip, prefix_len).ok()?.trunc())
    }

    pub fn provider(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }
}

impl Measurement {
    pub fn failed(error: String) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }

    pub fn works(&self) -> bool {
        self.error.is_none()
    }

    /// The bandwidth of the slower direction.
    pub fn mbit(&self) -> Option<f64> {
        self.bandwidth_mbit.map(|[there, back]| there.min(back))
    }
}

impl Finding {
    pub fn new(kind: Kind, hosts: &[&str], rails: &[&str], message: String) -> Self {
        let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        Self {
            kind,
            hosts: owned(hosts),
            rails: owned(rails),
            message,
        }
    }

    pub fn unreachable(host: &str, why: &str) -> Self {
        Self::new(
            Kind::UnreachableHost,
            &[host],
            &[],
            format!("unreachable host: {host} {why}"),
        )
    }
}

impl Report {
    pub fn node(&self, name: &str) -> &Node {
        self.hosts
            .iter()
            .find(|node| node.name == name)
            .expect("a pair names known hosts")
    }
}
