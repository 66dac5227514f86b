//! What a scan asks of its shards, and what they answer.
//!
//! Only the columns that the step reads go to the shards that hold their keys' state, and only the
//! new columns come back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take, take_record_batch};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};
use sortilege_operators::columns::Stored;
use sortilege_operators::step::{BadRow, Batch, Parcel, RowStatus, ScanStep, Shard, StepError};

use super::chunk::Finish;
use crate::plan::{Node, Outcome};
use crate::state::Scanner;
use crate::{Control, Error, Result};

#[derive(Serialize, Deserialize)]
enum Answer {
    Nothing,
    Columns(Stored, Vec<BadRow>),
    Fatal(BadRow),
}

/// Which of a chunk's rows went to each shard; empty if all went to one.
type Routes = Vec<UInt32Array>;

pub(super) fn ask(
    node: Arc<Node>,
    step: &dyn ScanStep,
    batch: Batch,
    shards: usize,
) -> Result<(Vec<Parcel>, Finish)> {
    let (parts, routes) =
        divide(&batch, &node, step, shards).map_err(|cause| Error::step(&node.label, cause))?;
    let questions = parts.into_iter().map(|part| Parcel::new((part.rows() > 0).then_some(part))).collect();
    Ok((questions, Box::new(move |answers, control| join(batch, &node, &routes, answers, control))))
}

fn divide(
    batch: &Batch,
    node: &Node,
    step: &dyn ScanStep,
    shards: usize,
) -> Result<(Vec<Batch>, Routes), ArrowError> {
    let read = batch.clone().retain(|name| node.declared.reads.contains(name))?;
    let anonymous =
        |data| Batch { replication: batch.replication, ..Batch::numbered(data, Arc::default(), 0) };
    if shards == 1 {
        return Ok((
            vec![if step.reads_identities() { read } else { anonymous(read.data.clone()) }],
            Routes::new(),
        ));
    }
    let routes = Shard::routes(&batch.columns_named(step.by())?, batch.rows(), shards)?;
    let routes: Routes = routes.into_iter().map(UInt32Array::from).collect();
    let part = |rows: &UInt32Array| match step.reads_identities() {
        true => read.take(rows.values().clone()),
        false => take_record_batch(&read.data, rows).map(anonymous),
    };
    Ok((routes.iter().map(part).collect::<Result<_, _>>()?, routes))
}

pub(super) fn answer(state: &mut Scanner, node: &Node, question: Parcel) -> Result<Parcel, StepError> {
    let Some(batch) = question.open::<Option<Batch>>()? else { return Ok(Parcel::new(Answer::Nothing)) };
    let mut status = RowStatus::new(batch.rows());
    Ok(Parcel::new(match state.advance(&batch, &mut status) {
        Err(StepError::Fatal(row)) => Answer::Fatal(row),
        columns => {
            let added = batch.with_columns(node.declared.adds.iter().cloned().zip(columns?))?;
            Answer::Columns(Stored(added.data), status.into_bad_rows())
        }
    }))
}

fn join(
    batch: Batch,
    node: &Node,
    routes: &Routes,
    answers: Vec<Parcel>,
    control: &Control,
) -> Result<Outcome> {
    let mut parts = Vec::new();
    let mut bad = Vec::new();
    let mut fatal = Vec::new();
    for (shard, answer) in answers.into_iter().enumerate() {
        let restore = |bad: BadRow| BadRow {
            row: routes.get(shard).map_or(bad.row, |rows| rows.value(bad.row) as usize),
            ..bad
        };
        match answer.open().map_err(|cause| Error::step(&node.label, cause))? {
            Answer::Nothing => {}
            Answer::Columns(columns, rows) => {
                parts.push(columns.0);
                bad.extend(rows.into_iter().map(restore));
            }
            Answer::Fatal(row) => fatal.push(restore(row)),
        }
    }
    if let Some(first) = fatal.into_iter().min_by_key(|bad| bad.row) {
        return Err(node.failure(&batch, StepError::Fatal(first)));
    }
    let columns = interleave(&parts, routes).map_err(|cause| Error::step(&node.label, cause))?;
    node.complete(batch, columns, bad, control)
}

/// Puts the shards' rows back where they came from.
fn interleave(parts: &[RecordBatch], routes: &Routes) -> Result<Vec<ArrayRef>, ArrowError> {
    if let [only] = parts {
        return Ok(only.columns().to_vec());
    }
    let mut sources = vec![0; parts.iter().map(RecordBatch::num_rows).sum()];
    (0..)
        .zip(routes.iter().flat_map(|rows| rows.values()))
        .for_each(|(source, &row)| sources[row as usize] = source);
    let sources = UInt32Array::from(sources);
    let column = |index| {
        let parts: Vec<&dyn Array> = parts.iter().map(|part| part.column(index).as_ref()).collect();
        take(&concat(&parts)?, &sources, None)
    };
    (0..parts.first().map_or(0, RecordBatch::num_columns)).map(column).collect()
}
