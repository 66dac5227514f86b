//! Writes rows to a topic. All are acknowledged before a checkpoint counts them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::util::Timeout;
use sortilege_engine::{Error, Part, Result, Sink, Staging, Write, Writer};
use sortilege_operators::columns::Stored;

use super::Trouble;
use super::{PATIENCE, Topic};
use crate::codec::Encoding;
use crate::text::TextEncoding;
use crate::{Failure, WriteOptions};

/// Arrow messages are halved until they are below this, which brokers take by default.
const MESSAGE_BYTES: usize = 900_000;

struct TopicSink {
    topic: Topic,
    settings: Vec<(String, String)>,
}

pub(crate) fn topic_sink(url: &str, options: WriteOptions) -> Result<Arc<dyn Sink>> {
    Ok(Arc::new(TopicSink { topic: Topic::parse(url, options.format, &[])?, settings: options.kafka }))
}

/// Keeps the first reason for which a message was not delivered.
#[derive(Default)]
struct Deliveries(OnceLock<KafkaError>, Trouble);

impl ClientContext for Deliveries {
    fn error(&self, error: KafkaError, reason: &str) {
        self.1.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

impl Sink for TopicSink {
    fn open(&self, schema: &SchemaRef) -> Result<Arc<dyn Writer>> {
        let topic = self.topic.clone();
        let defaults = [("enable.idempotence", "true"), ("queue.buffering.max.kbytes", "65536")];
        let producer = topic.config(&defaults, &self.settings).create_with_context(Deliveries::default());
        let producer: ThreadedProducer<_> = producer.map_err(|error| topic.refuse(error))?;
        match topic.partitions(producer.client(), PATIENCE) {
            // The broker is still making the topic.
            Err(cause) if cause.downcast_ref() != Some(&RDKafkaErrorCode::LeaderNotAvailable) => {
                Err(Error::write(&topic.url, producer.context().1.explain(cause)))
            }
            _ => Ok(Arc::new(TopicWriter { topic, producer, json: TextEncoding::new(schema, None) })),
        }
    }

    fn open_staged(&self, schema: &SchemaRef, staging: &Staging) -> Result<Arc<dyn Writer>> {
        match staging.clustered {
            true => {
                Err(Error::invalid(&self.topic.url, "several processes could not keep the order of its rows"))
            }
            false => self.open(schema),
        }
    }
}

struct TopicWriter {
    topic: Topic,
    producer: ThreadedProducer<Deliveries>,
    json: TextEncoding,
}

fn arrow_messages(batch: RecordBatch, messages: &mut Vec<Vec<u8>>) -> Result<(), Failure> {
    let message = Stored(batch.clone()).encode()?;
    let rows = batch.num_rows();
    if message.len() <= MESSAGE_BYTES || rows == 1 {
        messages.push(message);
        return Ok(());
    }
    arrow_messages(batch.slice(0, rows / 2), messages)?;
    arrow_messages(batch.slice(rows / 2, rows - rows / 2), messages)
}

impl TopicWriter {
    fn messages(&self, piece: Vec<RecordBatch>) -> Result<Vec<Vec<u8>>, Failure> {
        if !self.topic.arrow {
            return Ok(self.json.encode(piece)?.lines().map(Vec::from).collect());
        }
        let mut messages = Vec::new();
        piece.into_iter().try_for_each(|batch| arrow_messages(batch, &mut messages)).map(|()| messages)
    }

    fn send(&self, message: &[u8]) -> Result<(), KafkaError> {
        loop {
            self.delivered()?;
            match self.producer.send(BaseRecord::<(), _>::to(&self.topic.name).payload(message)) {
                // It empties, or its messages time out.
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                sent => return sent.map_err(|(error, _)| error),
            }
        }
    }

    fn delivered(&self) -> Result<(), KafkaError> {
        self.producer.context().0.get().cloned().map_or(Ok(()), Err)
    }
}

impl Writer for TopicWriter {
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write> {
        let messages = self.messages(piece).map_err(|cause| Error::write(&self.topic.url, cause))?;
        Ok(Box::new(move || {
            messages
                .iter()
                .try_for_each(|message| self.send(message))
                .map_err(|cause| Error::write(&self.topic.url, cause))
        }))
    }

    fn cut(&self) -> Result<Vec<Part>> {
        let flushed = self.producer.flush(Timeout::Never).and_then(|()| self.delivered());
        flushed.map(|()| Vec::new()).map_err(|cause| Error::write(&self.topic.url, cause))
    }
}
