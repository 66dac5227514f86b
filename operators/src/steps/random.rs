//! `random`.

use std::convert::Infallible;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use rand_distr::{Beta, Binomial, Distribution, Exp1, Gamma, StandardNormal, StandardUniform};

use super::drawing::DrawCount;
use super::per;
use crate::columns::{Limits, NumberSetting, nested};
use crate::kernels::exp::exp_each;
use crate::kernels::{Bounds, Draws, PerRow, Uniforms};
use crate::random::Stream;
use crate::random::philox::Block;
use crate::step::Names;
use crate::step::{
    Batch, Binder, Kernel, Number, Problem, RowStatus, RowStep, SettingError, StepError, StreamName, settings,
};

settings! {
    /// Draw from a named distribution
    ///
    /// ```sh
    /// sortilege random events.csv --distribution lognormal --mu mu --sigma sigma
    /// ```
    Random as "random" {
        /// normal, lognormal, exponential, gamma, beta, pareto, bernoulli or binomial
        distribution: String,
        /// normal: the mean (default 0)
        mean: Number,
        /// normal: the standard deviation (default 1)
        sd: Number,
        /// lognormal: the mean of the logarithm (default 0)
        mu: Number,
        /// lognormal: the standard deviation of the logarithm (default 1)
        sigma: Number,
        /// exponential: one over the mean (default 1)
        rate: Number,
        /// gamma: the shape
        shape: Number,
        /// gamma: the scale (default 1)
        scale: Number,
        /// beta: the first shape
        a: Number,
        /// beta: the second shape
        b: Number,
        /// pareto: the least value (default 1)
        minimum: Number,
        /// pareto: the tail index
        alpha: Number,
        /// bernoulli and binomial: the probability of a success
        p: Number,
        /// binomial: the number of trials
        n: Number,
        /// Give a list of this many draws, instead of one
        draws: Number,
        /// Draw as if these columns were the key, so that rows which are equal in them share their
        /// random numbers; with none, all rows of a replication do
        per: Names,
        /// The name of the random stream (default: the output's name)
        stream: String,
        /// The new column
        output: String,
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Family {
    Normal,
    Lognormal,
    Exponential,
    Gamma,
    Beta,
    Pareto,
    Bernoulli,
    Binomial,
}

const FAMILIES: [(&str, (Family, &[&str])); 8] = [
    ("normal", (Family::Normal, &["mean", "sd"])),
    ("lognormal", (Family::Lognormal, &["mu", "sigma"])),
    ("exponential", (Family::Exponential, &["rate"])),
    ("gamma", (Family::Gamma, &["shape", "scale"])),
    ("beta", (Family::Beta, &["a", "b"])),
    ("pareto", (Family::Pareto, &["minimum", "alpha"])),
    ("bernoulli", (Family::Bernoulli, &["p"])),
    ("binomial", (Family::Binomial, &["n", "p"])),
];

const POSITIVE: Limits =
    Limits { expected: "from 1e-300 to 1e300", accepts: |x| (1e-300..=1e300).contains(&x), default: 1.0 };
const SHAPE: Limits =
    Limits { expected: "from 1e-15 to 1e15", accepts: |x| (1e-15..=1e15).contains(&x), default: 1.0 };
const TRIALS: Limits = Limits {
    expected: "a whole number from 0 to 1e12",
    accepts: |x| (0.0..=1e12).contains(&x) && x == x.floor(),
    default: 0.0,
};

impl Random {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let name = Binder::required("distribution", &self.distribution)?;
        let (family, names) = Binder::choice("distribution", &self.distribution, &FAMILIES)?;
        let all = [
            ("mean", &self.mean, Limits::finite(0.0), false),
            ("sd", &self.sd, Limits::not_negative(1.0), false),
            ("mu", &self.mu, Limits::finite(0.0), false),
            ("sigma", &self.sigma, Limits::not_negative(1.0), false),
            ("rate", &self.rate, POSITIVE, false),
            ("shape", &self.shape, SHAPE, true),
            ("scale", &self.scale, POSITIVE, false),
            ("a", &self.a, SHAPE, true),
            ("b", &self.b, SHAPE, true),
            ("minimum", &self.minimum, POSITIVE, false),
            ("alpha", &self.alpha, POSITIVE, true),
            ("n", &self.n, TRIALS, true),
            ("p", &self.p, Limits::probability(0.0), true),
        ];
        let mut parameters = Vec::new();
        for (setting, value, limits, required) in all {
            match (names.contains(&setting), value) {
                (true, None) if required => return Err(Problem::Missing.at(setting)),
                (true, _) => parameters.push(NumberSetting::bind(binder, setting, value, limits)?),
                (false, Some(_)) => {
                    return Err(Problem::Invalid(format!("{name} takes {}", names.join(" and "))).at(setting));
                }
                (false, None) => {}
            }
        }
        let (count, output) = (DrawCount::bind(binder, &self.draws)?, binder.output_name(&self.output));
        let whole = matches!(family, Family::Bernoulli | Family::Binomial);
        let column = count.column_type(if whole { DataType::Int64 } else { DataType::Float64 });
        per::declare(binder, &self.per)?;
        let stream = binder.stream(&self.stream, &output);
        binder.add("output", Field::new(output, column.clone(), true))?;
        per::apply(binder, Kernel::Row(Arc::new(Step { family, parameters, count, stream, column })))
    }
}

struct Step {
    family: Family,
    parameters: Vec<NumberSetting>,
    count: DrawCount,
    stream: StreamName,
    column: DataType,
}

impl RowStep for Step {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        status.skip(batch.identified.as_ref());
        let bounds = self.count.read(batch, status)?;
        let parameters = self
            .parameters
            .iter()
            .map(|parameter| parameter.read(batch, status))
            .collect::<Result<Vec<_>, _>>()?;
        let stream = self.stream.of(batch);
        let draws = Draws { bounds: &bounds, uniforms: Uniforms::Keyed(stream, &batch.ids) };
        let fill = Fill {
            batch,
            stream,
            draws,
            parameters: [parameters[0].per_row(), parameters[parameters.len() - 1].per_row()],
        };
        let exponential = |rng: &mut DrawRng, rate: f64| Distribution::<f64>::sample(&Exp1, rng) / rate;
        // The limits of the settings rule out the constructors' errors.
        let mut values = match self.family {
            Family::Normal | Family::Lognormal => fill.normal(),
            Family::Exponential => fill.with(|rng, rate, _| exponential(rng, rate)),
            Family::Pareto => fill.with(|rng, minimum, alpha| minimum * libm::exp(exponential(rng, alpha))),
            Family::Gamma => fill.of(|shape, _| Gamma::new(shape, 1.0).ok(), |value, scale| scale * value),
            Family::Beta => fill.of(|a, b| Beta::new(a, b).ok(), |value, _| value),
            Family::Bernoulli => {
                fill.with(|rng, p, _| f64::from(Distribution::<f64>::sample(&StandardUniform, rng) < p))
            }
            Family::Binomial => fill.of(|n, p| Binomial::new(n as u64, p).ok(), |count, _| count as f64),
        };
        if self.family == Family::Lognormal {
            exp_each(&mut values);
        }
        let values = cast(&Float64Array::from(values), nested::leaf_type(&self.column))?;
        Ok(vec![nested::wrap(&self.column, values, &bounds, status.nulls())?])
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.count.output_bytes(batch)
    }
}

