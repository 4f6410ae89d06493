//! The one table of settings. `fi_info -e`, the parser, `plait info` and the manual all read it.

use std::time::Duration;

use plait_policies::POLICIES;

use super::values::{common_switch, one_of, plain, resembles_switch, switch, time};
use super::{
    DeviceMemory, FailureAction, MaxRails, Order, Rdma, Settings, StatsDirectory, StatsOutput,
};

/// Below this, ranks would do little but write files.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// One `FI_PLAIT_*` variable.
#[derive(Debug)]
pub struct Setting {
    pub variable: &'static str,
    /// Parsed like a user's value when neither the variable nor the site's file gives one.
    pub default: &'static str,
    pub help: &'static str,
    /// The valid values, in words.
    pub choices: fn() -> String,
    /// Takes a value without spaces around it, or says what is wrong with it.
    pub(super) apply: fn(&mut Settings, &str) -> Result<(), String>,
}

pub const RAILS: Setting = Setting {
    variable: "FI_PLAIT_RAILS",
    default: "auto",
    help: "The rails to use. With auto: shared memory, and the interfaces of the fastest \
           kind that opens.",
    choices: || "auto, or a list such as shm+tcp:eth0,eth1 or shm+verbs:mlx5_0+tcp".into(),
    apply: |settings, value| {
        let automatic = value.eq_ignore_ascii_case("auto");
        settings.rails = (!automatic).then(|| value.parse()).transpose()?;
        Ok(())
    },
};

pub const CONFIG: Setting = Setting {
    variable: "FI_PLAIT_CONFIG",
    default: "/etc/plait.conf",
    help: "The site's file of settings, which variables override. The default one need not exist.",
    choices: || "a file of NAME=value lines, or off".into(),
    apply: |settings, value| {
        settings.config = match (switch(value), value.strip_prefix("~/")) {
            (Some(false), _) => None,
            (_, Some(rest)) => Some(std::env::home_dir().unwrap_or_default().join(rest)),
            _ => Some(value.into()),
        };
        Ok(())
    },
};

