//! Numeric settings, which are a number, a column or an expression.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Field;
use arrow::error::ArrowError;

use super::Expression;
use crate::Fault;
use crate::columns::{Limits, Numbers, doubles, is_number, shortest_decimals};
use crate::step::{Batch, Binder, Number, Problem, RowStatus, SettingError};

/// A numeric setting that is bound to a schema.
#[derive(Clone)]
pub struct NumberSetting {
    setting: &'static str,
    value: Value,
    limits: Limits,
    /// Whether a narrow float stands for the shortest decimal that rounds to it.
    as_written: bool,
}

#[derive(Clone)]
enum Value {
    Constant(f64),
    /// With its text.
    Varying(String, Box<Expression>),
}

impl std::fmt::Debug for NumberSetting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NumberSetting").field(&self.place()).field(&self.constant()).finish()
    }
}

impl NumberSetting {
    /// Checks a constant now, and the type of a column or an expression.
    pub fn bind(
        binder: &mut Binder,
        setting: &'static str,
        number: &Option<Number>,
        limits: Limits,
    ) -> Result<Self, SettingError> {
        let value = match number {
            None => Value::Constant(limits.default),
            Some(Number::Constant(value)) => Value::Constant(*value),
            Some(Number::Column(text)) => {
                let expression = Expression::of_setting(binder, setting, text)?;
                if !is_number(&expression.data_type) {
                    return Err(expression.wrong_type(binder, setting, text, "numbers"));
                }
                let constant =
                    expression.constant.as_ref().and_then(|value| doubles(value).ok()?.iter().next()?);
                constant.map_or(Value::Varying(text.clone(), expression.into()), Value::Constant)
            }
        };
        match value {
            Value::Constant(value) if !(limits.accepts)(value) => {
                Err(Problem::OutOfRange { value, expected: limits.expected }.at(setting))
            }
            _ => Ok(Self { setting, value, limits, as_written: false }),
        }
    }

    /// For a threshold: 0.3 in a float32 column is read as 0.3, though it is stored a little above.
    pub(crate) fn written_as_decimal(self) -> Self {
        Self { as_written: true, ..self }
    }

    /// The value, if it is the same for all rows.
    pub fn constant(&self) -> Option<f64> {
        if let Value::Constant(value) = self.value { Some(value) } else { None }
    }

    /// The column's name or the expression, or else the setting's name.
    pub fn place(&self) -> &str {
        if let Value::Varying(text, _) = &self.value { text } else { self.setting }
    }

    /// Reads a batch's values. A row whose value is null or out of range is bad.
    pub fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Numbers, ArrowError> {
        self.read_checked(batch, status, false)
    }

    /// As [`read`](Self::read), but a null gives null outputs and is no fault.
    pub fn read_input(&self, batch: &Batch, status: &mut RowStatus) -> Result<Numbers, ArrowError> {
        self.read_checked(batch, status, true)
    }

    fn read_checked(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        skips_nulls: bool,
    ) -> Result<Numbers, ArrowError> {
        let stored: ArrayRef = match &self.value {
            Value::Constant(value) => return Ok(Numbers::Same(*value)),
            Value::Varying(text, expression) => expression.evaluate(batch, text, status)?,
        };
        status.skip(stored.logical_nulls().filter(|_| skips_nulls).as_ref());
        let values = if self.as_written { shortest_decimals(&stored)? } else { doubles(&stored)? };
        if values.null_count() == 0 && self.limits.accepts_all(values.values()) {
            return Ok(Numbers::Each(values.values().clone()));
        }
        let checked = values.iter().enumerate().map(|(row, value)| {
            let fault = match value {
                Some(value) if (self.limits.accepts)(value) => return value,
                Some(value) => self.limits.fault(self.setting, value),
                None => Fault::NullSetting { setting: self.setting.into() },
            };
            status.report(row, self.place(), fault);
            self.limits.default
        });
        Ok(Numbers::Each(checked.collect()))
    }

    /// The sum of a batch's values, for sizing outputs.
    pub fn total(&self, batch: &Batch) -> usize {
        let numbers = self.read(batch, &mut RowStatus::new(batch.rows()));
        numbers.map_or(0, |numbers| numbers.as_lengths(batch.rows()).total())
    }
}

impl Expression {
    /// A setting's text, which is the column of that name if there is one.
    pub(crate) fn of_setting(binder: &mut Binder, setting: &str, text: &str) -> Result<Self, SettingError> {
        let unknown = match binder.read(setting, text) {
            Ok(field) => return Ok(Self::column(binder, field)),
            Err(unknown) => unknown,
        };
        let is_name = !text.starts_with(|first: char| first.is_ascii_digit())
            && text.chars().all(|character| character.is_alphanumeric() || " _".contains(character));
        match super::syntax::parse(text) {
            Ok(super::Syntax::Column(_)) | Err(_) if is_name => Err(unknown),
            syntax => Self::bind_syntax(binder, setting, &syntax.map_err(|problem| problem.at(setting))?),
        }
    }

    /// The error for a setting's text that gives values of the wrong type.
    pub(crate) fn wrong_type(
        &self,
        binder: &Binder,
        setting: &str,
        text: &str,
        expected: &'static str,
    ) -> SettingError {
        let own = Field::new(text, self.data_type.clone(), true);
        Binder::wrong_type(setting, binder.schema.field_with_name(text).unwrap_or(&own), expected)
    }
}
