//! `fi_info` lists. Their structs grow from one libfabric to the next, so only the loaded library
//! allocates, copies and frees them; plait touches the fields that 1.17 has, in place.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use crate::{Error, Nic, sys};

/// One `fi_info` that somebody else owns: an entry of an [`Info`], or an application's hints.
#[repr(transparent)]
pub struct InfoRef(sys::fi_info);

/// An owned list of `fi_info`, never empty. It stands for its first entry.
pub struct Info(NonNull<sys::fi_info>);

// SAFETY: the list is plain heap memory that only its owner changes.
unsafe impl Send for Info {}
// SAFETY: as for `Send`.
unsafe impl Sync for Info {}

/// For each attribute struct, a getter that reads an absent one as zeros ("any"), and a setter.
macro_rules! attributes {
    ($($field:ident: $type:ty => $get:ident, $get_mut:ident;)*) => {
        impl InfoRef {$(
            pub fn $get(&self) -> $type {
                // SAFETY: the pointer is null or valid for as long as the entry.
                unsafe { self.0.$field.as_ref() }.copied().unwrap_or_default()
            }
        )*}
        impl Info {$(
            /// For the numbers in it; names and keys have setters of their own.
            pub fn $get_mut(&mut self) -> &mut $type {
                // SAFETY: the pointer is null or valid, and the list is borrowed exclusively.
                unsafe { self.raw_mut().$field.as_mut() }.expect("libfabric allocates all attributes")
            }
        )*}
    };
}

attributes! {
    tx_attr: sys::fi_tx_attr => tx, tx_mut;
    rx_attr: sys::fi_rx_attr => rx, rx_mut;
    ep_attr: sys::fi_ep_attr => ep, ep_mut;
    domain_attr: sys::fi_domain_attr => domain, domain_mut;
    fabric_attr: sys::fi_fabric_attr => fabric, fabric_mut;
}

impl InfoRef {
    /// # Safety
    /// Each pointer in `info` is null or valid, as fi_getinfo(3) describes it.
    pub unsafe fn new(info: &sys::fi_info) -> &Self {
        // SAFETY: `InfoRef` is a transparent wrapper.
        unsafe { &*ptr::from_ref(info).cast() }
    }

    pub fn raw(&self) -> &sys::fi_info {
        &self.0
    }

    /// For C functions that take a mutable pointer, and only read through it.
    pub fn as_ptr(&self) -> *mut sys::fi_info {
        ptr::from_ref(&self.0).cast_mut()
    }

    /// A copy of this entry alone.
    pub fn dup(&self) -> Info {
        // SAFETY: the entry is valid, and the copy is ours.
        unsafe { Info::from_raw(sys::fi_dupinfo(&self.0)) }.expect("out of memory")
    }

    /// The provider, such as `verbs;ofi_rxm`; empty if there is none, as with the names below.
    pub fn provider_name(&self) -> &str {
        self.text(self.fabric().prov_name)
    }

    pub fn fabric_name(&self) -> &str {
        self.text(self.fabric().name)
    }

    pub fn domain_name(&self) -> &str {
        self.text(self.domain().name)
    }

    pub fn src_addr(&self) -> Option<&[u8]> {
        self.bytes(self.0.src_addr.cast(), self.0.src_addrlen)
    }

    pub fn dest_addr(&self) -> Option<&[u8]> {
        self.bytes(self.0.dest_addr.cast(), self.0.dest_addrlen)
    }

    pub fn domain_auth_key(&self) -> Option<&[u8]> {
        self.bytes(self.domain().auth_key, self.domain().auth_key_size)
    }

    pub fn endpoint_auth_key(&self) -> Option<&[u8]> {
        self.bytes(self.ep().auth_key, self.ep().auth_key_size)
    }

    /// The NIC's speed in bits a second, if the provider tells it.
    pub fn link_speed(&self) -> Option<u64> {
        // SAFETY: each pointer is null or valid for as long as the entry.
        let link = unsafe { self.0.nic.as_ref()?.link_attr.as_ref() }?;
        (link.speed > 0).then_some(link.speed as u64)
    }

    /// The NIC's PCI address as sysfs spells it, if the provider tells it.
    pub fn pci_address(&self) -> Option<String> {
        // SAFETY: each pointer is null or valid for as long as the entry.
        let bus = unsafe { self.0.nic.as_ref()?.bus_attr.as_ref() }?;
        // SAFETY: `pci` is the union's only member, and holds plain numbers.
        let pci = unsafe { bus.attr.pci };
        let (domain, device, function) = (pci.domain_id, pci.device_id, pci.function_id);
        (bus.bus_type == sys::FI_BUS_PCI)
            .then(|| format!("{domain:04x}:{:02x}:{device:02x}.{function:x}", pci.bus_id))
    }

    fn text(&self, field: *const c_char) -> &str {
        if field.is_null() {
            return "";
        }
        // SAFETY: a name in the entry is a C string that lives as long as the entry.
        let name = unsafe { CStr::from_ptr(field) };
        name.to_str().unwrap_or("\u{fffd}")
    }

    fn bytes(&self, field: *const u8, length: usize) -> Option<&[u8]> {
        // 2.x gives the largest size a meaning of its own (FI_AV_AUTH_KEY).
        let present = !field.is_null() && (1..isize::MAX as usize).contains(&length);
        // SAFETY: an address or key in the entry has the length that stands beside it.
        present.then(|| unsafe { std::slice::from_raw_parts(field, length) })
    }
}

