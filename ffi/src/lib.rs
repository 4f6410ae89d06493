//! libfabric's C types ([`sys`]) and owners for its objects. An object closes when it is
//! dropped, and keeps alive whatever it was opened from or bound to.
//!
//! The owners take no locks, and under `FI_THREAD_DOMAIN` no two objects of a domain may be used
//! at once. So no owner can be shared between threads:
//!
//! ```compile_fail,E0277
//! fn share<T: Sync>() {}
//! share::<plait_ffi::Cq>();
//! ```
//!
//! Nor can one leave the rest of its domain for another thread:
//!
//! ```compile_fail,E0277
//! fn send<T: Send>() {}
//! send::<plait_ffi::Endpoint>();
//! ```
//!
//! libfabric ties nothing to a thread, though. A type that holds a fabric and all that was opened
//! from it may declare itself `Send`.

mod atomic;
mod av;
mod cq;
mod endpoint;
mod eq;
mod error;
mod fabric;
mod handle;
mod info;
mod mr;
mod nic;
pub mod private;
pub mod provider;
pub mod sockaddr;
pub mod sys;

pub use atomic::{Atomic, AtomicOperation};
pub use av::Av;
pub use cq::{Completion, Cq, CqError};
pub use endpoint::{Endpoint, Local};
pub use eq::Event;
pub use error::Error;
pub use fabric::{Domain, Fabric};
pub use info::{Info, InfoRef};
pub use mr::Mr;
pub use nic::{Nic, PciAddress};

/// The version of the libfabric that is loaded, packed as by [`sys::version`].
pub fn library_version() -> u32 {
    // SAFETY: takes no argument and only returns a constant.
    unsafe { sys::fi_version() }
}

/// The interface version that plait asks of other providers, unless one's profile names a later
/// one. A newer library then fills in no field that 1.17 lacks.
pub const API_VERSION: u32 = sys::version(1, 17);
