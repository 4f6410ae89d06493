//! Asks libfabric for a provider's endpoints, and says what to try when it has none.

use std::env;
use std::net::IpAddr;

use anyhow::{Result, anyhow};
use plait_ffi::{API_VERSION, Info, InfoRef, sockaddr, sys};

use crate::exercise::link;

pub const FILTER: &str = "FI_PROVIDER";

/// Stops `FI_PROVIDER` from hiding the providers that a command names itself.
/// Must come before the first thread, and the first call of libfabric.
pub fn unhide() {
    // SAFETY: no other thread exists yet that could read the C environment.
    unsafe { env::remove_var(FILTER) };
}

/// The endpoints that can carry a link. An empty `domain` is any.
pub fn find(provider: &str, domain: &str, tagged: bool) -> Result<Info> {
    let ask = |domain| {
        let hints = link::hints(provider, domain, tagged);
        Info::get(API_VERSION, None, None, 0, Some(&hints))
    };
    ask(domain).map_err(|error| match ask("") {
        Ok(all) => {
            let domains = distinct(&all, InfoRef::domain_name).join(", ");
            anyhow!("{provider} has no domain '{domain}'; it has {domains}")
        }
        Err(_) => explain_absence(provider, error),
    })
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

/// The entry whose source is `address`, or else the provider's first choice.
pub fn at_address(list: &Info, address: Option<IpAddr>) -> &InfoRef {
    let source = |entry: &InfoRef| sockaddr::source_of(entry).map(|source| source.ip());
    let mut first_choice = list
        .iter()
        .filter(|entry| entry.provider_name() == list.provider_name());
    first_choice
        .find(|entry| address.is_some() && source(entry) == address)
        .unwrap_or(list)
}
