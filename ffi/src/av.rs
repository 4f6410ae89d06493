//! Address vectors: from the bytes of a peer's name to the `fi_addr_t` that sends take.

use std::ptr;
use std::rc::Rc;

use crate::handle::Handle;
use crate::{Domain, Error, call, sys};

/// Longer than any provider's address.
pub(crate) const ADDRESS_ROOM: usize = 256;

/// An open address vector.
pub struct Av {
    pub(crate) handle: Rc<Handle<sys::fid_av>>,
}

impl Av {
    /// Opens one of the type that the provider prefers, for about `count` peers (0: its default).
    pub fn open(domain: &Domain, count: usize) -> Result<Self, Error> {
        let raw = domain.as_raw();
        let mut attr = sys::fi_av_attr {
            type_: domain.av_type,
            count,
            ..Default::default()
        };
        // SAFETY: the domain is open.
        let handle = Handle::open(Some(domain.handle.clone()), |av| unsafe {
            call!(raw, ops.av_open(raw, &mut attr, av, ptr::null_mut()))
        })?;
        Ok(Self { handle })
    }

    /// Inserts one address, as a peer's [`crate::Endpoint::name`] gave it.
    pub fn insert(&self, address: &[u8]) -> Result<sys::fi_addr_t, Error> {
        if address.len() >= ADDRESS_ROOM {
            return Err(Error::INVALID);
        }
        // The provider reads as much as its format needs, aligned, whatever a peer has sent.
        let mut padded = [0_u64; ADDRESS_ROOM / 8];
        let (av, start) = (self.as_raw(), padded.as_mut_ptr().cast::<u8>());
        let mut inserted = sys::FI_ADDR_NOTAVAIL;
        // SAFETY: the address fits in `padded`, the vector is open, and one result has room.
        let count = unsafe {
            start.copy_from_nonoverlapping(address.as_ptr(), address.len());
            call!(
                av,
                ops.insert(av, start.cast(), 1, &mut inserted, 0, ptr::null_mut())
            )
        }?;
        (count == 1).then_some(inserted).ok_or(Error::INVALID)
    }

    pub fn remove(&self, mut address: sys::fi_addr_t) -> Result<(), Error> {
        let av = self.as_raw();
        // SAFETY: the vector is open, and one address is passed.
        unsafe { call!(av, ops.remove(av, &mut address, 1, 0)) }.map(drop)
    }

    pub fn as_raw(&self) -> *mut sys::fid_av {
        self.handle.raw()
    }
}
