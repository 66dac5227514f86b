//! Stands in for HIP, hiprtc and comgr, and for CUDA's driver.
//!
//! Its compiler builds the source that it is given for the host. Its runtime holds callers to the
//! documented rules, puts work off until it is waited for, and gives memory that is full of junk.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `GPU_DEVICES` | The devices' architectures, with commas between them |
//! | `GPU_FAILS` | `CALL:N` fails the n-th call of that HIP function, counted from 1 |
//! | `GPU_CACHE` | A directory for compiled kernels |
//! | `GPU_LOG` | A file that gets a line for each launch and allocation |
//! | `GPU_FUSES` | Builds the kernels with inexact arithmetic |

#![allow(non_snake_case, reason = "the names are the runtimes'")]
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each trusts its caller's pointers, as the real function does"
)]

mod compiler;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::io::Write;
use std::sync::{Mutex, MutexGuard};

const INVALID_VALUE: c_int = 1;
const NO_DEVICE: c_int = 100;
const INVALID_DEVICE: c_int = 101;
const INVALID_IMAGE: c_int = 200;
const INVALID_HANDLE: c_int = 400;
const LAUNCH_FAILURE: c_int = 719;
/// Follows each allocation, and must still be there when work has ended.
const GUARD: [u8; 4096] = [0xA5; 4096];

type Work = Box<dyn FnOnce() -> bool + Send>;

enum Object {
    Memory {
        pinned: bool,
        bytes: Vec<u8>,
    },
    /// The host's library, unless the code is a real device's.
    Module(usize),
    Function {
        library: usize,
        address: usize,
    },
    Stream(Vec<Work>),
    /// The stream that it was recorded on.
    Event(usize),
}

/// By handle or address, each with its device.
static OBJECTS: Mutex<BTreeMap<usize, (c_int, Object)>> = Mutex::new(BTreeMap::new());
static CALLS: Mutex<BTreeMap<&str, usize>> = Mutex::new(BTreeMap::new());
thread_local!(static CURRENT: Cell<c_int> = const { Cell::new(0) });

type Status = Result<(), c_int>;

fn objects() -> MutexGuard<'static, BTreeMap<usize, (c_int, Object)>> {
    OBJECTS.lock().unwrap()
}

fn devices() -> Vec<String> {
    std::env::var("GPU_DEVICES").unwrap_or_default().split_terminator(',').map(String::from).collect()
}

fn architecture(device: c_int) -> Result<String, c_int> {
    devices().get(device as usize).cloned().ok_or(INVALID_DEVICE)
}

fn log(line: String) {
    if let Ok(path) = std::env::var("GPU_LOG") {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap()
            .write_all((line + "\n").as_bytes())
            .unwrap();
    }
}

fn injected(call: &'static str) -> Status {
    let mut calls = CALLS.lock().unwrap();
    let count = calls.entry(call).and_modify(|count| *count += 1).or_insert(1);
    if std::env::var("GPU_FAILS") == Ok(format!("{call}:{count}")) { Err(LAUNCH_FAILURE) } else { Ok(()) }
}

fn require(holds: bool, status: c_int) -> Status {
    if holds { Ok(()) } else { Err(status) }
}

unsafe fn create(handle: *mut usize, object: Object) -> Status {
    let address = match &object {
        Object::Memory { bytes, .. } => bytes.as_ptr() as usize,
        _ => Box::into_raw(Box::new(0u8)) as usize,
    };
    objects().insert(address, (CURRENT.get(), object));
    unsafe { *handle = address };
    Ok(())
}

fn destroy(handle: usize) -> Status {
    objects().remove(&handle).map(drop).ok_or(INVALID_HANDLE)
}

unsafe fn allocate(address: *mut usize, size: usize, pinned: bool) -> Status {
    log(format!("allocate {size} {}", if pinned { "pinned" } else { "device" }));
    unsafe { create(address, Object::Memory { pinned, bytes: [&vec![0xFF; size][..], &GUARD].concat() }) }
}

/// Whether a range lies in one allocation of its kind, and a device's on the current device.
fn is_within(address: usize, size: usize, wanted_pinned: bool) -> bool {
    matches!(objects().range(..=address).next_back(), Some((start, (device, Object::Memory { pinned, bytes })))
        if *pinned == wanted_pinned && (*pinned || *device == CURRENT.get()) && address + size <= start + bytes.len() - GUARD.len())
}

