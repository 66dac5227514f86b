//! A run from start to commit, in rounds.
//!
//! After each round the parts are durable. Then the checkpoint is written, and only then are parts
//! published, so a resume can always finish what a crash cut short.

mod agreement;
mod options;
mod start;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::options::RunOptions;
use crate::checkpoint::{Checkpoint, Progress};
use crate::cluster::{Membership, Peers};
use crate::control::{Control, Registration};
use crate::dataflow::{Dataflow, Report, Round};
use crate::key_check::KeyCheck;
use crate::{Error, Plan, Result, Sink, Source, Writer};

/// What a finished job did, in all its processes and attempts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
        let (source, peers) = (self.source.clone(), self.peers());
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
            while !dataflow.position().1 {
                let report = dataflow.run(peers.hear(0)?, self.options.checkpoint.is_some())?;
                // From the last report on, the leader may be publishing the parts.
                self.writers.discard &= !dataflow.position().1;
                peers.tell(&report)?;
            }
        }
        peers.hear(0)
    }

    fn lead(&mut self) -> Result<Summary> {
        let (peers, first_row, mut bytes_exchanged) = (self.peers(), self.progress.rows_read, 0);
        self.publish()?;
        if let Some(dataflow) = self.dataflow()? {
            let (mut pause, mut rows_per_second) = (Duration::ZERO, 0.0);
            while !self.progress.finished {
                let (round, began) = (self.next_round(pause, rows_per_second), Instant::now());
                peers.iter().try_for_each(|peers| peers.tell(&round))?;
                let mut reports = vec![dataflow.run(round, self.checkpoint.is_some())?];
                for (peers, process) in
                    peers.iter().flat_map(|peers| (1..peers.count()).map(move |process| (peers, process)))
                {
                    reports.push(peers.hear(process)?);
                }
                let (worked, (rows_read, finished)) = (began.elapsed(), dataflow.position());
                let rows = rows_read - self.progress.rows_read;
                rows_per_second = rows as f64 / worked.as_secs_f64();
                bytes_exchanged += reports.iter().map(|report| report.bytes_sent).sum::<u64>();
                (self.progress.rows_read, self.progress.finished) = (rows_read, finished);
                self.progress.bookmark = self.source.bookmark(rows_read - first_row);
                if let Some(keys) = dataflow.keys() {
                    self.check_keys(keys, &mut reports)?;
                }
                self.record(reports);
                self.store()?;
                self.publish()?;
                if self.options.control.is_stopping() && !finished {
                    return Err(Error::Interrupted);
                }
                pause = began.elapsed() - worked;
                tracing::debug!(rows, ?worked, ?pause, "finished a round");
            }
        }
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
        peers.iter().try_for_each(|peers| peers.tell(&summary))?;
        Ok(summary)
    }

    /// Processes must agree on where a round ends, so for them time is turned into rows.
    fn next_round(&self, pause: Duration, rows_per_second: f64) -> Round {
        let time =
            (self.checkpoint.is_some() || self.source.is_live()).then(|| self.options.round_time(pause));
        let Some(peers) = self.peers() else { return Round::lasting(time) };
        let all = self.source.rows().map_or(u64::MAX, |rows| rows.saturating_mul(self.plan.replications));
        let left = all.saturating_sub(self.progress.rows_read);
        let rows = time.map_or(left, |time| left.min((rows_per_second * time.as_secs_f64()) as u64));
        Round::shared(
            rows,
            peers.count(),
            self.options.workers,
            self.plan.nodes.iter().any(|node| node.has_state()),
        )
    }

    /// A live source may never end, and is then not checked at all.
    fn check_keys(&mut self, keys: &KeyCheck, reports: &mut [Report]) -> Result<()> {
        reports.iter_mut().for_each(|report| keys.merge(std::mem::take(&mut report.keys)));
        if self.progress.finished || !self.source.is_live() {
            keys.verdict()?;
        }
        let resumable = self.checkpoint.is_some() && !self.progress.finished;
        self.progress.keys = if resumable { keys.sample() } else { Default::default() };
        Ok(())
    }

    fn record(&mut self, reports: Vec<Report>) {
        for (sink, (rows, written)) in self.progress.outputs.iter_mut().enumerate() {
            let outputs = || reports.iter().filter_map(|report| report.outputs.get(sink));
            let mut parts: Vec<_> = outputs().flat_map(|(_, parts)| parts).collect();
            parts.sort_by_key(|&(stripe, _)| stripe);
            written.staged.extend(parts.into_iter().map(|(_, part)| part.clone()));
            *rows += outputs().map(|(rows, _)| rows).sum::<u64>();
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
        let Progress { finished, outputs, .. } = &mut self.progress;
        for (writer, (_, written)) in
            self.writers.all.iter().zip(outputs).filter(|_| *finished || self.source.is_live())
        {
            if writer.publish(written, *finished)? {
                written.published += std::mem::take(&mut written.staged).len() as u64;
            }
        }
        Ok(())
    }
}
