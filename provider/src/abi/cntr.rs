//! Counters of completions and of errors.

use std::ffi::{c_int, c_void};

use plait_ffi::{Error, sys};

use super::domain::{DomainObject, Parent};
use super::object::{self, body, class, publish, table};
use super::{BAD_FLAGS, BUSY, given, guarded, require, tell_wait_object, wants_descriptor};
use crate::domain::{Bell, Counter};

pub struct CounterObject {
    pub parent: Parent,
    pub index: usize,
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
    pub fn trywait(&self) -> Result<(), Error> {
        let domain = &self.parent.domain;
        let mut state = domain.lock()?;
        state.end_runs();
        let counter = &mut state.outlets.counters[self.index];
        require(!std::mem::take(&mut counter.has_changed), Error::AGAIN)?;
        counter.bell.as_mut().map(Bell::arm).ok_or(Error::INVALID)?;
        drop(state);
        domain.hand_over();
        Ok(())
    }

    fn get(&self, pick: fn(&mut Counter) -> u64) -> u64 {
        let mut value = 0;
        guarded(|| {
            let mut state = self.parent.domain.lock()?;
            let was_busy = state.take_turn(false);
            value = pick(&mut state.outlets.counters[self.index]);
            state.end_poll(was_busy);
            Ok(())
        });
        value
    }

    fn change(&self, change: impl FnOnce(&mut Counter)) -> c_int {
        guarded(|| {
            self.parent
                .domain
                .lock()
                .map(|mut state| state.outlets.change_counter(self.index, change))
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
        let bell = wants_descriptor(attr.wait_obj)?
            .then(Bell::new)
            .transpose()?;
        publish(out, context, |fid| {
            let index = parent.domain.lock()?.outlets.counters.insert(Counter {
                bell,
                ..Counter::default()
            });
            Ok((
                sys::fid_cntr {
                    fid,
                    ops: table(&OPS),
                },
                CounterObject { parent, index },
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    let release = |object: &CounterObject| {
        let counters = &mut object.parent.domain.lock()?.outlets.counters;
        require(counters[object.index].users == 0, BUSY)
            .map(|()| drop(counters.remove(object.index)))
    };
    // SAFETY: the object is a counter.
    unsafe { object::close(fid, release) }
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let object = body::<CounterObject>(fid);
        tell_wait_object(
            command,
            argument,
            object.parent.domain.lock()?.outlets.counters[object.index]
                .bell
                .as_ref()
                .map(Bell::descriptor),
        )
    })
}

unsafe extern "C" fn read(cntr: *mut sys::fid_cntr) -> u64 {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.get(|counter| counter.value)
}

unsafe extern "C" fn readerr(cntr: *mut sys::fid_cntr) -> u64 {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.get(|counter| {
        counter.errors_seen = counter.errors;
        counter.errors
    })
}

unsafe extern "C" fn add(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }
        .change(|counter| counter.value = counter.value.wrapping_add(value))
}

unsafe extern "C" fn set(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }.change(|counter| counter.value = value)
}

unsafe extern "C" fn adderr(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }
        .change(|counter| counter.errors = counter.errors.wrapping_add(value))
}

unsafe extern "C" fn seterr(cntr: *mut sys::fid_cntr, value: u64) -> c_int {
    // SAFETY: the object is a counter.
    unsafe { body::<CounterObject>(cntr) }
        .change(|counter| (counter.errors, counter.errors_seen) = (value, value))
}

unsafe extern "C" fn wait(cntr: *mut sys::fid_cntr, threshold: u64, timeout_ms: c_int) -> c_int {
    guarded(|| {
        // SAFETY: the object is a counter.
        let CounterObject { parent, index } = unsafe { body(cntr) };
        let errors_before = parent.domain.lock()?.outlets.counters[*index].errors_seen;
        let outcome = parent.domain.wait(timeout_ms, |state| {
            let counter = &mut state.outlets.counters[*index];
            if counter.value >= threshold {
                return Some(Ok(()));
            }
            (counter.errors != errors_before).then(|| {
                counter.errors_seen = counter.errors;
                Err(Error::AVAILABLE)
            })
        });
        outcome?.unwrap_or(Err(Error(sys::FI_ETIMEDOUT)))
    })
}
