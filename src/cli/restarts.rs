//! `--restarts`: runs the job in a child, and again whenever one of its processes dies.

use std::os::unix::process::parent_id;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use sortilege::{Error, Result};

/// Holds the id of the process that started this one, and without which it must not go on.
const PARENT: &str = "SORTILEGE_PARENT";
const ATTEMPT: &str = "SORTILEGE_ATTEMPT";
const POLL: Duration = Duration::from_millis(10);

/// The exit status by which an attempt says that another one may succeed.
pub(crate) const LOST_PROCESS: u8 = 75;

/// Whether a supervisor has started this process.
pub(crate) fn is_attempt() -> bool {
    std::env::var_os(ATTEMPT).is_some()
}

/// This very command, as a child that ends when this process does.
pub(super) fn same_command() -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(PARENT, std::process::id().to_string());
    Ok(command)
}

/// In such a child, calls `end` once the parent has gone.
pub(super) fn watch_parent(end: impl FnOnce() + Send + 'static) -> Result<()> {
    let Some(parent) = std::env::var(PARENT).ok().and_then(|id| id.parse::<u32>().ok()) else {
        return Ok(());
    };
    let watcher = std::thread::Builder::new().spawn(move || {
        while parent_id() == parent {
            std::thread::sleep(5 * POLL);
        }
        end();
    });
    watcher.map(drop).map_err(|cause| Error::Worker(cause.to_string()))
}

/// Returns the exit status of the last attempt. `stopping` says when a signal has come.
pub(super) fn supervise(restarts: u32, stopping: Arc<AtomicBool>, note: impl Fn(&str)) -> Result<i32> {
    let failed = |cause| Error::Worker(format!("cannot run the job's processes: {cause}"));
    let mut restart = 0;
    loop {
        let mut attempt =
            same_command().and_then(|mut command| command.env(ATTEMPT, "1").spawn()).map_err(failed)?;
        let mut told = false;
        let status = loop {
            if let Some(status) = attempt.try_wait().map_err(failed)? {
                break status;
            }
            if stopping.load(SeqCst) && !std::mem::replace(&mut told, true) {
                terminate(&attempt);
            }
            std::thread::sleep(POLL);
        };
        match status.code() {
            Some(code) if code != i32::from(LOST_PROCESS) => return Ok(code),
            _ if stopping.load(SeqCst) => return Err(Error::Interrupted),
            _ if restart == restarts => {
                return Err(Error::Worker(format!(
                    "a process has died, and all {restarts} restarts are used up"
                )));
            }
            _ => restart += 1,
        }
        note(&format!("a process has died; restart {restart} of {restarts}"));
    }
}

fn terminate(child: &Child) {
    // SAFETY: it takes no pointers, and the id is still the child's, as no wait for it has succeeded.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
}
