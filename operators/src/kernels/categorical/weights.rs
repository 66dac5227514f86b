//! The float64 weights that define a row's distribution.

use std::ops::Range;

use fearless_simd::{f32x8, f64x8, prelude::*};

use crate::kernels::exp::{self, Precision};
use crate::kernels::real::{Real, padded};
use crate::kernels::{PerRow, Rows};
use crate::simd::{prefetch_ahead, vectorized};
use crate::{Fault, RowFaults};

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

    /// The logit that a value stands for.
    #[inline(always)]
    pub fn logit(self, value: f64) -> f64 {
        if self == Self::Logits { value } else { libm::log(value) }
    }

    #[cold]
    pub(super) fn fault<T: Real>(self, row: &[T]) -> Fault {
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
    let mut max = floor;
    let mut valid = true;
    let (chunks, rest) = row.as_chunks::<8>();
    if !chunks.is_empty() && T::DOUBLE {
        (max, valid) = lanes_max(
            chunks,
            f64x8::splat(simd, floor),
            #[inline(always)]
            |chunk| T::doubles8(simd, chunk),
        );
    } else if !chunks.is_empty() {
        (max, valid) = lanes_max(
            chunks,
            f32x8::splat(simd, floor as f32),
            #[inline(always)]
            |chunk| T::singles8(simd, chunk),
        );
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

/// The largest value, and whether all are at least `floor`.
#[inline(always)]
fn lanes_max<S: Simd, T, V: SimdFloat<S, Element: Into<f64>>>(
    chunks: &[[T; 8]],
    floor: V,
    load: impl Fn(&[T; 8]) -> V,
) -> (f64, bool) {
    let mut maxima = floor;
    let mut ordered = floor.simd_ge(floor);
    for chunk in chunks {
        prefetch_ahead(chunk);
        let values = load(chunk);
        maxima = maxima.max(values);
        ordered &= values.simd_ge(floor);
    }
    (maxima.reduce_max().into(), ordered.all_true())
}

/// What `logit - max` is multiplied by. It stays finite so that the maximum keeps weight 1.
#[inline(always)]
pub(super) fn inverse(temperature: f64) -> f64 {
    (1.0 / temperature).min(f64::MAX)
}

/// The weight that has this logarithm.
pub(super) fn weight(log: f64) -> f64 {
    vectorized!(simd => exp::exp(f64x8::splat(simd, log), exp::DOUBLE)[0])
}

/// Writes exp((logit - max) x inverse) for each logit.
#[inline(always)]
fn exponentiate<S: Simd, T: Real>(
    simd: S,
    logits: &[T],
    (max, inverse): (f64, f64),
    precision: Precision,
    out: &mut [f64],
) {
    let (chunks, rest) = logits.as_chunks::<8>();
    let (out_chunks, out_rest) = out.as_chunks_mut::<8>();
    let mut powers = [f64x8::splat(simd, 0.0); 16];
    for (tile, out) in chunks.chunks(powers.len()).zip(out_chunks.chunks_mut(powers.len())) {
        for (chunk, out) in tile.iter().zip(&mut *out) {
            ((T::doubles8(simd, chunk) - max) * inverse).store_slice(out);
        }
        exp::exp_tile(simd, &mut out[..tile.len()], &mut powers, precision);
    }
    if !rest.is_empty() {
        let last = T::doubles8(simd, &padded(rest, T::default()));
        let weights = exp::exp((last - max) * inverse, precision);
        out_rest.copy_from_slice(&weights.to_array()[..rest.len()]);
    }
}

/// How good the exponential must be.
#[derive(Clone, Copy)]
pub(super) enum Exactness {
    Single,
    Double,
}

impl Exactness {
    pub(super) fn exponentiate<T: Real>(self, logits: &[T], shift: (f64, f64), out: &mut [f64]) {
        match self {
            Self::Single => vectorized!(simd => exponentiate(simd, logits, shift, exp::SINGLE, out)),
            Self::Double => vectorized!(simd => exponentiate(simd, logits, shift, exp::DOUBLE, out)),
        }
    }
}

/// The power of two that weights are multiplied by. It changes no ratio, and keeps their sum clear
/// of overflow and underflow.
#[inline(always)]
pub(super) fn weight_factor(max: f64) -> f64 {
    f64::from_bits((2046 - (max.to_bits() >> 52).clamp(1, 2045)) << 52)
}

/// Sets `out` to the weights of a row at a temperature; the largest is at least 2^-52 and below 4.
pub(super) fn weigh<T: Real>(
    row: &[T],
    scale: Scale,
    temperature: f64,
    out: &mut Vec<f64>,
) -> Result<(), Fault> {
    out.resize(row.len(), 0.0);
    let max = vectorized!(simd => checked_max(simd, row, scale))?;
    weigh_below(row, max, (scale, temperature), Exactness::Double, out);
    Ok(())
}

#[inline(always)]
fn weigh_below<T: Real>(
    row: &[T],
    max: f64,
    (scale, temperature): (Scale, f64),
    exactness: Exactness,
    out: &mut [f64],
) {
    if temperature == 0.0 {
        let first = row.iter().position(|&value| value.into() == max);
        out.iter_mut().enumerate().for_each(|(class, weight)| *weight = f64::from(Some(class) == first));
    } else if scale == Scale::Logits {
        exactness.exponentiate(row, (max, inverse(temperature)), out);
    } else if temperature == 1.0 {
        let factor = weight_factor(max);
        out.iter_mut().zip(row).for_each(|(out, &weight)| *out = weight.into() * factor);
    } else {
        let logits: Vec<f64> = row.iter().map(|&weight| scale.logit(weight.into())).collect();
        exactness.exponentiate(&logits, (scale.logit(max), inverse(temperature)), out);
    }
}

/// Rows are weighed in runs of about this many values, which stay in the first-level cache.
pub(super) const RUN: usize = 1024;

/// As [`weigh`], for one of the runs that [`Bounds::runs`](crate::kernels::Bounds::runs) cuts at
/// [`RUN`] values. The weights of a bad row are unspecified.
pub(super) fn weigh_run<T: Real>(
    rows: &Rows<T>,
    run: Range<usize>,
    (scale, temperature): (Scale, PerRow),
    exactness: Exactness,
    weights: &mut Vec<f64>,
    faults: &mut RowFaults,
) {
    weights.resize(rows.bounds().span(&run).len(), 0.0);
    // Short rows would leave vectors half empty, so the whole run is exponentiated at once.
    let together = scale == Scale::Logits && run.len() > 1;
    let mut exponents = [0.0; RUN];
    let mut filled = 0;
    vectorized!(simd => for row in run {
        let values = rows.row(row);
        let temperature = temperature.get(row);
        let own = filled..filled + values.len();
        filled = own.end;
        match checked_max(simd, values, scale) {
            Err(fault) => faults.push((row, fault)),
            Ok(max) if !together => weigh_below(values, max, (scale, temperature), exactness, &mut weights[own]),
            Ok(max) if temperature == 0.0 => {
                weigh_below(values, max, (scale, temperature), exactness, &mut exponents[own.clone()]);
                exponents[own].iter_mut().for_each(|weight| *weight = libm::log(*weight));
            }
            Ok(max) => {
                let inverse = inverse(temperature);
                for (exponent, &value) in exponents[own].iter_mut().zip(values) {
                    *exponent = (value.into() - max) * inverse;
                }
            }
        }
    });
    if together {
        exactness.exponentiate(&exponents[..filled], (0.0, 1.0), weights);
    }
}
