//! The application's memory. A [`Buffer`] is only numbers, so all that follows one is unsafe.

use std::ptr;
use std::sync::Mutex;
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

/// As `memcpy`, whose call costs more than a copy of a few words.
///
/// # Safety
/// `from` may be read and `to` written for `len` bytes, and they do not overlap.
#[inline(always)]
unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise; each part is no longer than `len`.
    unsafe {
        let both_ends = |part: usize| {
            to.copy_from_nonoverlapping(from, part);
            to.add(len - part)
                .copy_from_nonoverlapping(from.add(len - part), part);
        };
        match len {
            8..16 => both_ends(8),
            16..=32 => both_ends(16),
            0 => {}
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

/// # Safety
/// The buffer may be read, and `to` has room for its bytes.
#[inline(always)]
pub unsafe fn gather(from: &Buffer, mut to: *mut u8) {
    for extent in from.extents() {
        // SAFETY: the caller's promise.
        unsafe {
            copy_bytes(pointer(extent.address), to, extent.len);
            to = to.add(extent.len);
        }
    }
}

/// Puts the parts and then the buffer's bytes one behind the other.
///
/// # Safety
/// The buffer may be read, and `to` is the caller's own for all those bytes.
#[inline(always)]
pub unsafe fn assemble<'a>([head, body]: [&[u8]; 2], last: &Buffer, to: *mut u8) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        to.copy_from_nonoverlapping(head.as_ptr(), head.len());
        copy_bytes(body.as_ptr(), to.add(head.len()), body.len());
        gather(last, to.add(head.len() + body.len()));
        std::slice::from_raw_parts(to, head.len() + body.len() + last.len())
    }
}

/// # Safety
/// The buffer may be read.
#[inline]
pub unsafe fn load(from: &Buffer, to: &mut Vec<u8>) {
    to.reserve(from.len());
    // SAFETY: the room was just reserved, and is filled before it is counted.
    unsafe {
        gather(from, to.as_mut_ptr().add(to.len()));
        to.set_len(to.len() + from.len());
    }
}

/// # Safety
/// The buffer may be written.
#[inline(always)]
pub unsafe fn store(to: &Buffer, mut from: &[u8]) {
    for extent in to.extents() {
        let part;
        (part, from) = from.split_at(extent.len.min(from.len()));
        // SAFETY: the extent is valid by the caller's promise, and no shorter than the part.
        unsafe { copy_bytes(part.as_ptr(), pointer(extent.address), part.len()) };
    }
}

/// For a message that a process sends to itself.
///
/// # Safety
/// `to` may be written, and `from` read for as long.
pub unsafe fn copy(from: u64, to: Extent) {
    // SAFETY: the caller's promise. They may overlap.
    unsafe { pointer(to.address).copy_from(pointer(from), to.len) };
}

/// Rewrites one element. One that the processor can swap is also safe from other processes, and
/// from the application's own atomic instructions.
///
/// # Safety
/// The element may be read, and written if `change` changes it.
pub unsafe fn update(element: &Buffer, change: &mut dyn FnMut(&mut [u8])) {
    macro_rules! swap {
        ($atomic:ty, $number:ty, $address:expr) => {{
            // SAFETY: the element is valid by the caller's promise, and aligned for its size.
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
            // Two workers may come to the same element.
            static WIDE_ELEMENTS: Mutex<()> = Mutex::new(());
            let _alone = WIDE_ELEMENTS.lock();
            let mut room = [0; MAX_ELEMENT];
            let bytes = &mut room[..element.len()];
            // SAFETY: `bytes` is as long as the element.
            unsafe { gather(element, bytes.as_mut_ptr()) };
            let mut old = [0; MAX_ELEMENT];
            old[..bytes.len()].copy_from_slice(bytes);
            change(bytes);
            if !old.starts_with(bytes) {
                // SAFETY: the caller's promise.
                unsafe { store(element, bytes) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_short_length_moves_just_those_bytes() {
        let from = Vec::from_iter(1..=40_u8);
        for len in 0..from.len() {
            let mut to = [0; 42];
            // SAFETY: both are longer than `len`.
            unsafe { copy_bytes(from.as_ptr(), to.as_mut_ptr().add(1), len) };
            assert_eq!(to[..], [&[0], &from[..len], &vec![0; 41 - len]].concat());
        }
    }
}
