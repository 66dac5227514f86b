//! The bytes of an input file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use bytes::{Buf, Bytes};
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use sortilege_engine::{Error, Result, catch_panic};

use twox_hash::XxHash3_64;

use crate::Failure;
use crate::store::Object;

/// Shorter ranges are cheaper to copy than to map.
const MAP_FROM: u64 = 1 << 17;
/// Longer ranges of an object go through a temporary file, and are mapped from there.
const SPOOL_FROM: u64 = 32 << 20;
/// The least and the most that a [`Cursor`] asks of an object at a time.
const WINDOW: (u64, u64) = (16 << 10, 16 << 20);
/// A file up to this size is known by its content, and a larger one by when it was last changed.
const HASHED_BYTES: u64 = 1 << 20;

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
    Open(Content),
}

#[derive(Debug, Clone)]
enum Content {
    File(Arc<File>),
    Object(Arc<dyn Object>),
}

/// Names the input in a decoder's error, or in its panic on damaged bytes.
pub(crate) fn guard<T>(name: &str, read: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
    let read = catch_panic(read).unwrap_or_else(|panic| Err(format!("it is damaged ({panic})").into()));
    read.map_err(|cause| Error::read(name, cause))
}

impl InputFile {
    /// The object at a path, or else the file.
    pub(crate) fn at(path: &Path, object: Option<Arc<dyn Object>>) -> Self {
        let location = object
            .map_or_else(|| Location::Path(path.into()), |object| Location::Open(Content::Object(object)));
        Self { name: path.display().to_string().into(), location }
    }

    /// Copies a pipe to a temporary file that has no name.
    pub(crate) fn spool(name: Arc<str>, mut pipe: impl Read) -> Result<Self, Failure> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut file)?;
        Ok(Self::temporary(name, file))
    }

    pub(crate) fn temporary(name: Arc<str>, file: File) -> Self {
        Self { name, location: Location::Open(Content::File(Arc::new(file))) }
    }

    pub(crate) fn open(&self) -> Result<Opened, Failure> {
        let content = match &self.location {
            Location::Path(path) => Content::File(Arc::new(File::open(path)?)),
            Location::Open(content) => content.clone(),
        };
        let length = match &content {
            Content::File(file) => file.metadata()?.len(),
            Content::Object(object) => object.length(),
        };
        Ok(Opened { content, length })
    }

    /// Its name without the directory, and a mark that changes when its content does.
    pub(crate) fn fingerprint(&self) -> Result<(String, String)> {
        self.guard(|| {
            let opened = self.open()?;
            let mark = match &opened.content {
                Content::Object(object) => object.tag(),
                Content::File(_) if opened.length <= HASHED_BYTES => {
                    XxHash3_64::oneshot(&opened.copy(0, opened.length)?).to_string()
                }
                Content::File(file) => {
                    file.metadata().map(|file| format!("{}.{}", file.mtime(), file.mtime_nsec()))?
                }
            };
            Ok((self.name.rsplit('/').next().unwrap_or_default().into(), format!("{} {mark}", opened.length)))
        })
    }

    pub(crate) fn guard<T>(&self, read: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        guard(&self.name, read)
    }
}

/// An open input, which threads may share.
#[derive(Debug, Clone)]
pub(crate) struct Opened {
    content: Content,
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
        match &self.content {
            Content::File(file) => file.read_exact_at(&mut bytes, start)?,
            Content::Object(object) => object.get(start..start + length)?.reader().read_exact(&mut bytes)?,
        }
        Ok(bytes.into())
    }

    /// Several ranges, which of an object are fetched side by side.
    pub(crate) fn copy_all(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        ranges.iter().try_for_each(|range| self.check(range.start, range.end - range.start))?;
        match &self.content {
            Content::Object(object) => object.get_all(ranges),
            Content::File(_) => ranges
                .iter()
                .map(|range| Ok(self.copy(range.start, range.end - range.start)?.into()))
                .collect(),
        }
    }

    pub(crate) fn region(&self, start: u64, length: u64) -> io::Result<Region> {
        self.check(start, length)?;
        let file = match &self.content {
            Content::File(file) if length >= MAP_FROM => file,
            Content::Object(_) if length >= SPOOL_FROM => {
                let spooled = InputFile::spool(Arc::default(), self.reader(start).take(length));
                return spooled.and_then(|file| file.open()).map_err(io::Error::other)?.region(0, length);
            }
            _ => return self.copy(start, length).map(Region::from),
        };
        // SAFETY: the map is read-only and within the file. As documented, an input must not be
        // changed in place during a run; our own sinks replace files by renaming.
        let map = Arc::new(unsafe { MmapOptions::new().offset(start).len(length as usize).map(&**file)? });
        Ok(Region { bytes: Bytes::from_owner(Mapped(map.clone())).into(), map: Some(map) })
    }

    pub(crate) fn reader(&self, position: u64) -> Cursor {
        Cursor { opened: self.clone(), position, ahead: Bytes::new(), window: WINDOW.0 }
    }

    /// Whether every read is a request, so that none should be made before it is needed.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.content, Content::Object(_))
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
    /// What has been fetched of an object from `position` on, and how much to fetch next.
    ahead: Bytes,
    window: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.opened.content {
            Content::File(file) => file.read_at(buffer, self.position)?,
            Content::Object(object) => {
                if self.ahead.is_empty() {
                    self.ahead = object.get(
                        self.position..self.opened.length.min(self.position.saturating_add(self.window)),
                    )?;
                    self.window = WINDOW.1.min(16 * self.window);
                }
                (&mut self.ahead).reader().read(buffer)?
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.ahead.clear();
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.opened.length.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
