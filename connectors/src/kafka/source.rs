//! Reads all partitions of a topic. It joins no group: offsets are kept in the checkpoint.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use sortilege_engine::{Error, Fingerprint, Result, Source, Split, Splits, conform};
use sortilege_operators::step::BatchSize;

use super::Trouble;
use super::messages::{Columns, Message};
use super::{PATIENCE, Topic};
use crate::codec::guard;
use crate::{Failure, ReadOptions};

/// How long to wait for a message before giving no rows, by which the reader learns that a run has ended.
const QUIET: Duration = Duration::from_millis(100);
/// How often to look for new partitions, and to repeat a warning.
const REFRESH: Duration = Duration::from_secs(30);
/// Waiting does not mend these, or reading on would skip messages.
const FATAL: [Code; 9] = [
    Code::AutoOffsetReset,
    Code::OffsetOutOfRange,
    Code::Authentication,
    Code::TopicAuthorizationFailed,
    Code::UnknownTopicOrPartition,
    Code::BadMessage,
    Code::BadCompression,
    Code::NotImplemented,
    Code::MessageSizeTooLarge,
];

/// The next offset to read in each partition.
type Offsets = BTreeMap<i32, i64>;

/// What a checkpoint holds. Those of format 1 hold the offsets alone.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Bookmark {
    offsets: Offsets,
    /// Another cluster may have a topic of the same name.
    cluster: Option<String>,
    /// Under `until=end`, where the partitions ended when the job began.
    ends: Option<Offsets>,
}

struct Reader {
    topic: Topic,
    consumer: BaseConsumer<Trouble>,
    offsets: Offsets,
    cluster: Option<String>,
    ends: Option<Offsets>,
    /// The partitions whose ends have been reached once.
    exhausted: BTreeSet<i32>,
    refreshed: Instant,
    warned: Option<Instant>,
}

impl Reader {
    /// At the start of each partition, or with `at_end` at its end.
    fn connect(topic: &Topic, settings: &[(String, String)], at_end: bool) -> Result<Self> {
        let mut config = topic.config(
            &[("group.id", "sortilege"), ("fetch.wait.max.ms", "100"), ("fetch.queue.backoff.ms", "5")],
            settings,
        );
        config
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error");
        let consumer: BaseConsumer<_> =
            config.create_with_context(Trouble::default()).map_err(|error| topic.refuse(error))?;
        let mut offsets = Offsets::new();
        let mut ends = Offsets::new();
        guard(&topic.url, || {
            let partitions = topic.partitions(consumer.client(), PATIENCE).map_err(|cause| {
                // The client reports its troubles only when it is polled.
                (0..100).take_while(|_| consumer.poll(Duration::from_millis(10)).is_some()).for_each(drop);
                consumer.context().explain(cause)
            });
            for partition in partitions? {
                let (low, high) = consumer.fetch_watermarks(&topic.name, partition, PATIENCE)?;
                offsets.insert(partition, if at_end { high } else { low });
                ends.insert(partition, high);
            }
            Ok(())
        })?;
        Ok(Self {
            topic: topic.clone(),
            cluster: consumer.client().fetch_cluster_id(PATIENCE),
            consumer,
            offsets,
            ends: topic.has("until=end").then_some(ends),
            exhausted: BTreeSet::new(),
            refreshed: Instant::now(),
            warned: None,
        })
    }

    fn assign(&mut self) -> Result<(), Failure> {
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in &self.offsets {
            list.add_partition_offset(&self.topic.name, partition, Offset::Offset(offset))?;
        }
        self.exhausted.clear();
        Ok(self.consumer.assign(&list)?)
    }

    fn is_exhausted(&self) -> bool {
        self.offsets.iter().all(|(partition, &offset)| {
            self.exhausted.contains(partition) || self.is_past_end(*partition, offset)
        })
    }

    fn is_past_end(&self, partition: i32, offset: i64) -> bool {
        self.ends.as_ref().is_some_and(|ends| ends.get(&partition).is_none_or(|&end| offset >= end))
    }

    fn bookmark(&self) -> Bookmark {
        Bookmark { offsets: self.offsets.clone(), cluster: self.cluster.clone(), ends: self.ends.clone() }
    }

