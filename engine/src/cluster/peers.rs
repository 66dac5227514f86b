//! The other processes, once they are connected.

use std::any::Any;
use std::collections::HashMap;
use std::io::{self, BufReader, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::data::Data;
use super::link::{self, Message};
use super::{Cluster, mesh};
use crate::control::spawn;
use crate::{Control, Error, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long it may take for a process's last message to be read.
const FAREWELL: Duration = Duration::from_millis(500);

type Credit = Arc<dyn Any + Send + Sync>;

struct Peer {
    outbox: Sender<Message>,
    notes: Receiver<ByteBuf>,
    link: Arc<TcpStream>,
    data: TcpStream,
}

pub(crate) struct Peers {
    cluster: Cluster,
    control: Control,
    /// `None` for this process.
    all: Vec<Option<Peer>>,
    /// What is kept alive for chunks that are in other processes, and the number of the last.
    lent: Mutex<(HashMap<u64, Credit>, u64)>,
    sent: AtomicU64,
    /// When this process last showed that it is running, or `None` if it has been suspended for too long.
    awake: Mutex<Option<Instant>>,
}

/// Says to which process a chunk's credit goes back, and under which number.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ticket(usize, u64);

/// Another process's credit, which goes back when this is dropped.
pub(crate) struct Loan(Sender<Message>, u64);

impl Drop for Loan {
    fn drop(&mut self) {
        // It fails only if the run has.
        let _ = self.0.send(Message::Release(self.1));
    }
}

/// Tells the other processes how this one ended, when it is dropped.
pub(crate) struct Membership {
    pub(crate) peers: Arc<Peers>,
    /// Closes when all links have.
    listening: Receiver<()>,
}

impl Membership {
    pub(crate) fn join(cluster: &Cluster, control: &Control) -> Result<Self> {
        let mut all = Vec::new();
        let mut ends = Vec::new();
        for (process, pair) in mesh::connect(cluster, control)?.into_iter().enumerate() {
            all.push(pair.map(|[link, data]| {
                let (outbox, outgoing) = crossbeam_channel::unbounded();
                let (incoming, notes) = crossbeam_channel::unbounded();
                let link = Arc::new(link);
                let _ = outbox.send(Message::Version(VERSION.into()));
                ends.push((process, link.clone(), outgoing, incoming));
                Peer { outbox, notes, link, data }
            }));
        }
        let cluster = Cluster { listener: None, ..cluster.clone() };
        let control = control.clone();
        let peers = Arc::new(Peers {
            cluster,
            control,
            all,
            lent: Mutex::default(),
            sent: 0.into(),
            awake: Some(Instant::now()).into(),
        });
        let (alive, listening) = crossbeam_channel::bounded(0);
        let membership = Self { peers: peers.clone(), listening };
        for (process, link, outgoing, incoming) in ends {
            let socket = link.clone();
            let peers = peers.clone();
            let alive = alive.clone();
            // The pause is short for any timeout that the other end may have.
            let pause = (peers.cluster.timeout / 5).min(Duration::from_millis(200));
            // A broken link shows at its reading end.
            spawn(move || drop(link::send_all(&socket, &outgoing, pause)))?;
            spawn(move || {
                let _alive = alive;
                peers
                    .listen(process, &link, &incoming)
                    .unwrap_or_else(|error| peers.control.fail(peers.true_cause(error)));
            })?;
        }
        Ok(membership)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Peers { cluster, control, all, .. } = self.peers.as_ref();
        let last = match control.failure() {
            None => Message::Goodbye,
            Some(Error::Peer { peer, problem }) => Message::Failed { peer, problem },
            Some(error) => {
                Message::Failed { peer: cluster.name(cluster.process), problem: format!("failed: {error}") }
            }
        };
        all.iter().flatten().for_each(|peer| _ = peer.outbox.send(last.clone()));
        let _ = self.listening.recv_timeout(FAREWELL);
        // Threads that wait on a frozen process end with this.
        for peer in all.iter().flatten() {
            let _ = (peer.link.shutdown(Shutdown::Both), peer.data.shutdown(Shutdown::Both));
        }
    }
}

impl Peers {
    pub(crate) fn count(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn own(&self) -> usize {
        self.cluster.process
    }

    pub(crate) fn name(&self, process: usize) -> String {
        self.cluster.name(process)
    }

    /// The sockets for timely.
    pub(crate) fn data(self: &Arc<Self>) -> io::Result<Vec<Option<Data>>> {
        let data = |(process, peer): (usize, &Option<Peer>)| {
            peer.as_ref().map(|peer| Data::new(self.clone(), process, &peer.data)).transpose()
        };
        self.all.iter().enumerate().map(data).collect()
    }

    /// Fails the run for a broken data connection, unless the link soon gives a better reason.
    pub(super) fn lose(&self, process: usize, cause: &io::Error) {
        if self.control.failure().is_none() {
            std::thread::sleep(FAREWELL);
            self.control.fail(self.true_cause(self.cluster.blame(process, format!("was lost: {cause}"))));
        }
    }

    /// Heartbeats come several times a second, so a long gap in which none was read, though there was
    /// no timeout either, means that this process was not running.
    fn note_gap(&self) {
        let mut awake = self.awake.lock();
        *awake = awake.filter(|last| last.elapsed() < self.cluster.timeout).map(|_| Instant::now());
    }

    /// The others leave a process that has been suspended, which must not blame them for it.
    fn true_cause(&self, error: Error) -> Error {
        let timeout = humantime::format_duration(self.cluster.timeout);
        match *self.awake.lock() {
            None => self
                .cluster
                .blame(self.own(), format!("was suspended for over {timeout}, so the others have ended")),
            Some(_) => error,
        }
    }

    pub(super) fn count_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Relaxed);
    }

    /// The bytes sent on those since the last call.
    pub(crate) fn take_bytes_sent(&self) -> u64 {
        self.sent.swap(0, Relaxed)
    }

    /// From the leader to all the others, or from one of those to the leader.
    pub(crate) fn tell(&self, note: &impl Serialize) -> Result<()> {
        let note =
            postcard::to_stdvec(note).map_err(|cause| Error::write("to the other processes", cause))?;
        let receivers = if self.own() == 0 { &self.all[..] } else { &self.all[..1] };
        receivers.iter().flatten().for_each(|peer| _ = peer.outbox.send(Message::Note(note.clone().into())));
        Ok(())
    }

    /// The next note of another process.
    pub(crate) fn hear<T: DeserializeOwned>(&self, process: usize) -> Result<T> {
        let notes =
            self.all[process].as_ref().map_or_else(crossbeam_channel::never, |peer| peer.notes.clone());
        let note = self.control.receive(&notes, || {})?;
        postcard::from_bytes(&note)
            .map_err(|cause| self.cluster.blame(process, format!("is not understood: {cause}")))
    }

    /// Keeps `credit` alive until the [`Loan`] for the ticket is dropped.
    pub(crate) fn lend(&self, credit: Credit) -> Ticket {
        let (lent, last) = &mut *self.lent.lock();
        *last += 1;
        lent.insert(*last, credit);
        Ticket(self.own(), *last)
    }

    pub(crate) fn borrow(&self, Ticket(process, number): Ticket) -> Option<Loan> {
        Some(Loan(self.all.get(process)?.as_ref()?.outbox.clone(), number))
    }

    fn listen(&self, process: usize, socket: &TcpStream, notes: &Sender<ByteBuf>) -> Result<()> {
        let mut reader = BufReader::new(socket);
        let cluster = &self.cluster;
        // At first it may still be waiting for a third process.
        let mut patience = cluster.joining_time() + cluster.timeout;
        loop {
            let message = socket.set_read_timeout(Some(patience)).and_then(|()| link::receive(&mut reader));
            let timed_out = message
                .as_ref()
                .is_err_and(|cause| matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut));
            if patience > cluster.timeout {
                *self.awake.lock() = Some(Instant::now());
            } else if !timed_out {
                self.note_gap();
            }
            let message = message.map_err(|cause| match cause.kind() {
                _ if timed_out => cluster
                    .blame(process, format!("has been silent for {}", humantime::format_duration(patience))),
                ErrorKind::UnexpectedEof => cluster.blame(process, "has ended before the run"),
                _ => cluster.blame(process, format!("was lost: {cause}")),
            })?;
            patience = cluster.timeout;
            match message {
                Message::Version(version) if version != VERSION => {
                    let own = cluster.name(cluster.process);
                    return Err(cluster.blame(
                        process,
                        format!("is version {version} of Sortilege, but {own} is {VERSION}"),
                    ));
                }
                Message::Version(_) | Message::Heartbeat => {}
                Message::Failed { peer, problem } => return Err(Error::Peer { peer, problem }),
                Message::Goodbye => return Ok(()),
                Message::Release(number) => {
                    let credit = self.lent.lock().0.remove(&number);
                    drop(credit);
                }
                Message::Note(note) => drop(notes.send(note)),
            }
        }
    }
}
