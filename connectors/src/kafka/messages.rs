//! From a topic's messages to rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use sortilege_engine::{Error, Result, conform};
use sortilege_operators::columns::batch_of;

use super::Topic;
use crate::codec::guard;
use crate::ipc::WholeMessages;
use crate::text::JsonColumns;
use crate::{Failure, ReadOptions};

/// The most that an Arrow message may take once it is decompressed.
const MAX_DECODED_BYTES: usize = 1 << 30;

pub(super) struct Message {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) payload: Vec<u8>,
}

pub(super) struct Columns {
    url: String,
    /// `None` for Arrow messages.
    json: Option<JsonColumns>,
    /// Whether only declared keys are read.
    declared: bool,
    lenient: bool,
    payload: SchemaRef,
    /// The columns of partition, offset and, for Arrow, row in the message.
    pub(super) identity: Vec<String>,
    pub(super) schema: SchemaRef,
}

impl Message {
    fn name(&self, url: &str) -> String {
        format!("{url}, partition {}, offset {}", self.partition, self.offset)
    }

    fn batches(&self, url: &str) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        WholeMessages::new(self.name(url).into(), MAX_DECODED_BYTES).all(&self.payload)
    }
}

impl Columns {
    /// From the declared types, or else from the first message.
    pub(super) fn new(topic: &Topic, options: &ReadOptions, first: Option<&Message>) -> Result<Self> {
        let name = first.map_or(topic.url.clone(), |first| first.name(&topic.url));
        let (json, payload) = match first.filter(|_| topic.arrow) {
            Some(first) => (None, first.batches(&topic.url)?.0),
            None => guard(&name, || {
                let json = JsonColumns::of(
                    first.map(|first| str::from_utf8(&first.payload)).transpose()?,
                    &options.types,
                )?;
                let schema = json.schema.clone();
                Ok((Some(json), schema))
            })?,
        };
        let fields: Vec<_> =
            payload.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        // A topic that Sortilege wrote may have such columns already.
        let free = |name: &&str| {
            let numbered = (2..).map(|number| format!("kafka_{name}_{number}"));
            std::iter::once(format!("kafka_{name}"))
                .chain(numbered)
                .find(|name| payload.index_of(name).is_err())
        };
        let identity: Vec<_> =
            ["partition", "offset", "row"][..2 + usize::from(topic.arrow)].iter().filter_map(free).collect();
        let all =
            fields.iter().cloned().chain(identity.iter().map(|name| Field::new(name, DataType::Int64, true)));
        let schema = Arc::new(Schema::new(all.collect::<Vec<_>>()));
        let url = topic.url.clone();
        let declared = !options.types.is_empty();
        let lenient = options.lenient;
        Ok(Self { url, json, declared, lenient, payload: Arc::new(Schema::new(fields)), identity, schema })
    }

    /// The rows of the messages, with all columns.
    pub(super) fn decode(&self, messages: &[Message]) -> Result<RecordBatch> {
        let mut lines = Vec::new();
        let mut batches = Vec::new();
        let mut places = [const { Vec::new() }; 3];
        for message in messages {
            let rows = match &self.json {
                Some(json) => {
                    let line = self.forgiving(self.line(json, message), || "{}".into())?;
                    lines.extend(line.bytes().chain([b'\n']));
                    1
                }
                None => {
                    let own = self.forgiving(self.conformed(message), || vec![self.nulls()])?;
                    batches.extend(own.iter().cloned());
                    own.iter().map(RecordBatch::num_rows).sum()
                }
            };
            for row in 0..rows as i64 {
                places
                    .iter_mut()
                    .zip([message.partition.into(), message.offset, row])
                    .for_each(|(all, value)| all.push(value));
            }
        }
        guard(&self.url, || {
            let payload = match &self.json {
                Some(json) if !lines.is_empty() => json.decode(&lines, &self.payload)?,
                _ => concat_batches(&self.payload, &batches)?,
            };
            let places = places
                .into_iter()
                .take(self.identity.len())
                .map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
            Ok(batch_of(
                self.schema.clone(),
                payload.columns().iter().cloned().chain(places).collect(),
                payload.num_rows(),
            )?)
        })
    }

    fn forgiving<T>(&self, read: Result<T>, instead: impl FnOnce() -> T) -> Result<T> {
        read.or_else(|error| {
            self.lenient
                .then(|| tracing::warn!("{error}; it gives a row of nulls"))
                .map(|()| instead())
                .ok_or(error)
        })
    }

    fn line(&self, json: &JsonColumns, message: &Message) -> Result<String> {
        let line = || -> Result<_, Failure> {
            let text = str::from_utf8(&message.payload)?
                .trim_start_matches(|c: char| c == '\u{feff}' || c.is_ascii_whitespace());
            json.admit(text, self.declared).map_err(|problem| format!("it {problem}"))?;
            // In valid JSON a line break is only spacing.
            Ok(text.replace(['\n', '\r'], " "))
        };
        line().map_err(|cause| Error::read(message.name(&self.url), cause))
    }

    fn conformed(&self, message: &Message) -> Result<Vec<RecordBatch>> {
        let (schema, batches) = message.batches(&self.url)?;
        guard(&message.name(&self.url), || {
            if schema.fields().len() != self.payload.fields().len() {
                return Err("it has other columns than the first message".into());
            }
            Ok(batches.iter().map(|batch| conform(batch, &self.payload)).collect::<Result<_, _>>()?)
        })
    }

    fn nulls(&self) -> RecordBatch {
        let columns =
            self.payload.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        batch_of(self.payload.clone(), columns, 1)
            .unwrap_or_else(|_| RecordBatch::new_empty(self.payload.clone()))
    }
}
