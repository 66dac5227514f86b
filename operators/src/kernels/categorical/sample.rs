//! Draws straight from logits or weights.

use super::blocks::Blocks;
use super::cdf::accumulate;
use super::guide::Search;
use super::weights::{Scale, weigh};
use super::{narrow, wide};
use crate::RowFaults;
use crate::kernels::{Draws, PerRow, Real, Rows};
use crate::simd::vectorized;

/// Writes each draw's class to its slot in `out`. The slots of a bad row are unspecified.
///
/// ```
/// use sortilege_operators::kernels::categorical::{Scale, sample};
/// use sortilege_operators::kernels::{Bounds, Draws, PerRow, Rows, Uniforms};
///
/// let classes = Bounds::Fixed { rows: 1, width: 3 };
/// let weights = Rows::all(&[1.0f32, 0.0, 3.0], &classes);
/// let bounds = Bounds::Fixed { rows: 1, width: 2 };
/// let draws = Draws { bounds: &bounds, uniforms: Uniforms::Given(&[0.1, 0.25]) };
/// let (mut out, mut faults) = ([0; 2], Vec::new());
/// sample(&weights, Scale::Weights, PerRow::Same(1.0), &draws, &mut out, &mut faults);
/// assert_eq!(out, [0, 2]);
/// ```
pub fn sample<T: Real>(
    rows: &Rows<T>,
    scale: Scale,
    temperature: PerRow,
    draws: &Draws,
    out: &mut [i32],
    faults: &mut RowFaults,
) {
    let mut blocks = Blocks::default();
    let mut search = Search::default();
    let mut cdf = Vec::new();
    for row in vectorized!(simd => narrow::estimate(simd, rows, scale, temperature, draws, out)) {
        let values = rows.row(row);
        let slots = draws.bounds.range(row);
        let temperature = temperature.get(row);
        if wide::suits(values.len(), slots.len()) {
            let uniforms = search.uniforms(draws, slots.clone());
            let out = &mut out[slots];
            if blocks.draw(&values, scale, temperature, uniforms, out).is_some() {
                continue;
            }
        }
        match weigh(values, scale, temperature, &mut cdf) {
            Ok(()) => {
                accumulate(&mut cdf);
                search.draw(&cdf, draws, row, out);
            }
            Err(fault) => faults.push((row, fault)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::cdf::{first_above, target};
    use super::*;
    use crate::kernels::{Bounds, Uniforms};
    use crate::random::Stream;

    /// Estimates and guide tables must give the definition's class, above all close to an edge.
    fn agrees_with_definition<T: Real>(
        values: &[f64],
        bounds: &Bounds,
        scale: Scale,
        temperature: f64,
        draws: usize,
    ) {
        let values: Vec<T> = values.iter().map(|&value| T::rounded(value)).collect();
        let rows = Rows::all(&values, bounds);
        let mut noise = noise(bounds.total() as u64, 2 * draws * bounds.rows()).into_iter();
        let mut uniforms = Vec::new();
        let mut expected = Vec::new();
        let mut bad = Vec::new();
        for row in rows.range() {
            let mut cdf = vec![0.0; rows.row(row).len()];
            let weighed = weigh(rows.row(row), scale, temperature, &mut cdf);
            let total = accumulate(&mut cdf);
            bad.extend(weighed.is_err().then_some(row));
            for _ in 0..draws {
                let pick = noise.next().unwrap();
                let nudge = noise.next().unwrap() - 0.5;
                let class = |uniform| first_above(&cdf, target(uniform, total));
                let edge = if weighed.is_ok() { cdf[class(pick)] / total } else { 0.5 };
                let uniform = (edge + 10f64.powf(-3.0 - 12.0 * nudge.abs()).copysign(nudge)).clamp(0.0, 1.0);
                uniforms.push(uniform);
                expected.push(weighed.is_ok().then(|| class(uniform) as i32));
            }
        }
        let slots = Bounds::Fixed { rows: bounds.rows(), width: draws };
        let draws = Draws { bounds: &slots, uniforms: Uniforms::Given(&uniforms) };
        let mut out = vec![0; uniforms.len()];
        let mut faults = Vec::new();
        sample(&rows, scale, PerRow::Same(temperature), &draws, &mut out, &mut faults);
        assert_eq!(faults.iter().map(|(row, _)| *row).collect::<Vec<_>>(), bad);
        for (got, expected) in out.into_iter().zip(expected) {
            assert_eq!(got, expected.unwrap_or(got));
        }
    }

    fn noise(seed: u64, count: usize) -> Vec<f64> {
        Stream::new(seed, "noise", 0).uniforms((0..count).map(|id| (id as u64, 0)))
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_path_gives_the_defined_class(
            seed: u64,
            ragged: bool,
            weights: bool,
            width in prop_oneof![1..40usize, 400..600usize, 600..6000usize],
            spread in prop::sample::select(vec![0.0, 1.0, 12.0, 300.0]),
            offset in prop::sample::select(vec![0.0, -90.0, 1e4]),
            temperature in prop::sample::select(vec![1.0, 1.0, 0.3, 7.0, 1e-9, 0.0]),
            draws in prop::sample::select(vec![0, 1, 1, 1, 3, 1500]),
        ) {
            let lengths = noise(seed, 35).into_iter();
            let bounds = Bounds::from_lengths(lengths.map(|u| if ragged { (u * width as f64) as usize } else { width }));
            let scale = if weights { Scale::Weights } else { Scale::Logits };
            let rare = 1.0 / bounds.total() as f64;
            let values: Vec<_> = (noise(!seed, bounds.total()).into_iter())
                .map(|u| match u {
                    _ if u < rare => f64::NAN,
                    _ if u < 2.0 * rare => f64::INFINITY,
                    _ if u < 3.0 * rare => -1e-300,
                    _ if u < 0.2 => scale.unavailable(),
                    _ if weights => (u * spread + offset / 100.0).exp(),
                    _ => u * spread + offset,
                })
                .collect();
            agrees_with_definition::<f32>(&values, &bounds, scale, temperature, draws);
            agrees_with_definition::<f64>(&values, &bounds, scale, temperature, draws);
        }
    }
}
