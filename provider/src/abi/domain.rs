//! The domain object, from which all others but event queues are opened.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use plait_ffi::{Error, InfoRef, sys};

use super::eq::EventQueue;
use super::fabric::Fabric;
use super::object::{self, body, class, downcast, publish, table};
use super::unsupported::none;
use super::{BUSY, atomic, av, cntr, cq, endpoint, getinfo, given, guarded, mr, require};
use crate::device::{self, Driver};
use crate::domain::Domain;

pub struct DomainObject {
    pub parent: Parent,
    pub mr_mode: i32,
    /// With FI_HMEM.
    pub driver: Option<&'static dyn Driver>,
    pub av_type: sys::fi_av_type,
    pub auth_key: Option<Vec<u8>>,
    /// The version that the application asked `fi_getinfo` for.
    pub api_version: u32,
    _fabric: Arc<()>,
}

/// A child's hold on its domain.
#[derive(Clone)]
pub struct Parent {
    pub domain: Arc<Domain>,
    in_use: Arc<()>,
}

impl Parent {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.domain, &other.domain)
    }
}

class!(DomainObject: fid_domain, FI_CLASS_DOMAIN, close, bind);

static OPS: sys::fi_ops_domain = sys::fi_ops_domain {
    size: size_of::<sys::fi_ops_domain>(),
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(endpoint::open),
    scalable_ep: none(),
    cntr_open: Some(cntr::open),
    poll_open: none(),
    stx_ctx: none(),
    srx_ctx: none(),
    query_atomic: Some(atomic::query),
    query_collective: none(),
    endpoint2: none(),
};

pub unsafe extern "C" fn open(
    fabric: *mut sys::fid_fabric,
    info: *mut sys::fi_info,
    out: *mut *mut sys::fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let info = InfoRef::new(given(info)?);
        getinfo::check(info)?;
        publish(out, context, |fid| {
            let object = DomainObject {
                parent: Parent {
                    domain: Domain::open()?,
                    in_use: Arc::default(),
                },
                mr_mode: info.domain().mr_mode,
                driver: device::driver_for(info.raw().caps),
                av_type: info.domain().av_type,
                auth_key: info.domain_auth_key().map(<[u8]>::to_vec),
                api_version: (*fabric).api_version,
                _fabric: body::<Fabric>(fabric).in_use.clone(),
            };
            Ok((
                sys::fid_domain {
                    fid,
                    ops: table(&OPS),
                    mr: table(&mr::OPS),
                },
                object,
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    let release = |object: &DomainObject| {
        require(Arc::strong_count(&object.parent.in_use) == 1, BUSY)?;
        object.parent.domain.stop_thread();
        Ok(())
    };
    // SAFETY: the object is a domain.
    unsafe { object::close(fid, release) }
}

unsafe extern "C" fn bind(_: *mut sys::fid, other: *mut sys::fid, flags: u64) -> c_int {
    guarded(|| {
        // SAFETY: the other object is open.
        unsafe { downcast::<EventQueue>(other) }.ok_or(Error::INVALID)?;
        require(flags & sys::FI_REG_MR == 0, Error::NOT_IMPLEMENTED)
    })
}