fn enqueue(stream: usize, work: Work) -> Status {
    match objects().get_mut(&stream) {
        Some((device, Object::Stream(queue))) if *device == CURRENT.get() => queue.push(work),
        _ => return Err(INVALID_HANDLE),
    }
    Ok(())
}

fn copy(to: usize, from: usize, size: usize, upward: bool, stream: usize) -> Status {
    require(is_within(to, size, !upward) && is_within(from, size, upward), INVALID_VALUE)?;
    enqueue(
        stream,
        Box::new(move || {
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, size) };
            true
        }),
    )
}

fn finish(stream: usize) -> Status {
    let queue = match objects().get_mut(&stream) {
        Some((_, Object::Stream(queue))) => std::mem::take(queue),
        _ => return Err(INVALID_HANDLE),
    };
    require(queue.into_iter().all(|work| work()), LAUNCH_FAILURE)?;
    let overrun = |(_, object): &(c_int, Object)| matches!(object, Object::Memory { bytes, .. } if !bytes.ends_with(&GUARD));
    require(!objects().values().any(overrun), LAUNCH_FAILURE)
}

unsafe fn write_text(to: *mut c_char, text: &str) -> Status {
    unsafe { to.copy_from(format!("{text}\0").as_ptr().cast(), text.len() + 1) };
    Ok(())
}

