//! All that comes before the first row: joining the others, resuming, and opening the sinks.

use std::sync::Arc;
use std::time::Instant;

use super::agreement::{Offer, Shape};
use super::{Run, Writers};
use crate::checkpoint::{Checkpoint, Progress};
use crate::cluster::Membership;
use crate::plan::Identity;
use crate::state::Holder;
use crate::{Error, Plan, Result, RunOptions, Sink, Source, Staging};

impl Run {
    /// Gets ready to run `plan` on `source`, with one sink for each of its outputs.
    pub fn start(
        plan: &Plan,
        source: Arc<dyn Source>,
        sinks: &[Arc<dyn Sink>],
        options: &RunOptions,
    ) -> Result<Self> {
        let started = Instant::now();
        let registration = options.control.register();
        options.check()?;
        let options = &RunOptions {
            control: registration.own.clone(),
            workers: options.useful_workers(),
            ..options.clone()
        };
        if source.is_live() && plan.replications > 1 {
            return Err(Error::invalid("replications", "the input is a stream, which cannot be replayed"));
        }
        plan.open_device()?;
        let cluster =
            options.cluster.as_ref().filter(|cluster| cluster.addresses.len() != 1 || cluster.process > 0);
        let identity = identity(plan, source.as_ref(), options.checkpoint.is_some(), cluster.is_some())?;
        let mut run = Self {
            plan: plan.clone(),
            source,
            options: options.clone(),
            progress: Progress::new(plan.seed(), sinks.len())?,
            resumed: None,
            writers: Writers { all: Vec::new(), discard: options.checkpoint.is_none() },
            membership: cluster.map(|cluster| Membership::join(cluster, &options.control)).transpose()?,
            _registration: registration,
            checkpoint: None,
            started,
        };
        // The others hear of a failure when `run` is dropped.
        run.settle(identity, sinks).inspect_err(|error| options.control.fail(error.clone()))?;
        Ok(run)
    }

    fn settle(&mut self, identity: Identity, sinks: &[Arc<dyn Sink>]) -> Result<()> {
        let peers = self.peers();
        let seed = self.plan.job().seed;
        let offer = Offer::new(identity.clone(), seed, &self.options);
        if let Some(peers) = peers.as_ref().filter(|_| self.follows()) {
            peers.tell(&offer)?;
            let shape: Shape;
            (shape, self.progress, self.resumed) = peers.hear(0)?;
            shape.apply(&mut self.options);
            return self.open(sinks);
        }
        let shape = peers.as_ref().map(|peers| offer.settle(peers)).transpose()?;
        if let Some(directory) = &self.options.checkpoint {
            // A step that cannot save its state shows now.
            self.plan
                .nodes
                .iter()
                .try_for_each(|node| Holder::new(node, 0, 1, &self.options).save().map(drop))?;
            if let Some(progress) = self
                .checkpoint
                .insert(Checkpoint::open(directory, identity)?)
                .load(&self.plan, self.source.rows())?
            {
                self.source.seek(&progress.bookmark)?;
                self.resumed = Some(progress.rows_read);
                self.progress = progress;
            }
        }
        if self.resumed.is_none() {
            // Before the sinks, so that the checkpoint knows of whatever they leave.
            self.progress.bookmark = self.source.bookmark(0);
            self.checkpoint.iter().try_for_each(Checkpoint::remove_spills)?;
            self.store()?;
        }
        let fresh = self.resumed.is_none();
        self.open(sinks)
            .inspect_err(|_| self.checkpoint.iter().filter(|_| fresh).for_each(Checkpoint::forget))?;
        if let Some((peers, shape)) = peers.zip(shape) {
            shape.apply(&mut self.options);
            peers.tell(&(shape, &self.progress, self.resumed))?;
        }
        Ok(())
    }

    fn open(&mut self, sinks: &[Arc<dyn Sink>]) -> Result<()> {
        self.plan = self.plan.with_seed(self.progress.seed)?;
        // A checkpoint holds whole rows, so that its content does not depend on what a release can fetch.
        if self.options.checkpoint.is_none() {
            self.plan = self.plan.clone().fetching(&self.source, self.options.workers);
        }
        for ((sink, tap), (_, written)) in sinks.iter().zip(&self.plan.taps).zip(&self.progress.outputs) {
            let staging = Staging {
                id: self.progress.staging.clone(),
                resumed: (self.progress.work() > 0 || self.progress.finished).then(|| written.clone()),
                checkpointed: self.options.checkpoint.is_some(),
                clustered: self.membership.is_some(),
                follows: self.follows(),
            };
            match sink.open_staged(&tap.schema, &staging) {
                Ok(writer) => self.writers.all.push(writer),
                Err(error) => {
                    self.writers.discard = self.resumed.is_none() && !staging.follows;
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

/// The job's identity, if anything will be compared with it.
fn identity(plan: &Plan, source: &dyn Source, checkpointed: bool, clustered: bool) -> Result<Identity> {
    if !checkpointed && !clustered {
        return Ok(Identity::default());
    }
    let problem = match source.fingerprint()? {
        Some(input) if !clustered || source.rows().is_some() => return Identity::of(plan, input),
        _ if clustered => {
            "several processes cannot share it, as each would have to read it from any row; give files"
        }
        _ => "it cannot be rewound, so a checkpoint could not resume it; give files",
    };
    Err(Error::invalid("source", problem))
}
