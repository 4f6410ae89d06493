//! All that plait knows of other providers. Code elsewhere asks a rail's [`Profile`] how it
//! behaves, and never tests a provider's name.

use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

use plait_ffi::{library_version, sys};

/// A kind of rail: what `FI_PLAIT_RAILS` and a rail's label call its provider.
struct Kind {
    name: &'static str,
    aliases: &'static [&'static str],
    /// Whether plait looks for it by itself.
    is_automatic: bool,
    /// The providers that may serve, best first.
    providers: &'static [(&'static str, Versions)],
}

/// How the rails of one provider are found, opened, driven and closed.
#[derive(Debug)]
pub struct Profile {
    /// Names as libfabric has them. A `*` stands for any text.
    providers: &'static [&'static str],

    /// It has a rail for each network interface, and not for each of its domains.
    pub rail_per_interface: bool,
    /// A domain without an IP address is of no use.
    pub needs_ip: bool,
    /// Domains whose names end so repeat another.
    pub repeated_domain_suffix: Option<&'static str>,
    /// It should offer each of the kernel's RDMA devices, so the user is told of any that it does not.
    pub serves_rdma_devices: bool,
    /// The kernel's routes choose the link, so two rails may turn out to be one.
    pub routed_by_kernel: bool,

    pub variables: &'static [Variable],
    /// Each peer costs a file descriptor.
    pub descriptor_per_peer: bool,
    /// An endpoint's rails try for one port number: addresses that differ little fit more to a name.
    pub shares_port_number: bool,
    /// A domain is unsafe once an endpoint has closed in it, so each opening has its own.
    pub domain_per_opening: bool,

    /// Receive buffers to keep posted.
    pub posted_receives: usize,
    /// Larger messages go by rendezvous. An endpoint takes the least of its rails' limits.
    pub eager_limit: usize,
    /// A poll is a system call, so an idle rail waits for its turn.
    pub polled_only_while_busy: bool,
    /// Any queue of a domain tells of all its arrivals, so the one that is read needs no wait object.
    pub separate_wait_queue: bool,
    /// For a provider whose descriptors do not tell of everything, such as new connections.
    pub longest_sleep: Option<Duration>,
    /// Its addresses are plain TCP listeners, so a connection shows whether the wire works.
    pub connect_probes: bool,

    /// An address may be removed while its peer lives, and inserted again.
    pub removes_addresses: bool,
    /// It crashes if it closes with a message unread.
    pub drain_before_close: bool,
    /// As it closes, it forgets the sockets that it has accepted and not heard from.
    pub leaks_accepted_sockets: bool,
}

/// A default for another provider's variable, where only that can change what plait needs changed.
#[derive(Debug)]
pub struct Variable {
    pub name: &'static CStr,
    pub value: &'static CStr,
    moment: Moment,
    libfabric: Versions,
}

/// When a variable must be set for its provider to see it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    /// As plait is loaded, before any rail is known.
    Load,
    /// Before a rail opens.
    Open,
}

type Versions = Range<u32>;
const ALWAYS: Versions = 0..u32::MAX;
const BEFORE_1_18: Versions = 0..sys::version(1, 18);
const SINCE_1_18: Versions = BEFORE_1_18.end..u32::MAX;

/// Fastest first.
static KINDS: [Kind; 5] = [
    Kind {
        name: "cxi",
        aliases: &[],
        is_automatic: true,
        providers: &[("cxi", ALWAYS)],
    },
    Kind {
        name: "efa",
        aliases: &[],
        is_automatic: true,
        providers: &[("efa", ALWAYS)],
    },
    Kind {
        name: "verbs",
        aliases: &["verbs;ofi_rxm"],
        is_automatic: true,
        providers: &[("verbs;ofi_rxm", ALWAYS)],
    },
    Kind {
        name: "tcp",
        aliases: &["net"],
        is_automatic: true,
        // 1.18 renamed `net` to `tcp`; before that, `tcp` has no RDM endpoint of its own.
        providers: &[
            ("net", BEFORE_1_18),
            ("tcp", SINCE_1_18),
            ("tcp;ofi_rxm", ALWAYS),
        ],
    },
    Kind {
        name: "tcp;ofi_rxm",
        aliases: &[],
        is_automatic: false,
        providers: &[("tcp;ofi_rxm", ALWAYS)],
    },
];

