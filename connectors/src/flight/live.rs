//! A table that takes changes while it is served, and the record from which it can be made again.
//!
//! The record has a file for each version, which appears whole or not at all.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::FileWriter;
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, read_all};
use sortilege_operators::columns::join_batches;
use sortilege_operators::history::{ChangeError, Changes, History};

use super::snapshot;
use crate::codec::guard;
use crate::{Failure, open_files};

/// The record's column of versions.
const VERSION: &str = "version";
/// Readers pass over names that begin with a dot.
const LOCK: &str = ".lock";
const UNFINISHED: &str = ".unfinished";
/// A snapshot is due after this many changes for each entry, so that writing it is a small part of all work.
const UNSAVED_PER_ENTRY: usize = 8;
const LEAST_UNSAVED: usize = 100_000;
/// Opening a version's file takes about as long as this many changes do.
const VERSION_COST: usize = 256;
/// The changes that a restart applies at a time.
const REPLAYED_ROWS: usize = 1 << 19;

/// A live table of a server.
pub struct LiveTable {
    pub(super) name: String,
    pub(super) history: Arc<History>,
    directory: PathBuf,
    writer: Mutex<Writer>,
}

struct Writer {
    /// Its lock keeps other servers out.
    _lock: File,
    /// The changes since the last snapshot, and how many there must be before another may be due.
    unsaved: usize,
    due: usize,
    saving: Option<JoinHandle<()>>,
}

