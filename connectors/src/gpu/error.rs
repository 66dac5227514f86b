//! Why a GPU cannot be used.

/// Why a GPU cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum GpuError {
    /// A library is not installed.
    #[error("{library} cannot be loaded ({cause}); install it, or set {root} or LD_LIBRARY_PATH")]
    Missing { library: &'static str, cause: String, root: &'static str },
    /// A library is too old.
    #[error("the runtime lacks {0}; it may be too old")]
    Symbol(&'static str),
    /// Every compiler that is installed makes code for a later driver.
    #[error(
        "the driver supports CUDA {0}, and only a later nvrtc is installed; install nvrtc {0}, or update the driver"
    )]
    DriverTooOld(i32),
    /// The runtime is there, but sees no GPU.
    #[error("the runtime finds no device")]
    NoDevice,
    /// The device is newer than the compiler, or too old for it.
    #[error("the installed compiler does not know the device's architecture, {0}")]
    Architecture(String),
    /// The compiler refused the kernels.
    #[error("the kernels do not compile for {architecture}: {log}")]
    Compile { architecture: String, log: String },
    /// A call of the runtime failed.
    #[error("{call} gave {status}")]
    Call { call: &'static str, status: String },
}
