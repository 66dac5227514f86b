//! Shared tables.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use sortilege_connectors::{ReadOptions, TextOptions, open_source};
use sortilege_engine::read_all;
use sortilege_operators::step::{self, Names};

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
    text: TextOptions,
}

#[derive(Debug, Clone)]
enum Data {
    Path(PathBuf),
    Batch(RecordBatch),
}

impl Table {
    /// The table in a file, a pattern's files or a directory.
    pub fn read(path: impl Into<PathBuf>) -> Self {
        Self {
            data: Data::Path(path.into()),
            weight: None,
            label: None,
            group: Vec::new(),
            text: TextOptions::default(),
        }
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

    /// Says what cannot be told from a text file, such as which lines are comments.
    pub fn text(self, text: TextOptions) -> Self {
        Self { text, ..self }
    }

    pub(crate) fn load(&self, name: &str) -> Result<Arc<step::Table>> {
        let data = match &self.data {
            Data::Path(path) => {
                let options = ReadOptions { text: self.text, stream: Some(false), ..ReadOptions::default() };
                let source = open_source(std::slice::from_ref(path), &options)?;
                if source.is_endless() {
                    return Err(Error::invalid(path.display(), "a table must have an end"));
                }
                read_all(source.as_ref())?
            }
            Data::Batch(batch) => batch.clone(),
        };
        let Self { weight, label, group, .. } = self.clone();
        Ok(Arc::new(step::Table { name: name.into(), data, weight, label, group }))
    }
}
