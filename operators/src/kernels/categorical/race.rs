//! Estimates the winners of the Gumbel-max method in float32, with short rows in the lanes and
//! long ones across them.

use std::ops::Range;

use fearless_simd::{f32x8, i32x8, prelude::*, u32x16, u64x8};

use super::gumbel::Gumbel;
use super::lanes::{LANES, MAX_CLASSES, factors, transpose};
use super::weights::checked_max;
use super::{ROUNDING, Scale, exponent_factor};
use crate::kernels::exp::Exp2Estimate;
use crate::kernels::real::padded;
use crate::kernels::{PerRow, Real, Rows, log};
use crate::random::{Stream, child, philox};
use crate::simd::vectorized;

/// Only the leading 24 bits of a uniform number are used, which leave it open by this much.
const STEP: f32 = 1.0 / 16_777_216.0;
/// A weight that can win is above 2^-59, so it is good to 170 roundings, and a logarithm is good
/// to 80. This covers both of the scores compared, with room to spare.
const ROUNDINGS: f32 = 840.0;

/// The two best scores in each lane. A score is a weight over the least that its exponential
/// variable can be.
struct Race<S: Simd> {
    weigh: Exp2Estimate<S>,
    max: f32x8<S>,
    /// A bad value makes this NaN.
    total: f32x8<S>,
    best: f32x8<S>,
    second: f32x8<S>,
    winner: i32x8<S>,
    /// The most that the winner's uniform number can be.
    uniform: f32x8<S>,
    /// What is left of a score at worst, after the errors of rounding.
    trust: f32x8<S>,
}

impl<S: Simd> Race<S> {
    #[inline(always)]
    fn new<T: Real>(max: f32x8<S>, factor: f32x8<S>) -> Self {
        let (simd, zero) = (max.simd, f32x8::splat(max.simd, 0.0));
        // Float64 logits are rounded too, in proportion to their size.
        let rounded = if T::DOUBLE { max.abs() * factor * 4.0 } else { zero };
        let (weigh, trust) = (Exp2Estimate::new(factor, 0.0), (rounded + ROUNDINGS) * -ROUNDING + 1.0);
        let winner = i32x8::splat(simd, 0);
        Self { weigh, max, total: zero, best: zero, second: zero, winner, uniform: zero, trust }
    }

    #[inline(always)]
    fn enter(&mut self, class: i32x8<S>, logits: f32x8<S>, uniform: f32x8<S>) {
        let (weight, _) = self.weigh.add_to(f32x8::splat(class.simd, 0.0), logits - self.max);
        let score = weight / exponential(uniform);
        let leads = score.simd_gt(self.best);
        (self.winner, self.uniform) = (leads.select(class, self.winner), leads.select(uniform, self.uniform));
        (self.best, self.second) = (self.best.max(score), self.second.max(self.best.min(score)));
        self.total += weight;
    }

    /// The least that the winner's score can be, or NaN.
    #[inline(always)]
    fn least(&self) -> f32x8<S> {
        let (variable, step) = (exponential(self.uniform), f32x8::splat(self.best.simd, STEP));
        let share = variable / (variable + step / (self.uniform - STEP));
        self.best * share * self.trust + self.total * 0.0
    }
}

#[inline(always)]
fn exponential<S: Simd>(uniform: f32x8<S>) -> f32x8<S> {
    log::estimate(uniform).abs()
}

/// The most that the uniform number of each of these children can be.
#[inline(always)]
fn uniforms<S: Simd>(keys: &philox::RoundKeys<S>, children: u64x8<S>) -> f32x8<S> {
    let [_, high] = Stream::private_counter(0, 0, 0);
    let (bits, _) = philox::rounds(keys, (children, u64x8::splat(children.simd, high)));
    let (front, back) = bits.bitcast::<u32x16<S>>().split();
    ((front.unzip_high(back) >> 8).cast_signed() + 1).to_float::<f32x8<S>>() * STEP
}

