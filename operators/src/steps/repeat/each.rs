//! `emit = "each"`: a row for every pass, by input row and then by pass.
//!
//! A tile's passes must all be held before its second row can be given. So tiles shrink until they
//! fit, and a tile of one row gives its passes as it goes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array, new_null_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;

use super::Loop;
use super::tile::Tile;
use crate::columns::{memory, positions};
use crate::kernels::Bounds;
use crate::random::{RowNumbers, child};
use crate::step::{BadRow, Batch, Batches, Demand, ExpandStep, Expansion, RowStatus, StepError};
use crate::steps::aggregate::Totalled;

/// A tile's passes may take this many batches' worth of bytes.
const HELD_BATCHES: usize = 2;
/// What a held pass, and each of its rows, cost besides their values.
const PASS_BYTES: usize = 256;
const ROW_BYTES: usize = 16;
const FIRST_TILE_ROWS: usize = 1024;
const NO_SOURCE: u32 = u32::MAX;

/// The results of every `totals` in every pass, in turn.
pub(super) type History = Arc<[Totalled]>;

struct Each {
    step: Arc<Loop>,
    history: History,
    input: Batch,
    /// The input's columns that are still needed.
    parents: Batch,
    demand: Demand,
    /// The step's columns that are, but for the index.
    fields: Vec<FieldRef>,
    next_row: usize,
    tile_rows: usize,
    /// A tile of one row that has more passes to make.
    unfinished: Option<Tile>,
    ready: Option<Ready>,
}

/// Passes that have been made, in the order of the output.
struct Ready {
    /// For each row of the output, its input row, its pass, and its place in `columns`.
    parents: Vec<u32>,
    passes: Vec<i64>,
    sources: Vec<u32>,
    columns: Vec<ArrayRef>,
    faults: Vec<BadRow>,
    given: usize,
}

/// What is kept of one pass.
struct Record {
    places: UInt32Array,
    good: Option<arrow::buffer::BooleanBuffer>,
    columns: Vec<ArrayRef>,
}

impl Loop {
    pub(super) fn each(
        self: Arc<Self>,
        history: History,
        input: Batch,
        demand: Demand,
    ) -> Result<Batches, StepError> {
        let parents =
            input.clone().retain(|name| demand.columns.contains(name) && !self.variables.has(name))?;
        let fields = self.adds[usize::from(self.index.is_some())..]
            .iter()
            .filter(|field| demand.columns.contains(field.name()));
        let tile_rows = self.tiles(&input)?.next().map_or(1, |rows| rows.len().min(FIRST_TILE_ROWS));
        let mut each = Each {
            fields: fields.cloned().collect(),
            step: self,
            history,
            input,
            parents,
            demand,
            next_row: 0,
            tile_rows,
            unfinished: None,
            ready: None,
        };
        Ok(Box::new(std::iter::from_fn(move || each.next().transpose())))
    }
}

impl ExpandStep for Loop {
    fn plan(self: Arc<Self>, _: &Batch, _: &mut RowStatus) -> Result<Expansion, StepError> {
        Ok(Box::new(move |batch, demand| self.each(History::default(), batch, demand)))
    }
}

impl Each {
    fn next(&mut self) -> Result<Option<Batch>, StepError> {
        while self.ready.as_ref().is_none_or(|ready| ready.given == ready.parents.len()) {
            if self.next_row == self.input.rows() {
                return Ok(None);
            }
            self.ready = self.run_tile()?;
        }
        Ok(self.give()?)
    }

    /// `None` if the tile was too large.
    fn run_tile(&mut self) -> Result<Option<Ready>, StepError> {
        let step = self.step.as_ref();
        let first_row = self.next_row;
        let mut tile = match self.unfinished.take() {
            Some(tile) => tile,
            None => Tile::new(
                step,
                &self.input.slice(first_row..self.input.rows().min(first_row + self.tile_rows)),
            )?,
        };
        let first_pass = tile.pass;
        let barriers = step.inner.iter().filter_map(|inner| inner.totaller()).count();
        let budget = HELD_BATCHES * self.demand.size.bytes.min(16 << 20);
        let mut records = Vec::new();
        let mut bytes = 0;
        while !tile.is_done() && bytes <= budget {
            let mut results = self.history.iter().skip(barriers * tile.pass as usize);
            while let Some((totaller, totalled)) = tile.run_to_totals(step)?.zip(results.next()) {
                tile.tally(step, tile.next_step(), &mut totaller.tally(), 0)?;
                tile.take_totals(step, totaller, totalled)?;
            }
            let Some(pass) = tile.end_pass(step)? else { break };
            let columns = positions(pass.rows.schema_ref(), self.fields.iter().map(|field| field.name()))?;
            let columns: Vec<_> = columns.into_iter().map(|at| pass.rows.column(at).clone()).collect();
            bytes += PASS_BYTES
                + ROW_BYTES * pass.places.len()
                + columns.iter().map(|column| memory::bytes(column)).sum::<usize>();
            records.push(Record { places: pass.places, good: pass.good, columns });
        }
        if !tile.is_done() && tile.size > 1 {
            self.tile_rows = tile.size.div_ceil(3);
            return Ok(None);
        }
        let ready = self.arrange(&tile, first_pass, &records)?;
        if !tile.is_done() {
            self.unfinished = Some(tile);
        } else {
            self.next_row += tile.size;
            self.tile_rows =
                if bytes < budget / 3 { (2 * tile.size).min(8 * FIRST_TILE_ROWS) } else { tile.size };
        }
        Ok(Some(ready))
    }

