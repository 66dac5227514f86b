//! Short rows that are laid out once for many Gumbel draws, as replications make.
//!
//! A class's time is its wait, an exponential variable, times its handicap, the row's largest weight over its
//! own, and the least time wins. Handicaps never change, so a draw takes one logarithm for each
//! class and no exponential. Rows lie in tiles of eight, one vector for each class.

use fearless_simd::{f32x8, i32x8, prelude::*};

use super::gumbel::Gumbel;
use super::lanes::LANES;
use super::noise_bounds::{NoiseEstimates, STEP, waits};
use super::weights::{Scale, weigh};
use crate::kernels::{Bounds, Real, Rows};
use crate::simd::vectorized;

/// Among more classes, races are too often too close to call.
const WIDEST: usize = 64;
/// Far beyond any winner's time, and finite so that a wait of 0 gives no NaN.
const HOPELESS: f64 = 1e30;
/// A wait below this is known to 3 steps plus 901 of itself, as its slope is exp(wait).
const LONGEST: f32 = 9.0;
/// Those 901, and for each of two times a logarithm's 150 roundings and a few more.
const MARGIN: f32 = 1.0 + 1280.0 * STEP;
/// Counts a class above the bits that hold its index.
const ONE_CLASS: i32 = 1 << 16;

/// The handicaps of a batch. Those of a bad row are NaN.
#[derive(Debug)]
pub(crate) struct Handicaps {
    rows: usize,
    width: usize,
    tiles: Vec<[f32; LANES]>,
}

impl Handicaps {
    /// Room for rows that are short and of one length.
    pub(crate) fn new(bounds: &Bounds) -> Option<Self> {
        let &Bounds::Fixed { rows, width: width @ 1..=WIDEST } = bounds else { return None };
        Some(Self { rows, width, tiles: vec![[f32::NAN; LANES]; rows.div_ceil(LANES) * width] })
    }

    /// Takes in some of the rows.
    pub(crate) fn extend<T: Real>(&mut self, rows: &Rows<T>, scale: Scale, temperature: f64) {
        let mut weights = Vec::new();
        for row in rows.range() {
            if weigh(rows.row(row), scale, temperature, &mut weights).is_ok() {
                let largest = weights.iter().copied().fold(0.0, f64::max);
                for (lanes, weight) in self.tiles[row / LANES * self.width..].iter_mut().zip(&weights) {
                    lanes[row % LANES] = (largest / weight.abs()).min(HOPELESS) as f32;
                }
            }
        }
    }

    /// The bytes that they take.
    pub(crate) fn memory(&self) -> usize {
        size_of_val(&self.tiles[..])
    }

    /// Writes the one draw of each row for which it is certain, and returns the other rows.
    pub(super) fn race(&self, gumbel: &Gumbel, noise: &NoiseEstimates, out: &mut [i32]) -> Vec<usize> {
        let waits = noise.waits.get_or_init(|| waits(gumbel, self.rows, self.width));
        let tiles = self.tiles.chunks_exact(self.width).zip(waits.chunks_exact(self.width));
        let (mut open, (whole, rest)) = (Vec::new(), out[..self.rows].as_chunks_mut::<LANES>());
        let mut last = [0; LANES];
        vectorized!(simd => {
            for (tile, ((handicaps, waits), out)) in tiles.zip(whole.iter_mut().chain([&mut last])).enumerate() {
                let winners = contenders(simd, handicaps, waits) - ONE_CLASS;
                winners.store_slice(out);
                if (winners >> 16).simd_eq(0).any_false() {
                    let undecided = (0..LANES).filter(|&lane| out[lane] >> 16 != 0);
                    open.extend(undecided.map(|lane| tile * LANES + lane).filter(|&row| row < self.rows));
                }
            }
        });
        rest.copy_from_slice(&last[..rest.len()]);
        open.iter().for_each(|&row| out[row] = 0);
        open
    }
}