/// The first that matches counts.
static PROFILES: [Profile; 8] = [
    Profile {
        providers: &["tcp", "net"],
        variables: &[SMALL_TCP_BUFFERS],
        separate_wait_queue: true,
        ..OVER_TCP
    },
    Profile {
        providers: &["tcp;ofi_rxm", "net;ofi_rxm"],
        variables: &[RXM_NO_SEGMENTS, RXM_NO_RENDEZVOUS],
        ..OVER_TCP
    },
    OVER_TCP,
    Profile {
        providers: &["verbs;ofi_rxm"],
        // It connects through the RDMA connection manager.
        needs_ip: true,
        serves_rdma_devices: true,
        variables: &[RXM_NO_SEGMENTS, RXM_SHARED_RECEIVES],
        ..OVER_VERBS
    },
    OVER_VERBS,
    Profile {
        providers: &["*;ofi_rxm"],
        variables: &[RXM_NO_SEGMENTS],
        ..UNKNOWN
    },
    Profile {
        providers: &["cxi"],
        ..UNKNOWN
    },
    Profile {
        providers: &["efa"],
        ..UNKNOWN
    },
];

/// Any other provider is taken for an RDMA NIC's that keeps libfabric's rules.
const UNKNOWN: Profile = Profile {
    providers: &[],
    rail_per_interface: false,
    needs_ip: false,
    repeated_domain_suffix: None,
    serves_rdma_devices: false,
    routed_by_kernel: false,
    variables: &[],
    descriptor_per_peer: false,
    shares_port_number: false,
    domain_per_opening: false,
    posted_receives: 64,
    // Where a NIC places bytes by itself, a copy stops paying sooner than over a socket.
    eager_limit: 16 << 10,
    polled_only_while_busy: false,
    separate_wait_queue: false,
    longest_sleep: Some(Duration::from_millis(10)),
    connect_probes: false,
    removes_addresses: false,
    drain_before_close: false,
    leaks_accepted_sockets: false,
};

const OVER_TCP: Profile = Profile {
    providers: &["tcp;*", "net;*"],
    rail_per_interface: true,
    routed_by_kernel: true,
    descriptor_per_peer: true,
    shares_port_number: true,
    domain_per_opening: true,
    // A socket buffers by itself, and few buffers stay in the cache.
    posted_receives: 16,
    eager_limit: 64 << 10,
    polled_only_while_busy: true,
    longest_sleep: None,
    connect_probes: true,
    removes_addresses: true,
    leaks_accepted_sockets: true,
    ..UNKNOWN
};

const OVER_VERBS: Profile = Profile {
    providers: &["verbs;*"],
    repeated_domain_suffix: Some("-xrc"),
    drain_before_close: true,
    ..UNKNOWN
};

/// From libfabric 1.19 on, each tcp domain has 1024 buffers for tagged messages that come before
/// their receive, which chunks never do. At the usual size that is 17 MB for each rail.
const SMALL_TCP_BUFFERS: Variable = Variable {
    name: c"FI_TCP_MAX_RX_SIZE",
    value: c"128",
    moment: Moment::Load,
    libfabric: ALWAYS,
};

/// ofi_rxm crashes when a connection ends in the middle of a segmented message, in 1.17 to 2.5 at
/// least; and failover ends connections.
const RXM_NO_SEGMENTS: Variable = Variable {
    name: c"FI_OFI_RXM_SAR_LIMIT",
    value: c"0",
    moment: Moment::Open,
    libfabric: ALWAYS,
};

/// The same goes for its rendezvous over tcp in 1.17, where larger messages need no copy either.
const RXM_NO_RENDEZVOUS: Variable = Variable {
    name: c"FI_OFI_RXM_EAGER_LIMIT",
    value: c"4194304",
    moment: Moment::Open,
    libfabric: BEFORE_1_18,
};

/// The largest message that those variables keep safe.
pub const LARGEST_SAFE_MESSAGE: usize = 4_194_304;

/// A buffer that is unread when its connection ends is posted to it again, unless all connections
/// share their receives.
const RXM_SHARED_RECEIVES: Variable = Variable {
    name: c"FI_OFI_RXM_USE_SRX",
    value: c"1",
    moment: Moment::Open,
    libfabric: ALWAYS,
};

