//! Registered memory, made ready in whichever way the domain's `mr_mode` demands.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::handle::Handle;
use crate::{Domain, Endpoint, Error, call, sys};

/// Without FI_MR_PROV_KEY, every region of a domain needs a key of its own.
static NEXT_KEY: AtomicU64 = AtomicU64::new(1);

fn requested_key(domain: &Domain) -> u64 {
    match domain.mr_mode & sys::FI_MR_PROV_KEY {
        0 => NEXT_KEY.fetch_add(1, Ordering::Relaxed),
        _ => 0,
    }
}

/// A registered region. Under FI_MR_ENDPOINT it keeps its endpoint open.
pub struct Mr {
    handle: Rc<Handle<sys::fid_mr>>,
}

impl Mr {
    /// Registers `len` bytes for `access` (`FI_SEND | FI_RECV` and their kin) by `endpoint`.
    /// Under FI_MR_ENDPOINT the region is bound to it and enabled; otherwise it serves them all.
    ///
    /// # Safety
    /// The memory stays mapped until the region is dropped.
    pub unsafe fn register(
        domain: &Domain,
        endpoint: &Endpoint,
        buf: *const u8,
        len: usize,
        access: u64,
    ) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        unsafe { Self::register_with(domain, endpoint, buf, len, access, 0) }
    }

    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn register_with(
        domain: &Domain,
        endpoint: &Endpoint,
        buf: *const u8,
        len: usize,
        access: u64,
        flags: u64,
    ) -> Result<Self, Error> {
        let (raw, fid, context) = (domain.as_raw(), domain.handle.fid(), ptr::null_mut());
        let key = requested_key(domain);
        // SAFETY: the domain is open; the memory is the caller's promise.
        let handle = Handle::open(Some(domain.handle.clone()), |region| unsafe {
            call!(
                raw,
                mr.reg(fid, buf.cast(), len, access, 0, key, flags, region, context)
            )
        })?;
        Self::enable(handle, domain, endpoint)
    }

    /// For memory on the device of that interface and number.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn register_on_device(
        domain: &Domain,
        endpoint: &Endpoint,
        memory: sys::iovec,
        (iface, device): (sys::fi_hmem_iface, i32),
        access: u64,
        flags: u64,
    ) -> Result<Self, Error> {
        /// A provider may read the fields of a later version.
        #[repr(C)]
        struct Padded(sys::fi_mr_attr, [u64; 8]);

        let mut padded = Padded(sys::fi_mr_attr::default(), [0; 8]);
        let attr = &mut padded.0;
        (attr.mr_iov, attr.iov_count, attr.access) = (&raw const memory, 1, access);
        (attr.requested_key, attr.iface, attr.device.cuda) = (requested_key(domain), iface, device);
        let (raw, fid, attr) = (
            domain.as_raw(),
            domain.handle.fid(),
            (&raw const padded).cast(),
        );
        // SAFETY: the domain is open; the memory is the caller's promise.
        let handle = Handle::open(Some(domain.handle.clone()), |region| unsafe {
            call!(raw, mr.regattr(fid, attr, flags, region))
        })?;
        Self::enable(handle, domain, endpoint)
    }

    fn enable(
        handle: Rc<Handle<sys::fid_mr>>,
        domain: &Domain,
        endpoint: &Endpoint,
    ) -> Result<Self, Error> {
        if domain.mr_mode & sys::FI_MR_ENDPOINT != 0 {
            handle.bind(&endpoint.handle, 0)?;
            handle.enable()?;
        }
        Ok(Self { handle })
    }

    /// As dropping it, but tells whether the provider has closed it.
    pub fn close(self) -> Result<(), Error> {
        Rc::into_inner(self.handle).map_or(Err(Error(sys::FI_EBUSY)), Handle::close)
    }

    /// What a local transfer passes as [`crate::Local::desc`].
    #[inline]
    pub fn desc(&self) -> *mut c_void {
        // SAFETY: the region is open.
        unsafe { (*self.handle.raw()).mem_desc }
    }

    /// What a peer passes to read or write the region.
    pub fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.handle.raw()).key }
    }
}
