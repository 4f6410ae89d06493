//! Counters of completions and of errors.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use plait_ffi::{Error, sys};

use super::domain::{DomainObject, Parent};
use super::object::{self, body, class, publish, table};
use super::{BAD_FLAGS, BUSY, given, guarded, require, tell_wait_object, wants_descriptor};
use crate::sink::Counter;

pub struct CounterObject {
    pub parent: Parent,
    /// Each endpoint or region that is bound to it holds a clone.
    pub counter: Arc<Counter>,
}

class!(CounterObject: fid_cntr, FI_CLASS_CNTR, close, control);

static OPS: sys::fi_ops_cntr = sys::fi_ops_cntr {
    size: size_of::<sys::fi_ops_cntr>(),
    read: Some(read),
    readerr: Some(readerr),
    add: Some(add),
    set: Some(set),
    wait: Some(wait),
    adderr: Some(adderr),
    seterr: Some(seterr),
};

impl CounterObject {
    fn get(&self, read: fn(&Counter) -> Result<u64, Error>) -> u64 {
        let mut value = 0;
        guarded(|| read(&self.counter).map(|read| value = read));
        value
    }

    fn change(&self, change: fn(&Counter, u64), value: u64) -> c_int {
        guarded(|| {
            change(&self.counter, value);
            Ok(())
        })
    }
}

pub unsafe extern "C" fn open(
    domain: *mut sys::fid_domain,
    attr: *mut sys::fi_cntr_attr,
    out: *mut *mut sys::fid_cntr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let (parent, attr) = (body::<DomainObject>(domain).parent.clone(), given(attr)?);
        require(attr.flags == 0, BAD_FLAGS)?;
        require(
            attr.events == sys::FI_CNTR_EVENTS_COMP,
            Error::NOT_IMPLEMENTED,
        )?;
        let counter = Arc::new(Counter::new(wants_descriptor(attr.wait_obj)?)?);
        publish(out, context, |fid| {
            Ok((
                sys::fid_cntr {
                    fid,
                    ops: table(&OPS),
                },
                CounterObject { parent, counter },
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    let release = |object: &CounterObject| require(Arc::strong_count(&object.counter) == 1, BUSY);
    // SAFETY: the object is a counter.
    unsafe { object::close(fid, release) }
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        tell_wait_object(
            command,
            argument,
            body::<CounterObject>(fid).counter.wakeup.descriptor(),
        )
    })
}

unsafe extern "C" fn read(cntr: *mut sys::fid_cntr) -> u64 {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.get(Counter::read)
}

unsafe extern "C" fn readerr(cntr: *mut sys::fid_cntr) -> u64 {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.get(Counter::read_errors)
}

unsafe extern "C" fn add(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.change(Counter::add, value)
}

unsafe extern "C" fn set(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.change(Counter::set, value)
}

unsafe extern "C" fn adderr(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.change(Counter::add_errors, value)
}

unsafe extern "C" fn seterr(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.change(Counter::set_errors, value)
}

unsafe extern "C" fn wait(cntr: *mut sys::fid_cntr, threshold: u64, timeout_ms: c_int) -> c_int {
    // SAFETY: the object is a counter.
    let object = unsafe { body::<CounterObject>(cntr) };
    guarded(|| object.counter.wait(threshold, timeout_ms))
}
