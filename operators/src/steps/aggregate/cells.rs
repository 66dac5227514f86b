//! The rows of the windows that have not been emitted, with a slot for each key and pane: a *cell*.
//!
//! Sorted by key and then by pane, the cells of one key in one window are a range, and the ranges
//! only move forward. So all closed windows are summed up in one sweep, however much they overlap.

use std::ops::Range;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::error::ArrowError;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::accumulators::Accumulators;
use super::clock::Pane;
use super::results::results;
use super::spans::Spans;
use super::step::{Step, key_order};
use super::transit::InTransit;
use crate::columns::{KeptGroups, Stored};
use crate::step::Shard;

const NONE: u32 = u32::MAX;

#[derive(Serialize, Deserialize)]
pub(super) struct Cells {
    pub(super) keys: KeptGroups,
    pub(super) accumulators: Accumulators,
    /// For each cell, its key and its pane.
    owners: Vec<u32>,
    panes: Vec<Pane>,
    /// For each key, the cell of its latest pane, and its first window.
    latest: Vec<u32>,
    since: Vec<i64>,
    /// The cells of rows that came after a later pane of their key. Such a pane may have two cells.
    #[serde(skip)]
    stragglers: HashMap<(u32, Pane), u32>,
}

/// The cells of some keys, on their way to another worker.
#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    keys: Stored,
    owners: Vec<u32>,
    panes: Vec<Pane>,
    accumulators: InTransit,
}

/// The results of some windows, by window and then by key.
pub(super) struct Emitted {
    pub(super) windows: Int64Array,
    pub(super) keys: Vec<ArrayRef>,
    pub(super) results: Vec<ArrayRef>,
}

/// Consecutive windows in which one key has a result.
struct Stretch {
    key: u32,
    windows: Range<i64>,
    /// Where the key's cells are among the sorted ones.
    cells: Range<u32>,
}

impl Cells {
    pub(super) fn new(step: &Step) -> Self {
        Self::with(KeptGroups::default(), Accumulators::new(&step.columns.functions.recipes))
    }

    fn with(keys: KeptGroups, accumulators: Accumulators) -> Self {
        Self {
            keys,
            accumulators,
            owners: Vec::new(),
            panes: Vec::new(),
            latest: Vec::new(),
            since: Vec::new(),
            stragglers: HashMap::new(),
        }
    }

    /// The cell of each row, given the rows' keys and the panes of runs of them.
    pub(super) fn assign(
        &mut self,
        keys: &[ArrayRef],
        runs: &[(Pane, usize)],
    ) -> Result<Vec<u32>, ArrowError> {
        let mut slots = self.assign_keys(keys, runs.iter().map(|run| run.1).sum())?;
        let mut done = 0;
        for &(pane, rows) in runs {
            for slot in &mut slots[done..done + rows] {
                *slot = self.cell(*slot, pane);
            }
            done += rows;
        }
        self.accumulators.resize(self.panes.len());
        Ok(slots)
    }

    fn assign_keys(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        let numbers = self.keys.assign(keys, rows)?;
        self.latest.resize(self.keys.count(), NONE);
        self.since.resize(self.keys.count(), i64::MAX);
        Ok(numbers)
    }

    /// The cells that belong to each of `shards`.
    pub(super) fn divide(mut self, shards: usize) -> Result<Vec<Share>, ArrowError> {
        let keys = self.keys.keys()?;
        let routes = Shard::routes(&keys, self.keys.count(), shards)?;
        // For each key, its shard and its number there.
        let mut places = vec![(0, 0); self.keys.count()];
        for (shard, own) in routes.iter().enumerate() {
            (0..).zip(own).for_each(|(number, &key)| places[key as usize] = (shard, number));
        }
        let mut cells = vec![Vec::new(); shards];
        (0..).zip(&self.owners).for_each(|(cell, &key)| cells[places[key as usize].0].push(cell));
        self.accumulators.seal()?;
        let share = |(own, cells): (Vec<u32>, Vec<u32>)| {
            let own = UInt32Array::from(own);
            Ok(Share {
                keys: Stored::columns(take_arrays(&keys, &own, None)?, own.len())?,
                owners: cells.iter().map(|&cell| places[self.owners[cell as usize] as usize].1).collect(),
                panes: cells.iter().map(|&cell| self.panes[cell as usize]).collect(),
                accumulators: InTransit::new(self.accumulators.select(&cells)?),
            })
        };
        routes.into_iter().zip(cells).map(share).collect()
    }

