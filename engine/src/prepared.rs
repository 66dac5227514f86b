//! A pipeline that runs on the caller's thread, one batch at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use sortilege_operators::columns::join_batches;
use sortilege_operators::columns::memory::batch_bytes;
use sortilege_operators::step::{Batch, BatchSize};

use crate::cascade::Cascade;
use crate::cascade::Shared;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::{Job, Output, OutputColumns};
use crate::key_check::KeyCheck;
use crate::plan::Plan;
use crate::state::{self, Slot};
use crate::versions::Versions;

/// The caller gets one batch back, so cutting one that is not huge would only add a copy.
const SIZE: BatchSize = BatchSize { rows: usize::MAX, bytes: 1 << 29 };
const ORIGIN: &str = "the input";

/// A checked pipeline for a request path. It gives the values of a full run: rows are counted
/// across calls, and scans carry on. Groups and windows close with each call, keys are checked within
/// it, and one that fails changes nothing.
pub struct Prepared {
    plan: Plan,
    versions: Versions,
    /// That of the results, with those versions.
    schema: SchemaRef,
    /// Never locked: it only lets threads share `self` for slices.
    session: Mutex<Session>,
    control: Control,
}

/// What lasts from one call to the next.
struct Session {
    cascade: Cascade,
    control: Control,
    /// Those of the current call, if the session checks them itself.
    keys: Option<Arc<KeyCheck>>,
    rows: u64,
}

fn key_check(plan: &Plan) -> Option<Arc<KeyCheck>> {
    plan.key_use.clone().map(|key| KeyCheck::new(key, false, None))
}

impl Session {
    fn new(plan: &Plan, control: &Control, keys: Option<Arc<KeyCheck>>) -> Self {
        Self::with_state(plan, state::slots(&plan.nodes), control, keys)
    }

    fn with_state(plan: &Plan, slots: Vec<Slot>, control: &Control, keys: Option<Arc<KeyCheck>>) -> Self {
        let cascade = Cascade::new(
            &plan.nodes,
            slots,
            SIZE,
            control.clone(),
            Shared { keys: keys.clone(), ..Shared::default() },
        );
        Self { cascade, control: control.clone(), keys, rows: 0 }
    }
}

impl Prepared {
    /// Checks `job` against the schema of the batches to come.
    pub fn new(job: &Job, schema: &Schema, output: &Output) -> Result<Self> {
        if job.replications.is_some() {
            return Err(Error::invalid("replications", "a prepared pipeline cannot replay its input"));
        }
        let mut job = job.clone();
        let versions = Versions::new(&mut job);
        let mut output = output.clone();
        if let OutputColumns::Listed(names) = &mut output.columns {
            names.retain(|name| !versions.is_column(name));
        }
        let plan = Plan::new(&job, &versions.schema(schema), &[output])?;
        if plan.is_endless() {
            return Err(Error::invalid(
                "the pipeline",
                "a request cannot be answered with a stream that never ends",
            ));
        }
        plan.open_device()?;
        let control = Control::default();
        let session = Session::new(&plan, &control, key_check(&plan)).into();
        Ok(Self { schema: versions.schema(&plan.taps[0].schema), session, plan, versions, control })
    }

    /// Goes on from the rows and the state of another, which was made for the same steps and schema
    /// but with other tables.
    pub fn take_over(&mut self, other: Self) {
        let old = other.session.into_inner();
        self.control = other.control;
        let session = Session::with_state(
            &self.plan,
            old.cascade.slots().to_vec(),
            &self.control,
            key_check(&self.plan),
        );
        self.session = Session { rows: old.rows, ..session }.into();
    }

