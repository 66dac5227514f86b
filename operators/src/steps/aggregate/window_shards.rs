//! Windows that are spread over workers by key.
//!
//! The worker that has a batch sums it up into cells, as if it were the whole input, and sends each
//! cell to its key's shard. Every shard is told how far the batch moves time, so all close the same
//! windows. Whether a row is late depends only on its pane, so a shard drops late cells whole.

use arrow::array::{Array, Int64Array};
use serde::{Deserialize, Serialize};

use super::cells::Share;
use super::clock::Clock;
use super::windows::{Pass, Windows};
use crate::Fault;
use crate::columns::least;
use crate::columns::order::{sort_keys, stable_order};
use crate::random::RowNumbers;
use crate::step::{Batch, BatchSize, Join, Parcel, Router, RowStatus, Serial, Shard, StepError};

#[derive(Serialize, Deserialize)]
enum Request {
    Rows {
        replication: u64,
        cells: Box<Share>,
        /// The first window that the batch leaves open.
        first_open: i64,
        /// The window after the last that it has a row in.
        end: i64,
    },
    End,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    /// The first window that was open before the batch.
    first_open: i64,
    /// The shard's earlier results.
    emitted: u64,
    /// The last results of the replication before, and then those of the batch's own.
    results: [Vec<Batch>; 2],
}

impl Windows {
    fn drain(&mut self) -> Result<Vec<Batch>, StepError> {
        std::iter::from_fn(|| self.emit(usize::MAX).transpose()).collect()
    }
}

impl Router for Windows {
    fn assign(&mut self, shard: Shard) {
        self.shard = shard;
    }

    fn ask(
        &self,
        batch: Option<&Batch>,
        status: &mut RowStatus,
        shards: usize,
        size: BatchSize,
    ) -> Result<(Vec<Parcel>, Join), StepError> {
        let mut times = Int64Array::new_null(0);
        let requests = match batch {
            None => (0..shards).map(|_| Parcel::new(Request::End)).collect(),
            Some(batch) => {
                let mut alone = Self::new(self.step.clone(), self.clock.clone());
                alone.push(&Batch { replication: 0, ..batch.clone() }, status)?;
                times = self.clock.ticks(batch.column(&self.clock.column)?)?;
                let Pass { cells, closed, end } = alone.current;
                let request = |cells| Request::Rows {
                    replication: batch.replication,
                    cells: Box::new(cells),
                    first_open: closed.end,
                    end,
                };
                cells.divide(shards)?.into_iter().map(request).map(Parcel::new).collect()
            }
        };
        let clock = self.clock.clone();
        let keys = self.step.by.len();
        let batch_rows = size.rows_of(32 * self.step.fields.len());
        let join: Join = Box::new(move |answers, status, out| {
            let mut answers = answers.into_iter().map(Parcel::open).collect::<Result<Vec<Answer>, _>>()?;
            report_late(&clock, &times, answers[0].first_open, status);
            let mut emitted: u64 = answers.iter().map(|answer| answer.emitted).sum();
            for pass in 0..2 {
                let pieces = answers.iter_mut().flat_map(|answer| std::mem::take(&mut answer.results[pass]));
                let Some(mut merged) = merge(pieces.collect(), keys)? else { continue };
                merged.origin_rows = RowNumbers::From(emitted);
                emitted += merged.rows() as u64;
                let starts = (0..merged.rows()).step_by(batch_rows);
                out.extend(starts.map(|start| merged.slice(start..merged.rows().min(start + batch_rows))));
            }
            Ok(())
        });
        Ok((requests, join))
    }

    fn answer(&mut self, request: Parcel) -> Result<Parcel, StepError> {
        let emitted = self.emitted;
        let Request::Rows { replication, cells, first_open, end } = request.open()? else {
            self.close()?;
            return Ok(Parcel::new(Answer {
                first_open: i64::MIN,
                emitted,
                results: [self.drain()?, Vec::new()],
            }));
        };
        self.enter(replication)?;
        let earlier = self.drain()?;
        let pass = &mut self.current;
        let open_before = pass.closed.end;
        pass.cells.absorb(*cells, open_before)?;
        pass.closed.end = open_before.max(first_open);
        pass.end = pass.end.max(end);
        Ok(Parcel::new(Answer { first_open: open_before, emitted, results: [earlier, self.drain()?] }))
    }
}

/// Marks the rows whose windows had closed before their batch.
fn report_late(clock: &Clock, times: &Int64Array, first_open: i64, status: &mut RowStatus) {
    let earliest = least(times).and_then(|time| clock.pane(time));
    if earliest.is_some_and(|pane| pane.first >= first_open) {
        return;
    }
    for row in (0..times.len()).filter(|&row| times.is_valid(row)) {
        if clock.pane(times.value(row)).is_some_and(|pane| pane.first <= pane.last && pane.first < first_open)
        {
            status.report(row, &clock.column, Fault::Late);
        }
    }
}

/// The shards' results in one order: by the window's start, and then by the `keys` columns after its end.
fn merge(mut pieces: Vec<Batch>, keys: usize) -> Result<Option<Batch>, StepError> {
    if pieces.len() <= 1 {
        return Ok(pieces.pop());
    }
    let all = Batch::concat(&pieces)?;
    let columns = all.data.columns();
    let order = stable_order(&sort_keys(&[&columns[..1], &columns[2..2 + keys]].concat(), &[])?);
    Ok(Some(all.take(order)?))
}
