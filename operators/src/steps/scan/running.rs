//! The state of each key, and its way through a batch.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, LargeBinaryArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::Step;
use super::recurrence::Terms;
use crate::columns::{KeptGroups, Stored, memory};
use crate::expression::machine::{self, Machine};
use crate::expression::row;
use crate::step::saved::{self, SavedScan};
use crate::step::{BadRow, Batch, RowStatus, Scan, StepError};

/// One variable of one key.
#[derive(Clone, Serialize, Deserialize)]
enum Value {
    /// The key has had no good row.
    Unset,
    Bits(u64),
    /// A column of one, for a null and for a type that does not [fit](row::fits) 64 bits.
    Other(Box<Stored>),
}

impl Value {
    fn of(column: &ArrayRef, row: usize) -> Result<Self, ArrowError> {
        let value = column.slice(row, 1);
        Ok(match row::bits(&value).filter(|_| value.is_valid(0)) {
            Some(bits) => Self::Bits(bits[0]),
            None => Self::Other(Stored::columns(vec![memory::detach(&value)?], 1)?.into()),
        })
    }

    fn column(&self, data_type: &DataType) -> ArrayRef {
        match self {
            Self::Unset => new_null_array(data_type, 1),
            Self::Bits(bits) => row::column(vec![*bits], data_type),
            Self::Other(stored) => stored.0.column(0).clone(),
        }
    }
}

/// A variable's value after each row of a batch.
#[derive(Clone)]
struct Trace {
    bits: Vec<u64>,
    /// The rows whose value is not in `bits`.
    others: Vec<(usize, ArrayRef)>,
}

impl Trace {
    fn finish(self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let mut places: Vec<_> =
            (0..self.bits.len()).take_while(|_| !self.others.is_empty()).map(|row| (0, row)).collect();
        let usual = if row::fits(data_type) {
            row::column(self.bits, data_type)
        } else {
            new_null_array(data_type, self.bits.len())
        };
        if self.others.is_empty() {
            return Ok(usual);
        }
        (1..).zip(&self.others).for_each(|(piece, (row, _))| places[*row] = (piece, 0));
        interleave(
            &[usual.as_ref()]
                .into_iter()
                .chain(self.others.iter().map(|(_, value)| value.as_ref()))
                .collect::<Vec<_>>(),
            &places,
        )
    }
}

pub(super) struct Running {
    step: Arc<Step>,
    keys: KeptGroups,
    /// Key after key.
    values: Vec<Value>,
}

/// The work on one batch.
struct Walk<'a> {
    step: &'a Step,
    batch: &'a Batch,
    terms: Terms,
    keys: &'a [u32],
    machine: Option<Machine<'a>>,
    /// The rows whose terms the machine has.
    loaded: Range<usize>,
    /// The first values that each row would give its key, once a key needs them.
    first: Option<(Vec<ArrayRef>, Vec<BadRow>)>,
}

