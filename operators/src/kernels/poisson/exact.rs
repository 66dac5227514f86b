//! The Poisson distribution function, to about 1e-14, and its inverse.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;

/// The largest rate. Its counts are still whole numbers in float64.
pub const MAX_RATE: f64 = 1e15;

/// Below this rate the probabilities are summed from 0.
const SUMMED_BELOW: f64 = 500.0;

/// The Taylor series in eta, lowest power first, of the terms of Temme's expansion.
const TEMME: [&[f64]; 5] = [
    &[
        -0.3333333333333333,
        0.08333333333333333,
        -0.014814814814814815,
        0.0011574074074074073,
        0.0003527336860670194,
        -0.0001787551440329218,
        3.919263178522438e-05,
        -2.185448510679992e-06,
        -1.85406221071516e-06,
        8.296711340953087e-07,
        -1.7665952736826078e-07,
    ],
    &[
        -0.001851851851851852,
        -0.003472222222222222,
        0.0026455026455026454,
        -0.0009902263374485596,
        0.00020576131687242798,
        -4.018775720164609e-07,
        -1.8098550334489977e-05,
        7.64916091608111e-06,
    ],
    &[
        0.004133597883597883,
        -0.0026813271604938273,
        0.0007716049382716049,
        2.0093878600823047e-06,
        -0.0001073665322636516,
    ],
    &[0.0006494341563786008, 0.00022947209362139917, -0.0004691894943952557],
    &[-0.0008618882909167117],
];

/// The counts that can be drawn. The others have a probability below 1e-17 together.
pub(super) fn support(rate: f64) -> RangeInclusive<i64> {
    let spread = 9.0 * rate.sqrt();
    let first = if rate < SUMMED_BELOW { 0 } else { (rate - spread) as i64 };
    first..=(rate + spread + 20.0) as i64
}

/// The distribution function at each count of the support. It ends in exactly 1.
pub(super) fn tabulate(rate: f64) -> impl Iterator<Item = f64> {
    let last = *support(rate).end();
    let mut probability = libm::exp(-rate);
    let mut sum = 0.0f64;
    support(rate).map(move |count| {
        sum = if rate < SUMMED_BELOW { sum + probability } else { sum.max(temme(rate, count)) };
        probability *= rate / (count + 1) as f64;
        if count == last { 1.0 } else { sum.min(1.0) }
    })
}

/// The least count whose distribution function is above `uniform`. A good `guess` saves time.
pub(super) fn quantile(rate: f64, uniform: f64, guess: i64) -> i64 {
    let (first, last) = support(rate).into_inner();
    if rate < SUMMED_BELOW {
        return tabulate(rate).position(|sum| sum > uniform).map_or(last, |count| count as i64);
    }
    let mut low = first;
    let mut high = last;
    // In the far tails rounding could make the answer depend on the guess.
    let near =
        [guess, guess - 1, guess + 1, guess - 2].into_iter().filter(|_| (1e-4..0.9999).contains(&uniform));
    let mut probes = near.fuse();
    while low < high {
        let probe = probes.find(|probe| (low..high).contains(probe)).unwrap_or(low.midpoint(high));
        (low, high) = if temme(rate, probe) > uniform { (low, probe) } else { (probe + 1, high) };
    }
    low
}

/// The regularized upper incomplete gamma function Q(count + 1, rate), by the uniform expansion of
/// Temme (1979).
fn temme(rate: f64, count: i64) -> f64 {
    let shape = count as f64 + 1.0;
    let deviance = deviance(shape, rate);
    let root = deviance.sqrt().copysign(rate - shape);
    let eta = root * (2.0 / shape).sqrt();
    let terms = TEMME.iter().rev().map(|series| series.iter().rev().fold(0.0, |sum, term| sum * eta + term));
    let correction = terms.fold(0.0, |sum, term| sum / shape + term);
    0.5 * libm::erfc(root) + libm::exp(-deviance) / (TAU * shape).sqrt() * correction
}

/// x ln(x / rate) + rate - x, by Loader's series, in which nothing cancels.
fn deviance(x: f64, rate: f64) -> f64 {
    let ratio = (x - rate) / (x + rate);
    let mut sum = (x - rate) * ratio;
    let mut power = 2.0 * x * ratio;
    for odd in (3..64).step_by(2) {
        power *= ratio * ratio;
        let before = sum;
        sum += power / f64::from(odd);
        if sum == before {
            break;
        }
    }
    sum
}

#[cfg(test)]
pub(super) fn distribution(rate: f64, count: i64) -> f64 {
    if rate < SUMMED_BELOW { tabulate(rate).nth(count as usize).unwrap() } else { temme(rate, count) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are mpmath's, at 40 digits.
    #[test]
    fn the_distribution_function_is_right_on_both_sides_of_the_change_of_method() {
        for (rate, count, expected) in [
            (0.25, 0, 0.7788007830714049),
            (10.0, 17, 0.9857223864029504),
            (499.5, 380, 1.4089678051526158e-08),
            (499.5, 510, 0.6906955682086213),
            (500.0, 340, 1.9241648854434787e-14),
            (500.0, 470, 0.09257694562749998),
            (500.0, 499, 0.49405285382923964),
            (500.0, 560, 0.9961042116200846),
            (12345.5, 12000, 0.0009099559966972722),
            (100000000.0, 100010000, 0.8413568439998674),
        ] {
            let error = (distribution(rate, count) - expected).abs();
            assert!(error < 1e-14 && error < 1e-9 * expected, "rate {rate}, count {count}: off by {error}");
        }
    }
}
