//! Settings that may be a vector or a matrix.

use arrow::array::Array;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::columns::Limits;
use crate::columns::{NumberSetting, doubles, is_number, nested};
use crate::expression::Expression;
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, Number, Problem, RowStatus, SettingError, SettingKind, SettingValue};

/// A setting's name, with the limits of its numbers.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) setting: &'static str,
    pub(super) limits: Limits,
    pub(super) is_required: bool,
}

/// A number, a column or an expression, or a list of those.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, a column name or a list of them")]
pub enum Parameter {
    /// A column may hold lists.
    One(Number),
    /// A matrix is a list of rows.
    List(Vec<Parameter>),
}

impl SettingValue for Parameter {
    const KIND: SettingKind = SettingKind::List;
}

impl<T: Into<Number>> From<T> for Parameter {
    fn from(number: T) -> Self {
        Self::One(number.into())
    }
}

impl<T: Into<Parameter>> FromIterator<T> for Parameter {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl Parameter {
    fn flattened(self) -> Vec<Number> {
        match self {
            Self::One(number) => vec![number],
            Self::List(items) => items.into_iter().flat_map(Self::flattened).collect(),
        }
    }

    pub(super) fn bind_scalar(self, binder: &mut Binder, slot: Slot) -> Result<NumberSetting, SettingError> {
        match &self.flattened()[..] {
            [number] => NumberSetting::bind(binder, slot.setting, &Some(number.clone()), slot.limits),
            _ => Err(Problem::Invalid("it must be one number or column".into()).at(slot.setting)),
        }
    }
}

/// A vector for each row.
pub(super) struct VectorSetting {
    slot: Slot,
    form: Form,
}

enum Form {
    Listed(Vec<NumberSetting>),
    /// With its text.
    Lists(String, Expression),
}

/// A batch's vectors, all within their limits.
pub(super) struct VectorValues {
    values: Vec<f64>,
    /// `None` if all rows have the same.
    bounds: Option<Bounds>,
}

impl VectorValues {
    pub(super) fn row(&self, row: usize) -> &[f64] {
        self.bounds.as_ref().map_or(&self.values, |bounds| &self.values[bounds.range(row)])
    }
}

impl VectorSetting {
    pub(super) fn bind(binder: &mut Binder, slot: Slot, parameter: Parameter) -> Result<Self, SettingError> {
        let form = match parameter {
            Parameter::One(Number::Column(text)) => {
                let lists = Expression::of_setting(binder, slot.setting, &text)?;
                if nested::item(&lists.data_type).is_none() || !is_number(nested::leaf_type(&lists.data_type))
                {
                    return Err(lists.wrong_type(binder, slot.setting, &text, "lists of numbers"));
                }
                let constant = lists
                    .constant
                    .as_ref()
                    .and_then(|list| doubles(&nested::flatten(list).ok()?).ok()?.iter().collect());
                match constant {
                    Some(numbers) => return Self::bind(binder, slot, numbers),
                    None => Form::Lists(text, lists),
                }
            }
            listed => {
                let bind = |number| NumberSetting::bind(binder, slot.setting, &Some(number), slot.limits);
                Form::Listed(listed.flattened().into_iter().map(bind).collect::<Result<_, _>>()?)
            }
        };
        match &form {
            Form::Listed(numbers) if numbers.is_empty() => {
                Err(Problem::Invalid("it must not be empty".into()).at(slot.setting))
            }
            _ => Ok(Self { slot, form }),
        }
    }

    /// The vector, if it is the same for all rows.
    pub(super) fn constant(&self) -> Option<Vec<f64>> {
        let Form::Listed(numbers) = &self.form else { return None };
        numbers.iter().map(NumberSetting::constant).collect()
    }

    /// The column's name, or else the setting's.
    pub(super) fn place(&self) -> &str {
        if let Form::Lists(name, _) = &self.form { name } else { self.slot.setting }
    }

    /// The length of the longest vector.
    pub(super) fn longest(&self, batch: &Batch) -> usize {
        match &self.form {
            Form::Listed(numbers) => numbers.len(),
            Form::Lists(text, lists) => {
                lists.evaluate(batch, text, &mut RowStatus::new(batch.rows())).map_or(0, |column| {
                    let bounds = leaf_bounds(&column);
                    (0..bounds.rows()).map(|row| bounds.range(row).len()).max().unwrap_or(0)
                })
            }
        }
    }

    pub(super) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<VectorValues, ArrowError> {
        let (name, lists) = match &self.form {
            _ if let Some(values) = self.constant() => return Ok(VectorValues { values, bounds: None }),
            Form::Listed(numbers) => {
                let columns =
                    numbers.iter().map(|number| number.read(batch, status)).collect::<Result<Vec<_>, _>>()?;
                let values = (0..batch.rows())
                    .flat_map(|row| columns.iter().map(move |column| column.get(row)))
                    .collect();
                return Ok(VectorValues {
                    values,
                    bounds: Some(Bounds::Fixed { rows: batch.rows(), width: columns.len() }),
                });
            }
            Form::Lists(text, lists) => (text, lists),
        };
        let Slot { setting, limits, .. } = self.slot;
        let column = &lists.evaluate(batch, name, status)?;
        let bounds = leaf_bounds(column);
        let null = || Fault::NullSetting { setting: setting.into() };
        (0..column.len()).filter(|&row| column.is_null(row)).for_each(|row| status.report(row, name, null()));
        let leaves = doubles(&nested::flatten(column)?)?;
        let checked = leaves.iter().enumerate().map(|(at, value)| {
            value.filter(|&value| (limits.accepts)(value)).unwrap_or_else(|| {
                status.report(
                    bounds.row_at(at),
                    name,
                    value.map_or_else(null, |value| limits.fault(setting, value)),
                );
                limits.default
            })
        });
        Ok(VectorValues { values: checked.collect(), bounds: Some(bounds) })
    }
}

/// Where each row's numbers lie among those inside all levels of a column's lists.
fn leaf_bounds(column: &dyn Array) -> Bounds {
    let Some((inner, outer)) = nested::unwrap(column) else {
        return Bounds::Fixed { rows: column.len(), width: 1 };
    };
    let inner = leaf_bounds(&inner);
    Bounds::from_offsets((0..=outer.rows()).map(|row| inner.start(outer.start(row))).collect())
}
