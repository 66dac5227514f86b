//! One client's stream: from its messages to the answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::FlightData;
use sortilege_engine::{Error, Prepared, catch_panic};
use sortilege_operators::columns::memory::without_spare_text;
use tokio::task::block_in_place;
use tonic::Status;

use super::Pipelines;
use crate::ServerMeters;
use crate::ipc::{Decoded, WholeMessages};

/// Work within these limits is done in place, as handing the thread's other streams over would add
/// much to it.
const QUICK_BYTES: usize = 1 << 20;
const QUICK_TIME: Duration = Duration::from_millis(1);

pub(super) struct Exchange {
    pipelines: Arc<dyn Pipelines>,
    /// The schema of the requests, and the generation that `prepared` is of.
    made_for: Option<(SchemaRef, u64)>,
    meters: ServerMeters,
    max_answer: usize,
    /// Requests below this size have lately been quick.
    quick_below: usize,
    requests: WholeMessages,
    prepared: Option<Prepared>,
    dictionaries: DictionaryTracker,
    context: IpcWriteContext,
}

/// Clients refuse long messages.
pub(super) fn refusal(error: Error) -> Status {
    Status::invalid_argument(format!("{:.600}", error.to_string()))
}

/// A row that `filter` or `aggregate` has left out shows in no answer.
impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(count @ 1..) = self.prepared.as_ref().map(Prepared::bad_rows) {
            tracing::warn!(count, "a stream has ended that had bad rows");
        }
    }
}

impl Exchange {
    pub(super) fn new(pipelines: Arc<dyn Pipelines>, max_message: usize, meters: ServerMeters) -> Self {
        Self {
            pipelines,
            made_for: None,
            meters,
            max_answer: 4 * max_message,
            quick_below: 0,
            requests: WholeMessages::new("the request".into(), max_message),
            prepared: None,
            dictionaries: DictionaryTracker::new(false),
            context: IpcWriteContext::default(),
        }
    }

    /// The messages that answer one. A batch's `app_metadata` comes back with its answer.
    pub(super) fn answer(&mut self, message: FlightData) -> Result<Vec<FlightData>, Status> {
        // The descriptor may come alone, and so may metadata, which a client then waits to get back.
        if message.data_header.is_empty() {
            let echo = (!message.app_metadata.is_empty())
                .then(|| FlightData::new().with_app_metadata(message.app_metadata));
            return Ok(echo.into_iter().collect());
        }
        let bytes = message.data_body.len();
        let quick_below = self.quick_below;
        let answer = || {
            let start = Instant::now();
            let answer = catch_panic(|| self.decode(message));
            self.quick_below = match start.elapsed() < QUICK_TIME {
                true => quick_below.max(2 * bytes).min(QUICK_BYTES),
                false => 0,
            };
            answer.unwrap_or_else(|panic| Err(Status::internal(panic)))
        };
        if bytes < quick_below { answer() } else { block_in_place(answer) }
    }

    fn decode(&mut self, message: FlightData) -> Result<Vec<FlightData>, Status> {
        match self.requests.decode(message.data_header.into(), message.data_body.into()).map_err(refusal)? {
            Decoded::Dictionary => Ok(Vec::new()),
            Decoded::Schema(schema) => {
                self.made_for = Some((schema.clone(), self.pipelines.generation()));
                let prepared = self
                    .prepared
                    .insert(block_in_place(|| self.pipelines.prepare(&schema)).map_err(refusal)?);
                let options = IpcWriteOptions::default();
                Ok(vec![
                    IpcDataGenerator::default()
                        .schema_to_bytes_with_dictionary_tracker(
                            prepared.schema(),
                            &mut self.dictionaries,
                            &options,
                        )
                        .into(),
                ])
            }
            Decoded::Batch(batch) => {
                let start = Instant::now();
                self.meters.requests.inc();
                self.follow_reload();
                let result = self.process(&batch);
                self.meters.latency.observe(start.elapsed().as_secs_f64());
                let result =
                    without_spare_text(&result?).map_err(|cause| Status::internal(cause.to_string()))?;
                let encoded = IpcDataGenerator::default().encode(
                    &result,
                    &mut self.dictionaries,
                    &IpcWriteOptions::default(),
                    &mut self.context,
                );
                let (dictionaries, batch) = encoded.map_err(|cause| Status::internal(cause.to_string()))?;
                let batch = FlightData::from(batch).with_app_metadata(message.app_metadata);
                Ok(dictionaries.into_iter().map(FlightData::from).chain([batch]).collect())
            }
        }
    }

    /// Takes up tables that have been read again, unless they do not fit this stream.
    fn follow_reload(&mut self) {
        let latest = self.pipelines.generation();
        let Some(((schema, generation), prepared)) = self.made_for.as_mut().zip(self.prepared.as_mut())
        else {
            return;
        };
        if std::mem::replace(generation, latest) == latest {
            return;
        }
        match block_in_place(|| self.pipelines.prepare(schema)) {
            Ok(new) if new.schema().fields() == prepared.schema().fields() => {
                let old = std::mem::replace(prepared, new);
                prepared.take_over(old);
            }
            Ok(_) => {
                tracing::warn!("a stream keeps its old tables, as the new ones would change its columns")
            }
            Err(error) => tracing::warn!("a stream keeps its old tables: {error}"),
        }
    }

    fn process(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Status> {
        let prepared = self
            .prepared
            .as_mut()
            .ok_or_else(|| Status::invalid_argument("a batch came before its schema"))?;
        let mut answer = prepared.begin(batch).map_err(refusal)?;
        let limit = self.max_answer;
        if answer.advance(Some(QUICK_BYTES.min(limit))).map_err(refusal)? {
            return answer.finish().map_err(refusal);
        }
        block_in_place(|| match answer.advance(Some(limit)).map_err(refusal)? {
            true => answer.finish().map_err(refusal),
            false => Err(Status::resource_exhausted(format!(
                "the steps may make at most {limit} bytes of one batch; ask for less"
            ))),
        })
    }
}
