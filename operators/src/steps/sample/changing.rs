//! Rows draw from a table that changes. The entries that some of them see are made into a plain table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::drawer::{Drawer, EntryColumns, Groups};
use super::tabulated::Tabulated;
use crate::history::{Entries, Layout};
use crate::kernels::Bounds;
use crate::step::{Batch, RowStatus, StepError, Streams};
use crate::steps::as_of::{AsOf, places};
use crate::steps::generator::{Random, RandomStep};

/// Rows are drawn for once they see this many entries between them.
const MOST_ENTRIES: usize = 1 << 16;
/// A group of this many entries is drawn from alone, and its distribution is kept until it changes.
const LARGE_GROUP: usize = 1024;
/// With this many rows for each group, a distribution pays even if it is not kept.
const ROWS_FOR_TABULATING: usize = 4;

pub(super) struct Step {
    pub(super) as_of: AsOf,
    pub(super) drawer: Drawer,
    /// The places among the table's columns of the label, and then of those that are carried.
    pub(super) columns: Vec<usize>,
    pub(super) reads: Vec<String>,
    pub(super) adds: Vec<FieldRef>,
    /// By key, with the stamp of its entries.
    pub(super) kept: Mutex<HashMap<u128, (i64, Arc<Tabulated>)>>,
}

/// Some rows, and the groups that they see.
#[derive(Default)]
struct Portion {
    rows: Vec<u32>,
    groups: Vec<u32>,
    entries: Vec<Arc<Entries>>,
    /// The sum over the rows of their groups' sizes.
    seen: usize,
}

impl Portion {
    fn push(&mut self, rows: &[u32], entries: Arc<Entries>) {
        self.rows.extend(rows);
        self.groups.resize(self.rows.len(), self.entries.len() as u32);
        self.seen += rows.len() * entries.len();
        self.entries.push(entries);
    }
}

struct Packed<'a> {
    layout: &'a Layout,
    columns: &'a [usize],
    entries: &'a [Arc<Entries>],
    bounds: &'a Bounds,
}

impl EntryColumns for Packed<'_> {
    fn labels(&self) -> Result<Option<ArrayRef>, ArrowError> {
        let all =
            self.entries.iter().flat_map(|entries| (0..entries.len()).map(move |at| (entries.as_ref(), at)));
        Ok(Some(self.layout.unpack(all)?.swap_remove(self.columns[0])))
    }

    fn take(&self, positions: &UInt32Array) -> Result<Vec<ArrayRef>, ArrowError> {
        let picked = positions.iter().map(|position| {
            let position = position.unwrap_or(0) as usize;
            let group = self.bounds.row_at(position);
            (self.entries[group].as_ref(), position - self.bounds.start(group))
        });
        let all = self.layout.unpack(picked)?;
        Ok(self.columns.iter().map(|&at| all[at].clone()).collect())
    }
}

/// The work on one batch.
struct Drawing<'a> {
    step: &'a Step,
    batch: Batch,
    streams: Streams,
    /// The rows that have been drawn for, and the columns of each portion.
    rows: Vec<u32>,
    results: Vec<Vec<ArrayRef>>,
}

impl Drawing<'_> {
    fn draw(
        &mut self,
        portion: Portion,
        tabulated: Option<Arc<Tabulated>>,
        status: &mut RowStatus,
    ) -> Result<(), ArrowError> {
        let Portion { rows, groups, entries, .. } = portion;
        let Step { as_of, drawer, columns, .. } = self.step;
        let bounds = Bounds::from_lengths(entries.iter().map(|entries| entries.len()));
        let weights: Vec<_> = entries.iter().map(|entries| &entries.weights[..]).collect();
        let tabulated = match tabulated {
            None if rows.len() >= ROWS_FOR_TABULATING * entries.len() => {
                drawer.tabulate(&weights.concat(), &bounds)?.map(Arc::new)
            }
            kept => kept,
        };
        let packed = Packed { layout: &as_of.history.layout, columns, entries: &entries, bounds: &bounds };
        let table = Groups {
            bounds: &bounds,
            weights: &|group| weights[group],
            tabulated: tabulated.as_deref(),
            columns: &packed,
        };
        let mut own = RowStatus::new(rows.len());
        let random = Random::Keyed(self.streams.take(&rows));
        self.results.push(drawer.draw(&table, &groups, &self.batch.take(rows.clone())?, random, &mut own)?);
        status.adopt(own, |row| rows[row] as usize);
        self.rows.extend(rows);
        Ok(())
    }
}

impl Step {
    fn kept(&self, key: u128, stamp: i64, entries: &Entries) -> Result<Option<Arc<Tabulated>>, ArrowError> {
        if let Some((_, tabulated)) = self.kept.lock().get(&key).filter(|(own, _)| *own == stamp) {
            return Ok(Some(tabulated.clone()));
        }
        let bounds = Bounds::Fixed { rows: 1, width: entries.len() };
        let tabulated = self.drawer.tabulate(&entries.weights, &bounds)?.map(Arc::new);
        self.kept.lock().extend(tabulated.clone().map(|tabulated| (key, (stamp, tabulated))));
        Ok(tabulated)
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let Random::Keyed(streams) = random else { unreachable!("a sequential generator was refused") };
        let needed = batch.clone().retain(|name| self.reads.contains(name))?;
        let mut drawing =
            Drawing { step: self, batch: needed, streams, rows: Vec::new(), results: Vec::new() };
        let mut waiting = Portion::default();
        self.as_of.visit(batch, status, |askers, status| {
            let size = askers.entries.len();
            let is_large = size >= LARGE_GROUP;
            let is_kept = is_large && askers.is_latest;
            let is_crowded =
                askers.rows.len() * size >= MOST_ENTRIES && askers.rows.len() >= ROWS_FOR_TABULATING;
            if is_kept || is_crowded {
                let kept = is_kept
                    .then(|| self.kept(askers.key, askers.stamp, &askers.entries))
                    .transpose()?
                    .flatten();
                let each = if self.drawer.spreads() { MOST_ENTRIES.div_ceil(size) } else { usize::MAX };
                return askers.rows.chunks(each).try_for_each(|rows| {
                    let mut alone = Portion::default();
                    alone.push(rows, askers.entries.clone());
                    drawing.draw(alone, kept.clone(), status)
                });
            }
            waiting.push(askers.rows, askers.entries);
            if waiting.seen >= MOST_ENTRIES {
                drawing.draw(std::mem::take(&mut waiting), None, status)?;
            }
            Ok(())
        })?;
        if !waiting.rows.is_empty() {
            drawing.draw(waiting, None, status)?;
        }
        let places = places(&drawing.rows, batch.rows());
        let joined = |at: usize| {
            let pieces: Vec<&dyn Array> =
                drawing.results.iter().map(|columns| columns[at].as_ref()).collect();
            take(&concat(&pieces)?, &places, None)
        };
        Ok(match &drawing.results[..] {
            [] => self.adds.iter().map(|field| new_null_array(field.data_type(), batch.rows())).collect(),
            [only] => take_arrays(only, &places, None)?,
            _ => (0..self.adds.len()).map(joined).collect::<Result<_, _>>()?,
        })
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.drawer.sampler.output_bytes(batch, 0)
    }
}
