//! Completion queues. Entries and errors keep their order, and reading drives progress.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use plait_ffi::{Error, sys};

use super::domain::{DomainObject, Parent};
use super::object::{self, body, class, publish, table};
use super::{
    BAD_FLAGS, BUSY, copy_text, counting, guarded, require, tell_wait_object, wants_descriptor,
};
use crate::domain::{Bell, Fields, Queue};
use crate::limits::MAX_ERR_DATA;

const _: () = assert!(size_of::<Fields>() == size_of::<sys::fi_cq_tagged_entry>());

pub struct QueueObject {
    pub parent: Parent,
    pub index: usize,
    entry_size: usize,
    api_version: u32,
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
    pub fn trywait(&self) -> Result<(), Error> {
        let mut state = self.parent.domain.lock()?;
        state.take_turn(false);
        let queue = &mut state.outlets.queues[self.index];
        require(
            queue.entries.is_empty() && !std::mem::take(&mut queue.is_signalled),
            Error::AGAIN,
        )?;
        queue.bell.as_mut().map(Bell::arm).ok_or(Error::INVALID)?;
        drop(state);
        self.parent.domain.hand_over();
        Ok(())
    }

    /// # Safety
    /// `out`, and `sources` unless it is null, have room for `count` entries.
    #[inline]
    unsafe fn take(
        &self,
        queue: &mut Queue,
        out: *mut c_void,
        count: usize,
        sources: *mut sys::fi_addr_t,
    ) -> Result<usize, Error> {
        let mut taken = 0;
        while let Some(entry) = queue.entries.front() {
            if entry.problem.is_some() && taken == 0 {
                return Err(Error::AVAILABLE);
            }
            if entry.problem.is_some() || taken == count {
                return Ok(taken);
            }
            // SAFETY: the caller's promise; every format is a beginning of `Fields`.
            unsafe {
                match self.entry_size {
                    size if size == size_of::<Fields>() => out
                        .cast::<Fields>()
                        .add(taken)
                        .write_unaligned(entry.fields),
                    size => out
                        .cast::<u8>()
                        .add(taken * size)
                        .copy_from_nonoverlapping(ptr::from_ref(&entry.fields).cast(), size),
                }
                if !sources.is_null() {
                    sources.add(taken).write(entry.source);
                }
            }
            queue.entries.pop_front();
            taken += 1;
        }
        if taken > 0 {
            Ok(taken)
        } else {
            Err(Error::AGAIN)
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
        let bell = wants_descriptor(attr.wait_obj)?
            .then(Bell::new)
            .transpose()?;
        publish(out, context, |fid| {
            let index = domain.parent.domain.lock()?.outlets.queues.insert(Queue {
                bell,
                ..Queue::default()
            });
            Ok((
                sys::fid_cq {
                    fid,
                    ops: table(&OPS),
                },
                QueueObject {
                    parent: domain.parent.clone(),
                    index,
                    entry_size,
                    api_version: domain.api_version,
                },
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    let release = |object: &QueueObject| {
        let queues = &mut object.parent.domain.lock()?.outlets.queues;
        require(queues[object.index].users == 0, BUSY).map(|()| drop(queues.remove(object.index)))
    };
    // SAFETY: the object is a queue.
    unsafe { object::close(fid, release) }
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let object = body::<QueueObject>(fid);
        tell_wait_object(
            command,
            argument,
            object.parent.domain.lock()?.outlets.queues[object.index]
                .bell
                .as_ref()
                .map(Bell::descriptor),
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
        let mut state = object.parent.domain.lock()?;
        // One who collects entries is not waiting yet, and may be in the middle of a burst. The
        // entry of a failed probe does not count: it is a way of waiting.
        let oldest = state.outlets.queues[object.index].entries.front();
        let must_turn = count == 0 || oldest.is_none_or(|entry| entry.problem.is_some());
        let was_busy = must_turn && state.take_turn(false);
        let taken = object.take(&mut state.outlets.queues[object.index], out, count, sources);
        state.end_poll(was_busy || taken.is_ok());
        taken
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
        let (object, mut signals_before) = (body::<QueueObject>(cq), None);
        let outcome = object.parent.domain.wait(timeout_ms, |state| {
            let queue = &mut state.outlets.queues[object.index];
            match object.take(queue, out, count, sources) {
                Err(Error::AGAIN) => {
                    let is_signalled = std::mem::take(&mut queue.is_signalled)
                        || *signals_before.get_or_insert(queue.signals) != queue.signals;
                    is_signalled.then_some(Err(Error::AGAIN))
                }
                taken => Some(taken),
            }
        });
        outcome?.unwrap_or(Err(Error::AGAIN))
    })
}

unsafe extern "C" fn signal(cq: *mut sys::fid_cq) -> c_int {
    guarded(|| {
        // SAFETY: the object is a queue.
        let object = unsafe { body::<QueueObject>(cq) };
        let outlets = &mut object.parent.domain.lock()?.outlets;
        let queue = &mut outlets.queues[object.index];
        (queue.is_signalled, queue.signals, outlets.has_news) = (true, queue.signals + 1, true);
        queue.bell.iter_mut().for_each(Bell::ring);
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
        let mut state = object.parent.domain.lock()?;
        let queue = &mut state.outlets.queues[object.index];
        let problem = queue
            .entries
            .front_mut()
            .and_then(|entry| entry.problem.take())
            .ok_or(Error::AGAIN)?;
        let entry = queue.entries.pop_front().ok_or(Error::AGAIN)?;
        let failure = problem.failure.as_deref();
        queue.error_text.clear();
        if let Some(failure) = failure {
            let text = failure.text.bytes().take(MAX_ERR_DATA - 1);
            queue.error_text.extend(text.chain([0]));
        }
        queue.last_prov_errno = failure
            .map(|failure| failure.rail_code)
            .filter(|&code| code != 0)
            .unwrap_or(problem.error.0);

        out.cast::<Fields>().write(entry.fields);
        ((*out).olen, (*out).err, (*out).prov_errno) =
            (problem.overflow, problem.error.0, queue.last_prov_errno);
        let has_size = object.api_version >= sys::version(1, 5);
        let (room, len) = (
            if has_size { (*out).err_data_size } else { 0 },
            queue.error_text.len(),
        );
        if len == 0 {
            (*out).err_data = ptr::null_mut();
            if has_size {
                (*out).err_data_size = 0;
            }
        } else if copy_text(&queue.error_text[..len - 1], (*out).err_data.cast(), room) {
            (*out).err_data_size = room.min(len);
        } else {
            // The size stays zero: programs use an entry again, and would offer this as room.
            (*out).err_data = queue.error_text.as_mut_ptr().cast();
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
        let state = object.parent.domain.lock()?;
        let queue = &state.outlets.queues[object.index];
        told = match err_data.cast::<c_char>() {
            text if !text.is_null() => text,
            _ if prov_errno == queue.last_prov_errno && !queue.error_text.is_empty() => {
                queue.error_text.as_ptr().cast()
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
