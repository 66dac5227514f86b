//! Gamma variates by rejection, in a form that keeps close to the quantile.
//!
//! The first proposal rises with the draw's own uniform number, and nearly nine in ten or more are
//! accepted. So draws that share a stream rise and fall together, whatever their shapes.

use std::ops::Range;

use super::elementary::exponentials;
use super::normal;
use crate::bits::set_bits;
use crate::kernels::Draws;
use crate::kernels::exp::exp_each;
use crate::kernels::log::ln_each;
use crate::simd::vectorized;

/// The auxiliary streams. Attempt t is tested with `TEST` + 2t, and the next proposed with the one after.
pub(super) const SECOND_VARIATE: u64 = 1;
const METHOD: u64 = 2;
const TEST: u64 = 3;

/// From a shape of 1 to this, the method is chosen at random, with a chance that changes smoothly.
/// Either is exact, and at a sharp change the draws on its two sides would have too little in common.
const BLENDED_UP_TO: f64 = 1.5;
/// A variate whose logarithm is below this is given as that logarithm, as it may underflow.
const LEAST_LOG: f64 = -660.0;

/// The least uniform number. It stands for 0, whose quantile may be infinite.
const LEAST_UNIFORM: f64 = 1.0 / (1u64 << 54) as f64;

/// Moves the generator's numbers into (0, 1), and sets `complements` to what they lack of 1.
pub(super) fn open_interval(uniforms: &mut [f64], complements: &mut Vec<f64>) {
    complements.resize(uniforms.len(), 0.0);
    let mut has_zero = false;
    vectorized!(_ => has_zero = complements.iter_mut().zip(&*uniforms).fold(0u64, |any, (complement, &uniform)| {
        *complement = 1.0 - uniform;
        any | u64::from(uniform == 0.0).wrapping_neg()
    }) != 0);
    if has_zero {
        uniforms.iter_mut().filter(|uniform| **uniform == 0.0).for_each(|uniform| *uniform = LEAST_UNIFORM);
    }
}

/// A result of [`variates`] as the variate itself, and as its logarithm.
#[inline(always)]
pub(super) fn value(variate: f64) -> f64 {
    if variate < 0.0 { libm::exp(variate) } else { variate }
}

pub(super) fn logarithm(variate: f64) -> f64 {
    if variate < 0.0 { variate } else { libm::log(variate) }
}

struct Proposals {
    variates: Vec<f64>,
    /// What the exact test needs of each.
    points: Vec<f64>,
    /// A lower bound on each one's chance of being accepted, which takes no logarithm.
    chances: Vec<f64>,
}

impl Proposals {
    fn new(count: usize) -> Self {
        Self { variates: vec![0.0; count], points: vec![0.0; count], chances: vec![0.0; count] }
    }

    fn each(&mut self) -> impl Iterator<Item = ((&mut f64, &mut f64), &mut f64)> {
        self.variates.iter_mut().zip(&mut self.points).zip(&mut self.chances)
    }
}

/// Marsaglia and Tsang (2000), for shapes from 1: d (1 + t)³, with d = shape - 1/3 and t a normal
/// variate over the root of 9d.
fn cubed_normal(shapes: &[f64], below: &[f64], above: &[f64]) -> Proposals {
    let mut proposals = Proposals::new(shapes.len());
    normal::quantiles(below, above, &mut proposals.points);
    vectorized!(_ => for (((variate, point), chance), shape) in proposals.each().zip(shapes) {
        let d = shape - 1.0 / 3.0;
        let t = *point / (9.0 * d).sqrt();
        *point = t;
        *variate = d * ((1.0 + t) * (1.0 + t) * (1.0 + t));
        // The integral in `log_chances` is at most t⁴ / 4 over the least of 1 + s, and from t = -1/2 on
        // the inverse of that is at most 1 + 2|t|.
        let slope = if t < 0.0 { 1.0 - 2.0 * t } else { 1.0 };
        *chance = if t > -0.5 { 1.0 - 0.75 * d * (t * t) * (t * t) * slope } else { 0.0 };
    });
    proposals
}

