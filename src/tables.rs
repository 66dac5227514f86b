//! Shared tables.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
#[cfg(feature = "flight")]
use sortilege_connectors::flight::LiveTable;
use sortilege_connectors::{ColumnTypes, ReadOptions, TextOptions, feed_table, open_source};
use sortilege_engine::{Source, Step, read_all};
use sortilege_operators::history::{History, Layout};
use sortilege_operators::step::{self, Names};
use sortilege_operators::steps::Span;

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
#[derive(Clone)]
#[must_use]
pub struct Table {
    data: Data,
    weight: Option<String>,
    label: Option<String>,
    group: Vec<String>,
    time: Option<String>,
    deleted: Option<String>,
    lateness: Option<Span>,
    is_live: bool,
    pub(crate) reading: ReadOptions,
}

impl std::fmt::Debug for Table {
    /// The settings for reading are left out, as they may hold a password.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table").field("data", &self.data).finish_non_exhaustive()
    }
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
            time: None,
            deleted: None,
            lateness: None,
            is_live: false,
            reading: ReadOptions::default(),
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
        Self { reading: ReadOptions { text, ..self.reading }, ..self }
    }

    /// Makes each row a change at the time in this column, which replaces the entry with its group and
    /// label. Steps then need `as_of`.
    pub fn time(self, column: impl Into<String>) -> Self {
        Self { time: Some(column.into()), ..self }
    }

    /// The boolean column that marks the changes which remove their entries.
    pub fn deleted(self, column: impl Into<String>) -> Self {
        Self { deleted: Some(column.into()), ..self }
    }

    /// Promises that no row asks for a time that is further than this before one that an earlier row asked for.
    /// A table from a topic then forgets older changes.
    pub fn lateness(self, length: Span) -> Self {
        Self { lateness: Some(length), ..self }
    }

    /// Says whether a server takes changes to it.
    pub fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    /// The table's rows, unless they come from a topic.
    pub fn rows(&self) -> Result<Option<RecordBatch>> {
        if matches!(&self.data, Data::Path(path) if path.starts_with("kafka://")) {
            return Ok(None);
        }
        self.open("").map(|(table, _)| Some(table.data))
    }

    /// The same table with other rows.
    pub fn with_rows(self, rows: RecordBatch) -> Self {
        Self { data: Data::Batch(rows), ..self }
    }

    /// Declares the types of columns of text.
    pub fn types(self, types: ColumnTypes) -> Self {
        Self { reading: ReadOptions { types, ..self.reading }, ..self }
    }

    /// The rows that are known now, and the topic that the others will come from.
    fn open(&self, name: &str) -> Result<(step::Table, Option<Arc<dyn Source>>)> {
        let mut topic = None;
        let data = match &self.data {
            Data::Path(path) => {
                let options = ReadOptions { stream: Some(false), ..self.reading.clone() };
                let source = open_source(std::slice::from_ref(path), &options)?;
                if self.time.is_some() && !source.partitions().is_empty() {
                    let schema = source.schema();
                    let fields = schema.fields().iter().filter(|field| !source.key().contains(field.name()));
                    let data =
                        RecordBatch::new_empty(Schema::new(fields.cloned().collect::<Vec<_>>()).into());
                    topic = Some(source);
                    data
                } else if source.is_endless() {
                    return Err(Error::invalid(path.display(), "a table must have an end, or a `time`"));
                } else {
                    read_all(source.as_ref())?
                }
            }
            Data::Batch(batch) => batch.clone(),
        };
        let Self { weight, label, group, .. } = self.clone();
        Ok((
            step::Table { name: name.into(), data, weight, label, group, history: None, is_live: false },
            topic,
        ))
    }

    /// An empty history that is arranged for the steps, if the table changes.
    fn history(&self, table: &step::Table, steps: &[Step]) -> Result<Option<Arc<History>>> {
        let refuse =
            |problem: &dyn std::fmt::Display| Error::invalid(format!("table `{}`", table.name), problem);
        match (&self.time, self.is_live) {
            (Some(_), true) => {
                return Err(refuse(&"`live` cannot be combined with `time`, as its times are its versions"));
            }
            (None, _) if self.lateness.is_some() => return Err(refuse(&"`lateness` needs `time`")),
            (None, false) if self.deleted.is_some() => {
                return Err(refuse(&"`deleted` needs `time` or `live`"));
            }
            (None, false) => return Ok(None),
            _ => {}
        }
        let mut keys = Vec::new();
        steps.iter().for_each(|step| note_keys(table, &step.operator.with_op(), &mut keys));
        let layout = Layout::new(table, self.time.clone(), self.deleted.clone(), keys)
            .map_err(|cause| refuse(&cause))?;
        Ok(Some(Arc::new(History::new(layout))))
    }

    pub(crate) fn load(&self, name: &str, steps: &[Step]) -> Result<Arc<step::Table>> {
        let (mut table, topic) = self.open(name)?;
        if let Some(history) = self.history(&table, steps)? {
            let changes = history
                .layout
                .check(&table.data)
                .map_err(|cause| Error::invalid(format!("table `{name}`"), cause))?;
            table.data = changes.batch.clone();
            history.extend(changes);
            let lateness = self.lateness.as_ref().zip(self.time.as_deref());
            let lateness = lateness
                .map(|(length, time)| length.whole_length(table.data[time].data_type()))
                .transpose()
                .map_err(|problem| Error::invalid(format!("`lateness` of table `{name}`"), problem))?;
            let label = self.label.as_deref().unwrap_or_default();
            topic.map(|topic| feed_table(name, topic, &history, label, lateness)).transpose()?;
            table.history = Some(history);
        }
        Ok(table.into())
    }
}

#[cfg(feature = "flight")]
impl Table {
    pub(crate) fn is_live(&self) -> bool {
        self.is_live
    }

    /// Whether reading it again can give other entries. A topic with a `time` is followed anyway.
    pub(crate) fn is_reloadable(&self) -> bool {
        matches!(&self.data, Data::Path(path) if !(self.is_live || (self.time.is_some() && path.starts_with("kafka://"))))
    }

    /// As [`load`](Self::load), with what takes a server's changes.
    pub(crate) fn load_live(
        &self,
        name: &str,
        steps: &[Step],
        record: &std::path::Path,
    ) -> Result<(Arc<step::Table>, LiveTable)> {
        let (table, _) = self.open(name)?;
        let history = self.history(&table, steps)?.ok_or_else(|| Error::invalid(name, "it is not live"))?;
        let live = LiveTable::open(name, history.clone(), &table.data, record)?;
        let data = RecordBatch::new_empty(history.layout.schema.clone());
        Ok((step::Table { data, history: Some(history), is_live: true, ..table }.into(), live))
    }
}

/// Adds the columns that a step, or one inside it, matches a table on.
fn note_keys(table: &step::Table, step: &toml::Table, keys: &mut Vec<Vec<String>>) {
    let text = |setting| step.get(setting).and_then(toml::Value::as_str);
    if text("table") == Some(&table.name) {
        let matched = step.get("match").and_then(|names| names.clone().try_into().ok());
        let own = table.keys(text("op").unwrap_or_default(), &matched);
        if !keys.contains(&own) {
            keys.push(own);
        }
    }
    let inner = step
        .get("step")
        .map_or(&[][..], |steps| steps.as_array().map_or(std::slice::from_ref(steps), |all| all));
    inner.iter().filter_map(toml::Value::as_table).for_each(|step| note_keys(table, step, keys));
}
