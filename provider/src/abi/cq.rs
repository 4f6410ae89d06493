//! Completion queues. Reading one drives the endpoints that are bound to it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use plait_ffi::{Error, sys};

use super::domain::{DomainObject, Parent};
use super::object::{self, body, class, publish, table};
use super::{
    BAD_FLAGS, BUSY, copy_text, counting, guarded, require, tell_wait_object, wants_descriptor,
};
use crate::limits::MAX_ERR_DATA;
use crate::sink::{Entry, Fields, Queue};
use crate::worker::Drive;

const _: () = assert!(size_of::<Fields>() == size_of::<sys::fi_cq_tagged_entry>());

pub struct QueueObject {
    pub parent: Parent,
    /// Each endpoint that is bound to it holds a clone.
    pub queue: Arc<Queue>,
    last_error: Mutex<LastError>,
    entry_size: usize,
    api_version: u32,
}

/// Of the last error entry that was read.
#[derive(Default)]
struct LastError {
    /// Ends in a zero, unless it is empty.
    text: Vec<u8>,
    prov_errno: i32,
}

class!(QueueObject: fid_cq, FI_CLASS_CQ, close, control);

static OPS: sys::fi_ops_cq = sys::fi_ops_cq {
    size: size_of::<sys::fi_ops_cq>(),
    read: Some(read),
    readfrom: Some(readfrom),
    readerr: Some(readerr),
    sread: Some(sread),
    sreadfrom: Some(sreadfrom),
    signal: Some(signal),
    strerror: Some(strerror),
};

impl QueueObject {
    /// # Safety
    /// `out`, and `sources` unless it is null, have room for an entry at that place.
    #[inline(always)]
    unsafe fn write(
        &self,
        entry: &Entry,
        place: usize,
        out: *mut c_void,
        sources: *mut sys::fi_addr_t,
    ) {
        // SAFETY: the caller's promise; every format is a beginning of `Fields`.
        unsafe {
            match self.entry_size {
                size if size == size_of::<Fields>() => out
                    .cast::<Fields>()
                    .add(place)
                    .write_unaligned(entry.fields),
                size => out
                    .cast::<u8>()
                    .add(place * size)
                    .copy_from_nonoverlapping(ptr::from_ref(&entry.fields).cast(), size),
            }
            if !sources.is_null() {
                sources.add(place).write(entry.source);
            }
        }
    }
}

