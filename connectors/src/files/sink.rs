//! Writes any format to a file, a directory of parts or a pipe.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, Sink, Write, Writer};
use sortilege_operators::step::BatchSize;

use super::parts::{self, Parts};
use super::target::{self, Direct, Staged, Target};
use crate::ipc::{IpcFileEncoding, IpcStreamEncoding};
use crate::parquet::ParquetEncoding;
use crate::text::TextEncoding;
use crate::{Failure, Format};

/// What an [`Encoding`] writes to.
pub(crate) type Out = BufWriter<File>;

/// How a format turns batches into files.
pub(crate) trait Encoding: Send + Sync + 'static {
    /// Rows that are ready to append to any file.
    type Piece: Send;
    /// A file that is being written.
    type File: Send;

    /// The size that pieces should have. `live` says that a reader is waiting for them.
    fn piece_size(&self, live: bool) -> Option<BatchSize> {
        (!live).then_some(BatchSize { rows: 1 << 13, bytes: 1 << 18 })
    }

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure>;
    fn begin(&self, out: Out) -> Result<Self::File, Failure>;
    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure>;
    /// Writes what ends the file, and flushes.
    fn end(&self, file: Self::File) -> Result<(), Failure>;
}

/// A sink that writes a file, a directory of parts (a path that ends in `/`), or `-`.
#[derive(Debug, Clone)]
pub struct FileSink {
    /// Where to write.
    pub path: PathBuf,
    /// By default the extension's; Parquet for parts, and an Arrow IPC stream for a pipe.
    pub format: Option<Format>,
    /// Whether an existing output may be replaced.
    pub overwrite: bool,
}

impl FileSink {
    /// A sink that keeps an existing output.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), format: None, overwrite: false }
    }

    fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    /// How messages call the output.
    pub fn name(&self) -> String {
        if self.is_stdout() { "standard output".into() } else { self.path.display().to_string() }
    }

    fn target(&self) -> Result<(Format, Box<dyn Target>)> {
        let (path, name) = (&self.path, self.name());
        let named = self.format.map_or_else(|| Format::of_path(path), Ok);
        let failed = |cause| Error::write(&name, cause);
        let directory = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if self.is_stdout() || (!directory && path.exists() && !path.is_file()) {
            let file = match self.is_stdout() {
                true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
                false => File::options().write(true).open(path),
            };
            let (file, format) = (file.map_err(failed)?, named.unwrap_or(Format::ArrowStream));
            if file.is_terminal() && !format.is_text() {
                return Err(Error::invalid(name, "it is a terminal, and the format is binary; redirect it"));
            }
            return Ok((format, Box::new(Direct(file))));
        }
        if !self.overwrite && if directory { parts::is_occupied(path) } else { path.exists() } {
            return Err(Error::invalid(name, "it exists already; pass --overwrite to replace it"));
        }
        if directory {
            let format = named.unwrap_or(Format::Parquet);
            return Ok((format, Box::new(Parts::new(path, format, self.overwrite).map_err(failed)?)));
        }
        let format = named.map_err(|unknown| Error::pipeline(format!("the extension of {name}"), unknown))?;
        if !target::parent(path).is_dir() {
            return Err(Error::invalid(name, "its directory does not exist"));
        }
        Ok((format, Box::new(Staged::new(path, self.overwrite).map_err(failed)?)))
    }
}

impl Sink for FileSink {
    fn open(&self, schema: &SchemaRef) -> Result<Arc<dyn Writer>> {
        let ((format, target), name) = (self.target()?, self.name());
        match format {
            Format::Arrow => FileWriter::open(name, target, Ok(IpcFileEncoding::new(schema))),
            Format::ArrowStream => FileWriter::open(name, target, Ok(IpcStreamEncoding(schema.clone()))),
            Format::Parquet => FileWriter::open(name, target, ParquetEncoding::new(schema)),
            Format::Csv => FileWriter::open(name, target, Ok(TextEncoding::new(schema, Some(',')))),
            Format::Tsv => FileWriter::open(name, target, Ok(TextEncoding::new(schema, Some('\t')))),
            Format::JsonLines => FileWriter::open(name, target, Ok(TextEncoding::new(schema, None))),
            Format::Npy => {
                target.discard();
                Err(Error::invalid(name, ".npy is for input only"))
            }
        }
    }
}

struct FileWriter<E: Encoding> {
    name: String,
    target: Box<dyn Target>,
    encoding: E,
    /// The open file, with a second handle to measure and sync it.
    current: Mutex<Option<(E::File, File)>>,
}

impl<E: Encoding> FileWriter<E> {
    fn open(name: String, target: Box<dyn Target>, encoding: Result<E, Failure>) -> Result<Arc<dyn Writer>> {
        // A type that the format cannot hold shows here, before any data flows.
        match encoding.and_then(|encoding| Ok((Self::begin(&encoding, target.as_ref())?, encoding))) {
            Ok((file, encoding)) => {
                Ok(Arc::new(Self { name, target, encoding, current: Mutex::new(Some(file)) }))
            }
            Err(cause) => {
                target.discard();
                Err(failure(&name, cause))
            }
        }
    }

    fn begin(encoding: &E, target: &dyn Target) -> Result<(E::File, File), Failure> {
        let file = target.create()?;
        Ok((encoding.begin(BufWriter::with_capacity(1 << 16, file.try_clone()?))?, file))
    }

    fn append(&self, piece: E::Piece) -> Result<(), Failure> {
        let mut current = self.current.lock();
        if let (Some(limit), Some((_, handle))) = (self.target.part_bytes(), &*current)
            && handle.metadata()?.len() >= limit
        {
            self.end(current.take())?;
            *current = Some(Self::begin(&self.encoding, self.target.as_ref())?);
        }
        self.encoding.append(&mut current.as_mut().ok_or("it is closed")?.0, piece)
    }

    fn end(&self, file: Option<(E::File, File)>) -> Result<(), Failure> {
        let (file, handle) = file.ok_or("it is closed")?;
        self.encoding.end(file)?;
        if !self.target.is_live() {
            handle.sync_all()?;
        }
        Ok(())
    }
}

/// Looks through the wrapping of each format's library for the system's own reason.
fn failure(name: &str, cause: Failure) -> Error {
    let first: &(dyn std::error::Error + 'static) = cause.as_ref();
    match std::iter::successors(Some(first), |error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>())
    {
        Some(error) if error.kind() == ErrorKind::BrokenPipe => {
            Error::write(name, "its reader closed the pipe")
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
        let piece = self.encoding.encode(piece).map_err(|cause| failure(&self.name, cause))?;
        Ok(Box::new(move || self.append(piece).map_err(|cause| failure(&self.name, cause))))
    }

    fn finish(&self) -> Result<()> {
        self.end(self.current.lock().take()).map_err(|cause| failure(&self.name, cause))
    }

    fn commit(&self) -> Result<()> {
        self.target.commit().map_err(|cause| Error::write(&self.name, cause))
    }

    fn discard(&self) {
        self.target.discard();
    }
}
