//! NVIDIA's driver API. All work is done in each device's primary context, which the runtime uses
//! too, and which cannot be destroyed while plait retains it.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;
use plait_engine::Extent;
use plait_ffi::sys;

use super::{Allocation, Driver, DriverError, ExportedHandle, Ordinal, Stream};

type Status = c_int;
/// A context, a stream or an event.
type Handle = usize;

const NOT_READY: Status = 600;
const MEMORY_TYPE_DEVICE: c_uint = 2;
const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;
const HOST_REGISTER_PORTABLE: c_uint = 1;
const IPC_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

#[repr(C)]
enum Attribute {
    MemoryType = 2,
    SyncMemops = 6,
    BufferId = 7,
    IsManaged = 8,
    DeviceOrdinal = 9,
    RangeStart = 11,
    RangeSize = 12,
}

#[repr(C)]
struct IpcMemHandle(ExportedHandle);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) -> Status,)*
            _library: Library,
        }

        impl Api {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: this is the driver's own name, and these are its functions' types.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        _library: library,
                    })
                }
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuGetErrorName(Status, &mut *const c_char);
    cuDeviceGet(&mut c_int, c_int);
    cuDeviceGetCount(&mut c_int);
    cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
    cuDevicePrimaryCtxRetain(&mut Handle, c_int);
    cuCtxGetDevice(&mut c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(&mut Handle);
    cuPointerGetAttributes(c_uint, *const Attribute, *const *mut c_void, u64);
    cuPointerSetAttribute(&c_uint, Attribute, u64);
    cuMemHostRegister_v2(u64, usize, c_uint);
    cuMemHostUnregister(u64);
    cuMemcpyAsync(u64, u64, usize, Handle);
    cuStreamCreate(&mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuStreamDestroy_v2(Handle);
    cuEventCreate(&mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventDestroy_v2(Handle);
    cuIpcGetMemHandle(&mut IpcMemHandle, u64);
    cuIpcOpenMemHandle_v2(&mut u64, IpcMemHandle, c_uint);
    cuIpcCloseMemHandle(u64);
}

pub struct Cuda {
    api: Api,
    /// By ordinal. A context costs its device hundreds of megabytes, so each waits for its first use.
    contexts: Vec<OnceLock<Handle>>,
}

impl Cuda {
    pub fn load() -> Result<Self, DriverError> {
        let api = Api::load().map_err(|error| error.to_string())?;
        let mut count = 0;
        // SAFETY: neither takes a pointer but its own result.
        unsafe {
            api.check((api.cuInit)(0))?;
            api.check((api.cuDeviceGetCount)(&mut count))?;
        }
        let contexts = Vec::from_iter((0..count).map(|_| OnceLock::new()));
        match contexts.is_empty() {
            true => Err("CUDA has no device".into()),
            false => Ok(Self { api, contexts }),
        }
    }

    fn device(&self, ordinal: Ordinal) -> Result<c_int, DriverError> {
        let mut device = 0;
        // SAFETY: the driver checks the ordinal.
        (self.api).check(unsafe { (self.api.cuDeviceGet)(&mut device, ordinal) })?;
        Ok(device)
    }

    fn context(&self, ordinal: Ordinal) -> Result<Handle, DriverError> {
        let known = self.contexts.get(ordinal as usize);
        let known = known.ok_or_else(|| format!("CUDA has no device {ordinal}"))?;
        if let Some(&context) = known.get() {
            return Ok(context);
        }
        let (device, mut context) = (self.device(ordinal)?, 0);
        // SAFETY: the device is the driver's.
        (self.api).check(unsafe { (self.api.cuDevicePrimaryCtxRetain)(&mut context, device) })?;
        Ok(*known.get_or_init(|| context))
    }

    /// Makes the device's context this thread's for one call.
    fn within(
        &self,
        device: Ordinal,
        call: impl FnOnce(&Api) -> Status,
    ) -> Result<(), DriverError> {
        let (api, context) = (&self.api, self.context(device)?);
        // SAFETY: the context is retained.
        api.check(unsafe { (api.cuCtxPushCurrent_v2)(context) })?;
        let status = call(api);
        // SAFETY: it was just pushed.
        unsafe { (api.cuCtxPopCurrent_v2)(&mut 0) };
        api.check(status)
    }
}

impl Api {
    fn check(&self, status: Status) -> Result<(), DriverError> {
        if status == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: the name is null or a static string.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            name.as_ref().map(|name| CStr::from_ptr(name))
        };
        Err(name.map_or(format!("CUDA error {status}"), |it| {
            it.to_string_lossy().into()
        }))
    }
}

impl Driver for Cuda {
    fn iface(&self) -> sys::fi_hmem_iface {
        sys::FI_HMEM_CUDA
    }

    fn allocation(&self, address: u64) -> Option<Allocation> {
        use Attribute::*;
        let (mut kind, mut is_managed, mut device): (c_uint, c_uint, c_int) = (0, 0, 0);
        let (mut id, mut extent) = (0_u64, Extent::default());
        let names = [
            MemoryType,
            IsManaged,
            DeviceOrdinal,
            BufferId,
            RangeStart,
            RangeSize,
        ];
        let places = [
            (&raw mut kind).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut device).cast(),
            (&raw mut id).cast(),
            (&raw mut extent.address).cast(),
            (&raw mut extent.len).cast(),
        ];
        let (count, query) = (names.len() as c_uint, self.api.cuPointerGetAttributes);
        // SAFETY: each place has its attribute's type, and the address is not followed.
        let status = unsafe { query(count, names.as_ptr(), places.as_ptr(), address) };
        let is_managed = is_managed != 0;
        (status == 0 && (kind == MEMORY_TYPE_DEVICE || is_managed)).then_some(Allocation {
            device,
            extent,
            id,
            is_managed,
        })
    }

    fn current_device(&self) -> Option<Ordinal> {
        let mut current = 0;
        // SAFETY: it takes no pointer but its own result.
        let is_chosen = unsafe { (self.api.cuCtxGetDevice)(&mut current) } == 0;
        let mut all = 0..self.contexts.len() as Ordinal;
        match is_chosen {
            true => all.find(|&ordinal| self.device(ordinal) == Ok(current)),
            false => (all.len() == 1).then_some(0),
        }
    }

    fn pci_address(&self, device: Ordinal) -> Option<String> {
        let (device, mut text) = (self.device(device).ok()?, [0_u8; 32]);
        let (start, room) = (text.as_mut_ptr().cast(), text.len() as c_int);
        // SAFETY: the text has that much room.
        let status = unsafe { (self.api.cuDeviceGetPCIBusId)(start, room, device) };
        self.api.check(status).ok()?;
        let text = CStr::from_bytes_until_nul(&text).ok()?;
        Some(text.to_string_lossy().to_lowercase())
    }

    /// Memory that is mapped by hand refuses this.
    fn order_copies(&self, allocation: &Allocation) {
        // SAFETY: the address is not followed.
        let _ = self.within(allocation.device, |api| unsafe {
            (api.cuPointerSetAttribute)(&1, Attribute::SyncMemops, allocation.extent.address)
        });
    }

    fn open_stream(&'static self, device: Ordinal) -> Result<Box<dyn Stream>, DriverError> {
        let mut handle = 0;
        // SAFETY: it takes no pointer but its own result.
        self.within(device, |api| unsafe {
            (api.cuStreamCreate)(&mut handle, STREAM_NON_BLOCKING)
        })?;
        Ok(Box::new(CudaStream {
            cuda: self,
            device,
            handle,
            recorded: VecDeque::new(),
            spare: Vec::new(),
        }))
    }

    unsafe fn pin(&self, device: Ordinal, memory: Extent) -> Result<(), DriverError> {
        // SAFETY: the caller's promise.
        self.within(device, |api| unsafe {
            (api.cuMemHostRegister_v2)(memory.address, memory.len, HOST_REGISTER_PORTABLE)
        })
    }

    fn unpin(&self, device: Ordinal, address: u64) {
        // SAFETY: the driver checks the address.
        let _ = self.within(device, |api| unsafe { (api.cuMemHostUnregister)(address) });
    }

    fn export(&self, allocation: &Allocation) -> Result<ExportedHandle, DriverError> {
        let mut handle = IpcMemHandle([0; _]);
        // SAFETY: the driver checks the address.
        self.within(allocation.device, |api| unsafe {
            (api.cuIpcGetMemHandle)(&mut handle, allocation.extent.address)
        })?;
        Ok(handle.0)
    }

    fn import(&self, device: Ordinal, handle: &ExportedHandle) -> Result<u64, DriverError> {
        let (mut address, handle) = (0, IpcMemHandle(*handle));
        // SAFETY: the driver checks the handle.
        self.within(device, |api| unsafe {
            (api.cuIpcOpenMemHandle_v2)(&mut address, handle, IPC_LAZY_ENABLE_PEER_ACCESS)
        })?;
        Ok(address)
    }

    fn close_import(&self, device: Ordinal, address: u64) {
        // SAFETY: the driver checks the address.
        let _ = self.within(device, |api| unsafe { (api.cuIpcCloseMemHandle)(address) });
    }
}

