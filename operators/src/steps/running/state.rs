//! Walks a batch along one axis, and carries the running values of axis 0 between batches.

use std::ops::Range;

use arrow::array::LargeBinaryBuilder;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use hashbrown::HashMap;
use serde_bytes::{ByteBuf, Bytes};

use super::axes::Axes;
use crate::columns::KeptGroups;
use crate::columns::decimals;
use crate::kernels::scan::{Fold, Lanes, Overflow, Running, Scanned};
use crate::step::StepError;
use crate::step::saved::{self, SavedScan};
use crate::{Fault, RowFaults};

/// Keyed rows are scanned in runs whose results stay in cache.
const RUN: usize = 4096;

pub(super) struct Input<'a, T> {
    pub(super) axes: &'a Axes,
    pub(super) values: &'a [T],
    pub(super) nulls: Option<&'a NullBuffer>,
    pub(super) faults: RowFaults,
}

impl<T: Copy + Default> Input<'_, T> {
    /// Scans each row on its own, along an axis other than 0.
    pub(super) fn inside_rows<F: Fold<Value = T>>(
        &mut self,
        axis: usize,
        reverse: bool,
        out: &mut Scanned<F>,
    ) -> Result<(), Overflow> {
        let mut lanes = Lanes::default();
        for sequence in 0..self.axes.items(axis - 1) {
            let items = self.axes.children(axis - 1, sequence);
            if axis + 1 == self.axes.rank() && self.nulls.is_none() && !reverse {
                out.run(&mut { Scanned::<F>::START }, 0, &self.values[items])?;
                continue;
            }
            Scanned::<F>::reset(&mut lanes, 0);
            let start = out.values.len();
            let spans = (0..items.len())
                .map(|at| self.axes.span(axis, if reverse { items.end - 1 - at } else { items.start + at }));
            for (index, span) in (0..).zip(spans.clone()) {
                self.tensor(&mut lanes, index, span, out)?;
            }
            if reverse {
                // The items were appended last first, but each with its values in order.
                out.values[start..].reverse();
                spans.for_each(|span| out.values[span].reverse());
            }
        }
        Ok(())
    }

    /// Takes in the values at `span` as one tensor. The first that is not empty sets the width.
    fn tensor<F: Fold<Value = T>>(
        &mut self,
        lanes: &mut Lanes<T>,
        index: i64,
        span: Range<usize>,
        out: &mut Scanned<F>,
    ) -> Result<(), Overflow> {
        if self.nulls.is_some_and(|nulls| span.clone().all(|at| nulls.is_null(at))) {
            out.skip(span.len());
            return Ok(());
        }
        if lanes.width() == 0 {
            Scanned::<F>::reset(lanes, span.len());
        }
        if span.len() != lanes.width() {
            if !span.is_empty() {
                self.faults.push((
                    self.axes.row_of(span.start),
                    Fault::Ragged { found: span.len(), expected: lanes.width() },
                ));
            }
            out.skip(span.len());
            return Ok(());
        }
        match self.nulls {
            None => out.across(lanes, index, &self.values[span], |_| true),
            Some(nulls) => {
                out.across(lanes, index, &self.values[span.clone()], |at| nulls.is_valid(span.start + at))
            }
        }
    }
}

/// For each group, its running values and how many rows it has had.
#[derive(Default)]
pub(super) struct StreamState<T> {
    pub(super) groups: KeptGroups,
    pub(super) scalars: Vec<(Running<T>, i64)>,
    tensors: Vec<(Lanes<T>, i64)>,
    journal: Option<Journal<T>>,
}

/// What the groups that have changed since a mark were then. `None` is a group that was not there.
#[derive(Default)]
struct Journal<T> {
    scalars: HashMap<u32, Option<(Running<T>, i64)>>,
    tensors: HashMap<u32, Option<(Lanes<T>, i64)>>,
}

fn note<S: Clone>(journal: &mut HashMap<u32, Option<S>>, states: &[S], groups: &[u32]) {
    for &group in groups {
        journal.entry(group).or_insert_with(|| states.get(group as usize).cloned());
    }
}

fn restore<S: Clone>(journal: HashMap<u32, Option<S>>, states: &mut [S], start: S) {
    for (group, before) in journal {
        states[group as usize] = before.unwrap_or_else(|| start.clone());
    }
}

