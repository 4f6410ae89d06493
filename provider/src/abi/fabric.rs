//! The fabric. It holds nothing; it only knows whether anything opened from it is still open.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use plait_ffi::{Error, private, sys};

use super::cntr::CounterObject;
use super::cq::QueueObject;
use super::eq::EventQueue;
use super::object::{self, class, downcast, publish, table};
use super::unsupported::none;
use super::{BUSY, array, domain, eq, guarded, require};

pub struct Fabric {
    /// Each child holds a clone.
    pub in_use: Arc<()>,
}

class!(Fabric: fid_fabric, FI_CLASS_FABRIC, close);

static OPS: sys::fi_ops_fabric = sys::fi_ops_fabric {
    size: size_of::<sys::fi_ops_fabric>(),
    domain: Some(domain::open),
    passive_ep: none(),
    eq_open: Some(eq::open),
    wait_open: none(),
    trywait: Some(trywait),
    domain2: none(),
};

pub unsafe extern "C" fn open(
    attr: *mut sys::fi_fabric_attr,
    out: *mut *mut sys::fid_fabric,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        if let Some(returned) = private::intercept_fabric(attr, out, context) {
            return Error::check(returned as isize).map(drop);
        }
        publish(out, context, |fid| {
            Ok((
                sys::fid_fabric {
                    fid,
                    ops: table(&OPS),
                    api_version: 0,
                },
                Fabric {
                    in_use: Arc::default(),
                },
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: the object is a fabric.
    unsafe {
        object::close(fid, |fabric: &Fabric| {
            require(Arc::strong_count(&fabric.in_use) == 1, BUSY)
        })
    }
}

unsafe extern "C" fn trywait(
    _: *mut sys::fid_fabric,
    fids: *mut *mut sys::fid,
    count: c_int,
) -> c_int {
    // SAFETY: the array holds open objects.
    guarded(|| unsafe {
        array(fids, count.try_into().map_err(|_| Error::INVALID)?)?
            .iter()
            .try_for_each(|&fid| {
                let queue = downcast(fid).map(|object: &QueueObject| object.queue.trywait());
                let outcome = queue
                    .or_else(|| {
                        downcast(fid).map(|object: &CounterObject| object.counter.trywait())
                    })
                    .or_else(|| downcast(fid).map(EventQueue::trywait));
                outcome.unwrap_or(Err(Error::INVALID))
            })
    })
}
