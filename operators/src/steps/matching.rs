//! Finds each row's entry or group in a shared table.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::FieldRef;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use hashbrown::HashMap;

use crate::Fault;
use crate::columns::equality;
use crate::columns::{groups, is_number};
use crate::gather::renumber;
use crate::kernels::{Bounds, exact_sum};
use crate::step::{Batch, Binder, Names, Problem, RowStatus, SettingError, Table};

const ABSENT: u32 = u32::MAX;

pub(super) fn invalid(table: &Table, problem: impl std::fmt::Display) -> SettingError {
    Problem::Invalid(format!("table `{}`: {problem}", table.name)).at("table")
}

/// A column of a table, which `setting` names.
pub(super) fn column(
    binder: &Binder,
    table: &Table,
    setting: &str,
    name: &str,
) -> Result<(FieldRef, ArrayRef), SettingError> {
    let field = binder.against(table.data.schema_ref()).read(setting, name)?.clone();
    Ok((field, table.data[name].clone()))
}

/// The row's columns that the setting `match` gives for a table's `keys`.
pub(super) fn bind_match(
    binder: &mut Binder,
    table: &Table,
    keys: &[String],
    matched: &Option<Names>,
) -> Result<Vec<String>, SettingError> {
    let columns = groups::bind(binder, "match", matched)?;
    if columns.len() != keys.len() {
        let keys =
            if keys.is_empty() { "no `group`".into() } else { format!("the key ({})", keys.join(", ")) };
        let problem = format!("it names {} columns, but table `{}` has {keys}", columns.len(), table.name);
        return Err(Problem::Invalid(problem).at("match"));
    }
    for (own, key) in columns.iter().zip(keys) {
        let (field, _) = column(binder, table, "table", key)?;
        binder.read_typed("match", own, "values of the same kind as the table's", |own| {
            equality::comparable(own, field.data_type())
        })?;
    }
    Ok(columns)
}

/// The fault of a row whose values in `columns` find nothing.
pub(super) fn unmatched(table: &str, columns: &[ArrayRef], row: usize) -> Result<Fault, ArrowError> {
    let values =
        columns.iter().map(|column| array_value_to_string(column, row)).collect::<Result<Vec<_>, _>>()?;
    Ok(Fault::Unmatched { table: table.into(), value: values.join(", ") })
}

/// Numbers the distinct keys of a table, and finds them again from columns of any fitting type.
#[derive(Debug)]
pub(super) struct Index {
    table: String,
    columns: Vec<String>,
    numbers: HashMap<u128, u32>,
    /// The same by position, if all codes are small.
    direct: Vec<u32>,
}

