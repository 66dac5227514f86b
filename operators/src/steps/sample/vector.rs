//! Each row holds its own distribution, in a list or in several columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::labels::PerClass;
use super::sampler::{Input, Outcome, Sampler};
use super::{Labels, Sample};
use crate::columns::{VectorInput, keys, nested, row_major};
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, Names, Problem, RowStatus, SettingError, StepError};
use crate::steps::explode::report_other_lengths;
use crate::steps::generator::{Generator, Random, RandomStep};

enum LabelSource {
    Shared(ArrayRef),
    Column(String),
}

pub(super) struct Step {
    pub(super) input: VectorInput,
    pub(super) sampler: Sampler,
    allow: Option<Names>,
    /// The columns of `input` and `allow`.
    reads: Vec<String>,
    labels: Option<LabelSource>,
}

impl Step {
    pub(super) fn bind(
        settings: &Sample,
        binder: &mut Binder,
        choice: Option<&String>,
    ) -> Result<(Self, Generator), SettingError> {
        let (setting, names, scale) = settings.values()?;
        let input = VectorInput::bind(binder, setting, names, &settings.encoding)?;
        let leading = input.leading_axes();
        if let Some(allow) = &settings.allow {
            let axes = usize::from(matches!(allow, Names::One(_)));
            for name in allow.as_slice() {
                let field = binder.read("allow", name)?;
                let leaf = nested::leaf_type(field.data_type());
                if nested::axes_after(field, leading) != axes
                    || !(leaf.is_integer() || *leaf == DataType::Boolean)
                {
                    return Err(Binder::wrong_type("allow", field, "booleans, laid out as the logits"));
                }
            }
            allow.as_slice().first().ok_or_else(|| Problem::Missing.at("allow"))?;
        }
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
        let reads = [names.as_slice(), settings.allow.as_ref().map_or(&[], Names::as_slice)].concat();
        Ok((Self { input, sampler, allow: settings.allow.clone(), reads, labels }, generator))
    }

    /// The picks, the labels, and the layout of the classes.
    pub(super) fn pick(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<(Outcome, Option<PerClass>, Bounds), ArrowError> {
        let distributions = batch.recall(self, &self.reads, status, |status| {
            let mut vectors = self.input.read(batch, status)?;
            if let Some(allow) = &self.allow {
                vectors.restrict(allowed(batch, allow, &vectors.bounds, status)?)?;
            }
            Ok::<_, ArrowError>(self.sampler.distributions(vectors))
        })?;
        let labels = match &self.labels {
            None => None,
            Some(LabelSource::Shared(values)) => {
                Some(PerClass { values: values.clone(), starts: vec![0; batch.rows()] })
            }
            Some(LabelSource::Column(name)) => {
                Some(parallel(batch.column(name)?, name, &distributions.vectors.bounds, status)?)
            }
        };
        let (outcome, faults) = self.sampler.run(batch, &distributions, labels.as_ref(), random, status)?;
        self.input.report(faults, status);
        Ok((outcome, labels, distributions.vectors.bounds))
    }
}

/// A list column that must have one element for each class.
fn parallel(
    column: &ArrayRef,
    name: &str,
    classes: &Bounds,
    status: &mut RowStatus,
) -> Result<PerClass, ArrowError> {
    status.skip(column.nulls());
    let (mut values, bounds) = nested::elements(column);
    report_other_lengths(&bounds, classes, name, status);
    if bounds != *classes {
        // Kernels run over rows that are not good too, so each gets a place for every class.
        let positions = (0..classes.rows()).flat_map(|row| {
            let mut own = bounds.range(row);
            classes.range(row).map(move |_| own.next().map(|at| at as u64))
        });
        values = take(&values, &positions.collect::<UInt64Array>(), None)?;
    }
    Ok(PerClass { values, starts: (0..classes.rows()).map(|row| classes.start(row)).collect() })
}

/// Which of all rows' classes `allow` leaves available. A null does not.
fn allowed(
    batch: &Batch,
    allow: &Names,
    classes: &Bounds,
    status: &mut RowStatus,
) -> Result<NullBuffer, ArrowError> {
    let column = match allow {
        Names::One(name) => batch.column(name)?.clone(),
        Names::Many(names) => {
            let flags = names
                .iter()
                .map(|name| cast(&cast(batch.column(name)?, &DataType::Boolean)?, &DataType::UInt8));
            let bounds = Bounds::Fixed { rows: batch.rows(), width: names.len() };
            let list = DataType::new_fixed_size_list(DataType::UInt8, names.len() as i32, true);
            nested::wrap(&list, row_major(&flags.collect::<Result<Vec<_>, _>>()?)?, &bounds, None)?
        }
    };
    let flags = cast(&parallel(&column, &allow.as_slice()[0], classes, status)?.values, &DataType::Boolean)?;
    Ok(nested::rows_that_are(true, &flags).into())
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let (outcome, labels, classes) = self.pick(batch, random, status)?;
        Ok(self.sampler.columns(outcome, labels.as_ref(), &classes, status)?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.sampler.output_bytes(batch)
    }
}