impl Info {
    /// One entry of zeros, with all attributes: the start of hints or of an offer.
    pub fn new() -> Self {
        // SAFETY: fi_dupinfo(NULL) is fi_allocinfo.
        unsafe { Self::from_raw(sys::fi_dupinfo(ptr::null())) }.expect("out of memory")
    }

    /// `fi_getinfo`.
    pub fn get(
        version: u32,
        node: Option<&CStr>,
        service: Option<&CStr>,
        flags: u64,
        hints: Option<&InfoRef>,
    ) -> Result<Self, Error> {
        let [node, service] = [node, service].map(|text| text.map_or(ptr::null(), CStr::as_ptr));
        let hints = hints.map_or(ptr::null_mut(), InfoRef::as_ptr);
        let mut list = ptr::null_mut();
        // SAFETY: each argument is null or valid for the call.
        let returned = unsafe { sys::fi_getinfo(version, node, service, flags, hints, &mut list) };
        Error::check(returned as isize)?;
        // SAFETY: the list that fi_getinfo returns is the caller's.
        unsafe { Self::from_raw(list) }.ok_or(Error::NO_DATA)
    }

    /// # Safety
    /// `list` is null, or was allocated by libfabric and has no other owner.
    pub unsafe fn from_raw(list: *mut sys::fi_info) -> Option<Self> {
        NonNull::new(list).map(Self)
    }

    /// Hands the list to C, which frees it with `fi_freeinfo`.
    pub fn into_raw(self) -> *mut sys::fi_info {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }

    pub fn iter(&self) -> impl Iterator<Item = &InfoRef> {
        // SAFETY: `next` is null or a valid entry of this list.
        std::iter::successors(Some(&**self), |entry| unsafe {
            entry.0.next.cast::<InfoRef>().as_ref()
        })
    }

    /// The first entry, for its numbers: `caps`, `mode` and `addr_format`.
    pub fn raw_mut(&mut self) -> &mut sys::fi_info {
        // SAFETY: the entry is valid, and borrowed exclusively.
        unsafe { self.0.as_mut() }
    }

    pub fn set_provider_name(&mut self, name: &str) {
        replace(&mut self.fabric_mut().prov_name, name.as_bytes());
    }

    pub fn set_fabric_name(&mut self, name: &str) {
        replace(&mut self.fabric_mut().name, name.as_bytes());
    }

    pub fn set_domain_name(&mut self, name: &str) {
        replace(&mut self.domain_mut().name, name.as_bytes());
    }

    pub fn set_src_addr(&mut self, address: &[u8]) {
        self.raw_mut().src_addrlen = replace(&mut self.raw_mut().src_addr, address);
    }

    pub fn set_dest_addr(&mut self, address: &[u8]) {
        self.raw_mut().dest_addrlen = replace(&mut self.raw_mut().dest_addr, address);
    }

    pub fn set_domain_auth_key(&mut self, key: &[u8]) {
        self.domain_mut().auth_key_size = replace(&mut self.domain_mut().auth_key, key);
    }

    pub fn set_endpoint_auth_key(&mut self, key: &[u8]) {
        self.ep_mut().auth_key_size = replace(&mut self.ep_mut().auth_key, key);
    }

    /// For an entry that has none yet.
    pub fn set_nic(&mut self, nic: Nic) {
        debug_assert!(self.raw().nic.is_null());
        self.raw_mut().nic = nic.into_raw();
    }

    /// Clears the provider's name in every entry, as a provider must before it returns a list.
    pub(crate) fn clear_provider_names(&mut self) {
        let mut next = self.0.as_ptr();
        // SAFETY: the entries and their attributes are null or valid, and borrowed exclusively.
        unsafe {
            while let Some(entry) = next.as_mut() {
                if let Some(fabric) = entry.fabric_attr.as_mut() {
                    replace(&mut fabric.prov_name, &[]);
                }
                next = entry.next;
            }
        }
    }
}

/// Frees a field that `fi_freeinfo` would free, and stores in it a copy of `bytes` that ends in
/// an extra NUL, or null if there are none. Returns their number.
fn replace<T>(field: &mut *mut T, bytes: &[u8]) -> usize {
    // SAFETY: the old value is null or came from malloc, and the new one has room for the copy.
    unsafe {
        libc::free(std::mem::take(field).cast());
        if !bytes.is_empty() {
            let copy = libc::calloc(bytes.len() + 1, 1).cast::<u8>();
            assert!(!copy.is_null(), "out of memory");
            copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            *field = copy.cast();
        }
    }
    bytes.len()
}

impl Deref for Info {
    type Target = InfoRef;

    fn deref(&self) -> &InfoRef {
        // SAFETY: the list is valid for as long as its owner.
        unsafe { InfoRef::new(self.0.as_ref()) }
    }
}

impl Default for Info {
    fn default() -> Self {
        Self::new()
    }
}

/// Copies the first entry alone, as `fi_dupinfo` does.
impl Clone for Info {
    fn clone(&self) -> Self {
        self.dup()
    }
}

impl fmt::Debug for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Info({}:{})", self.provider_name(), self.domain_name())
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list came from libfabric, and has no other owner.
        unsafe { sys::fi_freeinfo(self.0.as_ptr()) }
    }
}
