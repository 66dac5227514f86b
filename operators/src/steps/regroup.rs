//! Cuts batches anew, so that no run of rows with equal keys is divided.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{partition, take_arrays};
use arrow::error::ArrowError;

use crate::Fault;
use crate::columns::KeptGroups;
use crate::columns::groups::comparable;
use crate::kernels::Bounds;
use crate::step::StoredBatch;

use crate::step::{
    BadRow, Batch, BatchSize, Binder, Kernel, Operator, RowStatus, Serial, SerialStep, SettingError,
    StepError, saved,
};

/// The runs of rows that are equal in these columns, and the first row of each.
pub(super) fn group_bounds(keys: &[ArrayRef]) -> Result<(Bounds, Vec<u32>), ArrowError> {
    let runs = partition(&keys.iter().map(comparable).collect::<Result<Vec<_>, _>>()?)?.ranges();
    Ok((
        Bounds::from_lengths(runs.iter().map(|run| run.len())),
        runs.iter().map(|run| run.start as u32).collect(),
    ))
}

/// The step that the engine puts before one which declares `whole_groups`.
#[derive(Debug, Clone)]
pub struct Regroup(pub Vec<String>);

impl Operator for Regroup {
    fn op(&self) -> &str {
        "group"
    }

    fn bind(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        binder.declared.reads.extend(self.0.iter().cloned());
        Ok(Kernel::Serial(Arc::new(self.clone())))
    }
}

impl SerialStep for Regroup {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        Box::new(State {
            step: self,
            seen: KeptGroups::default(),
            last: None,
            held: Vec::new(),
            ready: VecDeque::new(),
        })
    }
}

struct State {
    step: Arc<Regroup>,
    seen: KeptGroups,
    /// The group that `held` is the start of.
    last: Option<u32>,
    held: Vec<Batch>,
    ready: VecDeque<Batch>,
}

impl State {
    fn release(&mut self) -> Result<(), ArrowError> {
        match std::mem::take(&mut self.held) {
            held if held.len() > 1 => self.ready.push_back(Batch::concat(&held)?),
            held => self.ready.extend(held),
        }
        Ok(())
    }
}

impl Serial for State {
    fn push(&mut self, batch: &Batch, _: &mut RowStatus) -> Result<(), StepError> {
        if self.held.first().is_some_and(|held| held.replication != batch.replication) {
            self.close()?;
        }
        let keys = batch.columns_named(&self.step.0)?;
        let (bounds, firsts) = group_bounds(&keys)?;
        let keys = take_arrays(&keys, &UInt32Array::from(firsts), None)?;
        let mut fresh = self.seen.count() as u32;
        let groups = self.seen.assign(&keys, bounds.rows())?;
        let continued = usize::from(self.last.is_some() && groups.first().copied() == self.last);
        for (run, &group) in groups.iter().enumerate().skip(continued) {
            // A null key is the next step's bad row, as often as it comes.
            if group != fresh
                && keys.iter().all(|key| key.logical_nulls().is_none_or(|nulls| nulls.is_valid(run)))
            {
                return Err(StepError::Fatal(BadRow {
                    row: bounds.start(run),
                    column: self.step.0[0].clone(),
                    fault: Fault::GroupReturns,
                }));
            }
            fresh = fresh.max(group + 1);
        }
        self.last = groups.last().copied();
        self.held.extend((continued == 1).then(|| batch.slice(bounds.range(0))));
        if bounds.rows() > continued {
            self.release()?;
            let whole = bounds.span(&(continued..bounds.rows() - 1));
            self.held.push(batch.slice(whole.end..batch.rows()));
            self.ready.extend((!whole.is_empty()).then(|| batch.slice(whole)));
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), StepError> {
        (self.seen, self.last) = (KeptGroups::default(), None);
        Ok(self.release()?)
    }

    fn pull(&mut self, _: BatchSize) -> Result<Option<Batch>, StepError> {
        Ok(self.ready.pop_front())
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&(&self.seen, self.last, &self.held))
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        (self.seen, self.last, self.held) = saved::decode(saved)?;
        Ok(())
    }

    fn load_format_1(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let held: Vec<StoredBatch>;
        (self.seen, self.last, held) = saved::decode(saved)?;
        self.held = held.into_iter().map(Batch::from).collect();
        Ok(())
    }
}
