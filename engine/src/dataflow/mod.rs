//! Runs a plan as a timely dataflow, one round of the input at a time.
//!
//! Each worker takes the next split, and runs it through as many steps as need no other worker.
//! Chunks carry their [`position`], from which scans and sinks restore the order. A producer stops
//! when its own chunks exhaust its [`credit`]; those all precede its next one, so the earliest
//! chunk can always be made and order never deadlocks.
//!
//! Nothing is in flight at the end of a round, so a checkpoint needs only the steps' states.

mod chunk;
mod credit;
mod delivery;
mod feed;
mod funnel;
mod graph;
mod offload;
mod position;
mod replay;
mod round;
mod scan;
mod splits;
mod stage;
mod wire;
mod workers;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::delivery::Delivery;
use self::graph::Graph;
pub(crate) use self::round::Round;
use self::round::Share;
use self::splits::SplitQueue;
use self::workers::Workers;
use crate::checkpoint::Progress;
use crate::cluster::Peers;
use crate::key_check::{KeyCheck, KeySample};
use crate::state::Saved;
use crate::{Part, Plan, Result, RunOptions, Source, Writer};

/// This process's workers, and its place in the input.
pub(crate) struct Dataflow {
    /// With no deliveries, which each round has its own of.
    graph: Graph,
    sinks: Vec<(crate::plan::Tap, Arc<dyn Writer>)>,
    workers: Workers,
}

/// What one process did in a round.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    /// For each sink, its rows, and its parts with their stripes.
    pub(crate) outputs: Vec<(u64, Vec<(u64, Part)>)>,
    pub(crate) bad_rows: u64,
    pub(crate) bytes_sent: u64,
    /// At the end of the round, if a checkpoint needs them.
    pub(crate) states: Vec<Saved>,
    /// The keys that a process other than the leader has seen.
    pub(crate) keys: KeySample,
}

impl Dataflow {
    /// Starts where `progress` stands.
    pub(crate) fn start(
        plan: &Plan,
        source: Arc<dyn Source>,
        writers: &[Arc<dyn Writer>],
        options: &RunOptions,
        peers: Option<Arc<Peers>>,
        progress: &mut Progress,
    ) -> Result<Self> {
        let share = Share::of(peers.as_deref());
        // A source's own key is made so that it never repeats.
        let key_use = plan.key_use.clone().filter(|_| !source.is_endless() && plan.job().key != source.key());
        let keys = key_use.map(|key| KeyCheck::new(key, !source.is_live()));
        if let Some(keys) = keys.as_ref().filter(|_| share.process == 0) {
            keys.merge(std::mem::take(&mut progress.keys));
        }
        let graph = Graph {
            keys,
            nodes: plan.nodes.clone(),
            resident: source.is_resident(),
            splits: SplitQueue::new(plan, source, options, share, progress.rows_read)?,
            deliveries: Vec::new(),
            options: options.clone(),
            meters: plan.job().meters.clone(),
            peers,
        };
        let workers = Workers::start(&graph, std::mem::take(&mut progress.states))?;
        Ok(Self { graph, sinks: plan.taps.iter().cloned().zip(writers.iter().cloned()).collect(), workers })
    }

    /// Works through a round, and with `save` gives the states after it unless the input has ended.
    pub(crate) fn run(&self, round: Round, save: bool) -> Result<Report> {
        let Graph { options, splits, peers, keys, .. } = &self.graph;
        let (share, bad_before) = (Share::of(peers.as_deref()), options.control.bad_rows());
        let piece_bytes = options.memory / (4 * options.workers * self.sinks.len());
        let deliveries: Vec<_> = (self.sinks.iter().cloned())
            .map(|(tap, writer)| Arc::new(Delivery::new(tap, writer, piece_bytes, share, keys.clone())))
            .collect();
        splits.begin(round);
        let states =
            self.workers.run(Graph { deliveries: deliveries.clone(), ..self.graph.clone() }, save)?;
        Ok(Report {
            outputs: deliveries.iter().map(|delivery| delivery.written()).collect(),
            bad_rows: options.control.bad_rows() - bad_before,
            bytes_sent: peers.as_ref().map_or(0, |peers| peers.take_bytes_sent()),
            states,
            keys: keys.as_ref().filter(|_| share.process > 0).map(|keys| keys.take()).unwrap_or_default(),
        })
    }

    /// The check of keys, if the job has one.
    pub(crate) fn keys(&self) -> Option<&KeyCheck> {
        self.graph.keys.as_deref()
    }

    /// The input rows that all processes have passed, and whether the input ends there.
    pub(crate) fn position(&self) -> (u64, bool) {
        self.graph.splits.position()
    }
}
