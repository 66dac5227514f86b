//! What differs between ROCm and CUDA. All else has one form in both, under two names.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

use libloading::Library;

use super::GpuError;
use super::driver::{Driver, Handle, Names, Vendor};
use super::symbols::{call, symbol, text};

/// The file of a library that this process has loaded, whatever its version.
fn loaded(name: &str) -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let mut paths = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    paths.find(|path| {
        path.file_name().is_some_and(|file| file.as_encoded_bytes().starts_with(name.as_bytes()))
    })
}

/// Where a vendor's libraries are looked for.
struct Search {
    /// The variable that names their directory, and the usual one.
    root: &'static str,
    usual: &'static str,
    /// A library whose neighbours come before all those, if the process has loaded it.
    runtime: &'static str,
}

impl Search {
    /// The first of `names` that is `fit`. The last name has no version. One that the process already has
    /// comes first, as a second runtime beside torch's would not share its devices. Nothing is ever unloaded,
    /// as runtimes keep threads of their own.
    fn load(
        &self,
        names: &[&'static str],
        mut fit: impl FnMut(&Library) -> bool,
    ) -> Result<Library, GpuError> {
        use libloading::os::unix::{Library as Loader, RTLD_LAZY};
        const RTLD_NODELETE: c_int = 0x1000;
        let library = names[names.len() - 1];
        let below = |root: PathBuf| [root.join("lib"), root.join("lib64")];
        let beside = loaded(self.runtime).and_then(|path| Some(path.parent()?.into()));
        let named = std::env::var_os(self.root).into_iter().flat_map(|root| below(root.into()));
        let directories =
            beside.into_iter().chain(named).chain([PathBuf::new()]).chain(below(self.usual.into()));
        let mut cause = "it is not installed".to_string();
        for path in loaded(library)
            .into_iter()
            .chain(directories.flat_map(|directory| names.iter().map(move |name| directory.join(name))))
        {
            // SAFETY: this runs the initializers of a GPU runtime that the user has installed.
            match unsafe { Loader::open(Some(&path), RTLD_LAZY | RTLD_NODELETE) }.map(Library::from) {
                Ok(library) if fit(&library) => return Ok(library),
                Err(error) if path.is_absolute() && path.exists() => {
                    cause = std::error::Error::source(&error).unwrap_or(&error).to_string()
                }
                _ => {}
            }
        }
        Err(GpuError::Missing { library, cause, root: self.root })
    }
}

/// # Safety
///
/// `pointer` must be null, or point to a C string.
unsafe fn text_at(pointer: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}

pub(super) struct Rocm;

impl Rocm {
    /// The size of `hipDeviceProp_tR0600` with room to spare, and the place of its `gcnArchName`.
    const PROPERTIES_BYTES: usize = 4096;
    const ARCHITECTURE_AT: usize = 1160;

    fn load(names: &[&'static str]) -> Result<Library, GpuError> {
        Search { root: "ROCM_PATH", usual: "/opt/rocm", runtime: "libamdhip64.so" }.load(names, |_| true)
    }

    /// hiprtc crashes on an architecture that its code object manager does not list.
    fn knows(architecture: &str) -> Result<bool, GpuError> {
        let manager = Self::load(&["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"])?;
        let mut count = 0;
        let mut name = std::ptr::null();
        let suffix = format!("--{architecture}");
        // SAFETY: these are the functions' types in amd_comgr.h, and each name is a static C string.
        unsafe {
            call!(&manager, "amd_comgr_get_isa_count", *mut usize: &mut count)?;
            Ok((0..count).any(|index| {
                call!(&manager, "amd_comgr_get_isa_name", usize: index, *mut *const c_char: &mut name)
                    .is_ok_and(|status| status == 0)
                    && text_at(name).is_some_and(|name| name.ends_with(&suffix))
            }))
        }
    }
}

impl Vendor for Rocm {
    fn name(&self) -> &'static str {
        "rocm"
    }

    fn pick(&self, [name, _]: Names) -> &'static str {
        name
    }

    fn runtime(&self) -> Result<Library, GpuError> {
        Self::load(&["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"])
    }

    fn compiler(&self) -> Result<Library, GpuError> {
        Self::load(&["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"])
    }

    fn status_name(&self, driver: &Driver, status: c_int) -> Option<String> {
        // SAFETY: this is the function's type, and it returns a static C string.
        unsafe {
            text_at(symbol::<unsafe extern "C" fn(c_int) -> *const c_char>(
                &driver.library,
                "hipGetErrorName",
            )
            .ok()?(status))
        }
    }

    fn architecture(&self, driver: &Driver, device: c_int) -> Result<String, GpuError> {
        let name = "hipGetDevicePropertiesR0600";
        let mut properties = [0u64; Self::PROPERTIES_BYTES / 8];
        // SAFETY: the layout that R0600 names is fixed, and the buffer is larger and as aligned.
        driver.check(name, unsafe {
            call!(&driver.library, name, *mut u64: properties.as_mut_ptr(), c_int: device)
        }?)?;
        // Code that names no features, such as `:xnack-`, runs with any.
        Ok(text(&bytemuck::cast_slice(&properties)[Self::ARCHITECTURE_AT..])
            .split(':')
            .next()
            .unwrap_or_default()
            .into())
    }

