//! A table that takes changes while it is served, and the record from which it can be made again.
//!
//! The record has a file for each version, which appears whole or not at all.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::FileWriter;
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, read_all};
use sortilege_operators::history::{Changes, History};

use crate::{Failure, open_files};

/// The record's column of versions.
const VERSION: &str = "version";
/// Readers pass over names that begin with a dot.
const LOCK: &str = ".lock";
const UNFINISHED: &str = ".unfinished";

/// A live table of a server.
pub struct LiveTable {
    pub(super) name: String,
    pub(super) history: Arc<History>,
    directory: PathBuf,
    /// Its lock on the file keeps other servers out, and the mutex other writers.
    lock: Mutex<File>,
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
        let table = Self { name: name.into(), history, directory, lock: lock.into() };
        if table.replay()? == 0 {
            table.commit(&table.check(first)?, 0)?;
        }
        Ok(table)
    }

    fn path(&self, version: i64) -> PathBuf {
        self.directory.join(format!("{version:012}.arrow"))
    }

    /// Applies the versions on record, and returns how many there are.
    fn replay(&self) -> Result<i64> {
        let files = std::fs::read_dir(&self.directory)
            .map_err(|cause| Error::read(self.directory.display(), cause))?;
        let last = files
            .flatten()
            .filter_map(|file| file.file_name().to_str()?.strip_suffix(".arrow")?.parse::<i64>().ok())
            .max();
        for version in 0..=last.unwrap_or(-1) {
            let path = self.path(version);
            let mut rows = read_all(open_files(std::slice::from_ref(&path), None)?.as_ref())?;
            let column =
                rows.schema_ref().index_of(VERSION).map_err(|cause| Error::read(path.display(), cause))?;
            rows.remove_column(column);
            let changes =
                self.history.layout.check(&rows).map_err(|cause| Error::read(path.display(), cause))?;
            self.history.replace(&changes, version);
        }
        Ok(last.map_or(0, |last| last + 1))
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
        let _writing = self.lock.lock();
        let version = self.history.version().number + 1;
        self.commit(&changes, version).map(|()| version)
    }

    fn commit(&self, changes: &Changes, version: i64) -> Result<()> {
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
