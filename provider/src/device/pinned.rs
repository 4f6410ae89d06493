//! Host memory that devices copy to and from while the processor does other work.

use std::num::NonZero;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use plait_engine::Extent;

use super::{Driver, Ordinal};
use crate::{memory, setup};

/// It is plait's own and not the driver's, so that it outlives a reset of the device.
pub struct Pinned {
    driver: &'static dyn Driver,
    pinned_by: Option<Ordinal>,
    pub extent: Extent,
}

impl Pinned {
    pub fn new(driver: &'static dyn Driver, device: Ordinal, len: usize) -> Option<Self> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // Shared, since after a fork a write would move a private page from under the device.
        // SAFETY: the kernel picks a place that is unused.
        let start =
            unsafe { mmap_anonymous(None, NonZero::new(len)?, access, MapFlags::MAP_SHARED) };
        let address = memory::address_of(start.ok()?.as_ptr());
        let extent = Extent { address, len };
        // SAFETY: it is unpinned before it is unmapped.
        let pinned = unsafe { driver.pin(device, extent) }.inspect_err(|error| {
            setup::alert_once(format!(
                "cannot pin host memory ({error}); device copies are slower"
            ))
        });
        Some(Self {
            driver,
            pinned_by: pinned.ok().map(|()| device),
            extent,
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Some(device) = self.pinned_by {
            self.driver.unpin(device, self.extent.address);
        }
        if let Some(start) = std::ptr::NonNull::new(memory::pointer(self.extent.address)) {
            // SAFETY: the streams and rails that used it have closed.
            let _ = unsafe { munmap(start.cast(), self.extent.len) };
        }
    }
}
