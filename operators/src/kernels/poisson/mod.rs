//! Poisson counts by inversion: a draw is the least k whose distribution function is above u.
//!
//! `exact` defines that function. A table for one rate, and `estimate` for a rate per draw, give
//! the same counts faster, so a column of equal rates draws what the constant draws.

mod estimate;
mod exact;
mod rocrand;
mod table;

use std::borrow::Cow;
use std::sync::OnceLock;

pub use exact::MAX_RATE;
pub use rocrand::{RocrandMethod, RocrandTable};

pub use self::table::TABULATED_RATE;
use self::table::Table;
use super::{Bounds, Draws, PerRow};
use crate::kernels::offload::{DeviceError, Offload};
use crate::simd::vectorized;

/// Counts are made in runs that stay in cache.
const RUN: usize = 4096;

/// Draws Poisson counts. It keeps the table of a constant rate, so use one for each rate.
///
/// ```
/// use sortilege_operators::kernels::poisson::Poisson;
/// use sortilege_operators::kernels::{Bounds, Draws, PerRow, Uniforms};
///
/// let bounds = Bounds::Fixed { rows: 3, width: 1 };
/// let medians = Draws { bounds: &bounds, uniforms: Uniforms::Given(&[0.5; 3]) };
/// assert_eq!(Poisson::default().draw(PerRow::Each(&[0.0, 7.0, 1e9]), &medians), [0, 7, 1_000_000_000]);
/// ```
#[derive(Debug, Default)]
pub struct Poisson {
    table: OnceLock<Table>,
}

impl Poisson {
    /// As [`draw`](Self::draw) on a device, for the one rate, which is at most [`TABULATED_RATE`].
    pub(crate) fn draw_on(
        &self,
        device: &dyn Offload,
        rate: f64,
        draws: Draws,
    ) -> Result<Vec<i64>, DeviceError> {
        self.table.get_or_init(|| Table::new(rate)).draw_on(device, draws)
    }

    /// One count for each slot. Rates must be from 0 to [`MAX_RATE`], and uniforms below 1.
    pub fn draw(&self, rates: PerRow, draws: &Draws) -> Vec<i64> {
        let total = draws.bounds.total();
        if let PerRow::Same(rate) = rates
            && Table::pays(rate, total)
            && let table = self.table.get_or_init(|| Table::new(rate))
            && table.rate == rate
        {
            return table.draw(draws);
        }
        let mut out = Vec::with_capacity(total + 8);
        (0..total)
            .step_by(RUN)
            .for_each(|first| draw_each(rates, draws, first..total.min(first + RUN), &mut out));
        out
    }
}

fn draw_each(rates: PerRow, draws: &Draws, slots: std::ops::Range<usize>, out: &mut Vec<i64>) {
    let first = slots.start;
    let count = slots.len();
    let padded = count.next_multiple_of(8);
    let own_rates: Cow<[f64]> = match (rates, draws.bounds) {
        (PerRow::Each(rates), Bounds::Fixed { width: 1, .. }) if count == padded => {
            rates[slots.clone()].into()
        }
        _ => {
            let mut own_rates = Vec::with_capacity(padded);
            draws.pieces(slots.clone()).for_each(|(row, own)| own_rates.extend(own.map(|_| rates.get(row))));
            own_rates.resize(padded, 0.0);
            own_rates.into()
        }
    };
    let mut digits = [vec![0; padded], vec![0; padded]];
    for (place, digits) in (0..).zip(&mut digits) {
        draws.digits(place, first, &mut digits[..count]);
    }
    out.resize(first + padded, 0);
    let mut open = Vec::new();
    vectorized!(simd => estimate::estimate(simd, &own_rates, &digits, &mut out[first..], |at| {
        open.extend((at < count).then_some(first + at));
    }));
    out.truncate(slots.end);
    for (&slot, uniform) in open.iter().zip(draws.uniforms_at(&open)) {
        out[slot] = exact::quantile(own_rates[slot - first], uniform, out[slot]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernels::Uniforms;
    use crate::random::Stream;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Half the uniforms lie just off an edge, where an estimate with too small a margin errs.
        #[test]
        fn tables_and_estimates_give_the_defined_count(seed: u64, exponent in prop_oneof![-2.0..3.0, 0.9..1.3, 3.0..15.0]) {
            let rate = 10f64.powf(exponent);
            let noise = Stream::new(seed, "noise", 0).uniforms((0..1500usize).map(|row| (row as u64, 0)));
            let uniforms: Vec<_> = (noise.chunks(2))
                .flat_map(|pair| {
                    let tail = pair[0].powi(3);
                    let nudge = pair[1] - 0.5;
                    let count = exact::quantile(rate, if seed % 2 == 0 { tail } else { 1.0 - tail.max(1e-9) }, 0);
                    let nudge = 10f64.powf(-2.0 - 22.0 * nudge.abs()).copysign(nudge);
                    [pair[0], (exact::distribution(rate, count) + nudge).clamp(0.0, 1.0 - 1e-12)]
                })
                .collect();
            let expected: Vec<_> = uniforms.iter().map(|&uniform| exact::quantile(rate, uniform, 0)).collect();
            let bounds = Bounds::Fixed { rows: uniforms.len(), width: 1 };
            let draws = Draws { bounds: &bounds, uniforms: Uniforms::Given(&uniforms) };
            prop_assert_eq!(&Poisson::default().draw(PerRow::Same(rate), &draws), &expected);
            prop_assert_eq!(&Poisson::default().draw(PerRow::Each(&[rate; 1500]), &draws), &expected);

            let mixed: Vec<_> = noise.iter().map(|&share| if share < 0.5 { rate } else { 20.0 * share - 5.0 }).collect();
            let expected = mixed.iter().zip(&uniforms).map(|(&rate, &uniform)| exact::quantile(rate, uniform, 0));
            prop_assert_eq!(Poisson::default().draw(PerRow::Each(&mixed), &draws), expected.collect::<Vec<_>>());
        }
    }
}
