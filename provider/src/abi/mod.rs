//! libfabric's objects, one file for each. An entry point checks its arguments, calls safe Rust,
//! and maps the error to libfabric's code.
//!
//! libfabric calls an entry point only through the table of the object that it belongs to, with
//! pointers as its manual page demands. The `SAFETY` notes in these files rest on that.

mod atomic;
mod av;
mod buffers;
mod cntr;
mod cq;
mod domain;
mod endpoint;
mod entry;
mod eq;
mod fabric;
mod getinfo;
mod message;
mod mr;
mod msg;
mod object;
mod options;
mod rma;
mod tagged;
mod unsupported;

use std::ffi::{c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use plait_ffi::{Error, sys};

use crate::log;

const BAD_FLAGS: Error = Error(sys::FI_EBADFLAGS);
const BUSY: Error = Error(sys::FI_EBUSY);

/// Runs an entry point's body. No panic gets past it.
#[inline(always)]
fn counting(body: impl FnOnce() -> Result<usize, Error>) -> isize {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(error)) => -error.0 as isize,
        Err(_) => {
            log::alert("an internal error has ended a call; please report the lines above");
            -sys::FI_EOTHER as isize
        }
    }
}

#[inline(always)]
fn posting(body: impl FnOnce() -> Result<(), Error>) -> isize {
    counting(|| body().map(|()| 0))
}

fn guarded(body: impl FnOnce() -> Result<(), Error>) -> c_int {
    let returned = posting(body);
    log::flush();
    returned as c_int
}

#[inline]
fn require(holds: bool, otherwise: Error) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// # Safety
/// `pointer` is null or valid for the call.
#[inline]
unsafe fn given<'a, T>(pointer: *const T) -> Result<&'a T, Error> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(Error::INVALID)
}

/// # Safety
/// `start` is null or holds `count` elements for the call.
#[inline]
unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T], Error> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Error::INVALID),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// Copies as much as fits, and returns how much that was.
///
/// # Safety
/// `to` is null or has `room` bytes.
unsafe fn copy_out(bytes: &[u8], to: *mut c_void, room: usize) -> usize {
    let len = if to.is_null() {
        0
    } else {
        bytes.len().min(room)
    };
    if len > 0 {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<u8>().copy_from(bytes.as_ptr(), len) };
    }
    len
}

/// Copies as much as fits, with a zero at the end. False when there was no room at all.
///
/// # Safety
/// As for [`copy_out`].
unsafe fn copy_text(text: &[u8], to: *mut c_char, room: usize) -> bool {
    let has_room = !to.is_null() && room > 0;
    if has_room {
        // SAFETY: at most `room - 1` bytes come before the zero.
        unsafe { to.add(copy_out(text, to.cast(), room - 1)).write(0) };
    }
    has_room
}

/// Whether an object with this `wait_obj` needs a descriptor.
fn wants_descriptor(wait_obj: sys::fi_wait_obj) -> Result<bool, Error> {
    match wait_obj {
        sys::FI_WAIT_NONE | sys::FI_WAIT_YIELD => Ok(false),
        sys::FI_WAIT_UNSPEC | sys::FI_WAIT_FD => Ok(true),
        _ => Err(Error::NOT_IMPLEMENTED),
    }
}

/// `fi_control` for an object that can be waited for.
///
/// # Safety
/// `argument` is null or what the command takes.
unsafe fn tell_wait_object(
    command: c_int,
    argument: *mut c_void,
    descriptor: Option<c_int>,
) -> Result<(), Error> {
    let value = match command {
        sys::FI_GETWAIT => descriptor.ok_or(Error::NO_DATA)?,
        sys::FI_GETWAITOBJ => descriptor
            .map(|_| sys::FI_WAIT_FD as c_int)
            .ok_or(Error::NO_DATA)?,
        _ => return Err(Error::NOT_IMPLEMENTED),
    };
    // SAFETY: both commands take a pointer to something of an int's size.
    *unsafe { argument.cast::<c_int>().as_mut() }.ok_or(Error::INVALID)? = value;
    Ok(())
}
