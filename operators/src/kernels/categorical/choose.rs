//! Every way of picking classes, with the probabilities of the picks.

use std::ops::Range;

use super::blocks::Blocks;
use super::cdf::{accumulate, sum};
use super::guide::Search;
use super::gumbel::{Gumbel, Noise, winner};
use super::remaining::SumTree;
use super::weights::{Exactness, RUN, inverse, weigh, weigh_run};
use super::{Scale, race, sample};
use crate::kernels::log::ln_each;
use crate::kernels::offload::Results;
use crate::kernels::{Bounds, Draws, PerRow, Real, Rows};
use crate::{Fault, RowFaults};

/// A weight or total below this has lost precision, or may have, to underflow.
pub(super) const TINY: f64 = 1e-200;

/// How classes are picked.
#[derive(Debug, Clone, Copy)]
pub enum Pick<'a> {
    /// By inverting the CDF.
    Cdf(Draws<'a>),
    /// By the Gumbel-max method.
    Gumbel(Gumbel<'a>),
    /// They are given, a class for each of these slots.
    Given(&'a Bounds, &'a [i32]),
}

impl<'a> Pick<'a> {
    /// The slots of each row.
    pub fn slots(&self) -> &'a Bounds {
        match self {
            Self::Cdf(draws) => draws.bounds,
            Self::Gumbel(gumbel) => gumbel.draws,
            Self::Given(bounds, _) => bounds,
        }
    }
}

/// How to pick, and what to report.
#[derive(Debug, Clone, Copy)]
pub struct Chooser<'a> {
    /// What the values are.
    pub scale: Scale,
    /// Divides the logits.
    pub temperature: PerRow<'a>,
    /// The share of a uniform choice among all the classes that a row lists.
    pub epsilon: PerRow<'a>,
    /// The method.
    pub pick: Pick<'a>,
    /// Whether a class may be picked again.
    pub replacement: bool,
    /// Whether a row may run out of classes.
    pub at_most: bool,
    /// Whether to report log-probabilities.
    pub logprobs: bool,
    /// Whether to report entropies.
    pub entropies: bool,
}

/// Numbers of the form ln(argument) + addend, whose logarithms are taken together.
#[derive(Debug, Default)]
pub(super) struct Logs {
    arguments: Vec<f64>,
    addends: Vec<f64>,
}

impl Logs {
    fn new(count: usize) -> Self {
        Self { arguments: vec![1.0; count], addends: vec![0.0; count] }
    }

    #[inline]
    pub(super) fn set(&mut self, at: usize, (argument, addend): (f64, f64)) {
        self.arguments[at] = argument;
        self.addends[at] = addend;
    }

    fn finish(mut self) -> Vec<f64> {
        ln_each(&mut self.arguments);
        self.arguments.iter_mut().zip(&self.addends).for_each(|(value, addend)| *value += addend);
        self.arguments
    }
}

/// The picks for a batch, as they are made.
pub struct Choices<'a> {
    pub(super) how: Chooser<'a>,
    pub(super) classes: Vec<i32>,
    pub(super) logprobs: Logs,
    pub(super) entropies: Logs,
    pub(super) search: Search,
    pub(super) blocks: Blocks,
    noise: Noise,
    trees: [SumTree; 2],
    scratch: Vec<f64>,
}

/// One row's distribution. Positions index `values` and `weights`.
struct Row<'a, T> {
    number: usize,
    values: &'a [T],
    weights: &'a [f64],
    /// The class at each position, unless they are the same.
    classes: Option<&'a [u32]>,
    /// The noise for its first draw, under the Gumbel-max method.
    factors: &'a [f64],
}

impl<T> Row<'_, T> {
    #[inline]
    fn class(&self, position: usize) -> usize {
        self.classes.map_or(position, |classes| classes[position] as usize)
    }

    #[inline]
    fn position(&self, class: i32) -> Option<usize> {
        match self.classes {
            Some(classes) => classes.binary_search(&(class as u32)).ok(),
            None => Some(class as usize).filter(|&position| position < self.values.len()),
        }
    }
}

