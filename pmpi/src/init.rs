//! What happens around MPI_Init: Open MPI is spared an endpoint for windows that the program will
//! not make, and a rank whose MPI has started without plait ends with the reason.

use std::env;
use std::ffi::{OsStr, c_int};

use crate::loader::{self, Object};
use crate::open_mpi;

const BTL: &str = "OMPI_MCA_btl";

pub fn around(init: impl FnOnce() -> c_int) -> c_int {
    let btl = env::var_os(BTL);
    let spares_endpoint = btl.as_ref().is_none_or(|list| list == "self,ofi")
        && !is_set("PLAIT_MPI_WINDOWS", "on")
        && open_mpi::may_use_mtl()
        && surely_makes_no_window();
    if spares_endpoint {
        set_btl(Some("self".as_ref()));
    }
    let outcome = init();
    if spares_endpoint {
        // A spawned program inherits the variable, and may make windows.
        set_btl(btl.as_deref());
    }
    if outcome == 0 && !is_set("PLAIT_MPI_CHECK", "off") && !has_endpoint() {
        refuse();
    }
    outcome
}

/// Whether plait has opened an endpoint in this process.
pub fn has_endpoint() -> bool {
    loader::symbols_in(is_provider, c"plait_has_opened_endpoint").any(|address| {
        // SAFETY: that is the function's type, and the provider is never unloaded.
        let ask: extern "C" fn() -> bool = unsafe { std::mem::transmute(address) };
        ask()
    })
}

/// In a build's folder it has both names.
fn is_provider(object: &Object) -> bool {
    matches!(object.file_name(), b"libplait-fi.so" | b"libplait_fi.so")
}

fn is_set(variable: &str, value: &str) -> bool {
    env::var(variable).is_ok_and(|given| given.trim().eq_ignore_ascii_case(value))
}

fn set_btl(list: Option<&OsStr>) {
    // SAFETY: Open MPI changes the environment within MPI_Init too, so no thread may be reading it.
    unsafe {
        match list {
            Some(list) => env::set_var(BTL, list),
            None => env::remove_var(BTL),
        }
    }
}

/// A program that names no MPI_Init looks its calls up as it goes, and so may make any.
fn surely_makes_no_window() -> bool {
    let (mut names_init, mut names_window) = (false, false);
    loader::for_each_object(&mut |object| {
        let file = object.file_name();
        let is_mpis_own = |prefix: &&str| file.starts_with(prefix.as_bytes());
        if !open_mpi::LIBRARIES.iter().any(is_mpis_own) {
            for name in object.names() {
                let holds = |call| holds_call(name, call);
                names_init |= holds("mpi_init");
                names_window |= holds("mpi_win_create")
                    || holds("mpi_win_allocate") && !holds("mpi_win_allocate_shared");
            }
        }
    });
    names_init && !names_window
}

/// As C or Fortran spells it.
fn holds_call(name: &[u8], call: &str) -> bool {
    let mut parts = name.windows(call.len());
    parts.any(|part| part.eq_ignore_ascii_case(call.as_bytes()))
}

fn refuse() -> ! {
    let (mut has_libfabric, mut has_plait) = (false, false);
    loader::for_each_object(&mut |object| {
        has_libfabric |= object.file_name().starts_with(b"libfabric.so");
        has_plait |= is_provider(object);
    });
    let cause = match (has_libfabric, has_plait) {
        (_, true) => "it chose another transport or provider",
        (true, false) => "it chose another transport, or its libfabric could not load plait",
        (false, false) => "it was built without libfabric, or chose another transport",
    };
    crate::fail(format_args!(
        "this program's MPI has started without plait: {cause}. \
         PLAIT_MPI_CHECK=off lets such a job run"
    ))
}
