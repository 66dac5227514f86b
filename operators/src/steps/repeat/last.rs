//! `emit = "last"`: each row's state after its last pass.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;

use super::Loop;
use super::tile::Tile;
use crate::step::{BadRow, Batch, RowStatus, RowStep, StepError};

/// The results of a batch's tiles so far.
pub(super) struct Outcome<'a> {
    step: &'a Loop,
    /// The positions of the step's columns that are needed.
    needed: Vec<usize>,
    /// Those columns, for each tile.
    pieces: Vec<Vec<ArrayRef>>,
    rows: usize,
    pub(super) faults: Vec<BadRow>,
}

impl<'a> Outcome<'a> {
    pub(super) fn new(step: &'a Loop, is_needed: impl Fn(&String) -> bool) -> Self {
        let needed = (0..step.adds.len()).filter(|&at| is_needed(step.adds[at].name())).collect();
        Self { step, needed, pieces: Vec::new(), rows: 0, faults: Vec::new() }
    }

    pub(super) fn push(&mut self, tile: Tile) -> Result<(), ArrowError> {
        let state = tile.state(self.step, &self.needed)?;
        let columns =
            state.iter().zip(&self.needed).map(|(column, &at)| cast(column, self.step.adds[at].data_type()));
        self.pieces.push(columns.collect::<Result<_, _>>()?);
        self.faults.extend(tile.faults.into_iter().map(|bad| BadRow { row: self.rows + bad.row, ..bad }));
        self.rows += tile.size;
        Ok(())
    }

    /// All of the step's columns. Those that are not needed are null.
    pub(super) fn columns(&self) -> Result<Vec<ArrayRef>, ArrowError> {
        let column = |(at, field): (usize, &FieldRef)| match self.needed.binary_search(&at) {
            Ok(place) if !self.pieces.is_empty() => {
                concat(&self.pieces.iter().map(|piece| piece[place].as_ref()).collect::<Vec<&dyn Array>>())
            }
            _ => Ok(new_null_array(field.data_type(), self.rows)),
        };
        self.step.adds.iter().enumerate().map(column).collect()
    }
}

impl Loop {
    fn run(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        mut outcome: Outcome,
    ) -> Result<Vec<ArrayRef>, StepError> {
        for rows in self.tiles(batch)? {
            let mut tile = Tile::new(self, &batch.slice(rows))?;
            while !tile.is_done() {
                tile.run_to_totals(self)?;
                tile.end_pass(self)?;
            }
            outcome.push(tile)?;
        }
        let columns = outcome.columns()?;
        outcome.faults.into_iter().for_each(|bad| status.report(bad.row, &bad.column, bad.fault));
        Ok(columns)
    }
}

impl RowStep for Loop {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        self.run(batch, status, Outcome::new(self, |_| true))
    }

    fn compute_needed(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        needed: &HashSet<String>,
    ) -> Result<Vec<ArrayRef>, StepError> {
        self.run(batch, status, Outcome::new(self, |name| needed.contains(name)))
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.variables.first_bytes(batch)
    }
}
