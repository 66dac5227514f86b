//! Top-k, top-p and min-p. What survives them is a shorter row, which is drawn from like any other.

use super::Scale;
use super::blocks::Blocks;
use super::cut::Cutter;
use super::shortlist::{Shortlist, tail_guess, top_k_floor};
use super::weights::{checked_max, weigh};
use crate::Fault;
use crate::kernels::{Bounds, PerRow, Real, Row};
use crate::simd::vectorized;

/// A mass or weight that misses its mark by no more than this share counts as reaching it, so
/// that 0.4 and 0.3 make 0.7.
const SLACK: f64 = 1e-12;
/// The lengths of the rows for which top-p estimates the total.
const ESTIMATED: std::ops::Range<usize> = 1024..1 << 19;

/// The filters, which apply in the order of the fields.
#[derive(Debug, Clone, Copy)]
pub struct Truncation<'a> {
    /// 0 keeps the first maximum.
    pub temperature: PerRow<'a>,
    /// 0 or less keeps all.
    pub top_k: PerRow<'a>,
    /// 1 keeps all.
    pub top_p: PerRow<'a>,
    /// 0 keeps all.
    pub min_p: PerRow<'a>,
    /// Whether classes that are cut stay listed, with the value of one that cannot be drawn.
    pub list_all: bool,
}

/// The classes that survive, for row after row from row 0. A bad row has none.
#[derive(Default)]
pub struct Survivors {
    /// Each survivor's class.
    pub classes: Vec<u32>,
    /// Its value.
    pub values: Vec<f64>,
    lengths: Vec<usize>,
    list: Shortlist,
    cutter: Cutter,
    blocks: Blocks,
    weights: Vec<f64>,
    maxima: Vec<f32>,
}

impl Survivors {
    /// Where each row's survivors lie.
    pub fn bounds(&self) -> Bounds {
        Bounds::from_lengths(self.lengths.iter().copied())
    }

    /// Forgets all rows.
    pub fn clear(&mut self) {
        self.classes.clear();
        self.values.clear();
        self.lengths.clear();
    }

    /// Appends the survivors of the next row, which has this number in the filters.
    pub fn push<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        scale: Scale,
        filters: &Truncation,
        number: usize,
    ) -> Result<(), Fault> {
        let start = self.classes.len();
        let result = self.truncate(row, scale, filters, number);
        if result.is_ok() && filters.list_all {
            let mut kept = self.list.classes.iter().peekable();
            row.read(0..row.len(), &mut |first, piece| {
                for (class, &value) in
                    (first as u32..).zip(piece).filter(|(_, value)| (**value).into() != scale.unavailable())
                {
                    self.classes.push(class);
                    self.values.push(kept.next_if_eq(&&class).map_or(scale.unavailable(), |_| value.into()));
                }
            });
        } else if result.is_ok() {
            self.classes.extend(&self.list.classes);
            self.values.extend(&self.list.values);
        }
        self.lengths.push(self.classes.len() - start);
        // The list's own fault would give a class by its place in the list.
        result.map_err(|_| scale.fault(row.whole(&mut Vec::new())))
    }

    /// Leaves a row's survivors in `list`.
    fn truncate<T: Real>(
        &mut self,
        values: &dyn Row<T>,
        scale: Scale,
        filters: &Truncation,
        row: usize,
    ) -> Result<(), Fault> {
        let temperature = filters.temperature.get(row);
        let top_p = filters.top_p.get(row);
        let min_p = filters.min_p.get(row);
        let top_k = if temperature == 0.0 || top_p == 0.0 { 1 } else { filters.top_k.get(row) as usize };
        let top_k = Some(top_k).filter(|k| (1..values.len()).contains(k));
        let long_logits = scale == Scale::Logits && ESTIMATED.contains(&values.len());
        // The masses of a whole row fit a u64.
        let unit = libm::scalbn(1.0, 60 - values.len().max(1).ilog2() as i32);
        if !(top_k.is_none()
            && top_p < 1.0
            && long_logits
            && self.estimate_top_p(values, temperature, top_p, unit).is_some())
        {
            let floor = match top_k {
                Some(k) => top_k_floor(values, k, &mut self.maxima),
                None if top_p == 1.0 && min_p > 0.0 && long_logits => {
                    let max = f64::from(top_k_floor(values, 1, &mut self.maxima).next_down());
                    ((max + temperature * (libm::log(min_p) - 1e-6)) as f32).next_down()
                }
                None => f32::NEG_INFINITY,
            };
            self.list.gather(values, scale, floor);
            vectorized!(simd => checked_max(simd, &self.list.values, scale))?;
            if let Some(k) = top_k.filter(|&k| k < self.list.values.len()) {
                let last = self.cutter.at_rank(&self.list.values, k);
                self.list.retain(|at, value| last.admits(at, value));
            }
            if top_p < 1.0 {
                weigh(&self.list.values, scale, temperature, &mut self.weights)?;
                let total: u64 = self.weights.iter().map(|weight| (weight * unit) as i64 as u64).sum();
                self.cut_mass(unit, total as f64 * top_p, 0.0);
            }
        }
        if min_p > 0.0 {
            weigh(&self.list.values, scale, temperature, &mut self.weights)?;
            let least = self.weights.iter().copied().fold(0.0, f64::max) * min_p * (1.0 - SLACK);
            self.list.retain(|at, _| self.weights[at] >= least);
        }
        Ok(())
    }

    /// Cuts `list` at a mass that is known to within a share `error`, unless that leaves the cut
    /// in doubt (`Some(false)`) or the list is too short (`None`).
    fn cut_mass(&mut self, unit: f64, mass: f64, error: f64) -> Option<bool> {
        let needed = |error: f64| ((mass * (1.0 - SLACK + error)) as u64).max(1);
        let (last, reached) = self.cutter.at_mass(&self.list.values, &self.weights, unit, needed(-error))?;
        if reached >= needed(error) {
            self.list.retain(|at, value| last.admits(at, value));
        }
        Some(reached >= needed(error))
    }

    /// Top-p from an estimate of the total and the likely classes alone, if that is conclusive.
    fn estimate_top_p<T: Real>(
        &mut self,
        logits: &dyn Row<T>,
        temperature: f64,
        top_p: f64,
        unit: f64,
    ) -> Option<()> {
        let (log_total, error) = self.blocks.log_total(logits, temperature)?;
        let factor = std::f64::consts::LOG2_E / temperature;
        let tail = 1.0 - top_p;
        // Rounding each mass down takes up to one unit from the total.
        let error = error + logits.len() as f64 / unit;
        for floor in [
            tail_guess(logits, tail, |logit| logit * factor - log_total),
            libm::log2(tail / logits.len() as f64),
        ] {
            self.list.gather(logits, Scale::Logits, ((floor + log_total) / factor) as f32);
            let Ok(max) = vectorized!(simd => checked_max(simd, &self.list.values, Scale::Logits)) else {
                continue;
            };
            weigh(&self.list.values, Scale::Logits, temperature, &mut self.weights).ok()?;
            if let Some(certain) =
                self.cut_mass(unit, libm::exp2(log_total - max * factor) * unit * top_p, error)
            {
                return certain.then_some(());
            }
        }
        None
    }
}
