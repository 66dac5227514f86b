//! An aggregate in windows of time, numbered by their starts.
//!
//! Time is the greatest seen so far, row by row, so which rows are late does not depend on batching.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

use super::Step;
use super::clock::Clock;
use super::function::{Functions, Kept};
use super::output::Results;
use super::pane::Pane;
use super::whole::ORDER;
use crate::Fault;
use crate::columns::Stored;
use crate::columns::from_int64;
use crate::kernels::exact_sum;
use crate::step::differential::{self, Change, Differential, Item, StartDifferential, Update};
use crate::step::{Batch, BatchSize, RowStatus, Serial, StepError, saved};

/// A window's number as a timestamp of the dataflow.
fn stamp(window: i64) -> u64 {
    window.abs_diff(i64::MIN)
}

/// How much a group has of an item.
type Amount = ((Vec<u8>, Item), i128);

/// The updates by which an amount counts from one stamp until another.
fn between((data, amount): Amount, from: u64, until: u64) -> [Update; 2] {
    [(data.clone(), from, amount), (data, until, -amount)]
}

pub(super) struct Windows {
    step: Arc<Step>,
    clock: Clock,
    start: StartDifferential,
    dataflow: Option<Box<dyn Differential>>,
    replication: u64,
    /// The windows before this one have closed.
    open_from: i64,
    /// The rows whose first window is open, by their first and last windows.
    panes: BTreeMap<(i64, i64), Pane>,
    /// What is in the dataflow, by the stamp at which it leaves. A checkpoint is made from this, as
    /// the dataflow's own state cannot be saved.
    entered: BTreeMap<u64, Vec<Amount>>,
    /// For each advance of the dataflow, its changes in order, and the stamp that it reached.
    closed: VecDeque<(VecDeque<Change>, u64)>,
    /// The window being emitted, its groups' results, and the last group that is out.
    window: u64,
    current: BTreeMap<Vec<u8>, differential::Results>,
    cursor: Bound<Vec<u8>>,
    emitted: u64,
}

impl Windows {
    pub(super) fn new(step: Arc<Step>, clock: Clock, start: StartDifferential) -> Self {
        let (panes, entered, closed, current) = Default::default();
        Self {
            step,
            clock,
            start,
            dataflow: None,
            replication: 0,
            open_from: i64::MIN,
            panes,
            entered,
            closed,
            window: 0,
            current,
            cursor: Bound::Unbounded,
            emitted: 0,
        }
    }

    /// Turns keys into bytes that sort as they do.
    fn converter(&self) -> Result<RowConverter, ArrowError> {
        RowConverter::new(
            self.step.key_types.iter().map(|key| SortField::new_with_options(key.clone(), ORDER)).collect(),
        )
    }

    fn dataflow(&mut self) -> &mut Box<dyn Differential> {
        let functions = self.step.functions.clone();
        self.dataflow.get_or_insert_with(|| (self.start)(Arc::new(move |items| reduce(&functions, items))))
    }

