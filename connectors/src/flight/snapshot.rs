//! A live table's entries at one version, from which a restart goes on instead of reading the whole record.
//!
//! It follows from the record, so a server that finds none, or an unsound one, only takes longer to start.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use sortilege_operators::columns::join_batches;
use sortilege_operators::history::{Layout, Version};

use crate::Failure;

/// Readers of the record pass over names that begin with a dot.
const NAME: &str = ".snapshot";
const UNFINISHED: &str = ".snapshot-unfinished";
const VERSION: &str = "sortilege.table_version";
const IDENTITY: &str = "sortilege.table_identity";

pub(super) fn write(directory: &Path, layout: &Layout, version: &Version) -> Result<(), Failure> {
    let Some(batches) = version.entries(layout) else { return Ok(()) };
    let unfinished = directory.join(UNFINISHED);
    let mut writer = FileWriter::try_new(BufWriter::new(File::create(&unfinished)?), &layout.schema)?;
    writer.write_metadata(VERSION, version.number.to_string());
    writer.write_metadata(IDENTITY, layout.identity());
    for batch in batches {
        writer.write(&batch?)?;
    }
    writer.into_inner()?.into_inner()?.sync_data()?;
    Ok(std::fs::rename(unfinished, directory.join(NAME))?)
}

/// The version and its entries.
pub(super) fn read(directory: &Path, layout: &Layout) -> Result<(i64, RecordBatch), Failure> {
    let reader = FileReader::try_new_buffered(File::open(directory.join(NAME))?, None)?;
    let version = reader.custom_metadata().get(VERSION).ok_or("it has no version")?.parse()?;
    if reader.custom_metadata().get(IDENTITY) != Some(&layout.identity()) {
        return Err("it was made with another label or group".into());
    }
    let schema = reader.schema();
    Ok((version, join_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?))
}

/// It must not outlive the versions that it was made from.
pub(super) fn remove(directory: &Path) -> std::io::Result<()> {
    let path = directory.join(NAME);
    if path.try_exists()? { std::fs::remove_file(path) } else { Ok(()) }
}
