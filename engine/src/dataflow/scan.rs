//! The timely operators for a step with state.
//!
//! A chunk stays on its worker. Only the columns that the step reads go to the shards that hold
//! their keys' state; each shard works in order, and sends the new columns back.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take, take_record_batch};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};
use sortilege_operators::columns::Stored;
use sortilege_operators::step::{BadRow, Batch, RowStatus, ScanStep, StepError};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks, Content};
use super::position::{InOrder, Position};
use super::round::Share;
use super::wire::Wire;
use crate::plan::Node;
use crate::state::Scanner;
use crate::state::{self, Slot, State};
use crate::{Control, Error, Result};

/// Every chunk sends one to every shard, with rows or without, so that each sees every position.
#[derive(Clone, Serialize, Deserialize)]
struct Request {
    home: usize,
    position: Position,
    rows: Option<Batch>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reply {
    shard: usize,
    answer: Answer,
}

#[derive(Clone, Serialize, Deserialize)]
enum Answer {
    Nothing,
    Columns(Stored, Vec<BadRow>),
    Fatal(BadRow),
    Failed(String),
}

/// Which of a chunk's rows went to each shard; empty if all went to one.
type Routes = Vec<UInt32Array>;

pub(super) fn scan<'scope>(
    chunks: Chunks<'scope>,
    node: Arc<Node>,
    step: Arc<dyn ScanStep>,
    slot: Slot,
    control: Control,
) -> Chunks<'scope> {
    let (home, workers) = (chunks.scope().index(), chunks.scope().peers());
    let shards = if step.by().is_empty() { 1 } else { workers };
    let waiting = Rc::new(RefCell::new(VecDeque::<(Chunk, Routes)>::new()));

    let (sent, asking) = (waiting.clone(), node.clone());
    let requests = chunks.unary(Pipeline, "ScanAsk", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                for mut chunk in chunks.drain(..) {
                    let (parts, routes) = match &chunk.content {
                        Content::Rows(batch) => divide(batch, &asking, step.as_ref(), shards),
                        _ => Ok(Default::default()),
                    }
                    .unwrap_or_else(|cause| {
                        chunk.content = Content::Failed(Error::step(&asking.label, cause));
                        Default::default()
                    });
                    let request = |shard| {
                        let part = parts.get(shard).filter(|part: &&Batch| part.rows() > 0);
                        Wire::new(
                            shard,
                            Request { home, position: chunk.position.clone(), rows: part.cloned() },
                        )
                    };
                    output.session(&time).give_container(&mut (0..shards).map(request).collect::<Vec<_>>());
                    sent.borrow_mut().push_back((chunk, routes));
                }
            });
        }
    });

    let (mut order, answering) = (InOrder::new(Share::ALL), node.clone());
    let replies = requests.unary(Exchange::new(Wire::<Request>::route), "ScanShard", |_, _| {
        move |input, output| {
            input.for_each(|time, requests: &mut Vec<Wire<Request>>| {
                requests
                    .drain(..)
                    .for_each(|Wire { message, .. }| order.push(message.position.clone(), message));
                while let Some(Request { home: asker, rows, .. }) = order.pop() {
                    let answer = match (rows, &mut *slot.lock()) {
                        (Some(batch), State::Scan(state)) => answer(state, &answering, batch),
                        _ => Answer::Nothing,
                    };
                    output
                        .session(&time)
                        .give_container(&mut vec![Wire::new(asker, Reply { shard: home, answer })]);
                }
            });
        }
    });

    // A shard answers this worker's chunks in their order, and the channel keeps that order.
    let mut answers = vec![VecDeque::new(); shards];
    replies.unary(Exchange::new(Wire::<Reply>::route), "ScanJoin", |_, _| {
        move |input, output| {
            input.for_each(|time, replies: &mut Vec<Wire<Reply>>| {
                replies
                    .drain(..)
                    .for_each(|Wire { message, .. }| answers[message.shard].push_back(message.answer));
                while answers.iter().all(|queue| !queue.is_empty())
                    && let Some((mut chunk, routes)) = waiting.borrow_mut().pop_front()
                {
                    let answers = answers.iter_mut().filter_map(VecDeque::pop_front).collect();
                    if let Content::Rows(batch) = chunk.content {
                        chunk.content = join(batch, &node, &routes, answers, &control)
                            .map_or_else(Content::Failed, Content::Rows);
                    }
                    output.session(&time).give_container(&mut vec![chunk]);
                }
            });
        }
    })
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
    let routes = state::routes(&batch.columns_named(step.by())?, shards)?;
    let part = |rows: &UInt32Array| match step.reads_identities() {
        true => read.take(rows.values()),
        false => take_record_batch(&read.data, rows).map(anonymous),
    };
    Ok((routes.iter().map(part).collect::<Result<_, _>>()?, routes))
}

fn answer(state: &mut Scanner, node: &Node, batch: Batch) -> Answer {
    let mut status = RowStatus::new(batch.rows());
    let added = (node.timed(|| state.advance(&batch, &mut status)))
        .and_then(|columns| Ok(batch.with_columns(node.declared.adds.iter().cloned().zip(columns))?));
    match added {
        Ok(added) => Answer::Columns(Stored(added.data), status.into_bad_rows()),
        Err(StepError::Fatal(row)) => Answer::Fatal(row),
        Err(cause) => Answer::Failed(cause.to_string()),
    }
}

fn join(
    batch: Batch,
    node: &Node,
    routes: &Routes,
    answers: Vec<Answer>,
    control: &Control,
) -> Result<Batch> {
    let (mut parts, mut bad, mut fatal) = (Vec::new(), Vec::new(), Vec::new());
    for (shard, answer) in answers.into_iter().enumerate() {
        let restore = |bad: BadRow| BadRow {
            row: routes.get(shard).map_or(bad.row, |rows| rows.value(bad.row) as usize),
            ..bad
        };
        match answer {
            Answer::Nothing => {}
            Answer::Columns(columns, rows) => {
                parts.push(columns.0);
                bad.extend(rows.into_iter().map(restore));
            }
            Answer::Fatal(row) => fatal.push(restore(row)),
            Answer::Failed(cause) => return Err(Error::step(&node.label, cause)),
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