    /// Adds the cells of a share, but for those in a window before `first_open`.
    pub(super) fn absorb(&mut self, share: Share, first_open: i64) -> Result<(), ArrowError> {
        let timely: Vec<_> = (0..)
            .zip(&share.panes)
            .filter(|(_, pane)| pane.first >= first_open)
            .map(|(cell, _)| cell)
            .collect();
        if timely.is_empty() {
            return Ok(());
        }
        let mut accumulators = share.accumulators.arrive();
        if timely.len() < share.panes.len() {
            accumulators.seal()?;
            accumulators = accumulators.select(&timely)?;
        }
        let keys = self.assign_keys(share.keys.0.columns(), share.keys.0.num_rows())?;
        let slot =
            |cell: u32| self.cell(keys[share.owners[cell as usize] as usize], share.panes[cell as usize]);
        let slots: Vec<_> = timely.into_iter().map(slot).collect();
        self.accumulators.resize(self.panes.len());
        self.accumulators.merge(accumulators, &slots)
    }

    #[inline(always)]
    fn cell(&mut self, key: u32, pane: Pane) -> u32 {
        let latest = self.latest[key as usize];
        if self.panes.get(latest as usize) == Some(&pane) { latest } else { self.other_cell(key, pane) }
    }

    #[inline]
    fn other_cell(&mut self, key: u32, pane: Pane) -> u32 {
        let new = self.panes.len() as u32;
        let latest = &mut self.latest[key as usize];
        let cell = if self.panes.get(*latest as usize).is_none_or(|&other| other < pane) {
            *latest = new;
            new
        } else {
            *self.stragglers.entry((key, pane)).or_insert(new)
        };
        if cell == new {
            self.owners.push(key);
            self.panes.push(pane);
            self.since[key as usize] = self.since[key as usize].min(pane.first);
        }
        cell
    }

    /// Sums up the first of `windows`, about `rows` results' worth, and drops what no later one needs.
    /// `windows` is left with the others.
    pub(super) fn emit(
        &mut self,
        step: &Step,
        windows: &mut Range<i64>,
        fill: bool,
        rows: usize,
    ) -> Result<Emitted, ArrowError> {
        let keys = step.keys(&self.keys)?;
        let key_order = key_order(&keys, self.keys.count())?;
        let (sorted, ends) = self.sorted(key_order.values());
        let stretches = self.stretches(key_order.values(), &sorted, &ends, windows, fill);
        // Each call goes through all cells, so it gives at least as many results if it can.
        let cut = cut(&stretches, windows, rows.max(self.panes.len() + self.keys.count()));
        let mut ranges = Vec::new();
        let mut numbers = Vec::new();
        let mut owners = Vec::new();
        let mut range = 0..0;
        for Stretch { key, windows, cells } in stretches {
            range = range.start.max(cells.start)..range.end.max(cells.start);
            for window in windows.start..windows.end.min(cut) {
                let pane = |at: u32| self.panes[sorted[at as usize] as usize];
                while range.end < cells.end && pane(range.end).first <= window {
                    range.end += 1;
                }
                while range.start < range.end && pane(range.start).last < window {
                    range.start += 1;
                }
                ranges.push(range.clone());
                numbers.push(window);
                owners.push(key);
            }
        }
        self.accumulators.seal()?;
        let mut results = results(
            &step.columns.functions,
            &self.accumulators,
            Spans { slots: &sorted, ranges: Some(&ranges) },
        )?;
        if !numbers.is_sorted() {
            let order = stable_order(&numbers);
            numbers = order.iter().map(|&at| numbers[at as usize]).collect();
            owners = order.iter().map(|&at| owners[at as usize]).collect();
            results = take_arrays(&results, &UInt32Array::from(order), None)?;
        }
        windows.start = cut;
        *self = self.keep(&keys, &sorted, |pane| pane.last >= cut, fill)?;
        Ok(Emitted {
            windows: numbers.into(),
            keys: take_arrays(&keys, &UInt32Array::from(owners), None)?,
            results,
        })
    }

