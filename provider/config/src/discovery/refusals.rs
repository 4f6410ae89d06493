//! Rails that a provider lists and then refuses, and what the user is told of them.

use plait_ffi::{Error, sys};

use super::offers::Unusable;
use super::tcp_variables;
use crate::{Profile, launcher};

pub(super) const KEY_REFUSED: &str = "the application's auth_key is not valid there";

/// The error of a rail that will not open, with the cure if its profile knows one.
pub(super) fn explain(profile: &Profile, error: Error) -> String {
    if let Ok(Some(ports)) = tcp_variables::ports()
        && error.0 == sys::FI_EADDRINUSE
    {
        let (low, high) = ports.into_inner();
        return format!(
            "all ports from {low} to {high} are taken, and each rank needs one; \
             raise FI_TCP_PORT_HIGH_RANGE"
        );
    }
    let mut known = profile.open_errors.iter();
    match known.find(|(code, _)| *code == error) {
        Some((_, meaning)) => format!("{error} ({meaning})"),
        None => error.to_string(),
    }
}

/// One line for all the refused rails of a kind, if there are any. `sequel` says how plait goes on.
pub(super) fn line(kind: &str, unusable: &[Unusable], sequel: &str) -> Option<String> {
    let mut refused: Vec<_> = unusable.iter().filter(|it| it.is_refused).collect();
    refused.sort_by_key(|it| (&it.reason, it.interface.len(), &it.interface));
    let host = launcher::host_name();
    let clause = |alike: &[&Unusable]| {
        let names: Vec<_> = alike.iter().map(|it| &*it.interface).collect();
        let (names, reason) = (names.join(","), &alike[0].reason);
        format!("cannot open {kind}:{names} on {host}: {reason}; ")
    };
    let clauses = refused.chunk_by(|a, b| a.reason == b.reason).map(clause);
    (!refused.is_empty()).then(|| clauses.collect::<String>() + sequel)
}
