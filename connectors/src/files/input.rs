//! The bytes of an input file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use sortilege_engine::{Error, Result, catch_panic};

use crate::Failure;

/// Shorter ranges are cheaper to copy than to map.
const MAP_FROM: u64 = 1 << 17;

/// An input that can be read at any offset. It holds no descriptor while idle, as a job may have
/// more files than a process can open.
#[derive(Debug, Clone)]
pub(crate) struct InputFile {
    pub(crate) name: Arc<str>,
    location: Location,
}

#[derive(Debug, Clone)]
enum Location {
    Path(PathBuf),
    Spooled(Arc<File>),
}

/// Names the input in a decoder's error, or in its panic on damaged bytes.
pub(crate) fn guard<T>(name: &str, read: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
    let read = catch_panic(read).unwrap_or_else(|panic| Err(format!("it is damaged ({panic})").into()));
    read.map_err(|cause| Error::read(name, cause))
}

impl InputFile {
    pub(crate) fn at(path: &Path) -> Self {
        Self { name: path.display().to_string().into(), location: Location::Path(path.into()) }
    }

    /// Copies a pipe to a temporary file that has no name.
    pub(crate) fn spool(name: Arc<str>, mut pipe: impl Read) -> Result<Self, Failure> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut file)?;
        Ok(Self { name, location: Location::Spooled(Arc::new(file)) })
    }

    pub(crate) fn open(&self) -> Result<Opened, Failure> {
        let file = match &self.location {
            Location::Path(path) => Arc::new(File::open(path)?),
            Location::Spooled(file) => file.clone(),
        };
        Ok(Opened { length: file.metadata()?.len(), file })
    }

    pub(crate) fn guard<T>(&self, read: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        guard(&self.name, read)
    }
}

/// An open input, which threads may share.
#[derive(Debug, Clone)]
pub(crate) struct Opened {
    file: Arc<File>,
    pub(crate) length: u64,
}

/// A range of a file, copied or mapped.
#[derive(Debug, Clone)]
pub(crate) struct Region {
    pub(crate) bytes: Buffer,
    map: Option<Arc<Mmap>>,
}

impl Opened {
    /// Fails unless the file holds this range.
    pub(crate) fn check(&self, start: u64, length: u64) -> io::Result<()> {
        match start.saturating_add(length) {
            end if end <= self.length => Ok(()),
            end => Err(io::Error::other(format!(
                "it is truncated: it has {} bytes, but needs {end}",
                self.length
            ))),
        }
    }

    pub(crate) fn copy(&self, start: u64, length: u64) -> io::Result<Buffer> {
        self.check(start, length)?;
        let mut bytes = MutableBuffer::from_len_zeroed(length as usize);
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }

    pub(crate) fn region(&self, start: u64, length: u64) -> io::Result<Region> {
        if length < MAP_FROM {
            return self.copy(start, length).map(Region::from);
        }
        self.check(start, length)?;
        // SAFETY: the map is read-only and within the file. As documented, an input must not be
        // changed in place during a run; our own sinks replace files by renaming.
        let map =
            Arc::new(unsafe { MmapOptions::new().offset(start).len(length as usize).map(&*self.file)? });
        Ok(Region { bytes: bytes::Bytes::from_owner(Mapped(map.clone())).into(), map: Some(map) })
    }

    pub(crate) fn reader(&self, position: u64) -> Cursor {
        Cursor { opened: self.clone(), position }
    }
}

struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Buffer> for Region {
    fn from(bytes: Buffer) -> Self {
        Self { bytes, map: None }
    }
}

impl Region {
    /// Takes the pages read so far out of the process's resident memory.
    pub(crate) fn release_pages(&self) {
        if let Some(map) = &self.map {
            // SAFETY: in a read-only map of a file, a released page reads the same when next used.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

/// A reader with a position of its own.
pub(crate) struct Cursor {
    opened: Opened,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.opened.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.opened.length.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
