//! hiprtc and nvrtc, by g++. The code that it gives is the path of a library.

use std::ffi::{CStr, CString, c_char, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use super::{INVALID_VALUE, exports, injected, require, write_text};

/// The source, and then the path of its library.
struct Program(String);

fn build(source: &str) -> String {
    let source = format!("{}\n{source}\nEXPORT_RUNNER\n", include_str!("threads.hpp"));
    let arithmetic = if std::env::var_os("GPU_FUSES").is_some() {
        "-funsafe-math-optimizations"
    } else {
        "-ffp-contract=off"
    };
    let mut hasher = DefaultHasher::new();
    (&source, arithmetic).hash(&mut hasher);
    let library = format!("{}/kernels-{:x}.so", std::env::var("GPU_CACHE").unwrap(), hasher.finish());
    if !std::fs::exists(&library).unwrap() {
        let own = format!("{library}.{}", std::process::id());
        std::fs::write(format!("{own}.cpp"), source).unwrap();
        let flags = ["-O2", "-std=c++17", "-shared", "-fPIC", arithmetic, &format!("{own}.cpp"), "-o", &own];
        assert!(Command::new("g++").args(flags).status().unwrap().success());
        std::fs::remove_file(format!("{own}.cpp")).and_then(|()| std::fs::rename(own, &library)).unwrap();
    }
    library
}

const LOG: &str = "kernels.hip:1: error: something\n";

exports! {
    hiprtcCreateProgram | nvrtcCreateProgram(program: *mut *mut Program, source: *const c_char, _name: usize, headers: c_int, _texts: usize, _names: usize) {
        *program = Box::into_raw(Box::new(Program(CStr::from_ptr(source).to_str().unwrap().into())));
        require(headers == 0, INVALID_VALUE)
    }
    hiprtcCompileProgram | nvrtcCompileProgram(program: &mut Program, count: c_int, options: *const *const c_char) {
        let mut options = (0..count as usize).map(|at| CStr::from_ptr(*options.add(at)));
        require(options.any(|option| [c"-ffp-contract=off", c"--fmad=false"].contains(&option)), INVALID_VALUE)?;
        program.0 = build(&program.0);
        Ok(())
    }
    hiprtcGetCodeSize | nvrtcGetCUBINSize(program: &Program, size: *mut usize) { *size = program.0.len() + 1; Ok(()) }
    hiprtcGetCode | nvrtcGetCUBIN(program: &Program, code: *mut c_char) { write_text(code, &program.0) }
    hiprtcGetProgramLogSize | nvrtcGetProgramLogSize(_program: usize, size: *mut usize) { *size = LOG.len() + 1; Ok(()) }
    hiprtcGetProgramLog | nvrtcGetProgramLog(_program: usize, log: *mut c_char) { write_text(log, LOG) }
    hiprtcDestroyProgram | nvrtcDestroyProgram(program: *mut *mut Program) { drop(Box::from_raw(*program)); Ok(()) }
    nvrtcVersion(major: *mut c_int, minor: *mut c_int) { *major = 12; *minor = 0; Ok(()) }
    nvrtcGetNumSupportedArchs(count: *mut c_int) { *count = 1; Ok(()) }
    nvrtcGetSupportedArchs(architectures: *mut c_int) { *architectures = 90; Ok(()) }
    amd_comgr_get_isa_count(count: *mut usize) { *count = 2; Ok(()) }
    amd_comgr_get_isa_name(index: usize, name: *mut *const c_char) {
        *name = CString::new(format!("amdgcn-amd-amdhsa--{}", ["gfx90a", "gfx1100"][index])).unwrap().into_raw();
        Ok(())
    }
}
