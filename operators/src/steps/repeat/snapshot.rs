//! A tile between two passes as one row for each of its own, so that a resume may cut other tiles.
//!
//! The columns are the state, the passes made, whether the row goes on, and its fault if it has one.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::Int64Type;

use super::Loop;
use super::tile::Tile;
use crate::columns::{Stored, groups};
use crate::step::{BadRow, Batch, RowStatus, StepError, saved};

pub(super) fn save(step: &Loop, tile: &Tile) -> Result<RecordBatch, StepError> {
    let all: Vec<_> = (0..=step.variables.fields.len()).collect();
    let mut columns = tile.state(step, &all)?.iter().map(groups::plain).collect::<Result<Vec<_>, _>>()?;
    let mut is_active = vec![false; tile.size];
    tile.places.values().iter().for_each(|&place| is_active[place as usize] = true);
    let mut faults = vec![None; tile.size];
    for bad in &tile.faults {
        faults[bad.row] = Some(saved::encode(bad)?);
    }
    columns.push(Arc::new(BooleanArray::from(is_active)));
    columns.push(Arc::new(faults.into_iter().collect::<BinaryArray>()));
    Ok(Stored::columns(columns, tile.size)?.0)
}

pub(super) fn restore(step: &Loop, batch: &Batch, rows: &RecordBatch, pass: u64) -> Result<Tile, StepError> {
    let [state @ .., passes, is_active, faults] = rows.columns() else {
        return Err(saved::unusable("it has too few columns"));
    };
    let state =
        state.iter().zip(&step.variables.fields).map(|(column, field)| cast(column, field.data_type()));
    let mut status = RowStatus::new(batch.rows());
    for (row, fault) in
        faults.as_binary::<i32>().iter().enumerate().filter_map(|(row, fault)| Some((row, fault?)))
    {
        let bad: BadRow = saved::decode(fault)?;
        status.report(row, &bad.column, bad.fault);
    }
    let mut tile = Tile::with_state(step, batch, state.collect::<Result<_, _>>()?, pass, status)?;
    let places = tile.places.clone();
    let place = |row: u32| places.value(row as usize) as usize;
    let stopped: Vec<_> =
        (0..places.len() as u32).filter(|&row| !is_active.as_boolean().value(place(row))).collect();
    let made = stopped.iter().map(|&row| passes.as_primitive::<Int64Type>().value(place(row))).collect();
    tile.stop(&stopped, made, true)?;
    tile.remove(&stopped)?;
    Ok(tile)
}
