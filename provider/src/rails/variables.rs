//! Defaults for other providers' variables, where only those can change what plait needs changed.
//! A user's own values stand.

use std::ffi::CStr;

use plait_config::RailPlan;
use plait_engine::limits::MAX_CHUNK;
use plait_ffi::{library_version, sys};

const _: () = assert!(
    MAX_CHUNK <= 4_194_304,
    "the eager limit below covers every chunk"
);

/// From libfabric 1.19 on, each tcp domain has 1024 buffers for tagged messages that come before
/// their receive, which chunks never do. At the usual size that is 17 MB for each rail. The provider
/// reads this as libfabric starts, just after plait is loaded.
pub fn shrink_tcp_buffers() {
    set_default(c"FI_TCP_MAX_RX_SIZE", c"128");
}

/// ofi_rxm crashes when a connection ends in the middle of some of its protocols, and failover
/// ends connections.
pub fn avoid_rxm_crashes(plan: &RailPlan) {
    if !plan.provider.contains("ofi_rxm") {
        return;
    }
    // Segmented messages, in 1.17 to 2.5 at least.
    set_default(c"FI_OFI_RXM_SAR_LIMIT", c"0");
    // Its rendezvous over tcp, in 1.17, where larger messages need no copy either.
    if plan.is_tcp && library_version() < sys::version(1, 18) {
        set_default(c"FI_OFI_RXM_EAGER_LIMIT", c"4194304");
    }
    // A buffer that is unread when its connection ends is posted to it again, unless all
    // connections share their receives.
    if plan.provider.starts_with("verbs;") {
        set_default(c"FI_OFI_RXM_USE_SRX", c"1");
    }
}

fn set_default(name: &CStr, value: &CStr) {
    // SAFETY: both are C strings. The environment changes only as plait is loaded and in the first
    // `fi_endpoint`, when libfabric's providers and the MPIs change it too, and never from plait's thread.
    unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 0) };
}
