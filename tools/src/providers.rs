//! Asks libfabric for a provider's endpoints, and says what to try when it has none.

use std::env;
use std::net::IpAddr;

use anyhow::{Result, anyhow, bail};
use plait_ffi::{API_VERSION, Info, InfoRef, sockaddr, sys};

use crate::exercise::link;

pub const FILTER: &str = "FI_PROVIDER";

/// Stops `FI_PROVIDER` from hiding the providers that a command names itself.
/// Must come before the first thread, and the first call of libfabric.
pub fn unhide() {
    // SAFETY: no other thread exists yet that could read the C environment.
    unsafe { env::remove_var(FILTER) };
}

/// The variable that gives a process which stands for its node every rail, and not one rank's
/// share. None if the user has set it; to plait, a blank value is no setting.
pub fn every_rail() -> Option<(&'static str, &'static str)> {
    const CAP: &str = "FI_PLAIT_MAX_RAILS";
    let given = env::var_os(CAP).unwrap_or_default();
    given
        .to_string_lossy()
        .trim()
        .is_empty()
        .then_some((CAP, "all"))
}

/// Sets [`every_rail`] for this process. Must come as early as [`unhide`].
pub fn take_every_rail() {
    if let Some((name, value)) = every_rail() {
        // SAFETY: no other thread exists yet that could read the C environment.
        unsafe { env::set_var(name, value) };
    }
}

/// The endpoints that can carry a link.
pub fn find(provider: &str, tagged: bool) -> Result<Info> {
    find_with(&link::hints(provider, tagged))
}

pub fn find_with(hints: &InfoRef) -> Result<Info> {
    Info::get(API_VERSION, None, None, 0, Some(hints))
        .map_err(|error| explain_absence(hints.provider_name(), error))
}

fn explain_absence(provider: &str, error: plait_ffi::Error) -> anyhow::Error {
    let all = Info::get(API_VERSION, None, None, sys::FI_PROV_ATTR_ONLY, None);
    let loaded = all
        .as_ref()
        .map_or(Vec::new(), |all| distinct(all, InfoRef::provider_name));
    let is_loaded = |part: &str| loaded.iter().any(|name| name.eq_ignore_ascii_case(part));
    if provider.split(';').all(is_loaded) {
        anyhow!(
            "{provider} offers no ordered RDM endpoint here ({error}); FI_LOG_LEVEL=info says why"
        )
    } else if provider == plait_config::NAME {
        anyhow!("libfabric has not loaded plait; `plait info` says what to do")
    } else {
        anyhow!(
            "libfabric has no provider '{provider}'; it has {}",
            loaded.join(", ")
        )
    }
}

fn distinct(list: &Info, name: fn(&InfoRef) -> &str) -> Vec<&str> {
    let mut names: Vec<&str> = list.iter().map(name).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// Of the entries for `domain`, the one whose source is `address`, or else the first.
/// The domain is not left to the hints, since tcp ignores it there.
pub fn choose(list: &Info, domain: Option<&str>, address: Option<IpAddr>) -> Result<Info> {
    let provider = list.provider_name();
    let fits = |entry: &&InfoRef| {
        entry.provider_name() == provider && domain.is_none_or(|name| entry.domain_name() == name)
    };
    let is_elsewhere = |entry: &&InfoRef| {
        sockaddr::source_of(entry).is_none_or(|source| Some(source.ip()) != address)
    };
    let Some(best) = list.iter().filter(fits).min_by_key(is_elsewhere) else {
        let (domain, known) = (
            domain.unwrap_or_default(),
            distinct(list, InfoRef::domain_name),
        );
        bail!(
            "{provider} has no domain '{domain}'; it has {}",
            known.join(", ")
        );
    };
    let mut info = best.dup();
    // It refuses to open an endpoint with the tag format that it offers.
    if provider.ends_with("ofi_mrail") {
        info.ep_mut().mem_tag_format = 0;
    }
    Ok(info)
}
