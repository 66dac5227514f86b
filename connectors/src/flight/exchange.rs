//! One client's stream: from its messages to the answers.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::FlightData;
use sortilege_engine::{Error, Prepared, catch_panic};
use sortilege_operators::columns::memory::without_spare_text;
use tokio::task::block_in_place;
use tonic::Status;

use super::Prepare;
use crate::ipc::{Decoded, WholeMessages};

/// Work within these limits is done in place, as handing the thread's other streams over would add
/// much to it.
const QUICK_BYTES: usize = 1 << 20;
const QUICK_TIME: Duration = Duration::from_millis(1);

pub(super) struct Exchange {
    prepare: Prepare,
    max_answer: usize,
    /// Requests below this size have lately been quick.
    quick_below: usize,
    requests: WholeMessages,
    prepared: Option<Prepared>,
    dictionaries: DictionaryTracker,
    context: IpcWriteContext,
}

/// Clients refuse long messages.
fn refusal(error: Error) -> Status {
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
    pub(super) fn new(prepare: Prepare, max_message: usize) -> Self {
        Self {
            prepare,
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
        let (bytes, quick_below) = (message.data_body.len(), self.quick_below);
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
                let prepared =
                    self.prepared.insert(block_in_place(|| (self.prepare)(&schema)).map_err(refusal)?);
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
                let result = without_spare_text(&self.process(&batch)?)
                    .map_err(|cause| Status::internal(cause.to_string()))?;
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

    fn process(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Status> {
        let prepared = self
            .prepared
            .as_mut()
            .ok_or_else(|| Status::invalid_argument("a batch came before its schema"))?;
        let (mut answer, limit) = (prepared.begin(batch).map_err(refusal)?, self.max_answer);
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
