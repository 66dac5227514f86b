//! Feeds a table's changes from a topic, on a thread of its own.
//!
//! Each partition is in the order of its times, so all changes before the least of their latest times
//! are known. Only those are handed on, which makes a row's result the same whenever messages arrive.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{SortColumn, cast, filter_record_batch, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use sortilege_engine::{Error, Result, Source, conform};
use sortilege_operators::columns::join_batches;
use sortilege_operators::history::{History, Time};
use sortilege_operators::step::BatchSize;

use crate::Failure;

const SIZE: BatchSize = BatchSize { rows: 1 << 16, bytes: 1 << 24 };

/// Reads `topic` for as long as anything else holds `history`. A message with no `label` only moves time on.
/// With a `lateness`, the history is [compacted](History::compact).
pub fn feed_table(
    name: &str,
    topic: Arc<dyn Source>,
    history: &Arc<History>,
    label: &str,
    lateness: Option<i64>,
) -> Result<()> {
    let time = history.layout.time.clone().unwrap_or_default();
    let latest = topic.partitions().into_iter().map(|partition| (partition.into(), Time::START)).collect();
    let mut feed = Feed {
        topic,
        history: Arc::downgrade(history),
        time,
        label: label.into(),
        lateness,
        latest,
        frontier: Time::START,
        waiting: Vec::new(),
    };
    history.advance(Some(Time::START));
    let name = format!("table `{name}`");
    let reading = std::thread::Builder::new().spawn(move || {
        if let (Err(cause), Some(history)) = (feed.run(), feed.history.upgrade()) {
            history.fail(format!("{name}: {cause}"));
        }
    });
    reading.map(drop).map_err(|cause| Error::Worker(cause.to_string()))
}

struct Feed {
    topic: Arc<dyn Source>,
    history: Weak<History>,
    time: String,
    label: String,
    lateness: Option<i64>,
    /// The latest time of each partition, and the least of those.
    latest: BTreeMap<i64, Time>,
    frontier: Time,
    /// Changes that are not before the frontier, in batches with the earliest time of each.
    waiting: Vec<(Time, RecordBatch)>,
}

impl Feed {
    fn run(&mut self) -> Result<(), Failure> {
        for split in self.topic.splits(&self.topic.schema(), SIZE)? {
            let Some(history) = self.history.upgrade() else { return Ok(()) };
            split?.batches.try_for_each(|batch| self.take(&batch?))?;
            // No checkpoint will ask where the topic stood, so it need not remember.
            self.topic.bookmark(u64::MAX);
            let frontier = self.latest.values().copied().min().unwrap_or(Time::START);
            if self.topic.is_endless() && frontier > self.frontier {
                self.frontier = frontier;
                self.hand_on(&history, Some(frontier))?;
            }
        }
        self.history.upgrade().map_or(Ok(()), |history| self.hand_on(&history, None))
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        let key = self.topic.key();
        let [partitions, offsets] = [0, 1].map(|at| cast(&batch[key[at].as_str()], &DataType::Int64));
        let partitions = partitions?.as_primitive::<Int64Type>().clone();
        let offsets = offsets?.as_primitive::<Int64Type>().clone();
        let mut earliest = None;
        for (row, time) in Time::of_column(&batch[self.time.as_str()])?.into_iter().enumerate() {
            let message = || format!("partition {}, offset {}", partitions.value(row), offsets.value(row));
            let time = time.ok_or_else(|| format!("{} has no `{}`", message(), self.time))?;
            let latest = self.latest.entry(partitions.value(row)).or_insert(self.frontier);
            if time < *latest && self.topic.is_endless() {
                return Err(format!(
                    "{} is earlier than a message before it, so rows may already have missed it",
                    message()
                )
                .into());
            }
            *latest = time;
            earliest = Some(earliest.unwrap_or(time).min(time));
        }
        let changes = filter_record_batch(batch, &arrow::compute::is_not_null(&batch[self.label.as_str()])?)?;
        self.waiting.extend(earliest.filter(|_| changes.num_rows() > 0).map(|earliest| (earliest, changes)));
        Ok(())
    }

    /// Hands on the changes before a time, or all. Of those at one time, the later partition's wins.
    fn hand_on(&mut self, history: &History, frontier: Option<Time>) -> Result<(), Failure> {
        let is_due = |time: Time| frontier.is_none_or(|frontier| time < frontier);
        let batches: Vec<_> =
            self.waiting.extract_if(.., |(earliest, _)| is_due(*earliest)).map(|(_, batch)| batch).collect();
        let all = join_batches(&self.topic.schema(), &batches)?;
        let times: Vec<_> = Time::of_column(&all[self.time.as_str()])?.into_iter().flatten().collect();
        let due = BooleanArray::from(times.iter().map(|&time| is_due(time)).collect::<Vec<_>>());
        if let Some(earliest) = times.into_iter().filter(|&time| !is_due(time)).min() {
            self.waiting.push((earliest, filter_record_batch(&all, &arrow::compute::not(&due)?)?));
        }
        let due = filter_record_batch(&all, &due)?;
        let order: Vec<_> = self
            .topic
            .key()
            .iter()
            .map(|name| SortColumn { values: due[name.as_str()].clone(), options: None })
            .collect();
        let due = take_record_batch(&due, &lexsort_to_indices(&order, None)?)?;
        history.extend(history.layout.check(&conform(&due, &history.layout.schema)?)?);
        history.advance(frontier);
        self.lateness.into_iter().for_each(|lateness| history.compact(lateness));
        Ok(())
    }
}
