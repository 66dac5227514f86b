//! The picks for a batch, and the columns that are made of them.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::raw::Top;
use crate::columns::nested;
use crate::kernels::Bounds;
use crate::step::RowStatus;
use crate::steps::drawing::count_classes;

/// What an output column holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Output {
    Class,
    Counts,
    Logprob,
    RawLogprob,
    Entropy,
    RawEntropy,
    Logsumexp,
    TopClasses,
    TopLogprobs,
}

/// Statistics that were not asked for are empty.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) slots: Bounds,
    pub(super) classes: Vec<i32>,
    pub(super) logprobs: Vec<f64>,
    pub(super) raw_logprobs: Vec<f64>,
    /// For each row, or without replacement for each slot.
    pub(super) entropies: Vec<f64>,
    pub(super) raw_entropies: Vec<f64>,
    pub(super) logsumexps: Vec<f64>,
    pub(super) top: Top,
}

/// The labels of the picks and of the top classes, where those are wanted.
#[derive(Default)]
pub(super) struct Named {
    pub(super) picks: Option<ArrayRef>,
    pub(super) top: Option<ArrayRef>,
}

impl Outcome {
    /// With no statistics.
    pub(super) fn new(slots: Bounds, classes: Vec<i32>) -> Self {
        let none = Bounds::Fixed { rows: slots.rows(), width: 0 };
        Self {
            slots,
            classes,
            logprobs: Vec::new(),
            raw_logprobs: Vec::new(),
            entropies: Vec::new(),
            raw_entropies: Vec::new(),
            logsumexps: Vec::new(),
            top: Top { bounds: none, classes: Vec::new(), logprobs: Vec::new() },
        }
    }

    /// Shortens the lists of rows that ran out of classes. Such a row always has its first pick.
    pub(super) fn drop_unused_slots(&mut self) {
        let used = |row| self.classes[self.slots.range(row)].iter().filter(|&&class| class >= 0).count();
        self.slots = Bounds::from_lengths((0..self.slots.rows()).map(used));
        for values in [&mut self.logprobs, &mut self.entropies] {
            let mut classes = self.classes.iter();
            values.retain(|_| classes.next() >= Some(&0));
        }
        self.classes.retain(|&class| class >= 0);
    }

    /// A column for each of `outputs`. `classes` lays out each row's classes, if counts are wanted.
    pub(super) fn columns(
        mut self,
        outputs: &[(Output, DataType)],
        named: Named,
        classes: &Bounds,
        status: &RowStatus,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let Named { mut picks, top: mut top_labels } = named;
        let slots = &self.slots;
        let top = &mut self.top;
        let counts = outputs.iter().any(|(kind, _)| *kind == Output::Counts);
        let mut counts = counts.then(|| count_classes(&self.classes, slots, classes, status));
        // Each kind of output is wanted once at most, and so can take its values.
        let floats = |values: &mut Vec<f64>| Arc::new(Float64Array::from(take(values))) as ArrayRef;
        let integers = |values: &mut Vec<i32>| Arc::new(Int32Array::from(take(values))) as ArrayRef;
        let column = |(kind, data_type): &(Output, DataType)| {
            let (values, bounds) = match kind {
                Output::Counts if let Some(counts) = counts.take() => (counts, classes),
                Output::Class | Output::Counts => {
                    (picks.take().unwrap_or_else(|| integers(&mut self.classes)), slots)
                }
                Output::Logprob => (floats(&mut self.logprobs), slots),
                Output::RawLogprob => (floats(&mut self.raw_logprobs), slots),
                Output::Entropy => (floats(&mut self.entropies), slots),
                Output::RawEntropy => (floats(&mut self.raw_entropies), slots),
                Output::Logsumexp => (floats(&mut self.logsumexps), slots),
                Output::TopClasses => {
                    (top_labels.take().unwrap_or_else(|| integers(&mut top.classes)), &top.bounds)
                }
                Output::TopLogprobs => (floats(&mut top.logprobs), &top.bounds),
            };
            let leaf_type = nested::leaf_type(data_type);
            // Even a cast to the same type builds the array anew, which shows in a request of one row.
            let values = if values.data_type() == leaf_type { values } else { cast(&values, leaf_type)? };
            nested::wrap(data_type, values, bounds, status.nulls())
        };
        outputs.iter().map(column).collect()
    }
}
