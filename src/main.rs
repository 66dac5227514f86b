//! The `sortilege` command.

mod cli;

use std::io::Write;
use std::process::ExitCode;

use sortilege::Error;
use sortilege::engine::catch_panic;

/// Reuses large buffers, where the system allocator would map fresh pages for each batch.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A file that outgrows `ulimit -f` then fails to be written, as on a full disk.
    // SAFETY: ignoring a signal installs no handler, and no other thread exists yet.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // A panic is reported once, as the run's error.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|level| level != "full") {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let Err(error) = catch_panic(cli::main).unwrap_or_else(|panic| Err(Error::Worker(panic))) else {
        return ExitCode::SUCCESS;
    };
    if error.is_closed_output() {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(std::io::stderr(), "error: {error}");
    ExitCode::from(match error {
        Error::Pipeline { .. } => 2,
        _ if error.is_lost_peer() && cli::restarts::is_attempt() => cli::restarts::LOST_PROCESS,
        _ => 1,
    })
}
