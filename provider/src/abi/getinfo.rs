//! plait's answer to `fi_getinfo`: one `fi_info` that honours every hint, or none, with a log line
//! that names the hint. It describes the provider alone, and is the same over any rails.

mod caps;
mod hints;
#[cfg(test)]
mod tests;

use std::ffi::CStr;

use plait_config::NAME;
use plait_config::settings::DeviceMemory;
use plait_ffi::{Error, Info, InfoRef, sys};

use crate::{device, limits, setup};

/// In the range of provider-specific protocols.
const PROTOCOL: u32 = 1 << 31 | u32::from_be_bytes(*b"\0plt");
const PROTOCOL_VERSION: u32 = 1;

/// All 64 bits, each a field of its own.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// Like an IP wildcard: an endpoint gets its address when it opens.
const ANY_ADDRESS: [u8; limits::ADDRESS_SIZE] = [0; limits::ADDRESS_SIZE];

/// Lists of providers by which a user chooses one. The MPIs read theirs only after they have
/// called `fi_getinfo` with no name.
const CHOOSING_VARIABLES: [&str; 5] = [
    "FI_PROVIDER",
    "OMPI_MCA_opal_common_ofi_provider_include",
    "OMPI_MCA_mtl_ofi_provider_include",
    "OMPI_MCA_btl_ofi_provider_include",
    "MPIR_CVAR_OFI_USE_PROVIDER",
];

/// Whether the application or its user named plait. Otherwise plait must stay out of the list,
/// so that installing it changes no other job.
pub fn is_asked_for(hints: Option<&InfoRef>) -> bool {
    let names = hints.map(|hints| {
        [
            hints.provider_name(),
            hints.fabric_name(),
            hints.domain_name(),
        ]
    });
    let chosen_by = |variable| std::env::var(variable).is_ok_and(|list| names_plait(&list));
    names.into_iter().flatten().any(names_plait) || CHOOSING_VARIABLES.into_iter().any(chosen_by)
}

/// A list that begins with `^` excludes all that it names.
fn names_plait(list: &str) -> bool {
    let mut names = list.split([',', ';']);
    !list.starts_with('^') && names.any(|name| name.trim().eq_ignore_ascii_case(NAME))
}

/// The one entry that plait offers, or [`Error::NO_DATA`].
///
/// No plait address follows from a host and a port, so `node` and `service` select nothing, and
/// yield no `dest_addr`. They are no error: many programs pass them, and then exchange addresses.
pub fn offer(
    version: u32,
    node: Option<&CStr>,
    service: Option<&CStr>,
    flags: u64,
    hints: Option<&InfoRef>,
) -> Result<Info, Error> {
    if flags & sys::FI_SOURCE == 0 && node.or(service).is_some() {
        tracing::info!("node and service give no dest_addr: exchange addresses from fi_getname");
    }
    let anything = Info::new();
    fit(version, hints.unwrap_or(&anything)).map_err(|hint| {
        tracing::info!("cannot meet the hint {hint}");
        Error::NO_DATA
    })
}

/// Checks the `fi_info` that `fi_domain` or `fi_endpoint` got, which the application may have
/// changed since plait offered it.
pub fn check(info: &InfoRef) -> Result<(), Error> {
    hints::check(info, &everything())
        .and_then(|()| check_devices(info.raw().caps))
        .map_err(|attribute| {
            tracing::info!("cannot open with {attribute}");
            Error::INVALID
        })
}

/// The capabilities of an endpoint that is opened with a checked `info`.
pub fn caps_of(info: &InfoRef) -> u64 {
    caps::grant(info).map_or(info.raw().caps, |granted| granted.all)
}

/// Narrows [`everything`] to `hints`, or says which of them it cannot meet.
fn fit(version: u32, hints: &InfoRef) -> Result<Info, String> {
    let mut info = everything();
    hints::check(hints, &info)?;
    let granted = caps::grant(hints)?;
    check_devices(granted.all)?;
    info.raw_mut().caps = granted.all;

    let (tx, asked) = (info.tx_mut(), hints.tx());
    (tx.caps, tx.op_flags) = (granted.tx, asked.op_flags);
    tx.size = asked.size.max(limits::QUEUE_SIZE);

    let (rx, asked) = (info.rx_mut(), hints.rx());
    (rx.caps, rx.op_flags) = (granted.rx, asked.op_flags);
    rx.size = asked.size.max(limits::QUEUE_SIZE);

    info.ep_mut().mem_tag_format = hinted_or(hints.ep().mem_tag_format, ANY_TAG_FORMAT);

    let (domain, asked) = (info.domain_mut(), hints.domain());
    domain.threading = hinted_or(asked.threading, sys::FI_THREAD_SAFE);
    domain.control_progress = hinted_or(asked.control_progress, sys::FI_PROGRESS_AUTO);
    domain.data_progress = hinted_or(asked.data_progress, sys::FI_PROGRESS_AUTO);
    domain.resource_mgmt = hinted_or(asked.resource_mgmt, sys::FI_RM_ENABLED);
    domain.av_type = hinted_or(asked.av_type, sys::FI_AV_TABLE);
    domain.mr_mode = mr_mode(version, asked.mr_mode, granted.all)?;
    domain.domain = asked.domain;
    info.fabric_mut().fabric = hints.fabric().fabric;

    info.set_dest_addr(hints.dest_addr().unwrap_or_default());
    info.set_domain_auth_key(hints.domain_auth_key().unwrap_or_default());
    info.set_endpoint_auth_key(hints.endpoint_auth_key().unwrap_or_default());
    Ok(info)
}