/// The next server must not meet a snapshot that is still being written.
impl Drop for Writer {
    fn drop(&mut self) {
        self.saving.take().into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl LiveTable {
    /// Goes on from the table's directory in `record`, or begins that with the `first` entries as version 0.
    pub fn open(name: &str, history: Arc<History>, first: &RecordBatch, record: &Path) -> Result<Self> {
        let refuse = |problem: &str| Error::invalid(format!("table `{name}`"), problem);
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(refuse("it is live, so its name must be fit for a directory"));
        }
        if history.layout.schema.index_of(VERSION).is_ok() {
            return Err(refuse("it is live, so its record needs the column name `version`"));
        }
        let directory = record.join(name);
        let failed = |cause| Error::write(directory.display(), cause);
        let lock = std::fs::create_dir_all(&directory)
            .and_then(|()| File::create(directory.join(LOCK)))
            .map_err(failed)?;
        lock.try_lock()
            .map_err(|_| Error::invalid(directory.display(), "another server is recording there"))?;
        File::open(record).and_then(|record| record.sync_all()).map_err(failed)?;
        let writer = Writer { _lock: lock, unsaved: 0, due: LEAST_UNSAVED, saving: None };
        let table = Self { name: name.into(), history, directory, writer: writer.into() };
        if table.replay()? == 0 {
            table.commit(table.check(first)?, 0)?;
        }
        Ok(table)
    }

    fn path(&self, version: i64) -> PathBuf {
        self.directory.join(format!("{version:012}.arrow"))
    }

    /// Applies the versions on record, and returns how many there are.
    fn replay(&self) -> Result<i64> {
        let failed = |cause| Error::read(self.directory.display(), cause);
        let files = std::fs::read_dir(&self.directory).map_err(failed)?.flatten();
        let versions: Vec<i64> = files
            .filter_map(|file| file.file_name().to_str()?.strip_suffix(".arrow")?.parse().ok())
            .collect();
        let count = versions.iter().max().map_or(0, |last| last.saturating_add(1));
        // A record that lacks a version is read from its start, which names the missing file.
        let restored = self.restore(if versions.len() as i64 == count { count } else { 0 });
        if restored.is_none() {
            snapshot::remove(&self.directory).map_err(failed)?;
        }
        let mut batches = Vec::new();
        let mut rows = 0;
        for version in restored.map_or(0, |version| version + 1)..count {
            let batch = self.read(version)?;
            rows += batch.num_rows() + VERSION_COST;
            batches.push(batch);
            // Changes to one group are quicker to apply together.
            if rows >= REPLAYED_ROWS || version + 1 == count {
                let all = join_batches(&self.history.layout.schema, &std::mem::take(&mut batches));
                let changes = all.map_err(ChangeError::from).and_then(|all| self.history.layout.check(&all));
                self.history
                    .replace(changes.map_err(|cause| Error::read(self.directory.display(), cause))?, version);
                self.writer.lock().unsaved += std::mem::take(&mut rows);
            }
        }
        Ok(count)
    }

    /// Takes up the snapshot if it is of one of the first `count` versions, and returns which.
    fn restore(&self, count: i64) -> Option<i64> {
        let (version, entries) =
            guard("the snapshot", || snapshot::read(&self.directory, &self.history.layout)).ok()?;
        let changes = self.history.layout.check(&entries).ok().filter(|_| (0..count).contains(&version))?;
        self.history.replace(changes, version);
        Some(version)
    }

    /// One version's changes, with the table's columns.
    fn read(&self, version: i64) -> Result<RecordBatch> {
        let path = self.path(version);
        let mut rows = read_all(open_files(std::slice::from_ref(&path), None)?.as_ref())?;
        let column =
            rows.schema_ref().index_of(VERSION).map_err(|cause| Error::read(path.display(), cause))?;
        rows.remove_column(column);
        self.history.layout.conform(&rows).map_err(|cause| Error::read(path.display(), cause))
    }

    fn check(&self, rows: &RecordBatch) -> Result<Changes> {
        self.history
            .layout
            .check(rows)
            .map_err(|cause| Error::invalid(format!("table `{}`", self.name), cause))
    }

    /// Takes a set of changes whole, and returns the new version once it is on disk and requests see it.
    pub fn put(&self, rows: &RecordBatch) -> Result<i64> {
        let changes = self.check(rows)?;
        let mut writer = self.writer.lock();
        let version = self.history.version().number + 1;
        self.commit(changes, version)?;
        writer.unsaved += rows.num_rows() + VERSION_COST;
        self.save_if_due(&mut writer);
        Ok(version)
    }

    /// Begins a snapshot, on a thread of its own, once a restart would have many changes to read.
    fn save_if_due(&self, writer: &mut Writer) {
        if writer.unsaved < writer.due || writer.saving.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        let version = self.history.version();
        writer.due = LEAST_UNSAVED.max(UNSAVED_PER_ENTRY * version.size());
        if writer.unsaved < writer.due {
            return;
        }
        writer.unsaved = 0;
        let layout = self.history.layout.clone();
        let directory = self.directory.clone();
        let save = move || {
            if let Err(cause) = snapshot::write(&directory, &layout, &version) {
                tracing::warn!("cannot write a snapshot in {}: {cause}", directory.display());
            }
        };
        writer.saving = std::thread::Builder::new().spawn(save).ok();
    }

    fn commit(&self, changes: Changes, version: i64) -> Result<()> {
        let path = self.path(version);
        self.write(&changes.batch, version, &path).map_err(|cause| {
            // A change that is not acknowledged should not come back after a restart.
            let _ = std::fs::remove_file(&path);
            Error::write(path.display(), cause)
        })?;
        self.history.replace(changes, version);
        Ok(())
    }

    fn write(&self, rows: &RecordBatch, version: i64, path: &Path) -> Result<(), Failure> {
        let fields =
            rows.schema_ref()
                .fields()
                .iter()
                .cloned()
                .chain([Field::new(VERSION, DataType::Int64, true).into()]);
        let mut columns = rows.columns().to_vec();
        columns.push(Arc::new(Int64Array::from_value(version, rows.num_rows())));
        let rows = RecordBatch::try_new(Schema::new(fields.collect::<Vec<_>>()).into(), columns)?;
        let unfinished = self.directory.join(UNFINISHED);
        let mut writer = FileWriter::try_new(
            BufWriter::with_capacity(1 << 16, File::create(&unfinished)?),
            rows.schema_ref(),
        )?;
        writer.write(&rows)?;
        writer.into_inner()?.into_inner()?.sync_data()?;
        std::fs::rename(unfinished, path)?;
        Ok(File::open(&self.directory)?.sync_all()?)
    }
}
