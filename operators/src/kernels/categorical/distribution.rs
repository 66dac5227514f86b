//! One row's distribution after temperature and truncation, as speculative decoding asks about it.

use super::blocks::Blocks;
use super::cdf::{accumulate, first_above, sum, target};
use super::truncate::{Survivors, Truncation};
use super::weights::{Scale, weigh};
use crate::Fault;
use crate::kernels::{PerRow, Real, Row, SHORT_ROW};
use crate::simd::vectorized;

/// A probability from the float32 pass is off by less than this share.
const ESTIMATE_ERROR: f64 = 1e-5;

/// What turns logits into a distribution.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "they are the settings of `sample`")]
pub struct Filters {
    pub temperature: f64,
    pub top_k: f64,
    pub top_p: f64,
}

impl Filters {
    fn truncates(&self) -> bool {
        self.top_k > 0.0 || self.top_p < 1.0 || self.temperature == 0.0
    }
}

/// Working memory for one row after another.
#[derive(Default)]
pub struct Distribution {
    blocks: Blocks,
    survivors: Survivors,
    weights: Vec<f64>,
    /// For each class, after [`work_out`](Self::work_out).
    pub probabilities: Vec<f64>,
}

impl Distribution {
    /// The least and the most that a class's probability may be. Both are 0, or neither.
    pub fn estimate<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        filters: Filters,
        class: usize,
    ) -> Result<[f64; 2], Fault> {
        if filters.truncates() {
            self.truncate(row, filters)?;
            let place = self.survivors.classes.binary_search(&(class as u32));
            return Ok([place.map_or(0.0, |at| self.weights[at]); 2]);
        }
        let summary = (row.len() > SHORT_ROW).then(|| self.blocks.summarize(row, filters.temperature, false));
        match summary
            .flatten()
            .map(|summary| summary.probability(row.get(class).into(), filters.temperature, 0.0).0)
        {
            Some(probability @ 1e-200..) => {
                Ok([-ESTIMATE_ERROR, ESTIMATE_ERROR].map(|error| probability * (1.0 + error)))
            }
            _ => self.work_out(row, filters).map(|()| [self.probabilities[class]; 2]),
        }
    }

    /// Sets the probabilities, in float64.
    pub fn work_out<T: Real>(&mut self, row: &dyn Row<T>, filters: Filters) -> Result<(), Fault> {
        if !filters.truncates() {
            weigh(row.whole(&mut Vec::new()), Scale::Logits, filters.temperature, &mut self.probabilities)?;
            normalize(&mut self.probabilities);
            return Ok(());
        }
        self.truncate(row, filters)?;
        self.probabilities.clear();
        self.probabilities.resize(row.len(), 0.0);
        for (&class, &probability) in self.survivors.classes.iter().zip(&self.weights) {
            self.probabilities[class as usize] = probability;
        }
        Ok(())
    }

    /// The class that `sample` draws with this uniform number.
    pub fn draw<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        filters: Filters,
        uniform: f64,
    ) -> Result<usize, Fault> {
        if !filters.truncates() {
            return self.search(row, Scale::Logits, filters.temperature, uniform);
        }
        self.truncate(row, filters)?;
        let values = std::mem::take(&mut self.survivors.values);
        let place = self.search(&&values[..], Scale::Logits, filters.temperature, uniform)?;
        Ok(self.survivors.classes[place] as usize)
    }

    /// A class in proportion to the probabilities, which the caller may have changed.
    pub fn draw_by_probabilities(&mut self, uniform: f64) -> Result<usize, Fault> {
        let probabilities = std::mem::take(&mut self.probabilities);
        let class = self.search(&&probabilities[..], Scale::Weights, 1.0, uniform);
        self.probabilities = probabilities;
        class
    }

    fn search<T: Real>(
        &mut self,
        row: &dyn Row<T>,
        scale: Scale,
        temperature: f64,
        uniform: f64,
    ) -> Result<usize, Fault> {
        let mut class = [0];
        if row.len() > SHORT_ROW
            && self.blocks.draw(row, scale, temperature, &[uniform], &mut class).is_some()
        {
            return Ok(class[0] as usize);
        }
        weigh(row.whole(&mut Vec::new()), scale, temperature, &mut self.weights)?;
        let total = accumulate(&mut self.weights);
        Ok(first_above(&self.weights, target(uniform, total)))
    }

    /// Leaves the survivors' probabilities in `weights`.
    fn truncate<T: Real>(&mut self, row: &dyn Row<T>, filters: Filters) -> Result<(), Fault> {
        let truncation = Truncation {
            temperature: PerRow::Same(filters.temperature),
            top_k: PerRow::Same(filters.top_k),
            top_p: PerRow::Same(filters.top_p),
            min_p: PerRow::Same(0.0),
            list_all: false,
        };
        self.survivors.clear();
        self.survivors.push(row, Scale::Logits, &truncation, 0)?;
        weigh(&self.survivors.values, Scale::Logits, filters.temperature, &mut self.weights)?;
        normalize(&mut self.weights);
        Ok(())
    }
}

fn normalize(weights: &mut [f64]) {
    vectorized!(_ => {
        let share = 1.0 / sum(weights);
        weights.iter_mut().for_each(|weight| *weight *= share);
    });
}