    /// The reverse of [`converter`](Self::converter).
    fn key_columns<'a>(&self, keys: impl Iterator<Item = &'a Vec<u8>>) -> Result<Vec<ArrayRef>, ArrowError> {
        let converter = self.converter()?;
        let parser = converter.parser();
        converter.convert_rows(keys.map(|key| parser.parse(key)))
    }

    /// Closes the windows before `end`. The panes that are in any of them enter the dataflow.
    fn advance(&mut self, end: i64) -> Result<(), StepError> {
        let (functions, converter) = (self.step.functions.clone(), self.converter()?);
        let (mut updates, mut terms) = (Vec::<Update>::new(), vec![Vec::new(); functions.accumulators.len()]);
        while let Some(entry) = self.panes.first_entry().filter(|entry| entry.key().0 < end) {
            let ((first, last), mut pane) = entry.remove_entry();
            let keys = pane.seal(&self.step.key_types, |_| (0.0, 1.0))?;
            let keys = (!keys.is_empty()).then(|| converter.convert_columns(&keys)).transpose()?;
            for group in 0..pane.groups() {
                pane.terms(group as u32, &mut terms);
                let key = keys.as_ref().map_or(Vec::new(), |keys| keys.row(group).data().to_vec());
                let mut add = |item: Item, amount: i128| {
                    let amount = ((key.clone(), item), amount);
                    if last + 1 >= end {
                        self.entered.entry(stamp(last + 1)).or_default().push(amount.clone());
                    }
                    updates.extend(between(amount, stamp(first), stamp(last + 1)));
                };
                // This keeps a group alive whose other amounts are all zero.
                add((u32::MAX, 0), 1);
                for (accumulator, (terms, (kept, _))) in (0..).zip(terms.iter().zip(&functions.accumulators))
                {
                    let parts = terms.iter().flat_map(|&term| {
                        if *kept == Kept::Sum { exact_sum::split(term) } else { [term, (0, 0)] }
                    });
                    parts
                        .filter(|term| term.1 != 0)
                        .for_each(|(tag, amount)| add((accumulator, tag), amount));
                }
            }
        }
        self.entered = self.entered.split_off(&stamp(end));
        let mut changes = self.dataflow().advance(updates, stamp(end))?;
        changes.sort_unstable_by_key(|&(_, window, change)| (window, change));
        self.closed.push_back((changes.into(), stamp(end)));
        Ok(())
    }

    /// Moves on to the next closed window that has a group still to emit, if there is one.
    fn seek(&mut self) -> bool {
        while let Some((changes, end)) = self.closed.front_mut() {
            if self.current.is_empty() {
                self.window = changes.front().map_or(*end, |change| change.1);
            }
            if self.window >= *end {
                self.closed.pop_front();
                continue;
            }
            while let Some(((key, results), _, change)) =
                changes.pop_front_if(|change| change.1 == self.window)
            {
                if change > 0 {
                    self.current.insert(key, results)
                } else {
                    self.current.remove(&key)
                };
            }
            if self.current.range((self.cursor.clone(), Bound::Unbounded)).next().is_some() {
                return true;
            }
            (self.window, self.cursor) = (self.window + 1, Bound::Unbounded);
        }
        false
    }
}

fn reduce(functions: &Functions, items: &[(Item, i128)]) -> differential::Results {
    let mut terms = vec![Vec::new(); functions.accumulators.len()];
    for &((accumulator, tag), amount) in items {
        terms.get_mut(accumulator as usize).into_iter().for_each(|terms| terms.push((tag, amount)));
    }
    (0..functions.len()).map(|function| functions.result(function, &terms)).collect()
}