    /// The cells by key and then by pane, and where the cells of each key end.
    fn sorted(&self, key_order: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let mut places = vec![0; key_order.len()];
        self.owners.iter().for_each(|&key| places[key as usize] += 1);
        let mut start = 0;
        key_order.iter().for_each(|&key| start += std::mem::replace(&mut places[key as usize], start));
        let mut sorted = vec![0; self.owners.len()];
        for (cell, &key) in (0..).zip(&self.owners) {
            sorted[places[key as usize] as usize] = cell;
            places[key as usize] += 1;
        }
        let mut start = 0;
        for &key in key_order {
            let end = places[key as usize] as usize;
            sorted[start..end].sort_by_key(|&cell| self.panes[cell as usize]);
            start = end;
        }
        (sorted, places)
    }

    /// The parts of `wanted` in which each key has results, by key.
    fn stretches(
        &self,
        key_order: &[u32],
        sorted: &[u32],
        ends: &[u32],
        wanted: &Range<i64>,
        fill: bool,
    ) -> Vec<Stretch> {
        let mut stretches = Vec::<Stretch>::new();
        let mut start = 0;
        for &key in key_order {
            let cells = start..ends[key as usize];
            start = cells.end;
            let mut add = |first: i64, end: i64| {
                let windows = first.max(wanted.start)..end.min(wanted.end);
                match stretches.last_mut() {
                    _ if windows.is_empty() => {}
                    Some(before) if before.key == key && before.windows.end >= windows.start => {
                        before.windows.end = windows.end
                    }
                    _ => stretches.push(Stretch { key, windows, cells: cells.clone() }),
                }
            };
            if fill {
                add(self.since[key as usize], wanted.end);
            } else {
                let panes = sorted[cells.start as usize..cells.end as usize]
                    .iter()
                    .map(|&cell| self.panes[cell as usize]);
                panes.for_each(|pane| add(pane.first, pane.last + 1));
            }
        }
        stretches
    }

    /// The cells whose panes pass a test. Keys that have none left are forgotten, unless `all_keys`.
    fn keep(
        &self,
        keys: &[ArrayRef],
        sorted: &[u32],
        wanted: impl Fn(Pane) -> bool,
        all_keys: bool,
    ) -> Result<Self, ArrowError> {
        let cells: Vec<_> =
            sorted.iter().copied().filter(|&cell| wanted(self.panes[cell as usize])).collect();
        let mut live: Vec<_> = match all_keys {
            true => (0..self.keys.count() as u32).collect(),
            false => cells.iter().map(|&cell| self.owners[cell as usize]).collect(),
        };
        live.dedup();
        let mut kept = Self::with(KeptGroups::default(), self.accumulators.select(&cells)?);
        let mut numbers = vec![NONE; self.keys.count()];
        (0..).zip(&live).for_each(|(new, &old)| numbers[old as usize] = new);
        kept.since = live.iter().map(|&key| self.since[key as usize]).collect();
        kept.owners = cells.iter().map(|&cell| numbers[self.owners[cell as usize] as usize]).collect();
        kept.panes = cells.iter().map(|&cell| self.panes[cell as usize]).collect();
        kept.latest = vec![NONE; live.len()];
        (0..).zip(&kept.owners).for_each(|(cell, &key)| kept.latest[key as usize] = cell);
        if !live.is_empty() {
            let count = live.len();
            kept.keys.assign(&take_arrays(keys, &UInt32Array::from(live), None)?, count)?;
        }
        Ok(kept)
    }
}

/// The end of as many of `windows` as have at most `rows` results, which is no less than one window has.
fn cut(stretches: &[Stretch], windows: &Range<i64>, rows: usize) -> i64 {
    let fits = |end: i64| {
        let lengths = stretches
            .iter()
            .map(|stretch| stretch.windows.end.min(end).saturating_sub(stretch.windows.start).max(0));
        lengths.fold(0, i64::saturating_add) as usize <= rows
    };
    if fits(windows.end) {
        return windows.end;
    }
    let mut fitting = stretches.iter().map(|stretch| stretch.windows.start).min().unwrap_or(windows.start);
    let mut too_far = stretches.iter().map(|stretch| stretch.windows.end).max().unwrap_or(windows.end);
    while too_far.abs_diff(fitting) > 1 {
        let middle = fitting.midpoint(too_far);
        *if fits(middle) { &mut fitting } else { &mut too_far } = middle;
    }
    fitting
}

fn stable_order(numbers: &[i64]) -> Vec<u32> {
    let mut order: Vec<_> = (0..numbers.len() as u32).collect();
    order.sort_by_key(|&at| numbers[at as usize]);
    order
}