/// Adds up [`ONE_CLASS`] and the index of each class that may have won.
#[inline(always)]
fn contenders<S: Simd>(simd: S, handicaps: &[[f32; LANES]], waits: &[[f32; LANES]]) -> i32x8<S> {
    let mut latest = f32x8::splat(simd, f32::INFINITY);
    for (handicap, wait) in handicaps.iter().zip(waits) {
        latest = latest.min((f32x8::from_slice(simd, wait) + 3.0 * STEP) * f32x8::from_slice(simd, handicap));
    }
    // No handicap is below 1, so a time that is short enough has a wait that is.
    let (timely, latest, none) = (latest.simd_lt(LONGEST), latest * MARGIN, i32x8::splat(simd, 0));
    let (mut tally, mut class) = (none, i32x8::splat(simd, ONE_CLASS));
    for (handicap, wait) in handicaps.iter().zip(waits) {
        let earliest = f32x8::from_slice(simd, wait) * f32x8::from_slice(simd, handicap);
        tally += class & earliest.simd_le(latest).select(!none, none);
        class += 1;
    }
    timely.select(tally, none)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::gumbel::{Noise, winner};
    use super::*;
    use crate::random::{RowNumbers, Stream};

    /// The logits cancel the noise but for `spread`, so that races are close. Returns the open rows.
    fn agrees_with_definition(seed: u64, rows: usize, width: usize, spread: f64, temperature: f64) -> usize {
        let (bounds, draws) = (Bounds::Fixed { rows, width }, Bounds::Fixed { rows, width: 1 });
        let stream = Stream::new(seed, "handicaps", 0);
        let (words, starts): (Vec<_>, Vec<_>) =
            ((0..2 * width as u64).rev().collect(), (0..rows).map(|row| row % width).collect());
        let labels = seed.is_multiple_of(2).then_some((&words[..], &starts[..]));
        let (gumbel, mut noise) =
            (Gumbel { draws: &draws, stream, ids: &RowNumbers::From(seed), labels }, Noise::default());
        (0..rows).for_each(|row| noise.request(&gumbel, row, 0, 0..width));
        let factors = noise.make(&gumbel);
        let nudges = stream.uniforms((0..factors.len()).map(|at| (at as u64, 0)));
        let logits = factors.iter().zip(nudges).map(|(factor, nudge)| match nudge {
            _ if nudge * (factors.len() as f64) < 1.0 => f64::NAN,
            _ if nudge < 0.05 => f64::NEG_INFINITY,
            _ => temperature * (spread * nudge - factor.ln()),
        });
        let (logits, mut handicaps) = (logits.collect::<Vec<_>>(), Handicaps::new(&bounds).unwrap());
        let (all, mut out, mut weights) = (Rows::all(&logits, &bounds), vec![0; rows], Vec::new());
        handicaps.extend(&all, Scale::Logits, temperature);
        let open = handicaps.race(&gumbel, &NoiseEstimates::default(), &mut out);
        for row in (0..rows).filter(|row| open.binary_search(row).is_err()) {
            weigh(all.row(row), Scale::Logits, temperature, &mut weights).unwrap();
            assert_eq!(out[row] as usize, winner(&weights, &factors[bounds.range(row)]));
        }
        open.len()
    }

    #[test]
    fn most_races_are_decided() {
        assert!(agrees_with_definition(1, 10_000, 4, 100.0, 1.0) < 20);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_certain_winner_is_the_defined_one(
            seed: u64,
            rows in 1..1000usize,
            width in prop_oneof![1..5usize, 5..=WIDEST],
            spread in prop::sample::select(vec![0.0, 1e-5, 1e-4, 1e-3, 0.1, 1000.0]),
            temperature in prop::sample::select(vec![1.0, 0.3, 1e-9, 0.0]),
        ) {
            agrees_with_definition(seed, rows, width, spread, temperature);
        }
    }
}
