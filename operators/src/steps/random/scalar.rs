//! Draws one number at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::{Parameter, Random as Settings, Slot};
use crate::Fault;
use crate::columns::{Limits, NumberSetting, Numbers, nested};
use crate::kernels::PerRow;
use crate::kernels::distributions::{Family, Parameters, Sampler, Truncation, Variates};
use crate::step::{Batch, Binder, Kernel, Problem, RowStatus, SettingError, StepError};
use crate::steps::drawing::{DrawSettings, DrawSource};
use crate::steps::generator::{Random, RandomStep};

const INNER: Limits =
    Limits { expected: "above 0 and below 1", accepts: |x| x > 0.0 && x < 1.0, default: 0.5 };

const fn bound(default: f64) -> Limits {
    Limits { expected: "a number", accepts: |x| !x.is_nan(), default }
}

pub(super) fn kernel(
    settings: &Settings,
    binder: &mut Binder,
    family: Family,
    parameters: Vec<(Slot, Parameter)>,
) -> Result<Kernel, SettingError> {
    let first = parameters[0].0.setting;
    let parameters = parameters
        .into_iter()
        .map(|(slot, parameter)| parameter.bind_scalar(binder, slot))
        .collect::<Result<Vec<_>, _>>()?;
    let bounds = [
        NumberSetting::bind(binder, "lower", &settings.lower, bound(f64::NEG_INFINITY))?,
        NumberSetting::bind(binder, "upper", &settings.upper, bound(f64::INFINITY))?,
    ];
    let output = binder.output_name(&settings.output);
    let Settings { draws, uniforms, stream, .. } = settings;
    let (source, generator) =
        DrawSettings { draws, uniforms, generator: &None, stream }.bind(binder, &[], &output)?;
    let column = source.column_type(if family.is_discrete() { DataType::Int64 } else { DataType::Float64 });
    binder.add("output", Field::new(output, column.clone(), true))?;
    let bounds = (settings.lower.is_some() || settings.upper.is_some()).then_some(bounds);
    let mut step = Step {
        family,
        sampler: Sampler::new(family),
        parameters,
        bounds,
        fixed: None,
        source: source.within(INNER),
        column,
    };
    let constants: Option<Vec<_>> =
        step.settings().map(|setting| setting.constant().map(Numbers::Same)).collect();
    if let Some(constants) = constants {
        let truncation = step.check(&constants, 0).map_err(|(is_bound, problem)| {
            let setting = if !is_bound {
                first
            } else if settings.lower.is_some() {
                "lower"
            } else {
                "upper"
            };
            Problem::Invalid(problem).at(setting)
        })?;
        step.fixed = Some(truncation.into_iter().collect());
    }
    generator.kernel(binder, None, step)
}

struct Step {
    family: Family,
    sampler: Sampler,
    parameters: Vec<NumberSetting>,
    bounds: Option<[NumberSetting; 2]>,
    /// If no setting is a column, the one truncation or none. All has then been checked.
    fixed: Option<Vec<Truncation>>,
    source: DrawSource,
    column: DataType,
}

impl Step {
    fn settings(&self) -> impl Iterator<Item = &NumberSetting> {
        self.parameters.iter().chain(self.bounds.iter().flatten())
    }

    /// A row's truncation, or what is wrong and whether that is its bounds. `values` are those of all settings.
    fn check(&self, values: &[Numbers], row: usize) -> Result<Option<Truncation>, (bool, String)> {
        let (parameters, bounds) = values.split_at(self.parameters.len());
        let parameters: Parameters =
            std::array::from_fn(|at| parameters.get(at).map_or(0.0, |values| values.get(row)));
        if let Some(condition) = self.family.broken_condition(parameters) {
            return Err((false, condition.into()));
        }
        let [lower, upper] = bounds else { return Ok(None) };
        let [lower, upper] = [lower.get(row), upper.get(row)];
        let empty = || {
            (
                true,
                format!(
                    "the distribution has no probability from {lower:?} to {upper:?}, or less than 1e-290"
                ),
            )
        };
        Truncation::new(self.family, parameters, [lower, upper]).map(Some).ok_or_else(empty)
    }

    fn truncations(&self, values: &[Numbers], rows: usize, status: &mut RowStatus) -> Vec<Truncation> {
        let place =
            self.settings().find(|setting| setting.constant().is_none()).map_or("", NumberSetting::place);
        let checked = (0..rows)
            .take_while(|_| self.bounds.is_some() || self.family.has_conditions())
            .filter_map(|row| {
                self.check(values, row).unwrap_or_else(|(_, problem)| {
                    status.report(row, place, Fault::Parameters(problem));
                    self.bounds.as_ref().map(|_| Truncation::NONE)
                })
            });
        checked.collect()
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let draws = self.source.read(batch, random, status)?;
        let values = self
            .settings()
            .map(|setting| setting.read(batch, status))
            .collect::<Result<Vec<_>, ArrowError>>()?;
        let truncations =
            self.fixed.clone().unwrap_or_else(|| self.truncations(&values, batch.rows(), status));
        let parameters = std::array::from_fn(|at| {
            values[..self.parameters.len()].get(at).map_or(PerRow::Same(0.0), Numbers::per_row)
        });
        let variates: ArrayRef = match self.sampler.draw(parameters, &truncations, &draws.of(batch)) {
            Variates::Continuous(values) => Arc::new(Float64Array::from(values)),
            Variates::Discrete(values) => Arc::new(Int64Array::from(values)),
        };
        Ok(vec![nested::wrap(&self.column, variates, &draws.bounds, status.nulls())?])
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.source.total(batch).saturating_mul(8)
    }
}
