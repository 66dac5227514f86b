//! Rows draw from a shared table.

use std::sync::Arc;
use std::sync::OnceLock;

use arrow::array::{ArrayRef, Float64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;

use super::Sample;
use super::choice::Given;
use super::labels::PerClass;
use super::outcome::{Named, Outcome, Output};
use super::sampler::{Input, Sampler, Source};
use crate::columns::memory::widest_row;
use crate::columns::{Vectors, batch_of, nested};
use crate::expression::labels::as_labels;
use crate::kernels::Rows;
use crate::kernels::categorical::{Guide, Pick, Scale, first_above, negatives, target};
use crate::kernels::{Bounds, Draws};
use crate::simd::vectorized;
use crate::step::{Batch, Binder, Kernel, RowStatus, SettingError, StepError};
use crate::steps::generator::{Random, RandomStep};
use crate::steps::matching::{GroupMatch, invalid};
use crate::{Fault, RowFaults};

/// With more labels than this, a dictionary of them would be too large to work on in each pass of a loop.
const MOST_LOOP_LABELS: usize = 1024;
/// A table of at most this many groups has a guide of `GUIDE_CELLS` for each.
const MOST_GUIDED_GROUPS: usize = 256;
const GUIDE_CELLS: usize = 1024;
/// Marks a cell within which the class changes.
const OPEN: i16 = -1;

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
    let table = GroupMatch::bind(binder, name, &settings.r#match)?;
    let labels = table
        .table
        .label
        .as_ref()
        .map(|label| table.column(binder, "table", label))
        .transpose()?
        .map(|(_, values)| values);
    let is_looped = |labels: &ArrayRef| {
        binder.lineage.is_in_loop()
            && labels.len() <= MOST_LOOP_LABELS
            && *labels.data_type() == DataType::Utf8
            && settings.draws.is_none()
            && settings.uniforms.is_none()
    };
    let labels = labels
        .map(|labels| if is_looped(&labels) { as_labels(labels) } else { Ok(labels) })
        .transpose()
        .map_err(|cause| invalid(&table.table, cause))?;
    let label_type = labels.as_ref().map(|labels| labels.data_type().clone());
    if label_type.as_ref().is_some_and(DataType::is_nested) {
        return Err(invalid(&table.table, "its `label` must be a column of numbers, strings or times"));
    }
    let counts = DataType::new_list(DataType::Int64, true);
    let input =
        Input { scale: Scale::Weights, float: DataType::Float64, labels: label_type, leading: &[], counts };
    let (sampler, generator) = Sampler::bind(settings, binder, input, choice)?;
    let mut carried = Vec::new();
    for name in settings.carry.iter().flat_map(|names| names.as_slice()) {
        let (field, values) = table.column(binder, "carry", name)?;
        let column = sampler.column_type(field.data_type().clone());
        let field = if column == *field.data_type() {
            field.as_ref().clone()
        } else {
            Field::new(name, column.clone(), true)
        };
        binder.add("carry", field)?;
        carried.push((values, column));
    }
    let unchanging =
        sampler.replacement && !sampler.gumbel && sampler.has_constant_filters() && choice.is_none();
    let tabulated = unchanging
        .then(|| Tabulated::new(&table, &sampler))
        .transpose()
        .map_err(|cause| invalid(&table.table, cause))?;
    let copied: Vec<_> = carried.iter().map(|(values, _)| values).chain(&labels).cloned().collect();
    let entry_bytes = widest_row(&copied);
    generator.kernel(binder, None, Step { table, sampler, labels, carried, entry_bytes, tabulated })
}

/// Each group's distribution, worked out once because no row changes it.
struct Tabulated {
    /// With every entry as a pick.
    all: Outcome,
    cdf: Vec<f64>,
    /// If there is only one group.
    guide: Option<Guide>,
    /// If there are a few, the class for each group and leading ten bits of a uniform number.
    cells: OnceLock<Vec<i16>>,
}

impl Tabulated {
    fn new(table: &GroupMatch, sampler: &Sampler) -> Result<Self, ArrowError> {
        let (bounds, mut scorer) = (&table.groups.bounds, sampler.clone());
        scorer.outputs.push((Output::Logprob, DataType::Float64));
        let groups =
            Batch::numbered(batch_of(Schema::empty().into(), Vec::new(), bounds.rows())?, Arc::default(), 0);
        let vectors =
            Vectors::new(Arc::new(Float64Array::from(table.groups.weights.clone())), bounds.clone(), None)?;
        let classes: Vec<_> =
            (0..bounds.rows()).flat_map(|group| 0..bounds.range(group).len() as i32).collect();
        let (all, impossible) = scorer.pick(
            &groups,
            &vectors.into(),
            Pick::Given(bounds, &classes),
            &mut RowStatus::new(bounds.rows()),
        )?;
        let cdf = sampler.cdfs(&Rows::all(&table.groups.weights, bounds));
        let mut guide = (bounds.rows() == 1 && impossible.is_empty()).then(Guide::default);
        guide.iter_mut().for_each(|guide| guide.build(&cdf, usize::MAX));
        Ok(Self { all, cdf, guide, cells: OnceLock::new() })
    }

    fn cells(&self) -> &[i16] {
        let entries = &self.all.slots;
        self.cells.get_or_init(|| {
            let cell = |at: usize| {
                let cdf = &self.cdf[entries.range(at / GUIDE_CELLS)];
                let total = Some(cdf[cdf.len() - 1]).filter(|&total| total > 0.0)?;
                let ends =
                    [at % GUIDE_CELLS, at % GUIDE_CELLS + 1].map(|edge| edge as f64 / GUIDE_CELLS as f64);
                let [first, last] =
                    [ends[0], ends[1].next_down()].map(|uniform| first_above(cdf, target(uniform, total)));
                i16::try_from(first).ok().filter(|_| first == last)
            };
            (0..entries.rows() * GUIDE_CELLS).map(|at| cell(at).unwrap_or(OPEN)).collect()
        })
    }

    /// Writes the one draw of each row that its leading digit settles, and returns the other rows.
    fn settle(&self, groups: &[u32], draws: &Draws, classes: &mut [i32]) -> Vec<usize> {
        let cells = self.cells();
        let mut digits = vec![0; groups.len()];
        draws.digits(0, 0, &mut digits);
        for (class, (&group, &digit)) in classes.iter_mut().zip(groups.iter().zip(&digits)) {
            *class = cells[group as usize * GUIDE_CELLS + usize::from(digit) * GUIDE_CELLS / 65536].into();
        }
        let mut open = Vec::new();
        vectorized!(simd => negatives(simd, classes, |row| open.push(row)));
        open
    }

    fn draw(&self, groups: &[u32], draws: &Draws) -> (Outcome, RowFaults) {
        let (entries, slots) = (&self.all.slots, draws.bounds);
        let (mut classes, mut faults) = (vec![0; slots.total()], Vec::new());
        if let Some(guide) = &self.guide {
            guide.draw(&self.cdf, draws, 0..slots.total(), &mut classes, &mut Default::default(), |_| {});
        } else {
            let is_guided = entries.rows() <= MOST_GUIDED_GROUPS
                && groups.len() >= GUIDE_CELLS
                && matches!(slots, Bounds::Fixed { width: 1, .. });
            let rows = if is_guided {
                self.settle(groups, draws, &mut classes)
            } else {
                (0..groups.len()).collect()
            };
            let mut uniforms =
                if is_guided { draws.uniforms_at(&rows) } else { draws.uniforms(0..slots.total()) }
                    .into_iter();
            for row in rows {
                let cdf = &self.cdf[entries.range(groups[row] as usize)];
                let total = cdf[cdf.len() - 1];
                faults.extend((total == 0.0).then_some((row, Fault::NoPossibleClass)));
                for (class, uniform) in classes[slots.range(row)].iter_mut().zip(&mut uniforms) {
                    *class = if total == 0.0 { 0 } else { first_above(cdf, target(uniform, total)) as i32 };
                }
            }
        }
        (Outcome::new(slots.clone(), classes), faults)
    }

    /// Copies the statistics that are wanted.
    fn describe(&self, outcome: &mut Outcome, groups: &[u32], positions: &[u32], sampler: &Sampler) {
        let all = &self.all;
        for (kind, from, to) in [
            (Output::Logprob, &all.logprobs, &mut outcome.logprobs),
            (Output::RawLogprob, &all.raw_logprobs, &mut outcome.raw_logprobs),
        ] {
            to.extend(positions.iter().take_while(|_| sampler.wants(kind)).map(|&at| from[at as usize]));
        }
        let of_groups = |kind, all: &[f64]| -> Vec<f64> {
            groups.iter().take_while(|_| sampler.wants(kind)).map(|&group| all[group as usize]).collect()
        };
        outcome.entropies = of_groups(Output::Entropy, &all.entropies);
        outcome.logsumexps = of_groups(Output::Logsumexp, &all.logsumexps);
        outcome.raw_entropies = of_groups(Output::RawEntropy, &all.raw_entropies);
    }
}

struct Step {
    table: GroupMatch,
    sampler: Sampler,
    /// In the order of the entries, as are the carried columns.
    labels: Option<ArrayRef>,
    carried: Vec<(ArrayRef, DataType)>,
    /// The most that one pick copies from the table.
    entry_bytes: usize,
    tabulated: Option<Tabulated>,
}

impl Step {
    /// Whether each row needs a place for every entry of its group.
    fn spreads(&self) -> bool {
        self.tabulated.is_none() || self.sampler.wants(Output::Counts)
    }

    /// The entry of each pick. Those of a row that is not good are null.
    fn positions(&self, groups: &[u32], outcome: &Outcome, status: &RowStatus) -> UInt32Array {
        let Outcome { slots, classes, .. } = outcome;
        let entries = &self.table.groups.bounds;
        let position = |group: u32, class: i32| (entries.start(group as usize) as u32).wrapping_add(class as u32);
        if let Bounds::Fixed { width: 1, .. } = slots {
            let positions = groups.iter().zip(classes).map(|(&group, &class)| position(group, class));
            return UInt32Array::new(vectorized!(_ => positions.collect::<Vec<_>>()).into(), status.nulls());
        }
        let rows = (0..slots.rows()).flat_map(|row| slots.range(row).map(move |slot| (row, slot)));
        rows.map(|(row, slot)| status.is_good(row).then(|| position(groups[row], classes[slot]))).collect()
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let (groups, entries) = (self.table.read(batch, status)?, &self.table.groups.bounds);
        let spread = groups.iter().take_while(|_| self.spreads()).map(|&group| entries.range(group as usize));
        let classes = Bounds::from_lengths(spread.clone().map(|entries| entries.len()));
        let (mut outcome, faults) = match (&self.tabulated, &self.sampler.source) {
            (Some(tabulated), Source::Draws(source)) => {
                tabulated.draw(&groups, &source.read(batch, random, status)?.of(batch))
            }
            _ => {
                let weights = Float64Array::from(
                    spread.map(|entries| &self.table.groups.weights[entries]).collect::<Vec<_>>().concat(),
                );
                let starts = groups.iter().map(|&group| entries.start(group as usize));
                let labels = self.labels.clone().map(|values| PerClass { values, starts: starts.collect() });
                self.sampler.run(
                    batch,
                    &Vectors::new(Arc::new(weights), classes.clone(), None)?.into(),
                    labels.as_ref(),
                    random,
                    status,
                )?
            }
        };
        status.report_all(self.table.table.weight.as_deref().unwrap_or_default(), faults);
        let positions = match self.sampler.outputs.len() > 1 || !self.carried.is_empty() || self.labels.is_some() {
            true => self.positions(&groups, &outcome, status),
            false => UInt32Array::new_null(0),
        };
        if let Some(tabulated) = &self.tabulated {
            tabulated.describe(&mut outcome, &groups, positions.values(), &self.sampler);
        }
        let carry = |(values, column): &(ArrayRef, DataType)| {
            nested::wrap(column, take(values, &positions, None)?, &outcome.slots, status.nulls())
        };
        let carried = self.carried.iter().map(carry).collect::<Result<Vec<_>, _>>()?;
        let labels = self.labels.as_ref().filter(|_| self.sampler.wants(Output::Class));
        let picks = labels.map(|labels| take(labels, &positions, None)).transpose()?;
        Ok([outcome.columns(&self.sampler.outputs, Named { picks, top: None }, &classes, status)?, carried].concat())
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        let entries = &self.table.groups.bounds;
        let spread = self
            .spreads()
            .then(|| self.table.read(batch, &mut RowStatus::new(batch.rows())).unwrap_or_default());
        let spread: usize =
            spread.iter().flatten().map(|&group| 8 * entries.range(group as usize).len()).sum();
        self.sampler.output_bytes(batch, self.entry_bytes).saturating_add(spread)
    }
}
