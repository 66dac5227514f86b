//! Some rows on their way through their passes. All that have not stopped are in the same pass.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;

use super::Loop;
use super::body::Work;
use super::removal::Removal;
use crate::Fault;
use crate::bits::set_rows;
use crate::columns::{Numbers, batch_of, join_batches, memory, nested, take_batch, take_rows};
use crate::kernels::MOST_SHUFFLED;
use crate::random::RowNumbers;
use crate::step::{BadRow, Batch, RowStatus, StepError};
use crate::steps::aggregate::{Tally, Totalled, Totaller};

/// The rows of a tile: enough that a pass's fixed costs do not count, and few enough to stay in cache.
const TILE_ROWS: usize = MOST_SHUFFLED;
const TILE_BYTES: usize = 1 << 20;
/// The rows that show how wide a pass's columns are.
const PROBED_ROWS: usize = 8;
/// The start of the names of columns that the loop adds for its own use.
pub(super) const OWN_COLUMN: &str = "\0loop ";

/// Rows that have made all their passes.
pub(super) struct Stopped {
    /// Their positions in the tile.
    pub(super) places: Vec<u32>,
    pub(super) passes: Vec<i64>,
    /// The carried columns and the state.
    pub(super) data: RecordBatch,
}

pub(super) struct Tile {
    /// The rows that it began with.
    pub(super) size: usize,
    /// Those that go on, in any order, with the carried columns and the state at the start of the pass.
    pub(super) active: Batch,
    pub(super) places: UInt32Array,
    pub(super) pass: u64,
    /// By position.
    times: Numbers,
    pub(super) stopped: Vec<Stopped>,
    /// By position. A bad row is neither active nor stopped.
    pub(super) faults: Vec<BadRow>,
    /// The active rows within a pass, with the columns so far, and the rows that have gone bad.
    working: Option<(Batch, RowStatus)>,
    /// The next inner step.
    step: usize,
    /// Whether an argument of `totals` has failed for a row.
    has_untallied_rows: bool,
}

/// What a pass has made of the rows that took it.
pub(super) struct Pass {
    pub(super) places: UInt32Array,
    /// With the new state.
    pub(super) rows: RecordBatch,
    pub(super) good: Option<BooleanBuffer>,
}

impl Loop {
    /// Cuts a batch into tiles.
    pub(super) fn tiles(
        &self,
        batch: &Batch,
    ) -> Result<impl Iterator<Item = Range<usize>> + use<>, StepError> {
        let rows = batch.rows();
        let mut size = TILE_ROWS;
        if rows > PROBED_ROWS {
            let mut probe = Tile::new(self, &batch.slice(0..PROBED_ROWS))?;
            probe.run_to_totals(self)?;
            // A dictionary's entries are shared by all rows.
            let own_bytes = |column: &ArrayRef| {
                memory::bytes(column.as_any_dictionary_opt().map_or(column.as_ref(), |labels| labels.keys()))
            };
            let bytes: usize =
                probe.working.iter().flat_map(|(rows, _)| rows.data.columns()).map(own_bytes).sum();
            size = (TILE_BYTES * PROBED_ROWS / bytes.max(1)).clamp(1, TILE_ROWS);
        }
        Ok((0..rows).step_by(size).map(move |first| first..rows.min(first + size)))
    }
}

impl Tile {
    pub(super) fn new(step: &Loop, batch: &Batch) -> Result<Self, StepError> {
        let mut status = RowStatus::new(batch.rows());
        let state = step.variables.first_values(batch, &mut status)?;
        let mut tile = Self::with_state(step, batch, state, 0, status)?;
        tile.retire(step, BooleanBuffer::new_unset(tile.active.rows()), None)?;
        Ok(tile)
    }

