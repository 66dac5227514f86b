//! The file that holds a step's spilled rows, as Arrow IPC streams one after another.
//!
//! Without a checkpoint it has no name, so the system removes it however the process ends. With one
//! it lies in the checkpoint's directory, and only grows, so that a checkpoint's blocks stay valid.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use parking_lot::Mutex;
use sortilege_operators::columns::Stored;
use sortilege_operators::step::{Block, Spill, StepError};
use twox_hash::XxHash3_64;

const PREFIX: &str = "_spill-";

pub(crate) struct SpillFile {
    /// Its name, if it has one.
    path: Option<PathBuf>,
    budget: usize,
    open: Mutex<Option<Open>>,
}

struct Open {
    file: File,
    length: u64,
    /// No checkpoint has a block past this.
    synced: u64,
}

impl SpillFile {
    /// For the `step`-th step that has state. Nothing is created before the first block.
    pub(crate) fn new(checkpoint: Option<&Path>, step: usize, budget: usize) -> Self {
        Self {
            path: checkpoint.map(|directory| directory.join(format!("{PREFIX}{step}"))),
            budget,
            open: None.into(),
        }
    }

    /// Removes the files of a job that no longer needs them.
    pub(crate) fn remove_all(checkpoint: &Path) -> io::Result<()> {
        let mut entries = checkpoint
            .read_dir()?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
        entries.try_for_each(|entry| fs::remove_file(entry.path()))
    }

    /// Makes the blocks so far durable.
    pub(crate) fn sync(&self) -> Result<(), StepError> {
        let Some(open) = &mut *self.open.lock() else { return Ok(()) };
        open.file.sync_all().map_err(|cause| self.failure("write", cause))?;
        open.synced = open.length;
        Ok(())
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut Open) -> io::Result<T>) -> io::Result<T> {
        let slot = &mut *self.open.lock();
        if let Some(open) = slot {
            return work(open);
        }
        let file = match &self.path {
            Some(path) => File::options().create(true).truncate(false).read(true).write(true).open(path)?,
            None => tempfile::tempfile()?,
        };
        let length = file.metadata()?.len();
        work(slot.insert(Open { file, length, synced: length }))
    }

    fn failure(&self, verb: &str, cause: io::Error) -> StepError {
        let place = match &self.path {
            Some(path) => path.display().to_string(),
            None => format!("{} (TMPDIR)", std::env::temp_dir().display()),
        };
        ArrowError::ExternalError(format!("cannot {verb} spilled rows in {place}: {cause}").into()).into()
    }
}

impl Spill for SpillFile {
    fn budget(&self) -> usize {
        self.budget
    }

    fn write(&self, batch: RecordBatch) -> Result<Block, StepError> {
        let bytes = Stored(batch).encode()?;
        let offset = self.with_file(|open| {
            open.file.write_all_at(&bytes, open.length)?;
            open.length += bytes.len() as u64;
            Ok(open.length - bytes.len() as u64)
        });
        let offset = offset.map_err(|cause| self.failure("write", cause))?;
        Ok(Block { offset, length: bytes.len(), checksum: XxHash3_64::oneshot(&bytes) })
    }

    fn read(&self, block: Block) -> Result<RecordBatch, StepError> {
        let mut bytes = vec![0; block.length];
        let read = self.with_file(|open| {
            open.file.read_exact_at(&mut bytes, block.offset)?;
            match XxHash3_64::oneshot(&bytes) == block.checksum {
                true => Ok(()),
                false => Err(io::Error::new(ErrorKind::InvalidData, "they are damaged")),
            }
        });
        read.map_err(|cause| self.failure("read", cause))?;
        Ok(Stored::decode(&bytes)?.0)
    }
}

/// What no checkpoint can need is given back. If that fails, it goes when the job has finished.
impl Drop for SpillFile {
    fn drop(&mut self) {
        let _ = match self.open.get_mut().as_ref().zip(self.path.as_ref()) {
            Some((Open { synced: 0, .. }, path)) => fs::remove_file(path),
            Some((open, _)) => open.file.set_len(open.synced),
            None => Ok(()),
        };
    }
}