/// The generalized exponential of Kundu and Gupta (2007): y = -ln(1 - u^(1 / shape)). Above a shape of
/// 1 it is stretched by (shape + 1) / 2, which keeps the ratio of the densities bounded.
fn generalized_exponential(shapes: &[f64], below: &[f64]) -> Proposals {
    let mut proposals = Proposals::new(shapes.len());
    proposals.variates.copy_from_slice(below);
    ln_each(&mut proposals.variates);
    vectorized!(_ => for (((log, _), power), shape) in proposals.each().zip(shapes) {
        *log /= shape;
        *power = log.max(LEAST_LOG);
    });
    exp_each(&mut proposals.chances);
    let complements: Vec<_> =
        proposals.chances.iter().map(|power| (1.0 - power).max(LEAST_UNIFORM)).collect();
    exponentials(&proposals.chances, &complements, &mut proposals.points);
    vectorized!(_ => for (((variate, &mut y), chance), &shape) in proposals.each().zip(shapes) {
        let power = *chance;
        // These follow from ln(r) >= 1 - 1 / r, and from ln(sinh(h) / h) <= h² / 6.
        *chance = 1.0 - if shape < 1.0 { (1.0 - shape) * (y / power - 1.0) } else { (shape - 1.0) * y * y / 24.0 };
        *variate = if *variate < LEAST_LOG { *variate } else { y * (shape.max(1.0) + 1.0) / 2.0 };
    });
    proposals
}

/// The logarithm of each proposal's chance of being accepted.
fn log_chances(shapes: &[f64], is_exponential: &[bool], points: &[f64]) -> Vec<f64> {
    /// Below this a series takes the place of a difference that would cancel.
    const SMALL: f64 = 1e-3;
    let mut logs: Vec<_> = points.iter().map(|point| -point.abs()).collect();
    exp_each(&mut logs);
    for (log, (&is_exponential, &point)) in logs.iter_mut().zip(is_exponential.iter().zip(points)) {
        *log = match (is_exponential, point) {
            (true, y @ ..SMALL) => 1.0 - y * (0.5 - y * (1.0 / 6.0 - y * (1.0 / 24.0 - y / 120.0))),
            (true, y) => (1.0 - *log) / y,
            (false, t) => (1.0 + t).max(f64::MIN_POSITIVE),
        };
    }
    ln_each(&mut logs);
    for (at, log) in logs.iter_mut().enumerate() {
        let shape = shapes[at];
        *log = match (is_exponential[at], points[at]) {
            // Above a shape of 1 the ratio is sinh(y / 2) / (y / 2), which is e^(y / 2) times the other.
            (true, y) => (1.0 - shape) * (*log + if shape < 1.0 { 0.0 } else { y / 2.0 }),
            (false, ..=-1.0) => f64::NEG_INFINITY,
            // It is -3d times the integral of s³ / (1 + s) from 0 to t.
            (false, t) if t.abs() < SMALL => {
                (1.0 - 3.0 * shape) * (t * t) * (t * t) * (0.25 - t * (0.2 - t * (1.0 / 6.0 - t / 7.0)))
            }
            (false, t) => {
                // This is the t whose logarithm was taken, once 1 + t had been rounded.
                let t = (1.0 + t) - 1.0;
                (3.0 * shape - 1.0) * (*log - t * (1.0 - t * (0.5 - t / 3.0)))
            }
        };
    }
    logs
}

fn propose(shapes: &[f64], is_exponential: &[bool], mut below: Vec<f64>) -> Proposals {
    let mut above = Vec::new();
    open_interval(&mut below, &mut above);
    let exponential_count = is_exponential.iter().map(|&is| u32::from(is)).sum::<u32>() as usize;
    if exponential_count == shapes.len() {
        return generalized_exponential(shapes, &below);
    }
    let mut proposals = cubed_normal(shapes, &below, &above);
    if exponential_count > 0 {
        let places: Vec<_> = (0..shapes.len()).filter(|&at| is_exponential[at]).collect();
        let others = generalized_exponential(&gather(shapes, &places), &gather(&below, &places));
        for (other, at) in places.into_iter().enumerate() {
            proposals.variates[at] = others.variates[other];
            proposals.points[at] = others.points[other];
            proposals.chances[at] = others.chances[other];
        }
    }
    proposals
}

