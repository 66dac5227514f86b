//! Each scalar distribution's distribution function and quantile function.

use libm::{exp, log, log1p};

use super::elementary::{exponentials, logistic, triangular_quantile, triangular_tails};
use super::incomplete_beta::{Beta, Point};
use super::tails::Tails;
use super::{binomial, normal};
use crate::kernels::exp::exp_each;
use crate::kernels::log::ln_each;
use crate::simd::vectorized;

/// Gamma(a) is b times the odds of beta(a, b), but for a share of about a / b.
const GAMMA_LIMIT: f64 = 1e40;
/// The greatest mean of a negative binomial count, and of each of its parts.
const MOST_FAILURES: f64 = 1e12;

/// A distribution's parameters, in the order of its settings. Those that it lacks are ignored.
pub(crate) type Parameters = [f64; 3];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Normal,
    Lognormal,
    Exponential,
    Gamma,
    Beta,
    Pareto,
    Weibull,
    Triangular,
    StudentT,
    Bernoulli,
    Binomial,
    Geometric,
    NegativeBinomial,
    Integer,
}

impl Family {
    pub(crate) fn is_discrete(self) -> bool {
        matches!(
            self,
            Self::Bernoulli | Self::Binomial | Self::Geometric | Self::NegativeBinomial | Self::Integer
        )
    }

    /// Whether its parameters must also fit each other.
    pub(crate) fn has_conditions(self) -> bool {
        matches!(self, Self::Triangular | Self::Integer | Self::NegativeBinomial)
    }

