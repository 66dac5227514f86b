//! A pipeline as a Flight server.

use std::sync::Arc;

use sortilege_connectors::flight::{ServeOptions, Server};
use sortilege_engine::Step;

use crate::{Error, OnError, Pipeline, Result};

impl Pipeline {
    /// Starts to listen. Each stream gets the steps as [`prepare`](Self::prepare) gives them, but
    /// bad rows get null outputs unless the pipeline says otherwise.
    pub fn serve(&self, options: ServeOptions) -> Result<Server> {
        let (mut job, output) = (self.job()?, self.outputs().pop().unwrap_or_default());
        job.on_error = self.on_error.unwrap_or(OnError::Null);
        if job.replications.is_some() {
            return Err(Error::invalid("replications", "a server cannot replay its input"));
        }
        let refusal =
            |index, problem| Error::invalid(Step::label(index, job.steps[index].operator.op()), problem);
        if let Some(index) =
            job.steps.iter().position(|step| step.operator.is_random()).filter(|_| job.seed.is_none())
        {
            return Err(refusal(
                index,
                "it is random, so a server needs a `seed`, for a retry to get the same answer",
            ));
        }
        let by_identity =
            |step: &Step| step.operator.is_random() && !step.operator.settings().contains_key("per");
        if let Some(index) = job.steps.iter().position(by_identity).filter(|_| job.key.is_empty()) {
            return Err(refusal(
                index,
                "it is random, so a server needs a `key`, for different requests to get different draws",
            ));
        }
        Server::bind(options, Arc::new(move |schema| crate::pipeline::prepared(job.clone(), schema, &output)))
    }
}
