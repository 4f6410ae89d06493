//! Compares hints with what plait can do. An error names the first hint that asks too much, as
//! the application's C spells it.
//!
//! Not compared: mode bits, of which plait needs none, and `tclass` and `total_buffered_recv`,
//! which fi_endpoint(3) lets a provider ignore.

use plait_ffi::provider::bit_names;
use plait_ffi::{InfoRef, sys};

use super::{ANY_ADDRESS, caps};
use crate::limits::{ADDRESS_SIZE, SHORT_ADDRESS_SIZE};

/// Known from libfabric 1.21 on.
const FI_PROGRESS_CONTROL_UNIFIED: sys::fi_progress = 3;

pub fn check(hints: &InfoRef, most: &InfoRef) -> Result<(), String> {
    check_identity(hints, most)?;
    check_addresses(hints)?;
    check_bits(hints, most)?;
    check_choices(hints)?;
    check_sizes(hints, most)
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn check_identity(hints: &InfoRef, most: &InfoRef) -> Result<(), String> {
    for (hint, asked, name) in [
        ("fabric_attr->name", hints.fabric_name(), most.fabric_name()),
        ("domain_attr->name", hints.domain_name(), most.domain_name()),
    ] {
        require(asked.is_empty() || asked.eq_ignore_ascii_case(name), || {
            format!("{hint}: {asked:?} is not {name:?}; FI_PLAIT_RAILS chooses the interfaces")
        })?;
    }
    require(
        [sys::FI_EP_UNSPEC, sys::FI_EP_RDM].contains(&hints.ep().type_),
        || "ep_attr->type: plait has only FI_EP_RDM".into(),
    )?;
    require(
        [sys::FI_PROTO_UNSPEC, most.ep().protocol].contains(&hints.ep().protocol),
        || "ep_attr->protocol: plait speaks only its own".into(),
    )?;
    require(hints.raw().handle.is_null(), || {
        "handle: plait has no passive endpoints".into()
    })
}

fn check_addresses(hints: &InfoRef) -> Result<(), String> {
    require(hints.raw().addr_format == sys::FI_FORMAT_UNSPEC, || {
        "addr_format: plait's addresses are opaque (FI_FORMAT_UNSPEC)".into()
    })?;
    require(
        hints
            .src_addr()
            .is_none_or(|address| address == ANY_ADDRESS),
        || "src_addr: an endpoint cannot be given its address".into(),
    )?;
    require(
        hints
            .dest_addr()
            .is_none_or(|address| [ADDRESS_SIZE, SHORT_ADDRESS_SIZE].contains(&address.len())),
        || {
            format!(
                "dest_addr: plait's addresses have {ADDRESS_SIZE} or {SHORT_ADDRESS_SIZE} bytes"
            )
        },
    )?;
    // The largest size is FI_AV_AUTH_KEY.
    require(hints.domain().auth_key_size != usize::MAX, || {
        "domain_attr->auth_key_size: address vectors hold no keys".into()
    })
}

fn check_bits(hints: &InfoRef, most: &InfoRef) -> Result<(), String> {
    use sys::{FI_TYPE_CAPS as CAPS, FI_TYPE_MSG_ORDER as ORDER, FI_TYPE_OP_FLAGS as FLAGS};
    let (tx, rx) = (hints.tx(), hints.rx());
    [
        ("caps", hints.raw().caps, caps::ALL, CAPS),
        ("tx_attr->caps", tx.caps, caps::ALL, CAPS),
        ("rx_attr->caps", rx.caps, caps::ALL, CAPS),
        (
            "domain_attr->caps",
            hints.domain().caps,
            most.domain().caps,
            CAPS,
        ),
        ("tx_attr->op_flags", tx.op_flags, most.tx().op_flags, FLAGS),
        ("rx_attr->op_flags", rx.op_flags, most.rx().op_flags, FLAGS),
        (
            "tx_attr->msg_order",
            tx.msg_order,
            most.tx().msg_order,
            ORDER,
        ),
        (
            "rx_attr->msg_order",
            rx.msg_order,
            most.rx().msg_order,
            ORDER,
        ),
        (
            "tx_attr->comp_order",
            tx.comp_order,
            most.tx().comp_order,
            ORDER,
        ),
        (
            "rx_attr->comp_order",
            rx.comp_order,
            most.rx().comp_order,
            ORDER,
        ),
    ]
    .into_iter()
    .try_for_each(|(hint, asked, possible, kind)| {
        let lacking = asked & !possible;
        require(lacking == 0, || {
            format!("{hint}: plait lacks {}", bit_names(lacking, kind))
        })
    })
}

/// plait meets every value that these enums have.
fn check_choices(hints: &InfoRef) -> Result<(), String> {
    let domain = hints.domain();
    [
        ("threading", domain.threading, sys::FI_THREAD_ENDPOINT),
        (
            "control_progress",
            domain.control_progress,
            FI_PROGRESS_CONTROL_UNIFIED,
        ),
        (
            "data_progress",
            domain.data_progress,
            FI_PROGRESS_CONTROL_UNIFIED,
        ),
        ("resource_mgmt", domain.resource_mgmt, sys::FI_RM_ENABLED),
        ("av_type", domain.av_type, sys::FI_AV_TABLE),
    ]
    .into_iter()
    .try_for_each(|(hint, asked, last)| {
        require(asked <= last, || {
            format!("domain_attr->{hint}: {asked} is unknown")
        })
    })
}

fn check_sizes(hints: &InfoRef, most: &InfoRef) -> Result<(), String> {
    macro_rules! at_most {
        ($attr:ident: $($field:ident),*) => {$(
            let (asked, limit) = (hints.$attr().$field, most.$attr().$field);
            let hint = concat!(stringify!($attr), "_attr->", stringify!($field));
            require(asked <= limit, || format!("{hint}: {asked} is over the limit of {limit}"))?;
        )*};
    }
    at_most!(tx: inject_size, size, iov_limit, rma_iov_limit);
    at_most!(rx: size, iov_limit);
    at_most!(ep: protocol_version, max_msg_size, tx_ctx_cnt, rx_ctx_cnt);
    at_most!(ep: max_order_raw_size, max_order_war_size, max_order_waw_size);
    at_most!(domain: mr_key_size, mr_iov_limit, cq_data_size, max_err_data);
    at_most!(domain: cq_cnt, ep_cnt, tx_ctx_cnt, rx_ctx_cnt, cntr_cnt, mr_cnt);
    at_most!(domain: max_ep_tx_ctx, max_ep_rx_ctx, max_ep_stx_ctx, max_ep_srx_ctx);
    Ok(())
}
