//! Where a sink's bytes go, and how they become visible only when the run has finished.

use std::fs::TryLockError;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sortilege_engine::{Part, Written};
use tempfile::NamedTempFile;
use twox_hash::XxHash3_64;

use crate::store::{Disk, Store};

/// What temporary files and directories are named with.
pub(super) const STAGING_PREFIX: &str = ".sortilege-";
pub(super) const EXISTS: &str = "it exists already; pass --overwrite to replace it";

pub(super) const IN_USE: &str = "another run is writing it";

/// Takes the lock on a file, unless another process has it. A file system without locks has no say.
pub(super) fn is_in_use(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

pub(super) trait Target: Send + Sync {
    /// Opens the next file to write.
    fn create(&self) -> io::Result<File>;

    /// Makes a complete file durable, at the latest by the end of the next [`sync`](Self::sync).
    fn seal(&self, _file: &File) -> io::Result<()> {
        Ok(())
    }

    /// The size at which to start another file, if there can be several.
    fn part_bytes(&self) -> Option<u64> {
        None
    }

    /// Whether it has parts, but none so far.
    fn is_empty(&self) -> bool {
        false
    }

    /// The parts sealed since the last call.
    fn cut(&self) -> Vec<Part> {
        Vec::new()
    }

    /// Waits until all files that have been sealed are durable.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    /// Whether a reader takes the bytes as they come.
    fn is_live(&self) -> bool {
        false
    }

    /// Makes a stream's parts so far visible, if it can.
    fn publish(&self, _written: &Written) -> io::Result<bool> {
        Ok(false)
    }

    /// Makes the finished output visible.
    fn commit(&self, _written: &Written) -> io::Result<()> {
        Ok(())
    }

    fn discard(&self) {}
}

/// Standard output, a pipe or a device.
pub(super) struct Direct(pub(super) File);

impl Target for Direct {
    fn create(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    fn is_live(&self) -> bool {
        true
    }
}

/// One file, written under another name beside its place and then renamed.
pub(super) struct Staged {
    path: PathBuf,
    overwrite: bool,
    temporary: Mutex<Option<NamedTempFile>>,
}

impl Staged {
    pub(super) fn new(path: &Path, overwrite: bool) -> io::Result<Self> {
        // A symbolic link stays, and its target is replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let existing = path.metadata().ok().map(|metadata| metadata.permissions());
        // Runs that write one file know each other by the start of their temporary files' names.
        let name = XxHash3_64::oneshot(path.file_name().unwrap_or_default().as_encoded_bytes());
        let prefix = format!("{STAGING_PREFIX}{name:x}-");
        let others = parent(&path)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
        if others.flat_map(|entry| File::open(entry.path())).any(|file| is_in_use(&file)) {
            return Err(io::Error::new(ErrorKind::ResourceBusy, IN_USE));
        }
        let temporary = tempfile::Builder::new()
            .prefix(&prefix)
            .permissions(existing.unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(parent(&path))?;
        is_in_use(temporary.as_file());
        Ok(Self { path, overwrite, temporary: Mutex::new(Some(temporary)) })
    }
}

impl Target for Staged {
    fn create(&self) -> io::Result<File> {
        self.temporary.lock().as_ref().ok_or(ErrorKind::NotFound)?.as_file().try_clone()
    }

    fn seal(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn commit(&self, _: &Written) -> io::Result<()> {
        let temporary = self.temporary.lock().take().ok_or(ErrorKind::NotFound)?;
        if self.overwrite { temporary.persist(&self.path) } else { temporary.persist_noclobber(&self.path) }?;
        Disk.sync(parent(&self.path))
    }

    fn discard(&self) {
        self.temporary.lock().take();
    }
}

/// One object, which a store makes visible only when all of it has arrived.
pub(super) struct Upload {
    pub(super) store: Arc<dyn Store>,
    pub(super) path: PathBuf,
    pub(super) overwrite: bool,
    pub(super) file: File,
}

impl Target for Upload {
    fn create(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    fn commit(&self, _: &Written) -> io::Result<()> {
        match !self.overwrite && self.store.object(&self.path)?.is_some() {
            true => Err(ErrorKind::AlreadyExists.into()),
            false => self.store.seal(&self.path, &self.file),
        }
    }
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
