//! Compiles the kernels for one architecture, with hiprtc or nvrtc.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use super::GpuError;
use super::driver::Handle;
use super::driver::{Names, Vendor};
use super::symbols::{call, text};

const CREATE: Names = ["hiprtcCreateProgram", "nvrtcCreateProgram"];
const COMPILE: Names = ["hiprtcCompileProgram", "nvrtcCompileProgram"];
const DESTROY: Names = ["hiprtcDestroyProgram", "nvrtcDestroyProgram"];
/// The functions that give a result's size, and the result.
const LOG: [Names; 2] =
    [["hiprtcGetProgramLogSize", "nvrtcGetProgramLogSize"], ["hiprtcGetProgramLog", "nvrtcGetProgramLog"]];
const CODE: [Names; 2] = [["hiprtcGetCodeSize", "nvrtcGetCUBINSize"], ["hiprtcGetCode", "nvrtcGetCUBIN"]];

/// The device's own code.
pub(super) fn compile(vendor: &dyn Vendor, source: &str, architecture: &str) -> Result<Vec<u8>, GpuError> {
    let library = &vendor.compiler()?;
    let terminated = |text: &str| CString::new(text).unwrap_or_default();
    let source = terminated(source);
    let options = vendor.options(library, architecture)?;
    let options: Vec<_> = options.iter().map(|option| terminated(option)).collect();
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let check = |names, status| match status {
        0 => Ok(()),
        _ => Err(GpuError::Call { call: vendor.pick(names), status: format!("error {status}") }),
    };
    // SAFETY: these are the functions' types in both headers. The strings outlive the program, each
    // buffer has the size that the compiler asked for, and the program is destroyed last.
    unsafe {
        let mut program: Handle = 0;
        let created = call!(library, vendor.pick(CREATE), *mut Handle: &mut program, *const c_char: source.as_ptr(),
            *const c_char: c"kernels.hip".as_ptr(), c_int: 0, *const *const c_char: null(), *const *const c_char: null());
        check(CREATE, created?)?;
        let fetch = |[size, content]: [Names; 2]| {
            let mut length = 0;
            check(size, call!(library, vendor.pick(size), Handle: program, *mut usize: &mut length)?)?;
            let mut bytes = vec![0; length + 1];
            check(
                content,
                call!(library, vendor.pick(content), Handle: program, *mut u8: bytes.as_mut_ptr())?,
            )
            .map(|()| bytes)
        };
        let compiled = call!(library, vendor.pick(COMPILE), Handle: program, c_int: options.len() as c_int, *const *const c_char: options.as_ptr());
        let code = compiled.and_then(|status| match status {
            0 => fetch(CODE),
            _ => Err(GpuError::Compile {
                architecture: architecture.into(),
                log: text(&fetch(LOG)?).trim().into(),
            }),
        });
        call!(library, vendor.pick(DESTROY), *mut Handle: &mut program).and(code)
    }
}
