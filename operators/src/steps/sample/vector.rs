//! Each row holds its own distribution, in a list or in several columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};

use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::adjustments::{Adjustments, AllowBits};
use super::choice::Given;
use super::labels::PerClass;
use super::labels::{Flags, parallel};
use super::outcome::{Named, Outcome, Output};
use super::sampler::{Distributions, Input, Sampler};
use super::{Labels, Sample};
use crate::columns::memory::widest_row;
use crate::columns::{VectorInput, keys, nested};
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, Names, Problem, RowStatus, SettingError, StepError};
use crate::steps::generator::{Generator, Random, RandomStep};

enum LabelSource {
    Shared(ArrayRef),
    Column(String),
}

pub(super) struct Step {
    pub(super) input: VectorInput,
    pub(super) sampler: Sampler,
    allow: Option<Flags>,
    allow_bits: Option<AllowBits>,
    adjustments: Option<Adjustments>,
    labels: Option<LabelSource>,
}

impl Step {
    pub(super) fn bind(
        settings: &Sample,
        binder: &mut Binder,
        choice: Option<Given>,
    ) -> Result<(Self, Generator), SettingError> {
        let (setting, names, scale) = settings.values()?;
        let input = VectorInput::bind(binder, setting, names, &settings.encoding)?;
        let leading = input.leading_axes();
        let allow =
            settings.allow.as_ref().map(|names| Flags::bind(binder, "allow", names, leading)).transpose()?;
        let allow_bits =
            settings.allow_bits.as_ref().map(|name| AllowBits::bind(binder, name, leading)).transpose()?;
        let adjustments = Adjustments::bind(settings, binder, leading)?;
        let (labels, label_type) = match (&settings.labels, names) {
            (None | Some(Labels::ColumnNames(false)), _) => (None, None),
            (Some(Labels::ColumnNames(true)), Names::Many(names)) => {
                (Some(LabelSource::Shared(Arc::new(StringArray::from(names.clone())))), Some(DataType::Utf8))
            }
            (Some(Labels::ColumnNames(true)), _) => {
                return Err(Problem::Invalid(format!("true needs `{setting}` to be several scalar columns"))
                    .at("labels"));
            }
            (Some(Labels::Column(name)), _) => {
                let field = binder.read("labels", name)?;
                let leaf = nested::leaf_type(field.data_type());
                if nested::axes_after(field, leading) != 1 || !keys::is_key(leaf) {
                    return Err(Binder::wrong_type(
                        "labels",
                        field,
                        "numbers, strings or times, laid out as the logits",
                    ));
                }
                (Some(LabelSource::Column(name.clone())), Some(leaf.clone()))
            }
        };
        let counts = input.parallel_field("", &DataType::Int64).data_type().clone();
        let described = Input { scale, float: input.float_type(), labels: label_type, leading, counts };
        let (sampler, generator) = Sampler::bind(settings, binder, described, choice)?;
        Ok((Self { input, sampler, allow, allow_bits, adjustments, labels }, generator))
    }

    /// The picks, the labels, and the layout of the classes.
    pub(super) fn pick(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<(Outcome, Option<PerClass>, Bounds), ArrowError> {
        let mut vectors = self.input.read(batch, status)?;
        if let Some(allow) = &self.allow {
            vectors.restrict(allow.read(batch, &vectors.bounds, status)?.into())?;
        }
        if let Some(bits) = &self.allow_bits {
            vectors.restrict(bits.read(batch, &vectors.bounds, status)?.into())?;
        }
        let adjusted = self.adjustments.as_ref().map(|all| all.apply(batch, &vectors, status)).transpose()?;
        let distributions = Distributions { raw: vectors, adjusted };
        let labels = match &self.labels {
            None => None,
            Some(LabelSource::Shared(values)) => {
                Some(PerClass { values: values.clone(), starts: vec![0; batch.rows()] })
            }
            Some(LabelSource::Column(name)) => {
                Some(parallel(batch.column(name)?, name, &distributions.raw.bounds, status)?)
            }
        };
        let (outcome, faults) = self.sampler.run(batch, &distributions, labels.as_ref(), random, status)?;
        self.input.report(faults, status);
        Ok((outcome, labels, distributions.raw.bounds))
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let (outcome, labels, classes) = self.pick(batch, random, status)?;
        let name = |output, classes, slots| {
            let labels = labels.as_ref().filter(|_| self.sampler.wants(output));
            labels.map(|labels| labels.pick(classes, slots, status)).transpose()
        };
        let named = Named {
            picks: name(Output::Class, &outcome.classes, &outcome.slots)?,
            top: name(Output::TopClasses, &outcome.top.classes, &outcome.top.bounds)?,
        };
        Ok(outcome.columns(&self.sampler.outputs, named, &classes, status)?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        let label_bytes = match &self.labels {
            None => 0,
            Some(LabelSource::Shared(names)) => widest_row(std::slice::from_ref(names)),
            Some(LabelSource::Column(name)) => {
                batch.column(name).map_or(0, |column| widest_row(&[nested::elements(column).0]))
            }
        };
        self.sampler.output_bytes(batch, label_bytes)
    }
}
