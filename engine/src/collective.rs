//! Runs a [`CollectiveStep`] with all rows on one thread, as a prepared pipeline does.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use sortilege_operators::step::{
    Batch, BatchSize, Batches, CollectiveStep, Completion, Demand, Order, RowStatus, Serial, StepError,
};

pub(crate) struct Alone {
    step: Arc<dyn CollectiveStep>,
    columns: Arc<HashSet<String>>,
    held: Vec<Batch>,
    completed: VecDeque<(Batch, Completion)>,
    current: Option<Batches>,
}

impl Alone {
    /// `columns` are those that later steps need.
    pub(crate) fn new(step: Arc<dyn CollectiveStep>, columns: Arc<HashSet<String>>) -> Self {
        Self { step, columns, held: Vec::new(), completed: VecDeque::new(), current: None }
    }
}

impl Serial for Alone {
    fn push(&mut self, batch: &Batch, _: &mut RowStatus) -> Result<(), StepError> {
        let row = self.held.last().map_or(0, |last| last.order.row + last.rows() as u64);
        self.held.push(Batch { order: Order { row, ..Order::default() }, ..batch.clone() });
        Ok(())
    }

    fn close(&mut self) -> Result<(), StepError> {
        if self.held.is_empty() {
            return Ok(());
        }
        let mut population = self.step.clone().start(None)?;
        self.held.iter().try_for_each(|batch| population.add(batch, None))?;
        let mut message = population.advance(&[])?;
        while let Some(own) = message {
            message = population.advance(&[&own])?;
        }
        self.completed.extend(self.held.drain(..).zip(population.finish()?));
        Ok(())
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        loop {
            if let Some(batch) = self.current.as_mut().and_then(Iterator::next) {
                return batch.map(Some);
            }
            let Some((batch, complete)) = self.completed.pop_front() else { return Ok(None) };
            self.current =
                Some(complete(batch, Demand { size, columns: self.columns.clone(), numbers: true })?);
        }
    }
}