    fn options(&self, _: &Library, architecture: &str) -> Result<Vec<String>, GpuError> {
        let exact =
            ["-O3", "-std=c++17", "-ffp-contract=off", "-fno-fast-math", "-fno-gpu-flush-denormals-to-zero"];
        let options = exact.map(String::from).into_iter().chain([format!("--offload-arch={architecture}")]);
        Self::knows(architecture)?
            .then(|| options.collect())
            .ok_or_else(|| GpuError::Architecture(architecture.into()))
    }

    fn context(&self, _: &Driver, device: c_int) -> Result<Handle, GpuError> {
        Ok(device as Handle)
    }

    fn current(&self, driver: &Driver) -> Result<Handle, GpuError> {
        let name = "hipGetDevice";
        let mut device = 0;
        // SAFETY: this is the function's type.
        driver
            .check(name, unsafe { call!(&driver.library, name, *mut c_int: &mut device) }?)
            .map(|()| device as Handle)
    }

    fn select(&self, driver: &Driver, context: Handle) -> Result<(), GpuError> {
        // SAFETY: this is the function's type.
        driver.check("hipSetDevice", unsafe {
            call!(&driver.library, "hipSetDevice", c_int: context as c_int)
        }?)
    }
}

pub(super) struct Cuda;

impl Cuda {
    /// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` and `_MINOR`.
    const CAPABILITY: [c_uint; 2] = [75, 76];

    const SEARCH: Search = Search { root: "CUDA_PATH", usual: "/usr/local/cuda", runtime: "libnvrtc.so" };
}

impl Vendor for Cuda {
    fn name(&self) -> &'static str {
        "cuda"
    }

    fn pick(&self, [_, name]: Names) -> &'static str {
        name
    }

    fn runtime(&self) -> Result<Library, GpuError> {
        Self::SEARCH.load(&["libcuda.so.1"], |_| true)
    }

    fn compiler(&self) -> Result<Library, GpuError> {
        // A driver runs the code of any compiler up to its own major version.
        let mut version = 0;
        // SAFETY: this is the function's type.
        let stated = self
            .runtime()
            .and_then(|driver| unsafe { call!(&driver, "cuDriverGetVersion", *mut c_int: &mut version) });
        let supported = if matches!(stated, Ok(0)) { version / 1000 } else { c_int::MAX };
        let mut too_new = false;
        let found = Self::SEARCH.load(&["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"], |compiler| {
            let [mut major, mut minor] = [0; 2];
            // SAFETY: this is the function's type.
            let _ =
                unsafe { call!(compiler, "nvrtcVersion", *mut c_int: &mut major, *mut c_int: &mut minor) };
            too_new |= major > supported;
            major <= supported
        });
        found.map_err(|missing| if too_new { GpuError::DriverTooOld(supported) } else { missing })
    }

    fn status_name(&self, driver: &Driver, status: c_int) -> Option<String> {
        let mut name = std::ptr::null();
        // SAFETY: this is the function's type, and it gives null or a static C string.
        unsafe {
            call!(&driver.library, "cuGetErrorName", c_int: status, *mut *const c_char: &mut name)
                .ok()
                .and_then(|_| text_at(name))
        }
    }

    fn architecture(&self, driver: &Driver, device: c_int) -> Result<String, GpuError> {
        let name = "cuDeviceGetAttribute";
        let mut version = [0; 2];
        for (part, attribute) in version.iter_mut().zip(Self::CAPABILITY) {
            // SAFETY: this is the function's type.
            driver.check(name, unsafe {
                call!(&driver.library, name, *mut c_int: part, c_uint: attribute, c_int: device)
            }?)?;
        }
        Ok(format!("sm_{}{}", version[0], version[1]))
    }

    fn options(&self, compiler: &Library, architecture: &str) -> Result<Vec<String>, GpuError> {
        let mut count = 0;
        // SAFETY: these are the functions' types, and the second writes as many numbers as the first says.
        let known = unsafe {
            call!(compiler, "nvrtcGetNumSupportedArchs", *mut c_int: &mut count)?;
            let mut known = vec![0; count.max(0) as usize];
            call!(compiler, "nvrtcGetSupportedArchs", *mut c_int: known.as_mut_ptr()).map(|_| known)?
        };
        let exact = ["--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true"];
        let options =
            exact.map(String::from).into_iter().chain([format!("--gpu-architecture={architecture}")]);
        let is_known = known.iter().any(|number| format!("sm_{number}") == architecture);
        is_known.then(|| options.collect()).ok_or_else(|| GpuError::Architecture(architecture.into()))
    }

    fn context(&self, driver: &Driver, device: c_int) -> Result<Handle, GpuError> {
        let name = "cuDevicePrimaryCtxRetain";
        let mut context = 0;
        // SAFETY: this is the function's type.
        driver
            .check(name, unsafe { call!(&driver.library, name, *mut Handle: &mut context, c_int: device) }?)
            .map(|()| context)
    }

    fn current(&self, driver: &Driver) -> Result<Handle, GpuError> {
        let name = "cuCtxGetCurrent";
        let mut context = 0;
        // SAFETY: this is the function's type.
        driver
            .check(name, unsafe { call!(&driver.library, name, *mut Handle: &mut context) }?)
            .map(|()| context)
    }

    fn select(&self, driver: &Driver, context: Handle) -> Result<(), GpuError> {
        // SAFETY: this is the function's type, and the context is none or one that the driver gave.
        driver.check("cuCtxSetCurrent", unsafe {
            call!(&driver.library, "cuCtxSetCurrent", *mut c_void: context as *mut c_void)
        }?)
    }
}
