//! The settings `state` and `next`, which `repeat` and `scan` share.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;

use crate::columns::{decimals, nested};
use crate::expression::labels::label_type;
use crate::expression::{Expression, working_type};
use crate::step::{Batch, Binder, Expressions, Problem, RowStatus, SettingError, Unknown};

/// The variables that a step carries along, with their first values.
pub(super) struct Variables {
    pub(super) fields: Vec<FieldRef>,
    first: Vec<Expression>,
}

/// For each variable, the expression that replaces it, if any does.
pub(super) type Updates = Vec<Option<Expression>>;

/// The type that a variable keeps such values in, so that arithmetic does not change it.
fn kept_type(data_type: &DataType) -> DataType {
    match (nested::item(data_type), decimals::scale(data_type)) {
        (Some(item), _) => DataType::new_list(kept_type(item.data_type()), true),
        (_, Some(scale)) => decimals::widest(scale),
        _ if *data_type == DataType::UInt64 => DataType::UInt64,
        _ => working_type(data_type),
    }
}

/// Whether a variable of one type holds all values of another.
fn holds(variable: &DataType, values: &DataType) -> bool {
    match (nested::item(variable).zip(nested::item(values)), variable, values) {
        (Some((variable, values)), ..) => holds(variable.data_type(), values.data_type()),
        (_, _, DataType::Null)
        | (_, DataType::Int64, DataType::Boolean)
        | (_, DataType::Decimal128(..), DataType::Int64) => true,
        (_, DataType::Float64, _) => values.is_numeric() || *values == DataType::Boolean,
        (_, DataType::Decimal128(_, own), DataType::Decimal128(_, other)) => own >= other,
        (_, DataType::Timestamp(own, _), DataType::Timestamp(other, _))
        | (_, DataType::Duration(own), DataType::Duration(other)) => own >= other,
        _ => variable == values,
    }
}

impl Variables {
    /// With `labelled`, text is kept as labels for as long as `next` gives labels.
    pub(super) fn bind(
        binder: &mut Binder,
        state: &Option<Expressions>,
        labelled: bool,
    ) -> Result<Self, SettingError> {
        let mut variables = Self { fields: Vec::new(), first: Vec::new() };
        for (name, text) in state.iter().flat_map(Expressions::iter) {
            let first = Expression::bind(binder, "state", &text)?;
            let kept = kept_type(&first.data_type);
            let kept = if labelled && kept == DataType::Utf8 { label_type() } else { kept };
            variables.first.push(first.converted(&kept, true).map_err(|problem| problem.at("state"))?);
            variables.fields.push(Arc::new(Field::new(name, kept, true)));
        }
        Ok(variables)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name() == name)
    }

    /// Compiles `next` against the columns of `scope`. `None` means that a variable has taken another
    /// type, as its first value had none, so that the caller must bind anew.
    pub(super) fn bind_next(
        &mut self,
        scope: &mut Binder,
        next: &Option<Expressions>,
    ) -> Result<Option<Updates>, SettingError> {
        let mut updates = vec![None; self.fields.len()];
        for (name, text) in next.iter().flat_map(Expressions::iter) {
            let names = || self.fields.iter().map(|field| field.name());
            let at = names()
                .position(|own| own == name)
                .ok_or_else(|| Problem::from(Unknown::new("state", name, names())).at("next"))?;
            let update = Expression::bind(scope, "next", &text)?;
            let own = self.fields[at].data_type();
            let given = kept_type(&update.data_type);
            let is_text = given == DataType::Utf8 && *own == label_type();
            let is_untyped = nested::leaf_type(own).is_null()
                && !nested::leaf_type(&given).is_null()
                && (own.is_null() || given.is_nested());
            if is_untyped || (is_text && update.data_type != *own && update.constant.is_none()) {
                self.first[at] =
                    self.first[at].clone().converted(&given, true).map_err(|problem| problem.at("state"))?;
                self.fields[at] = Arc::new(Field::new(name, given, true));
                return Ok(None);
            }
            if !holds(&kept_type(own), &given) {
                let hint =
                    if *nested::leaf_type(&given) == DataType::Float64 { ", such as 0.0 for 0" } else { "" };
                let problem = format!(
                    "state `{name}` starts as {}, but becomes {given}; give it a first value of that type{hint}",
                    kept_type(own)
                );
                return Err(Problem::Invalid(problem).at("next"));
            }
            updates[at] = Some(update.converted(own, true).map_err(|problem| problem.at("next"))?);
        }
        Ok(Some(updates))
    }

    /// Declares the variables as the step's columns. Each takes the place of any column with its name.
    pub(super) fn declare(&self, binder: &mut Binder) -> Result<(), SettingError> {
        binder.declared.removes.extend(self.fields.iter().map(|field| field.name().clone()));
        self.fields.iter().try_for_each(|field| {
            binder.add("state", Field::new(field.name(), kept_type(field.data_type()), true))
        })
    }

    /// About how many bytes the first values take.
    pub(super) fn first_bytes(&self, batch: &Batch) -> usize {
        Expression::footprint_of(&self.first).bytes(batch)
    }

    pub(super) fn first_values(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        self.first
            .iter()
            .zip(&self.fields)
            .map(|(first, field)| first.evaluate(batch, field.name(), status))
            .collect()
    }

    /// The values after `updates`, all worked out from the columns of `batch`.
    pub(super) fn next_values(
        &self,
        updates: &Updates,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let value = |(update, field): (&Option<Expression>, &FieldRef)| match update {
            Some(update) => update.evaluate(batch, field.name(), status),
            None => batch.column(field.name()).cloned(),
        };
        updates.iter().zip(&self.fields).map(value).collect()
    }
}
