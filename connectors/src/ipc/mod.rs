//! Arrow IPC, as a file and as a stream.
//!
//! Arrow's own readers decode each batch on the thread that reads it, into fresh memory. These
//! read only the framing, so that batches can be mapped, sliced and decoded by any worker.

mod decode;
mod file;
mod message;
mod pipe;
#[cfg(any(feature = "flight", feature = "kafka"))]
mod whole;
mod write;

pub(crate) use file::IpcFile;
pub(crate) use pipe::IpcPipe;
#[cfg(any(feature = "flight", feature = "kafka"))]
pub(crate) use whole::{Decoded, WholeMessages};
pub(crate) use write::{IpcFileEncoding, IpcStreamEncoding};
