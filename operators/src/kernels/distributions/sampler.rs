//! Fills a batch with draws, a tile at a time.

use std::ops::Range;
use std::sync::OnceLock;

use super::digit_table::DigitTable;
use super::elementary::logistic;
use super::family::{Family, transform};
use super::gamma::{self, SECOND_VARIATE, open_interval};
use super::normal;
use super::truncation::Truncation;
use crate::kernels::poisson::{MAX_RATE, Poisson};
use crate::kernels::{Bounds, Draws, PerRow, Uniforms};
use crate::simd::vectorized;

/// The draws whose intermediate values stay in cache together. Those of a quantile function fit its
/// first level, while rejection needs more draws to fill its vectors in the later attempts.
pub(super) const TILE: usize = 2048;
const INVERTED_TILE: usize = 512;
/// With fewer draws than this, a table would take longer to make than it saves.
const LEAST_TABULATED: usize = 1024;

pub(crate) enum Variates {
    Continuous(Vec<f64>),
    Discrete(Vec<i64>),
}

/// It keeps a table for parameters that are the same in all rows, so use one for each such set.
pub(crate) struct Sampler {
    family: Family,
    table: OnceLock<Option<DigitTable>>,
}

/// A parameter's value for each slot of a tile.
struct Spread<'a> {
    parameter: PerRow<'a>,
    values: Vec<f64>,
}

impl Spread<'_> {
    fn over(&mut self, draws: &Draws, slots: &Range<usize>) -> &[f64] {
        match (self.parameter, draws.bounds) {
            (PerRow::Same(value), _) => self.values.resize(slots.len(), value),
            (PerRow::Each(values), Bounds::Fixed { width: 1, .. }) => return &values[slots.clone()],
            (PerRow::Each(values), _) => {
                self.values.clear();
                draws
                    .pieces(slots.clone())
                    .for_each(|(row, own)| self.values.extend(own.map(|_| values[row])));
            }
        }
        &self.values
    }
}

/// The uniform numbers of a tile, in (0, 1), and their complements.
#[derive(Default)]
struct Probabilities {
    below: Vec<f64>,
    above: Vec<f64>,
}

impl Probabilities {
    fn read(&mut self, draws: &Draws, slots: Range<usize>) {
        self.below.resize(slots.len(), 0.0);
        draws.write_uniforms(slots.start, &mut self.below);
        open_interval(&mut self.below, &mut self.above);
    }
}

impl Sampler {
    pub(crate) fn new(family: Family) -> Self {
        Self { family, table: OnceLock::new() }
    }

    /// A value for each slot. `truncations` has none, one for all rows, or one for each.
    pub(crate) fn draw(
        &self,
        parameters: [PerRow; 3],
        truncations: &[Truncation],
        draws: &Draws,
    ) -> Variates {
        let total = draws.bounds.total();
        let is_keyed = !matches!(draws.uniforms, Uniforms::Given(_));
        let by_rejection = is_keyed
            && truncations.is_empty()
            && matches!(
                self.family,
                Family::Gamma | Family::Beta | Family::StudentT | Family::NegativeBinomial
            );
        if let [PerRow::Same(first), PerRow::Same(second), PerRow::Same(third)] = parameters
            && (self.family.is_discrete()
                && is_keyed
                && !by_rejection
                && truncations.is_empty()
                && total >= LEAST_TABULATED)
            && let quantile = (|uniform| self.one([first, second, third], uniform))
            && let Some(table) = self.table.get_or_init(|| DigitTable::new(quantile))
        {
            return Variates::Discrete(tabulated(table, quantile, draws));
        }
        let mut spreads = parameters.map(|parameter| Spread { parameter, values: Vec::new() });
        if self.family == Family::Bernoulli && truncations.is_empty() {
            return Variates::Discrete(self.trials(&mut spreads[0], draws));
        }
        let mut probabilities = Probabilities::default();
        let mut tile = |slots: Range<usize>, out: &mut [f64]| {
            let parameters = spreads.each_mut().map(|spread| spread.over(draws, &slots));
            if by_rejection {
                return self.built_on_gamma(parameters, draws, slots, out);
            }
            probabilities.read(draws, slots.clone());
            self.inverted(parameters, truncations, draws, slots, &mut probabilities, out);
        };
        let tiles = draws.tiles(if by_rejection { TILE } else { INVERTED_TILE });
        if self.family.is_discrete() {
            let mut values = Vec::with_capacity(total);
            let mut scratch = Vec::new();
            for slots in tiles {
                scratch.resize(slots.len(), 0.0);
                tile(slots, &mut scratch);
                vectorized!(_ => values.extend(scratch.iter().map(|&value| value as i64)));
            }
            return Variates::Discrete(values);
        }
        let mut values = Vec::with_capacity(total);
        for slots in tiles {
            values.resize(slots.end, 0.0);
            tile(slots.clone(), &mut values[slots]);
        }
        Variates::Continuous(values)
    }

