//! From rows of values to picks and their statistics, whatever the layout.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::Sample;
use super::choice::{Choice, Chosen, Given};
use super::labels::PerClass;
use super::outcome::{Outcome, Output};
use super::raw::Raw;
use crate::RowFaults;
use crate::columns::{Limits, NumberSetting, Stretch, Vectors, nested, with_real};
use crate::kernels::categorical::{Choices, Chooser, Gumbel, Pick, Scale, Survivors, Truncation, row_cdf};
use crate::kernels::{Bounds, PerRow, Rows};
use crate::offload::{Offload, Work};
use crate::step::{Batch, Binder, Problem, RowStatus, SettingError, Streams};
use crate::steps::drawing::{DrawSettings, DrawSource, index_type};
use crate::steps::generator::{Generator, Random};

pub(crate) const TOP_K: Limits = Limits {
    expected: "a whole number, not below -1",
    accepts: |x| x >= -1.0 && x - x.floor() == 0.0,
    default: 0.0,
};

const RAW: [Output; 5] =
    [Output::RawLogprob, Output::RawEntropy, Output::Logsumexp, Output::TopClasses, Output::TopLogprobs];

/// A batch's values.
pub(super) struct Distributions {
    pub(super) raw: Vectors,
    /// With bias and penalties, if there are any.
    pub(super) adjusted: Option<Vectors>,
}

impl From<Vectors> for Distributions {
    fn from(raw: Vectors) -> Self {
        Self { raw, adjusted: None }
    }
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a step has only one")]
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
    top: Option<NumberSetting>,
    pub(super) source: Source,
    pub(super) outputs: Vec<(Output, DataType)>,
    device: Option<Arc<dyn Offload>>,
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
        let truncates = bound.iter().zip(filters).skip(1).any(|(filter, (.., limits))| {
            filter.constant().map(|value| value.max(0.0)) != Some(limits.default)
        });
        let gumbel = Binder::choice("method", &settings.method, &[("cdf", false), ("gumbel", true)])?
            && choice.is_none();
        let output = binder.output_name(&settings.output);
        let replacement = settings.replacement.unwrap_or(true);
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
        let top = settings
            .top
            .as_ref()
            .map(|_| NumberSetting::bind(binder, "top", &settings.top, Limits::count(0.0)))
            .transpose()?;
        let [top_classes, top_logprobs] = match (&top, &settings.top_classes, &settings.top_logprobs) {
            (None, Some(_), _) => return Err(Problem::Needs("top").at("top_classes")),
            (None, _, Some(_)) => return Err(Problem::Needs("top").at("top_logprobs")),
            (Some(_), None, None) => ["top_classes", "top_logprobs"].map(|name| Some(name.into())),
            (_, classes, logprobs) => [classes.clone(), logprobs.clone()],
        };
        let at_most = settings.at_most.unwrap_or(false);
        let mut sampler = Self {
            scale: input.scale,
            filters: bound,
            truncates,
            replacement,
            at_most,
            gumbel,
            top,
            source,
            outputs: Vec::new(),
            device: None,
        };
        let each = sampler.column_type(input.float.clone());
        let index = index_type(&settings.dtype, DataType::Int32)?;
        let class = input.labels.unwrap_or(index);
        let main = match choice {
            Some(_) => (Output::Logprob, each.clone()),
            None => (Output::Class, sampler.column_type(class.clone())),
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
            ("logsumexp", &settings.logsumexp, (Output::Logsumexp, input.float.clone())),
            ("raw_entropy", &settings.raw_entropy, (Output::RawEntropy, input.float.clone())),
            ("top_classes", &top_classes, (Output::TopClasses, DataType::new_list(class, true))),
            ("top_logprobs", &top_logprobs, (Output::TopLogprobs, DataType::new_list(input.float, true))),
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
        let others = self.wants(Output::Entropy) || RAW.into_iter().any(|output| self.wants(output));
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
            let truncation = self.truncation(filters.map(PerRow::Same));
            faults.extend(
                values
                    .range()
                    .filter(|&row| survivors.push(&values.row(row), self.scale, &truncation, row).is_err()),
            );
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
        faults.into_iter().for_each(|row| cdfs[values.bounds().range(row)].fill(0.0));
        cdfs
    }

