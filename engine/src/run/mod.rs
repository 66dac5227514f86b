//! A run from start to commit, one epoch after another.
//!
//! After each epoch the parts are durable. Then the checkpoint is written, and only then are parts
//! published, so a resume can always finish what a crash cut short.

mod agreement;
mod options;
mod pacing;
mod start;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::pacing::Pacing;
use serde::{Deserialize, Serialize};

pub use self::options::RunOptions;
use crate::checkpoint::{Checkpoint, Progress};
use crate::cluster::{Membership, Peers};
use crate::control::{Control, Registration};
use crate::dataflow::{Dataflow, Extent, Report};
use crate::key_check::KeyCheck;
use crate::plan::generator;
use crate::plan::needs_order;
use crate::{Error, Plan, Result, Sink, Source, Writer};

/// While one epoch is committed the next flows, and no more, as each holds a copy of the state.
const EPOCHS_IN_FLIGHT: usize = 2;
/// The shortest epoch after which processes ask whether a `limit` has its rows.
const CUTOFF_CHECK: Duration = Duration::from_millis(20);

/// What a finished job did, in all its processes and attempts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The seed in use.
    pub seed: u64,
    /// Input rows, counting each replication.
    pub rows_read: u64,
    /// The rows that each sink received.
    pub rows_written: Vec<u64>,
    /// Rows that were given null outputs and a reason.
    pub bad_rows: u64,
    /// What the dataflow sent between processes in this attempt.
    pub bytes_exchanged: u64,
    /// From this attempt's start to the commit.
    pub elapsed: Duration,
}

/// Runs `plan` to the end of `source`, with one sink for each of its outputs.
/// The sinks commit only if all of them finish.
pub fn run(
    plan: &Plan,
    source: Arc<dyn Source>,
    sinks: &[Arc<dyn Sink>],
    options: &RunOptions,
) -> Result<Summary> {
    Run::start(plan, source, sinks, options)?.complete()
}

/// A run whose seed is settled and whose sinks are open.
pub struct Run {
    plan: Plan,
    source: Arc<dyn Source>,
    options: RunOptions,
    /// Kept up to date by the leader alone.
    progress: Progress,
    resumed: Option<u64>,
    membership: Option<Membership>,
    writers: Writers,
    _registration: Registration,
    /// Last, so that the directory stays locked to the end.
    checkpoint: Option<Checkpoint>,
    started: Instant,
}

struct Writers {
    all: Vec<Arc<dyn Writer>>,
    /// Whether what they wrote is of no use if the run ends now.
    discard: bool,
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.all.iter().filter(|_| self.discard).for_each(|writer| writer.discard());
    }
}

impl Run {
    /// The plan, with the seed of the checkpoint or of the leading process.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The input rows that were done before, if the run resumes a checkpoint.
    pub fn resumed_rows(&self) -> Option<u64> {
        self.resumed
    }

    /// A handle on this run alone.
    pub fn control(&self) -> Control {
        self.options.control.clone()
    }

    /// Runs to the end of the source, and commits.
    pub fn complete(mut self) -> Result<Summary> {
        let result = match self.peers().filter(|_| self.follows()) {
            Some(peers) => self.follow(&peers),
            None => self.lead(),
        };
        result.inspect_err(|error| self.options.control.fail(error.clone()))
    }

    fn peers(&self) -> Option<Arc<Peers>> {
        self.membership.as_ref().map(|membership| membership.peers.clone())
    }

    fn follows(&self) -> bool {
        self.peers().is_some_and(|peers| peers.own() > 0)
    }

    /// `None` if the job has finished before.
    fn dataflow(&mut self) -> Result<Option<Dataflow>> {
        let source = self.source.clone();
        let peers = self.peers();
        (!self.progress.finished)
            .then(|| {
                Dataflow::start(
                    &self.plan,
                    source,
                    &self.writers.all,
                    &self.options,
                    peers,
                    &mut self.progress,
                )
            })
            .transpose()
    }

    fn follow(&mut self, peers: &Peers) -> Result<Summary> {
        if let Some(dataflow) = self.dataflow()? {
            self.report_epochs(&dataflow, peers).inspect_err(|error| dataflow.fail(error))?;
        }
        peers.hear(0)
    }

    fn report_epochs(&mut self, dataflow: &Dataflow, peers: &Peers) -> Result<()> {
        (1..EPOCHS_IN_FLIGHT).try_for_each(|_| peers.hear(0).map(|extent| dataflow.grant(extent)))?;
        loop {
            dataflow.grant(peers.hear(0)?);
            let (end, report) = dataflow.next_epoch(|_| Ok(()))?;
            // From the last report on, the leader may be publishing the parts.
            self.writers.discard &= !end.is_last;
            peers.tell(&report)?;
            if end.is_last {
                return Ok(());
            }
        }
    }

