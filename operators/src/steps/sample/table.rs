//! Rows draw from a shared table.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::choice::Given;
use super::labels::PerClass;
use super::outcome::{Named, Outcome, Output};
use super::sampler::{Input, Sampler, Source};
use super::tabulated::Tabulated;
use super::{Sample, changing};
use crate::columns::memory::widest_row;
use crate::columns::{Vectors, is_number, nested, positions};
use crate::expression::labels::{as_labels, label_type};
use crate::kernels::Bounds;
use crate::kernels::categorical::Scale;
use crate::simd::vectorized;
use crate::step::{Batch, Binder, Kernel, Problem, RowStatus, SettingError, StepError, Table};
use crate::steps::as_of::AsOf;
use crate::steps::generator::{Generator, Random, RandomStep};
use crate::steps::matching::{self, GroupMatch, invalid};

/// With more labels than this, a dictionary of them would be too large to work on in each pass of a loop.
const MOST_LOOP_LABELS: usize = 1024;

pub(super) fn kernel(
    settings: &Sample,
    binder: &mut Binder,
    name: &str,
    choice: Option<Given>,
) -> Result<Kernel, SettingError> {
    let names = [
        ("logits", &settings.logits),
        ("weights", &settings.weights),
        ("allow", &settings.allow),
        ("group", &settings.group),
    ];
    Binder::forbid("table", &names.map(|(setting, names)| (setting, names.is_some())))?;
    Binder::forbid(
        "table",
        &[("labels", settings.labels.is_some()), ("encoding", settings.encoding.is_some())],
    )?;
    Binder::forbid("table", &settings.adjustments())?;
    Binder::forbid("table", &settings.for_vectors())?;
    let table = binder.any_table(name)?;
    let failed = |cause| invalid(&table, cause);
    let carried = settings.carry.iter().flat_map(|names| names.as_slice());
    let names: Vec<_> = table.label.iter().chain(carried).cloned().collect();
    let keys = table.keys("sample", &settings.r#match);
    if let Some(as_of) = AsOf::bind(binder, &table, &keys, &settings.r#match, &settings.as_of)? {
        let (drawer, generator) = Drawer::bind(settings, binder, &table, choice, false)?;
        if binder.declared.sequential {
            return Err(
                Problem::Invalid("a table that changes needs the keyed generator".into()).at("generator")
            );
        }
        let columns = positions(table.data.schema_ref(), &names).map_err(failed)?;
        let reads = binder.declared.reads.clone();
        let adds = binder.declared.adds.clone();
        return generator.kernel(
            binder,
            None,
            changing::Step { as_of, drawer, columns, reads, adds, kept: Default::default() },
        );
    }
    let groups = GroupMatch::bind(binder, name, &settings.r#match)?;
    let is_text = |label: &String| {
        table.data.column_by_name(label).is_some_and(|labels| *labels.data_type() == DataType::Utf8)
    };
    let is_looped = binder.lineage.is_in_loop()
        && table.data.num_rows() <= MOST_LOOP_LABELS
        && table.label.as_ref().is_some_and(is_text)
        && settings.draws.is_none()
        && settings.uniforms.is_none();
    let (drawer, generator) = Drawer::bind(settings, binder, &table, choice, is_looped)?;
    let mut columns = names
        .iter()
        .map(|name| Ok(groups.column(binder, "table", name)?.1))
        .collect::<Result<Vec<_>, SettingError>>()?;
    if is_looped {
        columns[0] = as_labels(columns[0].clone()).map_err(failed)?;
    }
    let tabulated = drawer.tabulate(&groups.groups.weights, &groups.groups.bounds).map_err(failed)?;
    generator.kernel(
        binder,
        None,
        Step { table: groups, drawer, entry_bytes: widest_row(&columns), columns, tabulated },
    )
}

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
    has_labels: bool,
    /// The types of the carried columns.
    carried: Vec<DataType>,
    /// Whether no row changes its group's distribution.
    is_fixed: bool,
}

impl Drawer {
    /// With `is_looped`, labels are given as a dictionary.
    fn bind(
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
        let positions = groups.iter().zip(classes).map(|(&group, &class)| position(group, class));
        return UInt32Array::new(vectorized!(_ => positions.collect::<Vec<_>>()).into(), status.nulls());
    }
    let rows = (0..slots.rows()).flat_map(|row| slots.range(row).map(move |slot| (row, slot)));
    rows.map(|(row, slot)| status.is_good(row).then(|| position(groups[row], classes[slot]))).collect()
}

/// The step for a table that does not change.
struct Step {
    table: GroupMatch,
    drawer: Drawer,
    /// In the order of the entries.
    columns: Vec<ArrayRef>,
    /// The most that one pick copies from the table.
    entry_bytes: usize,
    tabulated: Option<Tabulated>,
}

impl EntryColumns for Step {
    fn labels(&self) -> Result<Option<ArrayRef>, ArrowError> {
        Ok(self.columns.first().filter(|_| self.drawer.has_labels).cloned())
    }

    fn take(&self, positions: &UInt32Array) -> Result<Vec<ArrayRef>, ArrowError> {
        take_arrays(&self.columns, positions, None)
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let groups = self.table.read(batch, status)?;
        let bounds = &self.table.groups.bounds;
        let weights = |group| &self.table.groups.weights[bounds.range(group)];
        let table = Groups { bounds, weights: &weights, tabulated: self.tabulated.as_ref(), columns: self };
        Ok(self.drawer.draw(&table, &groups, batch, random, status)?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        let entries = &self.table.groups.bounds;
        let spread = self
            .drawer
            .spreads()
            .then(|| self.table.read(batch, &mut RowStatus::new(batch.rows())).unwrap_or_default());
        let spread: usize =
            spread.iter().flatten().map(|&group| 8 * entries.range(group as usize).len()).sum();
        self.drawer.sampler.output_bytes(batch, self.entry_bytes).saturating_add(spread)
    }
}
