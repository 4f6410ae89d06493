//! NVIDIA's driver API. All work is done in each device's primary context, which the runtime uses too.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::Library;
use plait_engine::Extent;
use plait_ffi::sys;

use super::{Allocation, Driver, DriverError, ExportedHandle, Generation, Ordinal, Stream};

type Status = c_int;
/// A context, a stream or an event.
type Handle = usize;

const MOST_DEVICES: usize = 64;
/// The kernel's driver makes it when the node has a GPU.
const CONTROL_FILE: &str = "/dev/nvidiactl";

const NOT_READY: Status = 600;
const CAPTURE_MODE_RELAXED: c_uint = 2;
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
    ($($name:ident($($argument:ty),*);)* #[optional] $($newer:ident($($its:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) -> Status,)*
            $($newer: Option<unsafe extern "C" fn($($its),*) -> Status>,)*
            _library: Library,
        }

        impl Api {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: this is the driver's own name, and these are its functions' types.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($newer: library.get(stringify!($newer).as_bytes()).ok().map(|it| *it),)*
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
    #[optional]
    cuThreadExchangeStreamCaptureMode(&mut c_uint);
    cuCtxGetId(Handle, &mut u64);
}

pub struct Cuda {
    api: Api,
    /// By ordinal. A context costs its device hundreds of megabytes, so each waits for its first use.
    contexts: [OnceLock<Handle>; MOST_DEVICES],
    /// Some allocations whose copies have been ordered, each at its id's place.
    ordered: [AtomicU64; 64],
}

impl Cuda {
    /// Where there is a GPU, the application starts the driver. Starting it fixes
    /// `CUDA_VISIBLE_DEVICES` and bars forked children, and Open MPI asks for FI_HMEM in every job.
    pub fn load() -> Result<Self, DriverError> {
        let api = Api::load().map_err(|error| error.to_string())?;
        if !Path::new(CONTROL_FILE).exists() {
            // SAFETY: it takes no pointer.
            api.check(unsafe { (api.cuInit)(0) })?;
            if api.device_count() == 0 {
                return Err("CUDA has no device".into());
            }
        }
        Ok(Self {
            api,
            contexts: [const { OnceLock::new() }; _],
            ordered: [const { AtomicU64::new(u64::MAX) }; _],
        })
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
        // Otherwise no thread may ask for a copy's end while another captures a graph.
        let mut mode = CAPTURE_MODE_RELAXED;
        api.exchange_capture_mode(&mut mode);
        let status = call(api);
        api.exchange_capture_mode(&mut mode);
        // SAFETY: it was just pushed.
        unsafe { (api.cuCtxPopCurrent_v2)(&mut 0) };
        api.check(status)
    }
}

impl Api {
    /// 0 until the driver has been started.
    fn device_count(&self) -> c_int {
        let mut count = 0;
        // SAFETY: it takes no pointer but its own result.
        unsafe { (self.cuDeviceGetCount)(&mut count) };
        count
    }

    fn exchange_capture_mode(&self, mode: &mut c_uint) {
        if let Some(exchange) = self.cuThreadExchangeStreamCaptureMode {
            // SAFETY: it takes no pointer but its own result.
            unsafe { exchange(mode) };
        }
    }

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
        let mut all = 0..self.api.device_count();
        // A node's only GPU says nothing of a rank that may never use it.
        let is_assigned = || all.len() == 1 && std::env::var_os("CUDA_VISIBLE_DEVICES").is_some();
        match is_chosen {
            true => all.find(|&ordinal| self.device(ordinal) == Ok(current)),
            false => is_assigned().then_some(0),
        }
    }

    fn generation(&self, device: Ordinal) -> Option<Generation> {
        let (context, mut id) = (self.context(device).ok()?, 0);
        // SAFETY: a primary context's handle outlives a reset.
        let status = (self.api.cuCtxGetId).map_or(0, |get| unsafe { get(context, &mut id) });
        (status == 0).then_some(id)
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
        let place = &self.ordered[allocation.id as usize % self.ordered.len()];
        if place.swap(allocation.id, Ordering::Relaxed) == allocation.id {
            return;
        }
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
            generation: self.generation(device),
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
    generation: Option<Generation>,
    handle: Handle,
    /// An event behind each copy that was begun, oldest first.
    recorded: VecDeque<Handle>,
    spare: Vec<Handle>,
}

impl CudaStream {
    /// A reset has freed the stream and its events, so the driver must not see their handles again.
    fn within(&self, call: impl FnOnce(&Api) -> Status) -> Result<(), DriverError> {
        match self.is_lost() {
            true => Err("the device was reset".into()),
            false => self.cuda.within(self.device, call),
        }
    }
}

impl Stream for CudaStream {
    fn is_lost(&self) -> bool {
        self.cuda.generation(self.device) != self.generation
    }

    unsafe fn copy(&mut self, from: u64, to: Extent) -> Result<(), DriverError> {
        // SAFETY: the caller's promise; the stream is open.
        self.within(|api| unsafe {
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
            self.within(create)?;
        }
        // SAFETY: the caller's promise. A copy whose end cannot be told is waited for.
        let outcome = self.within(|api| unsafe {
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
        let outcome = self.within(|api| {
            // SAFETY: the event is this stream's.
            let status = unsafe { (api.cuEventQuery)(event) };
            is_pending = status == NOT_READY;
            if status != 0 && !is_pending {
                // SAFETY: the stream is open. Whatever went wrong, the copy must be over.
                unsafe { (api.cuStreamSynchronize)(self.handle) };
            }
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
        let _ = self.within(|api| unsafe {
            (api.cuStreamSynchronize)(self.handle);
            for &event in self.recorded.iter().chain(&self.spare) {
                (api.cuEventDestroy_v2)(event);
            }
            (api.cuStreamDestroy_v2)(self.handle)
        });
    }
}
