//! The one table of settings. `fi_info -e`, the parser, `plait info` and the manual all read it.

use std::time::Duration;

use plait_policies::POLICIES;

use super::{FailureAction, MaxRails, Order, Settings, StatsOutput};

/// One `FI_PLAIT_*` variable.
#[derive(Debug)]
pub struct Setting {
    pub variable: &'static str,
    /// Parsed like a user's value when the variable is unset or empty.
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
            let policy = plait_policies::find(&value.to_ascii_lowercase());
            settings.policy = policy.ok_or("there is no such policy")?;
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
            settings.order = match value.to_ascii_lowercase().as_str() {
                "strict" => Order::Strict,
                "relaxed" => Order::Relaxed,
                _ => return Err("there is no such order".into()),
            };
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_TIMEOUT",
        default: "180",
        help: "How long no rail may reach a peer before every operation with that peer fails.",
        choices: seconds_or_off,
        apply: |settings, value| seconds(value).map(|time| settings.timeout = time),
    },
    Setting {
        variable: "FI_PLAIT_ON_FAILURE",
        default: "auto",
        help: "What follows when a peer is lost. With error, its operations fail. With abort, the \
               process ends, also in a wait for any source. With auto, it ends only where the MPI \
               would ignore the error: in a collective of Open MPI 5.",
        choices: || "auto, error, abort".into(),
        apply: |settings, value| {
            settings.on_failure = match value.to_ascii_lowercase().as_str() {
                "auto" => FailureAction::Auto,
                "error" => FailureAction::Error,
                "abort" => FailureAction::Abort,
                _ => return Err("there is no such action".into()),
            };
            Ok(())
        },
    },
    Setting {
        variable: "FI_PLAIT_STALL_WARN",
        default: "off",
        help: "Report receives and large sends that have been pending this long, and whom they wait for. \
               Nothing fails.",
        choices: seconds_or_off,
        apply: |settings, value| seconds(value).map(|time| settings.stall_warn = time),
    },
    Setting {
        variable: "FI_PLAIT_STATS",
        default: "off",
        help: "When an endpoint closes, print its statistics on stderr (on), or write them as \
               JSON into a directory, for plait stats.",
        choices: || "on, off, or a directory".into(),
        apply: |settings, value| {
            settings.stats = match switch(value) {
                Some(false) => StatsOutput::Off,
                Some(true) => StatsOutput::Stderr,
                None if value.eq_ignore_ascii_case("stderr") => StatsOutput::Stderr,
                // The application may change its directory before it closes the endpoint.
                None => StatsOutput::Directory(
                    std::path::absolute(value).map_err(|error| error.to_string())?,
                ),
            };
            Ok(())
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
            settings.max_rails = match value.parse() {
                Ok(count @ 1..) => MaxRails::Count(count),
                _ if value.eq_ignore_ascii_case("auto") => MaxRails::Auto,
                _ if value.eq_ignore_ascii_case("all") => MaxRails::All,
                _ => return Err("that is not a number of rails".into()),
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
];

/// Thirty years: as good as for ever, and safe to add to a clock that counts nanoseconds.
const LONGEST_SECONDS: f64 = 1e9;

fn seconds_or_off() -> String {
    "seconds, such as 30 or 0.5; off, 0 or less for never".into()
}

fn seconds(value: &str) -> Result<Option<Duration>, String> {
    match value.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => {
            Ok(Some(Duration::from_secs_f64(seconds.min(LONGEST_SECONDS))))
        }
        Ok(seconds) if seconds <= 0.0 => Ok(None),
        _ if switch(value) == Some(false) => Ok(None),
        _ => Err("that is not a number of seconds".into()),
    }
}

fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}
