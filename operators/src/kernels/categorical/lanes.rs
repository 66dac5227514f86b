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
    let bounds = rows.bounds();
    let mut starts = [0; LANES + 1];
    let mut classes = 0;
    for lane in 1..=LANES {
        starts[lane] = bounds.start(first + lane) - bounds.start(first);
        classes = classes.max(starts[lane] - starts[lane - 1]);
    }
    // Loads run past a row's end into the next row, so the last rows may not be loadable.
    let (values, loaded) = (rows.onward(first), classes.next_multiple_of(4));
    if !(1..=MAX_CLASSES).contains(&classes) || starts[LANES - 1] + loaded > values.len() {
        return None;
    }
    let mut lanes: [&[[T; 4]]; LANES] = [&[]; LANES];
    for lane in 0..LANES {
        lanes[lane] = values[starts[lane]..][..loaded].as_chunks().0;
    }
    for (quad, out) in columns[..loaded].as_chunks_mut::<4>().0.iter_mut().enumerate() {
        for lane in 0..4 {
            let low = T::singles4(simd, &lanes[lane][quad]);
            out[lane] = low.combine(T::singles4(simd, &lanes[lane + 4][quad]));
        }
        for _ in 0..2 {
            let ([a, b], [c, d]) = (zip_halves(out[0], out[2]), zip_halves(out[1], out[3]));
            *out = [a, b, c, d];
        }
    }
    if let Bounds::Ragged(_) = bounds {
        let lengths = i32x8::from_fn(simd, |lane| (starts[lane + 1] - starts[lane]) as i32);
        let unavailable = f32x8::splat(simd, scale.unavailable() as f32);
        for (class, column) in columns[..classes].iter_mut().enumerate() {
            *column = lengths.simd_gt(class as i32).select(*column, unavailable);
        }
    }
    Some(classes)
}

/// Interleaves within each half of the vectors, which is one instruction per result.
#[inline(always)]
fn zip_halves<S: Simd>(a: f32x8<S>, b: f32x8<S>) -> [f32x8<S>; 2] {
    [
        [a[0], b[0], a[1], b[1], a[4], b[4], a[5], b[5]].simd_into(a.simd),
        [a[2], b[2], a[3], b[3], a[6], b[6], a[7], b[7]].simd_into(a.simd),
    ]
}
