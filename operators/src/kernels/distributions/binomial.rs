//! The quantiles of the binomial and the negative binomial distribution.

use super::incomplete_beta::{Beta, Point};
use super::tails::{Tails, search};

/// Up to this mean of the rarer outcome, probabilities are summed from a count of 0.
const SUMMED_MEAN: f64 = 150.0;
/// Such a sum is off by about 1e-13 at most, so it decides only if it is further than this from the target.
const SUM_MARGIN: f64 = 1e-11;

pub(super) fn tails(trials: f64, p: f64, count: f64) -> Tails {
    match count {
        ..0.0 => Tails::START,
        _ if count >= trials => Tails::END,
        _ => Beta::new(count + 1.0, trials - count).tails(Point::at(p)).flipped(),
    }
}

/// `normal` is the standard normal quantile of `target`.
pub(super) fn quantile(trials: f64, p: f64, target: Tails, normal: f64) -> f64 {
    let (estimate, error) = estimate(trials, p, normal);
    let count = estimate.ceil();
    if count - estimate > error && estimate - (count - 1.0) > error {
        return count;
    }
    let summed = match p <= 0.5 {
        true => summed(trials, p, target.below),
        false => summed(trials, 1.0 - p, target.above).map(|failures| trials - failures),
    };
    summed.unwrap_or_else(|| search(tied(target), count, trials as u64, |count| tails(trials, p, count)))
}

/// A target that is just below, so that one which equals a value of the distribution function, such as
/// a half, finds that value in spite of rounding.
fn tied(target: Tails) -> Tails {
    Tails { below: target.below * (1.0 - 1e-14), above: target.above * (1.0 + 1e-14) }
}

/// A number whose ceiling is the quantile, by the Cornish-Fisher expansion with Sheppard's correction,
/// and how far it may be off. The next term of the expansion falls with the variance, and a test
/// holds the bound to at least twice the true error.
fn estimate(trials: f64, p: f64, normal: f64) -> (f64, f64) {
    let skew = 1.0 - 2.0 * p;
    let variance = trials * p * (1.0 - p);
    let deviation = variance.sqrt();
    let square = normal * normal;
    let third = (1.0 - 6.0 * p * (1.0 - p)) * (square - 3.0) / 24.0
        - skew * skew * (2.0 * square - 5.0) / 36.0
        - 1.0 / 24.0;
    let offset = deviation * normal + skew * (square - 1.0) / 6.0 + normal * third / deviation - 0.5;
    let error = (1.0 + square + square * square / 2.0) / (20.0 * variance) + 1e-15 * trials;
    (trials * p + offset, if variance >= 12.0 && square <= 12.0 { error } else { f64::INFINITY })
}

fn summed(trials: f64, p: f64, target: f64) -> Option<f64> {
    if trials * p > SUMMED_MEAN {
        return None;
    }
    let odds = p / (1.0 - p);
    let mut probability = libm::exp(trials * libm::log1p(-p));
    let mut sum = probability;
    let mut count = 0.0;
    while sum < target - SUM_MARGIN && count < trials && probability > 0.0 {
        probability *= odds * (trials - count) / (count + 1.0);
        sum += probability;
        count += 1.0;
    }
    (sum > target + SUM_MARGIN).then_some(count)
}

/// Those of the failures before `successes` successes.
pub(super) fn negative_tails(successes: f64, p: f64, count: f64) -> Tails {
    if count < 0.0 { Tails::START } else { Beta::new(successes, count + 1.0).tails(Point::at(p)) }
}

pub(super) fn negative_quantile(successes: f64, p: f64, target: Tails, normal: f64) -> f64 {
    let guess = (successes * (1.0 - p) + normal * (successes * (1.0 - p)).sqrt()) / p;
    search(tied(target), guess, 1 << 62, |count| negative_tails(successes, p, count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::distributions::normal::quantile_each;

    #[test]
    fn the_estimate_is_within_half_of_its_bound_at_every_step() {
        for p in [1e-7, 0.01, 0.1, 0.21, 0.35, 0.5, 0.7, 0.999] {
            for variance in [12.1, 14.0, 30.0, 200.0, 1e4] {
                let trials = f64::ceil(variance / (p * (1.0 - p)));
                let least = (trials * p - 4.0 * variance.sqrt()).floor().max(0.0);
                for count in (0..8 * variance.sqrt() as u32 + 9).map(|above| least + f64::from(above)) {
                    let mut normal = [tails(trials, p, count).below];
                    quantile_each(&mut normal);
                    let (estimate, error) = estimate(trials, p, normal[0]);
                    assert!(
                        error.is_infinite() || (estimate - count).abs() < error / 2.0,
                        "{trials} {p} {count}"
                    );
                }
            }
        }
    }
}
