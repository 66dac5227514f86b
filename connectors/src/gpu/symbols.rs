//! Calls into libraries that are loaded at run time.

use libloading::Library;

use super::GpuError;

/// Calls a function of a library that returns a status, given its parameters' types and values.
macro_rules! call {
    ($library:expr, $name:expr, $($type:ty: $value:expr),*) => {
        $crate::gpu::symbols::symbol::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>($library, $name)
            .map(|function| function($($value),*))
    };
}
pub(super) use call;

/// # Safety
///
/// `T` must be the function's type, and it must not be called once the library is dropped.
pub(super) unsafe fn symbol<T: Copy>(library: &Library, name: &'static str) -> Result<T, GpuError> {
    // SAFETY: as the caller promises.
    unsafe { library.get::<T>(name) }.map(|symbol| *symbol).map_err(|_| GpuError::Symbol(name))
}

/// The text before the first zero.
pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
