//! Memory regions. Local buffers need none, so only those with remote access are kept.

use std::ffi::{c_int, c_void};
use std::ptr;

use plait_engine::Buffer;
use plait_ffi::{Error, sys};

use super::cntr::CounterObject;
use super::domain::{DomainObject, Parent};
use super::endpoint::EndpointObject;
use super::object::{self, body, class, downcast, publish};
use super::{BAD_FLAGS, given, guarded, require, single, vectored};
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

struct Request {
    memory: Result<Buffer, Error>,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    context: *mut c_void,
}

/// # Safety
/// `domain` is a domain, and `out` has room for a pointer.
unsafe fn register(
    domain: *mut sys::fid,
    request: Request,
    out: *mut *mut sys::fid_mr,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let DomainObject {
        parent, mr_mode, ..
    } = unsafe { body(domain) };
    let (memory, access) = (request.memory?, remote_access(request.access));
    require(request.flags & !sys::FI_RMA_EVENT == 0, BAD_FLAGS)?;
    require(request.offset == 0, Error::INVALID)?;
    let has_mode = |bit| mr_mode & (bit | sys::FI_MR_BASIC) != 0;
    let base = if has_mode(sys::FI_MR_VIRT_ADDR) {
        memory.address()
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
                mem_desc: ptr::null_mut(),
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
    // A region may begin at address zero, to cover all memory.
    let memory = if start.is_null() {
        Ok(Buffer::single(0, len))
    } else {
        single(start, len)
    };
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        register(
            domain,
            Request {
                memory,
                access,
                offset,
                key,
                flags,
                context,
            },
            out,
        )
    })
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
    // SAFETY: the arguments are libfabric's.
    unsafe {
        match iov.as_ref().filter(|_| count == 1) {
            Some(only) => reg(
                domain,
                only.iov_base,
                only.iov_len,
                access,
                offset,
                key,
                flags,
                out,
                context,
            ),
            None => guarded(|| {
                register(
                    domain,
                    Request {
                        memory: vectored(iov, count),
                        access,
                        offset,
                        key,
                        flags,
                        context,
                    },
                    out,
                )
            }),
        }
    }
}

unsafe extern "C" fn regattr(
    domain: *mut sys::fid,
    attr: *const sys::fi_mr_attr,
    flags: u64,
    out: *mut *mut sys::fid_mr,
) -> c_int {
    // SAFETY: the arguments are libfabric's. Its `iface` counts only with FI_HMEM.
    guarded(|| unsafe {
        let attr = given(attr)?;
        if attr.auth_key_size > 0 {
            setup::alert_once(
                "a memory region's own auth_key is not checked: \
                 any peer that reaches the endpoint may use the region",
            );
        }
        let returned = regv(
            domain,
            attr.mr_iov,
            attr.iov_count,
            attr.access,
            attr.offset,
            attr.requested_key,
            flags,
            out,
            attr.context,
        );
        Error::check(returned as isize).map(drop)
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
