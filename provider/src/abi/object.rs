//! Objects that C holds by pointer: a `fid_*` struct first, and Rust's part behind it.

use std::ffi::c_void;
use std::ptr;

use plait_ffi::{Error, sys};

/// Rust's part of one class of object.
pub trait Body: Sized + Sync + 'static {
    /// Begins with a `fid`.
    type Fid;
    const CLASS: usize;
    fn ops() -> &'static sys::fi_ops;
}

#[repr(C)]
struct Object<T: Body> {
    fid: T::Fid,
    body: T,
    /// The process that opened it.
    owner: u32,
}

/// C's tables are not `const`, though nothing writes to them.
pub const fn table<T>(table: &'static T) -> *mut T {
    ptr::from_ref(table).cast_mut()
}

/// Hands a new object to C. `build` runs only once `out` is known to be there.
///
/// # Safety
/// `out` is null or has room for a pointer.
pub unsafe fn publish<T: Body>(
    out: *mut *mut T::Fid,
    context: *mut c_void,
    build: impl FnOnce(sys::fid) -> Result<(T::Fid, T), Error>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let out = unsafe { out.as_mut() }.ok_or(Error::INVALID)?;
    let (fid, body) = build(sys::fid {
        fclass: T::CLASS,
        context,
        ops: table(T::ops()),
    })?;
    let owner = std::process::id();
    *out = Box::into_raw(Box::new(Object { fid, body, owner })).cast();
    Ok(())
}

/// # Safety
/// `fid` is an open object of `T`'s class.
#[inline(always)]
pub unsafe fn body<'a, T: Body>(fid: *mut impl Sized) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &(*fid.cast::<Object<T>>()).body }
}

/// `None` for an object of another class, or of another provider.
///
/// # Safety
/// `fid` is null or any open object.
pub unsafe fn downcast<'a, T: Body>(fid: *mut sys::fid) -> Option<&'a T> {
    // SAFETY: only `publish` hands out objects with this class's table.
    unsafe {
        fid.as_ref()
            .filter(|head| head.fclass == T::CLASS && ptr::eq(head.ops, T::ops()))
            .map(|_| body(fid))
    }
}

/// Frees the object, unless `release` refuses. A forked child leaves it alone: its rings and
/// sockets are still the parent's.
///
/// # Safety
/// As for [`body`], and no other thread uses it.
pub unsafe fn close<T: Body>(
    fid: *mut sys::fid,
    release: impl FnOnce(&T) -> Result<(), Error>,
) -> std::ffi::c_int {
    // SAFETY: the caller's promise; the box is that of `publish`.
    super::guarded(|| unsafe {
        let object = fid.cast::<Object<T>>();
        if (*object).owner == std::process::id() {
            release(body(fid))?;
            drop(Box::from_raw(object));
        }
        Ok(())
    })
}

/// Implements [`Body`], and makes the class's table of the given operations.
macro_rules! class {
    ($body:ty: $fid:ident, $class:ident, $($operation:ident),*) => {
        impl $crate::abi::object::Body for $body {
            type Fid = plait_ffi::sys::$fid;
            const CLASS: usize = plait_ffi::sys::$class;

            fn ops() -> &'static plait_ffi::sys::fi_ops {
                static OPS: plait_ffi::sys::fi_ops = plait_ffi::sys::fi_ops { $($operation: Some($operation),)* ..$crate::abi::unsupported::FID };
                &OPS
            }
        }
    };
}

pub(super) use class;