    /// The messages that are there, or the first to come soon.
    fn poll(&mut self, size: BatchSize) -> Result<Vec<Message>, Failure> {
        if self.ends.is_none() && self.refreshed.elapsed() > REFRESH {
            let known = self.offsets.len();
            for partition in
                self.topic.partitions(self.consumer.client(), Duration::from_secs(1)).unwrap_or_default()
            {
                self.offsets.entry(partition).or_insert(0);
            }
            if self.offsets.len() > known {
                self.assign()?;
            }
            self.refreshed = Instant::now();
        }
        let mut messages = Vec::new();
        let mut bytes = 0;
        let mut wait = QUIET;
        while messages.len() < size.rows
            && bytes < size.bytes
            && let Some(event) = self.consumer.poll(std::mem::take(&mut wait))
        {
            match event {
                Ok(message) if self.is_past_end(message.partition(), message.offset()) => {
                    self.exhausted.insert(message.partition());
                    // Messages may keep coming faster than they are passed over.
                    if self.is_exhausted() {
                        break;
                    }
                }
                Ok(message) => {
                    let partition = message.partition();
                    let offset = message.offset();
                    self.offsets.insert(partition, offset + 1);
                    bytes += message.payload_len();
                    // A message with no value marks a deletion.
                    messages.extend(message.payload().map(|payload| Message {
                        partition,
                        offset,
                        payload: payload.into(),
                    }));
                }
                Err(KafkaError::PartitionEOF(partition)) => {
                    self.exhausted.insert(partition);
                    // The markers of transactions have offsets too, and are not given as messages.
                    let position = self.consumer.position()?;
                    if let Some(Offset::Offset(next)) =
                        position.find_partition(&self.topic.name, partition).map(|found| found.offset())
                    {
                        self.offsets.entry(partition).and_modify(|offset| *offset = next.max(*offset));
                    }
                }
                Err(KafkaError::MessageConsumption(Code::AutoOffsetReset)) => {
                    return Err("the topic no longer holds the next messages to read".into());
                }
                Err(KafkaError::MessageConsumption(code)) if !FATAL.contains(&code) => {
                    if self.warned.is_none_or(|time| time.elapsed() > REFRESH) {
                        tracing::warn!("{}: {code}; trying again", self.topic.url);
                        self.warned = Some(Instant::now());
                    }
                }
                Err(error @ KafkaError::MessageConsumption(Code::Authentication)) => {
                    return Err(self.consumer.context().explain(error.into()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(messages)
    }

    /// The first message of the first partition that has any, so that it is the same in each run.
    fn first_message(&mut self, finite: bool) -> Result<Message, Failure> {
        let start = self.offsets.clone();
        let one = BatchSize { rows: 1, bytes: usize::MAX };
        for partitions in start.iter().map(|(&partition, &offset)| Offsets::from([(partition, offset)])) {
            self.offsets = partitions;
            self.assign()?;
            while !self.is_exhausted() {
                if let Some(message) = self.poll(one)?.pop() {
                    return Ok(message);
                }
            }
        }
        if finite {
            return Err("it has no message to take its columns from; declare them in `types`".into());
        }
        tracing::warn!("{} is empty; waiting for a message to take its columns from", self.topic.url);
        self.offsets = start;
        self.assign()?;
        std::iter::repeat_with(|| self.poll(one))
            .find_map(|polled| polled.map(|mut all| all.pop()).transpose())
            .ok_or("it has ended")?
    }
}

struct TopicSource {
    topic: Topic,
    columns: Arc<Columns>,
    reader: Mutex<Option<Reader>>,
    /// Where it stood after each count of rows that a bookmark may still be asked for.
    marks: Arc<Mutex<VecDeque<(u64, Bookmark)>>>,
}

impl Topic {
    fn has(&self, option: &str) -> bool {
        self.options.iter().any(|own| own == option)
    }
}

pub(crate) fn open_topic(url: &str, options: &ReadOptions) -> Result<Arc<dyn Source>> {
    let topic = Topic::parse(url, options.format, &["from=start", "from=end", "until=end"])?;
    if topic.arrow && !options.types.is_empty() {
        return Err(Error::invalid(url, "`types` is for JSON, and Arrow messages state their own"));
    }
    let reader = Reader::connect(&topic, &options.kafka, topic.has("from=end"))?;
    let first = options.types.is_empty().then(|| {
        let mut reader = Reader::connect(&topic, &options.kafka, false)?;
        guard(url, || reader.first_message(topic.has("until=end")))
    });
    let columns = Arc::new(Columns::new(&topic, options, first.transpose()?.as_ref())?);
    let marks = Arc::new(Mutex::new([(0, reader.bookmark())].into()));
    Ok(Arc::new(TopicSource { topic, columns, reader: Mutex::new(Some(reader)), marks }))
}

impl Source for TopicSource {
    fn schema(&self) -> SchemaRef {
        self.columns.schema.clone()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn is_endless(&self) -> bool {
        !self.topic.has("until=end")
    }

    fn key(&self) -> Vec<String> {
        self.columns.identity.clone()
    }

    fn partitions(&self) -> Vec<i32> {
        self.marks.lock().back().map_or_else(Vec::new, |(_, mark)| mark.offsets.keys().copied().collect())
    }

    /// Brokers may come and go, so only the name counts.
    fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        Ok(Some(vec![(self.topic.name.clone(), String::new())]))
    }

    fn bookmark(&self, rows: u64) -> Vec<u8> {
        let mut marks = self.marks.lock();
        while marks.get(1).is_some_and(|&(later, _)| later <= rows) {
            marks.pop_front();
        }
        marks.front().and_then(|(_, mark)| serde_json::to_vec(mark).ok()).unwrap_or_default()
    }

    fn seek(&self, bookmark: &[u8]) -> Result<()> {
        let offsets_alone =
            |_| serde_json::from_slice(bookmark).map(|offsets| Bookmark { offsets, ..Bookmark::default() });
        let mark = serde_json::from_slice(bookmark)
            .or_else(offsets_alone)
            .map_err(|cause| Error::read(&self.topic.url, cause))?;
        let Bookmark { offsets: saved, cluster, ends } = mark;
        if let Some(reader) = &mut *self.reader.lock() {
            if let Some((then, now)) = cluster.zip(reader.cluster.as_ref()).filter(|(then, now)| then != *now)
            {
                return Err(Error::invalid(
                    &self.topic.url,
                    format!("the checkpoint is for cluster {then}, but this is cluster {now}"),
                ));
            }
            if reader.ends.is_some() && ends.is_some() {
                reader.ends = ends;
            }
            if let Some(gone) = saved.keys().find(|partition| !reader.offsets.contains_key(partition)) {
                return Err(Error::invalid(&self.topic.url, format!("it no longer has partition {gone}")));
            }
            // A partition that is new since the checkpoint is read whole.
            reader
                .offsets
                .iter_mut()
                .for_each(|(partition, offset)| *offset = saved.get(partition).copied().unwrap_or(0));
            *self.marks.lock() = [(0, reader.bookmark())].into();
        }
        Ok(())
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let url = Arc::<str>::from(self.topic.url.as_str());
        let finite = self.topic.has("until=end");
        let mut reader =
            self.reader.lock().take().ok_or_else(|| Error::read(&url, "it can be read only once"))?;
        guard(&url, || reader.assign())?;
        let columns = self.columns.clone();
        let marks = self.marks.clone();
        let wanted = wanted.clone();
        let mut rows = 0;
        Ok(Box::new(std::iter::from_fn(move || {
            (!finite || !reader.is_exhausted()).then(|| {
                let batch = columns.decode(&guard(&url, || reader.poll(size))?)?;
                let batch = conform(&batch, &wanted).map_err(|cause| Error::read(&url, cause))?;
                let first_row = rows;
                rows += batch.num_rows() as u64;
                let mut marks = marks.lock();
                marks.pop_back_if(|&mut (earlier, _)| earlier == rows);
                marks.push_back((rows, reader.bookmark()));
                Ok(Split {
                    first_row,
                    ..Split::decoded_whole(url.clone(), rows - first_row, size, move || Ok(batch))
                })
            })
        })))
    }
}
