//! Picks for a long row, with its statistics from the same pass.

use super::blocks::{Pass, Summary};
use super::choose::{Choices, Chooser, Pick, TINY};
use super::{Scale, wide};
use crate::RowFaults;
use crate::kernels::{Bounds, Real, Row, Rows};

impl Choices<'_> {
    /// Picks for the row with this number among those of `bounds`. If its statistics come from the
    /// float32 pass, or `summarize` asks for one with or without an entropy, that pass's summary is returned.
    pub fn extend_long<T: Real>(
        &mut self,
        number: usize,
        row: &dyn Row<T>,
        bounds: &Bounds,
        summarize: Option<bool>,
        faults: &mut RowFaults,
    ) -> Option<Summary> {
        let how = self.how;
        let temperature = how.temperature.get(number);
        let slots = how.pick.slots().range(number);
        let is_plain = how.replacement && how.epsilon.get(number) == 0.0;
        let is_described = how.logprobs || how.entropies;
        let is_single = is_plain && how.scale == Scale::Logits && !T::DOUBLE;
        let pass = if how.entropies || summarize == Some(true) { Pass::Entropy } else { Pass::Masses };
        let sums = (is_single && (is_described || summarize.is_some()))
            .then(|| self.blocks.sum(row, temperature, pass))
            .flatten();
        let summary = sums.map(|sums| self.blocks.summary(&sums, temperature));
        // The one class that temperature 0 allows has the statistics that all picks start with.
        let is_greedy = temperature == 0.0 && is_single;
        let picked = match (how.pick, sums) {
            (Pick::Given(..), _) => sums.map(drop),
            (Pick::Cdf(draws), _) if is_plain && wide::suits(row.len(), slots.len()) => {
                let uniforms = self.search.uniforms(&draws, slots.clone());
                let out = &mut self.classes[slots.clone()];
                match sums {
                    Some(sums) => self.blocks.draw_after(row, &sums, temperature, uniforms, out),
                    None if is_described && !is_greedy => None,
                    None => self.blocks.draw(row, how.scale, temperature, uniforms, out),
                }
            }
            _ => None,
        };
        if picked.is_none() {
            if summary.is_some() {
                self.how = Chooser { logprobs: false, entropies: false, ..how };
            }
            self.extend(&Rows::new(row.whole(&mut Vec::new()), bounds, number..number + 1), None, faults);
            self.how = how;
        }
        let summary = summary?;
        for slot in slots.filter(|_| how.logprobs) {
            let class = Some(self.classes[slot] as usize).filter(|&class| class < row.len());
            let logit = class.map_or(f64::NEG_INFINITY, |class| row.get(class).into());
            self.logprobs.set(slot, summary.probability(logit, temperature, TINY));
        }
        if how.entropies {
            self.entropies.set(number, (summary.total, -summary.mean_log));
        }
        Some(summary)
    }
}
