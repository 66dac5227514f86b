//! Accumulators on their way to another worker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::accumulators::{Accumulator, Accumulators};
use super::bands::Omitted;
use crate::step::saved::as_bytes;

/// A checkpoint's form of accumulators is fixed, and slow to encode. This one moves their bulk out of it.
#[derive(Serialize, Deserialize)]
pub(super) struct InTransit {
    rest: Accumulators,
    amounts: Vec<Amounts>,
    omitted: Vec<BTreeMap<u32, Omitted>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Amounts(#[serde(with = "as_bytes")] Vec<i128>);

impl InTransit {
    pub(super) fn new(accumulators: Accumulators) -> Self {
        let mut transit = Self { rest: accumulators, amounts: Vec::new(), omitted: Vec::new() };
        transit.swap();
        transit
    }

    pub(super) fn arrive(mut self) -> Accumulators {
        self.swap();
        self.rest
    }

    /// Moves the bulk out, or back in.
    fn swap(&mut self) {
        self.amounts.resize_with(self.rest.all.len(), Amounts::default);
        self.omitted.resize_with(self.rest.all.len(), BTreeMap::new);
        for (at, accumulator) in self.rest.all.iter_mut().enumerate() {
            match accumulator {
                Accumulator::Sum(sums) => std::mem::swap(&mut sums.amounts, &mut self.amounts[at].0),
                Accumulator::Values(values) => std::mem::swap(&mut values.omitted, &mut self.omitted[at]),
                _ => {}
            }
        }
    }
}
