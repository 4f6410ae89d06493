//! libfabric's C types ([`sys`]) and owners for its objects. An object closes when it is
//! dropped, and keeps alive whatever it was opened from or bound to.
//!
//! The owners take no locks: whoever uses the objects of one domain from several threads
//! serialises the calls as that domain's threading model demands.

mod av;
mod cq;
mod endpoint;
mod error;
mod fabric;
mod handle;
mod info;
mod mr;
pub mod private;
pub mod provider;
pub mod sockaddr;
pub mod sys;

pub use av::Av;
pub use cq::{Completion, Cq, CqError};
pub use endpoint::{Endpoint, Local};
pub use error::Error;
pub use fabric::{Domain, Fabric};
pub use info::{Info, InfoRef};
pub use mr::Mr;

/// The version of the libfabric that is loaded, packed as by [`sys::version`].
pub fn library_version() -> u32 {
    // SAFETY: takes no argument and only returns a constant.
    unsafe { sys::fi_version() }
}

/// The interface version that plait asks of other providers. It is the same under every newer
/// library, which then fills in no field that 1.17 lacks.
pub const API_VERSION: u32 = sys::version(1, 17);
