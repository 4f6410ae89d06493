//! Whether a lost peer ends the process, or only the operations that it hits.
//!
//! Open MPI's `coll/han`, its default from version 5 on, ignores errors in the steps of a
//! collective. MPI_Allreduce would return success with a wrong sum.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use plait_config::settings::FailureAction;
use plait_engine::OnFailure;

/// `fi_endpoint` is inline, so its caller is the first frame outside plait and libfabric's hooks.
const MAX_FRAMES: usize = 32;

/// To be called within `fi_endpoint`.
pub fn choose(action: FailureAction) -> OnFailure {
    match action {
        FailureAction::Abort => OnFailure::Abort,
        FailureAction::Auto if is_called_under_han() => OnFailure::AbortForTags(sign_of_mpi_tag()),
        FailureAction::Auto | FailureAction::Error => OnFailure::Error,
    }
}

/// Only collectives have negative tags.
fn sign_of_mpi_tag() -> u64 {
    match std::env::var("OMPI_MCA_mtl_ofi_tag_mode").as_deref() {
        Ok("ofi_tag_2") => 1 << 19,
        _ => 1 << 31,
    }
}

/// Another library in an MPI process has tags of its own, and must keep its error entries. So it
/// is the caller that counts, and not what is loaded.
fn is_called_under_han() -> bool {
    let mut frames = [null_mut(); MAX_FRAMES];
    // SAFETY: it fills at most that many frames.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as i32) };
    let is_asked_for = std::env::var_os("OMPI_MCA_coll_han_priority").is_some();
    frames[..count as usize].iter().any(|&frame| {
        let mtl = symbol_beside(frame, c"mca_mtl_ofi_component");
        let base = |address| library_at(address).map(|library| library.dli_fbase);
        // Sessions came with version 5.
        !mtl.is_null()
            && base(mtl) == base(frame)
            && (is_asked_for || !symbol_beside(frame, c"MPI_Session_init").is_null())
    })
}

fn library_at(address: *mut c_void) -> Option<libc::Dl_info> {
    // SAFETY: the struct is plain pointers, and any address may be asked about.
    unsafe {
        let mut library = std::mem::zeroed();
        (libc::dladdr(address, &raw mut library) != 0).then_some(library)
    }
}

/// Looks in the library that holds `address`, and in those that it needs. Null if it is not there.
fn symbol_beside(address: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the name is the loader's own. Nothing new is loaded, and the symbol is never followed.
    library_at(address).map_or(null_mut(), |library| unsafe {
        let handle = libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return null_mut();
        }
        let symbol = libc::dlsym(handle, name.as_ptr());
        libc::dlclose(handle);
        symbol
    })
}
