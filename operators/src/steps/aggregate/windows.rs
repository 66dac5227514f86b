//! An aggregate in windows of time.
//!
//! Time is the greatest seen so far, row by row, so which rows are late does not depend on batching.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BooleanBufferBuilder, Int64Array};
use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};

use super::cells::Cells;
use super::clock::{Clock, Pane};
use super::format_1;
use super::step::Step;
use crate::fault::Fault;
use crate::step::{Batch, BatchSize, REPLICATION, RowStatus, Serial, StepError, saved};
use crate::step::{Router, Shard};

/// One run through time.
#[derive(Serialize, Deserialize)]
pub(super) struct Pass {
    pub(super) cells: Cells,
    /// The windows that have closed and have not been emitted.
    pub(super) closed: Range<i64>,
    /// The window after the last that a row is in.
    pub(super) end: i64,
}

impl Pass {
    fn new(step: &Step) -> Self {
        Self { cells: Cells::new(step), closed: i64::MIN..i64::MIN, end: i64::MIN }
    }
}

pub(super) struct Windows {
    pub(super) step: Arc<Step>,
    pub(super) clock: Clock,
    pub(super) shard: Shard,
    replication: u64,
    pub(super) current: Pass,
    /// Those whose input has ended.
    ended: VecDeque<Pass>,
    /// Results that are too many for one batch, and how many of them are out.
    ready: Option<(Batch, usize)>,
    pub(super) emitted: u64,
}

impl Windows {
    pub(super) fn new(step: Arc<Step>, clock: Clock) -> Self {
        Self {
            current: Pass::new(&step),
            step,
            clock,
            shard: Shard::WHOLE,
            replication: 0,
            ended: VecDeque::new(),
            ready: None,
            emitted: 0,
        }
    }

    /// Moves time on through a batch. Returns the rows that are in a window, and the panes of runs of them.
    fn place(
        &mut self,
        times: &Int64Array,
        status: &mut RowStatus,
    ) -> (Option<NullBuffer>, Vec<(Pane, usize)>) {
        let Self { clock, current, .. } = self;
        let mut kept = BooleanBufferBuilder::new(times.len());
        let mut runs = Vec::new();
        let mut row = 0;
        while row < times.len() {
            let mut latest = times.value(row);
            let mut end = row + 1;
            let runs_before = runs.len();
            match times.is_valid(row).then(|| clock.pane(latest)).flatten() {
                _ if !status.is_good(row) => {}
                None => status.report(row, &clock.column, Fault::WindowRange),
                Some(pane) if pane.first <= pane.last && pane.first < current.closed.end => {
                    status.report(row, &clock.column, Fault::Late)
                }
                Some(pane) => {
                    let alike = clock.times(pane);
                    while end < times.len()
                        && alike.contains(&times.value(end))
                        && status.is_good(end)
                        && times.is_valid(end)
                    {
                        latest = latest.max(times.value(end));
                        end += 1;
                    }
                    current.closed.end = current.closed.end.max(clock.first_open(latest, pane));
                    current.end = current.end.max(pane.last + 1);
                    // Where `slide` is more than `size`, a row may fall between two windows.
                    runs.extend((pane.first <= pane.last).then_some((pane, end - row)));
                }
            }
            kept.append_n(end - row, runs.len() > runs_before);
            row = end;
        }
        (Some(NullBuffer::new(kept.finish())).filter(|kept| kept.null_count() > 0), runs)
    }

    /// Each replication runs through time anew.
    pub(super) fn enter(&mut self, replication: u64) -> Result<(), StepError> {
        let is_new = std::mem::replace(&mut self.replication, replication) != replication;
        if is_new && self.step.by.iter().any(|name| name == REPLICATION) { self.close() } else { Ok(()) }
    }

