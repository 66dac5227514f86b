//! The float64 weights that define a row's distribution.

use fearless_simd::{f64x8, prelude::*};

use crate::Fault;
use crate::kernels::exp::{self, Precision};
use crate::kernels::real::{Real, padded};

/// What a row's values are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scale {
    /// Logarithms of unnormalized probabilities.
    Logits,
    /// Unnormalized probabilities.
    Weights,
}

impl Scale {
    /// The value of a class that cannot be drawn.
    #[inline(always)]
    pub fn unavailable(self) -> f64 {
        match self {
            Self::Logits => f64::NEG_INFINITY,
            Self::Weights => 0.0,
        }
    }

    #[inline(always)]
    fn accepts(self, value: f64) -> bool {
        (value >= self.unavailable()) & (value < f64::INFINITY)
    }

    #[cold]
    fn fault<T: Real>(self, row: &[T]) -> Fault {
        let values = row.iter().map(|&value| value.into());
        match (self, values.enumerate().find(|&(_, value)| !self.accepts(value))) {
            (_, None) => Fault::NoPossibleClass,
            (Self::Logits, Some((class, value))) => Fault::Logit { class, value },
            (Self::Weights, Some((class, value))) => Fault::Weight { class, value },
        }
    }
}

/// The largest value of a row, once the row is known to be a distribution.
#[inline(always)]
pub(super) fn checked_max<S: Simd, T: Real>(simd: S, row: &[T], scale: Scale) -> Result<f64, Fault> {
    let floor = scale.unavailable();
    let (mut max, mut valid) = (floor, true);
    let (chunks, rest) = row.as_chunks::<8>();
    if !chunks.is_empty() {
        let mut maxima = f64x8::splat(simd, floor);
        let mut ordered = maxima.simd_ge(floor);
        for chunk in chunks {
            crate::simd::prefetch_ahead(chunk);
            let values = T::doubles8(simd, chunk);
            maxima = maxima.max(values);
            ordered &= values.simd_ge(floor);
        }
        (max, valid) = (maxima.reduce_max(), ordered.all_true());
    }
    for &value in rest {
        let value = value.into();
        max = if value > max { value } else { max };
        valid &= value >= floor;
    }
    match valid & (max > floor) & (max < f64::INFINITY) {
        true => Ok(max),
        false => Err(scale.fault(row)),
    }
}

/// What `logit - max` is multiplied by. It stays finite so that the maximum keeps weight 1.
#[inline(always)]
pub(super) fn inverse(temperature: f64) -> f64 {
    (1.0 / temperature).min(f64::MAX)
}

/// Writes exp((logit - max) x inverse) for each logit.
#[inline(always)]
pub(super) fn exponentiate<S: Simd, T: Real>(
    simd: S,
    logits: &[T],
    (max, inverse): (f64, f64),
    precision: Precision,
    out: &mut [f64],
) {
    let (chunks, rest) = logits.as_chunks::<8>();
    let (out_chunks, out_rest) = out.as_chunks_mut::<8>();
    for (chunk, out) in chunks.iter().zip(out_chunks) {
        exp::exp((T::doubles8(simd, chunk) - max) * inverse, precision).store_slice(out);
    }
    if !rest.is_empty() {
        let last = T::doubles8(simd, &padded(rest, T::default()));
        let weights = exp::exp((last - max) * inverse, precision);
        out_rest.copy_from_slice(&weights.to_array()[..rest.len()]);
    }
}

/// Writes the weights of a row at a temperature; the largest is at least 2^-52 and below 4.
#[inline(always)]
pub(super) fn weigh<S: Simd, T: Real>(
    simd: S,
    row: &[T],
    scale: Scale,
    temperature: f64,
    precision: Precision,
    out: &mut [f64],
) -> Result<(), Fault> {
    let max = checked_max(simd, row, scale)?;
    if temperature == 0.0 {
        first_maximum(row, max, out);
    } else if scale == Scale::Logits {
        exponentiate(simd, row, (max, inverse(temperature)), precision, out);
    } else if temperature == 1.0 {
        // A power of two changes no ratio, and keeps the sum clear of overflow and underflow.
        let exponent = (max.to_bits() >> 52).clamp(1, 2045);
        let factor = f64::from_bits((2046 - exponent) << 52);
        for (out, &weight) in out.iter_mut().zip(row) {
            *out = weight.into() * factor;
        }
    } else {
        let logits: Vec<f64> = row.iter().map(|&weight| libm::log(weight.into())).collect();
        exponentiate(simd, &logits, (libm::log(max), inverse(temperature)), precision, out);
    }
    Ok(())
}

fn first_maximum<T: Real>(row: &[T], max: f64, out: &mut [f64]) {
    out.fill(0.0);
    if let Some(class) = row.iter().position(|&value| value.into() == max) {
        out[class] = 1.0;
    }
}