    fn arrange(&self, tile: &Tile, first_pass: u64, records: &[Record]) -> Result<Ready, ArrowError> {
        let mut counts = vec![0; tile.size];
        records
            .iter()
            .flat_map(|record| record.places.values())
            .for_each(|&place| counts[place as usize] += 1);
        // A row that was bad from the start, or has no identity, stays as one row of nulls.
        let mut has_stopped = vec![false; tile.size];
        tile.stopped
            .iter()
            .flat_map(|stopped| &stopped.places)
            .for_each(|&place| has_stopped[place as usize] = true);
        let bounds = Bounds::from_lengths(
            counts.iter().zip(has_stopped).map(|(&count, has_stopped)| count.max(usize::from(!has_stopped))),
        );
        let mut sources = vec![NO_SOURCE; bounds.total()];
        let mut source = 0;
        for (pass, record) in records.iter().enumerate() {
            for (row, &place) in record.places.values().iter().enumerate() {
                let is_good = record.good.as_ref().is_none_or(|good| good.value(row));
                sources[bounds.start(place as usize) + pass] = if is_good { source } else { NO_SOURCE };
                source += 1;
            }
        }
        let mut parents = Vec::with_capacity(sources.len());
        let mut passes = Vec::with_capacity(sources.len());
        for (place, &count) in counts.iter().enumerate() {
            parents.resize(bounds.start(place + 1), (self.next_row + place) as u32);
            passes.extend((0..count).map(|pass| (first_pass + pass as u64) as i64));
            passes.resize(parents.len(), -1);
        }
        let column = |(at, field): (usize, &FieldRef)| match &records
            .iter()
            .map(|record| record.columns[at].as_ref())
            .collect::<Vec<&dyn Array>>()[..]
        {
            [] => Ok(new_null_array(field.data_type(), 0)),
            pieces => concat(pieces),
        };
        Ok(Ready {
            parents,
            passes,
            sources,
            columns: self.fields.iter().enumerate().map(column).collect::<Result<_, _>>()?,
            faults: tile
                .faults
                .iter()
                .map(|bad| BadRow { row: bounds.start(bad.row + 1) - 1, ..bad.clone() })
                .collect(),
            given: 0,
        })
    }

    fn give(&mut self) -> Result<Option<Batch>, ArrowError> {
        let Some(ready) = &mut self.ready else { return Ok(None) };
        let row_bytes =
            ROW_BYTES + memory::widest_row(self.parents.data.columns()) + memory::widest_row(&ready.columns);
        let rows = ready.given
            ..ready.parents.len().min(ready.given.saturating_add(self.demand.size.rows_of(row_bytes)));
        ready.given = rows.end;
        let parents = &ready.parents[rows.clone()];
        let passes = &ready.passes[rows.clone()];
        let ids = parents
            .iter()
            .zip(passes)
            .map(|(&row, &pass)| child(self.parents.ids.get(row as usize), pass.max(0) as u64));
        let mut batch = self.parents.take_as(parents.to_vec(), RowNumbers::Listed(ids.collect()))?;
        batch.faults = ready
            .faults
            .iter()
            .filter(|bad| rows.contains(&bad.row))
            .map(|bad| BadRow { row: bad.row - rows.start, ..bad.clone() })
            .collect();
        let sources = &ready.sources[rows];
        let found =
            sources.contains(&NO_SOURCE).then(|| sources.iter().map(|&source| source != NO_SOURCE).collect());
        if let Some(index) = &self.step.index {
            let made = found.as_ref().map(|_| passes.iter().map(|&pass| pass >= 0).collect());
            batch = batch.append(
                std::slice::from_ref(index),
                vec![Arc::new(Int64Array::new(passes.to_vec().into(), made))],
            )?;
        }
        let sources = UInt32Array::new(sources.to_vec().into(), found);
        let columns = ready
            .columns
            .iter()
            .zip(&self.fields)
            .map(|(column, field)| cast(&take(column, &sources, None)?, field.data_type()));
        batch.append(&self.fields, columns.collect::<Result<_, _>>()?).map(Some)
    }
}
