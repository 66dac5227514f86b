//! The timely operator for a step that runs on a device.
//!
//! Threads of its own wait for the device, so that the worker can go on reading. With several
//! chunks under way, the copies of one overlap the kernels of another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use sortilege_operators::step::{Batch, RowStatus, RowStep};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks, Content};
use crate::control::spawn;
use crate::plan::Node;
use crate::plan::Outcome;
use crate::{Control, Error, Result, catch_panic};

/// For each worker: one chunk being staged, one being copied, and one being computed.
const THREADS: usize = 3;

/// Where a chunk's result appears, once the step is done with it.
type Pending = Arc<Mutex<Option<Outcome>>>;

struct Task {
    batch: Batch,
    control: Control,
    result: Pending,
}

/// They end with the operator, as a runtime may crash if a process exits while it is being called.
struct Threads {
    tasks: Option<Sender<Task>>,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    fn give(&self, task: Task) {
        if let Some(tasks) = &self.tasks {
            // It fails only if the run has.
            let _ = tasks.send(task);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.tasks = None;
        self.running.drain(..).for_each(|thread| drop(thread.join()));
    }
}

pub(super) fn offload<'scope>(
    chunks: Chunks<'scope>,
    node: Arc<Node>,
    step: Arc<dyn RowStep>,
    control: Control,
) -> Chunks<'scope> {
    let scope = chunks.scope();
    chunks.unary(Pipeline, "Offload", |_, info| {
        let (tasks, queue) = crossbeam_channel::unbounded::<Task>();
        let mut threads = Threads { tasks: Some(tasks), running: Vec::new() };
        for _ in 0..THREADS {
            let queue = queue.clone();
            let node = node.clone();
            let step = step.clone();
            let failing = control.clone();
            let worker = scope.worker().sync_activator_for(info.address.to_vec());
            let started = spawn(move || {
                for Task { batch, control, result } in
                    queue.iter().take_while(|_| failing.failure().is_none())
                {
                    let outcome = catch_panic(|| compute(batch, &node, step.as_ref(), &control));
                    let outcome = outcome.unwrap_or_else(|panic| Err(Error::Worker(panic)));
                    *result.lock() = Some(outcome.unwrap_or_else(Outcome::from));
                    // It fails only if the worker has ended.
                    let _ = worker.activate();
                }
            });
            threads.running.extend(started.map_err(|error| control.fail(error)));
        }
        let mut waiting = VecDeque::new();
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                for mut chunk in chunks.drain(..) {
                    let result = Pending::default();
                    let closing = match std::mem::replace(&mut chunk.content, Content::Nothing) {
                        Content::Rows(batch) => {
                            threads.give(Task {
                                batch,
                                control: control.in_epoch(chunk.position.epoch),
                                result: result.clone(),
                            });
                            None
                        }
                        other => {
                            *result.lock() = Some(Outcome::default());
                            Some(other)
                        }
                    };
                    waiting.push_back((time.retain_stamp(0), chunk, closing, result));
                }
            });
            while let Some(outcome) = waiting.front().and_then(|(.., result)| result.lock().take())
                && let Some((time, chunk, closing, _)) = waiting.pop_front()
            {
                output.session(&time).give_container(&mut chunk.replace(outcome, closing));
            }
        }
    })
}

fn compute(batch: Batch, node: &Node, step: &dyn RowStep, control: &Control) -> Result<Outcome> {
    let mut status = RowStatus::new(batch.rows());
    let columns =
        node.timed(|| step.compute(&batch, &mut status)).map_err(|error| node.failure(&batch, error))?;
    let Outcome { batches, failure } = node.complete(batch, columns, status.into_bad_rows(), control)?;
    let batches =
        batches.into_iter().map(|batch| super::stage::detached(batch, None)).collect::<Result<_>>()?;
    Ok(Outcome { batches, failure })
}