/// Exports a function under each of its names.
macro_rules! exports {
    (@ $first:ident ($($argument:ident: $type:ty),*) $body:block) => {};
    (@ $first:ident $name:ident ($($argument:ident: $type:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            injected(stringify!($first)).and_then(|()| unsafe { $body }).err().unwrap_or(0)
        }
    };
    ($($first:ident $(| $second:ident)? ($($parameters:tt)*) $body:block)*) => {$(
        exports!(@ $first $first ($($parameters)*) $body);
        exports!(@ $first $($second)? ($($parameters)*) $body);
    )*};
}
use exports;

exports! {
    hipInit | cuInit(flags: c_uint) { require(flags == 0, INVALID_VALUE).and(require(!devices().is_empty(), NO_DEVICE)) }
    hipGetDeviceCount | cuDeviceGetCount(count: *mut c_int) { *count = devices().len() as c_int; require(*count > 0, NO_DEVICE) }
    hipDeviceGet | cuDeviceGet(device: *mut c_int, ordinal: c_int) { architecture(ordinal).map(|_| *device = ordinal) }
    hipDeviceGetName | cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int) {
        architecture(device).and(require(length > 8, INVALID_VALUE)).and_then(|()| write_text(name, "Stand-in"))
    }
    hipGetDevicePropertiesR0600(properties: *mut c_char, device: c_int) {
        properties.write_bytes(1, 1472);
        write_text(properties.add(1160), &architecture(device)?)
    }
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) {
        let version: c_int = architecture(device)?[3..].parse().unwrap();
        [(75, version / 10), (76, version % 10)].iter().find(|known| known.0 == attribute).map(|known| *value = known.1).ok_or(INVALID_VALUE)
    }
    cuDriverGetVersion(version: *mut c_int) { *version = std::env::var("GPU_DRIVER").map_or(13_000, |version| version.parse().unwrap()); Ok(()) }
    hipSetDevice(device: c_int) { architecture(device).map(|_| CURRENT.set(device)) }
    cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int) { architecture(device).map(|_| *context = 1000 + device as usize) }
    hipGetDevice(device: *mut c_int) { *device = CURRENT.get(); Ok(()) }
    cuCtxGetCurrent(context: *mut usize) { *context = 1000 + CURRENT.get() as usize; Ok(()) }
    cuCtxSetCurrent(context: usize) { architecture(context as c_int - 1000).map(|_| CURRENT.set(context as c_int - 1000)) }
    cuGetErrorName(status: c_int, name: *mut *const c_char) { *name = hipGetErrorName(status); Ok(()) }

    hipModuleLoadData | cuModuleLoadData(module: *mut usize, image: *const c_char) {
        let header = std::slice::from_raw_parts(image.cast::<u8>(), 20);
        // The machines of an ELF file for AMD's GPUs and for NVIDIA's.
        let real = header.starts_with(b"\x7fELF") && [224, 190].contains(&header[18]);
        let library = if real { 0 } else { libc::dlopen(image, libc::RTLD_NOW) as usize };
        require(real || library != 0, INVALID_IMAGE).and_then(|()| create(module, Object::Module(library)))
    }
    hipModuleGetFunction | cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char) {
        let Some(&(_, Object::Module(library))) = objects().get(&module) else { return Err(INVALID_HANDLE) };
        let address = if library == 0 { 1 } else { libc::dlsym(library as _, name) as usize };
        require(address != 0, INVALID_VALUE).and_then(|()| create(function, Object::Function { library, address }))
    }
    hipModuleUnload | cuModuleUnload(module: usize) { destroy(module) }
    hipMalloc | cuMemAlloc_v2(address: *mut usize, size: usize) { require(size > 0, INVALID_VALUE).and_then(|()| allocate(address, size, false)) }
    hipHostMalloc | cuMemHostAlloc(address: *mut usize, size: usize, flags: c_uint) {
        require(flags == 0 && size > 0, INVALID_VALUE).and_then(|()| allocate(address, size, true))
    }
    hipFree | cuMemFree_v2(address: usize) { require(is_within(address, 1, false), INVALID_VALUE).and_then(|()| destroy(address)) }
    hipHostFree | cuMemFreeHost(address: usize) { require(is_within(address, 1, true), INVALID_VALUE).and_then(|()| destroy(address)) }
    hipStreamCreateWithFlags | cuStreamCreate(stream: *mut usize, flags: c_uint) {
        require(flags <= 1, INVALID_VALUE).and_then(|()| create(stream, Object::Stream(Vec::new())))
    }
    hipStreamSynchronize | cuStreamSynchronize(stream: usize) { finish(stream) }
    hipStreamDestroy | cuStreamDestroy_v2(stream: usize) { destroy(stream) }
    hipEventCreateWithFlags | cuEventCreate(event: *mut usize, flags: c_uint) {
        require(flags <= 3, INVALID_VALUE).and_then(|()| create(event, Object::Event(0)))
    }
    hipEventRecord | cuEventRecord(event: usize, stream: usize) {
        match objects().get_mut(&event) {
            Some((device, Object::Event(on))) if *device == CURRENT.get() => *on = stream,
            _ => return Err(INVALID_HANDLE),
        }
        Ok(())
    }
    hipEventSynchronize | cuEventSynchronize(event: usize) {
        let Some(&(_, Object::Event(stream))) = objects().get(&event) else { return Err(INVALID_HANDLE) };
        finish(stream)
    }
    hipEventDestroy | cuEventDestroy_v2(event: usize) { destroy(event) }
    hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2(to: usize, from: usize, size: usize, stream: usize) { copy(to, from, size, true, stream) }
    hipMemcpyDtoHAsync | cuMemcpyDtoHAsync_v2(to: usize, from: usize, size: usize, stream: usize) { copy(to, from, size, false, stream) }
    hipModuleLaunchKernel | cuLaunchKernel(
        function: usize, blocks: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared: c_uint, stream: usize, parameters: *const *const u8, extra: usize
    ) {
        let Some(&(device, Object::Function { library, address })) = objects().get(&function) else { return Err(INVALID_HANDLE) };
        require(device == CURRENT.get() && library != 0, INVALID_HANDLE)?;
        require([blocks_y, blocks_z, threads_y, threads_z, shared + 1] == [1; 5] && extra == 0, INVALID_VALUE)?;
        require(threads <= 1024 && blocks.checked_mul(threads).is_some_and(|all| all > 0), INVALID_VALUE)?;
        let symbol = |name: &CStr| libc::dlsym(library as _, name.as_ptr());
        let task = std::slice::from_raw_parts((*parameters).cast::<u64>(), *symbol(c"parameter_bytes").cast::<usize>() / 8).to_vec();
        let run: extern "C" fn(usize, *const u64, c_uint, c_uint) -> bool = std::mem::transmute(symbol(c"run"));
        log(format!("launch {device} {stream}"));
        enqueue(stream, Box::new(move || run(address, task.as_ptr(), blocks, threads)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: c_int) -> *const c_char {
    if status == LAUNCH_FAILURE { c"hipErrorLaunchFailure".as_ptr() } else { std::ptr::null() }
}
