//! The library's exported symbols, and the three entry points that `fi_prov_ini` names.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use plait_config::settings::TABLE;
use plait_ffi::provider::Provider;
use plait_ffi::{Error, InfoRef, private, sys};

use super::{fabric, getinfo, guarded};
use crate::{log, process, setup};

/// libfabric keeps notes of its own in the struct.
struct Shared(UnsafeCell<sys::fi_provider>);

// SAFETY: plait writes to it only in `fi_prov_ini`, before libfabric knows of it.
unsafe impl Sync for Shared {}

static PROVIDER: Shared = Shared(UnsafeCell::new(sys::fi_provider {
    version: sys::version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    fi_version: 0,
    context: sys::fi_context {
        internal: [ptr::null_mut(); 4],
    },
    name: c"plait".as_ptr(),
    getinfo: Some(getinfo),
    fabric: Some(fabric::open),
    cleanup: Some(crate::domain::finish_all),
}));

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

static HAS_OPENED_ENDPOINT: AtomicBool = AtomicBool::new(false);

pub fn note_endpoint() {
    HAS_OPENED_ENDPOINT.store(true, Ordering::Relaxed);
}

/// For the library that `plait run` preloads, which ends a job that has started without plait.
#[unsafe(no_mangle)]
pub extern "C" fn plait_has_opened_endpoint() -> bool {
    HAS_OPENED_ENDPOINT.load(Ordering::Relaxed)
}

/// libfabric holds a lock here, so nothing is asked of it yet.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut sys::fi_provider {
    let raw = PROVIDER.0.get();
    // SAFETY: the struct is static, and not yet in libfabric's hands. The core skips a provider
    // that is older than an application asks for, so it claims the loaded library's version.
    let provider = unsafe {
        (*raw).fi_version = plait_ffi::library_version();
        Provider::new(raw)
    };
    guarded(|| {
        log::load(provider);
        // libfabric loads plait into programs that will never use it, too.
        if getinfo::is_asked_for(None) {
            process::set_defaults(plait_config::profile::variables_at_load());
        }
        TABLE
            .iter()
            .try_for_each(|setting| setting.define(provider))
    });
    raw
}

unsafe extern "C" fn getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const sys::fi_info,
    out: *mut *mut sys::fi_info,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        if let Some(returned) =
            private::intercept_getinfo(version, node, service, flags, hints, out)
        {
            return Error::check(returned as isize).map(drop);
        }
        let hints = hints.as_ref().map(|hints| InfoRef::new(hints));
        if !getinfo::is_asked_for(hints) {
            return Err(Error::NO_DATA);
        }
        log::start();
        let [node, service] =
            [node, service].map(|text| (!text.is_null()).then(|| CStr::from_ptr(text)));
        let mut offer = getinfo::offer(version, node, service, flags, hints)?;
        let plan = setup::plan(offer.endpoint_auth_key().or(offer.domain_auth_key()))?;
        offer.set_nic(plan.as_one_nic());
        out.write(offer.into_raw());
        Ok(())
    })
}
