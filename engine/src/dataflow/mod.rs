//! Runs a plan as a timely dataflow.
//!
//! Each worker takes the next split, and runs it through as many steps as need no other worker.
//! Chunks carry their [`position`], from which scans and sinks restore the order. A producer stops
//! when its own chunks exhaust its [`credit`]; those all precede its next one, so the earliest
//! chunk can always be made and order never deadlocks.

mod chunk;
mod credit;
mod delivery;
mod funnel;
mod graph;
mod position;
mod replay;
mod scan;
mod splits;
mod stage;
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use sortilege_operators::step::BatchSize;

use self::delivery::Delivery;
use self::graph::Graph;
use self::splits::SplitQueue;
use crate::{Control, Error, Plan, Result, Sink, Source, Writer, catch_panic};

const MAX_WORKERS: usize = 512;
const MIN_MEMORY: usize = 1 << 20;
/// How often a waiting thread looks for a failure elsewhere.
const POLL: Duration = Duration::from_millis(20);
/// How long a failed run waits for workers, which may be stuck writing to a full pipe.
const GRACE: Duration = Duration::from_millis(500);

/// How to run. None of it changes the output.
#[derive(Debug, Clone)]
pub struct RunOptions {
    /// Worker threads; by default the cores available.
    pub workers: usize,
    /// The most rows in a batch. Batches are also bounded in bytes.
    pub batch_rows: usize,
    /// The budget for rows in flight, in bytes.
    pub memory: usize,
    /// A handle to watch or cancel the run.
    pub control: Control,
}

impl Default for RunOptions {
    fn default() -> Self {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        Self { workers, batch_rows: 1 << 16, memory: 256 << 20, control: Control::default() }
    }
}

impl RunOptions {
    /// The default options with this many workers.
    pub fn with_workers(workers: usize) -> Self {
        Self { workers, ..Self::default() }
    }

    fn check(&self) -> Result<()> {
        if !(1..=MAX_WORKERS).contains(&self.workers) {
            return Err(Error::invalid("workers", format!("it must be from 1 to {MAX_WORKERS}")));
        }
        if !(1..=i32::MAX as usize).contains(&self.batch_rows) {
            return Err(Error::invalid("batch rows", format!("it must be from 1 to {}", i32::MAX)));
        }
        if self.memory < MIN_MEMORY {
            return Err(Error::invalid("memory", "it must be at least 1MiB"));
        }
        Ok(())
    }

    fn batch_size(&self) -> BatchSize {
        BatchSize { rows: self.batch_rows, bytes: (self.memory / (16 * self.workers)).min(4 << 20) }
    }
}

/// What a finished run did.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    /// The seed in use.
    pub seed: u64,
    /// Input rows, counting each replication.
    pub rows_read: u64,
    /// The rows that each sink received.
    pub rows_written: Vec<u64>,
    /// Rows that were given null outputs and a reason.
    pub bad_rows: u64,
    /// From start to commit.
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
    let started = Instant::now();
    options.check()?;
    if source.is_live() && plan.replications > 1 {
        return Err(Error::invalid("replications", "the input is a stream, which cannot be replayed"));
    }
    let mut writers = Uncommitted(Vec::new());
    let mut deliveries = Vec::new();
    for (sink, tap) in sinks.iter().zip(&plan.taps) {
        let writer = sink.open(&tap.schema)?;
        writers.0.push(writer.clone());
        let piece_bytes = options.memory / (4 * options.workers * sinks.len());
        deliveries.push(Arc::new(Delivery::new(tap.clone(), writer, piece_bytes)));
    }
    let splits = SplitQueue::new(plan, source, options)?;
    execute(Graph {
        nodes: plan.nodes.clone(),
        splits,
        deliveries: deliveries.clone(),
        options: options.clone(),
    })?;
    writers.0.iter().try_for_each(|writer| writer.commit())?;
    writers.0.clear();
    Ok(Summary {
        seed: plan.seed(),
        rows_read: options.control.rows_read(),
        rows_written: deliveries.iter().map(|delivery| delivery.rows()).collect(),
        bad_rows: options.control.bad_rows(),
        elapsed: started.elapsed(),
    })
}

struct Uncommitted(Vec<Arc<dyn Writer>>);

impl Drop for Uncommitted {
    fn drop(&mut self) {
        self.0.iter().for_each(|writer| writer.discard());
    }
}

fn execute(graph: Graph) -> Result<()> {
    let control = graph.options.control.clone();
    let (alive, ended) = crossbeam_channel::bounded::<()>(0);
    let supervisor = std::thread::Builder::new().spawn(move || {
        let (_alive, control) = (alive, graph.options.control.clone());
        let config = timely::Config::process(graph.options.workers);
        let workers = timely::execute(config, move |worker| {
            let control = &graph.options.control;
            let work = catch_panic(|| {
                worker.dataflow(|scope| graph.build(scope));
                while control.failure().is_none() && worker.step_or_park(Some(POLL)) {}
            });
            work.unwrap_or_else(|panic| control.fail(Error::Worker(panic)));
            // timely would otherwise wait for the dataflow to end.
            worker.installed_dataflows().into_iter().for_each(|id| worker.drop_dataflow(id));
        });
        let joined = workers.and_then(|workers| workers.join().into_iter().collect());
        joined.unwrap_or_else(|cause| control.fail(Error::Worker(cause)));
    });
    supervisor.map_err(|cause| Error::Worker(cause.to_string()))?;
    while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        if control.failure().is_some() {
            let _ = ended.recv_timeout(GRACE);
            break;
        }
    }
    control.failure().cloned().map_or(Ok(()), Err)
}