impl Index {
    /// Matches the setting `match` to a table's `keys`. Also returns the number of each entry's key.
    pub(super) fn bind(
        binder: &mut Binder,
        table: &Table,
        keys: &[String],
        matched: &Option<Names>,
    ) -> Result<(Self, Vec<u32>), SettingError> {
        let columns = bind_match(binder, table, keys, matched)?;
        let mut values = Vec::new();
        for key in keys {
            let column = table.data[key.as_str()].clone();
            if let Some(entry) =
                column.logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid))
            {
                return Err(invalid(table, format!("column `{key}` is null in row {entry}")));
            }
            values.push(column);
        }
        let mut ids = equality::codes(&values).map_err(|cause| invalid(table, cause))?;
        ids.resize(table.data.num_rows(), 0);
        let mut numbers = HashMap::new();
        let mut number = |id| {
            let next = numbers.len() as u32;
            *numbers.entry(id).or_insert(next)
        };
        let entries = ids.into_iter().map(&mut number).collect();
        let reach = numbers
            .keys()
            .max()
            .filter(|&&code| code < 4 * numbers.len() as u128 + 256)
            .map_or(0, |code| code + 1);
        let direct = (0..reach).map(|code| numbers.get(&code).copied().unwrap_or(ABSENT)).collect();
        Ok((Self { table: table.name.clone(), columns, numbers, direct }, entries))
    }

    /// The numbers of a column of small integers or of a dictionary, if all are found.
    fn look_up(&self, column: &ArrayRef) -> Result<Option<Vec<u32>>, ArrowError> {
        Ok(match column.data_type() {
            DataType::Int32 => renumber(&self.direct, column.as_primitive::<Int32Type>().values()),
            DataType::Int64 => renumber(&self.direct, column.as_primitive::<Int64Type>().values()),
            _ if let Some(labels) = column
                .as_dictionary_opt::<Int32Type>()
                .filter(|labels| labels.values().len() <= labels.len()) =>
            {
                let codes = equality::codes(std::slice::from_ref(labels.values()))?;
                let numbers: Vec<_> =
                    codes.iter().map(|code| self.numbers.get(code).copied().unwrap_or(ABSENT)).collect();
                renumber(&numbers, labels.keys().values())
            }
            _ => None,
        })
    }

    /// The number of each row's key. A row with a null there gets null outputs.
    pub(super) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<u32>, ArrowError> {
        let columns = batch.columns_named(&self.columns)?;
        columns.iter().for_each(|column| status.skip(column.logical_nulls().as_ref()));
        if let [column] = &columns[..]
            && let Some(found) = self.look_up(column)?
        {
            return Ok(found);
        }
        let mut found = vec![0; batch.rows()];
        for (row, id) in equality::codes(&columns)?.iter().enumerate() {
            match self.numbers.get(id) {
                Some(&number) => found[row] = number,
                None if status.is_good(row) => {
                    status.report(row, &self.columns[0], unmatched(&self.table, &columns, row)?)
                }
                None => {}
            }
        }
        Ok(found)
    }
}

/// A table's entries, group after group and otherwise in their order.
#[derive(Debug)]
pub(super) struct WeightedGroups {
    /// Each entry's row in the table.
    pub(super) rows: UInt32Array,
    pub(super) bounds: Bounds,
    /// A null weight is 0.
    pub(super) weights: Vec<f64>,
    pub(super) totals: Vec<f64>,
}

/// A weighted table, and how rows pick a group of it.
#[derive(Debug)]
pub(super) struct GroupMatch {
    pub(super) table: Arc<Table>,
    pub(super) groups: WeightedGroups,
    index: Index,
}

impl GroupMatch {
    /// Without `matched`, the whole table is one group.
    pub(super) fn bind(
        binder: &mut Binder,
        name: &str,
        matched: &Option<Names>,
    ) -> Result<Self, SettingError> {
        let table = binder.table(name)?;
        let keys = table.keys("sample", matched);
        let (index, numbers) = Index::bind(binder, &table, &keys, matched)?;
        let weight = table.weight.as_ref().ok_or_else(|| invalid(&table, "it needs a `weight`"))?;
        binder.against(table.data.schema_ref()).read_typed("table", weight, "numbers", is_number)?;
        let weights = table.weights(weight).map_err(|problem| invalid(&table, problem))?;
        let mut rows: Vec<_> = (0..numbers.len() as u32).collect();
        rows.sort_by_key(|&row| numbers[row as usize]);
        let bounds = Bounds::from_lengths(
            rows.chunk_by(|&a, &b| numbers[a as usize] == numbers[b as usize]).map(<[_]>::len),
        );
        let weights: Vec<_> = rows.iter().map(|&row| weights[row as usize]).collect();
        let totals = (0..bounds.rows()).map(|group| exact_sum::sum(&weights[bounds.range(group)])).collect();
        Ok(Self { table, groups: WeightedGroups { rows: rows.into(), bounds, weights, totals }, index })
    }

    /// Each row's group.
    pub(super) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<u32>, ArrowError> {
        self.index.read(batch, status)
    }

    /// A column of the table, in the order of the entries.
    pub(super) fn column(
        &self,
        binder: &Binder,
        setting: &str,
        name: &str,
    ) -> Result<(FieldRef, ArrayRef), SettingError> {
        let (field, values) = column(binder, &self.table, setting, name)?;
        Ok((field, take(&values, &self.groups.rows, None).map_err(|cause| invalid(&self.table, cause))?))
    }
}
