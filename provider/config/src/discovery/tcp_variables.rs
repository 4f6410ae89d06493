//! The tcp provider's own variables. libfabric 1.17 reads them as `FI_NET_…` and later ones as
//! `FI_TCP_…`, and neither applies them to an address that it is given. So plait obeys both itself.

use std::env;
use std::ops::RangeInclusive;

use crate::rails::Selection;

const FIRST_UNPRIVILEGED: u16 = 1024;

/// The variable's full name, and its value.
fn read(name: &str) -> Option<(String, String)> {
    ["FI_TCP_", "FI_NET_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        let value = env::var(&name).ok()?.trim().to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// `NAME=VALUE`, and the interfaces that it allows or what is wrong with it.
pub(super) fn interfaces() -> Option<(String, Result<Selection, String>)> {
    let (name, value) = read("IFACE")?;
    let interfaces = if value == "loopback" { "lo" } else { &value };
    Some((format!("{name}={value:?}"), interfaces.parse()))
}

/// The ports at which rails may listen. The error is a line for the user.
pub(super) fn ports() -> Result<Option<RangeInclusive<u16>>, String> {
    let given = ["PORT_LOW_RANGE", "PORT_HIGH_RANGE"].map(read);
    // As in the provider, 0 stands for no bound, and a number beyond the last port for that port.
    let [low, high] = given.each_ref().map(|bound| match bound {
        Some((_, value)) => value.parse::<u32>().ok().map(|it| it.min(65_535) as u16),
        None => Some(0),
    });
    match low.zip(high) {
        Some((0, 0)) => Ok(None),
        Some((0, high)) if high >= FIRST_UNPRIVILEGED => Ok(Some(FIRST_UNPRIVILEGED..=high)),
        Some((low @ 1.., high)) if low <= high => Ok(Some(low..=high)),
        _ => {
            let given = given.iter().flatten();
            let given = Vec::from_iter(given.map(|(name, value)| format!("{name}={value:?}")));
            Err(format!(
                "{} is ignored: a range of ports needs a low and a high number",
                given.join(" with ")
            ))
        }
    }
}