    /// All rows are active at `pass`, but for those that have no identity or are bad.
    pub(super) fn with_state(
        step: &Loop,
        batch: &Batch,
        state: Vec<ArrayRef>,
        pass: u64,
        first: RowStatus,
    ) -> Result<Self, StepError> {
        let mut status = RowStatus::new(batch.rows());
        status.skip(batch.identified.as_ref());
        let times = step.times.read(batch, &mut status)?;
        status.adopt(first, |row| row);
        let mut active = batch
            .clone()
            .retain(|name| step.carried.contains(name) || name.starts_with(OWN_COLUMN))?
            .append(&step.variables.fields, state)?;
        active.identified = None;
        // Messages name rows by their places in the tile, so these need not be kept in step.
        active.origin_rows = RowNumbers::From(0);
        let good = status.nulls();
        let mut tile = Self {
            size: batch.rows(),
            active,
            places: (0..batch.rows() as u32).collect::<Vec<_>>().into(),
            pass,
            times,
            stopped: Vec::new(),
            faults: status.into_bad_rows(),
            working: None,
            step: 0,
            has_untallied_rows: false,
        };
        good.map_or(Ok(()), |good| tile.remove(&set_rows(&!good.inner())))?;
        Ok(tile)
    }

    /// The position of the inner step that it stands at.
    pub(super) fn next_step(&self) -> usize {
        self.step
    }

    /// Whether any row has been left out of a tally.
    pub(super) fn has_bad_rows(&self) -> bool {
        let stopped: usize = self.stopped.iter().map(|stopped| stopped.places.len()).sum();
        stopped + self.places.len() < self.size || self.has_untallied_rows
    }

    pub(super) fn is_done(&self) -> bool {
        self.places.is_empty()
    }

