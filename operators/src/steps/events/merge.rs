//! The events of many rows in the order of their times.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::{Rows, Step};
use crate::columns::memory;
use crate::step::{Batch, BatchSize, RowStatus, Serial, SerialStep, StepError, saved};

/// The events that all cursors together make ahead, and the fewest and the most that one does.
const LOOKAHEAD: usize = 1 << 16;
const CURSOR_EVENTS: [usize; 2] = [8, 2048];
/// The events in a batch, which then stay in cache for the steps after it.
const BATCH_ROWS: usize = 1 << 14;
/// A refill counts as this many events, so that a long stretch without any is given up in time.
const REFILL_COST: usize = 16;

/// The rows of one replication.
#[derive(Default, Serialize, Deserialize)]
struct Merge {
    /// In one piece once events are being made.
    rows: Vec<Batch>,
    cursors: Vec<Cursor>,
    /// The cursors that have not ended, by their next times.
    #[serde(skip)]
    queue: Option<BinaryHeap<Reverse<(i64, u32)>>>,
    /// The rows that have been given a row with a null time, if they were to have one.
    closed: usize,
    /// Whether each row has a null setting.
    is_null: Vec<bool>,
}

struct Merging {
    step: Arc<Step>,
    current: Merge,
    /// Those whose input has ended, to be given out in full.
    ended: VecDeque<Merge>,
    /// How many more events `current` may give.
    quota: usize,
    /// Rows that are bad, or that are null where the stream has no end to put them at.
    ready: Option<Batch>,
}

impl SerialStep for Step {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        Box::new(Merging {
            step: self,
            current: Merge::default(),
            ended: VecDeque::new(),
            quota: 0,
            ready: None,
        })
    }
}

impl Merge {
    fn is_exhausted(&self) -> bool {
        self.closed == self.cursors.len()
    }

    /// The next rows, and the work that they took.
    fn next(&mut self, step: &Step, size: BatchSize) -> Result<(Batch, usize), StepError> {
        if self.rows.len() > 1 {
            self.rows = vec![Batch::concat(&self.rows)?];
        }
        let parents = &self.rows[0];
        let most = (LOOKAHEAD / self.cursors.len()).clamp(CURSOR_EVENTS[0], CURSOR_EVENTS[1]);
        let waiting =
            (0..).zip(&self.cursors).filter_map(|(row, cursor)| Some(Reverse((cursor.next_time()?, row))));
        let queue = self.queue.get_or_insert_with(|| waiting.collect());
        let wanted = size.rows_of(48 + memory::batch_bytes(&parents.data) / parents.rows()).min(BATCH_ROWS);
        let mut rows = Rows::with_capacity(wanted);
        let mut work = 0;
        while work < wanted {
            let is_alone = queue.len() == 1;
            let Some(mut top) = queue.peek_mut() else { break };
            let Reverse((time, row)) = &mut *top;
            let cursor = &mut self.cursors[*row as usize];
            if is_alone && !cursor.made.is_empty() {
                let events = cursor.made.take(wanted - work);
                rows.extend(*row, events);
                work += events.0.len();
            } else if let Some(event) = cursor.made.pop() {
                rows.push(*row, event);
                work += 1;
            } else {
                cursor.refill(most);
                work += REFILL_COST + 1;
            }
            match cursor.next_time() {
                Some(next) => *time = next,
                None => drop(PeekMut::pop(top)),
            }
        }
        // Null times come last, as in `sort`.
        while queue.is_empty()
            && work < wanted
            && let Some(cursor) = self.cursors.get(self.closed)
        {
            if self.is_null[self.closed] || (step.keep_empty && !cursor.has_had_events) {
                rows.push_placeholder(self.closed as u32, cursor);
                work += 1;
            }
            self.closed += 1;
        }
        Ok((step.events(parents, rows)?, work))
    }
}

impl Serial for Merging {
    fn push(&mut self, batch: &Batch, _: &mut RowStatus) -> Result<(), StepError> {
        if self.current.rows.first().is_some_and(|rows| rows.replication != batch.replication) {
            self.close()?;
        }
        let mut status = RowStatus::new(batch.rows());
        let cursors = self.step.cursors(batch, &mut status)?;
        let good = status.nulls().unwrap_or_else(|| NullBuffer::new_valid(batch.rows()));
        let mut faults = status.into_bad_rows();
        let mut is_early: Vec<_> = good.iter().map(|good| !good && self.step.interval.is_endless()).collect();
        faults.iter().for_each(|bad| is_early[bad.row] = true);
        let mut early = Rows::default();
        (0..batch.rows())
            .filter(|&row| is_early[row])
            .for_each(|row| early.push_placeholder(row as u32, &cursors[row]));
        faults
            .iter_mut()
            .for_each(|bad| bad.row = early.parents.partition_point(|&row| (row as usize) < bad.row));
        self.ready = Some(Batch { faults, ..self.step.events(batch, early)? });

        let later: Vec<_> = (0..batch.rows() as u32).filter(|&row| !is_early[row as usize]).collect();
        self.current.is_null.extend(later.iter().map(|&row| good.is_null(row as usize)));
        self.current.cursors.extend(
            cursors.into_iter().zip(is_early).filter_map(|(cursor, is_early)| (!is_early).then_some(cursor)),
        );
        match later.len() {
            0 => {}
            all if all == batch.rows() => self.current.rows.push(batch.clone()),
            _ => self.current.rows.push(batch.take(later)?),
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), StepError> {
        self.ended.push_back(std::mem::take(&mut self.current));
        Ok(())
    }

    fn generate(&mut self, rows: usize) -> Result<bool, StepError> {
        self.quota = rows;
        Ok(!self.current.is_exhausted())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        while self.ended.pop_front_if(|merge| merge.is_exhausted()).is_some() {}
        if let Some(merge) = self.ended.front_mut() {
            return Ok(Some(merge.next(&self.step, size)?.0));
        }
        if self.ready.is_some() || self.quota == 0 || self.current.is_exhausted() {
            return Ok(self.ready.take());
        }
        let (batch, work) =
            self.current.next(&self.step, BatchSize { rows: size.rows.min(self.quota), ..size })?;
        self.quota = self.quota.saturating_sub(work);
        Ok(Some(batch))
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&self.current)
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        saved::decode(saved).map(|merge| self.current = merge)
    }
}
