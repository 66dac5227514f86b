//! From rows of values to picks and their statistics, whatever the layout.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::Sample;
use super::choice::{Choice, Chosen, Given};
use super::distributions::Distributions;
use super::labels::PerClass;

use crate::RowFaults;
use crate::columns::{Limits, NumberSetting, Vectors, for_each_run, nested};
use crate::kernels::PerRow;
use crate::kernels::categorical::row_cdf;
use crate::kernels::categorical::{Choices, Chooser, Gumbel, Pick, Scale, Survivors, Truncation};
use crate::kernels::{Bounds, Rows, Uniforms};
use crate::offload::{Offload, Work};
use crate::step::{Batch, Binder, Problem, RowStatus, SettingError};
use crate::steps::drawing::{DrawSettings, DrawSource, count_classes, index_type};
use crate::steps::generator::{Generator, Random};

const TOP_K: Limits = Limits {
    expected: "a whole number, not negative",
    accepts: |x| x >= 0.0 && x - x.floor() == 0.0,
    default: 0.0,
};

/// What an output column holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Output {
    Class,
    Counts,
    Logprob,
    RawLogprob,
    Entropy,
    Logsumexp,
}

#[derive(Debug, Clone)]
pub(super) enum Source {
    Draws(DrawSource),
    Choice(Choice),
}

/// What a layout says of its input.
pub(super) struct Input<'a> {
    pub(super) scale: Scale,
    pub(super) float: DataType,
    pub(super) labels: Option<DataType>,
    pub(super) leading: &'a [usize],
    /// The type of a column of counts.
    pub(super) counts: DataType,
}

#[derive(Debug, Clone)]
pub(super) struct Sampler {
    scale: Scale,
    /// Temperature, top-k, top-p, min-p and epsilon.
    filters: Vec<NumberSetting>,
    truncates: bool,
    pub(super) replacement: bool,
    at_most: bool,
    pub(super) gumbel: bool,

    pub(super) source: Source,
    pub(super) outputs: Vec<(Output, DataType)>,
    device: Option<Arc<dyn Offload>>,
}

/// The picks for a batch. Statistics that were not asked for are empty.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) slots: Bounds,
    pub(super) classes: Vec<i32>,
    pub(super) logprobs: Vec<f64>,
    pub(super) raw_logprobs: Vec<f64>,
    /// For each row, or without replacement for each slot.
    pub(super) entropies: Vec<f64>,
    pub(super) logsumexps: ScalarBuffer<f64>,
}

impl Sampler {
    /// Binds the settings that all layouts share, and declares the output columns.
    pub(super) fn bind(
        settings: &Sample,
        binder: &mut Binder,
        input: Input,
        choice: Option<Given>,
    ) -> Result<(Self, Generator), SettingError> {
        let filters = [
            ("temperature", &settings.temperature, Limits::not_negative(1.0)),
            ("top_k", &settings.top_k, TOP_K),
            ("top_p", &settings.top_p, Limits::probability(1.0)),
            ("min_p", &settings.min_p, Limits::probability(0.0)),
            ("epsilon", &settings.epsilon, Limits::probability(0.0)),
        ];
        let bound = filters.iter().map(|&(name, value, limits)| {
            let setting = NumberSetting::bind(binder, name, value, limits)?;
            Ok(if matches!(name, "top_p" | "min_p") { setting.written_as_decimal() } else { setting })
        });
        let bound = bound.collect::<Result<Vec<_>, _>>()?;
        let truncates = bound
            .iter()
            .zip(filters)
            .skip(1)
            .any(|(filter, (.., limits))| filter.constant() != Some(limits.default));
        let gumbel = Binder::choice("method", &settings.method, &[("cdf", false), ("gumbel", true)])?
            && choice.is_none();
        let (output, replacement) =
            (binder.output_name(&settings.output), settings.replacement.unwrap_or(true));
        let Sample { draws, uniforms, generator, stream, .. } = settings;
        let (source, generator) = match choice {
            Some(choice) => {
                let generator = Generator::bind(binder, &None, &None, &output)?;
                binder.declared.stream = None;
                (
                    Source::Choice(Choice::bind(binder, choice, input.labels.as_ref(), input.leading)?),
                    generator,
                )
            }
            None => {
                let (source, generator) = DrawSettings { draws, uniforms, generator, stream }.bind(
                    binder,
                    input.leading,
                    &output,
                )?;
                (Source::Draws(source), generator)
            }
        };
        if gumbel && binder.declared.stream.is_none() {
            return Err(Problem::Invalid("gumbel needs the keyed generator".into()).at("method"));
        }
        let at_most = settings.at_most.unwrap_or(false);
        let mut sampler = Self {
            scale: input.scale,
            filters: bound,
            truncates,
            replacement,
            at_most,
            gumbel,

            source,
            outputs: Vec::new(),
            device: None,
        };
        let (each, index) =
            (sampler.column_type(input.float.clone()), index_type(&settings.dtype, DataType::Int32)?);
        let main = match choice {
            Some(_) => (Output::Logprob, each.clone()),
            None => (Output::Class, sampler.column_type(input.labels.unwrap_or(index))),
        };
        for (setting, name, (kind, data_type)) in [
            ("output", &Some(output), main),
            ("counts", &settings.counts, (Output::Counts, input.counts)),
            ("logprob", &settings.logprob, (Output::Logprob, each.clone())),
            ("raw_logprob", &settings.raw_logprob, (Output::RawLogprob, each.clone())),
            (
                "entropy",
                &settings.entropy,
                (Output::Entropy, if replacement { input.float.clone() } else { each }),
            ),
            ("logsumexp", &settings.logsumexp, (Output::Logsumexp, input.float)),
        ] {
            if let Some(name) = name {
                binder.add(setting, Field::new(name, data_type.clone(), true))?;
                sampler.outputs.push((kind, data_type));
            }
        }
        Ok((sampler, generator))
    }

