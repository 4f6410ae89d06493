//! libfabric's error codes as a Rust error, and the step from a C return value to a `Result`.

use std::ffi::CStr;
use std::fmt;

use crate::sys;

/// A libfabric error code, such as `sys::FI_EAGAIN`. It is positive; C returns its negation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Error(pub i32);

impl Error {
    pub const AGAIN: Self = Self(sys::FI_EAGAIN);
    /// A completion queue holds an error entry.
    pub const AVAILABLE: Self = Self(sys::FI_EAVAIL);
    pub const INVALID: Self = Self(sys::FI_EINVAL);
    pub const NO_DATA: Self = Self(sys::FI_ENODATA);
    pub const NOT_IMPLEMENTED: Self = Self(sys::FI_ENOSYS);

    /// Reads a C return value: a count, or a negated error code.
    #[inline]
    pub fn check(returned: isize) -> Result<usize, Self> {
        usize::try_from(returned).map_err(|_| Self(-returned as i32))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: fi_strerror returns a C string for every code, known or not.
        let text = unsafe { CStr::from_ptr(sys::fi_strerror(self.0)) };
        f.pad(&text.to_string_lossy())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Error({}: {self})", self.0)
    }
}

impl std::error::Error for Error {}