    /// The schema of the results.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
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
        let session = self.session.get_mut();
        session.cascade.mark();
        session.keys.iter().for_each(|keys| drop(keys.take()));
        self.versions.pin();
        self.plan.histories().for_each(|history| history.end_epoch());
        Answer::begin(&self.plan, &self.versions, session, batch)
    }

    /// If no row's result depends on other rows, about how many bytes the steps read and write
    /// for this batch. Its slices can then be processed side by side.
    pub fn divisible_bytes(&self, batch: &RecordBatch) -> Option<usize> {
        let rows = Batch::numbered(batch.clone(), ORIGIN.into(), 0);
        self.plan.nodes.iter().try_fold(batch_bytes(batch), |bytes, node| {
            (!node.has_state()).then(|| bytes.saturating_add(node.output_bytes(&rows)))
        })
    }

    /// Runs the steps on rows numbered from `first_row`, with no state before or after.
    pub fn process_at(&self, batch: &RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let slices = self.slices();
        let result = slices.process_at(batch, first_row)?;
        slices.finish().map(|()| result)
    }

    /// For one input that is processed in slices, whose keys are checked together.
    pub fn slices(&self) -> Slices<'_> {
        self.plan.histories().for_each(|history| history.end_epoch());
        Slices { prepared: self, keys: key_check(&self.plan) }
    }
}

/// The work on the slices of one input, which threads may share.
pub struct Slices<'a> {
    prepared: &'a Prepared,
    keys: Option<Arc<KeyCheck>>,
}

impl Slices<'_> {
    /// As [`Prepared::process_at`].
    pub fn process_at(&self, batch: &RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let Prepared { plan, versions, control, .. } = self.prepared;
        let own = Control::default();
        let mut session =
            Session { keys: None, rows: first_row, ..Session::new(plan, &own, self.keys.clone()) };
        let result = Answer::begin(plan, versions, &mut session, batch)?.finish()?;
        control.count_bad(own.bad_rows() as usize);
        Ok(result)
    }

    /// Fails if two rows of the slices have one key.
    pub fn finish(self) -> Result<()> {
        self.keys.map_or(Ok(()), |keys| keys.verdict())
    }
}

/// The work on one batch. Dropping it unfinished is as a failure of that batch.
pub struct Answer<'a> {
    plan: &'a Plan,
    versions: &'a Versions,
    session: &'a mut Session,
    results: Vec<RecordBatch>,
    rows: u64,
    /// The bad rows before this batch, until it has succeeded.
    bad_rows_before: Option<u64>,
}

impl<'a> Answer<'a> {
    fn begin(
        plan: &'a Plan,
        versions: &'a Versions,
        session: &'a mut Session,
        batch: &RecordBatch,
    ) -> Result<Self> {
        let data = versions
            .append(batch.clone())
            .and_then(|batch| crate::source::conform(&batch, &plan.input))
            .map_err(|cause| Error::read(ORIGIN, cause))?;
        // Keys are checked within a request, so the rows of earlier ones must not count towards the check's limit.
        let origin_start = if session.keys.is_some() { session.rows.wrapping_neg() } else { 0 };
        session
            .cascade
            .feed_one(Batch { origin_start, ..Batch::numbered(data, ORIGIN.into(), session.rows) });
        session.cascade.close();
        let bad_rows_before = Some(session.control.bad_rows());
        Ok(Self {
            plan,
            versions,
            session,
            results: Vec::new(),
            rows: batch.num_rows() as u64,
            bad_rows_before,
        })
    }

    /// Works on until the steps would have made about `bytes` of lists and new rows in all, and says
    /// whether all is done.
    pub fn advance(&mut self, bytes: Option<usize>) -> Result<bool> {
        let cascade = &mut self.session.cascade;
        cascade.allow(bytes);
        while let Some(batch) = cascade.next()? {
            if batch.rows() > 0 {
                self.results.push(self.plan.taps[0].project(&batch)?);
            }
        }
        Ok(cascade.is_drained())
    }

    /// Does any work that is left, and gives the result.
    pub fn finish(mut self) -> Result<RecordBatch> {
        self.advance(None)?;
        self.session.keys.iter().try_for_each(|keys| keys.verdict())?;
        let result = match self.results.len() {
            1 => self.results.remove(0),
            _ => join_batches(&self.plan.taps[0].schema, &self.results)
                .map_err(|cause| Error::step("sink", cause))?,
        };
        let result = self.versions.append(result).map_err(|cause| Error::step("sink", cause))?;
        self.session.rows = self.session.rows.wrapping_add(self.rows);
        self.bad_rows_before = None;
        Ok(result)
    }
}

impl Drop for Answer<'_> {
    fn drop(&mut self) {
        if let Some(bad_rows) = self.bad_rows_before {
            self.session.cascade.abandon();
            self.session.control.reset_bad_rows(bad_rows);
        }
    }
}
