//! Draws from the groups of a table, wherever their entries are kept.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, UInt32Array};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::Sample;
use super::choice::Given;
use super::labels::PerClass;
use super::outcome::{Named, Outcome, Output};
use super::sampler::{Input, Sampler, Source};
use super::tabulated::Tabulated;
use crate::columns::{Vectors, is_number, nested};
use crate::expression::labels::label_type;
use crate::kernels::Bounds;
use crate::kernels::categorical::Scale;
use crate::simd::vectorized;
use crate::step::{Batch, Binder, RowStatus, SettingError, Table};
use crate::steps::generator::{Generator, Random};
use crate::steps::matching::{self, invalid};

/// The columns of a table's entries: the labels if it has any, and then those that are carried.
pub(super) trait EntryColumns {
    /// Those of all entries.
    fn labels(&self) -> Result<Option<ArrayRef>, ArrowError>;

    /// All columns of some entries.
    fn take(&self, positions: &UInt32Array) -> Result<Vec<ArrayRef>, ArrowError>;
}

/// The groups that a batch's rows draw from.
pub(super) struct Groups<'a> {
    pub(super) bounds: &'a Bounds,
    pub(super) weights: &'a dyn Fn(usize) -> &'a [f64],
    pub(super) tabulated: Option<&'a Tabulated>,
    pub(super) columns: &'a dyn EntryColumns,
}

/// The part of the step that is the same for all tables.
pub(super) struct Drawer {
    pub(super) sampler: Sampler,
    weight: String,
    pub(super) has_labels: bool,
    /// The types of the carried columns.
    carried: Vec<DataType>,
    /// Whether no row changes its group's distribution.
    is_fixed: bool,
}

impl Drawer {
    /// With `is_looped`, labels are given as a dictionary.
    pub(super) fn bind(
        settings: &Sample,
        binder: &mut Binder,
        table: &Table,
        choice: Option<Given>,
        is_looped: bool,
    ) -> Result<(Self, Generator), SettingError> {
        let weight = table.weight.clone().ok_or_else(|| invalid(table, "it needs a `weight`"))?;
        binder.against(table.data.schema_ref()).read_typed("table", &weight, "numbers", is_number)?;
        let labels =
            table.label.as_ref().map(|label| matching::column(binder, table, "table", label)).transpose()?;
        let labels =
            labels.map(|(field, _)| if is_looped { label_type() } else { field.data_type().clone() });
        if labels.as_ref().is_some_and(DataType::is_nested) {
            return Err(invalid(table, "its `label` must be a column of numbers, strings or times"));
        }
        let counts = DataType::new_list(DataType::Int64, true);
        let input = Input { scale: Scale::Weights, float: DataType::Float64, labels, leading: &[], counts };
        let (sampler, generator) = Sampler::bind(settings, binder, input, choice)?;
        let mut carried = Vec::new();
        for name in settings.carry.iter().flat_map(|names| names.as_slice()) {
            let (field, _) = matching::column(binder, table, "carry", name)?;
            let column = sampler.column_type(field.data_type().clone());
            let field = if column == *field.data_type() {
                field.as_ref().clone()
            } else {
                Field::new(name, column.clone(), true)
            };
            binder.add("carry", field)?;
            carried.push(column);
        }
        let is_fixed =
            sampler.replacement && !sampler.gumbel && sampler.has_constant_filters() && choice.is_none();
        Ok((Self { sampler, weight, has_labels: table.label.is_some(), carried, is_fixed }, generator))
    }

    /// `None` if rows change their distributions.
    pub(super) fn tabulate(&self, weights: &[f64], bounds: &Bounds) -> Result<Option<Tabulated>, ArrowError> {
        self.is_fixed.then(|| Tabulated::new(weights, bounds, &self.sampler)).transpose()
    }

    /// Whether each row needs a place for every entry of its group, even if those are tabulated.
    pub(super) fn spreads(&self) -> bool {
        !self.is_fixed || self.sampler.wants(Output::Counts)
    }

    /// The step's columns, for rows in these `groups` of a table.
    pub(super) fn draw(
        &self,
        table: &Groups,
        groups: &[u32],
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let sampler = &self.sampler;
        let spreads = self.spreads() || table.tabulated.is_none();
        let spread = groups.iter().take_while(|_| spreads).map(|&group| (table.weights)(group as usize));
        let classes = Bounds::from_lengths(spread.clone().map(<[_]>::len));
        let (mut outcome, faults) = match (table.tabulated, &sampler.source) {
            (Some(tabulated), Source::Draws(source)) => {
                tabulated.draw(groups, &source.read(batch, random, status)?.of(batch))
            }
            (_, source) => {
                let weights = Vectors::new(
                    Arc::new(Float64Array::from(spread.collect::<Vec<_>>().concat())),
                    classes.clone(),
                    None,
                )?;
                let labels = if sampler.gumbel || matches!(source, Source::Choice(_)) {
                    table.columns.labels()?
                } else {
                    None
                };
                let starts = groups.iter().map(|&group| table.bounds.start(group as usize));
                let labels = labels.map(|values| PerClass { values, starts: starts.collect() });
                sampler.run(batch, &weights.into(), labels.as_ref(), random, status)?
            }
        };
        status.report_all(&self.weight, faults);
        let positions = match sampler.outputs.len() > 1 || !self.carried.is_empty() || self.has_labels {
            true => entries_picked(table.bounds, groups, &outcome, status),
            false => UInt32Array::new_null(0),
        };
        if let Some(tabulated) = table.tabulated {
            tabulated.describe(&mut outcome, groups, positions.values(), sampler);
        }
        let mut picked = table.columns.take(&positions)?.into_iter();
        let picks = self.has_labels.then(|| picked.next()).flatten();
        let carried = picked
            .zip(&self.carried)
            .map(|(values, column)| nested::wrap(column, values, &outcome.slots, status.nulls()));
        let carried = carried.collect::<Result<Vec<_>, _>>()?;
        Ok([outcome.columns(&sampler.outputs, Named { picks, top: None }, &classes, status)?, carried]
            .concat())
    }
}

/// The entry of each pick. Those of a row that is not good are null.
fn entries_picked(entries: &Bounds, groups: &[u32], outcome: &Outcome, status: &RowStatus) -> UInt32Array {
    let Outcome { slots, classes, .. } = outcome;
    let position = |group: u32, class: i32| (entries.start(group as usize) as u32).wrapping_add(class as u32);
    if let Bounds::Fixed { width: 1, .. } = slots {
        let picks = groups.iter().zip(classes);
        let mut positions = Vec::with_capacity(groups.len());
        vectorized!(_ => match *entries {
            Bounds::Fixed { width, .. } => {
                positions.extend(picks.map(|(&group, &class)| (group * width as u32).wrapping_add(class as u32)));
            }
            Bounds::Ragged(_) => positions.extend(picks.map(|(&group, &class)| position(group, class))),
        });
        return UInt32Array::new(positions.into(), status.nulls());
    }
    let rows = (0..slots.rows()).flat_map(|row| slots.range(row).map(move |slot| (row, slot)));
    rows.map(|(row, slot)| status.is_good(row).then(|| position(groups[row], classes[slot]))).collect()
}