    /// The condition that parameters break, though each is within its own limits.
    pub(crate) fn broken_condition(self, [first, second, third]: Parameters) -> Option<&'static str> {
        match self {
            Self::Triangular
                if !(first <= second && second <= third && first < third && (third - first).is_finite()) =>
            {
                Some("`low` must be below `high`, with `mode` between them")
            }
            Self::Integer if first >= second => Some("`low` must be below `high`"),
            Self::NegativeBinomial if first.max(1.0) * (1.0 - second) > MOST_FAILURES * second => {
                Some("`n` x (1 - `p`) / `p` may be at most 1e12")
            }
            _ => None,
        }
    }

    /// The probabilities up to and above `x`.
    pub(super) fn tails(self, parameters: Parameters, x: f64) -> Tails {
        let [first, second, _] = parameters;
        let normal = |x: f64| match (x - first) / second {
            z if z.is_nan() => Tails::END,
            z => Tails { below: normal::cdf(z), above: normal::cdf(-z) },
        };
        let hazard = |total: f64| Tails::from_log(-total).flipped();
        let positive = x.max(0.0);
        match self {
            _ if x.is_infinite() => {
                if x < 0.0 {
                    Tails::START
                } else {
                    Tails::END
                }
            }
            Self::Normal => normal(x),
            Self::Lognormal => normal(log(positive)),
            Self::Exponential => hazard(positive * first),
            Self::Gamma => Beta::new(first, GAMMA_LIMIT)
                .tails(Point::at_log_odds(log(positive) - log(second) - log(GAMMA_LIMIT))),
            Self::Beta => Beta::new(first, second).tails(Point::at(positive.min(1.0))),
            Self::Pareto => hazard(second * (log(x.max(first)) - log(first))),
            Self::Weibull => hazard(libm::pow(positive / second, first)),
            Self::Triangular => triangular_tails(parameters, x),
            Self::StudentT => {
                let outer =
                    Beta::new(first / 2.0, 0.5).tails(Point::at_log_odds(log(first) - 2.0 * log(x.abs())));
                let lower = Tails::from_below(outer.below / 2.0);
                if x < 0.0 { lower } else { lower.flipped() }
            }
            Self::Bernoulli => match x {
                ..0.0 => Tails::START,
                ..1.0 => Tails::from_below(first).flipped(),
                _ => Tails::END,
            },
            Self::Binomial => binomial::tails(first, second, x.floor()),
            Self::Geometric if x < 1.0 => Tails::START,
            Self::Geometric => hazard(-x.floor() * log1p(-first)),
            Self::NegativeBinomial => binomial::negative_tails(first, second, x.floor().min(1e18)),
            Self::Integer => {
                let next = (x.floor() + 1.0).max(first).min(second);
                Tails { below: (next - first) / (second - first), above: (second - next) / (second - first) }
            }
        }
    }

    /// The quantiles of probabilities in (0, 1), each given with its complement and its parameters.
    pub(super) fn quantiles(self, parameters: [&[f64]; 3], below: &[f64], above: &[f64], out: &mut [f64]) {
        let [first, second, third] = parameters;
        match self {
            Self::Exponential | Self::Pareto | Self::Weibull | Self::Geometric => {
                exponentials(below, above, out)
            }
            Self::Triangular | Self::Bernoulli | Self::Integer => {}
            _ => normal::quantiles(below, above, out),
        }
        // `out` now has the standard variates that these are made from.
        match self {
            Self::Normal | Self::Lognormal => {
                transform(out, first, second, |z, mean, deviation| mean + deviation * z);
                if self == Self::Lognormal {
                    exp_each(out);
                }
            }
            Self::Exponential => transform(out, first, first, |variate, rate, _| variate / rate),
            Self::Pareto | Self::Weibull => {
                let [scale, shape] = if self == Self::Pareto { [first, second] } else { [second, first] };
                if self == Self::Weibull {
                    ln_each(out);
                }
                transform(out, shape, shape, |log, shape, _| log / shape);
                exp_each(out);
                transform(out, scale, scale, |variate, scale, _| variate * scale);
            }
            Self::Geometric => {
                let mut rates = vec![0.0; out.len()];
                exponentials(first, &first.iter().map(|p| 1.0 - p).collect::<Vec<_>>(), &mut rates);
                // The factor lets a probability such as 3/4 find the count that has it, in spite of rounding.
                transform(out, &rates, &rates, |variate, rate, _| {
                    (variate / rate * (1.0 - 1e-15)).ceil().max(1.0)
                });
            }
            Self::Bernoulli => {
                transform(out, first, above, |_, p, above| if above < p || p == 1.0 { 1.0 } else { 0.0 })
            }
            Self::Integer => {
                transform(out, first, second, |_, low, high| high - low);
                transform(out, first, below, |count, low, below| {
                    low + ((count * below).ceil().min(count) - 1.0)
                });
            }
            _ => {
                for (at, out) in out.iter_mut().enumerate() {
                    *out = self.quantile(
                        [first[at], second[at], third[at]],
                        Tails { below: below[at], above: above[at] },
                        *out,
                    );
                }
            }
        }
    }

    /// For the families that take one value at a time. `normal` is the standard normal quantile.
    #[inline]
    fn quantile(self, parameters: Parameters, target: Tails, normal: f64) -> f64 {
        let [first, second, _] = parameters;
        match self {
            Self::Gamma => exp(Beta::new(first, GAMMA_LIMIT).log_odds_quantile(target, normal)
                + log(GAMMA_LIMIT)
                + log(second)),
            Self::Beta => logistic(Beta::new(first, second).log_odds_quantile(target, normal)),
            Self::StudentT if target.below == target.above => 0.0,
            Self::StudentT => {
                let outer = Tails {
                    below: 2.0 * target.below.min(target.above),
                    above: 2.0 * (target.below - 0.5).abs(),
                };
                let log_odds = Beta::new(first / 2.0, 0.5).log_odds_quantile(outer, 0.0);
                exp((log(first) - log_odds) / 2.0).copysign(normal)
            }
            Self::Binomial => binomial::quantile(first, second, target, normal),
            Self::NegativeBinomial => binomial::negative_quantile(first, second, target, normal),
            _ => triangular_quantile(parameters, target),
        }
    }
}

/// Replaces each value by a function of it and of its place in `a` and `b`.
#[inline(always)]
pub(super) fn transform(values: &mut [f64], a: &[f64], b: &[f64], function: impl Fn(f64, f64, f64) -> f64) {
    vectorized!(_ => for (value, (&a, &b)) in values.iter_mut().zip(a.iter().zip(b)) {
        *value = function(*value, a, b);
    });
}
