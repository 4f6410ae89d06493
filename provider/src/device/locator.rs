//! Tells whether a buffer that the application names is on a device, as fi_mr(3) says.

use std::ffi::c_void;

use plait_engine::{MAX_EXTENTS, ON_DEVICE};
use plait_ffi::sys;

use super::{Driver, driver_for};

/// It is also an array of itself: Open MPI and MPICH pass a descriptor where an array of them is due.
#[repr(transparent)]
pub struct Descriptor([&'static Descriptor; MAX_EXTENTS]);

/// Its address is the descriptor of every region on a device. That of any other is null.
pub static DEVICE_DESCRIPTOR: Descriptor = Descriptor([&DEVICE_DESCRIPTOR; _]);

#[derive(Clone, Copy)]
pub enum Locator {
    /// Without FI_HMEM.
    Host,
    /// Under FI_MR_HMEM, so that host traffic never waits for the driver.
    ByDescriptor,
    ByQuery(&'static dyn Driver),
}

impl Locator {
    pub fn new(caps: u64, mr_mode: i32) -> Self {
        match driver_for(caps) {
            None => Self::Host,
            Some(_) if mr_mode & sys::FI_MR_HMEM != 0 => Self::ByDescriptor,
            Some(driver) => Self::ByQuery(driver),
        }
    }

    /// The address as the engine knows it.
    #[inline(always)]
    pub fn mark(self, address: u64, descriptor: *mut c_void) -> u64 {
        let is_on_device = match self {
            Self::Host => false,
            Self::ByDescriptor => std::ptr::addr_eq(descriptor, &DEVICE_DESCRIPTOR),
            Self::ByQuery(driver) => (driver.allocation(address))
                .inspect(|allocation| driver.order_copies(allocation))
                .is_some(),
        };
        if is_on_device {
            address | ON_DEVICE
        } else {
            address
        }
    }
}
