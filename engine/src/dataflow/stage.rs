//! The timely operator for consecutive steps that need no other worker.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::error::ArrowError;
use sortilege_operators::columns::memory;
use sortilege_operators::step::Batch;
use sortilege_operators::step::Order;
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::chunk::{Chunk, Chunks, Content};
use super::credit::{Credit, Lease};
use super::ledger::Ledger;
use super::pace::TurnSize;
use super::position::Position;
use super::splits::SplitQueue;
use super::task::{Task, TaskInput};
use crate::cascade::Cascade;
use crate::plan::Node;
use crate::state::Holder;
use crate::{Error, Meters, Result};

/// How much a stage may have on its way.
#[derive(Clone)]
pub(super) struct Allowance {
    pub(super) bytes: usize,
    /// With this many chunks it starts no other task.
    pub(super) chunks: usize,
    /// Whether the input stays in memory anyway, so that chunks may hold on to it.
    pub(super) resident: bool,
    pub(super) meters: Option<Arc<Meters>>,
    /// The most rows that a turn generates, and whether a sink holds rows back for their time.
    pub(super) turn_rows: usize,
    pub(super) is_paced: bool,
}

/// Where a stage's tasks come from.
pub(super) enum Upstream<'scope> {
    Source(Arc<SplitQueue>),
    Chunks(Chunks<'scope>),
}

pub(super) fn stage<'scope>(
    scope: Scope<'scope, u64>,
    upstream: Upstream<'scope>,
    cascade: Cascade,
    allowance: Allowance,
    holders: Vec<Holder>,
    ledger: Arc<Ledger>,
) -> Chunks<'scope> {
    let mut builder = OperatorBuilder::new("Stage".into(), scope);
    let activator = |builder: &OperatorBuilder<u64>| {
        scope.worker().sync_activator_for(builder.operator_info().address.to_vec())
    };
    let again = scope.worker().activator_for(builder.operator_info().address);
    let credit = Credit::new(allowance.bytes, activator(&builder), allowance.meters);
    let mut producer = Producer {
        cascade,
        credit,
        run_ahead: allowance.chunks,
        resident: allowance.resident,
        current: None,
        turns: TurnSize::new(allowance.turn_rows, allowance.is_paced),
    };
    let (splits, mut input) = match upstream {
        Upstream::Source(splits) => {
            splits.subscribe(activator(&builder));
            (Some(splits), None)
        }
        Upstream::Chunks(chunks) => (None, Some(builder.new_input(chunks, Pipeline))),
    };
    let (mut output, chunks) = builder.new_output();
    builder.build(|mut capabilities| {
        let mut capability = capabilities.pop();
        let mut queue = VecDeque::<Task>::new();
        move |frontiers| {
            if let Some(input) = &mut input {
                input.for_each(|_, chunks| queue.extend(chunks.drain(..).map(Task::from)));
            }
            let Some(current) = &capability else { return };
            let epoch = *current.time();
            let is_due = |task: &Task| task.position.epoch == epoch;
            let next_task =
                || queue.pop_front_if(|task| is_due(task)).or_else(|| splits.as_ref()?.take(epoch));
            // One chunk at a time, so that the operators downstream take it while it is in cache.
            if let Some(chunk) = producer.produce(next_task) {
                output.activate().give(current, &mut vec![chunk]);
                again.activate();
            } else if producer.current.is_none()
                && !queue.front().is_some_and(is_due)
                && frontiers.iter().all(|frontier| !frontier.less_equal(&epoch))
                && splits.as_ref().is_none_or(|splits| splits.has_passed(epoch))
            {
                ledger.advance(&mut capability, &holders);
                again.activate();
            }
        }
    });
    chunks
}

impl From<Chunk> for Task {
    fn from(chunk: Chunk) -> Self {
        Self { position: chunk.position, input: TaskInput::Content(chunk.content), lease: chunk.lease }
    }
}

struct Producer {
    cascade: Cascade,
    credit: Arc<Credit>,
    run_ahead: usize,
    resident: bool,
    current: Option<Progress>,
    turns: TurnSize,
}

