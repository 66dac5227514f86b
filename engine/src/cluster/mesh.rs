//! Connects every process to every other. Each calls those before it, and answers those after it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Cluster;
use super::handshake::{self, Call, PATIENCE};
use crate::control::spawn;
use crate::{Control, Error, Result};

/// The most callers that may be in a handshake. Others are hung up on, and a peer calls again.
const MAX_CALLERS: usize = 2 * Cluster::MAX_PROCESSES;
const RETRY: Duration = Duration::from_millis(50);

/// A link and a data connection.
pub(super) type Pair = [TcpStream; 2];

/// Checks the cluster's settings, and finds each process's addresses.
fn resolve(cluster: &Cluster) -> Result<Vec<Vec<SocketAddr>>> {
    let count = cluster.addresses.len();
    if !(1..=Cluster::MAX_PROCESSES).contains(&count) {
        return Err(Error::invalid(
            "processes",
            format!("there must be from 1 to {}", Cluster::MAX_PROCESSES),
        ));
    }
    if cluster.process >= count {
        return Err(Error::invalid("process", format!("it must be from 0 to {}", count - 1)));
    }
    if !(Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(&cluster.timeout) {
        return Err(Error::invalid("peer timeout", "it must be from 100ms to a day"));
    }
    let resolve = |(process, address): (usize, &String)| {
        let refuse = |problem: &dyn std::fmt::Display| Error::invalid(cluster.name(process), problem);
        let found: Vec<_> = address
            .to_socket_addrs()
            .map_err(|cause| refuse(&format!("expected host:port ({cause})")))?
            .collect();
        if cluster.addresses[..process].contains(address) {
            return Err(refuse(&"an earlier process has this address too"));
        }
        if cluster.token.as_deref().is_none_or(str::is_empty)
            && found.iter().any(|found| !found.ip().is_loopback())
        {
            return Err(refuse(&"an address beyond loopback needs a shared secret in SORTILEGE_TOKEN"));
        }
        Ok(found)
    };
    cluster.addresses.iter().enumerate().map(resolve).collect()
}

/// The connections to each process, with `None` for this one.
pub(super) fn connect(cluster: &Cluster, control: &Control) -> Result<Vec<Option<Pair>>> {
    let addresses = resolve(cluster)?;
    let own = cluster.process;
    let listener =
        cluster.listener.clone().map_or_else(|| TcpListener::bind(&addresses[own][..]).map(Arc::new), Ok);
    let listener = listener
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(|cause| cluster.blame(own, format!("cannot listen at its address: {cause}")))?;
    let count = addresses.len();
    let token = Arc::<str>::from(cluster.token.as_deref().unwrap_or_default());
    let deadline = Instant::now() + cluster.joining_time();
    let (events, arrivals) = crossbeam_channel::unbounded();
    for (process, addresses) in addresses.into_iter().enumerate().take(own) {
        let events = events.clone();
        let token = token.clone();
        spawn(move || {
            for connection in 0..2 {
                let call = [own, process, count, connection].map(|number| number as u16);
                // It stops when the other end of `events` has given up.
                while let Err(cause) =
                    dial(&addresses, &token, call).map(|socket| events.send(Event::Joined(call, socket)))
                {
                    if events.send(Event::Unreached(process, cause)).is_err() {
                        return;
                    }
                    std::thread::sleep(RETRY);
                }
            }
        })?;
    }
    let mut sockets: Vec<[Option<TcpStream>; 2]> = (0..count).map(|_| [None, None]).collect();
    let mut reasons = vec![String::new(); count];
    let callers = Arc::new(());
    while let Some(missing) =
        (0..count).find(|&process| process != own && sockets[process].iter().any(Option::is_none))
    {
        control.check()?;
        if Instant::now() > deadline {
            let time = humantime::format_duration(cluster.joining_time());
            return Err(cluster.blame(missing, format!("did not join within {time}{}", reasons[missing])));
        }
        for (socket, _) in std::iter::from_fn(|| listener.accept().ok()).take(MAX_CALLERS) {
            let events = events.clone();
            let token = token.clone();
            let caller = callers.clone();
            if Arc::strong_count(&caller) <= MAX_CALLERS {
                // A caller that gets no thread is hung up on too.
                let _ = spawn(move || {
                    let _counted = caller;
                    let _ = events.send(
                        handshake::answer(&socket, &token)
                            .map_or_else(Event::Stranger, |call| Event::Joined(call, socket)),
                    );
                });
            }
        }
        match arrivals.recv_timeout(Duration::from_millis(1)) {
            Ok(Event::Joined(call, socket)) => {
                let [from, to, processes, connection] = call.map(usize::from);
                if processes == count
                    && connection < 2
                    && from < count
                    && to < from
                    && (from == own || to == own)
                {
                    sockets[from + to - own][connection] = Some(socket);
                } else {
                    reasons[own + 1..].fill("; a process called that has another list of hosts".into());
                }
            }
            Ok(Event::Unreached(process, cause))
                if cause.kind() == ErrorKind::PermissionDenied && cause.raw_os_error().is_none() =>
            {
                return Err(cluster.blame(process, "has another SORTILEGE_TOKEN"));
            }
            Ok(Event::Unreached(process, cause)) => reasons[process] = format!(": {cause}"),
            Ok(Event::Stranger(cause)) if cause.kind() == ErrorKind::PermissionDenied => {
                reasons[own + 1..].fill("; a process called that has another SORTILEGE_TOKEN".into());
            }
            Ok(Event::Stranger(_)) | Err(_) => {}
        }
    }
    Ok(sockets.into_iter().map(|[link, data]| Some([link?, data?])).collect())
}

enum Event {
    Joined(Call, TcpStream),
    /// A call to this process failed.
    Unreached(usize, io::Error),
    /// A caller failed the handshake.
    Stranger(io::Error),
}

fn dial(addresses: &[SocketAddr], token: &str, call: Call) -> io::Result<TcpStream> {
    let unresolved = Err(io::Error::other("its name has no address"));
    let socket = addresses.iter().fold(unresolved, |found, address| {
        found.or_else(|_| TcpStream::connect_timeout(address, PATIENCE))
    })?;
    handshake::call(&socket, token, call).map(|()| socket)
}
