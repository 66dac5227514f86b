//! Puts eight rows side by side, one in each vector lane.

use fearless_simd::{f32x8, i32x8, prelude::*};

use super::{Scale, exponent_factor};
use crate::kernels::{Bounds, PerRow, Real, Rows};

pub(super) const LANES: usize = 8;
/// Longer rows are cheaper one at a time.
pub(super) const MAX_CLASSES: usize = 512;

/// Each row's [`exponent_factor`].
#[inline(always)]
pub(super) fn factors<S: Simd>(simd: S, temperature: PerRow, first: usize) -> f32x8<S> {
    match temperature {
        PerRow::Same(temperature) => f32x8::splat(simd, exponent_factor(temperature)),
        PerRow::Each(all) => f32x8::from_fn(simd, |lane| exponent_factor(all[first + lane])),
    }
}

/// Puts class j of eight rows in `columns[j]`, and returns the length of the longest row.
#[inline(always)]
pub(super) fn transpose<S: Simd, T: Real>(
    simd: S,
    rows: &Rows<T>,
    first: usize,
    scale: Scale,
    columns: &mut [f32x8<S>; MAX_CLASSES],
) -> Option<usize> {
    let values = rows.onward(first);
    let starts = match rows.bounds() {
        &Bounds::Fixed { width, .. } => {
            return load(
                simd,
                values,
                width,
                #[inline(always)]
                |lane| lane * width,
                columns,
            );
        }
        Bounds::Ragged(offsets) => &offsets[first..][..=LANES],
    };
    let lengths = i32x8::from_fn(simd, |lane| (starts[lane + 1] - starts[lane]) as i32);
    let classes = load(
        simd,
        values,
        lengths.reduce_max() as usize,
        #[inline(always)]
        |lane| starts[lane] - starts[0],
        columns,
    )?;
    let unavailable = f32x8::splat(simd, scale.unavailable() as f32);
    for (class, column) in columns[..classes].iter_mut().enumerate() {
        *column = lengths.simd_gt(class as i32).select(*column, unavailable);
    }
    Some(classes)
}

#[inline(always)]
fn load<S: Simd, T: Real>(
    simd: S,
    values: &[T],
    classes: usize,
    start: impl Fn(usize) -> usize,
    columns: &mut [f32x8<S>; MAX_CLASSES],
) -> Option<usize> {
    let quads = classes.div_ceil(4);
    let out = columns.as_chunks_mut::<4>().0.get_mut(..quads).filter(|_| classes > 0)?;
    // Loads run past a row's end into the next row, so the last rows may not be loadable.
    let mut lanes: [&[[T; 4]]; LANES] = [&[]; LANES];
    for (lane, own) in lanes.iter_mut().enumerate() {
        *own = values.get(start(lane)..)?.as_chunks().0.get(..quads)?;
    }
    for (quad, out) in out.iter_mut().enumerate() {
        let mut pairs = [f32x8::splat(simd, 0.0); 4];
        for (lane, pair) in pairs.iter_mut().enumerate() {
            *pair = T::singles4(simd, &lanes[lane][quad]).combine(T::singles4(simd, &lanes[lane + 4][quad]));
        }
        *out = zip_halves(zip_halves(pairs));
    }
    Some(classes)
}

/// Interleaves within each half of the vectors, which is one instruction per result.
#[inline(always)]
fn zip_halves<S: Simd>([a, b, c, d]: [f32x8<S>; 4]) -> [f32x8<S>; 4] {
    let [a, c] = zip(a, c);
    let [b, d] = zip(b, d);
    [a, c, b, d]
}

#[inline(always)]
fn zip<S: Simd>(a: f32x8<S>, b: f32x8<S>) -> [f32x8<S>; 2] {
    let (a_low, a_high) = a.split();
    let (b_low, b_high) = b.split();
    [
        a_low.zip_low(b_low).combine(a_high.zip_low(b_high)),
        a_low.zip_high(b_low).combine(a_high.zip_high(b_high)),
    ]
}
