//! What the coordinator, the agents and their workers say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::node::Inventory;
use crate::exercise::Side;
use crate::exercise::link::Window;
use crate::exercise::stream::Tally;

/// Rank 0's options hold for all.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Options {
    pub largest: usize,
    pub messages: u32,
    pub seconds: Duration,
    pub timeout: Duration,
    pub rail_timeout: Duration,
}

impl Options {
    /// How long a worker may be silent. It notices a lack of progress by itself, and sooner.
    pub fn silence_limit(&self) -> Duration {
        self.timeout + self.rail_timeout + 10 * self.seconds
    }

    /// How often a worker shows that a long step still advances.
    pub fn progress_interval(&self) -> Duration {
        (self.timeout / 2).min(Duration::from_secs(1))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Order,
    Sizes,
    WriteRead,
    Atomics,
    Speed,
}

impl Check {
    pub const ALL: [Self; 5] = [
        Self::Order,
        Self::Sizes,
        Self::WriteRead,
        Self::Atomics,
        Self::Speed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Order => "order",
            Self::Sizes => "sizes",
            Self::WriteRead => "write-read",
            Self::Atomics => "atomics",
            Self::Speed => "speed",
        }
    }
}

/// What one side opens its endpoint on.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Plait,
    /// plait with this value of `FI_PLAIT_RAILS`.
    PlaitOver(String),
    /// The own provider of the rail with this label.
    BareRail(String),
}

/// What an agent starts a process for.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Task {
    /// `plait info`, for its output.
    Info,
    /// The launcher's `--version`, for its output.
    LauncherVersion,
    Work(Work),
}

/// A worker's first line.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Work {
    Survey,
    Check(Assignment),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Assignment {
    pub check: Check,
    pub subject: Subject,
    pub side: Side,
    pub options: Options,
}

/// From the coordinator to an agent, which has at most one child at a time.
#[derive(Debug, Deserialize, Serialize)]
pub enum Order {
    Start(Task),
    Tell(Cue),
    Kill,
    Leave,
}

/// To a worker that has opened its endpoint.
#[derive(Debug, Deserialize, Serialize)]
pub enum Cue {
    Run(Contact),
    /// The other side has failed.
    Stop,
    /// Both sides are done, so nothing is on its way to either.
    Close,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Contact {
    pub address: Vec<u8>,
    pub window: Window,
    pub largest_message: usize,
}

/// From a worker, through its agent, to the coordinator.
#[derive(Debug, Deserialize, Serialize)]
pub enum Event {
    Surveyed(Inventory),
    /// What the worker is about to do, as in "while reading 4096 B".
    Doing(String),
    Opened(Contact),
    /// The rail's provider lacks what the check needs.
    NotOffered,
    Done(Findings),
    Failed(String),
    Stopped,
    /// The agent's last word on each child.
    Ended(Ending),
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Ending {
    /// As in "the process was killed by SIGABRT"; none after an exit status of 0.
    pub mishap: Option<String>,
    /// Its stdout and stderr.
    pub output: String,
}

/// What one side saw in a check that ran to its end.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Findings {
    /// Of the stream that it received.
    Stream(Tally),
    Sizes {
        count: usize,
        largest: usize,
    },
    Atomics(usize),
    /// Of what it sent, in rising order of size.
    Figures(Vec<Figure>),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Figure {
    pub bytes: usize,
    /// Half a round trip.
    pub latency_us: Option<f64>,
    pub messages_per_second: f64,
    pub bandwidth_mbit: f64,
}