pub const TABLE: &[Setting] = &[
    RAILS,
    Setting {
        variable: "FI_PLAIT_POLICY",
        default: POLICIES[0].name,
        help: "How traffic is spread over the rails. Order holds under every policy.",
        choices: || {
            let names: Vec<_> = POLICIES.iter().map(|policy| policy.name).collect();
            names.join(", ")
        },
        apply: |settings, value| {
            let policies = Vec::from_iter(POLICIES.iter().map(|policy| (policy.name, policy)));
            let name = match plain(value).as_str() {
                "rr" => "round-robin",
                "hash" => "hashed",
                _ => value,
            };
            settings.policy = one_of(name, "policy", &policies)?;
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_ORDER",
        default: "strict",
        help: "With relaxed, messages are matched as they arrive, even if the application asked \
               for FI_ORDER_SAS. That breaks MPI, and is for experiments only.",
        choices: || "strict, relaxed".into(),
        apply: |settings, value| {
            let orders = [("strict", Order::Strict), ("relaxed", Order::Relaxed)];
            settings.order = one_of(value, "order", &orders)?;
            if settings.order == Order::Relaxed {
                let warning = "FI_PLAIT_ORDER=relaxed: messages may be delivered out of order";
                settings.warnings.push(warning.into());
            }
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_TIMEOUT",
        default: "180",
        help: "How long no rail may reach a peer before every operation with that peer fails.",
        choices: seconds_or_off,
        apply: |settings, value| time(value).map(|time| settings.timeout = time),
    },
    Setting {
        variable: "FI_PLAIT_ON_FAILURE",
        default: "auto",
        help: "What follows when a peer is lost. With error, its operations fail. With abort, the \
               process ends, also in a wait for any source. With auto, it ends only where the MPI \
               would ignore the error: in a collective of Open MPI 5.",
        choices: || "auto, error, abort".into(),
        apply: |settings, value| {
            let actions = [
                ("auto", FailureAction::Auto),
                ("error", FailureAction::Error),
                ("abort", FailureAction::Abort),
            ];
            settings.on_failure = one_of(value, "action", &actions)?;
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_STALL_WARN",
        default: "off",
        help: "Report receives and large sends that have been pending this long, and whom they wait for. \
               Nothing fails.",
        choices: seconds_or_off,
        apply: |settings, value| time(value).map(|time| settings.stall_warn = time),
    },
    Setting {
        variable: "FI_PLAIT_STATS",
        default: "off",
        help: "With on, an endpoint prints its statistics on stderr as it closes. With a directory, \
               it keeps them in a file there, for plait top and plait stats. In the path, %j stands \
               for the job's id, %J for that of one launch within it, and %u for the user.",
        choices: || "on, off, or a directory".into(),
        apply: |settings, value| {
            settings.stats = match common_switch(value) {
                Some(false) => StatsOutput::Off,
                Some(true) => StatsOutput::Stderr,
                None if plain(value) == "stderr" => StatsOutput::Stderr,
                None => {
                    let directory = StatsDirectory::new(value)?;
                    settings.warnings.extend(doubt(value, &directory));
                    StatsOutput::Directory(directory)
                }
            };
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_STATS_INTERVAL",
        default: "3",
        help: "How often an endpoint renews its file of statistics. With off, it writes it only as \
               it closes.",
        choices: seconds_or_off,
        apply: |settings, value| {
            settings.stats_interval = time(value)?;
            match settings.stats_interval {
                Some(time) if time < SHORTEST_INTERVAL => Err("the least is 0.1 seconds".into()),
                _ => Ok(()),
            }
        },
    },
    Setting {
        variable: "FI_PLAIT_MAX_RAILS",
        default: "auto",
        help: "The most rails that a rank opens, shared memory not counted. With auto, the ranks of a \
               node share its RDMA NICs out, at least two each, unless FI_PLAIT_RAILS names the NICs. \
               With a number, a rank takes that many of any kind, the nearest to its NUMA node.",
        choices: || "auto, all, or a number from 1 up".into(),
        apply: |settings, value| {
            settings.max_rails = match plain(value).as_str() {
                "auto" => MaxRails::Auto,
                "all" | "unlimited" => MaxRails::All,
                number => match number.parse() {
                    Ok(count @ 1..) => MaxRails::Count(count),
                    _ => return Err("that is not a number of rails".into()),
                },
            };
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_PIPELINED_COPY",
        default: "on",
        help: "Within a node, let a sender that is waiting help to copy its large message, \
               through a shared buffer.",
        choices: || "on, off".into(),
        apply: |settings, value| {
            settings.pipelined_copy = switch(value).ok_or("that is neither on nor off")?;
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_SINGLE_COPY",
        default: "on",
        help: "Within a node, copy large messages straight between the processes (cross-memory \
               attach) where the kernel permits it.",
        choices: || "on, off".into(),
        apply: |settings, value| {
            settings.single_copy = switch(value).ok_or("that is neither on nor off")?;
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_RDMA",
        default: "auto",
        help: "Move large messages and repeated reads by the NIC's own RDMA. With auto: where that \
               is safe and registering memory is cheap. With on: wherever it is safe.",
        choices: || "auto, on, off".into(),
        apply: |settings, value| {
            settings.rdma = match switch(value) {
                Some(true) => Rdma::On,
                Some(false) => Rdma::Off,
                None => one_of(value, "choice", &[("auto", Rdma::Auto)])?,
            };
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_DEVICE_MEMORY",
        default: "auto",
        help: "How GPU memory travels. With auto: directly where a NIC or a peer can map it. With \
               staged: always through host memory. With off: FI_HMEM is not offered.",
        choices: || "auto, staged, off".into(),
        apply: |settings, value| {
            let choices = [
                ("auto", DeviceMemory::Auto),
                ("staged", DeviceMemory::Staged),
            ];
            settings.device_memory = match switch(value) {
                Some(true) => DeviceMemory::Auto,
                Some(false) => DeviceMemory::Off,
                None => one_of(value, "choice", &choices)?,
            };
            Ok(())
        },
    },
    CONFIG,
];

fn seconds_or_off() -> String {
    "seconds, such as 30 or 0.5, or a time such as 5min; off, 0 or less for never".into()
}

/// Any text can name a directory, so a slip gets a warning and no error.
fn doubt(value: &str, directory: &StatsDirectory) -> Option<String> {
    let doubt = if resembles_switch(value) {
        "looks like a switch, but names a directory; write on or off, or ./ ahead of it".into()
    } else {
        let leftover = directory.leftover()?;
        format!(
            "names a directory with {leftover:?} as it stands; plait fills in %j, %J, %u and ~/"
        )
    };
    Some(format!("FI_PLAIT_STATS={value:?} {doubt}"))
}
