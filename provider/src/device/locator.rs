//! Tells whether a buffer that the application names is on a device, as fi_mr(3) says.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use plait_engine::{Extent, MAX_EXTENTS, ON_DEVICE};
use plait_ffi::sys;

use super::{Driver, driver_for};

/// It is also an array of itself: Open MPI and MPICH pass a descriptor where an array of them is due.
#[repr(transparent)]
pub struct Descriptor([&'static Descriptor; MAX_EXTENTS]);

/// Its address is the descriptor of every region on a device. That of any other is null.
pub static DEVICE_DESCRIPTOR: Descriptor = Descriptor([&DEVICE_DESCRIPTOR; _]);

/// All device memory met so far lies between these. A buffer there is asked about even without a
/// descriptor, since some programs inject device memory, and the processor would fault on it.
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);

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
            Self::ByDescriptor(_) if descriptor.is_null() && !is_among_devices(address) => address,
            Self::ByDescriptor(driver) | Self::ByQuery(driver) => ask(driver, address),
        }
    }
}

#[inline(always)]
fn is_among_devices(address: u64) -> bool {
    address < HIGHEST.load(Relaxed) && address >= LOWEST.load(Relaxed)
}

#[inline(never)]
fn ask(driver: &dyn Driver, address: u64) -> u64 {
    driver.allocation(address).map_or(address, |allocation| {
        driver.order_copies(&allocation);
        if !allocation.is_managed && !is_among_devices(address) {
            let Extent { address, len } = allocation.extent;
            LOWEST.fetch_min(address, Relaxed);
            HIGHEST.fetch_max(address + len as u64, Relaxed);
        }
        address | ON_DEVICE
    })
}
