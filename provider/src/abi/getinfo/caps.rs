//! plait's capabilities, and which of them an application gets: a primary one only if it asks,
//! or asks for none at all. fi_getinfo(3) has the rules.

use plait_ffi::InfoRef;
use plait_ffi::provider::bit_names;
use plait_ffi::sys::*;

const TWO_SIDED: u64 = FI_MSG | FI_TAGGED;
pub const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const TWO_SIDED_WAYS: u64 = FI_SEND | FI_RECV;
const ONE_SIDED_WAYS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
pub const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const SECONDARY: u64 = FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT | FI_FENCE | REACH;

const TX: u64 = TWO_SIDED | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM;
const RX: u64 = TWO_SIDED
    | ONE_SIDED
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_RMA_EVENT
    | FI_HMEM;
pub const ALL: u64 = TX | RX | REACH;

/// What may stand in `op_flags`.
pub const TX_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

pub const ORDERS: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

/// The capabilities of an endpoint, and of its two sides.
pub struct Granted {
    pub all: u64,
    pub tx: u64,
    pub rx: u64,
}

/// For hints that ask for nothing beyond [`ALL`].
pub fn grant(hints: &InfoRef) -> Result<Granted, String> {
    let (tx, rx) = (hints.tx().caps, hints.rx().caps);
    let all = match hints.raw().caps {
        // Only those who name it pay for loading a driver.
        0 => ALL & !FI_HMEM,
        asked => with_implied(asked | (tx | rx) & SECONDARY),
    };
    let side = |name: &str, asked: u64, possible: u64| match asked & !all {
        0 if asked == 0 => Ok(all & possible),
        0 => Ok(all & possible & (with_implied(asked) | SECONDARY)),
        extra => Err(format!(
            "{name}->caps: {} is not in caps",
            bit_names(extra, FI_TYPE_CAPS)
        )),
    };
    Ok(Granted {
        all,
        tx: side("tx_attr", tx, TX)?,
        rx: side("rx_attr", rx, RX)?,
    })
}

/// Adds every direction where none is named, and the secondary capabilities that cost nothing.
fn with_implied(mut caps: u64) -> u64 {
    for (kinds, ways) in [(TWO_SIDED, TWO_SIDED_WAYS), (ONE_SIDED, ONE_SIDED_WAYS)] {
        if caps & kinds != 0 && caps & ways == 0 {
            caps |= ways;
        }
    }
    if caps & FI_MSG != 0 && caps & FI_RECV != 0 {
        caps |= FI_MULTI_RECV;
    }
    caps | REACH
}