    /// Runs the pass up to the next `totals`, and returns that; or else through its last step.
    pub(super) fn run_to_totals<'a>(&mut self, step: &'a Loop) -> Result<Option<&'a Totaller>, StepError> {
        if self.is_done() {
            return Ok(None);
        }
        if self.working.is_none() {
            if self.active.watch.as_ref().is_some_and(|watch| !watch.pass(self.active.rows())) {
                return Err(ArrowError::ExternalError("it was interrupted".into()).into());
            }
            let rows = self.in_pass(step, self.active.clone())?;
            self.working = Some((rows, RowStatus::new(self.active.rows())));
            self.step = 0;
        }
        while let Some(inner) = step.inner.get(self.step) {
            match &inner.work {
                Work::Totals(totaller) => return Ok(Some(totaller)),
                Work::Row(work) => self.apply(step, |rows, status| work.compute(rows, status))?,
            }
        }
        Ok(None)
    }

    fn in_pass(&self, step: &Loop, mut rows: Batch) -> Result<Batch, ArrowError> {
        rows.passes.push(self.pass);
        let Some(index) = &step.index else { return Ok(rows) };
        let column = Int64Array::from_value(self.pass as i64, rows.rows());
        rows.append(std::slice::from_ref(index), vec![std::sync::Arc::new(column)])
    }

    /// Appends the columns of the next inner step.
    fn apply(
        &mut self,
        step: &Loop,
        compute: impl FnOnce(&Batch, &mut RowStatus) -> Result<Vec<ArrayRef>, StepError>,
    ) -> Result<(), StepError> {
        let Some((rows, mut status)) = self.working.take() else { return Ok(()) };
        // One step's quiet nulls are not those of the next.
        let mut own = RowStatus::new(rows.rows());
        let columns = compute(&rows, &mut own)?;
        status.adopt(own, |row| row);
        self.working = Some((rows.append(&step.inner[self.step].adds, columns)?, status));
        self.step += 1;
        Ok(())
    }

    /// Adds all rows to the tally of the inner step at `at`. Those that have stopped have nulls for the
    /// columns of the pass. `first_row` counts the population's rows before the tile.
    pub(super) fn tally(
        &mut self,
        step: &Loop,
        at: usize,
        tally: &mut Tally,
        first_row: u64,
    ) -> Result<(), StepError> {
        let Some(totaller) = step.inner[at].totaller() else { return Ok(()) };
        let mut pieces = Vec::new();
        for stopped in &self.stopped {
            let rows =
                self.in_pass(step, Batch { data: stopped.data.clone(), ..self.active.surroundings() })?;
            let fields: Vec<_> = step.inner[..at].iter().flat_map(|inner| inner.adds.clone()).collect();
            let nulls =
                fields.iter().map(|field| new_null_array(field.data_type(), stopped.places.len())).collect();
            pieces.push((rows.append(&fields, nulls)?.data, &stopped.places[..]));
        }
        let stopped_rows: usize = pieces.iter().map(|(_, places)| places.len()).sum();
        pieces.extend(self.working.as_ref().map(|(rows, _)| (rows.data.clone(), &self.places.values()[..])));
        let mut add = |data: RecordBatch, source: &dyn Fn(usize) -> usize| {
            let mut rows = Batch { data, ..self.active.surroundings() };
            rows.order.row = first_row;
            rows.passes.push(self.pass);
            let mut status = RowStatus::new(rows.rows());
            totaller.add(tally, &rows, &mut status)?;
            self.has_untallied_rows |= status.nulls().is_some();
            // A row that has stopped cannot go bad any more.
            let bad = status
                .into_bad_rows()
                .into_iter()
                .filter_map(|bad| Some(BadRow { row: source(bad.row).checked_sub(stopped_rows)?, ..bad }));
            Ok::<_, StepError>(bad.collect::<Vec<_>>())
        };
        let mut bad = Vec::new();
        if let (true, [(first, _), ..]) = (totaller.reads_order(), &pieces[..]) {
            let places: Vec<_> = pieces.iter().flat_map(|(_, places)| *places).collect();
            let mut order: Vec<_> = (0..places.len() as u32).collect();
            order.sort_by_key(|&at| places[at as usize]);
            let all = join_batches(first.schema_ref(), pieces.iter().map(|(data, _)| data))?;
            bad =
                add(take_record_batch(&all, &UInt32Array::from(order.clone()))?, &|row| order[row] as usize)?;
        } else {
            let mut before = 0;
            for (data, places) in pieces {
                bad.extend(add(data, &|row| before + row)?);
                before += places.len();
            }
        }
        if let Some((_, status)) = &mut self.working {
            bad.into_iter().for_each(|bad| status.report(bad.row, &bad.column, bad.fault));
        }
        Ok(())
    }

    /// Goes past the `totals` that it stands at.
    pub(super) fn take_totals(
        &mut self,
        step: &Loop,
        totaller: &Totaller,
        totalled: &Totalled,
    ) -> Result<(), StepError> {
        self.apply(step, |rows, _| totaller.look_up(totalled, rows))
    }

    /// Replaces the state after the last inner step, and sets aside the rows that stop. It
    /// returns the pass only for `emit = "each"`.
    pub(super) fn end_pass(&mut self, step: &Loop) -> Result<Option<Pass>, StepError> {
        self.pass += 1;
        let Some((rows, mut status)) = self.working.take() else { return Ok(None) };
        let state = step.variables.next_values(&step.updates, &rows, &mut status)?;
        // The state follows the carried columns, both in a pass's rows and in the active ones.
        let first = self.active.data.num_columns() - state.len();
        let with_state = move |rows: Batch| {
            let (schema, mut columns, count) = rows.data.into_parts();
            columns[first..][..state.len()].clone_from_slice(&state);
            batch_of(schema, columns, count).map(|data| Batch { data, ..rows })
        };
        let rows = with_state(rows)?;
        let ends = match &step.until {
            Some(until) => nested::rows_that_are(true, &until.evaluate(&rows, "until", &mut status)?),
            None => BooleanBuffer::new_unset(rows.rows()),
        };
        let good = status.nulls().map(|good| good.into_inner());
        self.faults.extend(status.into_bad_rows().into_iter().map(|bad| BadRow {
            row: self.places.value(bad.row) as usize,
            column: bad.column,
            fault: Fault::InPass { pass: self.pass - 1, fault: bad.fault.into() },
        }));
        let idle = self.active.surroundings();
        self.active = with_state(std::mem::replace(&mut self.active, idle))?;
        let pass = step.emits_each.then(|| Pass {
            places: self.places.clone(),
            rows: rows.data.clone(),
            good: good.clone(),
        });
        // Columns that nothing else holds lose their stopped rows without being copied.
        drop((rows, with_state));
        self.retire(step, ends, good.as_ref())?;
        Ok(pass)
    }

    /// Sets aside the active rows that `end` or have made their passes, and drops those that are not `good`.
    fn retire(
        &mut self,
        step: &Loop,
        ends: BooleanBuffer,
        good: Option<&BooleanBuffer>,
    ) -> Result<(), ArrowError> {
        let rows = self.places.len();
        let pass = self.pass as f64;
        let ends = match &self.times {
            Numbers::Same(times) if *times <= pass => BooleanBuffer::new_set(rows),
            Numbers::Same(_) => ends,
            Numbers::Each(times) => {
                &ends
                    | &BooleanBuffer::collect_bool(rows, |row| times[self.places.value(row) as usize] <= pass)
            }
        };
        let stops = set_rows(&good.map_or(ends.clone(), |good| &ends & good));
        self.stop(&stops, vec![self.pass as i64; stops.len()], step.has_totals())?;
        self.remove(&good.map_or(stops, |good| set_rows(&(&ends | &!good))))
    }

    /// Copies some active rows to the stopped ones. With `joined` these stay in one piece.
    pub(super) fn stop(&mut self, rows: &[u32], passes: Vec<i64>, joined: bool) -> Result<(), ArrowError> {
        if rows.is_empty() {
            return Ok(());
        }
        let rows = UInt32Array::from(rows.to_vec());
        let places = rows.values().iter().map(|&row| self.places.value(row as usize)).collect();
        let data = take_batch(&self.active.data, &rows)?;
        self.stopped.push(Stopped { places, passes, data });
        if joined && self.stopped.len() > 1 {
            self.stopped = vec![Stopped::join(&self.stopped)?];
        }
        Ok(())
    }

    /// Drops some ascending active rows.
    pub(super) fn remove(&mut self, rows: &[u32]) -> Result<(), ArrowError> {
        if rows.is_empty() {
            return Ok(());
        }
        let count = self.places.len();
        let removal = Removal::of(rows, count);
        self.active.ids = match std::mem::replace(&mut self.active.ids, RowNumbers::From(0)) {
            RowNumbers::From(first) => {
                RowNumbers::Offsets(first, removal.buffer((0..count as u32).collect()))
            }
            RowNumbers::Offsets(base, offsets) => RowNumbers::Offsets(base, removal.buffer(offsets)),
            RowNumbers::Listed(ids) => RowNumbers::Listed(removal.buffer(ids)),
        };
        let idle = self.active.surroundings().data;
        let (schema, columns, _) = std::mem::replace(&mut self.active.data, idle).into_parts();
        let columns = columns.into_iter().map(|column| removal.column(column));
        self.active.data = batch_of(schema, columns.collect::<Result<_, _>>()?, removal.len)?;
        self.places = removal.primitive(std::mem::replace(&mut self.places, Vec::<u32>::new().into()));
        Ok(())
    }

    /// For every row that it began with, the state and then the passes made; or nulls if it has none.
    /// It gives only the `wanted` ones of these columns.
    pub(super) fn state(&self, step: &Loop, wanted: &[usize]) -> Result<Vec<ArrayRef>, ArrowError> {
        let active = Stopped {
            places: self.places.values().to_vec(),
            passes: vec![self.pass as i64; self.places.len()],
            data: self.active.data.clone(),
        };
        let all = Stopped::join(self.stopped.iter().chain([&active]))?;
        let state = &all.data.columns()[all.data.num_columns() - step.variables.fields.len()..];
        let passes: ArrayRef = std::sync::Arc::new(Int64Array::from(all.passes));
        let mut columns: Vec<_> = wanted.iter().map(|&at| state.get(at).unwrap_or(&passes).clone()).collect();
        if all.places.len() < self.size || !all.places.is_sorted() {
            let mut sources = vec![u32::MAX; self.size];
            (0..).zip(&all.places).for_each(|(source, &place)| sources[place as usize] = source);
            let found = (all.places.len() < self.size)
                .then(|| sources.iter().map(|&source| source != u32::MAX).collect());
            let sources = UInt32Array::new(sources.into(), found);
            columns = take_rows(&columns, &sources)?;
        }
        Ok(columns)
    }
}

impl Stopped {
    /// There must be one piece at least.
    fn join<'a>(pieces: impl IntoIterator<Item = &'a Self>) -> Result<Self, ArrowError> {
        let pieces: Vec<_> = pieces.into_iter().collect();
        let filled = pieces.iter().map(|piece| &piece.data).filter(|data| data.num_rows() > 0);
        Ok(Self {
            places: pieces.iter().map(|piece| &piece.places[..]).collect::<Vec<_>>().concat(),
            passes: pieces.iter().map(|piece| &piece.passes[..]).collect::<Vec<_>>().concat(),
            data: join_batches(pieces[0].data.schema_ref(), filled)?,
        })
    }
}
