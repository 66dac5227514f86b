//! Runs a plan as one timely dataflow, whose timestamps are *epochs*: stretches of the input.
//!
//! Each worker takes the next split, and runs it through as many steps as need no other worker.
//! Chunks carry their [`position`], from which scans and sinks restore the order. A producer stops
//! when its own chunks exhaust its [`credit`]; those all precede its next one, so the earliest
//! chunk can always be made and order never deadlocks.
//!
//! An epoch that has passed the probe is reported, with the states in the [`ledger`], while the
//! next one already flows.

mod chunk;
mod cohorts;
mod credit;
mod delivery;
mod epoch;
mod feed;
mod funnel;
mod graph;
mod ledger;
mod offload;
mod pace;
mod position;
mod reduce;
mod rounds;
mod route;
mod scan;
mod scatter;
mod splits;
mod stage;
mod task;
mod wire;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sortilege_operators::history::History;

use self::delivery::{Delivery, Tally};
pub(crate) use self::epoch::Extent;
use self::epoch::Share;
use self::graph::Graph;
pub(crate) use self::ledger::EpochEnd;
use self::ledger::Ledger;
use self::splits::SplitQueue;
use self::workers::Workers;
use crate::cascade::Shared;
use crate::checkpoint::Progress;
use crate::cluster::Peers;
use crate::cutoff::Cutoff;
use crate::key_check::{KeyCheck, KeySample};
use crate::plan::Tap;
use crate::plan::{EpochEnds, epoch_ends, generator};
use crate::replay::Replay;
use crate::state::Saved;
use crate::state::SavedPopulation;
use crate::{Error, Plan, Result, RunOptions, Source, Writer};

/// This process's workers, and its place in the input.
pub(crate) struct Dataflow {
    graph: Arc<Graph>,
    workers: Workers,
    /// Those of the tables that change, unless the input is read again and so asks for its times again.
    histories: Vec<Arc<History>>,
}

/// What one process did in an epoch.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    /// For each sink.
    pub(crate) outputs: Vec<Tally>,
    pub(crate) bad_rows: u64,
    pub(crate) bytes_sent: u64,
    /// At the end of the epoch, if a checkpoint needs them, and how long they took to save.
    pub(crate) states: Vec<Saved>,
    pub(crate) pause: Duration,
    /// The keys that a process other than the leader has seen.
    pub(crate) keys: KeySample,
}

impl Dataflow {
    /// Starts where `progress` stands. No rows flow before an epoch is granted.
    pub(crate) fn start(
        plan: &Plan,
        source: Arc<dyn Source>,
        writers: &[Arc<dyn Writer>],
        options: &RunOptions,
        peers: Option<Arc<Peers>>,
        progress: &mut Progress,
    ) -> Result<Self> {
        let share = Share::of(peers.as_deref());
        let cutoff = (plan.nodes.iter().any(|node| node.cuts_off) || generator(&plan.nodes).is_some())
            .then(|| Arc::new(Cutoff::new()));
        // A source's own key is made so that it never repeats.
        let key_use = plan.key_use.clone().filter(|_| !source.is_endless() && plan.job().key != source.key());
        let keys = key_use.map(|key| KeyCheck::new(key, !source.is_live(), cutoff.clone()));
        if let Some(keys) = keys.as_ref().filter(|_| share.process == 0) {
            keys.merge(progress.keys.clone());
        }
        let piece_bytes = options.memory / (4 * options.workers * writers.len());
        let delivery = |(tap, writer): (&Tap, &Arc<dyn Writer>)| {
            let keys = keys.clone().filter(|_| peers.is_none());
            Arc::new(Delivery::new(
                tap.clone(),
                writer.clone(),
                piece_bytes,
                share,
                keys,
                tap.after == plan.nodes.len(),
            ))
        };
        let deliveries = plan.taps.iter().zip(writers).map(delivery).collect();
        let shared =
            Shared { keys, cutoff, replay: (plan.replications > 1).then(|| Replay::new(options.memory / 4)) };
        let ledger = Ledger::new(options.checkpoint.is_some(), options.control.clone());
        let graph = Arc::new(Graph {
            nodes: plan.nodes.clone(),
            resident: source.is_resident(),
            splits: SplitQueue::new(plan, source, options, share, &shared, ledger.clone(), progress)?,
            populations: progress.populations.iter().cloned().map(Arc::new).collect(),
            deliveries,
            ledger,
            options: options.clone(),
            meters: plan.job().meters.clone(),
            peers,
            shared,
        });
        // A checkpoint in the middle of a loop has the states of the last epoch.
        let states = if epoch_ends(&plan.nodes) == EpochEnds::Anywhere {
            std::mem::take(&mut progress.states)
        } else {
            progress.states.clone()
        };
        let histories = plan.histories().filter(|_| plan.replications == 1).cloned().collect();
        Ok(Self { workers: Workers::start(graph.clone(), states)?, graph, histories })
    }

    /// Lets one more epoch begin.
    pub(crate) fn grant(&self, extent: Extent) {
        self.graph.splits.grant(extent);
    }

    /// Waits until the next epoch has been written. Until then, `keep` gets what loops have saved.
    pub(crate) fn next_epoch(
        &self,
        mut keep: impl FnMut(Vec<SavedPopulation>) -> Result<()>,
    ) -> Result<(EpochEnd, Report)> {
        let Graph { options: RunOptions { control, .. }, splits, peers, deliveries, ledger, .. } =
            self.graph.as_ref();
        let epoch = control.receive(&self.workers.passed, || {
            splits.wake_if_due();
            let populations = std::mem::take(&mut *ledger.populations.lock());
            if !populations.is_empty() {
                keep(populations).unwrap_or_else(|error| control.fail(error));
            }
        })?;
        let outputs =
            deliveries.iter().map(|delivery| delivery.settle(epoch, control)).collect::<Result<_>>()?;
        self.histories.iter().for_each(|history| history.end_epoch());
        let entry = ledger.take(epoch);
        let follows = peers.as_ref().is_some_and(|peers| peers.own() > 0);
        let report = Report {
            outputs,
            bad_rows: control.take_bad_rows(epoch),
            bytes_sent: peers.as_ref().map_or(0, |peers| peers.take_bytes_sent()),
            states: entry.states,
            pause: entry.pause,
            keys: self.keys().filter(|_| follows).map(KeyCheck::take).unwrap_or_default(),
        };
        Ok((entry.end, report))
    }

    /// The check of keys, if the job has one.
    pub(crate) fn keys(&self) -> Option<&KeyCheck> {
        self.graph.shared.keys.as_deref()
    }

    /// Whether a `limit` or a generator needs no more input, or `None` if none can.
    pub(crate) fn is_cut_off(&self) -> Option<bool> {
        self.graph.shared.cutoff.as_ref().map(|cutoff| !cutoff.needs(0))
    }

    /// Ends the workers of a run that has failed.
    pub(crate) fn fail(&self, error: &Error) {
        self.graph.options.control.fail(error.clone());
    }
}
