//! Device memory (FI_HMEM). A vendor's driver stands behind [`Driver`], and is loaded only once an
//! application asks for it. An address here is the device's own, without the engine's mark.

mod copier;
mod cuda;
mod ipc;
mod locator;
mod pinned;

use std::sync::OnceLock;

use plait_engine::{Extent, ON_DEVICE};
use plait_ffi::sys;

pub use self::copier::Copier;
pub use self::locator::{DEVICE_DESCRIPTOR, Locator};

/// A device's number in this process.
pub type Ordinal = i32;
/// Changes when the application resets a device, which frees all that plait had of it.
pub type Generation = u64;
/// In the driver's own words.
pub type DriverError = String;
/// The driver's name for an allocation, which other processes can open.
pub type ExportedHandle = [u8; 64];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub device: Ordinal,
    pub extent: Extent,
    /// No later allocation has it, even at the same address.
    pub id: u64,
    /// Its pages move between host and device, so neither a NIC nor a peer can map them.
    pub is_managed: bool,
}

/// Any thread may call it, and keeps its current device.
pub trait Driver: Send + Sync {
    fn iface(&self) -> sys::fi_hmem_iface;
    /// `None` for host memory.
    fn allocation(&self, address: u64) -> Option<Allocation>;
    /// The one that the calling thread has chosen, or the only one that the process was given.
    fn current_device(&self) -> Option<Ordinal>;
    /// `None` after a reset, until the application uses the device again.
    fn generation(&self, device: Ordinal) -> Option<Generation>;
    fn pci_address(&self, device: Ordinal) -> Option<String>;
    /// From now on the application's own plain copies into it are over when their calls return.
    fn order_copies(&self, allocation: &Allocation);
    fn open_stream(&'static self, device: Ordinal) -> Result<Box<dyn Stream>, DriverError>;
    /// For copies with every device.
    ///
    /// # Safety
    /// The memory stays mapped until [`Self::unpin`].
    unsafe fn pin(&self, device: Ordinal, memory: Extent) -> Result<(), DriverError>;
    fn unpin(&self, device: Ordinal, address: u64);
    fn export(&self, allocation: &Allocation) -> Result<ExportedHandle, DriverError>;
    /// Returns where it begins.
    fn import(&self, device: Ordinal, handle: &ExportedHandle) -> Result<u64, DriverError>;
    fn close_import(&self, device: Ordinal, address: u64);
}

/// Copies that a device makes one after another. Dropping it waits for them.
pub trait Stream: Send {
    /// Its device was reset, so all its copies fail.
    fn is_lost(&self) -> bool;
    /// Copies, and waits for that.
    ///
    /// # Safety
    /// `from` may be read and `to` written.
    unsafe fn copy(&mut self, from: u64, to: Extent) -> Result<(), DriverError>;
    /// Unless it fails, [`Self::poll`] tells of its end.
    ///
    /// # Safety
    /// As for [`Self::copy`], until then.
    unsafe fn begin(&mut self, from: u64, to: Extent) -> Result<(), DriverError>;
    /// The outcome of the oldest copy that was begun, once it is over.
    fn poll(&mut self) -> Option<Result<(), DriverError>>;
}

/// The first that loads and has a device. The error says why none does.
pub fn driver() -> Result<&'static dyn Driver, &'static str> {
    static LOADED: OnceLock<Result<Box<dyn Driver>, DriverError>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| Ok(Box::new(cuda::Cuda::load()?)));
    loaded.as_deref().map_err(String::as_str)
}

/// For an object that has those capabilities.
pub fn driver_for(caps: u64) -> Option<&'static dyn Driver> {
    (caps & sys::FI_HMEM != 0).then(driver)?.ok()
}

/// An address of the engine's, as the application and the driver know it.
#[inline(always)]
pub fn unmarked(address: u64) -> u64 {
    address & !ON_DEVICE
}
