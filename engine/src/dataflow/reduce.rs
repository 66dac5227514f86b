//! The timely operators that merge the states of a [`Reducer`] when the input has ended.
//!
//! Each phase begins when the frontier shows that all workers are through the one before:
//!
//! 1. Every worker sends a survey, with a sample of its keys, to all others.
//! 2. All choose the same ranges of keys from those, and send each range's part to its worker.
//! 3. That worker merges the parts, and tells all others how many results there are.
//! 4. The results are numbered, and follow the input as new stripes, one for each process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sortilege_operators::random::RowNumbers;
use sortilege_operators::step::{Batch, BatchSize, KeySample, Order, Parcel, Reducer, StepError, Survey};
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::{Concat, Operator};

use super::chunk::{Chunk, Chunks, Content};
use super::ledger::Ledger;
use super::position::Position;
use super::wire::Wire;
use crate::plan::{Node, Outcome};
use crate::state::{Holder, State, mismatch};
use crate::{Control, Error, Result};

/// The work in a range, counted in groups. It is then merged and sorted within the cache.
const RANGE_WEIGHT: u64 = 1 << 16;

type Messages<'scope, T> = Stream<'scope, u64, Vec<Wire<T>>>;

/// A worker's survey, and where the input ends if it is that worker which has seen it.
#[derive(Clone, Serialize, Deserialize)]
struct Sample {
    survey: Survey,
    end: Option<Position>,
}

/// Which worker has each range, and where its results stand in the output.
#[derive(Default)]
struct Layout {
    end: Position,
    ranges: usize,
    processes: usize,
    /// In each process.
    workers: usize,
}

impl Layout {
    /// Each new stripe's number, with its first worker and its ranges.
    fn stripes(&self) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
        (0..self.processes).map(|at| {
            let stripe = self.end.stripe() + 1 + at as u64;
            let [start, end] = [at, at + 1].map(|at| (at * self.ranges).div_ceil(self.processes));
            (stripe, stripe as usize % self.processes * self.workers, start..end)
        })
    }

    /// The worker of each range in turn.
    fn owners(&self) -> impl Iterator<Item = usize> {
        let workers = self.workers;
        self.stripes()
            .flat_map(move |(_, first, ranges)| (0..ranges.len()).map(move |at| first + at % workers))
    }

    /// A worker's results, and the ends of its stripes. `counts` has the rows of every range.
    fn chunks(
        &self,
        worker: usize,
        mut results: BTreeMap<usize, Outcome>,
        counts: &BTreeMap<usize, u64>,
    ) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        let mut rows = 0;
        for (at, (stripe, first_worker, ranges)) in self.stripes().enumerate() {
            let chunk = |range: usize, content| {
                let order = Order { piece: self.end.order.piece + 1 + range as u64, ..self.end.order };
                let position = Position::of_split(stripe, (range - ranges.start) as u64, range == ranges.end);
                Chunk { position: position.at(self.end.epoch, order), content, lease: None }
            };
            for range in ranges.clone() {
                if let Some(mut outcome) = results.remove(&range) {
                    for batch in &mut outcome.batches {
                        batch.origin_rows = RowNumbers::From(rows + batch.origin_rows.get(0));
                    }
                    chunks.extend(chunk(range, Content::Nothing).replace(outcome, None));
                }
                rows += counts.get(&range).unwrap_or(&0);
            }
            if worker == first_worker {
                chunks.push(chunk(
                    ranges.end,
                    if at + 1 == self.processes { Content::End } else { Content::Cut },
                ));
            }
        }
        chunks
    }
}

