//! `emit = "last"`: each row's state after its last pass.

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::error::ArrowError;

use super::Loop;
use super::tile::Tile;
use crate::step::{BadRow, Batch, RowStatus, RowStep, StepError};

/// The results of a batch's tiles so far.
#[derive(Default)]
pub(super) struct Outcome {
    pieces: Vec<Vec<ArrayRef>>,
    rows: usize,
    pub(super) faults: Vec<BadRow>,
}

impl Outcome {
    pub(super) fn push(&mut self, step: &Loop, tile: Tile) -> Result<(), ArrowError> {
        let state = tile.state(step)?;
        let columns = state.iter().zip(&step.adds).map(|(column, field)| cast(column, field.data_type()));
        self.pieces.push(columns.collect::<Result<_, _>>()?);
        self.faults.extend(tile.faults.into_iter().map(|bad| BadRow { row: self.rows + bad.row, ..bad }));
        self.rows += tile.size;
        Ok(())
    }

    pub(super) fn columns(&self, step: &Loop) -> Result<Vec<ArrayRef>, ArrowError> {
        let column = |at: usize| match &self
            .pieces
            .iter()
            .map(|piece| piece[at].as_ref())
            .collect::<Vec<&dyn Array>>()[..]
        {
            [] => Ok(new_empty_array(step.adds[at].data_type())),
            pieces => concat(pieces),
        };
        (0..step.adds.len()).map(column).collect()
    }
}

impl RowStep for Loop {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let mut outcome = Outcome::default();
        for rows in self.tiles(batch)? {
            let mut tile = Tile::new(self, &batch.slice(rows))?;
            while !tile.is_done() {
                tile.run_to_totals(self)?;
                tile.end_pass(self)?;
            }
            outcome.push(self, tile)?;
        }
        let columns = outcome.columns(self)?;
        outcome.faults.into_iter().for_each(|bad| status.report(bad.row, &bad.column, bad.fault));
        Ok(columns)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.variables.first_bytes(batch)
    }
}
