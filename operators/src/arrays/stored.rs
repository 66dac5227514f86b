//! Arrow rows in serialized state and messages.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::batch_of;

/// A batch that serializes as an Arrow IPC stream.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored(pub RecordBatch);

impl Stored {
    /// Columns that need no names.
    pub fn columns(columns: Vec<ArrayRef>, rows: usize) -> Result<Self, ArrowError> {
        let fields: Vec<_> =
            columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
        batch_of(Arc::new(Schema::new(fields)), columns, rows).map(Self)
    }

    /// The stream.
    pub fn encode(&self) -> Result<Vec<u8>, ArrowError> {
        let mut writer = StreamWriter::try_new(Vec::new(), self.0.schema_ref())?;
        writer.write(&super::copy::without_spare_text(&self.0)?)?;
        writer.into_inner()
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Result<Self, ArrowError> {
        let batch = StreamReader::try_new(bytes, None)?.next();
        batch.unwrap_or_else(|| Err(ArrowError::IpcError("the stream has no batch".into()))).map(Self)
    }
}

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.encode().map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
