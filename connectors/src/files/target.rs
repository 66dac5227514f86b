//! Where a sink's bytes go, and how they become visible only when the run has finished.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// What temporary files and directories are named with.
pub(super) const STAGING_PREFIX: &str = ".sortilege-";

pub(super) trait Target: Send + Sync {
    /// Opens the next file to write.
    fn create(&self) -> io::Result<File>;

    /// The size at which to start another file.
    fn part_bytes(&self) -> Option<u64> {
        None
    }

    /// Whether a reader takes the bytes as they come.
    fn is_live(&self) -> bool {
        false
    }

    fn commit(&self) -> io::Result<()> {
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
        let temporary = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .permissions(existing.unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(parent(&path))?;
        Ok(Self { path, overwrite, temporary: Mutex::new(Some(temporary)) })
    }
}

impl Target for Staged {
    fn create(&self) -> io::Result<File> {
        self.temporary.lock().as_ref().ok_or(ErrorKind::NotFound)?.as_file().try_clone()
    }

    fn commit(&self) -> io::Result<()> {
        let temporary = self.temporary.lock().take().ok_or(ErrorKind::NotFound)?;
        if self.overwrite { temporary.persist(&self.path) } else { temporary.persist_noclobber(&self.path) }?;
        sync_directory(parent(&self.path))
    }

    fn discard(&self) {
        self.temporary.lock().take();
    }
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
