//! Shared tables, and the spelling of columns in text files.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use sortilege_connectors::{open_files, renamed};
use sortilege_engine::read_all;
use sortilege_operators::step::{self, Names, Problem, TYPE_NOTE};

use crate::{Error, Result};

/// A table that `sample`, `score`, `events` and `lookup` can name. It is held in memory.
///
/// ```
/// use sortilege::arrow::array::record_batch;
/// use sortilege::{Pipeline, RunOptions, Table, steps::Sample};
///
/// let offers = record_batch!(("offer", Utf8, ["tea", "cake"]), ("weight", Float64, [0.0, 2.0]))?;
/// let job = Pipeline::new().rows(1).table("offers", Table::of(offers).weight("weight").label("offer"));
/// let result = job.step(Sample::new().table("offers")).collect(&RunOptions::default())?;
/// assert_eq!(result.columns()[1..], *record_batch!(("sample", Utf8, ["cake"]))?.columns());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Table {
    data: Data,
    weight: Option<String>,
    label: Option<String>,
    group: Vec<String>,
}

#[derive(Debug, Clone)]
enum Data {
    Path(PathBuf),
    Batch(RecordBatch),
}

impl Table {
    /// The table in a file, a pattern's files or a directory.
    pub fn read(path: impl Into<PathBuf>) -> Self {
        Self { data: Data::Path(path.into()), weight: None, label: None, group: Vec::new() }
    }

    /// A table in memory.
    pub fn of(batch: RecordBatch) -> Self {
        Self { data: Data::Batch(batch), ..Self::read("") }
    }

    /// The column that `sample` and `events` take weights from.
    pub fn weight(self, column: impl Into<String>) -> Self {
        Self { weight: Some(column.into()), ..self }
    }

    /// The column that `sample` gives and `lookup` matches.
    pub fn label(self, column: impl Into<String>) -> Self {
        Self { label: Some(column.into()), ..self }
    }

    /// The columns that divide the table into groups, of which a step's `match` picks one.
    pub fn group(self, columns: impl Into<Names>) -> Self {
        Self { group: columns.into().as_slice().to_vec(), ..self }
    }

    /// Sets [`weight`](Self::weight), [`label`](Self::label) and [`group`](Self::group) at once, for
    /// callers that may lack any of them.
    pub fn roles(self, weight: Option<String>, label: Option<String>, group: Vec<String>) -> Self {
        Self { weight, label, group, ..self }
    }

    pub(crate) fn load(&self, name: &str) -> Result<Arc<step::Table>> {
        let data = match &self.data {
            Data::Path(path) => read_all(open_files(std::slice::from_ref(path), None)?.as_ref())?,
            Data::Batch(batch) => batch.clone(),
        };
        let Self { weight, label, group, .. } = self.clone();
        Ok(Arc::new(step::Table { name: name.into(), data, weight, label, group }))
    }
}

/// People retype the headers of text files. If `error` is about a column that such a file has in
/// another letter case, this gives the name there and the name wanted.
pub(crate) fn respelling<'a>(error: &'a Error, schema: &Schema) -> Option<(&'a str, &'a str)> {
    let Error::Pipeline { problem, .. } = error else { return None };
    let Problem::Unknown(unknown) = problem.as_ref() else { return None };
    let from_text =
        |name| schema.field_with_name(name).is_ok_and(|field| field.metadata().contains_key(TYPE_NOTE));
    unknown.respelled_column().filter(|(found, wanted)| from_text(found) && schema.index_of(wanted).is_err())
}

/// Renames a column of the first table to which [`respelling`] applies, if any.
pub(crate) fn respell_table(error: &Error, tables: &mut [Arc<step::Table>]) -> Option<()> {
    tables.iter_mut().find_map(|table| {
        let (from, to) = respelling(error, table.data.schema_ref())?;
        let data =
            RecordBatch::try_new(renamed(table.data.schema_ref(), from, to), table.data.columns().to_vec());
        Arc::make_mut(table).data = data.ok()?;
        Some(())
    })
}
