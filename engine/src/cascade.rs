//! Runs batches through consecutive steps on one thread.
//!
//! It works depth first and yields after each result, so that it holds one batch for each step
//! however much a step expands. The timely stages and [`Prepared`](crate::Prepared) share it.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use sortilege_operators::columns::memory;
use sortilege_operators::columns::memory::batch_bytes;
use sortilege_operators::step::REPLICATION;
use sortilege_operators::step::Sharding;
use sortilege_operators::step::Watch;
use sortilege_operators::step::{Batch, BatchSize, Kernel, RowStatus};
use sortilege_operators::step::{ExpandStep, Order, Serial, StepError};

use crate::cutoff::Cutoff;
use crate::key_check::KeyCheck;
use crate::plan::{Input, Node, Outcome};
use crate::replay::Replay;
use crate::state::{Slot, State};
use crate::{Control, Error, Result};

/// The rows that an expansion makes at a time, which then stay in cache for the steps after it.
const EXPANDED_ROWS: usize = 1 << 14;

#[allow(clippy::large_enum_variant, reason = "nearly all of them are rows")]
enum Work {
    One(Batch),
    Many(Input),
    /// The rows that the node before has ready.
    Ready,
    /// The end of the input, on its way through the nodes.
    End,
    /// A node's failure, which waits until the rows before it have gone through the later nodes.
    Fail(Error),
}

/// What all the cascades of a run share.
#[derive(Clone, Default)]
pub(crate) struct Shared {
    pub(crate) keys: Option<Arc<KeyCheck>>,
    pub(crate) replay: Option<Arc<Replay>>,
    pub(crate) cutoff: Option<Arc<Cutoff>>,
}

pub(crate) struct Cascade {
    nodes: Vec<Arc<Node>>,
    slots: Vec<Slot>,
    /// The step that the results go to next, for which they must be cut small enough too.
    pub(crate) ahead: Option<Arc<Node>>,
    /// Whether the last node's state is merged with those of other workers, instead of being closed.
    pub(crate) reduces: bool,
    size: BatchSize,
    pub(crate) control: Control,
    shared: Shared,
    watch: Arc<dyn Watch>,
    /// That of the next rows to reach a node that takes them in.
    pub(crate) order: Order,
    /// Unfinished work, each with the index of the node it is for.
    stack: Vec<(usize, Work)>,
    /// The bytes that steps may make of what was last fed, and those that they have made.
    allowance: Option<usize>,
    made: usize,
}

impl Cascade {
    pub(crate) fn new(
        nodes: &[Arc<Node>],
        slots: Vec<Slot>,
        size: BatchSize,
        control: Control,
        shared: Shared,
    ) -> Self {
        let cascade = Self {
            nodes: nodes.to_vec(),
            slots,
            ahead: None,
            reduces: false,
            watch: Arc::new(control.clone()),
            size,
            control,
            shared,
            order: Order::default(),
            stack: Vec::new(),
            allowance: None,
            made: 0,
        };
        for (node, slot) in nodes.iter().zip(&cascade.slots) {
            if let State::Serial(serial) = &*slot.lock() {
                cascade.note_cutoff(node, serial.as_ref());
            }
        }
        cascade
    }

    /// The state of each node.
    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    fn note_cutoff(&self, node: &Node, serial: &dyn Serial) {
        if let Some((cutoff, rows)) =
            self.shared.cutoff.as_ref().zip(serial.enough()).filter(|_| node.cuts_off)
        {
            cutoff.reach(node.index, if node.lineage.follows_whole_input { u64::MAX } else { rows });
        }
    }

    /// Whether a `limit` has made the rows and failures on their way into a node useless.
    fn is_cut_off(&self, index: usize) -> bool {
        let node = self.nodes.get(index).or(self.ahead.as_ref());
        self.shared.cutoff.as_ref().zip(node).is_some_and(|(cutoff, node)| !cutoff.needs(node.index))
    }

    /// A gathered node has a stage of its own, so the stage before leaves the check to that.
    fn observes_keys(&self, index: usize) -> bool {
        let ahead = self
            .ahead
            .as_ref()
            .filter(|node| !matches!(node.sharding(), Some(Sharding::Gathered | Sharding::Ranged)));
        self.nodes.get(index).or(ahead).is_some_and(|node| node.checks_keys)
    }

    /// Gives a turn to the node at `generator` of the plan, and says whether that is among these.
    pub(crate) fn feed_turn(&mut self, generator: usize, rows: usize) -> bool {
        let Some(index) = self.nodes.iter().position(|node| node.index == generator) else { return false };
        let node = &self.nodes[index];
        let generated = self.slots[index]
            .lock()
            .serial()
            .map_err(StepError::from)
            .and_then(|serial| serial.generate(rows));
        match generated {
            Ok(true) => self.stack.push((index + 1, Work::Ready)),
            Ok(false) => self.shared.cutoff.iter().for_each(|cutoff| cutoff.reach(generator, u64::MAX)),
            Err(cause) => self.stack.push((index + 1, Work::Fail(Error::step(&node.label, cause)))),
        }
        true
    }

