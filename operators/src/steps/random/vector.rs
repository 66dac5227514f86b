//! Draws vectors. Component j of a row's d-th vector of k components takes draw number d x k + j.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::datatypes::{DataType, Field};

use super::{Random as Settings, Slot};
use crate::Fault;
use crate::columns::{MAX_ROW_VALUES, nested};
use crate::kernels::distributions::vectors::{cholesky, correlate, dirichlet};
use crate::kernels::distributions::{Family, Sampler, Variates};
use crate::kernels::{Bounds, Draws, PerRow};
use crate::step::{Batch, Binder, Kernel, Problem, RowStatus, SettingError, StepError};
use crate::steps::drawing::DrawCount;
use crate::steps::generator::{Generator, Random, RandomStep};
use crate::steps::parameter::{Parameter, VectorSetting, VectorValues};

pub(super) fn kernel(
    settings: &Settings,
    binder: &mut Binder,
    parameters: Vec<(Slot, Parameter)>,
) -> Result<Kernel, SettingError> {
    let scalar_only = [
        ("lower", settings.lower.is_some()),
        ("upper", settings.upper.is_some()),
        ("uniforms", settings.uniforms.is_some()),
    ];
    if let Some((setting, _)) = scalar_only.iter().find(|(_, given)| *given) {
        return Err(Problem::Invalid("it is only for distributions of single numbers".into()).at(setting));
    }
    let mut vectors = parameters
        .into_iter()
        .map(|(slot, parameter)| VectorSetting::bind(binder, slot, parameter))
        .collect::<Result<Vec<_>, _>>()?;
    let first = vectors.remove(0);
    let covariance = vectors.pop();
    let size = |matrix: &[f64]| first.constant().map_or(matrix.len().isqrt(), |mean| mean.len());
    let factor =
        covariance.as_ref().and_then(VectorSetting::constant).map(|matrix| factorize(&matrix, size(&matrix)));
    let factor = factor.transpose().map_err(|problem| Problem::Invalid(problem).at("cov"))?;
    let count = DrawCount::bind(binder, &settings.draws)?;
    let output = binder.output_name(&settings.output);
    let generator = Generator::bind(binder, &None, &settings.stream, &output)?;
    let column = count.column_type(vector_type());
    binder.add("output", Field::new(output, column.clone(), true))?;
    generator.kernel(binder, None, Step { first, covariance, factor, count, column })
}

fn vector_type() -> DataType {
    DataType::new_list(DataType::Float64, true)
}

fn factorize(matrix: &[f64], size: usize) -> Result<Vec<f64>, String> {
    if Some(matrix.len()) != size.checked_mul(size) {
        return Err(format!("`cov` has {} entries, but must be a {size} x {size} matrix", matrix.len()));
    }
    cholesky(matrix, size).ok_or_else(|| "`cov` must be symmetric and positive semidefinite".into())
}

struct Step {
    /// The concentrations, or the means.
    first: VectorSetting,
    covariance: Option<VectorSetting>,
    /// That of a constant covariance matrix.
    factor: Option<Vec<f64>>,
    count: DrawCount,
    column: DataType,
}

impl Step {
    fn normal(
        &self,
        means: &VectorValues,
        matrices: &VectorValues,
        place: &str,
        draws: &Draws,
        status: &mut RowStatus,
    ) -> Vec<f64> {
        let standard = [0.0, 1.0, 0.0].map(PerRow::Same);
        let Variates::Continuous(mut values) = Sampler::new(Family::Normal).draw(standard, &[], draws) else {
            return Vec::new();
        };
        for row in 0..draws.bounds.rows() {
            let mean = means.row(row);
            let factor = match &self.factor {
                Some(factor) if factor.len() == mean.len() * mean.len() => Ok(Cow::from(factor)),
                _ => factorize(matrices.row(row), mean.len()).map(Cow::from),
            };
            match factor {
                Ok(factor) => correlate(&mut values[draws.bounds.range(row)], mean, &factor),
                Err(problem) => status.report(row, place, Fault::Parameters(problem)),
            }
        }
        values
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        status.skip(batch.identified.as_ref());
        let vectors = self.count.read(batch, status)?;
        let first = self.first.read(batch, status)?;
        let mut sizes = Vec::with_capacity(batch.rows());
        for row in 0..batch.rows() {
            let size = first.row(row).len();
            let fits = vectors.range(row).len().saturating_mul(size) <= MAX_ROW_VALUES;
            if size == 0 || !fits {
                let problem = format!("a row must have from 1 to {MAX_ROW_VALUES} values in all its vectors");
                status.report(row, self.first.place(), Fault::Parameters(problem));
            }
            sizes.push(if fits { size } else { 0 });
        }
        let slots =
            Bounds::from_lengths(sizes.iter().enumerate().map(|(row, size)| vectors.range(row).len() * size));
        let draws = random.draws(slots, false);
        let values = match &self.covariance {
            Some(covariance) => {
                let matrices = covariance.read(batch, status)?;
                self.normal(&first, &matrices, covariance.place(), &draws.of(batch), status)
            }
            None => dirichlet(|row| first.row(row), &draws.of(batch)),
        };
        let components = Bounds::from_lengths(
            sizes.iter().enumerate().flat_map(|(row, &size)| vectors.range(row).map(move |_| size)),
        );
        let values = Arc::new(Float64Array::from(values));
        Ok(vec![match self.column == vector_type() {
            true => nested::wrap(&self.column, values, &components, status.nulls())?,
            false => nested::wrap(
                &self.column,
                nested::wrap(&vector_type(), values, &components, None)?,
                &vectors,
                status.nulls(),
            )?,
        }])
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.count.output_bytes(batch).saturating_mul(self.first.longest(batch))
    }
}
