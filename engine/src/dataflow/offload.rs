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
use crate::{Control, Error, Result, catch_panic};

/// For each worker: one chunk being staged, one being copied, and one being computed.
const THREADS: usize = 3;

/// A chunk's content, once the step is done with it.
type Outcome = Arc<Mutex<Option<Content>>>;

/// They end with the operator, as a runtime may crash if a process exits while it is being called.
struct Threads {
    tasks: Option<Sender<(Batch, Outcome)>>,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    fn give(&self, batch: Batch, outcome: Outcome) {
        if let Some(tasks) = &self.tasks {
            // It fails only if the run has.
            let _ = tasks.send((batch, outcome));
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
        let (tasks, queue) = crossbeam_channel::unbounded::<(Batch, Outcome)>();
        let mut threads = Threads { tasks: Some(tasks), running: Vec::new() };
        for _ in 0..THREADS {
            let (queue, node, step, failing) = (queue.clone(), node.clone(), step.clone(), control.clone());
            let worker = scope.worker().sync_activator_for(info.address.to_vec());
            let started = spawn(move || {
                for (batch, outcome) in queue.iter().take_while(|_| failing.failure().is_none()) {
                    let result = catch_panic(|| compute(batch, &node, step.as_ref(), &failing));
                    let result = result.unwrap_or_else(|panic| Err(Error::Worker(panic)));
                    *outcome.lock() = Some(result.map_or_else(Content::Failed, Content::Rows));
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
                    let outcome = Outcome::default();
                    match std::mem::replace(&mut chunk.content, Content::Nothing) {
                        Content::Rows(batch) => threads.give(batch, outcome.clone()),
                        other => *outcome.lock() = Some(other),
                    }
                    waiting.push_back((time.retain_stamp(0), chunk, outcome));
                }
            });
            while let Some(content) = waiting.front().and_then(|(.., outcome)| outcome.lock().take())
                && let Some((time, chunk, _)) = waiting.pop_front()
            {
                output.session(&time).give_container(&mut vec![Chunk { content, ..chunk }]);
            }
        }
    })
}

fn compute(batch: Batch, node: &Node, step: &dyn RowStep, control: &Control) -> Result<Batch> {
    let mut status = RowStatus::new(batch.rows());
    let columns =
        node.timed(|| step.compute(&batch, &mut status)).map_err(|error| node.failure(&batch, error))?;
    super::stage::detached(node.complete(batch, columns, status.into_bad_rows(), control)?, None)
}
