//! What libfabric's core does for a provider: its log, and its list of settings.

use std::ffi::{CStr, CString};
use std::fmt;

use crate::{Error, sys};

/// A provider as libfabric's core knows it.
#[derive(Clone, Copy)]
pub struct Provider(*const sys::fi_provider);

// SAFETY: the struct is only read, by functions that any thread may call.
unsafe impl Send for Provider {}
// SAFETY: as for `Send`.
unsafe impl Sync for Provider {}

impl Provider {
    /// # Safety
    /// `provider` has a name, and stays valid for as long as the library is loaded.
    pub const unsafe fn new(provider: *const sys::fi_provider) -> Self {
        Self(provider)
    }

    /// Whether `FI_LOG_LEVEL` and `FI_LOG_PROV` let lines of this level through.
    pub fn log_enabled(self, level: sys::fi_log_level) -> bool {
        // SAFETY: the provider is valid.
        unsafe { sys::fi_log_enabled(self.0, level, sys::FI_LOG_CORE) != 0 }
    }

    /// Writes one line to libfabric's log, if its level is enabled. `place` and `line` say
    /// where in the source it comes from.
    pub fn log(self, level: sys::fi_log_level, place: &str, line: u32, text: fmt::Arguments<'_>) {
        if !self.log_enabled(level) {
            return;
        }
        let (place, text) = (c_string(place), c_string(&text.to_string()));
        let (subsystem, format) = (sys::FI_LOG_CORE, c"%s\n".as_ptr());
        let (place, line, text) = (place.as_ptr(), line as i32, text.as_ptr());
        // SAFETY: the provider is valid, and the format takes the one C string that follows it.
        unsafe { sys::fi_log(self.0, level, subsystem, place, line, format, text) }
    }

    /// Declares the setting `FI_<PROVIDER>_<NAME>`, so that `fi_info -e` lists it.
    pub fn define_param(self, name: &str, help: &str) -> Result<(), Error> {
        let (name, help, kind) = (c_string(name), c_string(help), sys::FI_PARAM_STRING);
        // SAFETY: the provider is valid, the strings are copied, and the format takes one.
        let returned = unsafe {
            sys::fi_param_define(self.0, name.as_ptr(), kind, c"%s".as_ptr(), help.as_ptr())
        };
        Error::check(returned as isize).map(drop)
    }
}

/// Whether `FI_AV_REMOVE_CLEANUP` is on. libfabric reads it before it loads any provider, so only
/// the user can set it.
pub fn removal_ends_connections() -> bool {
    let mut value: std::ffi::c_int = 0;
    let (core, name) = (std::ptr::null_mut(), c"av_remove_cleanup".as_ptr());
    // SAFETY: the name is a C string, and that of a boolean, for which it writes an int.
    unsafe { sys::fi_param_get(core, name, (&raw mut value).cast()) };
    value != 0
}

/// The folders in which the loaded libfabric looks for providers without `FI_PROVIDER_PATH`,
/// joined by colons. It tells them only in that variable's help.
pub fn default_provider_path() -> Option<String> {
    let (mut params, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: both pointers are valid for the call.
    if unsafe { sys::fi_getparams(&mut params, &mut count) } != 0 || params.is_null() {
        return None;
    }
    // SAFETY: the list has `count` entries, each with a name and a help, and is ours to free.
    let help = unsafe {
        let help = std::slice::from_raw_parts(params, count as usize)
            .iter()
            .find(|param| CStr::from_ptr(param.name) == c"FI_PROVIDER_PATH")
            .map(|param| CStr::from_ptr(param.help_string).to_owned());
        sys::fi_freeparams(params);
        help?
    };
    let (_, path) = help.to_str().ok()?.rsplit_once("(default: ")?;
    Some(path.strip_suffix(')')?.into())
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// libfabric's own names for `bits`, such as `FI_MSG, FI_HMEM`. `kind` is the type of the bits:
/// `FI_TYPE_CAPS`, `FI_TYPE_OP_FLAGS`, `FI_TYPE_MSG_ORDER` or `FI_TYPE_MODE`; others give hex.
pub fn bit_names(bits: u64, kind: sys::fi_type) -> String {
    use sys::{FI_TYPE_CAPS, FI_TYPE_MODE, FI_TYPE_MSG_ORDER, FI_TYPE_OP_FLAGS};
    let mut buffer = [0_u8; 1024];
    if [
        FI_TYPE_CAPS,
        FI_TYPE_OP_FLAGS,
        FI_TYPE_MSG_ORDER,
        FI_TYPE_MODE,
    ]
    .contains(&kind)
    {
        let (start, room) = (buffer.as_mut_ptr().cast(), buffer.len() - 1);
        // SAFETY: for these kinds fi_tostr_r reads one u64, and it writes at most `room` bytes.
        unsafe { sys::fi_tostr_r(start, room, (&raw const bits).cast(), kind) };
    }
    match CStr::from_bytes_until_nul(&buffer) {
        Ok(names) if !names.is_empty() => names.to_string_lossy().into_owned(),
        _ => format!("{bits:#x}"),
    }
}