    /// Takes in a saved state, or that part of it which belongs to this shard.
    fn restore(&mut self, replication: u64, pass: Pass, emitted: u64) -> Result<(), StepError> {
        self.replication = replication;
        self.emitted += if self.shard.index == 0 { emitted } else { 0 };
        if !self.clock.has_few_results() {
            self.current = pass;
            return Ok(());
        }
        self.current.closed = pass.closed;
        self.current.end = pass.end;
        Ok(self
            .current
            .cells
            .absorb(pass.cells.divide(self.shard.count)?.swap_remove(self.shard.index), i64::MIN)?)
    }

    /// The results of the next windows that have closed, if any have.
    pub(super) fn emit(&mut self, rows: usize) -> Result<Option<Batch>, StepError> {
        loop {
            while self.ended.pop_front_if(|pass| pass.closed.is_empty()).is_some() {}
            let pass = self.ended.front_mut().unwrap_or(&mut self.current);
            if pass.closed.is_empty() {
                return Ok(None);
            }
            let emitted = pass.cells.emit(&self.step, &mut pass.closed, self.clock.fill, rows)?;
            if !emitted.windows.is_empty() {
                let edges = self.clock.edges(&emitted.windows)?;
                return Ok(Some(self.step.output(
                    &edges,
                    &emitted.keys,
                    emitted.results,
                    emitted.windows.len(),
                    &mut self.emitted,
                )?));
            }
        }
    }
}

impl Serial for Windows {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        self.enter(batch.replication)?;
        let rows = self.step.rows(batch, status)?;
        let given = batch.column(&self.clock.column)?;
        status.skip(given.nulls());
        let (kept, runs) = self.place(&self.clock.ticks(given)?, status);
        let rows = rows.only(kept)?;
        if rows.len > 0 {
            let cells = &mut self.current.cells;
            let slots = cells.assign(&rows.keys, &runs)?;
            cells.accumulators.add(&self.step.columns.functions.recipes, &rows, &slots)?;
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), StepError> {
        let mut pass = std::mem::replace(&mut self.current, Pass::new(&self.step));
        pass.closed.end = pass.end;
        self.ended.push_back(pass);
        Ok(())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        let rows = size.rows_of(32 * self.step.fields.len());
        if self.ready.is_none() {
            self.ready = self.emit(rows)?.map(|batch| (batch, 0));
        }
        let Some((batch, done)) = self.ready.take() else { return Ok(None) };
        let end = batch.rows().min(done.saturating_add(rows));
        let piece = batch.slice(done..end);
        self.ready = (end < batch.rows()).then_some((batch, end));
        Ok(Some(piece))
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&(self.replication, &self.current, self.emitted))
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let (replication, pass, emitted) = saved::decode(saved)?;
        self.restore(replication, pass, emitted)
    }

    fn router(&mut self) -> Option<&mut dyn Router> {
        Some(self)
    }

    fn load_format_1(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let old: format_1::Windows = saved::decode(saved)?;
        let functions = &self.step.columns.functions;
        let mut pass = Pass::new(&self.step);
        let Pass { cells, closed, end } = &mut pass;
        *closed = old.open_from..old.open_from;
        if !old.amounts.is_empty() {
            let runs: Vec<_> = old
                .amounts
                .iter()
                .map(|amount| (Pane { first: old.open_from - 1, last: amount.last_window() }, 1))
                .collect();
            let slots = cells.assign(old.keys.0.columns(), &runs)?;
            let amounts = old.amounts.iter().zip(slots).map(|(amount, slot)| amount.of_group(slot));
            format_1::restore(functions, &mut cells.accumulators, amounts.collect(), |slot| slot);
            *end = runs.iter().map(|(pane, _)| pane.last + 1).fold(*end, i64::max);
        }
        for ((first, last), pane) in old.panes {
            let slots = cells.assign(&pane.groups.keys()?, &[(Pane { first, last }, pane.groups.count())])?;
            format_1::restore(functions, &mut cells.accumulators, pane.amounts(), |group| {
                slots[group as usize]
            });
            *end = (*end).max(last + 1);
        }
        self.restore(old.replication, pass, old.emitted)
    }
}
