//! The float32 exponential of long rows, on sixteen lanes.

use fearless_simd::{f32x16, prelude::*};

/// A polynomial, highest power first, that gives 2^r to 5 roundings for |r| up to about 1/2.
pub(crate) const SERIES: [f32; 6] =
    [1.339_086_3e-3, 9.676_032e-3, 5.550_357e-2, 0.240_221_07, std::f32::consts::LN_2, 1.000_000_1];

/// What rough weights are to be multiplied by, and how far they may then be off, relative to either
/// the estimate or the truth.
pub(crate) const ROUGH_UNIT: f64 = 0.055_171_669;
pub(crate) const ROUGH_ERROR: f64 = 7.6e-5;

/// The weight at the base is 2 to this power, which leaves room below for the least float32.
pub(crate) const OFFSET: f32 = 40.0;
/// A base may be this far from 0. Further out, the factor's low part would take r out of range.
pub(crate) const MOST_BASE: f32 = 32768.0;
/// A row's base stays this far inside that, so that a block whose base was cut off weighs nothing.
pub(crate) const BASE_MARGIN: f32 = 512.0;
/// Adding this rounds to an integer, and leaves a biased exponent in the low bits.
const ROUNDER: f32 = ((3u32 << 22) + 127) as f32;

/// What logits are multiplied by to give powers of two, as the sum of two float32.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Factor {
    pub(crate) high: f32,
    pub(crate) low: f32,
}

impl Factor {
    /// `None` for a temperature at which float32 is not to be trusted.
    pub(crate) fn of(temperature: f64) -> Option<Self> {
        let factor = std::f64::consts::LOG2_E / temperature;
        let high = factor as f32;
        (1e-6..=1e6).contains(&temperature).then_some(Self { high, low: (factor - f64::from(high)) as f32 })
    }

    /// The whole power of two that is nearest to a logit's.
    #[inline(always)]
    pub(crate) fn base(self, logit: f32) -> f32 {
        (logit * self.high).clamp(-MOST_BASE, MOST_BASE).round_ties_even()
    }
}

/// Gives 2^(x * factor - base + [`OFFSET`]), or exactly 0 where that is below the normal numbers.
#[derive(Clone, Copy)]
pub(crate) struct Exp2<S: Simd> {
    high: f32x16<S>,
    low: f32x16<S>,
    rounder: f32x16<S>,
    /// The logit whose biased exponent is 0.
    lowest: f32x16<S>,
}

/// A weight as two factors, so that the caller can fuse their product with a sum.
#[derive(Clone, Copy)]
pub(crate) struct Weights<S: Simd> {
    pub(crate) fraction: f32x16<S>,
    pub(crate) power_of_two: f32x16<S>,
}

impl<S: Simd> Weights<S> {
    #[inline(always)]
    pub(crate) fn product(self) -> f32x16<S> {
        self.fraction * self.power_of_two
    }
}

impl<S: Simd> Exp2<S> {
    #[inline(always)]
    pub(crate) fn new(simd: S, factor: Factor, base: f32) -> Self {
        Self {
            high: f32x16::splat(simd, factor.high),
            low: f32x16::splat(simd, factor.low),
            rounder: f32x16::splat(simd, ROUNDER + OFFSET - base),
            lowest: f32x16::splat(simd, (base - OFFSET - 127.0) / factor.high),
        }
    }

    /// Raises the logits whose weight is 0 to a finite one that has that weight too.
    #[inline(always)]
    pub(crate) fn raised(self, x: f32x16<S>) -> f32x16<S> {
        // A NaN must survive. With the operands in this order, `max` keeps it on x86 and Arm.
        match cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            true => self.lowest.max(x),
            false => x.simd_lt(self.lowest).select(self.lowest, x),
        }
    }

    /// The weights of raised logits, with the same bits on every instruction set. NaN and +inf give NaN.
    #[inline(always)]
    pub(crate) fn precise(self, x: f32x16<S>) -> Weights<S> {
        let rounded = x.mul_add_precise(self.high, self.rounder);
        let r = x.mul_add_precise(self.low, x.mul_add_precise(self.high, self.rounder - rounded));
        let mut fraction = f32x16::splat(x.simd, SERIES[0]);
        for &coefficient in &SERIES[1..] {
            fraction = fraction.mul_add_precise(r, coefficient);
        }
        Weights { fraction, power_of_two: f32x16::from_bits(rounded.to_bits() << 23) }
    }

    /// As [`precise`](Self::precise) with half the multiplications, in units of [`ROUGH_UNIT`]. It
    /// ignores the factor's low part. Its error is [`ROUGH_ERROR`] and one rounding of the product,
    /// and its bits vary between instruction sets.
    #[inline(always)]
    pub(crate) fn rough(self, x: f32x16<S>) -> Weights<S> {
        let exponent = x * self.high;
        let rounded = exponent + self.rounder;
        let r = exponent + (self.rounder - rounded);
        let fraction = (r + 4.397_386).mul_add(r, 12.565_525).mul_add(r, 18.123_941);
        Weights { fraction, power_of_two: f32x16::from_bits(rounded.to_bits() << 23) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::vectorized;

    fn weights(logit: f32, factor: Factor, base: f32) -> [f64; 2] {
        vectorized!(simd => {
            let exp2 = Exp2::new(simd, factor, base);
            let raised = exp2.raised(f32x16::splat(simd, logit));
            [exp2.precise(raised).product()[0].into(), f64::from(exp2.rough(raised).product()[0]) * ROUGH_UNIT]
        })
    }

    #[test]
    fn errors_stay_within_their_bounds() {
        for (temperature, max) in [(1.0, 0.0), (0.7, -120.0), (0.01, 220.0)] {
            let factor = Factor::of(temperature).unwrap();
            let base = factor.base(max);
            for step in 0..100_000 {
                let logit = max - (f64::from(step) * 1e-3 * temperature) as f32;
                let truth = |exponent: f64| (exponent - f64::from(base - OFFSET)).exp2();
                let [precise, rough] = weights(logit, factor, base);
                let exponent = f64::from(logit) * std::f64::consts::LOG2_E / temperature;
                assert!((precise / truth(exponent) - 1.0).abs() < 6.0 / 16_777_216.0, "{logit}");
                assert!((rough / truth((logit * factor.high).into()) - 1.0).abs() < 0.995 * ROUGH_ERROR);
            }
            assert_eq!(weights(f32::NEG_INFINITY, factor, base), [0.0; 2]);
        }
    }
}
