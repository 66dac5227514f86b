//! `random`.

mod scalar;
mod vector;

use super::parameter::{Parameter, Slot};
use super::per;
use crate::columns::Limits;
use crate::kernels::distributions::Family;
use crate::step::{Binder, Kernel, Names, Number, Problem, SettingError, settings};

settings! {
    /// Draw from a named distribution
    ///
    /// Draws that share a stream rise and fall together, whatever their parameters.
    ///
    /// ```sh
    /// sortilege random events.csv --distribution lognormal --mu mu --sigma sigma
    /// ```
    Random as "random" {
        /// normal, lognormal, exponential, gamma, beta, pareto, weibull, triangular, student_t, bernoulli,
        /// binomial, geometric, negative_binomial, integer, dirichlet or multivariate_normal
        distribution: String,
        /// normal: the mean (default 0); multivariate_normal: a list of means
        mean: Parameter,
        /// normal: the standard deviation (default 1)
        sd: Number,
        /// lognormal: the mean of the logarithm (default 0)
        mu: Number,
        /// lognormal: the standard deviation of the logarithm (default 1)
        sigma: Number,
        /// exponential: one over the mean (default 1)
        rate: Number,
        /// gamma and weibull: the shape
        shape: Number,
        /// gamma and weibull: the scale (default 1)
        scale: Number,
        /// beta: the first shape
        a: Number,
        /// beta: the second shape
        b: Number,
        /// pareto: the least value (default 1)
        minimum: Number,
        /// pareto: the tail index; dirichlet: a list of concentrations
        alpha: Parameter,
        /// triangular, and integer (default 0): the least value
        low: Number,
        /// triangular: the most likely value
        mode: Number,
        /// triangular: the greatest value; integer: one above it
        high: Number,
        /// student_t: the degrees of freedom
        df: Number,
        /// bernoulli, binomial, geometric and negative_binomial: the probability of a success
        p: Number,
        /// binomial: the number of trials; negative_binomial: the number of successes
        n: Number,
        /// multivariate_normal: the covariance matrix, row after row
        cov: Parameter,
        /// Draw only values that are at least this
        lower: Number,
        /// Draw only values that are at most this
        upper: Number,
        /// Give a list of this many draws, instead of one
        draws: Number,
        /// A column of numbers between 0 and 1, or of lists of them, whose quantiles to give instead of drawing
        uniforms: String,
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

#[derive(Clone, Copy)]
enum Kind {
    Scalar(Family),
    Dirichlet,
    MultivariateNormal,
}

const fn required(setting: &'static str, limits: Limits) -> Slot {
    Slot { setting, limits, is_required: true }
}

const fn optional(setting: &'static str, limits: Limits) -> Slot {
    Slot { setting, limits, is_required: false }
}

const FINITE: Limits = Limits::finite(0.0);
const SPREAD: Limits = Limits::not_negative(1.0);
const PROBABILITY: Limits = Limits::probability(0.0);
const POSITIVE: Limits =
    Limits { expected: "from 1e-300 to 1e300", accepts: |x| (1e-300..=1e300).contains(&x), default: 1.0 };
const SHAPE: Limits =
    Limits { expected: "from 1e-15 to 1e15", accepts: |x| (1e-15..=1e15).contains(&x), default: 1.0 };
const CHANCE: Limits =
    Limits { expected: "from 1e-15 to 1", accepts: |x| (1e-15..=1.0).contains(&x), default: 1.0 };
const TRIALS: Limits = Limits {
    expected: "a whole number from 0 to 1e12",
    accepts: |x| (0.0..=1e12).contains(&x) && x == x.floor(),
    default: 0.0,
};
const WHOLE: Limits = Limits {
    expected: "a whole number from -2^52 to 2^52",
    accepts: |x| x.abs() <= (1u64 << 52) as f64 && x == x.floor(),
    default: 0.0,
};

const DISTRIBUTIONS: [(&str, (Kind, &[Slot])); 16] = [
    ("normal", (Kind::Scalar(Family::Normal), &[optional("mean", FINITE), optional("sd", SPREAD)])),
    ("lognormal", (Kind::Scalar(Family::Lognormal), &[optional("mu", FINITE), optional("sigma", SPREAD)])),
    ("exponential", (Kind::Scalar(Family::Exponential), &[optional("rate", POSITIVE)])),
    ("gamma", (Kind::Scalar(Family::Gamma), &[required("shape", SHAPE), optional("scale", POSITIVE)])),
    ("beta", (Kind::Scalar(Family::Beta), &[required("a", SHAPE), required("b", SHAPE)])),
    ("pareto", (Kind::Scalar(Family::Pareto), &[optional("minimum", POSITIVE), required("alpha", POSITIVE)])),
    ("weibull", (Kind::Scalar(Family::Weibull), &[required("shape", SHAPE), optional("scale", POSITIVE)])),
    (
        "triangular",
        (
            Kind::Scalar(Family::Triangular),
            &[required("low", FINITE), required("mode", FINITE), required("high", FINITE)],
        ),
    ),
    ("student_t", (Kind::Scalar(Family::StudentT), &[required("df", SHAPE)])),
    ("bernoulli", (Kind::Scalar(Family::Bernoulli), &[required("p", PROBABILITY)])),
    ("binomial", (Kind::Scalar(Family::Binomial), &[required("n", TRIALS), required("p", PROBABILITY)])),
    ("geometric", (Kind::Scalar(Family::Geometric), &[required("p", CHANCE)])),
    (
        "negative_binomial",
        (Kind::Scalar(Family::NegativeBinomial), &[required("n", SHAPE), required("p", CHANCE)]),
    ),
    ("integer", (Kind::Scalar(Family::Integer), &[optional("low", WHOLE), required("high", WHOLE)])),
    ("dirichlet", (Kind::Dirichlet, &[required("alpha", SHAPE)])),
    ("multivariate_normal", (Kind::MultivariateNormal, &[required("mean", FINITE), required("cov", FINITE)])),
];

impl Random {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let name = Binder::required("distribution", &self.distribution)?;
        let (kind, slots) = Binder::choice("distribution", &self.distribution, &DISTRIBUTIONS)?;
        let numbers = [
            ("sd", &self.sd),
            ("mu", &self.mu),
            ("sigma", &self.sigma),
            ("rate", &self.rate),
            ("shape", &self.shape),
            ("scale", &self.scale),
            ("a", &self.a),
            ("b", &self.b),
            ("minimum", &self.minimum),
            ("low", &self.low),
            ("mode", &self.mode),
            ("high", &self.high),
            ("df", &self.df),
            ("p", &self.p),
            ("n", &self.n),
        ];
        let lists = [("mean", &self.mean), ("alpha", &self.alpha), ("cov", &self.cov)];
        let numbers = numbers
            .into_iter()
            .filter_map(|(setting, value)| Some((setting, Parameter::One(value.clone()?))));
        let given: Vec<_> = lists
            .into_iter()
            .filter_map(|(setting, value)| Some((setting, value.clone()?)))
            .chain(numbers)
            .collect();
        let names: Vec<_> = slots.iter().map(|slot| slot.setting).collect();
        if let Some((setting, _)) = given.iter().find(|(setting, _)| !names.contains(setting)) {
            return Err(Problem::Invalid(format!("{name} takes {}", names.join(" and "))).at(setting));
        }
        let parameter = |&slot: &Slot| match given.iter().find(|(setting, _)| *setting == slot.setting) {
            Some((_, value)) => Ok((slot, value.clone())),
            None if slot.is_required => Err(Problem::Missing.at(slot.setting)),
            None => Ok((slot, slot.limits.default.into())),
        };
        let parameters = slots.iter().map(parameter).collect::<Result<Vec<_>, _>>()?;
        per::declare(binder, &self.per, &self.seed)?;
        match kind {
            Kind::Scalar(family) => scalar::kernel(self, binder, family, parameters),
            Kind::Dirichlet | Kind::MultivariateNormal => vector::kernel(self, binder, parameters),
        }
    }
}