    /// Bernoulli draws. The leading digit of a uniform number decides all but one in 32,768.
    fn trials(&self, chances: &mut Spread, draws: &Draws) -> Vec<i64> {
        let mut values = Vec::with_capacity(draws.bounds.total());
        let mut digits = Vec::new();
        for slots in draws.tiles(TILE) {
            digits.resize(slots.len(), 0);
            draws.digits(0, slots.start, &mut digits);
            let chances = chances.over(draws, &slots);
            // A trial succeeds if u is above 1 - p. This is by how many digits it is.
            let leads =
                digits.iter().zip(chances).map(|(&digit, p)| f64::from(digit) + 0.5 - (1.0 - p) * 65536.0);
            values.resize(slots.end, 0);
            let is_close = vectorized!(_ => values[slots.clone()].iter_mut().zip(leads.clone()).fold(0, |any, (value, lead)| {
                *value = i64::from(lead > 0.0);
                any | u64::from(lead.abs() < 1.0).wrapping_neg()
            })) != 0;
            for (at, _) in leads.take_while(|_| is_close).enumerate().filter(|(_, lead)| lead.abs() < 1.0) {
                let slot = slots.start + at;
                values[slot] = self.one([chances[at], 0.0, 0.0], draws.uniforms_at(&[slot])[0]) as i64;
            }
        }
        values
    }

    fn one(&self, parameters: [f64; 3], uniform: f64) -> f64 {
        let mut below = [uniform];
        let mut above = Vec::new();
        open_interval(&mut below, &mut above);
        let mut out = [0.0];
        self.family.quantiles(parameters.each_ref().map(std::slice::from_ref), &below, &above, &mut out);
        out[0]
    }

    fn inverted(
        &self,
        parameters: [&[f64]; 3],
        truncations: &[Truncation],
        draws: &Draws,
        slots: Range<usize>,
        Probabilities { below, above }: &mut Probabilities,
        out: &mut [f64],
    ) {
        let own: Vec<_> = match truncations {
            [] => Vec::new(),
            [only] => vec![only; slots.len()],
            _ => draws.pieces(slots).flat_map(|(row, own)| own.map(move |_| &truncations[row])).collect(),
        };
        own.iter()
            .zip(below.iter_mut().zip(above.iter_mut()))
            .for_each(|(truncation, (below, above))| truncation.widen(below, above));
        self.family.quantiles(parameters, below, above, out);
        own.iter().zip(out).for_each(|(truncation, value)| *value = truncation.confine(*value));
    }

    fn built_on_gamma(
        &self,
        [first, second, _]: [&[f64]; 3],
        draws: &Draws,
        slots: Range<usize>,
        out: &mut [f64],
    ) {
        let other = draws.auxiliary(SECOND_VARIATE);
        if self.family == Family::StudentT {
            let shapes: Vec<_> = first.iter().map(|freedom| freedom / 2.0).collect();
            let mut probabilities = Probabilities::default();
            probabilities.read(draws, slots.clone());
            normal::quantiles(&probabilities.below, &probabilities.above, out);
            let variates = gamma::variates(&shapes, &other, slots);
            return combine(
                out,
                &shapes,
                &variates,
                |z, shape, variate| z * (shape / variate).sqrt(),
                |z, shape, variate| {
                    libm::exp(libm::log(z.abs()) + (libm::log(shape) - variate) / 2.0).copysign(z)
                },
            );
        }
        let variates = gamma::variates(first, draws, slots.clone());
        match self.family {
            Family::Gamma => combine(
                out,
                second,
                &variates,
                |_, scale, variate| scale * variate,
                |_, scale, variate| libm::exp(libm::log(scale) + variate),
            ),
            Family::Beta => {
                let others = gamma::variates(second, &other, slots);
                combine(
                    out,
                    &others,
                    &variates,
                    |_, b, a| a / (a + b),
                    |_, b, a| logistic(gamma::logarithm(a) - gamma::logarithm(b)),
                );
            }
            _ => {
                transform(out, second, &variates, |_, p, variate| {
                    (gamma::value(variate) * (1.0 - p) / p).min(MAX_RATE)
                });
                let uniforms = other.uniforms(slots);
                let given = Draws {
                    bounds: &Bounds::Fixed { rows: out.len(), width: 1 },
                    uniforms: Uniforms::Given(&uniforms),
                };
                let counts = Poisson::default().draw(PerRow::Each(out), &given);
                out.iter_mut().zip(counts).for_each(|(out, count)| *out = count as f64);
            }
        }
    }
}

/// As [`transform`] with `usual`, but with `tiny` where a variate is given as its logarithm.
#[inline(always)]
fn combine(
    out: &mut [f64],
    a: &[f64],
    b: &[f64],
    usual: impl Fn(f64, f64, f64) -> f64,
    tiny: impl Fn(f64, f64, f64) -> f64,
) {
    match vectorized!(_ => a.iter().zip(b).fold(false, |any, (&a, &b)| any | (a < 0.0) | (b < 0.0))) {
        true => transform(
            out,
            a,
            b,
            |value, a, b| if a < 0.0 || b < 0.0 { tiny(value, a, b) } else { usual(value, a, b) },
        ),
        false => transform(out, a, b, usual),
    }
}

fn tabulated(table: &DigitTable, quantile: impl Fn(f64) -> f64, draws: &Draws) -> Vec<i64> {
    let mut values = Vec::with_capacity(draws.bounds.total());
    let mut digits = Vec::new();
    let mut open = Vec::new();
    for slots in draws.tiles(TILE) {
        digits.resize(slots.len(), 0);
        draws.digits(0, slots.start, &mut digits);
        open.extend(table.extend(&mut digits, &mut values).into_iter().map(|at| slots.start + at));
    }
    open.iter()
        .zip(draws.uniforms_at(&open))
        .for_each(|(&slot, uniform)| values[slot] = quantile(uniform) as i64);
    values
}
