//! Event queues. plait has no events of its own, but programs open one as a matter of course,
//! and may write to it themselves.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use plait_ffi::{Error, sys};

use super::fabric::Fabric;
use super::object::{self, body, class, publish, table};
use super::{
    BAD_FLAGS, array, copy_out, counting, given, guarded, require, tell_wait_object,
    wants_descriptor,
};
use crate::sink::Doorbell;

struct Events {
    list: VecDeque<(u32, Vec<u8>)>,
    doorbell: Option<Doorbell>,
}

pub struct EventQueue {
    events: Mutex<Events>,
    written: Condvar,
    _fabric: Arc<()>,
}

class!(EventQueue: fid_eq, FI_CLASS_EQ, close, control);

static OPS: sys::fi_ops_eq = sys::fi_ops_eq {
    size: size_of::<sys::fi_ops_eq>(),
    read: Some(read),
    readerr: Some(readerr),
    write: Some(write),
    sread: Some(sread),
    strerror: Some(strerror),
};

impl EventQueue {
    fn events(&self) -> MutexGuard<'_, Events> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn trywait(&self) -> Result<(), Error> {
        let events = self.events();
        require(events.list.is_empty(), Error::AGAIN)?;
        events
            .doorbell
            .as_ref()
            .map(Doorbell::arm)
            .ok_or(Error::INVALID)
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut sys::fid_fabric,
    attr: *mut sys::fi_eq_attr,
    out: *mut *mut sys::fid_eq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let (attr, fabric) = (given(attr)?, body::<Fabric>(fabric));
        require(
            attr.flags & !(sys::FI_WRITE | sys::FI_AFFINITY) == 0,
            BAD_FLAGS,
        )?;
        let events = Events {
            list: VecDeque::new(),
            doorbell: wants_descriptor(attr.wait_obj)?
                .then(Doorbell::new)
                .transpose()?,
        };
        let queue = EventQueue {
            events: Mutex::new(events),
            written: Condvar::new(),
            _fabric: fabric.in_use.clone(),
        };
        publish(out, context, |fid| {
            Ok((
                sys::fid_eq {
                    fid,
                    ops: table(&OPS),
                },
                queue,
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: the object is an event queue.
    unsafe { object::close(fid, |_: &EventQueue| Ok(())) }
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        tell_wait_object(
            command,
            argument,
            body::<EventQueue>(fid)
                .events()
                .doorbell
                .as_ref()
                .map(Doorbell::descriptor),
        )
    })
}

unsafe extern "C" fn read(
    eq: *mut sys::fid_eq,
    event: *mut u32,
    buf: *mut c_void,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe { sread(eq, event, buf, len, 0, flags) }
}

unsafe extern "C" fn sread(
    eq: *mut sys::fid_eq,
    event: *mut u32,
    buf: *mut c_void,
    len: usize,
    timeout_ms: c_int,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    counting(|| unsafe {
        let queue = body::<EventQueue>(eq);
        let time = u64::try_from(timeout_ms).map_or(Duration::MAX, Duration::from_millis);
        let waited = queue
            .written
            .wait_timeout_while(queue.events(), time, |events| events.list.is_empty());
        let mut events = waited.unwrap_or_else(PoisonError::into_inner).0;
        let (kind, bytes) = events.list.front().ok_or(Error::AGAIN)?;
        require(len >= bytes.len(), Error(sys::FI_ETOOSMALL))?;
        *event.as_mut().ok_or(Error::INVALID)? = *kind;
        let copied = copy_out(bytes, buf, len);
        if flags & sys::FI_PEEK == 0 {
            events.list.pop_front();
        }
        Ok(copied)
    })
}

extern "C" fn readerr(_: *mut sys::fid_eq, _: *mut sys::fi_eq_err_entry, _: u64) -> isize {
    -sys::FI_EAGAIN as isize
}

unsafe extern "C" fn write(
    eq: *mut sys::fid_eq,
    event: u32,
    buf: *const c_void,
    len: usize,
    _: u64,
) -> isize {
    counting(|| {
        // SAFETY: the arguments are libfabric's.
        let (queue, bytes) = unsafe { (body::<EventQueue>(eq), array(buf.cast::<u8>(), len)?) };
        let mut events = queue.events();
        events.list.push_back((event, bytes.to_vec()));
        events.doorbell.iter().for_each(Doorbell::ring);
        queue.written.notify_all();
        Ok(len)
    })
}

extern "C" fn strerror(
    _: *mut sys::fid_eq,
    prov_errno: c_int,
    _: *const c_void,
    _: *mut c_char,
    _: usize,
) -> *const c_char {
    // SAFETY: it takes any number.
    unsafe { sys::fi_strerror(prov_errno) }
}
