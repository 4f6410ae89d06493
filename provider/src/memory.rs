//! The application's memory.
//!
//! Every [`Buffer`] that reaches these functions was made by an entry point from a caller's
//! pointer, or cut from such a one, and libfabric's rules keep it valid until its operation
//! completes or its region is closed. The engine uses none after that.

use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use plait_engine::atomic::MAX_ELEMENT;
use plait_engine::{Buffer, Extent};

#[inline]
pub fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

#[inline]
pub fn address_of<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// # Safety
/// `to` has room for the buffer's bytes.
#[inline]
pub unsafe fn gather(from: &Buffer, mut to: *mut u8) {
    for extent in from.extents().iter().filter(|extent| extent.len > 0) {
        // SAFETY: the extent is valid, as the module says, and the room is the caller's promise.
        unsafe {
            to.copy_from_nonoverlapping(pointer(extent.address), extent.len);
            to = to.add(extent.len);
        }
    }
}

#[inline]
pub fn load(from: &Buffer, to: &mut Vec<u8>) {
    to.reserve(from.len());
    // SAFETY: the room was just reserved, and is filled before it is counted.
    unsafe {
        gather(from, to.as_mut_ptr().add(to.len()));
        to.set_len(to.len() + from.len());
    }
}

#[inline]
pub fn store(to: &Buffer, mut from: &[u8]) {
    for extent in to.extents() {
        let part;
        (part, from) = from.split_at(extent.len.min(from.len()));
        if !part.is_empty() {
            // SAFETY: the extent is valid, as the module says, and no shorter than the part.
            unsafe { pointer(extent.address).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        }
    }
}

/// For a message that a process sends to itself.
pub fn copy(from: u64, to: Extent) {
    // SAFETY: both are valid for that length, as the module says. They may overlap.
    unsafe { pointer(to.address).copy_from(pointer(from), to.len) };
}

/// Rewrites one element. One that the processor can swap is also safe from other domains, and
/// from the application's own atomic instructions.
pub fn update(element: &Buffer, change: &mut dyn FnMut(&mut [u8])) {
    macro_rules! swap {
        ($atomic:ty, $number:ty, $address:expr) => {{
            // SAFETY: the element is valid, as the module says, and aligned for its size.
            let cell = unsafe { <$atomic>::from_ptr(pointer($address).cast()) };
            let _ = cell.fetch_update(Ordering::AcqRel, Ordering::Acquire, |old| {
                let mut bytes = old.to_ne_bytes();
                change(&mut bytes);
                // Memory that is only read may be mapped so.
                Some(<$number>::from_ne_bytes(bytes)).filter(|&new| new != old)
            });
        }};
    }
    match *element.extents() {
        [Extent { address, len: 1 }] => swap!(AtomicU8, u8, address),
        [Extent { address, len: 2 }] if address % 2 == 0 => swap!(AtomicU16, u16, address),
        [Extent { address, len: 4 }] if address % 4 == 0 => swap!(AtomicU32, u32, address),
        [Extent { address, len: 8 }] if address % 8 == 0 => swap!(AtomicU64, u64, address),
        _ => {
            let mut room = [0; MAX_ELEMENT];
            let bytes = &mut room[..element.len()];
            // SAFETY: `bytes` is as long as the element.
            unsafe { gather(element, bytes.as_mut_ptr()) };
            let mut old = [0; MAX_ELEMENT];
            old[..bytes.len()].copy_from_slice(bytes);
            change(bytes);
            if !old.starts_with(bytes) {
                store(element, bytes);
            }
        }
    }
}
