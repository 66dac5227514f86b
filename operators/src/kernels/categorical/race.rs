//! Estimates the winners of the Gumbel-max method in float32, with short rows in the lanes and
//! long ones across them.

use std::ops::Range;

use fearless_simd::{f32x8, i32x8, prelude::*};

use super::gumbel::Gumbel;
use super::lanes::{LANES, MAX_CLASSES, factors, transpose};
use super::{ROUNDING, Scale, exponent_factor, noise_bounds};
use crate::kernels::real::padded;
use crate::kernels::{PerRow, Real, Rows};
use crate::simd::vectorized;

/// Noise is made for about this many classes at a time.
const RUN: usize = 1 << 14;

/// The two best scores in each lane. A score is a logit over the temperature, plus the most that its
/// noise can be.
struct Race<S: Simd> {
    inverse: f32x8<S>,
    /// Whether all scores were below infinity, which that of a bad value is not.
    valid: <f32x8<S> as SimdBase<S>>::Mask,
    best: f32x8<S>,
    second: f32x8<S>,
    winner: i32x8<S>,
    /// The winner's.
    noise: f32x8<S>,
}

impl<S: Simd> Race<S> {
    #[inline(always)]
    fn new(exponent_factor: f32x8<S>) -> Self {
        let simd = exponent_factor.simd;
        let inverse = exponent_factor * std::f32::consts::LN_2;
        let none = f32x8::splat(simd, f32::NEG_INFINITY);
        let winner = i32x8::splat(simd, 0);
        Self { inverse, valid: none.simd_eq(none), best: none, second: none, winner, noise: none }
    }

    #[inline(always)]
    fn enter(&mut self, class: i32x8<S>, logits: f32x8<S>, noise: f32x8<S>) {
        let score = logits.mul_add(self.inverse, noise);
        let leads = score.simd_gt(self.best);
        self.winner = leads.select(class, self.winner);
        self.noise = leads.select(noise, self.noise);
        self.second = self.second.max(self.best.min(score));
        self.best = self.best.max(score);
        self.valid &= score.simd_lt(f32::INFINITY);
    }

    /// The score that all rivals must be below for the winner to be certain.
    #[inline(always)]
    fn lead(&self) -> f32x8<S> {
        // Each of two scores has six roundings of numbers that are within 88 of it. A logit that
        // overflowed float32 has no score, so the winner's must be far from that.
        let rounding = (self.best.abs() + 88.0) * (16.0 * ROUNDING);
        let lead = self.best - (rounding + noise_bounds::slack(self.noise));
        self.best.simd_gt(-1e30).select(lead, f32x8::splat(lead.simd, f32::NAN))
    }
}

/// Writes the one draw of each row of logits for which it is certain, and returns the other rows.
pub(super) fn estimate<T: Real>(
    rows: &Rows<T>,
    temperature: PerRow,
    gumbel: &Gumbel,

    out: &mut [i32],
) -> Vec<Range<usize>> {
    let bounds = rows.bounds();
    let mut open = Vec::new();

    for run in bounds.runs(rows.range(), RUN) {
        let noise = noise_bounds::upper(gumbel, bounds, run.clone());
        decide(rows, &Rows::new(&noise, bounds, run), temperature, out, &mut open);
    }
    open
}

/// Races the rows that `noise` holds.
fn decide<T: Real>(
    rows: &Rows<T>,
    noise: &Rows<f32>,
    temperature: PerRow,
    out: &mut [i32],
    open: &mut Vec<Range<usize>>,
) {
    let run = noise.range();
    vectorized!(simd => {
        let [logit_lanes, noise_lanes] = &mut [[f32x8::splat(simd, 0.0); MAX_CLASSES]; 2];
        for first in run.clone().step_by(LANES) {
            let tile = first..run.end.min(first + LANES);
            let mut proven = 0;
            if tile.len() == LANES
                && let Some(classes) = transpose(simd, rows, first, Scale::Logits, logit_lanes)
                // Past a row's end the noise is 0.
                && transpose(simd, noise, first, Scale::Weights, noise_lanes).is_some()
            {
                let mut race = Race::new(factors(simd, temperature, first));
                for (class, (&logits, &noise)) in (0..).zip(logit_lanes[..classes].iter().zip(&*noise_lanes)) {
                    race.enter(i32x8::splat(simd, class), logits, noise);
                }
                race.winner.store_slice(&mut out[tile.clone()]);
                proven = (race.valid & race.second.simd_lt(race.lead())).to_bitmask();
                if proven == 0xFF {
                    continue;
                }
            }
            for row in tile.filter(|row| proven >> (row - first) & 1 == 0) {
                let class = across_lanes(simd, rows.row(row), noise.onward(row), temperature.get(row));
                match (class, open.last_mut()) {
                    (Some(class), _) => out[row] = class,
                    (None, Some(last)) if last.end == row => last.end += 1,
                    (None, _) => open.push(row..row + 1),
                }
            }
        }
    });
}

#[inline(always)]
fn across_lanes<S: Simd, T: Real>(simd: S, logits: &[T], noise: &[f32], temperature: f64) -> Option<i32> {
    let mut race = Race::new(f32x8::splat(simd, exponent_factor(temperature)));
    let mut classes = i32x8::from_fn(simd, |lane| lane as i32);
    let (chunks, rest) = logits.as_chunks::<LANES>();
    let last = (!rest.is_empty()).then(|| padded(rest, T::rounded(f64::NEG_INFINITY)));
    for (chunk, noise) in chunks.iter().chain(&last).zip(noise.as_chunks::<LANES>().0) {
        race.enter(classes, T::singles8(simd, chunk), f32x8::from_slice(simd, noise));
        classes += LANES as i32;
    }
    if !race.valid.all_true() {
        return None;
    }
    let lane = race.best.simd_eq(race.best.reduce_max()).to_bitmask().trailing_zeros() as usize;
    let mut rivals = race.best.to_array();
    rivals[lane] = race.second[lane];
    let lead = race.lead()[lane];
    rivals.iter().all(|&rival| rival < lead).then(|| race.winner[lane])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::gumbel::{Noise, winner};
    use super::super::weights::weigh;
    use super::*;
    use crate::kernels::Bounds;
    use crate::random::{RowNumbers, Stream, child};

    /// The logits cancel the noise but for `spread`, so that races are close.
    fn agrees_with_definition<T: Real>(seed: u64, bounds: &Bounds, settings: [f64; 3]) -> usize {
        let [spread, offset, temperature] = settings;
        let stream = Stream::new(seed, "race", 0);
        let draws = Bounds::Fixed { rows: bounds.rows(), width: 1 };
        let gumbel =
            Gumbel { streams: None, draws: &draws, stream, ids: &RowNumbers::From(seed), labels: None };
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
        let rows = Rows::all(&logits, bounds);
        let mut out = vec![0; bounds.rows()];
        let mut weights = Vec::new();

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
            offset in prop::sample::select(vec![0.0, -90.0, 1e4, -3.4e38]),
            temperature in prop::sample::select(vec![1.0, 0.3, 7.0, 1e6, 1e-9, 0.0]),
        ) {
            let lengths = (0..43).map(|row| if ragged { child(seed, 0) as usize / (row + 1) % width } else { width });
            let bounds = Bounds::from_lengths(lengths);
            agrees_with_definition::<f32>(seed, &bounds, [spread, offset, temperature]);
            agrees_with_definition::<f64>(seed, &bounds, [spread, offset, temperature]);
        }
    }
}
