//! Event queues, where a provider reports the errors that belong to no operation.

use std::ptr;
use std::rc::Rc;

use crate::handle::Handle;
use crate::{Error, Fabric, call, sys};

/// An open event queue, which can only be polled.
pub(crate) struct Eq {
    pub(crate) handle: Rc<Handle<sys::fid_eq>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Error { error: Error, prov_errno: i32 },
    Other,
}

impl Eq {
    pub(crate) fn open(fabric: &Fabric) -> Result<Self, Error> {
        let raw = fabric.as_raw();
        let mut attr = sys::fi_eq_attr {
            wait_obj: sys::FI_WAIT_NONE,
            ..Default::default()
        };
        // SAFETY: the fabric is open.
        let handle = Handle::open(Some(Rc::new(fabric.clone())), |eq| unsafe {
            call!(raw, ops.eq_open(raw, &mut attr, eq, ptr::null_mut()))
        })?;
        Ok(Self { handle })
    }

    pub(crate) fn read(&self) -> Option<Event> {
        let (eq, mut kind, mut room) = (self.handle.raw(), 0, [0_u64; 64]);
        let (start, len) = (room.as_mut_ptr().cast(), size_of_val(&room));
        // SAFETY: the queue is open, and writes at most `len` bytes.
        match unsafe { call!(eq, ops.read(eq, &mut kind, start, len, 0)) } {
            Err(Error::AVAILABLE) => {}
            outcome => return outcome.ok().map(|_| Event::Other),
        }
        let mut entry = sys::fi_eq_err_entry::default();
        // SAFETY: the queue is open. With no buffer given, it only lends `err_data`.
        unsafe { call!(eq, ops.readerr(eq, &mut entry, 0)) }.ok()?;
        Some(Event::Error {
            error: Error(entry.err.abs()),
            prov_errno: entry.prov_errno,
        })
    }
}
