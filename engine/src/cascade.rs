//! Runs batches through consecutive steps on one thread.
//!
//! It works depth first and yields after each result, so that it holds one batch for each step
//! however much a step expands. The timely stages and [`Prepared`](crate::Prepared) share it.

use std::sync::Arc;

use sortilege_operators::columns::memory::batch_bytes;
use sortilege_operators::step::{Batch, BatchSize, Batches, Demand, Kernel, RowStatus};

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
    ) -> Self {
        Self {
            nodes: nodes.to_vec(),
            slots,
            ahead,
            size,
            control,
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

    /// Drops the rest of the input, and the rows that steps hold.
    pub(crate) fn abandon(&mut self) {
        self.stack.clear();
        for (node, slot) in self.nodes.iter().zip(&self.slots) {
            if let state @ State::Serial(_) = &mut *slot.lock() {
                *state = State::start(node);
            }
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
            let (rows, next) = (batch.rows(), self.nodes.get(index).or(self.ahead.as_ref()));
            let bytes = next.map_or(0, |node| node.output_bytes(&batch));
            if is_new {
                self.charge(&batch);
            }
            if self.allowance.is_some_and(|allowed| self.made.saturating_add(bytes) >= allowed) {
                self.stack.push((index, Work::One(batch)));
                break;
            }
            if rows > 1 && bytes / 2 > self.size.bytes {
                self.stack.push((index, Work::One(batch.slice(rows / 2..rows))));
                self.stack.push((index, Work::One(batch.slice(0..rows / 2))));
            } else if index == self.nodes.len() || rows == 0 {
                batch.memo.release();
                return Ok(Some(batch));
            } else if let Some(error) = self.control.failure() {
                // Steps that hold rows back can work for long without a result.
                return Err(error.clone());
            } else {
                self.made = self.made.saturating_add(bytes);
                let work = self.nodes[index].timed(|| self.apply(index, batch))?;
                self.stack.push((index + 1, work));
            }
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
