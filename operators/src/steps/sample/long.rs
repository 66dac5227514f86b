//! The long layout: consecutive rows are one distribution.
//!
//! Each group is folded into one row of lists and sampled like any other row. The rows that were
//! picked are then kept.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, UInt32Array};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::error::ArrowError;

use super::adjustments::is_sparse;
use super::choice::Given;
use super::outcome::Output;
use super::{Labels, Sample, vector};
use crate::Fault;
use crate::columns::{groups, keys, nested};
use crate::kernels::Bounds;
use crate::random::RowNumbers;
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Kernel, Names, Problem, RowStatus, SettingError, StepError,
    StreamName, one_batch,
};
use crate::steps::generator::{Generator, Random};
use crate::steps::per;
use crate::steps::regroup::group_bounds;

/// Groups are sampled in runs whose draws take about this much memory.
const RUN_BYTES: usize = 1 << 20;

pub(super) fn kernel(
    settings: &Sample,
    binder: &mut Binder,
    choice: Option<Given>,
) -> Result<Kernel, SettingError> {
    let group = groups::bind(binder, "group", &settings.group)?;
    group.first().ok_or_else(|| Problem::Missing.at("group"))?;
    let group = binder.within_replication(group);
    let (setting, names, _) = settings.values()?;
    let chosen = if let Some(Given::Flags(names)) = choice { Some(names) } else { None };
    let labels =
        if let Some(Labels::Column(name)) = &settings.labels { Some(Names::One(name.clone())) } else { None };
    Binder::forbid("group", &settings.for_vectors())?;
    let is_map =
        |name: &String| binder.schema.field_with_name(name).is_ok_and(|field| is_sparse(field.data_type()));
    let bias = settings.bias.as_ref().filter(|names| !names.as_slice().iter().any(is_map));
    let mut folded = Vec::new();
    for (setting, names) in [
        (setting, Some(names)),
        ("allow", settings.allow.as_ref()),
        ("labels", labels.as_ref()),
        ("chosen", chosen),
        ("bias", bias),
    ] {
        match names {
            Some(Names::One(name)) => folded.push(
                binder
                    .read_typed(setting, name, "one value a row, as there is a `group`", |t| !t.is_nested())?
                    .name()
                    .clone(),
            ),
            Some(Names::Many(_)) => {
                return Err(Problem::Invalid("with `group` it is one column".into()).at(setting));
            }
            None => {}
        }
    }
    let fields = binder
        .schema
        .fields()
        .iter()
        .map(|field| if folded.contains(field.name()) { listed(field) } else { field.clone() });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    let mut inner = binder.against(&schema);
    inner.declared.per = binder.declared.per.clone();
    inner.declared.seeds = binder.declared.seeds.clone();
    let (step, Generator::Keyed(stream)) = vector::Step::bind(settings, &mut inner, choice)? else {
        return Err(Problem::Conflict("group").at("generator"));
    };
    for field in &inner.declared.adds {
        binder.add(
            "output",
            field.as_ref().clone().with_data_type(nested::leaf_type(field.data_type()).clone()),
        )?;
    }
    if inner.declared.stream.is_none() {
        Binder::forbid(
            "uniforms",
            &[("per", inner.declared.per.is_some()), ("seed", inner.declared.seeds.is_some())],
        )?;
    }
    binder.declared.single_replication = inner.declared.single_replication;
    binder.declared.reads.extend(inner.declared.reads);
    binder.declared.stream = inner.declared.stream;
    binder.declared.whole_groups = group.clone();
    let reads = binder.declared.reads.clone();
    let adds = binder.declared.adds.clone();
    let labels = labels.map(|names| names.as_slice()[0].clone());
    let per = binder.declared.per.clone();
    let choice = if let Some(Given::Choice(column)) = choice { Some(column.clone()) } else { None };
    Ok(Kernel::Expand(Arc::new(Step { step, stream, group, per, choice, folded, labels, reads, adds })))
}

