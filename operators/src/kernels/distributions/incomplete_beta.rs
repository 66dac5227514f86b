//! The distribution function of beta(a, b), and its inverse.
//!
//! It also serves Student's t, the binomials, and gamma as the limit of a large b. Points are given
//! by their log-odds z = ln(x / (1 - x)), which resolves both ends. The density of z is log-concave
//! for all parameters, and so is each tail, which makes Newton's method on a tail's logarithm safe.

use std::f64::consts::TAU;

use libm::{exp, log, log1p};

use super::log_gamma::{log_gamma_step, log1p_less_x, stirling_error};
use super::tails::Tails;

/// No result is within the range of floats beyond these log-odds.
const FARTHEST: f64 = 1600.0;
/// Near the mean the continued fraction takes about the root of the lesser parameter in steps. Above
/// this, the density is integrated instead, out to `FAR` standard deviations.
const INTEGRATED_FROM: f64 = 1000.0;
const FAR: f64 = 3.0;
/// The positive nodes of the 12-point Gauss-Legendre rule, with their weights.
const GAUSS_LEGENDRE: [[f64; 2]; 6] = [
    [0.1252334085114689, 0.2491470458134028],
    [0.3678314989981802, 0.2334925365383548],
    [0.5873179542866175, 0.2031674267230659],
    [0.7699026741943047, 0.1600783285433462],
    [0.9041172563704749, 0.1069393259953184],
    [0.9815606342467192, 0.0471753363865118],
];
/// Far more than any series or search here takes. It only makes sure that they end.
const MOST_STEPS: u32 = 2000;

/// x and y = 1 - x, with their logarithms, which still hold what has underflowed.
#[derive(Clone, Copy)]
pub(super) struct Point {
    x: f64,
    y: f64,
    log_x: f64,
    log_y: f64,
}

impl Point {
    pub(super) fn at(x: f64) -> Self {
        Self { x, y: 1.0 - x, log_x: log(x), log_y: log1p(-x) }
    }

    pub(super) fn at_log_odds(z: f64) -> Self {
        let odds = exp(-z.abs());
        let log_y = -log1p(odds);
        let lower = Self { x: odds / (1.0 + odds), y: 1.0 / (1.0 + odds), log_x: log_y - z.abs(), log_y };
        if z < 0.0 { lower } else { lower.flipped() }
    }

