//! The local file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use tempfile::TempPath;

use super::{Entry, Object, Store};

pub(crate) struct Disk;

fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Store for Disk {
    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let metadata = found(entry.metadata())?;
            Ok(metadata.map(|metadata| Entry {
                name: entry.file_name(),
                bytes: (!metadata.is_dir()).then_some(metadata.len()),
            }))
        };
        found(directory.read_dir())?.into_iter().flatten().map(entry).filter_map(Result::transpose).collect()
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        found(fs::read(path))
    }

    fn object(&self, _: &Path) -> io::Result<Option<Arc<dyn Object>>> {
        Ok(None)
    }

    fn make_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(true).open(path)
    }

    fn seal(&self, _: &Path, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
        if replace {
            return fs::rename(from, to);
        }
        let mut from = TempPath::try_from_path(from)?;
        from.disable_cleanup(true);
        Ok(from.persist_noclobber(to)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        found(fs::remove_file(path)).map(drop)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        found(fs::remove_dir_all(path)).map(drop)
    }

    fn sync(&self, directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }
}
