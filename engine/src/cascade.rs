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
use sortilege_operators::step::{Batch, BatchSize, Batches, Demand, Kernel, RowStatus};

use crate::key_check::KeyCheck;
use crate::plan::Node;
use crate::state::{Slot, State};
use crate::{Control, Error, Result};

/// The rows that an expansion makes at a time, which then stay in cache for the steps after it.
const EXPANDED_ROWS: usize = 1 << 14;

pub(crate) type Input = Box<dyn Iterator<Item = Result<Batch>> + Send>;

enum Work {
    One(Batch),
    Many(Input),
    /// The rows that the node before has ready.
    Ready,
    /// The end of the input, on its way through the nodes.
    End,
}

pub(crate) struct Cascade {
    nodes: Vec<Arc<Node>>,
    slots: Vec<Slot>,
    /// The step that the results go to next, for which they must be cut small enough too.
    ahead: Option<Arc<Node>>,
    size: BatchSize,
    control: Control,
    keys: Option<Arc<KeyCheck>>,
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
        ahead: Option<Arc<Node>>,
        size: BatchSize,
        control: Control,
        keys: Option<Arc<KeyCheck>>,
    ) -> Self {
        Self {
            nodes: nodes.to_vec(),
            slots,
            ahead,
            size,
            control,
            keys,
            stack: Vec::new(),
            allowance: None,
            made: 0,
        }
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

    /// The step that the results go to next, if they are cut for it.
    pub(crate) fn ahead(&self) -> Option<&Node> {
        self.ahead.as_deref()
    }

    /// The next result, which may have no rows. A failure abandons the input.
    pub(crate) fn next(&mut self) -> Result<Option<Batch>> {
        self.advance().inspect_err(|_| self.abandon())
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
                Work::One(batch) => batch,
                Work::End => {
                    if let Some((node, slot)) = self.nodes.get(index).zip(self.slots.get(index)) {
                        self.stack.extend([(index + 1, Work::End), (index + 1, Work::Ready)]);
                        if let State::Serial(serial) = &mut *slot.lock() {
                            node.timed(|| serial.close()).map_err(|cause| Error::step(&node.label, cause))?;
                        }
                    }
                    continue;
                }
                Work::Ready => {
                    let node = &self.nodes[index - 1];
                    let State::Serial(serial) = &mut *self.slots[index - 1].lock() else { continue };
                    let ready = node.timed(|| serial.pull(self.new_rows()));
                    let Some(batch) = ready.map_err(|cause| Error::step(&node.label, cause))? else {
                        continue;
                    };
                    self.stack.push((index, Work::Ready));
                    node.prune(batch)?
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
            if let Some(keys) = self.keys.as_ref().filter(|_| next.is_some_and(|node| node.checks_keys)) {
                keys.observe(&batch)?;
            }
            if index == self.nodes.len() || rows == 0 {
                batch.memo.release();
                return Ok(Some(batch));
            }
            // Steps that hold rows back can work for long without a result.
            self.control.check()?;
            let work = self.nodes[index].timed(|| self.apply(index, batch))?;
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

    fn apply(&self, index: usize, batch: Batch) -> Result<Work> {
        let node = &self.nodes[index];
        let mut status = RowStatus::new(batch.rows());
        let columns = match (&node.kernel, &mut *self.slots[index].lock()) {
            (Kernel::Row(step), _) => step.compute(&batch, &mut status),
            (_, State::Scan(scan)) => scan.advance(&batch, &mut status),
            (_, State::Serial(serial)) => {
                serial.push(&batch, &mut status).map_err(|error| node.failure(&batch, error))?;
                return node.record(batch, status.into_bad_rows(), &self.control).map(|_| Work::Ready);
            }
            (Kernel::Expand(step), _) => {
                let expand =
                    step.clone().plan(&batch, &mut status).map_err(|error| node.failure(&batch, error))?;
                let batch = node.record(batch, status.into_bad_rows(), &self.control)?;
                let size = BatchSize { rows: self.size.rows.min(EXPANDED_ROWS), ..self.new_rows() };
                let batches = expand(batch, Demand { size, columns: node.keeps.clone() });
                let batches = batches.map_err(|cause| Error::step(&node.label, cause))?;
                return Ok(Work::Many(Box::new(Expanded { node: node.clone(), batches })));
            }
            (_, State::None) => unreachable!("a step with state starts with one"),
        };
        let columns = columns.map_err(|error| node.failure(&batch, error))?;
        node.complete(batch, columns, status.into_bad_rows(), &self.control).map(Work::One)
    }
}

/// A row near the middle at which the column `replication` changes, if it does anywhere.
fn replication_change(batch: &Batch) -> Option<usize> {
    let numbers = batch.data.column_by_name(REPLICATION)?.as_primitive_opt::<Int64Type>()?.values();
    let middle = numbers.len() / 2;
    (middle.max(1)..numbers.len()).chain((1..middle).rev()).find(|&row| numbers[row] != numbers[row - 1])
}

/// The rows that a node makes of one batch.
struct Expanded {
    node: Arc<Node>,
    batches: Batches,
}

impl Iterator for Expanded {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.node.timed(|| self.batches.next())?;
        Some(
            batch
                .map_err(|cause| Error::step(&self.node.label, cause))
                .and_then(|batch| self.node.prune(batch)),
        )
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.batches.size_hint()
    }
}
