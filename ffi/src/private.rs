//! Every use of libfabric's private flags. `FI_PROVIDER=plait` hides the providers that plait
//! needs for its rails; this file finds and opens them all the same.
//!
//! A flag shows hidden providers to `fi_getinfo`. That is not enough for a layered one such as
//! `verbs;ofi_rxm`, which asks for its core again without the flag. So plait poses as that core,
//! and relays the questions to the real one.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{API_VERSION, Error, Info, InfoRef, sys};

/// A layered provider asks for a core provider to run over.
const OFI_CORE_PROV_ONLY: u64 = 1 << 59;
/// Providers that `FI_PROVIDER` hides answer too.
const OFI_GETINFO_HIDDEN: u64 = 1 << 60;
/// A registration bypasses the provider's cache, so that its close really ends it.
pub const OFI_MR_NOCACHE: u64 = 1 << 60;

// Neither has a destructor: one would run after libfabric has unloaded the library.
thread_local! {
    /// Whether this thread is inside one of plait's own calls of `fi_getinfo`.
    static ASKING: Cell<bool> = const { Cell::new(false) };
    /// The relay under which this thread is opening an object.
    static RELAY: Cell<Option<NonNull<Relay>>> = const { Cell::new(None) };
}

/// Gives a thread-local a value for the length of `work`, even if that panics.
fn scoped<T: Copy, R>(cell: &Cell<T>, value: T, work: impl FnOnce() -> R) -> R {
    struct Restore<'a, T: Copy>(&'a Cell<T>, T);
    impl<T: Copy> Drop for Restore<'_, T> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(cell, cell.replace(value));
    work()
}

fn ask<R>(question: impl FnOnce() -> R) -> R {
    ASKING.with(|asking| scoped(asking, true, question))
}

/// `fi_getinfo` for exactly the provider that `hints` name, whatever `FI_PROVIDER` says. A core
/// provider's name brings no layers over it, and plait itself never answers.
pub fn hidden_getinfo(version: u32, hints: &InfoRef) -> Result<Info, Error> {
    let layered = hints.provider_name().contains(';');
    let flags = OFI_GETINFO_HIDDEN | if layered { 0 } else { OFI_CORE_PROV_ONLY };
    ask(|| Info::get(version, None, None, flags, Some(hints)))
}

/// The names of the loaded providers, hidden ones too. None of them is asked anything.
pub fn provider_names() -> Vec<String> {
    let list = Info::get(API_VERSION, None, None, sys::FI_PROV_ATTR_ONLY, None);
    let entries = list.iter().flat_map(Info::iter);
    entries.map(|entry| entry.provider_name().into()).collect()
}

/// plait standing in for the core provider under a layered one.
#[derive(Clone)]
pub(crate) struct Relay {
    core: Arc<str>,
}

impl Relay {
    /// The relay that `info` would need if its core were hidden; none if it is not layered.
    pub(crate) fn needed_by(info: &InfoRef) -> Option<Self> {
        let (core, _) = info.provider_name().split_once(';')?;
        Some(Self { core: core.into() })
    }

    /// Runs `open` on `info`, or with a relay on a copy that names plait as the core.
    pub(crate) fn run<R>(
        relay: Option<&Self>,
        info: &InfoRef,
        open: impl FnOnce(&InfoRef) -> R,
    ) -> R {
        let Some(relay) = relay else {
            return open(info);
        };
        // `^core` excludes a provider that is hidden anyway. It keeps the core's name in sight
        // of ofi_rxm, which looks for it to choose its limits.
        let mut disguised = info.dup();
        disguised.set_provider_name(&format!("plait;^{}", info.provider_name()));
        RELAY.with(|current| scoped(current, Some(relay.into()), || open(&disguised)))
    }

    fn current() -> Option<Self> {
        // SAFETY: `run` borrows the relay for as long as the pointer is set.
        RELAY.get().map(|relay| unsafe { relay.as_ref() }.clone())
    }
}

/// The first step of plait's `getinfo` entry point. `Some` is its return value: the call came
/// from plait itself or from a layered provider. `None` leaves an application's call to answer.
///
/// # Safety
/// The arguments are those that libfabric passed to the entry point.
pub unsafe fn intercept_getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const sys::fi_info,
    out: *mut *mut sys::fi_info,
) -> Option<c_int> {
    if ASKING.get() {
        return Some(-sys::FI_ENODATA);
    }
    if flags & OFI_CORE_PROV_ONLY == 0 {
        return None;
    }
    // Outside the relay nothing may layer over plait.
    let Some(relay) = Relay::current().filter(|_| !hints.is_null()) else {
        return Some(-sys::FI_ENODATA);
    };
    // SAFETY: libfabric passes valid hints, and null or a C string for node and service.
    let (hints, [node, service]) = unsafe {
        let text = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text));
        (InfoRef::new(&*hints), [node, service].map(text))
    };
    let mut forwarded = hints.dup();
    forwarded.set_provider_name(&relay.core);
    let flags = flags | OFI_GETINFO_HIDDEN;
    Some(
        match ask(|| Info::get(version, node, service, flags, Some(&forwarded))) {
            Ok(mut list) => {
                list.clear_provider_names();
                // SAFETY: libfabric passes room for the result.
                unsafe { out.write(list.into_raw()) };
                0
            }
            Err(error) => -error.0,
        },
    )
}

/// The first step of plait's `fabric` entry point. `Some` is its return value: a layered
/// provider asked under the relay, and got the real core's fabric.
///
/// # Safety
/// The arguments are those that libfabric passed to the entry point.
pub unsafe fn intercept_fabric(
    attr: *mut sys::fi_fabric_attr,
    out: *mut *mut sys::fid_fabric,
    context: *mut c_void,
) -> Option<c_int> {
    let relay = Relay::current()?;
    let only_fabric = sys::fi_info {
        fabric_attr: attr,
        ..Default::default()
    };
    // SAFETY: the one pointer in it is libfabric's.
    let mut forwarded = unsafe { InfoRef::new(&only_fabric) }.dup();
    forwarded.set_provider_name(&relay.core);
    // SAFETY: the attributes are valid, and the other arguments are passed on as they came.
    Some(unsafe { sys::fi_fabric(forwarded.raw().fabric_attr, out, context) })
}