pub unsafe extern "C" fn open(
    domain: *mut sys::fid_domain,
    attr: *mut sys::fi_cq_attr,
    out: *mut *mut sys::fid_cq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let (domain, attr) = (
            body::<DomainObject>(domain),
            attr.as_mut().ok_or(Error::INVALID)?,
        );
        require(attr.flags & !sys::FI_AFFINITY == 0, BAD_FLAGS)?;
        if attr.format == sys::FI_CQ_FORMAT_UNSPEC {
            attr.format = sys::FI_CQ_FORMAT_CONTEXT;
        }
        let entry_size = match attr.format {
            sys::FI_CQ_FORMAT_CONTEXT => size_of::<sys::fi_cq_entry>(),
            sys::FI_CQ_FORMAT_MSG => size_of::<sys::fi_cq_msg_entry>(),
            sys::FI_CQ_FORMAT_DATA => size_of::<sys::fi_cq_data_entry>(),
            sys::FI_CQ_FORMAT_TAGGED => size_of::<sys::fi_cq_tagged_entry>(),
            _ => return Err(Error::INVALID),
        };
        let queue = Arc::new(Queue::new(wants_descriptor(attr.wait_obj)?)?);
        publish(out, context, |fid| {
            Ok((
                sys::fid_cq {
                    fid,
                    ops: table(&OPS),
                },
                QueueObject {
                    parent: domain.parent.clone(),
                    queue,
                    last_error: Mutex::default(),
                    entry_size,
                    api_version: domain.api_version,
                },
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    let release = |object: &QueueObject| require(Arc::strong_count(&object.queue) == 1, BUSY);
    // SAFETY: the object is a queue.
    unsafe { object::close(fid, release) }
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        tell_wait_object(
            command,
            argument,
            body::<QueueObject>(fid).queue.wakeup.descriptor(),
        )
    })
}

unsafe extern "C" fn read(cq: *mut sys::fid_cq, out: *mut c_void, count: usize) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe { readfrom(cq, out, count, ptr::null_mut()) }
}

unsafe extern "C" fn readfrom(
    cq: *mut sys::fid_cq,
    out: *mut c_void,
    count: usize,
    sources: *mut sys::fi_addr_t,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    counting(|| unsafe {
        let object = body::<QueueObject>(cq);
        object.queue.read(count, Drive::Polling, |place, entry| {
            object.write(entry, place, out, sources)
        })
    })
}

unsafe extern "C" fn sread(
    cq: *mut sys::fid_cq,
    out: *mut c_void,
    count: usize,
    condition: *const c_void,
    timeout_ms: c_int,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe { sreadfrom(cq, out, count, ptr::null_mut(), condition, timeout_ms) }
}

unsafe extern "C" fn sreadfrom(
    cq: *mut sys::fid_cq,
    out: *mut c_void,
    count: usize,
    sources: *mut sys::fi_addr_t,
    _: *const c_void,
    timeout_ms: c_int,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    counting(|| unsafe {
        let object = body::<QueueObject>(cq);
        object.queue.wait(count, timeout_ms, |place, entry| {
            object.write(entry, place, out, sources)
        })
    })
}

unsafe extern "C" fn signal(cq: *mut sys::fid_cq) -> c_int {
    guarded(|| {
        // SAFETY: the object is a queue.
        unsafe { body::<QueueObject>(cq) }.queue.signal();
        Ok(())
    })
}

/// When a peer has failed, `err_data` is a C string: the line that names it. Other errors have
/// none, since programs that expect them often leave `err_data` and its size uninitialised.
unsafe extern "C" fn readerr(
    cq: *mut sys::fid_cq,
    out: *mut sys::fi_cq_err_entry,
    _: u64,
) -> isize {
    // SAFETY: `out` is an entry of the application's version, whose `err_data` has the room that
    // it states. Before version 1.5 it ends with that pointer.
    counting(|| unsafe {
        let object = body::<QueueObject>(cq);
        require(!out.is_null(), Error::INVALID)?;
        let (entry, problem) = object.queue.read_error()?;
        let last = &mut *object
            .last_error
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let failure = problem.failure.as_deref();
        last.text.clear();
        if let Some(failure) = failure {
            let text = failure.text.bytes().take(MAX_ERR_DATA - 1);
            last.text.extend(text.chain([0]));
        }
        last.prov_errno = failure
            .map(|failure| failure.rail_code)
            .filter(|&code| code != 0)
            .unwrap_or(problem.error.0);

        out.cast::<Fields>().write(entry.fields);
        ((*out).olen, (*out).err, (*out).prov_errno) =
            (problem.overflow, problem.error.0, last.prov_errno);
        let has_size = object.api_version >= sys::version(1, 5);
        let (room, len) = (
            if has_size { (*out).err_data_size } else { 0 },
            last.text.len(),
        );
        if len == 0 {
            (*out).err_data = ptr::null_mut();
            if has_size {
                (*out).err_data_size = 0;
            }
        } else if copy_text(&last.text[..len - 1], (*out).err_data.cast(), room) {
            (*out).err_data_size = room.min(len);
        } else {
            // The size stays zero: programs use an entry again, and would offer this as room.
            (*out).err_data = last.text.as_mut_ptr().cast();
        }
        if object.api_version >= sys::version(1, 20) {
            out.add(1).cast::<sys::fi_addr_t>().write(entry.source);
        }
        Ok(1)
    })
}

unsafe extern "C" fn strerror(
    cq: *mut sys::fid_cq,
    prov_errno: c_int,
    err_data: *const c_void,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    let mut told = c"an internal error".as_ptr();
    // SAFETY: `err_data` is null or what `readerr` gave, and `out` is null or has that room.
    guarded(|| unsafe {
        let object = body::<QueueObject>(cq);
        let last = object
            .last_error
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        told = match err_data.cast::<c_char>() {
            text if !text.is_null() => text,
            _ if prov_errno == last.prov_errno && !last.text.is_empty() => {
                last.text.as_ptr().cast()
            }
            _ => sys::fi_strerror(prov_errno),
        };
        if copy_text(CStr::from_ptr(told).to_bytes(), out, room) {
            told = out;
        }
        Ok(())
    });
    told
}
