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
    /// Under FI_MR_HMEM the driver is asked only of buffers with a descriptor, so host traffic
    /// never waits for it.
    ByDescriptor(&'static dyn Driver),
    ByQuery(&'static dyn Driver),
}

impl Locator {
    pub fn new(caps: u64, mr_mode: i32) -> Self {
        match driver_for(caps) {
            None => Self::Host,
            Some(driver) if mr_mode & sys::FI_MR_HMEM != 0 => Self::ByDescriptor(driver),
            Some(driver) => Self::ByQuery(driver),
        }
    }

    /// The address as the engine knows it.
    #[inline(always)]
    pub fn mark(self, address: u64, descriptor: *mut c_void) -> u64 {
        match self {
            Self::Host => address,
            Self::ByDescriptor(_) if descriptor.is_null() => address,
            Self::ByDescriptor(driver) | Self::ByQuery(driver) => ask(driver, address),
        }
    }
}

#[inline(never)]
fn ask(driver: &dyn Driver, address: u64) -> u64 {
    driver.allocation(address).map_or(address, |allocation| {
        driver.order_copies(&allocation);
        address | ON_DEVICE
    })
}