impl<T: Copy + Default> StreamState<T> {
    pub(super) fn mark(&mut self) {
        self.journal = Some(Journal::default());
    }

    pub(super) fn undo<F: Fold<Value = T>>(&mut self) {
        if let Some(journal) = self.journal.take() {
            restore(journal.scalars, &mut self.scalars, (Scanned::<F>::START, 0));
            restore(journal.tensors, &mut self.tensors, Default::default());
        }
    }

    /// Scans down the rows, each in its group if there are `groups`.
    pub(super) fn advance<F: Fold<Value = T>>(
        &mut self,
        input: &mut Input<T>,
        groups: Option<Vec<u32>>,
        out: &mut Scanned<F>,
    ) -> Result<(), Overflow> {
        let count = self.groups.count().max(1);
        if let Some(journal) = &mut self.journal {
            let touched = groups.as_deref().unwrap_or(&[0]);
            match input.axes.rank() {
                1 => note(&mut journal.scalars, &self.scalars, touched),
                _ => note(&mut journal.tensors, &self.tensors, touched),
            }
        }
        if input.axes.rank() > 1 {
            self.tensors.resize_with(count, Default::default);
            for row in 0..input.axes.items(0) {
                let (lanes, rows) =
                    &mut self.tensors[groups.as_ref().map_or(0, |groups| groups[row] as usize)];
                input.tensor(lanes, *rows, input.axes.span(0, row), out)?;
                *rows += 1;
            }
            return Ok(());
        }
        self.scalars.resize(count, (Scanned::<F>::START, 0));
        if groups.is_none() && input.nulls.is_none() {
            let (running, rows) = &mut self.scalars[0];
            *rows += input.values.len() as i64;
            return out.run(running, *rows - input.values.len() as i64, input.values);
        }
        for (first, values) in (0..).step_by(RUN).zip(input.values.chunks(RUN)) {
            let groups = groups.as_ref().map_or(&[0; RUN][..], |groups| &groups[first..]);
            match input.nulls {
                None => out.by_group(&mut self.scalars, groups, values, |_| true),
                Some(nulls) => {
                    out.by_group(&mut self.scalars, groups, values, |at| nulls.is_valid(first + at))
                }
            }?;
        }
        Ok(())
    }
}

/// A group is saved as its number of rows, its indices, and the bytes of its running values.
impl<T: ArrowNativeType> StreamState<T> {
    pub(super) fn save(&self) -> Result<SavedScan, StepError> {
        use std::slice::from_ref;
        let scalars = self
            .scalars
            .iter()
            .map(|(running, rows)| (rows, from_ref(&running.index), from_ref(&running.value)));
        let tensors = self.tensors.iter().map(|(lanes, rows)| (rows, &lanes.indices[..], &lanes.values[..]));
        let mut states = LargeBinaryBuilder::new();
        for (rows, indices, values) in scalars.chain(tensors) {
            states.append_value(saved::encode(&(rows, indices, Bytes::new(values.to_byte_slice())))?);
        }
        Ok(SavedScan { keys: self.groups.keys()?, states: states.finish() })
    }

    /// `scale` is that of the running values, if they are decimals.
    pub(super) fn load(
        &mut self,
        saved: &SavedScan,
        tensors: bool,
        scale: Option<i8>,
    ) -> Result<(), StepError> {
        if let Some(key) = saved.keys.first() {
            self.groups.assign(&saved.keys, key.len())?;
        }
        for state in saved.states.iter().flatten() {
            let (rows, indices, mut values): (i64, Vec<i64>, ByteBuf) = saved::decode(state)?;
            // Checkpoints of format 1 hold the sums of decimals as floats.
            if let Some(scale) = scale.filter(|_| size_of::<T>() == 16 && values.len() == 8 * indices.len()) {
                let floats = values.as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes));
                values = ByteBuf::from(
                    floats.flat_map(|sum| decimals::nearest(sum, scale).to_ne_bytes()).collect::<Vec<_>>(),
                );
            }
            if values.len() != indices.len() * size_of::<T>() || (!tensors && indices.len() != 1) {
                return Err(saved::unusable("it is of another type"));
            }
            let values = Buffer::from_slice_ref(&values[..]).typed_data().to_vec();
            match tensors {
                true => self.tensors.push((Lanes { values, indices }, rows)),
                false => self.scalars.push((Running { value: values[0], index: indices[0] }, rows)),
            }
        }
        Ok(())
    }
}
