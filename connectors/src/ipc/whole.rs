//! An IPC stream whose messages arrive in memory, from a sender that may be at fault.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use sortilege_engine::Result;
use sortilege_operators::columns::memory::expanded_bytes;
use sortilege_operators::step::BatchSize;

use super::decode::Decoder;
use super::message::{self, Header};
use crate::codec::guard;

/// What a message was.
pub(crate) enum Decoded {
    Schema(SchemaRef),
    Batch(RecordBatch),
    Dictionary,
}

pub(crate) struct WholeMessages {
    name: Arc<str>,
    /// The most that a batch may take once decoded, and so may the dictionaries.
    limit: usize,
    /// By their ids.
    dictionary_bytes: HashMap<i64, usize>,
    decoder: Option<Decoder>,
}

impl WholeMessages {
    pub(crate) fn new(name: Arc<str>, limit: usize) -> Self {
        Self { name, limit, dictionary_bytes: HashMap::new(), decoder: None }
    }

    pub(crate) fn decode(&mut self, header: Vec<u8>, body: Buffer) -> Result<Decoded> {
        let name = self.name.clone();
        let header = guard(&name, || self.check(Header::parse(header)?, &body))?;
        match (&mut self.decoder, header.rows) {
            (Some(decoder), Some(_)) => {
                let batch = decoder.decode(&header, &body.into())?;
                guard(&name, || self.admit(expanded_bytes(&batch)).map(|()| Decoded::Batch(batch)))
            }
            (Some(decoder), None) => {
                guard(&name, || decoder.splits(header, body.into()).map(|_| Decoded::Dictionary))
            }
            (None, _) => guard(&name, || {
                let schema = Arc::new(message::schema(header.message()?.header_as_schema())?);
                let whole = BatchSize { rows: usize::MAX, bytes: usize::MAX };
                self.decoder = Some(Decoder::new(name.clone(), schema.clone(), &schema, whole));
                crate::codec::unify::distinct_names(&schema).map(|()| Decoded::Schema(schema))
            }),
        }
    }

    fn check(&mut self, header: Header, body: &[u8]) -> Result<Header, crate::Failure> {
        let message = header.message()?;
        // Rows and elements of some types take no bytes, but still take work.
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        let lengths = batch.iter().flat_map(|batch| {
            batch.nodes().into_iter().flatten().map(|node| node.length()).chain([batch.length()])
        });
        let mut bytes = lengths.map(|length| length as usize).fold(header.decoded_bytes(body)?, usize::max);
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            let own = self.dictionary_bytes.entry(dictionary.id()).or_default();
            *own = bytes.saturating_add(if dictionary.isDelta() { *own } else { 0 });
            bytes = self.dictionary_bytes.values().copied().fold(0, usize::saturating_add);
        }
        self.admit(bytes).map(|()| header)
    }

    fn admit(&self, bytes: usize) -> Result<(), crate::Failure> {
        match bytes > self.limit {
            true => {
                Err(format!("a batch may take at most {} bytes once decoded; send smaller ones", self.limit)
                    .into())
            }
            false => Ok(()),
        }
    }

    /// The schema and batches of a stream that is all in `bytes`.
    #[cfg(feature = "kafka")]
    pub(crate) fn all(mut self, mut bytes: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let name = self.name.clone();
        let mut schema = None;
        let mut batches = Vec::new();
        while let message::Frame::Message(header) = guard(&name, || message::next_frame(&mut bytes))? {
            let body = guard(&name, || {
                Ok(bytes.split_off(..header.body_bytes as usize).ok_or(message::TRUNCATED)?)
            })?;
            match self.decode(header.bytes, body.into())? {
                Decoded::Schema(own) => schema = Some(own),
                Decoded::Batch(batch) => batches.push(batch),
                Decoded::Dictionary => {}
            }
        }
        guard(&name, || Ok((schema.ok_or("it is empty")?, batches)))
    }
}
