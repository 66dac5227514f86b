//! Offload to AMD GPUs through ROCm, and to NVIDIA's through CUDA, from one kernel source.
//!
//! The runtimes are loaded when a run starts, so building needs no SDK.

mod compiler;
mod driver;
mod error;
mod lane;
mod launch;
mod source;
mod symbols;
mod vendor;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sortilege_operators::offload::{DeviceError, Offload, Results, Task};

use self::driver::{Driver, Vendor};
pub use self::error::GpuError;
use self::lane::{Lane, Loaded};
use self::vendor::{Cuda, Rocm};

/// What a runtime says of one device.
#[derive(Debug, Clone)]
pub struct DeviceInfo {
    /// Its product name.
    pub name: String,
    /// Such as `gfx942` or `sm_90`.
    pub architecture: String,
}

/// All devices of one vendor. Tasks go to them in turn.
pub struct Gpus {
    vendor: &'static dyn Vendor,
    devices: OnceLock<Result<Vec<Device>, GpuError>>,
    turn: AtomicUsize,
}

struct Device {
    loaded: Arc<Loaded>,
    /// The lanes that no task is using. There are never more than threads that have had a task at one time.
    idle: Mutex<Vec<Lane>>,
}

impl Gpus {
    /// AMD's devices. Nothing is loaded until they are needed.
    pub fn rocm() -> Self {
        Self::of(&Rocm)
    }

    /// NVIDIA's.
    pub fn cuda() -> Self {
        Self::of(&Cuda)
    }

    fn of(vendor: &'static dyn Vendor) -> Self {
        Self { vendor, devices: OnceLock::new(), turn: 0.into() }
    }

    /// Lists the devices, without compiling for them.
    pub fn list(&self) -> Result<Vec<DeviceInfo>, GpuError> {
        Driver::load(self.vendor)?.devices()
    }

    /// The bytes a second that the first device takes from pinned memory.
    pub fn copy_rate(&self) -> Result<f64, GpuError> {
        let first = &self.devices()?[0].loaded;
        first.driver.visiting(|| Lane::new(first.clone())?.copy_rate())
    }

    fn devices(&self) -> Result<&[Device], GpuError> {
        let open = || {
            let driver = Arc::new(Driver::load(self.vendor)?);
            let mut compiled = std::collections::HashMap::new();
            let load = |(ordinal, DeviceInfo { architecture, .. })| {
                if !compiled.contains_key(&architecture) {
                    compiled.insert(
                        architecture.clone(),
                        compiler::compile(self.vendor, &source::text(), &architecture)?,
                    );
                }
                Ok(Device {
                    loaded: Arc::new(Loaded::new(driver.clone(), ordinal, &compiled[&architecture])?),
                    idle: Mutex::default(),
                })
            };
            let found = driver.devices()?;
            driver.visiting(|| (0..).zip(found).map(load).collect())
        };
        self.devices.get_or_init(open).as_deref().map_err(Clone::clone)
    }
}

impl Offload for Gpus {
    fn name(&self) -> &str {
        self.vendor.name()
    }

    fn open(&self) -> Result<(), DeviceError> {
        Ok(self.devices().map(drop)?)
    }

    fn run(&self, task: &Task, results: &mut Results) -> Result<Vec<usize>, DeviceError> {
        let devices = self.devices()?;
        let ordinal = self.turn.fetch_add(1, Relaxed) % devices.len();
        let device = &devices[ordinal];
        let mut bad = Vec::new();
        let run = || {
            let idle = device.idle.lock().pop();
            let mut lane = idle.map_or_else(|| Lane::new(device.loaded.clone()), Ok)?;
            launch::pieces(task)
                .try_for_each(|rows| launch::run(&mut lane, task, rows, results, &mut bad))?;
            device.idle.lock().push(lane);
            Ok(())
        };
        device
            .loaded
            .driver
            .visiting(run)
            .map_err(|cause| format!("{} device {ordinal} has failed: {cause}", self.name()))?;
        Ok(bad)
    }
}

impl fmt::Debug for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
