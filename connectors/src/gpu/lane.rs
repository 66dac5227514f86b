//! A stream on a device, with the memory that one task at a time uses.

use std::ffi::{CStr, c_int, c_uint};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Instant;

use super::GpuError;
use super::driver::{Driver, Handle};
use super::source::{BLOCK, Parameters};

/// A stream that does not wait for the default one.
const NON_BLOCKING: c_uint = 1;
/// An event that is waited for asleep, and takes no time stamps.
const BLOCKING_SYNC_NO_TIMING: c_uint = 1 | 2;

#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Weigh,
    Check,
    Draw,
}

/// In the order of [`Kernel`].
const KERNELS: [&CStr; 3] = [c"weigh", c"check", c"draw"];

/// A device that has the kernels.
pub(super) struct Loaded {
    pub(super) driver: Arc<Driver>,
    context: Handle,
    module: Handle,
    kernels: [Handle; 3],
}

impl Loaded {
    pub(super) fn new(driver: Arc<Driver>, ordinal: c_int, code: &[u8]) -> Result<Self, GpuError> {
        let context = driver.vendor.context(&driver, driver.device_at(ordinal)?)?;
        let mut loaded = Self { driver, context, module: 0, kernels: [0; 3] };
        loaded.select()?;
        // SAFETY: the code is the compiler's, and each call writes one handle.
        unsafe {
            loaded.driver.load_module(&mut loaded.module, code.as_ptr())?;
            for (kernel, name) in loaded.kernels.iter_mut().zip(KERNELS) {
                loaded.driver.function(kernel, loaded.module, name.as_ptr())?;
            }
        }
        Ok(loaded)
    }

    fn select(&self) -> Result<&Driver, GpuError> {
        self.driver.vendor.select(&self.driver, self.context).map(|()| self.driver.as_ref())
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.module != 0 {
            // SAFETY: every lane holds this alive, so none is left to use the module.
            let _ = self.select().and_then(|driver| unsafe { driver.unload_module(self.module) });
        }
    }
}

/// An allocation, and its size.
#[derive(Default, Clone, Copy)]
struct Memory(Handle, usize);

/// The pinned memory mirrors the start of the device's. Between calls nothing is under way, and a
/// lane whose call has failed is not used again.
pub(super) struct Lane {
    loaded: Arc<Loaded>,
    stream: Handle,
    event: Handle,
    pinned: Memory,
    device: Memory,
}

impl Lane {
    pub(super) fn new(loaded: Arc<Loaded>) -> Result<Self, GpuError> {
        let mut lane =
            Self { loaded, stream: 0, event: 0, pinned: Memory::default(), device: Memory::default() };
        let driver = lane.loaded.select()?;
        // SAFETY: each writes one handle.
        unsafe {
            driver.create_stream(&mut lane.stream, NON_BLOCKING)?;
            driver.create_event(&mut lane.event, BLOCKING_SYNC_NO_TIMING)?;
        }
        Ok(lane)
    }

    /// Makes room for `mirrored` bytes on both sides and `all` on the device, and gives their
    /// address there. Growing makes the whole device wait, so it leaves some to spare.
    pub(super) fn reserve(&mut self, mirrored: usize, all: usize) -> Result<Handle, GpuError> {
        let driver = self.loaded.select()?;
        // SAFETY: nothing is under way, and each allocation is forgotten before it is freed.
        unsafe {
            if mirrored > self.pinned.1 {
                let Memory(old, _) = std::mem::take(&mut self.pinned);
                let mut new = Memory(0, mirrored + mirrored / 4);
                if old != 0 {
                    driver.free_pinned(old)?;
                }
                driver.allocate_pinned(&mut new.0, new.1, 0)?;
                (new.0 as *mut u8).write_bytes(0, new.1);
                self.pinned = new;
            }
            if all > self.device.1 {
                let Memory(old, _) = std::mem::take(&mut self.device);
                let mut new = Memory(0, all + all / 4);
                if old != 0 {
                    driver.free(old)?;
                }
                driver.allocate(&mut new.0, new.1)?;
                self.device = new;
            }
        }
        Ok(self.device.0)
    }

    /// The pinned memory.
    pub(super) fn staged(&mut self) -> &mut [u8] {
        match self.pinned {
            Memory(0, _) => &mut [],
            // SAFETY: the lane owns these bytes and has initialized them, and no copy is under way.
            Memory(address, bytes) => unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) },
        }
    }

    /// Copies the `inputs` to the device, runs each kernel on so many threads, and copies the
    /// `outputs` back.
    ///
    /// # Safety
    ///
    /// The ranges must be within what was reserved on both sides, and the parameters must describe
    /// arrays within what was reserved on the device.
    pub(super) unsafe fn run(
        &mut self,
        inputs: Range<usize>,
        kernels: &[(Kernel, usize)],
        mut parameters: Parameters,
        outputs: Range<usize>,
    ) -> Result<(), GpuError> {
        let driver = self.loaded.select()?;
        let Self { stream, event, pinned, device, .. } = &*self;
        let mut arguments = [std::ptr::from_mut(&mut parameters).cast()];
        // SAFETY: as the caller promises. A launch copies its parameters, and all has ended on return,
        // or else is waited for when the lane is dropped.
        unsafe {
            if !inputs.is_empty() {
                driver.upload(device.0 + inputs.start, pinned.0 + inputs.start, inputs.len(), *stream)?;
            }
            for &(kernel, threads) in kernels.iter().filter(|(_, threads)| *threads > 0) {
                let function = self.loaded.kernels[kernel as usize];
                let blocks = threads.div_ceil(BLOCK) as c_uint;
                driver.launch(
                    function,
                    blocks,
                    1,
                    1,
                    BLOCK as c_uint,
                    1,
                    1,
                    0,
                    *stream,
                    arguments.as_mut_ptr(),
                    null_mut(),
                )?;
            }
            if !outputs.is_empty() {
                driver.download(
                    pinned.0 + outputs.start,
                    device.0 + outputs.start,
                    outputs.len(),
                    *stream,
                )?;
            }
            driver.record_event(*event, *stream)?;
            driver.await_event(*event)
        }
    }

    /// The best of some large copies to the device, in bytes a second.
    pub(super) fn copy_rate(mut self) -> Result<f64, GpuError> {
        const BYTES: usize = 256 << 20;
        self.reserve(BYTES, BYTES)?;
        (0..5).try_fold(0.0, |best: f64, _| {
            let started = Instant::now();
            // SAFETY: that much was just reserved, and no kernel runs.
            unsafe { self.run(0..BYTES, &[], Parameters::default(), 0..0) }?;
            Ok(best.max(BYTES as f64 / started.elapsed().as_secs_f64()))
        })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        type Release = unsafe fn(&Driver, Handle) -> Result<(), GpuError>;
        let Ok(driver) = self.loaded.select() else { return };
        let releases: [(Release, _); 5] = [
            (Driver::await_stream, self.stream),
            (Driver::free, self.device.0),
            (Driver::free_pinned, self.pinned.0),
            (Driver::destroy_event, self.event),
            (Driver::destroy_stream, self.stream),
        ];
        for (release, handle) in releases.into_iter().filter(|&(_, handle)| handle != 0) {
            // SAFETY: the lane owns each handle, and first waits for what a failed call left under way.
            // A device that has failed has already been reported.
            let _ = unsafe { release(driver, handle) };
        }
    }
}