impl Walk<'_> {
    /// Moves a key's state on by some of `rows` that come before any that is another key's or unusual.
    /// Returns the row that it stops at.
    #[inline(always)]
    fn on_machine(&mut self, rows: Range<usize>, state: &mut [Value], traces: &mut [Trace]) -> usize {
        let Some(machine) = &mut self.machine else { return rows.start };
        if !self.loaded.contains(&rows.start) {
            self.loaded = rows.start..self.keys.len().min(rows.start + machine::ROWS);
            self.terms
                .bits
                .iter()
                .enumerate()
                .for_each(|(term, bits)| machine.load(term, &bits[self.loaded.clone()]));
        }
        let first = rows.start - self.loaded.start;
        for (variable, value) in state.iter().enumerate() {
            let Value::Bits(bits) = value else { return rows.start };
            machine.set(variable, first, *bits);
        }
        let keys = &self.keys[rows.start..rows.end.min(self.loaded.end)];
        let mut count = if self.step.by.is_empty() {
            keys.len()
        } else {
            keys.iter().take_while(|&&key| key == keys[0]).count()
        };
        if let Some(valid) = &self.terms.valid {
            count = (rows.start..rows.start + count).take_while(|&row| valid.is_valid(row)).count();
        }
        let end = machine.run(first..first + count);
        for (variable, (value, trace)) in state.iter_mut().zip(traces).enumerate() {
            match (machine.values(variable, first..end), value) {
                ([only], Value::Bits(bits)) => [trace.bits[rows.start], *bits] = [*only; 2],
                (all @ [.., last], Value::Bits(bits)) => {
                    trace.bits[rows.start..][..all.len()].copy_from_slice(all);
                    *bits = *last;
                }
                _ => {}
            }
        }
        rows.start + end - first
    }

    /// Gives a key its first values from this row, or returns why it cannot.
    fn begin(&mut self, row: usize, state: &mut [Value]) -> Result<Option<BadRow>, ArrowError> {
        let (columns, bad) = match &mut self.first {
            Some(first) => first,
            none => {
                let mut status = RowStatus::new(self.batch.rows());
                let columns = self.step.variables.first_values(self.batch, &mut status)?;
                let mut bad = status.into_bad_rows();
                bad.sort_by_key(|bad| bad.row);
                none.insert((columns, bad))
            }
        };
        if let Ok(at) = bad.binary_search_by_key(&row, |bad| bad.row) {
            return Ok(Some(bad[at].clone()));
        }
        state
            .iter_mut()
            .zip(&*columns)
            .try_for_each(|(value, column)| Value::of(column, row).map(|first| *value = first))?;
        Ok(None)
    }

    /// Moves the state on by a row, as a batch of one, or returns why it cannot.
    fn on_columns(&self, row: usize, state: &mut [Value]) -> Result<Option<BadRow>, ArrowError> {
        let Step { reads, variables, updates, .. } = self.step;
        let before =
            state.iter().zip(&variables.fields).map(|(value, field)| value.column(field.data_type()));
        let scope = self
            .batch
            .slice(row..row + 1)
            .retain(|name| reads.contains(name))?
            .append(&variables.fields, before.collect())?;
        let mut status = RowStatus::new(1);
        let after = variables.next_values(updates, &scope, &mut status)?;
        let bad = status.into_bad_rows().pop();
        if bad.is_none() {
            state
                .iter_mut()
                .zip(&after)
                .try_for_each(|(value, column)| Value::of(column, 0).map(|next| *value = next))?;
        }
        Ok(bad)
    }

    /// Takes any row. One that is bad or has no identity gets nulls, and leaves the state alone.
    #[cold]
    fn with_care(
        &mut self,
        row: usize,
        state: &mut [Value],
        traces: &mut [Trace],
        status: &mut RowStatus,
    ) -> Result<(), ArrowError> {
        let is_new = matches!(state[0], Value::Unset);
        let mut bad = if is_new && status.is_good(row) { self.begin(row, state)? } else { None };
        if bad.is_none() && status.is_good(row) {
            if is_new && self.on_machine(row..row + 1, state, traces) > row {
                return Ok(());
            }
            bad = self.on_columns(row, state)?;
        }
        if let Some(bad) = bad {
            status.report(row, &bad.column, bad.fault);
            state.iter_mut().filter(|_| is_new).for_each(|value| *value = Value::Unset);
        }
        for ((value, trace), field) in state.iter().zip(traces).zip(&self.step.variables.fields) {
            match if status.is_good(row) { value } else { &Value::Unset } {
                Value::Bits(bits) => trace.bits[row] = *bits,
                other => trace.others.push((row, other.column(field.data_type()))),
            }
        }
        Ok(())
    }
}

impl Running {
    pub(super) fn new(step: Arc<Step>) -> Self {
        Self { step, keys: KeptGroups::default(), values: Vec::new() }
    }

    fn assign(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        let keys = self.keys.assign(keys, rows)?;
        self.values.resize(self.keys.count() * self.step.updates.len(), Value::Unset);
        Ok(keys)
    }
}

impl Scan for Running {
    fn advance(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        status.skip(batch.identified.as_ref());
        let keys = self.assign(&batch.columns_named(&self.step.by)?, batch.rows())?;
        let step = self.step.as_ref();
        let width = step.updates.len();
        let mut terms =
            step.recurrence.as_ref().map_or(Ok(Terms::default()), |recurrence| recurrence.terms(batch))?;
        terms.valid = NullBuffer::union(terms.valid.as_ref(), status.nulls().as_ref());
        let machine = step.recurrence.as_ref().map(|recurrence| Machine::new(&recurrence.program));
        let mut walk = Walk { step, batch, terms, keys: &keys, machine, loaded: 0..0, first: None };
        let mut traces = vec![Trace { bits: vec![0; batch.rows()], others: Vec::new() }; width];
        let mut row = 0;
        while let Some(&key) = keys.get(row) {
            let state = &mut self.values[key as usize * width..][..width];
            let reached = walk.on_machine(row..keys.len(), state, &mut traces);
            if reached == row {
                walk.with_care(row, state, &mut traces, status)?;
            }
            row = reached.max(row + 1);
        }
        Ok(traces
            .into_iter()
            .zip(&step.variables.fields)
            .map(|(trace, field)| trace.finish(field.data_type()))
            .collect::<Result<_, _>>()?)
    }

    fn save(&self) -> Result<SavedScan, StepError> {
        let states = self
            .values
            .chunks(self.step.updates.len())
            .map(|state| saved::encode(&state))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(SavedScan { keys: self.keys.keys()?, states: LargeBinaryArray::from_iter_values(states) })
    }

    fn load(&mut self, saved: &SavedScan) -> Result<(), StepError> {
        if saved.states.is_empty() {
            return Ok(());
        }
        let width = self.step.updates.len();
        for (key, state) in
            self.assign(&saved.keys, saved.states.len())?.into_iter().zip(saved.states.iter().flatten())
        {
            let own = self.values[key as usize * width..].iter_mut();
            own.zip(saved::decode::<Vec<Value>>(state)?).for_each(|(value, saved)| *value = saved);
        }
        Ok(())
    }
}