    /// Takes a failure of an earlier stage, in its turn.
    pub(crate) fn feed_failure(&mut self, error: Error) {
        self.stack.push((0, Work::Fail(error)));
    }

    pub(crate) fn feed(&mut self, input: Input) {
        self.stack.push((0, Work::Many(input)));
    }

    pub(crate) fn feed_one(&mut self, batch: Batch) {
        self.stack.push((0, Work::One(batch)));
        self.made = 0;
    }

    /// Ends the input after what has been fed, so that steps give up the rows that they hold.
    pub(crate) fn close(&mut self) {
        self.stack.insert(0, (0, Work::End));
    }

    /// Whether it is certain that nothing is left of what was fed.
    pub(crate) fn is_drained(&self) -> bool {
        self.stack.is_empty()
    }

    /// Makes [`next`](Self::next) give `None`, though not drained, before steps make this much in all.
    pub(crate) fn allow(&mut self, bytes: Option<usize>) {
        self.allowance = bytes;
    }

    /// Counts rows that a step has made anew. Even with no columns they have identities.
    fn charge(&mut self, batch: &Batch) {
        if self.allowance.is_some() {
            self.made = self.made.saturating_add(batch_bytes(&batch.data).max(8 * batch.rows()));
        }
    }

    /// The size of the batches that steps make anew.
    fn new_rows(&self) -> BatchSize {
        BatchSize { bytes: self.size.bytes.min(self.allowance.unwrap_or(usize::MAX)), ..self.size }
    }

    /// The next result, which may have no rows. A failure drops the rest of what was fed.
    pub(crate) fn next(&mut self) -> Result<Option<Batch>> {
        self.advance().inspect_err(|_| self.stack.clear())
    }

    /// Notes where the steps stand, before a request that may fail.
    pub(crate) fn mark(&mut self) {
        self.slots.iter().for_each(|slot| slot.lock().mark());
    }

    /// Drops the rest of the input and the rows that steps hold, and takes scans back to any mark.
    pub(crate) fn abandon(&mut self) {
        self.stack.clear();
        for (node, slot) in self.nodes.iter().zip(&self.slots) {
            slot.lock().undo(node);
        }
    }

    fn advance(&mut self) -> Result<Option<Batch>> {
        while let Some((index, work)) = self.stack.pop() {
            let is_new = !matches!(work, Work::One(_));
            let mut batch = match work {
                Work::End => {
                    self.close_node(index)?;
                    continue;
                }
                _ if self.is_cut_off(index) => continue,
                Work::One(batch) => batch,
                Work::Fail(error) => return Err(error),
                Work::Ready => {
                    let node = &self.nodes[index - 1];
                    let State::Serial(serial) = &mut *self.slots[index - 1].lock() else { continue };
                    let ready = node.timed(|| serial.pull(self.new_rows()));
                    let Some(batch) = ready.map_err(|cause| Error::step(&node.label, cause))? else {
                        continue;
                    };
                    self.stack.push((index, Work::Ready));
                    let Outcome { mut batches, failure } = node.settle(batch, &self.control)?;
                    self.stack.extend(failure.map(|error| (index, Work::Fail(error))));
                    let Some(batch) = batches.pop() else { continue };
                    batch
                }
                Work::Many(mut batches) => {
                    let Some(batch) = batches.next() else { continue };
                    if batches.size_hint().1 != Some(0) {
                        self.stack.push((index, Work::Many(batches)));
                    }
                    batch?
                }
            };
            if is_new {
                self.charge(&batch);
            }
            let rows = batch.rows();
            let next = self.nodes.get(index).or(self.ahead.as_ref());
            let bytes = next.map_or(0, |node| node.output_bytes(&batch));

            let over =
                |bytes| self.allowance.is_some_and(|allowed| self.made.saturating_add(bytes) >= allowed);
            // An estimate is an upper bound, so fewer rows at a time may stay within the allowance.
            let too_large = rows > 1 && !over(0) && (bytes / 2 > self.size.bytes || over(bytes));
            let mixed = || {
                next.filter(|node| node.declared.single_replication).and_then(|_| replication_change(&batch))
            };
            if let Some(middle) = too_large.then_some(rows / 2).or_else(mixed) {
                self.stack.push((index, Work::One(batch.slice(middle..rows))));
                self.stack.push((index, Work::One(batch.slice(0..middle))));
                continue;
            }
            if over(bytes) {
                self.stack.push((index, Work::One(batch)));
                break;
            }
            if let Some(keys) = self.shared.keys.as_ref().filter(|_| self.observes_keys(index)) {
                keys.observe(&batch)?;
            }
            if index == self.nodes.len() || rows == 0 {
                return Ok(Some(batch));
            }
            // Steps that hold rows back can work for long without a result.
            self.control.check()?;
            batch.order = self.order;
            batch.watch = Some(self.watch.clone());
            self.order.row += rows as u64;
            let Some(work) = self.nodes[index].clone().timed(|| self.apply(index, batch))? else { continue };
            if let (Work::One(result), Some(_)) = (&work, self.allowance) {
                let added = self.nodes[index]
                    .declared
                    .adds
                    .iter()
                    .filter_map(|field| result.data.column_by_name(field.name()));
                let kept: usize = added.map(|column| memory::expanded(column)).sum();
                // What no later step needs has been dropped, but it was work all the same.
                self.made = self.made.saturating_add(if kept == 0 { bytes } else { bytes.min(kept) });
            }
            self.stack.push((index + 1, work));
        }
        Ok(None)
    }