    /// Returns the bytes that processes have exchanged.
    fn commit_epochs(&mut self, dataflow: &Dataflow) -> Result<u64> {
        let peers = self.peers();
        let first_row = self.progress.rows_read;
        let mut bytes_exchanged = 0;
        let mut pacing = Pacing::new(self.progress.work());
        let mut grants = EPOCHS_IN_FLIGHT;
        while !self.progress.finished {
            let extent = self.next_extent(dataflow, &pacing);
            for _ in 0..std::mem::replace(&mut grants, 1) {
                peers.iter().try_for_each(|peers| peers.tell(&extent))?;
                dataflow.grant(extent);
            }
            let (end, report) = dataflow.next_epoch(|populations| {
                self.progress.populations.retain(|old| populations.iter().all(|new| new.step != old.step));
                self.progress.populations.extend(populations);
                self.store()
            })?;
            let mut reports = vec![report];
            if let Some(peers) = &peers {
                (1..peers.count())
                    .try_for_each(|process| peers.hear(process).map(|report| reports.push(report)))?;
            }
            let committing = Instant::now();
            bytes_exchanged += reports.iter().map(|report| report.bytes_sent).sum::<u64>();
            let saving = reports.iter().map(|report| report.pause).max().unwrap_or_default();
            self.progress.rows_read = end.rows;
            self.progress.finished = end.is_last;
            self.progress.turns = end.turns;
            self.progress.populations.clear();
            self.progress.bookmark = self.source.bookmark(end.rows - first_row);
            if let Some(keys) = dataflow.keys() {
                self.check_keys(keys, &mut reports)?;
            }
            self.record(reports);
            self.store()?;
            self.publish()?;
            if end.is_stopped && !end.is_last {
                return Err(Error::Interrupted);
            }
            pacing.note_commit(saving + committing.elapsed());
            tracing::debug!(rows = end.rows, pause = ?pacing.pause, "committed an epoch");
        }
        Ok(bytes_exchanged)
    }

    fn lead(&mut self) -> Result<Summary> {
        self.publish()?;
        let bytes_exchanged = match self.dataflow()? {
            Some(dataflow) => self.commit_epochs(&dataflow).inspect_err(|error| dataflow.fail(error))?,
            None => 0,
        };
        self.checkpoint.iter().try_for_each(Checkpoint::remove_spills)?;
        self.writers.discard = false;
        let Progress { seed, rows_read, bad_rows, ref outputs, .. } = self.progress;
        let rows_written = outputs.iter().map(|&(rows, _)| rows).collect();
        let summary = Summary {
            seed,
            rows_read,
            rows_written,
            bad_rows,
            bytes_exchanged,
            elapsed: self.started.elapsed(),
        };
        self.peers().iter().try_for_each(|peers| peers.tell(&summary))?;
        Ok(summary)
    }

    /// Whether the output is published as it goes, as it may never end.
    fn is_stream(&self) -> bool {
        self.source.is_live() || self.plan.is_endless()
    }

    fn next_extent(&self, dataflow: &Dataflow, pacing: &Pacing) -> Extent {
        let time =
            (self.checkpoint.is_some() || self.is_stream()).then(|| self.options.epoch_time(pacing.pause));
        let Some(peers) = self.peers() else { return Extent::lasting(time) };
        let cutoff_check = dataflow.is_cut_off().map(|_| (pacing.began.elapsed() / 4).max(CUTOFF_CHECK));
        let all = self.source.rows().filter(|_| generator(&self.plan.nodes).is_none());
        let left = all.map_or(u64::MAX, |rows| {
            rows.saturating_mul(self.plan.replications).saturating_sub(self.progress.rows_read)
        });
        let rows = time
            .into_iter()
            .chain(cutoff_check)
            .map(|time| pacing.rows_in(time, self.progress.work()))
            .fold(left, u64::min);
        let mut extent =
            Extent::shared(rows, peers.count(), self.options.workers, needs_order(&self.plan.nodes));
        extent.is_cut_off = dataflow.is_cut_off() == Some(true);
        extent
    }

    /// A live source may never end, and is then not checked at all.
    fn check_keys(&mut self, keys: &KeyCheck, reports: &mut [Report]) -> Result<()> {
        reports.iter_mut().for_each(|report| keys.merge(std::mem::take(&mut report.keys)));
        if self.progress.finished || keys.is_early() {
            keys.verdict()?;
        }
        let resumable = self.checkpoint.is_some() && !self.progress.finished;
        self.progress.keys = if resumable { keys.sample() } else { Default::default() };
        Ok(())
    }

    fn record(&mut self, reports: Vec<Report>) {
        for (sink, (rows, written)) in self.progress.outputs.iter_mut().enumerate() {
            let outputs = || reports.iter().filter_map(|report| report.outputs.get(sink));
            let mut parts: Vec<_> = outputs().flat_map(|tally| &tally.parts).collect();
            parts.sort_by_key(|&(stripe, _)| stripe);
            written.staged.extend(parts.into_iter().map(|(_, part)| part.clone()));
            *rows += outputs().map(|tally| tally.rows).sum::<u64>();
        }
        self.progress.bad_rows += reports.iter().map(|report| report.bad_rows).sum::<u64>();
        self.progress.states = reports.into_iter().flat_map(|report| report.states).collect();
    }

    fn store(&mut self) -> Result<()> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        checkpoint.store(&self.progress)?;
        self.plan.job().meters.iter().for_each(|meters| meters.note_checkpoint());
        tracing::info!(rows = self.progress.rows_read, "wrote a checkpoint");
        Ok(())
    }

    /// At the end; or for a stream, which may never end, as it goes.
    fn publish(&mut self) -> Result<()> {
        let is_stream = self.is_stream();
        let Progress { finished, outputs, .. } = &mut self.progress;
        for (writer, (_, written)) in self.writers.all.iter().zip(outputs).filter(|_| *finished || is_stream)
        {
            if writer.publish(written, *finished)? {
                written.published += std::mem::take(&mut written.staged).len() as u64;
            }
        }
        Ok(())
    }
}
