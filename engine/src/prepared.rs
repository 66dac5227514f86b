//! A pipeline that runs on the caller's thread, one batch at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use sortilege_operators::step::{Batch, BatchSize};

use crate::cascade::Cascade;
use crate::{Control, Error, Job, Output, Plan, Result};

/// A checked pipeline for a request path. It gives the values of a full run: rows are counted
/// across calls, and scans carry on. Groups and windows close with each call.
pub struct Prepared {
    plan: Plan,
    cascade: Cascade,
    origin: Arc<str>,
    rows: u64,
}

impl Prepared {
    /// Checks `job` against the schema of the batches to come.
    pub fn new(job: &Job, schema: &Schema, output: &Output) -> Result<Self> {
        if job.replications.is_some() {
            return Err(Error::invalid("replications", "a prepared pipeline cannot replay its input"));
        }
        let plan = Plan::new(job, schema, std::slice::from_ref(output))?;
        // The caller gets one batch back, so cutting one that is not huge would only add a copy.
        let size = BatchSize { rows: usize::MAX, bytes: 1 << 29 };
        let cascade = Cascade::new(&plan.nodes, None, size, Control::default());
        Ok(Self { plan, cascade, origin: "the input".into(), rows: 0 })
    }

    /// The schema of the results.
    pub fn schema(&self) -> &SchemaRef {
        &self.plan.taps[0].schema
    }

    /// The seed in use.
    pub fn seed(&self) -> u64 {
        self.plan.seed()
    }

    /// Runs the steps on one batch.
    pub fn process(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let data = crate::source::conform(batch, &self.plan.input)
            .map_err(|cause| Error::read(&self.origin, cause))?;
        self.cascade.feed_one(Batch::numbered(data, self.origin.clone(), self.rows));
        self.cascade.close();
        self.rows += batch.num_rows() as u64;
        let mut results = Vec::new();
        while let Some(batch) = self.cascade.next()? {
            if batch.rows() > 0 {
                results.push(self.plan.taps[0].project(&batch)?);
            }
        }
        match results.len() {
            1 => Ok(results.remove(0)),
            _ => concat_batches(self.schema(), &results).map_err(|cause| Error::step("sink", cause)),
        }
    }
}
