//! The kinds of rail that plait knows by name, and the providers that serve each.

use plait_ffi::library_version;

use super::{ALWAYS, BEFORE_1_18, Profile, SINCE_1_18, Versions};

/// A kind of rail: what `FI_PLAIT_RAILS` and a rail's label call its provider.
struct Kind {
    name: &'static str,
    aliases: &'static [&'static str],
    /// Whether plait looks for it by itself.
    is_automatic: bool,
    /// The providers that may serve, best first.
    providers: &'static [(&'static str, Versions)],
}

/// Fastest first.
static KINDS: [Kind; 7] = [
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
        name: "opx",
        aliases: &[],
        is_automatic: true,
        providers: &[("opx", ALWAYS)],
    },
    Kind {
        name: "psm3",
        aliases: &[],
        // It also offers itself over any verbs device and over plain sockets, where it is no
        // faster, and asking it starts its whole library.
        is_automatic: false,
        providers: &[("psm3", ALWAYS)],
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

impl Profile {
    /// That of the best provider for a kind of rail.
    pub(crate) fn of_kind(kind: &str) -> &'static Self {
        Self::of(providers_of(kind).first().unwrap_or(&kind))
    }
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
