//! `sort`, and `shuffle`, which sorts by a random number.

mod key;
mod packing;
mod sorter;

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};

use self::key::SortKey;
pub(super) use self::packing::Packing;
use self::sorter::Sorter;
use super::per;
use super::race::Lots;
use crate::columns::groups;
use crate::step::{
    Batch, BatchSize, Binder, Kernel, Names, Problem, RowStatus, Serial, SerialStep, SettingError, Sharding,
    Spill, StepError, Unknown, settings,
};

settings! {
    /// Put all rows in order
    ///
    /// Equal rows stay in their order, and nulls come last. Rows that do not fit in memory go to disk.
    ///
    /// ```sh
    /// sortilege sort zones.csv --by utility --descending utility
    /// ```
    Sort as "sort" {
        /// The columns to sort by
        by: Names,
        /// Those among them whose greatest values come first
        descending: Names,
    }
}

settings! {
    /// Put all rows in a random order
    ///
    /// Every order is as likely. Rows that do not fit in memory go to disk.
    ///
    /// ```sh
    /// sortilege shuffle people.csv
    /// ```
    Shuffle as "shuffle" {
        /// Draw as if these columns were the key, so that rows which are equal in them stay together
        per: Names,
        /// A column of integers; each row draws as in a job with that seed
        seed: String,
        /// The name of the random stream (default: shuffle)
        stream: String,
    }
}

/// The column of the rows' uniform numbers.
const LOT: &str = "\0lot";
const LOT_BITS: u32 = 53;

impl Shuffle {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        per::declare(binder, &self.per, &self.seed)?;
        let lots = Some(Lots::bind(binder, &self.stream, "shuffle"));
        let mut columns = binder.in_each_replication(Vec::new());
        columns.push(LOT.into());
        binder.lineage.reorder_rows();
        let key = SortKey { columns, descending: Vec::new() };
        Ok(Kernel::Serial(Arc::new(Step { key, lots, packing: Packing::new(binder.schema) })))
    }
}

impl Sort {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let columns = groups::bind(binder, "by", &self.by)?;
        columns.first().ok_or_else(|| Problem::Missing.at("by"))?;
        let descending = self.descending.as_ref().map_or(&[][..], Names::as_slice);
        if let Some(name) = descending.iter().find(|name| !columns.contains(name)) {
            return Err(Problem::from(Unknown::new("sort key", name, &columns)).at("descending"));
        }
        binder.lineage.reorder_rows();
        let descending = columns.iter().map(|name| descending.contains(name)).collect();
        Ok(Kernel::Serial(Arc::new(Step {
            key: SortKey { columns, descending },
            lots: None,
            packing: Packing::new(binder.schema),
        })))
    }
}

struct Step {
    key: SortKey,
    lots: Option<Lots>,
    packing: Packing,
}

impl Step {
    /// The rows' uniform numbers, for a shuffle. As integers they are spread evenly, which makes them quicker to sort.
    fn lots(&self, batch: &Batch, status: &mut RowStatus) -> Result<Option<Vec<u64>>, StepError> {
        let Some(lots) = &self.lots else { return Ok(None) };
        let uniforms = lots.read(batch, status)?.draws().uniforms(0..batch.rows());
        Ok(Some(
            uniforms.into_iter().map(|uniform| (uniform * (1u64 << LOT_BITS) as f64) as i64 as u64).collect(),
        ))
    }
}

impl SerialStep for Step {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        Box::new(State { sorter: Sorter::new(self.key.clone()), step: self, emitted: 0 })
    }

    /// Rows that are sorted by their lots alone are known to spread evenly over those.
    fn sharding(&self) -> Sharding {
        if self.key.columns == [LOT] { Sharding::Ranged } else { Sharding::Gathered }
    }

    fn ranges(&self, batch: &Batch, count: usize) -> Result<Vec<Vec<u32>>, StepError> {
        let mut ranges = vec![Vec::new(); count];
        // A bad row is reported where it is taken in.
        let lots = self.lots(batch, &mut RowStatus::new(batch.rows()))?;
        for (row, lot) in (0..).zip(lots.into_iter().flatten()) {
            ranges[((u128::from(lot) * count as u128) >> LOT_BITS) as usize].push(row);
        }
        Ok(ranges)
    }
}

struct State {
    step: Arc<Step>,
    sorter: Sorter,
    emitted: u64,
}

impl Serial for State {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        let lots = self.step.lots(batch, status)?;
        let notes = lots.into_iter().map(|lots| (LOT, Arc::new(UInt64Array::from(lots)) as ArrayRef));
        self.sorter.push(self.step.packing.pack(batch, notes.collect())?)
    }

    fn close(&mut self) -> Result<(), StepError> {
        self.sorter.close()
    }

    fn pull(&mut self, size: BatchSize) -> Result<Option<Batch>, StepError> {
        let Some(rows) = self.sorter.pull(size)? else { return Ok(None) };
        let batch = self.step.packing.unpack(rows, "the sorted rows", self.emitted)?;
        self.emitted += batch.rows() as u64;
        Ok(Some(batch))
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        self.sorter.save()
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        self.sorter.load(saved)
    }

    fn spill_to(&mut self, spill: Arc<dyn Spill>) {
        self.sorter.spill = Some(spill);
    }

    fn use_threads(&mut self, count: usize) {
        self.sorter.threads = count;
    }
}
