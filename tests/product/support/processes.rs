//! Commands that run while a test does something to them.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Far longer than anything should take, on the slowest machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// A command that inherits no sockets. Kafka's mock cluster leaves its own open to children, which
/// would keep its connections alive through an outage.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    // SAFETY: between fork and exec it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(_ = libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC as i32))) };
    command
}

/// A process that ends with the test, if not before.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: it takes no pointers, and the id is still our child's, as nothing has waited for it.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }

    /// Its exit status and messages.
    #[track_caller]
    pub fn end(mut self) -> (Option<i32>, String) {
        wait_until("the process ends", || self.has_ended());
        (self.0.wait().unwrap().code(), std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap())
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        let (status, messages) = self.end();
        assert_eq!(status, Some(0), "{messages}");
        messages
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A loopback address that is free. Its port is below those that the system hands out, and no other
/// test of this process gets it.
pub fn free_address() -> String {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let port = || {
        12_000 + (std::process::id() * 200 + NEXT.fetch_add(1, std::sync::atomic::Ordering::SeqCst)) % 20_000
    };
    std::iter::repeat_with(|| format!("127.0.0.1:{}", port()))
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
}

/// One of `tests/libraries`, which cargo builds as examples.
pub fn test_library(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_sortilege")).with_file_name(format!("examples/lib{name}.so"));
    assert!(path.exists(), "build {} first, with cargo build --examples", path.display());
    path
}