impl<'a> Choices<'a> {
    /// Nothing picked yet.
    pub fn new(how: Chooser<'a>) -> Self {
        let slots = how.pick.slots();
        let entropies = if how.replacement { slots.rows() } else { slots.total() };
        Self {
            how,
            classes: if let Pick::Given(_, given) = how.pick {
                given.to_vec()
            } else {
                vec![0; slots.total()]
            },
            logprobs: Logs::new(if how.logprobs { slots.total() } else { 0 }),
            entropies: Logs::new(if how.entropies { entropies } else { 0 }),
            search: Search::default(),
            blocks: Blocks::default(),
            noise: Noise::default(),
            trees: Default::default(),
            scratch: Vec::new(),
        }
    }

    /// Each slot's class, or -1 if its row ran out; each slot's log-probability; and the entropy
    /// of each row, or without replacement of each slot. Those of a bad row are unspecified.
    pub fn finish(self) -> (Vec<i32>, Vec<f64>, Vec<f64>) {
        (self.classes, self.logprobs.finish(), self.entropies.finish())
    }

    /// Takes the picks of a device, which `draw` has write classes and any probabilities. Returns
    /// the rows that are left: the bad ones, and those with a pick whose weight may have underflowed.
    pub(crate) fn offload<E>(
        &mut self,
        draw: impl FnOnce(&mut Results) -> Result<Vec<usize>, E>,
    ) -> Result<Vec<usize>, E> {
        let probabilities = &mut self.logprobs.arguments;
        let mut left = draw(&mut Results {
            classes: &mut self.classes,
            floats: bytemuck::cast_slice_mut(probabilities),
        })?;
        let tiny = probabilities.iter().enumerate().filter(|&(_, &probability)| probability < TINY);
        left.extend(tiny.map(|(slot, _)| self.how.pick.slots().row_at(slot)));
        left.sort_unstable();
        left.dedup();
        Ok(left)
    }

    /// Picks for some rows. If they list only some classes, `classes` says which, for all rows.
    pub fn extend<T: Real>(&mut self, rows: &Rows<T>, classes: Option<&[u32]>, faults: &mut RowFaults) {
        let how = self.how;
        let bounds = rows.bounds();
        let only_classes =
            how.replacement && !how.logprobs && !how.entropies && matches!(how.epsilon, PerRow::Same(0.0));
        if let (Pick::Cdf(draws), true) = (how.pick, only_classes) {
            sample(rows, how.scale, how.temperature, &draws, &mut self.classes, faults);
            for (row, classes) in rows.range().filter_map(|row| Some((row, &classes?[bounds.range(row)]))) {
                let drawn = self.classes[draws.bounds.range(row)].iter_mut();
                drawn.for_each(|at| *at = classes.get(*at as usize).map_or(0, |&class| class as i32));
            }
            return;
        }
        let left = match (how.pick, how.scale, classes) {
            (Pick::Gumbel(gumbel), Scale::Logits, None)
                if only_classes
                    && gumbel.streams.is_none()
                    && matches!(gumbel.draws, Bounds::Fixed { width: 1, .. }) =>
            {
                race::estimate(rows, how.temperature, &gumbel, &mut self.classes)
            }
            _ => vec![rows.range()],
        };
        let mut weights = Vec::new();
        let mut noise = Noise::default();
        let mut bad = Vec::new();
        for run in left.into_iter().flat_map(|left| bounds.runs(left, RUN)) {
            weigh_run(
                rows,
                run.clone(),
                (how.scale, how.temperature),
                Exactness::Double,
                &mut weights,
                &mut bad,
            );
            let base = bounds.start(run.start);
            let factors = self.first_noise(&mut noise, bounds, run.clone(), classes);
            let mut bad = bad.drain(..).peekable();
            for number in run {
                if let Some(fault) = bad.next_if(|(row, _)| *row == number) {
                    faults.push(fault);
                    continue;
                }
                let span = bounds.range(number);
                let own = span.start - base..span.end - base;
                mix(&mut weights[own.clone()], how.epsilon.get(number));
                let factors = factors.get(own.clone()).unwrap_or_default();
                let classes = classes.map(|all| &all[span]);
                let row = Row { number, values: rows.row(number), weights: &weights[own], classes, factors };
                match how.replacement {
                    true => self.with_replacement(&row),
                    false => faults.extend(self.without_replacement(&row).err().map(|fault| (number, fault))),
                }
            }
        }
    }