    fn flipped(self) -> Self {
        Self { x: self.y, y: self.x, log_x: self.log_y, log_y: self.log_x }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Beta {
    a: f64,
    b: f64,
    /// The logarithm of the density of z at its mode.
    log_peak: f64,
}

impl Beta {
    pub(super) fn new(a: f64, b: f64) -> Self {
        let errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b);
        Self { a, b, log_peak: 0.5 * log(a / (a + b) * b / TAU) + errors }
    }

    fn flipped(self) -> Self {
        Self { a: self.b, b: self.a, ..self }
    }

    /// The mode of z, and about its standard deviation.
    fn mode_and_spread(self) -> (f64, f64) {
        (log(self.a / self.b), (1.0 / self.a + 1.0 / self.b).sqrt())
    }

    /// How far a point is below the mean, times a + b.
    fn shortfall(self, point: Point) -> f64 {
        self.a * point.y - self.b * point.x
    }

    /// ln(x^a y^b / B(a, b)), from deviances as in Loader (2000).
    fn log_density(self, point: Point) -> f64 {
        let deviance = |shape: f64, log_share: f64, excess: f64| match excess / shape {
            relative if relative.abs() < 0.5 => -shape * log1p_less_x(relative),
            _ => shape * (log(shape / (self.a + self.b)) - log_share) + excess,
        };
        let shortfall = self.shortfall(point);
        self.log_peak - deviance(self.a, point.log_x, -shortfall) - deviance(self.b, point.log_y, shortfall)
    }

    pub(super) fn tails(self, point: Point) -> Tails {
        if point.log_x == f64::NEG_INFINITY || point.log_y == f64::NEG_INFINITY {
            return if point.x < 0.5 { Tails::START } else { Tails::END };
        }
        match self.is_lower(point) {
            true => Tails::from_log(self.log_lower_tail(point)),
            false => Tails::from_log(self.flipped().log_lower_tail(point.flipped())).flipped(),
        }
    }

    /// Whether the expansions converge for the tail below the point. If not, they do for that above.
    fn is_lower(self, point: Point) -> bool {
        point.x * (self.b + 1.0) <= point.y * (self.a + 1.0)
    }

    fn log_lower_tail(self, point: Point) -> f64 {
        let (mode, spread) = self.mode_and_spread();
        let log_tail = if self.a < 1.0 {
            self.power_series(point)
        } else if self.a.min(self.b) > INTEGRATED_FROM && self.shortfall(point) * spread < FAR {
            let start = mode - FAR * spread;
            let half = (point.log_x - point.log_y - start) / 2.0;
            let density = |node: f64| exp(self.log_density(Point::at_log_odds(start + half * (1.0 + node))));
            let integral: f64 =
                GAUSS_LEGENDRE.iter().map(|&[node, weight]| weight * (density(-node) + density(node))).sum();
            log(exp(self.continued_fraction(Point::at_log_odds(start))) + half * integral)
        } else {
            self.continued_fraction(point)
        };
        log_tail.min(0.0)
    }

    /// For a small a, where the tail may be very near 1. Every term of its logarithm is as small as a.
    fn power_series(self, point: Point) -> f64 {
        let Self { a, b, .. } = self;
        let mut factor = 1.0;
        let mut sum = 0.0;
        for n in (1..MOST_STEPS).map(f64::from) {
            factor *= (n - b) * point.x / n;
            sum += factor / (a + n);
            if factor.abs() < 1e-17 {
                break;
            }
        }
        a * point.log_x + log_gamma_step(b, a) - log_gamma_step(1.0, a) + log1p(a * sum)
    }

    /// That of DiDonato and Morris (1992), evaluated by Lentz's method.
    fn continued_fraction(self, point: Point) -> f64 {
        let Self { a, b, .. } = self;
        let x = point.x;
        let offset = self.shortfall(point) + 1.0;
        let mut value = a * offset / (a + 1.0);
        let mut upper = value;
        let mut lower = 0.0;
        for m in (1..MOST_STEPS).map(f64::from) {
            let step = m * (b - m) * x / (a + 2.0 * m - 1.0);
            let numerator = step * (a + m - 1.0) * ((a + b + m - 1.0) * x / (a + 2.0 * m - 1.0));
            let denominator = m + step + (a + m) * (offset + m * (1.0 + point.y)) / (a + 2.0 * m + 1.0);
            lower = 1.0 / (denominator + numerator * lower);
            upper = denominator + numerator / upper;
            value *= upper * lower;
            if (upper * lower - 1.0).abs() <= f64::EPSILON {
                break;
            }
        }
        self.log_density(point) - log(value)
    }

    /// The log-odds of the quantile. `normal` is the standard normal quantile of the same probability.
    pub(super) fn log_odds_quantile(self, target: Tails, normal: f64) -> f64 {
        if target.below > 0.5 {
            return -self.flipped().log_odds_quantile(target.flipped(), -normal);
        }
        let (mode, spread) = self.mode_and_spread();
        let wanted = log(target.below);
        let mut low = -FARTHEST;
        let mut high = FARTHEST;
        let mut z = (mode + normal * spread).clamp(low, high);
        let mut steps = [f64::INFINITY; 2];
        for _ in 0..MOST_STEPS {
            let point = Point::at_log_odds(z);
            let log_tail = match self.is_lower(point) {
                true => self.log_lower_tail(point),
                false => log(self.tails(point).below),
            };
            *if log_tail < wanted { &mut low } else { &mut high } = z;
            let mut step = (wanted - log_tail) * exp(log_tail - self.log_density(point));
            // Each step squares the error, so after one this small there is none left.
            if step.abs() <= 1e-9 * spread.min(1.0) && (wanted - log_tail).abs() < 0.01 {
                return z + step;
            }
            if !(low < z + step && z + step < high && step.abs() < steps[0] / 2.0) {
                step = low.midpoint(high) - z;
            }
            if step.abs() <= 1e-15 * z.abs() {
                break;
            }
            steps = [steps[1], step.abs()];
            z += step;
        }
        z
    }
}