    /// Takes the pipeline's device, if it has kernels for these settings.
    pub(super) fn offload(&mut self, binder: &mut Binder) {
        let plain = self.scale == Scale::Logits && !self.truncates && self.replacement && !self.gumbel;
        let others = [Output::RawLogprob, Output::Entropy, Output::Logsumexp]
            .into_iter()
            .any(|output| self.wants(output));
        self.device = binder.offload(plain && !others && matches!(self.source, Source::Draws(_)));
    }

    /// The type of a column with one `leaf` for each pick.
    pub(super) fn column_type(&self, leaf: DataType) -> DataType {
        match &self.source {
            Source::Draws(source) => source.column_type(leaf),
            Source::Choice(Choice::Named { listed: true, .. }) => DataType::new_list(leaf, true),
            Source::Choice(_) => leaf,
        }
    }

    pub(super) fn wants(&self, output: Output) -> bool {
        self.outputs.iter().any(|(kind, _)| *kind == output)
    }

    pub(super) fn has_constant_filters(&self) -> bool {
        self.filters.iter().all(|filter| filter.constant().is_some())
    }

    /// `copied` is the most that one pick copies from labels or from a table.
    pub(super) fn output_bytes(&self, batch: &Batch, copied: usize) -> usize {
        let picks = match &self.source {
            Source::Draws(source) => source.total(batch),
            Source::Choice(Choice::Named { column, .. }) => {
                batch.column(column).map_or(0, |column| nested::elements(column).0.len())
            }
            Source::Choice(Choice::Flagged(_)) => batch.rows(),
        };
        picks.saturating_mul(copied.saturating_add(8 * self.outputs.len()))
    }

    /// The CDF that each row's draws search, laid out as `values`, or zeros if it has none. The filters
    /// must be constants.
    pub(super) fn cdfs(&self, values: &Rows<f64>) -> Vec<f64> {
        let filters: [_; 5] = std::array::from_fn(|at| self.filters[at].constant().unwrap_or_default());
        let [temperature, .., epsilon] = filters;
        let mut survivors = Survivors::default();
        let mut faults = Vec::new();
        if self.truncates {
            survivors.extend(values, self.scale, &self.truncation(filters.map(PerRow::Same)), &mut faults);
        }
        let kept = survivors.bounds();
        let mut cdfs = vec![0.0; values.bounds().total()];
        let mut cdf = Vec::new();
        for row in values.range() {
            let out = &mut cdfs[values.bounds().range(row)];
            let own = if self.truncates { &survivors.values[kept.range(row)] } else { values.row(row) };
            if row_cdf(own, self.scale, temperature, epsilon, &mut cdf).is_err() {
                continue;
            }
            for (at, &entry) in cdf.iter().enumerate() {
                out[if self.truncates { survivors.classes[kept.start(row) + at] as usize } else { at }] =
                    entry;
            }
            // A class that was cut repeats the entry before it.
            (1..out.len()).for_each(|class| out[class] = out[class].max(out[class - 1]));
        }
        faults.iter().for_each(|(row, _)| cdfs[values.bounds().range(*row)].fill(0.0));
        cdfs
    }

