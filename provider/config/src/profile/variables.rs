//! Other providers' variables to which plait gives a default, and when it must do so.

use std::ffi::CStr;

use plait_ffi::library_version;

use super::{ALWAYS, BEFORE_1_18, PROFILES, Profile, Versions};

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

/// From libfabric 1.19 on, each tcp domain has 1024 buffers for tagged messages that come before
/// their receive, which chunks never do. At the usual size that is 17 MB for each rail.
pub(super) const SMALL_TCP_BUFFERS: Variable = Variable {
    name: c"FI_TCP_MAX_RX_SIZE",
    value: c"128",
    moment: Moment::Load,
    libfabric: ALWAYS,
};

/// ofi_rxm crashes when a connection ends in the middle of a segmented message, in 1.17 to 2.5 at
/// least; and failover ends connections.
pub(super) const RXM_NO_SEGMENTS: Variable = Variable {
    name: c"FI_OFI_RXM_SAR_LIMIT",
    value: c"0",
    moment: Moment::Open,
    libfabric: ALWAYS,
};

/// The same goes for its rendezvous over tcp in 1.17, where larger messages need no copy either.
pub(super) const RXM_NO_RENDEZVOUS: Variable = Variable {
    name: c"FI_OFI_RXM_EAGER_LIMIT",
    value: c"4194304",
    moment: Moment::Open,
    libfabric: BEFORE_1_18,
};

/// The largest message that those variables keep safe.
pub const LARGEST_SAFE_MESSAGE: usize = 4_194_304;

/// A buffer that is unread when its connection ends is posted to it again, unless all connections
/// share their receives.
pub(super) const RXM_SHARED_RECEIVES: Variable = Variable {
    name: c"FI_OFI_RXM_USE_SRX",
    value: c"1",
    moment: Moment::Open,
    libfabric: ALWAYS,
};

/// A shared queue posts 4096 buffers of 16 KiB unless told otherwise, and pins them.
pub(super) const RXM_FEW_RECEIVES: Variable = Variable {
    name: c"FI_OFI_RXM_MSG_RX_SIZE",
    value: c"256",
    moment: Moment::Load,
    libfabric: ALWAYS,
};

impl Profile {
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

#[cfg(test)]
mod tests {
    use plait_ffi::sys;

    use super::*;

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
