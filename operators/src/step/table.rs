//! A table that steps share.

use arrow::array::RecordBatch;

/// A table in memory, and what its columns are for.
#[derive(Debug, Clone)]
pub struct Table {
    /// What steps call it.
    pub name: String,
    /// Its entries.
    pub data: RecordBatch,
    /// The column that `sample` and `events` take weights from.
    pub weight: Option<String>,
    /// The column that `sample` gives and `lookup` matches.
    pub label: Option<String>,
    /// The columns that divide it into groups.
    pub group: Vec<String>,
}
