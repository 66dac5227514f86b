//! The timely operators for a step whose rows stay on their worker, while its state lies in shards.
//!
//! A chunk's worker sends a request to every shard. Each shard answers all requests in the order of
//! the input, and the worker joins the answers. Scans do this as [`scan`](super::scan) says, and
//! other steps as their [`Router`](sortilege_operators::step::Router) does.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sortilege_operators::step::{Batch, BatchSize, Kernel, Order, Parcel, RowStatus, StepError};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks, Content, Finish};
use super::epoch::Share;
use super::ledger::Ledger;
use super::position::{InOrder, Position};
use super::scan;
use super::wire::Wire;
use crate::plan::Outcome;
use crate::state::{Holder, State, mismatch};
use crate::{Control, Error, Result};

/// Every chunk sends one to every shard, with a question or without, so that each sees every position.
#[derive(Clone, Serialize, Deserialize)]
struct Request {
    home: usize,
    position: Position,
    question: Option<Parcel>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reply {
    shard: usize,
    answer: Option<Result<Parcel, String>>,
}

/// A chunk whose answers have not all come.
struct Waiting {
    chunk: Chunk,
    finish: Option<Finish>,
    closing: Option<Content>,
}

pub(super) fn route<'scope>(
    chunks: Chunks<'scope>,
    holder: Holder,
    size: BatchSize,
    ledger: Arc<Ledger>,
    control: Control,
) -> Chunks<'scope> {
    let home = holder.shard.index;
    let shards = holder.shard.count;
    let label = holder.node.label.clone();
    let waiting = Rc::new(RefCell::new(VecDeque::new()));

    let sent = waiting.clone();
    let asking = holder.clone();
    let mut rows = 0;
    let requests = chunks.unary(Pipeline, "Ask", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                for mut chunk in chunks.drain(..) {
                    let order = Order { row: rows, ..chunk.position.order };
                    rows += chunk.rows() as u64;
                    let (asked, closing) = match std::mem::replace(&mut chunk.content, Content::Nothing) {
                        Content::Rows(batch) => (ask(&asking, Some(Batch { order, ..batch }), size), None),
                        Content::End => (ask(&asking, None, size), Some(Content::End)),
                        other => (None, Some(other)),
                    };
                    let (questions, finish) = asked.unzip();
                    let mut questions = questions.unwrap_or_default().into_iter();
                    let request = |shard| {
                        Wire::new(
                            shard,
                            Request { home, position: chunk.position.clone(), question: questions.next() },
                        )
                    };
                    output.session(&time).give_container(&mut (0..shards).map(request).collect::<Vec<_>>());
                    sent.borrow_mut().push_back(Waiting { chunk, finish, closing });
                }
            });
        }
    });

    let replies =
        requests.unary_frontier(Exchange::new(Wire::<Request>::route), "Answer", |capability, _| {
            let mut capability = Some(capability);
            let mut order = InOrder::new(Share::ALL);
            let mut due = VecDeque::<Request>::new();
            move |(input, frontier), output| {
                input.for_each(|_, requests: &mut Vec<Wire<Request>>| {
                    requests
                        .drain(..)
                        .for_each(|Wire { message, .. }| order.push(message.position.clone(), message));
                });
                due.extend(std::iter::from_fn(|| order.pop()));
                while let Some(current) = &capability {
                    while let Some(request) =
                        due.pop_front_if(|request| request.position.epoch == *current.time())
                    {
                        let answer = request
                            .question
                            .map(|question| answer(&holder, question).map_err(|cause| cause.to_string()));
                        output.session(current).give_container(&mut vec![Wire::new(
                            request.home,
                            Reply { shard: home, answer },
                        )]);
                    }
                    if frontier.less_equal(current.time()) {
                        break;
                    }
                    ledger.advance(&mut capability, std::slice::from_ref(&holder));
                }
            }
        });

    // A shard answers this worker's chunks in their order, and the channel keeps that order.
    let mut answers = vec![VecDeque::new(); shards];
    replies.unary(Exchange::new(Wire::<Reply>::route), "Join", |_, _| {
        move |input, output| {
            input.for_each(|time, replies: &mut Vec<Wire<Reply>>| {
                replies
                    .drain(..)
                    .for_each(|Wire { message, .. }| answers[message.shard].push_back(message.answer));
                while answers.iter().all(|queue| !queue.is_empty())
                    && let Some(Waiting { chunk, finish, closing }) = waiting.borrow_mut().pop_front()
                {
                    let epoch = chunk.position.epoch;
                    let own: Vec<_> = answers.iter_mut().filter_map(|queue| queue.pop_front()?).collect();
                    let own =
                        own.into_iter().collect::<Result<_, _>>().map_err(|cause| Error::step(&label, cause));
                    let outcome = finish.map(|finish| finish(own?, &control.in_epoch(epoch)));
                    let outcome = outcome
                        .map_or_else(Outcome::default, |outcome| outcome.unwrap_or_else(Outcome::from));
                    output
                        .session(&time.delayed(&epoch, 0))
                        .give_container(&mut chunk.replace(outcome, closing));
                }
            });
        }
    })
}

/// The questions about a batch, or about the end of the input, if there are any.
fn ask(holder: &Holder, batch: Option<Batch>, size: BatchSize) -> Option<(Vec<Parcel>, Finish)> {
    let asked = match &holder.node.kernel {
        Kernel::Scan(step) => scan::ask(holder.node.clone(), step.as_ref(), batch?, holder.shard.count),
        _ => ask_router(holder, batch, size),
    };
    Some(asked.unwrap_or_else(|error| (Vec::new(), Box::new(|_, _| Err(error)))))
}

fn ask_router(holder: &Holder, batch: Option<Batch>, size: BatchSize) -> Result<(Vec<Parcel>, Finish)> {
    let node = holder.node.clone();
    let mut status = RowStatus::new(batch.as_ref().map_or(0, Batch::rows));
    let asked = node.timed(|| {
        holder.slot.lock().serial()?.router().ok_or_else(mismatch)?.ask(
            batch.as_ref(),
            &mut status,
            holder.shard.count,
            size,
        )
    });
    let blame = {
        let node = node.clone();
        move |batch: &Option<Batch>, error: StepError| match batch {
            Some(batch) => node.failure(batch, error),
            None => Error::step(&node.label, error),
        }
    };
    let (questions, join) = asked.map_err(|error| blame(&batch, error))?;
    let finish: Finish = Box::new(move |answers, control| {
        let mut batches = Vec::new();
        let failure =
            node.timed(|| join(answers, &mut status, &mut batches)).err().map(|error| blame(&batch, error));
        batch.map(|batch| node.record(batch, &status.into_bad_rows(), control)).transpose()?;
        Ok(Outcome {
            batches: batches.into_iter().map(|batch| node.prune(batch)).collect::<Result<_>>()?,
            failure,
        })
    });
    Ok((questions, finish))
}

fn answer(holder: &Holder, question: Parcel) -> Result<Parcel, StepError> {
    holder.node.timed(|| match &mut *holder.slot.lock() {
        State::Scan(scanner) => scan::answer(scanner, &holder.node, question),
        state => state.serial()?.router().ok_or_else(mismatch)?.answer(question),
    })
}
