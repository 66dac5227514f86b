//! Runs batches through consecutive steps on one thread.
//!
//! It works depth first and yields after each result, so that it holds one batch for each step
//! however much a step expands. The timely stages and [`Prepared`](crate::Prepared) share it.

use std::sync::Arc;

use sortilege_operators::step::{Batch, BatchSize, Demand, Kernel, RowStatus, Scan, Serial};

use crate::plan::Node;
use crate::{Control, Error, Result, differential};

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
    scans: Vec<Option<Box<dyn Scan>>>,
    serials: Vec<Option<Box<dyn Serial>>>,
    /// The step that the results go to next, for which they must be cut small enough too.
    ahead: Option<Arc<Node>>,
    size: BatchSize,
    control: Control,
    /// Unfinished work, each with the index of the node it is for.
    stack: Vec<(usize, Work)>,
}

impl Cascade {
    pub(crate) fn new(
        nodes: &[Arc<Node>],
        ahead: Option<Arc<Node>>,
        size: BatchSize,
        control: Control,
    ) -> Self {
        let scans = nodes.iter().map(|_| None).collect();
        let mut cascade = Self {
            nodes: nodes.to_vec(),
            scans,
            serials: Vec::new(),
            ahead,
            size,
            control,
            stack: Vec::new(),
        };
        cascade.start_serials();
        cascade
    }

    pub(crate) fn feed(&mut self, input: Input) {
        self.stack.push((0, Work::Many(input)));
    }

    pub(crate) fn feed_one(&mut self, batch: Batch) {
        self.stack.push((0, Work::One(batch)));
    }

    /// Ends the input after what has been fed, so that steps give up the rows that they hold.
    pub(crate) fn close(&mut self) {
        self.stack.insert(0, (0, Work::End));
    }

    /// Whether it is certain that nothing is left of what was fed.
    pub(crate) fn is_drained(&self) -> bool {
        self.stack.is_empty()
    }

    /// The bytes that the next step will add to `batch`.
    pub(crate) fn bytes_ahead(&self, batch: &Batch) -> usize {
        self.ahead.as_ref().map_or(0, |node| node.output_bytes(batch))
    }

    fn start_serials(&mut self) {
        let start = |node: &Arc<Node>| match &node.kernel {
            Kernel::Serial(step) => Some(step.clone().start(differential::start)),
            _ => None,
        };
        self.serials = self.nodes.iter().map(start).collect();
    }

    /// The next result, which may have no rows. A failure abandons the rest of the input, and the
    /// rows that steps hold.
    pub(crate) fn next(&mut self) -> Result<Option<Batch>> {
        self.advance().inspect_err(|_| {
            self.stack.clear();
            self.start_serials();
        })
    }

    fn advance(&mut self) -> Result<Option<Batch>> {
        while let Some((index, work)) = self.stack.pop() {
            let batch = match work {
                Work::One(batch) => batch,
                Work::End => {
                    if let Some(serial) = self.serials.get_mut(index) {
                        self.stack.extend([(index + 1, Work::End), (index + 1, Work::Ready)]);
                        let closed = serial.as_mut().map_or(Ok(()), |serial| serial.close());
                        closed.map_err(|cause| Error::step(&self.nodes[index].label, cause))?;
                    }
                    continue;
                }
                Work::Ready => {
                    let (node, serial) = (&self.nodes[index - 1], self.serials[index - 1].as_mut());
                    let ready = serial.map_or(Ok(None), |serial| serial.pull(self.size));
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
            if rows > 1 && next.is_some_and(|node| node.output_bytes(&batch) / 2 > self.size.bytes) {
                self.stack.push((index, Work::One(batch.slice(rows / 2..rows))));
                self.stack.push((index, Work::One(batch.slice(0..rows / 2))));
            } else if index == self.nodes.len() || rows == 0 {
                return Ok(Some(batch));
            } else if let Some(error) = self.control.failure() {
                // Steps that hold rows back can work for long without a result.
                return Err(error.clone());
            } else {
                let work = self.apply(index, batch)?;
                self.stack.push((index + 1, work));
            }
        }
        Ok(None)
    }

    fn apply(&mut self, index: usize, batch: Batch) -> Result<Work> {
        let node = &self.nodes[index];
        let mut status = RowStatus::new(batch.rows());
        let columns = match &node.kernel {
            Kernel::Row(step) => step.compute(&batch, &mut status),
            Kernel::Scan(step) => {
                self.scans[index].get_or_insert_with(|| step.clone().start()).advance(&batch, &mut status)
            }
            Kernel::Serial(_) => {
                let pushed =
                    self.serials[index].as_mut().map_or(Ok(()), |serial| serial.push(&batch, &mut status));
                pushed.map_err(|error| node.failure(&batch, error))?;
                return node.record(batch, status.into_bad_rows(), &self.control).map(|_| Work::Ready);
            }
            Kernel::Expand(step) => {
                let expand =
                    step.clone().plan(&batch, &mut status).map_err(|error| node.failure(&batch, error))?;
                let batch = node.record(batch, status.into_bad_rows(), &self.control)?;
                let size = BatchSize { rows: self.size.rows.min(EXPANDED_ROWS), ..self.size };
                let (node, demand) = (node.clone(), Demand { size, columns: node.keeps.clone() });
                let batches = expand(batch, demand).map_err(|cause| Error::step(&node.label, cause))?;
                let pruned = batches
                    .map(move |batch| node.prune(batch.map_err(|cause| Error::step(&node.label, cause))?));
                return Ok(Work::Many(Box::new(pruned)));
            }
        };
        let columns = columns.map_err(|error| node.failure(&batch, error))?;
        node.complete(batch, columns, status.into_bad_rows(), &self.control).map(Work::One)
    }
}
