//! Joins a format's encoding to a target.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use sortilege_engine::{Error, Part, Result, Write, Writer, Written};
use sortilege_operators::step::BatchSize;

use super::target::Target;
use crate::Failure;
use crate::codec::Encoding;

/// The system stores a file in steps of this size while it is written, which leaves its sync little to do.
const WRITEBACK_BYTES: u64 = 4 << 20;

pub(super) struct FileWriter<E: Encoding> {
    name: String,
    target: Box<dyn Target>,
    encoding: E,
    /// A part is begun by its first rows.
    current: Mutex<Option<Open<E>>>,
}

struct Open<E: Encoding> {
    file: E::File,
    /// A second handle, to measure and sync it.
    handle: File,
    /// Its length when the system was last told to start storing it.
    handed_over: u64,
}

impl<E: Encoding> FileWriter<E> {
    pub(super) fn open(
        name: String,
        target: Box<dyn Target>,
        encoding: Result<E, Failure>,
    ) -> Result<Arc<dyn Writer>> {
        // A type that the format cannot hold shows here, before any data flows.
        let parted = target.part_bytes().is_some();
        let opened = encoding.and_then(|encoding| {
            let file = if parted { File::create("/dev/null") } else { target.create() };
            Ok((Some(begin(&encoding, file?)?).filter(|_| !parted), encoding))
        });
        let (current, encoding) =
            opened.inspect_err(|_| target.discard()).map_err(|cause| failure(&name, cause))?;
        Ok(Arc::new(Self { name, target, encoding, current: current.into() }))
    }

    fn append(&self, piece: E::Piece) -> Result<(), Failure> {
        let mut current = self.current.lock();
        let mut open = current.take().map_or_else(|| begin(&self.encoding, self.target.create()?), Ok)?;
        self.encoding.append(&mut open.file, piece)?;
        let length = if self.target.is_live() { 0 } else { open.handle.metadata()?.len() };
        if length >= open.handed_over + WRITEBACK_BYTES {
            start_writeback(&open.handle);
            open.handed_over = length;
        }
        match self.target.part_bytes() {
            Some(limit) if length >= limit => self.end(Some(open))?,
            _ => *current = Some(open),
        }
        Ok(())
    }

    fn end(&self, open: Option<Open<E>>) -> Result<(), Failure> {
        let Some(Open { file, handle, .. }) = open else { return Ok(()) };
        self.encoding.end(file)?;
        Ok(self.target.seal(&handle)?)
    }

    fn blame<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        work().map_err(|cause| failure(&self.name, cause))
    }
}

fn begin<E: Encoding>(encoding: &E, handle: File) -> Result<Open<E>, Failure> {
    let file = encoding.begin(BufWriter::with_capacity(1 << 16, handle.try_clone()?))?;
    Ok(Open { file, handle, handed_over: 0 })
}

/// It is only a hint. A failure to store the bytes shows when the file is synced.
fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes only numbers, and the descriptor is open.
    unsafe {
        libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
    let _ = file;
}

/// Looks through the wrapping of each format's library for the system's own reason.
fn failure(name: &str, cause: Failure) -> Error {
    let first: &(dyn std::error::Error + 'static) = cause.as_ref();
    match std::iter::successors(Some(first), |error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>())
    {
        Some(error) if error.kind() == ErrorKind::BrokenPipe => {
            Error::write(name, io::Error::new(ErrorKind::BrokenPipe, "its reader closed the pipe"))
        }
        Some(error) => Error::write(name, io::Error::new(error.kind(), error.to_string())),
        None => Error::write(name, cause),
    }
}

impl<E: Encoding> Writer for FileWriter<E> {
    fn piece_size(&self) -> Option<BatchSize> {
        self.encoding.piece_size(self.target.is_live())
    }

    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write> {
        let piece = self.blame(|| self.encoding.encode(piece))?;
        Ok(Box::new(move || self.blame(|| self.append(piece))))
    }

    fn finish(&self) -> Result<()> {
        self.blame(|| match self.current.lock().take() {
            // An output with no rows still has its columns.
            None if self.target.is_empty() => self.end(Some(begin(&self.encoding, self.target.create()?)?)),
            current => self.end(current),
        })
    }

    fn cut(&self) -> Result<Vec<Part>> {
        self.blame(|| {
            self.end(self.current.lock().take_if(|_| self.target.part_bytes().is_some()))?;
            Ok(self.target.cut())
        })
    }

    fn sync(&self) -> Result<()> {
        self.blame(|| Ok(self.target.sync()?))
    }

    fn commit(&self) -> Result<()> {
        let staged = self.cut()?;
        self.sync()?;
        self.publish(&Written { published: 0, staged }, true).map(drop)
    }

    fn publish(&self, written: &Written, finished: bool) -> Result<bool> {
        self.blame(|| {
            Ok(if finished {
                self.target.commit(written).map(|()| true)
            } else {
                self.target.publish(written)
            }?)
        })
    }

    fn discard(&self) {
        self.target.discard();
    }
}