fn gather<T: Copy>(values: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&at| values[at]).collect()
}

/// A variate of scale 1 for each of some slots of keyed draws. A negative result is the logarithm of a
/// tiny variate.
pub(super) fn variates(shapes: &[f64], draws: &Draws, slots: Range<usize>) -> Vec<f64> {
    let mut digits = vec![0; shapes.len()];
    let mut is_exponential = vec![false; shapes.len()];
    if vectorized!(_ => shapes.iter().fold(false, |any, &shape| any | (shape < BLENDED_UP_TO))) {
        draws.auxiliary(METHOD).digits(0, slots.start, &mut digits);
        vectorized!(_ => for (is, (&shape, &digit)) in is_exponential.iter_mut().zip(shapes.iter().zip(&digits)) {
            *is = shape <= 1.0 + (BLENDED_UP_TO - 1.0) * f64::from(digit) / 65536.0;
        });
    }
    let Proposals { mut variates, mut points, chances } =
        propose(shapes, &is_exponential, draws.uniforms(slots.clone()));
    // Most proposals pass on the leading digit of their test.
    draws.auxiliary(TEST).digits(0, slots.start, &mut digits);
    let mut words = vec![0u64; shapes.len().div_ceil(64)];
    vectorized!(_ => for (word, (digits, chances)) in words.iter_mut().zip(digits.chunks(64).zip(chances.chunks(64))) {
        let is_open = digits.iter().zip(chances).map(|(&digit, &chance)| (f64::from(digit) + 1.0) / 65536.0 > chance);
        *word = is_open.enumerate().fold(0u64, |word, (bit, is)| word | u64::from(is) << bit);
    });
    let mut open: Vec<_> = set_bits(|| words.iter().copied()).into_iter().map(|at| at as usize).collect();
    let uniforms = |stream: u64, places: &[usize]| {
        draws.auxiliary(stream).uniforms_at(&places.iter().map(|at| slots.start + at).collect::<Vec<_>>())
    };
    for test in (TEST..).step_by(2) {
        let mut logs = uniforms(test, &open);
        ln_each(&mut logs);
        let limits =
            log_chances(&gather(shapes, &open), &gather(&is_exponential, &open), &gather(&points, &open));
        let mut rejected = 0;
        for (at, (log, limit)) in logs.into_iter().zip(limits).enumerate() {
            open[rejected] = open[at];
            rejected += usize::from(log >= limit);
        }
        open.truncate(rejected);
        if open.is_empty() {
            break;
        }
        let again =
            propose(&gather(shapes, &open), &gather(&is_exponential, &open), uniforms(test + 1, &open));
        for (other, &at) in open.iter().enumerate() {
            variates[at] = again.variates[other];
            points[at] = again.points[other];
        }
    }
    variates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proposal_is_accepted_on_a_bound_above_its_chance() {
        let uniforms: Vec<_> =
            (1..2000).map(|at| f64::from(at) / 2000.0).chain([1e-15, 1e-6, 1.0 - 1e-12]).collect();
        for (is_exponential, shapes) in
            [(true, [1e-9, 0.1, 0.9, 1.0, 1.5]), (false, [1.0, 1.7, 30.0, 1e7, 1e15])]
        {
            for shape in shapes {
                let proposals = propose(
                    &vec![shape; uniforms.len()],
                    &vec![is_exponential; uniforms.len()],
                    uniforms.clone(),
                );
                for (point, bound) in proposals.points.into_iter().zip(proposals.chances) {
                    let chance = libm::exp(log_chances(&[shape], &[is_exponential], &[point])[0]);
                    assert!(
                        bound <= chance + 1e-11 && chance <= 1.0 + 1e-11,
                        "{shape} at {point}: {bound} {chance}"
                    );
                }
            }
        }
    }
}