/// Writes the one draw of each row of logits for which it is certain, and returns the other rows.
pub(super) fn estimate<T: Real>(
    rows: &Rows<T>,
    temperature: PerRow,
    gumbel: &Gumbel,
    out: &mut [i32],
) -> Vec<Range<usize>> {
    let (all, mut open) = (rows.range(), Vec::<Range<usize>>::new());
    vectorized!(simd => {
        let keys = philox::round_keys(simd, gumbel.stream.key());
        let mut columns = [[f32x8::splat(simd, 0.0); MAX_CLASSES]; 2];
        for first in all.clone().step_by(LANES) {
            let (tile, mut proven) = (first..all.end.min(first + LANES), 0);
            if tile.len() == LANES
                && let Some(classes) = transpose(simd, rows, first, Scale::Logits, &mut columns[0])
            {
                let [logits, noise] = &mut columns;
                draw_noise(&keys, gumbel, first, &mut noise[..classes]);
                let race = in_lanes::<_, T>(&logits[..classes], noise, factors(simd, temperature, first));
                race.winner.store_slice(&mut out[tile.clone()]);
                proven = race.least().simd_gt(race.second).to_bitmask();
            }
            for row in tile.filter(|row| proven >> (row - first) & 1 == 0) {
                let class = across_lanes(simd, &keys, gumbel, row, rows.row(row), temperature.get(row));
                match (class, open.last_mut()) {
                    (Some(class), _) => out[row] = class,
                    (None, Some(last)) if last.end == row => last.end += 1,
                    (None, _) => open.push(row..row + 1),
                }
            }
        }
    });
    open
}

/// Apart from the race, this loop is short enough for the processor to overlap its classes.
#[inline(always)]
fn draw_noise<S: Simd>(keys: &philox::RoundKeys<S>, gumbel: &Gumbel, first: usize, out: &mut [f32x8<S>]) {
    let simd = keys[0][0].simd;
    let children = u64x8::from_fn(simd, |lane| child(gumbel.ids.get(first + lane), 0));
    for (class, out) in out.iter_mut().enumerate() {
        let words = u64x8::from_fn(
            simd,
            #[inline(always)]
            |lane| gumbel.word(first + lane, class),
        );
        *out = uniforms(keys, children + words);
    }
}

#[inline(always)]
fn in_lanes<S: Simd, T: Real>(logits: &[f32x8<S>], uniforms: &[f32x8<S>], factor: f32x8<S>) -> Race<S> {
    let mut max = logits[0];
    for &column in logits {
        max = max.max(column);
    }
    let mut race = Race::new::<T>(max, factor);
    for (class, (&logits, &uniform)) in (0..).zip(logits.iter().zip(uniforms)) {
        race.enter(i32x8::splat(max.simd, class), logits, uniform);
    }
    race
}