struct Fill<'a> {
    batch: &'a Batch,
    stream: Stream,
    draws: Draws<'a>,
    parameters: [PerRow<'a>; 2],
}

impl Fill<'_> {
    /// Scaling afterwards keeps the parameters out of the sampling loop.
    fn normal(&self) -> Vec<f64> {
        let standard = Self { parameters: [PerRow::Same(0.0); 2], ..*self };
        let (mut values, [mean, sd]) =
            (standard.with(|rng, _, _| StandardNormal.sample(rng)), self.parameters);
        let scale = |row: usize, value: &mut f64| *value = mean.get(row) + sd.get(row) * *value;
        match self.draws.bounds {
            Bounds::Fixed { width: 1, .. } => {
                values.iter_mut().enumerate().for_each(|(row, value)| scale(row, value))
            }
            bounds => (0..bounds.rows())
                .for_each(|row| values[bounds.range(row)].iter_mut().for_each(|value| scale(row, value))),
        }
        values
    }

    /// From a distribution that is set up anew only when its parameters change. `finish` gets the
    /// second of them.
    #[inline(always)]
    fn of<T, D: Distribution<T>>(
        &self,
        new: impl Fn(f64, f64) -> Option<D>,
        finish: impl Fn(T, f64) -> f64,
    ) -> Vec<f64> {
        let (mut parameters, mut distribution) = ((f64::NAN, f64::NAN), None);
        self.with(|rng, a, b| {
            if parameters != (a, b) {
                (parameters, distribution) = ((a, b), new(a, b));
            }
            distribution.as_ref().map_or(f64::NAN, |distribution| finish(distribution.sample(rng), b))
        })
    }

    /// One value for each slot. The draws' first blocks, which are nearly always enough, are made
    /// together.
    #[inline(always)]
    fn with(&self, mut sample: impl FnMut(&mut DrawRng, f64, f64) -> f64) -> Vec<f64> {
        const RUN: usize = 512;
        let total = self.draws.bounds.total();
        let (mut values, mut rows, mut counters) = (Vec::with_capacity(total), [0; RUN], [[0; 2]; RUN]);
        let (bounds, ids, [a, b]) = (self.draws.bounds, &self.batch.ids, self.parameters);
        for first in (0..total).step_by(RUN) {
            let count = RUN.min(total - first);
            let places = (first..first + count).zip(rows.iter_mut().zip(&mut counters));
            let place =
                |(row, draw): (usize, usize)| (row, Stream::private_counter(ids.get(row), draw as u64, 0));
            match bounds {
                Bounds::Fixed { width: 1, .. } => {
                    places.for_each(|(slot, out)| (*out.0, *out.1) = place((slot, 0)))
                }
                _ => places.for_each(|(slot, out)| (*out.0, *out.1) = place(self.draws.locate(slot))),
            }
            let mut blocks = counters;
            self.stream.encrypt(&mut blocks[..count]);
            values.extend(rows[..count].iter().zip(counters.iter().zip(&mut blocks)).map(
                |(&row, (counter, block))| {
                    sample(
                        &mut DrawRng { stream: &self.stream, counter, block, used: 0 },
                        a.get(row),
                        b.get(row),
                    )
                },
            ));
        }
        values
    }
}

/// The private blocks of one draw, as a generator of 64-bit numbers.
struct DrawRng<'a> {
    stream: &'a Stream,
    /// That of its first block.
    counter: &'a Block,
    block: &'a mut Block,
    used: u32,
}

impl DrawRng<'_> {
    #[cold]
    #[inline(never)]
    fn next_block(&mut self) {
        let [id, draw] = *self.counter;
        *self.block = Stream::private_counter(id, (draw as u32).into(), self.used / 2);
        self.stream.encrypt(std::slice::from_mut(self.block));
    }
}

impl rand_core::TryRng for DrawRng<'_> {
    type Error = Infallible;

    #[inline(always)]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        if self.used > 0 && self.used.is_multiple_of(2) {
            self.next_block();
        }
        self.used += 1;
        Ok(if self.used.is_multiple_of(2) { self.block[1] } else { self.block[0] })
    }

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.try_next_u64().map(|bits| bits as u32)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        rand_core::utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}
