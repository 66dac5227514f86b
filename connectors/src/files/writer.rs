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

pub(super) struct FileWriter<E: Encoding> {
    name: String,
    target: Box<dyn Target>,
    encoding: E,
    /// The open file, with a second handle to measure and sync it. A part is begun by its first rows.
    current: Mutex<Option<(E::File, File)>>,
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
        let (mut file, handle) =
            current.take().map_or_else(|| begin(&self.encoding, self.target.create()?), Ok)?;
        self.encoding.append(&mut file, piece)?;
        match self.target.part_bytes() {
            Some(limit) if handle.metadata()?.len() >= limit => self.end(Some((file, handle)))?,
            _ => *current = Some((file, handle)),
        }
        Ok(())
    }

    fn end(&self, file: Option<(E::File, File)>) -> Result<(), Failure> {
        let Some((file, handle)) = file else { return Ok(()) };
        self.encoding.end(file)?;
        Ok(self.target.seal(&handle)?)
    }

    fn blame<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        work().map_err(|cause| failure(&self.name, cause))
    }
}

fn begin<E: Encoding>(encoding: &E, file: File) -> Result<(E::File, File), Failure> {
    Ok((encoding.begin(BufWriter::with_capacity(1 << 16, file.try_clone()?))?, file))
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
            Ok(self.target.cut()?)
        })
    }

    fn commit(&self) -> Result<()> {
        self.publish(&Written { published: 0, staged: self.cut()? }, true).map(drop)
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