impl Profile {
    /// `provider` is as libfabric has it, layers and all.
    pub fn of(provider: &str) -> &'static Self {
        let matches = |pattern: &&str| match pattern.split_once('*') {
            Some((start, end)) => provider.starts_with(start) && provider.ends_with(end),
            None => provider == *pattern,
        };
        PROFILES
            .iter()
            .find(|profile| profile.providers.iter().any(matches))
            .unwrap_or(&UNKNOWN)
    }

    /// That of the best provider for a kind of rail.
    pub(crate) fn of_kind(kind: &str) -> &'static Self {
        Self::of(providers_of(kind).first().unwrap_or(&kind))
    }

    /// What to set before such a rail opens.
    pub fn variables_at_open(&self) -> impl Iterator<Item = &'static Variable> {
        self.variables_at(Moment::Open, library_version())
    }

    fn variables_at(
        &self,
        moment: Moment,
        version: u32,
    ) -> impl Iterator<Item = &'static Variable> {
        let variables = self.variables.iter();
        variables.filter(move |it| it.moment == moment && it.libfabric.contains(&version))
    }
}

/// What providers read as libfabric starts, just after plait is loaded.
pub fn variables_at_load() -> impl Iterator<Item = &'static Variable> {
    let profiles = PROFILES.iter();
    profiles.flat_map(|profile| profile.variables_at(Moment::Load, library_version()))
}

/// The kinds that have a name of their own, fastest first.
pub(crate) fn kinds() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name)
}

/// The kinds that plait looks for by itself, fastest first.
pub(crate) fn automatic_kinds() -> impl Iterator<Item = &'static str> {
    let automatic = KINDS.iter().filter(|kind| kind.is_automatic);
    automatic.map(|kind| kind.name)
}

/// The one name under which labels know a provider.
pub(crate) fn kind_named(name: &str) -> &str {
    let known = KINDS.iter().find(|kind| kind.aliases.contains(&name));
    known.map_or(name, |kind| kind.name)
}

/// The providers to ask for a kind of rail, best first.
pub(crate) fn providers_of(kind: &str) -> Vec<&str> {
    let Some(known) = KINDS.iter().find(|known| known.name == kind) else {
        return vec![kind];
    };
    let providers = known.providers.iter();
    providers
        .filter(|(_, versions)| versions.contains(&library_version()))
        .map(|(name, _)| *name)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layered_provider_keeps_the_ways_of_its_core() {
        for provider in ["tcp", "net", "tcp;ofi_rxm", "net;ofi_rxm", "tcp;other"] {
            let profile = Profile::of(provider);
            assert!(profile.domain_per_opening, "{provider}");
            assert_eq!(profile.separate_wait_queue, !provider.contains(';'));
        }
        for provider in ["verbs;ofi_rxm", "verbs;ofi_rxd"] {
            assert!(Profile::of(provider).drain_before_close, "{provider}");
        }
        for provider in ["cxi", "efa", "tcpx", "other;ofi_rxm"] {
            let profile = Profile::of(provider);
            assert!(!profile.domain_per_opening && !profile.drain_before_close);
        }
    }

    #[test]
    fn a_variable_is_set_only_for_the_providers_and_versions_that_need_it() {
        let (old, new) = (sys::version(1, 17), sys::version(1, 18));
        let (segments, eager) = (RXM_NO_SEGMENTS.name, RXM_NO_RENDEZVOUS.name);
        let shared = RXM_SHARED_RECEIVES.name;
        for (provider, version, expected) in [
            ("tcp", old, vec![]),
            ("tcp;ofi_rxm", old, vec![segments, eager]),
            ("tcp;ofi_rxm", new, vec![segments]),
            ("verbs;ofi_rxm", old, vec![segments, shared]),
            ("verbs;ofi_rxd", old, vec![]),
            ("other;ofi_rxm", old, vec![segments]),
        ] {
            let variables = Profile::of(provider).variables_at(Moment::Open, version);
            let names: Vec<_> = variables.map(|variable| variable.name).collect();
            assert_eq!(names, expected, "{provider}");
        }
    }
}
