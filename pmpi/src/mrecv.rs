//! Mends MPI_Mrecv and MPI_Imrecv under Open MPI's `mtl ofi`. For a non-contiguous type it receives
//! into a buffer of its own, frees that without unpacking it, and reports success. So such a
//! message is received here as packed bytes, and then unpacked.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use crate::init;
use crate::open_mpi::{self, Handle, OpenMpi, Status};

/// `None` where there is nothing to mend.
static MPI: LazyLock<Option<OpenMpi>> = LazyLock::new(|| {
    let is_affected = open_mpi::may_use_mtl() && init::has_endpoint();
    is_affected.then(OpenMpi::find)?
});

/// A receive that goes through a buffer of this library's.
pub struct Staged {
    mpi: &'static OpenMpi,
    buffer: *mut c_void,
    count: c_int,
    datatype: Handle,
    bytes: usize,
}

impl Staged {
    /// # Safety
    /// The arguments are those of an MPI_Mrecv.
    pub unsafe fn if_needed(buffer: *mut c_void, count: c_int, datatype: Handle) -> Option<Self> {
        let mpi = MPI.as_ref()?;
        // SAFETY: the caller's promise.
        let size = unsafe { mpi.size_if_scattered(datatype) }?;
        let bytes = size.checked_mul(count.try_into().ok()?)?;
        (bytes > 0).then_some(Self {
            mpi,
            buffer,
            count,
            datatype,
            bytes,
        })
    }

    /// # Safety
    /// The arguments are those of an MPI_Mrecv.
    pub unsafe fn receive(&self, message: *mut Handle, status: *mut Status) -> c_int {
        let (mpi, mut packed) = (self.mpi, Vec::<u8>::new());
        if packed.try_reserve_exact(self.bytes).is_err() {
            crate::fail(format_args!(
                "no memory for an MPI_Mrecv of {} bytes",
                self.bytes
            ));
        }
        let (packed, mut ignored) = (packed.as_mut_ptr().cast(), Status::default());
        // SAFETY: `packed` has room for the bytes, and the rest is the caller's promise.
        unsafe {
            let status = status.as_mut().unwrap_or(&mut ignored);
            let outcome = mpi.with_packed(self.bytes, |count, datatype| {
                (mpi.mrecv)(packed, count, datatype, message, status)
            });
            if outcome != 0 {
                return outcome;
            }
            mpi.with_packed(status.bytes.min(self.bytes), |count, datatype| {
                let (count, room) = (count as isize, self.count as isize);
                (mpi.copy)(packed, count, datatype, self.buffer, room, self.datatype)
            })
        }
    }

    /// Receives at once, and makes a request that is complete. That cannot deadlock: the message has
    /// been sent, and plait delivers it while its sender makes no call.
    ///
    /// # Safety
    /// The arguments are those of an MPI_Imrecv.
    pub unsafe fn receive_as_request(&self, message: *mut Handle, request: *mut Handle) -> c_int {
        let mut status = Box::<Status>::default();
        // SAFETY: the caller's promise. The request owns the status until `free`.
        unsafe {
            *request = self.mpi.null_request;
            let mut outcome = self.receive(message, &mut *status);
            if outcome == 0 {
                let status = Box::into_raw(status);
                outcome = (self.mpi.start_request)(query, free, cancel, status, request);
            }
            if outcome == 0 {
                outcome = (self.mpi.complete_request)(*request);
            }
            outcome
        }
    }
}

unsafe extern "C" fn query(kept: *mut Status, status: *mut Status) -> c_int {
    // SAFETY: `kept` lives until `free`, and Open MPI passes the request's own status.
    unsafe { *status = *kept };
    0
}

unsafe extern "C" fn free(kept: *mut Status) -> c_int {
    // SAFETY: it is the box of `receive_as_request`, and MPI frees a request once.
    drop(unsafe { Box::from_raw(kept) });
    0
}

extern "C" fn cancel(_: *mut Status, _is_complete: c_int) -> c_int {
    0
}
