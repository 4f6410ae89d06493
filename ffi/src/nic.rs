//! A `fid_nic` for an `fi_info` that plait offers. libfabric exports no way to make one, and copies,
//! prints and frees it through its table of operations.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::ptr;

use crate::sys;

/// What `fi_info.nic` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nic {
    pub name: &'static CStr,
    pub pci: Option<PciAddress>,
    /// 0 if unknown, as is the speed.
    pub mtu: usize,
    pub bits_per_second: u64,
    /// Otherwise the state is unknown.
    pub is_up: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u16,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// Reads sysfs's spelling: `0000:3b:00.1`.
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u16::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

/// One allocation: the C struct, and all that it points to.
#[repr(C)]
struct Published {
    raw: sys::fid_nic,
    device: sys::fi_device_attr,
    bus: sys::fi_bus_attr,
    link: sys::fi_link_attr,
    nic: Nic,
}

static OPS: sys::fi_ops = sys::fi_ops {
    size: size_of::<sys::fi_ops>(),
    close: Some(close),
    bind: None,
    control: Some(control),
    ops_open: None,
    tostr: Some(tostr),
    ops_set: None,
};

impl Nic {
    /// Hands it to C, which frees it with `fi_close`.
    pub(crate) fn into_raw(self) -> *mut sys::fid_nic {
        let published = Box::into_raw(Box::new(Published {
            raw: sys::fid_nic::default(),
            device: sys::fi_device_attr {
                name: self.name.as_ptr().cast_mut(),
                ..Default::default()
            },
            bus: self.bus(),
            link: self.link(),
            nic: self,
        }));
        // SAFETY: the allocation is fresh, and stays where it is until `close`.
        unsafe {
            let raw = &mut (*published).raw;
            raw.fid.fclass = sys::FI_CLASS_NIC;
            raw.fid.ops = ptr::from_ref(&OPS).cast_mut();
            raw.device_attr = &raw mut (*published).device;
            raw.bus_attr = &raw mut (*published).bus;
            raw.link_attr = &raw mut (*published).link;
        }
        published.cast()
    }

    fn bus(&self) -> sys::fi_bus_attr {
        let mut bus = sys::fi_bus_attr::default();
        if let Some(pci) = self.pci {
            bus.bus_type = sys::FI_BUS_PCI;
            bus.attr.pci = sys::fi_pci_attr {
                domain_id: pci.domain,
                bus_id: pci.bus,
                device_id: pci.device,
                function_id: pci.function,
            };
        }
        bus
    }

    fn link(&self) -> sys::fi_link_attr {
        sys::fi_link_attr {
            mtu: self.mtu,
            speed: self.bits_per_second.try_into().unwrap_or(usize::MAX),
            state: match self.is_up {
                true => sys::FI_LINK_UP,
                false => sys::FI_LINK_UNKNOWN,
            },
            ..Default::default()
        }
    }
}

/// As `fi_info -v` shows any provider's.
impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |depth: usize, text: fmt::Arguments| {
            writeln!(f, "{:indent$}{text}", "", indent = 4 * depth)
        };
        line(1, format_args!("nic:"))?;
        line(2, format_args!("fi_device_attr:"))?;
        line(3, format_args!("name: {}", self.name.to_string_lossy()))?;
        line(2, format_args!("fi_bus_attr:"))?;
        let bus = if self.pci.is_some() { "PCI" } else { "UNKNOWN" };
        line(3, format_args!("bus_type: FI_BUS_{bus}"))?;
        if let Some(pci) = self.pci {
            line(3, format_args!("fi_pci_attr:"))?;
            line(4, format_args!("domain_id: {}", pci.domain))?;
            line(4, format_args!("bus_id: {}", pci.bus))?;
            line(4, format_args!("device_id: {}", pci.device))?;
            line(4, format_args!("function_id: {}", pci.function))?;
        }
        line(2, format_args!("fi_link_attr:"))?;
        line(3, format_args!("mtu: {}", self.mtu))?;
        line(3, format_args!("speed: {}", self.bits_per_second))?;
        let state = if self.is_up { "UP" } else { "UNKNOWN" };
        line(3, format_args!("state: FI_LINK_{state}"))
    }
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: only `into_raw` makes objects with these operations, and each is closed once.
    drop(unsafe { Box::from_raw(fid.cast::<Published>()) });
    0
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    if command != sys::FI_DUP {
        return -sys::FI_ENOSYS;
    }
    // SAFETY: the object is from `into_raw`, and FI_DUP takes the place for the copy's address.
    unsafe {
        let Some(copy) = argument.cast::<*mut sys::fid_nic>().as_mut() else {
            return -sys::FI_EINVAL;
        };
        *copy = (*fid.cast::<Published>()).nic.into_raw();
    }
    0
}

/// Appends as much as fits to the text that is there.
unsafe extern "C" fn tostr(fid: *const sys::fid, out: *mut c_char, len: usize) -> c_int {
    // SAFETY: the object is from `into_raw`, and `out` holds a C string and has room for `len` bytes.
    unsafe {
        let used = libc::strnlen(out, len);
        if let Some(room) = (len - used).checked_sub(1) {
            let text = (*fid.cast::<Published>()).nic.to_string();
            let (end, count) = (out.add(used), text.len().min(room));
            end.copy_from_nonoverlapping(text.as_ptr().cast(), count);
            end.add(count).write(0);
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Info;

    #[test]
    fn a_nic_outlives_the_entry_that_it_was_copied_from() {
        let mut info = Info::new();
        info.set_nic(Nic {
            name: c"braid",
            pci: PciAddress::parse("0001:3b:1f.7"),
            mtu: 9000,
            bits_per_second: 400_000_000_000,
            is_up: true,
        });
        let copy = info.clone();
        drop(info);
        assert_eq!(copy.link_speed(), Some(400_000_000_000));
        assert_eq!(copy.pci_address().as_deref(), Some("0001:3b:1f.7"));
    }

    #[test]
    fn a_device_on_another_bus_has_no_pci_address() {
        for name in ["virtio3", "1-1.2:1.0", "10000:00:00.0", ""] {
            assert_eq!(PciAddress::parse(name), None, "{name}");
        }
    }
}
