//! The two float types that kernels read; narrower types are widened first.

use std::ops::RangeInclusive;

use fearless_simd::{SimdFloatElement, f32x4, f32x8, f32x16, f64x4, f64x8, prelude::*};

/// `f32` or `f64`.
pub trait Real: SimdFloatElement + Into<f64> + bytemuck::Pod + Send + Sync + 'static {
    /// Whether this is `f64`.
    const DOUBLE: bool;

    /// Rounds to nearest.
    fn rounded(value: f64) -> Self;

    /// Loads four values, rounded to float32.
    fn singles4<S: Simd>(simd: S, values: &[Self; 4]) -> f32x4<S>;

    /// Loads eight values, rounded to float32.
    fn singles8<S: Simd>(simd: S, values: &[Self; 8]) -> f32x8<S>;

    /// Loads sixteen values, rounded to float32.
    fn singles16<S: Simd>(simd: S, values: &[Self; 16]) -> f32x16<S>;

    /// Loads eight values exactly.
    fn doubles8<S: Simd>(simd: S, values: &[Self; 8]) -> f64x8<S>;
}

impl Real for f32 {
    const DOUBLE: bool = false;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn singles4<S: Simd>(simd: S, values: &[Self; 4]) -> f32x4<S> {
        f32x4::from_slice(simd, values)
    }

    #[inline(always)]
    fn singles8<S: Simd>(simd: S, values: &[Self; 8]) -> f32x8<S> {
        f32x8::from_slice(simd, values)
    }

    #[inline(always)]
    fn singles16<S: Simd>(simd: S, values: &[Self; 16]) -> f32x16<S> {
        f32x16::from_slice(simd, values)
    }

    #[inline(always)]
    fn doubles8<S: Simd>(simd: S, values: &[Self; 8]) -> f64x8<S> {
        let (low, high) = f32x8::from_slice(simd, values).widen();
        low.combine(high)
    }
}

impl Real for f64 {
    const DOUBLE: bool = true;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn singles4<S: Simd>(simd: S, values: &[Self; 4]) -> f32x4<S> {
        let (low, high) = f64x4::from_slice(simd, values).split();
        low.narrow(high)
    }

    #[inline(always)]
    fn singles8<S: Simd>(simd: S, values: &[Self; 8]) -> f32x8<S> {
        let (low, high) = f64x8::from_slice(simd, values).split();
        low.narrow(high)
    }

    #[inline(always)]
    fn singles16<S: Simd>(simd: S, values: &[Self; 16]) -> f32x16<S> {
        f64x8::from_slice(simd, &values[..8]).narrow(f64x8::from_slice(simd, &values[8..]))
    }

    #[inline(always)]
    fn doubles8<S: Simd>(simd: S, values: &[Self; 8]) -> f64x8<S> {
        f64x8::from_slice(simd, values)
    }
}

/// Up to `N` values, followed by `fill`.
#[inline(always)]
pub(crate) fn padded<T: Copy, const N: usize>(values: &[T], fill: T) -> [T; N] {
    let mut padded = [fill; N];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// Sets each value of `out` to a function of the vectors at its place in `a` and `b`.
#[inline(always)]
pub(crate) fn zip_lanes<S: Simd>(
    simd: S,
    [a, b]: [&[f64]; 2],
    out: &mut [f64],
    mut function: impl FnMut(f64x8<S>, f64x8<S>) -> f64x8<S>,
) {
    let (a_chunks, a_rest) = a[..out.len()].as_chunks::<8>();
    let (b_chunks, b_rest) = b[..out.len()].as_chunks::<8>();
    let (chunks, rest) = out.as_chunks_mut::<8>();
    for (out, (a, b)) in chunks.iter_mut().zip(a_chunks.iter().zip(b_chunks)) {
        function(f64x8::from_slice(simd, a), f64x8::from_slice(simd, b)).store_slice(out);
    }
    if !rest.is_empty() {
        let last = function(
            f64x8::load_array(simd, padded(a_rest, 0.5)),
            f64x8::load_array(simd, padded(b_rest, 0.5)),
        );
        rest.copy_from_slice(&last.to_array()[..rest.len()]);
    }
}

/// Applies a function of vectors to each value.
#[inline(always)]
pub(crate) fn map_lanes<S: Simd>(simd: S, values: &mut [f64], function: impl Fn(f64x8<S>) -> f64x8<S>) {
    let (chunks, rest) = values.as_chunks_mut::<8>();
    for chunk in chunks {
        function(f64x8::from_slice(simd, chunk)).store_slice(chunk);
    }
    if !rest.is_empty() {
        let last = function(f64x8::load_array(simd, padded(rest, 0.5)));
        rest.copy_from_slice(&last.to_array()[..rest.len()]);
    }
}

/// Applies a function that is given in two halves to each value that is `usual`, and `otherwise` to the
/// rest. A long chain of operations would keep the processor waiting, where short ones overlap.
#[inline(always)]
pub(crate) fn map_in_two_passes<S: Simd>(
    simd: S,
    values: &mut [f64],
    usual: RangeInclusive<f64>,
    otherwise: fn(f64) -> f64,
    first: impl Fn(f64x8<S>) -> (f64x8<S>, f64x8<S>),
    second: impl Fn(f64x8<S>, f64x8<S>) -> f64x8<S>,
) {
    const VECTORS: usize = 16;
    let zero = f64x8::splat(simd, 0.0);
    let mut halfway = [(zero, zero); VECTORS];
    let (whole, rest) = values.as_chunks_mut::<8>();
    let mut last = [padded(rest, 0.5)];
    for tile in whole.chunks_mut(VECTORS).chain((!rest.is_empty()).then_some(&mut last[..])) {
        let mut are_usual = zero.simd_eq(zero);
        for (values, halfway) in tile.iter().zip(&mut halfway) {
            let x = f64x8::load_array(simd, *values);
            are_usual &= x.simd_ge(*usual.start()) & x.simd_le(*usual.end());
            *halfway = first(x);
        }
        let pairs = tile.iter_mut().zip(&halfway);
        if are_usual.all_true() {
            for (values, &(a, b)) in pairs {
                *values = second(a, b).to_array();
            }
        } else {
            for (values, &(a, b)) in pairs {
                *values = mended(values, second(a, b).to_array(), &usual, otherwise);
            }
        }
    }
    rest.copy_from_slice(&last[0][..rest.len()]);
}

#[cold]
fn mended(
    values: &[f64; 8],
    results: [f64; 8],
    usual: &RangeInclusive<f64>,
    otherwise: fn(f64) -> f64,
) -> [f64; 8] {
    std::array::from_fn(|at| if usual.contains(&values[at]) { results[at] } else { otherwise(values[at]) })
}
