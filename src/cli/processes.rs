//! Runs in several processes: on the hosts of a list, or in copies of this command.

use std::io::Read;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use sortilege::engine::fresh_seed;
use sortilege::{Cluster, Control, Error, Result};

use super::duration::duration;
use super::restarts::same_command;

const TOKEN: &str = "SORTILEGE_TOKEN";
/// Tells a copy its number, and then all addresses. Its standard input is its listening socket.
const COPY: &str = "SORTILEGE_COPY";

#[derive(Args)]
#[command(next_help_heading = "Several processes")]
pub(super) struct ProcessFlags {
    /// Run in this many processes on this machine
    #[arg(long, value_name = "N", conflicts_with = "hosts", value_parser = clap::value_parser!(u16).range(1..=Cluster::MAX_PROCESSES as i64))]
    processes: Option<u16>,
    /// A file with the host:port of each process on a line; all need one SORTILEGE_TOKEN
    #[arg(long, value_name = "FILE", requires = "process")]
    hosts: Option<PathBuf>,
    /// This process's place among the hosts, from 0
    #[arg(long, value_name = "I", requires = "hosts")]
    process: Option<usize>,
    /// With --checkpoint, resume by itself up to this many times when a process dies
    #[arg(long, value_name = "N", requires = "checkpoint", conflicts_with = "hosts")]
    pub(super) restarts: Option<u32>,
    /// How long another process may be silent; one that is starting gets three times as long (default 10s)
    #[arg(long, value_name = "TIME", value_parser = duration)]
    peer_timeout: Option<Duration>,
}

/// The shared secret of a cluster or server.
pub(super) fn token() -> Option<String> {
    std::env::var_os(TOKEN)
        .map(|token| token.to_string_lossy().into_owned())
        .filter(|token| !token.is_empty())
}

/// Whether another process started this one, and speaks for it.
pub(super) fn is_copy() -> bool {
    std::env::var_os(COPY).is_some()
}

impl ProcessFlags {
    pub(super) fn on_this_machine(&self) -> usize {
        self.processes.unwrap_or(1).into()
    }

    /// The cluster that the flags ask for, with any copies of this command started.
    pub(super) fn cluster(&self, control: &Control) -> Result<(Option<Cluster>, Copies)> {
        let mut copies = Copies(Vec::new());
        let cluster = match (&self.hosts, std::env::var(COPY)) {
            (Some(hosts), _) => Some(Cluster {
                token: token(),
                ..Cluster::new(read_hosts(hosts)?, self.process.unwrap_or(0))
            }),
            _ if self.on_this_machine() == 1 => None,
            (None, Ok(place)) => {
                Some(as_copy(&place).ok_or_else(|| Error::invalid(COPY, "it is not meant to be set"))?)
            }
            (None, Err(_)) => Some(copies.start(self.on_this_machine(), control)?),
        };
        Ok((
            cluster
                .map(|cluster| Cluster { timeout: self.peer_timeout.unwrap_or(cluster.timeout), ..cluster }),
            copies,
        ))
    }
}

fn read_hosts(path: &Path) -> Result<Vec<String>> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(1 << 20).read_to_string(&mut text))
        .map_err(|cause| Error::invalid(path.display(), cause))?;
    let lines =
        text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next()).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).map(String::from).collect())
}

fn as_copy(place: &str) -> Option<Cluster> {
    let mut words = place.split(' ');
    let process = words.next()?.parse().ok()?;
    let listener = TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    Some(Cluster {
        token: token(),
        listener: Some(Arc::new(listener)),
        ..Cluster::new(words.map(String::from).collect(), process)
    })
}

/// The other processes on this machine. They end when this is dropped, if they have not yet.
pub(super) struct Copies(Vec<Child>);

impl Copies {
    fn start(&mut self, count: usize, control: &Control) -> Result<Cluster> {
        let token = format!("{:x}-{:x}-{:x}", fresh_seed()?, fresh_seed()?, fresh_seed()?);
        let mut start = || -> std::io::Result<Cluster> {
            // Sockets that are bound here cannot be taken by another program in the meantime.
            let mut listeners =
                (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
            let addresses =
                listeners.iter().map(|listener| listener.local_addr().map(|address| address.to_string()));
            let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
            for (process, listener) in (1..).zip(listeners.drain(1..)) {
                let mut copy = same_command()?
                    .envs([(TOKEN, &token), (COPY, &format!("{process} {}", addresses.join(" ")))])
                    .stdin(OwnedFd::from(listener))
                    .stderr(Stdio::piped())
                    .spawn()?;
                let messages = copy.stderr.take();
                let control = control.clone();
                self.0.push(copy);
                // A copy that fails before it joins would otherwise only be missed, and later.
                std::thread::Builder::new().spawn(move || {
                    let text = messages
                        .and_then(|messages| std::io::read_to_string(messages).ok())
                        .unwrap_or_default();
                    let error = text.lines().find_map(|line| line.strip_prefix("error: "));
                    // A copy that has lost another process knows no more than this one will find out.
                    if error.is_some_and(|error| error.starts_with("process ")) {
                        std::thread::sleep(Duration::from_secs(1));
                    }
                    let problem =
                        error.map_or("has ended before the run".into(), |error| format!("failed: {error}"));
                    control.fail(Error::Peer { peer: format!("process {process}"), problem });
                })?;
            }
            Ok(Cluster {
                token: Some(token.clone()),
                listener: listeners.pop().map(Arc::new),
                ..Cluster::new(addresses, 0)
            })
        };
        start().map_err(|cause| Error::Worker(format!("cannot start the other processes: {cause}")))
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        // They have nothing left to do, but one may be frozen.
        self.0.iter_mut().for_each(|copy| drop(copy.kill()));
        self.0.iter_mut().for_each(|copy| drop(copy.wait()));
    }
}