    fn truncation<'a>(&self, [temperature, top_k, top_p, min_p, _]: [PerRow<'a>; 5]) -> Truncation<'a> {
        Truncation { temperature, top_k, top_p, min_p, list_all: self.filters[4].constant() != Some(0.0) }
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
        let classes = &distributions.raw.bounds;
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
                let pick = match draws.streams().filter(|_| self.gumbel && batch.rows() > 0) {
                    Some(all) => {
                        let streams = if let Streams::Each(each) = all { Some(&each[..]) } else { None };
                        Pick::Gumbel(Gumbel {
                            draws: &draws.bounds,
                            stream: all.get(0),
                            streams,
                            ids: &batch.ids,
                            labels,
                        })
                    }
                    None => Pick::Cdf(draws.of(batch)),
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
        let logprobs = self.wants(Output::Logprob);
        let entropies = self.wants(Output::Entropy);
        let vectors = distributions.adjusted.as_ref().unwrap_or(&distributions.raw);
        let how = Chooser { scale, temperature, epsilon, pick, replacement, at_most, logprobs, entropies };
        let mut choices = Choices::new(how);
        let mut faults = Vec::new();
        let wants_raw = RAW.into_iter().any(|output| self.wants(output));
        // The passes over rows whose distribution is the raw one serve its statistics too.
        let mut summaries = Vec::new();
        if self.truncates {
            let truncation = self.truncation(filters);
            let mut survivors = Survivors::default();
            with_real!(vectors, T => vectors.each_row::<T>(scale.unavailable(), |number, row| {
                faults.extend(survivors.push(row, scale, &truncation, number).err().map(|fault| (number, fault)));
            }));
            choices.extend(
                &Rows::all(&survivors.values, &survivors.bounds()),
                Some(&survivors.classes),
                &mut faults,
            );
        } else {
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
                with_real!(vectors, T => vectors.stretches::<T>(scale.unavailable(), |stretch| match (stretch, &left) {
                    (Stretch::Short(rows), None) => choices.extend(&rows, None, &mut faults),
                    (Stretch::Short(rows), Some(left)) => rows.only(left).for_each(|row| choices.extend(&row, None, &mut faults)),
                    (Stretch::Long(number, _), Some(left)) if left.binary_search(&number).is_err() => {}
                    (Stretch::Long(number, row), _) => {
                        let is_shared = wants_raw && distributions.adjusted.is_none() && temperature.get(number) == 1.0;
                        let summarize = is_shared.then(|| self.wants(Output::RawEntropy));
                        let summary = choices.extend_long(number, row, &vectors.bounds, summarize, &mut faults);
                        summaries.extend(summary.filter(|_| is_shared).map(|summary| (number, summary)));
                    }
                }));
            }
        }
        let (classes, logprobs, entropies) = choices.finish();
        let mut outcome = Outcome { logprobs, entropies, ..Outcome::new(pick.slots().clone(), classes) };
        if at_most && !replacement {
            outcome.drop_unused_slots();
        }
        if wants_raw {
            let raw = Raw::new(&distributions.raw, scale, self.wants(Output::RawEntropy), &summaries);
            if self.wants(Output::RawLogprob) {
                outcome.raw_logprobs = raw.logprobs(&outcome.slots, &outcome.classes);
            }
            if let Some(top) = &self.top {
                outcome.top = raw.top(top.read(batch, status)?.per_row());
            }
            outcome.logsumexps = raw.logsumexps();
            outcome.raw_entropies = raw.normalizers.entropies;
        }
        Ok((outcome, faults))
    }
}

/// The logarithm of the sum of two probabilities, from their logarithms.
fn log_add(a: f64, b: f64) -> f64 {
    if a.min(b) == f64::NEG_INFINITY { a.max(b) } else { a.max(b) + libm::log1p(libm::exp(-(a - b).abs())) }
}
