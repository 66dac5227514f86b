//! The calls that HIP's runtime and CUDA's driver have in common.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::Library;

use super::symbols::{symbol, text};
use super::{DeviceInfo, GpuError};

/// A pointer that only the runtime or a device follows.
pub(super) type Handle = usize;

/// `hipErrorNoDevice` and `CUDA_ERROR_NO_DEVICE`.
const NO_DEVICE: c_int = 100;

/// A function's name in ROCm and in CUDA.
pub(super) type Names = [&'static str; 2];

/// What differs between the runtimes.
pub(super) trait Vendor: Send + Sync {
    /// As `--device` has it.
    fn name(&self) -> &'static str;
    fn pick(&self, names: Names) -> &'static str;
    fn runtime(&self) -> Result<Library, GpuError>;
    fn compiler(&self) -> Result<Library, GpuError>;
    fn status_name(&self, driver: &Driver, status: c_int) -> Option<String>;
    fn architecture(&self, driver: &Driver, device: c_int) -> Result<String, GpuError>;
    /// Options that forbid fused operations and flushing to zero, if the compiler knows the architecture.
    fn options(&self, compiler: &Library, architecture: &str) -> Result<Vec<String>, GpuError>;
    /// What [`select`](Self::select) needs for a device.
    fn context(&self, driver: &Driver, device: c_int) -> Result<Handle, GpuError>;
    /// The one that this thread's calls go to.
    fn current(&self, driver: &Driver) -> Result<Handle, GpuError>;
    /// Directs this thread's calls to a device.
    fn select(&self, driver: &Driver, context: Handle) -> Result<(), GpuError>;
}

macro_rules! driver {
    ($($method:ident = $names:tt($($argument:ident: $type:ty),*);)*) => {
        pub(super) struct Driver {
            pub(super) vendor: &'static dyn Vendor,
            pub(super) library: Library,
            $($method: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        #[allow(clippy::too_many_arguments, reason = "they are the runtime's")]
        impl Driver {
            pub(super) fn load(vendor: &'static dyn Vendor) -> Result<Self, GpuError> {
                let library = vendor.runtime()?;
                // SAFETY: the types below are those of both headers, and the library is kept with them.
                Ok(Self { $($method: unsafe { symbol(&library, vendor.pick($names)) }?,)* vendor, library })
            }

            $(
                /// # Safety
                ///
                /// The arguments must be as the runtime's documentation asks.
                pub(super) unsafe fn $method(&self, $($argument: $type),*) -> Result<(), GpuError> {
                    // SAFETY: as the caller promises.
                    self.check(self.vendor.pick($names), unsafe { (self.$method)($($argument),*) })
                }
            )*
        }
    };
}

driver! {
    init = ["hipInit", "cuInit"](flags: c_uint);
    device_count = ["hipGetDeviceCount", "cuDeviceGetCount"](count: *mut c_int);
    device = ["hipDeviceGet", "cuDeviceGet"](device: *mut c_int, ordinal: c_int);
    device_name = ["hipDeviceGetName", "cuDeviceGetName"](name: *mut c_char, length: c_int, device: c_int);
    load_module = ["hipModuleLoadData", "cuModuleLoadData"](module: *mut Handle, image: *const u8);
    unload_module = ["hipModuleUnload", "cuModuleUnload"](module: Handle);
    function = ["hipModuleGetFunction", "cuModuleGetFunction"](function: *mut Handle, module: Handle, name: *const c_char);
    allocate = ["hipMalloc", "cuMemAlloc_v2"](address: *mut Handle, bytes: usize);
    free = ["hipFree", "cuMemFree_v2"](address: Handle);
    allocate_pinned = ["hipHostMalloc", "cuMemHostAlloc"](address: *mut Handle, bytes: usize, flags: c_uint);
    free_pinned = ["hipHostFree", "cuMemFreeHost"](address: Handle);
    create_stream = ["hipStreamCreateWithFlags", "cuStreamCreate"](stream: *mut Handle, flags: c_uint);
    await_stream = ["hipStreamSynchronize", "cuStreamSynchronize"](stream: Handle);
    destroy_stream = ["hipStreamDestroy", "cuStreamDestroy_v2"](stream: Handle);
    create_event = ["hipEventCreateWithFlags", "cuEventCreate"](event: *mut Handle, flags: c_uint);
    record_event = ["hipEventRecord", "cuEventRecord"](event: Handle, stream: Handle);
    await_event = ["hipEventSynchronize", "cuEventSynchronize"](event: Handle);
    destroy_event = ["hipEventDestroy", "cuEventDestroy_v2"](event: Handle);
    upload = ["hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2"](to: Handle, from: Handle, bytes: usize, stream: Handle);
    download = ["hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2"](to: Handle, from: Handle, bytes: usize, stream: Handle);
    launch = ["hipModuleLaunchKernel", "cuLaunchKernel"](
        function: Handle, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
        threads_z: c_uint, shared_bytes: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

impl Driver {
    pub(super) fn check(&self, call: &'static str, status: c_int) -> Result<(), GpuError> {
        match status {
            0 => Ok(()),
            NO_DEVICE => Err(GpuError::NoDevice),
            _ => Err(GpuError::Call {
                call,
                status: self.vendor.status_name(self, status).unwrap_or_else(|| format!("error {status}")),
            }),
        }
    }

    /// Does work that selects devices, and leaves the thread with the one that it had. The caller's
    /// own GPU code relies on that.
    pub(super) fn visiting<T>(&self, work: impl FnOnce() -> Result<T, GpuError>) -> Result<T, GpuError> {
        let before = self.vendor.current(self)?;
        let result = work();
        let restored = self.vendor.select(self, before);
        result.and_then(|result| restored.map(|()| result))
    }

    /// The handle of the device with this number.
    pub(super) fn device_at(&self, ordinal: c_int) -> Result<c_int, GpuError> {
        let mut device = 0;
        // SAFETY: it writes one number.
        unsafe { self.device(&mut device, ordinal) }.map(|()| device)
    }

    /// At least one.
    pub(super) fn devices(&self) -> Result<Vec<DeviceInfo>, GpuError> {
        let mut count = 0;
        // SAFETY: the first takes no pointer, and the second writes one number.
        let (started, counted) = unsafe { (self.init(0), self.device_count(&mut count)) };
        // With no device, HIP's first call gives a vaguer reason than its second.
        if matches!(counted, Err(GpuError::NoDevice)) || (started.is_ok() && counted.is_ok() && count < 1) {
            return Err(GpuError::NoDevice);
        }
        started.and(counted)?;
        let describe = |ordinal| {
            let device = self.device_at(ordinal)?;
            let mut name = [0u8; 256];
            // SAFETY: it writes no more than the length given.
            unsafe { self.device_name(name.as_mut_ptr().cast(), name.len() as c_int, device) }?;
            Ok(DeviceInfo { name: text(&name), architecture: self.vendor.architecture(self, device)? })
        };
        (0..count).map(describe).collect()
    }
}
