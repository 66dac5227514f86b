//! The native half of the Python package. It converts values and errors, and holds no logic.

mod arrays;
mod pipeline;
mod prepared;
mod settings;
mod stream;

use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use sortilege::Error;

/// Reuses large buffers, where the system allocator would map fresh pages for each call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A freed buffer of this many KiB goes back to the system at once. A batch of logits is smaller.
const RETURNED_KIB: std::ffi::c_long = 256 << 10;

/// How often a waiting call looks for Ctrl-C.
const SIGNAL_CHECK: std::time::Duration = std::time::Duration::from_millis(50);

/// An ordinary exception with the command line's message.
fn raised(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Read { .. } | Error::Write { .. } => PyOSError::new_err(message),
        Error::Interrupted => PyKeyboardInterrupt::new_err(message),
        Error::Worker(_) | Error::Peer { .. } | Error::Device { .. } => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::arrays::{apply, sample_plain};
    #[pymodule_export]
    use crate::pipeline::{Pipeline, read_ipc, toml_text};
    #[pymodule_export]
    use crate::prepared::Prepared;
    #[pymodule_export]
    use crate::stream::Stream;

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        use libmimalloc_sys::{mi_option_arena_purge_immediate_size, mi_option_set_default};
        // SAFETY: options may not be set while another thread uses them, and this module's own
        // allocator has no other thread yet.
        unsafe { mi_option_set_default(mi_option_arena_purge_immediate_size, crate::RETURNED_KIB) };
        Ok(())
    }

    /// Sets the threads that the array functions use; 0 means the cores available.
    #[pyfunction]
    fn set_threads(count: usize) {
        sortilege::direct::set_threads(count);
    }

    #[pyfunction]
    fn version() -> &'static str {
        env!("CARGO_PKG_VERSION")
    }

    /// The name and the kind of each of a step's settings.
    #[pyfunction]
    fn settings(op: &str) -> Vec<(&'static str, String)> {
        let settings = sortilege::steps::find(op).map_or(&[][..], |step| step.settings);
        settings.iter().map(|setting| (setting.name(), format!("{:?}", setting.kind))).collect()
    }

    /// A step's help, with its settings.
    #[pyfunction]
    fn help(op: &str) -> String {
        let Ok(step) = sortilege::steps::find(op) else { return String::new() };
        let settings = step.settings.iter().map(|setting| format!("\n {}:{}", setting.name(), setting.help));
        settings.fold(step.help_and_example().0 + "\n", |help, setting| help + &setting)
    }
}