fn listed(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(DataType::new_large_list(field.data_type().clone(), true)))
}

struct Step {
    step: vector::Step,
    stream: StreamName,
    group: Vec<String>,
    per: Option<Vec<String>>,
    choice: Option<String>,
    /// The columns that become lists. The others give their group's first value.
    folded: Vec<String>,
    labels: Option<String>,
    reads: Vec<String>,
    adds: Vec<FieldRef>,
}

/// The rows that are kept, and what is known of each. A group without a result keeps its first.
#[derive(Default)]
struct Kept {
    rows: Vec<u32>,
    good: Vec<bool>,
    classes: Vec<i64>,
    counts: Vec<i64>,
    /// Log-probability, raw log-probability, entropy, raw entropy and logsumexp.
    statistics: [Vec<f64>; 5],
}

impl Step {
    fn fold(&self, batch: &Batch) -> Result<(Batch, Bounds), ArrowError> {
        let keys = batch.columns_named(&self.group)?;
        let (bounds, firsts) = group_bounds(&keys)?;
        let ids = keys::identities(&take_arrays(&keys, &UInt32Array::from(firsts.clone()), None)?)?;
        let scalars =
            batch.clone().retain(|name| self.reads.contains(name) && !self.folded.contains(name))?;
        let groups = scalars.take_as(firsts, RowNumbers::of(ids))?;
        let mut columns: Vec<_> = groups.columns().collect();
        for (field, column) in batch.columns().filter(|(field, _)| self.folded.contains(field.name())) {
            let field = listed(&field);
            columns.push((field.clone(), nested::wrap(field.data_type(), column, &bounds, None)?));
        }
        Ok((groups.with_columns(columns.into_iter())?, bounds))
    }

    /// Marks the groups that have no key, or that do not agree on what they must.
    fn check(&self, batch: &Batch, bounds: &Bounds, status: &mut RowStatus) -> Result<(), ArrowError> {
        let firsts = || (0..bounds.rows()).map(|group| bounds.start(group));
        for name in &self.group {
            if let Some(nulls) = batch.column(name)?.logical_nulls() {
                firsts()
                    .filter(|&row| nulls.is_null(row))
                    .for_each(|row| status.report(row, name, Fault::NullKey));
            }
        }
        let choice = self.choice.iter().map(|name| (name, Fault::ChoiceVaries));
        for (name, fault) in choice.chain(self.per.iter().flatten().map(|name| (name, Fault::PerVaries))) {
            let (_, changes) = group_bounds(std::slice::from_ref(batch.column(name)?))?;
            for row in changes.into_iter().map(|row| row as usize) {
                let first = bounds.start(bounds.row_at(row));
                if row != first {
                    status.report(first, name, fault.clone());
                }
            }
        }
        Ok(())
    }

