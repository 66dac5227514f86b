//! Arrow batches in timely's exchanges.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// A batch that can be exchanged. Threads share its buffers; as bytes it is an Arrow IPC stream.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Wire(pub(super) RecordBatch);

impl Serialize for Wire {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encoded = StreamWriter::try_new(Vec::new(), self.0.schema_ref()).and_then(|mut writer| {
            writer.write(&self.0)?;
            writer.into_inner()
        });
        encoded.map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Wire {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        let batch = StreamReader::try_new(&bytes[..], None).and_then(|mut reader| reader.next().transpose());
        batch
            .map_err(de::Error::custom)?
            .map(Self)
            .ok_or_else(|| de::Error::custom("the stream has no batch"))
    }
}

pub(super) mod batch {
    use sortilege_operators::step::Batch;

    use super::*;

    pub(crate) fn serialize<S: Serializer>(batch: &Batch, serializer: S) -> Result<S::Ok, S::Error> {
        let Batch { data, ids, identified, replication, origin, origin_rows } = batch;
        let identified = identified.as_ref().map(|valid| valid.iter().collect::<Vec<_>>());
        (Wire(data.clone()), ids, identified, replication, origin, origin_rows).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Batch, D::Error> {
        let (Wire(data), ids, identified, replication, origin, origin_rows) =
            Deserialize::deserialize(deserializer)?;
        Ok(Batch {
            data,
            ids,
            identified: Option::<Vec<bool>>::map(identified, Into::into),
            replication,
            origin,
            origin_rows,
        })
    }
}

/// As bytes, an error is its message.
pub(super) mod error {
    use super::*;
    use crate::Error;

    pub(crate) fn serialize<S: Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(error)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        String::deserialize(deserializer).map(Error::Worker)
    }
}

#[cfg(test)]
mod tests {
    use timely::dataflow::channels::ContainerBytes;

    use super::*;

    #[test]
    fn a_batch_survives_serialization() {
        let sent = vec![Wire(arrow::array::record_batch!(("x", Int32, [Some(1), None])).unwrap())];
        let mut bytes = Vec::new();
        ContainerBytes::into_bytes(&sent, &mut bytes);
        assert_eq!(Vec::<Wire>::from_bytes(timely::bytes::arc::BytesMut::from(bytes).freeze()), sent);
    }
}
