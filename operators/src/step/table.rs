//! A table that steps share.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::{Names, Problem, Unknown};
use crate::columns::{Limits, doubles, is_number};
use crate::history::History;

/// A table in memory, and what its columns are for.
#[derive(Debug, Clone)]
pub struct Table {
    /// What steps call it.
    pub name: String,
    /// Its entries; or if it has a `history`, the changes that were known at the start.
    pub data: RecordBatch,
    /// The column that `sample` and `events` take weights from.
    pub weight: Option<String>,
    /// The column that `sample` gives and `lookup` matches.
    pub label: Option<String>,
    /// The columns that divide it into groups.
    pub group: Vec<String>,
    /// Its changes, if it has any.
    pub history: Option<Arc<History>>,
    /// Whether a server adds to those, so that each answer says which version it saw.
    pub is_live: bool,
}

impl Table {
    /// The column in which an answer has a live table's version.
    pub fn version_column(&self) -> String {
        format!("{}_version", self.name)
    }

    /// The columns that the `match` of a step of kind `op` stands for.
    pub fn keys(&self, op: &str, matched: &Option<Names>) -> Vec<String> {
        let label = self.label.iter().filter(|_| op == "lookup");
        let is_grouped = matched.as_ref().is_some_and(|names| op != "lookup" || names.as_slice().len() > 1);
        self.group.iter().filter(|_| is_grouped).chain(label).cloned().collect()
    }

    /// The weight of each entry, with 0 for a null.
    pub(crate) fn weights(&self, column: &str) -> Result<Vec<f64>, String> {
        let values = &self.data[column];
        let weights = doubles(values).ok().filter(|_| is_number(values.data_type()));
        let weights = weights.ok_or_else(|| format!("column `{column}` must hold numbers"))?;
        let weights: Vec<_> = weights.iter().map(|weight| weight.unwrap_or(0.0)).collect();
        let limits = Limits::not_negative(0.0);
        match weights.iter().position(|&weight| !(limits.accepts)(weight)) {
            Some(row) => Err(format!("row {row}: {}", limits.fault(column, weights[row]))),
            None if weights.is_empty() => Err("it has no rows".into()),
            None => Ok(weights),
        }
    }

    /// Checks what can be checked without a step: that its roles name columns, and that its weights are sound.
    pub fn check_roles(&self) -> Result<(), Problem> {
        let fields = self.data.schema_ref().fields();
        if let Some(name) =
            self.weight.iter().chain(&self.label).chain(&self.group).find(|name| fields.find(name).is_none())
        {
            return Err(Unknown::new("column", name, fields.iter().map(|field| field.name())).into());
        }
        let mut weights = self.weight.iter().filter(|_| self.history.is_none());
        weights.try_for_each(|column| self.weights(column).map(drop)).map_err(Problem::Invalid)
    }
}
