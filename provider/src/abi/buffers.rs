//! The application's buffers and their descriptors, as the engine takes them.

use std::ffi::c_void;
use std::ptr;

use plait_engine::{Buffer, Extent};
use plait_ffi::{Error, sys};

use super::{array, require};
use crate::device::Locator;
use crate::limits::MAX_MSG_SIZE;
use crate::memory;

pub type Descriptor = *mut c_void;

/// One for each part of a buffer, or none at all.
#[derive(Clone, Copy)]
pub struct Descriptors<'a>(&'a [Descriptor]);

impl Descriptors<'_> {
    /// Programs that need none pass anything, so it is read only where descriptors count.
    ///
    /// # Safety
    /// There, `start` is null or holds `count` of them for the call.
    #[inline(always)]
    pub unsafe fn new(locator: Locator, start: *mut Descriptor, count: usize) -> Self {
        match locator {
            // SAFETY: the caller's promise.
            Locator::ByDescriptor(_) => Self(unsafe { array(start, count) }.unwrap_or_default()),
            _ => Self(&[]),
        }
    }

    #[inline(always)]
    fn get(self, index: usize) -> Descriptor {
        self.0.get(index).copied().unwrap_or(ptr::null_mut())
    }
}

#[inline(always)]
pub fn single(
    locator: Locator,
    start: *const c_void,
    len: usize,
    descriptor: Descriptor,
) -> Result<Buffer, Error> {
    require(len == 0 || !start.is_null(), Error::INVALID)?;
    require(len <= MAX_MSG_SIZE, Error(sys::FI_EMSGSIZE))?;
    Ok(Buffer::single(
        locator.mark(memory::address_of(start), descriptor),
        len,
    ))
}

#[inline]
pub fn gathered(
    locator: Locator,
    parts: impl Iterator<Item = (*mut c_void, usize)>,
    descriptors: Descriptors,
) -> Result<Buffer, Error> {
    let mut checked = Ok(());
    let extents = parts.enumerate().map_while(|(index, (start, len))| {
        let part = single(locator, start, len, descriptors.get(index));
        let address = part
            .inspect_err(|error| checked = Err(*error))
            .ok()?
            .address();
        Some(Extent { address, len })
    });
    let buffer = Buffer::gather(extents);
    let buffer = checked.and(buffer.ok_or(Error::INVALID))?;
    require(buffer.len() <= MAX_MSG_SIZE, Error(sys::FI_EMSGSIZE))?;
    Ok(buffer)
}

/// # Safety
/// As for [`array`] and [`Descriptors::new`].
#[inline(always)]
pub unsafe fn vectored(
    locator: Locator,
    iov: *const sys::iovec,
    descriptors: *mut Descriptor,
    count: usize,
) -> Result<Buffer, Error> {
    // SAFETY: the caller's promise.
    let (parts, descriptors) = unsafe {
        (
            array(iov, count)?,
            Descriptors::new(locator, descriptors, count),
        )
    };
    match parts {
        [only] => single(locator, only.iov_base, only.iov_len, descriptors.get(0)),
        _ => gathered(
            locator,
            parts.iter().map(|it| (it.iov_base, it.iov_len)),
            descriptors,
        ),
    }
}
