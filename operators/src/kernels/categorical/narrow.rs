//! Estimates draws for short rows, with one row in each vector lane.

use std::ops::Range;

use fearless_simd::{f32x8, i32x8, prelude::*, u32x8};

use super::lanes::{LANES, MAX_CLASSES, factors, transpose};
use super::{ROUNDING, Scale, exponent_factor};
use crate::kernels::exp::Exp2Estimate;
use crate::kernels::{Bounds, Draws, PerRow, Real, Rows};

/// With more draws, searching one row at a time is cheaper.
const MAX_DRAWS: usize = 64;

/// Fills the slots of the rows whose draws it can prove, and returns the other rows.
#[inline(always)]
pub(super) fn estimate<S: Simd, T: Real>(
    simd: S,
    rows: &Rows<T>,
    scale: Scale,
    temperature: PerRow,
    draws: &Draws,
    out: &mut [i32],
) -> Vec<usize> {
    let range = rows.range();
    let slots = draws.bounds.span(&range);
    let too_wide = matches!(rows.bounds(), Bounds::Fixed { width, .. } if *width > MAX_CLASSES);
    if range.len() < LANES || too_wide || slots.len() > MAX_DRAWS * range.len() {
        return range.collect();
    }
    let mut digits = vec![0; slots.len()];
    draws.digits(0, slots.start, &mut digits);
    let mut columns = [f32x8::splat(simd, 0.0); MAX_CLASSES];
    let mut open = Vec::new();
    let tiled = range.start..range.end - range.len() % LANES;
    for first in tiled.clone().step_by(LANES) {
        let mut proven = 0;
        if let Some(classes) = transpose(simd, rows, first, scale, &mut columns) {
            let columns = &mut columns[..classes];
            let margin = match scale {
                Scale::Logits => sum_logits::<S, T>(simd, columns, factors(simd, temperature, first)),
                Scale::Weights => sum_weights(simd, columns, factors(simd, temperature, first)),
            };
            let own = draws.bounds.span(&(first..first + LANES));
            let digits = &digits[own.start - slots.start..own.end - slots.start];
            proven = decide(columns, margin, draws.bounds, first..first + LANES, digits, &mut out[own]);
        }
        if proven != 0xFF {
            open.extend((0..LANES).filter(|lane| proven >> lane & 1 == 0).map(|lane| first + lane));
        }
    }
    open.extend(tiled.end..range.end);
    open
}

/// Replaces logits by running sums of their weights. Returns a bound on the error of each sum
/// relative to the total, or NaN for a row that may be bad.
#[inline(always)]
fn sum_logits<S: Simd, T: Real>(simd: S, columns: &mut [f32x8<S>], factor: f32x8<S>) -> f32x8<S> {
    let mut max = columns[0];
    for &column in &columns[1..] {
        max = max.max(column);
    }
    let exp2 = Exp2Estimate::new(factor, 0.0);
    let mut sum = f32x8::splat(simd, 0.0);
    for column in &mut *columns {
        sum = exp2.add_to(sum, *column - max);
        *column = sum;
    }
    // One rounding per addition; three in the exponent, whose weighted mean is at most ln(512);
    // five in the exponential; and a few in `decide`. Float64 logits were rounded as well.
    let mut roundings = f32x8::splat(simd, (columns.len() + 36) as f32);
    if T::DOUBLE {
        roundings += max.abs() * factor * 2.0 + 8.0;
    }
    // Any bad value, and a temperature out of range, has made the sum NaN.
    roundings * ROUNDING + sum * 0.0
}

/// As [`sum_logits`], for weights.
#[inline(always)]
fn sum_weights<S: Simd>(simd: S, columns: &mut [f32x8<S>], factor: f32x8<S>) -> f32x8<S> {
    let mut sum = f32x8::splat(simd, 0.0);
    let mut signs = u32x8::splat(simd, 0);
    for column in &mut *columns {
        signs |= column.to_bits();
        sum += *column;
        *column = sum;
    }
    let usable = signs.cast_signed().simd_ge(0) & sum.simd_gt(1e-20) & sum.simd_lt(1e30);
    let margin = f32x8::splat(simd, (columns.len() + 8) as f32 * ROUNDING);
    (usable & factor.simd_eq(exponent_factor(1.0))).select(margin, f32x8::splat(simd, f32::NAN))
}

/// Writes each draw's class, and returns a bit for each row whose classes are all certain.
/// `digits` and `out` hold the slots of `tile`.
#[inline(always)]
fn decide<S: Simd>(
    sums: &[f32x8<S>],
    margin: f32x8<S>,
    draws: &Bounds,
    tile: Range<usize>,
    digits: &[u16],
    out: &mut [i32],
) -> u64 {
    let simd = margin.simd;
    if let Bounds::Fixed { width: 1, .. } = draws {
        let digits = &digits[..LANES];
        let (classes, proven) = search(sums, margin, i32x8::from_fn(simd, |lane| digits[lane].into()));
        classes.store_slice(out);
        return proven;
    }
    let mut starts = [0; LANES + 1];
    let mut most = 0;
    for lane in 1..=LANES {
        starts[lane] = draws.start(tile.start + lane) - draws.start(tile.start);
        most = most.max(starts[lane] - starts[lane - 1]);
    }
    // A row with no draws is still checked.
    let mut all_proven = margin.simd_gt(0.0).to_bitmask();
    for draw in 0..most {
        let digit = |lane: usize| digits.get(starts[lane] + draw).map_or(0, |&digit| digit.into());
        let (classes, proven) = search(sums, margin, i32x8::from_fn(simd, digit));
        for lane in 0..LANES {
            if starts[lane] + draw < starts[lane + 1] {
                out[starts[lane] + draw] = classes[lane];
            }
        }
        all_proven &= proven;
    }
    all_proven
}

/// Searches for both ends of the interval that the digit and the margin leave open.
#[inline(always)]
fn search<S: Simd>(sums: &[f32x8<S>], margin: f32x8<S>, digits: i32x8<S>) -> (i32x8<S>, u64) {
    const STEP: f32 = 1.0 / 65536.0;
    let total = sums[sums.len() - 1];
    let uniform = digits.to_float::<f32x8<S>>() * STEP;
    let low = (uniform - margin) * total;
    let high = (uniform + STEP + margin) * total;
    let mut below_low = i32x8::splat(margin.simd, 0);
    let mut below_high = below_low;
    for sum in sums {
        below_low -= sum.simd_le(low).to_vector();
        below_high -= sum.simd_le(high).to_vector();
    }
    (below_low, (below_low.simd_eq(below_high) & low.simd_gt(0.0)).to_bitmask())
}
