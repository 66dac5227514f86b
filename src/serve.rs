//! A pipeline as a Flight server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use sortilege_connectors::flight::{Pipelines, ServeOptions, Server};
use sortilege_engine::{Job, Output, Step};

use crate::pipeline::prepared;
use crate::{Error, OnError, Pipeline, Prepared, Result};

impl Pipeline {
    /// Starts to listen. Each stream gets the steps as [`prepare`](Self::prepare) gives them, but
    /// bad rows get null outputs unless the pipeline says otherwise.
    pub fn serve(&self, options: ServeOptions) -> Result<Server> {
        let mut job = self.job_without_tables()?;
        job.on_error = self.on_error.unwrap_or(OnError::Null);
        check_servable(&job)?;
        let mut live = Vec::new();
        for (name, table) in &self.tables {
            let (loaded, own) = match &options.record {
                _ if !table.is_live() => (table.load(name, &job.steps)?, None),
                Some(record) => {
                    table.load_live(name, &job.steps, record).map(|(loaded, own)| (loaded, Some(own)))?
                }
                None => {
                    return Err(Error::invalid(
                        format!("table `{name}`"),
                        "it is live, so the server needs --record DIR to keep its changes",
                    ));
                }
            };
            job.tables.push(loaded);
            live.extend(own);
        }
        let served = Served {
            pipeline: self.clone(),
            output: self.outputs().pop().unwrap_or_default(),
            job: job.into(),
            generation: 0.into(),
            last_schema: None.into(),
        };
        Server::bind(options, Arc::new(served), live)
    }
}

fn check_servable(job: &Job) -> Result<()> {
    if job.replications.is_some() {
        return Err(Error::invalid("replications", "a server cannot replay its input"));
    }
    let refuse = |index: usize, problem| {
        Err(Error::invalid(Step::label(index, job.steps[index].operator.op()), problem))
    };
    if let Some(index) =
        job.steps.iter().position(|step| step.operator.is_random()).filter(|_| job.seed.is_none())
    {
        return refuse(index, "it is random, so a server needs a `seed`, for a retry to get the same answer");
    }
    let by_identity =
        |step: &Step| step.operator.is_random() && !step.operator.settings().contains_key("per");
    if let Some(index) = job.steps.iter().position(by_identity).filter(|_| job.key.is_empty()) {
        return refuse(
            index,
            "it is random, so a server needs a `key`, for different requests to get different draws",
        );
    }
    Ok(())
}

struct Served {
    pipeline: Pipeline,
    output: Output,
    /// With the tables as they were last read.
    job: Mutex<Job>,
    generation: AtomicU64,
    /// That of the last stream to begin, against which a table that is read again is tried.
    last_schema: Mutex<Option<SchemaRef>>,
}

impl Served {
    fn reload_table(&self, at: usize) -> Result<()> {
        let (name, table) = &self.pipeline.tables[at];
        let mut job = self.job.lock().clone();
        let new = table.load(name, &job.steps)?;
        new.check_roles().map_err(|problem| Error::invalid(format!("table `{name}`"), problem))?;
        let schema = self.last_schema.lock().clone();
        let before = schema.as_ref().map(|schema| prepared(job.clone(), schema, &self.output)).transpose()?;
        job.tables[at] = new;
        if let Some((schema, before)) = schema.zip(before)
            && prepared(job.clone(), &schema, &self.output)?.schema().fields() != before.schema().fields()
        {
            return Err(Error::invalid(
                format!("table `{name}`"),
                "it would change the columns or types of the answers",
            ));
        }
        *self.job.lock() = job;
        Ok(())
    }
}

impl Pipelines for Served {
    fn prepare(&self, schema: &Schema) -> Result<Prepared> {
        let job = self.job.lock().clone();
        prepared(job, schema, &self.output)
            .inspect(|_| *self.last_schema.lock() = Some(schema.clone().into()))
    }

    fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    fn reload(&self) {
        for (at, (name, _)) in
            self.pipeline.tables.iter().enumerate().filter(|(_, (_, table))| table.is_reloadable())
        {
            match self.reload_table(at) {
                Ok(()) => tracing::info!("table `{name}` has been read again"),
                Err(error) => tracing::warn!("the old table `{name}` stays: {error}"),
            }
        }
        self.generation.fetch_add(1, SeqCst);
    }
}