impl Serial for Windows {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        // Each replication runs through time anew.
        if std::mem::replace(&mut self.replication, batch.replication) != batch.replication
            && self.step.by.iter().any(|name| name == "replication")
        {
            self.close()?;
        }
        let (mut rows, given) = (self.step.rows(batch, status)?, batch.column(&self.clock.column)?);
        status.skip(given.nulls());
        let (opened, times) = (self.open_from, cast(given, &DataType::Int64)?);
        // Runs of rows, each with its first and last windows.
        let mut runs = Vec::<((i64, i64), u32, u32)>::new();
        let (times, mut row) = (times.as_primitive::<Int64Type>(), 0);
        while row < times.len() {
            let (time, mut end) = (times.value(row), row + 1);
            match times.is_valid(row).then(|| self.clock.windows(time)).flatten() {
                _ if !status.is_good(row) => {}
                None => status.report(row, &self.clock.column, Fault::WindowRange),
                Some((first, last)) if first > last => self.open_from = self.open_from.max(first),
                Some((first, _)) if first < self.open_from => {
                    status.report(row, &self.clock.column, Fault::Late)
                }
                Some((first, last)) => {
                    let (alike, later) = (self.clock.alike(time), &times.values()[end..]);
                    end += (end..)
                        .zip(later)
                        .take_while(|&(row, time)| {
                            alike.contains(time) && status.is_good(row) && times.is_valid(row)
                        })
                        .count();
                    self.open_from = first;
                    runs.push(((first, last), row as u32, end as u32));
                }
            }
            row = end;
        }
        runs.sort_unstable();
        let mut done = runs.first().map_or(0, |run| run.1 as usize);
        if runs.windows(2).any(|pair| pair[0].2 != pair[1].1) {
            (rows, done) = (rows.take(runs.iter().flat_map(|&(_, start, end)| start..end).collect())?, 0);
        }
        for same in runs.chunk_by(|a, b| a.0 == b.0) {
            let count: usize = same.iter().map(|&(_, start, end)| (end - start) as usize).sum();
            let pane = self.panes.entry(same[0].0).or_insert_with(|| Pane::new(&self.step.functions));
            pane.add(&self.step.functions, &rows.slice(done..done + count))?;
            done += count;
        }
        if self.open_from > opened { self.advance(self.open_from) } else { Ok(()) }
    }

    fn close(&mut self) -> Result<(), StepError> {
        if self.dataflow.is_some() {
            self.advance(i64::MAX)?;
        }
        (self.dataflow, self.open_from) = (None, i64::MIN);
        self.entered.clear();
        Ok(())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        let (most, mut results) = (size.rows_of(32 * self.step.fields.len()), Results::new(&self.step, 0));
        let (mut starts, mut keys) = (Vec::new(), Vec::new());
        while starts.len() < most && self.seek() {
            for (key, values) in
                self.current.range((self.cursor.clone(), Bound::Unbounded)).take(most - starts.len())
            {
                starts.push(i64::MIN.wrapping_add_unsigned(self.window) * self.clock.slide);
                keys.push(key.clone());
                results.push(|function| values[function]);
            }
            self.cursor = keys.last().cloned().map_or(Bound::Unbounded, Bound::Excluded);
        }
        if starts.is_empty() {
            return Ok(None);
        }
        let times = |offset: i64| {
            from_int64(
                &Int64Array::from_iter_values(starts.iter().map(|start| start + offset)),
                &self.clock.data_type,
            )
        };
        let (window, keys) = ([times(0)?, times(self.clock.size)?], self.key_columns(keys.iter())?);
        Ok(Some(results.finish(&self.step, &window, &keys, starts.len(), &mut self.emitted)?))
    }

    /// Keys are saved as columns, as Arrow may change how it turns them into bytes.
    fn save(&self) -> Result<Vec<u8>, StepError> {
        let entered =
            self.entered.iter().flat_map(|(&until, all)| all.iter().map(move |amount| (amount, until)));
        let (keys, amounts): (Vec<_>, Vec<_>) =
            entered.map(|(((key, item), amount), until)| (key, (*item, *amount, until))).unzip();
        let keys = Stored::columns(self.key_columns(keys.into_iter())?, amounts.len())?;
        saved::encode(&(self.replication, self.open_from, &self.panes, self.emitted, keys, amounts))
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let (keys, amounts): (Stored, Vec<(Item, i128, u64)>);
        (self.replication, self.open_from, self.panes, self.emitted, keys, amounts) = saved::decode(saved)?;
        if self.open_from == i64::MIN {
            return Ok(());
        }
        let (keys, converter) = (keys.0.columns(), self.converter()?);
        let keys = (!keys.is_empty()).then(|| converter.convert_columns(keys)).transpose()?;
        // All enters in the last window that closed, whose results are kept but not given again.
        let (end, mut updates) = (stamp(self.open_from), Vec::new());
        for (at, (item, amount, until)) in amounts.into_iter().enumerate() {
            let amount =
                ((keys.as_ref().map_or(Vec::new(), |keys| keys.row(at).data().to_vec()), item), amount);
            self.entered.entry(until).or_default().push(amount.clone());
            updates.extend(between(amount, end - 1, until));
        }
        self.current =
            self.dataflow().advance(updates, end)?.into_iter().map(|(results, ..)| results).collect();
        self.window = end;
        Ok(())
    }
}