    fn first_noise<'n>(
        &self,
        noise: &'n mut Noise,
        bounds: &Bounds,
        run: Range<usize>,
        classes: Option<&[u32]>,
    ) -> &'n [f64] {
        let Pick::Gumbel(gumbel) = &self.how.pick else { return &[] };
        for row in run {
            match classes {
                Some(all) => {
                    noise.request(gumbel, row, 0, all[bounds.range(row)].iter().map(|&class| class as usize))
                }
                None => noise.request(gumbel, row, 0, 0..bounds.range(row).len()),
            }
        }
        noise.make(gumbel)
    }

    #[inline]
    fn with_replacement<T: Real>(&mut self, row: &Row<T>) {
        let slots = self.how.pick.slots().range(row.number);
        match &self.how.pick {
            Pick::Cdf(draws) => {
                self.scratch.clear();
                self.scratch.extend_from_slice(row.weights);
                accumulate(&mut self.scratch);
                self.search.draw(&self.scratch, draws, row.number, &mut self.classes);
                self.classes[slots.clone()].iter_mut().for_each(|at| *at = row.class(*at as usize) as i32);
            }
            Pick::Gumbel(gumbel) => {
                for (draw, out) in self.classes[slots.clone()].iter_mut().enumerate() {
                    if draw > 0 {
                        self.noise.request(
                            gumbel,
                            row.number,
                            draw,
                            (0..row.weights.len()).map(|at| row.class(at)),
                        );
                    }
                    *out = row.class(winner(
                        row.weights,
                        if draw > 0 { self.noise.make(gumbel) } else { row.factors },
                    )) as i32;
                }
            }
            Pick::Given(..) => {}
        }
        let total = if self.how.logprobs || self.how.entropies { sum(row.weights) } else { return };
        for slot in slots.filter(|_| self.how.logprobs) {
            self.logprobs
                .set(slot, self.probability(row, row.weights, total, row.position(self.classes[slot])));
        }
        if self.how.entropies {
            weighted_logs(row.weights, &mut self.scratch);
            self.entropies.set(row.number, entropy(total, sum(&self.scratch)));
        }
    }

    /// The log-probability of the class at a position, as an argument and an addend.
    #[inline]
    fn probability<T: Real>(
        &self,
        row: &Row<T>,
        weights: &[f64],
        total: f64,
        position: Option<usize>,
    ) -> (f64, f64) {
        let (Some(position), temperature) = (position, self.how.temperature.get(row.number)) else {
            return (0.0, 0.0);
        };
        if weights[position] >= TINY || temperature == 0.0 || self.how.epsilon.get(row.number) > 0.0 {
            return (weights[position] / total, 0.0);
        }
        // Its weight has underflowed, so it is measured from a class whose weight has not.
        let reference =
            weights.iter().position(|&weight| weight >= total / (2 * weights.len()) as f64).unwrap_or(0);
        let [logit, reference_logit] =
            [position, reference].map(|at| self.how.scale.logit(row.values[at].into()));
        (weights[reference] / total, (logit - reference_logit) * inverse(temperature))
    }

    fn without_replacement<T: Real>(&mut self, row: &Row<T>) -> Result<(), Fault> {
        let how = self.how;
        let slots = self.how.pick.slots().range(row.number);
        let temperature = how.temperature.get(row.number);
        let mut picked = Vec::new();
        let mut order = self.restart(row.weights, row.factors, slots.len());
        let mut taken =
            if let Pick::Given(..) = how.pick { vec![false; row.values.len()] } else { Vec::new() };
        for slot in slots.clone() {
            if self.trees[0].total() < TINY && temperature > 0.0 && how.epsilon.get(row.number) == 0.0 {
                // What is left may have underflowed beside what has been picked.
                let mut left = row.values.to_vec();
                let mut weights = Vec::new();
                picked.iter().for_each(|&position| left[position] = T::rounded(how.scale.unavailable()));
                if weigh(&left, how.scale, temperature, &mut weights).is_ok() {
                    order = self.restart(&weights, row.factors, slots.end - slot);
                }
            }
            let total = self.trees[0].total();
            let position = match &how.pick {
                _ if total == 0.0 => None,
                Pick::Cdf(draws) => {
                    Some(self.trees[0].search(self.search.uniforms(draws, slot..slot + 1)[0]))
                }
                Pick::Gumbel(_) => order.pop(),
                Pick::Given(_, given) => {
                    row.position(given[slot]).filter(|&at| !std::mem::replace(&mut taken[at], true))
                }
            };
            match (position, how.pick) {
                (_, Pick::Given(..)) => {}
                (Some(position), _) => self.classes[slot] = row.class(position) as i32,
                (None, _) if how.at_most => {
                    self.classes[slot..slots.end].fill(-1);
                    break;
                }
                (None, _) => {
                    return Err(Fault::TooFewClasses { wanted: slots.len(), possible: picked.len() });
                }
            }
            if how.logprobs {
                self.logprobs.set(slot, self.probability(row, self.trees[0].leaves(), total, position));
            }
            if how.entropies && total > 0.0 {
                self.entropies.set(slot, entropy(total, self.trees[1].total()));
            }
            if let Some(position) = position {
                picked.push(position);
                self.trees[..=usize::from(how.entropies)].iter_mut().for_each(|tree| tree.remove(position));
            }
        }
        Ok(())
    }

    /// Builds the trees. If there are noise factors, returns the next `draws` winners, last first.
    fn restart(&mut self, weights: &[f64], factors: &[f64], draws: usize) -> Vec<usize> {
        self.trees[0].build(weights.iter().copied());
        if self.how.entropies {
            weighted_logs(weights, &mut self.scratch);
            self.trees[1].build(self.scratch.iter().copied());
        }
        let mut order: Vec<_> = (0..factors.len()).filter(|&at| weights[at] > 0.0).collect();
        let rank = |a: &usize, b: &usize| {
            (weights[*b] * factors[*b]).total_cmp(&(weights[*a] * factors[*a])).then(a.cmp(b))
        };
        if draws < order.len() {
            order.select_nth_unstable_by(draws, rank);
            order.truncate(draws);
        }
        order.sort_unstable_by(|a, b| rank(b, a));
        order
    }
}