/// The task that the cascade is working on.
struct Progress {
    position: Position,
    made: u64,
    /// What to send when the cascade has no more rows.
    closing: Content,
    _lease: Option<Arc<Lease>>,
}

impl Producer {
    /// The next chunk, or `None` if there is no work or no credit for it.
    fn produce(&mut self, next_task: impl FnOnce() -> Option<Task>) -> Option<Chunk> {
        if !self.credit.allows(if self.current.is_some() { usize::MAX } else { self.run_ahead }) {
            return None;
        }
        let mut progress = self.current.take().or_else(|| Some(self.start(next_task()?)))?;
        let next = self.cascade.next();
        // Rows that only wait for a step's answer are not copied if their credit can cover all that they hold.
        let mut held = 0;
        let detach = |batch: Batch| {
            let ahead = self.cascade.ahead.as_deref();
            let buffers =
                batch.data.columns().iter().map(|column| column.get_buffer_memory_size()).max().unwrap_or(0);
            if self.resident {
                Ok(batch)
            } else if ahead.is_some_and(Node::has_state) && buffers <= self.credit.limit / 4 {
                held = buffers;
                Ok(batch)
            } else {
                detached(batch, ahead)
            }
        };
        let (content, last) = match next.and_then(|batch| batch.map(detach).transpose()) {
            Ok(Some(batch)) => {
                let last = self.cascade.is_drained() && matches!(progress.closing, Content::Nothing);
                (if batch.rows() == 0 { Content::Nothing } else { Content::Rows(batch) }, last)
            }
            Ok(None) => (progress.closing.clone(), true),
            // The end must follow even a failure, which a `limit` may find to be of no account.
            Err(error) => (Content::Failed(error), matches!(progress.closing, Content::Nothing)),
        };
        let bytes = match &content {
            Content::Rows(batch) => memory::batch_bytes(&batch.data)
                .max(held)
                .saturating_add(self.cascade.ahead.as_deref().map_or(0, |node| node.output_bytes(batch))),
            _ => 0,
        };
        let position = progress.position.child(progress.made, last);
        progress.made += 1;
        self.current = (!last).then_some(progress);
        Some(Chunk { position, content, lease: Some(self.credit.lease(bytes)) })
    }

    fn start(&mut self, task: Task) -> Progress {
        let mut closing = Content::Nothing;
        self.cascade.order = Order { row: self.cascade.order.row, ..task.position.order };
        self.cascade.control = self.cascade.control.in_epoch(task.position.epoch);
        match task.input {
            TaskInput::Batches(batches) => self.cascade.feed(batches),
            TaskInput::Content(Content::Rows(batch)) => self.cascade.feed_one(batch),
            TaskInput::Content(Content::End) => {
                self.cascade.close();
                closing = Content::End;
            }
            TaskInput::Content(Content::Failed(error)) => self.cascade.feed_failure(error),
            TaskInput::Content(Content::Deferred(rows)) => {
                rows.lock().take().into_iter().for_each(|rows| self.cascade.feed(rows))
            }
            TaskInput::Content(Content::Turn(node)) if self.cascade.feed_turn(node, self.turns.next()) => {}
            TaskInput::Content(other) => closing = other,
        }
        Progress { position: task.position, made: 0, closing, _lease: task.lease }
    }
}

/// The batch, holding little more memory than its lease accounts for. What a device `ahead` is
/// about to copy is left as it is.
pub(super) fn detached(batch: Batch, ahead: Option<&Node>) -> Result<Batch> {
    let staged = ahead.filter(|node| node.declared.offloaded).map_or(&[][..], |node| &node.declared.reads);
    detach_columns(batch, staged).map_err(|cause| Error::step("stage", cause))
}

pub(super) fn detach_columns(batch: Batch, except: &[String]) -> Result<Batch, ArrowError> {
    let columns = batch.columns().map(|(field, column)| match except.contains(field.name()) {
        true => Ok((field, column)),
        false => Ok((field, memory::detach(&column)?)),
    });
    batch.with_columns(columns.collect::<Result<Vec<_>, ArrowError>>()?.into_iter())
}