struct CudaStream {
    cuda: &'static Cuda,
    device: Ordinal,
    handle: Handle,
    /// An event behind each copy that was begun, oldest first.
    recorded: VecDeque<Handle>,
    spare: Vec<Handle>,
}

impl Stream for CudaStream {
    unsafe fn copy(&mut self, from: u64, to: Extent) -> Result<(), DriverError> {
        // SAFETY: the caller's promise; the stream is open.
        self.cuda.within(self.device, |api| unsafe {
            match (api.cuMemcpyAsync)(to.address, from, to.len, self.handle) {
                0 => (api.cuStreamSynchronize)(self.handle),
                refusal => refusal,
            }
        })
    }

    unsafe fn begin(&mut self, from: u64, to: Extent) -> Result<(), DriverError> {
        let mut event = self.spare.pop().unwrap_or_default();
        if event == 0 {
            // SAFETY: it takes no pointer but its own result.
            let create =
                |api: &Api| unsafe { (api.cuEventCreate)(&mut event, EVENT_DISABLE_TIMING) };
            self.cuda.within(self.device, create)?;
        }
        // SAFETY: the caller's promise. A copy whose end cannot be told is waited for.
        let outcome = self.cuda.within(self.device, |api| unsafe {
            let mut status = (api.cuMemcpyAsync)(to.address, from, to.len, self.handle);
            if status == 0 {
                status = (api.cuEventRecord)(event, self.handle);
                if status != 0 {
                    (api.cuStreamSynchronize)(self.handle);
                }
            }
            status
        });
        match outcome {
            Ok(()) => self.recorded.push_back(event),
            Err(_) => self.spare.push(event),
        }
        outcome
    }

    fn poll(&mut self) -> Option<Result<(), DriverError>> {
        let (event, mut is_pending) = (*self.recorded.front()?, false);
        let outcome = self.cuda.within(self.device, |api| {
            // SAFETY: the event is this stream's.
            let status = unsafe { (api.cuEventQuery)(event) };
            is_pending = status == NOT_READY;
            if is_pending { 0 } else { status }
        });
        (!is_pending).then(|| {
            self.spare.extend(self.recorded.pop_front());
            outcome
        })
    }
}

impl Drop for CudaStream {
    /// At the process's exit the driver may have gone first, and refuses all of this.
    fn drop(&mut self) {
        // SAFETY: the stream and its events are open, and not used again.
        let _ = self.cuda.within(self.device, |api| unsafe {
            (api.cuStreamSynchronize)(self.handle);
            for &event in self.recorded.iter().chain(&self.spare) {
                (api.cuEventDestroy_v2)(event);
            }
            (api.cuStreamDestroy_v2)(self.handle)
        });
    }
}