#[inline(always)]
fn across_lanes<S: Simd, T: Real>(
    simd: S,
    keys: &philox::RoundKeys<S>,
    gumbel: &Gumbel,
    row: usize,
    logits: &[T],
    temperature: f64,
) -> Option<i32> {
    const BLOCK: usize = 32 * LANES;
    let factor = Some(exponent_factor(temperature)).filter(|factor| !factor.is_nan())?;
    let max = f32x8::splat(simd, checked_max(simd, logits, Scale::Logits).ok()? as f32);
    let mut race = Race::new::<T>(max, f32x8::splat(simd, factor));
    let (first, mut noise) = (child(gumbel.ids.get(row), 0), [max; BLOCK / LANES]);
    let mut classes = i32x8::from_fn(simd, |lane| lane as i32);
    for (start, block) in (0..).step_by(BLOCK).zip(logits.chunks(BLOCK)) {
        for (class, out) in (start..start + block.len()).step_by(LANES).zip(&mut noise) {
            let words = u64x8::from_fn(
                simd,
                #[inline(always)]
                |lane| gumbel.word(row, class + lane),
            );
            *out = uniforms(keys, words + first);
        }
        let (chunks, rest) = block.as_chunks::<LANES>();
        let last = (!rest.is_empty()).then(|| padded(rest, T::rounded(f64::NEG_INFINITY)));
        for (chunk, &uniform) in chunks.iter().chain(&last).zip(&noise) {
            race.enter(classes, T::singles8(simd, chunk), uniform);
            classes += LANES as i32;
        }
    }
    let lane = race.best.simd_eq(race.best.reduce_max()).to_bitmask().trailing_zeros() as usize;
    let mut rivals = race.best.to_array();
    *rivals.get_mut(lane)? = race.second[lane];
    let least = race.least()[lane] + race.total.reduce_sum() * 0.0;
    rivals.iter().all(|&rival| least > rival).then(|| race.winner[lane])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::gumbel::{Noise, winner};
    use super::super::weights::weigh;
    use super::*;
    use crate::kernels::Bounds;
    use crate::random::RowNumbers;

    /// The logits cancel the noise but for `spread`, so that races are close.
    fn agrees_with_definition<T: Real>(seed: u64, bounds: &Bounds, settings: [f64; 3]) -> usize {
        let [spread, offset, temperature] = settings;
        let (stream, draws) = (Stream::new(seed, "race", 0), Bounds::Fixed { rows: bounds.rows(), width: 1 });
        let gumbel = Gumbel { draws: &draws, stream, ids: &RowNumbers::From(seed), labels: None };
        let mut noise = Noise::default();
        (0..bounds.rows()).for_each(|row| noise.request(&gumbel, row, 0, 0..bounds.range(row).len()));
        let factors = noise.make(&gumbel);
        let nudges = stream.uniforms((0..factors.len()).map(|at| (at as u64, 0)));
        let logits = factors.iter().zip(nudges).map(|(factor, nudge)| match nudge {
            _ if nudge * (factors.len() as f64) < 1.0 => f64::NAN,
            _ if nudge < 0.1 => f64::NEG_INFINITY,
            _ => offset + temperature * (spread * nudge - factor.ln()),
        });
        let logits: Vec<T> = logits.map(T::rounded).collect();
        let (rows, mut out, mut weights) = (Rows::all(&logits, bounds), vec![0; bounds.rows()], Vec::new());
        let open = estimate(&rows, PerRow::Same(temperature), &gumbel, &mut out);
        for row in rows.range().filter(|row| !open.iter().any(|open| open.contains(row))) {
            weigh(rows.row(row), Scale::Logits, temperature, &mut weights).unwrap();
            assert_eq!(out[row] as usize, winner(&weights, &factors[bounds.range(row)]));
        }
        open.into_iter().flatten().count()
    }

    #[test]
    fn most_races_are_decided() {
        for width in [4, 2000] {
            let bounds = Bounds::Fixed { rows: 100, width };
            assert!(agrees_with_definition::<f32>(1, &bounds, [1e4, 0.0, 1.0]) < 10);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_certain_winner_is_the_defined_one(
            seed: u64,
            ragged: bool,
            width in prop_oneof![1..9usize, 9..40usize, 400..1500usize],
            spread in prop::sample::select(vec![0.0, 1e-5, 1e-4, 1e-3, 0.1, 100.0]),
            offset in prop::sample::select(vec![0.0, -90.0, 1e4]),
            temperature in prop::sample::select(vec![1.0, 0.3, 7.0, 1e-9, 0.0]),
        ) {
            let lengths = (0..43).map(|row| if ragged { child(seed, 0) as usize / (row + 1) % width } else { width });
            let bounds = Bounds::from_lengths(lengths);
            agrees_with_definition::<f32>(seed, &bounds, [spread, offset, temperature]);
            agrees_with_definition::<f64>(seed, &bounds, [spread, offset, temperature]);
        }
    }
}
