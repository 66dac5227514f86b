//! The natural logarithm: one with the same bits on every device, and a quick estimate.

use fearless_simd::{f32x8, f32x16, f64x8, prelude::*};

use super::exp::LN_2;
use super::real::map_in_two_passes;
use crate::simd::vectorized;

/// q, highest power first, with 2 atanh(s) = 2s + s³ q(s²) for |s| <= 0.1716.
const SERIES: [f64; 7] = [
    0.14619343453512615,
    0.15331487235865734,
    0.18182896183483085,
    0.2222221103781659,
    0.28571428626570206,
    0.3999999999989819,
    0.666666666666667,
];

/// The logarithm of positive normal numbers, to within two units in the last place.
#[inline(always)]
pub(crate) fn ln<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let (s, exponent) = reduced(x);
    series(s, exponent)
}

/// The s and the whole n for which ln(x) = 2 atanh(s) + n ln(2).
#[inline(always)]
fn reduced<S: Simd>(x: f64x8<S>) -> (f64x8<S>, f64x8<S>) {
    const FRACTION: u64 = (1 << 52) - 1;
    const TO_FLOAT: f64 = (1u64 << 52) as f64;
    // x = 2^exponent x mantissa, with the mantissa between the square roots of 1/2 and 2.
    let lowest = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let shifted = x.to_bits() + (1f64.to_bits() - lowest);
    let exponent = f64x8::from_bits((shifted >> 52) | TO_FLOAT.to_bits()) - (TO_FLOAT + 1023.0);
    let mantissa = f64x8::from_bits((shifted & FRACTION) + lowest);
    ((mantissa - 1.0) / (mantissa + 1.0), exponent)
}

#[inline(always)]
fn series<S: Simd>(s: f64x8<S>, exponent: f64x8<S>) -> f64x8<S> {
    let square = s * s;
    let mut q = f64x8::splat(s.simd, SERIES[0]);
    for &coefficient in &SERIES[1..] {
        q = q * square + coefficient;
    }
    exponent * LN_2[0] + (s * 2.0 + (s * square * q + exponent * LN_2[1]))
}

/// Estimates the logarithm of positive normal numbers, to 150 x 2^-24 of itself. Its bits vary between
/// instruction sets, so it may only feed decisions that have a margin.
#[inline(always)]
pub(crate) fn estimate<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let above = x.to_bits().cast_signed() - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;
    let mantissa = f32x8::from_bits(x.to_bits() - (above & (-1 << 23)).cast_unsigned());
    // ln(1 + r) / r, in pairs of powers so that few operations wait for each other.
    let r = mantissa - 1.0;
    let square = r * r;
    let high = r.mul_add(-0.140_216_23, 0.219_657_08);
    let series = high.mul_add(square, r.mul_add(-0.254_333_56, 0.332_659_07));
    let series = series.mul_add(square, r.mul_add(-0.499_894_8, 1.000_003_7));
    r.mul_add(series, (above >> 23).to_float::<f32x8<S>>() * std::f32::consts::LN_2)
}

/// The float32 logarithm of positive normal numbers, with the same bits on every instruction set.
#[inline(always)]
pub(crate) fn ln_singles<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let above = x.to_bits().cast_signed() - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;
    let mantissa = f32x16::from_bits(x.to_bits() - (above & (-1 << 23)).cast_unsigned());
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let square = s * s;
    let series = ((square * (2.0 / 7.0) + 2.0 / 5.0) * square + 2.0 / 3.0) * square + 2.0;
    (above >> 23).to_float::<f32x16<S>>() * std::f32::consts::LN_2 + s * series
}

/// Replaces any numbers by their logarithms.
#[allow(clippy::redundant_closure, reason = "only a closure can be forced inline here")]
pub(crate) fn ln_each(values: &mut [f64]) {
    vectorized!(simd => map_in_two_passes(
        simd,
        values,
        f64::MIN_POSITIVE..=f64::MAX,
        libm::log,
        #[inline(always)] |x| reduced(x),
        #[inline(always)] |s, exponent| series(s, exponent),
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_stays_within_its_bound() {
        for step in (1..1 << 24).step_by(37).chain((1 << 24) - 1000..=1 << 24) {
            let x = f64::from(step) / 16_777_216.0;
            let got = vectorized!(simd => estimate(f32x8::splat(simd, x as f32))[0]);
            assert!((f64::from(got) - x.ln()).abs() <= 150.0 / 16_777_216.0 * x.ln().abs(), "{x}");
        }
    }

    #[test]
    fn it_agrees_with_the_standard_library() {
        for step in 0..100_000 {
            for x in [1.0 + f64::from(step - 50_000) * 1.9e-5, (f64::from(step) * -0.007).exp()] {
                let got = vectorized!(simd => ln(f64x8::splat(simd, x))[0]);
                assert!((got - x.ln()).abs() <= 5e-16 * x.ln().abs(), "{x}");
            }
        }
    }
}
