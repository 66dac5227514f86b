//! `totals`.
//!
//! Each worker tallies its own rows, and all merge the same tallies into the same results.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{FieldRef, UInt32Type};
use arrow::error::ArrowError;
use parking_lot::Mutex;

use super::Aggregate;
use super::accumulators::Kind;
use super::results::results;
use super::rows::Rows;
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
pub(crate) struct Tally {
    table: Table,
    /// The column that has each row's group, if the rows were [numbered](Totaller::number) before.
    numbers: Option<String>,
    /// The rows that have been given each number.
    sizes: Vec<u64>,
}

/// The results of all groups.
pub(crate) struct Totalled {
    groups: Mutex<KeptGroups>,
    count: usize,
    columns: Vec<ArrayRef>,
    /// The column of group numbers of a lasting tally, and the results in the order of those.
    numbered: Option<(String, Vec<ArrayRef>)>,
}

impl Totalled {
    /// The same, for the rows of this tally.
    pub(crate) fn numbered_as(self, tally: &Tally) -> Result<Self, ArrowError> {
        let groups = &tally.table.groups;
        let Some(numbers) = tally.numbers.clone().filter(|_| groups.count() > 0) else { return Ok(self) };
        let columns = self.of_keys(&groups.keys()?, groups.count())?;
        Ok(Self { numbered: Some((numbers, columns)), ..self })
    }

    fn of_keys(&self, keys: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>, ArrowError> {
        let mut groups = self.groups.lock();
        let own = groups.assign(keys, rows)?;
        let known = (groups.count() > self.count)
            .then(|| own.iter().map(|&group| (group as usize) < self.count).collect());
        drop(groups);
        take_rows(&self.columns, &UInt32Array::new(own.into(), known))
    }
}

impl Tally {
    /// The column of group numbers, if it is a lasting one.
    pub(crate) fn numbers(&self) -> Option<&String> {
        self.numbers.as_ref()
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&self.table)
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
        Tally { table: Table::new(&self.step), numbers: None, sizes: Vec::new() }
    }

    /// The columns that make a group.
    pub(crate) fn by(&self) -> &[String] {
        &self.step.by
    }

    /// A tally that is kept through many rounds, for rows that have their groups in the column `numbers`.
    /// It is right only while each round adds all those rows, and none of them is bad.
    pub(crate) fn lasting_tally(&self, numbers: String) -> Tally {
        Tally { numbers: Some(numbers), ..self.tally() }
    }

    /// That column, for new rows.
    pub(crate) fn number(&self, tally: &mut Tally, batch: &Batch) -> Result<ArrayRef, StepError> {
        let numbers = tally.table.groups.assign(&self.step.row_keys(batch)?, batch.rows())?;
        tally.sizes.resize(tally.table.groups.count(), 0);
        numbers.iter().for_each(|&number| tally.sizes[number as usize] += 1);
        Ok(Arc::new(UInt32Array::from(numbers)))
    }

    /// Begins the next round. A lasting tally keeps its groups.
    pub(crate) fn clear(&self, tally: &mut Tally) {
        let before = std::mem::replace(&mut tally.table, Table::new(&self.step));
        if tally.numbers.is_some() {
            tally.table.groups = before.groups;
            tally.table.accumulators.expect(&tally.sizes);
        }
    }

    pub(crate) fn add(
        &self,
        tally: &mut Tally,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<(), StepError> {
        let Some(numbers) = &tally.numbers else { return tally.table.add(&self.step, batch, status) };
        let rows = Rows { are_counted: true, ..self.step.rows_without_keys(batch, status)? };
        let slots = batch.column(numbers)?.as_primitive::<UInt32Type>().values();
        Ok(tally.table.accumulators.add(&self.step.columns.functions.recipes, &rows, slots)?)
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
        Ok(Totalled { groups: table.groups.into(), count, columns, numbered: None })
    }

    /// Each row's results. A row whose group had only bad rows gets nulls.
    pub(crate) fn look_up(&self, totalled: &Totalled, batch: &Batch) -> Result<Vec<ArrayRef>, StepError> {
        Ok(match &totalled.numbered {
            Some((numbers, columns)) => take_rows(columns, batch.column(numbers)?.as_primitive())?,
            None => totalled.of_keys(&self.step.row_keys(batch)?, batch.rows())?,
        })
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
