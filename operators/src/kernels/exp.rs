//! The exponential function: the one that defines draws, and a quick estimate.

use fearless_simd::{f32x8, f64x8, prelude::*};

use super::real::map_in_two_passes;
use crate::simd::vectorized;

/// A polynomial q, highest power first, with exp(r) = 1 + r + r² q(r) for |r| <= ln(2) / 2.
pub(crate) type Precision = &'static [f64];

/// Good to one unit in the last place of a float64.
pub(crate) const DOUBLE: Precision = &[
    2.510038549551032e-8,
    2.7620088445409746e-7,
    2.7557268459997064e-6,
    2.4801521295954376e-5,
    1.9841269863053618e-4,
    1.3888888917213717e-3,
    8.333333333330062e-3,
    4.166666666662413e-2,
    1.6666666666666669e-1,
    0.5000000000000001,
];

/// Good to 1.2e-8, for results that are rounded to float32.
pub(crate) const SINGLE: Precision =
    &[1.3926183587713494e-3, 8.363179052722578e-3, 4.1666554617204574e-2, 1.6666576989698775e-1, 0.5];

/// ln(2) in two parts; the first has few enough bits that its small multiples are exact.
pub(crate) const LN_2: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];

/// Below this the result would be subnormal, and is taken as 0.
pub(crate) const LOWEST: f64 = -708.0;

/// The exponential that defines draws. It fuses no operation that rounds, so its bits are the same on
/// every device. It takes arguments up to 709; NaN gives 0.
#[inline(always)]
pub(crate) fn exp<S: Simd>(x: f64x8<S>, precision: Precision) -> f64x8<S> {
    let (r, power_of_two) = reduced(x);
    near_zero(r, precision) * power_of_two
}

/// The r and the 2^n for which exp(x) = exp(r) 2^n. Both are 0 where the result is.
#[inline(always)]
fn reduced<S: Simd>(x: f64x8<S>) -> (f64x8<S>, f64x8<S>) {
    // Adding this rounds to an integer, and leaves a biased exponent in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64 + 1023.0;
    let biased = x * std::f64::consts::LOG2_E + ROUNDER;
    let zero = f64x8::splat(x.simd, 0.0);
    let whole = biased - ROUNDER;
    let positive = x.simd_ge(LOWEST);
    // The first product is exact, so fusing it changes no bit.
    let r = whole.mul_add(-LN_2[0], x) - whole * LN_2[1];
    (positive.select(r, zero), positive.select(f64x8::from_bits(biased.to_bits() << 52), zero))
}

#[inline(always)]
fn near_zero<S: Simd>(r: f64x8<S>, precision: Precision) -> f64x8<S> {
    // Even and odd powers are summed apart, which halves the chain of dependent operations.
    let square = r * r;
    let mut halves = [f64x8::splat(r.simd, precision[0]), f64x8::splat(r.simd, precision[1])];
    for index in 2..precision.len() {
        halves[index % 2] = halves[index % 2] * square + precision[index];
    }
    let q = halves[precision.len() % 2] * r + halves[1 - precision.len() % 2];
    (q * square + r) + 1.0
}

/// Replaces each vector by its [`exp`], in two passes, whose turns overlap better than those of one.
#[inline(always)]
pub(crate) fn exp_tile<S: Simd>(
    simd: S,
    values: &mut [[f64; 8]],
    powers: &mut [f64x8<S>],
    precision: Precision,
) {
    for (values, power) in values.iter_mut().zip(&mut *powers) {
        let r;
        (r, *power) = reduced(f64x8::from_slice(simd, values));
        r.store_slice(values);
    }
    for (values, &power) in values.iter_mut().zip(&*powers) {
        (near_zero(f64x8::from_slice(simd, values), precision) * power).store_slice(values);
    }
}

/// Replaces any numbers by their exponentials.
#[allow(clippy::redundant_closure, reason = "only a closure can be forced inline here")]
pub(crate) fn exp_each(values: &mut [f64]) {
    vectorized!(simd => map_in_two_passes(
        simd,
        values,
        LOWEST..=-LOWEST,
        libm::exp,
        #[inline(always)] |x| reduced(x),
        #[inline(always)] |r, power_of_two| near_zero(r, DOUBLE) * power_of_two,
    ));
}

/// Estimates 2^(x * factor - base) in float32, for a whole number `base` of at most 2^20.
///
/// The error is 5 x 2^-24, and without a fused multiply-add one rounding of the product more.
/// Its bits vary between instruction sets, so it may only feed decisions that have a margin.
#[derive(Clone, Copy)]
pub(crate) struct Exp2Estimate<S: Simd> {
    factor: f32x8<S>,
    /// Adding this rounds to an integer, and leaves a biased exponent in the low bits.
    rounder: f32x8<S>,
    /// Lower arguments are raised to this, and give 2^-100.
    lowest: f32x8<S>,
}

impl<S: Simd> Exp2Estimate<S> {
    const ROUNDER: f32 = ((3u32 << 22) + 127) as f32;

    #[inline(always)]
    pub(crate) fn new(factor: f32x8<S>, base: f32) -> Self {
        let rounder = f32x8::splat(factor.simd, Self::ROUNDER - base);
        Self { factor, rounder, lowest: f32x8::splat(factor.simd, base - 100.0) / factor }
    }

    /// Adds the estimate to `sum`. NaN and +inf make it NaN.
    #[inline(always)]
    pub(crate) fn add_to(self, sum: f32x8<S>, x: f32x8<S>) -> f32x8<S> {
        let x = self.raised(x);
        let rounded = x.mul_add(self.factor, self.rounder);
        let r = x.mul_add(self.factor, self.rounder - rounded);
        let mut power = f32x8::splat(x.simd, 1.339_086_3e-3);
        for coefficient in [9.676_032e-3, 5.550_357e-2, 0.240_221_07, std::f32::consts::LN_2, 1.000_000_1] {
            power = power.mul_add(r, coefficient);
        }
        power.mul_add(f32x8::from_bits(rounded.to_bits() << 23), sum)
    }

    #[inline(always)]
    fn raised(self, x: f32x8<S>) -> f32x8<S> {
        // A NaN must survive. With the operands in this order, `max` keeps it on x86 and Arm.
        match cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            true => self.lowest.max(x),
            false => x.simd_lt(self.lowest).select(self.lowest, x),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_stay_within_their_bounds() {
        for step in 0..200_000 {
            let x = f64::from(step) * -0.003_539;
            let error = |got: f64| (got / x.exp() - 1.0).abs();
            assert!(error(vectorized!(s => exp(f64x8::splat(s, x), DOUBLE)[0])) < 3e-16, "{x}");
            assert!(error(vectorized!(s => exp(f64x8::splat(s, x), SINGLE)[0])) < 1.2e-8, "{x}");

            let x = (x / 7.1) as f32;
            let estimate = vectorized!(s => Exp2Estimate::new(f32x8::splat(s, 1.0), 0.0).add_to(f32x8::splat(s, 0.0), f32x8::splat(s, x))[0]);
            let error = (f64::from(estimate) / f64::from(x).exp2() - 1.0).abs();
            assert!(error < 5.0 / 16_777_216.0, "{x}");
        }
    }

    #[test]
    fn the_ends_are_exact() {
        for (x, expected) in [(0.0, 1.0), (-709.0, 0.0), (f64::NEG_INFINITY, 0.0)] {
            assert_eq!(vectorized!(s => exp(f64x8::splat(s, x), DOUBLE)[0]), expected);
        }
    }
}