    fn truncation<'a>(&self, [temperature, top_k, top_p, min_p, _]: [PerRow<'a>; 5]) -> Truncation<'a> {
        Truncation { temperature, top_k, top_p, min_p, list_all: self.filters[4].constant() != Some(0.0) }
    }

    pub(super) fn distributions(&self, vectors: Vectors) -> Distributions {
        let normalized = self.wants(Output::RawLogprob) || self.wants(Output::Logsumexp);
        Distributions::new(vectors, self.scale, normalized)
    }

    /// Picks for each row. Faults in the values are returned, as the layout knows their columns.
    pub(super) fn run(
        &self,
        batch: &Batch,
        distributions: &Distributions,
        labels: Option<&PerClass>,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<(Outcome, RowFaults), ArrowError> {
        let classes = &distributions.vectors.bounds;
        match &self.source {
            Source::Choice(choice) => {
                let chosen = choice.read(batch, classes, labels, self.replacement, status)?;
                self.score(batch, distributions, &chosen, status)
            }
            Source::Draws(source) => {
                let words =
                    labels.filter(|_| self.gumbel).map(|labels| labels.noise_words(classes)).transpose()?;
                let labels = words.as_deref().zip(labels.map(|labels| &labels.starts[..]));
                let draws = source.read(batch, random, status)?;
                let draws = draws.of(batch);
                let pick = match draws.uniforms {
                    Uniforms::Keyed(stream, ids) if self.gumbel => {
                        Pick::Gumbel(Gumbel { draws: draws.bounds, stream, ids, labels })
                    }
                    _ => Pick::Cdf(draws),
                };
                self.pick(batch, distributions, pick, status)
            }
        }
    }

    /// A label is drawn through any class that has it, so their probabilities add up.
    fn score(
        &self,
        batch: &Batch,
        distributions: &Distributions,
        chosen: &Chosen,
        status: &mut RowStatus,
    ) -> Result<(Outcome, RowFaults), ArrowError> {
        let (mut outcome, faults) =
            self.pick(batch, distributions, Pick::Given(&chosen.slots, &chosen.classes), status)?;
        if !chosen.twins.is_empty() {
            let mut counts = vec![0; batch.rows()];
            chosen.twins.iter().for_each(|twin| counts[twin.row] += 1);
            let slots = Bounds::from_lengths(counts.into_iter());
            let classes: Vec<_> = chosen.twins.iter().map(|twin| twin.class).collect();
            let (others, _) = self.pick(batch, distributions, Pick::Given(&slots, &classes), status)?;
            for (totals, parts) in
                [(&mut outcome.logprobs, others.logprobs), (&mut outcome.raw_logprobs, others.raw_logprobs)]
            {
                chosen
                    .twins
                    .iter()
                    .zip(parts)
                    .for_each(|(twin, part)| totals[twin.slot] = log_add(totals[twin.slot], part));
            }
        }
        Ok((outcome, faults))
    }

    pub(super) fn pick(
        &self,
        batch: &Batch,
        distributions: &Distributions,
        pick: Pick,
        status: &mut RowStatus,
    ) -> Result<(Outcome, RowFaults), ArrowError> {
        let filters =
            self.filters.iter().map(|filter| filter.read(batch, status)).collect::<Result<Vec<_>, _>>()?;
        let filters: [_; 5] = std::array::from_fn(|at| filters[at].per_row());
        let [temperature, .., epsilon] = filters;
        let Self { scale, replacement, at_most, .. } = *self;
        let (logprobs, entropies) = (self.wants(Output::Logprob), self.wants(Output::Entropy));
        let vectors = &distributions.vectors;

        let mut choices = Choices::new(Chooser {
            scale,
            temperature,
            epsilon,
            pick,
            replacement,
            at_most,
            logprobs,
            entropies,
        });

        let truncation = self.truncation(filters);
        let (mut survivors, mut faults) = (Survivors::default(), Vec::new());
        let left = match (pick, &self.device) {
            (Pick::Cdf(draws), Some(device)) => {
                let work = (Work::Sample { probabilities: logprobs }, scale.unavailable());
                Some(choices.offload(|results| {
                    vectors.offload(device.as_ref(), work, (temperature, Some(draws)), results)
                })?)
            }

            _ => None,
        };
        if left.as_ref().is_none_or(|left| !left.is_empty()) {
            for_each_run!(vectors, scale.unavailable(), rows => match (&left, self.truncates) {
                (Some(left), _) => rows.only(left).for_each(|row| choices.extend(&row, None, &mut faults)),
                (None, true) => survivors.extend(&rows, scale, &truncation, &mut faults),
                (None, false) => choices.extend(&rows, None, &mut faults),
            });
        }
        if self.truncates {
            choices.extend(
                &Rows::all(&survivors.values, &survivors.bounds()),
                Some(&survivors.classes),
                &mut faults,
            );
        }
        let (classes, logprobs, entropies) = choices.finish();
        let (slots, logsumexps) = (pick.slots().clone(), distributions.logsumexps.clone());
        let mut outcome =
            Outcome { slots, classes, logprobs, entropies, raw_logprobs: Vec::new(), logsumexps };
        if at_most && !replacement {
            outcome.drop_unused_slots();
        }
        if self.wants(Output::RawLogprob) {
            outcome.raw_logprobs = distributions.raw_logprobs(&outcome.slots, &outcome.classes);
        }
        Ok((outcome, faults))
    }

    /// The declared columns. `labels` are those of the picks, and `classes` lays out each row's classes.
    pub(super) fn columns(
        &self,
        outcome: Outcome,
        labels: Option<ArrayRef>,
        classes: &Bounds,
        status: &RowStatus,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let counts = self
            .wants(Output::Counts)
            .then(|| count_classes(&outcome.classes, &outcome.slots, classes, status));
        let [logprobs, raw_logprobs, entropies, logsumexps] = [
            outcome.logprobs.into(),
            outcome.raw_logprobs.into(),
            outcome.entropies.into(),
            outcome.logsumexps,
        ]
        .map(|values| Arc::new(Float64Array::new(values, None)) as ArrayRef);
        let picks = labels.clone().unwrap_or_else(|| Arc::new(Int32Array::from(outcome.classes)));
        let column = |(kind, data_type): &(Output, DataType)| {
            let (values, bounds) = match (kind, &counts) {
                (Output::Counts, Some(counts)) => (counts, classes),
                (Output::Class | Output::Counts, _) => (&picks, &outcome.slots),
                (Output::Logprob, _) => (&logprobs, &outcome.slots),
                (Output::RawLogprob, _) => (&raw_logprobs, &outcome.slots),
                (Output::Entropy, _) => (&entropies, &outcome.slots),
                (Output::Logsumexp, _) => (&logsumexps, &outcome.slots),
            };
            let values = if labels.is_some() && *kind == Output::Class {
                values.clone()
            } else {
                cast(values, nested::leaf_type(data_type))?
            };
            nested::wrap(data_type, values, bounds, status.nulls())
        };
        self.outputs.iter().map(column).collect()
    }
}

/// The logarithm of the sum of two probabilities, from their logarithms.
fn log_add(a: f64, b: f64) -> f64 {
    if a.min(b) == f64::NEG_INFINITY { a.max(b) } else { a.max(b) + libm::log1p(libm::exp(-(a - b).abs())) }
}

impl Outcome {
    /// Shortens the lists of rows that ran out of classes. Such a row always has its first pick.
    fn drop_unused_slots(&mut self) {
        let used = |row| self.classes[self.slots.range(row)].iter().filter(|&&class| class >= 0).count();
        self.slots = Bounds::from_lengths((0..self.slots.rows()).map(used));
        for values in [&mut self.logprobs, &mut self.entropies] {
            let mut classes = self.classes.iter();
            values.retain(|_| classes.next() >= Some(&0));
        }
        self.classes.retain(|&class| class >= 0);
    }
}