/// FI_HMEM needs a driver with a device.
fn check_devices(caps: u64) -> Result<(), String> {
    let is_off = || setup::settings().is_some_and(|it| it.device_memory == DeviceMemory::Off);
    let driver = match caps & sys::FI_HMEM {
        0 => return Ok(()),
        _ if is_off() => Err("FI_PLAIT_DEVICE_MEMORY is off"),
        _ => device::driver(),
    };
    driver
        .map(drop)
        .map_err(|why| format!("caps: plait lacks FI_HMEM: {why}"))
}

/// A hint of zero leaves the choice to the provider.
fn hinted_or<T: Default + PartialEq>(hint: T, choice: T) -> T {
    if hint == T::default() { choice } else { hint }
}

/// plait needs no mode bit. It picks the keys when it may, since its own are quicker to look up,
/// and a stale one never names a later region. With that it takes the promise that the pages
/// stay, under which NICs may read them. With FI_HMEM it takes descriptors, to spare itself a query.
fn mr_mode(version: u32, hint: i32, caps: u64) -> Result<i32, String> {
    let has_bits = version >= sys::version(1, 5);
    let descriptors = if caps & sys::FI_HMEM != 0 {
        hint & sys::FI_MR_HMEM
    } else {
        0
    };
    match hint & !sys::FI_MR_LOCAL {
        legacy @ (sys::FI_MR_BASIC | sys::FI_MR_SCALABLE) => Ok(legacy),
        sys::FI_MR_UNSPEC if !has_bits => Ok(sys::FI_MR_SCALABLE),
        _ if !has_bits => Err(format!("domain_attr->mr_mode: {hint:#x} needs API 1.5")),
        _ if caps & caps::ONE_SIDED != 0 && hint & sys::FI_MR_PROV_KEY != 0 => {
            Ok(hint & (sys::FI_MR_PROV_KEY | sys::FI_MR_ALLOCATED) | descriptors)
        }
        _ => Ok(descriptors),
    }
}

/// The most that plait can do, against which hints are checked.
fn everything() -> Info {
    let mut info = Info::new();
    *info.tx_mut() = sys::fi_tx_attr {
        op_flags: caps::TX_FLAGS,
        msg_order: caps::ORDERS,
        inject_size: limits::INJECT_SIZE,
        size: limits::MAX_COUNT,
        iov_limit: limits::IOV_LIMIT,
        rma_iov_limit: limits::RMA_IOV_LIMIT,
        ..Default::default()
    };
    *info.rx_mut() = sys::fi_rx_attr {
        op_flags: caps::RX_FLAGS,
        msg_order: caps::ORDERS,
        size: limits::MAX_COUNT,
        iov_limit: limits::IOV_LIMIT,
        ..Default::default()
    };
    *info.ep_mut() = sys::fi_ep_attr {
        type_: sys::FI_EP_RDM,
        protocol: PROTOCOL,
        protocol_version: PROTOCOL_VERSION,
        max_msg_size: limits::MAX_MSG_SIZE,
        max_order_raw_size: limits::MAX_ORDER_SIZE,
        max_order_war_size: limits::MAX_ORDER_SIZE,
        max_order_waw_size: limits::MAX_ORDER_SIZE,
        tx_ctx_cnt: 1,
        rx_ctx_cnt: 1,
        ..Default::default()
    };
    *info.domain_mut() = sys::fi_domain_attr {
        caps: caps::REACH,
        mr_key_size: limits::MR_KEY_SIZE,
        mr_iov_limit: limits::MR_IOV_LIMIT,
        cq_data_size: limits::CQ_DATA_SIZE,
        max_err_data: limits::MAX_ERR_DATA,
        cq_cnt: limits::MAX_COUNT,
        ep_cnt: limits::MAX_COUNT,
        tx_ctx_cnt: limits::MAX_COUNT,
        rx_ctx_cnt: limits::MAX_COUNT,
        cntr_cnt: limits::MAX_COUNT,
        mr_cnt: limits::MAX_COUNT,
        max_ep_tx_ctx: 1,
        max_ep_rx_ctx: 1,
        ..Default::default()
    };
    info.set_fabric_name(NAME);
    info.set_domain_name(NAME);
    info.set_src_addr(&ANY_ADDRESS);
    info
}
