//! One client's stream of changes to a live table.

use std::sync::Arc;

use arrow_flight::{FlightData, PutResult};
use sortilege_engine::{Error, catch_panic};
use sortilege_operators::step::Unknown;
use tonic::Status;

use super::LiveTable;
use super::exchange::refusal;
use crate::ServerMeters;
use crate::ipc::{Decoded, WholeMessages};

pub(super) struct Put {
    tables: Arc<[LiveTable]>,
    /// The one that the descriptor has named.
    table: Option<usize>,
    messages: WholeMessages,
    meters: ServerMeters,
}

impl Put {
    pub(super) fn new(tables: Arc<[LiveTable]>, max_message: usize, meters: ServerMeters) -> Self {
        Self { tables, table: None, messages: WholeMessages::new("the changes".into(), max_message), meters }
    }

    /// The acknowledgement, if the message is a batch. It waits for the disk.
    pub(super) fn take(&mut self, message: FlightData) -> Result<Option<PutResult>, Status> {
        catch_panic(|| self.apply(message)).unwrap_or_else(|panic| Err(Status::internal(panic)))
    }

    fn apply(&mut self, message: FlightData) -> Result<Option<PutResult>, Status> {
        let at = match self.table {
            Some(at) => at,
            None => {
                let name =
                    message.flight_descriptor.map(|descriptor| descriptor.path.join("/")).unwrap_or_default();
                let names = || self.tables.iter().map(|table| &table.name);
                let unknown = || {
                    Status::not_found(format!(
                        "{:.600}",
                        Unknown::new("live table", &name, names()).to_string()
                    ))
                };
                *self.table.insert(names().position(|own| *own == name).ok_or_else(unknown)?)
            }
        };
        if message.data_header.is_empty() {
            return Ok(None);
        }
        let Decoded::Batch(rows) =
            self.messages.decode(message.data_header.into(), message.data_body.into()).map_err(refusal)?
        else {
            return Ok(None);
        };
        let version = self.tables[at].put(&rows).map_err(|error| match error {
            Error::Write { .. } => Status::internal(error.to_string()),
            _ => refusal(error),
        })?;
        self.meters.note_version(&self.tables[at].name, self.tables[at].history.version().number);
        Ok(Some(PutResult { app_metadata: version.to_string().into() }))
    }
}
