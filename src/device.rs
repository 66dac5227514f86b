//! Where a pipeline's sampling runs.

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use sortilege_connectors::gpu::Gpus;
use sortilege_operators::step::Unknown;

use crate::{Pipeline, RunOptions};

/// Where `sample`, `softmax_cdf`, `multinomial` and `poisson` run. The output is the same on each.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum Device {
    /// The processor.
    #[default]
    Cpu,
    /// All AMD GPUs that ROCm shows.
    Rocm,
    /// All NVIDIA GPUs that CUDA shows.
    Cuda,
}

impl Device {
    /// Its GPUs, which all runs of a process share, so that their kernels are compiled once.
    pub fn gpus(self) -> Option<Arc<Gpus>> {
        static ROCM: LazyLock<Arc<Gpus>> = LazyLock::new(|| Gpus::rocm().into());
        static CUDA: LazyLock<Arc<Gpus>> = LazyLock::new(|| Gpus::cuda().into());
        match self {
            Self::Cpu => None,
            Self::Rocm => Some(ROCM.clone()),
            Self::Cuda => Some(CUDA.clone()),
        }
    }

    /// The default options for this many workers. A GPU needs batches of some megabytes however many
    /// there are, so its budget grows with them.
    pub fn options(self, workers: usize) -> RunOptions {
        let options = RunOptions::with_workers(workers);
        let least = if self == Self::Cpu { 0 } else { workers.saturating_mul(64 << 20) };
        RunOptions { memory: options.memory.max(least), ..options }
    }
}

impl FromStr for Device {
    type Err = Unknown;

    fn from_str(name: &str) -> Result<Self, Unknown> {
        let names = [("cpu", Self::Cpu), ("rocm", Self::Rocm), ("cuda", Self::Cuda)];
        let found = names.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|&(_, device)| device)
            .ok_or_else(|| Unknown::new("device", name, names.map(|(name, _)| name)))
    }
}

impl Pipeline {
    /// Runs the steps that have kernels for it on a device. If it is not there, the run fails.
    pub fn device(mut self, device: Device) -> Self {
        self.job.offload = device.gpus().map(|gpus| gpus as _);
        self
    }
}
