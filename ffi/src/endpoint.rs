//! Endpoints and their transfers. The transfers are libfabric's inline functions over again:
//! they allocate nothing, and give [`Error::AGAIN`] when the provider's queue is full.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use crate::av::ADDRESS_ROOM;
use crate::eq::{Eq, Event};
use crate::handle::Handle;
use crate::private::Relay;
use crate::sys::fi_addr_t;
use crate::{Av, Cq, Domain, Error, InfoRef, call, sys};

/// The local side of a transfer. Until the transfer completes, or the endpoint is closed, the
/// provider may use the buffer and the `fi_context2` that `context` points to.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    pub buf: *mut u8,
    pub len: usize,
    /// [`crate::Mr::desc`], or null if the domain needs no registration.
    pub desc: *mut c_void,
    /// Comes back in the completion.
    pub context: *mut c_void,
}

/// An open endpoint. It closes when it is dropped and no [`crate::Mr`] is bound to it.
pub struct Endpoint {
    pub(crate) handle: Rc<Handle<sys::fid_ep>>,
    events: Option<Eq>,
}

/// `$table->$operation(ep, buf, len, desc, ..., context)`, the shape of every posted transfer.
macro_rules! post {
    ($endpoint:ident, $table:ident . $operation:ident, $local:ident, $($argument:expr),*) => {{
        let (ep, Local { buf, len, desc, context }) = ($endpoint.as_raw(), $local);
        call!(ep, $table.$operation(ep, buf.cast(), len, desc, $($argument,)* context)).map(drop)
    }};
}

impl Endpoint {
    pub fn open(domain: &Domain, info: &InfoRef) -> Result<Self, Error> {
        let raw = domain.as_raw();
        let handle = Relay::run(domain.relay.as_ref(), info, |info| {
            // SAFETY: the domain is open, and the provider copies what it needs of `info`.
            Handle::open(Some(domain.handle.clone()), |ep| unsafe {
                call!(raw, ops.endpoint(raw, info.as_ptr(), ep, ptr::null_mut()))
            })
        })?;
        Ok(Self {
            handle,
            events: None,
        })
    }

    /// Opens an endpoint, binds an event queue and `av`, binds `cq` for both directions, and enables it.
    pub fn open_enabled(domain: &Domain, info: &InfoRef, av: &Av, cq: &Cq) -> Result<Self, Error> {
        Self::open(domain, info)?
            .with_events(domain)
            .enabled(av, cq)
    }

    /// Binds an event queue, if the provider takes one. efa aborts the process for want of one.
    pub fn with_events(mut self, domain: &Domain) -> Self {
        let events = Eq::open(&domain.fabric).ok();
        self.events = events.filter(|events| self.handle.bind(&events.handle, 0).is_ok());
        self
    }

    /// Binds `av`, binds `cq` for both directions, and enables it.
    pub fn enabled(self, av: &Av, cq: &Cq) -> Result<Self, Error> {
        self.bind_av(av)?;
        self.bind_cq(cq, sys::FI_TRANSMIT | sys::FI_RECV)?;
        self.enable()?;
        Ok(self)
    }

    pub fn read_event(&self) -> Option<Event> {
        self.events.as_ref()?.read()
    }

    pub fn bind_av(&self, av: &Av) -> Result<(), Error> {
        self.handle.bind(&av.handle, 0)
    }

    pub fn bind_cq(&self, cq: &Cq, flags: u64) -> Result<(), Error> {
        self.handle.bind(&cq.handle, flags)
    }

    pub fn enable(&self) -> Result<(), Error> {
        self.handle.enable()
    }

    /// The address that peers insert to reach this endpoint.
    pub fn name(&self) -> Result<Vec<u8>, Error> {
        let mut name = vec![0; ADDRESS_ROOM];
        let (fid, mut length) = (self.handle.fid(), name.len());
        // SAFETY: the endpoint is open, and writes at most `length` bytes.
        unsafe {
            call!(
                self.as_raw(),
                cm.getname(fid, name.as_mut_ptr().cast(), &mut length)
            )
        }?;
        name.truncate(length);
        Ok(name)
    }

    /// Asks to cancel the transfer posted with `context`. Only its completion tells the outcome.
    #[expect(
        clippy::not_unsafe_ptr_arg_deref,
        reason = "the context is only compared"
    )]
    pub fn cancel(&self, context: *mut c_void) -> Result<(), Error> {
        // SAFETY: the endpoint is open, and looks the context up among its own.
        unsafe { call!(self.as_raw(), ops.cancel(self.handle.fid(), context)) }.map(drop)
    }

    /// Sends at most `inject_size` bytes, with no completion.
    #[inline]
    pub fn inject(&self, bytes: &[u8], to: fi_addr_t) -> Result<(), Error> {
        let ep = self.as_raw();
        // SAFETY: the endpoint is open, and is done with the bytes when it returns.
        unsafe { call!(ep, msg.inject(ep, bytes.as_ptr().cast(), bytes.len(), to)) }.map(drop)
    }

    /// As [`Self::inject`], with a tag.
    #[inline]
    pub fn tinject(&self, bytes: &[u8], to: fi_addr_t, tag: u64) -> Result<(), Error> {
        let (ep, start) = (self.as_raw(), bytes.as_ptr().cast());
        // SAFETY: the endpoint is open, and is done with the bytes when it returns.
        unsafe { call!(ep, tagged.inject(ep, start, bytes.len(), to, tag)) }.map(drop)
    }

    /// # Safety
    /// `local` stays valid as [`Local`] describes.
    #[inline]
    pub unsafe fn send(&self, local: Local, to: fi_addr_t) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, msg.send, local, to) }
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn recv(&self, local: Local, from: fi_addr_t) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, msg.recv, local, from) }
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn tsend(&self, local: Local, to: fi_addr_t, tag: u64) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, tagged.send, local, to, tag) }
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn trecv(
        &self,
        local: Local,
        from: fi_addr_t,
        tag: u64,
        ignore: u64,
    ) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, tagged.recv, local, from, tag, ignore) }
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn read(
        &self,
        local: Local,
        from: fi_addr_t,
        at: u64,
        key: u64,
    ) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, rma.read, local, from, at, key) }
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn write(
        &self,
        local: Local,
        to: fi_addr_t,
        at: u64,
        key: u64,
    ) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, rma.write, local, to, at, key) }
    }

    /// A write whose arrival the target hears of, with `data`.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn writedata(
        &self,
        local: Local,
        data: u64,
        to: fi_addr_t,
        at: u64,
        key: u64,
    ) -> Result<(), Error> {
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe { post!(self, rma.writedata, local, data, to, at, key) }
    }

    #[inline]
    pub fn as_raw(&self) -> *mut sys::fid_ep {
        self.handle.raw()
    }
}
