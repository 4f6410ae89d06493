//! Fabrics and domains. A fabric remembers whether it needed the relay of [`crate::private`],
//! so that its domains and endpoints open the same way with no help from the caller.

use std::ptr;
use std::rc::Rc;

use crate::handle::Handle;
use crate::private::Relay;
use crate::{Cq, Error, InfoRef, call, sys};

/// An open fabric. Clones share it.
#[derive(Clone)]
pub struct Fabric {
    handle: Rc<Handle<sys::fid_fabric>>,
    relay: Option<Relay>,
}

impl Fabric {
    /// Opens the fabric of `info`, even one of a layered provider whose core `FI_PROVIDER` hides.
    pub fn open(info: &InfoRef) -> Result<Self, Error> {
        Self::open_through(None, info).or_else(|error| match Relay::needed_by(info) {
            Some(relay) => Self::open_through(Some(relay), info),
            None => Err(error),
        })
    }

    fn open_through(relay: Option<Relay>, info: &InfoRef) -> Result<Self, Error> {
        let handle = Relay::run(relay.as_ref(), info, |info| {
            Handle::open(None, |fabric| {
                // SAFETY: the attributes are null or valid, and fi_fabric only reads them.
                let returned =
                    unsafe { sys::fi_fabric(info.raw().fabric_attr, fabric, ptr::null_mut()) };
                Error::check(returned as isize)
            })
        })?;
        Ok(Self { handle, relay })
    }

    /// `fi_trywait`: succeeds if it is safe to sleep on the queue's descriptor, and gives
    /// [`Error::AGAIN`] if the queue must be read first.
    pub fn trywait(&self, cq: &Cq) -> Result<(), Error> {
        let (fabric, mut fid) = (self.as_raw(), cq.handle.fid());
        // SAFETY: both objects are open.
        unsafe { call!(fabric, ops.trywait(fabric, &mut fid, 1)) }.map(drop)
    }

    pub fn as_raw(&self) -> *mut sys::fid_fabric {
        self.handle.raw()
    }
}

/// An open domain. Clones share it.
#[derive(Clone)]
pub struct Domain {
    pub(crate) handle: Rc<Handle<sys::fid_domain>>,
    pub(crate) fabric: Fabric,
    pub(crate) relay: Option<Relay>,
    pub(crate) mr_mode: i32,
    pub(crate) av_type: sys::fi_av_type,
}

impl Domain {
    pub fn open(fabric: &Fabric, info: &InfoRef) -> Result<Self, Error> {
        let raw = fabric.as_raw();
        let handle = Relay::run(fabric.relay.as_ref(), info, |info| {
            // SAFETY: the fabric is open, and the provider copies what it needs of `info`.
            Handle::open(Some(fabric.handle.clone()), |domain| unsafe {
                call!(raw, ops.domain(raw, info.as_ptr(), domain, ptr::null_mut()))
            })
        })?;
        Ok(Self {
            handle,
            fabric: fabric.clone(),
            relay: fabric.relay.clone(),
            mr_mode: info.domain().mr_mode,
            av_type: info.domain().av_type,
        })
    }

    /// Whether buffers must be registered before they are sent from or received into.
    pub fn needs_local_mr(&self) -> bool {
        self.mr_mode & sys::FI_MR_LOCAL != 0
    }

    /// Whether peers name a region's bytes by their addresses, and not by their offsets.
    pub fn has_virtual_addresses(&self) -> bool {
        self.mr_mode & sys::FI_MR_VIRT_ADDR != 0
    }

    pub fn as_raw(&self) -> *mut sys::fid_domain {
        self.handle.raw()
    }
}
