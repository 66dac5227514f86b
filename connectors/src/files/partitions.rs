//! Folders named `column=value`, in which Hive, pyarrow, DuckDB and Spark keep a column.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema, SchemaRef};
use percent_encoding::percent_decode_str;
use sortilege_engine::{Result, Source, Split, Splits};
use sortilege_operators::columns::batch_of;
use sortilege_operators::step::BatchSize;

use crate::codec::guard;

const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// One file's folders.
pub(super) struct Partitions {
    /// As they are written, each with its slash.
    pub(super) folders: String,
    /// Each with one value.
    columns: Vec<(String, ArrayRef)>,
}

fn pairs(found: &Path) -> impl Iterator<Item = (&str, &str)> {
    found.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='))
}

/// For each file, given the part of its path that was found. A column whose values are all whole
/// numbers is int64, and any other is text.
pub(super) fn of(files: &[(PathBuf, PathBuf)]) -> Vec<Partitions> {
    let integer = |text: &str| text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let all = files.iter().flat_map(|(_, found)| pairs(found));
    let texts: HashSet<_> = all
        .filter(|(_, value)| !NULLS.contains(value) && integer(value).is_none())
        .map(|(name, _)| name)
        .collect();
    let column = |(name, value): (&str, &str)| {
        let value = Some(value).filter(|value| !NULLS.contains(value));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let value: ArrayRef = match texts.contains(name) {
            true => Arc::new(StringArray::from_iter([value.map(decoded)])),
            false => Arc::new(Int64Array::from_iter([value.and_then(integer)])),
        };
        (decoded(name).into_owned(), value)
    };
    let own = |found| Partitions {
        folders: pairs(found).map(|(name, value)| format!("{name}={value}/")).collect(),
        columns: pairs(found).map(column).collect(),
    };
    files.iter().map(|(_, found)| own(found)).collect()
}

impl Partitions {
    /// The file with the columns that it does not hold itself.
    pub(super) fn add_to(mut self, file: Arc<dyn Source>) -> Arc<dyn Source> {
        let schema = file.schema();
        self.columns.retain(|(name, _)| schema.index_of(name).is_err());
        if self.columns.is_empty() { file } else { Arc::new(Partitioned { file, columns: self.columns }) }
    }
}

struct Partitioned {
    file: Arc<dyn Source>,
    columns: Vec<(String, ArrayRef)>,
}

impl Source for Partitioned {
    fn schema(&self) -> SchemaRef {
        let own = self.file.schema();
        let added = self
            .columns
            .iter()
            .map(|(name, value)| Arc::new(Field::new(name, value.data_type().clone(), true)));
        Arc::new(Schema::new_with_metadata(
            own.fields().iter().cloned().chain(added).collect::<Vec<_>>(),
            own.metadata().clone(),
        ))
    }

    fn rows(&self) -> Option<u64> {
        self.file.rows()
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let columns = self.columns.clone();
        let wanted = wanted.clone();
        let stored = wanted
            .fields()
            .iter()
            .filter(|field| columns.iter().all(|(name, _)| name != field.name()))
            .cloned();
        let splits = self.file.splits(&Arc::new(Schema::new(stored.collect::<Vec<_>>())), size)?;
        Ok(Split::map_batches(splits, move |origin, batch| {
            let mut stored = batch.columns().iter().cloned();
            let firsts = UInt32Array::from_value(0, batch.num_rows());
            let column = |field: &Arc<Field>| match columns.iter().find(|(name, _)| name == field.name()) {
                Some((_, value)) => Some(take(value, &firsts, None)),
                None => stored.next().map(Ok),
            };
            guard(origin, || {
                Ok(batch_of(
                    wanted.clone(),
                    wanted.fields().iter().filter_map(column).collect::<Result<_, _>>()?,
                    batch.num_rows(),
                )?)
            })
        }))
    }
}
