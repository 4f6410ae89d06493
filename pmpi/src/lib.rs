//! The library that `plait run` preloads into every rank. It stands in for four MPI calls, none of
//! them on the path of an ordinary message, and does nothing in a process that calls no MPI.
//!
//! Each call has both of its names: Fortran's bindings and profilers call the `PMPI_` one.

mod init;
mod loader;
mod mrecv;
mod open_mpi;

use std::ffi::{c_char, c_int, c_void};
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use open_mpi::{Handle, Status};

/// Defines a call under each name. `$body` gets the definition that this one hides, as `$next`.
macro_rules! interpose {
    ($first:ident, $second:ident, $arguments:tt, |$next:ident| $body:expr) => {
        interpose!($first, $arguments, |$next| $body);
        interpose!($second, $arguments, |$next| $body);
    };
    ($name:ident, ($($argument:ident: $type:ty),*), |$next:ident| $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            static NEXT: OnceLock<unsafe extern "C" fn($($type),*) -> c_int> = OnceLock::new();
            // SAFETY: the hidden function has this one's type, and the arguments are the program's.
            unsafe {
                let $next = *NEXT.get_or_init(|| loader::function(stringify!($name)));
                $body
            }
        }
    };
}

interpose!(
    MPI_Init,
    PMPI_Init,
    (argc: *mut c_int, argv: *mut c_void),
    |next| init::around(|| next(argc, argv))
);

interpose!(
    MPI_Init_thread,
    PMPI_Init_thread,
    (argc: *mut c_int, argv: *mut c_void, required: c_int, provided: *mut c_int),
    |next| init::around(|| next(argc, argv, required, provided))
);

// MPICH's handles are ints. They travel in the same registers, and are only handed on.
interpose!(
    MPI_Mrecv,
    PMPI_Mrecv,
    (buffer: *mut c_void, count: c_int, datatype: Handle, message: *mut Handle, status: *mut Status),
    |next| match mrecv::Staged::if_needed(buffer, count, datatype) {
        Some(staged) => staged.receive(message, status),
        None => next(buffer, count, datatype, message, status),
    }
);

interpose!(
    MPI_Imrecv,
    PMPI_Imrecv,
    (buffer: *mut c_void, count: c_int, datatype: Handle, message: *mut Handle, request: *mut Handle),
    |next| match mrecv::Staged::if_needed(buffer, count, datatype) {
        Some(staged) => staged.receive_as_request(message, request),
        None => next(buffer, count, datatype, message, request),
    }
);

/// AddressSanitizer refuses to start behind a preloaded library, lest that replace `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Ends the rank, and with it the job. Exit handlers could wait for the other ranks.
fn fail(reason: impl Display) -> ! {
    let _ = std::io::stderr().write_all(format!("plait: {reason}\n").as_bytes());
    // SAFETY: it takes any status.
    unsafe { libc::_exit(1) }
}
