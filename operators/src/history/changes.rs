//! Checks batches of changes, and packs them as entries.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;

use super::Time;
use super::entries::{Change, Entries, Given, PackedRows};
use crate::columns::order::sort_keys;
use crate::columns::{Limits, batch_of, doubles, equality, is_number, keys, nested};
use crate::step::{Table, Unknown};

/// Why changes, or a table's settings, are refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ChangeError {
    #[error("a table that changes needs a `label`")]
    NoLabel,
    #[error(transparent)]
    Unknown(#[from] Unknown),
    #[error("column `{0}` is missing")]
    Missing(String),
    #[error("column `{column}` has type {found}, but must hold {expected}")]
    Type { column: String, found: DataType, expected: String },
    #[error("row {row}: {problem}")]
    Row { row: usize, problem: String },
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

/// A table's columns, and what they are for.
pub struct Layout {
    /// That of its changes.
    pub schema: SchemaRef,
    /// The column of their times. Without one, steps see the latest version.
    pub time: Option<String>,
    /// The column that marks removals.
    pub deleted: Option<String>,
    /// The label, and then the group.
    names: Vec<String>,
    weight: Option<String>,
    /// The columns of each arrangement.
    pub(super) keys: Vec<Vec<String>>,
    converter: RowConverter,
}

/// A batch of changes that has been checked.
pub struct Changes {
    /// With the table's columns and types.
    pub batch: RecordBatch,
    /// For each arrangement, the changes of each key in the order in which they were given.
    pub(super) by_key: Vec<HashMap<u128, Vec<Change>>>,
}

/// The changes that are packed at a time, which bounds the memory that this takes beyond its result.
const PACKED_ROWS: usize = 1 << 16;

fn wrong_type(column: &str, found: &DataType, expected: impl ToString) -> ChangeError {
    ChangeError::Type { column: column.into(), found: found.clone(), expected: expected.to_string() }
}

impl Layout {
    /// `keys` are the sets of columns that steps will match on.
    pub fn new(
        table: &Table,
        time: Option<String>,
        deleted: Option<String>,
        keys: Vec<Vec<String>>,
    ) -> Result<Self, ChangeError> {
        let names: Vec<_> = [table.label.clone().ok_or(ChangeError::NoLabel)?]
            .into_iter()
            .chain(table.group.clone())
            .collect();
        let given = table.data.schema_ref().fields();
        let check = |name: &String, expected: &str, fits: fn(&DataType) -> bool| {
            let unknown = || Unknown::new("column", name, given.iter().map(|field| field.name()));
            let found = given.find(name).ok_or_else(unknown)?.1.data_type();
            fits(found).then_some(()).ok_or_else(|| wrong_type(name, found, expected))
        };
        names.iter().try_for_each(|name| check(name, keys::KEY_TYPES, keys::is_key))?;
        table.weight.iter().try_for_each(|name| check(name, "numbers", is_number))?;
        time.iter().try_for_each(|name| check(name, "numbers or times", Time::fits))?;
        // The first entries of a live table need no column for removals, but its changes do.
        let added = deleted.iter().filter(|name| time.is_none() && given.find(name).is_none());
        let added: Vec<_> = added.map(|name| Field::new(name, DataType::Boolean, true)).collect();
        let is_flag =
            |found: &DataType| matches!(found, DataType::Boolean | DataType::Null) || found.is_integer();
        deleted.iter().filter(|_| added.is_empty()).try_for_each(|name| check(name, "booleans", is_flag))?;
        let fields = given.iter().map(|field| {
            let data_type = match field.data_type() {
                // Whole weights at the start must not rule out fractions later.
                _ if time.is_none() && table.weight.as_ref() == Some(field.name()) => DataType::Float64,
                _ if deleted.as_ref() == Some(field.name()) => DataType::Boolean,
                DataType::Dictionary(_, values) => values.as_ref().clone(),
                other => other.clone(),
            };
            Field::new(field.name(), data_type, true)
        });
        let schema = Schema::new(fields.chain(added).collect::<Vec<_>>());
        let converter = RowConverter::new(
            schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect(),
        )?;
        Ok(Self {
            schema: schema.into(),
            time,
            deleted,
            names,
            weight: table.weight.clone(),
            keys,
            converter,
        })
    }

    /// What decides which entries a set of changes leaves: the label, the group and `deleted`.
    pub fn identity(&self) -> String {
        serde_json::json!([self.names, self.deleted]).to_string()
    }

    /// The arrangement by these columns.
    pub(crate) fn arrangement(&self, columns: &[String]) -> Option<usize> {
        self.keys.iter().position(|own| own == columns)
    }

    /// The columns of some entries.
    pub(crate) fn unpack<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Entries, usize)>,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let parser = self.converter.parser();
        let mut weights = Vec::new();
        let mut columns = self.converter.convert_rows(entries.map(|(entries, at)| {
            weights.push(entries.weights[at]);
            parser.parse(entries.rows.columns(at))
        }))?;
        self.put_weights(&mut columns, || weights);
        Ok(columns)
    }

    /// Float weights are packed as zeros, so that rows which differ only in them are equal.
    fn put_weights(&self, columns: &mut [ArrayRef], weights: impl FnOnce() -> Vec<f64>) {
        let found = self.weight.as_ref().and_then(|name| self.schema.fields().find(name));
        if let Some((at, _)) = found.filter(|(_, field)| *field.data_type() == DataType::Float64) {
            columns[at] = Arc::new(Float64Array::new(weights().into(), columns[at].nulls().cloned()));
        }
    }

    /// Checks every row, so that a batch is taken whole or not at all.
    pub fn check(&self, given: &RecordBatch) -> Result<Changes, ChangeError> {
        let rows = given.num_rows();
        let batch = self.conform(given)?;
        let deletes = self.deletes(&batch)?;
        let mut by_key = vec![HashMap::<_, Vec<_>>::new(); self.keys.len()];
        for first in (0..rows).step_by(PACKED_ROWS) {
            let count = PACKED_ROWS.min(rows - first);
            let own = batch.slice(first, count);
            let changes = self.pack(&own, deletes.slice(first, count), first)?;
            for (arrangement, names) in by_key.iter_mut().zip(&self.keys) {
                let mut keys = equality::codes(
                    &names.iter().map(|name| own[name.as_str()].clone()).collect::<Vec<_>>(),
                )?;
                keys.resize(count, 0);
                keys.into_iter()
                    .zip(&changes)
                    .for_each(|(key, change)| arrangement.entry(key).or_default().push(change.clone()));
            }
        }
        Ok(Changes { batch, by_key })
    }

    /// `first` is the number of the first row in messages.
    fn pack(
        &self,
        batch: &RecordBatch,
        deletes: BooleanBuffer,
        first: usize,
    ) -> Result<Vec<Change>, ChangeError> {
        let rows = batch.num_rows();
        let named =
            |names: &[String]| names.iter().map(|name| batch[name.as_str()].clone()).collect::<Vec<_>>();
        let refuse = |row: usize, problem| Err(ChangeError::Row { row: first + row, problem });
        for name in &self.names {
            if let Some(row) =
                batch[name.as_str()].logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid))
            {
                return refuse(row, format!("`{name}` is null"));
            }
        }
        let mut times = vec![Time::START; rows];
        if let Some(name) = &self.time {
            for (row, time) in Time::of_column(&batch[name.as_str()])?.into_iter().enumerate() {
                let Some(time) = time else { return refuse(row, format!("`{name}` is null or NaN")) };
                times[row] = time;
            }
        }
        let mut weights = vec![0.0; rows];
        if let Some(name) = &self.weight {
            let limits = Limits::not_negative(0.0);
            for (row, weight) in
                doubles(&batch[name.as_str()])?.iter().enumerate().filter(|(row, _)| !deletes.value(*row))
            {
                weights[row] = weight.unwrap_or(0.0);
                if !(limits.accepts)(weights[row]) {
                    return refuse(row, limits.fault(name, weights[row]).to_string());
                }
            }
        }
        let mut columns = batch.columns().to_vec();
        self.put_weights(&mut columns, || vec![0.0; rows]);
        let columns = self.converter.convert_columns(&columns)?;
        let names = sort_keys(&named(&self.names), &[])?;
        let mut packed = PackedRows::with_capacity(rows, names.lengths().chain(columns.lengths()).sum());
        names.iter().zip(&columns).for_each(|(name, columns)| packed.push(name.data(), columns.data()));
        let runs = || times.chunk_by(|a, b| a == b);
        let entries = Entries { weights, rows: packed.into() };
        let source = Arc::new(Given { entries, deletes, times: runs().map(|run| run[0]).collect() });
        let numbers = (0..).zip(runs()).flat_map(|(number, run)| std::iter::repeat_n(number, run.len()));
        Ok((0..).zip(numbers).map(|(row, run)| Change { source: source.clone(), row, run }).collect())
    }

    fn deletes(&self, changes: &RecordBatch) -> Result<BooleanBuffer, ArrowError> {
        Ok(match self.deleted.as_ref().and_then(|name| changes.column_by_name(name)) {
            Some(flags) => nested::rows_that_are(true, &cast(flags, &DataType::Boolean)?),
            None => BooleanBuffer::new_unset(changes.num_rows()),
        })
    }

    /// The table's columns in its types. Removals need only their names.
    pub fn conform(&self, given: &RecordBatch) -> Result<RecordBatch, ChangeError> {
        let deletes = self.deletes(given)?;
        let fields = self.schema.fields();
        if let Some(other) =
            given.schema_ref().fields().iter().find(|field| fields.find(field.name()).is_none())
        {
            return Err(Unknown::new("column", other.name(), fields.iter().map(|field| field.name())).into());
        }
        let column = |field: &Arc<Field>| match given.column_by_name(field.name()) {
            _ if self.deleted.as_ref() == Some(field.name()) => {
                Ok(Arc::new(BooleanArray::from(deletes.clone())) as ArrayRef)
            }
            Some(column) => converted(field, column),
            None if deletes.count_set_bits() == deletes.len() && !self.names.contains(field.name()) => {
                Ok(new_null_array(field.data_type(), deletes.len()))
            }
            None => Err(ChangeError::Missing(field.name().clone())),
        };
        Ok(batch_of(
            self.schema.clone(),
            fields.iter().map(column).collect::<Result<_, _>>()?,
            given.num_rows(),
        )?)
    }
}

/// A column in the field's type, unless that would change a value by more than the rounding of a float.
fn converted(field: &Field, column: &ArrayRef) -> Result<ArrayRef, ChangeError> {
    let found = column.data_type();
    let wanted = field.data_type();
    let refused = || wrong_type(field.name(), found, wanted);
    if found == wanted {
        return Ok(column.clone());
    }
    if !(equality::comparable(found, wanted) || (found.is_nested() && wanted.is_nested())) {
        return Err(refused());
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let result = cast_with_options(column, wanted, &strict).map_err(|_| refused())?;
    if !wanted.is_floating() && !wanted.is_nested() {
        let [before, after] = [column, &result].map(|values| equality::codes(std::slice::from_ref(values)));
        if before?
            .into_iter()
            .zip(after?)
            .enumerate()
            .any(|(row, (before, after))| before != after && result.is_valid(row))
        {
            return Err(refused());
        }
    }
    Ok(result)
}
