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
    ExitCode::from(if matches!(error, Error::Pipeline { .. }) { 2 } else { 1 })
}
