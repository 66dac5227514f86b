//! A pipeline as a Flight server.

use std::sync::Arc;

use sortilege_connectors::flight::{ServeOptions, Server};
use sortilege_engine::Step;

use crate::{Error, OnError, Pipeline, Prepared, Result};

impl Pipeline {
    /// Starts to listen. Each stream gets the steps as [`prepare`](Self::prepare) gives them, but
    /// bad rows get null outputs unless the pipeline says otherwise.
    pub fn serve(&self, options: ServeOptions) -> Result<Server> {
        let (mut job, output) = (self.job()?, self.outputs().pop().unwrap_or_default());
        job.on_error = self.on_error.unwrap_or(OnError::Null);
        if job.replications.is_some() {
            return Err(Error::invalid("replications", "a server cannot replay its input"));
        }
        if let Some(index) = job.steps.iter().position(|step| step.operator.is_random()) {
            let refuse =
                |problem| Err(Error::invalid(Step::label(index, job.steps[index].operator.op()), problem));
            if job.seed.is_none() {
                return refuse(
                    "it is random, so a server needs a `seed`, for a retry to get the same answer",
                );
            }
            if job.key.is_empty() {
                return refuse(
                    "it is random, so a server needs a `key`, for different requests to get different draws",
                );
            }
        }
        Server::bind(options, Arc::new(move |schema| Prepared::new(&job, schema, &output)))
    }
}