/// Sets `out` to the CDF that a draw from this row searches.
pub(crate) fn row_cdf(
    row: &[f64],
    scale: Scale,
    temperature: f64,
    epsilon: f64,
    out: &mut Vec<f64>,
) -> Result<(), Fault> {
    weigh(row, scale, temperature, out)?;
    mix(out, epsilon);
    accumulate(out);
    Ok(())
}

#[inline]
fn mix(weights: &mut [f64], epsilon: f64) {
    if epsilon > 0.0 {
        let share = (1.0 - epsilon) / sum(weights);
        let even = epsilon / weights.len() as f64;
        weights.iter_mut().for_each(|weight| *weight = *weight * share + even);
    }
}

/// Sets `out` to w ln(w) for each weight.
pub(super) fn weighted_logs(weights: &[f64], out: &mut Vec<f64>) {
    out.clear();
    out.extend(weights.iter().map(|&weight| if weight > f64::MIN_POSITIVE { weight } else { 1.0 }));
    ln_each(out);
    out.iter_mut().zip(weights).for_each(|(log, weight)| *log *= weight);
}

/// The entropy as an argument and an addend, from the sums of w and of w ln(w).
fn entropy(total: f64, weighted_logs: f64) -> (f64, f64) {
    (total, -weighted_logs / total)
}
