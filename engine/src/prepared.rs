//! A pipeline that runs on the caller's thread, one batch at a time.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use sortilege_operators::columns::memory::batch_bytes;
use sortilege_operators::step::{Batch, BatchSize};

use crate::cascade::Cascade;
use crate::{Control, Error, Job, Output, Plan, Result, state};

/// The caller gets one batch back, so cutting one that is not huge would only add a copy.
const SIZE: BatchSize = BatchSize { rows: usize::MAX, bytes: 1 << 29 };
const ORIGIN: &str = "the input";

/// A checked pipeline for a request path. It gives the values of a full run: rows are counted
/// across calls, and scans carry on. Groups and windows close with each call.
pub struct Prepared {
    plan: Plan,
    /// Never locked: it only lets threads share `self` for `process_at`.
    cascade: Mutex<Cascade>,
    control: Control,
    rows: u64,
}

impl Prepared {
    /// Checks `job` against the schema of the batches to come.
    pub fn new(job: &Job, schema: &Schema, output: &Output) -> Result<Self> {
        if job.replications.is_some() {
            return Err(Error::invalid("replications", "a prepared pipeline cannot replay its input"));
        }
        let plan = Plan::new(job, schema, std::slice::from_ref(output))?;
        plan.open_device()?;
        let control = Control::default();
        Ok(Self { cascade: cascade(&plan, &control).into(), plan, control, rows: 0 })
    }

    /// The schema of the results.
    pub fn schema(&self) -> &SchemaRef {
        &self.plan.taps[0].schema
    }

    /// The seed in use.
    pub fn seed(&self) -> u64 {
        self.plan.seed()
    }

    /// The bad rows so far under `on_error = "null"`, those that a step has left out included.
    pub fn bad_rows(&self) -> u64 {
        self.control.bad_rows()
    }

    /// Runs the steps on one batch.
    pub fn process(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.begin(batch)?.finish()
    }

    /// As [`process`](Self::process), for a caller that must bound the work of a request.
    pub fn begin(&mut self, batch: &RecordBatch) -> Result<Answer<'_>> {
        let first_row = self.rows;
        self.rows = self.rows.wrapping_add(batch.num_rows() as u64);
        Answer::begin(&self.plan, self.cascade.get_mut(), batch, first_row)
    }

    /// If no row's result depends on other rows, about how many bytes the steps read and write
    /// for this batch. Its slices can then go to [`process_at`](Self::process_at) side by side.
    pub fn divisible_bytes(&self, batch: &RecordBatch) -> Option<usize> {
        let rows = Batch::numbered(batch.clone(), ORIGIN.into(), 0);
        self.plan.nodes.iter().try_fold(batch_bytes(batch), |bytes, node| {
            (!node.has_state()).then(|| bytes.saturating_add(node.output_bytes(&rows)))
        })
    }

    /// Runs the steps on rows numbered from `first_row`, with no state before or after.
    pub fn process_at(&self, batch: &RecordBatch, first_row: u64) -> Result<RecordBatch> {
        Answer::begin(&self.plan, &mut cascade(&self.plan, &self.control), batch, first_row)?.finish()
    }
}

fn cascade(plan: &Plan, control: &Control) -> Cascade {
    Cascade::new(&plan.nodes, state::slots(&plan.nodes), None, SIZE, control.clone())
}

/// The work on one batch. Dropping it unfinished is as a failure of that batch.
pub struct Answer<'a> {
    plan: &'a Plan,
    cascade: &'a mut Cascade,
    results: Vec<RecordBatch>,
}

impl<'a> Answer<'a> {
    fn begin(plan: &'a Plan, cascade: &'a mut Cascade, batch: &RecordBatch, first_row: u64) -> Result<Self> {
        let data = crate::source::conform(batch, &plan.input).map_err(|cause| Error::read(ORIGIN, cause))?;
        cascade.feed_one(Batch::numbered(data, ORIGIN.into(), first_row));
        cascade.close();
        Ok(Self { plan, cascade, results: Vec::new() })
    }

    /// Works on until the steps would have made about `bytes` of lists and new rows in all, and says
    /// whether all is done.
    pub fn advance(&mut self, bytes: Option<usize>) -> Result<bool> {
        self.cascade.allow(bytes);
        while let Some(batch) = self.cascade.next()? {
            if batch.rows() > 0 {
                self.results.push(self.plan.taps[0].project(&batch)?);
            }
        }
        Ok(self.cascade.is_drained())
    }

    /// Does any work that is left, and gives the result.
    pub fn finish(mut self) -> Result<RecordBatch> {
        self.advance(None)?;
        match self.results.len() {
            1 => Ok(self.results.remove(0)),
            _ => concat_batches(&self.plan.taps[0].schema, &self.results)
                .map_err(|cause| Error::step("sink", cause)),
        }
    }
}

impl Drop for Answer<'_> {
    fn drop(&mut self) {
        if !self.cascade.is_drained() {
            self.cascade.abandon();
        }
    }
}
