//! Just enough of PMIx to pass one string from rank 0 to the others under Open MPI's mpirun.
//! The library is loaded on demand; its layouts are those of the PMIx standard's stable ABI.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, ensure};
use libloading::Library;

const KEY: &CStr = c"plait.check";
const SCOPE_GLOBAL: u8 = 3;
const TYPE_STRING: u16 = 3;

#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`, with the one member of its union that is used here.
#[repr(C)]
struct Value {
    kind: u16,
    string: *const c_char,
    rest_of_union: [usize; 2],
}

type Options = *const c_void;
type Init = unsafe extern "C" fn(*mut Process, Options, usize) -> c_int;
type Put = unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int;
type Commit = unsafe extern "C" fn() -> c_int;
type Fence = unsafe extern "C" fn(*const Process, usize, Options, usize) -> c_int;
type Get =
    unsafe extern "C" fn(*const Process, *const c_char, Options, usize, *mut *mut Value) -> c_int;
type Finalize = unsafe extern "C" fn(Options, usize) -> c_int;

fn succeed(call: &str, status: c_int) -> Result<()> {
    ensure!(status == 0, "{call} failed with status {status}");
    Ok(())
}

/// Rank 0 passes `Some(text)`, the others `None`, and all get the text.
pub fn broadcast(text: Option<&str>) -> Result<String> {
    // SAFETY: libpmix has no initialiser with preconditions.
    let library = unsafe { Library::new("libpmix.so.2") }.context("cannot load PMIx")?;
    // Its threads and exit handlers may outlive PMIx_Finalize.
    let library = Box::leak(Box::new(library));
    let mut process = Process {
        namespace: [0; 256],
        rank: 0,
    };
    let (none, text) = (ptr::null(), text.map(CString::new).transpose()?);
    let mut found = ptr::null_mut::<Value>();
    // SAFETY: each symbol has the type that the PMIx standard gives it, and every pointer passed
    // outlives its call. `found` is read only after PMIx_Get set it, as the type it says it is.
    unsafe {
        succeed(
            "PMIx_Init",
            library.get::<Init>(b"PMIx_Init")?(&mut process, none, 0),
        )?;
        if let Some(text) = &text {
            let mut value = Value {
                kind: TYPE_STRING,
                string: text.as_ptr(),
                rest_of_union: [0; 2],
            };
            let put = library.get::<Put>(b"PMIx_Put")?;
            succeed("PMIx_Put", put(SCOPE_GLOBAL, KEY.as_ptr(), &mut value))?;
        }
        succeed("PMIx_Commit", library.get::<Commit>(b"PMIx_Commit")?())?;
        let fence = library.get::<Fence>(b"PMIx_Fence")?;
        succeed("PMIx_Fence", fence(ptr::null(), 0, none, 0))?;
        process.rank = 0;
        let get = library.get::<Get>(b"PMIx_Get")?;
        succeed("PMIx_Get", get(&process, KEY.as_ptr(), none, 0, &mut found))?;
        let value = found.as_ref().filter(|value| value.kind == TYPE_STRING);
        let text = CStr::from_ptr(value.context("PMIx_Get returned no string")?.string);
        let text = text.to_string_lossy().into_owned();
        // Rank 0's value must stay until the last rank has fetched it.
        succeed("PMIx_Fence", fence(ptr::null(), 0, none, 0))?;
        succeed(
            "PMIx_Finalize",
            library.get::<Finalize>(b"PMIx_Finalize")?(none, 0),
        )?;
        Ok(text)
    }
}
