//! Where files are kept: on a disk, or with the feature `s3` in an object store.

mod disk;
#[cfg(feature = "s3")]
mod profile;
#[cfg(feature = "s3")]
mod s3;

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(crate) use disk::Disk;
use sortilege_engine::{Error, Result};

/// One name in a directory.
pub(crate) struct Entry {
    pub(crate) name: std::ffi::OsString,
    /// `None` for a directory.
    pub(crate) bytes: Option<u64>,
}

/// What reading and committing a directory need. Removing what is not there is no error.
pub(crate) trait Store: Send + Sync {
    /// A directory that does not exist has no entries.
    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>>;
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>>;
    /// The object at a path, if the store has objects.
    fn object(&self, path: &Path) -> io::Result<Option<Arc<dyn Object>>>;
    fn make_directory(&self, path: &Path) -> io::Result<()>;
    /// A file to write, which is sure to be at `path` only once it is sealed.
    fn create(&self, path: &Path) -> io::Result<File>;
    fn seal(&self, path: &Path, file: &File) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// With its files.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;
    /// Makes the changes to a directory's names durable.
    fn sync(&self, directory: &Path) -> io::Result<()>;
}

/// One version of a file that is read by requests.
pub(crate) trait Object: Debug + Send + Sync {
    fn length(&self) -> u64;
    /// It changes when the content does.
    fn tag(&self) -> String;
    /// The requests are made side by side, several of them for a long range.
    fn get_all(&self, ranges: &[Range<u64>]) -> io::Result<Vec<bytes::Bytes>>;

    fn get(&self, range: Range<u64>) -> io::Result<bytes::Bytes> {
        Ok(self.get_all(&[range])?.pop().unwrap_or_default())
    }
}

pub(crate) fn is_remote(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"s3://")
}

/// The store that holds a path.
pub(crate) fn of(path: &Path) -> Result<Arc<dyn Store>> {
    if !is_remote(path) {
        return Ok(Arc::new(Disk));
    }
    #[cfg(feature = "s3")]
    let bucket = s3::Bucket::of(path);
    #[cfg(not(feature = "s3"))]
    let bucket = Err(crate::missing_feature("s3"));
    bucket.map_err(|problem| Error::invalid(path.display(), problem))
}
