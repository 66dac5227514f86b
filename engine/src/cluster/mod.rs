//! The processes of one run.
//!
//! Each pair has two connections: one is handed to timely, and the other is a `link` for
//! heartbeats, failures, credit and the agreements of the run. timely's own set-up would accept
//! anyone, and wait for ever.

mod data;
mod handshake;
mod link;
mod mesh;
mod peers;

use std::fmt;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::peers::{Loan, Membership, Peers, Ticket};
use crate::Error;

/// The processes of a run, and this one's place among them. Process 0 leads: it keeps the
/// checkpoint and publishes the output.
#[derive(Clone)]
pub struct Cluster {
    /// `host:port` of every process, in one order for all.
    pub addresses: Vec<String>,
    /// This process's position among them.
    pub process: usize,
    /// The secret that processes prove to each other. It is needed beyond loopback.
    pub token: Option<String>,
    /// How long a process may be silent. One that has not yet started gets three times as long.
    pub timeout: Duration,
    /// A socket that is already bound to this process's address.
    pub listener: Option<Arc<TcpListener>>,
}

impl Cluster {
    /// The most processes in a run.
    pub const MAX_PROCESSES: usize = 256;

    /// With no token, and a timeout of ten seconds.
    pub fn new(addresses: Vec<String>, process: usize) -> Self {
        Self { addresses, process, token: None, timeout: Duration::from_secs(10), listener: None }
    }

    fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }

    fn blame(&self, process: usize, problem: impl ToString) -> Error {
        Error::Peer { peer: self.name(process), problem: problem.to_string() }
    }

    fn joining_time(&self) -> Duration {
        self.timeout.saturating_mul(3)
    }
}

/// It leaves the token out.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("addresses", &self.addresses)
            .field("process", &self.process)
            .finish_non_exhaustive()
    }
}
