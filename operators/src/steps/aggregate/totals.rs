//! `totals`.
//!
//! Each worker tallies its own rows, and all merge the same tallies into the same results.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::FieldRef;
use parking_lot::Mutex;

use super::Aggregate;
use super::accumulators::Kind;
use super::results::results;
use super::spans::Spans;
use super::step::Step;
use super::whole::Table;
use crate::columns::{KeptGroups, groups, nested, take_rows};
use crate::step::{
    BadRow, Batch, Binder, CollectiveStep, Completion, Expressions, Kernel, Names, Number, Population,
    RowStatus, SettingError, StepError, saved, settings,
};

settings! {
    /// Give each row its group's results, as `aggregate` works them out
    ///
    /// Groups lie within a replication. Inside `repeat` they are summed up in every pass.
    ///
    /// ```sh
    /// sortilege totals zones.csv --by person --columns 'best=max(utility)'
    /// ```
    Totals as "totals" {
        /// The columns whose values make a group
        by: Names,
        /// name = an expression over the functions of `aggregate`
        columns: Expressions,
        /// The number that stands for a result which has no value
        if_empty: Number,
    }
}

impl Totals {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        Ok(Kernel::Collective(Arc::new(self.totaller(binder)?)))
    }

    pub(crate) fn totaller(&self, binder: &mut Binder) -> Result<Totaller, SettingError> {
        let by = groups::bind(binder, "by", &self.by)?;
        let by = Some(binder.within_replication(by).into());
        let mut inner = binder.against(binder.schema);
        let step =
            Aggregate { by, columns: self.columns.clone(), window: None, if_empty: self.if_empty.clone() }
                .bind_step(&mut inner)?;
        binder.declared.reads.extend(inner.declared.reads);
        binder.lineage.gaps.extend(inner.lineage.gaps);
        step.fields[step.by.len()..]
            .iter()
            .try_for_each(|field| binder.add("columns", field.as_ref().clone()))?;
        Ok(Totaller { step })
    }
}

/// The step, bound to its input.
pub(crate) struct Totaller {
    step: Step,
}

/// What one worker's rows add up to.
pub(crate) struct Tally(Table);

/// The results of all groups.
pub(crate) struct Totalled {
    groups: Mutex<KeptGroups>,
    count: usize,
    columns: Vec<ArrayRef>,
}

impl Tally {
    pub(crate) fn encode(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&self.0)
    }
}

impl Totaller {
    pub(crate) fn fields(&self) -> &[FieldRef] {
        &self.step.fields[self.step.by.len()..]
    }

    /// Whether a function asks which row comes first.
    pub(crate) fn reads_order(&self) -> bool {
        self.step.columns.functions.recipes.iter().any(|recipe| matches!(recipe.kind, Kind::Picks(_)))
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally(Table::new(&self.step))
    }

    pub(crate) fn add(
        &self,
        tally: &mut Tally,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<(), StepError> {
        tally.0.add(&self.step, batch, status)
    }

    /// From the encoded tallies of all workers.
    pub(crate) fn merge(&self, tallies: &[impl AsRef<[u8]>]) -> Result<Totalled, StepError> {
        let mut table = Table::new(&self.step);
        tallies.iter().try_for_each(|tally| table.load(tally.as_ref()))?;
        table.accumulators.seal()?;
        let count = table.groups.count();
        let slots: Vec<_> = (0..count as u32).collect();
        let results = results(&self.step.columns.functions, &table.accumulators, Spans::single(&slots))?;
        let columns = self
            .step
            .columns
            .finish(self.step.keys(&table.groups)?, results, count)?
            .split_off(self.step.by.len());
        Ok(Totalled { groups: table.groups.into(), count, columns })
    }

    /// Each row's results. A row whose group had only bad rows gets nulls.
    pub(crate) fn look_up(&self, totalled: &Totalled, batch: &Batch) -> Result<Vec<ArrayRef>, StepError> {
        let keys = self.step.row_keys(batch)?;
        let mut groups = totalled.groups.lock();
        let own = groups.assign(&keys, batch.rows())?;
        let known = (groups.count() > totalled.count)
            .then(|| own.iter().map(|&group| (group as usize) < totalled.count).collect());
        drop(groups);
        Ok(take_rows(&totalled.columns, &UInt32Array::new(own.into(), known))?)
    }
}

impl CollectiveStep for Totaller {
    fn start(self: Arc<Self>, _: Option<&[u8]>) -> Result<Box<dyn Population>, StepError> {
        Ok(Box::new(Share { tally: self.tally(), step: self, faults: Vec::new(), totalled: None }))
    }
}

struct Share {
    step: Arc<Totaller>,
    tally: Tally,
    /// Those of each batch.
    faults: Vec<Vec<BadRow>>,
    totalled: Option<Arc<Totalled>>,
}

impl Population for Share {
    fn add(&mut self, batch: &Batch, _: Option<RecordBatch>) -> Result<(), StepError> {
        let mut status = RowStatus::new(batch.rows());
        self.step.add(&mut self.tally, batch, &mut status)?;
        self.faults.push(status.into_bad_rows());
        Ok(())
    }

    fn advance(&mut self, messages: &[&[u8]]) -> Result<Option<Vec<u8>>, StepError> {
        if messages.is_empty() {
            return std::mem::replace(&mut self.tally, self.step.tally()).encode().map(Some);
        }
        self.totalled = Some(Arc::new(self.step.merge(messages)?));
        Ok(None)
    }

    fn finish(self: Box<Self>) -> Result<Vec<Completion>, StepError> {
        let Some(totalled) = self.totalled else { return Ok(Vec::new()) };
        let completion = |faults: Vec<BadRow>| -> Completion {
            let step = self.step.clone();
            let totalled = totalled.clone();
            Box::new(move |batch, _| {
                let nulls = RowStatus::with_bad_rows(batch.rows(), &faults).nulls();
                let columns = step
                    .look_up(&totalled, &batch)?
                    .into_iter()
                    .map(|column| nested::with_nulls(column, nulls.clone()));
                let batch =
                    Batch { faults, ..batch }.append(step.fields(), columns.collect::<Result<_, _>>()?)?;
                Ok(Box::new(std::iter::once(Ok(batch))))
            })
        };
        Ok(self.faults.into_iter().map(completion).collect())
    }
}
