//! Memory regions. Only those with remote access are kept: all that a local buffer needs is its
//! descriptor, and only if it is on a device.

use std::ffi::{c_int, c_void};
use std::ptr;

use plait_engine::Buffer;
use plait_ffi::{Error, sys};

use super::buffers::vectored;
use super::cntr::CounterObject;
use super::domain::{DomainObject, Parent};
use super::endpoint::EndpointObject;
use super::object::{self, body, class, downcast, publish};
use super::{BAD_FLAGS, array, given, guarded, require};
use crate::device::{DEVICE_DESCRIPTOR, Driver, Locator, unmarked};
use crate::domain::{Region, remote_access};
use crate::setup;

pub struct RegionObject {
    parent: Parent,
    /// `None` when peers have no access.
    key: Option<u64>,
}

class!(RegionObject: fid_mr, FI_CLASS_MR, close, bind, control);

pub static OPS: sys::fi_ops_mr = sys::fi_ops_mr {
    size: size_of::<sys::fi_ops_mr>(),
    reg: Some(reg),
    regv: Some(regv),
    regattr: Some(regattr),
};

const FLAGS: u64 = sys::FI_RMA_EVENT | sys::FI_HMEM_DEVICE_ONLY | sys::FI_HMEM_HOST_ALLOC;

struct Request {
    iov: *const sys::iovec,
    count: usize,
    iface: sys::fi_hmem_iface,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    context: *mut c_void,
}

impl Request {
    /// The driver says which parts are on a device, whatever the application has.
    ///
    /// # Safety
    /// `iov` is null or has `count` entries.
    unsafe fn memory(&self, driver: Option<&'static dyn Driver>) -> Result<Buffer, Error> {
        // `iface` counts only with FI_HMEM.
        let is_known = |it: &dyn Driver| [sys::FI_HMEM_SYSTEM, it.iface()].contains(&self.iface);
        require(driver.is_none_or(is_known), Error::NOT_IMPLEMENTED)?;
        let locator = driver.map_or(Locator::Host, Locator::ByQuery);
        // SAFETY: the caller's promise.
        match unsafe { array(self.iov, self.count) }? {
            // A region may begin at address zero, to cover all host memory.
            [all] if all.iov_base.is_null() => Ok(Buffer::single(0, all.iov_len)),
            // SAFETY: the caller's promise.
            _ => unsafe { vectored(locator, self.iov, ptr::null_mut(), self.count) },
        }
    }
}

/// # Safety
/// `domain` is a domain, the request is as [`Request::memory`] needs it, and `out` has room for a pointer.
unsafe fn register(
    domain: *mut sys::fid,
    request: Request,
    out: *mut *mut sys::fid_mr,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let DomainObject {
        parent,
        mr_mode,
        driver,
        ..
    } = unsafe { body(domain) };
    // SAFETY: the caller's promise.
    let (memory, access) = (
        unsafe { request.memory(*driver) }?,
        remote_access(request.access),
    );
    require(request.flags & !FLAGS == 0, BAD_FLAGS)?;
    require(request.offset == 0, Error::INVALID)?;
    let has_mode = |bit| mr_mode & (bit | sys::FI_MR_BASIC) != 0;
    let base = if has_mode(sys::FI_MR_VIRT_ADDR) {
        unmarked(memory.address())
    } else {
        0
    };
    let build = |fid| {
        // SAFETY: libfabric's rules keep the memory valid until the region is closed.
        let add = || unsafe {
            parent.domain.regions.add(
                request.key,
                has_mode(sys::FI_MR_PROV_KEY),
                Region {
                    memory,
                    base,
                    access,
                    is_allocated: has_mode(sys::FI_MR_ALLOCATED),
                    counter: None,
                },
            )
        };
        let key = (access.read || access.write).then(add).transpose()?;
        Ok((
            sys::fid_mr {
                fid,
                mem_desc: match memory.is_on_device() {
                    true => (&raw const DEVICE_DESCRIPTOR).cast_mut().cast(),
                    false => ptr::null_mut(),
                },
                key: key.unwrap_or(request.key),
            },
            RegionObject {
                parent: parent.clone(),
                key,
            },
        ))
    };
    // SAFETY: the caller's promise.
    unsafe { publish(out, request.context, build) }
}

unsafe extern "C" fn reg(
    domain: *mut sys::fid,
    start: *const c_void,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut sys::fid_mr,
    context: *mut c_void,
) -> c_int {
    let only = sys::iovec {
        iov_base: start.cast_mut(),
        iov_len: len,
    };
    // SAFETY: the arguments are libfabric's.
    unsafe { regv(domain, &only, 1, access, offset, key, flags, out, context) }
}

unsafe extern "C" fn regv(
    domain: *mut sys::fid,
    iov: *const sys::iovec,
    count: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut sys::fid_mr,
    context: *mut c_void,
) -> c_int {
    let iface = sys::FI_HMEM_SYSTEM;
    let request = Request {
        iov,
        count,
        iface,
        access,
        offset,
        key,
        flags,
        context,
    };
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe { register(domain, request, out) })
}

unsafe extern "C" fn regattr(
    domain: *mut sys::fid,
    attr: *const sys::fi_mr_attr,
    flags: u64,
    out: *mut *mut sys::fid_mr,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let attr = given(attr)?;
        if attr.auth_key_size > 0 {
            setup::alert_once(
                "a memory region's own auth_key is not checked: \
                 any peer that reaches the endpoint may use the region",
            );
        }
        let request = Request {
            iov: attr.mr_iov,
            count: attr.iov_count,
            iface: attr.iface,
            access: attr.access,
            offset: attr.offset,
            key: attr.requested_key,
            flags,
            context: attr.context,
        };
        register(domain, request, out)
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: the object is a region.
    unsafe {
        object::close(fid, |region: &RegionObject| {
            region
                .key
                .map_or(Ok(()), |key| region.parent.domain.close_region(key))
        })
    }
}

unsafe extern "C" fn bind(fid: *mut sys::fid, other: *mut sys::fid, flags: u64) -> c_int {
    guarded(|| {
        // SAFETY: the first object is a region, and the other is open.
        let (region, counter, endpoint) = unsafe {
            (
                body::<RegionObject>(fid),
                downcast::<CounterObject>(other),
                downcast::<EndpointObject>(other),
            )
        };
        if endpoint.is_some() {
            return Ok(());
        }
        let counter = counter
            .filter(|counter| counter.parent.is(&region.parent))
            .ok_or(Error::INVALID)?;
        require(flags == sys::FI_REMOTE_WRITE, BAD_FLAGS)?;
        let domain = &region.parent.domain;
        require(
            region
                .key
                .is_some_and(|key| domain.regions.set_counter(key, &counter.counter)),
            Error::INVALID,
        )?;
        counter.counter.drive_all(&domain.workers);
        Ok(())
    })
}

/// A region is enabled from the start.
extern "C" fn control(_: *mut sys::fid, command: c_int, _: *mut c_void) -> c_int {
    guarded(|| require(command == sys::FI_ENABLE, Error::NOT_IMPLEMENTED))
}
