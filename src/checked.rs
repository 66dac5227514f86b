//! A pipeline that is ready to run.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use sortilege_engine::{Plan, Sink, Source};

use crate::{Error, Result, Run, RunOptions, Summary};

/// A pipeline whose source is open and whose settings fit it.
pub struct Checked {
    pub(crate) plan: Plan,
    pub(crate) source: Arc<dyn Source>,
    pub(crate) sinks: Vec<Option<Arc<dyn Sink>>>,
}

impl Checked {
    /// The plan, whose `Display` explains it.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(crate) fn last_schema(&self) -> SchemaRef {
        self.plan.output_schemas().last().cloned().unwrap_or_else(|| Schema::empty().into())
    }

    /// The rows that a run will read, if that is known.
    pub fn rows(&self) -> Option<u64> {
        self.source.rows()?.checked_mul(self.plan.replications())
    }

    /// Runs to the end of the source.
    pub fn run(&self, options: &RunOptions) -> Result<Summary> {
        self.start(options)?.complete()
    }

    /// Joins any other processes, takes up any checkpoint and opens the sinks, which settles the seed.
    pub fn start(&self, options: &RunOptions) -> Result<Run> {
        let sinks = self.sinks.iter().cloned().collect::<Option<Vec<_>>>().filter(|sinks| !sinks.is_empty());
        let sinks = sinks.ok_or_else(|| Error::invalid("sink", "it needs a `path`"))?;
        Run::start(&self.plan, self.source.clone(), &sinks, options)
    }
}