/// `chunks` come from the stage that has fed the state, and so have no rows.
pub(super) fn reduce<'scope>(
    chunks: Chunks<'scope>,
    holder: Holder,
    processes: usize,
    size: BatchSize,
    ledger: &Arc<Ledger>,
    control: &Control,
) -> Chunks<'scope> {
    let worker = holder.shard.index;
    let workers = holder.shard.count;
    let node = holder.node.clone();
    let layout = Rc::new(RefCell::new(Layout::default()));
    let results = Rc::new(RefCell::new(BTreeMap::new()));

    let ends = chunks.clone().unary(Pipeline, "FindEnd", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                for chunk in chunks.drain(..).filter(|chunk| matches!(chunk.content, Content::End)) {
                    output.session(&time).give_container(&mut vec![Wire::new(worker, chunk.position)]);
                }
            });
        }
    });
    let passed = chunks.unary(Pipeline, "DeferEnd", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                chunks
                    .iter_mut()
                    .filter(|chunk| matches!(chunk.content, Content::End))
                    .for_each(|end| end.content = Content::Cut);
                output.session(&time).give_container(chunks);
            });
        }
    });

    let sampled = holder.clone();
    let samples = phase(ends, ledger, control, move |mut ends| {
        let sample =
            Sample { survey: with_reducer(&sampled, |reducer| reducer.survey(workers))?, end: ends.pop() };
        Ok((0..workers).map(|to| Wire::new(to, sample.clone())).collect())
    });

    let chosen = layout.clone();
    let parts = phase(samples, ledger, control, move |samples: Vec<Sample>| {
        let end = samples
            .iter()
            .find_map(|sample| sample.end.clone())
            .ok_or_else(|| Error::Worker("the input has no end".into()))?;
        let (keys, notes): (Vec<_>, Vec<_>) =
            samples.into_iter().map(|sample| (sample.survey.keys, sample.survey.note)).unzip();
        let splitters = splitters(keys.into_iter().flatten().collect(), workers);
        let parts = with_reducer(&holder, |reducer| reducer.divide(&splitters, &notes))?;
        chosen.replace(Layout { end, ranges: parts.len(), processes, workers: workers / processes });
        Ok(chosen
            .borrow()
            .owners()
            .zip(parts.into_iter().enumerate())
            .map(|(to, part)| Wire::new(to, part))
            .collect())
    });

    let merged = results.clone();
    let running = control.clone();
    let counts = phase(parts, ledger, control, move |parts: Vec<(usize, Parcel)>| {
        let mut ranges = BTreeMap::<_, Vec<_>>::new();
        parts.into_iter().for_each(|(range, part)| ranges.entry(range).or_default().push(part));
        let mut counts = Vec::new();
        for (range, parts) in ranges {
            running.check()?;
            let outcome = node
                .timed(|| merge(&node, parts, size))
                .map_or_else(Outcome::from, |batches| Outcome { batches, failure: None });
            counts.push((range, outcome.batches.iter().map(|batch| batch.rows() as u64).sum::<u64>()));
            merged.borrow_mut().insert(range, outcome);
        }
        Ok((0..workers).map(|to| Wire::new(to, counts.clone())).collect())
    });

    passed.concat(phase(counts, ledger, control, move |counts: Vec<Vec<(usize, u64)>>| {
        Ok(layout.borrow().chunks(worker, results.take(), &counts.into_iter().flatten().collect()))
    }))
}

/// An operator that does its `work` once, on all that is sent to this worker.
fn phase<'scope, I, O>(
    messages: Messages<'scope, I>,
    ledger: &Arc<Ledger>,
    control: &Control,
    work: impl FnOnce(Vec<I>) -> Result<Vec<O>> + 'static,
) -> Stream<'scope, u64, Vec<O>>
where
    I: Clone + Send + Sync + Serialize + DeserializeOwned + 'static,
    O: Clone + 'static,
{
    let ledger = ledger.clone();
    let control = control.clone();
    let scope = messages.scope();
    messages.unary_frontier(Exchange::new(Wire::<I>::route), "Merge", |capability, operator| {
        let again = scope.worker().activator_for(operator.address);
        let mut pending = Some((capability, work));
        let mut unsent = None;
        let mut received = Vec::new();
        move |(input, frontier), output| {
            input.for_each(|_, messages: &mut Vec<Wire<I>>| {
                received.extend(messages.drain(..).map(|wire| wire.message))
            });
            if let Some(((capability, _), earliest)) = pending.as_mut().zip(frontier.frontier().first()) {
                capability.downgrade(earliest);
            } else if let Some(((capability, work), last)) = pending.take().zip(ledger.last_epoch()) {
                match work(std::mem::take(&mut received)) {
                    Ok(results) => unsent = Some((capability.delayed(&last), results.into_iter())),
                    Err(error) => control.fail(error),
                }
            }
            // Results that left together would be one message, and each of its copies would need fresh memory.
            if let Some((capability, mut results)) = unsent.take()
                && let Some(result) = results.next()
            {
                output.session(&capability).give_container(&mut vec![result]);
                unsent = Some((capability, results));
                again.activate();
            }
        }
    })
}

fn with_reducer<T>(
    holder: &Holder,
    work: impl FnOnce(&mut dyn Reducer) -> Result<T, StepError>,
) -> Result<T> {
    let result = holder.node.timed(|| work(holder.slot.lock().serial()?.reducer().ok_or_else(mismatch)?));
    result.map_err(|cause| Error::step(&holder.node.label, cause))
}

/// Keys that cut the samples into ranges of about equal weight, as many for each worker.
fn splitters(mut samples: Vec<KeySample>, workers: usize) -> Vec<ByteBuf> {
    samples.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(a.weight.cmp(&b.weight)));
    let total: u64 = samples.iter().map(|sample| sample.weight).sum();
    let share = total.div_ceil((total / RANGE_WEIGHT).max(1).next_multiple_of(workers as u64));
    let mut splitters = Vec::new();
    let mut before = 0;
    for sample in samples {
        if before >= share * (splitters.len() as u64 + 1) && splitters.last() != Some(&sample.key) {
            splitters.push(sample.key);
        }
        before += sample.weight;
    }
    splitters
}

fn merge(node: &Node, parts: Vec<Parcel>, size: BatchSize) -> Result<Vec<Batch>> {
    let results = || -> Result<Vec<Batch>, StepError> {
        let mut state = State::start(node);
        let serial = state.serial()?;
        let reducer = serial.reducer().ok_or_else(mismatch)?;
        parts.into_iter().try_for_each(|part| reducer.absorb(part))?;
        serial.close()?;
        std::iter::from_fn(|| serial.pull(size).transpose()).collect()
    };
    results()
        .map_err(|cause| Error::step(&node.label, cause))?
        .into_iter()
        .map(|batch| node.prune(batch))
        .collect()
}
