//! Completion queues, always in the tagged format, and their error entries with the provider's
//! own text.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::RawFd;
use std::ptr;
use std::rc::Rc;

use crate::handle::Handle;
use crate::{Domain, Error, call, sys};

const MAX_FDS: usize = 8;

pub type Completion = sys::fi_cq_tagged_entry;

/// An operation that failed.
#[derive(Debug, Clone)]
pub struct CqError {
    pub context: *mut c_void,
    pub flags: u64,
    pub len: usize,
    pub olen: usize,
    pub tag: u64,
    pub error: Error,
    pub prov_errno: i32,
    /// What `fi_cq_strerror` says of it.
    pub text: String,
}

/// An open completion queue.
pub struct Cq {
    pub(crate) handle: Rc<Handle<sys::fid_cq>>,
    fds: Vec<RawFd>,
}

impl Cq {
    /// Opens a queue that can only be polled. A `size` of 0 takes the provider's default.
    pub fn open(domain: &Domain, size: usize) -> Result<Self, Error> {
        Self::open_with(domain, size, sys::FI_WAIT_NONE)
    }

    /// Opens a queue with a descriptor to sleep on; fails if the provider has none to offer.
    pub fn open_with_fd(domain: &Domain, size: usize) -> Result<Self, Error> {
        let mut cq = Self::open_with(domain, size, sys::FI_WAIT_FD)?;
        let fid = cq.handle.fid();
        let mut fd: c_int = -1;
        // SAFETY: the queue is open, and its wait object is an int.
        unsafe { call!(fid, ops.control(fid, sys::FI_GETWAIT, (&raw mut fd).cast())) }?;
        cq.fds.push(fd);
        Ok(cq)
    }

    /// As [`Self::open_with_fd`], but with the provider's own descriptors and not one that wraps
    /// them, through which every arrival would have to pass. They must never change.
    pub fn open_with_fds(domain: &Domain, size: usize) -> Result<Self, Error> {
        let mut cq = Self::open_with(domain, size, sys::FI_WAIT_POLLFD)?;
        let (raw, fid) = (cq.as_raw(), cq.handle.fid());
        // libfabric brings the list up to date only in a wait, and rounds a shorter one to none.
        for milliseconds in [1, 2, 20] {
            let mut entry = Completion::default();
            let mut files = [libc::pollfd {
                fd: -1,
                events: 0,
                revents: 0,
            }; MAX_FDS];
            let mut list = sys::fi_wait_pollfd {
                change_index: 0,
                nfds: files.len(),
                fd: files.as_mut_ptr().cast(),
            };
            // SAFETY: the queue is open and has no endpoint yet; both calls get the room stated.
            unsafe {
                let _ = call!(
                    raw,
                    ops.sread(raw, (&raw mut entry).cast(), 1, ptr::null(), milliseconds)
                );
                call!(
                    fid,
                    ops.control(fid, sys::FI_GETWAIT, (&raw mut list).cast())
                )?;
            }
            // Each addition counts as a change, but for the list's own first entry.
            if list.nfds as u64 > list.change_index {
                cq.fds
                    .extend(files.iter().take(list.nfds).map(|file| file.fd));
                return Ok(cq);
            }
        }
        Err(Error::NOT_IMPLEMENTED)
    }

    fn open_with(domain: &Domain, size: usize, wait_obj: sys::fi_wait_obj) -> Result<Self, Error> {
        let raw = domain.as_raw();
        let mut attr = sys::fi_cq_attr {
            size,
            format: sys::FI_CQ_FORMAT_TAGGED,
            wait_obj,
            ..Default::default()
        };
        // SAFETY: the domain is open.
        let handle = Handle::open(Some(domain.handle.clone()), |cq| unsafe {
            call!(raw, ops.cq_open(raw, &mut attr, cq, ptr::null_mut()))
        })?;
        Ok(Self {
            handle,
            fds: Vec::new(),
        })
    }

    /// The descriptors to sleep on after [`crate::Fabric::trywait`]. The queue owns them.
    pub fn fds(&self) -> &[RawFd] {
        &self.fds
    }

    /// Drives progress, and fills the start of `batch`. An empty queue gives `Ok(0)`;
    /// [`Error::AVAILABLE`] says that [`Self::read_error`] comes next.
    #[inline]
    pub fn read(&self, batch: &mut [Completion]) -> Result<usize, Error> {
        let cq = self.as_raw();
        // SAFETY: the queue is open, and writes at most `batch.len()` entries of this format.
        match unsafe { call!(cq, ops.read(cq, batch.as_mut_ptr().cast(), batch.len())) } {
            Err(Error::AGAIN) => Ok(0),
            other => other,
        }
    }

    /// Takes the next error entry, if there is one.
    pub fn read_error(&self) -> Option<CqError> {
        let cq = self.as_raw();
        // Later versions write fields beyond those of 1.17; the second entry is room for them.
        let mut room = [sys::fi_cq_err_entry::default(); 2];
        // SAFETY: the queue is open. With no buffer given, it lends `err_data` until the next read.
        let count = unsafe { call!(cq, ops.readerr(cq, room.as_mut_ptr(), 0)) };
        let [entry, _] = room;
        (count == Ok(1)).then(|| CqError {
            context: entry.op_context,
            flags: entry.flags,
            len: entry.len,
            olen: entry.olen,
            tag: entry.tag,
            error: Error(entry.err.abs()),
            prov_errno: entry.prov_errno,
            text: self
                .describe(&entry)
                .unwrap_or_else(|| Error(entry.err.abs()).to_string()),
        })
    }

    fn describe(&self, entry: &sys::fi_cq_err_entry) -> Option<String> {
        if entry.prov_errno == 0 {
            return None;
        }
        let cq = self.as_raw();
        let mut buffer = [0; 1024];
        // SAFETY: the queue is open and `entry` is its latest. The result is null or a C string,
        // perhaps in `buffer`, whose last byte stays NUL.
        unsafe {
            let (start, room) = (buffer.as_mut_ptr(), buffer.len() - 1);
            let text = (*(*cq).ops).strerror?(cq, entry.prov_errno, entry.err_data, start, room);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }

    #[inline]
    pub fn as_raw(&self) -> *mut sys::fid_cq {
        self.handle.raw()
    }
}
