//! The state of `take` with `n`: the rows that have arrived first so far.
//!
//! Each worker keeps those of its own rows. They are merged on one at the end, as they are few.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Float64Type, UInt64Type};
use arrow::error::ArrowError;
use serde_bytes::ByteBuf;

use super::race::Race;
use super::sort::Packing;
use crate::columns::groups::Groups;
use crate::columns::{Stored, join_batches, memory, positions};
use crate::step::{
    Batch, BatchSize, Parcel, Reducer, RowStatus, Serial, SerialStep, Sharding, StepError, Survey, saved,
};

/// The columns that say when a row arrived, and where it stood in the input.
const TIME: &str = "\0time";
const ORDER: [&str; 3] = ["\0split", "\0piece", "\0row"];
/// Rows are dropped once they have doubled, and are this many more.
const SLACK_ROWS: usize = 4096;

pub(super) struct Step {
    pub(super) race: Race,
    pub(super) by: Vec<String>,
    pub(super) size: usize,
    pub(super) packing: Packing,
}

pub(super) struct Reservoir(pub(super) Arc<Step>);

impl SerialStep for Reservoir {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        Box::new(State { step: self.0.clone(), leaders: Leaders::default(), ready: None, emitted: 0 })
    }

    fn sharding(&self) -> Sharding {
        Sharding::Reduced
    }
}

#[derive(Default)]
struct Leaders {
    strata: Groups,
    /// For each stratum, the time after which a row can no longer be among the first.
    deadlines: Vec<f64>,
    held: Vec<RecordBatch>,
    /// The rows that are held, and those that were after some were last dropped.
    rows: usize,
    rows_kept: usize,
}

struct State {
    step: Arc<Step>,
    leaders: Leaders,
    ready: Option<RecordBatch>,
    emitted: u64,
}

/// Each row's place in the input.
fn order_of(rows: &RecordBatch) -> impl Fn(u32) -> [u64; 3] {
    let columns = ORDER.map(|name| rows[name].as_primitive::<UInt64Type>().values().clone());
    move |row| columns.each_ref().map(|column| column[row as usize])
}

impl Leaders {
    fn strata_of(&mut self, step: &Step, rows: &RecordBatch) -> Result<Vec<u32>, ArrowError> {
        let keys = rows.project(&positions(rows.schema_ref(), &step.by)?)?;
        let strata = self.strata.assign(keys.columns(), rows.num_rows())?;
        self.deadlines.resize(self.strata.count(), if step.size == 0 { -1.0 } else { f64::INFINITY });
        Ok(strata)
    }

    fn hold(&mut self, step: &Step, rows: RecordBatch) -> Result<(), ArrowError> {
        self.rows += rows.num_rows();
        self.held.push(rows);
        if self.rows > 2 * self.rows_kept + SLACK_ROWS { self.drop_late_rows(step) } else { Ok(()) }
    }

    /// Leaves at most one batch.
    fn drop_late_rows(&mut self, step: &Step) -> Result<(), ArrowError> {
        let Some(first) = self.held.first() else { return Ok(()) };
        let all = join_batches(first.schema_ref(), &self.held)?;
        let times = all[TIME].as_primitive::<Float64Type>().values();
        let order = order_of(&all);
        let mut entries: Vec<_> = self
            .strata_of(step, &all)?
            .into_iter()
            .zip(times.iter().map(|time| time.to_bits()))
            .zip(0..)
            .collect();
        entries.sort_unstable_by_key(|((stratum, _), _)| *stratum);
        let mut kept = Vec::new();
        for stratum in entries.chunk_by_mut(|a, b| a.0.0 == b.0.0) {
            if stratum.len() >= step.size {
                let (_, &mut ((number, time), _), _) = stratum
                    .select_nth_unstable_by(step.size - 1, |a, b| {
                        a.0.cmp(&b.0).then_with(|| order(a.1).cmp(&order(b.1)))
                    });
                self.deadlines[number as usize] = f64::from_bits(time);
            }
            kept.extend(stratum.iter().take(step.size).map(|&(_, row)| row));
        }
        self.rows = kept.len();
        self.rows_kept = kept.len();
        let kept = take_record_batch(&all, &UInt32Array::from(kept))?;
        self.held = vec![memory::without_spare_text(&kept)?];
        Ok(())
    }
}

impl State {
    fn absorb_rows(&mut self, pieces: Vec<Stored>) -> Result<(), StepError> {
        Ok(pieces.into_iter().try_for_each(|Stored(rows)| self.leaders.hold(&self.step, rows))?)
    }
}

impl Serial for State {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        let strata = self.leaders.strata_of(&self.step, &batch.data)?;
        let deadlines = &self.leaders.deadlines;
        let (rows, times): (Vec<_>, Vec<_>) = self
            .step
            .race
            .arrivals(batch, status, |row| deadlines[strata[row] as usize])?
            .into_iter()
            .unzip();
        if rows.is_empty() {
            return Ok(());
        }
        let places = [
            UInt64Array::from_value(batch.order.split, rows.len()),
            UInt64Array::from_value(batch.order.piece, rows.len()),
            rows.iter().map(|&row| batch.order.row + u64::from(row)).collect::<Vec<_>>().into(),
        ];
        let mut notes = vec![(TIME, Arc::new(Float64Array::from(times)) as ArrayRef)];
        notes.extend(ORDER.into_iter().zip(places.map(|column| Arc::new(column) as ArrayRef)));
        Ok(self.leaders.hold(&self.step, self.step.packing.pack(&batch.take(rows)?, notes)?)?)
    }

    fn close(&mut self) -> Result<(), StepError> {
        self.leaders.drop_late_rows(&self.step)?;
        if let Some(all) = std::mem::take(&mut self.leaders).held.pop() {
            let mut rows: Vec<_> = (0..all.num_rows() as u32).collect();
            let order = order_of(&all);
            rows.sort_by_cached_key(|&row| order(row));
            self.ready = Some(take_record_batch(&all, &UInt32Array::from(rows))?);
        }
        Ok(())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        let Some(all) = self.ready.take().filter(|all| all.num_rows() > 0) else { return Ok(None) };
        let count = size.rows_of(memory::batch_bytes(&all) / all.num_rows()).min(all.num_rows());
        self.ready = Some(all.slice(count, all.num_rows() - count));
        let batch = self.step.packing.unpack(all.slice(0, count), "the rows taken", self.emitted)?;
        self.emitted += count as u64;
        Ok(Some(batch))
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&self.leaders.held.iter().cloned().map(Stored).collect::<Vec<_>>())
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        self.absorb_rows(saved::decode(saved)?)
    }

    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        Some(self)
    }
}

impl Reducer for State {
    fn survey(&mut self, _: usize) -> Result<Survey, StepError> {
        Ok(Survey::default())
    }

    fn divide(&mut self, splitters: &[ByteBuf], _: &[ByteBuf]) -> Result<Vec<Parcel>, StepError> {
        self.leaders.drop_late_rows(&self.step)?;
        let mut held: Vec<_> = std::mem::take(&mut self.leaders).held.into_iter().map(Stored).collect();
        Ok((0..=splitters.len()).map(|_| Parcel::new(std::mem::take(&mut held))).collect())
    }

    fn absorb(&mut self, part: Parcel) -> Result<(), StepError> {
        self.absorb_rows(part.open()?)
    }
}