    fn close_node(&mut self, index: usize) -> Result<()> {
        if index + usize::from(self.reduces) >= self.nodes.len() {
            return Ok(());
        }
        self.stack.extend([(index + 1, Work::End), (index + 1, Work::Ready)]);
        let node = &self.nodes[index];
        match &mut *self.slots[index].lock() {
            State::Serial(serial) if !self.is_cut_off(index) => {
                node.timed(|| serial.close()).map_err(|cause| Error::step(&node.label, cause))
            }
            _ => Ok(()),
        }
    }

    /// The work that a node leaves for the next. A failure is put on the stack, below that.
    fn apply(&mut self, index: usize, batch: Batch) -> Result<Option<Work>> {
        let node = self.nodes[index].clone();
        let slot = self.slots[index].clone();
        let mut status = RowStatus::new(batch.rows());
        let computed = match (&node.kernel, &mut *slot.lock()) {
            (Kernel::Row(step), _) => {
                let compute = || {
                    step.compute_needed(&batch, &mut status, &node.keeps)
                        .map(|columns| (columns, status.into_bad_rows()))
                };
                match self.shared.replay.as_ref().filter(|_| node.invariant) {
                    Some(replay) => replay.recall(node.index, &batch, compute),
                    None => compute(),
                }
            }
            (_, State::Scan(scan)) => {
                scan.advance(&batch, &mut status).map(|columns| (columns, status.into_bad_rows()))
            }
            (_, State::Serial(serial)) => {
                let pushed = serial.push(&batch, &mut status);
                self.note_cutoff(&node, serial.as_ref());
                let failure = pushed.err().map(|error| node.failure(&batch, error));
                if let Err(error) = node.record(batch, &status.into_bad_rows(), &self.control) {
                    // What the step has ready may lack the bad row, so it must not go on.
                    while let Ok(Some(_)) = serial.pull(self.size) {}
                    self.stack.push((index + 1, Work::Fail(error)));
                    return Ok(None);
                }
                self.stack.extend(failure.map(|error| (index + 1, Work::Fail(error))));
                return Ok(Some(Work::Ready));
            }
            (Kernel::Expand(step), _) => return self.expand(index, step.clone(), batch),
            (_, State::None) => unreachable!("a step with state starts with one"),
        };
        let (columns, bad) = computed.map_err(|error| node.failure(&batch, error))?;
        let Outcome { mut batches, failure } = node.complete(batch, columns, bad, &self.control)?;
        self.stack.extend(failure.map(|error| (index + 1, Work::Fail(error))));
        Ok(batches.pop().map(Work::One))
    }

    fn expand(&mut self, index: usize, step: Arc<dyn ExpandStep>, batch: Batch) -> Result<Option<Work>> {
        let node = self.nodes[index].clone();
        let mut status = RowStatus::new(batch.rows());
        let expand = step.plan(&batch, &mut status).map_err(|error| node.failure(&batch, error))?;
        let bad = status.into_bad_rows();
        if let Some(first) = node.fatal_row(&bad) {
            self.stack.push((index + 1, Work::Fail(node.failure(&batch, StepError::Fatal(first.clone())))));
            self.stack.push((index, Work::One(batch.slice(0..first.row))));
            return Ok(None);
        }
        let batch = node.record(batch, &bad, &self.control)?;
        let size = BatchSize { rows: self.size.rows.min(EXPANDED_ROWS), ..self.new_rows() };
        let batches = expand(batch, node.demand(size));
        let batches = batches.map_err(|cause| Error::step(&node.label, cause))?;
        Ok(Some(Work::Many(node.settle_each(batches, self.control.clone()))))
    }
}

/// A row near the middle at which the column `replication` changes, if it does anywhere.
fn replication_change(batch: &Batch) -> Option<usize> {
    let numbers = batch.data.column_by_name(REPLICATION)?.as_primitive_opt::<Int64Type>()?.values();
    let middle = numbers.len() / 2;
    (middle.max(1)..numbers.len()).chain((1..middle).rev()).find(|&row| numbers[row] != numbers[row - 1])
}
