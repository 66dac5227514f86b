//! Preloaded into a program, this fails its n-th call of a kind, counted from 1.
//!
//! `CRASH_AT=n` kills the process before a sync, a rename or a removal. `FULL_FROM=n` gives "no
//! space left" for that write to a regular file, and for all after it.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

fn is_due(variable: &str, calls: &AtomicU64) -> bool {
    std::env::var(variable)
        .ok()
        .and_then(|n| n.parse::<u64>().ok())
        .is_some_and(|n| calls.fetch_add(1, SeqCst) + 1 >= n)
}

macro_rules! crash_before {
    ($($name:ident($($argument:ident: $type:ty),*) = $call:ident($($passed:expr),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the system call gets the arguments that the C library's function was given.
            unsafe {
                if is_due("CRASH_AT", &STEPS) {
                    libc::raise(libc::SIGKILL);
                }
                libc::syscall(libc::$call, $($passed),*) as c_int
            }
        }
    )*};
}

static STEPS: AtomicU64 = AtomicU64::new(0);
static WRITES: AtomicU64 = AtomicU64::new(0);

crash_before! {
    fsync(file: c_int) = SYS_fsync(file);
    rename(from: *const c_char, to: *const c_char) = SYS_renameat2(libc::AT_FDCWD, from, libc::AT_FDCWD, to, 0);
    unlink(path: *const c_char) = SYS_unlinkat(libc::AT_FDCWD, path, 0);
    unlinkat(directory: c_int, path: *const c_char, flags: c_int) = SYS_unlinkat(directory, path, flags);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const c_void, count: usize) -> isize {
    // SAFETY: `status` is plain data for `fstat` to fill, and the write gets its caller's arguments.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let regular = libc::fstat(file, &mut status) == 0 && status.st_mode & libc::S_IFMT == libc::S_IFREG;
        if regular && is_due("FULL_FROM", &WRITES) {
            *libc::__errno_location() = libc::ENOSPC;
            return -1;
        }
        libc::syscall(libc::SYS_write, file, bytes, count) as isize
    }
}