    /// Samples a range of the groups.
    fn keep(
        &self,
        groups: &Batch,
        first_rows: impl Fn(usize) -> usize,
        status: &mut RowStatus,
        kept: &mut Kept,
    ) -> Result<(), ArrowError> {
        let mut inner = RowStatus::new(groups.rows());
        inner.skip(
            status
                .nulls()
                .map(|_| (0..groups.rows()).map(|group| status.is_good(first_rows(group))).collect())
                .as_ref(),
        );
        let random = Random::Keyed(self.stream.read(groups, &mut inner)?);
        let (outcome, _, classes) = self.step.pick(groups, random, &mut inner)?;
        // Of many draws, only each class's first and their number matter. All counts are 0 between groups.
        let mut tallies = Vec::new();
        let mut firsts = Vec::new();
        let wanted =
            [Output::Logprob, Output::RawLogprob, Output::Entropy, Output::RawEntropy, Output::Logsumexp]
                .map(|output| self.step.sampler.wants(output));
        for group in 0..groups.rows() {
            tallies.resize(classes.range(group).len().max(tallies.len()), 0);
            if inner.is_good(group) {
                let slots = outcome.slots.range(group);
                for (&class, slot) in outcome.classes[slots.clone()].iter().zip(slots) {
                    if tallies[class as usize] == 0 {
                        firsts.push((class, slot));
                    }
                    tallies[class as usize] += 1;
                }
                firsts.sort_unstable();
            } else {
                tallies[0] = 1;
                firsts.push((0, 0));
            }
            for (class, slot) in firsts.drain(..) {
                let times = std::mem::take(&mut tallies[class as usize]);
                kept.rows.push((first_rows(group) + class as usize) as u32);
                kept.good.push(inner.is_good(group));
                kept.classes.push(class.into());
                kept.counts.push(times);
                let entropy = if self.step.sampler.replacement { group } else { slot };
                let found = [
                    (&outcome.logprobs[..], slot),
                    (&outcome.raw_logprobs, slot),
                    (&outcome.entropies, entropy),
                    (&outcome.raw_entropies, group),
                    (&outcome.logsumexps, group),
                ];
                for ((all, (values, at)), wanted) in kept.statistics.iter_mut().zip(found).zip(wanted) {
                    if wanted {
                        all.push(values.get(at).copied().unwrap_or(0.0));
                    }
                }
            }
        }
        status.adopt(inner, first_rows);
        Ok(())
    }

    fn columns(&self, labels: Option<ArrayRef>, kept: Kept) -> Result<Vec<ArrayRef>, ArrowError> {
        let integers = |values| Arc::new(Int64Array::from(values)) as ArrayRef;
        let classes = labels.unwrap_or_else(|| integers(kept.classes));
        let counts = integers(kept.counts);
        let [logprobs, raw_logprobs, entropies, raw_entropies, logsumexps] =
            kept.statistics.map(|values| Arc::new(Float64Array::from(values)) as ArrayRef);
        let nulls = kept.good.contains(&false).then(|| kept.good.into());
        let column = |((kind, _), field): (&(Output, _), &FieldRef)| {
            let values = match kind {
                Output::Class | Output::TopClasses => &classes,
                Output::Counts => &counts,
                Output::Logprob | Output::TopLogprobs => &logprobs,
                Output::RawEntropy => &raw_entropies,
                Output::RawLogprob => &raw_logprobs,
                Output::Entropy => &entropies,
                Output::Logsumexp => &logsumexps,
            };
            nested::with_nulls(groups::as_declared(values, field.data_type())?, nulls.clone())
        };
        self.step.sampler.outputs.iter().zip(&self.adds).map(column).collect()
    }
}

impl ExpandStep for Step {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        let (mut groups, bounds) = self.fold(batch)?;
        self.check(batch, &bounds, status)?;
        if let Some(columns) = &self.per {
            let mut of_groups = RowStatus::new(groups.rows());
            let firsts: Vec<_> = (0..bounds.rows()).map(|group| bounds.start(group) as u32).collect();
            let keys = batch.clone().retain(|name| columns.contains(name))?.take(firsts)?;
            groups.ids = per::identities(columns, &keys, &mut of_groups)?;
            status.adopt(of_groups, |group| bounds.start(group));
        }
        let mut kept = Kept::default();
        let runs = self.step.sampler.output_bytes(&groups, 0).div_ceil(RUN_BYTES).max(1);
        for first in (0..groups.rows()).step_by(groups.rows().div_ceil(runs)) {
            let run = groups.slice(first..groups.rows().min(first + groups.rows().div_ceil(runs)));
            self.keep(&run, |group| bounds.start(first + group), status, &mut kept)?;
        }
        Ok(one_batch(move |batch, demand| {
            let labels = self
                .labels
                .as_ref()
                .map(|name| take(batch.column(name)?, &UInt32Array::from(kept.rows.clone()), None));
            let labels = labels.transpose()?;
            let rows = batch.retain(|name| demand.columns.contains(name))?.take(kept.rows.clone())?;
            rows.append(&self.adds, self.columns(labels, kept)?)
        }))
    }
}
