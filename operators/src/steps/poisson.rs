//! `poisson`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::drawing::DrawCount;
use super::generator::{Generator, Random, RandomStep};
use super::per;
use crate::columns::{Limits, NumberSetting, nested};
use crate::kernels::poisson::{self, MAX_RATE, RocrandMethod, RocrandTable, TABULATED_RATE};
use crate::offload::Offload;
use crate::random::SequentialKind;
use crate::step::Names;
use crate::step::{Batch, Binder, Kernel, Number, Problem, RowStatus, SettingError, StepError, settings};

pub(super) const RATE: Limits =
    Limits { expected: "from 0 to 1e15", accepts: |x| (0.0..=MAX_RATE).contains(&x), default: 0.0 };

settings! {
    /// Draw Poisson counts
    ///
    /// ```sh
    /// sortilege poisson --rows 1000 --rate 3.5 -o counts.csv
    /// ```
    Poisson as "poisson" {
        /// The mean, from 0 to 1e15
        rate: Number,
        /// Give a list of this many draws, instead of one
        draws: Number,
        /// keyed (default), or rocrand_philox or mrg32k3a for rocRAND's counts
        generator: String,
        /// With a rocRAND generator: alias (default) or cdf
        method: String,
        /// Draw as if these columns were the key, so that rows which are equal in them share their
        /// random numbers; with none, all rows of a replication do
        per: Names,
        /// A column of integers; each row draws as in a job with that seed
        seed: String,
        /// The name of the random stream (default: the output's name)
        stream: String,
        /// The new column
        output: String,
    }
}

impl Poisson {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        per::declare(binder, &self.per, &self.seed)?;
        Binder::required("rate", &self.rate)?;
        let rate = NumberSetting::bind(binder, "rate", &self.rate, RATE)?;
        let count = DrawCount::bind(binder, &self.draws)?;
        let output = binder.output_name(&self.output);
        let generator = Generator::bind(binder, &self.generator, &self.stream, &output)?;
        let method = Binder::choice(
            "method",
            &self.method,
            &[("alias", RocrandMethod::Alias), ("cdf", RocrandMethod::Cdf)],
        )?;
        let refuse = |setting, problem: &str| Err(Problem::Invalid(problem.into()).at(setting));
        let method = match (&generator, rate.constant()) {
            (Generator::Keyed(_), _) if self.method.is_some() => {
                return refuse("method", "it applies only to rocRAND's generators");
            }
            (Generator::Keyed(_), _) => Method::Inversion(poisson::Poisson::default()),
            (Generator::Sequential(SequentialKind::Mt19937 | SequentialKind::Mt19937_64, _), _) => {
                return refuse("generator", "`poisson` takes keyed, rocrand_philox or mrg32k3a");
            }
            (_, Some(rate @ ..=RocrandTable::MAX_RATE)) => Method::Rocrand(RocrandTable::new(rate, method)),
            _ => return refuse("rate", "rocRAND's generators take one rate for all rows, from 0 to 1e9"),
        };
        let column = count.column_type(DataType::Int64);
        binder.add("output", Field::new(output, column.clone(), true))?;
        let device = binder.offload(rate.constant().is_some_and(|rate| rate <= TABULATED_RATE));
        generator.kernel(binder, None, Step { rate, count, method, column, device })
    }
}

enum Method {
    Inversion(poisson::Poisson),
    Rocrand(RocrandTable),
}

struct Step {
    rate: NumberSetting,
    count: DrawCount,
    method: Method,
    column: DataType,
    device: Option<Arc<dyn Offload>>,
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        status.skip(batch.identified.as_ref());
        let rates = self.rate.read_input(batch, status)?;
        let draws = random.draws(self.count.read(batch, status)?, false);
        let counts = match &self.method {
            Method::Inversion(sampler) if let Some(device) = &self.device => sampler
                .draw_on(device.as_ref(), rates.get(0), draws.of(batch))
                .map_err(ArrowError::ExternalError)?,
            Method::Inversion(sampler) => sampler.draw(rates.per_row(), &draws.of(batch)),
            Method::Rocrand(table) => draws
                .of(batch)
                .uniforms(0..draws.bounds.total())
                .into_iter()
                .map(|u| table.count(u))
                .collect(),
        };
        Ok(vec![nested::wrap(
            &self.column,
            Arc::new(Int64Array::from(counts)),
            &draws.bounds,
            status.nulls(),
        )?])
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.count.output_bytes(batch)
    }
}
