//! A stable external merge sort.
//!
//! Rows are held until they fill the budget, and are then sorted and spilled as a *run*. Runs are in
//! the order of the input, so of equal rows the one in the earlier run comes first.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::row::Rows;

use super::key::SortKey;
use crate::columns::{Stored, memory};
use crate::step::{BatchSize, Block, Spill, StepError, saved};
use crate::threads::map_on_threads;

/// The most runs that are merged at once. A block of each takes half of the budget in all.
const FAN_IN: usize = 64;
const LEAST_BLOCK_BYTES: usize = 16 << 10;
/// Offsets into text and lists, and the positions of rows, may reach at most twice this.
const MOST_OFFSET: usize = 1 << 30;
/// What a held row, and a column of a held batch, cost besides their values.
const ROW_BYTES: usize = 16;
const COLUMN_BYTES: usize = 512;
const MEASURED_ROWS: usize = 4096;
/// The most ranges that each thread sorts in one go. They are copied, so they are a small share of all too.
const RANGES_PER_THREAD: usize = 8;

type Run = VecDeque<Block>;

pub(super) struct Sorter {
    key: SortKey,
    /// Without one, all rows stay in memory.
    pub(super) spill: Option<Arc<dyn Spill>>,
    pub(super) threads: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    /// No offset or position in the held rows is above this once they are joined.
    held_offsets: usize,
    runs: Vec<Run>,
    /// What is being given out: the rows that come next, and the ranges of keys or the runs that hold the others.
    sorted: VecDeque<RecordBatch>,
    ranges: VecDeque<Vec<RecordBatch>>,
    merging: Vec<Cursor>,
}

/// The place that a merge has reached in a run.
struct Cursor {
    later: Run,
    rows: RecordBatch,
    keys: Rows,
    next: usize,
}

impl Sorter {
    pub(super) fn new(key: SortKey) -> Self {
        Self {
            key,
            spill: None,
            threads: 1,
            held: Vec::new(),
            held_bytes: 0,
            held_offsets: 0,
            runs: Vec::new(),
            sorted: VecDeque::new(),
            ranges: VecDeque::new(),
            merging: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, rows: RecordBatch) -> Result<(), StepError> {
        self.held_bytes +=
            memory::batch_bytes(&rows) + ROW_BYTES * rows.num_rows() + COLUMN_BYTES * rows.num_columns();
        let with_offsets = rows.columns().iter().filter(|column| !column.data_type().is_primitive());
        self.held_offsets +=
            rows.num_rows() + with_offsets.map(|column| memory::bytes(column)).sum::<usize>();
        self.held.push(rows);
        let is_full =
            |spill: &Arc<dyn Spill>| self.held_bytes > spill.budget() || self.held_offsets > MOST_OFFSET;
        if let Some(spill) = self.spill.clone().filter(is_full) {
            self.divide_held()?;
            self.write_run(spill.as_ref())?;
        }
        Ok(())
    }

    /// Ends the input, so that [`pull`](Self::pull) gives all rows.
    pub(super) fn close(&mut self) -> Result<(), StepError> {
        self.divide_held()?;
        let Some(spill) = self.spill.clone().filter(|_| !self.runs.is_empty()) else { return Ok(()) };
        self.write_run(spill.as_ref())?;
        while self.runs.len() > FAN_IN {
            for runs in std::mem::take(&mut self.runs).chunks(FAN_IN) {
                self.begin_merge(runs.to_vec())?;
                self.write_run(spill.as_ref())?;
            }
        }
        let runs = std::mem::take(&mut self.runs);
        self.begin_merge(runs)
    }

    pub(super) fn pull(&mut self, size: BatchSize) -> Result<Option<RecordBatch>, StepError> {
        if self.sorted.is_empty() {
            let count = (self.ranges.len() / 8).clamp(self.threads, RANGES_PER_THREAD * self.threads);
            let ranges = self.ranges.drain(..self.ranges.len().min(count)).collect();
            let sorted = map_on_threads(self.threads, ranges, |range| self.key.sort(range));
            self.sorted = sorted.into_iter().collect::<Result<_, _>>()?;
        }
        let next = self.sorted.pop_front().map_or_else(|| self.merge_next(), |rows| Ok(Some(rows)))?;
        let Some(rows) = next else { return Ok(None) };
        let all = rows.num_rows();
        // Measuring all that is left for each batch could take time in proportion to the square of the rows.
        let measured = rows.slice(0, all.min(MEASURED_ROWS));
        let count = size.rows_of(memory::batch_bytes(&measured) / measured.num_rows().max(1)).min(all);
        if count < all {
            self.sorted.push_front(rows.slice(count, all - count));
        }
        Ok(Some(rows.slice(0, count)))
    }

    pub(super) fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&(&self.runs, self.held.iter().cloned().map(Stored).collect::<Vec<_>>()))
    }

    pub(super) fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let held: Vec<Stored>;
        (self.runs, held) = saved::decode(saved)?;
        held.into_iter().try_for_each(|Stored(rows)| self.push(rows))
    }

    fn divide_held(&mut self) -> Result<(), ArrowError> {
        self.held_bytes = 0;
        self.held_offsets = 0;
        self.ranges = self.key.divide(std::mem::take(&mut self.held), self.threads)?;
        Ok(())
    }

    /// Spills all that [`pull`](Self::pull) gives.
    fn write_run(&mut self, spill: &dyn Spill) -> Result<(), StepError> {
        let bytes = (spill.budget().min(MOST_OFFSET) / (2 * FAN_IN)).max(LEAST_BLOCK_BYTES);
        let mut run = Run::new();
        while let Some(rows) = self.pull(BatchSize { rows: usize::MAX, bytes })? {
            run.push_back(spill.write(rows)?);
        }
        self.runs.push(run);
        Ok(())
    }

    fn begin_merge(&mut self, runs: Vec<Run>) -> Result<(), StepError> {
        self.merging =
            runs.into_iter().filter_map(|run| self.open(run).transpose()).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// A cursor at the first block of a run, if it has any.
    fn open(&self, mut run: Run) -> Result<Option<Cursor>, StepError> {
        let Some((block, spill)) = run.pop_front().zip(self.spill.as_ref()) else { return Ok(None) };
        let rows = spill.read(block)?;
        Ok(Some(Cursor { later: run, keys: self.key.of(&rows)?, rows, next: 0 }))
    }

    /// The rows of all runs up to the end of the block that ends first. No unread row comes before them.
    fn merge_next(&mut self) -> Result<Option<RecordBatch>, StepError> {
        let ends = self.merging.iter().map(|cursor| cursor.keys.row(cursor.rows.num_rows() - 1).data());
        let Some((bound, bounding_run)) = ends.zip(0..).min() else { return Ok(None) };
        let bound = bound.to_vec();
        let mut pieces = Vec::new();
        for (run, mut cursor) in std::mem::take(&mut self.merging).into_iter().enumerate() {
            let is_due = |row| (cursor.keys.row(row).data(), run) <= (&bound[..], bounding_run);
            let mut end = cursor.next;
            let mut too_far = cursor.rows.num_rows();
            while end < too_far {
                let middle = end.midpoint(too_far);
                if is_due(middle) { end = middle + 1 } else { too_far = middle }
            }
            pieces.extend((end > cursor.next).then(|| cursor.rows.slice(cursor.next, end - cursor.next)));
            cursor.next = end;
            let rest = if end < cursor.rows.num_rows() { Some(cursor) } else { self.open(cursor.later)? };
            self.merging.extend(rest);
        }
        Ok(Some(self.key.sort(pieces)?))
    }
}
